import { z } from "zod";
import type { RunQuery } from "../../../core/journal/store.ts";
import { notFound } from "../errors.ts";
import { followThread, THREAD_STREAM } from "../follow-thread.ts";
import { requireNoOperatorMessage } from "../rewind.ts";
import { NAME, PAGE, route } from "../route.ts";
import type { Session } from "../session.ts";
import { SUMMARY } from "./schemas.ts";

async function existing(session: Session, id: string): Promise<string> {
  if (await session.thread(id)) return id;
  throw notFound("thread", id);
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

export const THREAD_ROUTES = [
  route({
    at: "GET /v1/threads",
    summary: "List threads with their latest runs, the newest first. As threads move, `after` is the id of such a run.",
    query: PAGE.extend({ agent: NAME.optional(), userId: NAME.optional() }),
    returns: z.array(z.looseObject({ id: z.string(), latestRun: SUMMARY })),
    async handle({ session, query: { limit, after, ...given } }) {
      const query = { ...given, userId: session.userOf(given.userId), newestFirst: true };
      const latestOf = async (threadId: string) => (await session.runs({ ...query, threadId, limit: 1 }))[0];
      const threads = [];
      const seen = new Set<string>();
      for await (const run of listedRuns(session, { ...query, after, limit: Math.max(limit, 50) })) {
        if (seen.has(run.threadId)) continue;
        seen.add(run.threadId);
        // An earlier page may have listed the thread.
        const isLatest = after === undefined || (await latestOf(run.threadId))?.id === run.id;
        if (isLatest && threads.push({ id: run.threadId, latestRun: run }) === limit) break;
      }
      return threads;
    },
  }),
  route({
    at: "GET /v1/threads/:id",
    summary: "A thread's runs, the oldest first, and its conversation as AI SDK messages.",
    readsThread: true,
    async handle({ session, id }) {
      const runs = await session.markDropped(await session.runs({ threadId: await existing(session, id) }));
      return { id, runs, messages: await session.messages(id) };
    },
  }),
  route({
    at: "GET /v1/threads/:id/events",
    summary: "The events of a thread's unfinished and future runs, until it is deleted. It need not exist yet.",
    readsThread: true,
    query: THREAD_STREAM,
    returns: "events",
    handle: (call) =>
      followThread(call, {
        last: 0,
        read: ({ id }, following) => call.session.events(id, following),
      }),
  }),
  route({
    at: "POST /v1/threads/:id/rewind",
    summary: "Leave a run and those after it out of the conversation, and cancel them. No write is undone.",
    body: z.strictObject({ before: NAME, key: NAME.optional() }),
    returns: z.object({ rewound: z.literal(true) }),
    async handle({ session, id, body }) {
      const { store } = session;
      const { runtime } = session.service.parts;
      await existing(session, id);
      if (!session.caller.admin) await requireNoOperatorMessage(store, id, body);
      await runtime.rewind(id, body);
      return { rewound: true };
    },
  }),
  route({
    at: "DELETE /v1/threads/:id",
    summary: "Cancel what a thread is doing, and remove it for good.",
    handle: async ({ session, id }) => ({
      deleted: await session.service.parts.runtime.deleteThread(await existing(session, id)),
    }),
  }),
];
