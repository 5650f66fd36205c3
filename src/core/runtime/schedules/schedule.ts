// `runtime.schedule()` and `runtime.schedules()`.

import type { Failure } from "../../../util/errors.ts";
import { invalidOption } from "../../../util/errors.ts";
import type { Json } from "../../../util/json.ts";
import { canonical, toJson } from "../../../util/json.ts";
import { checkOptions, pageSize } from "../../../util/options.ts";
import type { Definition } from "../../call/definition.ts";
import type { ScheduledMessage, ScheduleQuery, StoredSchedule } from "../../journal/schedules.ts";
import type { Store } from "../../journal/store.ts";
import { checkTenantId } from "../../journal/tenants.ts";
import type { RuntimeContext } from "../context.ts";
import { needsOf, preflight } from "../context.ts";
import { checkOwner } from "../ownership.ts";
import { checkStartOptions, type StartOptions } from "../start-options.ts";
import { screened } from "./message.ts";
import { saveSchedule } from "./rows.ts";
import { readTiming, type TimingOptions, tickAfter } from "./timing.ts";

/** When a schedule is due, and how its runs are started. Without a `threadId`, each run has a thread of its own. */
export interface ScheduleOptions
  extends TimingOptions,
    Pick<
      StartOptions,
      "threadId" | "tenantId" | "userId" | "requestedBy" | "data" | "untrusted" | "ifBusy" | "launch"
    > {
  /** A schedule with the same id in the same tenant is replaced. By default a new id is generated. */
  id?: string;
}

/** The current state of a schedule. It is plain JSON, and its times are milliseconds since 1970. */
export interface Schedule {
  id: string;
  agent: string;
  /** The stored input, without anything that a guard has removed. */
  input?: Json;
  cron?: string;
  timeZone?: string;
  at?: number;
  /**
   * The time of the next tick. It is in the past while that tick is waiting to start, and absent once a one-time
   * schedule has run.
   */
  nextAt?: number;
  threadId?: string;
  tenantId?: string;
  userId?: string;
  data?: Json;
  lastRunId?: string;
  /** For a reminder: the id of the run that set it. */
  setBy?: string;
  /** Why the tick at `nextAt` could not start. The tick will be retried. */
  error?: Failure;
  createdAt: number;
}

/** Which schedules to list. Every given condition must hold. `after` is the id of the last one of the page before. */
export interface ScheduleFilter {
  agent?: string;
  threadId?: string;
  tenantId?: string;
  userId?: string;
  after?: string;
  /** Default 100. */
  limit?: number;
}

const OPTIONS = [
  "id",
  "cron",
  "timeZone",
  "at",
  "threadId",
  "tenantId",
  "userId",
  "requestedBy",
  "data",
  "untrusted",
  "ifBusy",
  "launch",
];
const MAX_ID = 200;

/** The ids of reminders begin with this, and no other does. */
export const REMINDER_PREFIX = "reminder:";

/** Stores a schedule, or replaces the one with its id. */
export async function schedule(
  context: RuntimeContext,
  definition: Definition,
  given: unknown,
  options: ScheduleOptions,
): Promise<Schedule> {
  const { store, host } = context;
  const { id = host.id(), threadId, tenantId, userId, data, untrusted, ifBusy, launch } = checked(options);
  const timing = await readTiming(options, host.now());
  const input = await definition.accept(given, host.id);
  await preflight(context, definition);
  if (threadId !== undefined) await checkOwner(store, { threadId, tenantId, userId });

  const addressee = { agent: definition.name, threadId, tenantId, userId };
  const message: ScheduledMessage = await screened(context, definition, addressee, {
    input,
    data: toJson(data),
    untrusted: untrusted ? true : undefined,
    hasDeps: context.deps && true,
    needs: needsOf(context),
    requestedBy: options.requestedBy,
    ifBusy,
    launch,
  });
  // A schema may have transformed the input, or a guard redacted it, into what the schema itself would not take.
  message.isCheckable = await definition.accept(message.input, host.id).then(
    () => true as const,
    () => undefined,
  );
  const first = timing.at ?? (await tickAfter(timing, host.now()));
  const saved = await saveSchedule(context, { id, tenantId }, (old) => {
    // A program that schedules at every start must neither lose a tick that was missed, nor get a finished one again.
    const kept = old && canonical(old.timing) === canonical(timing) ? old : undefined;
    const nextAt = kept ? kept.nextAt : first;
    return {
      id,
      generation: kept?.generation ?? host.id(),
      ...addressee,
      timing,
      message: nextAt === undefined ? {} : message,
      nextAt,
      dueAt: nextAt,
      lastRunId: old?.lastRunId,
      isUnnamed: options.id === undefined || undefined,
      createdAt: old?.createdAt ?? host.now(),
    };
  });
  return toSchedule(saved);
}

function checked(options: ScheduleOptions): ScheduleOptions {
  if ((options as { deps?: unknown } | undefined)?.deps !== undefined)
    throw invalidOption(
      "A schedule cannot store deps. Set a deps function on this runtime and on the runtime of each worker.",
    );
  checkOptions(options, OPTIONS, "a schedule");
  const { id, cron: _cron, timeZone: _timeZone, at: _at, ...start } = options;
  checkStartOptions(start);
  if (start.ifBusy === "steer")
    throw invalidOption('Each tick of a schedule has a run of its own, so its ifBusy cannot be "steer".');
  if (id === undefined) return options;
  if (typeof id !== "string" || id === "" || id.length > MAX_ID || !id.isWellFormed())
    throw invalidOption(`A schedule's id must be a string of 1 to ${MAX_ID} characters.`, id);
  if (id.startsWith(REMINDER_PREFIX))
    throw invalidOption(`Ids that begin with "${REMINDER_PREFIX}" are reserved for reminders. Choose another id.`, id);
  return options;
}

/** A page of the schedules that have a tick to come, by id. */
export async function listSchedules(store: Store, filter: ScheduleFilter): Promise<Schedule[]> {
  checkOptions(filter, ["agent", "threadId", "tenantId", "userId", "after", "limit"], "schedules()");
  const { agent, limit = 100, ...query } = filter;
  const agents = agent === undefined ? undefined : [agent];
  checkTenantId(query.tenantId);
  return schedulePage(store, { ...query, agents, limit: pageSize(limit) });
}

/** The next page begins after an id, so a page takes every tenant's schedule with its last id, even past the limit. */
export async function schedulePage(store: Store, query: ScheduleQuery): Promise<Schedule[]> {
  const page = await store.schedules(query);
  const id = page.length === query.limit ? page.at(-1)?.id : undefined;
  const last = id === undefined ? [] : await store.schedules({ ...query, id, limit: undefined });
  return [...page.filter((row) => row.id !== id), ...last].map(toSchedule);
}

/** A row as users see it. */
function toSchedule(row: StoredSchedule): Schedule {
  const { id, agent, timing, nextAt, threadId, tenantId, userId, lastRunId, setBy, error, createdAt } = row;
  const { input, data } = row.message;
  const shown = {
    id,
    agent,
    input,
    ...timing,
    nextAt,
    threadId,
    tenantId,
    userId,
    data,
    lastRunId,
    setBy,
    error,
    createdAt,
  };
  return toJson(shown) as unknown as Schedule;
}
