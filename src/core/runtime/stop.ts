// How a run pauses or ends, and what it leaves behind after an error, with a write in doubt, or when it loses its worker.

import { toError } from "../../util/errors.ts";
import type { Execution, ExecutionEnd } from "../engine/execution.ts";
import { doubtKey, doubtQuestion } from "../engine/in-doubt.ts";
import type { Host } from "../engine/lease.ts";
import type { NewEvent, Request } from "../journal/events.ts";
import type { RunState } from "../journal/state.ts";
import { spenderOf } from "../journal/usage.ts";
import type { LoadedThread } from "../thread/checkpoint.ts";
import { TAKEN_OVER } from "../thread/outcome.ts";
import type { StoredRun } from "../thread/run.ts";
import type { ThreadState } from "../thread/state.ts";
import type { Result } from "../thread/values.ts";

export type Pause = Extract<NewEvent, { type: "run-paused" }>;
export type End = Extract<NewEvent, { type: "run-ended" }>;

/** The least and the most time between two tries in an outage, and how long one lasts before a person is told, in milliseconds. */
const OUTAGE = { least: 10_000, most: 900_000, report: 900_000 };

/** The event with which a run pauses or ends. None, if something has arrived that it should deal with first. */
export function stopEvent(
  end: ExecutionEnd<Result>,
  { thread, run }: LoadedThread,
  execution: Execution,
): Pause | End | undefined {
  const { text, steers } = thread.root;
  const { usage, cancelRequested } = run;
  const cancelled: End = {
    type: "run-ended",
    status: "cancelled",
    text,
    usage,
    stopReason: cancelRequested?.stopReason,
  };
  if (end.type === "finished") {
    const { value, error } = end.outcome;
    if (error) return { type: "run-ended", status: "failed", text, usage, error };
    // No model will answer a message that has reached a run in the background, or one of an operator's thread.
    if (steers.length > 0 && !run.background && value?.stopReason !== TAKEN_OVER.stopReason)
      return cancelRequested && cancelled;
    return { type: "run-ended", status: "done", usage, ...value };
  }
  if (end.type === "cancelled" || cancelRequested) return cancelled;
  return execution.missedDecision
    ? undefined
    : { type: "run-paused", text, usage, wakeAt: end.wakeAt, error: end.error };
}

/** A pause with an error needs a person. In an outage the run first tries again by itself, each time after twice as long. */
export function withBlock(pause: Pause, { id: runId, blocked }: RunState, host: Host): Pause {
  const { error, wakeAt: due = Infinity } = pause;
  if (!error) return pause;
  const now = host.now();
  const lasted = now - (blocked?.since ?? now);
  const { isOutage } = toError(error);
  const wakeAt = isOutage ? Math.min(due, now + Math.min(Math.max(lasted, OUTAGE.least), OUTAGE.most)) : pause.wakeAt;
  if (isOutage && lasted < OUTAGE.report) return { ...pause, wakeAt };
  const { id = host.id(), createdAt = now } = blocked?.request ?? {};
  const request: Request = { id, runId, kind: "blocked", path: error.path ?? "", createdAt, question: error.message };
  return { ...pause, wakeAt, requests: [request] };
}

/** However a run ends, a request stays open for each write that was interrupted, has thrown or has timed out. */
export function withDoubts(end: End, run: RunState, { writes }: ThreadState, host: Host): End {
  const open = new Map(run.openWrites);
  const requests = [...new Set([...open.keys(), ...writes.failures])].flatMap((step): Request[] => {
    const { attempts = 1, intent, outcome: result } = run.steps.get(step) ?? {};
    const path = doubtKey(step, attempts);
    const { request, outcome } = run.steps.get(path) ?? {};
    if (outcome) return [];
    const about = writes.about(step);
    const hasEnded = intent ? !intent.worker || host.isDead(intent.worker) : result?.error?.code !== "timeout";
    const question = doubtQuestion(step, about.tool, hasEnded);
    return [
      (request as Request | undefined) ?? {
        id: host.id(),
        runId: run.id,
        kind: "in_doubt",
        path,
        createdAt: host.now(),
        question,
        ...about,
      },
    ];
  });
  return requests.length > 0 ? { ...end, requests } : end;
}

/** The requests that a run's last pause or end has left open. They are closed when it is executed again. */
export function leftOpen({ status, stop }: RunState): string[] | undefined {
  return status === "running" ? undefined : stop?.requests?.map(({ id }) => id);
}

/** The cost of the requests that a dead worker had in flight. The provider may have billed them, for an unknown amount. */
export function lostSpending({ lostRequests, models }: StoredRun, thread: ThreadState): NewEvent[] {
  return lostRequests.map((place) => {
    const { model = "" } = thread.transcript(place.scope).setup;
    const [, [inputTokens, , usd] = []] =
      Object.entries(models ?? {}).find(([key]) => spenderOf(key).model === model) ?? [];
    const isFree = usd === 0 && inputTokens !== 0;
    return { type: "spent", ...place, model, usage: { unreported: 1, ...(isFree && { usd: 0 }) } };
  });
}
