import type { Runnable } from "../../index.ts";
import { checkCounts, checkRunnable, DELEGATED, type PatternOptions, pattern, recordSettings } from "./pattern.ts";
import { answerKey, type TallyOptions, tally } from "./tally.ts";
import { askAll } from "./team.ts";

/** The options of a majority vote. */
export interface MajorityVoteOptions<Output> extends PatternOptions, TallyOptions<Output> {
  /** Answers the task. Its model needs a temperature above 0, or all samples are the same. */
  // biome-ignore lint/suspicious/noExplicitAny: it is given text, whatever else it takes
  agent: Runnable<any, Output>;
  /** How many answers to sample. Default 5. */
  samples?: number;
}

/** Has one agent answer several times, and gives the most frequent answer. This is also known as self-consistency. */
export function majorityVote<Output>(options: MajorityVoteOptions<Output>): Runnable<unknown, Output> {
  const { define } = pattern("majorityVote", options, ["agent", "samples", "answerOf"]);
  const { agent, samples = 5 } = options;
  checkRunnable(agent, "The agent of majorityVote()");
  const configured = checkCounts("majorityVote", { samples });

  return define([agent], async (task, ctx) => {
    const { samples } = await recordSettings(ctx, configured);
    const keys = Array.from({ length: samples }, (_, index) => `sample-${index + 1}`);
    const { done, stopReason } = await askAll(
      keys.map((key) => ctx.run(key, agent, task, { ...DELEGATED, sameTaskAs: keys.filter((other) => other !== key) })),
    );
    const answers = done.map((result) => answerKey(result, options));
    const { winner, stopReason: undecided } = tally(answers, answers);
    return { ...(done[winner] as (typeof done)[number]), stopReason: stopReason ?? undecided };
  });
}
