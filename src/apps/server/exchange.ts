// One run of a thread as Studio's chat shows it.

import { isOver, type RunHeader } from "../../core/journal/events.ts";
import type { RunSummary } from "../../core/journal/indexes.ts";
import type { Message } from "../../core/model/messages.ts";
import { Position } from "../../core/runtime/watch/position.ts";
import { messagesOf } from "../../core/thread/input.ts";
import { describeIncomplete } from "../../core/thread/outcome.ts";
import { type DisplayStatus, displayStatusOf } from "../../core/thread/status.ts";
import type { Run } from "../../index.ts";
import { isResumable } from "../../util/errors.ts";
import { describeCallProgress } from "../../util/format.ts";
import { asText } from "../../util/json.ts";
import { clip } from "../../util/text.ts";
import type { ServerEvent } from "./events.ts";
import { withoutContext } from "./protocols/run-messages.ts";
import { detailsIn, type RequestDetails } from "./request-details.ts";
import { eventsOfRun, stateOf } from "./request-state.ts";
import type { Session } from "./session.ts";

/** A call, and how far it has come. */
export interface CallItem {
  kind: "call";
  name: string;
  input: unknown;
  isNested: boolean;
  isInBackground?: boolean;
  progress?: string;
  result?: string;
  hasFailed?: boolean;
}

/** What the user or the agent has written, with the names of the files beside it. */
export type TextItem = { kind: "user" | "reply"; text: string; files?: string[] };

type Item = TextItem | CallItem | ({ kind: "request" } & RequestDetails);

/** What was said and done in one run. */
export interface Exchange extends Pick<Run, "id" | "signals" | "wakeAt"> {
  status: DisplayStatus;
  /** What has started it, if no user's message has. */
  origin?: string;
  items: (Item & { key: string })[];
  /** What it is doing now. */
  activity?: string;
  /** Why it has stopped, or has left work undone. */
  problem?: string;
  /** Whether it can continue from where it has stopped. */
  isResumable: boolean;
  /** Whether its message can be sent again, and whether with another text. */
  mayRegenerate: boolean;
  mayEdit: boolean;
  /** Whether it will stay as it is, unless it is resumed. */
  isFinal: boolean;
}

/** The characters that are shown of a call's result. */
const MAX_RESULT = 20_000;

const ACTIONS = {
  escalate: "The agent has asked for an operator",
  "take-over": "An operator has taken over",
  post: "An operator",
  "hand-back": "An operator has handed back to the agent",
};

/** A run that the caller may read, as it stands. */
export async function exchangeOf(session: Session, summary: RunSummary, signal: AbortSignal): Promise<Exchange> {
  const { id } = summary;
  // Read first, so that the events are no older than the status.
  const [run, status] = [await session.run(id), await displayStatusOf(session.store, summary)];
  const stored = await eventsOfRun(session.store, id);
  const header = stored[0] as RunHeader;
  const transcript = new Transcript(header);
  for await (const batch of session.events(id, {
    position: new Position(id),
    isSnapshot: true,
    isInThread: true,
    signal,
  }))
    for (const { event } of batch) transcript.apply(event);

  const items = new Map<string, Item>();
  for (const [key, item] of transcript.items) {
    const details = item.kind === "request" ? await detailsIn(session, summary, stored, key) : undefined;
    if (item.kind !== "request") items.set(key, item);
    if (!details) continue;
    items.set(key, { kind: "request", ...details });
    const { request, decision } = details;
    const call = items.get(request.toolCallId ?? "");
    if (call?.kind === "call" && request.kind === "approval" && decision?.input) call.input = decision.input;
    if (request.kind === "question" && decision?.answer !== undefined && !decision.expired)
      items.set(`${key} answer`, { kind: "user", text: answerText(decision.answer) });
  }
  for (const event of stored) {
    if (event.type !== "settled" || !event.decision.happened) continue;
    const call = items.get(stateOf(stored, event.requestId)?.request.toolCallId ?? "");
    if (call?.kind === "call")
      Object.assign(call, { hasFailed: false, result: "It was later confirmed to have happened." });
  }
  const isWorking = status === "running" && !transcript.hasLeftThread;
  return {
    ...{ id, status, signals: run.signals, wakeAt: run.wakeAt, origin: transcript.origin },
    items: [...items].map(([key, item]) => ({ key, ...item })),
    activity: isWorking ? transcript.activity : undefined,
    problem: problemOf(run),
    isResumable: run.status !== "cancelled" && run.error !== undefined && isResumable(run.error),
    mayRegenerate: isUsersMessage(header) && !header.screened?.some(({ block }) => block !== undefined),
    mayEdit: isUsersMessage(header) && (header.kind === "agent" || typeof header.input === "string"),
    isFinal: isOver(summary.status) && [...items.values()].every((item) => item.kind !== "request" || item.isFinal),
  };
}

