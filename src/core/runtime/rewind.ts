// A rewind takes the later runs of a thread out of its conversation. It is stored as a run that is done.

import { invalidOption, StepwellError } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { checkOptions } from "../../util/options.ts";
import type { HeldLease } from "../engine/lease.ts";
import type { DroppedWrite, JournalEvent, Rewind } from "../journal/events.ts";
import { FORMAT, isOver, REWIND } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import type { Store } from "../journal/store.ts";
import { readHeader } from "../journal/store.ts";
import { NO_USAGE } from "../journal/usage.ts";
import { droppedRuns, REWOUND, writesOf } from "../thread/dropped-runs.ts";
import { cancel, endAsCancelled } from "./cancel.ts";
import type { RuntimeContext } from "./context.ts";
import { revokeGrantsOf } from "./grants.ts";
import { removeRemindersOf } from "./schedules/rows.ts";
import { checkStartOptions } from "./start-options.ts";
import { awaitThread } from "./threads.ts";

/** Where a thread is rewound to. */
export interface RewindOptions {
  /** The id of the first run to drop. */
  before: string;
  /**
   * Makes the rewind idempotent: a second rewind of the thread with this key drops nothing, whatever has been added
   * since.
   */
  key?: string;
}

/** How long a rewind waits for a worker to release the thread, in milliseconds. */
const MAX_WAIT = 10_000;

/** What a rewind has to do. `runs` are those from the ordinal `from` on. */
interface Plan {
  from: number;
  runs: RunSummary[];
  /** It has been stored before. */
  isStored: boolean;
}

/** Drops a run and those after it. The rewind itself is stored last, so that one which was cut short can be repeated. */
export async function rewind(context: RuntimeContext, threadId: string, options: RewindOptions): Promise<void> {
  checkOptions(options, ["before", "key"], "rewind()");
  const { before } = options;
  if (typeof before !== "string" || before === "")
    throw invalidOption("rewind() needs before: the id of the first run to drop.", before);
  checkStartOptions({ threadId, key: options.key });
  const key = options.key === undefined ? undefined : storedKey(threadId, options.key);
  const { store, agents, deleteHooks } = context;

  const { runs, isStored } = await plan(context, threadId, before, key);
  if (isStored) return;
  // The newest first, so that none of them starts when the one before it ends.
  for (const { id, status } of runs.toReversed()) if (!isOver(status)) await cancel(context, id, REWOUND);
  const isRepeat = async () => options.key !== undefined && wasRewound(store, threadId, options.key);
  const signal = AbortSignal.timeout(MAX_WAIT);
  const lease = await awaitThread(context, threadId, { signal, shouldWait: async () => !(await isRepeat()) });
  if (!lease) {
    if (await isRepeat()) return;
    throw stillInUse(threadId);
  }
  try {
    for (const agent of new Set(agents.values())) if (agent) await deleteHooks.add(agent);
    const latest = await plan(context, threadId, before, key);
    if (!latest.isStored) await drop(context, lease, latest, key);
  } finally {
    await lease.release();
  }
}

/** Whether a thread has had a rewind with this key. */
export const wasRewound = async (store: Store, threadId: string, key: string): Promise<boolean> =>
  (await store.runs({ agent: REWIND, key: storedKey(threadId, key), limit: 1 })).length > 0;

/** A run's key is unique for its agent and user. A rewind's only has to be so in its thread. */
const storedKey = (threadId: string, key: string) => hash(JSON.stringify([threadId, key]), 32);

/** Finds the runs to drop. If the target is dropped already, or is a rewind, they begin where that rewind's do. */
async function plan(
  { store }: RuntimeContext,
  threadId: string,
  before: string,
  key: string | undefined,
): Promise<Plan> {
  const all = await store.runs({ threadId });
  let from = all.findIndex(({ id }) => id === before);
  if (from < 0)
    throw new StepwellError("run_not_found", `The thread "${threadId}" has no run "${before}".`, { value: before });
  let isLast = false;
  for (const [ordinal, { id, kind }] of [...all.entries()].slice(from).reverse()) {
    const covered = kind === REWIND ? (await readHeader(store, id)).rewind?.from : undefined;
    if (covered === undefined || covered > from) continue;
    [from, isLast] = [covered, ordinal === all.length - 1];
    break;
  }
  const runs = all.slice(from);
  const isStored =
    key === undefined
      ? isLast && runs.every(({ status }) => isOver(status))
      : all.some((run) => run.kind === REWIND && run.key === key);
  return { from, runs, isStored };
}

async function drop(
  context: RuntimeContext,
  lease: HeldLease,
  { from, runs }: Plan,
  key: string | undefined,
): Promise<void> {
  const { store, host } = context;
  const { threadId } = lease;
  const gone = await droppedRuns(store, runs);
  // A worker that has died did not heed the cancellation.
  // One in the background has a lease of its own, and may still be executing.
  for (const { id, status } of runs.toReversed())
    if (!isOver(status) && !isOver((await endAsCancelled(context, id, lease, REWOUND)).status))
      throw stillInUse(threadId);
  const fresh = runs.filter(({ id }) => !gone.has(id));
  const writes: DroppedWrite[] = [];
  for (const { id } of fresh) for (const write of await writesOf(store, id)) writes.push(write);

  await removeDerived(context, threadId, fresh);

  const [runId, at, { tenantId, owner: userId } = {}] = [host.id(), host.now(), await store.thread(threadId)];
  const rewind: Rewind = { from, runId: (runs[0] as RunSummary).id, writes };
  const events: JournalEvent[] = [
    { type: "run-created", format: FORMAT, threadId, agent: REWIND, kind: REWIND, tenantId, userId, key, rewind, at },
    { type: "run-ended", status: "done", text: "", usage: NO_USAGE, at },
  ];
  if ((await store.append({ runId, after: 0, events, fence: lease })) !== "ok") throw stillInUse(threadId);

  // A message needs no lease to be queued. One that has come in just ahead of the rewind is dropped too.
  // If this process dies first, whoever comes to execute that run cancels it.
  const since = await store.runs({ threadId, after: runs.at(-1)?.id });
  const own = since.findIndex(({ id }) => id === runId);
  for (const { id } of since.slice(0, own).reverse()) await endAsCancelled(context, id, lease, REWOUND);
}

/** Removes what some dropped runs, which are all over, have left outside the journal. It may be done twice. */
async function removeDerived(context: RuntimeContext, threadId: string, dropped: RunSummary[]): Promise<void> {
  const { store, host, deleteHooks } = context;
  const runs = dropped.map(({ id, createdAt, updatedAt }) => ({ id, createdAt, updatedAt }));
  const runIds = runs.map(({ id }) => id);
  await removeRemindersOf(context, runIds);
  await revokeGrantsOf(context, threadId, runIds);
  if (runs.length > 0)
    await deleteHooks.runAfter(() => store.eraseRuns({ threadId, tenantId: dropped[0]?.tenantId, runs }, host.now()));
}

const stillInUse = (threadId: string) =>
  new StepwellError("thread_busy", `The thread "${threadId}" is still in use, and was not rewound. Try again.`, {
    value: threadId,
  });
