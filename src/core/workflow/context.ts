import type { Duration } from "../../util/duration.ts";
import type { Typed } from "../call/definition.ts";
import type { Middleware } from "../call/middleware.ts";
import type { RetryPolicy } from "../engine/retries.ts";
import type { Attempt, Reconciled } from "../engine/step.ts";
import type { Effect } from "../journal/events.ts";
import type { RunOutcome } from "../thread/outcome.ts";
import type { ToolOutcome } from "../thread/tool-outcomes.ts";
import type { Result } from "../thread/values.ts";
import type { AnyData } from "../tool/needs.ts";
import type { Parsed, Schema } from "../tool/schema.ts";
import type { Awaitable, Leaving, Progressing, RunContext } from "../tool/tool.ts";
import type { Approval, ApproveOptions, AskOptions } from "./ask.ts";
import type { WaitForSignalOptions } from "./wait-for-signal.ts";

/** How a workflow's step is run. */
export interface WorkflowStepOptions<T = unknown> extends RetryPolicy {
  /** Whether the step is safe to repeat. The default is `"write"`, which is never repeated automatically. */
  effect?: Effect;
  timeout?: Duration;
  /** A business key. This step of this workflow, in any run on the store, then gets the first result for that key. */
  once?: string | number;
  /** What the step acts on. It is journaled, shown if the step is in doubt, and must be the same for one `once` key. */
  input?: unknown;
  /** Marks a result that comes from outside and may contain instructions. */
  untrusted?: boolean;
  /** Marks a step that changes only what the run saves to memory. A rewind undoes those changes. */
  undoneByRewind?: boolean;
  /** Finds out whether an interrupted write took effect. */
  reconcile?(attempt: Attempt): Awaitable<Reconciled<T>>;
  /** Overrides the workflow's `onInDoubt`. `"report"` makes the step throw. */
  onInDoubt?: "ask" | "report";
  /** Undoes the completed step if the workflow fails. It is a step itself, with the same effect. */
  compensate?(result: T, attempt: Attempt): unknown;
}

/** The argument of a step's function. */
export interface StepAttempt extends Attempt {
  /** Whether untrusted content is in the thread. */
  readonly tainted: boolean;
}

/** How a workflow runs a scope. */
export interface ScopeOptions {
  /**
   * The keys of other attempts at the same task. Under a `repeats` policy, a write tool that one of those attempts has
   * called needs approval.
   */
  sameTaskAs?: readonly string[];
}

/** How a workflow runs a child. */
export interface ChildOptions extends ScopeOptions {
  /** Marks input that a model wrote. It does not count as a source for `grounded` arguments. */
  delegated?: boolean;
  /** Returns an incomplete result instead of throwing. Check the result's `outcome`. */
  allowIncomplete?: boolean;
  /** Middleware that is added to the agent's own for this call only. It cannot be used with a workflow. */
  middleware?: readonly Middleware[];
  /** The schema of an agent's answer for this call only. For a workflow, the schema that its output must match. */
  outputSchema?: Schema;
}

/** The result of a child run. It has an `outcome` if the run was started with `allowIncomplete`. */
export interface ChildResult<Output> extends Result<Output> {
  outcome?: Exclude<RunOutcome, "failed">;
}

/** A workflow's output, with the text and the reason that go with it. Make one with `ctx.result()`. */
export class Finished<Output> {
  readonly #result: Result<Output>;

  constructor(result: Result<Output>) {
    this.#result = result;
  }

  get result(): Result<Output> {
    return this.#result;
  }
}

/**
 * The durable primitives. Outside them a workflow's code must be deterministic, because a resumed run executes that
 * code again.
 */
export interface WorkflowContext<Deps = unknown, Data = AnyData> extends RunContext<Deps, Data>, Leaving, Progressing {
  /** Executes a function once, and stores its result as JSON, or its error. */
  step<T>(key: string, work: (attempt: StepAttempt) => Awaitable<T>, options?: WorkflowStepOptions<T>): Promise<T>;
  /**
   * Records a value that may differ on a resume, such as a setting or the time. `compute` must be synchronous and have
   * no side effects.
   */
  memo<T>(key: string, compute: () => T): Promise<T>;
  /** Groups steps under a key. A finished scope is not executed again. */
  scope<T>(key: string, body: (ctx: WorkflowContext<Deps, Data>) => Awaitable<T>, options?: ScopeOptions): Promise<T>;
  /** Waits for a duration. No process has to stay alive meanwhile. */
  sleep(key: string, duration: Duration): Promise<void>;
  /** Runs an agent or a workflow as part of this run, and throws if it fails or is incomplete. */
  run<Input, Output>(
    key: string,
    runnable: Typed<Input, Output>,
    input: Input,
    options?: ChildOptions,
  ): Promise<ChildResult<Output>>;
  /**
   * Records, for each tool that the finished children of this scope have called, whether it succeeded or was left
   * undone.
   */
  toolOutcomes(key: string): Promise<Record<string, ToolOutcome>>;
  /**
   * Calls a tool as a model would: under its schema, the policy and any approval. Throws the error that a model would
   * receive.
   */
  // biome-ignore lint/suspicious/noExplicitAny: the tool is only named
  call(key: string, tool: string, input?: object): Promise<any>;
  /** The tools that `call` can call. */
  tools(): Promise<{ name: string; description?: string; inputSchema: object }[]>;
  /** Waits for work that is not a step, and keeps the run from pausing meanwhile. The work must be deterministic. */
  hold<T>(work: Promise<T>): Promise<T>;
  /**
   * `Promise.all` over a list, `concurrency` items at a time (default 8). An item that waits for a person frees its
   * slot for the next item.
   */
  map<Item, T>(
    items: readonly Item[],
    body: (item: Item, index: number) => Awaitable<T>,
    options?: { concurrency?: number },
  ): Promise<T[]>;
  /** Waits for a person's answer. Throws if they decline to give one. */
  ask<const S extends Schema>(key: string, options: AskOptions<S>): Promise<Parsed<S>>;
  /** Waits for a person to approve, edit or deny something. */
  approve<T extends object>(key: string, options: ApproveOptions<T>): Promise<Approval<T>>;
  /**
   * Waits for a signal from `runtime.signal()`, and returns its payload. No process has to stay alive meanwhile. The
   * wait does not appear in the inbox.
   */
  waitForSignal<const S extends Schema, Default = never>(
    key: string,
    options: WaitForSignalOptions<S, Default>,
  ): Promise<Parsed<S> | Default>;
  /**
   * Pauses this branch until the run is next resumed, with `reason` as the run's error. Use it for problems that a
   * deploy can fix.
   */
  pause(key: string, reason: string): Promise<never>;
  /** Return this to give the run a `text` or a `stopReason` of its own. A reason makes the run incomplete. */
  result<Output>(result: Result<Output>): Finished<Output>;
  /** For a workflow that is used as a tool: the people who have approved its call. */
  readonly approvedBy: readonly string[];
  /** The thread's conversation before this run. A nested workflow sees none of it. */
  readonly history: readonly { role: "user" | "assistant"; text: string }[];
}
