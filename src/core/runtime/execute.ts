import { markSecrets } from "../../util/secrets.ts";
import type { ExecutionEnd } from "../engine/execution.ts";
import { Execution } from "../engine/execution.ts";
import type { HeldLease } from "../engine/lease.ts";
import type { JournalEvent, NewEvent } from "../journal/events.ts";
import { isOver } from "../journal/events.ts";
import { isOwnLease } from "../journal/indexes.ts";
import { Journal } from "../journal/journal.ts";
import { runEndedSignal } from "../journal/signals.ts";
import type { LoadedThread } from "../thread/checkpoint.ts";
import { Checkpointer, loadThread, newThread, saveBackground } from "../thread/checkpoint.ts";
import { isDropped, REWOUND } from "../thread/dropped-runs.ts";
import type { LiveEvent, RunEvent } from "../thread/events.ts";
import { project } from "../thread/events.ts";
import type { StoredRun } from "../thread/run.ts";
import { finishEvent } from "../thread/run.ts";
import type { Result } from "../thread/values.ts";
import { moveEvents, moveToBackground, shouldMakeWay } from "./background.ts";
import { endAsCancelled } from "./cancel.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { notifyOfStop, summaryOf } from "./context.ts";
import { type Executable, type ExecutionParts, executeOnce } from "./execute-once.ts";
import { followUp } from "./follow-ups.ts";
import { RunLease } from "./run-lease.ts";
import { affectsSchedules } from "./schedules/rows.ts";
import { deliverSignals } from "./signals.ts";
import { leftOpen, lostSpending, stopEvent, withBlock, withDoubts } from "./stop.ts";

/** A run that this process may execute, because it holds the thread's lease. */
export interface ExecutionJob extends Executable {
  runId: string;
  lease: HeldLease;
  /** If it is the first run of a thread that has just been made: its first commit, which then need not be read. */
  created?: JournalEvent[];
  /** It was created under this very lease, so no rewind can have dropped it. */
  isJustCreated?: boolean;
}

/**
 * Executes a run until it ends, pauses or goes into the background, where it continues as a follow-up. Throws only if the
 * store fails or the lease is lost.
 */
export function executeRun(context: RuntimeContext, job: ExecutionJob, caller: CallOptions): Promise<StoredRun> {
  return new Promise((resolve, reject) => {
    const own = { ...caller };
    const lease = new RunLease(context, job.lease, (run) => {
      // The caller has its answer, so it gets no events of the remaining work and cannot abort it.
      Object.assign(own, { emit: undefined, signal: undefined, notifications: [] });
      followUp(context, caller, async () => {
        const stopped = (await executions).toRun();
        context.onEvent?.(finishEvent(stopped));
        caller.followUps?.onRun?.(stopped);
        await Promise.all(own.notifications);
      });
      resolve(run as StoredRun);
    });
    const executions = executeUntilStopped(context, job, own, lease);
    executions.then(resolve, reject);
  });
}

async function executeUntilStopped(
  context: RuntimeContext,
  job: ExecutionJob,
  caller: CallOptions,
  lease: RunLease,
): Promise<StoredRun> {
  const { runId } = job;
  const listeners = listenersFor(context, runId, caller);
  if (!isStartedBy(job.created)) await context.admission.admit();
  try {
    if (await isLeftByRewind(context, job)) return await endAsCancelled(context, runId, job.lease, REWOUND);
    // A decision or a message that arrives just as the run stops needs another execution.
    for (let { created } = job; ; created = undefined) {
      const { loaded, journal } = await recordStart(context, { runId, created }, lease.current, listeners.onCommit);
      const { run } = loaded;
      if (isOver(run.status)) return run;
      const execution = new Execution(journal, context.host);
      const parts = { execution, loaded, checkpointer: new Checkpointer(journal, loaded), emit: listeners.emit, lease };
      const isStopped = await recordStop(context, await executeOnce(context, job, caller, parts), parts);
      await afterStop(context, caller, parts);
      // A run may have queued behind this one while the pause was on its way to the store.
      if (isStopped && (await shouldMakeWay(context, run)))
        return await moveToBackground(context, runId, lease.current);
      if (isStopped || context.closing) return run;
    }
  } finally {
    context.hub?.forget(runId);
    if (lease.hasLeft) await lease.current.release();
  }
}

/** Whether a run's first commit has started it too. It has then been admitted already. */
const isStartedBy = (created: JournalEvent[] | undefined): boolean => created?.at(-1)?.type === "run-started";

