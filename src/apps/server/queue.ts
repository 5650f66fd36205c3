import type { RunSummary } from "../../core/journal/indexes.ts";
import { findRun, type Store } from "../../core/journal/store.ts";
import { isDue } from "../../core/runtime/context.ts";
import { ahead } from "../../core/runtime/threads.ts";

/** How long a reader waits for a paused run to move to the background, in milliseconds. It does not if its thread has too many calls pending. */
const PATIENCE = 10_000;

/** Makes a check, for one reader, of whether a run is queued behind one that will not continue by itself soon. */
export function stuckCheck(store: Store): (run: RunSummary) => Promise<boolean> {
  const context = { store, host: { now: () => Date.now() } };
  let expectedSince: number | undefined;
  return async (run) => {
    const other = await ahead(context, run);
    expectedSince = other?.givesWay ? (expectedSince ?? Date.now()) : undefined;
    if (other?.run.status !== "paused") return false;
    if (expectedSince !== undefined) return Date.now() - expectedSince > PATIENCE;
    // A run that lacks its deps is due, and is listed as blocked.
    if (isDue(context, other.run))
      return (await store.requests({ threadId: run.threadId, open: true })).some(
        ({ kind, runId }) => kind === "blocked" && runId === other.run.id,
      );
    // A run that has given way while it was being read looks like one that will not.
    const now = await findRun(store, other.run.id);
    return now?.status === "paused" && !isDue(context, now);
  };
}
