import { setTimeout as delay } from "node:timers/promises";
import { codeOf, StepwellError, toFailure } from "../../util/errors.ts";
import { onAbort } from "../../util/signals.ts";
import type { HeldLease } from "../engine/lease.ts";
import { isHeld } from "../engine/lease.ts";
import { isOver, type JournalEvent, UNFINISHED } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { leaseIdOf } from "../journal/indexes.ts";
import { findRun, readHeader } from "../journal/store.ts";
import { loadRun } from "../thread/checkpoint.ts";
import type { Run } from "../thread/run.ts";
import { finishEvent } from "../thread/run.ts";
import { makeWay, moveToBackground } from "./background.ts";
import { cancel, endAsCancelled } from "./cancel.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { isDue, runOf, summaryOf } from "./context.ts";
import { depsMissing, lacksDeps } from "./deps.ts";
import { executeRun } from "./execute.ts";
import { followUp } from "./follow-ups.ts";
import { handOver } from "./hand-over.ts";
import { awaitThread, CALLER_PRIORITY, canBeSuperseded, isAbandoned, movesPast } from "./threads.ts";

/** Which run to advance, and why. */
export interface AdvanceJob {
  runId: string;
  threadId: string;
  /** It is a new message, which supersedes an agent's run that has crashed or is paused on a limit. */
  isNew?: boolean;
  /** The run as the caller who resumes it has seen it. Only that failure is tried again, and not one that comes after. */
  seen?: RunSummary;
  /** The caller executes it, though there is a scheduler. */
  isOwn?: boolean;
  /** If the caller has the thread already. */
  lease?: HeldLease;
  /** It is the first run of a thread that has just been made. */
  isNewThread?: boolean;
  /** The first commit of such a run, if it was made under `lease` and is small enough to keep. */
  created?: JournalEvent[];
}

/** Has a run executed by this process if it is due, unless a scheduler sees to that. */
export function wake(context: RuntimeContext, runId: string, caller: CallOptions): void {
  if (context.closing || (context.relay && caller.deps === undefined)) return;
  followUp(context, caller, async (own) => {
    const seen = await findRun(context.store, runId);
    // A caller who waits for a run in the background also waits for that run's own reports.
    const isWanted = isDue(context, seen) || (seen?.status === "background" && own.followUps);
    if (!seen || !isWanted || !context.agents.get(seen.agent)) return;
    const run = await advance(context, { runId, threadId: seen.threadId, seen, isOwn: true }, own);
    if (!own.hasExecuted) return;
    context.onEvent?.(finishEvent(run));
    own.followUps?.onRun?.(run);
  });
}

/** Whether a caller executes its own run. One with `deps` does so despite a scheduler, since they cannot be sent to a worker. */
export const isExecutedByCaller = (context: RuntimeContext, caller: CallOptions, isOwn = false): boolean =>
  !caller.leavesToWorker && (!context.relay || isOwn || caller.deps !== undefined);

/** Takes a run as far as it can go now: waits for its thread, deals with the runs before it, and executes it. */
export async function advance(context: RuntimeContext, job: AdvanceJob, caller: CallOptions): Promise<Run> {
  const { runId, threadId } = job;
  const { signal } = caller;
  caller.onStart?.(runId);
  if (!isExecutedByCaller(context, caller, job.isOwn)) {
    await job.lease?.release();
    if (!caller.leavesToWorker) return handOver(context, runId, caller);
    if (!context.relay) await makeWay(context, threadId);
    return runOf(context, runId);
  }
  if (job.seen?.status === "failed") await refuseIfOvertaken(context, job.seen);
  const shouldWait = () => shouldKeepWaiting(context, job);
  const yielded = new Set<string>();
  for (let { lease, seen } = job; ; lease = undefined) {
    const leaseId = seen ? leaseIdOf(seen) : threadId;
    lease ??= await awaitThread(context, leaseId, { signal, shouldWait });
    if (!lease) break;
    try {
      const run = await underLease(context, job, caller, lease, yielded);
      if (run === "moved") {
        seen = await summaryOf(context, runId);
        continue;
      }
      if (run) return run;
    } catch (error) {
      if (codeOf(error) !== "lease_lost") throw error;
      // A database that has crashed forgets its leases, and then nobody else has the run.
      if (!(await context.store.lease(leaseId)) && (await loadRun(context.store, runId)).status === "running") continue;
      // Another worker has the run now, and this caller can only watch.
      const isExecuting = async () => isHeld(await context.store.lease(leaseId), context.host) && (await shouldWait());
      while (!context.closing && !signal?.aborted && (await isExecuting())) await delay(100);
      break;
    } finally {
      await lease.release();
    }
    await delay(CALLER_PRIORITY);
  }
  return signal?.aborted ? cancel(context, runId) : runOf(context, runId);
}

/** Whether to continue waiting for a thread. Its holder may be executing this very run, or have just paused or ended it. */
async function shouldKeepWaiting(context: RuntimeContext, { runId, seen }: AdvanceJob): Promise<boolean> {
  const run = await summaryOf(context, runId);
  // A message has its answer by then.
  if (run.isBackground && !seen) return false;
  if (isDue(context, run)) return true;
  if (seen && (run.status === "paused" || run.status === "background")) return isBlocked(await runOf(context, runId));
  if (run.status !== "failed" || !isAsSeen(run, seen)) return false;
  await refuseIfOvertaken(context, run);
  return true;
}

