import type { Duration } from "../../util/duration.ts";
import type { RetryPolicy } from "../engine/retries.ts";
import type { Reconciled } from "../engine/step.ts";
import type { ApprovalRule, Effect, Tick } from "../journal/events.ts";
import type { Message } from "../model/messages.ts";
import type { AnyData } from "./needs.ts";
import type { Reminders } from "./reminders.ts";
import type { Parsed, Schema } from "./schema.ts";

/** What all code in a run is told about it. */
export interface RunContext<Deps = unknown, Data = AnyData> {
  runId: string;
  /** The name of the agent at work, which may be a sub-agent, or else of the run's workflow. */
  agent: string;
  /** The path of that sub-agent in the run, which tells it from others of its name. */
  agentPath?: string;
  threadId: string;
  /** The customer whose run it is, if the run was started with one. */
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

/** How code inside a step asks a person. It cannot wait for days, so it starts over once they have replied. */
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
  /** Calls back when the run ends or pauses, and so leaves this process. Returns a function that unsubscribes. */
  onLeave(listener: (left: { isPaused: boolean }) => void): () => void;
}

/** How far some work has come. */
export interface Progress {
  message?: string;
  done?: number;
  total?: number;
}

/** For work that takes long. */
export interface Progressing {
  /** Tells streams, the terminal and Studio how far it has come. It is not stored, and no model reads it. */
  progress(progress: Progress): void;
}

/** What a tool is given beside its input. Write `ctx: ToolContext<MyDeps, MyData>` to type `deps` and `data`. */
export interface ToolContext<Deps = unknown, Data = AnyData>
  extends RunContext<Deps, Data>,
    Asking,
    Leaving,
    Progressing {
  /** Whether untrusted content is in the thread. */
  tainted: boolean;
  /** Aborts on a timeout and when the run is cancelled. */
  readonly signal: AbortSignal;
  /** The same for every attempt at this call. Hand it to an API that takes one. */
  readonly idempotencyKey: string;
  toolCallId: string;
  /** The people who have approved this call, as far as their decisions name them. */
  readonly approvedBy: readonly string[];
  /** The turn that made this call, counted from 1 in each run of the agent. */
  turn: number;
  /** The whole conversation before the reply that made this call, whatever has been compacted. */
  readonly messages: readonly Message[];
  /** The same, loaded when you ask. For a tool that seldom needs a long thread's history. */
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

/** When a request expires, and what it then decides. */
export interface Expiry {
  timeout: Duration;
  /** Default `"deny"`. */
  onTimeout?: "approve" | "deny";
}

/** A resource that calls take turns on. Two calls that both only read it may overlap. */
export type Lock = string | { name: string; mode: "read" | "write" };

export type Awaitable<T> = T | PromiseLike<T>;

/** Something that a model can do. */
// biome-ignore lint/suspicious/noExplicitAny: `Tool` alone stands for a tool of any input and output
export interface Tool<Input = any, Output = any, Deps = unknown, Data = AnyData> extends RetryPolicy {
  /** What it does and when to use it, written for the model. */
  description?: string;
  inputSchema?: Schema;
  /** Without it, the call is put to a person as a question, and the answer is its result. */
  execute?: (input: Input, ctx: ToolContext<Deps, Data>) => Awaitable<Output> | AsyncIterable<Output>;
  /** The user's browser or app supplies the result, in place of `execute`. That result is always untrusted. */
  runsOn?: "client";
  /** What a result from the client must fit. */
  outputSchema?: Schema;
  /** What repeating a call would do. Default `"write"`, which is never repeated unasked. */
  effect?: Effect;
  /** Its results come from outside, and may hold instructions. A function says so of one result. */
  untrusted?: boolean | ((output: Output) => boolean);
  /** Its input leaves for somewhere that should not be told secrets. */
  egress?: boolean;
  /** Its result can be anything that its input says, as a script's can, so it grounds no argument. */
  computed?: boolean;
  /** All that it changes is the thread's reminders or what the run saves to memory, which a rewind takes back. */
  undoneByRewind?: boolean;
  /** Each call builds on what earlier calls left, as an edit does. Another attempt at a task may call it unasked, with other arguments. */
  incremental?: boolean;
  /** The model gets a receipt at once, and the result when the call has ended. */
  background?: boolean;
  /** The model is not told of it. Scripts and workflows can call it. */
  hidden?: boolean;
  /** After this long the call fails and its signal aborts. */
  timeout?: Duration;
  /** Calls of one turn that name the same lock run in the model's order. */
  lock?: Lock | ((input: Input) => Lock);
  /** A longer result is stored whole, and the model gets both ends and a handle. Default 2,000. */
  resultTokens?: number;
  /** Its results stay in the prompt word for word, through every compaction. */
  pin?: boolean;
  /** It is listed to the model even when the agent has so many tools that the rest are searched for. */
  upfront?: boolean;
  /** Calling it again and again with the same result is its purpose, not a loop. */
  polling?: boolean;
  /** Whether a person has to approve a call or, with a rule, who has to. */
  needsApproval?:
    | boolean
    | ApprovalRule
    | ((input: Input, ctx: ToolContext<Deps, Data>) => Awaitable<boolean | ApprovalRule>);
  /** A sentence about a call, which heads its request for approval. */
  describe?: (input: Input) => string;
  /** For the approval or the question that a call opens. By default it waits for ever. */
  expiry?: Expiry;
  risk?: Risk;
  /** Counted over a run and its sub-agents. */
  rateLimit?: RateLimit;
  /** A business key. A later call with the same key, in any run on the store, gets the first result. */
  once?: (input: Input, ctx: RunContext<Deps, Data>) => string | number;
  /** Arguments that must come from the user, the instructions, `data` or a tool's result. `"items.id"` looks inside. */
  grounded?: readonly string[];
  /** Finds out whether an interrupted write took effect. */
  reconcile?: (input: Input, ctx: ToolContext<Deps, Data>) => Awaitable<Reconciled>;
  /** These three go to the provider with its definition, as in the AI SDK. */
  providerOptions?: Record<string, object>;
  strict?: boolean;
  inputExamples?: { input: unknown }[];
  /** Earlier names, under which paused runs may have called it. */
  aliases?: readonly string[];
  /** What the model reads in place of the output, in the AI SDK's format. */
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
