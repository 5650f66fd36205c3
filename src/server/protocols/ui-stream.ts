import { z } from "zod";
import type { Decision } from "../../index.ts";
import { StepwellError } from "../../journal/errors.ts";
import { isOver } from "../../journal/events.ts";
import { readHeader } from "../../journal/look-up.ts";
import { wordsOf } from "../../trace/spans.ts";
import { NAME, route } from "../route.ts";
import type { Session } from "../session.ts";
import { frame } from "../sse.ts";
import { type Beat, beatsOf, callIdOf, troubleOf } from "./beats.ts";
import { decide, type Exchange, runAsking, say } from "./chat.ts";

const HISTORY = 200;
const PART = z.looseObject({
  type: z.string(),
  state: z.string().optional(),
  approval: z
    .looseObject({ id: NAME, approved: z.boolean().optional(), reason: z.string().max(4000).optional() })
    .optional(),
});
const MESSAGE = z.looseObject({ id: NAME.optional(), role: z.string(), parts: z.array(PART) });

/** The AI SDK's UI message stream, which `useChat` reads. */
export const UI_STREAM_ROUTES = [
  route({
    at: "POST /v1/chat",
    summary:
      "For the AI SDK's useChat. Of the messages only the last counts: a user's, or one with answers to approvals.",
    body: z.looseObject({
      id: NAME,
      agent: NAME.optional(),
      messages: z.array(z.unknown()).optional(),
      message: z.unknown().optional(),
    }),
    gives: "events",
    async handle({ session, body: { id: threadId, agent, messages, message = messages?.at(-1) } }) {
      const { data: last } = MESSAGE.safeParse(message);
      if (last?.role === "user") {
        const parts = last.parts.filter(({ type }) => type === "text" || type === "file");
        return streamOf(session, await say(session, { agent, threadId, messageId: last.id, parts }));
      }
      // Only the id and the verdict are read. What runs is the call that the server has stored.
      const decisions = (last?.parts ?? []).flatMap(({ state, approval }): [string, Decision][] =>
        state === "approval-responded" && approval
          ? [[approval.id, { approve: approval.approved === true, reason: approval.reason }]]
          : [],
      );
      if (!decisions[0])
        throw new StepwellError("invalid_body", "The last message must be the user's, or answer an approval.");
      return streamOf(session, await decide(session, await runAsking(session, threadId, decisions[0][0]), decisions));
    },
  }),
  route({
    at: "GET /v1/chat/:id",
    summary: "For useChat's messages: the latest exchanges of a chat. A reply that is not over comes by resume.",
    async handle({ session, id: threadId, request }) {
      const runs = (await session.thread(threadId))
        ? await session.runs({ threadId, newestFirst: true, limit: HISTORY })
        : [];
      const messages = [];
      for (const { id, status } of runs.reverse()) {
        const { input, kind } = await readHeader(session.service.parts.store, id);
        if (kind === "seed") continue;
        messages.push({ id: `${id}-user`, role: "user", parts: [{ type: "text", text: wordsOf(input, kind) }] });
        if (isOver(status))
          messages.push({
            id,
            role: "assistant",
            parts: await partsOf(beatsOf(session, { runId: id, shown: 0 }, request.signal)),
          });
      }
      return messages;
    },
  }),
  route({
    at: "GET /v1/chat/:id/stream",
    summary: "For useChat's resume: the reply that a chat is in the middle of, from its start.",
    gives: "events",
    async handle({ session, id: threadId }) {
      const [run] = (await session.thread(threadId))
        ? await session.runs({ threadId, status: ["running", "paused"], limit: 1 })
        : [];
      return run ? streamOf(session, { runId: run.id, shown: 0 }) : new Response(null, { status: 204 });
    },
  }),
];

/** The parts of a finished reply. A call that never got its result is left out. */
async function partsOf(beats: AsyncIterable<Beat>): Promise<object[]> {
  const parts = new Map<unknown, Record<string, unknown>>();
  for await (const beat of beats) {
    if (beat.type === "text") parts.set(parts.size, { type: "text", text: beat.text, state: "done" });
    else if (beat.type === "call")
      parts.set(beat.id, { type: `tool-${beat.name}`, toolCallId: beat.id, input: beat.input });
    else if (beat.type === "result") {
      const { output = null, error } = beat;
      Object.assign(
        parts.get(beat.id) ?? {},
        error ? { state: "output-error", errorText: error.message } : { state: "output-available", output },
      );
    }
  }
  return [...parts.values()].filter(({ state }) => state);
}

function streamOf(session: Session, exchange: Exchange): Response {
  const { runId, shown } = exchange;
  let [open, blocks]: [{ type: string; id: string } | undefined, number] = [undefined, 0];

  function* chunksOf(beat: Beat): Generator<object> {
    if (beat.type === "idle") return;
    if (open && open.type !== beat.type) yield { type: `${open.type}-end`, id: open.id };
    if (open?.type !== beat.type) open = undefined;
    if (beat.type === "text" || beat.type === "reasoning") {
      if (!open) {
        open = { type: beat.type, id: `${shown}-${blocks++}` };
        yield { type: `${beat.type}-start`, id: open.id };
      }
      yield { type: `${beat.type}-delta`, id: open.id, delta: beat.text };
    } else if (beat.type === "step" || beat.type === "step-end")
      yield { type: beat.type === "step" ? "start-step" : "finish-step" };
    else if (beat.type === "call")
      yield {
        type: "tool-input-available",
        toolCallId: beat.id,
        toolName: beat.name,
        input: beat.input,
        providerExecuted: true,
      };
    else if (beat.type === "result") {
      const { id: toolCallId, output = null, error } = beat;
      if (error?.code === "denied") yield { type: "tool-output-denied", toolCallId };
      else
        yield error
          ? { type: "tool-output-error", toolCallId, errorText: error.message }
          : { type: "tool-output-available", toolCallId, output };
    } else if (beat.type === "rest") {
      const approvals = beat.run.requests.filter(({ kind }) => kind === "approval");
      for (const request of approvals)
        yield { type: "tool-approval-request", approvalId: request.id, toolCallId: callIdOf(request) };
      const errorText = troubleOf(beat.run);
      yield errorText
        ? { type: "error", errorText }
        : { type: "finish", finishReason: approvals.length > 0 ? "tool-calls" : "stop" };
    }
  }

  return session.service.stream(
    async function* (signal) {
      yield frame({ type: "start", ...(shown === 0 && { messageId: runId }), messageMetadata: { runId } });
      for await (const beat of beatsOf(session, exchange, signal))
        yield [...chunksOf(beat)].map((chunk) => frame(chunk)).join("");
      yield frame("[DONE]");
    },
    { "x-vercel-ai-ui-message-stream": "v1", "x-run-id": runId },
  );
}
