// Posts what a run says to its user. The posts follow from the journal, so a delivery can be repeated at any time.

import type { JournalEvent, Request } from "../../core/journal/events.ts";
import type { RunSummary, StoredThread } from "../../core/journal/indexes.ts";
import { findRun } from "../../core/journal/store.ts";
import { isBudgetRequest } from "../../core/limits/budget-request.ts";
import { safeFailure } from "../../util/safe-error.ts";
import { clip } from "../../util/text.ts";
import { eventsOf } from "../server/events.ts";
import { eventsOfRun } from "../server/request-state.ts";
import { type ChatContext, messageIdOf } from "./context.ts";
import type { Place } from "./platform.ts";

type Reply = [key: string, text: string];

/** How many messages one text may take. */
const MAX_PIECES = 30;
const AT_BUDGET = "A spending limit has been reached. The reply will follow here when the limit resets or is raised.";
const WAITING = "This is waiting for a person's decision. The reply will follow here.";

/** Posts the replies of a run that have not been posted, if its thread is one of this channel's. */
export async function deliverReplies(context: ChatContext, run: RunSummary, signal: AbortSignal): Promise<void> {
  const { store, tables, options } = context;
  const thread = await store.thread(run.threadId);
  if (!thread || !(await tables.placeOf(thread))) return;
  await context.lock(`${options.name} replies ${thread.id}`, signal, async (held) => {
    // An earlier reply that waits for its retry goes first.
    for (const runId of new Set([...(await tables.runsWithUnsent(thread.id)), run.id])) {
      const place = await tables.placeOf(thread);
      if (place) await postReplies(context, { thread, runId, place }, held);
    }
  });
}

async function postReplies(
  context: ChatContext,
  { thread, runId, place }: { thread: StoredThread; runId: string; place: Place },
  signal: AbortSignal,
): Promise<void> {
  const { store, tables, platform } = context;
  const run = await findRun(store, runId);
  if (!run) return;
  const isWaiting = run.status === "paused" || run.status === "background";
  const open = isWaiting ? await store.requests({ threadId: thread.id, open: true }) : [];
  const replies = repliesOf(
    await eventsOfRun(store, runId),
    open.filter((request) => request.runId === runId),
  ).flatMap(([key, text]) => split(text, platform.maxText).map((piece, n): Reply => [`${key} ${n}`, piece]));

  const posts = new Map((await tables.postsOf(runId, "replies")).map((post) => [post.key, post]));
  for (const [key, text] of replies) {
    const earlier = posts.get(key);
    posts.delete(key);
    if (earlier?.message) continue;
    signal.throwIfAborted();
    const post = earlier ?? (await tables.begin(thread, { run: runId, key, request: null }, place));
    // A deletion that came before this row has not removed it.
    if (await store.wasErased([{ threadId: thread.id }], run.createdAt - 1)) return tables.remove(post);
    const arrived = earlier && (await messageIdOf(context, earlier));
    await tables.finish(post, arrived ?? (await platform.post(post, { text }, post.mark)));
  }
  // Such as a question that has been answered elsewhere since.
  for (const post of posts.values()) if (!post.message) await tables.remove(post);
}

/**
 * What a chat shows of a run: the words of its own agent, which the output guards have checked before they were stored,
 * its questions, and why it has no answer. Reasoning, calls and the text of errors are left out.
 */
function repliesOf(stored: readonly JournalEvent[], open: readonly Request[]): Reply[] {
  const replies: Reply[] = [];
  let [isBackground, hasAnswered] = [false, false];
  const add = (index: number, text: string) => text.trim() && replies.push([String(index), text]);
  const addAnswer = (index: number, text: string) => text !== replies.at(-1)?.[1] && add(index, text);
  const lastStart = stored.findLastIndex(({ type }) => type === "run-started");
  for (const [index, record] of stored.entries()) {
    // What a run comes to in the background is told by its reports.
    if (isBackground) break;
    if (record.type === "run-ended") {
      const { status, text, error, stopReason } = record;
      if (status === "done") addAnswer(index, text);
      else if (status === "failed" && error && index > lastStart) add(index, safeFailure(error).message ?? "");
      else if (status === "cancelled" && stopReason === undefined) add(index, "This was cancelled.");
      continue;
    }
    for (const event of eventsOf(record, "")) {
      if (event.type === "finish-step" && event.scope === undefined) add(index, event.text);
      if (event.type !== "background") continue;
      [isBackground, hasAnswered] = [true, event.answer !== undefined];
      addAnswer(index, event.answer?.text ?? "");
    }
  }
  if (!hasAnswered && open.some(({ kind }) => kind !== "question" && kind !== "client_tool"))
    replies.push(["waiting", open.every(isBudgetRequest) ? AT_BUDGET : WAITING]);
  return [
    ...replies,
    ...open.flatMap(({ id, kind, question }): Reply[] => (kind === "question" ? [[id, question]] : [])),
  ];
}

/** Cuts a text into pieces of at most `max` characters, at the end of a line or a word where there is one. */
function split(text: string, max: number): string[] {
  const pieces: string[] = [];
  let rest = text.toWellFormed();
  while (rest.length > max && pieces.length < MAX_PIECES - 1) {
    const most = clip(rest, max).slice(0, -1) || rest.slice(0, max);
    const end = ["\n", " "].map((gap) => most.lastIndexOf(gap) + 1).find((at) => at > max / 2) ?? most.length;
    pieces.push(rest.slice(0, end));
    rest = rest.slice(end);
  }
  return [...pieces, clip(rest, max)].filter((piece) => piece.trim());
}
