import type { Duration } from "../../util/duration.ts";
import type { RetryPolicy } from "../engine/retries.ts";
import type { Reconciled } from "../engine/step.ts";
import type { ApprovalRule, Effect, Preview, Tick } from "../journal/events.ts";
import type { Message } from "../model/messages.ts";
import type { AnyData } from "./needs.ts";
import type { Reminders } from "./reminders.ts";
import type { Parsed, Schema } from "./schema.ts";

/** The facts about a run that all of its code receives. */
export interface RunContext<Deps = unknown, Data = AnyData> {
  runId: string;
  /** The name of the current agent, which may be a sub-agent. Outside an agent, the name of the run's workflow. */
  agent: string;
  /** The path of that sub-agent in the run, which distinguishes it from others with the same name. */
  agentPath?: string;
  threadId: string;
  /** The tenant that the run belongs to, if any. */
  tenantId?: string;
  userId: string | undefined;
  /** When the run was created, in milliseconds since 1970. */
  createdAt: number;
  /** Set if a schedule or a reminder has started the run. */
  schedule?: Tick;
  /** The JSON that the run was started with. It is stored. */
  data: Data;
  /** Live objects and secrets. They are never stored. */
  deps: Deps;
}

/**
 * Lets code inside a step ask a person. The code does not wait for the reply: it runs again from its start once the
 * person has replied.
 */
export interface Asking {
  /**
   * Ends this attempt, which must have changed nothing, and opens a request: an approval if there is an `input` to
   * show, and else a question. `memo` is kept for the next attempt.
   */
  ask(request: { question: string; schema?: Schema; input?: object; memo?: unknown }): Promise<never>;
  /** The replies to what earlier attempts have asked. */
  // biome-ignore lint/suspicious/noExplicitAny: JSON of the asker's own shapes
  readonly answers: readonly { approve?: boolean; answer?: any; input?: any; reason?: string; memo?: any }[];
}

/** For what a run holds outside its journal, such as a process. */
export interface Leaving {
  /** Registers a callback for when the run ends or pauses in this process. Returns a function that unsubscribes. */
  onLeave(listener: (left: { isPaused: boolean }) => void): () => void;
}

/** The progress of a long piece of work. */
export interface Progress {
  message?: string;
  done?: number;
  total?: number;
}

/** For work that takes long. */
export interface Progressing {
  /** Reports progress to streams, the terminal and Studio. Progress is not stored, and no model reads it. */
  progress(progress: Progress): void;
}

/** The second argument of a tool's `execute`. Write `ctx: ToolContext<MyDeps, MyData>` to type `deps` and `data`. */
export interface ToolContext<Deps = unknown, Data = AnyData>
  extends RunContext<Deps, Data>,
    Asking,
    Leaving,
    Progressing {
  /** Whether untrusted content is in the thread. */
  tainted: boolean;
  /** Aborts on a timeout and when the run is cancelled. */
  readonly signal: AbortSignal;
  /** The same for every attempt at this call. Pass it to APIs that accept an idempotency key. */
  readonly idempotencyKey: string;
  toolCallId: string;
  /** The people who have approved this call, as far as their decisions name them. */
  readonly approvedBy: readonly string[];
  /** The turn that made this call, counted from 1 in each run of the agent. */
  turn: number;
  /** The whole conversation before the reply that made this call, including the messages that were compacted. */
  readonly messages: readonly Message[];
  /** Loads the same messages on demand. Use it in a tool that rarely needs a long thread's history. */
  readMessages(): Promise<readonly Message[]>;
  /** Asks for an operator, who answers the user's later messages. The agent finishes this reply. */
  escalate(reason: string): Promise<void>;
  /** Sets, lists and cancels the reminders of this thread. */
  readonly reminders: Reminders;
}

/** How much harm a call can do. `"medium"` is logged; `"high"` and `"critical"` need approval. */
export type Risk = "low" | "medium" | "high" | "critical";

/** At most `calls` calls within any period of `per`, or in the whole run if that is left out. */
export interface RateLimit {
  calls: number;
  per?: Duration;
}

/** When a request expires, and which decision then applies. */
export interface Expiry {
  timeout: Duration;
  /** Default `"deny"`. */
  onTimeout?: "approve" | "deny";
}

/** A resource that calls use one at a time. Two calls that both only read it may overlap. */
export type Lock = string | { name: string; mode: "read" | "write" };

export type Awaitable<T> = T | PromiseLike<T>;

