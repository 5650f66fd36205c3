// A run as an exact replay needs it: each step by its path. `RecordedResults` finds outcomes by their arguments instead.

import type { Outcome } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { isBackoffOf } from "../engine/retries.ts";
import type { Effect, JournalEvent, Label, Request, SignalWait } from "../journal/events.ts";
import { isOfCall } from "../journal/events.ts";
import type { StepKind, ThreadRecord } from "./records.ts";
import { isRepair, toolNameOf } from "./records.ts";
import type { SentRequest } from "./values.ts";
import type { RunView } from "./view.ts";

/** Something that a run got from outside: the outcome of a step, a decision, or the end of a sleep. */
export interface RecordedStep {
  path: string;
  kind: StepKind | "request";
  /** The tool, of a call. */
  tool?: string;
  input?: Json;
  /** Absent if it never started, or was stubbed. */
  effect?: Effect;
  /** The hash of its `once` key. Recordings of format version 1 have none. */
  onceKey?: string;
  /** What a person was asked, or which signal was waited for. */
  request?: Request | SignalWait;
  /** For a request to a model: what the transcript gave, and what middleware first made of it. */
  beforeMiddleware?: SentRequest;
  afterMiddleware?: SentRequest;
  /** What was journaled while the step ran. */
  during: ThreadRecord[];
  /** What came from outside before its outcome or in place of one, such as pauses, and messages that the run took in right after it. */
  around: ThreadRecord[];
  /** It was waiting when the run was moved to the background. */
  isMoved?: boolean;
  /** Absent if the recording ends without one. */
  outcome?: Outcome;
  at: number;
}

/** All that a run got from outside. */
export interface RecordedSteps {
  byPath: Map<string, RecordedStep>;
  /** By the path of each call that ran under a grant, the id of that grant. */
  grants: Map<string, string>;
  /** The steps that have an outcome, in the order of their outcomes. */
  order: RecordedStep[];
  memos: Map<string, Outcome>;
  /** Messages that came before any outcome. */
  firstMessages: ThreadRecord[];
  /** The events with which the run was moved to the background while it was paused, if it was. */
  move: ThreadRecord[];
  /** By scope, the name of its agent's model and the provider that answered for it. */
  models: Map<string | undefined, { name: string; origin?: string; window?: number }>;
}

