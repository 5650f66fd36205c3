import { setImmediate } from "node:timers/promises";
import type { Claim, JournalEvent, Request } from "../../core/journal/events.ts";
import type { DataSubject, DroppedRuns, RunSummary, StoredThread } from "../../core/journal/indexes.ts";
import type {
  AppendResult,
  Commit,
  Deferral,
  Fence,
  Lease,
  NewCheckpoint,
  PartQuery,
  RequestQuery,
  RunQuery,
  Store,
  StoredCommit,
  SyncReads,
} from "../../core/journal/store.ts";
import { codeOf, StepwellError } from "../../util/errors.ts";
import { type Assigned, assignTenant } from "./assign-tenant.ts";
import { sqlAudit } from "./audit-sql.ts";
import type { CommitRow } from "./blobs.ts";
import { unpack } from "./blobs.ts";
import { sqlBudgets } from "./budgets-sql.ts";
import { placeOf } from "./location.ts";
import { listSchedules, swapSchedule } from "./schedules-sql.ts";
import { matchOf } from "./search-sql.ts";
import { SqlSignals } from "./signals-sql.ts";
import { listSpending } from "./spending-sql.ts";
import { all, type Work } from "./sql.ts";
import { appendAll, appendOne, flushed, readClaim, writeLease } from "./sqlite-append.ts";
import { readCheckpoint, readParts, THREAD, writeCheckpoint } from "./sqlite-checkpoints.ts";
import type { Database, Param } from "./sqlite-driver.ts";
import { type Select, selectRequests, selectRuns } from "./sqlite-lists.ts";
import { SqliteOutbox } from "./sqlite-outbox.ts";
import { explain, migrateRuns, openDatabase, type SqliteOptions, VERSION, versionOf } from "./sqlite-schema.ts";
import { deleteTerms, indexRuns, MATCHING_RUNS, newestMatches, unindexedRuns } from "./sqlite-search.ts";
import { Wiper } from "./sqlite-wipe.ts";
import { perform } from "./sqlite-work.ts";
import { eraseThreadFolders, threadFoldersOf } from "./thread-folders.ts";
import type { ThreadRow } from "./thread-index.ts";
import { toStoredThread } from "./thread-index.ts";
import { sqlThrottles } from "./throttles-sql.ts";
import { erase, eraseRuns, notePruned, wasErased } from "./user-data.ts";

const json = JSON.stringify;

type Batch = { commits: Commit[]; results: Promise<AppendResult[]> };

/** A store in one SQLite file, which any number of processes on one machine may share. */
export class SqliteStore implements Store {
  readonly place: unknown;
  readonly #db: Database;
  readonly #path: string;
  readonly #wiper: Wiper;
  /** The threads that were leased through this connection. */
  readonly #leased = new Set<string>();
  #batch: Batch | undefined;
  #closed = false;
  #isCurrent = false;

