import type { Claim, JournalEvent } from "../../core/journal/events.ts";
import type { RunSummary } from "../../core/journal/indexes.ts";
import {
  claimsOf,
  consumedBy,
  fulfilledBy,
  inboxChange,
  isIndexed,
  releasesOf,
  summarise,
  winsClaim,
} from "../../core/journal/indexes.ts";
import { announcementsIn, HEAD_START } from "../../core/journal/outbox.ts";
import { signalChanges } from "../../core/journal/signals.ts";
import { spendingChanges } from "../../core/journal/spending.ts";
import type { AppendResult, Commit, Lease } from "../../core/journal/store.ts";
import { addToAudit } from "./audit-sql.ts";
import type { Packed } from "./blobs.ts";
import { pack } from "./blobs.ts";
import { isExpected, swapSchedule } from "./schedules-sql.ts";
import { changeSignals, isAnyTaken } from "./signals-sql.ts";
import { addSpending, spendingRow } from "./spending-sql.ts";
import type { Database } from "./sqlite-driver.ts";
import { indexThreadFacts } from "./sqlite-schema.ts";
import { perform } from "./sqlite-work.ts";
import { tenantColumn } from "./tenant-column.ts";
import { UNFINISHED_SQL } from "./thread-index.ts";

const json = JSON.stringify;

const touchesIndex = (event: JournalEvent): boolean =>
  isIndexed(event) || claimsOf(event).length + fulfilledBy(event).length + releasesOf(event).length > 0;

/** Makes or updates the record of a run's thread. Only this run has changed, so the head is no earlier than it or the old head. */
const INDEX_THREAD = `INSERT INTO threads (id, tenant, owner, origin, head, due_at, updated_at)
  SELECT run.thread, run.tenant, ?, 'live', head.n, head.due_at, ? FROM runs AS run LEFT JOIN runs AS head ON head.n = (
    SELECT n FROM runs WHERE thread = run.thread AND status IN ${UNFINISHED_SQL}
    AND n >= min(run.n, coalesce((SELECT head FROM threads WHERE id = run.thread), run.n)) ORDER BY n LIMIT 1
  ) WHERE run.id = ?
  ON CONFLICT (id) DO UPDATE SET owner = coalesce(owner, excluded.owner), head = excluded.head,
    due_at = excluded.due_at, updated_at = max(updated_at, excluded.updated_at)`;

/** A refused commit gets a null length, and is ignored. */
const APPEND_PLAIN = `INSERT OR IGNORE INTO journal VALUES (?, (
    SELECT ? FROM thread_leases WHERE thread = ? AND token = ?
    AND (SELECT max(until) FROM journal WHERE run = ?) = ?
  ), ?, NULL)`;

const PUBLISH = `INSERT INTO outbox (subscriber, news, run, agent, key, created_at, send_at)
  SELECT subscriber, topic, id, agent, ?, ?, ? FROM subscriptions CROSS JOIN runs
  WHERE topic = ? AND id = ? AND NOT EXISTS (SELECT 1 FROM requests WHERE id = ?)`;

/** Appends commits in one transaction. */
export function appendAll(db: Database, commits: Commit[]): AppendResult[] {
  const work = () => db.transaction(() => commits.map((commit) => appendNow(db, commit)));
  return commits.some(({ flush }) => flush) ? flushed(db, work) : work();
}

/** Appends one commit. */
export const appendOne = (db: Database, commit: Commit): AppendResult =>
  commit.flush ? flushed(db, () => appendNow(db, commit)) : appendNow(db, commit);

function appendNow(db: Database, commit: Commit): AppendResult {
  const packed = pack(commit.events);
  return appendPlain(db, commit, packed) ? "ok" : db.transaction(() => append(db, commit, packed));
}

/** Has the transactions of some work reach the disk. */
export function flushed<T>(db: Database, work: () => T): T {
  db.exec("PRAGMA synchronous = FULL");
  try {
    return work();
  } finally {
    db.exec("PRAGMA synchronous = NORMAL");
  }
}

/** Most commits touch no index, and take one statement. False if this is not one of them, or is refused. */
function appendPlain(db: Database, { runId, after, events, fence }: Commit, { body, holes }: Packed): boolean {
  if (!fence || holes || events.some(touchesIndex)) return false;
  const until = after + events.length;
  return db.runAlone(APPEND_PLAIN, runId, until, json(fence.threadId), fence.token, runId, after, body) > 0;
}

