import type { CallResult } from "../context/results.ts";
import { givenBy } from "../context/results.ts";
import type { Failure } from "../journal/errors.ts";
import type { EventOf, JournalEvent, Request, RunStatus, StoredDecision } from "../journal/events.ts";
import type { Json } from "../journal/json.ts";
import type { Route } from "../journal/routing.ts";
import { addUsage, NO_USAGE, type Usage } from "../journal/usage.ts";
import type { ModelEvent } from "../model/client.ts";
import type { FinishReason, Reply, ReplyPart } from "../model/messages.ts";
import type { Breakdown } from "./gauge.ts";

interface Call {
  toolCallId: string;
  toolName: string;
}

type Payload =
  | ModelEvent
  | { type: "start" }
  | { type: "finish"; status: RunStatus; text: string; usage: Usage; error?: Failure }
  // As in the AI SDK, the "step" of these two is one request to a model.
  | { type: "start-step"; turn: number; context: Breakdown }
  | { type: "finish-step"; turn: number; finishReason: FinishReason; text: string; reasoning: string; route?: Route }
  | { type: "usage"; model: string; usage: Usage }
  | ({ type: "tool-call"; input: Json; providerExecuted?: boolean; isDirect?: true } & Call)
  | ({ type: "tool-start"; risk?: string } & Call)
  | ({ type: "tool-result"; output: Json | undefined; repeat?: true; providerExecuted?: boolean } & Call)
  | ({ type: "tool-error"; error: Failure } & Call)
  | { type: "file"; data: string; mediaType: string }
  | { type: "source"; url?: string; title?: string }
  // A workflow's steps, scopes, sleeps and child runs.
  | { type: "work-start"; kind: string; name?: string; until?: number }
  | { type: "work-end"; kind: string; name?: string; value?: unknown; error?: Failure }
  | { type: "request"; request: Request }
  | { type: "decision"; requestId: string; decision: StoredDecision }
  | { type: "notice"; text: string }
  // `before` is the tokens that the messages took.
  | { type: "compaction"; how: "clear" | "summary" | "drop"; before: number; summary?: string }
  // The reader fell behind, and this many events were dropped.
  | { type: "gap"; dropped: number };

/** An event that has yet to be given its run's id. */
export type LiveEvent = Payload & {
  /** Where in the run it happened, such as `"turn/2/call/0"`. */
  path: string;
  /** The path of the sub-agent or scope that it belongs to. Absent for the run's own. */
  scope?: string;
};

/** Something that happened in a run, for a user interface to show. More types may be added. */
export type RunEvent = LiveEvent & { runId: string };

/** What a user interface is told of one stored event. */
export function project(event: JournalEvent): LiveEvent[] {
  const place =
    "path" in event ? { path: event.path, scope: "scope" in event ? event.scope : undefined } : { path: "" };
  return payloadsOf(event).map((payload) => Object.assign(payload, place));
}

function payloadsOf(event: JournalEvent): Payload[] {
  switch (event.type) {
    case "run-started":
      return [{ type: "start" }];
    case "started": {
      const { kind, meta, until } = event;
      if (kind === "model")
        return [{ type: "start-step", turn: Number(meta?.turn), context: event.input as Breakdown }];
      if (kind === "compaction") return [{ type: "progress", phase: "summarising" }];
      if (kind === "before" || kind === "after" || kind === "check" || kind === "input") return [];
      if (kind === "call") return [{ type: "tool-start", ...callOf(event), risk: meta?.risk as string | undefined }];
      return [{ type: "work-start", kind, name: meta?.name as string | undefined, until }];
    }
    case "ended":
      return endOf(event);
    case "spent":
      return event.inherited ? [] : [{ type: "usage", model: event.model, usage: addUsage(NO_USAGE, event.usage) }];
    case "asked":
      return [{ type: "request", request: event.request }];
    case "decided":
      return [{ type: "decision", requestId: event.requestId, decision: event.decision }];
    default:
      return [];
  }
}

function endOf(event: EventOf<"ended">): Payload[] {
  const { kind, meta, value, error } = event;
  switch (kind) {
    case "model": {
      if (error) return [];
      const { content, finishReason, route } = value as Reply;
      const all = (type: string) =>
        content.map((part) => (part.type === type && "text" in part ? part.text : "")).join("");
      const finish = { turn: Number(meta?.turn), finishReason, text: all("text"), reasoning: all("reasoning") };
      return [...content.flatMap(partOf), { type: "finish-step", ...finish, ...(route && { route }) }];
    }
    case "call": {
      if (error) return [{ type: "tool-error", ...callOf(event), error }];
      const { output, shown, repeat } = value as CallResult;
      return [
        {
          type: "tool-result",
          ...callOf(event),
          output: givenBy({ output, shown }),
          repeat,
        },
      ];
    }
    case "direct":
      return [{ type: "tool-call", ...(value as Call & { input: Json }), isDirect: true }];
    case "input": {
      const { block } = Object(value);
      return block === undefined ? [] : [{ type: "warning", message: `A message was withheld. ${block}` }];
    }
    case "notice":
      return [{ type: "notice", text: String(value) }];
    case "rollback":
      return [{ type: "warning", message: `Undoing the completed steps: ${(value as Failure).message}` }];
    case "compaction":
      if (error) return [{ type: "warning", message: `No summary: ${error.message}` }];
      return [
        { type: "compaction", how: meta?.how as "clear", before: Number(meta?.before), summary: Object(value).summary },
      ];
    case "after":
      return error ? [{ type: "warning", message: `${meta?.name} failed after the run: ${error.message}` }] : [];
    case "before":
    case "check":
    case "mark":
      return [];
    default:
      return [{ type: "work-end", kind, name: meta?.name as string | undefined, value, error }];
  }
}

function partOf(part: ReplyPart): Payload[] {
  switch (part.type) {
    case "tool-call": {
      const { toolCallId, toolName, input, providerExecuted } = part;
      return [{ type: "tool-call", toolCallId, toolName, input, providerExecuted }];
    }
    case "tool-result": {
      const { toolCallId, toolName, output } = part;
      return [{ type: "tool-result", toolCallId, toolName, output: output.value as Json, providerExecuted: true }];
    }
    case "file":
      return [{ type: "file", data: part.data, mediaType: part.mediaType }];
    case "source":
      return [{ ...part }];
    default:
      return [];
  }
}

const callOf = ({ meta }: EventOf<"started" | "ended">): Call => ({
  toolCallId: String(meta?.id),
  toolName: String(meta?.tool),
});
