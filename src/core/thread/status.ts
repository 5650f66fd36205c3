// The one word by which the command line and Studio say where a run stands.

import { isHeld, systemHost } from "../engine/lease.ts";
import type { RunStatus } from "../journal/events.ts";
import { leaseIdOf, type RunSummary } from "../journal/indexes.ts";
import type { Store } from "../journal/store.ts";
import { loadRun } from "./checkpoint.ts";
import { toListed } from "./run.ts";

/** A run's status, unless it is done and has left work undone, or is running and has lost its worker. */
export type DisplayStatus = RunStatus | "incomplete" | "interrupted";

/** The statuses of the runs that may be shown with a word. One that executes in the background is listed as paused. */
export const statusesShownAs = (word: DisplayStatus): RunStatus[] =>
  word === "incomplete" ? ["done"] : word === "interrupted" ? ["running", "paused"] : [word];

/** The word for a run. It reads the store only for one that may be executing. */
export async function displayStatusOf(store: Store, run: RunSummary): Promise<DisplayStatus> {
  const listed = toListed(run);
  if (listed.outcome === "incomplete") return "incomplete";
  // The run list does not say whether a run in the background is executing.
  const { status } = run.status === "background" ? await loadRun(store, run.id) : run;
  const isKilled = status === "running" && !isHeld(await store.lease(leaseIdOf(run)), systemHost());
  // It may have paused or ended between the two reads.
  return isKilled && (await loadRun(store, run.id)).status === "running" ? "interrupted" : listed.status;
}
