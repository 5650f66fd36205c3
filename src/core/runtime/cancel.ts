import { setTimeout as delay } from "node:timers/promises";
import { isOver } from "../journal/events.ts";
import { Journal } from "../journal/journal.ts";
import type { Fence } from "../journal/store.ts";
import { loadThread } from "../thread/checkpoint.ts";
import type { Run, StoredRun } from "../thread/run.ts";
import type { RuntimeContext } from "./context.ts";
import { notifyOfStop, openJournal, summaryOf } from "./context.ts";
import { removeRemindersOf } from "./schedules/rows.ts";
import type { End } from "./stop.ts";
import { lostSpending, withDoubts } from "./stop.ts";
import { tryThread } from "./threads.ts";

/** How long to wait for a worker to heed a cancellation, in milliseconds. The request outlives the wait. */
const MAX_WAIT = 5000;

/** Cancels a run and those that report for it, whichever process is executing them. A run that is over stays as it is, and loses its reminders. */
export async function cancel(context: RuntimeContext, runId: string, stopReason?: string): Promise<Run> {
  const run = await cancelAlone(context, runId, stopReason);
  // A report that is over may have set a reminder, or have reports of its own.
  const later = run.background ? await context.store.runs({ threadId: run.header.threadId, after: runId }) : [];
  for (const { id, reportFor } of later) if (reportFor === runId) await cancel(context, id, stopReason);
  return run.toRun();
}

async function cancelAlone(context: RuntimeContext, runId: string, stopReason?: string): Promise<StoredRun> {
  const journal = await openJournal(context, runId);
  const { state } = journal;
  // A run that has finished still has its reminders. Superseding and deleting give a reason.
  if (stopReason === undefined) await cancelReminders(context, state);
  let isEnding = false;
  await journal.transact(({ status, stop, usage, cancelRequested }) => {
    if (isOver(status) || cancelRequested) return [];
    // The request for a write in doubt is made from the thread's state, under its lease.
    isEnding = status !== "running" && state.openWrites.length === 0 && !state.hasUnsure;
    return [
      isEnding
        ? { type: "run-ended", status: "cancelled", text: stop?.text ?? "", usage, stopReason }
        : { type: "cancel-requested", stopReason },
    ];
  }, true);
  context.executions.refresh(runId);
  if (isEnding) await notifyOfStop(context, state);

  for (let waited = 0; !isOver(state.status) && waited < MAX_WAIT && !context.closing; waited += 20) {
    // If the thread is free, the run's worker is gone.
    const lease = await tryThread(context, state.leaseId);
    const ended = lease && (await endAsCancelled(context, runId, lease, stopReason).finally(lease.release));
    if (ended && isOver(ended.status)) return ended;
    await delay(20);
    await journal.refresh();
  }
  return state;
}

/** A reminder that is due already may be queued behind the run that set it. */
async function cancelReminders(context: RuntimeContext, { id, header: { threadId } }: StoredRun): Promise<void> {
  await removeRemindersOf(context, [id]);
  for (const queued of await context.store.runs({ threadId, status: ["queued"] }))
    if (queued.schedule?.setBy === id) await cancel(context, queued.id);
}

/** Ends a run that nobody is executing, and keeps what it has said. A run that has gone into the background since the lease was taken stays as it is. */
export async function endAsCancelled(
  context: RuntimeContext,
  runId: string,
  fence: Fence,
  stopReason?: string,
): Promise<StoredRun> {
  const { store, host } = context;
  const { thread, run } = await loadThread(store, await summaryOf(context, runId));
  if (run.leaseId !== fence.threadId) return run;
  const journal = new Journal(run, { store, now: () => host.now(), fence, onFold: (event) => thread.apply(event) });
  await journal.transact(() => lostSpending(run, thread));
  let isEnding = false;
  await journal.transact(({ status, usage, models }) => {
    isEnding = !isOver(status);
    const { text } = thread.root;
    const end: End = { type: "run-ended", status: "cancelled", text, usage, models, stopReason };
    if (status === "running") end.wasInterrupted = true;
    return isEnding ? [withDoubts(end, run, thread, host)] : [];
  });
  if (isEnding) await notifyOfStop(context, run);
  return journal.state;
}
