import type { Failure } from "./errors.ts";
import type { Json, JsonObject } from "./json.ts";
import type { ByModel, Spending, Usage } from "./usage.ts";

/** The version of the events below. A run in a newer format is refused, never guessed at. */
export const FORMAT = 1;

/** Where a run stands. A sleeping run is `"paused"`. More states may be added. */
export type RunStatus = "queued" | "running" | "paused" | "done" | "failed" | "cancelled";

/** What repeating a call would do: nothing, the same again harmlessly, or harm. */
export type Effect = "read" | "idempotent" | "write";

/** How a step or a scope ended. */
export type Outcome<T = unknown> = { value: T; error?: undefined } | { error: Failure; value?: undefined };

/** A process that drives runs. */
export interface Worker {
  /** Equal for two processes only if they can see each other's pids. */
  machine: string;
  pid: number;
  /** Tells this process from a later one with the same pid, where the system says. */
  born?: string;
}

/** Something that a run needs from a person. */
export interface Request {
  id: string;
  runId: string;
  /** More kinds may be added. */
  kind: "approval" | "in_doubt" | "question" | "limit";
  path: string;
  createdAt: number;
  /** One line that says what is being asked. */
  question: string;
  /** The tool, for a request about a call. */
  tool?: string;
  toolCallId?: string;
  /** The arguments of that call. */
  input?: Json;
  /** A hash of the schema under which the arguments were written. An approval holds for no other. */
  version?: string;
  /** The JSON Schema that an answer, or edited arguments, must fit. */
  schema?: JsonObject;
  /** The limit that was reached. */
  limit?: { name: string; max: number; used: number };
  /** When the request decides itself. */
  expiresAt?: number;
  /** What it then decides. */
  onExpiry?: StoredDecision;
}

/** A person's reply to a request, as it is stored. */
export interface StoredDecision {
  approve?: boolean;
  input?: Json;
  happened?: boolean;
  output?: Json;
  answer?: Json;
  limits?: Record<string, number>;
  reason?: string;
  by?: string;
  /** Tells the message that made it, so that the same one decides nothing else. */
  key?: string;
  /** Nobody replied in time. */
  expired?: true;
}

/** What is fixed when a run is created. */
export interface RunHeader {
  threadId: string;
  /** The name of the agent or workflow. */
  agent: string;
  /** `"agent"`, `"workflow"`, or `"seed"` for imported messages. */
  kind: string;
  input?: Json;
  userId?: string;
  key?: string;
  data?: Json;
  /** Its input comes from outside, and may hold instructions. */
  untrusted?: true;
  /** It was started with `deps`, so it should not be continued by one who has none. */
  hasDeps?: true;
  /** It was started by one who streams, so a worker that drives it streams too. */
  isStreamed?: true;
  /** What a front end needs to load the same code again. */
  launch?: JsonObject;
  fork?: Fork;
  /** It is the copy of a run that took place elsewhere, and cannot go on. */
  isCopy?: true;
}

/** Where a run has branched off another, and what is different in it. */
export interface Fork {
  runId: string;
  /** The turn that it took anew, and the scope of that turn's agent. */
  path: string;
  scope?: string;
  /** How many of the other run's events came before that turn. */
  after: number;
  instructions?: string;
  /** Only a model that was given by its name can be found again by it. */
  model?: { name: string; isNamed: boolean };
  liveWrites?: true;
}

/** Where in a run something happened. */
export interface Place {
  path: string;
  /** The path of the enclosing scope; absent at the top of the run. */
  scope?: string;
}

/** What a step or a scope is. The engine stores these and never looks inside. */
export interface Label {
  kind: string;
  meta?: JsonObject;
}

/** The step that holds a `once` key. The key and the print of its input and user are hashes. */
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

/** A step's bid for a `once` key. It wins if the key is free, its own, or still held by the attempt `from`. */
export interface Claiming extends Pick<Claim, "key" | "print" | "attempts"> {
  from?: Pick<Claim, "runId" | "path" | "attempts">;
}

/** Frees a `once` key, if the step at `path` in the same run still holds it. */
export type Release = Pick<Claim, "key" | "path">;

/** An event before the journal has given it a time. */
export type Draft =
  | ({ type: "run-created"; format: number } & RunHeader)
  | { type: "run-started"; worker: Worker }
  | { type: "cancel-requested"; stopReason?: string }
  | { type: "run-paused"; text: string; usage: Usage; models?: ByModel; wakeAt?: number; error?: Failure }
  | {
      type: "run-ended";
      status: "done" | "failed" | "cancelled";
      text: string;
      usage: Usage;
      models?: ByModel;
      output?: Json;
      stopReason?: string;
      error?: Failure;
    }
  | { type: "steered"; input: Json; key?: string; untrusted?: true }
  | ({ type: "started"; effect?: Effect; input?: Json; until?: number; claim?: Claiming } & Place & Label)
  // `fulfils` is a `once` key whose work is now known to be done.
  | ({ type: "ended"; value?: unknown; error?: Failure; release?: Release; fulfils?: string } & Place & Label)
  // An attempt that is known to have done nothing, and leaves no outcome.
  | ({ type: "abandoned"; release?: Release } & Place & Label)
  // A request that is `feigned` is decided at once by a stand-in, and no person should hear of it.
  | ({ type: "asked"; request: Request; feigned?: true } & Place)
  | { type: "decided"; path: string; requestId: string; decision: StoredDecision }
  | { type: "withdrawn"; path: string; requestId: string }
  // What is `inherited` was paid for by the run that this one is a fork of.
  | ({ type: "spent"; model: string; usage: Spending; inherited?: true } & Place)
  | ({ type: "noted"; kind: string; value: unknown } & Place);

/** One line of a run's journal. */
export type JournalEvent = Draft & { at: number };

/** The event of one type. */
export type EventOf<T extends JournalEvent["type"]> = Extract<JournalEvent, { type: T }>;

/** Whether a run has ended. A failed run has, until it is resumed. */
export const isOver = (status: RunStatus): boolean =>
  status === "done" || status === "failed" || status === "cancelled";

/** Whether `path` is the scope itself or lies inside it. */
export const isWithin = (path: string, scope: string): boolean =>
  scope === "" || path === scope || path.startsWith(`${scope}/`);
