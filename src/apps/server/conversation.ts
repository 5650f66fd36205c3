// A thread's conversation, a page at a time, and the part of it that an approver is shown.

import type { StoredThread } from "../../core/journal/indexes.ts";
import { type Takeover, takeoverOf } from "../../core/runtime/takeover.ts";
import { clip } from "../../util/text.ts";
import { notFound } from "./errors.ts";
import { exchangeOf, type TextItem } from "./exchange.ts";
import { eventsOfRun, stateOf } from "./request-state.ts";
import { readable } from "./requests.ts";
import { type RunItem, Session } from "./session.ts";

/** A thread, with a page of the runs of its conversation. */
export interface Conversation extends Pick<StoredThread, "tenantId" | "owner" | "origin"> {
  takeover?: Takeover;
  /** The oldest first. */
  runs: RunItem[];
  hasEarlier: boolean;
}

const PAGE = 20;
/** Of how many runs an approver is shown the words, and how many characters of each message. */
const FOR_APPROVERS = { runs: 6, text: 4000 };

/** A thread with its latest runs, or with those before the run `before`. Runs that a rewind has dropped are left out. */
export async function conversationOf(session: Session, threadId: string, before?: string): Promise<Conversation> {
  const thread = await session.thread(threadId);
  if (!thread) throw notFound("thread", threadId);
  const [runs, takeover] = await Promise.all([
    latestRuns(session, threadId, before),
    takeoverOf(session.store, threadId),
  ]);
  return {
    ...{ tenantId: thread.tenantId, owner: thread.owner, origin: thread.origin },
    takeover: takeover && (session.seesOperators ? takeover : { ...takeover, by: undefined }),
    runs: runs.slice(0, PAGE).reverse(),
    hasEarlier: runs.length > PAGE,
  };
}

/** The newest first, and more than a page of them if there are more. */
async function latestRuns(session: Session, threadId: string, before: string | undefined): Promise<RunItem[]> {
  const kept: RunItem[] = [];
  for (let after = before; kept.length <= PAGE; ) {
    const runs = await session.runs({ threadId, after, newestFirst: true, limit: 2 * PAGE });
    kept.push(...(await session.markDropped(runs)).filter(({ dropped }) => !dropped));
    if (runs.length < 2 * PAGE) break;
    after = runs.at(-1)?.id;
  }
  return kept;
}

/** The latest words in a request's thread, without calls and results. Whoever may only approve gets them while it is open. */
export async function wordsAround(session: Session, requestId: string, signal: AbortSignal): Promise<TextItem[]> {
  const { service, caller, tenantId, store } = session;
  const { run } = await readable(session, requestId);
  const isOwn = session.maySee(run);
  if (!isOwn && stateOf(await eventsOfRun(store, run.id), requestId)?.status !== "open") return [];
  const reader = isOwn ? session : new Session(service, caller, tenantId, run.threadId);
  const runs = (await latestRuns(reader, run.threadId, undefined)).slice(0, FOR_APPROVERS.runs).reverse();
  const exchanges = await Promise.all(runs.map(async ({ id }) => exchangeOf(reader, await reader.summary(id), signal)));
  return exchanges
    .flatMap(({ items }) => items)
    .flatMap((item) =>
      item.kind === "user" || item.kind === "reply" ? { ...item, text: clip(item.text, FOR_APPROVERS.text) } : [],
    );
}
