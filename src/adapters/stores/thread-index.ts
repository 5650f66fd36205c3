// What the SQL stores share for the index of threads.

import type { JournalEvent, RunStatus } from "../../core/journal/events.ts";
import { UNFINISHED } from "../../core/journal/events.ts";
import type { StoredThread } from "../../core/journal/indexes.ts";
import { threadOrigin } from "../../core/journal/indexes.ts";
import type { RunQuery } from "../../core/journal/store.ts";

/** The statuses of the runs that can be a thread's head, which is its first run that is not over. */
export const UNFINISHED_SQL = `('${UNFINISHED.join("', '")}')`;

/** Picks the commits that may say something of a thread which its runs' summaries do not. */
export const THREAD_FACTS_SQL = `body LIKE '%"isCopy":true%' OR body LIKE '%"fork":{%' OR body LIKE '%"type":"steered"%'`;

/** What some events say of their thread: its origin, if that is not "live", the keys of steered messages, and a new run's sources. */
export function threadFacts(events: readonly JournalEvent[]): {
  origin?: StoredThread["origin"];
  keys: string[];
  sources: string[];
} {
  const [first] = events;
  const keys = events.flatMap((event) => (event.type === "steered" && event.key !== undefined ? event.key : []));
  const header = first?.type === "run-created" ? first : undefined;
  return { origin: header && threadOrigin(header), keys, sources: header?.sources ?? [] };
}

/** Whether a query is for runs that cannot come before their thread's head. */
export const isFromHead = ({ threadId, status }: RunQuery): boolean =>
  threadId !== undefined && status?.every((each) => UNFINISHED.includes(each as RunStatus)) === true;

/** A row of the table `threads`, in which the tenant and the owner are JSON. */
export type ThreadRow = {
  tenant: string;
  owner: string | null;
  origin: StoredThread["origin"];
  head: number | null;
  updated_at: number;
};

export function toStoredThread(id: string, { tenant, owner, origin, head, updated_at }: ThreadRow): StoredThread {
  return {
    id,
    ...(tenant && { tenantId: JSON.parse(tenant) }),
    owner: owner === null ? undefined : JSON.parse(owner),
    origin,
    isIdle: head === null,
    updatedAt: updated_at,
  };
}
