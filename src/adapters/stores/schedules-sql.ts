// The table `schedules`, for both SQL stores.

import { subjectKey } from "../../core/journal/indexes.ts";
import type {
  ScheduleLimits,
  ScheduleQuery,
  ScheduleSwap,
  StoredSchedule,
  SwapResult,
} from "../../core/journal/schedules.ts";
import { all, type Dialect, type Statement, TYPES, UNLIMITED, type Value, type Work } from "./sql.ts";
import { tenantColumn, tenantIs } from "./tenant-column.ts";

const json = JSON.stringify;

/**
 * The table and its indexes. `id` and `agent` are JSON, and `thread` and `owner` are hashes. An id is unique within its
 * `tenant`, which is empty for a schedule that has none. The index of due times leads with the agent, so that a sweep
 * never reads the schedules of agents that its process does not know.
 */
export const schedulesTable = (dialect: Dialect): string => `
CREATE TABLE schedules (
  tenant text NOT NULL DEFAULT '', id text ${dialect === "postgres" ? 'COLLATE "C" ' : ""}NOT NULL, revision text NOT NULL,
  agent text NOT NULL, thread text, owner text, set_by text, due_at ${TYPES[dialect].time}, body text NOT NULL,
  PRIMARY KEY (id, tenant)
);
CREATE INDEX schedules_due ON schedules (agent, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX schedules_thread ON schedules (thread, id) WHERE thread IS NOT NULL;
CREATE INDEX schedules_owner ON schedules (owner, id) WHERE owner IS NOT NULL;
CREATE INDEX schedules_tenant ON schedules (tenant, id) WHERE tenant <> '';
CREATE INDEX schedules_set_by ON schedules (set_by) WHERE set_by IS NOT NULL;`;

const threadOf = ({ threadId }: { threadId?: string }) =>
  threadId === undefined ? undefined : subjectKey({ threadId });
const ownerOf = ({ userId }: { userId?: string }) => (userId === undefined ? undefined : subjectKey({ userId }));

/** The statement that lists schedules. Read its rows with `toSchedules`. */
export function selectSchedules(query: ScheduleQuery, table = "schedules"): Statement {
  const { setBy, dueBy, limit = UNLIMITED } = query;
  const conditions: [string, Value | undefined][] = [
    [tenantIs(query.tenantId), tenantColumn(query.tenantId)],
    ["id = ?", json(query.id)],
    ["thread = ?", threadOf(query)],
    ["owner = ?", ownerOf(query)],
    ["agent IN ?", query.agents?.map((agent) => json(agent))],
    ["set_by IN ?", setBy === true ? undefined : setBy],
    ["due_at <= ?", dueBy],
    ["id > ?", json(query.after)],
  ];
  const given = conditions.filter((condition): condition is [string, Value] => condition[1] !== undefined);
  const where = [
    "true",
    ...given.map(([sql]) => sql),
    ...(setBy ? ["set_by IS NOT NULL"] : []),
    ...(query.withFinished ? [] : ["due_at IS NOT NULL"]),
  ];
  // An order that no index has keeps the planner from walking all ids to find the few reminders of a run.
  const order = dueBy !== undefined ? "agent, due_at" : Array.isArray(setBy) ? "id || ''" : "id, tenant";
  return {
    sql: `SELECT body FROM ${table} WHERE ${where.join(" AND ")} ORDER BY ${order} LIMIT ?`,
    params: [...given.map(([, value]) => value), limit],
  };
}

/** The schedules in the rows of that statement. */
export const toSchedules = (rows: readonly { body: string }[]): StoredSchedule[] =>
  rows.map(({ body }) => JSON.parse(body));

/** See `Store.schedules`. */
export function* listSchedules(query: ScheduleQuery): Work<StoredSchedule[]> {
  const { sql, params } = selectSchedules(query);
  return toSchedules(yield* all<{ body: string }>(sql, ...params));
}

/** See `Store.swapSchedule`. With `limits`, the caller lets only one writer in at a time. */
export function* swapSchedule(
  { id, tenantId, expected, next }: ScheduleSwap,
  limits?: ScheduleLimits,
): Work<SwapResult> {
  const [row, tenant] = ["tenant = ? AND id = ? AND revision = ?", tenantColumn(tenantId ?? null)];
  if (!next)
    return outcome(yield* all(`DELETE FROM schedules WHERE ${row} RETURNING 1`, tenant, json(id), expected ?? null));
  const [thread = null, owner = null] = [threadOf(next), ownerOf(next)];
  for (const [name, column, value] of [
    ["threadId", "thread", thread],
    ["userId", "owner", owner],
  ] as const) {
    if (!limits || value === null || next.dueAt === undefined) continue;
    const sql = `SELECT count(*) AS others FROM schedules WHERE tenant = ? AND ${column} = ? AND due_at IS NOT NULL AND id <> ?`;
    const [{ others } = { others: 0 }] = yield* all<{ others: number }>(sql, tenant, value, json(id));
    if (others >= limits[name]) return name;
  }
  const columns = "(revision, agent, thread, owner, set_by, due_at, body, tenant, id)";
  const values = [next.revision, json(next.agent), thread, owner, next.setBy ?? null, next.dueAt ?? null, json(next)];
  const written = "(?, ?, ?, ?, ?, ?, ?, ?, ?)";
  return outcome(
    yield* expected === undefined
      ? all(
          `INSERT INTO schedules ${columns} VALUES ${written} ON CONFLICT DO NOTHING RETURNING 1`,
          ...values,
          tenant,
          json(id),
        )
      : all(
          `UPDATE schedules SET revision = ?, agent = ?, thread = ?, owner = ?, set_by = ?, due_at = ?, body = ? WHERE ${row} RETURNING 1`,
          ...values,
          tenant,
          json(id),
          expected,
        ),
  );
}

const outcome = (rows: unknown[]): SwapResult => (rows.length > 0 ? "ok" : "changed");

/** Whether a swap would find the revision that it expects. */
export function* isExpected({ id, tenantId, expected }: ScheduleSwap): Work<boolean> {
  const [found] = yield* listSchedules({ id, tenantId: tenantId ?? null, withFinished: true });
  return found?.revision === expected;
}

/** A tick's swap as a change that PostgreSQL's `append_commit` makes. A tick changes no column but these. */
export const tickChange = ({ id, tenantId, expected, next }: ScheduleSwap) => ({
  do: "tick",
  tenant: tenantColumn(tenantId ?? null),
  id: json(id),
  expected,
  revision: next?.revision,
  due_at: next?.dueAt,
  body: json(next),
});

/** The function that makes that change, in the schema `s`. */
export const tickFunction = (s: string): string => `
CREATE FUNCTION ${s}.advance_schedule(c json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF c->>'body' IS NULL THEN
    DELETE FROM ${s}.schedules WHERE tenant = c->>'tenant' AND id = c->>'id' AND revision = c->>'expected';
  ELSE
    UPDATE ${s}.schedules SET revision = c->>'revision', due_at = (c->>'due_at')::float8, body = c->>'body'
    WHERE tenant = c->>'tenant' AND id = c->>'id' AND revision = c->>'expected';
  END IF;
  IF NOT FOUND THEN RAISE 'fenced'; END IF;
END $$;`;