  readonly outbox = new SqliteOutbox({ read: (work) => this.#read(work), write: (work) => this.#transact(work) });

  readonly signals = new SqlSignals({
    prefix: "",
    read: (work) => this.#read(work),
    write: (work) => this.#transact(work),
    writeFlushed: (work) => this.#write((db) => flushed(db, () => db.transaction(() => perform(db, work()).value))),
  });

  readonly audit = sqlAudit({ read: (work) => this.#read(work), write: (work) => this.#transact(work) });
  readonly budgets = sqlBudgets({ read: (work) => this.#read(work), write: (work) => this.#transact(work) });
  readonly throttles = sqlThrottles("sqlite", (work) => this.#transact(work));

  private constructor(db: Database, path: string) {
    this.#db = db;
    this.#path = path;
    this.#wiper = new Wiper(db, path);
    this.place = placeOf(path);
  }

  static async open(path: string, options: SqliteOptions = {}): Promise<SqliteStore> {
    return new SqliteStore(await openDatabase(path, options), path);
  }

  async migrate(): Promise<void> {
    // A file that has moved stays as it is, and can still be read.
    await this.#write(() => {}).catch((error) => codeOf(error) === "store_moved" || Promise.reject(error));
  }

  append(commit: Commit): Promise<AppendResult> {
    const { takes } = commit;
    if (!takes) return this.#append(commit);
    return this.#append(commit).then((result) => {
      if (result === "ok") this.#leased.add(takes.threadId);
      return result;
    });
  }

  /** While several runs are executing, what they append in one turn of the event loop shares a transaction and a flush. */
  #append(commit: Commit): Promise<AppendResult> {
    const alone = () => this.#write((db) => appendOne(db, commit));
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
      return this.#write(() => appendAll(this.#db, commits));
    });
    return { commits, results };
  }

  claim(key: string): Promise<Claim | undefined> {
    return this.#use(() => readClaim(this.#db, key));
  }

  async deleteThread({ threadId, token }: Fence, prunedAt?: number): Promise<boolean> {
    const thread = json(threadId);
    const runs = "(SELECT id FROM runs WHERE thread = ?)";
    const isDeleted = await this.#write((db) =>
      db.transaction(() => {
        if (db.all("SELECT 1 FROM thread_leases WHERE thread = ? AND token = ?", thread, token).length === 0)
          return false;
        const summaries = "SELECT summary AS body FROM runs WHERE thread = ? GROUP BY user";
        if (prunedAt !== undefined) perform(db, notePruned(this.#bodies(summaries, thread), prunedAt));
        const own = `SELECT hash FROM blob_refs WHERE run IN ${runs}`;
        const shared = `SELECT 1 FROM blob_refs AS other WHERE other.hash = blobs.hash AND run NOT IN ${runs}`;
        db.run(`DELETE FROM blobs WHERE hash IN (${own}) AND NOT EXISTS (${shared})`, thread, thread);
        // A path can hold a user's words, and only serves to find a result that is now gone.
        db.run(`UPDATE claims SET path = '""' WHERE run IN ${runs}`, thread);
        db.run(`DELETE FROM signals WHERE id IN ${runs}`, thread);
        for (const table of ["blob_refs", "journal", "waits", "requests", "outbox", "run_sources"])
          db.run(`DELETE FROM ${table} WHERE run IN ${runs}`, thread);
        for (const table of ["steered", "checkpoints", "checkpoint_parts", "checkpoint_terms"])
          db.run(`DELETE FROM ${table} WHERE thread = ${THREAD}`, thread);
        perform(db, deleteTerms(thread));
        db.run("DELETE FROM threads WHERE id = ?", thread);
        db.run("DELETE FROM runs WHERE thread = ?", thread);
        return true;
      }),
    );
    // A thread that is pruned is not erased, but its temporary files have no use without it.
    if (isDeleted && prunedAt !== undefined) this.#eraseFolders({ threadId });
    return isDeleted;
  }

  async erase(subject: DataSubject, at: number): Promise<void> {
    await this.#transact(() => erase(subject, at, (id) => all("SELECT tenant FROM threads WHERE id = ?", json(id))));
    this.#eraseFolders(subject);
  }

  #eraseFolders(subject: DataSubject): void {
    if (this.place !== ":memory:") eraseThreadFolders(threadFoldersOf(String(this.place)), subject);
  }

  /** Gives a tenant to all that has none. */
  assignTenant(tenantId: string): Promise<Assigned> {
    return this.#transact(() => assignTenant("sqlite", tenantId));
  }

  eraseRuns(dropped: DroppedRuns, at: number): Promise<void> {
    return this.#transact(() => eraseRuns(dropped, at));
  }

  wasErased(subjects: readonly DataSubject[], after: number): Promise<boolean> {
    return this.#read(() => wasErased(subjects, after));
  }

  wipe(): Promise<void> {
    return this.#wiper.wipe();
  }

  read(runId: string, after = 0, enough = -1, isDeferred?: Deferral): Promise<JournalEvent[]> {
    return this.#use((db) => {
      const sql = `SELECT body, holes FROM ${this.#table("journal", "commits")} WHERE run = ? AND until > ? ORDER BY until LIMIT ?`;
      // No commit is empty, so this many hold enough events.
      return this.#unpack(db.all(sql, runId, after, enough), isDeferred).flat();
    });
  }

