// Gives a tenant to all that a SQL store holds without one. This is the only change that is ever made to a stored event.

import { tenantSuffix } from "../../core/journal/tenants.ts";
import { StepwellError } from "../../util/errors.ts";
import { CHANNEL_TABLES } from "./channel-tables.ts";
import { assignSpending } from "./spending-sql.ts";
import { all, type Dialect, type Work } from "./sql.ts";
import { tenantColumn } from "./tenant-column.ts";

/** How much has been assigned. */
export type Assigned = Record<"runs" | "schedules", number>;

/** The names that differ between the two stores. */
const NAMES = {
  sqlite: { journal: "journal", leases: "thread_leases", user: "user", thread: "id" },
  postgres: { journal: "commits", leases: "leases", user: "coalesce(owner, '')", thread: "thread" },
};

/** SQL for a JSON object in a column with one more field at its start, after `depth` opening brackets. Its value is a parameter. */
const withField = (column: string, depth = 1) =>
  `substr(${column}, 1, ${depth}) || '"tenantId":' || ? || ',' || substr(${column}, ${depth + 1})`;

/** Does it in one transaction. `once` keys stay as they are, since they cannot be read back from their hashes. */
export function* assignTenant(dialect: Dialect, tenantId: string): Work<Assigned> {
  const { journal, leases, user, thread } = NAMES[dialect];
  const [tenant, suffix] = [tenantColumn(tenantId), tenantSuffix(tenantId)];
  const twins = "SELECT id FROM schedules WHERE tenant = '' AND id IN (SELECT id FROM schedules WHERE tenant = ?)";
  for (const { id } of yield* all<{ id: string }>(twins, tenant)) {
    const message = `The schedule ${id} exists both in the tenant and without a tenant. Remove one of the two; nothing was changed.`;
    throw new StepwellError("store_conflict", message);
  }

  // An eval over other tenants' runs stays the platform's.
  const shared = "SELECT thread FROM runs WHERE id IN (SELECT run FROM run_sources WHERE source LIKE '.%')";
  yield* all(`UPDATE threads SET tenant = ? WHERE tenant = '' AND ${thread} NOT IN (${shared})`, tenant);
  const moved = `tenant = '' AND thread IN (SELECT ${thread} FROM threads WHERE tenant = ?)`;
  const runs = `(SELECT id FROM runs WHERE ${moved})`;
  // A process that still executes one of the runs has read its header, and must not continue.
  yield* all(`DELETE FROM ${leases}`);
  for (const table of ["checkpoints", "checkpoint_parts", "checkpoint_terms"]) yield* all(`DELETE FROM ${table}`);
  const isFirst = `until = (SELECT min(until) FROM ${journal} AS other WHERE other.run = ${journal}.run)`;
  yield* all(
    `UPDATE ${journal} SET body = ${withField("body", 2)} WHERE run IN ${runs} AND ${isFirst}`,
    tenant,
    tenant,
  );
  yield* all(`UPDATE requests SET tenant = ? WHERE run IN ${runs}`, tenant, tenant);
  yield* all(`UPDATE waits SET name = name || ? WHERE run IN ${runs}`, suffix, tenant);
  // Of two runs with the same start key, the tenant's own keeps it.
  const start = `key, agent, ${user}`;
  const own = `SELECT ${start} FROM runs WHERE tenant = ? AND key IS NOT NULL`;
  yield* all(`UPDATE runs SET key = NULL WHERE ${moved} AND (${start}) IN (${own})`, tenant, tenant);
  const sql = `UPDATE runs SET tenant = ?, summary = ${withField("summary")} WHERE ${moved} RETURNING 1`;
  const count = (yield* all(sql, tenant, tenant, tenant)).length;

  const isRepeat = "(name || ?, key) IN (SELECT name, key FROM signals WHERE key IS NOT NULL)";
  yield* all(`DELETE FROM signals WHERE name NOT LIKE '%.%' AND ${isRepeat}`, suffix);
  yield* all("UPDATE signals SET name = name || ?, owner = owner || ? WHERE name NOT LIKE '%.%'", suffix, suffix);
  yield* all("UPDATE decisions SET tenant = ?, owner = owner || ? WHERE tenant = ''", tenant, suffix);
  yield* assignSpending(tenant);
  yield* all("DELETE FROM pruned WHERE (owner || ?, thread) IN (SELECT owner, thread FROM pruned)", suffix);
  yield* all("UPDATE pruned SET tenant = ?, owner = owner || ? WHERE tenant = ''", tenant, suffix);
  if ((yield* all("SELECT 1 FROM parts WHERE name = 'cache'")).length > 0) yield* all("DELETE FROM cached");
  const hasChannels = (yield* all("SELECT 1 FROM parts WHERE name = 'channels'")).length > 0;
  for (const table of hasChannels ? CHANNEL_TABLES : [])
    yield* all(`UPDATE ${table} SET tenant = ?, owner = owner || ? WHERE tenant = ''`, tenant, suffix);
  const schedules = yield* all(
    `UPDATE schedules SET tenant = ?, body = ${withField("body")} WHERE tenant = '' RETURNING 1`,
    tenant,
    tenant,
  );
  return { runs: count, schedules: schedules.length };
}
