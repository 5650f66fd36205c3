import { setTimeout as delay } from "node:timers/promises";
import { Books } from "../agent/frame.ts";
import { isOver } from "../journal/events.ts";
import { Journal } from "../journal/journal.ts";
import type { RunState } from "../journal/state.ts";
import type { Fence } from "../journal/store.ts";
import { type Core, openJournal, poke } from "./core.ts";
import { type Run, toRun } from "./run.ts";
import { tryThread } from "./thread.ts";

/** How long to wait for a worker to heed a cancellation, in milliseconds. The request outlives the wait. */
const PATIENCE = 5000;

/** Cancels a run, whichever process is driving it. A run that is over stays as it is. */
export async function cancel(core: Core, runId: string, stopReason?: string): Promise<Run> {
  const journal = await openJournal(core, runId);
  const { state } = journal;
  await journal.transact(({ status, rest, usage, cancelRequested }) => {
    if (isOver(status) || cancelRequested) return [];
    return [
      status === "running"
        ? { type: "cancel-requested", stopReason }
        : { type: "run-ended", status: "cancelled", text: rest?.text ?? "", usage, stopReason },
    ];
  }, true);
  poke(core, runId);

  for (let waited = 0; !isOver(state.status) && waited < PATIENCE && !core.closing; waited += 20) {
    // If the thread is free, the run's worker is gone.
    const lease = await tryThread(core, state.header.threadId);
    if (lease) return toRun(await endAsCancelled(core, runId, lease, stopReason).finally(lease.release));
    await delay(20);
    await journal.refresh();
  }
  return toRun(state);
}

/** Ends a run that nobody is driving, and keeps what it has said. */
export async function endAsCancelled(
  { store, host }: Core,
  runId: string,
  fence: Fence,
  stopReason?: string,
): Promise<RunState> {
  const books = new Books();
  const journal = await Journal.open(runId, {
    store,
    now: () => host.now(),
    fence,
    onFold: (event) => books.apply(event),
  });
  await journal.transact(({ status, usage }) =>
    isOver(status)
      ? []
      : [{ type: "run-ended", status: "cancelled", text: books.conversation.root.text, usage, stopReason }],
  );
  return journal.state;
}
