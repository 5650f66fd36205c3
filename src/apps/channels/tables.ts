// One channel's reads and writes of the part "channels".

import { randomUUID } from "node:crypto";
import { channelSchema, eraseFromChannels } from "../../adapters/stores/channel-tables.ts";
import type { Location } from "../../adapters/stores/location.ts";
import { openPart } from "../../adapters/stores/part.ts";
import { all, type Part, type Value, type Work } from "../../adapters/stores/sql.ts";
import { tenantColumn } from "../../adapters/stores/tenant-column.ts";
import { type DataSubject, type StoredThread, subjectKey } from "../../core/journal/indexes.ts";
import type { Store } from "../../core/journal/store.ts";
import { StepwellError } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import type { Place } from "./platform.ts";

/** A reply or a card that has been posted or, if it has no `message`, may have been. */
export interface Post extends Place {
  run: string;
  /** Tells it from the other posts of its run. */
  key: string;
  request: string | null;
  /** A random text that the message carries. */
  mark: string;
  message: string | null;
  /** A hash of what a card shows. */
  shown: string | null;
  at: number;
}

type Thread = Pick<StoredThread, "id" | "tenantId" | "owner">;

const POST = "run, key, request, workspace, conversation, mark, message, shown, at";

const columnsOf = ({ id, tenantId, owner }: Thread) => ({
  thread: subjectKey({ threadId: id }),
  tenant: tenantColumn(tenantId ?? null),
  owner: owner === undefined ? null : subjectKey({ tenantId, userId: owner }),
});

const insert = (table: string, row: Record<string, Value>): Work<unknown> =>
  all(`INSERT INTO ${table} (${Object.keys(row)}) VALUES (${Object.keys(row).map(() => "?")})`, ...Object.values(row));

/** The threads and posts of one channel. */
export class ChannelTables {
  readonly #part: Part;
  readonly #channel: string;
  /** The tables are not in the store, which then cannot delete from them. */
  readonly #isApart: boolean;

  private constructor(part: Part, channel: string, isApart: boolean) {
    this.#part = part;
    this.#channel = channel;
    this.#isApart = isApart;
  }

  static open({ place = ":memory:" }: Store, channel: string): Promise<ChannelTables> {
    const make = (part: Part) => new ChannelTables(part, channel, place === ":memory:");
    return openPart(place as Location, "channels", channelSchema, make);
  }

  /** Whether anyone has a thread at an address: one person's side of one conversation. */
  async hasThread(address: string): Promise<boolean> {
    const sql = "SELECT 1 FROM channel_threads WHERE address = ? LIMIT 1";
    return (await this.#read(sql, this.#hashOf(address))).length > 0;
  }

  /** The id of a user's thread at an address, whose replies go to `place` from now on. It is random, so that nobody can take it first. */
  threadAt(address: string, user: { tenantId?: string; userId: string }, place: Place): Promise<string> {
    const id = `${this.#channel}-${randomUUID()}`;
    const columns = columnsOf({ id, tenantId: user.tenantId, owner: user.userId });
    const row = { ...columns, ...place, id, channel: this.#channel, address: this.#hashOf(address), at: Date.now() };
    return this.#part.write(function* () {
      const sql = "UPDATE channel_threads SET conversation = ?, at = ? WHERE address = ? AND owner = ? RETURNING id";
      const known = yield* all<{ id: string }>(sql, row.conversation, row.at, row.address, row.owner);
      if (known.length === 0) yield* insert("channel_threads", row);
      return known.map((each) => each.id).sort()[0] ?? id;
    });
  }

