// A run as spans. The status and the duration of each step are worked out here, for every reader.

import type { Failure } from "../../util/errors.ts";
import { asText } from "../../util/json.ts";
import { stepInDoubt } from "../engine/in-doubt.ts";
import { isStubbedWrite, type JournalEvent, type StoredDecision } from "../journal/events.ts";
import { RunState } from "../journal/state.ts";
import { addUsage, NO_USAGE, type Usage } from "../journal/usage.ts";
import { textOf } from "../model/messages.ts";
import { isIncomplete } from "./outcome.ts";
import { type Ended, isInternal, type Started, type StepKind, type ThreadRecord } from "./records.ts";
import { resultValue } from "./results.ts";
import type { Breakdown } from "./values.ts";

/** Where a span stands. A `"cancelled"` one was cut short, and one that is `"in-doubt"` is a write that may have happened. */
export type SpanStatus =
  "running" | "waiting" | "done" | "incomplete" | "failed" | "denied" | "expired" | "cancelled" | "in-doubt";

/** A period of time in a run: a request to a model, a call, a step, a scope, a sleep, or a wait for a person or a signal. */
export interface Span {
  path: string;
  /** The path of the span that it is inside of. Absent at the top of the run. */
  scope?: string;
  kind: StepKind | "request";
  name: string;
  /** For a call or a child run that is an agent or a workflow: which of the two, and its name. */
  child?: { kind: "agent" | "workflow"; name: string };
  status: SpanStatus;
  /** Of a step that was tried several times: the start of its latest attempt. */
  start: number;
  end?: number;
  /** In milliseconds, once it is over, unless it never started. That of work leaves out the time for which its run was not being executed. */
  duration?: number;
  /** Set if it was tried more than once. */
  attempts?: number;
  /** The position in the journal of the event that ended it. */
  endedBy?: number;
  /** A fork has copied it from another run, and has not done it again. */
  isCopied?: true;
  /** It is a write that a fork or an eval has held back. Its result is a recorded one. */
  isStubbed?: true;
  toolCallId?: string;
  model?: string;
  usage?: Usage;
  context?: Breakdown;
  finishReason?: string;
  input?: unknown;
  output?: unknown;
  error?: Failure;
}

const isWait = ({ kind }: Span) => kind === "request" || kind === "sleep" || kind === "signal";
const REOPENED = { status: "running", end: undefined, endedBy: undefined, duration: undefined, error: undefined };

/** Builds the spans of a run from its records. */
export class SpanFold {
  /** For how many milliseconds the run has been executed. */
  duration = 0;
  readonly #spans = new Map<string, Span>();
  readonly #open = new Set<Span>();
  /** The run's `duration` when each span began. */
  readonly #began = new Map<Span, number>();
  readonly #writes = new Set<Span>();
  /** What the run's latest end has cut short. */
  #cut: Span[] = [];
  readonly #state = new RunState("");
  #isCopying = false;
  /** The time up to which `duration` has been counted. */
  #at = 0;

  constructor(records: readonly ThreadRecord[], events: readonly JournalEvent[]) {
    const state = this.#state;
    for (const [position, record] of records.entries()) {
      const event = events[position] as JournalEvent;
      // After a crash, the time since the last event was not work. Nor is it before an event that others add.
      const isAfterCrash = event.type === "run-started" || (event.type === "run-ended" && event.wasInterrupted);
      const isWork = state.status === "running" && !isAfterCrash;
      if (isWork && !FROM_OUTSIDE.includes(record.type)) this.duration += Math.max(0, record.at - this.#at);
      if (!isWork || !FROM_OUTSIDE.includes(record.type)) this.#at = record.at;
      const hadFailed = state.status === "failed";
      state.apply(event);
      this.#apply(record, position, hadFailed);
    }
    if (state.status !== "running") for (const span of this.#open) span.status = "waiting";
  }

  /** In the order in which they began. Internal steps are left out unless they have failed. */
  get spans(): Span[] {
    return [...this.#spans.values()].filter((span) => span.error || !isInternal(span));
  }

  #apply(record: ThreadRecord, position: number, hadFailed: boolean): void {
    const span = "path" in record ? this.#spans.get(record.path) : undefined;
    const ending = { end: record.at, endedBy: position };
    switch (record.type) {
      case "run-created":
        this.#isCopying = record.fork !== undefined;
        break;
      case "run-started":
        this.#isCopying = false;
        if (hadFailed) this.#reopenAfterFailure();
        break;
      case "started":
        this.#start(span, record);
        break;
      case "ended":
        this.#close(span ?? this.#add(spanOf(record)), statusOf(record), record.at, { ...ending, ...outputOf(record) });
        break;
      case "spent":
        if (span) span.model = record.model;
        if (span) span.usage = record.inherited ? undefined : addUsage(span.usage ?? NO_USAGE, record.usage);
        break;
      case "asked": {
        const { path, scope, request, at: start } = record;
        const { question: name, input } = request;
        if (request.kind !== "signal")
          this.#add({ path, scope, kind: "request", name, status: "waiting", start, input });
        break;
      }
      case "decided":
      case "settled":
        if (span?.kind === "request")
          this.#close(span, verdictOf(record.decision), record.at, {
            ...ending,
            output: describeDecision(record.decision),
          });
        if (record.decision.happened !== undefined) this.#settle(stepInDoubt(record.path), record.decision.happened);
        break;
      case "withdrawn":
        if (span) this.#close(span, "cancelled", record.at, { ...ending, output: "withdrawn" });
        break;
      case "run-ended":
        this.#cut = [...this.#open];
        // A failed run can be resumed, so its spans have not ended for good.
        for (const each of this.#cut)
          this.#close(
            each,
            this.#writes.has(each) ? "in-doubt" : "cancelled",
            record.at,
            record.status === "cancelled" ? ending : {},
          );
        break;
    }
  }

