import { project, type RunEvent } from "../agent/events.ts";
import type { JournalEvent } from "../journal/events.ts";
import { cancel } from "./cancel.ts";
import { type Core, isDue, runOf, summaryOf, type Visit } from "./core.ts";
import { ahead } from "./order.ts";
import type { Run } from "./run.ts";
import { Bell, onAbort } from "./signals.ts";
import { expectWorker } from "./unattended.ts";
import { follow } from "./watch/follow.ts";
import type { Hub } from "./watch/hub.ts";
import { Position } from "./watch/position.ts";

/** How often a waiting caller looks unprompted, in milliseconds. */
const POLL = 1000;

/** Leaves a run to the scheduler's workers, and resolves to it as its caller would have: when it can go no further. */
export async function handOver(core: Core, runId: string, visit: Visit): Promise<Run> {
  visit.isHandedOver = true;
  expectWorker(core, runId);
  // A front end that has asked for the id follows the run by itself.
  if (visit.onStored) return runOf(core, runId);
  const rested = new AbortController();
  const streamed = visit.emit && core.hub && relay(core, core.hub, runId, visit.emit, rested.signal);
  streamed?.catch(() => {});
  try {
    await untilRest(core, runId, visit.signal);
    const run = await (visit.signal?.aborted ? cancel(core, runId) : runOf(core, runId));
    // The events of a run that has come to rest end by themselves.
    if (run.status === "queued" || core.closing || visit.signal?.aborted) rested.abort();
    await streamed;
    return run;
  } finally {
    rested.abort();
  }
}

async function untilRest(core: Core, runId: string, signal: AbortSignal | undefined): Promise<void> {
  const bell = new Bell();
  const stops = [core.store.feed?.watch(runId, { onGrown: bell.ring }), onAbort(signal, bell.ring)];
  try {
    for (; !core.closing && !signal?.aborted; await bell.wait(POLL)) {
      const run = await summaryOf(core, runId);
      const other = await ahead(core, run);
      if (!isDue(core, run) || (other && !other.givesWay && !isDue(core, other.run))) return;
    }
  } finally {
    for (const stop of stops) stop?.();
  }
}

/** Passes on the events since the run last paused, of which a quick worker may have made some already. */
async function relay(
  { store }: Core,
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
