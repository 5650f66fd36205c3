import { mkdirSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { messageOf, StepwellError } from "../journal/errors.ts";
import { MovedMark } from "./moved.ts";
import { Database } from "./sqlite-driver.ts";

/** "STPW": marks a file as ours in its header. */
const APPLICATION_ID = 0x53545057;
const VERSION = 1;

// `commits` and `blobs` are the journal. `runs`, `requests` and `claims` are indexes over it.
// Columns that hold users' text hold it as JSON, because `libsql` cuts text at a NUL.
const SCHEMA = `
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
PRAGMA user_version = ${VERSION};`;

/** How to open a SQLite file. */
export interface SqliteOptions {
  /** Use `libsql` even where Node has its own driver. */
  driver?: "libsql";
  /** How long to wait for another process's lock, in milliseconds. */
  busyTimeout?: number;
}

/** Opens or creates a store's file. Any other file is refused before a byte of it is changed. */
export async function openDatabase(path: string, { driver, busyTimeout = 10_000 }: SqliteOptions): Promise<Database> {
  let db: Database | undefined;
  try {
    const file = resolve(path);
    const stats = statSync(file, { throwIfNoEntry: false });
    // SQLite would take a file of one byte for an empty database.
    if (stats && (!stats.isFile() || stats.size === 1)) throw notOurs(path);
    const mark = new MovedMark(path);
    if (!stats) mark.check();
    mkdirSync(dirname(file), { recursive: true });
    db = await Database.open(file, driver);
    db.exec(`PRAGMA busy_timeout = ${busyTimeout}`);
    await prepare(db, path, Date.now() + busyTimeout);
    db.beforeWrite = mark.check;
    return db;
  } catch (error) {
    db?.abandon();
    throw explain(error, path);
  }
}

async function prepare(db: Database, path: string, deadline: number): Promise<void> {
  const empty = isEmpty(db, path);
  // The switch to WAL ignores the busy timeout, and several processes may be opening a new file at once.
  for (;;) {
    try {
      db.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON");
      break;
    } catch (error) {
      if (!/locked|busy/i.test(messageOf(error)) || Date.now() > deadline) throw error;
      await delay(10);
    }
  }
  if (empty) db.transaction(() => isEmpty(db, path) && db.exec(SCHEMA));
}

function isEmpty(db: Database, path: string): boolean {
  const [{ id, version, objects }] = db.all(
    `SELECT application_id AS id, user_version AS version, (SELECT count(*) FROM sqlite_schema) AS objects
     FROM pragma_application_id, pragma_user_version`,
  ) as [{ id: number; version: number; objects: number }];
  if (id === 0 && version === 0 && objects === 0) return true;
  if (id !== APPLICATION_ID) throw notOurs(path);
  if (version === VERSION) return false;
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
