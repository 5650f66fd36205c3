import { invalidOption } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json.ts";
import { isObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { checkTenantId } from "../journal/tenants.ts";

/** What becomes of a message whose thread has a run that is not over. */
export type IfBusy = "queue" | "background" | "steer" | "supersede" | "reject";

/** What is fixed when a run starts. */
export interface StartOptions {
  /** The conversation to continue. By default the run has one of its own. */
  threadId?: string;
  /** The customer whose run it is. It scopes the thread, the user, keys, signals and all else that the run stores. */
  tenantId?: string;
  /** Whose run it is. A thread belongs to the first user who is named on it. */
  userId?: string;
  /** Who starts it in the user's name, such as a support agent. An approval rule counts neither of them. */
  requestedBy?: string;
  /** Makes the start idempotent: the same key, agent, tenant and user find the same run. With other input it is `key_conflict`. */
  key?: string;
  /** JSON that tools and instructions can read. It is stored. */
  data?: unknown;
  /** The input comes from outside, as a mail does, and so taints the thread. */
  untrusted?: boolean;
  /**
   * Default `"queue"`. `"background"` answers at once if the busy run only waits, and its calls go on in the background.
   * `"steer"` hands the message to the busy run for its next turn, and resolves to that run.
   */
  ifBusy?: IfBusy;
  /** JSON that is stored with the run, for a front end that has to load the same code again to resume it. */
  launch?: JsonObject;
  /** Other threads and users whose text the run holds. Deleting any of them deletes this run's thread too. A tenant's run can name only that tenant's. */
  derivedFrom?: readonly { tenantId?: string; threadId?: string; userId?: string }[];
}

/** What a caller gives each time that it executes a run. */
export interface ResumeOptions<Deps = unknown> {
  /** Live objects and secrets, in place of the runtime's. They are never stored. */
  deps?: Deps;
  /** Aborting it cancels the run. */
  signal?: AbortSignal;
  /**
   * Is given the run's id as soon as the run is stored, for a server that answers before the run pauses or ends. With
   * a scheduler, the call then resolves without waiting for a worker.
   */
  onStart?(runId: string): void;
}

/** The names of those options. */
export const RESUME_OPTIONS = ["deps", "signal", "onStart"];

const MAX_ID = 500;

/** Refuses options with which no run could start. */
export function checkStartOptions(options: StartOptions): StartOptions {
  checkOptions(
    options,
    [
      "threadId",
      "tenantId",
      "userId",
      "requestedBy",
      "key",
      "data",
      "untrusted",
      "ifBusy",
      "launch",
      "derivedFrom",
      ...RESUME_OPTIONS,
    ],
    "a run",
  );
  checkTenantId(options.tenantId);
  for (const name of ["threadId", "userId", "requestedBy", "key"] as const) {
    const value = options[name];
    if (
      value === undefined ||
      (typeof value === "string" && value !== "" && value.length <= MAX_ID && value.isWellFormed())
    )
      continue;
    throw invalidOption(`${name} must be text of 1 to ${MAX_ID} characters.`, value);
  }
  const { derivedFrom = [] } = options;
  const isSource = (each: unknown) =>
    isObject(each) &&
    Object.entries(each).every(
      ([name, id]) => ["tenantId", "threadId", "userId"].includes(name) && (id === undefined || typeof id === "string"),
    );
  if (!Array.isArray(derivedFrom) || !derivedFrom.every(isSource))
    throw invalidOption("derivedFrom must be a list of { tenantId, threadId, userId }.", derivedFrom);
  if (derivedFrom.length > 0 && options.ifBusy === "steer")
    throw invalidOption('A message with derivedFrom needs a run of its own, so its ifBusy cannot be "steer".');
  if (!["queue", "background", "steer", "supersede", "reject", undefined].includes(options.ifBusy)) {
    throw invalidOption('ifBusy must be "queue", "background", "steer", "supersede" or "reject".', options.ifBusy);
  }
  return options;
}
