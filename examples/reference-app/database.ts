// The application's own data, on SQLite or PostgreSQL. Every write is one statement that can safely be repeated, so
// several processes can share the database, and any of them can be killed.
import { randomBytes } from "node:crypto";
import { mkdirSync } from "node:fs";
import { dirname } from "node:path";

const TABLES = `
  CREATE TABLE IF NOT EXISTS orders (
    shop TEXT, id TEXT, customer TEXT, item TEXT, price INTEGER, status TEXT, PRIMARY KEY (shop, id));
  CREATE TABLE IF NOT EXISTS refunds (
    shop TEXT, order_id TEXT, amount INTEGER, paid_at BIGINT, PRIMARY KEY (shop, order_id));
  CREATE TABLE IF NOT EXISTS secrets (name TEXT PRIMARY KEY, value TEXT);
  CREATE TABLE IF NOT EXISTS bank_transfers (
    idempotency_key TEXT PRIMARY KEY, transfer TEXT, due_at BIGINT, deliveries INTEGER DEFAULT 0);`;

export interface Database {
  /** The rows of one statement, whose values are written as $1, $2 and so on. */
  query<Row>(sql: string, ...values: (string | number)[]): Promise<Row[]>;
  close(): Promise<void>;
}

/** Opens a `postgres://` URL, a SQLite file or `":memory:"`. */
export const openDatabase = (location: string): Promise<Database> =>
  /^postgres(ql)?:/.test(location) ? openPostgres(location) : openSqlite(location);

async function openPostgres(connectionString: string): Promise<Database> {
  const { Pool } = await import("pg");
  const pool = new Pool({ connectionString }).on("error", console.error);
  // The lock makes processes that start together take turns.
  await pool.query(`SELECT pg_advisory_xact_lock(4800); ${TABLES}`);
  return { query: async (sql, ...values) => (await pool.query(sql, values)).rows, close: () => pool.end() };
}

async function openSqlite(path: string): Promise<Database> {
  const { default: Sqlite } = await import("libsql");
  mkdirSync(dirname(path), { recursive: true });
  const db = new Sqlite(path);
  db.exec(`PRAGMA busy_timeout = 10000; BEGIN IMMEDIATE; ${TABLES} COMMIT;`);
  return {
    query: async (sql, ...values) => db.prepare(sql.replaceAll("$", "?")).all(values) as never[],
    close: async () => void db.close(),
  };
}

/** A random secret that is made at the first start and is the same in every process. */
export async function secretOf(db: Database, name: string): Promise<string> {
  const [row] = await db.query<{ value: string }>(
    "INSERT INTO secrets VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET name = $1 RETURNING value",
    name,
    randomBytes(32).toString("base64"),
  );
  if (!row) throw new Error(`The secret "${name}" was not stored.`);
  return row.value;
}
