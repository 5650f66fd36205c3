// Changes to the table of schedules, and what the end of a run means for it.

import { StepwellError } from "../../../util/errors.ts";
import { canonical, toJson } from "../../../util/json.ts";
import type { Host } from "../../engine/lease.ts";
import { isOver } from "../../journal/events.ts";
import type { ScheduleLimits, ScheduleQuery, StoredSchedule } from "../../journal/schedules.ts";
import type { RunState } from "../../journal/state.ts";
import type { Store } from "../../journal/store.ts";

/** The parts of a runtime that these functions need. */
interface Parts {
  store: Store;
  host: Host;
}

/** A row before it is given its revision. */
export type ScheduleFields = Omit<StoredSchedule, "revision">;

/** What tells one schedule from all others. */
type ScheduleName = Pick<StoredSchedule, "id" | "tenantId">;

const LIMITS: ScheduleLimits = { threadId: 100, userId: 1000 };
/** The most characters that a schedule's row may have as JSON. */
const MAX_SIZE = 1_000_000;

/** A schedule's row, even if it has finished. */
export const findSchedule = async (store: Store, { id, tenantId }: ScheduleName): Promise<StoredSchedule | undefined> =>
  (await store.schedules({ id, tenantId: tenantId ?? null, withFinished: true }))[0];

/** Stores what `change` makes of a schedule's row, within the limits. It starts over if a tick or a caller gets in between. */
export async function saveSchedule(
  { store, host }: Parts,
  name: ScheduleName,
  change: (old: StoredSchedule | undefined) => ScheduleFields,
): Promise<StoredSchedule> {
  for (;;) {
    const old = await findSchedule(store, name);
    const next = { ...change(old), revision: old?.revision ?? "" };
    const text = canonical(toJson(next));
    if (old && text === canonical(toJson(old))) return old;
    if (text.length > MAX_SIZE)
      throw new StepwellError(
        "invalid_input",
        "A schedule may hold at most 1 MB. Store larger data elsewhere, and pass its id.",
      );
    next.revision = host.id();
    const result = await store.swapSchedule({ ...name, expected: old?.revision, next }, LIMITS);
    if (result === "ok") return next;
    if (result === "changed") continue;
    const message = `A ${result === "threadId" ? "thread" : "user"} has at most ${LIMITS[result]} schedules and reminders. Remove one first.`;
    throw new StepwellError("too_many_schedules", message, { value: next[result] });
  }
}

/** Removes the schedules that meet a query, finished ones too. Resolves to whether any had a tick to come. */
export async function removeSchedules(store: Store, query: ScheduleQuery): Promise<boolean> {
  let wasPending = false;
  for (;;) {
    const rows = await store.schedules({ ...query, withFinished: true, limit: 100 });
    if (rows.length === 0) return wasPending;
    for (const { id, tenantId, revision, nextAt } of rows)
      if ((await store.swapSchedule({ id, tenantId, expected: revision, next: undefined })) === "ok")
        wasPending ||= nextAt !== undefined;
  }
}

/** Removes the reminders that some runs have set. A reminder's run that has been created already is not cancelled. */
export async function removeRemindersOf({ store }: Pick<Parts, "store">, runIds: readonly string[]): Promise<void> {
  if (runIds.length > 0) await removeSchedules(store, { setBy: runIds });
}

/** Whether a run was cancelled by someone, and not superseded or deleted, which both give a reason. */
export const wasCancelled = ({ status, stop }: RunState): boolean =>
  status === "cancelled" && stop?.type === "run-ended" && stop.stopReason === undefined;

/** Whether a run has just ended in a way that `settleSchedules` acts on. */
export const affectsSchedules = (run: RunState): boolean =>
  wasCancelled(run) || (isOver(run.status) && run.header.schedule !== undefined);

/**
 * Removes a cancelled run's reminders, and lets a tick go that has waited for this run. A process may die before it
 * gets here, so the sweep looks at both again.
 */
export async function settleSchedules({ store, host }: Parts, run: RunState): Promise<void> {
  if (!affectsSchedules(run)) return;
  if (wasCancelled(run)) await removeRemindersOf({ store }, [run.id]);
  const { schedule, tenantId } = run.header;
  const row = schedule && (await findSchedule(store, { id: schedule.id, tenantId }));
  if (row?.lastRunId !== run.id || row.dueAt === row.nextAt || row.error) return;
  const next = { ...row, dueAt: row.nextAt, revision: host.id() };
  await store.swapSchedule({ id: row.id, tenantId, expected: row.revision, next });
}
