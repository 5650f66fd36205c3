// What Studio's chat reads and does, beyond the routes for threads.

import { randomUUID } from "node:crypto";
import { z } from "zod";
import { requireDefinition } from "../../../core/call/definition.ts";
import { readHeader } from "../../../core/journal/store.ts";
import { messagesOf } from "../../../core/thread/input.ts";
import { StepwellError } from "../../../util/errors.ts";
import type { Json } from "../../../util/json.ts";
import { conversationOf } from "../conversation.ts";
import { notFound } from "../errors.ts";
import { exchangeOf, isUsersMessage } from "../exchange.ts";
import { rewindAndStart } from "../rewind.ts";
import { NAME, route } from "../route.ts";
import type { Session } from "../session.ts";

async function runIn(session: Session, threadId: string, runId: string) {
  const run = await session.summary(runId);
  if (run.threadId === threadId) return run;
  throw notFound("run", runId);
}

/** A stored input with another text, and the same files. */
function withText(input: Json | undefined, text: string): unknown {
  const [message] = Array.isArray(input) ? messagesOf(input) : [];
  const files = message?.content.filter((part) => part.type !== "text" || "file" in part) ?? [];
  return files.length > 0 ? [...files, { type: "text", text }] : text;
}

export const CONVERSATION_ROUTES = [
  route({
    at: "GET /v1/threads/:id/conversation",
    summary: "A thread's owner, its operator if it is taken over, and its latest runs.",
    readsThread: true,
    isForStudio: true,
    query: z.strictObject({ before: NAME.optional() }),
    handle: ({ session, id, query }) => conversationOf(session, id, query.before),
  }),
  route({
    at: "GET /v1/threads/:id/exchange",
    summary: "What was said and done in one run of a thread.",
    readsThread: true,
    isForStudio: true,
    query: z.strictObject({ runId: NAME }),
    handle: async ({ session, id, query, request }) =>
      exchangeOf(session, await runIn(session, id, query.runId), request.signal),
  }),
  route({
    at: "POST /v1/threads/:id/regenerate",
    summary: "Rewind a thread to before a run, and send that run's message again, optionally with new text.",
    isForStudio: true,
    body: z.strictObject({ runId: NAME, text: z.string().trim().min(1).optional(), key: z.string().min(1).max(100) }),
    async handle({ session, id: threadId, body: { runId, text, key } }) {
      const { agent } = await runIn(session, threadId, runId);
      const header = await readHeader(session.store, runId);
      if (!isUsersMessage(header))
        throw new StepwellError("invalid_input", "This run was not started by a user's message.");
      const input = text === undefined ? header.input : withText(header.input, text);
      // Whatever is refused is refused before anything is dropped.
      await requireDefinition(session.agent(agent)).accept(input, randomUUID);
      const start = { agent, input, threadId, key, untrusted: header.untrusted };
      return { id: await rewindAndStart(session, { before: runId, key }, start, { isStored: true }) };
    },
  }),
];
