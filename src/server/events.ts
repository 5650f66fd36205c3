import { project } from "../agent/events.ts";
import type { RunEvent } from "../index.ts";
import type { JournalEvent } from "../journal/events.ts";
import { wordsOf } from "../trace/spans.ts";
import { withoutStack } from "./errors.ts";

/** An event of a run as the server sends it: one of the library's, or what the user said. */
export type ServerEvent = RunEvent | { type: "input"; text: string; runId: string; path: string; scope?: undefined };

/** The events of one stored event. */
export function eventsOf(stored: JournalEvent, runId: string): ServerEvent[] {
  const path = "";
  if (stored.type === "run-created" || stored.type === "steered")
    return [{ type: "input", text: wordsOf(stored.input, Object(stored).kind), runId, path }];
  if (stored.type !== "run-paused" && stored.type !== "run-ended")
    return project(stored).map((event) => withoutStack({ ...event, runId }));
  const { text, usage, error } = stored;
  return [
    withoutStack({
      type: "finish",
      runId,
      path,
      status: stored.type === "run-ended" ? stored.status : "paused",
      text,
      usage,
      error,
    }),
  ];
}
