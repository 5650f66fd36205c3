import type { Request } from "../../../index.ts";
import { describeCallProgress } from "../../../util/format.ts";
import type { ServerEvent } from "../../client/index.ts";
import { displayText, humanize } from "../format.ts";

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

type Item = { kind: "user" | "reply"; text: string } | CallItem | { kind: "request"; request: Request };

const ACTIONS = {
  escalate: "The agent has asked for an operator",
  "take-over": "An operator has taken over",
  post: "An operator",
  "hand-back": "An operator has handed back to the agent",
};

function originOf({ operator, reportFor, schedule }: Extract<ServerEvent, { type: "input" }>): string | undefined {
  if (operator) return `${ACTIONS[operator.action]}${operator.by ? ` (${operator.by})` : ""}`;
  if (reportFor) return "From the background";
  return schedule?.setBy ? "Reminder" : undefined;
}

/** One run of a chat, as its events have built it up. */
export class Transcript {
  readonly items = new Map<string, Item>();
  activity: string | undefined = "Starting";
  problem: string | undefined;
  /** What has started it, if no user's message has. */
  origin: string | undefined;
  hasStarted = false;
  /** Later runs have the thread, and only its background calls go on. */
  hasLeftThread = false;
  isOver = false;
  #lastReply = "";

  get #requests(): Request[] {
    return [...this.items.values()].flatMap((item) => (item.kind === "request" ? item.request : []));
  }

  get #calls(): CallItem[] {
    return [...this.items.values()].filter((item) => item.kind === "call");
  }

  apply(event: ServerEvent): void {
    const { items } = this;
    const isOwn = event.scope === undefined;
    const update = (id: string, changes: Partial<CallItem>) => Object.assign(items.get(id) ?? {}, changes);
    switch (event.type) {
      case "input":
        if (originOf(event)) this.origin = originOf(event);
        else if (event.text) items.set(`input ${items.size}`, { kind: "user", text: event.text });
        break;
      case "background":
        this.hasLeftThread = true;
        this.#answerWith(event.answer?.text);
        break;
      case "start":
        [this.activity, this.problem, this.hasStarted, this.isOver] = ["Thinking", undefined, true, false];
        break;
      case "start-step":
        this.activity = "Thinking";
        break;
      case "progress":
        this.activity = event.total
          ? `${humanize(event.phase)} ${Math.round((100 * (event.done ?? 0)) / event.total)}%`
          : humanize(event.phase);
        break;
      case "retry":
        items.delete(event.path);
        break;
      case "text-delta": {
        if (!isOwn) break;
        const earlier = items.get(event.path);
        this.#lastReply = `${earlier?.kind === "reply" ? earlier.text : ""}${event.text}`;
        items.set(event.path, { kind: "reply", text: this.#lastReply });
        this.activity = "Writing";
        break;
      }
      case "tool-call":
        items.set(event.toolCallId, { kind: "call", name: event.toolName, input: event.input, isNested: !isOwn });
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
        update(event.toolCallId, { result: displayText(event.output, 2) });
        break;
      case "tool-error":
        update(event.toolCallId, { result: event.error.message, hasFailed: true });
        // The call may have been withdrawn.
        for (const { id, toolCallId, kind } of this.#requests)
          if (toolCallId === event.toolCallId && kind !== "in_doubt") items.delete(id);
        break;
      case "request":
        items.set(event.request.id, { kind: "request", request: event.request });
        break;
      case "decision":
        items.delete(event.requestId);
        break;
      case "finish":
        this.#finish(event);
        break;
    }
    if (this.hasLeftThread) this.activity = undefined;
  }

  #answerWith(text: string | undefined): void {
    if (text && text !== this.#lastReply) this.items.set("answer", { kind: "reply", text });
  }

  #finish({ status, text, error }: Extract<ServerEvent, { type: "finish" }>): void {
    this.activity = undefined;
    this.problem = error?.message ?? (status === "cancelled" ? "It was stopped." : undefined);
    // A run that has left its thread ends with the text of its last report, which is shown by itself.
    if (status === "done" && !this.hasLeftThread) this.#answerWith(text);
    if (status === "paused") return;
    this.isOver = true;
    for (const { id } of this.#requests) this.items.delete(id);
    for (const call of status === "cancelled" ? this.#calls : [])
      if (call.result === undefined) Object.assign(call, { result: "It was stopped.", hasFailed: true });
  }
}
