import { z } from "zod";
import { findRequest } from "../../../core/journal/store.ts";
import { answerTo } from "../../../core/runtime/typed-answer.ts";
import type { Decision, Request } from "../../../index.ts";
import { StepwellError } from "../../../util/errors.ts";
import { asText, isObject } from "../../../util/json.ts";
import { type Caller, mayApprove } from "../access.ts";
import { notFound } from "../errors.ts";
import { textIn } from "../input.ts";
import { NAME, route, validate } from "../route.ts";
import { DECISION } from "../routes/requests.ts";
import type { Session } from "../session.ts";
import { frame } from "../sse.ts";
import { type AgUiMessage, toAgUi } from "./ag-ui-messages.ts";
import { type Exchange, respond } from "./chat.ts";
import { type ChatEvent, callIdOf, chatEvents, errorOfReply, type Finish } from "./chat-events.ts";
import { type ClientResult, isOnClient } from "./client-calls.ts";
import { submitOrRewind } from "./edits.ts";
import { HISTORY, historyOf } from "./history.ts";
import { contextText } from "./prompts.ts";

const RESUME = z.looseObject({
  interruptId: NAME,
  status: z.enum(["resolved", "cancelled"]),
  payload: z.unknown().optional(),
});
const BODY = z.looseObject({
  threadId: NAME,
  runId: NAME,
  messages: z.array(z.looseObject({ id: NAME, role: z.string() })).default([]),
  context: z.array(z.looseObject({ description: z.unknown(), value: z.unknown() })).nullish(),
  resume: z.array(RESUME).default([]),
  state: z.unknown().optional(),
  forwardedProps: z.unknown().optional(),
});

/** The Agent-User Interaction protocol. A request is an interrupt, unless it is for a frontend tool. */
export const AG_UI_ROUTES = [
  route({
    at: "POST /v1/ag-ui/:id",
    summary: "AG-UI, for the agent of that name. Only the last user message is read.",
    body: BODY,
    returns: "events",
    async handle({ session, id: agent, body, sse }) {
      const exchange = await begin(session, agent, body);
      const ids = { threadId: body.threadId, runId: body.runId };
      const translate = translator(session.caller, exchange, body);
      return sse(
        async function* (signal) {
          yield frame({ type: "RUN_STARTED", ...ids });
          for await (const event of chatEvents(session, exchange, signal))
            yield [...translate(event)].map((each) => frame(each));
        },
        { "x-run-id": exchange.runId },
      );
    },
  }),
  route({
    at: "GET /v1/ag-ui/threads/:id",
    summary: "The messages of a thread's latest runs in AG-UI format, oldest first.",
    readsThread: true,
    query: HISTORY,
    handle: async (call) => (await historyOf(call)).flatMap(toAgUi),
  }),
];

async function begin(
  session: Session,
  agent: string,
  { threadId, runId: requestId, messages, context, resume, forwardedProps }: z.infer<typeof BODY>,
): Promise<Exchange> {
  const turn = messages.findLastIndex(({ role }) => role === "user");
  const decisions: [string, Decision][] = [];
  for (const entry of resume) {
    const request = await findRequest(session.store, entry.interruptId);
    // Another user's request gets the same error as a missing one, whatever its kind.
    if (!request || (await session.summary(request.runId).catch(() => undefined))?.threadId !== threadId)
      throw notFound("request", entry.interruptId);
    decisions.push([entry.interruptId, decisionOf(entry, request)]);
  }
  const exchange = await respond(session, threadId, decisions, messages.slice(turn + 1).flatMap(resultOf));
  if (exchange) return exchange;
  const last = messages.findLast((message) => !isInstruction(message));
  if (last?.role !== "user")
    throw new StepwellError("invalid_body", "The last message must be the user's, or the result of a frontend tool.");
  const { id: messageId, content } = last;
  const parts = Array.isArray(content) ? content.map(partOf) : [{ type: "text", text: asText(content) }];
  const items = (context ?? []).map(({ description, value }) => ({
    description: asText(description),
    value: asText(value),
  }));
  const message = { agent, threadId, messageId, parts, context: items[0] && contextText(items) };
  const isAgain = isObject(forwardedProps) && forwardedProps.regenerate === true;
  return submitOrRewind(session, message, isAgain ? { action: "regenerate", requestId } : {});
}

/** A tool message holds text, which is read as JSON if the tool's `outputSchema` wants another type. */
function resultOf({ role, toolCallId, content, error }: Record<string, unknown>): ClientResult[] {
  if (role !== "tool" || typeof toolCallId !== "string") return [];
  const text = Array.isArray(content) ? textIn(content.filter(isObject)) : asText(content);
  return [{ toolCallId, error: error ? asText(error) : undefined, output: (request) => answerTo(request, text) }];
}

/** Such a message is the app's, and not a turn of the conversation. */
const isInstruction = ({ role }: { role: string }) => role === "system" || role === "developer";

/** Converts an AG-UI content part. `acceptInput` validates the result. */
function partOf(part: unknown): object {
  const { type, text, source } = isObject(part) ? part : {};
  if (type === "text") return { type, text };
  const { value, mimeType } = isObject(source) ? source : {};
  return { type: "file", data: value, mediaType: mimeType };
}

function decisionOf({ status, payload }: z.infer<typeof RESUME>, request: Request): Decision {
  if (status === "cancelled") return { approve: false };
  if (request.kind === "question") return { answer: payload };
  const { approved, editedArgs, ...rest } = isObject(payload) ? payload : { approved: payload };
  return validate(DECISION, { approve: approved, input: editedArgs, ...rest }, "body");
}

