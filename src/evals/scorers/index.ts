import { callArguments, efficiency, forbidden, state, tools } from "./actions.ts";
import { contains, exact, f1, facts, success } from "./answer.ts";
import { judge, person } from "./judge.ts";
import type { Scorer } from "./score.ts";

const BY_FIELD = {
  success,
  exact,
  contains,
  tools,
  arguments: callArguments,
  efficiency,
  forbidden,
  facts,
  state,
  judge,
};

/** The scorers that come with Stepwell. All but `f1` and `person` apply by themselves to a case that has their field. */
export const scorers = { ...BY_FIELD, f1, person };

/** All the scorers of a suite that has these of its own. */
export function withDefaults(own: Record<string, Scorer> = {}): Record<string, Scorer> {
  const defaults = Object.entries(BY_FIELD).filter(([name]) => name !== "exact" || Object.keys(own).length === 0);
  return { ...Object.fromEntries(defaults.map(([name, make]) => [name, make()])), ...own };
}