/** A function that a model can call. */
// biome-ignore lint/suspicious/noExplicitAny: `Tool` alone stands for a tool of any input and output
export interface Tool<Input = any, Output = any, Deps = unknown, Data = AnyData> extends RetryPolicy {
  /** What the tool does and when to use it, written for the model. */
  description?: string;
  inputSchema?: Schema;
  /** Executes a call. Without `execute`, a person is asked for the result instead. */
  execute?: (input: Input, ctx: ToolContext<Deps, Data>) => Awaitable<Output> | AsyncIterable<Output>;
  /** The user's browser or app supplies the result, instead of `execute`. That result is always untrusted. */
  runsOn?: "client";
  /** The schema that a result from the client must match. */
  outputSchema?: Schema;
  /** Whether a call is safe to repeat. The default is `"write"`, which is never repeated automatically. */
  effect?: Effect;
  /** Marks results that come from outside and may contain instructions. A function decides this for each result. */
  untrusted?: boolean | ((output: Output) => boolean);
  /** Marks a tool that sends its input to an outside party, which should not receive secrets. */
  egress?: boolean;
  /**
   * Marks a tool whose input can dictate its result, such as a script runner. Its results do not count as a source for
   * `grounded` arguments.
   */
  computed?: boolean;
  /**
   * Marks a tool that changes only the thread's reminders or what the run saves to memory. A rewind undoes those
   * changes.
   */
  undoneByRewind?: boolean;
  /**
   * Marks a tool whose calls build on earlier calls, such as a file edit. Another attempt at a task may call it with
   * different arguments without approval.
   */
  incremental?: boolean;
  /**
   * Runs calls in the background. The model gets an acknowledgement at once, and the result when the call has ended.
   */
  background?: boolean;
  /** Hides the tool from the model. Scripts and workflows can still call it. */
  hidden?: boolean;
  /** After this long the call fails and its signal aborts. */
  timeout?: Duration;
  /** Calls of one turn that name the same lock run in the model's order. */
  lock?: Lock | ((input: Input) => Lock);
  /**
   * The maximum size of a result in the prompt, in tokens. A longer result is stored in full, and the model gets its
   * start, its end and a handle to read the rest. Default 2,000.
   */
  resultTokens?: number;
  /** Keeps the tool's results in the prompt word for word, through every compaction. */
  pin?: boolean;
  /**
   * Always lists the tool to the model, even when the agent has so many tools that the model must search for the
   * others.
   */
  upfront?: boolean;
  /** Marks a tool that is meant to be polled, so repeated calls with the same result do not count as a loop. */
  polling?: boolean;
  /** Whether a person has to approve a call or, with a rule, who has to. */
  needsApproval?:
    | boolean
    | ApprovalRule
    | ((input: Input, ctx: ToolContext<Deps, Data>) => Awaitable<boolean | ApprovalRule>);
  /** Returns a sentence about a call, which is shown at the top of its approval request. */
  describe?: (input: Input) => string;
  /** A diff or a command that approvers see in place of the arguments. It must show all that the call would do. */
  preview?: (input: Input) => Awaitable<Preview | undefined>;
  /**
   * Which later calls an approval with `always` covers. By default it covers calls with the same arguments. With `match`,
   * only the named arguments must be the same. It covers no call after `scope` has changed. `false` rules `always` out.
   */
  grant?: false | { match?: readonly string[]; scope?: string };
  /** When an approval request or a question from this tool expires. By default it never does. */
  expiry?: Expiry;
  risk?: Risk;
  /** Limits how often the tool is called, counted over a run and its sub-agents. */
  rateLimit?: RateLimit;
  /** A business key. A later call with the same key, in any run on the store, gets the first result. */
  once?: (input: Input, ctx: RunContext<Deps, Data>) => string | number;
  /**
   * Arguments that must come from the user, the instructions, `data` or a tool's result. Use a path such as
   * `"items.id"` for a nested argument.
   */
  grounded?: readonly string[];
  /** Finds out whether an interrupted write took effect. */
  reconcile?: (input: Input, ctx: ToolContext<Deps, Data>) => Awaitable<Reconciled>;
  /** This option and the next two are sent to the provider with the tool's definition, as in the AI SDK. */
  providerOptions?: Record<string, object>;
  strict?: boolean;
  inputExamples?: { input: unknown }[];
  /** Earlier names of the tool, so that paused runs that called it by an old name can be resumed. */
  aliases?: readonly string[];
  /** Converts the output into what the model reads, in the AI SDK's format. */
  toModelOutput?: (call: { toolCallId: string; input: Input; output: Output }) => unknown;
}

/** Defines a tool. Its input type comes from `inputSchema`. */
export function tool<const S extends Schema, Output = unknown, Deps = unknown, Data = AnyData>(
  definition: Tool<Parsed<S>, Output, Deps, Data> & { inputSchema?: S },
): Tool<Parsed<S>, Output, Deps, Data> {
  return definition;
}

/** Holds the inside of an agent or a workflow, and of a tool that was made from one. It is global, so that a second copy of the package finds it. */
export const DEFINITION: unique symbol = Symbol.for("stepwell.definition");