  /** Where a thread's replies go, if it is one of this channel's. */
  async placeOf(thread: Thread): Promise<Place | undefined> {
    const { thread: key, owner } = columnsOf(thread);
    const sql = "SELECT workspace, conversation FROM channel_threads WHERE thread = ? AND owner = ? AND channel = ?";
    return (await this.#read<Place>(sql, key, owner, this.#channel))[0];
  }

  /** A run's cards or replies, without those that have been erased. */
  postsOf(runId: string, kind: "cards" | "replies"): Promise<Post[]> {
    const sql = `SELECT ${POST} FROM channel_posts WHERE channel = ? AND run = ? AND thread IS NOT NULL
      AND request IS ${kind === "cards" ? "NOT NULL" : "NULL"} ORDER BY at`;
    return this.#read(sql, this.#channel, runId);
  }

  /** The runs of a thread that have a reply which is not known to have arrived, the oldest first. */
  async runsWithUnsent(threadId: string): Promise<string[]> {
    const sql = `SELECT run FROM channel_posts WHERE thread = ? AND message IS NULL AND request IS NULL
      AND channel || '' = ? ORDER BY at`;
    return (await this.#read<Post>(sql, subjectKey({ threadId }), this.#channel)).map(({ run }) => run);
  }

  /** The cards that have yet to be blanked. */
  erasedCards(runId?: string): Promise<Post[]> {
    const sql = `SELECT ${POST} FROM channel_posts WHERE thread IS NULL AND channel || '' = ?`;
    if (runId === undefined) return this.#read(sql, this.#channel);
    return this.#read(`${sql} AND run = ?`, this.#channel, runId);
  }

  /** Records that a post is about to be sent. A card is refused if its conversation has those of another tenant. */
  async begin(thread: Thread, given: Pick<Post, "run" | "key" | "request">, place: Place): Promise<Post> {
    const post = { ...given, ...place, mark: randomUUID(), message: null, shown: null, at: Date.now() };
    const row = { ...post, ...columnsOf(thread), channel: this.#channel };
    const isAdded = await this.#part.write(function* () {
      // All of a conversation's cards have one tenant, so any of them tells.
      const sql =
        "SELECT tenant FROM channel_posts WHERE conversation = ? AND request IS NOT NULL AND thread || '' <> '' LIMIT 1";
      const [other] = post.request === null ? [] : yield* all<{ tenant: string }>(sql, post.conversation);
      if (other && other.tenant !== row.tenant) return false;
      yield* insert("channel_posts", row);
      return true;
    });
    if (isAdded) return post;
    const message = `Request ${post.request} was not posted, because ${post.conversation} has the cards of another tenant. Make approvals() give each tenant a channel of its own.`;
    throw new StepwellError("channel_conflict", message, { value: post.conversation });
  }

  /** Records that a post has arrived, and what it shows. */
  async finish({ run, key }: Post, message: string, shown: string | null = null): Promise<void> {
    const sql = "UPDATE channel_posts SET message = ?, shown = ? WHERE channel = ? AND run = ? AND key = ?";
    await this.#part.write(() => all(sql, message, shown, this.#channel, run, key));
  }

  /** Records that an erased card could not be blanked, and resolves to the time of the first such failure. */
  async noteFailure({ run, key }: Post): Promise<number> {
    const sql = `UPDATE channel_posts SET failed_at = coalesce(failed_at, ?) WHERE channel = ? AND run = ? AND key = ?
      RETURNING failed_at AS at`;
    const [row] = await this.#part.write(() => all<{ at: number }>(sql, Date.now(), this.#channel, run, key));
    return row?.at ?? Date.now();
  }

  async remove({ run, key }: Post): Promise<void> {
    const sql = "DELETE FROM channel_posts WHERE channel = ? AND run = ? AND key = ?";
    await this.#part.write(() => all(sql, this.#channel, run, key));
  }

  /** Applies a deletion that was made at some time, unless the store has. */
  async onDeleted(subject: DataSubject, at: number): Promise<void> {
    if (this.#isApart) await this.#part.write(() => eraseFromChannels(subject, at));
  }

  close(): Promise<void> {
    return this.#part.close();
  }

  #hashOf(address: string): string {
    return hash(`${this.#channel} ${address}`, 32);
  }

  #read<Row>(sql: string, ...params: Value[]): Promise<Row[]> {
    return this.#part.read(() => all<Row>(sql, ...params));
  }
}
