// What agents and workflows store in the journal, as types. All field names here are part of the stored format.

import type { Failure, Outcome } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { without } from "../../util/maps.ts";
import type { Scope } from "../engine/scope.ts";
import type { StepScope } from "../engine/step.ts";
import type { EventOf, JournalEvent, Label } from "../journal/events.ts";
import type { Reply, ToolCallPart } from "../model/messages.ts";
import { callsOf } from "../model/messages.ts";
import type {
  AfterTurn,
  BackgroundNews,
  Breakdown,
  Briefing,
  CallMeta,
  CallResult,
  Compaction,
  CompactionMeta,
  Cost,
  Cut,
  Grant,
  Receipt,
  RequestChanges,
  Result,
  ScreenedInput,
  SetupNote,
  SummaryInput,
  Withheld,
} from "./values.ts";

/**
 * Each kind of step: the `meta` and `input` that are stored with its intent, and the `value` that is stored with its
 * result. To add a kind, add it here, and the compiler then asks for its row in `TRAITS`. Run it with `runStep`
 * (limits/run-step.ts), or record it with `settle`. Traces, events and replay need nothing more. Only a kind that
 * changes the prompt needs a case in `Transcript`, and one that calls a model needs a case in `RequestLog`.
 */
export interface Steps {
  /** A turn's request to the model. */
  model: { meta: { turn: number }; input: Breakdown; value: Reply };
  compaction: { meta: CompactionMeta; input: SummaryInput; value: Compaction & { scale: number } };
  /** A tool call. It is a scope if the tool is an agent or a workflow. */
  call: { meta: CallMeta; input: Json | undefined; value: CallResult };
  /** The arguments of a call that code has made, not a model. */
  direct: Plain<ToolCallPart>;
  /** The middleware hook `onInput`. */
  input: Plain<ScreenedInput, { index: number }>;
  /** The hook `onInput`, on the answer to a call such as `ask_user`. */
  answer: Plain<ScreenedInput>;
  /** The hook `beforeRun`. */
  before: Plain<Briefing, { name: string }>;
  /** The hook `afterTurn`. It has nothing to do with policy checks. */
  check: Plain<AfterTurn | undefined>;
  /** The hook `onOutput`. */
  output: Plain<Partial<Result> | undefined>;
  /** The hook `afterRun`. */
  after: Plain<undefined, { name: string }>;
  /** Something that the loop tells the model. `corrects` is the code of the fault that the model should correct. */
  notice: Plain<string, { of?: "compaction" | "background"; corrects?: string } | undefined>;
  receipt: Plain<Receipt>;
  background: Plain<BackgroundNews>;
  grant: Plain<Grant>;
  /** A run in the background starts the run that reports for it, or reads how that has ended. */
  report: Plain<unknown>;
  /** A workflow's own step, and its compensation. */
  step: {
    meta: { undoable?: true; untrusted?: boolean; undoneByRewind?: boolean } | undefined;
    input: Json | undefined;
    value: unknown;
  };
  undo: Plain<unknown>;
  /** The failure for which a workflow has begun to undo its steps. */
  rollback: Plain<Failure>;
  /** A workflow's scopes and child runs. */
  scope: Plain<unknown>;
  agent: Plain<Result, { name: string }>;
  workflow: { meta: { name: string }; input: Json | undefined; value: Result };
  sleep: Plain<undefined>;
  /** A workflow's wait for a signal, with the payload that it has accepted, and a payload that it has not. */
  signal: Plain<Json | undefined, { name: string; untrusted?: true }>;
  rejection: Plain<undefined>;
  /** A memo: `ctx.memo`, or the question of a `ctx.ask`. */
  mark: Plain<unknown>;
}

type Plain<Value, Meta = undefined> = { meta: Meta; input: undefined; value: Value };

export type StepKind = keyof Steps;

/** What the rest of Stepwell has to know of a kind of step. Readers ask this table, so that they need not know the kinds by name. */
interface Traits {
  /** It sends a request to a model, runs the application's own work, or does neither. */
  does?: "request" | "action";
  /** Whether traces and live events show it. A step that has failed is always in the trace. */
  isShown: boolean;
  /** Its result depends on the conversation, so a replay with a live model runs it again and does not use the recording. */
  readsConversation: boolean;
}

