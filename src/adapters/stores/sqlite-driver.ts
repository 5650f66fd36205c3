import { setTimeout as delay } from "node:timers/promises";
import { messageOf, StepwellError, warn } from "../../util/errors.ts";

/** The only values that both drivers bind safely: `libsql` aborts the process on a boolean. */
export type Param = string | number | null;

interface Statement {
  run(...params: unknown[]): { changes: number | bigint };
  all(...params: unknown[]): unknown[];
  iterate(...params: unknown[]): Iterable<unknown>;
}

interface Connection {
  exec(sql: string): unknown;
  prepare(sql: string): Statement;
  loadExtension(path: string): unknown;
  close(): unknown;
}

/** The longest pause between two tries for a lock, and the pause between tries to empty a log that is in use, in milliseconds. */
const PAUSE = { lock: 50, log: 1000 };

/** One SQLite connection, through `node:sqlite` where Node has it and `libsql` elsewhere. */
export class Database {
  /** Can refuse a write by throwing. A transaction calls it once it has the write lock. */
  beforeWrite: (() => void) | undefined;
  /** How long to wait for another connection, in milliseconds. */
  busyTimeout = 0;
  readonly #connection: Connection;
  /** `libsql` takes a lone parameter for a set of named ones, so it gets them all in one array. */
  readonly #isLibsql: boolean;
  readonly #statements = new Map<string, Statement>();
  #isInTransaction = false;
  #isClosed = false;
  /** Settles when the last write that waits for the lock has ended. */
  #queue: Promise<unknown> | undefined;
  /** Set while the log holds deleted rows, and another connection keeps it from being emptied. */
  #logTimer: NodeJS.Timeout | undefined;

  private constructor(connection: Connection, isLibsql: boolean) {
    this.#connection = connection;
    this.#isLibsql = isLibsql;
  }

  static async open(path: string, driver?: "libsql"): Promise<Database> {
    const builtin = driver ? undefined : builtinDriver();
    if (builtin) return new Database(new builtin.DatabaseSync(path, { allowExtension: true }), false);
    const { default: Libsql } = await import("libsql").catch((cause) => {
      const message = `Before Node 24, SQLite needs the package libsql, which cannot be loaded (${messageOf(cause).split("\n")[0]}). Install it, and keep it out of any bundle, as with esbuild's --external:libsql.`;
      throw new StepwellError("store_unavailable", message, { cause });
    });
    return new Database(new Libsql(path), true);
  }

  exec(sql: string): void {
    this.#connection.exec(sql);
  }

