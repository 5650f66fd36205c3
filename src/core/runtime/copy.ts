import type { JournalEvent } from "../journal/events.ts";
import type { Store } from "../journal/store.ts";
import { NO_USAGE } from "../journal/usage.ts";
import type { RecordedRun } from "../thread/view.ts";

/** Where a copy goes, and the source of new ids for its requests, which must be unique in a store. */
interface Destination {
  runId: string;
  threadId: string;
  newId(): string;
  /** Its cost is counted where the original is. */
  isPaidFor: boolean;
  /** What the copy is deleted with. */
  sources?: string[];
}

/** Events as another run can have them. They hold none of the original's keys, so they can take none away from it. */
export function copyOf(events: readonly JournalEvent[], to: Destination): JournalEvent[] {
  const ids = new Map<string, string>();
  const idOf = (id: string) => ids.get(id) ?? (ids.set(id, to.newId()).get(id) as string);
  return events.map((event): JournalEvent => {
    switch (event.type) {
      case "run-created":
        return {
          ...event,
          threadId: to.threadId,
          key: undefined,
          inputHash: undefined,
          isCopy: true,
          trial: undefined,
          sources: to.sources,
        };
      case "asked": {
        const request = { ...event.request, id: idOf(event.request.id), runId: to.runId };
        return { ...event, request: request.kind === "signal" ? { ...request, isDetached: true } : request };
      }
      case "approved":
        return { ...event, request: { ...event.request, id: idOf(event.request.id), runId: to.runId } };
      case "run-started":
        return { ...event, closes: undefined };
      case "decided":
      case "settled":
      case "withdrawn":
        return withoutClaims({ ...event, requestId: idOf(event.requestId) });
      case "spent":
        return to.isPaidFor ? { ...event, inherited: true } : event;
      case "run-paused":
      case "run-ended":
        return { ...event, requests: undefined, ...(to.isPaidFor && { usage: NO_USAGE, models: undefined }) };
      default:
        return withoutClaims(event);
    }
  });
}

/** An event that says nothing of `once` keys, and consumes no signal. */
export function withoutClaims(event: JournalEvent): JournalEvent {
  const {
    claim: _claim,
    aliasClaims: _aliasClaims,
    release: _release,
    fulfils: _fulfils,
    consumes: _consumes,
    ...rest
  } = event as JournalEvent & Partial<Record<"claim" | "aliasClaims" | "release" | "fulfils" | "consumes", unknown>>;
  return rest as JournalEvent;
}

/** Adds whole runs to a store. */
export async function importRuns(store: Store, runs: readonly RecordedRun[]): Promise<void> {
  for (const { id, events } of runs) await store.append({ runId: id, after: 0, events });
}
