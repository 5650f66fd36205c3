import { setTimeout as delay } from "node:timers/promises";
import { StepwellError, toFailure } from "../journal/errors.ts";
import { isOver } from "../journal/events.ts";
import { Journal } from "../journal/journal.ts";
import { allRuns } from "../journal/look-up.ts";
import type { RunSummary } from "../journal/store.ts";
import { type Core, isDue, tellObservers } from "./core.ts";
import { drive, type Job } from "./drive.ts";
import { UNFINISHED } from "./order.ts";
import { finishOf, type Run, toRun } from "./run.ts";
import { Bell, onAbort } from "./signals.ts";
import { tryThread } from "./thread.ts";

/** A run that has brought down this many workers in a row, without finishing a step, is left for a person. */
const MAX_CRASHES = 5;
/** The least time between two sweeps, in milliseconds. */
const LEAST_PAUSE = 20;

/** How a worker takes up runs. */
export interface Sweep {
  concurrency: number;
  onRun(run: Run): void;
  /** The threads being worked on. */
  active: Map<string, Promise<void>>;
  onError(error: unknown): void;
  signal?: AbortSignal;
}

/** Starts work on every thread that has a run which is due and that no live worker holds. */
export async function sweep(core: Core, options: Sweep): Promise<void> {
  const { active, concurrency, signal } = options;
  for await (const { threadId, agent } of allRuns(core.store, { dueBy: core.host.now() })) {
    while (active.size >= concurrency) await Promise.race(active.values());
    if (core.closing || signal?.aborted) return;
    if (active.has(threadId) || core.lines.has(threadId) || !core.agents.has(agent)) continue;
    const work = workThread(core, threadId, options).catch(options.onError);
    active.set(
      threadId,
      work.finally(() => active.delete(threadId)),
    );
  }
}

/** Sweeps again and again, and at once when the store says that something may be due, until the signal aborts. */
export async function work(core: Core, options: Sweep, interval: number, stopped: AbortSignal): Promise<void> {
  const bell = new Bell();
  const stops = [core.store.feed?.onDue(bell.ring), onAbort(stopped, bell.ring)];
  while (!core.closing && !stopped.aborted) {
    const began = performance.now();
    // A store that is down now may be back for the next sweep.
    await sweep(core, { ...options, signal: stopped }).catch(options.onError);
    // A sweep also meets the runs that others are driving, so under load it keeps to a part of the time.
    const pause = Math.min(interval, LEAST_PAUSE + 4 * (performance.now() - began));
    await delay(pause, undefined, { signal: stopped }).catch(() => {});
    if (!stopped.aborted) await bell.wait(interval - pause);
  }
  for (const stop of stops) stop?.();
  await Promise.all(options.active.values());
}

/** Drives a thread's runs in order, as far as the first one that cannot go on. */
async function workThread(core: Core, threadId: string, { onRun, signal }: Sweep): Promise<void> {
  const [head] = await core.store.runs({ threadId, status: UNFINISHED, limit: 1 });
  const lease = isDue(core, head) && (await tryThread(core, threadId));
  if (!lease) return;
  const notifications: Promise<unknown>[] = [];
  try {
    const runs = await core.store.runs({ threadId });
    for (const [index, run] of runs.entries()) {
      if (isOver(run.status)) continue;
      const definition = core.agents.get(run.agent);
      if (!definition || !isDue(core, run) || core.closing || signal?.aborted) return;
      const rested = await carryOn(
        core,
        run,
        { runId: run.id, definition, lease, earlier: runs.slice(0, index) },
        notifications,
      );
      onRun(rested);
      if (!isOver(rested.status)) return;
    }
  } catch (error) {
    if (Object(error).code !== "lease_lost") throw error;
  } finally {
    await lease.release();
    await Promise.all(notifications);
  }
}

/** Drives a run that has no caller, unless it keeps bringing its workers down. */
export async function carryOn(core: Core, run: RunSummary, job: Job, notifications: Promise<unknown>[]): Promise<Run> {
  const journal =
    run.status === "running"
      ? await Journal.open(run.id, { store: core.store, now: () => core.host.now(), fence: job.lease })
      : undefined;
  const state =
    journal && journal.state.crashes + 1 >= MAX_CRASHES && !journal.state.cancelRequested
      ? await setAside(core, journal)
      : await drive(core, job, { notifications });
  core.onEvent?.(finishOf(toRun(state)));
  return toRun(state);
}

async function setAside(core: Core, journal: Journal): Promise<Journal["state"]> {
  const message = `${MAX_CRASHES} workers in a row died on this run before finishing a step. Find the cause, then resume it.`;
  const error = toFailure(new StepwellError("crash_loop", message));
  await journal.transact(({ rest, usage }) => [{ type: "run-paused", text: rest?.text ?? "", usage, error }]);
  await tellObservers(core, journal.state);
  return journal.state;
}
