// Reads from a store which runs are dropped, and what a run that is about to be dropped has written.

import { tookEffect } from "../../util/json.ts";
import { blank, markedSecrets } from "../../util/secrets.ts";
import { clip } from "../../util/text.ts";
import { stepInDoubt } from "../engine/in-doubt.ts";
import type { DroppedWrite, Rewind } from "../journal/events.ts";
import { isWithin, REWIND } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import type { Store } from "../journal/store.ts";
import { allRuns, readHeader } from "../journal/store.ts";
import { stepKeyOf } from "./effects.ts";
import { isFileData } from "./files.ts";
import { StandingWrites } from "./standing-writes.ts";
import type { CallMeta } from "./values.ts";
import { RunView } from "./view.ts";

/** The characters that are kept of a write's arguments. The dropped run's journal has them whole. */
const MAX_INPUT = 500;

/** The `stopReason` of the runs that a rewind cancels. */
export const REWOUND = "rewound";

/**
 * The ids of those among some runs of one thread that are no part of its conversation: the dropped runs, and the
 * rewinds themselves. It reads the run list from the thread's end back to the oldest of them, and no further.
 */
export async function droppedRuns(
  store: Store,
  runs: readonly Pick<RunSummary, "id" | "threadId">[],
): Promise<Set<string>> {
  const [dropped, wanted] = [new Set<string>(), new Set(runs.map(({ id }) => id))];
  if (!runs[0]) return dropped;
  const { threadId } = runs[0];
  let [first, all]: [string | undefined, RunSummary[] | undefined] = [undefined, undefined];
  for await (const { id, kind } of allRuns(store, { threadId, newestFirst: true })) {
    if (first === undefined && kind === REWIND) {
      const { rewind, isCopy } = await readHeader(store, id);
      // In a fork the runs have other ids, and only the ordinal holds.
      if (isCopy) all ??= await store.runs({ threadId });
      first = isCopy ? all?.[(rewind as Rewind).from]?.id : rewind?.runId;
    }
    if (wanted.delete(id) && first !== undefined) dropped.add(id);
    if (id === first) first = undefined;
    if (wanted.size === 0) break;
  }
  return dropped;
}

/** Whether a rewind has dropped a run. For one that no rewind follows, that takes a single lookup. */
export async function isDropped(store: Store, run: Pick<RunSummary, "id" | "threadId">): Promise<boolean> {
  const later = await store.runs({ threadId: run.threadId, agent: REWIND, after: run.id, limit: 1 });
  return later.length > 0 && (await droppedRuns(store, [run])).size > 0;
}

/** The writes of a run that have or may have happened, and that it has not undone, in the order in which they began. */
export async function writesOf(store: Store, runId: string): Promise<DroppedWrite[]> {
  const run = new RunView({ id: runId, events: await store.read(runId, 0, undefined, isFileData) });
  const [standing, secrets] = [new StandingWrites(), markedSecrets([run])];
  const [writes, delegations] = [new Map<string, DroppedWrite>(), new Map<string, CallMeta>()];
  for (const record of run.records) {
    // A `once` key does not hold back a call that has another key.
    standing.apply(record.type === "started" ? { ...record, claim: undefined } : record);
    if (record.type === "started") {
      const { path } = record;
      if (record.kind === "call" && record.meta.runs) delegations.set(path, record.meta);
      if (!standing.byPath.has(path) || (record.kind === "call" && record.meta.own)) continue;
      const [tool, step] = record.kind === "call" ? [record.meta.tool] : [undefined, stepKeyOf(path)];
      if ((record.kind === "call" || record.kind === "step") && record.meta?.undoneByRewind) continue;
      const around = [...delegations].flatMap(([call, meta]) => (call !== path && isWithin(path, call) ? meta : []));
      const input = record.input ?? record.call?.part.input;
      writes.set(path, {
        tool,
        step,
        input: input === undefined ? undefined : clip(JSON.stringify(blank(input, secrets)), MAX_INPUT).toWellFormed(),
        within: around.length > 0 ? around.map(({ tool }) => tool) : undefined,
        isSealed: around.some(({ sealed }) => sealed) || undefined,
        isUnsure: true,
      });
    } else if (record.type === "ended" || record.type === "decided" || record.type === "settled") {
      const isEnd = record.type === "ended";
      if (isEnd && !record.error) delegations.delete(record.path);
      const write = writes.get(isEnd ? record.path : stepInDoubt(record.path));
      if (write && (isEnd ? tookEffect(record.error) : record.decision.happened)) write.isUnsure = undefined;
    }
  }
  return [...writes].flatMap(([path, write]) => (standing.byPath.has(path) ? write : []));
}
