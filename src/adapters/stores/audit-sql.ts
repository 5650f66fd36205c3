// The table `decisions` of the SQL stores, which is the audit trail.

import type { Audit, AuditEntry, AuditQuery } from "../../core/journal/audit.ts";
import { sourcesErasedBy } from "../../core/journal/audit.ts";
import { type DataSubject, subjectKey } from "../../core/journal/indexes.ts";
import { all, type Dialect, TYPES, UNLIMITED, type Value, type Work } from "./sql.ts";
import { tenantColumn } from "./tenant-column.ts";

const json = JSON.stringify;

/** Creates the table. `thread`, `owner` and `sources` are hashes, and are removed with `details`. */
export const auditTable = (dialect: Dialect): string => `
CREATE TABLE decisions (
  n ${TYPES[dialect].serial}, id TEXT NOT NULL UNIQUE, tenant TEXT NOT NULL, thread TEXT, owner TEXT, sources TEXT,
  at ${TYPES[dialect].time} NOT NULL, facts TEXT NOT NULL, details TEXT, outcome TEXT
);
CREATE INDEX decisions_tenant ON decisions (tenant, n);
CREATE INDEX decisions_thread ON decisions (thread) WHERE thread IS NOT NULL;
CREATE INDEX decisions_derived ON decisions (n) WHERE sources IS NOT NULL;
CREATE INDEX decisions_owner ON decisions (owner) WHERE owner IS NOT NULL;`;

/** The columns that a new entry fills. */
export const AUDIT_COLUMNS = ["id", "tenant", "thread", "owner", "sources", "at", "facts", "details"] as const;

/** A new entry's row. */
export function auditRow({
  id,
  tenantId,
  sources,
  facts,
  details,
}: AuditEntry): Record<(typeof AUDIT_COLUMNS)[number], Value> {
  const { threadId, userId } = details ?? {};
  return {
    id,
    tenant: tenantColumn(tenantId ?? null),
    thread: threadId === undefined ? null : subjectKey({ threadId }),
    owner: userId === undefined ? null : subjectKey({ tenantId, userId }),
    sources: json(sources) ?? null,
    at: facts.at,
    facts: json(facts),
    details: json(details) ?? null,
  };
}

/** Adds an entry, unless it is there. */
export const addToAudit = (entry: AuditEntry): Work<unknown> =>
  all(
    `INSERT INTO decisions (${AUDIT_COLUMNS}) VALUES (${AUDIT_COLUMNS.map(() => "?")}) ON CONFLICT DO NOTHING`,
    ...Object.values(auditRow(entry)),
  );

const ERASE = "UPDATE decisions SET thread = NULL, owner = NULL, sources = NULL, details = NULL WHERE";

/** Removes a tenant's entries, or the details of a user's or a thread's, and the details of the runs that were derived from any of these. */
export function* eraseFromAudit(subject: DataSubject): Work<void> {
  const { threadId, userId } = subject;
  const tenant = tenantColumn(subject.tenantId ?? null);
  if (threadId === undefined && userId === undefined) yield* all("DELETE FROM decisions WHERE tenant = ?", tenant);
  else
    yield* all(
      `${ERASE} ${userId === undefined ? "thread" : "owner"} = ? AND tenant || '' = ?`,
      subjectKey(subject),
      tenant,
    );
  for (const [source, tenants] of sourcesErasedBy(subject))
    yield* all(
      `${ERASE} sources IS NOT NULL AND sources LIKE ? ${tenants ? "AND tenant || '' IN ?" : ""}`,
      `%"${source}"%`,
      ...(tenants ? [tenants.map((each) => tenantColumn(each))] : []),
    );
}

type Row = Pick<AuditEntry, "id"> & { tenant: string; facts: string; details: string | null; outcome: string | null };

function* list(query: AuditQuery): Work<AuditEntry[]> {
  const { tenantId, threadId, since, aboutGrants, after, newestFirst, limit = UNLIMITED } = query;
  const conditions: [string, Value | undefined][] = [
    // With a thread, the index of threads is the narrower one.
    [threadId === undefined ? "tenant = ?" : "tenant || '' = ?", tenantColumn(tenantId)],
    ["thread = ?", threadId === undefined ? undefined : subjectKey({ threadId })],
    ["at >= ?", since],
    // In a JSON string the quotes would be escaped, so this matches only the key.
    ["facts LIKE ?", aboutGrants && '%"always":%'],
    [`n ${newestFirst ? "<" : ">"} (SELECT n FROM decisions WHERE id = ?)`, after],
  ];
  const given = conditions.filter((condition): condition is [string, Value] => condition[1] !== undefined);
  const where = given.map(([sql]) => sql).join(" AND ") || "true";
  const sql = `SELECT id, tenant, facts, details, outcome FROM decisions WHERE ${where} ORDER BY n ${newestFirst ? "DESC" : ""} LIMIT ?`;
  return (yield* all<Row>(sql, ...given.map(([, value]) => value), limit)).map((row) => ({
    id: row.id,
    tenantId: row.tenant ? JSON.parse(row.tenant) : undefined,
    facts: JSON.parse(row.facts),
    details: row.details ? JSON.parse(row.details) : undefined,
    outcome: (row.outcome ?? undefined) as AuditEntry["outcome"],
  }));
}

function* complete(...[entries, owner]: Parameters<Audit["complete"]>): Work<void> {
  const sql = `UPDATE decisions SET outcome = coalesce(outcome, ?),
    owner = CASE WHEN details IS NOT NULL THEN coalesce(owner, ?) END WHERE id = ?`;
  for (const { id, outcome } of entries) yield* all(sql, outcome ?? null, owner ?? null, id);
}

/** The audit trail of a SQL store, given how that runs statements. */
export const sqlAudit = (db: Record<"read" | "write", <T>(work: () => Work<T>) => Promise<T>>): Audit => ({
  list: (query) => db.read(() => list(query)),
  complete: (...args) => db.write(() => complete(...args)),
});
