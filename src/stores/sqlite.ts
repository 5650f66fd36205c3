import { setImmediate } from "node:timers/promises";
import { StepwellError } from "../journal/errors.ts";
import type { Claim, JournalEvent, Request } from "../journal/events.ts";
import type {
  AppendResult,
  Commit,
  Fence,
  Lease,
  RequestQuery,
  RunQuery,
  RunSummary,
  Store,
} from "../journal/store.ts";
import { isIndexed, releaseOf, summarise, winsClaim } from "../journal/summary.ts";
import { type Packed, pack, unpack } from "./blobs.ts";
import type { Database, Param } from "./sqlite-driver.ts";
import { explain, openDatabase, type SqliteOptions } from "./sqlite-schema.ts";

const json = JSON.stringify;

const touchesIndex = (event: JournalEvent): boolean =>
  isIndexed(event) || Boolean(Object(event).claim ?? Object(event).fulfils ?? releaseOf(event));

type Batch = { commits: Commit[]; results: Promise<AppendResult[]> };

/** A store in one SQLite file, which any number of processes on one machine may share. */
export class SqliteStore implements Store {
  readonly #db: Database;
  readonly #path: string;
  /** The threads that were leased through this connection. */
  readonly #leased = new Set<string>();
  #batch: Batch | undefined;
  #closed = false;

  private constructor(db: Database, path: string) {
    this.#db = db;
    this.#path = path;
  }

  static async open(path: string, options: SqliteOptions = {}): Promise<SqliteStore> {
    return new SqliteStore(await openDatabase(path, options), path);
  }

  /** While several runs are at work, what they append in one turn of the event loop shares a transaction and a flush. */
  append(commit: Commit): Promise<AppendResult> {
    const alone = () => this.#use(() => this.#appendAll([commit])[0] as AppendResult);
    if (!this.#batch && (!commit.fence || this.#leased.size < 2)) return alone();
    this.#batch ??= this.#nextBatch();
    const place = this.#batch.commits.push(commit) - 1;
    return this.#batch.results.then(
      (results) => results[place] as AppendResult,
      // One commit that is too large must not take the others with it. A lock would only be waited for again.
      (error) => (error.code === "store_locked" ? Promise.reject(error) : alone()),
    );
  }

