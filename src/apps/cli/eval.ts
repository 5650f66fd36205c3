import { extname, resolve } from "node:path";
import { defaultModel, model as modelOf } from "../../adapters/providers/names.ts";
import { definitionOf, familyOf } from "../../core/call/definition.ts";
import { type EvaluateOptions, evaluate } from "../../features/evals/evaluate.ts";
import { improve as improveSuite } from "../../features/evals/improve.ts";
import { isWorse, type Report } from "../../features/evals/report.ts";
import { formatReport } from "../../features/evals/reports/index.ts";
import {
  describeErrors,
  describeGate,
  percent,
  tablesOf,
  titleOf,
  verdictOf,
} from "../../features/evals/reports/tables.ts";
import { nameOf, type Suite } from "../../features/evals/suite.ts";
import { saveFile } from "../../util/files/save.ts";
import { counted, dollars } from "../../util/format.ts";
import { checkOverwrite, count, EXIT, type Flags, nextCommand, usage } from "./flags.ts";
import { ItemProgress } from "./progress.ts";
import { offerEngine } from "./pull.ts";
import { onSignal, STOP } from "./signals.ts";
import { type LoadedSuite, withSuite } from "./suite-file.ts";
import { printColumns, widthsOf } from "./table.ts";
import { oneLine, paint, print, printDiff, printJson, say } from "./terminal.ts";

const { stdout } = process;
const FORMATS: Record<string, "json" | "junit" | "html"> = { ".json": "json", ".xml": "junit", ".html": "html" };
const FAILURES_SHOWN = 10;

/** `stepwell eval`. */
export function evalSuite([target = ""]: string[], flags: Flags): Promise<number> {
  const { baseline, report: files = [] } = flags;
  for (const file of files) {
    if (!FORMATS[extname(file).toLowerCase()])
      throw usage(`The name of a report file must end in .json, .xml (JUnit) or .html, and ${file} does not.`);
    checkOverwrite(file, "report");
  }
  if (flags.tolerance !== undefined && (!baseline || !/^\d{1,2}(\.\d+)?%$/.test(flags.tolerance)))
    throw usage("--tolerance needs --baseline, and must be a percentage of the cases, as in --tolerance 5%");
  const tolerance = Number.parseFloat(flags.tolerance ?? "0") / 100;
  return withSuite(target, flags, async (loaded) => {
    if (target !== "runs") warnOfWrites(loaded.suite);
    const report = await watch(loaded, flags, (options) => evaluate(loaded.suite, { ...options, baseline, tolerance }));
    if (flags.json) printJson(report);
    else printReport(report, flags);
    for (const file of report.status === "done" ? files : []) {
      // A regression must not become its own baseline.
      const isKept = !report.passed && baseline && resolve(file) === resolve(baseline);
      if (!isKept) saveFile(file, formatReport(report, FORMATS[extname(file).toLowerCase()] ?? "json"));
      say(
        isKept
          ? `${file} was not overwritten, because it is the baseline and the eval did not pass.`
          : `The report is in ${file}.`,
      );
    }
    if (report.status === "done") return report.passed ? EXIT.done : EXIT.failed;
    if (report.status === "waiting") say(`Some trials wait for a person's score. See: ${nextCommand("inbox", flags)}`);
    say(
      `Run the same command again to continue${files.length > 0 ? ". The report is written when the eval is done" : ""}.`,
    );
    return EXIT.paused;
  });
}

/** `stepwell improve`. */
export function improve([target = ""]: string[], flags: Flags): Promise<number> {
  return withSuite(target, flags, async (loaded) => {
    if (target !== "runs") warnOfWrites(loaded.suite);
    const found = await watch(loaded, flags, (options) => improveSuite(loaded.suite, options));
    if (flags.json) printJson(found);
    else if (found.revision) printDiff(found.revision.diff);
    say(found.reason);
    if (found.revision) say("Nothing has been changed. If you agree with the revision, edit the instructions.");
    return found.revision ? EXIT.done : EXIT.failed;
  });
}

/** Warns of tools that write for real. A suite with `setup` is assumed to isolate each trial. */
function warnOfWrites({ agent, readOnly, setup }: Suite): void {
  const definition = definitionOf(agent);
  const sets = definition && !readOnly && !setup ? familyOf(definition).map((member) => member.contents().tools) : [];
  const names = sets.flatMap((set) =>
    set.names.filter((name) => set.get(name)?.tool.execute && set.get(name)?.tool.effect !== "read"),
  );
  if (names.length > 0)
    say(
      paint(
        "yellow",
        `! These tools write, and run for real: ${oneLine([...new Set(names)].join(", "), 300)}. Add --read-only to block them.`,
      ),
    );
}

