// The tables `budgets` and `reservations` of the SQL stores.

import {
  type Balance,
  type BudgetPeriod,
  type Budgets,
  hasRoom,
  type Reservation,
} from "../../core/journal/budgets.ts";
import { all, type Dialect, type Part, TYPES, type Work } from "./sql.ts";

/** Creates the two tables. A budget's `id` is a hash, and no deletion of a user or a tenant reaches its row. */
export function budgetTables(dialect: Dialect): string {
  const { time, real } = TYPES[dialect];
  return `
CREATE TABLE budgets (id TEXT PRIMARY KEY, spent ${real} NOT NULL, ends_at ${time} NOT NULL);
CREATE INDEX budgets_end ON budgets (ends_at);
CREATE TABLE reservations (
  token TEXT NOT NULL, budget TEXT NOT NULL, usd ${real} NOT NULL, worker TEXT NOT NULL, expires_at ${time} NOT NULL,
  PRIMARY KEY (token, budget)
);
CREATE INDEX reservations_budget ON reservations (budget);`;
}

type Row = { id: string; spent: number; token: string | null; usd: number; worker: string; expires_at: number };

/** It is one statement, so that a settlement is seen either before or after. */
function* balances(ids: readonly string[]): Work<Balance[]> {
  const rows = yield* all<Row>(
    "SELECT id, spent, token, usd, worker, expires_at FROM budgets LEFT JOIN reservations ON budget = id WHERE id IN ?",
    ids,
  );
  return ids.map((id) => {
    const own = rows.filter((row) => row.id === id);
    const reservations = own.flatMap(({ token, usd, worker, expires_at: expiresAt }) =>
      token === null ? [] : { token, usd, worker: JSON.parse(worker), expiresAt },
    );
    return { spent: own[0]?.spent ?? 0, reservations };
  });
}

function* reserve(budgets: readonly BudgetPeriod[], { token, usd, worker, expiresAt }: Reservation): Work<boolean> {
  // This locks the rows. Every writer takes them in the order of their ids, which rules out a deadlock.
  for (const { id, endsAt } of budgets.toSorted((a, b) => (a.id < b.id ? -1 : 1)))
    yield* all("INSERT INTO budgets VALUES (?, 0, ?) ON CONFLICT (id) DO UPDATE SET spent = budgets.spent", id, endsAt);
  const found = yield* balances(budgets.map(({ id }) => id));
  // It is there if only the answer to an earlier try was lost.
  if (found.some(({ reservations }) => reservations.some((each) => each.token === token))) return true;
  if (!budgets.every((budget, index) => hasRoom(budget, found[index] as Balance, usd))) return false;
  for (const { id } of budgets)
    yield* all("INSERT INTO reservations VALUES (?, ?, ?, ?, ?)", token, id, usd, JSON.stringify(worker), expiresAt);
  return true;
}

function* settle(token: string, usd: number): Work<void> {
  const rows = yield* all<{ budget: string }>("DELETE FROM reservations WHERE token = ? RETURNING budget", token);
  for (const id of rows.map(({ budget }) => budget).sort())
    yield* all("UPDATE budgets SET spent = spent + ? WHERE id = ?", usd, id);
}

function* dropEnded(before: number): Work<void> {
  yield* all("DELETE FROM reservations WHERE budget IN (SELECT id FROM budgets WHERE ends_at < ?)", before);
  yield* all("DELETE FROM budgets WHERE ends_at < ?", before);
}

/** The budgets of a SQL store, given how that runs statements. */
export const sqlBudgets = (db: Pick<Part, "read" | "write">): Budgets => ({
  reserve: (...args) => db.write(() => reserve(...args)),
  async renew(token, expiresAt) {
    await db.write(() => all("UPDATE reservations SET expires_at = ? WHERE token = ?", expiresAt, token));
  },
  settle: (...args) => db.write(() => settle(...args)),
  balances: (ids) => db.read(() => balances(ids)),
  dropEnded: (before) => db.write(() => dropEnded(before)),
});
