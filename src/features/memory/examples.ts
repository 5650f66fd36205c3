import type { Answer } from "../../extend.ts";
import type { Middleware, RunContext } from "../../index.ts";
import { hash } from "../../util/hash.ts";
import { asText } from "../../util/json.ts";
import { checkOptions, withPrompts } from "../../util/options.ts";
import { clip } from "../../util/text.ts";
import type { MemoryAccess } from "./entry.ts";
import { examplePrompts } from "./prompts.ts";

/** How an agent learns from its runs. */
export interface ExamplesOptions {
  /** Whose examples they are. By default the agent's, under `"agent:<name>"`, so all of its users in one tenant share them. */
  userId?(ctx: RunContext): string;
  /** How many are shown before a run. Default 2. */
  recall?: number;
  /** Whether a run is worth proposing. By default one that called tools, none of which failed. */
  isSuccess?(run: Answer, ctx: RunContext): boolean | PromiseLike<boolean>;
  prompts?: Partial<typeof examplePrompts>;
}

/** While this many wait for review, only corrections are proposed, up to twice as many. */
const MAX_PENDING = 50;
const MAX_KEPT = { text: 400, calls: 12 };

const isCleanRun = ({ toolCalls, approvals }: Answer) =>
  toolCalls.length > 0 && toolCalls.every(({ error }) => !error) && approvals.every(({ decision }) => decision.approve);

/** Proposes good runs and people's corrections as examples, and shows the approved ones that are most like the request. */
export function examplesFor(memory: MemoryAccess, options: ExamplesOptions): Middleware {
  checkOptions(options, ["userId", "recall", "isSuccess", "prompts"], "a memory's examples");
  const { userId: ownerOf = ({ agent }) => `agent:${agent}`, recall: limit = 2, isSuccess = isCleanRun } = options;
  const prompts = withPrompts(examplePrompts, options.prompts, "examples()");
  const short = (value: unknown) => clip(asText(value).replace(/\s+/g, " "), MAX_KEPT.text);

  function correctionOf({ toolName, input, decision }: Answer["approvals"][number]): string[] {
    if (decision.input !== undefined) return [prompts.edited(toolName, short(input), short(decision.input))];
    return decision.approve === false && !decision.expired
      ? [prompts.denied(toolName, short(input), short(decision.reason ?? ""))]
      : [];
  }

  return {
    name: "examples",
    async beforeRun(ctx) {
      if (!ctx.input.trim() || limit === 0) return undefined;
      const found = await memory.recall({
        tenantId: ctx.tenantId ?? null,
        userId: ownerOf(ctx),
        query: ctx.input,
        kind: "procedural",
        limit,
        signal: ctx.signal,
      });
      return found.length > 0 ? { recalled: prompts.recalled(found.map(({ text }) => text)) } : undefined;
    },
    async afterRun(run, ctx) {
      const corrections = run.approvals.flatMap(correctionOf).slice(0, MAX_KEPT.calls);
      if (!ctx.input.trim() || (corrections.length === 0 && !(await isSuccess(run, ctx)))) return;
      const [userId, key] = [
        ownerOf(ctx),
        `${corrections.length > 0 ? "correction" : "example"} ${hash(ctx.input, 8)}`,
      ];
      const tenantId = ctx.tenantId ?? null;
      const known = await memory.list({ tenantId, userId, kind: "procedural" });
      const max = MAX_PENDING * (corrections.length > 0 ? 2 : 1);
      if (known.filter(({ pending }) => pending).length >= max) return;
      if (corrections.length === 0 && known.some((entry) => entry.key === key)) return;
      const calls = run.toolCalls.slice(0, MAX_KEPT.calls).map(({ toolName, input }) => `${toolName} ${short(input)}`);
      const text = prompts.example(
        short(ctx.input),
        corrections.length > 0 ? corrections : [prompts.worked(calls, short(run.text))],
      );
      await memory.remember({
        tenantId,
        userId,
        kind: "procedural",
        key,
        text,
        threadId: ctx.threadId,
        untrusted: ctx.tainted,
        signal: ctx.signal,
      });
    },
  };
}
