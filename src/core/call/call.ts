import type { Failure } from "../../util/errors.ts";
import { isUsedWithoutTenant, onceKeys } from "../engine/once.ts";
import type { Scope } from "../engine/scope.ts";
import type { Attempt, Once } from "../engine/step.ts";
import { Step } from "../engine/step.ts";
import type { StoredDecision } from "../journal/events.ts";
import { CANNOT_ASK } from "../limits/run-step.ts";
import type { Message, ToolCallPart } from "../model/messages.ts";
import type { ToolDefinition } from "../model/model.ts";
import type { Stage, Verdict } from "../policy/checks.ts";
import { evaluate } from "../policy/checks.ts";
import { settle } from "../thread/records.ts";
import type { Transcript } from "../thread/transcript.ts";
import type { CallMeta, CallResult, WaitsFor } from "../thread/values.ts";
import type { Input } from "../tool/input.ts";
import { checkInput } from "../tool/input.ts";
import type { Reminders } from "../tool/reminders.ts";
import type { Lock, Progress, ToolContext } from "../tool/tool.ts";
import type { ToolEntry } from "../tool/toolset.ts";
import { namesOf } from "../tool/toolset.ts";
import type { OwnFrame, ToolOwner } from "./definition.ts";
import { emitProgress } from "./progress.ts";

/** Whoever makes a call: a running agent, or a workflow. */
export interface Caller {
  agent: ToolOwner;
  frame: OwnFrame;
  /** Absent for a workflow. */
  transcript?: Transcript;
  /** The tools that the model has to search for. */
  hiddenTools?(): Promise<ToolDefinition[]>;
}

/** A call that may run. */
export interface Allowed {
  entry: ToolEntry;
  input: Input;
  /** A person changed the arguments. */
  edited?: boolean;
  /** Its `once` key, if that is why nobody was asked. */
  onceKeys?: Once["keys"];
}

const NOBODY = Object.freeze([]);

/** One tool call on its way to a result. */
export class PendingCall {
  readonly caller: Caller;
  readonly scope: Scope;
  readonly part: ToolCallPart;
  readonly index: number;
  readonly key: string;
  /** Absent if the caller has no such tool. */
  readonly entry: ToolEntry | undefined;
  readonly meta: CallMeta;
  /** What the tool has said of its own result, if it has run and has a test for that. */
  isUntrusted: boolean | undefined;
  approvedBy: readonly string[] = NOBODY;
  /** Set if it continues in the background: its turn, and how many messages came before the reply that made it. */
  madeAt: { turn: number; messages: number } | undefined;
  /** Is called once the policy has let it pass, as it starts or begins to wait for a person. */
  onAccepted: ((waitsFor: WaitsFor) => void) | undefined;
  #input: Promise<Input | { problems: string[] }> | undefined;

  constructor(caller: Caller, scope: Scope, part: ToolCallPart, index: number) {
    this.caller = caller;
    this.scope = scope;
    this.part = part;
    this.index = index;
    this.key = `call/${index}`;
    this.entry = caller.agent.tools.get(part.toolName);
    this.meta = { id: part.toolCallId, tool: this.entry?.name ?? part.toolName };
  }

  /** Code has made it, and no model reads its result. */
  get isDirect(): boolean {
    return !this.caller.transcript;
  }

