import { invalidOption, messageOf, StepwellError } from "../../util/errors.ts";
import { readText } from "../../util/files/records.ts";
import { errorsIn, type Gate, isWorse, type Report, type Result, tallyOf } from "./report.ts";
import { sum } from "./stats.ts";

const firstVariantOf = (results: readonly Result[]) => results.filter(({ variant }) => variant === results[0]?.variant);

/** The pass rate of each case in a report's first variant. */
function ratesOf(results: readonly Result[]): Map<string, number> {
  const tally = tallyOf(firstVariantOf(results));
  return new Map([...tally].map(([id, { passed, tried }]) => [id, passed / tried]));
}

/** Reads a baseline before any money is spent, and returns a function that compares results with it. */
export function gateFor(
  source: string | Report,
  cases: readonly { id: string }[],
  tolerance: number,
  isSample: boolean,
): (results: readonly Result[]) => Gate {
  if (!(tolerance >= 0 && tolerance < 1))
    throw invalidOption("The tolerance must be a fraction: at least 0 and less than 1.", tolerance);
  const before = ratesOf(readReport(source).results);
  if (!cases.some(({ id }) => before.has(id)))
    throw invalidOption("The baseline has none of these cases. Save a new one.");
  return (results) => {
    const now = ratesOf(results);
    const tried = new Set(results.map((result) => result.case));
    // A case whose trials were all errors is not compared.
    // A case that is gone may only have got another id, so its passes are lost.
    const held = [...before].flatMap(([id, rate]) =>
      now.has(id) || !(isSample || tried.has(id)) ? { case: id, before: rate, now: now.get(id) ?? 0 } : [],
    );
    const worse = held.filter(({ before, now }) => now < before);
    const lost = sum(worse.map(({ before, now }) => before - now)) / (held.length || 1);
    const errors = errorsIn(results);
    return {
      passed: errors === 0 && !isWorse({ lost, tolerance }),
      regressed: worse.filter((item) => now.has(item.case)),
      improved: held.flatMap((item) => (item.now > item.before ? item.case : [])),
      missing: held.flatMap((item) => (now.has(item.case) ? [] : item.case)),
      added: [...now.keys()].filter((id) => !before.has(id)),
      errors,
      lost,
      tolerance,
    };
  };
}

function readReport(source: string | Report): Report {
  try {
    const report: Report | null = typeof source === "string" ? JSON.parse(readText(source)) : source;
    if (report?.stepwell !== "report" || !Array.isArray(report.results))
      throw new Error('It is not a report. Save one with "stepwell eval --report baseline.json".');
    if (report.version !== 1)
      throw new Error(
        `It has version ${report.version}, which this version of Stepwell cannot read. Upgrade stepwell.`,
      );
    if (report.status !== "done") throw new Error("Its eval did not finish.");
    if (report.errors || errorsIn(firstVariantOf(report.results)) > 0)
      throw new Error("Some of its trials ended in errors, so they do not measure the agent.");
    return report;
  } catch (cause) {
    const what = typeof source === "string" ? source : "The report";
    throw new StepwellError("invalid_input", `${what} cannot be the baseline. ${messageOf(cause)}`, { cause });
  }
}
