import type { Failure } from "../../util/errors.ts";
import type { Json, JsonObject } from "../../util/json.ts";
import type { SecretMark } from "../../util/secrets.ts";
import type { ByModel, Spending, Usage } from "./usage.ts";

/** The version of the events below. A run in a newer format is refused, never guessed at. */
export const FORMAT = 1;

/** A run's status. A sleeping run is `"paused"`. More states may be added. */
export type RunStatus = "queued" | "running" | "paused" | "done" | "failed" | "cancelled";

/** A status as stores index it. An unfinished run that has left its thread to later runs is `"background"`, and users see it as paused. */
export type IndexedStatus = RunStatus | "background";

/**
 * What happens if a call is repeated: `"read"` changes nothing, `"idempotent"` is safe to repeat, and `"write"` is not.
 */
export type Effect = "read" | "idempotent" | "write";

/** A process that executes runs. */
export interface Worker {
  /** Equal for two processes only if they can see each other's pids. */
  machine: string;
  pid: number;
  /** Tells this process from a later one with the same pid, where the system says. */
  born?: string;
}

/** Who has to approve. Under a rule, every decision names its approver, and the run's own user never counts. */
export interface ApprovalRule {
  /** How many different people must approve. Default 1. */
  approvers?: number;
  /** A role that each approver must have. */
  role?: string;
}

/** What a call would do, in a form that is easier to read than its arguments. A `"diff"` is a unified diff. */
export interface Preview {
  type: "diff" | "command";
  text: string;
}

/** Something that a run needs from a person. */
export interface Request extends ApprovalRule {
  id: string;
  runId: string;
  /** More kinds may be added. */
  kind: "approval" | "in_doubt" | "question" | "limit" | "blocked" | "client_tool" | "escalation";
  path: string;
  createdAt: number;
  /** One line that says what is being asked. */
  question: string;
  /** The sentence from the tool's `describe`. `question` begins with it. */
  description?: string;
  /** Under an approval rule: how many people have approved the current `input`, and who. */
  approvals?: number;
  approvedBy?: string[];
  /** How often its `input` has been edited while it was open. */
  revision?: number;
  /** The tool, for a request about a call. */
  tool?: string;
  toolCallId?: string;
  /** For a write in doubt whose thread has been deleted: the key with which to look it up in the other system. */
  idempotencyKey?: string;
  /** The arguments of that call. An approval has them as the tool will get them, with defaults filled in. */
  input?: Json;
  /** The arguments before their defaults were filled in, if that has changed them. */
  given?: Json;
  /** A hash of the schema under which the arguments were written. An approval is valid only for that schema. */
  version?: string;
  /** What its tool's `preview` made of the arguments when the request was opened. */
  preview?: Preview;
  /** Set if it can be approved with `always`. That covers later calls with the same `match` arguments, or without `match` the same call. */
  grantable?: { key: string; match?: string[] };
  /** The JSON Schema that an answer, or edited arguments, must fit. */
  schema?: JsonObject;
  /** The limit that was reached. For a budget by day or month, `name` is `"budget"`. */
  limit?: { name: string; max: number; used: number };
  /** When the request expires, in milliseconds since 1970. */
  expiresAt?: number;
  /** The decision that applies when the request expires. */
  onExpiry?: StoredDecision;
}

/** A wait for a signal. The journal holds it like a request, but it is in no inbox and no person can decide it. */
export interface SignalWait extends Omit<Request, "kind"> {
  kind: "signal";
  /** The signal's name. */
  signal: string;
  /** The id of the wait whose signal the run has rejected. */
  replaces?: string;
  /** It is in a fork or a copy, and no signal can reach it. */
  isDetached?: true;
}

