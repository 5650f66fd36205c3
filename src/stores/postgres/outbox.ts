import type { Letter, Outbox } from "../../journal/store.ts";
import { hash } from "../../journal/text.ts";
import type { Postgres, Query } from "./connection.ts";

/** A letter that was taken and not struck off is given out again after this long. */
const REDELIVERY = "5 s";

/** The table `outbox`, which the function `append` fills in the same transaction as the journal. */
export class PostgresOutbox implements Outbox {
  readonly name: string;
  readonly #db: Postgres;

  constructor(db: Postgres, storeId: string) {
    this.#db = db;
    this.name = hash(storeId, 8);
  }

  async open(): Promise<void> {
    const [{ is_scheduled } = Object()] = await this.#db.query(`SELECT is_scheduled FROM ${this.#db.schema}.about`);
    if (is_scheduled) return;
    const begin = async (query: Query) => {
      // The lock waits for the appends that have already found the outbox closed.
      await query("LOCK TABLE runs IN SHARE MODE; UPDATE about SET is_scheduled = true");
      await postUnfinished(query);
    };
    await this.#db.transaction(begin, "outbox", { retry: 10_000 });
  }

  async take(limit: number): Promise<Letter[]> {
    const s = this.#db.schema;
    const rows = await this.#db.query<Omit<Letter, "run"> & { summary: string | null }>(
      `UPDATE ${s}.outbox SET send_at = now() + interval '${REDELIVERY}'
       WHERE run = ANY(ARRAY(SELECT run FROM ${s}.outbox WHERE send_at <= now() ORDER BY send_at LIMIT $1 FOR UPDATE SKIP LOCKED))
       RETURNING n, run AS "runId", news, (SELECT summary FROM ${s}.runs WHERE id = run) AS summary`,
      [limit],
    );
    return rows.map(({ summary, ...letter }) => ({ ...letter, run: summary ? JSON.parse(summary) : undefined }));
  }

  async peek(runId: string): Promise<Pick<Letter, "runId" | "n">[]> {
    return this.#db.query(`SELECT n, run AS "runId" FROM ${this.#db.schema}.outbox WHERE run = $1`, [runId]);
  }

  async strike(letters: readonly Pick<Letter, "runId" | "n">[]): Promise<void> {
    if (letters.length === 0) return;
    // If a crash forgets this, a letter is only sent twice.
    await this.#db.query(
      `WITH struck AS (DELETE FROM ${this.#db.schema}.outbox WHERE run = ANY($1) AND n = ANY($2))
       SELECT set_config('synchronous_commit', 'off', true)`,
      [letters.map(({ runId }) => runId), letters.map(({ n }) => n)],
    );
  }
}

/** Posts a letter for every run that is not over, if the store has a scheduler. */
export const postUnfinished = (query: Query): Promise<unknown> =>
  query(`INSERT INTO outbox (run, news, send_at) SELECT runs.id, 'changed', now() FROM runs, about
         WHERE is_scheduled AND status IN ('queued', 'running', 'paused') ON CONFLICT DO NOTHING`);
