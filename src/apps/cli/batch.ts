import { accessSync, constants, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { Mapped } from "../../features/patterns/map.ts";
import { type Records, readRecords } from "../../util/files/records.ts";
import { saveFile } from "../../util/files/save.ts";
import { batchName } from "../../util/format.ts";
import { hash } from "../../util/hash.ts";
import { asText, canonical, isObject, type Json } from "../../util/json.ts";
import { isScreen } from "../../util/progress.ts";
import { type BatchData, historyOf, type RecordOutcome } from "./batch-history.ts";
import { inputsFor, numberProblems } from "./batch-input.ts";
import { versionOf } from "./batch-version.ts";
import { count, EXIT, type Flags, nextCommand, usage } from "./flags.ts";
import { follow, statusOf } from "./follow.ts";
import { withAgents } from "./launch.ts";
import { BatchProgress } from "./progress.ts";
import { oneLine, paint, print, sanitize, say } from "./terminal.ts";

const MAX_FIELDS = 100;
/** How many records with an unreadable number are explained on the screen. The results explain all. */
const CAUSES_SHOWN = 5;

/** A result as it is printed. `stale` says that its run began with another version of the agent. */
type Reported = Mapped<Json> & { stale?: true };

/** `stepwell run --each`. The same command does only the records that have no result yet. */
export async function runEach(agentFile: string | undefined, task: string, flags: Flags): Promise<number> {
  const file = String(flags.each);
  count(flags.concurrency, "--concurrency");
  if (flags.thread !== undefined)
    throw usage("--thread cannot be used with --each, because each record runs independently.");
  if (flags.out !== undefined) checkOut(flags.out, file);
  const read = await readRecords(file);
  for (const line of read.table?.title ?? []) say(paint("dim", `Skipped as a title row: ${oneLine(line, 100)}`));

  return withAgents(agentFile, flags, async (loaded) => {
    const { runtime, store, agent, launch } = loaded;
    const series = {
      agent: batchName(agent.name),
      tenantId: flags.tenant,
      userId: flags.user,
      id: `each-${hash(`${resolve(file)} ${launch.file}`, 16)}`,
    };
    const before = await historyOf(store, series);
    const { last } = before;
    const inputs = await inputsFor(agent, task, read, flags.again ? undefined : before);
    const version = versionOf(agent, launch);
    const isResumed = last && !flags.again && last.status !== "done" && last.status !== "cancelled";
    if (isResumed) {
      checkUnchanged(last, inputs, flags);
      say(paint("dim", `Run ${last.id} continues where it stopped.`));
      const progress = await new BatchProgress(last.inputs.length).after(store, last.id);
      const run = await follow(loaded, flags, () => runtime.resumeStream(last.id), { batch: progress });
      if (run.status !== "done") return statusOf(run);
    }

    const { nextKey: key, outcomesOf, halfDone } = await historyOf(store, series);
    const { again, retry, repeatWrites } = flags;
    const known = again ? [] : outcomesOf(inputs);
    if (!again && !repeatWrites && known.includes(undefined)) checkNotEdited(halfDone, inputs);
    const isRetried = ({ result, writes }: RecordOutcome) =>
      retry && result.error && (repeatWrites || writes.length === 0);
    const due = inputs.filter((_, index) => !known[index] || isRetried(known[index]));
    if (due.length === 0 && !isResumed && !retry && (last?.version ?? version) !== version)
      throw usage(
        "The agent has changed since these records were run. Add --again to run them all again, including their writes, or --retry to keep the results and run only the failed records.",
      );
    if (due.length < inputs.length)
      say(
        paint(
          "dim",
          `${inputs.length - due.length} of ${inputs.length} records already have a result and are skipped. Add --again to run all records again.`,
        ),
      );
    if (due.length > 0) {
      const options = {
        key,
        tenantId: flags.tenant,
        userId: flags.user,
        data: { version, again, retry, repeatWrites } satisfies BatchData,
        launch,
      };
      const run = await follow(loaded, flags, () => runtime.stream(series.agent, due, options), {
        batch: new BatchProgress(due.length),
      });
      if (run.status !== "done") return statusOf(run);
    }

    const outcomes = (await historyOf(store, series)).outcomesOf(inputs) as RecordOutcome[];
    const problems = await numberProblems(agent, inputs);
    const results = outcomes.map((outcome, index): Reported => {
      const result = withCause(outcome.result, problems[index]);
      return outcome.version === version ? result : { ...result, stale: true };
    });
    await report(results, read, flags);
    const unread = results.flatMap(({ error }, index) =>
      error?.code === "invalid_input" && problems[index] ? `record ${index + 1}: ${problems[index]}` : [],
    );
    for (const line of unread.slice(0, CAUSES_SHOWN)) say(paint("yellow", `! ${oneLine(line, 400)}`));
    const stale = results.filter(({ stale }) => stale).length;
    if (stale > 0)
      say(
        paint(
          "yellow",
          `! ${stale} of ${results.length} results may come from an earlier version of the agent, and are marked as stale. Add --again to run all records again.`,
        ),
      );
    adviseOnFailures(outcomes);
    return results.some(({ error }) => error) ? EXIT.failed : EXIT.done;
  });
}

/** A schema only says that a cell is no number, and not why it could not be read as one. */
function withCause(result: RecordOutcome["result"], cause: string | undefined): RecordOutcome["result"] {
  const { error } = result;
  return error?.code === "invalid_input" && cause
    ? { error: { ...error, message: `${error.message}. ${cause}` } }
    : result;
}

function adviseOnFailures(outcomes: RecordOutcome[]): void {
  const held = outcomes.flatMap(({ writes }, index) =>
    writes.length > 0 ? `record ${index + 1} (${writes.join(", ")})` : [],
  );
  const others = outcomes.filter(({ result }) => result.error).length - held.length;
  if (others > 0) say(`${others} failed. Fix them in the file, or add --retry to run them again from their start.`);
  if (held.length === 0) return;
  say(`${held.length} failed after a write that has or may have happened: ${oneLine(held.join(", "), 500)}.`);
  say("--retry skips these records. To run them from their start and write again, add --retry --repeat-writes.");
}

/** A record that has been corrected looks like a new one, and would make its writes again. */
function checkNotEdited(halfDone: RecordOutcome[], inputs: Json[]): void {
  const present = new Set(inputs.map(canonical));
  const gone = halfDone.find(({ input }) => !present.has(canonical(input)));
  if (!gone) return;
  throw usage(
    `A record that failed after a write (${gone.writes.join(", ")}) has been changed or removed: ${oneLine(asText(gone.input), 200)}. If it was changed, it would write again. Restore it, or add --repeat-writes.`,
  );
}

/** Refuses to resume a run whose records the user has since changed or removed. */
function checkUnchanged(last: { id: string; inputs: Json[] }, inputs: Json[], flags: Flags): void {
  const wanted = new Set(inputs.map(canonical));
  if (last.inputs.every((input) => wanted.has(canonical(input)))) return;
  const [resume, cancel] = ["resume", "cancel"].map((verb) => nextCommand(`${verb} ${last.id}`, flags));
  throw usage(
    `A record or the task has changed since run ${last.id} began, and that run is unfinished. First run "${resume}" or "${cancel}".`,
  );
}

/** Checks the output path before the work starts, so that a bad path wastes no run. */
function checkOut(out: string, file: string): void {
  if (!/\.(csv|jsonl)$/i.test(out)) throw usage("--out must name a .csv or a .jsonl file.");
  const [target, source] = [out, file].map((path) => statSync(path, { throwIfNoEntry: false }));
  if (target && (!target.isFile() || (target.ino === source?.ino && target.dev === source.dev)))
    throw usage(`--out would replace ${out}, which is a folder or the input file. Choose another file.`);
  try {
    accessSync(dirname(resolve(out)), constants.W_OK);
  } catch {
    throw usage(`The folder of ${out} does not exist or is not writable.`);
  }
}

async function report(results: Reported[], { records, table }: Records, { out, json }: Flags): Promise<void> {
  const lines = () => results.map((result, index) => JSON.stringify({ input: records[index], ...result }));
  if (out === undefined) {
    for (const line of json ? [] : lines()) print(isScreen(process.stdout) ? sanitize(line) : line);
    return;
  }
  let text = `${lines().join("\n")}\n`;
  if (/\.csv$/i.test(out)) {
    const columns = table?.columns ?? ["input"];
    const free = (name: string): string => (columns.includes(name) ? free(`${name}_`) : name);
    // Typed output gets a column for each field, so that a spreadsheet can sort by it.
    const outputs = results.flatMap(({ output }) => (output === undefined ? [] : [output]));
    const fields = outputs.every(isObject)
      ? [...new Set(outputs.flatMap((output) => (isObject(output) ? Object.keys(output) : [])))]
      : [];
    const isSpread = fields.length > 0 && fields.length <= MAX_FIELDS;
    const heads = isSpread ? fields.map((field) => `output.${field}`) : ["output"];
    const marks = results.some(({ stale }) => stale) ? ["stale"] : [];
    const rows = results.map(({ output, error, stale }, index) => [
      ...(table ? columns.map((name) => table.records[index]?.[name] ?? "") : [asText(records[index])]),
      ...(isSpread ? fields.map((field) => asText(isObject(output) ? output[field] : undefined)) : [asText(output)]),
      error?.message ?? "",
      ...marks.map(() => (stale ? "true" : "")),
    ]);
    text = (await import("../../util/files/table.ts")).formatTable([
      [...columns, ...[...heads, "error", ...marks].map(free)],
      ...rows,
    ]);
  }
  saveFile(out, text);
  say(`The results are in ${out}.`);
}
