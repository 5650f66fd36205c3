// The queries that list runs and requests in PostgreSQL. `s` is the schema.

import { subjectKey } from "../../../core/journal/indexes.ts";
import type { RequestQuery, RunQuery } from "../../../core/journal/store.ts";
import { tenantColumn, tenantIs } from "../tenant-column.ts";
import { isFromHead } from "../thread-index.ts";
import { digest } from "./changes.ts";

const json = JSON.stringify;

/** How many runs a search tests one by one, before it asks the index. */
const TESTED = 3000;

/** No id has a NUL, and PostgreSQL refuses to be asked for one. */
export const asId = <Id extends string | undefined>(id: Id): Id => id?.replaceAll("\0", "\ufffd") as Id;

/** A query that gives JSON as `body`, and its parameters. */
export type Select = [sql: string, params: unknown[]];

/** A condition with one parameter. It is left out if that is undefined. */
type Filter = [sql: string, param: unknown];

/** The words of a search, and whether to test the first runs for them or to ask the index. */
export interface Search {
  match: string;
  by: "test" | "index";
}

/** `isCurrent` is false for a store at version 1, which has no threads or tenants. */
export function selectRuns(s: string, query: RunQuery, isCurrent: boolean, search?: Search): Select {
  const threads = `${s}.threads`;
  const filters: Filter[] = [
    ["thread = ?", digest(query.threadId)],
    ["id = ANY(?)", query.ids?.map(asId)],
    ["agent = ?", json(query.agent)],
    [`thread IN (SELECT thread FROM ${threads} WHERE origin = ?)`, query.origin],
    [
      `n = ANY(ARRAY(SELECT n FROM ${s}.run_sources JOIN ${s}.runs ON id = run WHERE source = ?))`,
      query.derivedFrom && subjectKey(query.derivedFrom),
    ],
    ["owner = ?", digest(query.userId)],
    ["key = ?", digest(query.key)],
    ["status = ANY(?)", query.status?.map(asId)],
    ["strpos(agent, ?) > 0", json(query.agentSuffix)?.slice(1)],
    // The array makes PostgreSQL search the few due runs, where it might otherwise walk all runs in order.
    [
      `n = ANY(ARRAY(SELECT head FROM ${threads} WHERE due_at <= ?
         UNION ALL SELECT n FROM ${s}.runs WHERE status = 'background' AND due_at <= ?))`,
      query.dueBy,
    ],
    [
      `n >= (SELECT head FROM ${threads} WHERE thread = ?)`,
      isCurrent && isFromHead(query) ? digest(query.threadId) : undefined,
    ],
  ];
  if (search?.by === "index")
    filters.push([`n = ANY(ARRAY(SELECT n FROM ${s}.run_terms WHERE lexemes @@ ?::tsquery))`, search.match]);
  const hasWords = `(SELECT lexemes @@ ?::tsquery FROM ${s}.run_terms WHERE n = found.n)`;
  const test: Filter | undefined = search?.by === "test" ? [hasWords, search.match] : undefined;
  return selectPage(`${s}.runs`, "summary", query, isCurrent, filters, test);
}

/** `isCurrent` is as for runs. */
export function selectRequests(s: string, query: RequestQuery, isCurrent: boolean): Select {
  return selectPage(`${s}.requests`, "body", query, isCurrent, [
    ["open = ?", query.open || undefined],
    [`run IN (SELECT id FROM ${s}.runs WHERE thread = ?)`, digest(query.threadId)],
    [`run IN (SELECT id FROM ${s}.runs WHERE owner = ?)`, digest(query.userId)],
  ]);
}

/** With a `test`, only the first `TESTED` rows are looked at. It knows each as `found`. */
function selectPage(
  table: string,
  column: string,
  query: RunQuery,
  isCurrent: boolean,
  filters: Filter[],
  test?: Filter,
): Select {
  const { newestFirst, tenantId, limit = null } = query;
  const prefix = asId(query.idPrefix);
  const conditions: Filter[] = [
    [tenantIs(tenantId), isCurrent && tenantId !== undefined ? tenantColumn(tenantId) : undefined],
    ...filters,
    ["id >= ?", prefix],
    ["id < ?", prefix === undefined ? undefined : `${prefix}\u{10ffff}`],
    [`n ${newestFirst ? "<" : ">"} (SELECT n FROM ${table} WHERE id = ?)`, asId(query.after)],
  ];
  const given = conditions.filter(([, value]) => value !== undefined);
  const where = given.map(([sql], index) => sql.replaceAll("?", () => `$${index + 2}`)).join(" AND ") || "true";
  const order = `ORDER BY n ${prefix ? "+ 0" : ""} ${newestFirst ? "DESC" : ""}`;
  const source = test
    ? `(SELECT * FROM ${table} WHERE ${where} ${order} LIMIT ${TESTED}) AS found WHERE ${test[0].replace("?", () => `$${given.length + 2}`)}`
    : `${table} WHERE ${where}`;
  const params = [...given, ...(test ? [test] : [])].map(([, value]) => value);
  return [`SELECT ${column} AS body FROM ${source} ${order} LIMIT $1`, [limit, ...params]];
}
