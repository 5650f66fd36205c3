import { StepwellError } from "../journal/errors.ts";
import { findRun } from "../journal/look-up.ts";
import { type Core, isDue } from "./core.ts";
import { ahead } from "./order.ts";

/** How long a run waits for a worker before that is told, in milliseconds. */
const PATIENCE = 30_000;

/** Tells `onError` if a run that is left to a scheduler finds no worker. A backlog is told of once in that time for each agent. */
export function expectWorker(core: Core, runId: string): void {
  const { courier, host, store } = core;
  if (!courier) return;
  const since = host.now();
  const look = async () => {
    const run = core.closing ? undefined : await findRun(store, runId);
    if (!run || run.status === "running" || (run.dueAt ?? Infinity) > since) return;
    const other = await ahead(core, run);
    // Behind a run that is paused it waits for a decision, which has a worker expected anew.
    if (other && !other.givesWay) return isDue(core, other.run) ? expectWorker(core, runId) : undefined;
    if ((courier.missedAt.get(run.agent) ?? 0) > since) return;
    courier.missedAt.set(run.agent, host.now());
    const message = `No worker has taken up run ${runId} yet. It waits for one that is free and knows "${run.agent}".`;
    core.onError(new StepwellError("no_worker", message, { value: runId }));
  };
  // A store that is away is told of by others.
  setTimeout(() => look().catch(() => {}), PATIENCE).unref();
}
