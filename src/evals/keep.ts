import { systemHost } from "../engine/host.ts";
import type { JsonObject } from "../journal/json.ts";
import type { Store } from "../journal/store.ts";
import { copyOf, plant, type RecordedRun } from "../runtime/copy.ts";

/** Copies a trial's thread into the store, where it can be shown, replayed and forked. Gives the id of its last run. */
export async function keep(
  store: Store,
  thread: RecordedRun[],
  launch: JsonObject | undefined,
): Promise<string | undefined> {
  const { id: newId } = systemHost();
  const threadId = newId();
  const copies = thread.map(({ events: played }) => {
    const runId = newId();
    const events = copyOf(played, { runId, threadId, newId, isPaidFor: false });
    return {
      id: runId,
      events: ended(events.map((event) => (event.type === "run-created" ? { ...event, launch } : event))),
    };
  });
  await plant(store, copies);
  return copies.at(-1)?.id;
}

/** A copy that is paused would ask real people for an approval that leads nowhere. */
function ended(events: RecordedRun["events"]): RecordedRun["events"] {
  const last = events.at(-1);
  if (last?.type !== "run-paused") return events;
  const { text, usage, at } = last;
  return [...events, { type: "run-ended", status: "cancelled", stopReason: "trial-ended", text, usage, at }];
}
