import { existsSync } from "node:fs";
import { DEFAULT_FILE, withoutSecrets } from "../../adapters/stores/location.ts";
import { isMissing } from "../../adapters/stores/open.ts";
import { requireDefinition } from "../../core/call/definition.ts";
import type { RunHeader } from "../../core/journal/events.ts";
import { type Checked, check as checkDeploy } from "../../features/check/check.ts";
import type { Finding } from "../../features/check/finding.ts";
import type { Forecast } from "../../features/check/forecast.ts";
import { EVAL } from "../../features/evals/name.ts";
import { counted, dollars } from "../../util/format.ts";
import { defaultAgentFile } from "./agent-file.ts";
import { capOf, tryModels } from "./check-live.ts";
import { EXIT, type Flags, setDefaultStore, usage } from "./flags.ts";
import { type Launch, withAgents } from "./launch.ts";
import { printColumns } from "./table.ts";
import { oneLine, paint, print, printDiff, printJson, type Style, say } from "./terminal.ts";

const { stdout } = process;
const MARKS: Record<Finding["level"], [string, Style]> = {
  error: ["✗", "red"],
  warning: ["!", "yellow"],
  note: ["·", "dim"],
};
const RUNS_SHOWN = 5;

/** `stepwell check`. */
export async function check([file = defaultAgentFile()]: string[], flags: Flags): Promise<number> {
  const cap = capOf(flags);
  const hasStore = !(await isMissing(flags.store));
  if (!hasStore && flags.store !== DEFAULT_FILE) throw usage(`There is no store at ${withoutSecrets(flags.store)}.`);
  if (!hasStore) setDefaultStore(":memory:");
  return withAgents(file, { ...flags, store: hasStore ? flags.store : ":memory:", isOffline: true }, async (loaded) => {
    const { agents, openRuns } = await checkDeploy(loaded.store, {
      roots: loaded.agents.map(requireDefinition),
      definitions: [...loaded.agents, ...loaded.batches].map(requireDefinition),
      model: loaded.model,
      isOurs: (header) => isOurs(header, loaded.launch),
    });
    if (!flags.json) {
      agents.forEach(printAgent);
      print(
        `${paint("bold", "Open runs", stdout)} · ${hasStore ? `${openRuns.count} checked against this code` : `there is no store at ${flags.store}`}`,
      );
      printRuns(openRuns.findings);
    }
    const live = cap && (await tryModels(loaded, cap, !flags.json));
    const offline = [...openRuns.findings, ...agents.flatMap(({ findings }) => findings)];
    const outcomes = live?.models.flatMap(({ checks }) => checks) ?? [];
    const countOf = (wanted: Finding["level"], findings: Finding[]) =>
      findings.filter(({ level }) => level === wanted).length;
    const [stranded, failures] = [countOf("error", offline), countOf("error", outcomes)];
    const warnings = countOf("warning", [...offline, ...outcomes]);
    const passed = stranded + failures === 0 && !(flags.strict && warnings > 0);
    if (flags.json) printJson({ passed, agents, openRuns, live });
    const totals = [
      `${stranded} stranded`,
      ...(live ? [counted(failures, "live error")] : []),
      counted(warnings, "warning"),
    ];
    say(paint(passed ? "green" : "red", totals.join(", ")));
    return passed ? EXIT.done : EXIT.failed;
  });
}

/**
 * A run that a program started could belong to any file, so it counts as this file's. Evals are resumed by their own
 * command.
 */
function isOurs({ launch, agent }: Pick<RunHeader, "agent" | "launch">, { file }: Launch): boolean {
  const recorded = launch as Launch | undefined;
  if (agent.endsWith(EVAL)) return false;
  return !recorded || recorded.file === file || (recorded.file !== undefined && !existsSync(recorded.file));
}

function printFinding({ level, message }: Finding): void {
  const [mark, style] = MARKS[level];
  print(`  ${paint(style, mark, stdout)} ${oneLine(message, 600)}`);
}

function printRuns(findings: Finding[]): void {
  for (const message of new Set(findings.map((finding) => finding.message))) {
    const same = findings.filter((finding) => finding.message === message);
    const more = same.length > RUNS_SHOWN ? ` and ${same.length - RUNS_SHOWN} more` : "";
    printFinding(same[0] as Finding);
    print(
      paint(
        "dim",
        `    ${same
          .slice(0, RUNS_SHOWN)
          .map(({ runId }) => runId)
          .join(", ")}${more}`,
        stdout,
      ),
    );
  }
}

function printAgent({ name, model, since, changes, findings, forecast }: Checked): void {
  print([paint("bold", oneLine(name, 60), stdout), ...(model ? [oneLine(model, 100)] : [])].join(" · "));
  if (forecast)
    print(
      `  ${since ? `${changes.length > 0 ? "Changed" : "Nothing has changed"} since run ${since}${changes.length > 0 ? ":" : "."}` : "There is no run to compare it with."}`,
    );
  for (const { block, what, diff } of changes) {
    print(`    ${paint("cyan", block, stdout)}: ${oneLine(what, 200)}`);
    if (diff) printDiff(diff, "      ");
  }
  findings.forEach(printFinding);
  if (forecast) printForecast(forecast);
  print("");
}

function printForecast({ fixed: { instructions, tools }, growth, reply, measured, runs }: Forecast): void {
  const number = (value: number) => value.toLocaleString("en-US");
  const source = (turns: number) => (turns > 0 ? `the mean of ${turns}` : "assumed");
  print(
    `  Every turn sends about ${number(instructions + tools)} fixed tokens: instructions ${number(instructions)}, tools ${number(tools)}.`,
  );
  print(
    `  If a turn adds ${number(growth)} tokens (${source(measured.growth)}) and a reply has ${number(reply)} (${source(measured.reply)}):`,
  );
  const isPriced = runs.some(({ usd }) => usd !== null);
  const rows = runs.map(({ turns, inputTokens, outputTokens, usd, cachedUsd }) => [
    ...[turns, inputTokens, outputTokens].map(number),
    ...(isPriced ? [dollars(usd), dollars(cachedUsd)] : ["unknown"]),
  ]);
  printColumns([["TURNS", "TOKENS IN", "TOKENS OUT", "COST", ...(isPriced ? ["WITH A CACHE"] : [])], ...rows], "    ");
}
