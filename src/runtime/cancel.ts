import { setTimeout as delay } from "node:timers/promises";
import { Books } from "../agent/frame.ts";
import { isOver } from "../journal/events.ts";
import { Journal } from "../journal/journal.ts";
import type { RunState } from "../journal/state.ts";
import type { Fence } from "../journal/store.ts";
import { type Core, openJournal, poke, tellObservers } from "./core.ts";
import { type Run, toRun } from "./run.ts";
import { tryThread } from "./thread.ts";

/** How long to wait for a worker to heed a cancellation, in milliseconds. The request outlives the wait. */
const PATIENCE = 5000;

/** Cancels a run, whichever process is driving it. A run that is over stays as it is. */
export async function cancel(core: Core, runId: string, stopReason?: string): Promise<Run> {
  const journal = await openJournal(core, runId);
  const { state } = journal;
  let isEnding = false;
  await journal.transact(({ status, rest, usage, cancelRequested }) => {
    if (isOver(status) || cancelRequested) return [];
    isEnding = status !== "running";
    return [
      status === "running"
        ? { type: "cancel-requested", stopReason }
        : { type: "run-ended", status: "cancelled", text: rest?.text ?? "", usage, stopReason },
    ];
  }, true);
  poke(core, runId);
  if (isEnding) await tellObservers(core, state);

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
export async function endAsCancelled(core: Core, runId: string, fence: Fence, stopReason?: string): Promise<RunState> {
  const { store, host } = core;
  const books = new Books();
  const journal = await Journal.open(runId, {
    store,
    now: () => host.now(),
    fence,
    onFold: (event) => books.apply(event),
  });
  let isEnding = false;
  await journal.transact(({ status, usage, models }) => {
    isEnding = !isOver(status);
    const { text } = books.conversation.root;
    return isEnding ? [{ type: "run-ended", status: "cancelled", text, usage, models, stopReason }] : [];
  });
  if (isEnding) await tellObservers(core, journal.state);
  return journal.state;
}
