import type { Outbox, OutboxMessage, OutboxQuery, Scheduling, Subscription } from "../../../core/journal/outbox.ts";
import { SCHEDULER } from "../../../core/journal/outbox.ts";
import { hash } from "../../../util/hash.ts";
import { type MessageRow, messageColumns, selection, subscribe, toMessages } from "../outbox-sql.ts";
import type { Postgres, Query } from "./connection.ts";
import { numbered, perform } from "./work.ts";

/** The table `outbox`, which the function `append_commit` fills in the same transaction as the journal. */
export class PostgresOutbox implements Outbox {
  readonly scheduling: Scheduling;
  readonly #db: Postgres;
  readonly #migrate: () => Promise<void>;

  constructor(db: Postgres, storeId: string, migrate: () => Promise<void>) {
    this.#db = db;
    this.#migrate = migrate;
    this.scheduling = {
      name: hash(storeId, 8),
      open: () => this.#beginScheduling(),
      peek: (runId) =>
        db.query(`SELECT n FROM ${db.schema}.outbox WHERE run = $1 AND subscriber = '${SCHEDULER}'`, [runId]),
    };
  }

  async subscribe(subscriptions: readonly Subscription[], now: number): Promise<void> {
    await this.#migrate();
    await this.#db.transaction((query) => perform(query, subscribe(subscriptions, now)), "outbox");
  }

  async take(query: OutboxQuery): Promise<OutboxMessage[]> {
    const s = this.#db.schema;
    const { sql, params } = selection(query);
    const update = `UPDATE ${s}.outbox SET send_at = ?, attempts = attempts + 1
      WHERE n = ANY(ARRAY(SELECT n FROM ${s}.outbox ${sql} FOR UPDATE SKIP LOCKED)) RETURNING ${messageColumns(`${s}.runs`)}`;
    return toMessages(await this.#db.query<MessageRow>(...numbered({ sql: update, params: [query.until, ...params] })));
  }

  async postpone(messages: readonly { n: number }[], until: number): Promise<void> {
    const sql = `UPDATE ${this.#db.schema}.outbox SET send_at = $1 WHERE n = ANY($2)`;
    await this.#db.query(sql, [until, messages.map(({ n }) => n)]);
  }

  async acknowledge(messages: readonly { n: number }[]): Promise<void> {
    if (messages.length === 0) return;
    // If a crash forgets this, a message is only sent twice.
    await this.#db.query(
      `WITH acknowledged AS (DELETE FROM ${this.#db.schema}.outbox WHERE n = ANY($1))
       SELECT set_config('synchronous_commit', 'off', true)`,
      [messages.map(({ n }) => n)],
    );
  }

  async #beginScheduling(): Promise<void> {
    await this.#migrate();
    const [about] = await this.#db.query<{ is_scheduled: boolean }>(
      `SELECT is_scheduled FROM ${this.#db.schema}.about`,
    );
    if (about?.is_scheduled) return;
    const begin = async (query: Query) => {
      // The lock waits for the appends that have already found the store unscheduled.
      await query("LOCK TABLE runs IN SHARE MODE; UPDATE about SET is_scheduled = true");
      await postUnfinished(query);
    };
    await this.#db.transaction(begin, "outbox", { retry: 10_000 });
  }
}

/** Posts a message for every run that is not over, if the store has a scheduler. */
export const postUnfinished = (query: Query): Promise<unknown> =>
  query(`INSERT INTO outbox (run, news, send_at) SELECT runs.id, 'changed', 0 FROM runs, about
         WHERE is_scheduled AND status IN ('queued', 'running', 'paused') ON CONFLICT DO NOTHING`);
