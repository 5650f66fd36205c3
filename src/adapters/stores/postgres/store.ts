import type { Claim, JournalEvent, Request } from "../../../core/journal/events.ts";
import type { DataSubject, DroppedRuns, RunSummary, StoredThread } from "../../../core/journal/indexes.ts";
import { isIndexed, summarise } from "../../../core/journal/indexes.ts";
import { SCHEDULER } from "../../../core/journal/outbox.ts";
import type { Signals } from "../../../core/journal/signals.ts";
import type {
  AppendResult,
  Commit,
  Deferral,
  Fence,
  JournalPosition,
  Lease,
  NewCheckpoint,
  PartQuery,
  RequestQuery,
  RunQuery,
  Store,
  StoredCommit,
} from "../../../core/journal/store.ts";
import { type Assigned, assignTenant } from "../assign-tenant.ts";
import { sqlAudit } from "../audit-sql.ts";
import type { CommitRow } from "../blobs.ts";
import { pack, unpack } from "../blobs.ts";
import { sqlBudgets } from "../budgets-sql.ts";
import type { Location } from "../location.ts";
import { selectSchedules, swapSchedule, toSchedules } from "../schedules-sql.ts";
import { matchOf } from "../search-sql.ts";
import { listSpending } from "../spending-sql.ts";
import { all, type Work } from "../sql.ts";
import type { ThreadRow } from "../thread-index.ts";
import { toStoredThread } from "../thread-index.ts";
import { sqlThrottles } from "../throttles-sql.ts";
import { erase, eraseRuns, notePruned, wasErased } from "../user-data.ts";
import { changesOf, digest, leaseBody } from "./changes.ts";
import { type Patience, Postgres, type Query } from "./connection.ts";
import { PostgresFeed } from "./feed.ts";
import { asId, type Search, type Select, selectRequests, selectRuns } from "./lists.ts";
import { migrate, partVersion } from "./migrate.ts";
import { PostgresOutbox } from "./outbox.ts";
import { AS_VERSION_2, runSteps } from "./schema.ts";
import { postgresSignals } from "./signals.ts";
import { numbered, perform } from "./work.ts";

/** A writer may hold the result of a payment, which is worth waiting out a restart for. */
const WRITER: Patience = { retry: 60_000, answer: 30_000 };
/** Nobody could renew a lease while the server was away, so holders get this many milliseconds once it is back. */
const GRACE = 4000;

const json = JSON.stringify;