/** Sorts a run's records into steps. `requests` is a `RequestLog` that has seen the thread's earlier runs. Those before the position `from` are left out. */
export function recordedSteps(
  { records, events }: RunView,
  requests: { apply(event: JournalEvent): SentRequest | undefined },
  from = 0,
): RecordedSteps {
  const all: RecordedSteps = {
    grants: new Map(),
    byPath: new Map(),
    order: [],
    memos: new Map(),
    firstMessages: [],
    move: [],
    models: new Map(),
  };
  const { byPath, memos, models } = all;
  const settled = new Set<RecordedStep>();
  let last: RecordedStep | undefined;
  const pauses: ThreadRecord[] = [];
  const steers: ThreadRecord[] = [];
  const windows = new Map<string | undefined, number | undefined>();

  function open(fields: Omit<RecordedStep, "during" | "around">): RecordedStep {
    const earlier = byPath.get(fields.path);
    // Of a step that was tried again after it failed, only the last outcome counts.
    if (earlier) settled.delete(earlier);
    const step = { ...fields, during: earlier?.during ?? [], around: earlier?.around ?? [] };
    byPath.set(step.path, step);
    return step;
  }

  function settle(step: RecordedStep, outcome: Outcome, at: number): void {
    last = Object.assign(step, { outcome, at, around: [...step.around, ...pauses.splice(0)] });
    settled.add(step);
  }

  // A question that a step asks while it runs is part of that step.
  const askerOf = (path: string) => byPath.get(/^(.*)\/(?:ask|doubt)\/[^/]+$/.exec(path)?.[1] ?? "");

  for (const [position, record] of records.entries()) {
    const request = requests.apply(events[position] as JournalEvent);
    const step = "path" in record ? byPath.get(record.path) : undefined;
    const { at } = record;
    if (record.type === "noted" && record.kind === "setup") windows.set(record.scope, record.value.window);
    if (position < from) continue;
    switch (record.type) {
      case "started": {
        const { path, kind, scope, claim, claimed: onceKey = claim?.key } = record;
        const effect = (record as Label).meta?.feigned ? undefined : record.effect;
        if (record.kind === "call" && record.meta.grantId) all.grants.set(path, record.meta.grantId);
        // A replay serves a step's last outcome at once, and so has no backoff.
        if (record.effect || (kind === "sleep" && !isBackoffOf(path, byPath)))
          open({
            path,
            kind,
            input: record.input as Json,
            effect,
            onceKey,
            at,
            tool: toolNameOf(record),
            beforeMiddleware: request,
          });
        if (kind === "model" && !models.has(scope))
          models.set(scope, { name: request?.model ?? "", window: windows.get(scope) });
        break;
      }
      case "ended": {
        const { path, kind, value, error } = record;
        const outcome = error ? { error } : { value };
        // A step that got an earlier one's result by its `once` key has never started.
        const isKeyed = record.kind === "call" && (record.value?.repeat || error?.code === "once_conflict");
        if (step) settle(step, outcome, at);
        else if (kind === "step" || isKeyed) settle(open({ path, kind, at, tool: toolNameOf(record) }), outcome, at);
        else if (kind === "mark" || kind === "direct") memos.set(path, outcome);
        else if (pauses.length > 0 && isMoving(events, position)) all.move.push(record);
        if (kind === "mark" && path.endsWith("/taken-over"))
          (last?.around ?? all.firstMessages).push({ type: "taken-over", at });
        const model = models.get(record.scope);
        if (model && record.kind === "model" && !record.value?.route) model.origin ??= record.value?.origin;
        break;
      }
      case "spent":
        step?.during.push(record);
        break;
      case "noted":
        if (record.kind === "steer") (last?.around ?? all.firstMessages).push(...steers.splice(0, record.value));
        if (step && request && step.during.at(-1)?.type !== "spent") step.afterMiddleware ??= request;
        if (record.kind === "request" || isRepair(record)) step?.during.push(record);
        break;
      case "asked": {
        const asker = askerOf(record.path);
        if (asker) asker.during.push(record);
        else open({ path: record.path, kind: "request", request: record.request, at });
        break;
      }
      case "decided":
      case "withdrawn":
        askerOf(record.path)?.during.push(record);
        if (step && record.type === "decided") settle(step, { value: record.decision }, at);
        break;
      case "taken-over":
        if (!records.slice(0, position).some(({ type }) => type === "run-started")) all.firstMessages.push(record);
        break;
      case "backgrounded":
        if (record.answer !== undefined) break;
        all.move.push(record);
        for (const each of byPath.values()) each.isMoved = !each.outcome;
        break;
      case "call-cancelled": {
        // What the call was waiting for never comes, so this takes its place.
        const waiting = [...byPath.values()].find(({ path, outcome }) => !outcome && isOfCall(path, record.path));
        if (waiting) waiting.around.push(...pauses.splice(0), record);
        else pauses.push(record);
        break;
      }
      case "steered":
        steers.push(record);
        break;
      case "run-ended":
      case "run-paused":
        pauses.push({ type: "run-paused", at, text: record.text, usage: record.usage });
        break;
      case "run-started":
        if (pauses.length > 0) pauses.push(record);
        break;
    }
  }
  return { ...all, order: [...settled] };
}

/** Whether an event is one of the answers that directly precede a move to the background. */
function isMoving(events: readonly JournalEvent[], position: number): boolean {
  while (events[position]?.type === "ended") position++;
  const next = events[position];
  return next?.type === "backgrounded" && next.answer === undefined;
}