function append(db: Database, commit: Commit, { body, holes, blobs }: Packed): AppendResult {
  const { runId, after, events, fence, takes } = commit;
  const [{ token, length }] = db.all(
    `SELECT (SELECT token FROM thread_leases WHERE thread = ?) AS token,
              (SELECT coalesce(max(until), 0) FROM journal WHERE run = ?) AS length`,
    json((fence ?? takes)?.threadId ?? ""),
    runId,
  ) as [{ token: string | null; length: number }];
  if ((fence && token !== fence.token) || (takes && token !== null)) return "fenced";
  if (length !== after) return "behind";
  if (commit.tick && !perform(db, isExpected(commit.tick)).value) return "fenced";
  if (hasOtherOwner(db, commit)) return "forbidden";
  if (events.flatMap(claimsOf).some((claim) => !winsClaim(readClaim(db, claim.key), runId, claim))) return "claimed";
  if (perform(db, isAnyTaken(events.flatMap(consumedBy))).value) return "claimed";
  const indexed = events.filter(isIndexed);
  if (indexed.length > 0 && !indexRun(db, runId, indexed, after === 0)) return "duplicate";
  if (commit.tick) perform(db, swapSchedule(commit.tick));
  if (takes) writeLease(db, takes.threadId, takes.lease);
  for (const { topic, key, at } of announcementsIn(indexed))
    db.run(PUBLISH, key, at, at + HEAD_START, topic, runId, key);
  for (const event of indexed) indexRequests(db, runId, event);
  for (const event of events) indexClaims(db, runId, event);
  for (const entry of commit.audit ?? []) perform(db, addToAudit(entry));

  db.run("INSERT INTO journal VALUES (?, ?, ?, ?)", runId, after + events.length, body, holes);
  for (const [hash, text] of blobs) {
    db.run("INSERT OR IGNORE INTO blobs VALUES (?, ?)", hash, text);
    db.run("INSERT OR IGNORE INTO blob_refs VALUES (?, ?)", hash, runId);
  }
  return "ok";
}

function hasOtherOwner(db: Database, { events: [first], owner }: Commit): boolean {
  if (first?.type !== "run-created") return false;
  const sql = "SELECT 1 FROM threads WHERE id = ? AND (tenant <> ? OR owner <> ?)";
  return db.all(sql, json(first.threadId), tenantColumn(first.tenantId ?? null), json(owner) ?? null).length > 0;
}

function indexRun(db: Database, id: string, events: JournalEvent[], isNew: boolean): boolean {
  const [stored] = isNew ? [] : db.all<{ summary: string }>("SELECT summary FROM runs WHERE id = ?", id);
  const before = stored && JSON.parse(stored.summary);
  const row = events.reduce<RunSummary>((row, event) => summarise(id, row, event), before);
  const changing = [row.status, row.dueAt ?? null, json(row), id];
  const thread = json(row.threadId);
  if (isNew) {
    const fixed = [
      thread,
      json(row.agent),
      json(row.userId ?? ""),
      json(row.key) ?? null,
      tenantColumn(row.tenantId ?? null),
    ];
    const sql =
      "INSERT OR IGNORE INTO runs (status, due_at, summary, id, thread, agent, user, key, tenant) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
    if (db.run(sql, ...changing, ...fixed) === 0) return false;
  } else db.run("UPDATE runs SET status = ?, due_at = ?, summary = ?, is_indexed = 0 WHERE id = ?", ...changing);
  db.run(INDEX_THREAD, json(row.userId) ?? null, row.updatedAt, id);
  indexThreadFacts(db, thread, id, events);
  perform(db, changeSignals(id, signalChanges(events, row)));
  perform(db, addSpending(spendingChanges(before, row).map((change) => spendingRow(change))));
  return true;
}

function indexRequests(db: Database, runId: string, event: JournalEvent): void {
  const { close, open } = inboxChange(event);
  if (close === "all") db.run("UPDATE requests SET open = 0 WHERE run = ?", runId);
  else for (const id of close) db.run("UPDATE requests SET open = 0 WHERE id = ?", id);
  const sql = `INSERT INTO requests (id, run, open, body, tenant) SELECT ?, id, 1, ?, tenant FROM runs WHERE id = ?
    ON CONFLICT (id) DO UPDATE SET open = 1, body = excluded.body`;
  for (const request of open) db.run(sql, request.id, json(request), runId);
}

function indexClaims(db: Database, runId: string, event: JournalEvent): void {
  for (const { key, print, path, attempts } of claimsOf(event))
    db.run("INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?, ?, 0)", key, print, runId, json(path), attempts);
  for (const key of fulfilledBy(event)) db.run("UPDATE claims SET done = 1 WHERE key = ?", key);
  for (const { key, path } of releasesOf(event))
    db.run("DELETE FROM claims WHERE key = ? AND run = ? AND path = ?", key, runId, json(path));
}

/** Stores a thread's lease, in place of any other. */
export function writeLease(db: Database, threadId: string, lease: Lease): void {
  db.run("INSERT OR REPLACE INTO thread_leases VALUES (?, ?, ?)", json(threadId), lease.token, json(lease));
}

/** Who holds a `once` key. */
export function readClaim(db: Database, key: string): Claim | undefined {
  const [row] = db.all<Claim>("SELECT print, run AS runId, path, attempts, done FROM claims WHERE key = ?", key);
  return row && { ...row, key, path: JSON.parse(row.path), done: row.done ? true : undefined };
}