/** A store in PostgreSQL, which any number of machines may share. */
export class PostgresStore implements Store {
  readonly place: Location;
  readonly db: Postgres;
  readonly feed: PostgresFeed;
  readonly outbox: PostgresOutbox;
  readonly signals: Signals;
  readonly audit = sqlAudit({ read: (work) => this.#transact(work), write: (work) => this.#transact(work) });
  readonly budgets = sqlBudgets({ read: (work) => this.#transact(work), write: (work) => this.#transact(work) });
  readonly throttles = sqlThrottles("postgres", (work, lock) => this.#transact(work, lock));

  /** By the token of its writer's lease, until that is released: a run's summary as of its latest commit. While the journal has that length, it need not be read. */
  readonly #summaries = new Map<string, { runId: string; length: number; summary: RunSummary | undefined }>();
  #isCurrent: boolean;
  #migration: Promise<void> | undefined;

  private constructor(place: Location, db: Postgres, id: string, isCurrent: boolean) {
    this.place = place;
    this.#isCurrent = isCurrent;
    this.db = db;
    this.feed = new PostgresFeed(db, id);
    this.outbox = new PostgresOutbox(db, id, () => this.migrate());
    this.signals = postgresSignals(db, () => this.migrate());
  }

  static async open(location: Location): Promise<PostgresStore> {
    const db = await Postgres.open(location);
    const steps = runSteps(db.schema);
    const version = await db.persist((query) => partVersion(db, query, "runs", steps.length)).catch(db.abandon);
    if (!version) await migrate(db, "runs", steps).catch(db.abandon);
    const [about] = await db.query<{ id: string }>(`SELECT id FROM ${db.schema}.about`).catch(db.abandon);
    return new PostgresStore(location, db, String(about?.id), !version || version === steps.length);
  }

  async migrate(): Promise<void> {
    if (this.#isCurrent) return;
    this.#migration ??= migrate(this.db, "runs", runSteps(this.db.schema)).finally(() => (this.#migration = undefined));
    await this.#migration;
    this.#isCurrent = true;
  }

  async append(commit: Commit): Promise<AppendResult> {
    if (!this.#isCurrent) await this.migrate();
    const { runId, after, events, fence, takes } = commit;
    const { body, holes, blobs } = pack(events);
    const indexed = events.filter(isIndexed);
    const until = after + events.length;
    const last = fence && this.#summaries.get(fence.token);
    const known = last?.runId === runId && last.length === after ? last.summary : undefined;
    let summary = known;
    const work = async (query: Query, isRepeat: boolean): Promise<AppendResult> => {
      // If the summary is newer than `after`, the append is behind and nothing comes of it.
      const before = indexed.length > 0 && after > 0 ? (known ?? (await this.#summary(query, runId))) : undefined;
      if (indexed.length > 0 && !before && indexed[0]?.type !== "run-created") return "behind";
      const run = indexed.reduce<RunSummary | undefined>((row, event) => summarise(runId, row, event), before);
      const changes = changesOf(commit, before, run);
      // A repeat may have read a summary that its first try has already changed.
      summary = isRepeat ? undefined : (run ?? known);
      // The client lives on when the server crashes, so what it may have told a person of is flushed too.
      const flush = commit.flush === true || indexed.length > 0;
      const [row] = await query<{ result: AppendResult }>(
        `SELECT ${this.db.schema}.append_commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) AS result`,
        [
          ...[runId, after, until, body, holes],
          ...[blobs.size > 0 ? json(Object.fromEntries(blobs)) : null, changes.length > 0 ? json(changes) : null],
          ...[digest(fence?.threadId), fence?.token, flush, isRepeat],
        ],
      );
      return row?.result as AppendResult;
    };
    const result = await this.db.persist(work, fence && WRITER);
    if (result !== "ok") return result;
    const token = (fence ?? takes?.lease)?.token;
    if (token) this.#summaries.set(token, { runId, length: until, summary });
    this.feed.appended(commit);
    return result;
  }

  async #summary(query: Query, runId: string): Promise<RunSummary | undefined> {
    const [row] = await query<{ summary: string }>(`SELECT summary FROM ${this.db.schema}.runs WHERE id = $1`, [runId]);
    return row && JSON.parse(row.summary);
  }

  async read(runId: string, after = 0, enough?: number, isDeferred?: Deferral): Promise<JournalEvent[]> {
    const rows = await this.db.query<CommitRow>(
      `SELECT body, holes FROM ${this.db.schema}.commits WHERE run = $1 AND since >= $2 AND since < $3::bigint ORDER BY since`,
      [asId(runId), after, after + (enough ?? 2 ** 31)],
    );
    return (await this.#unpack(rows, isDeferred)).flat();
  }

  lengths(runIds: readonly string[]): Promise<number[]> {
    return this.feed.lengths(runIds);
  }

  async readThread(
    runId: string,
    from: JournalPosition | undefined,
    limit: number,
    isDeferred?: Deferral,
  ): Promise<StoredCommit[]> {
    const s = this.db.schema;
    const rows = await this.db.query<CommitRow & { run: string; until: number }>(
      `SELECT run, until, body, holes FROM (
        SELECT n, id FROM ${s}.runs WHERE thread = (SELECT thread FROM ${s}.runs WHERE id = $1) AND n <= (SELECT n FROM ${s}.runs WHERE id = $1)
        AND n >= CASE WHEN $2::text IS NULL THEN 0 ELSE (SELECT n FROM ${s}.runs WHERE id = $2) END ORDER BY n LIMIT $4 + 1
      ) AS runs, LATERAL (
        SELECT * FROM ${s}.commits WHERE run = id AND since >= CASE WHEN id = $2 THEN $3 ELSE 0 END ORDER BY since LIMIT $4
      ) AS commits ORDER BY n, since LIMIT $4`,
      [asId(runId), from?.runId, from?.after ?? 0, limit],
    );
    const commits = await this.#unpack(rows, isDeferred);
    return commits.map((events, index) => ({
      runId: String(rows[index]?.run),
      after: Number(rows[index]?.until),
      events,
    }));
  }

  /** A string can only be missing if its run has just been deleted. */
  async #unpack(rows: CommitRow[], isDeferred: Deferral | undefined): Promise<JournalEvent[][]> {
    const { hashes, fill } = unpack(rows, isDeferred);
    return fill(await this.blobs(hashes)) ?? [];
  }

  async blobs(hashes: readonly string[]): Promise<Map<string, string>> {
    const sql = `SELECT hash, body FROM ${this.db.schema}.blobs WHERE hash = ANY($1)`;
    const rows = hashes.length > 0 ? await this.db.query<{ hash: string; body: string }>(sql, [hashes]) : [];
    return new Map(rows.map(({ hash, body }) => [hash, JSON.parse(body)]));
  }

  /** Only a process that is about to write asks for a thread's record. */
  async thread(threadId: string): Promise<StoredThread | undefined> {
    await this.migrate();
    const sql = `SELECT tenant, owner, origin, head, updated_at FROM ${this.db.schema}.threads WHERE thread = $1`;
    const [row] = await this.db.query<ThreadRow>(sql, [digest(threadId)]);
    return row && toStoredThread(threadId, row);
  }

  async idleThreads(before: number): Promise<string[]> {
    await this.migrate();
    const sql = `SELECT id FROM ${this.db.schema}.threads WHERE head IS NULL AND updated_at <= $1`;
    return (await this.db.query<{ id: string }>(sql, [before])).map(({ id }) => JSON.parse(id));
  }

  async steeredRun(threadId: string, key: string): Promise<string | undefined> {
    await this.migrate();
    const sql = `SELECT run FROM ${this.db.schema}.steered WHERE thread = ${this.#threadNumber} AND key = $2`;
    return (await this.db.query<{ run: string }>(sql, [digest(threadId), digest(key)]))[0]?.run;
  }

  async checkpoint(threadId: string, name: string): Promise<string | undefined> {
    if (!this.#isCurrent) return undefined;
    const s = this.db.schema;
    const sql = `SELECT body FROM ${s}.checkpoints AS c WHERE thread = ${this.#threadNumber} AND name = $2
      AND until = (SELECT until FROM ${s}.commits WHERE run = c.run AND since < c.until ORDER BY since DESC LIMIT 1)`;
    return (await this.db.query<{ body: string }>(sql, [digest(threadId), name]))[0]?.body;
  }

  async checkpointParts(threadId: string, name: string, query?: PartQuery): Promise<{ n: number; body: string }[]> {
    if (!this.#isCurrent) return [];
    const { terms, after = 0, limit = null } = query ?? {};
    const own = `thread = ${this.#threadNumber} AND name = $2`;
    const withTerms = `AND n = ANY(ARRAY(SELECT part FROM unnest($5::integer[]) AS wanted, LATERAL (
      SELECT part FROM ${this.db.schema}.checkpoint_terms WHERE ${own} AND term = wanted AND part > $3 ORDER BY part LIMIT $4
    ) AS found))`;
    return this.db.query(
      `SELECT n, body FROM ${this.db.schema}.checkpoint_parts WHERE ${own} AND n > $3 ${terms ? withTerms : ""} ORDER BY n LIMIT $4`,
      [digest(threadId), name, after, limit, ...(terms ? [terms] : [])],
    );
  }

  async saveCheckpoint(
    { threadId, token }: Fence,
    { name, position, body, reset = false, part }: NewCheckpoint,
  ): Promise<void> {
    await this.migrate();
    const params = [
      digest(threadId),
      token,
      name,
      position.runId,
      position.after,
      body,
      reset,
      part?.body,
      part?.terms,
    ];
    await this.db.query(`SELECT ${this.db.schema}.save_checkpoint($1, $2, $3, $4, $5, $6, $7, $8, $9)`, params);
  }

  /** SQL for the number of the thread `$1`, by which the tables of checkpoints refer to it. */
  get #threadNumber(): string {
    return `(SELECT n FROM ${this.db.schema}.threads WHERE thread = $1)`;
  }

  async runs(query: RunQuery): Promise<RunSummary[]> {
    // These need the current format.
    if (query.dueBy !== undefined || query.derivedFrom || query.origin || query.search) await this.migrate();
    const list = (search?: Search) =>
      this.#list<RunSummary>(query, (isCurrent) => selectRuns(this.db.schema, query, isCurrent, search));
    const match = matchOf("postgres", query);
    if (match === undefined) return list();
    // The index lists every run that has a common word, whereas the first few runs soon fill a page with it.
    const first = await list({ match, by: "test" });
    return first.length === query.limit ? first : list({ match, by: "index" });
  }

  requests(query: RequestQuery): Promise<Request[]> {
    return this.#list(query, (isCurrent) => selectRequests(this.db.schema, query, isCurrent));
  }

  async schedules(...[query]: Parameters<Store["schedules"]>): ReturnType<Store["schedules"]> {
    if (!this.#isCurrent) return [];
    return toSchedules(await this.db.query(...numbered(selectSchedules(query, `${this.db.schema}.schedules`))));
  }

  async spending(...[query]: Parameters<Store["spending"]>): ReturnType<Store["spending"]> {
    await this.migrate();
    return this.db.persist((run) => perform(run, listSpending(query, `${this.db.schema}.spending`)));
  }

  swapSchedule(...[swap, limits]: Parameters<Store["swapSchedule"]>): ReturnType<Store["swapSchedule"]> {
    return this.#transact(() => swapSchedule(swap, limits), limits && "schedules");
  }

  async #list<T>({ tenantId }: RunQuery, select: (isCurrent: boolean) => Select): Promise<T[]> {
    const isCurrent = this.#isCurrent || (tenantId !== undefined && (await this.#hasBeenMigrated()));
    if (tenantId && !isCurrent) return [];
    return (await this.db.query<{ body: string }>(...select(isCurrent))).map(({ body }) => JSON.parse(body));
  }

  /** Another process may have done it since this one opened the store. */
  async #hasBeenMigrated(): Promise<boolean> {
    const latest = runSteps(this.db.schema).length;
    this.#isCurrent ||= (await this.db.persist((query) => partVersion(this.db, query, "runs", latest))) === latest;
    return this.#isCurrent;
  }

  async claim(key: string): Promise<Claim | undefined> {
    const [row] = await this.db.query<Claim>(
      `SELECT print, run AS "runId", path, attempts, done FROM ${this.db.schema}.claims WHERE key = $1`,
      [key],
    );
    return row && { ...row, key, path: JSON.parse(row.path), done: row.done || undefined };
  }

  async deleteThread({ threadId, token }: Fence, prunedAt?: number): Promise<boolean> {
    await this.migrate();
    const thread = digest(threadId);
    const remove = async (query: Query) => {
      const held = await query("SELECT FROM leases WHERE thread = $1 AND token = $2 FOR SHARE", [thread, token]);
      if (held.length === 0) return false;
      // A run that is being created is either deleted too, or begins a new thread afterwards.
      await query("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", [`${this.db.schema} thread ${thread}`]);
      // Under each run's lock, so that nobody adds a decision to a journal that is going.
      const gone = await query<{ id: string }>(
        "SELECT id, pg_advisory_xact_lock(hashtextextended($2 || id, 0)) FROM runs WHERE thread = $1 ORDER BY n",
        [thread, `${this.db.schema} run `],
      );
      const ids = [gone.map(({ id }) => id)];
      if (prunedAt !== undefined) {
        const sql = "SELECT DISTINCT ON (owner) summary FROM runs WHERE thread = $1";
        const runs = (await query<{ summary: string }>(sql, [thread])).map(({ summary }) => JSON.parse(summary));
        await perform(query, notePruned(runs, prunedAt));
      }
      const refs = await query<{ hash: string }>("DELETE FROM blob_refs WHERE run = ANY($1) RETURNING hash", ids);
      await query(
        "DELETE FROM blobs WHERE hash = ANY($1) AND NOT EXISTS (SELECT FROM blob_refs WHERE hash = blobs.hash)",
        [refs.map(({ hash }) => hash)],
      );
      // A path can hold a user's words, and only serves to find a result that is now gone.
      await query(`UPDATE claims SET path = '""' WHERE run = ANY($1)`, ids);
      await query("DELETE FROM signals WHERE id = ANY($1)", ids);
      for (const table of ["commits", "waits", "requests", "run_sources"])
        await query(`DELETE FROM ${table} WHERE run = ANY($1)`, ids);
      await query("DELETE FROM run_terms USING runs WHERE run_terms.n = runs.n AND thread = $1", [thread]);
      // A scheduler still has to learn that a run is over.
      await query(`DELETE FROM outbox WHERE run = ANY($1) AND subscriber <> '${SCHEDULER}'`, ids);
      const [record] = await query<{ n: number }>("DELETE FROM threads WHERE thread = $1 RETURNING n", [thread]);
      for (const table of ["steered", "checkpoints", "checkpoint_parts", "checkpoint_terms"])
        await query(`DELETE FROM ${table} WHERE thread = $1`, [record?.n]);
      await query(AS_VERSION_2);
      await query("DELETE FROM runs WHERE id = ANY($1)", ids);
      return true;
    };
    // Two deletions at once would each leave a shared value for the other.
    return this.db.transaction(remove, "deletion", { retry: 10_000 });
  }

  /** It takes the lock of memory's writers, so that a write which has begun is deleted too. */
  erase(subject: DataSubject, at: number): Promise<void> {
    return this.#transact(
      () => erase(subject, at, (id) => all("SELECT tenant FROM threads WHERE thread = ?", digest(id))),
      "memory",
    );
  }

  /** Gives a tenant to all that has none. */
  assignTenant(tenantId: string): Promise<Assigned> {
    return this.#transact(function* () {
      yield* all(AS_VERSION_2);
      // In the order in which an append takes them.
      yield* all("LOCK leases, runs");
      return yield* assignTenant("postgres", tenantId);
    }, "migration");
  }

  eraseRuns(dropped: DroppedRuns, at: number): Promise<void> {
    return this.#transact(() => eraseRuns(dropped, at), "memory");
  }

  wasErased(subjects: readonly DataSubject[], after: number): Promise<boolean> {
    return this.#transact(() => wasErased(subjects, after));
  }

  /** Only the server can do that, when it vacuums. */
  async wipe(): Promise<void> {}

  async #transact<T>(work: () => Work<T>, lock?: string): Promise<T> {
    await this.migrate();
    return this.db.transaction((query) => perform(query, work()), lock);
  }

  async lease(threadId: string): Promise<Lease | undefined> {
    const sql = `SELECT body FROM ${this.db.schema}.leases WHERE thread = $1`;
    const [row] = await this.db.query<{ body: string }>(sql, [digest(threadId)]);
    if (!row) return undefined;
    const { version: _, ...lease }: Lease & { version?: number } = JSON.parse(row.body);
    const graceEnd = this.db.missedAt + GRACE;
    return graceEnd > Date.now() ? { ...lease, expiresAt: Math.max(lease.expiresAt, graceEnd) } : lease;
  }

  async swapLease(threadId: string, expected: string | undefined, next: Lease | undefined): Promise<boolean> {
    if (!this.#isCurrent) await this.migrate();
    const leases = `${this.db.schema}.leases`;
    const thread = digest(threadId);
    if (!next && expected === undefined) return !(await this.lease(threadId));
    if (!next) this.#summaries.delete(String(expected));
    // A repeat finds the new token there, if only the answer to the first try was lost.
    const rows = await this.db.persist((query, isRepeat) => {
      if (!next) return query(`DELETE FROM ${leases} WHERE thread = $1 AND token = $2 RETURNING 1`, [thread, expected]);
      const params = [thread, next.token, leaseBody(next), [expected, isRepeat ? next.token : expected]];
      return query(
        expected === undefined
          ? `INSERT INTO ${leases} AS held VALUES ($1, $2, $3)
             ON CONFLICT (thread) DO UPDATE SET body = $3 WHERE held.token = ANY($4) RETURNING 1`
          : `UPDATE ${leases} SET token = $2, body = $3 WHERE thread = $1 AND token = ANY($4) RETURNING 1`,
        params,
      );
    });
    return rows.length > 0;
  }

  async close(): Promise<void> {
    await this.feed.close();
    await this.db.close();
  }
}
