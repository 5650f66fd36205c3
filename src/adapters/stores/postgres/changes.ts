import type { JournalEvent } from "../../../core/journal/events.ts";
import type { RunSummary } from "../../../core/journal/indexes.ts";
import { claimsOf, fulfilledBy, inboxChange, releasesOf } from "../../../core/journal/indexes.ts";
import type { RunChange } from "../../../core/journal/outbox.ts";
import { announcementsIn, HEAD_START } from "../../../core/journal/outbox.ts";
import { signalChanges } from "../../../core/journal/signals.ts";
import { spendingChanges } from "../../../core/journal/spending.ts";
import type { Commit, Lease } from "../../../core/journal/store.ts";
import { hash } from "../../../util/hash.ts";
import { auditRow } from "../audit-sql.ts";
import { tickChange } from "../schedules-sql.ts";
import { termsText } from "../search-sql.ts";
import { spendingRow } from "../spending-sql.ts";
import { tenantColumn } from "../tenant-column.ts";
import { threadFacts } from "../thread-index.ts";

/** A change to the indexes, which the function `append_commit` in `schema.ts` makes. */
export type Change = { do: string } & Record<string, unknown>;

/** How long a worker has to tell its scheduler of a pause or an end itself, before the outbox does, in milliseconds. */
const SCHEDULER_DELAY = 5000;

/** Over how many rows a total of spending is spread. */
const SHARDS = 8;

const json = JSON.stringify;

/** The form in which a user's id of any length and content is indexed. */
export const digest = <Id extends string | undefined>(id: Id): Id =>
  (id === undefined ? undefined : hash(json(id), 32)) as Id;

/** A lease as it is stored. A trigger refuses one that does not begin with this version. */
export const leaseBody = (lease: Lease): string => json({ version: 2, ...lease });

/** A run's row in the table `runs`. */
export const rowOf = (run: RunSummary) => ({
  id: run.id,
  thread: digest(run.threadId),
  agent: json(run.agent),
  tenant: tenantColumn(run.tenantId ?? null),
  owner: digest(run.userId),
  key: digest(run.key),
  status: run.status,
  due_at: run.dueAt,
  summary: json(run),
});

/** What a commit does to the indexes. `before` and `run` are its run's old and new summary, if it changes that. */
export function changesOf(
  { after, events, fence, takes, owner, tick, audit = [] }: Commit,
  before: RunSummary | undefined,
  run: RunSummary | undefined,
): Change[] {
  const changes = events.flatMap(changesOfEvent);
  if (!run) return changes;
  const [row, shard] = [rowOf(run), Number.parseInt(hash(run.id, 2), 16) % SHARDS];
  const terms = termsText(run.id, events);
  const change = events.map(runChangeOf).findLast(Boolean);
  const hasStopped = events.some(
    ({ type }) => type === "run-paused" || type === "run-ended" || type === "backgrounded",
  );
  const post = {
    do: "post",
    news: change,
    // A new run has no worker yet, whichever lease its creator holds.
    send_at: fence && after > 0 ? run.updatedAt + SCHEDULER_DELAY : 0,
    next_in: hasStopped ? row.thread : undefined,
  };
  return [
    ...(takes
      ? [{ do: "lease", thread: digest(takes.threadId), token: takes.lease.token, body: leaseBody(takes.lease) }]
      : []),
    ...(tick ? [tickChange(tick)] : []),
    { do: after === 0 ? "create" : "update", ...row },
    { ...threadChange(run, events), required_owner: json(owner) },
    ...(terms ? [{ do: "terms", terms }] : []),
    ...announcementsIn(events).map((each) => ({
      do: "publish",
      ...each,
      agent: row.agent,
      send_at: each.at + HEAD_START,
    })),
    ...changes,
    ...audit.map((entry) => ({ do: "audit", ...auditRow(entry) })),
    ...signalChanges(events, run).map((each) => ({ do: "signals", change: each })),
    ...(change ? [post] : []),
    // Last, so that whoever holds the lock of a total waits for no other.
    ...spendingChanges(before, run).map((each) => ({ do: "spend", ...spendingRow(each, shard) })),
  ];
}

function threadChange({ threadId, tenantId, userId, updatedAt }: RunSummary, events: JournalEvent[]): Change {
  const { origin, keys, sources } = threadFacts(events);
  const record = { thread: digest(threadId), id: json(threadId), owner: json(userId), origin, updated_at: updatedAt };
  return {
    do: "thread",
    ...record,
    tenant: tenantColumn(tenantId ?? null),
    keys: keys.length > 0 ? keys.map(digest) : undefined,
    sources: sources.length > 0 ? sources : undefined,
  };
}

function changesOfEvent(event: JournalEvent): Change[] {
  const { close, open } = inboxChange(event);
  // Every writer locks keys in one order, which rules out a deadlock.
  const claims = claimsOf(event).sort((a, b) => (a.key < b.key ? -1 : 1));
  return [
    ...(close === "all" ? [{ do: "close all" }] : close.map((id) => ({ do: "close", id }))),
    ...open.map((request) => ({ do: "open", id: request.id, body: json(request) })),
    ...claims.map(({ from, path, ...claim }) => ({
      do: "claim",
      ...claim,
      path: json(path),
      from: from && { ...from, path: json(from.path) },
    })),
    ...fulfilledBy(event)
      .sort()
      .map((key) => ({ do: "fulfil", key })),
    ...releasesOf(event)
      .sort((a, b) => (a.key < b.key ? -1 : 1))
      .map(({ key, path }) => ({ do: "release", key, path: json(path) })),
  ];
}

function runChangeOf(event: JournalEvent): RunChange | undefined {
  if (event.type === "decided" || event.type === "settled" || event.type === "call-cancelled") return "decided";
  if (event.type === "cancel-requested" || (event.type === "run-ended" && event.status === "cancelled"))
    return "cancelled";
  return ["run-created", "run-paused", "run-ended", "backgrounded"].includes(event.type) ? "changed" : undefined;
}
