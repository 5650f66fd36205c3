import { counted, describeTime, dollars } from "../../../util/format.ts";
import { errorsIn, type Gate, isWorse, type Report, type Result, type Summary } from "../report.ts";
import { type Comparison, type Estimate, isUnknown } from "../stats.ts";

/** A table of a report, for a terminal or a page. The first row is its heading. */
export type Table = string[][];

/** A share as a whole percentage, which is 0 or 100 only if it is exactly that. */
export const percent = (share: number): string =>
  `${share > 0 && share < 1 ? Math.min(99, Math.max(1, Math.round(100 * share))) : Math.round(100 * share)}%`;

/** A rate with its interval. */
export const withInterval = ({ value, low, high }: Estimate): string =>
  isUnknown({ value, low, high })
    ? "not scored"
    : `${percent(value)} (${Math.round(100 * low)} to ${Math.round(100 * high)})`;

const points = (share: number) => `${share >= 0.005 ? "+" : ""}${Math.round(100 * share) || 0}`;

/** A paired difference in words. */
export const describeComparison = ({ value, low, high, wins, losses, p }: Comparison): string =>
  `${points(value)} points (${points(low)} to ${points(high)}), ${wins} won, ${losses} lost, p ${p < 0.001 ? "< 0.001" : `= ${p.toPrecision(2)}`}`;

/** The figures of a report, with one column for each variant. A table that would say nothing is left out. */
export function tablesOf({ summaries, trials }: Pick<Report, "summaries" | "trials">): Table[] {
  const row = (label: string, cell: (summary: Summary) => string | number | false | undefined) => [
    label,
    ...summaries.map((summary) => String(cell(summary) || "")),
  ];
  const heading = (label: string) => row(label, ({ variant }) => (summaries.length > 1 ? variant : ""));
  function byName<T extends { name: string }>(
    label: string,
    list: (summary: Summary) => T[],
    cell: (item: T) => string,
  ): Table {
    const names = new Set(summaries.flatMap((summary) => list(summary).map(({ name }) => name)));
    const find = (summary: Summary, wanted: string) =>
      list(summary)
        .filter(({ name }) => name === wanted)
        .map(cell)[0];
    return [heading(label), ...[...names].map((name) => row(name, (summary) => find(summary, name)))];
  }
  const ofK = (estimates: Estimate[]) => trials > 1 && withInterval(estimates.at(-1) as Estimate);
  const [first] = summaries;
  const against = (summary: Summary) => {
    const { comparison, outcomes } = summary;
    const hasErrors = summary !== first && outcomes.error + Number(first?.outcomes.error) > 0;
    if (!comparison) return hasErrors && "not compared, because of errors";
    return describeComparison(comparison) + (hasErrors ? ", without the cases that had errors" : "");
  };
  const ifScored = (cell: (summary: Summary) => string) => (summary: Summary) =>
    !isUnknown(summary.passRate) && cell(summary);
  const overall = [
    row("passed", ({ passRate }) => withInterval(passRate)),
    row(`against ${summaries[0]?.variant}`, against),
    row(`pass@${trials} (one of ${trials})`, ({ passAtK }) => ofK(passAtK)),
    row(`pass^${trials} (all of ${trials})`, ({ passAllK }) => ofK(passAllK)),
    row("trials", ({ outcomes }) => counts(outcomes)),
    row("errors", ({ outcomes }) => outcomes.error > 0 && `${counted(outcomes.error, "trial")} could not be scored`),
    row("likely blocks", ({ blocks }) => counts(blocks)),
    row(
      "latency p50, p95",
      ifScored(({ ms }) => `${describeTime(ms.p50)}, ${describeTime(ms.p95)}`),
    ),
    row(
      "for each task",
      ifScored(({ tokens, usd }) => `${Math.round(tokens).toLocaleString("en-US")} tokens, ${dollars(usd)}`),
    ),
    row(
      "parse failures",
      ifScored(({ parseFailures }) => String(parseFailures)),
    ),
  ];
  const tables = [
    [heading("Overall"), ...overall.filter((cells) => cells.slice(1).some(Boolean))],
    byName(
      "Groups",
      ({ groups }) => groups,
      ({ passRate, cases }) => withInterval(passRate) + (cases > 0 ? ` of ${cases}` : ""),
    ),
    byName(
      "Scorers",
      ({ scorers }) => scorers,
      ({ passed, trials, mean }) =>
        `${passed} of ${trials}${Math.abs(mean - passed / trials) > 1e-9 ? `, mean ${mean.toFixed(2)}` : ""}`,
    ),
    byName(
      "Tools chosen",
      ({ tools }) => tools,
      ({ expected, chosen, right }) =>
        [expected > 0 && `${right} of ${expected} expected`, chosen > right && `${chosen - right} not expected`]
          .filter(Boolean)
          .join(", "),
    ),
  ];
  return tables.filter(({ length }) => length > 1);
}

const counts = (tally: Record<string, number>) =>
  Object.entries(tally)
    .flatMap(([name, count]) => (count > 0 ? `${count} ${name}` : []))
    .join(", ");

/** What a trial is called in a report. */
export const titleOf = ({ summaries, trials }: Report, result: Result): string =>
  [result.case, summaries.length > 1 && result.variant, trials > 1 && `trial ${result.trial}`]
    .filter(Boolean)
    .join(" · ");

/** What it means that some trials were errors. */
export const describeErrors = (errors: number): string =>
  `${counted(errors, "trial")} ended in an error, which does not measure the agent and is not counted.`;

/** An eval's result in a word. One that only errors have kept from passing is inconclusive, and has not failed. */
export function verdictOf({ status, passed, baseline, results }: Report): string {
  if (status !== "done") return status;
  if (passed) return "passed";
  const hasFailed = baseline
    ? isWorse(baseline)
    : results.some(({ variant, outcome }) => variant === results[0]?.variant && outcome === "fail");
  return hasFailed || errorsIn(results) === 0 ? "failed" : "inconclusive";
}

/** How an eval stands against its baseline, in words. */
export function describeGate({ passed, regressed, improved, missing, added, errors, lost, tolerance }: Gate): string {
  const facts = counts({
    regressed: regressed.length,
    improved: improved.length,
    new: added.length,
    gone: missing.length,
    "in error": errors,
  });
  const loss = lost > 0 ? ` That loses ${percent(lost)} of the cases, and ${percent(tolerance)} is tolerated.` : "";
  const verdict = passed
    ? "No worse than the baseline"
    : isWorse({ lost, tolerance })
      ? "Worse than the baseline"
      : "Errors prevent a full comparison with the baseline";
  return `${verdict}: ${facts || "no case has changed"}.${loss}`;
}
