// Turns the due ticks of schedules into queued runs. A run is created in the commit that moves its schedule on, so no
// crash, second worker, replacement or removal can come between the two.

import { setTimeout as delay, setImmediate } from "node:timers/promises";
import { codeOf, messageOf, StepwellError, toFailure } from "../../../util/errors.ts";
import type { Definition } from "../../call/definition.ts";
import { isOver } from "../../journal/events.ts";
import type { ScheduledMessage, ScheduleSwap, StoredSchedule } from "../../journal/schedules.ts";
import { findRun } from "../../journal/store.ts";
import { loadRun } from "../../thread/checkpoint.ts";
import type { RuntimeContext } from "../context.ts";
import { start } from "../start.ts";
import type { IfBusy } from "../start-options.ts";
import { screened } from "./message.ts";
import { reminderMessage } from "./reminders.ts";
import { wasCancelled } from "./rows.ts";
import { tickAfter } from "./timing.ts";

const PAGE = 50;
/** The bounds of the time until a tick that has to wait is looked at again, in milliseconds. */
const [LEAST_WAIT, MOST_WAIT] = [1000, 3_600_000];

/** Creates a run for each due tick of the agents that this runtime knows. It executes none. */
export async function startDueTicks(context: RuntimeContext, signal?: AbortSignal, threadId?: string): Promise<void> {
  const dueBy = context.host.now();
  // Whatever becomes of a row, it is no longer due by that time, so this ends.
  for (let isFull = true; isFull; ) {
    const agents = [...context.agents].flatMap(([name, definition]) => (definition ? name : []));
    const rows = await context.store.schedules({ agents, dueBy, threadId, limit: PAGE });
    for (const row of rows) {
      if (context.closing || signal?.aborted) return;
      await tick(context, row);
      // SQLite answers without a pause, and a backlog must not hold up the process.
      await setImmediate();
    }
    isFull = rows.length === PAGE;
  }
}

/** Does that again and again, for a worker whose runs come from a scheduler, and which therefore does not sweep. */
export async function keepStartingTicks(context: RuntimeContext, interval: number, signal: AbortSignal): Promise<void> {
  do await startDueTicks(context, signal).catch(context.onError);
  while (await delay(interval, true, { signal }).catch(() => false));
}

async function tick(context: RuntimeContext, row: StoredSchedule): Promise<void> {
  const { store } = context;
  const definition = context.agents.get(row.agent);
  if (!definition) return;
  try {
    if (await isWithdrawn(context, row)) return void (await store.swapSchedule(swapOf(context, row, undefined)));
    const last = row.lastRunId === undefined ? undefined : await findRun(store, row.lastRunId);
    if (last && !isOver(last.status)) await postpone(context, row, undefined);
    else await startRun(context, definition, row);
  } catch (cause) {
    const code = codeOf(cause);
    if (code === "schedule_changed" || context.closing) return;
    if (code?.startsWith("store_")) throw cause;
    if (!(await postpone(context, row, { ...toFailure(cause), stack: undefined }))) return;
    const message = `The schedule "${row.id}" could not start its run, and will try again. ${messageOf(cause)}`;
    context.onError(new StepwellError("schedule_failed", message, { value: row.id, cause }));
  }
}

/** Whether it is a reminder whose run has been cancelled or deleted by a process that died before it removed the row. */
async function isWithdrawn({ store }: RuntimeContext, { setBy }: StoredSchedule): Promise<boolean> {
  if (setBy === undefined) return false;
  const run = await findRun(store, setBy);
  return !run || (run.status === "cancelled" && wasCancelled(await loadRun(store, setBy)));
}

/** The wait doubles each time, as it is as long as the tick is late. The end of the run that it waits for cuts it short. */
async function postpone(context: RuntimeContext, row: StoredSchedule, error: StoredSchedule["error"]) {
  const now = context.host.now();
  const dueAt = now + Math.min(Math.max(now - Number(row.nextAt), LEAST_WAIT), MOST_WAIT);
  return (await context.store.swapSchedule(swapOf(context, row, { dueAt, error }))) === "ok";
}

async function startRun(context: RuntimeContext, definition: Definition, row: StoredSchedule): Promise<void> {
  const { id, generation, threadId, tenantId, userId, setBy, depth } = row;
  const at = Number(row.nextAt);
  if (row.message.isCheckable) await definition.accept(row.message.input, context.host.id);
  // A deploy may have given the agent its first guard.
  const kept = await screened(context, definition, row, row.message);
  // Counting from now makes one run of all the ticks that were missed.
  const nextAt = await tickAfter(row.timing, Math.max(at, context.host.now()));
  let offered: string | undefined;
  const swap = (runId: string) => {
    offered = runId;
    return swapOf(context, row, afterTick(row, kept, nextAt, runId));
  };

  const message = setBy === undefined ? kept : reminderMessage(kept, row.createdAt);
  const { input, screened: verdicts, secrets, data, untrusted, launch } = message;
  const key = `schedule:${id}:${generation}:${at}`;
  const options = {
    threadId,
    tenantId,
    userId,
    key,
    data,
    untrusted,
    launch,
    ifBusy: message.ifBusy as IfBusy | undefined,
  };
  const { hasDeps, needs, requestedBy } = message;
  // What the process that made the schedule had counts too, since any worker may start the run.
  const header = {
    input,
    screened: verdicts,
    secrets,
    requestedBy,
    schedule: { id, at, setBy, depth },
    ...(hasDeps && { hasDeps }),
    ...(needs && { needs }),
  };
  const caller = { notifications: [], leavesToWorker: true };
  const run = await start(context, definition, input, options, caller, { header, swap });
  // If the key had a run already, no commit has moved the schedule on.
  if (run.id !== offered) await context.store.swapSchedule(swap(run.id));
}

/** What is left of a finished schedule keeps it from being set again, and holds no input. */
function afterTick(row: StoredSchedule, message: ScheduledMessage, nextAt: number | undefined, lastRunId: string) {
  if (nextAt === undefined && row.isUnnamed) return undefined;
  return { message: nextAt === undefined ? {} : message, nextAt, dueAt: nextAt, lastRunId, error: undefined };
}

const swapOf = (
  { host }: RuntimeContext,
  row: StoredSchedule,
  changes: Partial<StoredSchedule> | undefined,
): ScheduleSwap => ({
  id: row.id,
  tenantId: row.tenantId,
  expected: row.revision,
  next: changes && { ...row, ...changes, revision: host.id() },
});
