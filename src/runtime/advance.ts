import { setTimeout as delay } from "node:timers/promises";
import { type HeldLease, isHeld } from "../engine/lease.ts";
import { StepwellError, toFailure } from "../journal/errors.ts";
import { isOver } from "../journal/events.ts";
import { readHeader } from "../journal/look-up.ts";
import type { RunSummary } from "../journal/store.ts";
import { cancel, endAsCancelled } from "./cancel.ts";
import { type Core, isDue, openJournal, runOf, summaryOf, type Visit } from "./core.ts";
import { drive } from "./drive.ts";
import { handOver } from "./hand-over.ts";
import { runsBefore } from "./history.ts";
import { givesWay, isAbandoned } from "./order.ts";
import { finishOf, type Run, toRun } from "./run.ts";
import { awaitThread } from "./thread.ts";

/** How long a queued run's own caller has to take its turn, in milliseconds. It polls far more often. */
export const COURTESY = 400;

/** Which run to advance, and why. */
export interface Errand {
  runId: string;
  threadId: string;
  /** It is a new message, which supersedes an agent's run that has crashed or is paused on a limit. */
  isNew?: boolean;
  /** The run as one who resumes it has seen it. Only that failure is tried again, and not one that comes after. */
  seen?: RunSummary;
  /** The caller drives it, though there is a scheduler. So does one with `deps`, which cannot be sent to a worker. */
  isOwn?: boolean;
  /** If the caller has the thread already. */
  lease?: HeldLease;
}

/** Takes a run as far as it can go now: waits for its thread, deals with the runs before it, and drives it. */
export async function advance(core: Core, errand: Errand, visit: Visit): Promise<Run> {
  const { runId, threadId } = errand;
  const { signal } = visit;
  visit.onStored?.(runId);
  if (core.courier && !errand.isOwn && visit.deps === undefined) {
    await errand.lease?.release();
    return handOver(core, runId, visit);
  }
  if (errand.seen?.status === "failed") await refuseIfOvertaken(core, errand.seen);
  const isWorthIt = () => isWorthWaiting(core, errand);
  const yielded = new Set<string>();
  for (let { lease } = errand; ; lease = undefined) {
    lease ??= await awaitThread(core, threadId, { signal, isWorthIt });
    if (!lease) break;
    try {
      const run = await underLease(core, errand, visit, lease, yielded);
      if (run) return run;
    } catch (error) {
      if (Object(error).code !== "lease_lost") throw error;
      // A database that has crashed forgets its leases, and then nobody else has the run.
      if (!(await core.store.lease(threadId)) && (await summaryOf(core, runId)).status === "running") continue;
      // The run is in other hands now, and this caller can only watch.
      const isDriven = async () => isHeld(await core.store.lease(threadId), core.host) && (await isWorthIt());
      while (!core.closing && !signal?.aborted && (await isDriven())) await delay(100);
      break;
    } finally {
      await lease.release();
    }
    await delay(COURTESY);
  }
  return signal?.aborted ? cancel(core, runId) : runOf(core, runId);
}

/** Whether to go on waiting for a thread. Its holder may be driving this very run, or have just brought it to rest. */
async function isWorthWaiting(core: Core, { runId, seen }: Errand): Promise<boolean> {
  const run = await summaryOf(core, runId);
  if (isDue(core, run)) return true;
  if (seen && run.status === "paused") return isBlocked(await runOf(core, runId));
  if (run.status !== "failed" || !isAsSeen(run, seen)) return false;
  await refuseIfOvertaken(core, run);
  return true;
}

const isAsSeen = (run: RunSummary, seen: RunSummary | undefined) =>
  run.status === seen?.status && run.updatedAt === seen.updatedAt;

/** Whether a paused run lacks something, such as a tool or deps, that this caller may have. */
const isBlocked = ({ error }: Run) => error !== undefined;

/** Gives nothing if an earlier message's own caller should have the first try, with its deps and its stream. */
async function underLease(
  core: Core,
  errand: Errand,
  visit: Visit,
  lease: HeldLease,
  yielded: Set<string>,
): Promise<Run | undefined> {
  const { runId, threadId, isNew, seen } = errand;
  const earlier = await runsBefore(core.store, threadId, runId);
  for (const [index, run] of earlier.entries()) {
    if (isOver(run.status) || visit.signal?.aborted) continue;
    if (run.status === "queued" && !yielded.has(run.id)) return void yielded.add(run.id);
    let { state } = await openJournal(core, run.id);
    const definition = core.agents.get(run.agent);
    if (definition && isDue(core, run) && !(isNew && isAbandoned(state))) {
      // Where the runtime supplies no deps, those of the same user's next message are the nearest to its own.
      const deps = core.deps || run.userId !== (await summaryOf(core, runId)).userId ? undefined : visit.deps;
      const job = { runId: run.id, definition, lease, earlier: earlier.slice(0, index) };
      state = await drive(core, job, { deps, notifications: visit.notifications });
      core.onEvent?.(finishOf(toRun(state)));
    }
    if (isNew && givesWay(state)) state = await endAsCancelled(core, run.id, lease, "superseded");
    if (!isOver(state.status)) return runOf(core, runId);
  }
  if (visit.signal?.aborted) return toRun(await endAsCancelled(core, runId, lease));

  const run = await summaryOf(core, runId);
  const mayRetry = run.status === "failed" && isAsSeen(run, seen);
  if (isOver(run.status) && !mayRetry) return runOf(core, runId);
  // Another has taken it to its next pause meanwhile.
  if (seen && !isAsSeen(run, seen) && run.status === "paused" && !isDue(core, run)) {
    const paused = await runOf(core, runId);
    if (!isBlocked(paused)) return paused;
  }
  if (mayRetry) await refuseIfOvertaken(core, run);
  const definition = visit.definition ?? core.agents.get(run.agent);
  if (definition) return toRun(await drive(core, { runId, definition, lease, earlier }, visit));
  const message = core.agents.has(run.agent)
    ? `This runtime has run several ${run.agent}s that have no name, and cannot tell which one this was. Give each a name.`
    : `This runtime has no agent "${run.agent}". Add it to agents, or list that name in the aliases of its successor.`;
  return { ...(await runOf(core, runId)), error: toFailure(new StepwellError("agent_missing", message)) };
}

/** Later runs were built on this one as it ended, so it cannot be given another end. */
async function refuseIfOvertaken({ store }: Core, { id, threadId }: RunSummary): Promise<void> {
  if ((await readHeader(store, id)).isCopy)
    throw new StepwellError("run_copied", `Run ${id} is a copy, and cannot go on. Fork it instead.`, { value: id });
  const later = await store.runs({ threadId, after: id });
  if (later.every(({ status }) => status === "queued")) return;
  const message = `Run ${id} failed, and its thread has gone on since. Send a new message to the thread instead.`;
  throw new StepwellError("run_overtaken", message, { value: id });
}
