import { z } from "zod";
import { grantsOf } from "../../../core/runtime/grants.ts";
import { notFound } from "../errors.ts";
import { followThread, THREAD_STREAM } from "../follow-thread.ts";
import { seesApprovers } from "../requests.ts";
import { requireNoOperatorMessage } from "../rewind.ts";
import { NAME, PAGE, route } from "../route.ts";
import type { Session } from "../session.ts";
import { listThreads } from "../thread-list.ts";
import { SUMMARY } from "./schemas.ts";

async function existing(session: Session, id: string): Promise<string> {
  if (await session.thread(id)) return id;
  throw notFound("thread", id);
}

export const THREAD_ROUTES = [
  route({
    at: "GET /v1/threads",
    summary:
      "List threads with their latest runs, the newest first. Because the order of threads changes, `after` is the id of a thread's latest run.",
    query: PAGE.extend({
      agent: NAME.optional(),
      userId: NAME.optional(),
      origin: z.enum(["live", "fork", "eval"]).optional(),
      search: NAME.optional().describe(
        "Words to search for, as in the list of runs. `latestRun` is then the newest run that matches.",
      ),
    }),
    returns: z.array(
      z.looseObject({
        id: z.string(),
        tenantId: z.string().optional(),
        owner: z.string().optional().describe("The first userId that was used on the thread."),
        title: z.string().describe("The start of the first input that no rewind has dropped."),
        latestRun: SUMMARY,
      }),
    ),
    handle: ({ session, query }) => listThreads(session, query),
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
    summary: "The events of a thread's unfinished and future runs, until it is deleted. The thread need not exist yet.",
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
    at: "GET /v1/threads/:id/grants",
    summary: "The approvals that were given with `always` in a thread, and have not been revoked.",
    readsThread: true,
    returns: z.array(z.looseObject({ id: z.string(), tool: z.string(), input: z.unknown(), isExact: z.boolean() })),
    async handle({ session, id }) {
      const grants = await grantsOf(session.store, await existing(session, id));
      return seesApprovers(session) ? grants : grants.map(({ by: _, ...grant }) => grant);
    },
  }),
  route({
    at: "POST /v1/threads/:id/rewind",
    summary: "Remove a run and all later runs from the conversation, and cancel them. No write is undone.",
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
    summary: "Cancel a thread's runs, and delete the thread permanently.",
    handle: async ({ session, id }) => ({
      deleted: await session.service.parts.runtime.deleteThread(await existing(session, id)),
    }),
  }),
];