  /** Runs a statement that returns no rows, and counts the rows that it changed. */
  run(sql: string, ...params: Param[]): number {
    const statement = this.#prepare(sql);
    return Number((this.#isLibsql ? statement.run(params) : statement.run(...params)).changes);
  }

  /** The same, as a transaction of its own. Without an explicit one, a busy store would break `libsql`'s next commit. */
  runAlone(sql: string, ...params: Param[]): number {
    if (this.#isLibsql || this.#isInTransaction) return this.transaction(() => this.run(sql, ...params));
    this.beforeWrite?.();
    return this.run(sql, ...params);
  }

  all<Row>(sql: string, ...params: Param[]): Row[] {
    const statement = this.#prepare(sql);
    return (this.#isLibsql ? statement.all(params) : statement.all(...params)) as Row[];
  }

  /** The rows of a query, one at a time. */
  iterate<Row>(sql: string): Iterable<Row> {
    return this.#prepare(sql).iterate() as Iterable<Row>;
  }

  /** Takes the write lock at the start, so that a busy store is met before any work is done. One inside another joins it. */
  transaction<T>(work: () => T): T {
    if (this.#isInTransaction) return work();
    this.exec("BEGIN IMMEDIATE");
    this.#isInTransaction = true;
    try {
      this.beforeWrite?.();
      const result = work();
      this.exec("COMMIT");
      return result;
    } catch (error) {
      // A statement that failed may be left in a state in which it fails again.
      this.#statements.clear();
      try {
        this.exec("ROLLBACK");
      } catch {
        // SQLite has rolled back on its own, as it does when the disk is full.
      }
      throw error;
    } finally {
      this.#isInTransaction = false;
    }
  }

  /** Does some work now, and again while the file is locked, without blocking the event loop in between. */
  async whenFree<T>(work: () => T, deadline = performance.now() + this.busyTimeout): Promise<T> {
    for (let tries = 1; ; tries++) {
      try {
        return work();
      } catch (error) {
        if (!isLocked(error) || performance.now() >= deadline) throw error;
      }
      await delay(Math.random() * Math.min(2 ** tries, PAUSE.lock));
    }
  }

  /** Like `whenFree`, for work that writes all or nothing. Writes keep their order, and only the first polls for the lock. */
  async write<T>(work: () => T): Promise<T> {
    if (!this.#queue) {
      try {
        return work();
      } catch (error) {
        if (!isLocked(error)) throw error;
      }
    }
    const deadline = performance.now() + this.busyTimeout;
    const result = Promise.resolve(this.#queue).then(() => this.whenFree(work, deadline));
    const queue = Promise.allSettled([result]).then(() => {
      if (this.#queue === queue) this.#queue = undefined;
    });
    this.#queue = queue;
    return result;
  }

  /** Waits for the writes that are queued now. */
  async drain(): Promise<void> {
    await this.#queue;
  }

  /** For a read that cannot await. No writer holds it up, only the recovery of the log after a crash. */
  blocking<T>(work: () => T): T {
    this.exec(`PRAGMA busy_timeout = ${this.busyTimeout}`);
    try {
      return work();
    } finally {
      this.exec("PRAGMA busy_timeout = 0");
    }
  }

  /**
   * Empties the write-ahead log, whose older pages still hold the rows that were deleted. If another connection
   * outlasts the wait, it warns and keeps trying in the background, and later calls do not wait.
   */
  async emptyLog(): Promise<void> {
    const deadline = performance.now() + this.busyTimeout;
    while (!this.#isClosed && !this.#truncateLog() && !this.#logTimer) {
      if (performance.now() < deadline) await delay(Math.random() * PAUSE.lock);
      else {
        warn("Deleted rows stay in the SQLite store's files until another program ends its transaction.");
        this.#logTimer = setInterval(() => this.emptyLog().catch(() => {}), PAUSE.log).unref();
      }
    }
  }

  #truncateLog(): boolean {
    if (this.all<{ busy: number }>("PRAGMA wal_checkpoint(TRUNCATE)")[0]?.busy) return false;
    clearInterval(this.#logTimer);
    this.#logTimer = undefined;
    return true;
  }

  loadExtension(path: string): void {
    this.#connection.loadExtension(path);
  }

  close(): void {
    try {
      // `libsql` leaves the log beside the file on closing. Emptying it makes the file whole on its own.
      this.exec("PRAGMA wal_checkpoint(TRUNCATE)");
    } catch {
      // Another process is using the store, and will do this in its turn.
    }
    this.abandon();
  }

  /** Closes without touching the file. */
  abandon(): void {
    this.#isClosed = true;
    clearInterval(this.#logTimer);
    this.#statements.clear();
    this.#connection.close();
  }

  #prepare(sql: string): Statement {
    let statement = this.#statements.get(sql);
    if (!statement) {
      statement = this.#connection.prepare(withOpaqueParams(sql));
      this.#statements.set(sql, statement);
    }
    return statement;
  }
}

/**
 * SQLite compiles a statement again at each execution if its planner has looked at a bound value. It does so for a `LIMIT`,
 * and in some builds for every indexed column. It does not look through a unary plus, which changes no value.
 */
const withOpaqueParams = (sql: string): string => sql.replace(/'[^']*'|\?/g, (match) => (match === "?" ? "+?" : match));

const isLocked = (error: unknown): boolean => messageOf(error).includes("database is locked");

/** Before Node 24 the module announces itself as experimental in every program that loads it. */
function builtinDriver(): { DatabaseSync: new (path: string, options: object) => Connection } | undefined {
  if (Number.parseInt(process.versions.node, 10) < 24) return undefined;
  return process.getBuiltinModule("node:sqlite") as ReturnType<typeof builtinDriver>;
}