/** Whether one message of a user has started a run. */
export const isUsersMessage = ({ kind, input, reportFor, schedule }: RunHeader): boolean =>
  !reportFor && !schedule && (kind === "workflow" || (kind === "agent" && messagesOf(input).length === 1));

const answerText = (answer: unknown) => (typeof answer === "boolean" ? (answer ? "Yes" : "No") : asText(answer));

function problemOf({ status, error, outcome, stopReason }: Run): string | undefined {
  if (error) return error.message;
  if (status === "cancelled") return "It was stopped.";
  // The calls and the takeover are shown themselves.
  const isShown = ["denied", "tool-failed", "withdrawn", "taken-over"].includes(String(stopReason));
  return outcome === "incomplete" && !isShown ? describeIncomplete("The reply", stopReason) : undefined;
}

function originOf({ operator, reportFor, schedule }: Extract<ServerEvent, { type: "input" }>): string | undefined {
  if (operator) return `${ACTIONS[operator.action]}${operator.by ? ` (${operator.by})` : ""}`;
  if (reportFor) return "From the background";
  return schedule && (schedule.setBy ? "Reminder" : "Started by a schedule");
}

/** A text file is stored as a text part that names it. */
function itemOf({ role, content }: Message): TextItem {
  const texts = content.flatMap((part) => (part.type === "text" && !("file" in part) ? withoutContext(part.text) : []));
  const files = content.flatMap((part) => (part.type === "file" ? part : ("file" in part && part.file) || []));
  return {
    kind: role === "user" ? "user" : "reply",
    text: texts.join("\n"),
    files: files.map(({ filename, mediaType }) => filename ?? mediaType),
  };
}

/** Builds up a run's items from its events. */
class Transcript {
  readonly items = new Map<string, TextItem | CallItem | { kind: "request" }>();
  activity = "Starting";
  origin: string | undefined;
  /** Later runs have the thread, and only its background calls continue. */
  hasLeftThread = false;
  readonly #header: RunHeader;
  #hasInput = false;
  #lastReply = "";

  constructor(header: RunHeader) {
    this.#header = header;
  }

  apply(event: ServerEvent): void {
    const { items } = this;
    const update = (id: string, changes: Partial<CallItem>) => Object.assign(items.get(id) ?? {}, changes);
    switch (event.type) {
      case "input":
        if (this.#hasInput) items.set(`input ${items.size}`, { kind: "user", text: event.text });
        else this.#begin(originOf(event));
        break;
      case "background":
        this.hasLeftThread = true;
        this.#answerWith(event.answer?.text);
        break;
      case "start":
      case "start-step":
        this.activity = "Thinking";
        break;
      case "progress":
        this.activity = `${event.phase}${event.total ? ` ${Math.round((100 * (event.done ?? 0)) / event.total)}%` : ""}`;
        break;
      case "retry":
        items.delete(event.path);
        break;
      case "text-delta": {
        if (event.scope !== undefined) break;
        const earlier = items.get(event.path);
        this.#lastReply = `${earlier?.kind === "reply" ? earlier.text : ""}${event.text}`;
        items.set(event.path, { kind: "reply", text: this.#lastReply });
        this.activity = "Writing";
        break;
      }
      case "tool-call": {
        const { toolCallId, toolName: name, input, scope } = event;
        items.set(toolCallId, { kind: "call", name, input, isNested: scope !== undefined });
        this.activity = "Working";
        break;
      }
      case "tool-start":
        update(event.toolCallId, { result: undefined, hasFailed: undefined });
        this.activity = "Working";
        break;
      case "tool-progress":
        if (event.toolCallId) update(event.toolCallId, { progress: describeCallProgress(event) });
        else this.activity = describeCallProgress(event) || this.activity;
        break;
      case "tool-background":
        update(event.toolCallId, { isInBackground: true });
        break;
      case "tool-result":
        update(event.toolCallId, { result: clip(asText(event.output), MAX_RESULT) });
        break;
      case "tool-error":
        update(event.toolCallId, { result: event.error.message, hasFailed: true });
        break;
      case "request":
        items.set(event.request.id, { kind: "request" });
        break;
      case "finish":
        // A run that has left its thread ends with the text of its last report, which is shown by itself.
        if (event.status === "done" && !this.hasLeftThread) this.#answerWith(event.text);
        for (const item of event.status === "paused" ? [] : items.values())
          if (item.kind === "call" && item.result === undefined)
            Object.assign(item, { result: "The run ended before this call did.", hasFailed: true });
        break;
    }
  }

  #begin(origin: string | undefined): void {
    [this.origin, this.#hasInput] = [origin, true];
    const { kind, input } = this.#header;
    const messages = origin ? [] : messagesOf(kind === "workflow" && input !== undefined ? asText(input) : input);
    for (const item of messages.filter(({ role }) => role !== "tool").map(itemOf))
      if (item.text || item.files?.length) this.items.set(`input ${this.items.size}`, item);
  }

  #answerWith(text: string | undefined): void {
    if (text && text !== this.#lastReply) this.items.set("answer", { kind: "reply", text });
  }
}