  /** Whether an earlier execution let it start, which stands whatever the configuration says today. */
  get hasStarted(): boolean {
    return (this.scope.lookUp(this.key)?.attempts ?? 0) > 0;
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

  /** The hashes of its `once` key, if its tool has one. */
  onceKeys({ entry, input }: Allowed): Allowed["onceKeys"] {
    const [{ once, execute }, { run }] = [entry.tool, this.caller.frame];
    if (!once || !execute || entry.isRunnable) return undefined;
    return onceKeys(namesOf(entry), undefined, once(input.value, run), [input.value, run.userId], run.tenantId);
  }

  /** Runs the policy checks. */
  check(entry: ToolEntry, input: Input, stage: Stage): Promise<Verdict> {
    const { frame, agent } = this.caller;
    const call = {
      entry,
      written: this.part.input,
      meta: this.meta,
      context: () => this.context(),
      isUsedWithoutTenant: async (input: Input) => {
        const [keys, { execution }] = [this.onceKeys({ entry, input }), this.scope];
        return keys !== undefined && execution.useStore(() => isUsedWithoutTenant(execution.journal.store, keys));
      },
    };
    return evaluate({ place: this.scope.place(this.key), input, frame, prompts: agent.prompts, call }, stage);
  }

  /** Loads the thread's history first, if `ctx.messages` could not and the tool or the code around it might read that. */
  preloadMessages(): Promise<unknown> | undefined {
    const { transcript, frame, agent } = this.caller;
    if (!transcript || !this.entry) return undefined;
    const { execute, needsApproval, reconcile } = this.entry.tool;
    const readers = [execute, needsApproval, reconcile, ...frame.policies.list.map(({ check }) => check)];
    return (
      frame.loader.preload("messages", transcript, readers, 1) ??
      frame.loader.preload("messages", transcript, agent.hooks.toolWrappers, 2)
    );
  }

  readonly readMessages = async (): Promise<readonly Message[]> => {
    const { transcript, frame } = this.caller;
    return transcript
      ? (await frame.loader.load("messages", transcript)).history.slice(0, this.madeAt?.messages ?? -1)
      : [];
  };

  get messages(): readonly Message[] {
    const { transcript, frame } = this.caller;
    return transcript ? frame.loader.loadNow("messages", transcript).history.slice(0, this.madeAt?.messages ?? -1) : [];
  }

  /** What its tool, and the code around that, is given. It also has the fields that a tool written for the AI SDK expects. */
  context(
    attempt: Attempt = new Step(this.scope, this.key, { kind: "call", effect: "read" }),
    asking = CANNOT_ASK,
  ): ToolContext {
    const { frame, transcript } = this.caller;
    const context = {
      ...frame.run,
      ask: asking.ask,
      answers: asking.answers,
      onLeave: this.scope.execution.onLeave,
      readMessages: this.readMessages,
      toolCallId: this.part.toolCallId,
      turn: this.madeAt?.turn ?? transcript?.turnCount ?? 0,
      context: frame.run.deps,
      experimental_context: frame.run.deps,
    };
    Object.defineProperty(context, SOURCE, { value: { call: this, attempt } });
    return Object.defineProperties(context, ON_DEMAND) as unknown as ToolContext;
  }

  /** A person's reply to it, as a model may read that. */
  async screened(decision: StoredDecision): Promise<StoredDecision> {
    const { screenAnswer, limiter } = this.caller.frame;
    return screenAnswer ? screenAnswer(decision, limiter, this.scope, `answer/${this.index}`) : decision;
  }

  succeed(value: CallResult): undefined {
    settle(this.scope, this.key, { kind: "call", meta: this.meta }, value);
  }

  /** Answers the call with an error, without running it. */
  refuse(code: string, message: string): undefined {
    return this.fail({ name: "Error", code, message });
  }

  fail(error: Failure): undefined {
    // That it does not run now says nothing of an attempt that a crash cut short.
    const unsure = this.scope.lookUp(this.key)?.intent?.effect === "write";
    const failure = this.scope.execution.failure(unsure ? { ...error, unsure } : error, undefined);
    this.scope.settle(this.key, { kind: "call", meta: this.meta }, { error: failure });
  }
}

const SOURCE = Symbol("source");
type Source = { call: PendingCall; attempt: Attempt; reminders?: Reminders };

const onDemand = (read: (source: Source) => unknown): PropertyDescriptor => ({
  enumerable: true,
  configurable: true,
  get(this: { [SOURCE]: Source }) {
    return read(this[SOURCE]);
  },
});

const isTainted = ({ call }: Source) => call.caller.frame.thread.taint.at(call.scope.path) !== undefined;

// All contexts share these getters. V8 keeps one that is a closure, and with it the whole call, until a full collection.
const ON_DEMAND: PropertyDescriptorMap = {
  tainted: onDemand(isTainted),
  reminders: onDemand((source) => {
    const { services, run } = source.call.caller.frame;
    source.reminders ??= services.reminders({
      attempt: source.attempt,
      isTainted: () => isTainted(source),
      deps: run.deps,
    });
    return source.reminders;
  }),
  signal: onDemand(({ attempt }) => attempt.signal),
  abortSignal: onDemand(({ attempt }) => attempt.signal),
  idempotencyKey: onDemand(({ attempt }) => attempt.idempotencyKey),
  messages: onDemand(({ call }) => call.messages),
  approvedBy: onDemand(({ call }) => call.approvedBy),
  progress: onDemand(({ call: { caller, scope, key, part, meta } }) => (progress: Progress) => {
    const call = { toolCallId: part.toolCallId, toolName: meta.tool };
    emitProgress({ emit: caller.frame.emit, call }, scope.place(key), progress);
  }),
  escalate: onDemand(
    ({ call, attempt }) =>
      (reason: string) =>
        call.caller.frame.services.escalate(attempt.idempotencyKey, reason),
  ),
};
