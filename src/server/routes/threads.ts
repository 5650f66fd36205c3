import { z } from "zod";
import { notFound } from "../errors.ts";
import { NAME, PAGE, route } from "../route.ts";
import type { Session } from "../session.ts";
import { SUMMARY } from "./shapes.ts";

const SCAN = 200;

async function existing(session: Session, id: string): Promise<string> {
  if (await session.thread(id)) return id;
  throw notFound("thread", id);
}

export const THREAD_ROUTES = [
  route({
    at: "GET /v1/threads",
    summary: "List threads by their latest runs, the newest first. Page by the id of that run.",
    query: PAGE.extend({ agent: NAME.optional(), userId: NAME.optional() }),
    gives: z.array(SUMMARY),
    async handle({ session, query: { limit, after: first, ...query } }) {
      const latest = [];
      for (let after = first; ; ) {
        const page = await session.runs({ ...query, after, limit: SCAN, newestFirst: true });
        for (const run of page) {
          const [later] = await session.runs({ ...query, threadId: run.threadId, after: run.id, limit: 1 });
          if (!later && latest.push(run) === limit) return latest;
        }
        if (page.length < SCAN) return latest;
        after = page.at(-1)?.id;
      }
    },
  }),
  route({
    at: "GET /v1/threads/:id",
    summary: "A thread's runs, the oldest first, and its conversation as AI SDK messages.",
    async handle({ session, id }) {
      const runs = await session.runs({ threadId: await existing(session, id) });
      return { id, runs, messages: await session.service.parts.runtime.messages(id) };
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
