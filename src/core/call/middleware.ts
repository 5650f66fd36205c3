import { invalidOption } from "../../util/errors.ts";
import { isObject, type Json } from "../../util/json.ts";
import { isSlip } from "../../util/suggest.ts";
import type { StoredDecision } from "../journal/events.ts";
import type { DataSubject } from "../journal/indexes.ts";
import type { Usage } from "../journal/usage.ts";
import type { FinishReason, Reply } from "../model/messages.ts";
import type { ModelRequest } from "../model/model.ts";
import { checkPolicy, type PolicyOptions } from "../policy/rules.ts";
import type { DescribedCall } from "../thread/turn.ts";
import type { AfterTurn } from "../thread/values.ts";
import type { AnyData } from "../tool/needs.ts";
import type { Asking, Awaitable, RunContext, Tool, ToolContext } from "../tool/tool.ts";
import type { Tools } from "../tool/toolset.ts";

/** Text, a file that holds it, or a function that is called once for each run. */
export type Instructions<Deps = unknown, Data = AnyData> =
  string | URL | { file: string | URL } | ((ctx: RunContext<Deps, Data>) => Awaitable<string>);

/** A call that is about to run. It has passed its schema, the policy and any approval. */
export interface ToolCall {
  toolName: string;
  toolCallId: string;
  input: unknown;
  tool: Tool;
  /** True if a script or a workflow made the call, so no model reads its result. */
  isDirect: boolean;
}

/** On an agent's middleware: a list of middleware that is to guard the agent's sub-agents, at any depth. */
export const FOR_SUB_AGENTS: unique symbol = Symbol.for("stepwell.forSubAgents");

/** Extends an agent, or all agents of a workflow. In a list, the first middleware is the outermost. */
export interface Middleware<Deps = unknown, Data = AnyData> {
  name: string;
  /** @internal */
  [FOR_SUB_AGENTS]?: readonly Middleware[];
  /** Instructions that are added after the agent's own. */
  instructions?: Instructions<Deps, Data>;
  /**
   * Tools to add to the agent. This is read whenever a run starts or resumes, so a getter can return different tools.
   */
  tools?: Tools;
  /** A policy that applies in addition to the agent's own, and also to its sub-agents. */
  policy?: PolicyOptions;
  /**
   * Receives each user message before any model reads it, and in a top-level agent before it is stored. The hook can
   * replace the text, or block the message with a reason.
   */
  onInput?(text: string, ctx: InputContext<Deps, Data>): Awaitable<{ text?: string; block?: string } | undefined>;
  /**
   * Creates a filter for one streamed text. The filter is called with each chunk, and with `undefined` at the end. It
   * returns the text that readers may see.
   */
  filterStream?(): (piece: string | undefined) => string;
  /** Runs once before an agent's first request. `recalled` is shown to the model, and `pinned` stays until it is replaced. */
  beforeRun?(
    ctx: HookContext<Deps, Data>,
  ): Awaitable<{ recalled?: string; pinned?: string; untrusted?: boolean } | undefined>;
  /**
   * Runs once after each turn whose calls have their results. `notice` is sent to the model, and `stop` ends the run.
   */
  afterTurn?(turn: Turn, ctx: TurnContext<Deps, Data>): Awaitable<AfterTurn | undefined>;
  /**
   * Receives an answer that is not a model's reply: what a workflow returns, or the text of a `stop`. The hook can
   * replace the answer, or throw.
   */
  onOutput?(
    answer: { text: string; output: unknown },
    ctx: InputContext<Deps, Data>,
  ): Awaitable<{ text?: string; output?: unknown } | undefined>;
  /** Runs when an agent or a workflow has its answer, and again if the process dies meanwhile. An error does not fail the run. */
  afterRun?(result: Answer, ctx: HookContext<Deps, Data>): unknown;
  /**
   * Runs at least once when any process on the store deletes a thread, a user or a tenant, so that you can delete data
   * that is kept elsewhere.
   */
  onDelete?(what: DataSubject): unknown;
  /** Runs around each request to the model. What it returns is journaled, and so is any change to the request. */
  wrapModel?(
    request: ModelRequest,
    next: (request?: ModelRequest) => Promise<Reply>,
    ctx: ModelContext<Deps, Data>,
  ): Awaitable<Reply>;
  /** Runs around each tool call. What it returns is the call's result. */
  wrapTool?(call: ToolCall, next: (call?: ToolCall) => Promise<unknown>, ctx: ToolContext<Deps, Data>): unknown;
}