const HIDDEN = { isShown: false, readsConversation: false };
const SHOWN = { isShown: true, readsConversation: false };

const TRAITS: Record<StepKind, Traits> = {
  model: { does: "request", isShown: true, readsConversation: true },
  compaction: { does: "request", isShown: true, readsConversation: true },
  call: { does: "action", ...SHOWN },
  direct: HIDDEN,
  input: { isShown: false, readsConversation: true },
  answer: { isShown: false, readsConversation: true },
  before: HIDDEN,
  check: { isShown: false, readsConversation: true },
  output: { isShown: false, readsConversation: true },
  after: HIDDEN,
  notice: HIDDEN,
  receipt: HIDDEN,
  background: { isShown: false, readsConversation: true },
  grant: HIDDEN,
  report: { isShown: false, readsConversation: true },
  step: { does: "action", ...SHOWN },
  undo: SHOWN,
  rollback: HIDDEN,
  scope: SHOWN,
  agent: SHOWN,
  workflow: SHOWN,
  sleep: SHOWN,
  signal: SHOWN,
  rejection: HIDDEN,
  mark: HIDDEN,
};

type Kinded = Pick<Label, "kind">;

const traitsOf = ({ kind }: Kinded): Traits => TRAITS[kind as StepKind] ?? SHOWN;

/** Whether a step is a request to a model. */
export const isModelRequest = (step: Kinded): boolean => traitsOf(step).does === "request";

/** Whether a step runs the application's own work: a tool call, or a workflow's step. */
export const isAction = (step: Kinded): boolean => traitsOf(step).does === "action";

/** Whether a step is bookkeeping, which is shown only if it fails. */
export const isInternal = (step: Kinded): boolean => !traitsOf(step).isShown;

/** Whether a step's result depends on the conversation. */
export const readsConversation = (step: Kinded): boolean => traitsOf(step).readsConversation;

/** Each kind of note, and its value. A note updates the thread's state. Unlike a step, it has no result for code to look up. */
export interface Notes {
  /** A sub-agent's input, from code or from a model. */
  given: Json | undefined;
  delegated: Json | undefined;
  setup: SetupNote;
  /** How middleware changed a request. */
  request: RequestChanges;
  /** How many steered messages the loop has taken in. */
  steer: number;
  trim: Cut[];
  /** The estimated size below which the prompt must stay, since a provider has refused more. */
  overflow: number;
  /** The provider has refused a signature, so no signed reasoning is sent any more. */
  unsigned: true;
  /** The provider has refused a file, so those of the messages at these positions are left out. */
  omitted: { positions: number[]; reason: string };
  /** The provider has declined to answer in an earlier run, so the messages that it may object to are left out. */
  withheld: Withheld;
  /** What the model had streamed when the run was cancelled. */
  partial: string;
  reserved: Cost;
  /** A sub-agent has ended without getting these tools to work. */
  undone: string[];
  /** A sub-agent has a taint rule, which now holds for the whole thread. */
  "taint-rule": { id: string; except: string[] };
  /** A person has said whether a write of an earlier run happened. `id` is that of the request. */
  settled: { id: string; happened: boolean; isTold: boolean };
}

/** A call that a model or code has asked for, and the path of its step. */
export interface Call {
  part: ToolCallPart;
  /** Its position among the calls of its turn. */
  index: number;
  path: string;
}

/** The kind and `meta` of a step. */
export type LabelOf<K extends StepKind> = K extends K
  ? { kind: K } & (undefined extends Steps[K]["meta"] ? { meta?: Steps[K]["meta"] } : { meta: Steps[K]["meta"] })
  : never;

type StepRecord<Type extends "started" | "ended" | "abandoned", K extends StepKind> = Omit<
  EventOf<Type>,
  "kind" | "meta" | "input" | "value" | "error"
> &
  LabelOf<K> & {
    /** For a step of the kind "call": the call that it runs. */
    call?: Call;
  };

export type Started = { [K in StepKind]: StepRecord<"started", K> & { input: Steps[K]["input"] } }[StepKind];

export type Ended = {
  [K in StepKind]: StepRecord<"ended", K> &
    Outcome<Steps[K]["value"]> & {
      /** The calls that this step asks for. */
      calls?: Call[];
    };
}[StepKind];

