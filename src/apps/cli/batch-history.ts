import type { RunSummary } from "../../core/journal/indexes.ts";
import type { Store } from "../../core/journal/store.ts";
import type { Ended } from "../../core/thread/records.ts";
import { StandingWrites } from "../../core/thread/standing-writes.ts";
import type { Result } from "../../core/thread/values.ts";
import { recordPages } from "../../core/thread/view.ts";
import { type Mapped, toMapped } from "../../features/patterns/map.ts";
import { withoutAdvice } from "../../util/errors.ts";
import { canonical, isObject, type Json } from "../../util/json.ts";
import { isItem } from "./progress.ts";

/** The runs that one command has made of one file. */
export interface Series {
  /** The name of their workflow. */
  agent: string;
  tenantId?: string;
  userId: string | undefined;
  /** What their keys begin with. */
  id: string;
}

/** The `data` of a run of a series: the agent and the flags that it was started with. */
export interface BatchData {
  version?: string;
  again?: boolean;
  retry?: boolean;
  repeatWrites?: boolean;
}

/** What became of one record. */
export interface RecordOutcome {
  input: Json;
  result: Mapped<Json>;
  /** Of a record that failed: the names of the writes that running it again would repeat. */
  writes: string[];
  /** That of the agent with which its run began, if the run has recorded it. */
  version: string | undefined;
}

/** The results of the runs of a series. */
export interface History {
  last: (RunSummary & { inputs: Json[]; version: string | undefined }) | undefined;
  nextKey: string;
  /** The outcome of each input, or nothing for an input that has not been started. */
  outcomesOf(inputs: Json[]): (RecordOutcome | undefined)[];
  /** The records that have failed after a write since the user last allowed writes to be repeated. */
  halfDone: RecordOutcome[];
}

const INTERRUPTED = { error: { code: "cancelled", message: "It was begun, and did not end." } };

/** Reads a series from its latest fresh start on. */
export async function historyOf(store: Store, { agent, tenantId, userId, id }: Series): Promise<History> {
  const outcomes = new Map<string, RecordOutcome[]>();
  let halfDone: RecordOutcome[] = [];
  let last: History["last"];
  for (let round = 1; ; round++) {
    const nextKey = `${id}-${round}`;
    const run = (await store.runs({ agent, key: nextKey, tenantId: tenantId ?? null })).find(
      (run) => run.userId === userId,
    );
    if (!run) return { last, nextKey, halfDone, outcomesOf: (inputs) => assign(outcomes, inputs) };
    const { inputs, results, data, writes } = await readRun(store, run.id);
    if (data.again) outcomes.clear();
    if (data.again || data.repeatWrites) halfDone = [];
    for (const index of data.retry ? results.keys() : [])
      dropRetried(outcomes.get(canonical(inputs[index])) ?? [], data);
    for (const [index, result] of results) {
      const key = canonical(inputs[index]);
      const outcome = {
        input: inputs[index] as Json,
        result,
        writes: (result.error && writes.get(index)) || [],
        version: data.version,
      };
      if (outcomes.get(key)?.push(outcome) === undefined) outcomes.set(key, [outcome]);
      if (outcome.writes.length > 0) halfDone.push(outcome);
    }
    last = { ...run, inputs, version: data.version };
  }
}

/** Removes the failure that a retry replaces, so that it is not taken for that of an equal record. */
function dropRetried(equal: RecordOutcome[], { repeatWrites }: BatchData): void {
  const index = equal.findIndex(({ result, writes }) => result.error && (repeatWrites || writes.length === 0));
  if (index >= 0) equal.splice(index, 1);
}

/** The position of the record that a step belongs to. */
const indexOf = (path: string) => Number.parseInt(path.slice("item-".length), 10) - 1;

async function readRun(store: Store, runId: string) {
  const read = { inputs: [] as Json[], results: new Map<number, Mapped<Json>>(), data: {} as BatchData };
  const standing = new StandingWrites();
  for await (const page of recordPages(store, runId)) {
    for (const record of page) {
      standing.apply(record);
      if (record.type === "run-created") {
        read.inputs = record.input as Json[];
        if (isObject(record.data)) read.data = record.data;
      } else if ((record.type === "started" || record.type === "ended") && isItem(record)) {
        read.results.set(indexOf(record.path), record.type === "started" ? INTERRUPTED : resultOf(record));
      }
    }
  }
  const writes = new Map<number, string[]>();
  for (const [path, { name }] of standing.byPath)
    writes.set(indexOf(path), [...new Set(writes.get(indexOf(path))).add(name)]);
  return { ...read, writes };
}

function resultOf(item: Ended): Mapped<Json> {
  if (item.error) {
    const { code, message, unsure } = item.error;
    return { error: { code, message: withoutAdvice(message), unsure } };
  }
  // The step of an item is always the run of an agent or a workflow.
  const { text, output = text, stopReason } = item.value as Result;
  return toMapped(output, stopReason);
}

/** Distributes outcomes among equal records: the successes in order, and then the latest failures. */
function assign(outcomes: Map<string, RecordOutcome[]>, inputs: Json[]): (RecordOutcome | undefined)[] {
  const left = new Map<string, RecordOutcome[]>();
  for (const [key, all] of outcomes)
    left.set(key, [
      ...all.filter(({ result }) => result.error),
      ...all.filter(({ result }) => !result.error).reverse(),
    ]);
  return inputs.map((input) => left.get(canonical(input))?.pop());
}
