// What the SQL stores keep of a thread or a user beside the journal, so that any process can delete it.

import { type DataSubject, type DroppedRuns, subjectKey } from "../../core/journal/indexes.ts";
import { LOCAL_AGE, type Topic } from "../../core/journal/outbox.ts";
import { RECENT } from "../../core/journal/store.ts";
import { expire } from "./outbox-sql.ts";
import { rewindMemory } from "./rewound-memory.ts";
import { all, type Work } from "./sql.ts";

const json = JSON.stringify;

/** The `owner` of a cached result: whose it is, and the thread that read it. In format version 1 it has no thread. */
export const cacheOwner = (owner: DataSubject, threadId: string): string =>
  `${subjectKey(owner)} ${subjectKey({ threadId })}`;

/** Deletes the cached results of a user, or those that a thread may have read. */
export const eraseCached = (subject: DataSubject): Work<unknown> =>
  subject.userId === undefined
    ? all("DELETE FROM cached WHERE owner LIKE ? OR owner NOT LIKE '% %'", `% ${subjectKey(subject)}`)
    : all("DELETE FROM cached WHERE owner LIKE ?", `${subjectKey(subject)}%`);

/** How to delete from each part that holds users' data, by its name in the table `parts`. */
const PARTS: Record<string, (subject: DataSubject) => Work<unknown>> = {
  memory: ({ threadId, userId }) =>
    all(`DELETE FROM memories WHERE ${userId === undefined ? "thread" : '"user"'} = ?`, json(userId ?? threadId)),
  cache: eraseCached,
};

function* partNames(): Work<string[]> {
  return (yield* all<{ name: string }>("SELECT name FROM parts")).map(({ name }) => name);
}

/** Too short to identify anyone. */
const markOf = (subject: DataSubject) => subjectKey(subject).slice(0, 8);

/** See `Store.erase`. `findThread` gives a row if a thread is in the store. */
export function* erase(
  subject: DataSubject,
  at: number,
  findThread: (threadId: string) => Work<unknown[]>,
): Work<void> {
  const names = yield* partNames();
  if (subject.userId !== undefined) {
    yield* expire(at);
    const owner = subjectKey(subject);
    const sql = `SELECT id, last_entry AS last,
      (SELECT max(last_entry) FROM pruned AS other WHERE thread = own.thread AND last_entry < own.last_entry) AS before,
      (SELECT count(*) FROM pruned AS other WHERE thread = own.thread AND owner <> own.owner) AS others
      FROM pruned AS own WHERE owner = ?`;
    for (const { id, last, before, others } of yield* all<PrunedRow>(sql, owner)) {
      const threadId: string = JSON.parse(id);
      if (others === 0 && (yield* findThread(threadId)).length === 0) yield* eraseFrom(names, { threadId }, at);
      // Someone else has used the id too, so only the entries of this user's time go.
      else if (names.includes("memory"))
        yield* all("DELETE FROM memories WHERE thread = ? AND n > ? AND n <= ?", id, before ?? 0, last);
    }
    yield* all("DELETE FROM pruned WHERE owner = ?", owner);
  }
  yield* eraseFrom(names, subject, at);
  yield* all("DELETE FROM erased WHERE at <= ?", at - RECENT);
  yield* all("INSERT INTO erased VALUES (?, ?) ON CONFLICT DO NOTHING", at, markOf(subject));
}

type PrunedRow = { id: string; last: number; before: number | null; others: number };

function* eraseFrom(parts: readonly string[], subject: DataSubject, at: number): Work<void> {
  for (const name of parts) if (PARTS[name]) yield* PARTS[name](subject);
  yield* all("DELETE FROM pruned WHERE thread = ?", subjectKey(subject));
  yield* all(`DELETE FROM signals WHERE ${subject.userId === undefined ? "thread" : "owner"} = ?`, subjectKey(subject));
  yield* publish("deleted", subject, at);
}

/** See `Store.eraseRuns`. */
export function* eraseRuns(dropped: DroppedRuns, at: number): Work<void> {
  if ((yield* partNames()).includes("memory")) yield* rewindMemory(dropped);
  yield* publish("rewound", dropped, at);
}

function* publish(topic: Topic, subject: DataSubject | DroppedRuns, at: number): Work<void> {
  yield* all(
    `INSERT INTO outbox (subscriber, news, run, agent, key, created_at, send_at)
     SELECT subscriber, topic, '', '', ?, ?, 0 FROM subscriptions WHERE topic = ? AND expires_at > ?`,
    json(subject),
    at,
    topic,
    at,
  );
}

/** See `Store.wasErased`. */
export function* wasErased(subjects: readonly DataSubject[], after: number): Work<boolean> {
  return (yield* all("SELECT 1 FROM erased WHERE at > ? AND mark IN ?", after, subjects.map(markOf))).length > 0;
}

/** Remembers whose a thread was, if memory or a hook may still hold something under its id. */
export function* notePruned(threadId: string, userIds: readonly string[], at: number): Work<void> {
  const sql = "SELECT max(n) AS last FROM memories WHERE thread = ?";
  const [entries] = (yield* partNames()).includes("memory")
    ? yield* all<{ last: number | null }>(sql, json(threadId))
    : [];
  const hooks = "SELECT 1 FROM subscriptions WHERE topic = 'deleted' AND expires_at > ? LIMIT 1";
  if (!entries?.last && (yield* all(hooks, at + LOCAL_AGE)).length === 0) return;
  for (const userId of userIds)
    yield* all(
      "INSERT INTO pruned VALUES (?, ?, ?, ?) ON CONFLICT (owner, thread) DO UPDATE SET last_entry = excluded.last_entry",
      ...[subjectKey({ userId }), subjectKey({ threadId }), json(threadId), entries?.last ?? 0],
    );
}