type Abandoned = { [K in StepKind]: StepRecord<"abandoned", K> }[StepKind];

export type Noted = {
  [K in keyof Notes]: Omit<EventOf<"noted">, "kind" | "value"> & { kind: K; value: Notes[K] };
}[keyof Notes];

/** A journal event with the types of its kind. */
export type ThreadRecord =
  Exclude<JournalEvent, { type: "started" | "ended" | "abandoned" | "noted" }> | Started | Ended | Abandoned | Noted;

/** An event as a record, for a reader that has no use for `call` and `calls`. */
export const asRecord = (event: JournalEvent): ThreadRecord => event as ThreadRecord;

/** Turns a thread's events into records. This is the one place where results are paired with their calls. */
export class Decoder {
  /** The calls that may still get a result, by id. */
  private pending = new Map<string, Call>();

  decode(event: JournalEvent): ThreadRecord {
    const record = event as ThreadRecord;
    if (record.type === "run-created") this.pending.clear();
    if (record.type !== "started" && record.type !== "ended" && record.type !== "abandoned") return record;
    if (record.kind === "call") {
      const call = this.pending.get(record.meta.id);
      // A failed call that code has made runs again if its run is resumed.
      const mayRunAgain = record.type !== "ended" || (record.error && !/(^|\/)turn\/\d+\/call\/\d+$/.test(record.path));
      if (!mayRunAgain) this.pending = without(this.pending, record.meta.id);
      return { ...record, call };
    }
    if (record.type !== "ended" || record.error || (record.kind !== "model" && record.kind !== "direct")) return record;
    const base = record.path.slice(0, record.path.lastIndexOf("/"));
    const calls: Call[] = [];
    for (const part of record.kind === "model" ? callsOf(record.value.content) : [record.value]) {
      const call = { part, index: calls.length, path: `${base}/call/${calls.length}` };
      this.pending.set(part.toolCallId, call);
      calls.push(call);
    }
    return { ...record, calls };
  }
}

/** Records the value of a step that took no work. The first value recorded at a key stands. */
export function settle<K extends StepKind>(
  scope: Scope,
  key: string,
  label: LabelOf<K> & { kind: K },
  value: Steps[K]["value"],
): void {
  scope.settle(key, label as Label, { value });
}

/** Adds a note to the journal. */
export function note<K extends keyof Notes>(scope: StepScope, key: string, kind: K, value: Notes[K]): void {
  scope.execution.record({ type: "noted", ...scope.place(key), kind, value });
}

const isOneOf =
  (...kinds: StepKind[]) =>
  ({ kind }: Kinded): boolean =>
    kinds.includes(kind as StepKind);

/** Whether a step is a turn's request to the model. A compaction is not. */
export const isTurn = isOneOf("model");

/** Whether a step is a workflow's own, made with `ctx.step`. */
export const isWorkflowStep = isOneOf("step");

/** Whether a step is a sleep. */
export const isSleep = isOneOf("sleep");

/** Whether a memo holds the arguments of a call that code has made. */
export const isDirectCall = isOneOf("direct");

/** Whether a step runs a middleware's `beforeRun`. */
export const isBeforeRun = isOneOf("before");

/** Whether a step runs a hook that comes before an agent's first request. */
export const isOpeningHook = isOneOf("before", "input");

/** Whether a record changes a prompt that a provider has refused, after which the request is sent again. */
export const isRepair = (record: ThreadRecord): boolean =>
  record.type === "noted" && ["overflow", "unsigned", "omitted"].includes(record.kind);

/** The name of the tool, if a step is a tool call. */
export function toolNameOf(label: Label): string | undefined {
  const step = label as LabelOf<StepKind>;
  return step.kind === "call" ? step.meta.tool : undefined;
}

/** The agent or workflow that a step runs, as a child run or as a tool. */
export function childOf(label: Label): { kind: "agent" | "workflow"; name: string } | undefined {
  const step = label as LabelOf<StepKind>;
  if (step.kind === "agent" || step.kind === "workflow") return { kind: step.kind, name: step.meta.name };
  return step.kind === "call" && step.meta.runs
    ? { kind: step.meta.runs, name: step.meta.name ?? step.meta.tool }
    : undefined;
}
