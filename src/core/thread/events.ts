import type { Failure } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import type { JournalEvent, Request, RunStatus, StoredDecision } from "../journal/events.ts";
import type { Usage } from "../journal/usage.ts";
import { addUsage, NO_USAGE } from "../journal/usage.ts";
import type { ModelEvent } from "../model/client.ts";
import type { FinishReason, ReplyPart, Route } from "../model/messages.ts";
import { textOf } from "../model/messages.ts";
import type { Progress } from "../tool/tool.ts";
import type { Ended, Started, ThreadRecord } from "./records.ts";
import { asRecord, isInternal } from "./records.ts";
import { resultValue } from "./results.ts";
import type { Breakdown, CallMeta, WaitsFor } from "./values.ts";

/** The call that an event is about. */
export interface CallId {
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
  | ({ type: "tool-call"; input: Json; providerExecuted?: boolean; isDirect?: true } & CallId)
  | ({ type: "tool-start"; risk?: string; grantId?: string } & CallId)
  // It is not stored. A workflow's has no call.
  | ({ type: "tool-progress" } & Progress & Partial<CallId>)
  // The call continues, and the model has got a receipt. Its `tool-result` or `tool-error` comes later.
  | { type: "tool-background"; toolCallId: string; waitsFor: WaitsFor }
  | ({ type: "tool-result"; output: Json | undefined; repeat?: true; providerExecuted?: boolean } & CallId)
  | ({ type: "tool-error"; error: Failure } & CallId)
  | { type: "file"; data: string; mediaType: string }
  | { type: "source"; url?: string; title?: string }
  // A workflow's steps, scopes, sleeps, waits for signals and child runs.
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
  return payloadsOf(asRecord(event)).map((payload) => Object.assign(payload, place));
}

function payloadsOf(record: ThreadRecord): Payload[] {
  switch (record.type) {
    case "run-started":
      return [{ type: "start" }];
    case "started":
      if (record.kind === "model") return [{ type: "start-step", turn: record.meta.turn, context: record.input }];
      if (record.kind === "compaction") return [{ type: "progress", phase: "summarising" }];
      if (record.kind === "call") {
        const { risk, grantId } = record.meta;
        return [{ type: "tool-start", ...callOf(record.meta), risk, ...(grantId && { grantId }) }];
      }
      if (isInternal(record)) return [];
      return [{ type: "work-start", kind: record.kind, name: nameOf(record), until: record.until }];
    case "ended":
      return endOf(record);
    case "abandoned":
      return record.failure
        ? [{ type: "warning", message: `It failed, and will be tried again: ${record.failure.message}` }]
        : [];
    case "spent":
      return record.inherited ? [] : [{ type: "usage", model: record.model, usage: addUsage(NO_USAGE, record.usage) }];
    case "asked":
      return record.request.kind === "signal" ? [] : [{ type: "request", request: record.request }];
    case "decided":
      return record.isSignal ? [] : [{ type: "decision", requestId: record.requestId, decision: record.decision }];
    default:
      return [];
  }
}

function endOf(record: Ended): Payload[] {
  const warning = (message: string): Payload[] => [{ type: "warning", message }];
  switch (record.kind) {
    case "model": {
      if (record.error) return [];
      const { content, finishReason, route } = record.value;
      const reasoning = content.map((part) => (part.type === "reasoning" ? part.text : "")).join("");
      const finish = { turn: record.meta.turn, finishReason, text: textOf(content), reasoning };
      return [...content.flatMap(partOf), { type: "finish-step", ...finish, ...(route && { route }) }];
    }
    case "call":
      if (record.error) return [{ type: "tool-error", ...callOf(record.meta), error: record.error }];
      return [
        { type: "tool-result", ...callOf(record.meta), output: resultValue(record.value), repeat: record.value.repeat },
      ];
    case "receipt":
      return record.error
        ? []
        : [{ type: "tool-background", toolCallId: record.value.id, waitsFor: record.value.waitsFor }];
    case "direct":
      return record.error ? [] : [{ ...record.value, isDirect: true }];
    case "input":
      return record.value?.block === undefined ? [] : warning(`A message was withheld. ${record.value.block}`);
    case "notice":
      return [{ type: "notice", text: String(record.value) }];
    case "rejection":
      return warning(String(record.error?.message));
    case "rollback":
      return warning(`Undoing the completed steps: ${record.value?.message}`);
    case "compaction":
      if (record.error) return warning(`No summary: ${record.error.message}`);
      return [{ type: "compaction", how: record.meta.how, before: record.meta.before, summary: record.value.summary }];
    case "after":
      return record.error ? warning(`${record.meta.name} failed after the run: ${record.error.message}`) : [];
    default:
      if (isInternal(record)) return [];
      return [{ type: "work-end", kind: record.kind, name: nameOf(record), value: record.value, error: record.error }];
  }
}

const nameOf = ({ meta }: Started | Ended) => (meta && "name" in meta ? meta.name : undefined);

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

const callOf = ({ id, tool }: CallMeta): CallId => ({ toolCallId: id, toolName: tool });
