import { setTimeout as delay } from "node:timers/promises";
import { StepwellError, toFailure } from "../journal/errors.ts";
import { isOver } from "../journal/events.ts";
import { Journal } from "../journal/journal.ts";
import { type Core, isDue, tellObservers } from "./core.ts";
import { drive } from "./drive.ts";
import { finishOf, type Run, toRun } from "./run.ts";
import { tryThread } from "./thread.ts";

/** A run that has brought down this many workers in a row, without finishing a step, is left for a person. */
const MAX_CRASHES = 5;
const PAGE = 200;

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
  const dueBy = core.host.now();
  for (let after: string | undefined; ; ) {
    const page = await core.store.runs({ dueBy, after, limit: PAGE });
    for (const { threadId, agent } of page) {
      while (active.size >= concurrency) await Promise.race(active.values());
      if (core.closing || signal?.aborted) return;
      if (active.has(threadId) || !core.agents.has(agent)) continue;
      const work = workThread(core, threadId, options).catch(options.onError);
      active.set(
        threadId,
        work.finally(() => active.delete(threadId)),
      );
    }
    if (page.length < PAGE) return;
    after = page.at(-1)?.id;
  }
}

/** Sweeps again and again, until the signal aborts or the runtime closes. */
export async function work(core: Core, options: Sweep, interval: number, stopped: AbortSignal): Promise<void> {
  while (!core.closing && !stopped.aborted) {
    // A store that is down now may be back for the next sweep.
    await sweep(core, { ...options, signal: stopped }).catch(options.onError);
    await delay(interval, undefined, { signal: stopped }).catch(() => {});
  }
  await Promise.all(options.active.values());
}

/** Drives a thread's runs in order, as far as the first one that cannot go on. */
async function workThread(core: Core, threadId: string, { onRun, signal }: Sweep): Promise<void> {
  const [head] = await core.store.runs({ threadId, status: ["queued", "running", "paused"], limit: 1 });
  const lease = isDue(core, head) && (await tryThread(core, threadId));
  if (!lease) return;
  const notifications: Promise<unknown>[] = [];
  try {
    const runs = await core.store.runs({ threadId });
    for (const [index, run] of runs.entries()) {
      if (isOver(run.status)) continue;
      const definition = core.agents.get(run.agent);
      if (!definition || !isDue(core, run) || core.closing || signal?.aborted) return;
      const journal =
        run.status === "running"
          ? await Journal.open(run.id, { store: core.store, now: () => core.host.now(), fence: lease })
          : undefined;
      const state =
        journal && journal.state.crashes + 1 >= MAX_CRASHES && !journal.state.cancelRequested
          ? await setAside(core, journal)
          : await drive(core, { runId: run.id, definition, lease, earlier: runs.slice(0, index) }, { notifications });
      core.onEvent?.(finishOf(toRun(state)));
      onRun(toRun(state));
      if (!isOver(state.status)) return;
    }
  } catch (error) {
    if (Object(error).code !== "lease_lost") throw error;
  } finally {
    await lease.release();
    await Promise.all(notifications);
  }
}

async function setAside(core: Core, journal: Journal): Promise<Journal["state"]> {
  const message = `${MAX_CRASHES} workers in a row died on this run before finishing a step. Find the cause, then resume it.`;
  const error = toFailure(new StepwellError("crash_loop", message));
  await journal.transact(({ rest, usage }) => [{ type: "run-paused", text: rest?.text ?? "", usage, error }]);
  await tellObservers(core, journal.state);
  return journal.state;
}
