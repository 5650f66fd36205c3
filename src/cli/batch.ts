import { accessSync, constants, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { type Records, readRecords } from "../files/records.ts";
import { saveFile } from "../files/save.ts";
import { asText, canonical, isObject, type Json } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import { batchName } from "../journal/words.ts";
import type { Mapped } from "../patterns/map.ts";
import { LAUNCH } from "../runtime/start.ts";
import { historyOf } from "./batch-history.ts";
import { inputsFor } from "./batch-input.ts";
import { count, EXIT, type Flags, nextCommand, usage } from "./flags.ts";
import { follow, statusOf } from "./follow.ts";
import { withAgents } from "./launch.ts";
import { Progress } from "./progress.ts";
import { harmless, isScreen, oneLine, paint, print, say } from "./terminal.ts";

const MAX_FIELDS = 100;

/** `stepwell run --each`. The same command does only the records that have no result yet. */
export async function runEach(agentFile: string | undefined, task: string, flags: Flags): Promise<number> {
  const file = String(flags.each);
  count(flags.concurrency, "--concurrency");
  if (flags.thread !== undefined) throw usage("Each record stands alone, so --each takes no --thread.");
  if (flags.out !== undefined) checkOut(flags.out, file);
  const read = await readRecords(file);
  for (const line of read.table?.title ?? []) say(paint("dim", `Passed over as a title: ${oneLine(line, 100)}`));

  return withAgents(agentFile, flags, async ({ runtime, store, agent, launch }) => {
    const inputs = await inputsFor(agent, task, read);
    const series = {
      agent: batchName(agent.name),
      userId: flags.user,
      id: `each-${hash(`${resolve(file)} ${launch.file}`, 16)}`,
    };
    const { last } = await historyOf(store, series);
    if (last && !flags.again && last.status !== "done" && last.status !== "cancelled") {
      checkUnchanged(last, inputs, flags);
      say(paint("dim", `Run ${last.id} goes on where it stopped.`));
      const progress = await new Progress(last.inputs.length).after(store, last.id);
      const run = await follow(runtime, flags, () => runtime.resumeStream(last.id), progress);
      if (run.status !== "done") return statusOf(run);
    }

    const { nextKey: key, resultsOf } = await historyOf(store, series);
    const known = flags.again ? [] : resultsOf(inputs);
    const due = inputs.filter((_, index) => !known[index] || (flags.retry && known[index].error));
    if (due.length < inputs.length)
      say(
        paint(
          "dim",
          `${inputs.length - due.length} of ${inputs.length} records have their result, which is kept. --again does all afresh.`,
        ),
      );
    if (due.length > 0) {
      const options = { key, userId: flags.user, data: { again: flags.again }, [LAUNCH]: launch };
      const run = await follow(
        runtime,
        flags,
        () => runtime.stream(series.agent, due, options),
        new Progress(due.length),
      );
      if (run.status !== "done") return statusOf(run);
    }

    const results = (await historyOf(store, series)).resultsOf(inputs) as Mapped<Json>[];
    await report(results, read, flags);
    const failed = results.filter(({ error }) => error).length;
    if (failed > 0) say(`${failed} failed. Mend them in the file, or add --retry to run them again from their start.`);
    return failed > 0 ? EXIT.failed : EXIT.done;
  });
}

/** Going on would do records that the user has since changed or taken out. */
function checkUnchanged(last: { id: string; inputs: Json[] }, inputs: Json[], flags: Flags): void {
  const wanted = new Set(inputs.map(canonical));
  if (last.inputs.every((input) => wanted.has(canonical(input)))) return;
  const [resume, cancel] = ["resume", "cancel"].map((verb) => nextCommand(`${verb} ${last.id}`, flags));
  throw usage(
    `A record or the task has changed since run ${last.id} began, and that is not done. First "${resume}" or "${cancel}".`,
  );
}

/** A place for the results that cannot be used is met before the work, and not after it. */
function checkOut(out: string, file: string): void {
  if (!/\.(csv|jsonl)$/i.test(out)) throw usage("--out names a .csv or a .jsonl file.");
  const [target, source] = [out, file].map((path) => statSync(path, { throwIfNoEntry: false }));
  if (target && (!target.isFile() || (target.ino === source?.ino && target.dev === source.dev)))
    throw usage(`--out would replace ${out}, which is a folder or the records themselves. Name another file.`);
  try {
    accessSync(dirname(resolve(out)), constants.W_OK);
  } catch {
    throw usage(`The folder of ${out} is not there, or cannot be written to.`);
  }
}

async function report(results: Mapped<Json>[], { records, table }: Records, { out, json }: Flags): Promise<void> {
  const lines = () => results.map((result, index) => JSON.stringify({ input: records[index], ...result }));
  if (out === undefined) {
    for (const line of json ? [] : lines()) print(isScreen(process.stdout) ? harmless(line) : line);
    return;
  }
  let text = `${lines().join("\n")}\n`;
  if (/\.csv$/i.test(out)) {
    const columns = table?.columns ?? ["input"];
    const free = (name: string): string => (columns.includes(name) ? free(`${name}_`) : name);
    // Typed output gets a column for each field, so that a spreadsheet can sort by it.
    const outputs = results.flatMap(({ output }) => (output === undefined ? [] : [output]));
    const fields = outputs.every(isObject)
      ? [...new Set(outputs.flatMap((output) => Object.keys(Object(output))))]
      : [];
    const isSpread = fields.length > 0 && fields.length <= MAX_FIELDS;
    const heads = isSpread ? fields.map((field) => `output.${field}`) : ["output"];
    const rows = results.map(({ output, error }, index) => [
      ...(table ? columns.map((name) => table.records[index]?.[name] ?? "") : [asText(records[index])]),
      ...(isSpread ? fields.map((field) => asText(Object(output)[field])) : [asText(output)]),
      error?.message ?? "",
    ]);
    text = (await import("../files/table.ts")).formatTable([[...columns, ...[...heads, "error"].map(free)], ...rows]);
  }
  saveFile(out, text);
  say(`The results are in ${out}.`);
}
