// What a caller who is not an admin gets of a run, an event and a message.

import type { Message } from "../../core/model/messages.ts";
import { FAILED_REPORT } from "../../core/thread/prompts.ts";
import type { Request, Run } from "../../index.ts";
import { safeFailure, safeMessage } from "../../util/safe-error.ts";
import type { ServerEvent } from "./events.ts";

/** A request without the names of those who have approved so far. */
export const safeRequest = ({ approvedBy: _, ...request }: Request): Request => request;

/** A run without the text of its error, and without a request for an operator. */
export const safeRun = (run: Run): Run => ({
  ...run,
  error: run.error && safeFailure(run.error),
  requests: run.requests.filter(({ kind }) => kind !== "escalation").map(safeRequest),
});

/** An event without the text of any error, an approver's name and note, and an operator's name. */
export function safeEvent(event: ServerEvent): ServerEvent {
  switch (event.type) {
    case "finish":
    case "tool-error":
    case "work-end":
      return event.error ? { ...event, error: safeFailure(event.error) } : event;
    case "input":
      return event.operator ? { ...event, operator: { action: event.operator.action } } : event;
    case "decision":
      return { ...event, decision: { ...event.decision, by: undefined, approvedBy: undefined, note: undefined } };
    case "retry":
      return { ...event, error: { code: event.error.code, message: safeMessage(event.error.code) } };
    case "warning":
      // A warning may quote an error of a provider, a hook or a step.
      return { ...event, message: "The run has a warning, which an admin can read." };
    default:
      return event;
  }
}

const NO_RESULT = "This call gave no result.";

/** A message without the text of any tool's error. */
export function safeHistory(message: Message): Message {
  const [heading] = message.content;
  if (message.role === "user" && heading?.type === "text" && heading.text.startsWith(FAILED_REPORT))
    return { role: "user", content: [heading, { type: "text", text: NO_RESULT }] };
  const content = message.content.map((part) =>
    part.type === "tool-result" && part.output.type.startsWith("error-")
      ? { ...part, output: { type: "error-text", value: NO_RESULT } }
      : part,
  );
  return { ...message, content } as Message;
}
