import { setTimeout as delay } from "node:timers/promises";
import { codeOf, StepwellError, toFailure } from "../../util/errors.ts";
import { Bell, onAbort } from "../../util/signals.ts";
import { isOver, UNFINISHED } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { leaseIdOf } from "../journal/indexes.ts";
import type { Journal } from "../journal/journal.ts";
import type { RunQuery } from "../journal/store.ts";
import { allRuns } from "../journal/store.ts";
import type { Run, StoredRun } from "../thread/run.ts";
import { finishEvent } from "../thread/run.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { isDue, notifyOfStop, openJournal } from "./context.ts";
import { leaveForDeps } from "./deps.ts";
import type { ExecutionJob } from "./execute.ts";
import { executeRun } from "./execute.ts";
import { FairQueue } from "./fair-queue.ts";
import { settled } from "./follow-ups.ts";
import { startDueTicks } from "./schedules/ticks.ts";
import { sweepSignals } from "./signals.ts";
import { withBlock } from "./stop.ts";
import { tryThread } from "./threads.ts";

/** A run that has crashed this many workers in a row, without finishing a step, is left for a person. */
const MAX_CRASHES = 5;
/** The least time between two sweeps, in milliseconds. */
const LEAST_PAUSE = 20;
/** The least time between two looks at the store while every slot is taken, in milliseconds. */
const BACKLOG_INTERVAL = 100;

/** How a worker picks up runs. */
export interface SweepOptions {
  concurrency: number;
  onRun(run: Run): void;
  /** The work in progress: on a thread or a run in the background, by the id of its lease, and on what those have left behind. */
  active: Map<unknown, Promise<void>>;
  onError(error: unknown): void;
  /** It takes each run that is due at its start once, and so always ends. */
  isSingle?: boolean;
  signal?: AbortSignal;
  threadId?: string;
}

/** Creates the runs of due schedules, and starts work on every thread that has a run which is due and that no live worker holds. */
export async function sweep(context: RuntimeContext, options: SweepOptions): Promise<void> {
  const { active, concurrency, signal, threadId, isSingle = false } = options;
  const queue = new FairQueue();
  let dueBy: number | undefined;
  const isFree = (run: RunSummary) =>
    !active.has(leaseIdOf(run)) && !context.threadQueues.has(leaseIdOf(run)) && context.agents.has(run.agent);
  async function* due() {
    for await (const run of allRuns(context.store, { dueBy, threadId })) if (isFree(run)) yield run;
  }
  const { throttled } = context.accounting;
  const [slotFreed, watched] = [new Bell(), new WeakSet<object>()];
  do {
    const began = performance.now();
    if (!isSingle || dueBy === undefined) {
      await sweepSignals(context, options.onError);
      await startDueTicks(context, signal, threadId);
      dueBy = context.host.now();
    }
    await queue.load(due(), !isSingle);
    // Behind a backlog it looks again from time to time, since another tenant's run may have become due.
    const staleAt = performance.now() + Math.max(BACKLOG_INTERVAL, 10 * (performance.now() - began));
    while (!queue.isEmpty) {
      if (context.closing || signal?.aborted) return;
      const executing = [...active.values()].flatMap((work) =>
        tenantOfWork.has(work) ? [tenantOfWork.get(work)] : [],
      );
      // The slots of a tenant that waits in a throttle are open to the tenants that do not.
      const isRoomy = active.size - executing.filter((tenant) => throttled.has(tenant)).length < concurrency;
      if (isRoomy && !isSingle && performance.now() > staleAt) break;
      const run = queue.take(executing, (tenant) => (throttled.has(tenant) ? active.size < concurrency : isRoomy));
      if (run && isFree(run))
        tenantOfWork.set(track(options, leaseIdOf(run), workThread(context, run, options)), run.tenantId);
      if (run) continue;
      for (const work of active.values())
        if (!watched.has(work) && watched.add(work)) void work.then(slotFreed.ring, slotFreed.ring);
      await slotFreed.wait(BACKLOG_INTERVAL);
    }
  } while (!queue.isEmpty || queue.hasMore);
}

/** The tenant of the run for which each piece of work in `active` was begun. */
const tenantOfWork = new WeakMap<object, string | undefined>();

function track({ active, onError }: SweepOptions, key: unknown, work: Promise<void>): Promise<void> {
  const tracked = work.catch(onError).finally(() => active.delete(key));
  active.set(key, tracked);
  return tracked;
}

/** Resolves when all that some sweeps have begun is done. */
export async function untilIdle({ active }: Pick<SweepOptions, "active">): Promise<void> {
  while (active.size > 0) await Promise.all(active.values());
}

