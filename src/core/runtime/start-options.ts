import { invalidOption } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json.ts";
import { isObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { checkTenantId } from "../journal/tenants.ts";

/** What happens to a message when its thread has an unfinished run. */
export type IfBusy = "queue" | "background" | "steer" | "supersede" | "reject";

/** What is fixed when a run starts. */
export interface StartOptions {
  /** The conversation to continue. By default the run gets a new thread. */
  threadId?: string;
  /**
   * The tenant that the run belongs to. It scopes the thread, the user, keys, signals and all else that the run stores.
   */
  tenantId?: string;
  /** The user that the run belongs to. A thread belongs to the first `userId` that is used on it. */
  userId?: string;
  /**
   * Who starts the run on the user's behalf, such as a support agent. Under an approval rule, neither this person nor
   * the user counts as an approver.
   */
  requestedBy?: string;
  /**
   * Makes the start idempotent: the same key, agent, tenant and user find the same run. Reusing a key with different
   * input throws `key_conflict`.
   */
  key?: string;
  /** JSON that tools and instructions can read. It is stored. */
  data?: unknown;
  /** Marks input that comes from outside, such as an email. It taints the thread. */
  untrusted?: boolean;
  /**
   * What happens if the thread has an unfinished run. Default `"queue"`. `"background"` answers at once if the busy run
   * is only waiting, and that run's calls continue in the background. `"steer"` passes the message to the busy run for
   * its next turn, and resolves to that run.
   */
  ifBusy?: IfBusy;
  /** JSON that is stored with the run, for a front end that has to load the same code again to resume it. */
  launch?: JsonObject;
  /**
   * Other threads and users whose text the run holds. Deleting any of them deletes this run's thread too. A tenant's
   * run can name only that tenant's threads and users.
   */
  derivedFrom?: readonly { tenantId?: string; threadId?: string; userId?: string }[];
}

/** The options that a caller passes each time that it executes a run. */
export interface ResumeOptions<Deps = unknown> {
  /** Live objects and secrets, which replace the runtime's `deps`. They are never stored. */
  deps?: Deps;
  /** Aborting it cancels the run. */
  signal?: AbortSignal;
  /**
   * Called with the run's id as soon as the run is stored, for a server that answers before the run pauses or ends.
   * With a scheduler, the call then resolves without waiting for a worker.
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
