import { StepwellError, toFailure } from "../../util/errors.ts";
import { Bell, onAbort } from "../../util/signals.ts";
import type { JournalEvent } from "../journal/events.ts";
import { isOver } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { dueSince } from "../journal/indexes.ts";
import { endedRunOf } from "../journal/signals.ts";
import { findRun } from "../journal/store.ts";
import { loadRun } from "../thread/checkpoint.ts";
import type { RunEvent } from "../thread/events.ts";
import { project } from "../thread/events.ts";
import type { Run } from "../thread/run.ts";
import { cancel } from "./cancel.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { isDue, runOf, summaryOf } from "./context.ts";
import { awaitsDeps, depsMissing } from "./deps.ts";
import { ahead } from "./threads.ts";
import { follow } from "./watch/follow.ts";
import type { Hub } from "./watch/hub.ts";
import { Position } from "./watch/position.ts";

/** How often a waiting caller looks unprompted, in milliseconds. */
const POLL = 1000;

/** Leaves a run to the scheduler's workers, and resolves to it as its caller would have: when it can go no further. */
export async function handOver(context: RuntimeContext, runId: string, caller: CallOptions): Promise<Run> {
  caller.isHandedOver = true;
  expectWorker(context, runId);
  // A front end that has asked for the id follows the run by itself.
  if (caller.onStart) return runOf(context, runId);
  const stopped = new AbortController();
  const streamed =
    caller.emit && context.hub && forwardEvents(context, context.hub, runId, caller.emit, stopped.signal);
  streamed?.catch(() => {});
  try {
    await untilStopped(context, runId, caller);
    const run = await (caller.signal?.aborted ? cancel(context, runId) : runOf(context, runId));
    const isLeft = !isOver(run.status) && (await awaitsDeps(context, await summaryOf(context, runId)));
    // The events of a run that has paused or ended end by themselves.
    if (run.status === "queued" || run.background || isLeft || context.closing || caller.signal?.aborted)
      stopped.abort();
    await streamed;
    return isLeft ? { ...run, error: toFailure(await depsMissing(context, runId)) } : run;
  } finally {
    stopped.abort();
  }
}

/** A run that reports for a background run, which has not yet been notified that the report has ended. */
export async function awaitedReport({ store }: RuntimeContext, { id }: RunSummary): Promise<RunSummary | undefined> {
  const awaited = [...(await loadRun(store, id)).requests.values()].flatMap(
    (wait) => (wait.kind === "signal" && endedRunOf(wait.signal)) || [],
  );
  return awaited[0] === undefined ? undefined : findRun(store, awaited[0]);
}

async function untilStopped(context: RuntimeContext, runId: string, { signal, followUps }: CallOptions): Promise<void> {
  const withReports = followUps !== undefined;
  const bell = new Bell();
  const stops = [context.store.feed?.watch(runId, { onGrown: bell.ring }), onAbort(signal, bell.ring)];
  try {
    for (; !context.closing && !signal?.aborted; await bell.wait(POLL)) {
      let run = await summaryOf(context, runId);
      // A message has its answer by then. Whoever resumes such a run waits for its reports too.
      if (run.isBackground && !withReports) return;
      if (run.status === "background" && !isDue(context, run)) {
        const report = await awaitedReport(context, run);
        if (report && isOver(report.status)) continue;
        run = report ?? (await summaryOf(context, runId));
      }
      const other = await ahead(context, run);
      if (!isDue(context, run) || (other && !other.givesWay && !isDue(context, other.run))) return;
      if (await awaitsDeps(context, other?.run ?? run)) return;
    }
  } finally {
    for (const stop of stops) stop?.();
  }
}

/** Passes on the events since the run last paused, of which a quick worker may have made some already. */
async function forwardEvents(
  { store }: RuntimeContext,
  hub: Hub,
  runId: string,
  emit: (event: RunEvent) => void,
  signal: AbortSignal,
): Promise<void> {
  const eventsOf = (stored: JournalEvent): RunEvent[] => project(stored).map((event) => ({ ...event, runId }));
  const stored = await store.read(runId);
  const old = stored.slice(0, stored.slice(0, -1).findLastIndex(({ type }) => type === "run-paused") + 1);
  const position = new Position(runId, String(old.flatMap(eventsOf).length));
  for await (const batch of follow(store, hub, runId, eventsOf, { position, signal }))
    for (const { event } of batch) emit(event);
}

/** How long a run waits for a worker before that is reported, in milliseconds. */
const MAX_WAIT = 30_000;

/** Tells `onError` if a run that is left to a scheduler finds no worker. A backlog is reported once in that time for each agent. */
export function expectWorker(context: RuntimeContext, runId: string): void {
  const { relay, host, store } = context;
  if (!relay) return;
  const since = host.now();
  const look = async () => {
    const run = context.closing ? undefined : await findRun(store, runId);
    if (!run || run.status === "running" || dueSince(run) > since) return;
    const other = await ahead(context, run);
    // Behind a run that is paused it waits for a decision, which has a worker expected again.
    if (other && !other.givesWay) return isDue(context, other.run) ? expectWorker(context, runId) : undefined;
    if ((relay.missedAt.get(run.agent) ?? 0) > since) return;
    relay.missedAt.set(run.agent, host.now());
    const message = `No worker has picked up run ${runId} yet. It is waiting for a free worker that has the agent "${run.agent}".`;
    context.onError(new StepwellError("no_worker", message, { value: runId }));
  };
  // A store that is away is reported by others.
  setTimeout(() => look().catch(() => {}), MAX_WAIT).unref();
}