  #add(span: Span): Span {
    const replaced = this.#spans.get(span.path);
    if (replaced) this.#open.delete(replaced);
    this.#spans.set(span.path, span);
    this.#open.add(span);
    return span;
  }

  #start(known: Span | undefined, record: Started): void {
    const span = known ?? this.#add(spanOf(record));
    this.#reopen(Object.assign(span, inputOf(record)));
    if (isStubbedWrite(record)) span.isStubbed = true;
    if (record.effect === "write") this.#writes.add(span);
    // A scope is entered again, whereas a step is tried again.
    if (known && !record.effect) return;
    if (known) Object.assign(span, { start: record.at, attempts: (span.attempts ?? 1) + 1 });
    this.#began.set(span, this.duration);
  }

  #settle(path: string, hasHappened: boolean): void {
    const span = this.#spans.get(path);
    if (span?.status === "in-doubt") span.status = hasHappened ? "done" : span.error ? "failed" : "cancelled";
  }

  #reopen(span: Span): void {
    this.#open.add(Object.assign(span, REOPENED, isWait(span) && { status: "waiting" }));
  }

  /** Resuming continues with what was cut short, and with the steps whose failures the run has forgotten. */
  #reopenAfterFailure(): void {
    for (const span of this.#spans.values()) {
      const step = this.#state.steps.get(span.path);
      if (step && !step.outcome && (span.error || this.#cut.includes(span))) this.#reopen(span);
    }
  }

  #close(span: Span, status: SpanStatus, at: number, fields: Partial<Span>): void {
    const began = this.#began.get(span);
    const duration = isWait(span) ? at - span.start : began === undefined ? undefined : this.duration - began;
    Object.assign(span, { error: undefined }, fields, { status }, this.#isCopying ? { isCopied: true } : { duration });
    this.#open.delete(span);
  }
}

/** The events that a process other than the run's worker may add. */
const FROM_OUTSIDE: readonly string[] = [
  "cancel-requested",
  "call-cancelled",
  "taken-over",
  "steered",
  "approved",
  "revoked",
  "decided",
  "settled",
  "spent",
];

function statusOf(record: Ended): SpanStatus {
  const { error } = record;
  if (error?.unsure) return "in-doubt";
  if (error) return (["denied", "cancelled", "incomplete"] as const).find((code) => code === error.code) ?? "failed";
  return (record.kind === "agent" || record.kind === "workflow") && isIncomplete(record.value) ? "incomplete" : "done";
}

const verdictOf = ({ approve, expired }: StoredDecision): SpanStatus =>
  expired ? "expired" : approve === false ? "denied" : "done";

function spanOf(record: Started | Ended): Span {
  const { path, scope, kind, at: start } = record;
  const span: Span = { path, scope, kind, name: path.slice(scope ? scope.length + 1 : 0), status: "running", start };
  switch (record.kind) {
    case "model":
      return { ...span, name: `turn ${record.meta.turn}` };
    case "signal":
      return { ...span, input: record.meta.name };
    case "compaction":
      return { ...span, name: `compaction (${record.meta.how})` };
    case "agent":
    case "workflow":
      return { ...span, child: { kind: record.kind, name: record.meta.name } };
    case "call": {
      const { id, tool, runs, name = tool } = record.meta;
      return {
        ...span,
        name: tool,
        child: runs && { kind: runs, name },
        toolCallId: id,
        input: record.call?.part.input,
      };
    }
    default:
      return span;
  }
}

function inputOf(record: Started): Partial<Span> {
  if (record.kind === "model") return { context: record.input };
  return record.kind === "compaction" || record.input === undefined ? {} : { input: record.input };
}

function outputOf(record: Ended): Partial<Span> {
  if (record.error) return { error: record.error };
  switch (record.kind) {
    case "model":
      return { output: textOf(record.value.content), finishReason: record.value.finishReason };
    case "call":
      return { output: resultValue(record.value) };
    case "compaction":
      return { output: record.value.summary };
    case "agent":
    case "workflow":
      return { output: record.value.output ?? record.value.text };
    default:
      return { output: record.value };
  }
}

/** What a person made of a request, in words. */
export function describeDecision(decision: StoredDecision): string {
  const { approve, input, happened, answer, limits, reason, note, approvedBy, by, expired } = decision;
  const who = approvedBy?.join(" and ") ?? by;
  let what = approve ? `approved${input === undefined ? "" : ` as ${asText(input)}`}` : "denied";
  if (decision.always) what = "approved for the rest of the thread";
  if (happened !== undefined) what = happened ? "happened" : "did not happen";
  if (answer !== undefined) what = `answered ${asText(answer)}`;
  if (limits) what = `raised to ${asText(limits)}`;
  return `${what}${expired ? " on expiry" : ""}${who ? ` by ${who}` : ""}${reason ? `: ${reason}` : ""}${note ? ` (note: ${note})` : ""}`;
}
