// The tables `signals` and `waits` of the SQL stores. A signal is buffered while it has a `body`.

import type { NewSignal, SignalChange, SignalMatch, Signals } from "../../core/journal/signals.ts";
import { all, type Dialect, TYPES, type Work } from "./sql.ts";

/** Creates the two tables. */
export function signalTables(dialect: Dialect): string {
  const { serial, time } = TYPES[dialect];
  const id = dialect === "postgres" ? 'text COLLATE "C"' : "TEXT";
  return `
CREATE TABLE signals (
  n ${serial}, id ${id} NOT NULL UNIQUE, name TEXT NOT NULL, key TEXT, body TEXT, owner TEXT, thread TEXT,
  sent_at ${time} NOT NULL, expires_at ${time} NOT NULL, check_at ${time}, run ${id}, wait ${id}
);
CREATE UNIQUE INDEX signals_key ON signals (name, key) WHERE key IS NOT NULL;
CREATE INDEX signals_buffered ON signals (name, n) WHERE body IS NOT NULL;
CREATE INDEX signals_check ON signals (check_at) WHERE check_at IS NOT NULL;
CREATE INDEX signals_expiry ON signals (expires_at) WHERE check_at IS NULL;
CREATE INDEX signals_owner ON signals (owner) WHERE owner IS NOT NULL;
CREATE INDEX signals_thread ON signals (thread) WHERE thread IS NOT NULL;
CREATE TABLE waits (n ${serial}, id ${id} NOT NULL, run ${id} NOT NULL, name TEXT NOT NULL, since ${time} NOT NULL, until ${time} NOT NULL);
CREATE UNIQUE INDEX waits_run ON waits (run, id);
CREATE INDEX waits_name ON waits (name, since, n);`;
}

/** How a store runs statements on those tables. */
export interface SignalDatabase {
  /** What stands before a table's name. */
  prefix: string;
  read<T>(work: () => Work<T>): Promise<T>;
  write<T>(work: () => Work<T>): Promise<T>;
  /** Writes alone among those who give the same `lock`, and reaches the disk before it returns. */
  writeFlushed<T>(work: () => Work<T>, lock: string): Promise<T>;
}

/** Expired signals are deleted this many at a time. */
const BATCH = 500;

/** The signals of a SQL store. */
export class SqlSignals implements Signals {
  readonly #db: SignalDatabase;
  readonly #signals: string;

  constructor(db: SignalDatabase) {
    this.#db = db;
    this.#signals = `${db.prefix}signals`;
  }

  put(signal: NewSignal, max: number): Promise<string | undefined> {
    return this.#db.writeFlushed(() => put(signal, max), `signal ${signal.name}`);
  }