/** Whether a run was queued just ahead of a rewind, whose process died before it could cancel that run. */
async function isLeftByRewind({ store }: RuntimeContext, job: ExecutionJob): Promise<boolean> {
  const { threadId } = job.lease;
  return !job.isJustCreated && !isOwnLease(threadId) && isDropped(store, { id: job.runId, threadId });
}

/** Passes a run's live events, and those that its commits stand for, to all who listen. */
function listenersFor({ hub, notifier, streams, onEvent }: RuntimeContext, runId: string, caller: CallOptions) {
  const toCaller = caller.emit && ((event: RunEvent) => caller.emit?.(event));
  const listeners = [hub?.publish.bind(hub), toCaller, onEvent].filter((each) => each !== undefined);
  const emit = (given: LiveEvent) => {
    const event = Object.assign(given, { runId });
    for (const listener of listeners) listener(event);
    for (const stream of streams) if (stream.runIds.has(runId)) stream.emit(event);
  };
  const onCommit = (event: JournalEvent) => {
    if (listeners.length + streams.size > 0) project(event).forEach(emit);
    if (event.type === "asked" || event.type === "backgrounded") notifier.onStored(runId, event);
  };
  return { emit, onCommit };
}

/** Loads a run with its thread and, unless it is done or cancelled, records that this worker executes it. */
async function recordStart(
  context: RuntimeContext,
  { runId, created }: Pick<ExecutionJob, "runId" | "created">,
  fence: HeldLease,
  onCommit: (event: JournalEvent) => void,
): Promise<{ loaded: LoadedThread; journal: Journal<StoredRun> }> {
  const { store, host } = context;
  const ref = isOwnLease(fence.threadId) ? await summaryOf(context, runId) : { id: runId, threadId: fence.threadId };
  const loaded = created ? newThread(runId, created) : await loadThread(store, ref);
  const { thread, run } = loaded;
  for (const { runIds } of context.streams) if (runIds.has(run.header.reportFor ?? "")) runIds.add(runId);
  const onFold = (event: JournalEvent) => void thread.apply(event);
  const journal = new Journal(run, { store, now: () => host.now(), fence, onFold, onCommit });
  if (created && isStartedBy(created)) onCommit(created.at(-1) as JournalEvent);
  else
    await journal.transact(({ status }) =>
      status === "done" || status === "cancelled"
        ? []
        : [...lostSpending(run, thread), { type: "run-started", worker: host.worker, closes: leftOpen(run) }],
    );
  return { loaded, journal };
}

/** Records a run's pause or end. False if the run has more to do, and is only paused until its next execution. */
async function recordStop(
  context: RuntimeContext,
  end: ExecutionEnd<Result>,
  { execution, loaded, lease }: ExecutionParts,
): Promise<boolean> {
  const { store, host } = context;
  const { thread, run } = loaded;
  // The move is in the commit of the pause, or a crash between the two would leave a report or a reminder behind this run.
  const makesWay = end.type === "paused" && (await shouldMakeWay(context, { ...run, status: "paused", stop: end }));
  let [isStopped, move]: [boolean, NewEvent[]] = [false, []];
  await execution.journal.conclude(({ usage, models }) => {
    let event = stopEvent(end, loaded, execution);
    isStopped = event !== undefined;
    move = makesWay && event?.type === "run-paused" ? moveEvents(context, loaded) : [];
    // A replay or a dry run has no inbox.
    if (event && !context.interceptor)
      event = event.type === "run-ended" ? withDoubts(event, run, thread, host) : withBlock(event, run, host);
    event &&= markSecrets(event, execution.secrets());
    event ??= { type: "run-paused", text: thread.root.text, usage, wakeAt: host.now() };
    return [{ ...event, ...(models && { models }) }, ...move];
  });
  if (move.length > 0) await saveBackground(store, lease.current, run.id);
  return isStopped;
}

/** Tells those who wait for a run's pause or end, and saves a checkpoint if one is due. */
async function afterStop(
  context: RuntimeContext,
  caller: CallOptions,
  { loaded: { run }, checkpointer }: ExecutionParts,
): Promise<void> {
  if (context.observers.length > 0 || context.notifier.isListening || affectsSchedules(run))
    caller.notifications.push(notifyOfStop(context, run));
  await checkpointer.onStop();
  if (run.header.reportFor && isOver(run.status))
    for (const woken of await deliverSignals(context, runEndedSignal(run.id), run.header)) context.wake(woken, caller);
}
