import type { Breakdown } from "../agent/gauge.ts";
import { messagesOf } from "../context/import.ts";
import type { CallResult } from "../context/results.ts";
import { givenBy } from "../context/results.ts";
import type { Failure } from "../journal/errors.ts";
import type { EventOf, JournalEvent, StoredDecision } from "../journal/events.ts";
import { asText, type Json } from "../journal/json.ts";
import { addUsage, NO_USAGE, type Usage } from "../journal/usage.ts";
import { callsOf, type Reply, type ToolCallPart, textOf } from "../model/messages.ts";

/** A stretch of time in a run: a request to a model, a call, a step, a scope, a sleep or a wait for a person. */
export interface Span {
  path: string;
  /** The path of the span that it is inside of. Absent at the top of the run. */
  scope?: string;
  /** Such as `"model"`, `"compaction"`, `"call"`, `"step"`, `"agent"`, `"workflow"`, `"scope"`, `"sleep"` or `"request"`. */
  kind: string;
  name: string;
  /** For a call that is a sub-agent or a workflow: which of the two, and its name. */
  child?: { kind: string; name: string };
  start: number;
  end?: number;
  /** The position in the journal of the event that ended it. */
  endedBy?: number;
  toolCallId?: string;
  model?: string;
  usage?: Usage;
  context?: Breakdown;
  finishReason?: string;
  input?: unknown;
  output?: unknown;
  error?: Failure;
}

/** Steps that are bookkeeping, and worth showing only if they fail. */
const QUIET = /^(mark|notice|rollback|direct|before|after|check|input)$/;

/** What a user said, as text. */
export const wordsOf = (input: Json | undefined, kind = "agent"): string =>
  kind === "workflow"
    ? asText(input)
    : messagesOf(input)
        .map(({ content }) => textOf(content))
        .join("\n");

/** A run's spans, in the order in which they began. */
export function spansOf(events: readonly JournalEvent[]): Span[] {
  const spans = new Map<string, Span>();
  const inputs = new Map<unknown, unknown>();
  function open({ path, scope, kind, meta, at }: EventOf<"started" | "ended">): Span {
    const key = path.slice(scope ? scope.length + 1 : 0);
    const name =
      kind === "model"
        ? `turn ${meta?.turn}`
        : kind === "compaction"
          ? `compaction (${meta?.how})`
          : String(meta?.tool ?? key);
    const child =
      meta?.name && /^(call|agent|workflow)$/.test(kind)
        ? { kind: String(meta.runs ?? kind), name: String(meta.name) }
        : undefined;
    const span = {
      path,
      scope,
      kind,
      name,
      child,
      start: at,
      toolCallId: meta?.id as string | undefined,
      input: inputs.get(meta?.id),
    };
    return spans.get(path) ?? (spans.set(path, span).get(path) as Span);
  }

  for (const [position, event] of events.entries()) {
    const span = "path" in event ? spans.get(event.path) : undefined;
    const ending = { end: event.at, endedBy: position };
    if (event.type === "started") {
      const given =
        event.kind === "model"
          ? { context: event.input }
          : event.kind === "compaction" || event.input === undefined
            ? {}
            : { input: event.input };
      Object.assign(open(event), given, { end: undefined, endedBy: undefined, error: undefined });
    } else if (event.type === "ended") {
      const { kind, value, error } = event;
      const calls = error
        ? []
        : kind === "model"
          ? callsOf((value as Reply).content)
          : kind === "direct"
            ? [value as ToolCallPart]
            : [];
      for (const { toolCallId, input } of calls) inputs.set(toolCallId, input);
      Object.assign(open(event), ending, error ? { error } : outputOf(kind, value));
    } else if (event.type === "spent" && span) {
      Object.assign(span, {
        model: event.model,
        usage: event.inherited ? undefined : addUsage(span.usage ?? NO_USAGE, event.usage),
      });
    } else if (event.type === "asked") {
      const { path, scope, request, at: start } = event;
      spans.set(path, { path, scope, kind: "request", name: request.question, start, input: request.input });
    } else if (event.type === "decided" || event.type === "withdrawn") {
      Object.assign(span ?? {}, ending, {
        output: event.type === "decided" ? describeDecision(event.decision) : "withdrawn",
      });
    } else if (event.type === "run-ended" && event.status === "cancelled") {
      for (const each of spans.values()) if (each.end === undefined) Object.assign(each, ending);
    }
  }
  return [...spans.values()].filter(({ kind, error }) => error || !QUIET.test(kind));
}

function outputOf(kind: string, value: unknown): Partial<Span> {
  if (kind === "model")
    return { output: textOf((value as Reply).content), finishReason: (value as Reply).finishReason };
  if (kind === "call") return { output: givenBy(value as CallResult) };
  if (kind === "compaction") return { output: Object(value).summary };
  return { output: kind === "agent" || kind === "workflow" ? (Object(value).output ?? Object(value).text) : value };
}

/** What a person made of a request, in words. */
export function describeDecision({
  approve,
  input,
  happened,
  answer,
  limits,
  reason,
  by,
  expired,
}: StoredDecision): string {
  let what = approve ? `approved${input === undefined ? "" : ` as ${asText(input)}`}` : "denied";
  if (happened !== undefined) what = happened ? "happened" : "did not happen";
  if (answer !== undefined) what = `answered ${asText(answer)}`;
  if (limits) what = `raised to ${asText(limits)}`;
  return `${what}${expired ? " on expiry" : ""}${by ? ` by ${by}` : ""}${reason ? `: ${reason}` : ""}`;
}
