import { type AgentOptions, type Middleware, type Model, type ModelRequest, model, type Reply } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import { isOutage } from "./pattern.ts";

type ModelSource = NonNullable<AgentOptions["model"]>;
type ModelContext = Parameters<NonNullable<Middleware["wrapModel"]>>[2];

/** Which models an agent has, and when each is used. */
export interface RouterOptions {
  /** For routine turns. By default the agent's own model. */
  small?: ModelSource;
  /** For the first turn of an agent with tools, for the turn after an error, and when the small model's reply fails a check. */
  large?: ModelSource;
  /** Tried in order when the chosen model's provider is down. */
  fallback?: ModelSource | readonly ModelSource[];
  /** Overrides the choice for a turn, or returns nothing to keep it. */
  choose?(request: ModelRequest, ctx: ModelContext): "small" | "large" | undefined;
  /** Whether a reply of the small model is acceptable. A reply that is empty, is cut off or calls an unknown tool never is. */
  check?(reply: Reply, request: ModelRequest, ctx: ModelContext): boolean | PromiseLike<boolean>;
}

/** Middleware that picks a model for each turn. What it chose is in `run.routing`. */
export function router(options: RouterOptions): Middleware {
  checkOptions(options, ["small", "large", "fallback", "choose", "check"], "router()");
  const [small, large] = [options.small, options.large].map((source) =>
    source === undefined ? source : model(source),
  );
  const fallbacks = [options.fallback ?? []].flat().map((source) => model(source as ModelSource));
  if (!large && fallbacks.length === 0) throw invalidOption("A router needs a large model, a fallback, or both.");

  return {
    name: "router",
    async wrapModel(request, next, ctx) {
      async function ask(first: Model, reason: string): Promise<Reply> {
        const chain = [first, ...fallbacks.filter((other) => other !== first)];
        for (let index = 0; ; index++) {
          const chosen = chain[index] as Model;
          try {
            const reply = await next({ ...request, model: chosen });
            return { ...reply, route: { model: chosen.name, reason: index > 0 ? "fallback" : reason } };
          } catch (error) {
            if (!isOutage(error) || index === chain.length - 1) throw error;
          }
        }
      }

      if (ctx.purpose !== "turn") return ask(request.model, "routine");
      const chosen = options.choose?.(request, ctx);
      const need = chosen ? chosen === "large" && "chosen" : reasonForLarge(request, ctx);
      if (large && need) return ask(large, need);
      const reply = await ask(small ?? request.model, "routine");
      if (!large || (isUsable(reply, request) && (await (options.check?.(reply, request, ctx) ?? true)))) return reply;
      const better = await ask(large, "escalated");
      return { ...better, route: better.route && { ...better.route, escalated: true } };
    },
  };
}

/** Why a turn calls for the large model, if it does. */
function reasonForLarge({ messages, tools }: ModelRequest, { turn }: ModelContext): string | undefined {
  if (turn === 1) return tools.length > 0 ? "planning" : undefined;
  const results = messages[messages.findLastIndex(({ role }) => role === "assistant") + 1];
  // Without tool results, the turn follows a correction or a new user message.
  const isRecovery = results?.role !== "tool" || results.content.some(({ output }) => output.type.startsWith("error"));
  return isRecovery ? "recovery" : undefined;
}

function isUsable({ content, finishReason }: Reply, { tools }: ModelRequest): boolean {
  const calls = content.filter((part) => part.type === "tool-call");
  if (finishReason === "length" || finishReason === "rejected") return false;
  if (calls.length === 0)
    return finishReason !== "stop" || content.some((part) => part.type === "text" && part.text.trim());
  return calls.every((call) => call.unparsed === undefined && tools.some(({ name }) => name === call.toolName));
}