  #nextBatch(): Batch {
    const commits: Commit[] = [];
    const results = setImmediate().then(() => {
      this.#batch = undefined;
      return this.#use(() => this.#appendAll(commits));
    });
    return { commits, results };
  }

  #appendAll(commits: Commit[]): AppendResult[] {
    const db = this.#db;
    const isFlushed = commits.some(({ flush }) => flush);
    const one = (commit: Commit): AppendResult => {
      const packed = pack(commit.events);
      return this.#appendPlain(commit, packed) ? "ok" : db.transaction(() => this.#append(commit, packed));
    };
    if (isFlushed) db.exec("PRAGMA synchronous = FULL");
    try {
      return commits.length > 1 ? db.transaction(() => commits.map(one)) : commits.map(one);
    } finally {
      if (isFlushed) db.exec("PRAGMA synchronous = NORMAL");
    }
  }

  /** Most commits touch no index, and take one statement. False if this is not one of them, or is refused. */
  #appendPlain({ runId, after, events, fence }: Commit, { body, holes }: Packed): boolean {
    if (!fence || holes || events.some(touchesIndex)) return false;
    const sql = `INSERT OR IGNORE INTO commits VALUES (?, (
      SELECT ? FROM leases WHERE thread = ? AND token = ? AND (SELECT max(until) FROM commits WHERE run = ?) = ?
    ), ?, NULL)`;
    const until = after + events.length;
    return this.#db.runAlone(sql, runId, until, json(fence.threadId), fence.token, runId, after, body) > 0;
  }

  #append({ runId, after, events, fence }: Commit, { body, holes, blobs }: Packed): AppendResult {
    const db = this.#db;
    const [{ token, length }] = db.all(
      `SELECT (SELECT token FROM leases WHERE thread = ?) AS token,
              (SELECT coalesce(max(until), 0) FROM commits WHERE run = ?) AS length`,
      json(fence?.threadId ?? ""),
      runId,
    ) as [{ token: string | null; length: number }];
    if (fence && token !== fence.token) return "fenced";
    if (length !== after) return "behind";
    const bids = events.filter((event) => event.type === "started");
    if (bids.some((bid) => bid.claim && !winsClaim(this.#claim(bid.claim.key), runId, bid))) return "claimed";
    const indexed = events.filter(isIndexed);
    if (indexed.length > 0 && !this.#indexRun(runId, indexed, after === 0)) return "duplicate";
    for (const event of indexed) this.#indexRequests(runId, event);
    for (const event of events) this.#indexClaims(runId, event);

    db.run("INSERT INTO commits VALUES (?, ?, ?, ?)", runId, after + events.length, body, holes);
    for (const [hash, text] of blobs) {
      db.run("INSERT OR IGNORE INTO blobs VALUES (?, ?)", hash, text);
      db.run("INSERT OR IGNORE INTO blob_refs VALUES (?, ?)", hash, runId);
    }
    return "ok";
  }

  #indexRun(id: string, events: JournalEvent[], isNew: boolean): boolean {
    const [before] = isNew ? [] : this.#bodies<RunSummary>("SELECT summary AS body FROM runs WHERE id = ?", id);
    const row = events.reduce((row, event) => summarise(id, row, event), before as RunSummary);
    const changing = [row.status, row.dueAt ?? null, json(row), id];
    if (!isNew)
      return this.#db.run("UPDATE runs SET status = ?, due_at = ?, summary = ? WHERE id = ?", ...changing) > 0;
    const fixed = [json(row.threadId), json(row.agent), json(row.userId ?? ""), json(row.key) ?? null];
    const sql = `INSERT OR IGNORE INTO runs (status, due_at, summary, id, thread, agent, user, key)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?)`;
    return this.#db.run(sql, ...changing, ...fixed) > 0;
  }

  #indexRequests(runId: string, event: JournalEvent): void {
    const db = this.#db;
    if (event.type === "asked") {
      const { request } = event;
      db.run("INSERT INTO requests (id, run, open, body) VALUES (?, ?, 1, ?)", request.id, runId, json(request));
    } else if (event.type === "decided" || event.type === "withdrawn") {
      db.run("UPDATE requests SET open = 0 WHERE id = ?", event.requestId);
    } else if (event.type === "run-ended") db.run("UPDATE requests SET open = 0 WHERE run = ?", runId);
  }

  #indexClaims(runId: string, event: JournalEvent): void {
    if (event.type === "started" && event.claim) {
      const { key, print, attempts } = event.claim;
      this.#db.run(
        "INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?, ?, 0)",
        key,
        print,
        runId,
        json(event.path),
        attempts,
      );
    }
    if (event.type === "ended" && event.fulfils)
      this.#db.run("UPDATE claims SET done = 1 WHERE key = ?", event.fulfils);
    const released = releaseOf(event);
    if (!released) return;
    this.#db.run("DELETE FROM claims WHERE key = ? AND run = ? AND path = ?", released.key, runId, json(released.path));
  }

  claim(key: string): Promise<Claim | undefined> {
    return this.#use(() => this.#claim(key));
  }

  #claim(key: string): Claim | undefined {
    const [row] = this.#db.all<Claim>(
      "SELECT print, run AS runId, path, attempts, done FROM claims WHERE key = ?",
      key,
    );
    return row && { ...row, key, path: JSON.parse(row.path), done: row.done ? true : undefined };
  }

  deleteThread({ threadId, token }: Fence): Promise<boolean> {
    const thread = json(threadId);
    const runs = "(SELECT id FROM runs WHERE thread = ?)";
    return this.#use((db) =>
      db.transaction(() => {
        if (db.all("SELECT 1 FROM leases WHERE thread = ? AND token = ?", thread, token).length === 0) return false;
        const own = `SELECT hash FROM blob_refs WHERE run IN ${runs}`;
        const shared = `SELECT 1 FROM blob_refs AS other WHERE other.hash = blobs.hash AND run NOT IN ${runs}`;
        db.run(`DELETE FROM blobs WHERE hash IN (${own}) AND NOT EXISTS (${shared})`, thread, thread);
        // A path can hold a user's words, and only serves to find a result that is now gone.
        db.run(`UPDATE claims SET path = '""' WHERE run IN ${runs}`, thread);
        for (const table of ["blob_refs", "commits", "requests"])
          db.run(`DELETE FROM ${table} WHERE run IN ${runs}`, thread);
        db.run("DELETE FROM runs WHERE thread = ?", thread);
        return true;
      }),
    );
  }

  read(runId: string, after = 0, enough = -1): Promise<JournalEvent[]> {
    return this.#use((db) => {
      const blob = (hash: string) => {
        const [row] = db.all<{ body: string }>("SELECT body FROM blobs WHERE hash = ?", hash);
        if (row) return row.body;
        throw new Error("corrupt: a stored value is missing");
      };
      const sql = "SELECT body, holes FROM commits WHERE run = ? AND until > ? ORDER BY until LIMIT ?";
      // No commit is empty, so this many hold enough events.
      const commits = db.all<{ body: string; holes: string | null }>(sql, runId, after, enough);
      return commits.flatMap(({ body, holes }) => unpack(body, holes, blob));
    });
  }

  runs(query: RunQuery): Promise<RunSummary[]> {
    // As it stands in JSON, where a NUL is no trouble.
    const pattern = query.search && `%${json(query.search).slice(1, -1).replace(/[%_^]/g, "^$&")}%`;
    return this.#page("runs", "summary", query, [
      ["thread = ?", json(query.threadId)],
      ["agent = ?", json(query.agent)],
      [`user = ? AND user <> '""'`, json(query.userId)],
      ["key = ?", json(query.key)],
      ["status IN (SELECT value FROM json_each(?))", json(query.status)],
      // The first test is the quick one, and the second leaves out the names of the fields.
      ["summary LIKE ? ESCAPE '^'", pattern || undefined],
      ["(id || thread || agent || user || (summary -> '$.title')) LIKE ? ESCAPE '^'", pattern || undefined],
      // The subquery makes SQLite search the few due runs, where it would otherwise walk all runs in order.
      ["n IN (SELECT n FROM runs WHERE due_at <= ?)", query.dueBy],
    ]);
  }

  requests(query: RequestQuery): Promise<Request[]> {
    return this.#page("requests", "body", query, [
      ["open = 1 AND ?", query.open ? 1 : undefined],
      [`run IN (SELECT id FROM runs WHERE user = ? AND user <> '""')`, json(query.userId)],
    ]);
  }

  #page<T>(table: string, column: string, query: RunQuery, filters: [string, Param | undefined][]): Promise<T[]> {
    const { idPrefix, after, newestFirst, limit = -1 } = query;
    const conditions: typeof filters = [
      ...filters,
      ["id >= ?", idPrefix],
      ["id < ?", idPrefix === undefined ? undefined : `${idPrefix}\u{10ffff}`],
      [`n ${newestFirst ? "<" : ">"} (SELECT n FROM ${table} WHERE id = ?)`, after],
    ];
    const given = conditions.filter((condition): condition is [string, Param] => condition[1] !== undefined);
    const where = given.map(([sql]) => sql).join(" AND ") || "1";
    const sql = `SELECT ${column} AS body FROM ${table} WHERE ${where} ORDER BY n ${newestFirst ? "DESC" : ""} LIMIT ?`;
    return this.#use(() => this.#bodies(sql, ...given.map(([, param]) => param), limit));
  }

  lease(threadId: string): Promise<Lease | undefined> {
    return this.#use(() => this.#bodies<Lease>("SELECT body FROM leases WHERE thread = ?", json(threadId))[0]);
  }

  swapLease(threadId: string, expected: string | undefined, next: Lease | undefined): Promise<boolean> {
    const thread = json(threadId);
    return this.#use((db) =>
      db.transaction(() => {
        const [held] = db.all<{ token: string }>("SELECT token FROM leases WHERE thread = ?", thread);
        this.#leased[next && held?.token === expected ? "add" : "delete"](threadId);
        if (held?.token !== expected) return false;
        if (next) db.run("INSERT OR REPLACE INTO leases VALUES (?, ?, ?)", thread, next.token, json(next));
        else db.run("DELETE FROM leases WHERE thread = ?", thread);
        return true;
      }),
    );
  }

  async close(): Promise<void> {
    if (this.#batch) await this.#batch.results.catch(() => {});
    if (this.#closed) return;
    this.#closed = true;
    this.#db.close();
  }

  #bodies<T>(sql: string, ...params: Param[]): T[] {
    return this.#db.all<{ body: string }>(sql, ...params).map(({ body }) => JSON.parse(body));
  }

  async #use<T>(work: (db: Database) => T): Promise<T> {
    if (this.#closed) throw new StepwellError("store_closed", `The store ${this.#path} is closed.`);
    try {
      return work(this.#db);
    } catch (error) {
      throw explain(error, this.#path);
    }
  }
}
