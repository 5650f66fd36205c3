import { isIndexed } from "../../../core/journal/indexes.ts";
import type { Commit, Feed, Watcher } from "../../../core/journal/store.ts";
import { Channel } from "./channel.ts";
import type { Postgres } from "./connection.ts";

/** How often the lengths of the watched journals are read, all in one query, in milliseconds. */
const POLL = 500;
/** How often a process says again which runs it follows, and how long that is remembered, in milliseconds. */
const [REMINDER, MEMORY] = [2000, 7000];

type Message =
  | [kind: "grown", runId: string, length: number, mayBeDue: boolean]
  | [kind: "follows", runId: string, isNew: boolean]
  | [kind: "live", runId: string, value: unknown];

/**
 * Tells of what other processes do to a PostgreSQL store: at once by NOTIFY, and by polling where that is lost or a
 * pooler does not carry it. A turn of a run that nobody follows from elsewhere sends nothing.
 */
export class PostgresFeed implements Feed {
  readonly #db: Postgres;
  readonly #channel: Channel<Message>;
  /** By run. `length` is that of its journal when its watchers were last told. */
  readonly #watched = new Map<string, { watchers: Set<Watcher>; length: number }>();
  /** The runs that other processes follow, the least recently announced first. */
  readonly #followed = new Map<string, { audience: number; until: number }>();
  readonly #onDue = new Set<() => void>();
  #audiences = 0;
  #remindedAt = 0;
  #timer: NodeJS.Timeout | undefined;
  #isPolling = false;

  constructor(db: Postgres, secret: string) {
    this.#db = db;
    // Messages that were sent before this process was listening are requested again.
    const onListening = () => {
      this.#remind(true);
      for (const listener of this.#onDue) listener();
    };
    this.#channel = new Channel(db, secret, (message) => this.#receive(message), onListening);
  }

  watch(runId: string, watcher: Watcher): () => void {
    this.#channel.listen();
    this.#timer ??= setInterval(() => void this.#poll(), POLL).unref();
    const run = this.#watched.get(runId) ?? { watchers: new Set(), length: 0 };
    this.#watched.set(runId, run);
    run.watchers.add(watcher);
    if (watcher.onLive) this.#channel.send(["follows", runId, true]);
    return () => void (run.watchers.delete(watcher) && run.watchers.size === 0 && this.#watched.delete(runId));
  }

  onDue(listener: () => void): () => void {
    this.#channel.listen();
    this.#onDue.add(listener);
    return () => void this.#onDue.delete(listener);
  }

  audience(runId: string): number | undefined {
    const followed = this.#followed.get(runId);
    return followed && followed.until > Date.now() ? followed.audience : undefined;
  }

  publish(runId: string, value: unknown): void {
    this.#channel.send(["live", runId, value]);
  }

  /** Announces a commit that this process has made. */
  appended({ runId, after, events, fence, takes }: Commit): void {
    // A run that starts as it is created has a worker, and nobody can be watching it yet.
    if (takes && events.at(-1)?.type === "run-started") return;
    const mayBeDue = events.some((event) => isIndexed(event) && event.type !== "run-started" && event.type !== "asked");
    const message: Message = ["grown", runId, after + events.length, mayBeDue];
    if (mayBeDue || !fence || this.audience(runId) !== undefined) this.#channel.send(message);
    const run = this.#watched.get(runId);
    // A run's writer knows its own commits.
    if (fence && run) run.length = message[2];
    for (const watcher of fence && run ? run.watchers : []) if (watcher.onLive || mayBeDue) watcher.onGrown();
    this.#receive(message);
  }

  /** How many events each of these runs has. It is polled, so a failure is not tried again. */
  async lengths(runIds: readonly string[]): Promise<number[]> {
    const sql = `SELECT (SELECT until FROM ${this.#db.schema}.commits WHERE run = id ORDER BY since DESC LIMIT 1) AS length
                 FROM unnest($1::text[]) WITH ORDINALITY AS given (id, n) ORDER BY n`;
    const rows = await this.#db.query<{ length: number | null }>(sql, [runIds], { retry: 0, answer: 5000 });
    return rows.map(({ length }) => length ?? 0);
  }

  close(): Promise<void> {
    clearInterval(this.#timer);
    return this.#channel.close();
  }

  #receive(message: Message): void {
    const [kind, runId] = message;
    const run = this.#watched.get(runId);
    if (kind === "follows") this.#noteFollower(runId, message[2]);
    if (kind === "live") for (const watcher of run?.watchers ?? []) watcher.onLive?.(message[2]);
    if (kind !== "grown") return;
    if (message[3]) for (const listener of this.#onDue) listener();
    if (!run || run.length >= message[2]) return;
    run.length = message[2];
    for (const watcher of run.watchers) watcher.onGrown();
  }

  #noteFollower(runId: string, isNew: boolean): void {
    const audience = (isNew ? undefined : this.audience(runId)) ?? ++this.#audiences;
    this.#followed.delete(runId);
    this.#followed.set(runId, { audience, until: Date.now() + MEMORY });
    for (const [id, { until }] of this.#followed) {
      if (until > Date.now()) break;
      this.#followed.delete(id);
    }
  }

  #remind(isNew: boolean): void {
    this.#remindedAt = Date.now();
    for (const [runId, { watchers }] of this.#watched)
      if ([...watchers].some(({ onLive }) => onLive)) this.#channel.send(["follows", runId, isNew]);
  }

  async #poll(): Promise<void> {
    if (this.#isPolling || this.#watched.size === 0) return;
    if (Date.now() - this.#remindedAt >= REMINDER) this.#remind(false);
    const runIds = [...this.#watched.keys()];
    this.#isPolling = true;
    const lengths = await this.lengths(runIds).catch(() => []);
    this.#isPolling = false;
    for (const [index, length] of lengths.entries()) this.#receive(["grown", runIds[index] as string, length, false]);
  }
}
