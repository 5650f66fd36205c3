import { codeOf, StepwellError } from "../../util/errors.ts";
import { UNFINISHED } from "../journal/events.ts";
import type { DataSubject, StoredThread } from "../journal/indexes.ts";
import { leaseIdOf } from "../journal/indexes.ts";
import { DELETED } from "../journal/outbox.ts";
import { allRuns, type RunQuery } from "../journal/store.ts";
import { completeAudit } from "./audit.ts";
import { cancel, endAsCancelled } from "./cancel.ts";
import type { RuntimeContext } from "./context.ts";
import { keepDoubts } from "./deleted-doubts.ts";
import { removeSchedules } from "./schedules/rows.ts";
import { awaitThread, tryThread } from "./threads.ts";

/** How long a deletion waits for a worker to release a thread, in milliseconds. */
const MAX_WAIT = 10_000;

/** Cancels what a thread is doing, and removes it with all that came from it. False if there was no such thread. */
export function deleteThread(context: RuntimeContext, threadId: string): Promise<boolean> {
  return deleting(context, () => removeThread(context, threadId));
}

/** Removes every thread of a tenant, or in which a user has a run, with all that came from those or from the subject, and counts the threads. */
export function deleteAll(context: RuntimeContext, subject: DataSubject & { threadId?: undefined }): Promise<number> {
  const { store, host } = context;
  const query = { tenantId: subject.tenantId ?? null, userId: subject.userId };
  const isTenant = subject.userId === undefined;
  return deleting(context, async () => {
    // The schedules go first, or a tick could start a thread that the list below lacks.
    await removeSchedules(store, query);
    const [threads, users] = [new Set<string>(), new Set<string>()];
    for await (const { threadId, userId } of allRuns(store, query)) {
      threads.add(threadId);
      if (isTenant && userId !== undefined) users.add(userId);
    }
    for (const threadId of threads) await removeThread(context, threadId, isTenant);
    for (const userId of users) await store.erase({ tenantId: subject.tenantId, userId }, host.now());
    await store.erase(subject, host.now());
    await removeDerived(
      context,
      { derivedFrom: subject, tenantId: subject.tenantId === undefined ? null : undefined },
      isTenant,
    );
    // A run that was assigned to its tenant later still names the user as one who has none.
    if (subject.userId !== undefined && subject.tenantId !== undefined)
      await removeDerived(context, { derivedFrom: { userId: subject.userId }, tenantId: subject.tenantId });
    return threads.size;
  });
}

/** Does a deletion, and then runs the `onDelete` hooks that this process has, and wipes the store's files. */
async function deleting<T>(context: RuntimeContext, work: () => Promise<T>): Promise<T> {
  const { agents, deleteHooks, store } = context;
  for (const agent of new Set(agents.values())) if (agent) await deleteHooks.add(agent);
  try {
    return await deleteHooks.runAfter(work);
  } finally {
    await store.wipe();
  }
}

/** With `withTenant`, the thread's tenant is being deleted, and a write in doubt is left to the platform. */
async function removeThread(context: RuntimeContext, threadId: string, withTenant = false): Promise<boolean> {
  const { store, host } = context;
  const thread = await store.thread(threadId);
  await removeSchedules(store, { threadId, tenantId: thread && (thread.tenantId ?? null) });
  await (thread ? removeRuns(context, thread, withTenant) : store.erase({ threadId }, host.now()));
  // Another tenant may have had this id before, in a thread that has been pruned.
  for (const tenantId of thread ? new Set([thread.tenantId ?? null, null]) : [undefined])
    await removeDerived(context, { derivedFrom: { threadId }, tenantId }, withTenant);
  return thread !== undefined;
}

/** This comes last. Whoever makes a copy looks afterwards whether its source is still there, so one of the two sees the other. */
async function removeDerived(context: RuntimeContext, query: RunQuery, withTenant = false): Promise<void> {
  const runs = await context.store.runs(query);
  for (const threadId of new Set(runs.map((run) => run.threadId))) await removeThread(context, threadId, withTenant);
}

/** The journal goes last, so that a deletion which was cut short finds the thread again. */
async function removeRuns(context: RuntimeContext, thread: StoredThread, withTenant: boolean): Promise<void> {
  const { id: threadId, tenantId } = thread;
  const { store, host } = context;
  const unfinished = () => store.runs({ threadId, status: [...UNFINISHED, "background"], newestFirst: true });
  for (const { id } of await unfinished()) await cancel(context, id, DELETED).catch(ignoreDeleted);
  const signal = AbortSignal.timeout(MAX_WAIT);
  const lease = await awaitThread(context, threadId, { signal, shouldWait: () => true });
  if (!lease) throw stillInUse(threadId);
  try {
    // A worker that has died did not heed the cancellation, and a run in the background may have started a report meanwhile.
    for (let runs = await unfinished(); runs.length > 0; runs = await unfinished()) {
      for (const run of runs) {
        const own = run.isBackground
          ? await awaitThread(context, leaseIdOf(run), { signal, shouldWait: () => true })
          : lease;
        if (!own) throw stillInUse(threadId);
        await endAsCancelled(context, run.id, own, DELETED).finally(() => own === lease || own.release());
      }
    }
    await keepDoubts(context, threadId, withTenant ? undefined : tenantId);
    await completeAudit(store, thread);
    // A run may have set a reminder before it heeded the cancellation.
    await removeSchedules(store, { threadId, tenantId: tenantId ?? null });
    await store.erase({ threadId, tenantId }, host.now());
    if (!(await store.deleteThread(lease))) throw stillInUse(threadId);
  } finally {
    await lease.release();
  }
}

/** Another process is deleting the same thread. */
const ignoreDeleted = (error: unknown) => codeOf(error) === "run_not_found" || Promise.reject(error);

const stillInUse = (threadId: string) =>
  new StepwellError("thread_busy", `The thread "${threadId}" is still in use, and was not deleted. Try again.`, {
    value: threadId,
  });

/** Removes the threads whose runs are all over and untouched since `before`, and that have no schedule, and counts them. */
export async function prune(context: RuntimeContext, before: number): Promise<number> {
  const { store, host } = context;
  // This removes the subscriptions and messages that have expired.
  await store.outbox.subscribe([], host.now());
  await store.signals.dropExpired(host.now());
  let count = 0;
  for (const threadId of await store.idleThreads(before)) {
    const lease = await tryThread(context, threadId);
    if (!lease) continue;
    try {
      const thread = await store.thread(threadId);
      // A write in doubt waits for a person, however old it is.
      const isKept =
        (await store.requests({ threadId, open: true, limit: 1 })).length > 0 ||
        (await store.runs({ threadId, status: ["background"], limit: 1 })).length > 0;
      if (!thread?.isIdle || thread.updatedAt > before || isKept) continue;
      // A tick may create a run at any time. If the schedule has just finished, the thread is no longer idle.
      if ((await store.schedules({ threadId, limit: 1 })).length > 0 || !(await store.thread(threadId))?.isIdle)
        continue;
      await removeSchedules(store, { threadId, setBy: true });
      await completeAudit(store, thread);
      count += Number(await store.deleteThread(lease, host.now()));
    } finally {
      await lease.release();
    }
  }
  if (count > 0) await store.wipe();
  return count;
}
