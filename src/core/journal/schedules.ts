// Schedules as a store keeps them. They are not part of any journal: a schedule outlives each of its runs.

import type { Failure } from "../../util/errors.ts";
import type { JournalEvent, RunHeader } from "./events.ts";
import type { TenantFilter } from "./tenants.ts";

/** When a schedule is due: at the times of a cron expression, or once. */
export type Timing =
  { cron: string; timeZone: string; at?: undefined } | { at: number; cron?: undefined; timeZone?: undefined };

/** What each run of a schedule is started with. */
export interface ScheduledMessage
  extends Pick<RunHeader, "input" | "screened" | "data" | "untrusted" | "hasDeps" | "needs" | "requestedBy" | "launch">,
    Pick<JournalEvent, "secrets"> {
  ifBusy?: string;
  /** The agent took the stored form of the input when it was scheduled, so a refusal now means that the agent has changed. */
  isCheckable?: true;
}

/** A row of the table of schedules. */
export interface StoredSchedule {
  /** It is unique within its tenant. */
  id: string;
  tenantId?: string;
  /** New at every change of the row. */
  revision: string;
  /** New whenever the timing changes. It is part of the start key of each run. */
  generation: string;
  agent: string;
  threadId?: string;
  userId?: string;
  timing: Timing;
  message: ScheduledMessage;
  /** The first tick that has no run yet. Absent once a single time has had its run. */
  nextAt?: number;
  /** When a sweep should look at it: `nextAt`, or later if that tick has had to wait. */
  dueAt?: number;
  lastRunId?: string;
  /** Why the tick at `nextAt` could not start. */
  error?: Failure;
  /** Of a reminder: the run that set it, and how many reminders in a row have led to it, itself included. */
  setBy?: string;
  depth?: number;
  /** Nobody chose its id, so nobody will schedule it again, and its row goes after a single time. */
  isUnnamed?: true;
  createdAt: number;
}

/** Which schedules to list. Every given condition must hold. */
export interface ScheduleQuery {
  tenantId?: TenantFilter;
  id?: string;
  threadId?: string;
  userId?: string;
  agents?: readonly string[];
  /** Only the reminders that these runs have set, or with `true` all reminders. */
  setBy?: readonly string[] | true;
  /** Only those whose `dueAt` has come by then. They are listed by agent and `dueAt`, and all others by id. */
  dueBy?: number;
  /** Also the single times that have had their run. */
  withFinished?: boolean;
  /** The id of the last schedule of the previous page. */
  after?: string;
  limit?: number;
}

/** Adds, replaces or removes a schedule, if its revision is still `expected`. */
export interface ScheduleSwap {
  id: string;
  tenantId?: string;
  expected: string | undefined;
  next: StoredSchedule | undefined;
}

/** The most unfinished schedules that one thread and one user may have. */
export type ScheduleLimits = Record<"threadId" | "userId", number>;

/** `"changed"`: the revision is not the expected one. The other two name the limit that has been reached. */
export type SwapResult = "ok" | "changed" | keyof ScheduleLimits;
