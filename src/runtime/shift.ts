import { setTimeout as delay } from "node:timers/promises";
import { isHeld } from "../engine/lease.ts";
import { Slots } from "../engine/slots.ts";
import { invalidOption, StepwellError } from "../journal/errors.ts";
import { isOver } from "../journal/events.ts";
import { allRuns, findRun, readHeader } from "../journal/look-up.ts";
import type { RunSummary } from "../journal/store.ts";
import { COURTESY } from "./advance.ts";
import { cancel, endAsCancelled } from "./cancel.ts";
import { type Core, isDue } from "./core.ts";
import type { Courier } from "./courier.ts";
import { runsBefore } from "./history.ts";
import { ahead } from "./order.ts";
import { carryOn, type Sweep } from "./recover.ts";
import type { Standing } from "./scheduler.ts";
import { awaitThread } from "./thread.ts";

/** A run that has been due for this long may have lost its place in the scheduler, in milliseconds. */
const OVERDUE = 30_000;
/** How long a worker waits for a thread, in milliseconds, before it has the scheduler try again. */
const BRIEFLY = 150;

/** Works on the runs that a scheduler hands over, until the signal aborts. */
export async function workShift(
  core: Core,
  courier: Courier,
  { concurrency, onRun }: Sweep,
  stopped: AbortSignal,
): Promise<void> {
  const agents = [...core.agents].flatMap(([name, definition]) => (definition ? name : []));
  if (agents.length === 0)
    throw invalidOption("A worker takes only the agents it knows. Give its runtime some in agents.");
  // A scheduler may count each agent apart.
  const slots = new Slots(concurrency);

  async function takeUp(runId: string, signal: AbortSignal): Promise<Standing | "held"> {
    await slots.take();
    try {
      if (!stopped.aborted && !signal.aborted && (await driveIfDue(core, runId, onRun)) === "held") return "held";
    } catch (error) {
      if (Object(error).code === "lease_lost") return "held";
      if (Object(error).code !== "run_not_found") throw error;
    } finally {
      slots.give();
    }
    // The letter is read first, so the standing covers all that it has to tell.
    const letters = await courier.outbox.peek(runId);
    const standing = await standingOf(core, await findRun(core.store, runId));
    if (!signal.aborted) await courier.outbox.strike(letters);
    return standing;
  }

  const ended = new AbortController();
  const mending = mend(core, courier, ended.signal);
  await courier.schedule
    .work({
      agents,
      concurrency,
      signal: stopped,
      takeUp: (runId, signal) =>
        takeUp(runId, signal).catch((error) => {
          core.onError(error);
          throw error;
        }),
      cancel: async (runId) => (await findRun(core.store, runId)) && cancel(core, runId).then(() => {}),
    })
    .finally(() => ended.abort());
  await mending;
}

async function driveIfDue(core: Core, runId: string, onRun: Sweep["onRun"]): Promise<"held" | undefined> {
  const first = await findRun(core.store, runId);
  if (!first || !isDue(core, first) || (await isBlocked(core, first))) return undefined;
  const { threadId, agent } = first;
  const definition = core.agents.get(agent);
  if (!definition) throw new StepwellError("agent_missing", `This worker has no agent "${agent}".`, { value: agent });
  if (!core.deps && (await readHeader(core.store, runId)).hasDeps) await delay(COURTESY);
  // The thread's holder may be a caller, or a worker that the scheduler has given up on, and be driving this very run.
  const lease = await awaitThread(core, threadId, { signal: AbortSignal.timeout(BRIEFLY), isWorthIt: () => true });
  if (!lease) return "held";
  const notifications: Promise<unknown>[] = [];
  try {
    const run = await findRun(core.store, runId);
    if (!run || !isDue(core, run) || core.closing) return undefined;
    for (let other = await ahead(core, run); other; other = await ahead(core, run)) {
      if (!other.givesWay) return undefined;
      await endAsCancelled(core, other.run.id, lease, "superseded");
    }
    const earlier = await runsBefore(core.store, threadId, runId);
    onRun(await carryOn(core, run, { runId, definition, lease, earlier }, notifications));
    return undefined;
  } finally {
    await lease.release();
    await Promise.all(notifications);
  }
}

const isBlocked = async (core: Core, run: RunSummary) => (await ahead(core, run))?.givesWay === false;

/** A run that waits behind another gets a letter when that one comes to rest. */
async function standingOf(core: Core, run: RunSummary | undefined): Promise<Standing> {
  if (!run || isOver(run.status)) return { isOver: true };
  if (run.dueAt === undefined || (await isBlocked(core, run))) return { isOver: false };
  return { isOver: false, wait: Math.max(0, run.dueAt - core.host.now()) };
}

/** The journal is the truth, so a scheduler is given the overdue runs again: it may have lost its data, or a caller may have died. */
async function mend(core: Core, { schedule }: Courier, signal: AbortSignal): Promise<void> {
  while (await delay(OVERDUE / 2, true, { signal }).catch(() => false)) {
    try {
      for await (const run of allRuns(core.store, { dueBy: core.host.now() - OVERDUE })) {
        if (signal.aborted) return;
        if (!core.agents.has(run.agent) || isHeld(await core.store.lease(run.threadId), core.host)) continue;
        if (!(await isBlocked(core, run))) await schedule.ensure(run);
      }
    } catch (error) {
      core.onError(error);
    }
  }
}