/** Sweeps again and again, and at once when the store says that something may be due, until the signal aborts. */
export async function work(
  context: RuntimeContext,
  options: SweepOptions,
  interval: number,
  stopped: AbortSignal,
): Promise<void> {
  const bell = new Bell();
  const stops = [context.store.feed?.onDue(bell.ring), onAbort(stopped, bell.ring)];
  while (!context.closing && !stopped.aborted) {
    const began = performance.now();
    // A store that is down now may be back for the next sweep.
    await sweep(context, { ...options, signal: stopped }).catch(options.onError);
    // A sweep also meets the runs that others are executing, so under load it keeps to a part of the time.
    const pause = Math.min(interval, LEAST_PAUSE + 4 * (performance.now() - began));
    await delay(pause, undefined, { signal: stopped }).catch(() => {});
    if (!stopped.aborted) await bell.wait(interval - pause);
  }
  for (const stop of stops) stop?.();
  await untilIdle(options);
}

/** Executes a thread's runs in order, as far as the first one that cannot continue. A run in the background is executed alone. */
async function workThread(context: RuntimeContext, due: RunSummary, options: SweepOptions): Promise<void> {
  const { onRun, signal } = options;
  const { id, threadId, isBackground } = due;
  const query: RunQuery = isBackground ? { idPrefix: id, status: ["background"] } : { threadId, status: UNFINISHED };
  const firstUnfinished = async () => (await context.store.runs({ ...query, limit: 1 }))[0];
  const canGoOn = async (run: RunSummary | undefined) =>
    run && isDue(context, run) && !(await leaveForDeps(context, run));
  const lease = (await canGoOn(await firstUnfinished())) && (await tryThread(context, leaseIdOf(due)));
  if (!lease) return;
  const caller: CallOptions = { notifications: [], followUps: { tasks: [], onRun } };
  let mustWait = false;
  try {
    for (let run = await firstUnfinished(); run; run = await firstUnfinished()) {
      const definition = context.agents.get(run.agent);
      if (!definition || !(await canGoOn(run)) || context.closing || signal?.aborted) return;
      const stopped = await continueRun(context, run, { runId: run.id, definition, lease }, caller);
      mustWait = !stopped;
      if (!stopped) break;
      onRun(stopped);
      if (!isOver(stopped.status) && (isBackground || !stopped.background)) return;
    }
  } catch (error) {
    if (codeOf(error) !== "lease_lost") throw error;
  } finally {
    await lease.release();
    if (caller.followUps?.tasks.length) track(options, caller, settled(caller.followUps));
    await Promise.all(caller.notifications);
  }
  if (!mustWait) return;
  // It waits without its lease, or the run that is being tried could wait for a `once` key of this one.
  while (context.suspect) await context.suspect;
  return workThread(context, due, options);
}

/** Executes a run that has no caller, unless it keeps crashing its workers. Returns nothing if it must wait for another such run. */
export async function continueRun(
  context: RuntimeContext,
  run: RunSummary,
  job: ExecutionJob,
  caller: CallOptions,
): Promise<Run | undefined> {
  const mayHaveCrashed = run.status === "running" || run.status === "background";
  const journal = mayHaveCrashed ? await openJournal(context, run.id, { fence: job.lease }) : undefined;
  const crashes = journal?.state.status === "running" && !journal.state.cancelRequested ? journal.state.crashes + 1 : 0;
  if (crashes > 1 && crashes < MAX_CRASHES && context.suspect) return undefined;
  const state =
    journal && crashes >= MAX_CRASHES
      ? await pauseCrashLoop(context, journal)
      : await (crashes > 1 ? executeSuspect : executeRun)(context, job, caller);
  context.onEvent?.(finishEvent(state.toRun()));
  return state.toRun();
}

/** Of the runs that have been in two crashes in a row, one continues at a time until it finishes a step. The next crash then counts against it alone. */
async function executeSuspect(context: RuntimeContext, job: ExecutionJob, caller: CallOptions): Promise<StoredRun> {
  let release!: () => void;
  const turn = new Promise<void>((resolve) => {
    release = () => {
      if (context.suspect === turn) context.suspect = undefined;
      resolve();
    };
  });
  context.suspect = turn;
  return executeRun(context, { ...job, onProgress: release }, caller).finally(release);
}

async function pauseCrashLoop(context: RuntimeContext, journal: Journal<StoredRun>): Promise<StoredRun> {
  const message = `${MAX_CRASHES} workers in a row died on this run before finishing a step. Find the cause, then resume it.`;
  const error = toFailure(new StepwellError("crash_loop", message));
  await journal.transact((run) => [
    withBlock({ type: "run-paused", text: run.stop?.text ?? "", usage: run.usage, error }, run, context.host),
  ]);
  await notifyOfStop(context, journal.state);
  return journal.state;
}
