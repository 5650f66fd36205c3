import type { CallResult } from "../context/results.ts";
import type { Scope } from "../engine/scope.ts";
import { type Attempt, Step } from "../engine/step.ts";
import type { Failure } from "../journal/errors.ts";
import type { Label } from "../journal/events.ts";
import type { ToolCallPart } from "../model/messages.ts";
import { checkInput, type Input } from "../tool/input.ts";
import type { ToolContext } from "../tool/tool.ts";
import type { Activation } from "./activation.ts";
import type { Entry } from "./toolset.ts";

/** One tool call on its way to a result. */
export class Call {
  readonly self: Activation;
  readonly scope: Scope;
  readonly part: ToolCallPart;
  readonly index: number;
  readonly key: string;
  /** Absent if the agent has no such tool. */
  readonly entry: Entry | undefined;
  readonly label: Required<Label>;
  #input: Promise<Input | { problems: string[] }> | undefined;

  constructor(self: Activation, scope: Scope, part: ToolCallPart, index: number) {
    this.self = self;
    this.scope = scope;
    this.part = part;
    this.index = index;
    this.key = `call/${index}`;
    this.entry = self.agent.tools.get(part.toolName);
    this.label = { kind: "call", meta: { id: part.toolCallId, tool: this.entry?.name ?? part.toolName } };
  }

  /** Whether an earlier stretch of the run let it start, which stands whatever the configuration says today. */
  get hasStarted(): boolean {
    return (this.scope.entry(this.key)?.attempts ?? 0) > 0;
  }

  /** The model's arguments, checked against the tool's schema. */
  input(): Promise<Input | { problems: string[] }> | undefined {
    if (this.entry && this.part.unparsed === undefined)
      this.#input ??= checkInput(this.entry.validator, this.part.input);
    return this.#input;
  }

  /** Also has the fields that a tool written for the AI SDK expects. */
  context(attempt: Attempt = new Step(this.scope, this.key, { kind: "call", effect: "read" })): ToolContext {
    const { frame, transcript } = this.self;
    const context = {
      ...frame.run,
      toolCallId: this.part.toolCallId,
      turn: transcript.turns.length,
      context: frame.run.deps,
      experimental_context: frame.run.deps,
      get signal() {
        return attempt.signal;
      },
      get abortSignal() {
        return attempt.signal;
      },
      get idempotencyKey() {
        return attempt.idempotencyKey;
      },
      get messages() {
        return transcript.messages.slice(0, -1);
      },
    };
    return context;
  }

  succeed(value: CallResult): undefined {
    this.scope.settle(this.key, this.label, { value });
  }

  /** Answers the call with an error, without running it. */
  refuse(code: string, message: string): undefined {
    return this.fail({ name: "Error", code, message });
  }

  fail(error: Failure): undefined {
    // That it does not run now says nothing of an attempt that a crash cut short.
    const unsure = this.scope.entry(this.key)?.intent?.effect === "write";
    const failure = this.scope.execution.failure(unsure ? { ...error, unsure } : error, undefined);
    this.scope.settle(this.key, this.label, { error: failure });
  }
}