const isAsSeen = (run: RunSummary, seen: RunSummary | undefined) =>
  run.status === seen?.status && run.executions === seen.executions;

/** Whether a paused run lacks something, such as a tool or deps, that this caller may have. */
const isBlocked = ({ error }: Run) => error !== undefined;

/**
 * Returns nothing if an earlier message's own caller should have the first try, with its deps and its stream, and
 * "moved" if the run has gone into the background, where it needs another lease.
 */
async function underLease(
  context: RuntimeContext,
  job: AdvanceJob,
  caller: CallOptions,
  lease: HeldLease,
  yielded: Set<string>,
): Promise<Run | "moved" | undefined> {
  const { runId, threadId, isNew, isNewThread, seen, created } = job;
  const earlier =
    isNewThread || lease.threadId !== threadId
      ? []
      : await context.store.runs({ threadId, status: UNFINISHED, after: runId, newestFirst: true });
  const header = earlier.length > 0 ? await readHeader(context.store, runId, () => true) : undefined;
  for (const run of earlier.reverse()) {
    if (caller.signal?.aborted) break;
    if (run.status === "queued" && !yielded.has(run.id)) return void yielded.add(run.id);
    let state = await loadRun(context.store, run.id);
    const definition = context.agents.get(run.agent);
    // Where the runtime supplies no deps, those of the same user's next message are the nearest to its own.
    const deps = context.deps || run.userId !== header?.userId ? undefined : caller.deps;
    if (
      definition &&
      isDue(context, run) &&
      !(isNew && isAbandoned(state)) &&
      !(await lacksDeps(context, run.id, deps))
    ) {
      // The earlier run is not this caller's to stop, so it continues after an abort.
      const forget = onAbort(caller.signal, () => caller.respond?.(cancel(context, runId)));
      const { notifications } = caller;
      state = await executeRun(context, { runId: run.id, definition, lease }, { deps, notifications }).finally(forget);
      context.onEvent?.(finishEvent(state.toRun()));
    }
    if (header && movesPast(header, state)) state = await moveToBackground(context, run.id, lease);
    if (isNew && canBeSuperseded(state)) state = await endAsCancelled(context, run.id, lease, "superseded");
    if (!isOver(state.status) && !state.background) return runOf(context, runId);
  }
  const isJustCreated = isNew && lease === job.lease;
  // A run whose first commit is at hand may have started, and its execution then sees the abort.
  if (caller.signal?.aborted && !(isJustCreated && created))
    return (await endAsCancelled(context, runId, lease)).toRun();
  // Only a cancellation can have changed such a run since, and its next commit finds that out.
  if (isJustCreated && earlier.length === 0 && caller.definition) {
    caller.hasExecuted = true;
    const { definition } = caller;
    return (await executeRun(context, { runId, definition, lease, created, isJustCreated }, caller)).toRun();
  }

  const run = await summaryOf(context, runId);
  const mayRetry = run.status === "failed" && isAsSeen(run, seen);
  if (isOver(run.status) && !mayRetry) return runOf(context, runId);
  if (leaseIdOf(run) !== lease.threadId) return seen ? "moved" : runOf(context, runId);
  // Another process has taken it to its next pause meanwhile.
  if (seen && !isAsSeen(run, seen) && run.status === "paused" && !isDue(context, run)) {
    const paused = await runOf(context, runId);
    if (!isBlocked(paused)) return paused;
  }
  if (mayRetry) await refuseIfOvertaken(context, run);
  const definition = caller.definition ?? context.agents.get(run.agent);
  if (definition && !isNew && (await lacksDeps(context, runId, caller.deps)))
    return { ...(await runOf(context, runId)), error: toFailure(await depsMissing(context, runId)) };
  caller.hasExecuted = definition !== undefined;
  if (definition) return (await executeRun(context, { runId, definition, lease, isJustCreated }, caller)).toRun();
  const message = context.agents.has(run.agent)
    ? `This runtime has run several ${run.agent}s that have no name, and cannot tell which one this run belongs to. Give each a name.`
    : `This runtime has no agent "${run.agent}". Add it to agents, or add that name to the aliases of the agent that replaces it.`;
  return { ...(await runOf(context, runId)), error: toFailure(new StepwellError("agent_missing", message)) };
}

/** Later runs were built on this one as it ended, so it cannot be given another end. */
async function refuseIfOvertaken({ store }: RuntimeContext, { id, threadId }: RunSummary): Promise<void> {
  if ((await readHeader(store, id)).isCopy)
    throw new StepwellError("run_copied", `Run ${id} is a copy, and cannot be resumed. Fork it instead.`, {
      value: id,
    });
  const later = await store.runs({ threadId, after: id });
  if (later.every(({ status }) => status === "queued")) return;
  const message = `Run ${id} failed, and cannot be resumed because its thread has later runs. Send a new message to the thread instead.`;
  throw new StepwellError("run_overtaken", message, { value: id });
}