/** Shows a progress bar while trials run. Ctrl-C suspends the eval. */
async function watch<T>(
  { suite, model, launch }: LoadedSuite,
  flags: Flags,
  run: (options: EvaluateOptions) => Promise<T>,
): Promise<T> {
  const definition = definitionOf(suite.agent);
  const used =
    model ?? definition?.model ?? (definition?.kind === "workflow" ? undefined : modelOf(defaultModel().name));
  const isKnown = used && !suite.variants && (model || definition || flags.data);
  say(paint("dim", oneLine([nameOf(suite), ...(isKnown ? [used.name] : [])].join(" · "), 300)));
  if (isKnown && (await used.load()).provider === "local") await offerEngine(used.name);

  const interrupt = new AbortController();
  let [bar, ended]: [ItemProgress | undefined, number] = [undefined, 0];
  const onResult: EvaluateOptions["onResult"] = ({ outcome }, { total, isNew }) => {
    bar ??= new ItemProgress(total);
    bar.count(ended++, outcome !== "fail", isNew);
    if (isNew) bar.update();
    if (ended < total) return;
    bar.end();
    [bar, ended] = [undefined, 0];
  };
  const sample = flags.sample === undefined ? undefined : count(flags.sample, "--sample");
  const options = {
    store: flags.store,
    tenantId: flags.tenant,
    model,
    sample,
    again: flags.again,
    signal: interrupt.signal,
    onResult,
    launch,
  };
  const off = onSignal(STOP, () => interrupt.abort());
  return run(options).finally(() => {
    bar?.end();
    off();
  });
}

function printReport(report: Report, flags: Flags): void {
  const { results, baseline, status, errors, helperUsd } = report;
  const failures = results.filter(({ outcome }) => outcome === "fail" || outcome === "error");
  for (const result of failures.slice(0, FAILURES_SHOWN)) {
    const { outcome, input, reason, diagnosis, runId } = result;
    print(
      `${paint(outcome === "fail" ? "red" : "yellow", outcome, stdout)} ${oneLine(titleOf(report, result), 100)} ${paint("dim", oneLine(input, 70), stdout)}`,
    );
    print(`  ${oneLine(reason, 400)}`);
    if (diagnosis)
      print(`  likely block: ${paint("cyan", diagnosis.block, stdout)}. ${oneLine(diagnosis.evidence, 400)}`);
    if (runId) print(paint("dim", `  ${nextCommand(`show ${runId}`, flags)}`, stdout));
  }
  if (failures.length > FAILURES_SHOWN)
    print(`And ${failures.length - FAILURES_SHOWN} more, which --report report.html lists.`);
  const tables = status === "done" ? tablesOf(report) : [];
  for (const table of tables) {
    print("");
    printColumns(table, "", widthsOf(tables.flat()));
  }
  for (const note of new Set(results.flatMap(({ note, case: id }) => (note ? `${id}: ${note}` : []))))
    print(paint("yellow", `! ${oneLine(note, 300)}`, stdout));
  if (helperUsd) print(`\nJudges and simulated users cost ${dollars(helperUsd)}.`);
  if (errors)
    print(`\n${paint("yellow", `${describeErrors(errors)} This eval cannot pass, or be a baseline.`, stdout)}`);
  if (baseline)
    print(
      `\n${paint(baseline.passed ? "green" : isWorse(baseline) ? "red" : "yellow", describeGate(baseline), stdout)}`,
    );
  for (const { case: id, before, now } of baseline?.regressed.slice(0, 50) ?? [])
    print(`  ${oneLine(id, 100)}: from ${percent(before)} to ${percent(now)}`);
  if (baseline?.missing.length)
    print(
      `  Missing cases: ${oneLine(baseline.missing.join(", "), 500)}. If you removed them on purpose, save a new baseline.`,
    );
  const word = verdictOf(report);
  const verdict = paint(word === "passed" ? "green" : word === "failed" ? "red" : "yellow", word);
  say(
    `\n${verdict}${paint("dim", ` · ${counted(report.cases, "case")} · ${counted(results.length, "trial")} · run ${report.runId}`)}`,
  );
}
