import { z } from "zod";
import { TAKEN_OVER } from "../../../core/thread/outcome.ts";
import type { Decision } from "../../../index.ts";
import { StepwellError } from "../../../util/errors.ts";
import { isObject } from "../../../util/json.ts";
import { followThread, THREAD_STREAM } from "../follow-thread.ts";
import { type Call, FLAG, NAME, route } from "../route.ts";
import type { Session } from "../session.ts";
import { frame } from "../sse.ts";
import { type Exchange, latestReply, openRequests, respond } from "./chat.ts";
import { type ChatEvent, callIdOf, chatEvents, errorOfReply } from "./chat-events.ts";
import { type ClientResult, isOnClient } from "./client-calls.ts";
import { intentOf, submitOrRewind } from "./edits.ts";
import { HISTORY, historyOf, runUpdates } from "./history.ts";
import { ON_CLIENT, OUTPUT, PROGRESS, replyId } from "./run-messages.ts";

const PART = z.looseObject({
  type: z.string(),
  state: z.string().optional(),
  toolCallId: NAME.optional(),
  errorText: z.string().optional(),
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
      "For the AI SDK's useChat. Only the last message is read: a user message, or one with approvals or tool outputs.",
    body: z.looseObject({
      id: NAME,
      agent: NAME.optional(),
      messages: z.array(z.unknown()).optional(),
      message: z.unknown().optional(),
      trigger: z.string().optional(),
      messageId: NAME.optional(),
      resetStep: z
        .boolean()
        .optional()
        .describe("Set this if the client supports the reset-step chunk, which discards the text of a failed attempt."),
    }),
    returns: "events",
    async handle({ session, sse, request, body }) {
      const { id: threadId, agent, trigger, messageId, messages, message, resetStep } = body;
      // An approval or an output may be in an earlier reply, which the client then names.
      const named = messages?.find((each) => isObject(each) && each.role === "assistant" && each.id === messageId);
      const { data: last } = MESSAGE.safeParse(
        message ?? (trigger !== "regenerate-message" && messageId && named ? named : messages?.at(-1)),
      );
      if (last?.role === "user") {
        const parts = last.parts.filter(({ type }) => type === "text" || type === "file");
        const sent = { agent, threadId, messageId: last.id, parts };
        const intent = { ...intentOf(trigger, messageId, last.id), signal: request.signal };
        return streamOf(session, sse, await submitOrRewind(session, sent, intent), { resetStep });
      }
      // Only the id and the verdict are read. What runs is the call that the server has stored.
      const decisions = (last?.parts ?? []).flatMap(({ state, approval }): [string, Decision][] =>
        state === "approval-responded" && approval
          ? [[approval.id, { approve: approval.approved === true, reason: approval.reason }]]
          : [],
      );
      const results = (last?.parts ?? []).flatMap(
        ({ state, toolCallId, providerExecuted, output, errorText = "" }): ClientResult[] =>
          toolCallId && !providerExecuted && (state === "output-available" || state === "output-error")
            ? [{ toolCallId, output: () => output, error: state === "output-error" ? errorText : undefined }]
            : [],
      );
      const exchange = await respond(session, threadId, decisions, results);
      if (exchange) return streamOf(session, sse, exchange, { resetStep, decided: decisions.map(([id]) => id) });
      throw new StepwellError(
        "invalid_body",
        "The last message must be the user's, or answer an approval or a call on the client.",
      );
    },
  }),
  route({
    at: "GET /v1/chat/:id",
    summary: "The messages of a chat's latest runs in useChat's format, oldest first.",
    readsThread: true,
    query: HISTORY,
    handle: historyOf,
  }),
  route({
    at: "GET /v1/chat/:id/events",
    summary: "For followChat(): the messages of each run of a chat whenever they change, until it is deleted.",
    readsThread: true,
    query: THREAD_STREAM,
    returns: "events",
    handle: (call) => followThread(call, { last: 20, read: (run, reading) => runUpdates(call.session, run, reading) }),
  }),
  route({
    at: "POST /v1/chat/:id/stop",
    summary: "For a Stop button: cancel the newest reply of a chat that is queued or being written.",
    async handle({ session, id: threadId }) {
      const runs = (await session.thread(threadId))
        ? await session.runs({ threadId, status: ["queued", "running"] })
        : [];
      // A report or a reminder that is queued has shown nothing that the user could want to stop.
      const run = runs.findLast(({ status, reportFor, schedule }) => status === "running" || !(reportFor || schedule));
      return { stopped: run !== undefined && (await session.cancel(run.id)).status === "cancelled" };
    },
  }),
  route({
    at: "GET /v1/chat/:id/stream",
    summary: "For useChat's resume: stream the chat's unfinished reply from its start.",
    query: z.looseObject({ resetStep: FLAG }),
    returns: "events",
    async handle({ session, sse, id: threadId, query }) {
      const nothing = new Response(null, { status: 204 });
      if (!(await session.thread(threadId))) return nothing;
      const [run] = await session.runs({ threadId, status: ["running", "paused"], newestFirst: true, limit: 1 });
      const runId = (await waitingForClient(session, threadId)) ?? run?.id;
      return runId
        ? streamOf(session, sse, await latestReply(session, runId), { resetStep: query.resetStep })
        : nothing;
    },
  }),
];