/** The context of `onInput`. */
export interface InputContext<Deps = unknown, Data = AnyData> extends RunContext<Deps, Data>, Asking {
  signal: AbortSignal;
  /**
   * Asks a person, like a tool's `ctx.ask`. If `redacted` is given, a top-level agent stores it instead of the original
   * text while it waits for the answer.
   */
  ask(request: Parameters<Asking["ask"]>[0] & { redacted?: string }): Promise<never>;
}

/** The context of `beforeRun` and `afterRun`. */
export interface HookContext<Deps = unknown, Data = AnyData> extends RunContext<Deps, Data> {
  signal: AbortSignal;
  /** The same for every attempt. */
  idempotencyKey: string;
  /** Whether untrusted content is in the thread. */
  tainted: boolean;
  /** The text of the agent's input. It is empty in a run that reports background calls. */
  input: string;
}

/** The context of `afterTurn`. */
export interface TurnContext<Deps = unknown, Data = AnyData> extends HookContext<Deps, Data> {
  /** Set while a call that was denied or has failed would leave the run incomplete. */
  stopReason?: string;
  /** The calls of all of the agent's turns so far. */
  readonly toolCalls: Turn["toolCalls"];
}

/** The context of `wrapModel`. */
export interface ModelContext<Deps = unknown, Data = AnyData> extends RunContext<Deps, Data>, Asking {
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
  toolCalls: DescribedCall[];
  /** The usage of the whole run so far. */
  usage: Usage;
}

/** The result of an agent's work, as `afterRun` receives it. */
export interface Answer {
  text: string;
  output: unknown;
  toolCalls: Turn["toolCalls"];
  /** The decisions on the calls that needed approval, including the calls of sub-agents. */
  readonly approvals: {
    toolName: string;
    input: Json;
    decision: Pick<StoredDecision, "approve" | "input" | "reason" | "by" | "expired">;
  }[];
}

/** Checked after each turn that has tool calls. If it returns true, the run ends instead of taking another turn. */
export type StopCondition = (turn: Turn) => Awaitable<boolean>;

/** A chain of wrappers, given what goes into it, the wrappers' context, and the work at its centre. */
type Chain<In, Out, Context> = (given: In, ctx: Context, innermost: (given: In) => Promise<Out>) => Promise<Out>;

/** An agent's middleware by hook, composed once. A hook that no middleware has is empty or absent, and costs nothing. */
export interface Hooks
  extends Record<
    "onInput" | "filterStream" | "beforeRun" | "afterTurn" | "onOutput" | "afterRun" | "onDelete",
    Hook[]
  > {
  wrapModel?: Chain<ModelRequest, Reply, ModelContext>;
  wrapTool?: Chain<ToolCall, unknown, ToolContext>;
  /** The functions in `wrapTool`, whose source says whether they might read `ctx.messages`. */
  toolWrappers: unknown[];
}

/** A middleware, its place in the list, and the key of its steps and pins, which tells two of one name apart. */
export interface Hook {
  middleware: Middleware;
  index: number;
  key: string;
}

/** The middleware of the workflows and supervisors around a place in a run, the outermost first. */
export interface Inherited {
  /** From above the nearest agent. It only guards, so that a sub-agent gets no tool that it was not given. */
  guards: readonly Middleware[];
  /** From the workflows below that agent, or from all if there is none. */
  direct: readonly Middleware[];
}

/** What the top of a run inherits. */
export const NOTHING_INHERITED: Inherited = { guards: [], direct: [] };

