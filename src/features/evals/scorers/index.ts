import { callArguments, efficiency, forbidden, state, tools } from "./actions.ts";
import { contains, exact, f1, facts } from "./answer.ts";
import { judge, person } from "./judge.ts";
import { roleOf, type Score, type Scorer, scoresOf, type Trial } from "./score.ts";
import { success } from "./success.ts";

/** A scorer that shows its options, so that an unfinished eval can tell when they have changed. */
const showing =
  <Options>(make: (options?: Options) => Scorer) =>
  (options?: Options): Scorer =>
    Object.assign(make(options), { options });

const BY_FIELD = {
  success,
  contains,
  tools,
  arguments: callArguments,
  efficiency: showing(efficiency),
  forbidden,
  facts,
  state,
  judge: showing(judge),
};

/**
 * The scorers that come with Stepwell. All but `f1` and `person` apply automatically to a case that has their field.
 */
export const scorers = { ...BY_FIELD, exact, f1: showing(f1), person: showing(person) };

const REFERENCE_HINT = "If that is only a reference for the judge, give it as referenceAnswer.";

/** Scores a trial by its case's fields and a suite's own scorers. Only `f1`, or a scorer named `exact`, replaces the check of `expected`. */
export async function score(trial: Trial, own: Record<string, Scorer> = {}): Promise<Record<string, Score>> {
  const all: Record<string, Scorer> = {
    ...Object.fromEntries(Object.entries(BY_FIELD).map(([name, make]) => [name, make()])),
    ...own,
  };
  if (own.exact) {
    if (roleOf(own.exact) === "judge") all.exact = judgingExpected(own.exact);
    return scoresOf(all, trial);
  }
  const isChecked = Object.values(own).some((scorer) => roleOf(scorer) === "expected");
  const scores = await scoresOf(isChecked ? all : { ...all, exact: exact() }, trial);
  const hasJudgePassed = Object.entries(scores).some(([name, { pass }]) => pass && roleOf(all[name]) === "judge");
  if (hasJudgePassed && scores.exact?.pass === false) scores.exact.reason += ` ${REFERENCE_HINT}`;
  return scores;
}

/** A judge in place of `exact` takes `expected` as its reference. The case's rubric has a judge of its own. */
const judgingExpected =
  (judge: Scorer): Scorer =>
  (trial) => {
    if (trial.case.expected === undefined) return undefined;
    const value = { ...trial.case, rubric: undefined, referenceAnswer: trial.case.expected };
    return judge(Object.create(trial, { case: { value } }));
  };