/** A person's reply to a request, as it is stored. */
export interface StoredDecision {
  approve?: boolean;
  /** The approval is a grant too. */
  always?: true;
  input?: Json;
  happened?: boolean;
  output?: Json;
  answer?: Json;
  limits?: Record<string, number>;
  reason?: string;
  by?: string;
  /** Under a rule: all who have approved, in order. */
  approvedBy?: string[];
  /** For admins only: no model and no end user gets it. */
  note?: string;
  /** Tells the message that made it, so that the same one decides nothing else. */
  key?: string;
  /** What the top-level agent's `onInput` hooks made of an answer before it was stored. */
  screened?: Screening;
  /** With a `key`: a hash of the answer as it was given, without what those hooks have removed. */
  answerHash?: string;
  /** Nobody replied in time. */
  expired?: true;
}

/** What an `onInput` hook has asked about a message before it was stored. The run puts it to a person. */
export interface InputQuestion {
  /** The key of the hook's middleware, and the position of the text among those of the message. */
  hook: string;
  part: number;
  question: string;
  input?: JsonObject;
  schema?: JsonObject;
  memo?: Json;
  /** The stored text is not the one that the hook was given. */
  isRedacted?: true;
}

/** What the `onInput` hooks made of a message before it was stored. With no field, the message has passed. */
export interface Screening {
  /** Why it is withheld. */
  block?: string;
  /** It is withheld because the hooks did not finish. */
  error?: Failure;
  questions?: InputQuestion[];
}

/** An eval's trial that has not passed, as it stood when its runs were copied. */
export interface Trial {
  /** The eval's own run. */
  evalRunId: string;
  case: string;
  variant: string;
  outcome: "fail" | "error" | "waiting";
  reason?: string;
  /** The scorers that it has not passed. */
  scorers: { name: string; reason?: string }[];
}

/** The tick of a schedule that has started a run. */
export interface Tick {
  /** The schedule's id. */
  id: string;
  /** When it was due, in milliseconds since 1970. For a catch-up run, that is the first tick that was missed. */
  at: number;
  /** For a reminder: the id of the run that set it. The input is then a model's words, and not the user's. */
  setBy?: string;
  /** For a reminder: how many reminders in a row have led to this run, including this reminder. */
  depth?: number;
}

/** What is fixed when a run is created. */
export interface RunHeader {
  threadId: string;
  /** The name of the agent or workflow. */
  agent: string;
  /**
   * `"agent"` or `"workflow"`. Other kinds are stored already over: `"seed"` for imported messages, `"operator"` for an
   * operator's message, `"takeover"` for a change of who answers, `"rewind"`, and `"deleted"` for the write in doubt of a deleted run.
   */
  kind: string;
  input?: Json;
  /** One for each message of the input. An input without it is screened in the run. */
  screened?: Screening[];
  /** The milliseconds that the screening took, for an agent with a time limit. */
  screeningTime?: number;
  tenantId?: string;
  userId?: string;
  key?: string;
  /** With a `key`: a hash of the input as it was given, without what the screening has removed. */
  inputHash?: string;
  data?: Json;
  /** Its input comes from outside, and may hold instructions. */
  untrusted?: true;
  /** It was started with `deps`, so a process that has none should not continue it. */
  hasDeps?: true;
  /** Its runtime had these as functions. A process that lacks one would use the platform's key, or pass a budget. */
  needs?: ("model" | "budgets")[];
  /** Who has started it in the name of its user, or of none. */
  requestedBy?: string;
  /** Its caller streams, so a worker that executes it streams too. */
  isStreamed?: true;
  /** What a front end needs to load the same code again. */
  launch?: JsonObject;
  /** Hashes of the other threads, users and tenants whose text it holds. It is deleted with any of them. */
  sources?: string[];
  schedule?: Tick;
  fork?: Fork;
  rewind?: Rewind;
  /** It is the copy of a run that took place elsewhere, and cannot continue. */
  isCopy?: true;
  /** Of the copy of an eval's trial. */
  trial?: Trial;
  /** It was sent with `ifBusy: "background"`, so a run that only waits makes way for it. */
  movesWaiting?: true;
  /** The run whose background calls it reports. When it ends, the store sends the signal `runEndedSignal(id)`, with its own id. */
  reportFor?: string;
  /** What that run has granted it, in place of its agent's limits. */
  limits?: Record<string, number>;
  /** Of an operator's message or a takeover. */
  operator?: OperatorAction;
}