  async match(name: string): Promise<SignalMatch | undefined> {
    const waits = `${this.#db.prefix}waits`;
    const oldest = `SELECT n FROM ${waits} WHERE name = s.name AND since <= s.expires_at AND until > s.sent_at ORDER BY since, n LIMIT 1`;
    const sql = `SELECT found.id AS "signalId", body, w.run AS "runId", w.id AS "waitId" FROM (
      SELECT id, body, (${oldest}) AS wait FROM ${this.#signals} AS s
      WHERE name = ? AND body IS NOT NULL AND (${oldest}) IS NOT NULL ORDER BY n LIMIT 1
    ) AS found JOIN ${waits} AS w ON w.n = found.wait`;
    return (await this.#db.read(() => all<SignalMatch>(sql, name)))[0];
  }

  async consumer(signalId: string): Promise<string | undefined> {
    const sql = `SELECT id FROM ${this.#db.prefix}runs WHERE id = (SELECT run FROM ${this.#signals} WHERE id = ?)`;
    return (await this.#db.read(() => all<{ id: string }>(sql, signalId)))[0]?.id;
  }

  unchecked(now: number, limit: number): Promise<Pick<NewSignal, "id" | "name">[]> {
    const sql = `SELECT id, name FROM ${this.#signals} WHERE check_at <= ? ORDER BY check_at LIMIT ?`;
    return this.#db.read(() => all(sql, now, limit));
  }

  async setCheck(signalId: string, at: number | undefined): Promise<void> {
    const sql = `UPDATE ${this.#signals} SET check_at = ? WHERE id = ? AND check_at IS NOT NULL`;
    await this.#db.write(() => all(sql, at ?? null, signalId));
  }

  async dropExpired(now: number): Promise<void> {
    const isExpired = "expires_at <= ? AND check_at IS NULL";
    const sql = `SELECT n FROM ${this.#signals} WHERE ${isExpired} ORDER BY expires_at LIMIT ${BATCH}`;
    for (let count = BATCH; count === BATCH; ) {
      // Most sweeps find nothing, and take no lock.
      const found = (await this.#db.read(() => all<{ n: number }>(sql, now))).map(({ n }) => n);
      count = found.length;
      if (count > 0)
        await this.#db.write(() => all(`DELETE FROM ${this.#signals} WHERE n IN ? AND ${isExpired}`, found, now));
    }
  }
}

function* put(signal: NewSignal, max: number): Work<string | undefined> {
  const { id, name, key = null, sentAt } = signal;
  yield* all(
    "DELETE FROM signals WHERE name = ? AND key = ? AND expires_at < ? AND check_at IS NULL",
    name,
    key,
    sentAt,
  );
  // Its own id is there if only the answer to an earlier try was lost.
  const sql = "SELECT id FROM signals WHERE id = ? UNION ALL SELECT id FROM signals WHERE name = ? AND key = ?";
  const [first] = yield* all<{ id: string }>(sql, id, name, key);
  if (first) return first.id;
  const buffered = "SELECT count(*) AS count FROM signals WHERE name = ? AND body IS NOT NULL AND expires_at >= ?";
  if (Number((yield* all<{ count: number }>(buffered, name, sentAt))[0]?.count) >= max) return undefined;
  yield* insert(signal);
  return id;
}

const insert = ({ id, name, key, body, owner, thread, sentAt, expiresAt }: NewSignal): Work<unknown> =>
  all(
    "INSERT INTO signals (id, name, key, body, owner, thread, sent_at, expires_at, check_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)",
    ...[id, name, key ?? null, body, owner ?? null, thread ?? null, sentAt, expiresAt],
  );

/** Whether a signal that some events consume is not there to be consumed. */
export function* isAnyTaken(signalIds: readonly string[]): Work<boolean> {
  for (const id of signalIds)
    if ((yield* all("SELECT 1 FROM signals WHERE id = ? AND body IS NOT NULL", id)).length === 0) return true;
  return false;
}

/** Makes a commit's changes in SQLite. `signalFunction` makes them in PostgreSQL, where an append is one statement. */
export function* changeSignals(runId: string, changes: readonly SignalChange[]): Work<void> {
  for (const change of changes) {
    switch (change.do) {
      case "wait": {
        const { id, name, since, until } = change;
        yield* all(
          "INSERT INTO waits (id, run, name, since, until) VALUES (?, ?, ?, ?, ?)",
          id,
          runId,
          name,
          since,
          until,
        );
        break;
      }
      case "end wait":
        yield* change.id === undefined
          ? all("DELETE FROM waits WHERE run = ?", runId)
          : all("DELETE FROM waits WHERE run = ? AND id = ?", runId, change.id);
        break;
      case "consume":
        yield* all(
          `UPDATE signals SET ${CONSUMED}, run = ?, wait = ?, expires_at = iif(key IS NULL, ?, max(expires_at, ?)) WHERE id = ?`,
          ...[runId, change.waitId, change.until, change.keyedUntil, change.id],
        );
        break;
      case "reject":
        yield* all("DELETE FROM signals WHERE name = ? AND key IS NOT NULL AND wait = ?", change.name, change.waitId);
        break;
      case "signal":
        yield* all("DELETE FROM signals WHERE id = ?", change.id);
        yield* insert(change);
    }
  }
}

const CONSUMED = "body = NULL, owner = NULL, thread = NULL, check_at = NULL";

/** Creates the function that makes one `SignalChange`, in the schema `s`. */
export const signalFunction = (s: string): string => `
CREATE FUNCTION ${s}.change_signals(_run text, c json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  CASE c->>'do'
  WHEN 'wait' THEN
    INSERT INTO ${s}.waits (id, run, name, since, until)
    VALUES (c->>'id', _run, c->>'name', (c->>'since')::float8, (c->>'until')::float8);
  WHEN 'end wait' THEN
    IF c->>'id' IS NULL THEN DELETE FROM ${s}.waits WHERE run = _run;
    ELSE DELETE FROM ${s}.waits WHERE run = _run AND id = c->>'id';
    END IF;
  WHEN 'consume' THEN
    UPDATE ${s}.signals SET ${CONSUMED}, run = _run, wait = c->>'waitId',
      expires_at = CASE WHEN key IS NULL THEN (c->>'until')::float8 ELSE greatest(expires_at, (c->>'keyedUntil')::float8) END
    WHERE id = c->>'id' AND body IS NOT NULL;
    IF NOT FOUND THEN RAISE 'claimed'; END IF;
  WHEN 'reject' THEN
    DELETE FROM ${s}.signals WHERE name = c->>'name' AND key IS NOT NULL AND wait = c->>'waitId';
  WHEN 'signal' THEN
    DELETE FROM ${s}.signals WHERE id = c->>'id';
    INSERT INTO ${s}.signals (id, name, body, thread, sent_at, expires_at, check_at)
    VALUES (c->>'id', c->>'name', c->>'body', c->>'thread', (c->>'sentAt')::float8, (c->>'expiresAt')::float8, 0);
  END CASE;
END $$;`;
