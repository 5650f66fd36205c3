import type { Claim, JournalEvent, Request } from "../../journal/events.ts";
import type {
  AppendResult,
  Commit,
  Fence,
  Lease,
  RequestQuery,
  RunQuery,
  RunSummary,
  Store,
} from "../../journal/store.ts";
import { isIndexed, lower, summarise } from "../../journal/summary.ts";
import { hashesOf, pack, unpack } from "../blobs.ts";
import type { Location } from "../location.ts";
import { changesOf, digest } from "./changes.ts";
import { type Patience, Postgres, type Query } from "./connection.ts";
import { PostgresFeed } from "./feed.ts";
import { migrate } from "./migrate.ts";
import { PostgresOutbox } from "./outbox.ts";
import { runSteps } from "./schema.ts";

/** A writer may have the result of a payment in hand, which is worth waiting out a restart for. */
const WRITER: Patience = { retry: 60_000, answer: 30_000 };
/** Nobody could renew a lease while the server was away, so holders get this many milliseconds once it is back. */
const GRACE = 4000;

const json = JSON.stringify;
/** No id has a NUL, and PostgreSQL refuses to be asked for one. */
const asId = <Id extends string | undefined>(id: Id) => id?.replaceAll("\0", "\ufffd") as Id;

/** A store in PostgreSQL, which any number of machines may share. */
export class PostgresStore implements Store {
  readonly db: Postgres;
  readonly feed: PostgresFeed;
  readonly outbox: PostgresOutbox;

  private constructor(db: Postgres, id: string) {
    this.db = db;
    this.feed = new PostgresFeed(db, id);
    this.outbox = new PostgresOutbox(db, id);
  }

  static async open(location: Location): Promise<PostgresStore> {
    const db = await Postgres.open(location);
    await migrate(db, "runs", runSteps(db.schema)).catch(db.abandon);
    const [{ id } = Object()] = await db.query(`SELECT id FROM ${db.schema}.about`).catch(db.abandon);
    return new PostgresStore(db, id);
  }

  async append(commit: Commit): Promise<AppendResult> {
    const { runId, after, events, fence } = commit;
    const { body, holes, blobs } = pack(events);
    const indexed = events.filter(isIndexed);
    const until = after + events.length;
    const work = async (query: Query, isRepeat: boolean): Promise<AppendResult> => {
      // If the summary is newer than `after`, the append is behind and nothing comes of it.
      const before = indexed.length > 0 && after > 0 ? await this.#summary(query, runId) : undefined;
      if (indexed.length > 0 && !before && indexed[0]?.type !== "run-created") return "behind";
      const run = indexed.reduce<RunSummary | undefined>((row, event) => summarise(runId, row, event), before);
      const changes = changesOf(commit, run);
      // The client lives on when the server crashes, so what it may have told a person of is flushed too.
      const flush = commit.flush === true || indexed.length > 0;
      const [{ result } = Object()] = await query(
        `SELECT ${this.db.schema}.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) AS result`,
        [
          ...[runId, after, until, body, holes],
          ...[blobs.size > 0 ? json(Object.fromEntries(blobs)) : null, changes.length > 0 ? json(changes) : null],
          ...[digest(fence?.threadId), fence?.token, flush, isRepeat],
        ],
      );
      return result;
    };
    const result = await this.db.persist(work, fence && WRITER);
    if (result === "ok") this.feed.appended(commit);
    return result;
  }

