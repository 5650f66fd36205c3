// Recognises a Stepwell database under any name, and the files that belong to it.

import { spawnSync } from "node:child_process";
import { closeSync, existsSync, lstatSync, openSync, readSync, type Stats } from "node:fs";

/** The endings of what lies beside a database: SQLite's files, the mark of a move to PostgreSQL, and the threads' folders. */
const COMPANION = /(-wal|-shm|-journal|\.moved|\.files)$/i;
/** A store's `application_id`, and where it is in the database and in the first frame of its write-ahead log. */
const ID = { text: "STPW", inDatabase: 68, inLog: 32 + 24 + 68 };
/** Every page size of SQLite is a multiple of this. */
const PAGE = 512;

/** A new store has its id only in the log. The log is read first, since a checkpoint moves the id out of it. */
const PROBE = `
const { openSync, readSync } = require("node:fs");
function has(file, at) {
  const id = Buffer.alloc(4);
  try { readSync(openSync(file), id, 0, 4, at); } catch {}
  return String(id) === "${ID.text}";
}
const file = process.argv[1];
process.stdout.write(String(has(file + "-wal", ${ID.inLog}) || has(file, ${ID.inDatabase})));`;

/** What the probe has found for each path, which holds while the file's stamp does. */
const probed = new Map<string, { stamp: string; isStore: boolean }>();

/** Whether an absolute path is a Stepwell database, or names one of its companion files, which need not exist. */
export function isStoreFile(path: string): boolean {
  return isStore(path) || (COMPANION.test(path) && isStore(path.replace(COMPANION, "")));
}

/**
 * Whether a path is a SQLite database that may be open, or its `-shm`. This process must not open such a file: closing
 * any descriptor of a file drops all of the POSIX locks that the process holds on it.
 */
export function mayBeLocked(path: string): boolean {
  const database = path.replace(/-shm$/i, "");
  if (!["-shm", "-journal"].some((ending) => existsSync(database + ending))) return false;
  // A database is whole pages. That tells it from a text such as "travel" that lies beside "travel-journal".
  const stats = statsOf(database);
  return stats !== undefined && (stats.isSymbolicLink() || stats.size % PAGE === 0);
}

function isStore(path: string): boolean {
  const stats = statsOf(path);
  if (!stats?.isFile() || stats.size === 0 || stats.size % PAGE !== 0) return false;
  // A hard link may be another name of a database that is open.
  if (stats.nlink === 1 && !mayBeLocked(path) && !existsSync(`${path}-wal`)) return hasId(path);
  const stamp = `${stats.ino} ${stats.ctimeMs} ${Boolean(statsOf(`${path}-wal`)?.size)}`;
  const known = probed.get(path);
  if (known?.stamp === stamp) return known.isStore;
  const { stdout } = spawnSync(process.execPath, ["-e", PROBE, path], { env: {}, encoding: "utf8", timeout: 10_000 });
  // A file that could not be examined stays hidden, and is examined again the next time.
  if (stdout !== "true" && stdout !== "false") return true;
  probed.set(path, { stamp, isStore: stdout === "true" });
  return stdout === "true";
}

function statsOf(path: string): Stats | undefined {
  try {
    return lstatSync(path, { throwIfNoEntry: false });
  } catch {
    return undefined;
  }
}

function hasId(path: string): boolean {
  const id = Buffer.alloc(ID.text.length);
  let file: number | undefined;
  try {
    file = openSync(path, "r");
    readSync(file, id, 0, id.length, ID.inDatabase);
  } catch {
    // A file that this process cannot read is not a store that it uses.
  } finally {
    if (file !== undefined) closeSync(file);
  }
  return String(id) === ID.text;
}
