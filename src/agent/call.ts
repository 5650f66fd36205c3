import type { CallResult } from "../context/results.ts";
import type { Scope } from "../engine/scope.ts";
import { type Attempt, Step } from "../engine/step.ts";
import type { Failure } from "../journal/errors.ts";
import type { Label } from "../journal/events.ts";
import type { ToolCallPart } from "../model/messages.ts";
import { checkInput, type Input } from "../tool/input.ts";
import type { Lock, ToolContext } from "../tool/tool.ts";
import type { Activation, Agent } from "./activation.ts";
import { CANNOT_ASK } from "./asking.ts";
import type { LockQueue } from "./locks.ts";
import type { Offer } from "./offer.ts";
import { toolContext } from "./tool-context.ts";
import type { Entry } from "./toolset.ts";

/** Whoever makes a call: an agent at work, or a workflow. */
export interface Caller extends Pick<Activation, "frame" | "hold"> {
  agent: Pick<Agent, "tools" | "prompts" | "middleware" | "onInDoubt">;
  transcript: Pick<Activation["transcript"], "messages" | "turns">;
  offer(): Promise<Pick<Offer, "hidden">>;
}

/** One tool call on its way to a result. */
export class Call<Self extends Caller = Caller> {
  readonly self: Self;
  readonly scope: Scope;
  readonly part: ToolCallPart;
  readonly index: number;
  readonly key: string;
  /** Code has made it, and no model reads its result. */
  readonly isDirect: boolean;
  /** Absent if the agent has no such tool. */
  readonly entry: Entry | undefined;
  readonly label: Required<Label>;
  /** What the tool has said of its own result, if it has run and has a test for that. */
  isUntrusted: boolean | undefined;
  /** The queue that it takes its turn in. */
  locks: LockQueue | undefined;
  #input: Promise<Input | { problems: string[] }> | undefined;

  constructor(self: Self, scope: Scope, part: ToolCallPart, index: number, isDirect = false) {
    this.isDirect = isDirect;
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

  /** The lock that it takes, if any. */
  async lock(): Promise<Lock | undefined> {
    const input = await this.input();
    const lock = this.entry?.tool.lock;
    return typeof lock !== "function" ? lock : input && "value" in input ? lock(input.value) : undefined;
  }

  /** What its tool, and the code around that, is given. */
  context(
    attempt: Attempt = new Step(this.scope, this.key, { kind: "call", effect: "read" }),
    asking = CANNOT_ASK,
  ): ToolContext {
    return toolContext(this, attempt, asking);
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