  async #summary(query: Query, runId: string): Promise<RunSummary | undefined> {
    const [row] = await query<{ summary: string }>(`SELECT summary FROM ${this.db.schema}.runs WHERE id = $1`, [runId]);
    return row && JSON.parse(row.summary);
  }

  async read(runId: string, after = 0, enough?: number): Promise<JournalEvent[]> {
    const { db } = this;
    const commits = await db.query<{ body: string; holes: string | null }>(
      `SELECT body, holes FROM ${db.schema}.commits WHERE run = $1 AND since >= $2 AND since < $3::bigint ORDER BY since`,
      [asId(runId), after, after + (enough ?? 2 ** 31)],
    );
    const hashes = [...new Set(commits.flatMap(({ holes }) => hashesOf(holes)))];
    const sql = `SELECT hash, body FROM ${db.schema}.blobs WHERE hash = ANY($1)`;
    const rows = hashes.length > 0 ? await db.query<{ hash: string; body: string }>(sql, [hashes]) : [];
    // The run was deleted between the two statements.
    if (rows.length < hashes.length) return [];
    const blobs = new Map(rows.map(({ hash, body }) => [hash, body]));
    return commits.flatMap(({ body, holes }) => unpack(body, holes, (hash) => blobs.get(hash) as string));
  }

  runs(query: RunQuery): Promise<RunSummary[]> {
    return this.#page("runs", "summary", query, [
      ["thread = ?", digest(query.threadId)],
      ["agent = ?", json(query.agent)],
      ["owner = ?", digest(query.userId)],
      ["key = ?", digest(query.key)],
      ["status = ANY(?)", query.status?.map(asId)],
      ["strpos(words, ?) > 0", query.search ? json(lower(query.search)).slice(1, -1) : undefined],
      // The array makes PostgreSQL search the few due runs, where it might otherwise walk all runs in order.
      [`n = ANY(ARRAY(SELECT n FROM ${this.db.schema}.runs WHERE due_at <= ?))`, query.dueBy],
    ]);
  }

  requests(query: RequestQuery): Promise<Request[]> {
    return this.#page("requests", "body", query, [
      ["open = ?", query.open || undefined],
      [`run IN (SELECT id FROM ${this.db.schema}.runs WHERE owner = ?)`, digest(query.userId)],
    ]);
  }

  async #page<T>(name: string, column: string, query: RunQuery, filters: [string, unknown][]): Promise<T[]> {
    const table = `${this.db.schema}.${name}`;
    const { newestFirst, limit = null } = query;
    const prefix = asId(query.idPrefix);
    const conditions: typeof filters = [
      ...filters,
      ["id >= ?", prefix],
      ["id < ?", prefix === undefined ? undefined : `${prefix}\u{10ffff}`],
      [`n ${newestFirst ? "<" : ">"} (SELECT n FROM ${table} WHERE id = ?)`, asId(query.after)],
    ];
    const given = conditions.filter(([, value]) => value !== undefined);
    const where = given.map(([sql], index) => sql.replace("?", () => `$${index + 2}`)).join(" AND ") || "true";
    const rows = await this.db.query<{ body: string }>(
      `SELECT ${column} AS body FROM ${table} WHERE ${where}
       ORDER BY n ${prefix ? "+ 0" : ""} ${newestFirst ? "DESC" : ""} LIMIT $1`,
      [limit, ...given.map(([, value]) => value)],
    );
    return rows.map(({ body }) => JSON.parse(body));
  }

  async claim(key: string): Promise<Claim | undefined> {
    const [row] = await this.db.query<Claim>(
      `SELECT print, run AS "runId", path, attempts, done FROM ${this.db.schema}.claims WHERE key = $1`,
      [key],
    );
    return row && { ...row, key, path: JSON.parse(row.path), done: row.done || undefined };
  }

  deleteThread({ threadId, token }: Fence): Promise<boolean> {
    const thread = digest(threadId);
    const remove = async (query: Query) => {
      const held = await query("SELECT FROM leases WHERE thread = $1 AND token = $2 FOR SHARE", [thread, token]);
      if (held.length === 0) return false;
      // Under each run's lock, so that nobody adds a decision to a journal that is going.
      const gone = await query<{ id: string }>(
        "SELECT id, pg_advisory_xact_lock(hashtextextended($2 || id, 0)) FROM runs WHERE thread = $1 ORDER BY n",
        [thread, `${this.db.schema} run `],
      );
      const ids = [gone.map(({ id }) => id)];
      const refs = await query<{ hash: string }>("DELETE FROM blob_refs WHERE run = ANY($1) RETURNING hash", ids);
      await query(
        "DELETE FROM blobs WHERE hash = ANY($1) AND NOT EXISTS (SELECT FROM blob_refs WHERE hash = blobs.hash)",
        [refs.map(({ hash }) => hash)],
      );
      // A path can hold a user's words, and only serves to find a result that is now gone.
      await query(`UPDATE claims SET path = '""' WHERE run = ANY($1)`, ids);
      for (const table of ["commits", "requests"]) await query(`DELETE FROM ${table} WHERE run = ANY($1)`, ids);
      await query("DELETE FROM runs WHERE id = ANY($1)", ids);
      return true;
    };
    // Two deletions at once would each leave a shared value for the other.
    return this.db.transaction(remove, "deletion", { retry: 10_000 });
  }

  async lease(threadId: string): Promise<Lease | undefined> {
    const sql = `SELECT body FROM ${this.db.schema}.leases WHERE thread = $1`;
    const [row] = await this.db.query<{ body: string }>(sql, [digest(threadId)]);
    const lease: Lease | undefined = row && JSON.parse(row.body);
    const graceEnd = this.db.missedAt + GRACE;
    return lease && graceEnd > Date.now() ? { ...lease, expiresAt: Math.max(lease.expiresAt, graceEnd) } : lease;
  }

  async swapLease(threadId: string, expected: string | undefined, next: Lease | undefined): Promise<boolean> {
    const leases = `${this.db.schema}.leases`;
    const thread = digest(threadId);
    if (!next && expected === undefined) return !(await this.lease(threadId));
    // A repeat finds the new token there, if only the answer to the first try was lost.
    const rows = await this.db.persist((query, isRepeat) => {
      if (!next) return query(`DELETE FROM ${leases} WHERE thread = $1 AND token = $2 RETURNING 1`, [thread, expected]);
      const params = [thread, next.token, json(next), [expected, isRepeat ? next.token : expected]];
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
