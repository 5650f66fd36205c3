import { accessSync, constants, renameSync, statSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { Run } from "../index.ts";
import type { RunHeader } from "../journal/events.ts";
import { asText, canonical, type Json } from "../journal/json.ts";
import type { RunSummary, Store } from "../journal/store.ts";
import { hash } from "../journal/text.ts";
import type { Mapped } from "../patterns/map.ts";
import { LAUNCH } from "../runtime/start.ts";
import { inputsFor } from "./batch-input.ts";
import { count, EXIT, type Flags, nextCommand, usage } from "./flags.ts";
import { follow, statusOf } from "./follow.ts";
import { batchName, withAgents } from "./launch.ts";
import { Progress } from "./progress.ts";
import { type Records, readRecords } from "./records.ts";
import { harmless, isScreen, oneLine, paint, print, say } from "./terminal.ts";

/** `stepwell run --each`. The same command finds the same run again, and so goes on where that stopped. */
export async function runEach(agentFile: string | undefined, task: string, flags: Flags): Promise<number> {
  const file = String(flags.each);
  count(flags.concurrency, "--concurrency");
  if (flags.thread !== undefined) throw usage("Each record stands alone, so --each takes no --thread.");
  if (flags.out !== undefined) checkOut(flags.out, file);
  const read = await readRecords(file);
  for (const line of read.table?.title ?? []) say(paint("dim", `Passed over as a title: ${oneLine(line, 100)}`));

  return withAgents(agentFile, flags, async ({ runtime, store, agent, launch }) => {
    const [name, inputs] = [batchName(agent.name), await inputsFor(agent, task, read)];
    const { key, earlier } = await findBatch(store, name, inputs, task, flags);
    const progress = new Progress(inputs.length);
    if (earlier) {
      const next = isFinal(earlier) ? `is ${earlier.status}. To do it afresh, add --again` : "goes on where it stopped";
      say(paint("dim", `This batch is run ${earlier.id}, which ${next}.`));
      await progress.after(store, earlier.id);
    }
    const options = { key, userId: flags.user, [LAUNCH]: launch };
    const begin = () => (earlier ? runtime.resumeStream(earlier.id) : runtime.stream(name, inputs, options));
    const run = await follow(runtime, flags, begin, progress);
    if (run.status !== "done") return statusOf(run);
    await report(run, read, flags);
    return run.stopReason ? EXIT.failed : EXIT.done;
  });
}

const isFinal = ({ status }: RunSummary) => status === "done" || status === "cancelled";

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

/** The key for this batch, and its run if it has begun. */
async function findBatch(store: Store, agent: string, inputs: Json[], task: string, flags: Flags) {
  const file = resolve(String(flags.each));
  const keyOf = (round: number) => `each-${hash(file, 16)}-${round}`;
  const runs: RunSummary[] = [];
  for (;;) {
    const found = await store.runs({ agent, key: keyOf(runs.length + 1) });
    const own = found.find(({ userId }) => userId === flags.user);
    if (!own) break;
    runs.push(own);
  }
  const [last, key] = [runs.at(-1), keyOf(runs.length + 1)];
  if (!last || flags.again) return { key, earlier: undefined };
  const [header] = (await store.read(last.id, 0, 1)) as unknown as [RunHeader];
  if (canonical(header.input) === canonical(inputs)) return { key, earlier: last };
  if (isFinal(last)) return { key, earlier: undefined };
  // Starting afresh unasked would do the records that are done a second time.
  throw usage(
    `${flags.each}${task && " or the task"} has changed since run ${last.id} began, and that is not done. Finish it with "${nextCommand(`resume ${last.id}`, flags)}", or do every record afresh with --again.`,
  );
}

async function report({ output }: Run, { records, table }: Records, { out, json }: Flags): Promise<void> {
  const results = output as Mapped<Json>[];
  const lines = () => results.map((result, index) => JSON.stringify({ input: records[index], ...result }));
  if (out === undefined) {
    for (const line of json ? [] : lines()) print(isScreen(process.stdout) ? harmless(line) : line);
    return;
  }
  let text = `${lines().join("\n")}\n`;
  if (/\.csv$/i.test(out)) {
    const columns = table?.columns ?? ["input"];
    const free = (name: string): string => (columns.includes(name) ? free(`${name}_`) : name);
    const rows = results.map(({ output, error }, index) => [
      ...(table ? columns.map((name) => table.records[index]?.[name] ?? "") : [asText(records[index])]),
      asText(output),
      error?.message ?? "",
    ]);
    text = (await import("./table.ts")).formatTable([[...columns, free("output"), free("error")], ...rows]);
  }
  writeFileSync(`${out}.${process.pid}`, text);
  renameSync(`${out}.${process.pid}`, out);
  say(`The results are in ${out}.`);
}
