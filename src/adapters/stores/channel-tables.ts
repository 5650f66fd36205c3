// The part "channels": where in a chat platform each thread is, and what has been posted there. It holds ids and hashes, and no text.

import { type DataSubject, subjectKey } from "../../core/journal/indexes.ts";
import { all, type Dialect, TYPES, UNLIMITED, type Work } from "./sql.ts";
import { tenantColumn } from "./tenant-column.ts";

/** The part's tables. */
export const CHANNEL_TABLES = ["channel_threads", "channel_posts"] as const;

/**
 * Creates them. `thread` and `owner` are hashes. A post with a `request` is a card, and any other is a reply. A post
 * without a `message` may or may not have arrived. A card without a `thread` has been erased, and has yet to be blanked.
 */
export const channelSchema = (dialect: Dialect, { time } = TYPES[dialect]): string => `
CREATE TABLE channel_threads (
  thread TEXT PRIMARY KEY, id TEXT NOT NULL, channel TEXT NOT NULL, address TEXT NOT NULL, tenant TEXT NOT NULL,
  owner TEXT NOT NULL, workspace TEXT NOT NULL, conversation TEXT NOT NULL, at ${time} NOT NULL
);
CREATE INDEX channel_threads_address ON channel_threads (address);
CREATE INDEX channel_threads_owner ON channel_threads (owner);
CREATE TABLE channel_posts (
  channel TEXT NOT NULL, run TEXT NOT NULL, key TEXT NOT NULL, request TEXT, tenant TEXT NOT NULL, owner TEXT, thread TEXT,
  workspace TEXT NOT NULL, conversation TEXT NOT NULL, mark TEXT NOT NULL, message TEXT, shown TEXT, at ${time} NOT NULL,
  failed_at ${time}, PRIMARY KEY (channel, run, key)
);
CREATE INDEX channel_posts_thread ON channel_posts (thread);
CREATE INDEX channel_posts_owner ON channel_posts (owner);
CREATE INDEX channel_posts_unsent ON channel_posts (thread, at) WHERE message IS NULL;
CREATE INDEX channel_posts_cards ON channel_posts (conversation) WHERE request IS NOT NULL;`;

/** Removes a subject's rows up to a time. Of each card it keeps only what is needed to blank it. */
export function* eraseFromChannels(subject: DataSubject, until = UNLIMITED): Work<void> {
  const tenant = tenantColumn(subject.tenantId ?? null);
  const [column, value] =
    subject.threadId !== undefined
      ? ["thread", subjectKey(subject)]
      : subject.userId !== undefined
        ? ["owner", subjectKey(subject)]
        : ["tenant", tenant];
  const [where, params] = [`${column} = ? AND tenant = ? AND at <= ?`, [value, tenant, until]];
  yield* all(`DELETE FROM channel_threads WHERE ${where}`, ...params);
  yield* all(`DELETE FROM channel_posts WHERE request IS NULL AND ${where}`, ...params);
  yield* all(
    `UPDATE channel_posts SET tenant = '', owner = NULL, thread = NULL, shown = NULL WHERE ${where}`,
    ...params,
  );
}

/** How long a message may take from finding its thread to being stored, in milliseconds. */
const ARRIVAL = 600_000;

/** Removes a pruned thread's rows, unless a message may be on its way there. Its cards stay, so that a deletion can still blank them. */
export function* pruneFromChannels(threadId: string, at: number): Work<void> {
  const thread = subjectKey({ threadId });
  yield* all("DELETE FROM channel_threads WHERE thread = ? AND at <= ?", thread, at - ARRIVAL);
  yield* all("DELETE FROM channel_posts WHERE thread = ? AND request IS NULL", thread);
}
