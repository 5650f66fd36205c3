import { type AgentOptions, agent, type Runnable } from "../../index.ts";
import { type Critic, judgeAttempt, withUndoneCalls } from "./critic.ts";
import {
  checkCounts,
  checkRunnable,
  nthAttempt,
  type PatternOptions,
  partialResult,
  pattern,
  type Result,
  recordSettings,
} from "./pattern.ts";

/** The options of a reflecting agent. */
export interface ReflectOptions<Output> extends PatternOptions {
  // biome-ignore lint/suspicious/noExplicitAny: it is given text, whatever else it takes
  writer: Runnable<any, Output>;
  /** Judges each draft. By default an agent with `model`. */
  critic?: Critic<Result<Output>>;
  model?: AgentOptions["model"];
  /** The maximum number of drafts. Default 3. */
  rounds?: number;
}

/** Drafts, has the draft judged, and revises it until it passes. */
export function reflect<Output>(options: ReflectOptions<Output>): Runnable<unknown, Output> {
  const { prompts, define } = pattern("reflect", options, ["writer", "critic", "model", "rounds"]);
  const { writer, model, critic = agent({ name: "critic", model }), rounds = 3 } = options;
  checkRunnable(writer, "The writer of reflect()");
  checkRunnable(critic, "The critic of reflect()", true);
  const configured = checkCounts("reflect", { rounds });

  return define([writer, critic], async (task, ctx) => {
    const { rounds } = await recordSettings(ctx, configured);
    let best: { draft: Result<Output>; score: number } | undefined;
    let wasIncomplete = false;
    for (let round = 1, request = task; ; round++) {
      let draft: Result<Output> | undefined;
      try {
        draft = await ctx.run(`draft-${round}`, writer, request, nthAttempt("draft", round));
        // Another draft would only ask for the same action again.
        if (draft.stopReason === "denied") return draft;
        if (wasIncomplete) draft = await withUndoneCalls(ctx, `calls-${round}`, draft);
        wasIncomplete ||= draft.outcome === "incomplete";
        const question = prompts.critique(task, draft.text);
        const { pass, reason, score } = await judgeAttempt(ctx, `critique-${round}`, critic, draft, { task, question });
        if (pass) return draft;
        if (!best || score >= best.score) best = { draft, score };
        if (round === rounds) return { ...best.draft, stopReason: "rounds" };
        request = prompts.revise(task, draft.text, reason);
      } catch (error) {
        return partialResult(best?.draft ?? draft, draft ? "critic-failed" : "writer-failed", error);
      }
    }
  });
}
