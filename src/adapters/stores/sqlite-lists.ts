// The queries that list runs and requests in SQLite.

import { subjectKey } from "../../core/journal/indexes.ts";
import type { RequestQuery, RunQuery } from "../../core/journal/store.ts";
import type { Param } from "./sqlite-driver.ts";
import { tenantColumn, tenantIs } from "./tenant-column.ts";
import { isFromHead } from "./thread-index.ts";

const json = JSON.stringify;

/** A query that gives JSON as `body`, and its parameters. */
export type Select = [sql: string, ...params: Param[]];

/** A condition with one parameter. It is left out if that is undefined. */
type Filter = [sql: string, param: Param | undefined];

/** `isCurrent` is false for a file at version 1, which has no threads or tenants. `among` selects the `n` of the runs that a search has found. */
export function selectRuns(query: RunQuery, isCurrent: boolean, among?: [sql: string, param: string]): Select {
  const fromHead = isCurrent && isFromHead(query);
  const isNarrow = [query.threadId, query.key, query.idPrefix, query.ids, query.derivedFrom].some(
    (each) => each !== undefined,
  );
  return selectPage("runs", "summary", query, { isNarrow, isCurrent }, [
    // SQLite has no statistics, so a `+` keeps it off the index of a column when another narrows the search more.
    [`${query.key === undefined ? "" : "+"}thread = ?`, json(query.threadId)],
    ["id IN (SELECT value FROM json_each(?))", json(query.ids)],
    ["agent = ?", json(query.agent)],
    [
      query.origin === "live"
        ? "(SELECT origin FROM threads WHERE id = thread) = ?"
        : "+thread IN (SELECT id FROM threads WHERE origin = ? AND origin <> 'live')",
      query.origin,
    ],
    [`id IN (SELECT run FROM run_sources WHERE source = ?)`, query.derivedFrom && subjectKey(query.derivedFrom)],
    [
      query.tenantId ? "user = ?" : `${query.threadId === undefined ? "" : "+"}user = ? AND user <> '""'`,
      json(query.userId),
    ],
    ["key = ?", json(query.key)],
    ["status IN (SELECT value FROM json_each(?))", json(query.status)],
    ["instr(agent, ?) > 0", json(query.agentSuffix)?.slice(1)],
    [`${isNarrow ? "+" : ""}n IN (${among?.[0]})`, among?.[1]],
    // The subquery makes SQLite search the few due runs, where it would otherwise walk all runs in order.
    // Without INDEXED BY, newer versions build a temporary index of all runs each time.
    [
      `n IN (WITH given AS (SELECT ? AS due) SELECT head FROM given CROSS JOIN threads WHERE due_at <= due
         UNION ALL SELECT n FROM given CROSS JOIN runs INDEXED BY runs_background
         WHERE status = 'background' AND due_at <= due)`,
      query.dueBy,
    ],
    ["n >= (SELECT head FROM threads WHERE id = ?)", fromHead ? json(query.threadId) : undefined],
  ]);
}

/** `isCurrent` is as for runs. */
export function selectRequests(query: RequestQuery, isCurrent: boolean): Select {
  const isNarrow = query.threadId !== undefined || query.idPrefix !== undefined;
  // Every tenant may have a user with this id, so the tenant's requests are the fewer.
  const ofUser = query.tenantId
    ? "(SELECT user FROM runs WHERE id = run) = ?"
    : `run IN (SELECT id FROM runs WHERE user = ? AND user <> '""')`;
  return selectPage("requests", "body", query, { isNarrow, isCurrent }, [
    ["open = 1 AND ?", query.open ? 1 : undefined],
    ["run IN (SELECT id FROM runs WHERE thread = ?)", json(query.threadId)],
    [ofUser, json(query.userId)],
  ]);
}

/** With `isNarrow`, another index finds fewer rows than that of tenants. */
function selectPage(
  table: string,
  column: string,
  { idPrefix, after, newestFirst, tenantId, limit = -1 }: RunQuery,
  { isNarrow, isCurrent }: { isNarrow: boolean; isCurrent: boolean },
  filters: Filter[],
): Select {
  const conditions: Filter[] = [
    [
      isNarrow ? "+tenant = ?" : tenantIs(tenantId),
      isCurrent && tenantId !== undefined ? tenantColumn(tenantId) : undefined,
    ],
    ...filters,
    ["id >= ?", idPrefix],
    ["id < ?", idPrefix === undefined ? undefined : `${idPrefix}\u{10ffff}`],
    [`n ${newestFirst ? "<" : ">"} (SELECT n FROM ${table} WHERE id = ?)`, after],
  ];
  const given = conditions.filter((condition): condition is [string, Param] => condition[1] !== undefined);
  const where = given.map(([sql]) => sql).join(" AND ") || "1";
  const sql = `SELECT ${column} AS body FROM ${table} WHERE ${where} ORDER BY n ${newestFirst ? "DESC" : ""} LIMIT ?`;
  return [sql, ...given.map(([, param]) => param), limit];
}
