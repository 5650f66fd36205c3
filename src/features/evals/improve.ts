import { agentOf, definitionOf } from "../../extend.ts";
import { agent, createRuntime } from "../../index.ts";
import { invalidOption, StepwellError, withoutAdvice } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { checkOptions } from "../../util/options.ts";
import { clip } from "../../util/text.ts";
import { diffOf } from "../replay/diff.ts";
import { type EvaluateOptions, evaluate } from "./evaluate.ts";
import { planOf } from "./plan.ts";
import { prompts } from "./prompts.ts";
import type { Report } from "./report.ts";
import { describeComparison, describeErrors } from "./reports/tables.ts";
import { spaced } from "./sample.ts";
import { sourcesOfCases } from "./sources.ts";
import { groupBy } from "./stats.ts";
import { suite as checked, nameOf, type Suite } from "./suite.ts";

/** The result of a search for better instructions. Nothing has been changed. */
export interface Improvement {
  /** Absent unless the new instructions did better on cases that their writer had not seen. */
  revision?: { instructions: string; diff: string };
  /** What was found, in words. */
  reason: string;
  /** The old and the new instructions, side by side on the unseen cases. */
  report?: Report;
}

const REVISION = {
  type: "object",
  properties: { lesson: { type: "string" }, instructions: { type: "string", minLength: 1 } },
  required: ["lesson", "instructions"],
} as const;

const MIN_CASES = 4;
const SHOWN = { failures: 8, characters: 500 };

const errorsOf = ({ errors = 0, results }: Report) =>
  `${describeErrors(errors)} The first: ${results.find(({ outcome }) => outcome === "error")?.reason}`;

/** Has a model revise an agent's instructions from its failures on half of the cases, and tests that on the other half. */
export async function improve(
  given: Suite,
  options: Omit<EvaluateOptions, "baseline" | "tolerance"> = {},
): Promise<Improvement> {
  checkOptions(options, ["store", "tenantId", "model", "sample", "again", "signal", "onResult", "launch"], "improve()");
  const suite = { ...checked(given), variants: undefined };
  const { sample, ...rest } = options;
  const definition = definitionOf(suite.agent);
  const [before] = (definition && agentOf(definition))?.instructions ?? [];
  if (typeof before !== "string")
    throw invalidOption("Only an agent whose instructions are text or a file can be improved.");
  const { cases } = await planOf(suite, sample, options.model);
  // Cases with one input stay together, or the unseen ones would have been seen.
  const kinds = [...groupBy(cases, ({ input, user }) => hash(JSON.stringify([input, user])))].sort(([a], [b]) =>
    a.localeCompare(b),
  );
  if (kinds.length < MIN_CASES)
    throw invalidOption(`Improving needs at least ${MIN_CASES} cases with different inputs.`);
  const [seen, unseen] = [0, 1].map((half) => kinds.flatMap(([, same], index) => (index % 2 === half ? same : [])));

  const first = await evaluate({ ...suite, name: `${nameOf(suite)}, seen`, cases: seen ?? [] }, rest);
  if (first.status !== "done") return { reason: `The eval is ${first.status}.` };
  if (first.errors) return { reason: `No revision was tried. ${errorsOf(first)}`, report: first };
  const failed = [
    ...groupBy(first.results, (result) => (result.outcome === "fail" ? result.case : undefined)).values(),
  ];
  if (failed.length === 0)
    return { reason: `None of the ${first.cases} cases to learn from has failed.`, report: first };
  const failures = spaced(failed, SHOWN.failures).map(([result]) => ({
    input: clip(String(result?.input), SHOWN.characters),
    answer: clip(String(result?.text), SHOWN.characters),
    fault: result?.reason,
  }));

  const model = suite.judgeModel ?? options.model ?? definition?.model;
  const writer = agent({ name: "reviser", model, instructions: prompts.revise(), outputSchema: REVISION });
  const runtime = await createRuntime({ store: options.store ?? ":memory:" });
  const input = JSON.stringify({ instructions: before, failures });
  const start = { tenantId: options.tenantId, signal: options.signal, derivedFrom: await sourcesOfCases(seen ?? []) };
  const { output, error } = await runtime.run(writer, input, start).finally(() => runtime.close());
  if (error) throw new StepwellError(error.code, `The judge's model gave no revision. ${withoutAdvice(error.message)}`);
  const instructions = output?.instructions.trim();
  if (!instructions || instructions === before.trim()) return { reason: "No revision was proposed." };

  const variants = { current: {}, revised: { instructions } };
  const report = await evaluate({ ...suite, name: `${nameOf(suite)}, unseen`, cases: unseen ?? [], variants }, rest);
  const comparison = report.summaries[1]?.comparison;
  if (report.status !== "done") return { reason: `The eval is ${report.status}.`, report };
  if (report.errors || !comparison) return { reason: `The revision cannot be compared. ${errorsOf(report)}`, report };
  const figures = `on ${report.cases} unseen cases: ${describeComparison(comparison)}.`;
  if (comparison.value <= 0) return { reason: `The revision did no better ${figures}`, report };
  const doubt = comparison.p > 0.05 ? " With so few cases, the difference may be due to chance." : "";
  return {
    revision: { instructions, diff: await diffOf(before, instructions, true) },
    reason: `The revision did better ${figures}${doubt}`,
    report,
  };
}
