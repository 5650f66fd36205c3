import { setTimeout as delay } from "node:timers/promises";
import type { Client, Pool, PoolClient, PoolConfig } from "pg";
import { StepwellError } from "../../../util/errors.ts";
import { importPeer } from "../../../util/files/package.ts";
import type { Location } from "../location.ts";
import { explain, isAway, isPassing } from "./errors.ts";

/** Sends one statement. Without parameters it may be several. */
export type Query = <Row>(sql: string, params?: unknown[]) => Promise<Row[]>;

/** How long to continue trying while the server is away, and how long to wait for one answer, in milliseconds. */
export interface Patience {
  retry: number;
  answer?: number;
}

const USUAL: Patience = { retry: 10_000, answer: 30_000 };
const SCHEMA = /^[a-z_][a-z0-9_]{0,62}$/;

/** A program may have changed how `pg` reads each type, so every query brings its own way. */
const NUMBERS = new Set([20, 21, 23, 700, 701, 1700]);
const types = {
  getTypeParser: (oid: number) => (NUMBERS.has(oid) ? Number : oid === 16 ? (text: string) => text === "t" : String),
};

/**
 * One schema of a PostgreSQL database. Nothing here lasts longer than a transaction, so it works behind a pooler that
 * gives each transaction to another session.
 */
export class Postgres {
  /** Quoted for SQL. */
  readonly schema: string;
  /** The server and the database, for messages. */
  readonly place: string;
  /** When the server was last found to be away. */
  missedAt = 0;
  readonly #pool: Pool;
  readonly #isOwn: boolean;
  /** More schemas in which a transaction finds types and operators, quoted for SQL and each after a comma. */
  extraSchemas = "";
  #isReached = false;
  #closed: Promise<void> | undefined;

  private constructor(pool: Pool, schema: string, isOwn: boolean) {
    this.#pool = pool;
    this.#isOwn = isOwn;
    this.schema = `"${schema}"`;
    const { host, port, database } = this.newClient();
    this.place = `${host}:${port}/${database ?? ""}`;
  }

  static async open(location: Location): Promise<Postgres> {
    if (typeof location !== "string") return new Postgres(location as Pool, "stepwell", false);
    const { schema, config } = readUrl(location);
    const { default: pg } = await importPeer<typeof import("pg")>("pg", "A PostgreSQL store");
    // An idle connection that is cut is dropped, and the next query opens another.
    const pool = new pg.Pool(config).on("error", () => {});
    try {
      return new Postgres(pool, schema, true);
    } catch (error) {
      throw (error as NodeJS.ErrnoException).path ? explain(error, "that URL") : badUrl();
    }
  }

  /** A connection outside the pool, which is not yet open. */
  newClient(): Client {
    const pool = this.#pool as Pool & { Client: typeof Client };
    return new pool.Client(pool.options);
  }

  /** One statement, in one round trip. It must be safe to send twice. */
  query<Row>(sql: string, params?: unknown[], patience = USUAL): Promise<Row[]> {
    return this.persist((query) => query<Row>(sql, params), patience);
  }

  /** Does some work in a transaction, in which the schema's tables need no prefix. One who names a `lock` has it alone. */
  transaction<T>(work: (query: Query) => Promise<T>, lock?: string, patience = USUAL): Promise<T> {
    // A process that freezes must not keep the lock.
    const begin = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '20s';
      SELECT set_config('search_path', '${this.schema},' || current_setting('search_path') || '${this.extraSchemas.replaceAll("'", "''")}', true)
      ${lock ? `, pg_advisory_xact_lock(hashtextextended('${this.schema} ${lock}', 0))` : ""}`;
    return this.persist(async (query) => {
      await query(begin);
      const result = await work(query);
      await query("COMMIT");
      return result;
    }, patience);
  }

  /** Does some work on one connection, and again for as long as it fails for a reason that may pass. */
  async persist<T>(work: (query: Query, isRepeat: boolean) => Promise<T>, { retry, answer } = USUAL): Promise<T> {
    let deadline: number | undefined;
    for (let wait = 20; ; wait = Math.min(2 * wait, 500)) {
      if (this.#closed) throw new StepwellError("store_closed", `The store at ${this.place} is closed.`);
      try {
        return await this.#attempt((query) => work(query, deadline !== undefined), answer);
      } catch (error) {
        if (isAway(error)) this.missedAt = Date.now();
        deadline ??= Date.now() + retry;
        // An address that has never answered is more likely wrong than down.
        if (!this.#isReached || !isPassing(error) || Date.now() >= deadline) throw explain(error, this.place);
      }
      await delay(wait * (0.5 + Math.random()));
    }
  }

  /** Leaves a pool that was given open. */
  close(): Promise<void> {
    this.#closed ??= this.#isOwn ? this.#pool.end() : Promise.resolve();
    return this.#closed;
  }

  /** Closes a connection that could not be made ready, and throws the reason. */
  readonly abandon = async (error: unknown): Promise<never> => {
    await this.close();
    throw error;
  };

  async #attempt<T>(work: (query: Query) => Promise<T>, timeout: number | undefined): Promise<T> {
    // The query fails too, and that is where the error is handled.
    const ignore = () => {};
    const client: PoolClient = (await this.#pool.connect()).on("error", ignore);
    this.#isReached = true;
    const query: Query = async (text, values) =>
      (await client.query({ text, values, types, query_timeout: timeout } as never as string)).rows;
    try {
      const result = await work(query);
      client.off("error", ignore).release();
      return result;
    } catch (error) {
      // Ending the connection also ends a transaction that is open on it.
      client.release(true);
      throw error;
    }
  }
}

const badUrl = () =>
  new StepwellError(
    "store_invalid",
    "The store's URL cannot be read. Its form is postgres://user:password@host:5432/database, with characters such as @, / and # in the password percent-encoded.",
  );

function readUrl(text: string): { schema: string; config: PoolConfig } {
  // `pg` also takes a URL with a user and no host, for a socket.
  const readable = [text, text.replace("@/", "@localhost/")].find((each) => URL.canParse(each));
  const url = readable === undefined ? undefined : new URL(readable);
  // Either is the mark of a password that has spilled over, and would be shown as the host or the database.
  if (!url || text.includes("#") || url.pathname.includes("@") || /^\?[^=]*@/.test(url.search)) throw badUrl();
  const [schema, max] = [url.searchParams.get("schema") ?? "stepwell", Number(url.searchParams.get("pool") ?? 10)];
  if (!SCHEMA.test(schema))
    throw new StepwellError(
      "store_invalid",
      "The schema in the store's URL must have at most 63 characters: lowercase letters, digits and _.",
    );
  if (!(Number.isInteger(max) && max >= 1))
    throw new StepwellError(
      "store_invalid",
      "The pool in the store's URL is the maximum number of connections, and must be at least 1.",
    );
  // A serverless database can take 15 seconds to wake.
  const seconds = Number(url.searchParams.get("connect_timeout") ?? process.env.PGCONNECT_TIMEOUT ?? 30);
  if (!(seconds >= 0 && seconds <= 86_400))
    throw new StepwellError(
      "store_invalid",
      "The connect_timeout in the store's URL must be a number of seconds, or 0 for no limit.",
    );
  const config = { connectionTimeoutMillis: seconds * 1000, keepAlive: true, allowExitOnIdle: true };
  return { schema, config: { ...config, connectionString: text, max, fallback_application_name: "stepwell" } };
}
