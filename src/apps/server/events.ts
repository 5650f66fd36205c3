import type { JournalEvent, RunHeader } from "../../core/journal/events.ts";
import { project } from "../../core/thread/events.ts";
import { inputText } from "../../core/thread/view.ts";
import type { RunEvent } from "../../index.ts";
import { isObject, type Json } from "../../util/json.ts";
import { withoutStack } from "./errors.ts";

/**
 * The input that started a run, or a message that arrived during the run. It names its source, unless that is the user.
 */
type InputEvent = { type: "input"; text: string } & Pick<RunHeader, "reportFor" | "schedule" | "operator">;

/**
 * The run has moved to the background, where its calls continue. The event has an `answer`, unless the run was moved
 * while it was waiting.
 */
type BackgroundEvent = { type: "background"; answer?: { text: string; output?: Json } };

/** An event of a run as the server sends it: a library event, or one of the server's own. */
export type ServerEvent =
  RunEvent | ((InputEvent | BackgroundEvent) & { runId: string; path: string; scope?: undefined });

/** The events of one stored event. */
export function eventsOf(stored: JournalEvent, runId: string): ServerEvent[] {
  const path = "";
  if (stored.type === "run-created") {
    const { input, kind, reportFor, schedule, operator } = stored;
    return [{ type: "input", text: inputText(input, kind), reportFor, schedule, operator, runId, path }];
  }
  if (stored.type === "backgrounded") {
    const answer = isObject(stored.answer) ? { text: stored.text, output: stored.answer.output as Json } : undefined;
    return [{ type: "background", answer, runId, path }];
  }
  if (stored.type === "steered") return [{ type: "input", text: inputText(stored.input), runId, path }];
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