/** The run that waits for the client, if any. It may be in the background. A chat only runs a tool for its own stream. */
async function waitingForClient(session: Session, threadId: string): Promise<string | undefined> {
  return (await openRequests(session, threadId)).findLast(isOnClient)?.runId;
}

async function streamOf(
  session: Session,
  sse: Call["sse"],
  exchange: Exchange,
  { resetStep, decided = [] }: { resetStep?: boolean; decided?: string[] } = {},
): Promise<Response> {
  const { runId, seen, answered } = exchange;
  const { createdAt, threadId } = await session.summary(runId);
  const isWithOperator = seen === 0 && (await session.service.parts.runtime.getTakeover(threadId)) !== undefined;
  // Without an id, the stream continues the message that the client has.
  const messageId = seen === 0 || answered !== undefined ? replyId(runId, answered) : undefined;
  let [open, blocks]: [{ type: string; id: string } | undefined, number] = [undefined, 0];

  function* chunksOf(event: ChatEvent): Generator<object> {
    if (event.type === "idle" || event.type === "input") return;
    if (event.type === "output") return yield { ...OUTPUT, data: event.value };
    if (event.type === "progress") return yield { type: PROGRESS, id: event.id, data: event.data };
    if (open && open.type !== event.type) yield { type: `${open.type}-end`, id: open.id };
    if (open?.type !== event.type) open = undefined;
    if (event.type === "text" || event.type === "reasoning") {
      if (!open) {
        open = { type: event.type, id: `${seen}-${blocks++}` };
        yield { type: `${event.type}-start`, id: open.id };
      }
      yield { type: `${event.type}-delta`, id: open.id, delta: event.text };
    } else if (event.type === "step" || event.type === "step-end")
      yield { type: event.type === "step" ? "start-step" : "finish-step" };
    // A client fails on a chunk that it does not know, and its request does not tell its version.
    else if (event.type === "retry") yield resetStep ? { type: "reset-step" } : { type: "data-retry", data: {} };
    // For a pending call, this takes its part out of the state in which useChat would send its approval again.
    else if (event.type === "call" || event.type === "pending")
      yield {
        type: "tool-input-available",
        toolCallId: event.id,
        toolName: event.name,
        input: event.input,
        providerExecuted: true,
        toolMetadata: event.type === "call" && event.isOnClient ? ON_CLIENT : undefined,
      };
    else if (event.type === "result") {
      const { id: toolCallId, output = null, error } = event;
      // This also marks a client's own output as received. Otherwise useChat would send it again whenever the run pauses.
      const call = { toolCallId, providerExecuted: true };
      if (error?.code === "denied") yield { type: "tool-output-denied", toolCallId };
      else
        yield error
          ? { type: "tool-output-error", ...call, errorText: error.message }
          : { type: "tool-output-available", ...call, output };
    } else if (event.type === "finish") {
      for (const request of event.opened) {
        const [toolCallId, { id, kind, tool: toolName, input }] = [callIdOf(request), request];
        if (kind === "approval") yield { type: "tool-approval-request", approvalId: id, toolCallId };
        if (kind === "client_tool")
          yield {
            type: "tool-input-available",
            toolCallId,
            toolName,
            input,
            providerExecuted: false,
            toolMetadata: ON_CLIENT,
          };
      }
      const errorText = errorOfReply(event);
      const hasCalls = event.run.requests.some(({ kind }) => kind === "approval" || kind === "client_tool");
      yield errorText
        ? { type: "error", errorText }
        : { type: "finish", finishReason: hasCalls ? "tool-calls" : "stop", messageMetadata: { seen: event.seen } };
    }
  }

  return sse(
    async function* (signal) {
      const start = { type: "start", messageId, messageMetadata: { runId, createdAt, decided: decided[0] && decided } };
      // An id or metadata makes useChat add a message, and none is to come while an operator has the thread.
      let hasStarted = !isWithOperator;
      if (hasStarted) yield frame(start);
      for await (const event of chatEvents(session, exchange, signal)) {
        const chunks = [...chunksOf(event)];
        if (!hasStarted && event.type === "finish" && event.run.stopReason === TAKEN_OVER.stopReason) {
          yield [frame({ type: "start" }), frame({ type: "finish", finishReason: "stop" })];
          continue;
        }
        if (!hasStarted && chunks.length > 0) chunks.unshift(start);
        hasStarted ||= chunks.length > 0;
        yield chunks.map((chunk) => frame(chunk));
      }
      yield frame("[DONE]");
    },
    { "x-vercel-ai-ui-message-stream": "v1", "x-run-id": runId },
  );
}
