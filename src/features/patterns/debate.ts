import type { Runnable } from "../../index.ts";
import { isObject } from "../../util/json.ts";
import { checkCounts, checkRunnable, DELEGATED_ANY_OUTCOME, partialResult, type Result } from "./pattern.ts";
import { answerKey, type TallyOptions, tally } from "./tally.ts";
import { askAll, choiceSchema, stopReasonOf, type Team, type TeamOptions, team } from "./team.ts";

/** The options of a debate. */
export interface DebateOptions extends TeamOptions, TallyOptions {
  /** Gives the final answer. Without one, the members vote. */
  judge?: Runnable;
  /** How often each member answers. Default 2. */
  rounds?: number;
}

/** A judge that lacks the answer of a member may decide, but not act. */
const READ_ONLY = { name: "read-only", policy: { readOnly: true } };

type Position = { from: string; text: string; result: Result };

/** Members answer on their own, then again having read the others. A judge or a vote picks the answer. */
export function debate(options: DebateOptions): Runnable {
  const { prompts, define } = team("debate", options, ["judge", "rounds", "answerOf"]);
  const { judge, rounds = 2 } = options;
  if (judge !== undefined) checkRunnable(judge, "The judge of debate()");

  /** A vote names a member, and counts for its answer, whoever else has given that too. */
  async function vote(task: string, positions: Position[], { ask }: Team, sameTaskAs: string[]): Promise<Result> {
    const names = positions.map(({ from }) => from);
    const ballot = { outputSchema: choiceSchema("vote", names), sameTaskAs };
    const { done, stopReason } = await askAll(
      names.map((name) => ask(name, `vote.${name}`, prompts.vote(task, positions), ballot)),
    );
    const answers = positions.map(({ result }) => answerKey(result, options));
    const votes = done.flatMap(({ output }) => (isObject(output) && answers[names.indexOf(String(output.vote))]) || []);
    const { winner, stopReason: undecided } = tally(answers, votes);
    return { ...(positions[winner] as Position).result, stopReason: undecided ?? stopReason };
  }

  return define([judge], checkCounts("debate", { rounds }), async (task, team, ctx) => {
    let positions: Position[] = [];
    let stopReason: string | undefined;
    // Every answer is an attempt at the whole task.
    const keys: string[] = [];
    const isAgreed = () => {
      const answers = new Set(positions.map(({ result }) => answerKey(result, options)));
      return answers.size === 1 && !answers.has(undefined);
    };
    try {
      for (let round = 1; round <= team.rounds && !isAgreed(); round++) {
        const speakers = round === 1 ? team.names : positions.map(({ from }) => from);
        keys.push(...speakers.map((from) => `${round}.${from}`));
        const spoken = await askAll(
          speakers.map(async (from) => {
            const key = `${round}.${from}`;
            const result = await team.ask(from, key, round === 1 ? task : prompts.rebut(task, from, positions), {
              sameTaskAs: keys.filter((other) => other !== key),
            });
            return { from, text: result.text, result };
          }),
        );
        [positions, stopReason] = [spoken.done, stopReason ?? spoken.stopReason];
      }
      const outcome = judge
        ? await ctx.run("judge", judge, prompts.decide(task, positions), {
            ...DELEGATED_ANY_OUTCOME,
            sameTaskAs: keys,
            middleware: stopReason ? [READ_ONLY] : undefined,
          })
        : isAgreed()
          ? (positions[0] as Position).result
          : await vote(task, positions, team, keys);
      return { ...outcome, stopReason: stopReason ?? outcome.stopReason };
    } catch (error) {
      return partialResult(positions[0]?.result, stopReasonOf(error), error);
    }
  });
}
