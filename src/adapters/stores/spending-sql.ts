// The table `spending` of the SQL stores.

import type { RunSummary } from "../../core/journal/indexes.ts";
import { type SpendingQuery, type SpendingRow, SpendingTotals, spendingChanges } from "../../core/journal/spending.ts";
import { spenderKey, spenderOf } from "../../core/journal/usage.ts";
import { all, type Dialect, TYPES, type Value, type Work } from "./sql.ts";
import { tenantColumn } from "./tenant-column.ts";

const json = JSON.stringify;
const KEY = "tenant, day, agent, model, origin, shard";
const FIGURES = ["runs", "input", "output", "usd", "unpriced"];

/**
 * Creates the table. `agent` and `model`, which is a `spenderKey`, are JSON. PostgreSQL locks a row until its commit is flushed, so there a total is
 * spread over several rows by `shard`, and runs that end together seldom wait for each other.
 */
export const spendingTable = (dialect: Dialect): string => `
CREATE TABLE spending (
  tenant TEXT, day TEXT, agent TEXT, model TEXT, origin TEXT, shard INTEGER, ${FIGURES.map((name) => `${name} ${TYPES[dialect].real} NOT NULL`).join(", ")},
  PRIMARY KEY (${KEY})
)${dialect === "sqlite" ? " WITHOUT ROWID" : ""};
CREATE INDEX spending_day ON spending (day);`;

/** A statement that adds the rows of a `VALUES` or a `SELECT`, with all of the table's columns, to the totals. */
export const addingTo = (table: string, rows: string): string => `INSERT INTO ${table} AS total ${rows}
  ON CONFLICT (${KEY}) DO UPDATE SET ${FIGURES.map((name) => `${name} = total.${name} + excluded.${name}`).join(", ")}`;

/** A change as a row of the table. */
export const spendingRow = (change: SpendingRow, shard = 0): Record<string, Value> => ({
  ...{
    tenant: tenantColumn(change.tenantId ?? null),
    day: change.day,
    agent: json(change.agent),
    model: json(spenderKey(change.model, change.subAgent)),
    origin: change.origin,
    shard,
  },
  ...{
    runs: change.runs,
    input: change.inputTokens,
    output: change.outputTokens,
    usd: change.usd,
    unpriced: change.unpriced,
  },
});

const ADD = addingTo("spending", "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");

/** Adds rows of the table to the totals. */
export function* addSpending(rows: Iterable<Record<string, Value>>): Work<void> {
  for (const row of rows) yield* all(ADD, ...Object.values(row));
}

/** The totals of some runs, given as their summaries' JSON. Version 1 of the stores kept none. */
export function totalsOf(runs: Iterable<{ summary: string }>): Record<string, Value>[] {
  const totals = new SpendingTotals();
  for (const { summary } of runs)
    for (const change of spendingChanges(undefined, JSON.parse(summary) as RunSummary)) totals.add(change);
  return [...totals.values()].map((total) => spendingRow(total));
}

/** Moves the totals that have no tenant to one. */
export function* assignSpending(tenant: string): Work<void> {
  yield* all(
    addingTo("spending", `SELECT ?, day, agent, model, origin, shard, ${FIGURES} FROM spending WHERE tenant = ''`),
    tenant,
  );
  yield* all("DELETE FROM spending WHERE tenant = ''");
}

/** See `Store.spending`. `table` is its name. */
export function* listSpending({ tenantId, since }: SpendingQuery, table = "spending"): Work<SpendingRow[]> {
  const tenant = tenantColumn(tenantId);
  const rows = yield* all<SpendingRow & { tenant: string }>(
    `SELECT tenant, day, agent, model, origin, sum(runs) AS runs, sum(input) AS "inputTokens", sum(output) AS "outputTokens", sum(usd) AS usd,
     sum(unpriced) AS unpriced FROM ${table} WHERE ${tenant === undefined ? "" : "tenant = ? AND"} day >= ?
     GROUP BY day, tenant, agent, model, origin ORDER BY day, tenant, agent, model, origin`,
    ...(tenant === undefined ? [since] : [tenant, since]),
  );
  return rows.map(({ tenant, ...row }) => ({
    ...row,
    tenantId: tenant === "" ? undefined : JSON.parse(tenant),
    agent: JSON.parse(row.agent),
    ...spenderOf(JSON.parse(row.model)),
  }));
}
