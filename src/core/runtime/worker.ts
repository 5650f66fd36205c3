import { setTimeout as delay } from "node:timers/promises";
import { codeOf, StepwellError, toFailure } from "../../util/errors.ts";
import { Bell, onAbort } from "../../util/signals.ts";
import { isOver, UNFINISHED } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import type { Journal } from "../journal/journal.ts";
import { allRuns } from "../journal/store.ts";
import type { Run, StoredRun } from "../thread/run.ts";
import { finishEvent } from "../thread/run.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { isDue, notifyOfStop, openJournal } from "./context.ts";
import { leaveForDeps } from "./deps.ts";
import type { ExecutionJob } from "./execute.ts";
import { executeRun } from "./execute.ts";
import { sweepSignals } from "./signals.ts";
import { withBlock } from "./stop.ts";
import { tryThread } from "./threads.ts";

/** A run that has crashed this many workers in a row, without finishing a step, is left for a person. */
const MAX_CRASHES = 5;
/** The least time between two sweeps, in milliseconds. */
const LEAST_PAUSE = 20;

/** How a worker picks up runs. */
export interface SweepOptions {
  concurrency: number;
  onRun(run: Run): void;
  /** The threads being worked on. */
  active: Map<string, Promise<void>>;
  onError(error: unknown): void;
  signal?: AbortSignal;
}

/** Starts work on every thread that has a run which is due and that no live worker holds. */
export async function sweep(context: RuntimeContext, options: SweepOptions): Promise<void> {
  const { active, concurrency, signal } = options;
  await sweepSignals(context, options.onError);
  for await (const { threadId, agent } of allRuns(context.store, { dueBy: context.host.now() })) {
    while (active.size >= concurrency) await Promise.race(active.values());
    if (context.closing || signal?.aborted) return;
    if (active.has(threadId) || context.threadQueues.has(threadId) || !context.agents.has(agent)) continue;
    const work = workThread(context, threadId, options).catch(options.onError);
    active.set(
      threadId,
      work.finally(() => active.delete(threadId)),
    );
  }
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
  await Promise.all(options.active.values());
}

/** Executes a thread's runs in order, as far as the first one that cannot go on. */
async function workThread(context: RuntimeContext, threadId: string, options: SweepOptions): Promise<void> {
  const { onRun, signal } = options;
  const firstUnfinished = async () => (await context.store.runs({ threadId, status: UNFINISHED, limit: 1 }))[0];
  const canGoOn = async (run: RunSummary | undefined) =>
    run && isDue(context, run) && !(await leaveForDeps(context, run));
  const lease = (await canGoOn(await firstUnfinished())) && (await tryThread(context, threadId));
  if (!lease) return;
  const notifications: Promise<unknown>[] = [];
  let mustWait = false;
  try {
    for (let run = await firstUnfinished(); run; run = await firstUnfinished()) {
      const definition = context.agents.get(run.agent);
      if (!definition || !(await canGoOn(run)) || context.closing || signal?.aborted) return;
      const stopped = await continueRun(context, run, { runId: run.id, definition, lease }, notifications);
      mustWait = !stopped;
      if (!stopped) break;
      onRun(stopped);
      if (!isOver(stopped.status)) return;
    }
  } catch (error) {
    if (codeOf(error) !== "lease_lost") throw error;
  } finally {
    await lease.release();
    await Promise.all(notifications);
  }
  if (!mustWait) return;
  // It waits without its lease, or the run that is being tried could wait for a `once` key of this one.
  while (context.suspect) await context.suspect;
  return workThread(context, threadId, options);
}

/** Executes a run that has no caller, unless it keeps crashing its workers. Returns nothing if it must wait for another such run. */
export async function continueRun(
  context: RuntimeContext,
  run: RunSummary,
  job: ExecutionJob,
  notifications: Promise<unknown>[],
): Promise<Run | undefined> {
  const journal = run.status === "running" ? await openJournal(context, run.id, { fence: job.lease }) : undefined;
  const crashes = journal && !journal.state.cancelRequested ? journal.state.crashes + 1 : 0;
  if (crashes > 1 && crashes < MAX_CRASHES && context.suspect) return undefined;
  const state =
    journal && crashes >= MAX_CRASHES
      ? await pauseCrashLoop(context, journal)
      : await (crashes > 1 ? executeSuspect : executeRun)(context, job, { notifications });
  context.onEvent?.(finishEvent(state.toRun()));
  return state.toRun();
}

/** Of the runs that have been in two crashes in a row, one goes on at a time until it finishes a step. The next crash then counts against it alone. */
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
