// A run whose calls continue in the background has its answer only once other runs have reported them.

import { systemHost } from "../../core/engine/lease.ts";
import { isOver, UNFINISHED } from "../../core/journal/events.ts";
import type { RunSummary } from "../../core/journal/indexes.ts";
import { allRuns, findRun, type Store } from "../../core/journal/store.ts";
import { isDue } from "../../core/runtime/context.ts";
import { ahead } from "../../core/runtime/threads.ts";
import { loadRun } from "../../core/thread/checkpoint.ts";
import type { Run } from "../../index.ts";
import type { Loaded } from "./launch.ts";

/** The runs that report for a run, and those that report for them, the oldest first. */
async function reportsOf(store: Store, { id, threadId }: Pick<Run, "id" | "threadId">): Promise<RunSummary[]> {
  if (!(await findRun(store, id))?.isBackground) return [];
  const [ids, reports] = [new Set([id]), [] as RunSummary[]];
  for await (const run of allRuns(store, { threadId, after: id })) {
    if (!ids.has(run.reportFor ?? "")) continue;
    ids.add(run.id);
    reports.push(run);
  }
  return reports;
}

/** A run as it stands, and then its reports. */
export async function withReports(store: Store, run: Run): Promise<Run[]> {
  const reports = await reportsOf(store, run);
  return [run, ...(await Promise.all(reports.map(async ({ id }) => (await loadRun(store, id)).toRun())))];
}

/** The run that a report is for, through any number of reports. Any other run is its own. */
async function originOf(store: Store, runId: string): Promise<RunSummary | undefined> {
  const run = await findRun(store, runId);
  return run?.reportFor ? originOf(store, run.reportFor) : run;
}

/**
 * Resolves when a run's background calls and reports have all ended or only wait, whichever process executes them. The
 * end of a report also lets the run that it is for continue. Aborting `cancel` cancels them.
 */
export async function awaitReports(
  { runtime, store }: Pick<Loaded, "runtime" | "store">,
  runId: string,
  { cancel, suspend }: { cancel: AbortSignal; suspend: AbortSignal },
): Promise<void> {
  const context = { store, host: systemHost() };
  const ended = new Set<string>();
  async function canGoOn(run: RunSummary): Promise<boolean> {
    // The run that waits for a report becomes due a moment after that has ended.
    if (isOver(run.status)) return ended.size < ended.add(run.id).size;
    const earlier = await ahead(context, run);
    return earlier ? earlier.givesWay !== undefined || isDue(context, earlier.run) : isDue(context, run);
  }

  for (;;) {
    const origin = await originOf(store, runId);
    if (origin?.status !== "background") return;
    const able = await Promise.all([origin, ...(await reportsOf(store, origin))].map(canGoOn));
    if (!able.includes(true) || suspend.aborted) return;
    const { error } = await runtime.resumeStream(origin.id, { retry: false, signal: cancel }).result;
    if (error || cancel.aborted) return;
    // Each pass is stored, so they must not pile up behind a run that this process cannot execute.
    const [first] = await store.runs({ threadId: origin.threadId, status: UNFINISHED, limit: 1 });
    if (first && first.agent !== origin.agent) return;
  }
}
