// The list of threads, in the order of their latest runs.

import type { RunQuery } from "../../core/journal/store.ts";
import { takeoversBy } from "../../core/runtime/takeover.ts";
import { isDropped } from "../../core/thread/dropped-runs.ts";
import { mayOperate } from "./access.ts";
import type { RunItem, Session } from "./session.ts";

/** A thread in a list. */
export interface ThreadItem {
  id: string;
  tenantId?: string;
  /** The first `userId` that was used on the thread. */
  owner?: string;
  /** The start of the first input that no rewind has dropped. */
  title: string;
  /** The thread's newest run that matches the query. */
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

/** The threads that the caller has taken over, and has not handed back. */
export async function listTakenOver(session: Session): Promise<ThreadItem[]> {
  const threads: ThreadItem[] = [];
  if (!mayOperate(session.caller, {})) return threads;
  for await (const { threadId } of takeoversBy(session.store, session.caller.userId)) {
    const reader = await session.readerOf(threadId);
    const [latest] = await reader.runs({ threadId, newestFirst: true, limit: 1 });
    if (latest) threads.push(await toItem(reader, latest));
  }
  return threads;
}

async function toItem(session: Session, latestRun: RunItem): Promise<ThreadItem> {
  const { threadId, tenantId } = latestRun;
  const [thread, title] = await Promise.all([session.store.thread(threadId), titleOf(session, latestRun)]);
  return { id: threadId, tenantId, owner: thread?.owner, title, latestRun };
}

async function titleOf(session: Session, latestRun: RunItem): Promise<string> {
  const { threadId } = latestRun;
  const [first = latestRun] = await session.runs({ threadId, limit: 1 });
  if (!(await isDropped(session.store, first))) return first.title;
  const runs = await session.markDropped(await session.runs({ threadId }));
  return runs.find(({ dropped }) => !dropped)?.title ?? "";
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
