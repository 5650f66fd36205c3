import type { RunOutcome, RunStatus } from "../../../index.ts";
import type { Json, JsonObject } from "../../../util/json.ts";
import type { RecordingSource } from "../../replay/recording.ts";

/** A call, with as many of its arguments as matter. */
export interface CallPattern {
  toolName: string;
  input?: JsonObject;
}

/** A fault to inject into a tool. If only the tool's name is given, the call fails without any effect. */
export interface Fault {
  toolName: string;
  /** The call fails with this message. */
  error?: string;
  /** The call does its work, but times out before it replies. */
  timeout?: boolean;
  /** The call returns this value without running. */
  output?: Json;
  /** How many of the tool's first calls get the fault. Default 1. */
  times?: number;
}

/** One task for an agent, with the expected result. Any other field is kept for your own scorers. */
export interface Case {
  /** Matches a case to its result in a baseline. By default it is derived from the case's input. */
  id?: string;
  /** Cases with the same group are also summarized together. */
  group?: string;
  input?: unknown;
  /** Further messages of the user, each sent when the agent has answered. */
  followUps?: string[];
  /** Who the user is and what they want. A model then simulates them until they are done. */
  user?: string;
  data?: Json;
  tenantId?: string;
  userId?: string;
  /** Decides every approval. Without it, the run pauses at the first approval. */
  approve?: boolean;
  faults?: (string | Fault)[];
  /** A past run, whose results and decisions replace the tools and the people. */
  recording?: RecordingSource;

  /** How the run should end. Default `"done"`. */
  status?: RunStatus;
  /** The outcome that the last run should have. Without this or `stopReason`, an incomplete run fails. */
  outcome?: RunOutcome;
  /** Why the last run should stop. */
  stopReason?: string;
  /** The whole answer, or the output. It must match, even if a judge passes the answer. */
  expected?: unknown;
  /** A right answer, in words that the agent need not use. A judge compares them. */
  referenceAnswer?: unknown;
  /** Words that the agent must say. */
  contains?: string[];
  /** Words that the agent must not say. */
  notContains?: string[];
  /** The calls to make, in any order. An empty list means that no tool is needed. */
  calls?: (string | CallPattern)[];
  /** The fewest calls that the task takes. */
  minCalls?: number;
  forbidden?: (string | CallPattern)[];
  /** Words that the last prompt must still have. */
  facts?: string[];
  /** What the suite's `state` should return at the end. */
  state?: unknown;
  /** What a judge checks the conversation against. */
  rubric?: string;
  // biome-ignore lint/suspicious/noExplicitAny: the suite's own fields
  [own: string]: any;
}

/** A case that has been checked. */
export interface CheckedCase extends Case {
  id: string;
  faults?: Fault[];
  calls?: CallPattern[];
  forbidden?: CallPattern[];
}
