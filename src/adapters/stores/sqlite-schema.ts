import { mkdirSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import type { JournalEvent } from "../../core/journal/events.ts";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { auditTable } from "./audit-sql.ts";
import { budgetTables } from "./budgets-sql.ts";
import { MovedMark } from "./moved.ts";
import { schedulesTable } from "./schedules-sql.ts";
import { signalTables } from "./signals-sql.ts";
import { addSpending, spendingTable, totalsOf } from "./spending-sql.ts";
import { Database } from "./sqlite-driver.ts";
import { TERMS_TABLE } from "./sqlite-search.ts";
import { perform } from "./sqlite-work.ts";
import { THREAD_FACTS_SQL, threadFacts, UNFINISHED_SQL } from "./thread-index.ts";
import { throttleTables } from "./throttles-sql.ts";
import { indexVersion1 } from "./version-1.ts";

/** "STPW": marks a file as ours in its header. */
const APPLICATION_ID = 0x53545057;
/** The version of the tables for runs. */
export const VERSION = 2;

// `commits` (from version 2 on, `journal`) and `blobs` are the journal. `runs`, `requests` and `claims` are indexes over it.
// Columns that hold users' text hold it as JSON, because `libsql` cuts text at a NUL.
const VERSION_1 = `
CREATE TABLE runs (
  n INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, thread TEXT NOT NULL, agent TEXT NOT NULL, user TEXT NOT NULL,
  key TEXT, status TEXT NOT NULL, due_at INTEGER, summary TEXT NOT NULL
);
CREATE INDEX runs_thread ON runs (thread);
CREATE INDEX runs_user ON runs (user) WHERE user <> '""';
CREATE INDEX runs_due ON runs (due_at) WHERE due_at IS NOT NULL;
CREATE UNIQUE INDEX runs_key ON runs (key, agent, user) WHERE key IS NOT NULL;
CREATE TABLE commits (run TEXT NOT NULL, until INTEGER NOT NULL, body TEXT NOT NULL, holes TEXT);
CREATE UNIQUE INDEX commits_run ON commits (run, until);
CREATE TABLE blobs (hash TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE blob_refs (hash TEXT NOT NULL, run TEXT NOT NULL, PRIMARY KEY (run, hash)) WITHOUT ROWID;
CREATE INDEX blob_refs_hash ON blob_refs (hash);
CREATE TABLE requests (
  n INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, run TEXT NOT NULL, open INTEGER NOT NULL, body TEXT NOT NULL
);
CREATE INDEX requests_run ON requests (run);
CREATE INDEX requests_open ON requests (n) WHERE open = 1;
CREATE TABLE claims (
  key TEXT PRIMARY KEY, print TEXT NOT NULL, run TEXT NOT NULL, path TEXT NOT NULL, attempts INTEGER NOT NULL,
  done INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX claims_run ON claims (run);
CREATE TABLE leases (thread TEXT PRIMARY KEY, token TEXT NOT NULL, body TEXT NOT NULL) WITHOUT ROWID;
PRAGMA application_id = ${APPLICATION_ID};
PRAGMA user_version = 1;`;

/** The table that lists the parts in a file. A part may come before the migration of the runs. */
export const PARTS_TABLE =
  "CREATE TABLE IF NOT EXISTS parts (name TEXT PRIMARY KEY, version INTEGER NOT NULL) WITHOUT ROWID";

const REFUSE = "BEGIN SELECT RAISE(ABORT, 'a newer Stepwell has migrated it, so upgrade this process'); END";

// `threads`, `steered` and `run_sources` are indexes over the journal too, and the three tables of checkpoints are a cache of it.
// A process of version 1 only checks the version when it opens the file. So the two tables that all of its writes go
// through get new names, and their old names become views that refuse to be written to.
// Each ALTER parses the whole schema again, so they come first.
const VERSION_2 = `
ALTER TABLE runs ADD tenant TEXT NOT NULL DEFAULT '';
ALTER TABLE requests ADD tenant TEXT NOT NULL DEFAULT '';
ALTER TABLE commits RENAME TO journal;
ALTER TABLE leases RENAME TO thread_leases;
CREATE TABLE threads (
  n INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner TEXT, origin TEXT NOT NULL, head INTEGER, due_at INTEGER,
  updated_at INTEGER NOT NULL, tenant TEXT NOT NULL DEFAULT ''
);
DROP INDEX runs_key;
CREATE UNIQUE INDEX runs_key ON runs (key, agent, user, tenant) WHERE key IS NOT NULL;
CREATE INDEX runs_tenant ON runs (tenant) WHERE tenant <> '';
CREATE INDEX runs_tenant_user ON runs (tenant, user) WHERE tenant <> '';
CREATE INDEX requests_tenant ON requests (tenant) WHERE open = 1 AND tenant <> '';
CREATE INDEX threads_due ON threads (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX threads_origin ON threads (origin) WHERE origin <> 'live';
CREATE INDEX threads_idle ON threads (updated_at) WHERE head IS NULL;
DROP INDEX runs_due;
CREATE INDEX runs_background ON runs (due_at) WHERE status = 'background' AND due_at IS NOT NULL;
CREATE TABLE steered (thread INTEGER, key TEXT, run TEXT NOT NULL, PRIMARY KEY (thread, key)) WITHOUT ROWID;
CREATE TABLE checkpoints (thread INTEGER, name TEXT, run TEXT NOT NULL, until INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (thread, name));
CREATE TABLE checkpoint_parts (thread INTEGER, name TEXT, n INTEGER, body TEXT NOT NULL, PRIMARY KEY (thread, name, n));
CREATE TABLE checkpoint_terms (
  thread INTEGER, name TEXT, term INTEGER, part INTEGER, PRIMARY KEY (thread, name, term, part)
) WITHOUT ROWID;
CREATE TABLE run_sources (source TEXT, run TEXT, PRIMARY KEY (source, run)) WITHOUT ROWID;
CREATE INDEX run_sources_run ON run_sources (run);
CREATE TABLE pruned (
  owner TEXT, thread TEXT, id TEXT NOT NULL, last_entry INTEGER NOT NULL, tenant TEXT NOT NULL, PRIMARY KEY (owner, thread)
) WITHOUT ROWID;
CREATE TABLE erased (at INTEGER, mark TEXT, PRIMARY KEY (at, mark)) WITHOUT ROWID;
CREATE INDEX pruned_thread ON pruned (thread);
${schedulesTable("sqlite")}
${PARTS_TABLE};
CREATE TABLE subscriptions (topic TEXT, subscriber TEXT, expires_at INTEGER NOT NULL, PRIMARY KEY (topic, subscriber)) WITHOUT ROWID;
CREATE TABLE outbox (
  n INTEGER PRIMARY KEY AUTOINCREMENT, subscriber TEXT NOT NULL, news TEXT NOT NULL, run TEXT NOT NULL, agent TEXT NOT NULL,
  key TEXT NOT NULL, attempts INTEGER NOT NULL DEFAULT 0, created_at INTEGER NOT NULL, send_at INTEGER NOT NULL
);
CREATE INDEX outbox_due ON outbox (subscriber, agent, send_at);
CREATE INDEX outbox_run ON outbox (run);
${signalTables("sqlite")}
${TERMS_TABLE}
${auditTable("sqlite")}
${spendingTable("sqlite")}
${budgetTables("sqlite")}
${throttleTables("sqlite")}
CREATE VIEW commits AS SELECT * FROM journal;
CREATE VIEW leases AS SELECT * FROM thread_leases;
CREATE TRIGGER refuse_commit INSTEAD OF INSERT ON commits ${REFUSE};
CREATE TRIGGER refuse_deletion INSTEAD OF DELETE ON commits ${REFUSE};
CREATE TRIGGER refuse_lease INSTEAD OF INSERT ON leases ${REFUSE};
CREATE TRIGGER refuse_release INSTEAD OF DELETE ON leases ${REFUSE};
PRAGMA user_version = 2;`;

const INDEX_THREADS = `
INSERT INTO threads (id, owner, origin, head, due_at, updated_at)
SELECT t.thread, named.user, 'live', t.head, head.due_at, t.updated_at
FROM (
  SELECT thread, min(n) AS first, min(n) FILTER (WHERE user <> '""') AS named,
    min(n) FILTER (WHERE status IN ${UNFINISHED_SQL}) AS head, max(summary ->> '$.updatedAt') AS updated_at
  FROM runs GROUP BY thread
) AS t LEFT JOIN runs AS named ON named.n = t.named LEFT JOIN runs AS head ON head.n = t.head
ORDER BY t.first`;

/** Brings the tables for runs up to date, all or nothing. Of several processes, the first does it and the others wait. */
export function migrateRuns(db: Database, path: string): void {
  db.transaction(() => {
    const version = versionOf(db, path);
    if (version === 0) db.exec(VERSION_1);
    if (version < 2) db.exec(VERSION_2);
    if (version !== 1) return;
    db.exec(INDEX_THREADS);
    const sql = `SELECT run, thread, body FROM runs JOIN journal ON run = id WHERE ${THREAD_FACTS_SQL} ORDER BY n, until`;
    for (const { run, thread, body } of db.iterate<Record<"run" | "thread" | "body", string>>(sql))
      indexThreadFacts(db, thread, run, JSON.parse(body));
    perform(db, indexVersion1());
    perform(db, addSpending(totalsOf(db.iterate("SELECT summary FROM runs"))));
  });
}

/** Stores what some events of a run say of its thread, whose id is given as JSON. */
export function indexThreadFacts(db: Database, thread: string, runId: string, events: readonly JournalEvent[]): void {
  const { origin, keys, sources } = threadFacts(events);
  for (const source of sources) db.run("INSERT OR IGNORE INTO run_sources VALUES (?, ?)", source, runId);
  if (origin) db.run("UPDATE threads SET origin = ? WHERE id = ?", origin, thread);
  for (const key of keys)
    db.run(
      "INSERT OR REPLACE INTO steered SELECT n, ?, ? FROM threads WHERE id = ?",
      JSON.stringify(key),
      runId,
      thread,
    );
}

/** How to open a SQLite file. */
export interface SqliteOptions {
  /** Use `libsql` even where Node has its own driver. */
  driver?: "libsql";
  /** How long to wait for another process's lock, in milliseconds. */
  busyTimeout?: number;
}

/** Opens or creates a store's file, and migrates nothing. Any other file is refused before a byte of it is changed. */
export async function openDatabase(path: string, { driver, busyTimeout = 10_000 }: SqliteOptions): Promise<Database> {
  let db: Database | undefined;
  try {
    const file = resolve(path);
    const stats = statSync(file, { throwIfNoEntry: false });
    // SQLite would take a file of one byte for an empty database.
    if (stats && (!stats.isFile() || stats.size === 1)) throw notOurs(path);
    const mark = new MovedMark(path);
    if (!stats) {
      mark.check();
      createPrivately(file);
    }
    db = await Database.open(file, driver);
    db.busyTimeout = busyTimeout;
    // SQLite's own wait for a lock would block the event loop.
    db.exec("PRAGMA busy_timeout = 0");
    await prepare(db, path);
    db.beforeWrite = mark.check;
    return db;
  } catch (error) {
    db?.abandon();
    throw explain(error, path);
  }
}

/**
 * Creates an empty file that only its owner can use. SQLite gives `-wal` and `-shm` the same mode. Never call it on a
 * file that exists: closing a descriptor drops every POSIX lock that this process holds on the file.
 */
function createPrivately(file: string): void {
  const first = mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  for (let folder = dirname(file); first && folder.length >= first.length; folder = dirname(folder))
    if (basename(folder) === ".stepwell") writeFileSync(join(folder, ".gitignore"), "*\n");
  // Appending spares a file that another process has just created.
  writeFileSync(file, "", { flag: "a", mode: 0o600 });
}

function prepare(db: Database, path: string): Promise<void> {
  return db.whenFree(() => {
    const isEmpty = versionOf(db, path) === 0;
    db.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON");
    // On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore these.
    db.exec("PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON");
    if (isEmpty) migrateRuns(db, path);
  });
}

/** The version of a file's tables for runs, which is 0 if it has none. */
export function versionOf(db: Database, path: string): number {
  const [{ id, version, objects }] = db.all(
    `SELECT application_id AS id, user_version AS version, (SELECT count(*) FROM sqlite_schema) AS objects
     FROM pragma_application_id, pragma_user_version`,
  ) as [{ id: number; version: number; objects: number }];
  if (id === 0 && version === 0 && objects === 0) return 0;
  if (id !== APPLICATION_ID) throw notOurs(path);
  if (version <= VERSION) return version;
  const message = `${path} was written by a newer Stepwell (store version ${version}). Upgrade stepwell; the file was not changed.`;
  throw new StepwellError("store_too_new", message, { value: path });
}

function notOurs(path: string): StepwellError {
  const message = `${path} is not a Stepwell database, and was not changed. Choose another path for the store.`;
  return new StepwellError("store_invalid", message, { value: path });
}

const CAUSES: [pattern: RegExp, code: string, advice: string][] = [
  [/locked|busy/i, "store_locked", "is locked by another program. Close that program and try again"],
  [/full|ENOSPC/i, "store_full", "cannot grow: the disk is full. Free some space, then resume the run"],
  [/malformed|corrupt/i, "store_corrupt", "is damaged. Restore it from a backup, or choose another path"],
];

/** A driver's error as one line that says what to do. */
export function explain(error: unknown, path: string): StepwellError {
  if (error instanceof StepwellError) return error;
  const reason = messageOf(error);
  if (/not a database/i.test(reason)) return notOurs(path);
  const [, code, advice] = CAUSES.find(([pattern]) => pattern.test(reason)) ?? [
    undefined,
    "store_unavailable",
    `cannot be used (${reason}). Check the path, its permissions and the free space`,
  ];
  return new StepwellError(code, `The store ${path} ${advice}.`, { value: path, cause: error });
}
