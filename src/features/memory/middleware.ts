import { type Middleware, type RunContext, StepwellError } from "../../index.ts";
import type { Duration } from "../../util/duration.ts";
import { checkOptions, withPrompts } from "../../util/options.ts";
import { clip } from "../../util/text.ts";
import type { MemoryAccess, OwnerOptions } from "./entry.ts";
import { defaultPrompts, formatEntry } from "./prompts.ts";
import { FORGET, SAVE, toolsFor } from "./tools.ts";

/** What an agent does with its memory. */
export interface MemoryMiddlewareOptions {
  /** Whose memory a run has. Default: the run's `userId`. It is always within the run's tenant. */
  userId?(ctx: RunContext): string | undefined;
  /** How many entries that are relevant to the input are shown before a run. Default 5. */
  recall?: number;
  /** Whether each run is saved as an episode, or for how long. Default true. */
  episodes?: boolean | Duration;
  /** Whether the agent can save, search and forget. Default true. */
  tools?: boolean;
  prompts?: Partial<typeof defaultPrompts>;
}

/** How many characters of a run are kept, and of an entry are shown. */
const MAX_KEPT = { input: 4000, answer: 1000, shown: 600 };

/** The middleware of a memory. It uses nothing that a user's own middleware could not. */
export function middlewareFor(memory: MemoryAccess, options: MemoryMiddlewareOptions): Middleware {
  checkOptions(options, ["userId", "recall", "episodes", "tools", "prompts"], "a memory's middleware");
  const { recall: limit = 5, episodes = true, tools = true } = options;
  const prompts = withPrompts(defaultPrompts, options.prompts, "a memory's middleware");
  function ownerIn(ctx: RunContext): OwnerOptions {
    const userId = options.userId ? options.userId(ctx) : ctx.userId;
    if (userId) return { tenantId: ctx.tenantId ?? null, userId };
    throw new StepwellError(
      "user_missing",
      "Memory needs a user. Start the run with a userId, or give the middleware one.",
    );
  }

  return {
    name: "memory",
    instructions: tools ? prompts.instructions() : undefined,
    tools: tools ? toolsFor(memory, ownerIn) : undefined,
    async beforeRun(ctx) {
      const { input: query, signal, threadId } = ctx;
      const owner = ownerIn(ctx);
      const rules = (await memory.list({ ...owner, kind: "procedural" })).filter(({ pending }) => !pending).reverse();
      const matches = limit > 0 ? await memory.recall({ ...owner, query, limit: 4 * limit, signal }) : [];
      // What matters of a user, such as an allergy, often shares no word with the request.
      const facts = limit > 0 ? await memory.recall({ ...owner, kind: "semantic", limit }) : [];
      // This thread's episodes are in its history already.
      const relevant = matches.filter(
        ({ kind, threadId: from }) => kind === "semantic" || (kind === "episodic" && from !== threadId),
      );
      const shown = new Map(
        [...relevant.slice(0, limit), ...facts].map((entry) => [entry.id, clip(formatEntry(entry), MAX_KEPT.shown)]),
      );
      return {
        recalled: shown.size > 0 ? prompts.recalled([...shown.values()]) : undefined,
        untrusted: [...relevant.slice(0, limit), ...facts].some(({ untrusted }) => untrusted),
        pinned: rules.length > 0 ? prompts.rules(rules.map(({ text }) => text)) : undefined,
      };
    },
    async afterRun({ text, toolCalls }, ctx) {
      // An episode would put the words of a reminder in the user's mouth.
      if (ctx.schedule?.setBy !== undefined) return;
      // A request to forget something tends to say that very thing.
      if (episodes === false || !ctx.input.trim() || toolCalls.some(({ toolName }) => toolName === FORGET)) return;
      const owner = ownerIn(ctx);
      // Nor may the episode bring back a fact that this run saved, and that someone has deleted since.
      for (const { toolName, input, error } of toolCalls)
        if (
          toolName === SAVE &&
          !error &&
          (await memory.list({ ...owner, key: (input as { key: string }).key })).length === 0
        )
          return;
      await memory.remember({
        ...owner,
        text: `User: ${clip(ctx.input, MAX_KEPT.input)}\nAssistant: ${clip(text, MAX_KEPT.answer)}`,
        at: ctx.createdAt,
        importance: 0.3,
        expiresIn: episodes === true ? undefined : episodes,
        threadId: ctx.threadId,
        untrusted: ctx.tainted,
        signal: ctx.signal,
      });
    },
  };
}
