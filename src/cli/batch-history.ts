import type { Result } from "../agent/frame.ts";
import { withoutAdvice } from "../journal/errors.ts";
import { foldRun } from "../journal/journal.ts";
import { canonical, type Json } from "../journal/json.ts";
import type { RunSummary, Store } from "../journal/store.ts";
import type { Mapped } from "../patterns/map.ts";

/** The runs that one command has made of one file. */
export interface Series {
  /** The name of their workflow. */
  agent: string;
  userId: string | undefined;
  /** What their keys begin with. */
  id: string;
}

/** What the runs of a series have come to. */
export interface History {
  last: (RunSummary & { inputs: Json[] }) | undefined;
  nextKey: string;
  /** What has become of each of some inputs, or nothing for one that has yet to be begun. */
  resultsOf(inputs: Json[]): (Mapped<Json> | undefined)[];
}

const CUT_SHORT = { error: { code: "cancelled", message: "It was begun, and did not end." } };

/** Reads a series from its latest fresh start on. */
export async function historyOf(store: Store, { agent, userId, id }: Series): Promise<History> {
  const outcomes = new Map<string, Mapped<Json>[]>();
  let last: History["last"];
  for (let round = 1; ; round++) {
    const nextKey = `${id}-${round}`;
    const run = (await store.runs({ agent, key: nextKey })).find((run) => run.userId === userId);
    if (!run) return { last, nextKey, resultsOf: (inputs) => assign(outcomes, inputs) };
    const { inputs, results, isFresh } = await readRun(store, run.id);
    if (isFresh) outcomes.clear();
    for (const [index, result] of results) {
      const key = canonical(inputs[index]);
      if (outcomes.get(key)?.push(result) === undefined) outcomes.set(key, [result]);
    }
    last = { ...run, inputs };
  }
}

async function readRun(store: Store, runId: string) {
  const read = { inputs: [] as Json[], results: new Map<number, Mapped<Json>>(), isFresh: false };
  await foldRun(store, runId, (event) => {
    if (event.type === "run-created") [read.inputs, read.isFresh] = [event.input as Json[], Object(event.data).again];
    if ((event.type !== "started" && event.type !== "ended") || !/^item-\d+$/.test(event.path)) return;
    const index = Number(event.path.slice("item-".length)) - 1;
    if (event.type === "started") return void read.results.set(index, CUT_SHORT);
    const { error } = event;
    const { text, output = text, stopReason } = Object(event.value) as Result;
    read.results.set(
      index,
      error
        ? { error: { code: error.code, message: withoutAdvice(error.message), unsure: error.unsure } }
        : { output, stopReason },
    );
  });
  return read;
}

/** Equal records share their outcomes out: the successes in order, and then the latest failures. */
function assign(outcomes: Map<string, Mapped<Json>[]>, inputs: Json[]): (Mapped<Json> | undefined)[] {
  const left = new Map<string, Mapped<Json>[]>();
  for (const [key, all] of outcomes)
    left.set(key, [...all.filter(({ error }) => error), ...all.filter(({ error }) => !error).reverse()]);
  return inputs.map((input) => left.get(canonical(input))?.pop());
}
