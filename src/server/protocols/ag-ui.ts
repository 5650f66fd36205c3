import { z } from "zod";
import type { Decision, Request, Run } from "../../index.ts";
import { StepwellError } from "../../journal/errors.ts";
import { asText, isObject } from "../../journal/json.ts";
import { fitted } from "../body.ts";
import { NAME, route } from "../route.ts";
import { DECISION } from "../routes/requests.ts";
import type { Session } from "../session.ts";
import { frame } from "../sse.ts";
import { type Beat, beatsOf, troubleOf } from "./beats.ts";
import { decide, type Exchange, pausedIn, runAsking, say } from "./chat.ts";

const RESUME = z.looseObject({
  interruptId: NAME,
  status: z.enum(["resolved", "cancelled"]),
  payload: z.unknown().optional(),
});
const BODY = z.looseObject({
  threadId: NAME,
  runId: NAME,
  messages: z.array(z.looseObject({ id: NAME, role: z.string() })).default([]),
  resume: z.array(RESUME).default([]),
});

/** The Agent-User Interaction protocol. A request is an interrupt. */
export const AG_UI_ROUTES = [
  route({
    at: "POST /v1/ag-ui/:id",
    summary: "AG-UI, for the agent of that name. Of the messages only the last counts.",
    body: BODY,
    gives: "events",
    async handle({ session, id: agent, body }) {
      const exchange = await begin(session, agent, body);
      const ids = { threadId: body.threadId, runId: body.runId };
      const eventsOf = translator(exchange, ids);
      return session.service.stream(
        async function* (signal) {
          yield frame({ type: "RUN_STARTED", ...ids });
          for await (const beat of beatsOf(session, exchange, signal))
            yield [...eventsOf(beat)].map((event) => frame(event)).join("");
        },
        { "x-run-id": exchange.runId },
      );
    },
  }),
];

async function begin(
  session: Session,
  agent: string,
  { threadId, messages, resume }: z.infer<typeof BODY>,
): Promise<Exchange> {
  if (resume[0]) {
    const runId = await runAsking(session, threadId, resume[0].interruptId);
    const { requests = [] } = (await pausedIn(session, threadId)) ?? {};
    return decide(
      session,
      runId,
      resume.map((entry) => [
        entry.interruptId,
        decisionOf(
          entry,
          requests.find(({ id }) => id === entry.interruptId),
        ),
      ]),
    );
  }
  const { id: messageId, role, content } = Object(messages.at(-1));
  if (role !== "user") throw new StepwellError("invalid_body", "The last message must be the user's.");
  const partOf = ({ type, text, source }: Record<string, unknown>) =>
    type === "text" ? { type, text } : { type: "file", data: Object(source).value, mediaType: Object(source).mimeType };
  const parts = Array.isArray(content)
    ? content.map((part) => partOf(Object(part)))
    : [{ type: "text", text: asText(content) }];
  return say(session, { agent, threadId, messageId, parts });
}

function decisionOf({ status, payload }: z.infer<typeof RESUME>, request: Request | undefined): Decision {
  if (status === "cancelled") return { approve: false };
  if (request?.kind === "question") return { answer: payload };
  const { approved, editedArgs, ...rest } = isObject(payload) ? payload : { approved: payload };
  return fitted(DECISION, { approve: approved, input: editedArgs, ...rest }, "body");
}

const APPROVAL = {
  type: "object",
  properties: { approved: { type: "boolean" }, editedArgs: { type: "object" }, reason: { type: "string" } },
  required: ["approved"],
};

function outcomeOf({ status, requests }: Run): object | undefined {
  const interrupts = requests.map(({ id, kind, question: message, toolCallId, schema, expiresAt }) => ({
    id,
    reason: kind === "question" ? "input_required" : kind === "approval" && toolCallId ? "tool_call" : "confirmation",
    message,
    toolCallId: kind === "approval" ? toolCallId : undefined,
    responseSchema:
      kind === "question"
        ? schema
        : kind === "in_doubt"
          ? { type: "object", properties: { happened: { type: "boolean" } } }
          : APPROVAL,
    expiresAt: expiresAt && new Date(expiresAt).toISOString(),
  }));
  return status === "done"
    ? { type: "success" }
    : interrupts.length > 0
      ? { type: "interrupt", interrupts }
      : undefined;
}

function translator({ runId, shown }: Exchange, ids: object): (beat: Beat) => Generator<object> {
  let [count, messageId, isOpen] = [0, "", false];
  const nextId = () => `${runId}-${shown}-${count++}`;
  return function* (beat) {
    if (beat.type === "idle" || beat.type === "reasoning") return;
    if (isOpen && beat.type !== "text") yield { type: "TEXT_MESSAGE_END", messageId };
    if (beat.type === "step" || beat.type === "break" || !messageId) messageId = nextId();
    if (beat.type === "text") {
      if (!isOpen) yield { type: "TEXT_MESSAGE_START", messageId, role: "assistant" };
      yield { type: "TEXT_MESSAGE_CONTENT", messageId, delta: beat.text };
    } else if (beat.type === "call") {
      const { id: toolCallId, name: toolCallName, input } = beat;
      yield { type: "TOOL_CALL_START", toolCallId, toolCallName, parentMessageId: messageId };
      yield { type: "TOOL_CALL_ARGS", toolCallId, delta: JSON.stringify(input) };
      yield { type: "TOOL_CALL_END", toolCallId };
    } else if (beat.type === "result") {
      yield {
        type: "TOOL_CALL_RESULT",
        messageId: nextId(),
        toolCallId: beat.id,
        role: "tool",
        content: beat.error?.message ?? asText(beat.output),
      };
    } else if (beat.type === "rest") {
      const [{ run }, outcome] = [beat, outcomeOf(beat.run)];
      yield outcome
        ? { type: "RUN_FINISHED", ...ids, result: run.output, outcome }
        : { type: "RUN_ERROR", message: troubleOf(run), code: run.error?.code };
    }
    isOpen = beat.type === "text";
  };
}
