import type { Block } from "../../extend.ts";

import { allAmong, type Comparison, compare, type Estimate, groupBy, mean, percentile, rateOf, sum } from "./stats.ts";
import type { TrialResult } from "./trial.ts";

/** One trial of one case by one variant. */
export interface Result extends TrialResult {
  case: string;
  group?: string;
  variant: string;
  /** Counted from 1. */
  trial: number;
}

/**
 * How one variant did. Rates are from 0 to 1, and a trial that is waiting has not passed. Trials that ended in an error
 * are counted only in `outcomes`.
 */
export interface Summary {
  variant: string;
  outcomes: Record<Result["outcome"], number>;
  passRate: Estimate;
  /** For k from 1: the chance that one of k trials passes (pass@k), and that all do (pass^k). */
  passAtK: Estimate[];
  passAllK: Estimate[];
  groups: { name: string; cases: number; passRate: Estimate }[];
  scorers: { name: string; trials: number; passed: number; mean: number }[];
  /** In how many trials each tool was expected, was chosen, and was both. `"(no tool)"` is among them. */
  tools: { name: string; expected: number; chosen: number; right: number }[];
  /** How many failures each block is blamed for. */
  blocks: Partial<Record<Block, number>>;
  ms: { p50: number; p95: number };
  /** For a trial, on average. */
  tokens: number;
  usd: number | null;
  parseFailures: number;
  /** Against the first variant, on the cases in which neither had an error. Absent if there are none. */
  comparison?: Comparison;
}

/** The comparison of an eval with its baseline, using the first variant of each. */
export interface Gate {
  passed: boolean;
  /** The cases that pass less often than they did, with both rates. */
  regressed: { case: string; before: number; now: number }[];
  improved: string[];
  /** Cases that only the baseline has, and that only this eval has. */
  missing: string[];
  added: string[];
  /** A trial of any variant that is an error fails the gate. */
  errors: number;
  /** The passes that were lost, as a share of the baseline's cases. Gains elsewhere do not make up for them. */
  lost: number;
  tolerance: number;
}

/** Whether more passes were lost than are tolerated. A gate also fails on errors, which say nothing of that. */
export const isWorse = ({ lost, tolerance }: Pick<Gate, "lost" | "tolerance">): boolean => lost > tolerance + 1e-9;

/** The result of an eval. It is plain JSON, and can be the baseline of a later one. */
export interface Report {
  stepwell: "report";
  version: 1;
  name: string;
  /** The eval's own run. */
  runId: string;
  /**
   * `"waiting"` for people's scores, or `"stopped"` by its signal. In both cases the eval continues when it is
   * evaluated again.
   */
  status: "done" | "waiting" | "stopped";
  /**
   * With a baseline, whether nothing has regressed. Without, whether every trial of the first variant has passed.
   * Always false if a trial ended in an error.
   */
  passed: boolean;
  /** The number of trials, over all variants, that ended in an error. Absent if there were none. */
  errors?: number;
  cases: number;
  trials: number;
  summaries: Summary[];
  /** What judges and simulated users cost in all. */
  helperUsd: number | null;
  baseline?: Gate;
  results: Result[];
}

/** The output of an eval's own run. */
export interface Digest extends Pick<Report, "trials" | "summaries"> {
  results: Pick<Result, "case" | "variant" | "outcome" | "reason" | "runId">[];
}

const NO_TOOL = "(no tool)";

/** The results that say something of the agent. An error does not. */
const withoutErrors = (results: readonly Result[]) => results.filter(({ outcome }) => outcome !== "error");

/** How many of some results are errors. */
export const errorsIn = (results: readonly Result[]): number => results.length - withoutErrors(results).length;

/** By case, how many of some results are no errors, and how many have passed. A case with only errors is left out. */
export const tallyOf = (results: readonly Result[]): Map<string, { passed: number; tried: number }> =>
  new Map(
    [...groupBy(withoutErrors(results), (result) => result.case)].map(([id, tries]) => [
      id,
      { passed: tries.filter(({ outcome }) => outcome === "pass").length, tried: tries.length },
    ]),
  );

