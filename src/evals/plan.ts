import { definitionOf } from "../agent/frame.ts";
import { invalidOption } from "../journal/errors.ts";
import type { ModelSource } from "../names.ts";
import type { Checked } from "./cases/case.ts";
import { CHECKS } from "./cases/fields.ts";
import { castFor } from "./cast.ts";
import { printOf } from "./print.ts";
import { groupBy } from "./report.ts";
import { spaced } from "./sample.ts";
import { casesOf, type Suite, type Variant } from "./suite.ts";

/** One trial to be played. */
export interface Planned {
  item: Checked;
  name: string;
  variant: Variant;
  trial: number;
}

/** All the trials of an eval, and a hash of what they depend on, by which an unfinished one is found again. */
export interface Plan {
  cases: Checked[];
  planned: Planned[];
  print: string;
}

const MOST_TRIALS = 100_000;

/** Reads a suite's cases, and refuses what would spoil the eval before any of it is paid for. */
export async function planOf(suite: Suite, sample: number | undefined, model: ModelSource | undefined): Promise<Plan> {
  if (sample !== undefined && !(Number.isInteger(sample) && sample >= 1))
    throw invalidOption("A sample is a whole number from 1.", sample);
  const all = await casesOf(suite);
  const cases =
    sample === undefined
      ? all
      : [...groupBy(all, ({ group }) => group ?? "").values()].flatMap((part) => spaced(part, sample));
  const { variants = { default: {} }, trials = 1 } = suite;
  const entries = Object.entries<Variant>(variants);
  if (cases.length * entries.length * trials > MOST_TRIALS)
    throw invalidOption(`An eval has at most ${MOST_TRIALS} trials. Take a sample, or split the suite.`);
  if (!suite.state && cases.some(({ state }) => state !== undefined))
    throw invalidOption("A case has a state, so the suite needs a state() that reads the real one.");
  if (definitionOf(suite.agent)) for (const item of cases) await castFor(suite, {}, item);

  const first = suite.scorers ? undefined : cases.find((item) => CHECKS.every((field) => item[field] === undefined));
  if (first)
    throw invalidOption(
      `Nothing says what is right for case ${first.id}. Give it an expected answer, calls or another check.`,
    );
  const planned = cases.flatMap((item) =>
    entries.flatMap(([name, variant]) =>
      Array.from({ length: trials }, (_, at) => ({ item, name, variant, trial: at + 1 })),
    ),
  );
  return { cases, planned, print: await printOf(suite, cases, model) };
}