  lengths(runIds: readonly string[]): Promise<number[]> {
    return this.#use((db) => {
      const sql = `SELECT (SELECT coalesce(max(until), 0) FROM ${this.#table("journal", "commits")} WHERE run = value) AS length
        FROM json_each(?) ORDER BY key`;
      return db.all<{ length: number }>(sql, json(runIds)).map(({ length }) => length);
    });
  }

  readThread(...args: Parameters<Store["readThread"]>): Promise<StoredCommit[]> {
    return this.#use(() => this.#readThread(...args));
  }

  readonly sync: SyncReads = {
    readThread: (...args) => this.#useNow(() => this.#readThread(...args)),
    blobs: (hashes) => this.#useNow(() => this.#blobs(hashes)),
  };

  #readThread(...[runId, from, limit, isDeferred]: Parameters<Store["readThread"]>): StoredCommit[] {
    const sql = `SELECT run, until, body, holes FROM runs CROSS JOIN ${this.#table("journal", "commits")} ON run = id
        WHERE thread = (SELECT thread FROM runs WHERE id = ?) AND n <= (SELECT n FROM runs WHERE id = ?)
        AND n >= iif(? IS NULL, 0, (SELECT n FROM runs WHERE id = ?)) AND until > iif(id = ?, ?, 0)
        ORDER BY n, until LIMIT ?`;
    const first = from?.runId ?? null;
    const rows = this.#db.all<CommitRow & { run: string; until: number }>(
      sql,
      runId,
      runId,
      first,
      first,
      first,
      from?.after ?? 0,
      limit,
    );
    const commits = this.#unpack(rows, isDeferred);
    return rows.map(({ run, until }, index) => ({
      runId: run,
      after: until,
      events: commits[index] as JournalEvent[],
    }));
  }

  #unpack(rows: CommitRow[], isDeferred: Deferral | undefined): JournalEvent[][] {
    const { hashes, fill } = unpack(rows, isDeferred);
    const commits = fill(this.#blobs(hashes));
    if (commits) return commits;
    throw new Error("corrupt: a stored value is missing");
  }

  blobs(hashes: readonly string[]): Promise<Map<string, string>> {
    return this.#use(() => this.#blobs(hashes));
  }

  #blobs(hashes: readonly string[]): Map<string, string> {
    return new Map(
      hashes.flatMap((hash) =>
        this.#bodies<string>("SELECT body FROM blobs WHERE hash = ?", hash).map((text) => [hash, text]),
      ),
    );
  }

  /** Only a process that is about to write asks for a thread's record. */
  thread(threadId: string): Promise<StoredThread | undefined> {
    return this.#write((db) => {
      const [row] = db.all<ThreadRow>(
        "SELECT tenant, owner, origin, head, updated_at FROM threads WHERE id = ?",
        json(threadId),
      );
      return row && toStoredThread(threadId, row);
    });
  }

  idleThreads(before: number): Promise<string[]> {
    return this.#write(() =>
      this.#bodies("SELECT id AS body FROM threads WHERE head IS NULL AND updated_at <= ?", before),
    );
  }

  steeredRun(threadId: string, key: string): Promise<string | undefined> {
    const sql = `SELECT run FROM steered WHERE thread = ${THREAD} AND key = ?`;
    return this.#write((db) => db.all<{ run: string }>(sql, json(threadId), json(key))[0]?.run);
  }

  checkpoint(threadId: string, name: string): Promise<string | undefined> {
    return this.#use((db) => (this.#hasThreads() ? readCheckpoint(db, json(threadId), name) : undefined));
  }

  checkpointParts(threadId: string, name: string, query?: PartQuery): Promise<{ n: number; body: string }[]> {
    return this.#use((db) => (this.#hasThreads() ? readParts(db, json(threadId), name, query) : []));
  }

  saveCheckpoint({ threadId, token }: Fence, checkpoint: NewCheckpoint): Promise<void> {
    return this.#write((db) => db.transaction(() => writeCheckpoint(db, json(threadId), token, checkpoint)));
  }

  async runs(query: RunQuery): Promise<RunSummary[]> {
    // These need the current format.
    if (query.dueBy !== undefined || query.derivedFrom || query.origin) await this.#write(() => {});
    const match = matchOf("sqlite", query);
    if (match === undefined) return this.#runs(query);
    await this.indexForSearch(true);
    const { list, isAll } = await this.#read(() => newestMatches(match));
    const page = await this.#runs(query, ["SELECT value FROM json_each(?)", list]);
    return isAll || (query.newestFirst && page.length === query.limit)
      ? page
      : this.#runs(query, [MATCHING_RUNS, match]);
  }

  #runs(query: RunQuery, among?: [sql: string, param: string]): Promise<RunSummary[]> {
    return this.#list(query, (isCurrent) => selectRuns(query, isCurrent, among));
  }

  /** A run that is executing will soon change again, so only a search asks for it. */
  async indexForSearch(withRunning = false): Promise<void> {
    for (let after: number | undefined = 0; after !== undefined; await setImmediate()) {
      const from: number = after;
      // Mostly there is nothing to do, and then no lock is taken.
      if (this.#closed || (await this.#read(() => unindexedRuns(from, withRunning))).length === 0) return;
      after = await this.#transact(() => indexRuns(from, withRunning));
    }
  }

  requests(query: RequestQuery): Promise<Request[]> {
    return this.#list(query, (isCurrent) => selectRequests(query, isCurrent));
  }

  schedules(...[query]: Parameters<Store["schedules"]>): ReturnType<Store["schedules"]> {
    return this.#use((db) => (this.#hasThreads() ? perform(db, listSchedules(query)).value : []));
  }

  spending(...[query]: Parameters<Store["spending"]>): ReturnType<Store["spending"]> {
    return this.#read(() => listSpending(query));
  }

  swapSchedule(...args: Parameters<Store["swapSchedule"]>): ReturnType<Store["swapSchedule"]> {
    return this.#transact(() => swapSchedule(...args));
  }

  #list<T>({ tenantId }: RunQuery, select: (isCurrent: boolean) => Select): Promise<T[]> {
    return this.#use(() => {
      const isCurrent = this.#hasThreads();
      return tenantId && !isCurrent ? [] : this.#bodies(...select(isCurrent));
    });
  }

  lease(threadId: string): Promise<Lease | undefined> {
    return this.#use(
      () =>
        this.#bodies<Lease>(
          `SELECT body FROM ${this.#table("thread_leases", "leases")} WHERE thread = ?`,
          json(threadId),
        )[0],
    );
  }

  swapLease(threadId: string, expected: string | undefined, next: Lease | undefined): Promise<boolean> {
    const thread = json(threadId);
    return this.#write((db) =>
      db.transaction(() => {
        const [held] = db.all<{ token: string }>("SELECT token FROM thread_leases WHERE thread = ?", thread);
        this.#leased[next && held?.token === expected ? "add" : "delete"](threadId);
        if (held?.token !== expected) return false;
        if (next) writeLease(db, threadId, next);
        else db.run("DELETE FROM thread_leases WHERE thread = ?", thread);
        return true;
      }),
    );
  }

  async close(): Promise<void> {
    if (this.#batch) await this.#batch.results.catch(() => {});
    await this.#wiper.close();
    await this.#db.drain();
    if (this.#closed) return;
    this.#closed = true;
    this.#db.close();
  }

  #bodies<T>(sql: string, ...params: Param[]): T[] {
    return this.#db.all<{ body: string }>(sql, ...params).map(({ body }) => JSON.parse(body));
  }

  /** Whether the file is at today's version. Another process may migrate it at any time. */
  #hasThreads(): boolean {
    this.#isCurrent ||= versionOf(this.#db, this.#path) === VERSION;
    return this.#isCurrent;
  }

  /** A table's name for reading. Its name in version 1 stays readable after a migration. */
  #table(name: string, inVersion1: string): string {
    return this.#hasThreads() ? name : inVersion1;
  }

  /** Only a process that writes reads the tables that this is for. */
  #read<T>(work: () => Work<T>): Promise<T> {
    return this.#isCurrent ? this.#use((db) => perform(db, work()).value) : this.#transact(work);
  }

  #transact<T>(work: () => Work<T>): Promise<T> {
    return this.#write((db) => db.transaction(() => perform(db, work()).value));
  }

  #write<T>(work: (db: Database) => T): Promise<T> {
    return this.#use((db) => {
      if (!this.#hasThreads()) migrateRuns(db, this.#path);
      return work(db);
    }, "write");
  }

  #use<T>(work: (db: Database) => T, how: "whenFree" | "write" = "whenFree"): Promise<T> {
    return this.#db[how](() => work(this.#opened())).catch(this.#explain);
  }

  readonly #explain = (error: unknown): never => {
    throw explain(error, this.#path);
  };

  #useNow<T>(work: () => T): T {
    try {
      return this.#opened().blocking(work);
    } catch (error) {
      throw explain(error, this.#path);
    }
  }

  #opened(): Database {
    if (this.#closed) throw new StepwellError("store_closed", `The store ${this.#path} is closed.`);
    return this.#db;
  }
}
