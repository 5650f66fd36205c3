import type { JournalEvent } from "../journal/events.ts";
import type { RunSummary, Store } from "../journal/store.ts";
import { NO_USAGE } from "../journal/usage.ts";
import { runsBefore } from "./history.ts";

/** A run's journal, apart from any store. */
export interface RecordedRun {
  id: string;
  events: JournalEvent[];
}

/** A run, after the runs of its thread that came before it. */
export async function readThread(store: Store, run: Pick<RunSummary, "id" | "threadId">): Promise<RecordedRun[]> {
  const runs = [...(await runsBefore(store, run.threadId, run.id)), run];
  return Promise.all(runs.map(async ({ id }) => ({ id, events: await store.read(id) })));
}

/** Where a copy goes, and the source of new ids for its requests, which must be unique in a store. */
interface Destination {
  runId: string;
  threadId: string;
  newId(): string;
  /** Its cost is counted where the original is. */
  isPaidFor: boolean;
}

/** Events as another run can have them. They hold none of the original's keys, so they can take none away from it. */
export function copyOf(events: readonly JournalEvent[], to: Destination): JournalEvent[] {
  const ids = new Map<string, string>();
  const idOf = (id: string) => ids.get(id) ?? (ids.set(id, to.newId()).get(id) as string);
  return events.map((event): JournalEvent => {
    switch (event.type) {
      case "run-created":
        return { ...event, threadId: to.threadId, key: undefined, isCopy: true };
      case "asked":
        return { ...event, request: { ...event.request, id: idOf(event.request.id), runId: to.runId } };
      case "decided":
      case "withdrawn":
        return { ...event, requestId: idOf(event.requestId) };
      case "spent":
        return to.isPaidFor ? { ...event, inherited: true } : event;
      case "run-paused":
      case "run-ended":
        return to.isPaidFor ? { ...event, usage: NO_USAGE, models: undefined } : event;
      default:
        return withoutClaims(event);
    }
  });
}

/** An event that says nothing of `once` keys. */
export function withoutClaims(event: JournalEvent): JournalEvent {
  const { claim: _claim, release: _release, fulfils: _fulfils, ...rest } = Object(event);
  return rest;
}

/** Adds whole runs to a store. */
export async function plant(store: Store, runs: readonly RecordedRun[]): Promise<void> {
  for (const { id, events } of runs) await store.append({ runId: id, after: 0, events });
}
