// What the SQL stores keep of a thread, a user or a tenant beside the journal, so that any process can delete it.

import { type DataSubject, type DroppedRuns, type RunSummary, subjectKey } from "../../core/journal/indexes.ts";
import { LOCAL_AGE, type Topic } from "../../core/journal/outbox.ts";
import { RECENT } from "../../core/journal/store.ts";
import { tenantSuffix } from "../../core/journal/tenants.ts";
import { hash } from "../../util/hash.ts";
import { eraseFromAudit } from "./audit-sql.ts";
import { eraseFromChannels, pruneFromChannels } from "./channel-tables.ts";
import { expire } from "./outbox-sql.ts";
import { rewindMemory } from "./rewound-memory.ts";
import { all, type Work } from "./sql.ts";
import { memoriesOf, tenantColumn } from "./tenant-column.ts";

const json = JSON.stringify;

/** The `owner` of a cached result: whose it is, and the thread that read it. In format version 1 it has no thread. */
export const cacheOwner = (owner: DataSubject, threadId: string): string =>
  `${cacheKey(owner)} ${subjectKey({ threadId })}`;

const cacheKey = (owner: DataSubject) =>
  subjectKey(owner) + (owner.threadId === undefined ? "" : tenantSuffix(owner.tenantId));

/** Deletes the cached results of a user, or of a thread that has no user. */
export const clearCached = (owner: DataSubject): Work<unknown> =>
  all("DELETE FROM cached WHERE owner = ? OR owner LIKE ?", cacheKey(owner), `${cacheKey(owner)} %`);

/** Deletes the cached results of a user or a tenant, or those that a thread may have read. */
export function eraseCached(subject: DataSubject): Work<unknown> {
  if (subject.userId !== undefined) return clearCached(subject);
  return subject.threadId === undefined
    ? all("DELETE FROM cached WHERE owner LIKE ?", `%${subjectKey(subject)} %`)
    : all("DELETE FROM cached WHERE owner LIKE ? OR owner NOT LIKE '% %'", `% ${subjectKey(subject)}`);
}

function eraseMemories({ tenantId, threadId, userId }: DataSubject): Work<unknown> {
  if (userId !== undefined)
    return all('DELETE FROM memories WHERE "user" = ?', json(tenantId === undefined ? userId : [tenantId, userId]));
  const [sql, prefix] = memoriesOf(tenantId);
  return threadId === undefined
    ? all(`DELETE FROM memories WHERE ${sql}`, prefix)
    : all(`DELETE FROM memories WHERE thread = ? AND ${sql}`, json(threadId), prefix);
}

/** How to delete from each part that holds users' data, by its name in the table `parts`. */
const PARTS: Record<string, (subject: DataSubject) => Work<unknown>> = {
  memory: eraseMemories,
  cache: eraseCached,
  channels: eraseFromChannels,
};

function* partNames(): Work<string[]> {
  return (yield* all<{ name: string }>("SELECT name FROM parts")).map(({ name }) => name);
}

/** Too short to identify anyone. */
const markOf = (subject: DataSubject) => hash(subjectKey(subject), 8);