const GUARDING: (keyof Middleware)[] = ["onInput", "filterStream", "wrapModel", "wrapTool"];
/** The other hooks concern the workflow's own answer, and run there. */
const DIRECT: (keyof Middleware)[] = [...GUARDING, "beforeRun", "afterTurn"];

/** Composes a list of middleware, of which the first is the outermost, inside what it inherits. */
export function composeMiddleware(own: readonly Middleware[], { guards, direct } = NOTHING_INHERITED): Hooks {
  const outer = new Set([...guards, ...direct]);
  const list = [...outer, ...own.filter((each) => !outer.has(each))];
  const all = list.map((middleware, index): Hook => {
    const twins = list.slice(0, index).filter(({ name }) => name === middleware.name).length;
    return {
      middleware,
      index,
      key: encodeURIComponent(middleware.name.toWellFormed()) + (twins > 0 ? `-${twins + 1}` : ""),
    };
  });
  const applies = (middleware: Middleware, hook: keyof Middleware) =>
    own.includes(middleware) || (direct.includes(middleware) ? DIRECT : GUARDING).includes(hook);
  const having = (hook: keyof Middleware) =>
    all.filter(({ middleware }) => middleware[hook] && applies(middleware, hook));
  return {
    onInput: having("onInput"),
    filterStream: having("filterStream").reverse(),
    beforeRun: having("beforeRun"),
    afterTurn: having("afterTurn"),
    onOutput: having("onOutput"),
    afterRun: having("afterRun"),
    onDelete: having("onDelete"),
    wrapModel: compose<ModelRequest, Reply, ModelContext>(
      having("wrapModel"),
      async (middleware, request, next, ctx) => {
        // Each gets its own list, so that none can change the transcript by pushing to it.
        const own = { ...request, messages: [...request.messages] };
        return middleware.wrapModel?.(own, (changed = own) => next(changed), ctx) as Awaitable<Reply>;
      },
    ),
    wrapTool: compose<ToolCall, unknown, ToolContext>(having("wrapTool"), async (middleware, call, next, ctx) =>
      middleware.wrapTool?.(call, (changed = call) => next(changed), ctx),
    ),
    toolWrappers: list.flatMap(({ wrapTool }) => wrapTool ?? []),
  };
}

const HOOKS = "policy onInput filterStream beforeRun afterTurn onOutput afterRun onDelete wrapModel wrapTool".split(
  " ",
);

/** Refuses what is no list of middleware. Middleware may have members of its own, so only a misspelt hook is refused. */
export function checkMiddleware(list: readonly Middleware[], owner: string): void {
  if (!Array.isArray(list) || !list.every((item) => isObject(item) && typeof item.name === "string")) {
    throw invalidOption(
      `The middleware of ${owner} must be a list of objects that each have a name. Check for a missing await, or a missing call such as memory.middleware().`,
      list,
    );
  }
  for (const middleware of list as readonly Middleware[]) {
    for (const key of Object.keys(middleware).filter((key) => !HOOKS.includes(key))) {
      const meant = HOOKS.find((hook) => isSlip(key, hook));
      if (meant) throw invalidOption(`The middleware "${middleware.name}" has "${key}". Did you mean "${meant}"?`, key);
    }
    if (middleware.policy) checkPolicy(middleware.policy);
  }
}

/** The hooks of no middleware. */
export const NO_HOOKS: Hooks = composeMiddleware([]);

function compose<In, Out, Context>(
  hooks: Hook[],
  wrap: (middleware: Middleware, given: In, next: (given: In) => Promise<Out>, ctx: Context) => Promise<Out>,
): Chain<In, Out, Context> | undefined {
  if (hooks.length === 0) return undefined;
  return hooks.reduceRight<Chain<In, Out, Context>>(
    (inner, { middleware }) =>
      (given, ctx, innermost) =>
        wrap(middleware, given, (changed) => inner(changed, ctx, innermost), ctx),
    (given, _, innermost) => innermost(given),
  );
}