const APPROVAL = {
  type: "object",
  properties: { approved: { type: "boolean" }, editedArgs: { type: "object" }, reason: { type: "string" } },
  required: ["approved"],
};

/** A client cannot send a message while it has an interrupt, so it gets none that only somebody else can resolve. */
function outcomeOf(caller: Caller, finish: Finish): object | undefined {
  const { status, requests } = finish.run;
  // The client has not been sent the calls of frontend tools while they wait for approval.
  const hidden: ReadonlySet<string | undefined> = finish.onClient;
  const pendingToolCallIds = requests.filter(isOnClient).map(callIdOf);
  const interrupts = requests
    .filter(({ kind }) => kind !== "client_tool" && (kind === "question" || mayApprove(caller, finish.run)))
    .map(({ id, kind, question: message, tool, input, toolCallId, schema, expiresAt }) => ({
      id,
      reason:
        kind === "question"
          ? "input_required"
          : kind === "approval" && toolCallId && !hidden.has(toolCallId)
            ? "tool_call"
            : "confirmation",
      message,
      toolCallId: kind === "approval" && !hidden.has(toolCallId) ? toolCallId : undefined,
      metadata: kind === "approval" ? { tool, input } : undefined,
      responseSchema:
        kind === "question"
          ? schema
          : kind === "in_doubt"
            ? { type: "object", properties: { happened: { type: "boolean" } } }
            : APPROVAL,
      expiresAt: expiresAt && new Date(expiresAt).toISOString(),
    }));
  if (status === "done") return { type: "success" };
  if (status === "paused" && interrupts.length > 0) return { type: "interrupt", interrupts };
  if (errorOfReply(finish) !== undefined && pendingToolCallIds.length === 0) return undefined;
  return { type: "success", pendingToolCallIds: pendingToolCallIds[0] && pendingToolCallIds };
}

function translator(
  caller: Caller,
  { runId, seen }: Exchange,
  body: z.infer<typeof BODY>,
): (event: ChatEvent) => Generator<object> {
  const ids = { threadId: body.threadId, runId: body.runId };
  const state = isObject(body.state) ? body.state : {};
  /** The client's messages. Only a snapshot of them all can take one back. */
  const messages = [...body.messages] as AgUiMessage[];
  const answered = new Set(messages.flatMap(({ toolCallId }) => toolCallId ?? []));
  let [count, stepStart, isOpen, hasOutput] = [0, messages.length, false, false];
  let current: AgUiMessage | undefined;
  const nextId = () => `${runId}-${seen}-${count++}`;
  function assistant(): AgUiMessage {
    if (current) return current;
    current = { id: nextId(), role: "assistant" };
    messages.push(current);
    return current;
  }
  function* call(toolCallId: string, toolCallName: string, input: unknown): Generator<object> {
    const [message, delta] = [assistant(), JSON.stringify(input)];
    message.toolCalls ??= [];
    message.toolCalls.push({ id: toolCallId, type: "function", function: { name: toolCallName, arguments: delta } });
    yield { type: "TOOL_CALL_START", toolCallId, toolCallName, parentMessageId: message.id };
    yield { type: "TOOL_CALL_ARGS", toolCallId, delta };
    yield { type: "TOOL_CALL_END", toolCallId };
  }

  return function* (event) {
    if (event.type === "idle" || event.type === "reasoning" || event.type === "input") return;
    if (event.type === "progress") return yield { type: "CUSTOM", name: "tool-progress", value: event.data };
    if (event.type === "output") {
      hasOutput = true;
      return yield { type: "STATE_SNAPSHOT", snapshot: { ...state, output: event.value } };
    }
    if (isOpen && event.type !== "text") yield { type: "TEXT_MESSAGE_END", messageId: current?.id };
    if (event.type === "step" || event.type === "break" || event.type === "retry") current = undefined;
    if (event.type === "step") stepStart = messages.length;
    else if (event.type === "retry") {
      if (messages.splice(stepStart).length > 0) yield { type: "MESSAGES_SNAPSHOT", messages };
      if (hasOutput) yield { type: "STATE_SNAPSHOT", snapshot: state };
    } else if (event.type === "text") {
      const message = assistant();
      message.content = `${message.content ?? ""}${event.text}`;
      if (!isOpen) yield { type: "TEXT_MESSAGE_START", messageId: message.id, role: "assistant" };
      yield { type: "TEXT_MESSAGE_CONTENT", messageId: message.id, delta: event.text };
    } else if (event.type === "call") {
      // A client runs a frontend tool when it sees a call, so it gets one only when the call may run.
      if (!event.isOnClient) yield* call(event.id, event.name, event.input);
    } else if (event.type === "result") {
      const [toolCallId, content] = [event.id, event.error?.message ?? asText(event.output)];
      if (!answered.has(toolCallId) && !event.isOnClient) {
        const id = nextId();
        messages.push({ id, role: "tool", toolCallId, content });
        yield { type: "TOOL_CALL_RESULT", messageId: id, toolCallId, role: "tool", content };
      }
    } else if (event.type === "finish") {
      const { run, opened } = event;
      for (const request of opened.filter(isOnClient))
        yield* call(callIdOf(request), request.tool ?? "", request.input);
      const outcome = outcomeOf(caller, event);
      yield outcome
        ? { type: "RUN_FINISHED", ...ids, result: event.isBackground ? undefined : run.output, outcome }
        : { type: "RUN_ERROR", message: errorOfReply(event), code: run.error?.code };
    }
    isOpen = event.type === "text";
  };
}
