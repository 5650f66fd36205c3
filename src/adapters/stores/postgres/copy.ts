import type { RunSummary } from "../../../core/journal/indexes.ts";
import { StepwellError } from "../../../util/errors.ts";
import { AUDIT_COLUMNS } from "../audit-sql.ts";
import { addSpending, totalsOf } from "../spending-sql.ts";
import type { Value } from "../sql.ts";
import type { Database } from "../sqlite-driver.ts";
import { rowOf } from "./changes.ts";
import type { Postgres, Query } from "./connection.ts";
import { postUnfinished } from "./outbox.ts";
import { AS_VERSION_2, indexThreads } from "./schema.ts";
import { perform } from "./work.ts";

/** A SQLite table, and how one of its rows becomes a row of the PostgreSQL table of that name. */
export interface Table {
  name: string;
  /** Default: all columns, in no order. */
  select?: string;
  convert?(row: Record<string, unknown>): object;
  /** Rows that the target has already are the same, and are left. */
  isShared?: boolean;
  /** Its `n` is kept, because other tables refer to it, so the target must have no rows. */
  keepsNumbers?: boolean;
}

/** The tables of the runs. They are copied as they are, since `once` keys outlive the journals that claimed them. The indexes of threads and of search terms are built again, and checkpoints are left behind. */
export const RUN_TABLES: Table[] = [
  {
    name: "runs",
    select: "SELECT summary FROM runs ORDER BY n",
    convert: (row) => rowOf(JSON.parse(String(row.summary)) as RunSummary),
  },
  {
    name: "commits",
    select: `SELECT run, until, body, holes,
               coalesce((SELECT max(until) FROM commits AS earlier WHERE run = commits.run AND until < commits.until), 0) AS since
             FROM commits ORDER BY run, until`,
  },
  { name: "blobs", isShared: true },
  { name: "blob_refs" },
  { name: "requests", select: "SELECT id, run, open, body FROM requests ORDER BY n" },
  { name: "claims" },
];

/** The tables that a store has from version 2 on, and that cannot be built again. */
export const VERSION_2_TABLES: Table[] = [
  { name: "run_sources" },
  {
    name: "signals",
    select:
      "SELECT id, name, key, body, owner, thread, sent_at, expires_at, check_at, run, wait FROM signals ORDER BY n",
  },
  { name: "waits", select: "SELECT id, run, name, since, until FROM waits ORDER BY n" },
  { name: "pruned", isShared: true },
  { name: "schedules" },
  { name: "decisions", select: `SELECT ${AUDIT_COLUMNS}, outcome FROM decisions ORDER BY n` },
  { name: "budgets" },
  { name: "reservations" },
  { name: "throttle_slots", isShared: true },
  { name: "subscriptions", isShared: true },
  {
    name: "outbox",
    select: "SELECT subscriber, news, run, agent, key, attempts, created_at, send_at FROM outbox ORDER BY n",
  },
];

/** A statement is sent when it has this many rows or characters. */
const BATCH = { rows: 1000, characters: 8_000_000 };

/** The code of the error for a copy that may or may not have been committed. */
export const COPY_IN_DOUBT = "store_copy_in_doubt";

/** Copies tables from one snapshot, all or nothing, and counts the rows of each. */
export async function copyTables(source: Database, target: Postgres, tables: Table[]): Promise<Record<string, number>> {
  source.exec("BEGIN");
  let isSent = false;
  const copy = async (query: Query) => {
    await query(`SET LOCAL idle_in_transaction_session_timeout = 0; ${AS_VERSION_2}`);
    const counts: Record<string, number> = {};
    for (const table of tables) counts[table.name] = await copyTable(source, query, table, target.place);
    await indexThreads(query);
    const hasTotals = source.all("SELECT 1 FROM sqlite_schema WHERE name = 'spending'").length > 0;
    const totals = hasTotals
      ? source.all<Record<string, Value>>("SELECT * FROM spending")
      : totalsOf(source.iterate("SELECT summary FROM runs"));
    await perform(query, addSpending(totals));
    await postUnfinished(query);
    isSent = true;
    return counts;
  };
  return target.transaction(copy, "copy", { retry: 0 }).catch((cause) => {
    const message = `The store at ${target.place} did not confirm that the copy was committed. Run the same command again: it finishes the copy, or finds that it is complete.`;
    throw isSent ? new StepwellError(COPY_IN_DOUBT, message, { cause }) : cause;
  });
}

async function copyTable(source: Database, query: Query, table: Table, place: string): Promise<number> {
  const { name, select = `SELECT * FROM ${name}`, convert = (row) => row } = table;
  const taken = () =>
    new StepwellError(
      "store_conflict",
      `The store at ${place} already has ${name} that conflict with the source's. If you have copied this source before, use the target as it is. Otherwise choose an empty database or schema; nothing was copied.`,
    );
  let [count, characters, columns, batch] = [0, 0, "", [] as string[]];
  const send = async () => {
    const sql = `INSERT INTO ${name} (${columns}) SELECT ${columns} FROM json_populate_recordset(NULL::${name}, $1)`;
    await query(table.isShared ? `${sql} ON CONFLICT DO NOTHING` : sql, [`[${batch}]`]).catch((error) =>
      Promise.reject(error.code === "23505" ? taken() : error),
    );
    [characters, batch] = [0, []];
  };
  for (const stored of source.iterate<Record<string, unknown>>(select)) {
    const row = convert(stored);
    if (count++ === 0) {
      columns = Object.keys(row)
        .map((column) => `"${column}"`)
        .join();
      if (
        table.keepsNumbers &&
        (await query(`LOCK ${name}`).then(() => query(`SELECT FROM ${name} LIMIT 1`))).length > 0
      )
        throw taken();
    }
    const text = JSON.stringify(row);
    characters += text.length;
    if (batch.push(text) >= BATCH.rows || characters >= BATCH.characters) await send();
  }
  if (batch.length > 0) await send();
  if (table.keepsNumbers && count > 0)
    await query(`SELECT setval(pg_get_serial_sequence('${name}', 'n'), max(n)) FROM ${name}`);
  return count;
}