/** See `Store.erase`. `findThread` gives a row if a thread is in the store. */
export function* erase(
  subject: DataSubject,
  at: number,
  findThread: (threadId: string) => Work<{ tenant: string }[]>,
): Work<void> {
  const names = yield* partNames();
  const { tenantId, threadId, userId } = subject;
  const tenant = tenantColumn(tenantId ?? null);
  if (threadId === undefined) {
    yield* expire(at);
    const [column, value] = userId === undefined ? ["tenant", tenant] : ["owner", subjectKey(subject)];
    const same = "thread = own.thread AND tenant = own.tenant";
    const sql = `SELECT id, last_entry AS last,
      (SELECT max(last_entry) FROM pruned AS other WHERE ${same} AND last_entry < own.last_entry) AS before,
      (SELECT count(*) FROM pruned AS other WHERE ${same} AND ${column} <> own.${column}) AS others
      FROM pruned AS own WHERE ${column} = ?`;
    for (const { id, last, before, others } of yield* all<PrunedRow>(sql, value)) {
      const threadId: string = JSON.parse(id);
      const isReused = others > 0 || (yield* findThread(threadId))[0]?.tenant === tenant;
      const [ofTenant, prefix] = memoriesOf(tenantId);
      if (!isReused) yield* eraseFrom(names, { threadId, tenantId }, at);
      // Someone else has used the id too, so only the entries of this user's time go.
      else if (names.includes("memory"))
        yield* all(
          `DELETE FROM memories WHERE thread = ? AND n > ? AND n <= ? AND ${ofTenant}`,
          id,
          before ?? 0,
          last,
          prefix,
        );
    }
    yield* all(`DELETE FROM pruned WHERE ${column} = ?`, value);
    if (userId === undefined) yield* all("DELETE FROM spending WHERE tenant = ?", tenant);
  } else if (tenantId === undefined && (yield* findThread(threadId)).length === 0) {
    const sql = "SELECT DISTINCT tenant FROM pruned WHERE thread = ? AND tenant <> ''";
    for (const row of yield* all<{ tenant: string }>(sql, subjectKey(subject)))
      yield* eraseFrom(names, { threadId, tenantId: JSON.parse(row.tenant) }, at);
  }
  yield* eraseFrom(names, subject, at);
  yield* all("DELETE FROM erased WHERE at <= ?", at - RECENT);
  yield* all("INSERT INTO erased VALUES (?, ?) ON CONFLICT DO NOTHING", at, markOf(subject));
}

type PrunedRow = { id: string; last: number; before: number | null; others: number };

function* eraseFrom(parts: readonly string[], subject: DataSubject, at: number): Work<void> {
  const { tenantId, threadId, userId } = subject;
  const key = subjectKey(subject);
  for (const name of parts) if (PARTS[name]) yield* PARTS[name](subject);
  yield* eraseFromAudit(subject);
  yield* all("DELETE FROM pruned WHERE thread = ? AND tenant = ?", key, tenantColumn(tenantId ?? null));
  const [isLike, names] = tenantId === undefined ? ["NOT LIKE", "%.%"] : ["LIKE", `%${tenantSuffix(tenantId)}`];
  if (threadId !== undefined) yield* all(`DELETE FROM signals WHERE thread = ? AND name ${isLike} ?`, key, names);
  else if (userId !== undefined) yield* all("DELETE FROM signals WHERE owner = ?", key);
  else yield* all("DELETE FROM signals WHERE name LIKE ?", names);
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

/** Remembers whose a thread was, if memory, the audit trail or a hook may still hold something under its id. `runs` has one of its runs for each user. */
export function* notePruned(runs: readonly RunSummary[], at: number): Work<void> {
  const [{ threadId, tenantId } = {}] = runs;
  if (threadId === undefined) return;
  const thread = subjectKey({ threadId });
  const sql = "SELECT max(n) AS last FROM memories WHERE thread = ?";
  const names = yield* partNames();
  if (names.includes("channels")) yield* pruneFromChannels(threadId, at);
  const [entries] = names.includes("memory") ? yield* all<{ last: number | null }>(sql, json(threadId)) : [];
  const others = `SELECT 1 FROM subscriptions WHERE topic = 'deleted' AND expires_at > ?
    UNION ALL SELECT 1 FROM decisions WHERE thread = ? LIMIT 1`;
  if (!entries?.last && (yield* all(others, at + LOCAL_AGE, thread)).length === 0) return;
  const users = runs.flatMap(({ userId }) => (userId === undefined ? [] : subjectKey({ tenantId, userId })));
  for (const owner of users.length > 0 || tenantId === undefined ? users : [subjectKey({ tenantId })])
    yield* all(
      "INSERT INTO pruned VALUES (?, ?, ?, ?, ?) ON CONFLICT (owner, thread) DO UPDATE SET last_entry = excluded.last_entry",
      ...[owner, thread, json(threadId), entries?.last ?? 0, tenantColumn(tenantId ?? null)],
    );
}
