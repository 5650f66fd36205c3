import { invalidOption } from "../agent/checks.ts";
import { type Definition, definitionOf, familyOf } from "../agent/frame.ts";
import { canonical } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import { type ModelSource, model as modelOf } from "../names.ts";
import type { Checked } from "./cases/case.ts";
import { castFor } from "./cast.ts";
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

  const casts = [];
  for (const [, variant] of entries) {
    // An agent that is made for each case is only made when its trial comes, where a fault is that trial's alone.
    const isFixed = definitionOf(variant.agent ?? suite.agent);
    const used = variant.model ?? model;
    const family = isFixed ? familyOf((await castFor(suite, variant, cases[0] as Checked)).definition) : [];
    casts.push([
      family.map(makingOf),
      used && modelOf(used).name,
      variant.instructions,
      variant.without,
      isFixed ? "" : variant.agent,
    ]);
  }
  const { agent, cases: _, concurrency: _lanes, variants: _variants, ...rest } = suite;
  const source = (_: string, value: unknown) =>
    typeof value === "function" || typeof value === "bigint" ? String(value) : value;
  const models = [suite.judgeModel, suite.userModel].map((used) => used && modelOf(used).name);
  const made = [
    cases,
    Object.keys(variants),
    casts,
    definitionOf(agent) ? "" : agent,
    { ...rest, judgeModel: models, userModel: 0 },
  ];
  const planned = cases.flatMap((item) =>
    entries.flatMap(([name, variant]) =>
      Array.from({ length: trials }, (_, at) => ({ item, name, variant, trial: at + 1 })),
    ),
  );
  return { cases, planned, print: hash(canonical(JSON.parse(JSON.stringify(made, source))), 16) };
}

function makingOf({ name, model, parts, contents }: Definition): unknown {
  const { tools } = contents();
  const described = tools.names.map((tool) => [tool, tools.get(tool)?.tool.description, tools.get(tool)?.tool.execute]);
  return [name, model?.name, model?.settings.temperature, parts?.().instructions, parts?.().caps, described];
}
