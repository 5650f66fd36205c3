// Keeps each request's card equal to its journal. Every step reads the present state under the run's lock, so deliveries
// may be repeated and may come in any order.

import type { JournalEvent } from "../../core/journal/events.ts";
import type { RunSummary } from "../../core/journal/indexes.ts";
import { findRequest } from "../../core/journal/store.ts";
import { toListed } from "../../core/thread/run.ts";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { eventsOfRun } from "../server/request-state.ts";
import { type ChatContext, messageIdOf } from "./context.ts";
import { isForApprovers, type RequestView, viewOf, within } from "./request-view.ts";
import type { Post } from "./tables.ts";

const BLANK = "This request has been deleted.";
/** How long a card that cannot be blanked is tried, in milliseconds. The outbox tries for a little longer. */
const PATIENCE = 22 * 3_600_000;

/** A request as its card shows it. */
export function cardOf(
  { platform }: ChatContext,
  events: readonly JournalEvent[],
  id: string,
): RequestView | undefined {
  const view = viewOf(events, id);
  return view && within(view, platform.maxText);
}

const fingerprint = (card: RequestView) => hash(JSON.stringify(card), 16);

const underLock = ({ lock, options }: ChatContext, runId: string, signal: AbortSignal, work: () => Promise<void>) =>
  lock(`${options.name} cards ${runId}`, signal, work);

/** Posts the card of a new request, unless it has one or is closed already. */
export async function postCard(
  context: ChatContext,
  run: RunSummary,
  requestId: string,
  signal: AbortSignal,
): Promise<void> {
  const { store, tables, platform, options } = context;
  const [request, thread] = [await findRequest(store, requestId), await store.thread(run.threadId)];
  // A fork or an eval must not call for a real person.
  if (!request || !isForApprovers(request) || thread?.origin !== "live") return;
  await underLock(context, run.id, signal, async () => {
    const earlier = (await tables.postsOf(run.id, "cards")).find(({ key }) => key === requestId);
    if (earlier) {
      const messageId = await messageIdOf(context, earlier);
      if (messageId) {
        // An update takes the mark off the message, so its id is recorded first.
        await tables.finish(earlier, messageId, earlier.shown);
        return update(context, earlier, messageId, await eventsOfRun(store, run.id));
      }
      // The hook may have been corrected since.
      await tables.remove(earlier);
    }
    const isErased = () => store.wasErased([{ threadId: thread.id }], request.createdAt - 1);
    const card = cardOf(context, await eventsOfRun(store, run.id), requestId);
    const place = card?.choices.deny && !(await isErased()) && (await options.approvals(request, toListed(run)));
    if (!card || !place) return;
    signal.throwIfAborted();
    const post = await tables.begin(thread, { run: run.id, key: requestId, request: requestId }, place);
    // A deletion either finds this row, or has come before this look.
    if (await isErased()) return tables.remove(post);
    const messageId = await platform.post(post, { card }, post.mark);
    const shown = fingerprint(card);
    await tables.finish(post, messageId, shown);
    // A change that came before the row found no card to update.
    await update(context, { ...post, shown }, messageId, await eventsOfRun(store, run.id));
  });
}

/** Updates those of a run's cards that are out of date. */
export async function updateCards(context: ChatContext, runId: string, signal: AbortSignal): Promise<void> {
  const { store, tables } = context;
  if ((await tables.postsOf(runId, "cards")).length === 0) return;
  await underLock(context, runId, signal, async () => {
    const events = await eventsOfRun(store, runId);
    // A card that may not have arrived is left to the retry of its own delivery.
    await tryEach(await tables.postsOf(runId, "cards"), async (post) => {
      if (post.message) await update(context, post, post.message, events);
    });
  });
}

async function update(context: ChatContext, post: Post, messageId: string, events: JournalEvent[]): Promise<void> {
  const card = cardOf(context, events, post.key);
  if (!card || fingerprint(card) === post.shown) return;
  await context.platform.update(post, messageId, { card });
  await context.tables.finish(post, messageId, fingerprint(card));
}

/** Replaces each card of a deleted thread, user or tenant with a notice, and then forgets it. */
export async function blankCards(context: ChatContext, signal: AbortSignal): Promise<void> {
  const { tables, lock, options } = context;
  if ((await tables.erasedCards()).length === 0) return;
  // A user's deletion is announced once for each thread, and the first delivery does the work of all.
  await lock(`${options.name} deletions`, signal, async (held) =>
    tryEach(new Set((await tables.erasedCards()).map(({ run }) => run)), (runId) =>
      underLock(context, runId, held, async () =>
        tryEach(await tables.erasedCards(runId), (post) => blank(context, post)),
      ),
    ),
  );
}

async function blank(context: ChatContext, post: Post): Promise<void> {
  const { tables, platform, onError } = context;
  try {
    const messageId = await messageIdOf(context, post);
    if (messageId) await platform.update(post, messageId, { text: BLANK });
  } catch (cause) {
    // Otherwise a workspace that has removed the app would fail every later deletion.
    if (Date.now() - (await tables.noteFailure(post)) < PATIENCE) throw cause;
    const text = `The card ${post.message ?? "of a deleted request"} in ${post.conversation} could not be cleared. Delete it by hand. ${messageOf(cause)}`;
    onError(new StepwellError("channel_failed", text, { cause }));
  }
  await tables.remove(post);
}

/** One card that cannot be changed must not hold up the others. The first error is thrown at the end. */
async function tryEach<T>(items: Iterable<T>, work: (item: T) => Promise<void>): Promise<void> {
  const errors: unknown[] = [];
  for (const item of items) await work(item).catch((error) => errors.push(error));
  if (errors.length > 0) throw errors[0];
}
