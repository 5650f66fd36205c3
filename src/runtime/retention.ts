import { StepwellError } from "../journal/errors.ts";
import { isOver } from "../journal/events.ts";
import { allRuns } from "../journal/look-up.ts";
import type { RunQuery, RunSummary } from "../journal/store.ts";
import { cancel } from "./cancel.ts";
import type { Core } from "./core.ts";
import { awaitThread, tryThread } from "./thread.ts";

/** How long a deletion waits for a worker to let go of a thread, in milliseconds. */
const PATIENCE = 10_000;

/** Cancels what a thread is doing, and removes it. False if there was no such thread. */
export async function deleteThread(core: Core, threadId: string): Promise<boolean> {
  const existed = await removeRuns(core, threadId);
  await tellMiddleware(core, { threadId });
  return existed;
}

async function tellMiddleware({ agents }: Core, what: { threadId: string } | { userId: string }): Promise<void> {
  for (const middleware of new Set([...agents.values()].flatMap((agent) => agent?.middleware ?? [])))
    await middleware.onDelete?.(what);
}

async function removeRuns(core: Core, threadId: string): Promise<boolean> {
  const runs = await core.store.runs({ threadId, newestFirst: true });
  if (runs.length === 0) return false;
  for (const { id, status } of runs) if (!isOver(status)) await cancel(core, id);
  const signal = AbortSignal.timeout(PATIENCE);
  const lease = await awaitThread(core, threadId, { signal, isWorthIt: () => true });
  if (lease && (await core.store.deleteThread(lease).finally(lease.release))) return true;
  throw new StepwellError("thread_busy", `The thread "${threadId}" is still in use, and was not deleted. Try again.`, {
    value: threadId,
  });
}

/** Removes every thread in which a user has a run, and counts them. */
export async function deleteUser(core: Core, userId: string): Promise<number> {
  let count = 0;
  for (const threadId of await threadsOf(core, { userId }, () => true))
    count += Number(await deleteThread(core, threadId));
  await tellMiddleware(core, { userId });
  return count;
}

/** Removes the threads whose runs are all over and untouched since `before`, and counts them. */
export async function prune(core: Core, before: number): Promise<number> {
  const isOld = ({ status, updatedAt }: RunSummary) => isOver(status) && updatedAt <= before;
  let count = 0;
  for (const threadId of await threadsOf(core, {}, isOld)) {
    const lease = await tryThread(core, threadId);
    if (!lease) continue;
    try {
      if ((await core.store.runs({ threadId })).every(isOld)) count += Number(await core.store.deleteThread(lease));
    } finally {
      await lease.release();
    }
  }
  return count;
}

async function threadsOf({ store }: Core, query: RunQuery, keep: (run: RunSummary) => boolean): Promise<Set<string>> {
  const threads = new Set<string>();
  for await (const run of allRuns(store, query)) if (keep(run)) threads.add(run.threadId);
  return threads;
}
