// The list of threads, in the order of their latest runs.

import type { RunQuery } from "../../core/journal/store.ts";
import type { RunItem, Session } from "./session.ts";

/** A thread in a list. */
export interface ThreadItem {
  id: string;
  tenantId?: string;
  /** The first user who was named on it. */
  owner?: string;
  /** The start of its first input. */
  title: string;
  /** The newest of its runs that meet the query. */
  latestRun: RunItem;
}

type ThreadQuery = Pick<RunQuery, "agent" | "userId" | "origin" | "search" | "after"> & { limit: number };

/** A page of the threads that have a run which meets a query, and which the caller may list. */
export async function listThreads(session: Session, { limit, after, ...given }: ThreadQuery): Promise<ThreadItem[]> {
  const query = { ...given, newestFirst: true };
  const latestOf = async (threadId: string) => (await session.runs({ ...query, threadId, limit: 1 }))[0];
  const threads: ThreadItem[] = [];
  const seen = new Set<string>();
  for await (const run of listedRuns(session, { ...query, after, limit: Math.max(limit, 50) })) {
    if (seen.has(run.threadId)) continue;
    seen.add(run.threadId);
    // An earlier page may have listed the thread.
    const isLatest = after === undefined || (await latestOf(run.threadId))?.id === run.id;
    if (isLatest && threads.push(await toItem(session, run)) === limit) break;
  }
  return threads;
}

async function toItem(session: Session, latestRun: RunItem): Promise<ThreadItem> {
  const { threadId, tenantId } = latestRun;
  const [thread, [first = latestRun]] = await Promise.all([
    session.store.thread(threadId),
    session.runs({ threadId, limit: 1 }),
  ]);
  return { id: threadId, tenantId, owner: thread?.owner, title: first.title, latestRun };
}

/** Every run that the caller may list, read `limit` at a time. */
async function* listedRuns(session: Session, query: RunQuery & { limit: number }) {
  for (let { after } = query; ; ) {
    const page = await session.runs({ ...query, after });
    yield* page;
    if (page.length < query.limit) return;
    after = page.at(-1)?.id;
  }
}
