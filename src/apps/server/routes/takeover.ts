import { z } from "zod";
import type { Takeover } from "../../../index.ts";
import { type Call, NAME, route } from "../route.ts";
import { listTakenOver } from "../thread-list.ts";

const BY = z.strictObject({ by: NAME.optional().describe("Ignored if the caller has a userId.") });

const STATE = z.object({
  takeover: z
    .looseObject({ status: z.enum(["escalated", "taken-over"]), by: z.string().optional(), since: z.number() })
    .nullable()
    .describe("Null unless the thread is escalated or taken over."),
});

/** Does something as the thread's operator, and responds with who has the thread then. */
async function operate(
  { session, id, body }: Call<{ by?: string } | undefined>,
  act?: (by: string | undefined) => Promise<void>,
): Promise<{ takeover: Takeover | null }> {
  const { runtime, threads } = session.service.parts;
  await session.requireOperator(id);
  if (act) {
    await act(session.caller.userId ?? body?.by);
    threads.wake(id);
  }
  return { takeover: (await runtime.getTakeover(id)) ?? null };
}

/** For admins and, once a thread is escalated or taken over, for callers who approve for everyone. Never for the thread's own user. */
export const TAKEOVER_ROUTES = [
  route({
    at: "GET /v1/takeovers",
    summary: "The threads that the caller has taken over.",
    isForStudio: true,
    handle: ({ session }) => listTakenOver(session),
  }),
  route<undefined, unknown>({
    at: "GET /v1/threads/:id/takeover",
    summary: "The operator who has taken over a thread. For operators.",
    returns: STATE,
    handle: (call) => operate(call),
  }),
  route({
    at: "POST /v1/threads/:id/takeover",
    summary: "Take a thread over. Its user's messages are stored, and no model answers them. For operators.",
    body: BY,
    returns: STATE,
    handle: (call) => operate(call, (by) => call.session.service.parts.runtime.takeOver(call.id, { by })),
  }),
  route({
    at: "POST /v1/threads/:id/messages",
    summary: "Write to a thread's user. For operators.",
    body: BY.extend({
      text: z.string(),
      key: NAME.optional().describe("A second message with this key is dropped. The Idempotency-Key header works too."),
    }),
    returns: STATE,
    handle(call) {
      const { text, key = call.request.headers.get("idempotency-key") ?? undefined } = call.body;
      return operate(call, (by) => call.session.service.parts.runtime.post(call.id, text, { by, key }));
    },
  }),
  route({
    at: "POST /v1/threads/:id/hand-back",
    summary: "Let the agent answer a thread again. For operators.",
    body: BY,
    returns: STATE,
    handle: (call) => operate(call, (by) => call.session.service.parts.runtime.handBack(call.id, { by })),
  }),
];
