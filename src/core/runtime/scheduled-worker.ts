import { setTimeout as delay } from "node:timers/promises";
import { codeOf, invalidOption, StepwellError } from "../../util/errors.ts";
import { isHeld } from "../engine/lease.ts";
import { Semaphore } from "../engine/step.ts";
import { isOver } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { dueSince, leaseIdOf } from "../journal/indexes.ts";
import { allRuns, findRun } from "../journal/store.ts";
import { moveToBackground } from "./background.ts";
import { cancel, endAsCancelled } from "./cancel.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { isDue } from "./context.ts";
import { lacksDeps, leaveForDeps } from "./deps.ts";
import { settled } from "./follow-ups.ts";
import type { RunNeeds, SchedulerRelay } from "./scheduler.ts";
import { keepStartingTicks } from "./schedules/ticks.ts";
import { keepSweepingSignals } from "./signals.ts";
import { ahead, awaitThread } from "./threads.ts";
import type { SweepOptions } from "./worker.ts";
import { continueRun } from "./worker.ts";

/** A run that has been due for this long may have lost its place in the scheduler, in milliseconds. */
const OVERDUE = 30_000;
/** The search for overdue runs reads the whole inbox only once in this many rounds. */
const INBOX_ROUNDS = 40;
/** How long a worker waits for a thread, in milliseconds, before it has the scheduler try again. */
const BRIEFLY = 150;

/** Works on the runs that a scheduler hands over, until the signal aborts. */
export async function runScheduledWorker(
  context: RuntimeContext,
  relay: SchedulerRelay,
  { concurrency, onRun }: SweepOptions,
  interval: number,
  stopped: AbortSignal,
): Promise<void> {
  const agents = [...context.agents].flatMap(([name, definition]) => (definition ? name : []));
  if (agents.length === 0)
    throw invalidOption("This worker has no agents to execute. List them in the agents option of its runtime.");
  // A scheduler may count each agent apart.
  const slots = new Semaphore(concurrency);

  async function pickUp(runId: string, signal: AbortSignal): Promise<RunNeeds | "held"> {
    await slots.acquire();
    try {
      if (!stopped.aborted && !signal.aborted && (await executeIfDue(context, runId, onRun)) === "held") return "held";
    } catch (error) {
      if (codeOf(error) === "lease_lost") return "held";
      if (codeOf(error) !== "run_not_found") throw error;
    } finally {
      slots.release();
    }
    // The outbox is read first, so the answer covers every change that its message reports.
    const messages = await relay.scheduling.peek(runId);
    const needs = await needsOf(context, await findRun(context.store, runId));
    if (!signal.aborted) await context.store.outbox.acknowledge(messages);
    return needs;
  }

  const ended = new AbortController();
  const rescheduling = rescheduleOverdue(context, relay, ended.signal);
  const sweeping = keepSweepingSignals(context, ended.signal);
  const ticking = keepStartingTicks(context, interval, ended.signal);
  await relay.schedule
    .work({
      agents,
      concurrency,
      signal: stopped,
      pickUp: (runId, signal) =>
        pickUp(runId, signal).catch((error) => {
          context.onError(error);
          throw error;
        }),
      cancel: async (runId) => (await findRun(context.store, runId)) && cancel(context, runId).then(() => {}),
    })
    .finally(() => ended.abort());
  await Promise.all([rescheduling, sweeping, ticking]);
}

async function executeIfDue(
  context: RuntimeContext,
  runId: string,
  onRun: SweepOptions["onRun"],
): Promise<"held" | undefined> {
  const first = await findRun(context.store, runId);
  if (!first || !isDue(context, first) || (await isBlocked(context, first))) return undefined;
  const { agent } = first;
  const definition = context.agents.get(agent);
  if (!definition) throw new StepwellError("agent_missing", `This worker has no agent "${agent}".`, { value: agent });
  if (await leaveForDeps(context, first)) return undefined;
  // The thread's holder may be a caller, or a worker that the scheduler has given up on, and be executing this very run.
  const lease = await awaitThread(context, leaseIdOf(first), {
    signal: AbortSignal.timeout(BRIEFLY),
    shouldWait: () => true,
  });
  if (!lease) return "held";
  const caller: CallOptions = { notifications: [], followUps: { tasks: [], onRun } };
  try {
    const run = await findRun(context.store, runId);
    if (!run || !isDue(context, run) || context.closing) return undefined;
    if (leaseIdOf(run) !== lease.threadId) return "held";
    for (let other = await ahead(context, run); other; other = await ahead(context, run)) {
      if (other.givesWay === "superseded") await endAsCancelled(context, other.run.id, lease, "superseded");
      else if (!other.givesWay || !(await moveToBackground(context, other.run.id, lease)).background) return undefined;
    }

    const stopped = await continueRun(context, run, { runId, definition, lease }, caller);
    if (!stopped) return "held";
    onRun(stopped);
    return undefined;
  } finally {
    await lease.release();
    await Promise.all([...caller.notifications, settled(caller.followUps)]);
  }
}

/** How long a run waits for another worker after one that lacks its `deps`, in milliseconds. */
const RETRY_FOR_DEPS = 30_000;

const isBlocked = async (context: RuntimeContext, run: RunSummary) =>
  ahead(context, run).then((other) => other !== undefined && !other.givesWay);

/** A run that waits behind another gets an outbox message when that run pauses or ends. */
async function needsOf(context: RuntimeContext, run: RunSummary | undefined): Promise<RunNeeds> {
  if (!run || isOver(run.status)) return { isOver: true };
  if (run.dueAt === undefined || (await isBlocked(context, run))) return { isOver: false };
  const wait = Math.max(0, run.dueAt - context.host.now());
  return { isOver: false, wait: wait === 0 && (await lacksDeps(context, run.id)) ? RETRY_FOR_DEPS : wait };
}

/** The journal is the truth, so a scheduler is given the overdue runs again: it may have lost its data, or a caller may have died. */
async function rescheduleOverdue(
  context: RuntimeContext,
  { schedule }: SchedulerRelay,
  signal: AbortSignal,
): Promise<void> {
  for (let round = 0; await delay(OVERDUE / 2, true, { signal }).catch(() => false); round++) {
    try {
      for await (const run of overdueRuns(context, round % INBOX_ROUNDS === 0)) {
        if (signal.aborted) return;
        if (context.agents.has(run.agent) && !isHeld(await context.store.lease(leaseIdOf(run)), context.host))
          await schedule.ensure(run);
      }
    } catch (error) {
      context.onError(error);
    }
  }
}

/** The overdue runs that are first in their threads and, if `withInbox`, those that supersede a run which is paused on a limit. */
export async function* overdueRuns(context: RuntimeContext, withInbox: boolean): AsyncGenerator<RunSummary> {
  const { store, host } = context;
  const dueBy = host.now() - OVERDUE;
  for await (const run of allRuns(store, { dueBy })) if (dueSince(run) <= dueBy) yield run;
  for (let after: string | undefined; withInbox; ) {
    const requests = await store.requests({ open: true, after, limit: 200 });
    for (const { runId } of requests.filter(({ kind }) => kind === "limit")) {
      const paused = await findRun(store, runId);
      // The message may be behind a report or a reminder, which supersede nothing.
      for (const next of paused ? await store.runs({ threadId: paused.threadId, status: ["queued"] }) : []) {
        if (dueSince(next) > dueBy || (await isBlocked(context, next))) continue;
        yield next;
        break;
      }
    }
    after = requests.at(-1)?.id;
    if (after === undefined) return;
  }
}