/** A total of dollars, which is unknown if any part is. */
export const totalUsd = (parts: readonly (number | null)[]): number | null =>
  parts.includes(null) ? null : sum(parts as number[]);

const passRateOf = (results: readonly Result[]) =>
  rateOf([...tallyOf(results).values()].map(({ passed, tried }) => passed / tried));

/** Sums up each variant's results. */
export function summarise(results: readonly Result[], trials: number): Summary[] {
  const variants = [...groupBy(results, ({ variant }) => variant)];
  const first = tallyOf(variants[0]?.[1] ?? []);
  return variants.map(([variant, all], index) => {
    const own = withoutErrors(all);
    const tally = [...tallyOf(own)];
    const whole = tally.filter(([, { tried }]) => tried === trials);
    // A case counts for each k up to the number of its trials that were scored.
    const overK = (chance: (passed: number, tried: number, k: number) => number) =>
      Array.from({ length: trials }, (_, at) =>
        rateOf(tally.flatMap(([, { passed, tried }]) => (tried > at ? chance(passed, tried, at + 1) : []))),
      );
    const differences = whole.flatMap(([id, { passed }]) =>
      first.get(id)?.tried === trials ? passed - Number(first.get(id)?.passed) : [],
    );
    const count = (outcome: Result["outcome"]) => all.filter((result) => result.outcome === outcome).length;
    const times = own.map(({ ms }) => ms);
    const usd = totalUsd(own.map(({ usage }) => usage.usd));
    return {
      variant,
      outcomes: { pass: count("pass"), fail: count("fail"), error: count("error"), waiting: count("waiting") },
      passRate: passRateOf(own),
      passAtK: overK((passed, tried, k) => 1 - allAmong(tried - passed, tried, k)),
      passAllK: overK(allAmong),
      groups: [...groupBy(all, ({ group }) => group)].map(([name, part]) => ({
        name,
        cases: tallyOf(part).size,
        passRate: passRateOf(part),
      })),
      scorers: scorersOf(own),
      tools: toolsOf(own),
      blocks: Object.fromEntries(
        [...groupBy(own, ({ diagnosis }) => diagnosis?.block)].map(([block, { length }]) => [block, length]),
      ),
      ms: { p50: percentile(times, 0.5), p95: percentile(times, 0.95) },
      tokens: mean(own.map(({ usage }) => usage.inputTokens + usage.outputTokens)),
      usd: usd && usd / own.length,
      parseFailures: sum(own.map(({ parseFailures }) => parseFailures)),
      comparison: index > 0 && differences.length > 0 ? compare(differences, trials) : undefined,
    };
  });
}

function scorersOf(results: readonly Result[]): Summary["scorers"] {
  const given = results.flatMap(({ scores }) => Object.entries(scores)).filter(([, { ask }]) => ask === undefined);
  return [...groupBy(given, ([name]) => name)].map(([name, scores]) => ({
    name,
    trials: scores.length,
    passed: scores.filter(([, { pass }]) => pass).length,
    mean: mean(scores.map(([, { score }]) => score)),
  }));
}

function toolsOf(results: readonly Result[]): Summary["tools"] {
  const rows = results.flatMap(({ tools }) => {
    const [expected, chosen] = [tools?.expected, tools?.chosen].map((names) =>
      names?.length === 0 ? [NO_TOOL] : (names ?? []),
    ) as [string[], string[]];
    return [...new Set([...expected, ...chosen])].map((name) => ({
      name,
      isExpected: expected.includes(name),
      isChosen: chosen.includes(name),
    }));
  });
  return [...groupBy(rows, ({ name }) => name)].map(([name, own]) => ({
    name,
    expected: own.filter(({ isExpected }) => isExpected).length,
    chosen: own.filter(({ isChosen }) => isChosen).length,
    right: own.filter(({ isExpected, isChosen }) => isExpected && isChosen).length,
  }));
}