/** What an operator has done to a thread. An agent that escalates asks for one. */
export interface OperatorAction {
  action: "escalate" | "take-over" | "post" | "hand-back";
  by?: string;
}

/** A call that continues in the background. */
export interface PendingCallRef {
  toolCallId: string;
  tool: string;
  path: string;
}

/** Where a run has branched off another, and what is different in it. */
export interface Fork {
  runId: string;
  /** The turn at which the fork begins, and the scope of that turn's agent. */
  path: string;
  scope?: string;
  /** How many of the other run's events came before that turn. */
  after: number;
  instructions?: string;
  /** Only a model that was given by its name can be found again by it. */
  model?: { name: string; isNamed: boolean };
  liveWrites?: true;
  /** Who made it: the run's own user through the server, or anyone else. An older fork does not say. */
  madeBy?: "owner" | "operator";
}

/** The kind, and the agent, of the run that stands for a rewind. */
export const REWIND = "rewind";

/** What a rewind drops: the runs from one of its thread up to itself. It covers an earlier rewind's runs wholly, or not at all. */
export interface Rewind {
  /** How many runs come before the first dropped one. Unlike its `runId`, this holds in a copy of the thread too. */
  from: number;
  runId: string;
  /** Those of the runs that no earlier rewind has dropped. */
  writes: DroppedWrite[];
}

/** A write of a dropped run, by a tool or else by the workflow's step with this key. */
export interface DroppedWrite {
  tool?: string;
  step?: string;
  /** The start of its arguments as they ran, as JSON. */
  input?: string;
  /** The tools of the calls around it, the outermost first, and whether any of them is sealed. */
  within?: string[];
  isSealed?: true;
  /** It may or may not have happened. */
  isUnsure?: true;
}

/** Where in a run something happened. */
export interface Place {
  path: string;
  /** The path of the enclosing scope; absent at the top of the run. */
  scope?: string;
}

/** What a step or a scope is. The engine only stores this; `thread/records.ts` gives it types. */
export interface Label {
  kind: string;
  meta?: JsonObject;
}

/** Whether an event is about a write that a fork or an eval has held back. */
export const isStubbedWrite = (event: object): boolean => (event as Label).meta?.feigned === "write";

/** The step that holds a `once` key. `key` is a hash, and `print` is a fingerprint of its input and user. */
export interface Claim {
  key: string;
  print: string;
  runId: string;
  path: string;
  /** Which of the step's attempts made the claim. */
  attempts: number;
  /** The work is known to have been done. This outlives the run. */
  done?: true;
}

/** A step's request for a `once` key. It succeeds if the key is free, its own, or still held by the attempt `from`. */
export interface ClaimRequest extends Pick<Claim, "key" | "print" | "attempts"> {
  from?: Pick<Claim, "runId" | "path" | "attempts">;
}

/** Frees a `once` key, also under its `aliases`, if the step at `path` in the same run still holds it. */
export type Release = Pick<Claim, "key" | "path"> & { aliases?: string[] };

/** The `once` key that a step claims, and the same key under its owner's other names. */
export interface Claims {
  claim?: ClaimRequest;
  aliasClaims?: ClaimRequest[];
  /** In a recording, which holds no claims: the key that was claimed. */
  claimed?: string;
}

