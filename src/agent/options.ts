import type { StoredDecision } from "../journal/events.ts";
import type { Json } from "../journal/json.ts";
import type { Usage } from "../journal/usage.ts";
import type { FinishReason, Reply } from "../model/messages.ts";
import type { ModelRequest } from "../model/request.ts";
import type { Asking, Awaitable, RunContext, Tool, ToolContext } from "../tool/tool.ts";
import type { ContextOptions } from "./context-options.ts";
import type { Limits } from "./limits.ts";
import type { PolicyOptions } from "./policy.ts";
import type { Prompts } from "./prompts.ts";

/** Text, a file that holds it, or a function that is called once for each run. */
export type Instructions<Deps = unknown> =
  string | URL | { file: string | URL } | ((ctx: RunContext<Deps>) => Awaitable<string>);

/** Tools by name: ours, the AI SDK's, and those that a provider runs. */
// biome-ignore lint/suspicious/noExplicitAny: each tool has an input, an output and deps of its own
export type Tools = Record<string, Tool<any, any, any> | { inputSchema?: unknown; execute?: unknown }>;

/** A call that is about to run. It has passed its schema, the policy and any approval. */
export interface ToolCall {
  toolName: string;
  toolCallId: string;
  input: unknown;
  tool: Tool;
  /** A script or a workflow has made it, and no model reads its result. */
  isDirect: boolean;
}

/** The one way to extend an agent. In a list, the first is the outermost. */
export interface Middleware<Deps = unknown> {
  name: string;
  /** Added after the agent's own. */
  instructions?: Instructions<Deps>;
  /** Read anew whenever a run starts or resumes, so a getter can give others. */
  tools?: Tools;
  /** Holds beside the agent's own, and so for its sub-agents too. */
  policy?: PolicyOptions;
  /** Sees each message of the user before any model does. It can replace the text, or withhold the message with a reason. */
  onInput?(
    text: string,
    ctx: RunContext<Deps> & Asking & { signal: AbortSignal },
  ): Awaitable<{ text?: string; block?: string } | undefined>;
  /** Makes a filter for one streamed text: it is given each piece, and then nothing, and gives what readers may see. */
  filterStream?(): (piece: string | undefined) => string;
  /** Runs once before an agent's first request. `recalled` is shown to the model, and `pinned` stays until it is replaced. */
  beforeRun?(
    ctx: HookContext<Deps>,
  ): Awaitable<{ recalled?: string; pinned?: string; untrusted?: boolean } | undefined>;
  /** Runs once after each turn whose calls have their results. `notice` is told to the model, and `stop` ends the run. */
  afterTurn?(turn: Turn, ctx: TurnContext<Deps>): Awaitable<AfterTurn | undefined>;
  /** Runs when an agent has its answer, and again if the process dies meanwhile. An error does not fail the run. */
  afterRun?(result: Answer, ctx: HookContext<Deps>): unknown;
  /** Runs when a runtime that has the agent deletes a thread or a user, so that what was kept elsewhere can go too. */
  onDelete?(what: { threadId: string; userId?: undefined } | { userId: string; threadId?: undefined }): unknown;
  /** Runs around each request to the model. What it returns is journaled, and so is any change to the request. */
  wrapModel?(
    request: ModelRequest,
    next: (request?: ModelRequest) => Promise<Reply>,
    ctx: ModelContext<Deps>,
  ): Awaitable<Reply>;
  /** Runs around each tool call. What it returns is the call's result. */
  wrapTool?(call: ToolCall, next: (call?: ToolCall) => Promise<unknown>, ctx: ToolContext<Deps>): unknown;
}

/** What `beforeRun` and `afterRun` are told. */
export interface HookContext<Deps = unknown> extends RunContext<Deps> {
  signal: AbortSignal;
  /** The same for every attempt. */
  idempotencyKey: string;
  /** Whether untrusted content is in the thread. */
  tainted: boolean;
  /** The text of the agent's input. */
  input: string;
}

/** What `afterTurn` is told. */
export interface TurnContext<Deps = unknown> extends HookContext<Deps> {
  /** The calls of all of the agent's turns so far. */
  readonly toolCalls: Turn["toolCalls"];
}

/** What `afterTurn` can do. */
export interface AfterTurn {
  notice?: string;
  /** The run's `stopReason` and, in place of the model's last words, its `text`. It has no `output`. */
  stop?: { reason: string; text?: string };
}

/** What `wrapModel` is told. */
export interface ModelContext<Deps = unknown> extends RunContext<Deps>, Asking {
  signal: AbortSignal;
  /** Whether the request is for a turn, or for the summary of a compaction. More may be added. */
  purpose: "turn" | "summary";
  /** Counted from 1 in each run of the agent. */
  turn: number;
}

/** A turn whose calls all have their results. */
export interface Turn {
  /** Counted from 1. */
  turn: number;
  text: string;
  finishReason: FinishReason;
  toolCalls: { toolName: string; input: Json; output?: Json; error?: string }[];
  /** Of the whole run so far. */
  usage: Usage;
}

/** What `afterRun` is told of an agent's work. */
export interface Answer {
  text: string;
  output: unknown;
  toolCalls: Turn["toolCalls"];
  /** What people made of the calls that needed approval, those of its sub-agents too. */
  readonly approvals: {
    toolName: string;
    input: Json;
    decision: Pick<StoredDecision, "approve" | "input" | "reason" | "by" | "expired">;
  }[];
}

/** Ends a run after a turn with calls, where the model would go on. */
export type StopCondition = (turn: Turn) => Awaitable<boolean>;

/** What agents and workflows have in common. */
export interface RunnableOptions {
  /** Finds the code again when a run is resumed. */
  name?: string;
  /** What it is for, written for a model that can hand it work. */
  description?: string;
  /** Earlier names, under which runs may be paused. */
  aliases?: readonly string[];
  limits?: Limits;
  policy?: PolicyOptions;
  /** What happens when a write was interrupted and `reconcile` cannot tell: ask a person (the default), or report it. */
  onInDoubt?: "ask" | "report";
  /** What a provider's outage does to the agents in it: fail them (the default), or pause the run until it is resumed. */
  onOutage?: "fail" | "pause";
}

/** What an agent is made of, apart from its model and its schemas. */
export interface LoopOptions<T extends Tools = Tools, Deps = unknown> extends RunnableOptions {
  instructions?: Instructions<Deps>;
  tools?: T;
  middleware?: readonly Middleware<Deps>[];
  stopWhen?: StopCondition | readonly StopCondition[];
  /** How many of a turn's calls execute at once, those of its sub-agents included. Default 8. */
  concurrency?: number;
  prompts?: Partial<Prompts>;
  context?: ContextOptions<Deps>;
}
