// The tables `throttle_slots` and `throttle_backlogs` of the SQL stores.

import {
  assignSlots,
  type BacklogSummary,
  type SlotClaim,
  type Throttles,
  type WindowShare,
} from "../../core/journal/throttles.ts";
import { all, type Dialect, TYPES, type Work } from "./sql.ts";

/** Creates the two tables. `throttle` and `tenant` are hashes. */
export function throttleTables(dialect: Dialect): string {
  const { time, real } = TYPES[dialect];
  return `
CREATE TABLE throttle_slots (
  id TEXT PRIMARY KEY, throttle TEXT NOT NULL, tenant TEXT NOT NULL, tokens ${real} NOT NULL, until ${time} NOT NULL
);
CREATE INDEX throttle_slots_window ON throttle_slots (throttle, until);
CREATE INDEX throttle_slots_end ON throttle_slots (until);
CREATE TABLE throttle_backlogs (
  throttle TEXT NOT NULL, queue TEXT NOT NULL, tenant TEXT NOT NULL, requests ${real} NOT NULL, tokens ${real} NOT NULL,
  since ${time} NOT NULL, until ${time} NOT NULL, PRIMARY KEY (throttle, queue, tenant)
);`;
}

/** A statement inserts at most this many rows, since the number of its values is limited. */
const BATCH = 500;

function* insert(table: string, rows: (string | number)[][], onConflict = ""): Work<void> {
  for (let start = 0; start < rows.length; start += BATCH) {
    const batch = rows.slice(start, start + BATCH);
    const values = batch.map((row) => `(${row.map(() => "?")})`);
    yield* all(`INSERT INTO ${table} VALUES ${values} ${onConflict}`, ...batch.flat());
  }
}

function* take(claim: SlotClaim, dialect: Dialect): Work<Awaited<ReturnType<Throttles["take"]>>> {
  const { throttle, queue, now, slotsUntil, waitsUntil } = claim;
  // The slots of every throttle go, since a key that has been replaced is never asked for again.
  const skipLocked = dialect === "postgres" ? "FOR UPDATE SKIP LOCKED" : "";
  yield* all(
    `DELETE FROM throttle_slots WHERE id IN (SELECT id FROM throttle_slots WHERE until < ? ${skipLocked})`,
    now,
  );
  yield* all("DELETE FROM throttle_backlogs WHERE throttle = ? AND (queue = ? OR until < ?)", throttle, queue, now);
  const window = yield* all<WindowShare & { until: number }>(
    `SELECT tenant, count(*) AS requests, sum(tokens) AS tokens, min(until) AS until FROM throttle_slots
     WHERE throttle = ? AND until >= ? GROUP BY tenant`,
    throttle,
    now,
  );
  const others = yield* all<BacklogSummary>(
    "SELECT tenant, requests, tokens, since FROM throttle_backlogs WHERE throttle = ?",
    throttle,
  );
  const { slots, waiting } = assignSlots(claim, window, others);
  // A slot is there if only the answer to an earlier try was lost.
  yield* insert(
    "throttle_slots",
    slots.map(({ id, tenant, tokens }) => [id, throttle, tenant, tokens, slotsUntil]),
    "ON CONFLICT (id) DO UPDATE SET until = excluded.until",
  );
  yield* insert(
    "throttle_backlogs",
    waiting.map(({ tenant, requests, tokens, since }) => [
      throttle,
      queue,
      tenant,
      requests,
      tokens,
      since,
      waitsUntil,
    ]),
  );
  const nextAt = window.length > 0 ? Math.min(...window.map(({ until }) => until)) : undefined;
  return { granted: slots.map(({ id }) => id), nextAt };
}

/** The throttles of a SQL store. `write` runs a transaction, alone among those that give the same `lock`. */
export const sqlThrottles = (
  dialect: Dialect,
  write: <T>(work: () => Work<T>, lock?: string) => Promise<T>,
): Throttles => ({
  take: (claim) => write(() => take(claim, dialect), `throttle ${claim.throttle}`),
  async finish(slotId, tokens, until) {
    const sql = "UPDATE throttle_slots SET tokens = ?, until = CASE WHEN until < ? THEN until ELSE ? END WHERE id = ?";
    await write(() => all(sql, tokens, until, until, slotId));
  },
});