/** An event before the journal has given it a time. */
export type NewEvent =
  | ({ type: "run-created"; format: number } & RunHeader)
  // It `closes` the requests that the last pause or end left open.
  | { type: "run-started"; worker: Worker; closes?: string[] }
  | { type: "cancel-requested"; stopReason?: string }
  // The run leaves its thread to later runs, which see none of its events after this one, and continues with these calls
  // alone. It has an `answer` unless it was moved here while it waited.
  | { type: "backgrounded"; text: string; calls: PendingCallRef[]; answer?: Json; usage: Usage; models?: ByModel }
  // The agent has cancelled the background call at this path, maybe from a later run.
  | { type: "call-cancelled"; path: string }
  // An operator has the thread, so the run takes no further turn.
  | { type: "taken-over" }
  | {
      type: "run-paused";
      text: string;
      usage: Usage;
      models?: ByModel;
      wakeAt?: number;
      error?: Failure;
      /** Lists the run in the inbox, for the error. */
      requests?: Request[];
    }
  | {
      type: "run-ended";
      status: "done" | "failed" | "cancelled";
      text: string;
      usage: Usage;
      models?: ByModel;
      output?: Json;
      stopReason?: string;
      error?: Failure;
      /** It had lost its worker, so it was not being executed since its last event. */
      wasInterrupted?: true;
      /** Its writes in doubt, which stay in the inbox. */
      requests?: Request[];
    }
  | { type: "steered"; input: Json; screened?: Screening[]; key?: string; inputHash?: string; untrusted?: true }
  | ({ type: "started"; effect?: Effect; input?: Json; until?: number } & Claims & Place & Label)
  // `fulfils` is a `once` key, under each name of its owner, whose work is now known to be done.
  | ({ type: "ended"; value?: unknown; error?: Failure; release?: Release; fulfils?: string | string[] } & Place &
      Label)
  // An attempt that is known to have done nothing, and leaves no outcome. With a `failure`, it is safe to repeat and will be.
  | ({ type: "abandoned"; release?: Release; failure?: Failure } & Place & Label)
  // A request that is `feigned` is decided at once by an interceptor, and no person is notified.
  | ({ type: "asked"; request: Request | SignalWait; feigned?: true } & Place)
  | {
      type: "decided";
      path: string;
      requestId: string;
      decision: StoredDecision;
      fulfils?: string;
      /** It ends a wait for a signal, and `consumes` the signal with that id unless the wait has expired. */
      isSignal?: true;
      consumes?: string;
      /** The request was decided by an interceptor, not by a person. */
      feigned?: true;
    }
  // The decision on a request of a pause or an end. Later runs may exist by then, so a thread's state must not depend on it.
  | { type: "settled"; path: string; requestId: string; decision: StoredDecision; fulfils?: string }
  // One approval of several. The request stays open, as it is here.
  | { type: "approved"; path: string; decision: StoredDecision; request: Request }
  // Ends the grant that was given on this request. Its run may be over, so a thread's state must not depend on it.
  | { type: "revoked"; request: Request; by?: string; reason?: string }
  | { type: "withdrawn"; path: string; requestId: string }
  // What is `inherited` was paid for by the run that this one is a fork of.
  | ({ type: "spent"; model: string; usage: Spending; inherited?: true } & Place)
  | ({ type: "noted"; kind: string; value: unknown } & Place);

/** One line of a run's journal. `secrets` says where it holds strings from the run's `deps`. */
export type JournalEvent = NewEvent & { at: number; secrets?: SecretMark[] };

/** The event of one type. */
export type EventOf<T extends JournalEvent["type"]> = Extract<JournalEvent, { type: T }>;

/** The statuses of a run that blocks the later runs of its thread. */
export const UNFINISHED: readonly RunStatus[] = ["queued", "running", "paused"];

/** The kind of the step that compensates for another. */
export const UNDO = "undo";

/** Whether a run has ended. A failed run has, until it is resumed. */
export const isOver = (status: IndexedStatus): boolean =>
  status === "done" || status === "failed" || status === "cancelled";

/** Whether `path` is the scope itself or lies inside it. */
export const isWithin = (path: string, scope: string): boolean =>
  scope === "" || path === scope || path.startsWith(`${scope}/`);

/** The paths of all that belongs to the call at a path: its step or scope, its approval, and its question. */
export const pathsOfCall = (path: string): string[] =>
  ["call", "approval", "question", "answer"].map((name) => path.replace(/call(\/\d+)$/, `${name}$1`));

/** Whether a path belongs to the call at another. */
export const isOfCall = (path: string, call: string): boolean => pathsOfCall(call).some((each) => isWithin(path, each));
