import { type Message, type Part, type SendMessageRequest, StreamResponse, Task } from "@a2a-js/sdk";
import {
  PushNotificationNotSupportedError,
  RequestMalformedError,
  TaskNotCancelableError,
  TaskNotFoundError,
  UnsupportedOperationError,
} from "@a2a-js/sdk/errors";
import { type A2ARequestHandler, JsonRpcTransportHandler, ServerCallContext } from "@a2a-js/sdk/server";
import { isOver } from "../../../core/journal/events.ts";
import { describeIncomplete } from "../../../core/thread/outcome.ts";
import type { Run } from "../../../index.ts";
import { toFailure } from "../../../util/errors.ts";
import { asText, isObject } from "../../../util/json.ts";
import { messageForCaller, statusOf } from "../errors.ts";
import type { Call } from "../route.ts";
import { validate } from "../route.ts";
import { DECISION } from "../routes/requests.ts";
import type { Session } from "../session.ts";
import { frame } from "../sse.ts";
import { decide, type Exchange, findRepeat, submitMessage } from "./chat.ts";
import { chatEvents } from "./chat-events.ts";

const STATES = {
  queued: "SUBMITTED",
  running: "WORKING",
  paused: "WORKING",
  done: "COMPLETED",
  failed: "FAILED",
  cancelled: "CANCELED",
};

/** Answers one JSON-RPC request. */
export async function answerRpc({ session, id, body, request, sse }: Call<Record<string, unknown>>): Promise<unknown> {
  const agent = session.agent(id).name;
  let { signal } = request;
  session.service.admitReader();
  const answer = await new JsonRpcTransportHandler(handlerFor(session, agent, () => signal)).handle(
    body,
    new ServerCallContext(),
  );
  if (!(Symbol.asyncIterator in answer)) return answer;
  return sse(async function* (disconnected) {
    signal = disconnected;
    try {
      for await (const event of answer) yield frame(event);
    } catch (error) {
      yield frame({ jsonrpc: "2.0", id: body.id ?? null, error: JsonRpcTransportHandler.mapToJSONRPCError(error) });
    }
  });
}

function handlerFor(session: Session, agent: string, signal: () => AbortSignal): A2ARequestHandler {
  function translated(error: unknown): never {
    const status = statusOf(error);
    const message = messageForCaller(toFailure(error), session.caller.admin);
    if (status === 404) throw new TaskNotFoundError(message);
    if (status !== undefined && status < 500) throw new RequestMalformedError(message);
    if (error instanceof UnsupportedOperationError) throw error;
    session.service.parts.onError(error);
    throw new Error("The server had an internal error. See its log for the cause.");
  }
  const runOf = (id: string) => session.run(id).catch(translated);
  const send = ({ message }: SendMessageRequest) => begin(session, agent, message).catch(translated);
  const noPush = () => Promise.reject(new PushNotificationNotSupportedError());
  const unsupported = () => Promise.reject(new UnsupportedOperationError());

  /** Each turn's text replaces the previous one, so the artifact ends up as the answer. */
  async function* updates(exchange: Exchange): AsyncGenerator<StreamResponse> {
    const { id: taskId, threadId: contextId } = await runOf(exchange.runId);
    const update = (kind: string, fields: object) =>
      StreamResponse.fromJSON({ [kind]: { taskId, contextId, ...fields } });
    yield StreamResponse.fromJSON({ task: { id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } } });
    let append = false;
    for await (const event of chatEvents(session, exchange, signal())) {
      if (event.type === "text")
        yield update("artifactUpdate", { artifact: { artifactId: "answer", parts: [{ text: event.text }] }, append });
      if (!["idle", "output", "progress"].includes(event.type)) append = event.type === "text";
      if (event.type !== "finish") continue;
      const { status, artifacts } = taskOf(event.run);
      for (const artifact of artifacts) yield update("artifactUpdate", { artifact, lastChunk: true });
      yield update("statusUpdate", { status });
    }
  }

  return {
    async sendMessage(params) {
      const { runId, seen } = await send(params);
      return Task.fromJSON(
        taskOf(
          await (params.configuration?.returnImmediately
            ? runOf(runId)
            : session.waitForRun(runId, signal(), seen > 0).catch(translated)),
        ),
      );
    },
    async *sendMessageStream(params) {
      yield* updates(await send(params));
    },
    resubscribe: ({ id }) => updates({ runId: id, seen: 0 }),
    getTask: async ({ id }) => Task.fromJSON(taskOf(await runOf(id))),
    async cancelTask({ id }) {
      const { status } = await runOf(id);
      if (status === "done" || status === "failed") throw new TaskNotCancelableError(`The task is ${status}.`);
      return Task.fromJSON(taskOf(await session.cancel(id).catch(translated)));
    },
    listTasks: unsupported,
    getAgentCard: unsupported,
    getAuthenticatedExtendedAgentCard: unsupported,
    createTaskPushNotificationConfig: noPush,
    getTaskPushNotificationConfig: noPush,
    listTaskPushNotificationConfigs: noPush,
    deleteTaskPushNotificationConfig: noPush,
  };
}

/** A message to a waiting task answers its question. Any other decision needs a data part, so text never approves. */
async function begin(session: Session, agent: string, message: Message | undefined): Promise<Exchange> {
  const { messageId, contextId, taskId, parts: given = [] } = message ?? {};
  const parts = given.map(partOf);
  if (!taskId) return submitMessage(session, { agent, threadId: contextId || undefined, messageId, parts });
  const { threadId, agent: own, requests, status } = await session.run(taskId);
  const value: unknown = given.find(({ content }) => content?.$case === "data")?.content?.value;
  const { requestId, ...data } = isObject(value) ? value : {};
  // A decision that named no request would, if it came twice, also decide the next one.
  if (typeof requestId === "string") return decide(session, taskId, [[requestId, validate(DECISION, data, "body")]]);
  if (isOver(status)) {
    const repeat = await findRepeat(session, { agent: own, threadId, messageId, parts });
    if (repeat) return repeat;
    throw new UnsupportedOperationError("The task has ended. Send the message with its contextId and no taskId.");
  }
  const waiting = requests.find(({ kind }) => kind !== "question");
  if (waiting && !requests.some(({ kind }) => kind === "question"))
    throw new UnsupportedOperationError(
      `Decide with a data part such as { "requestId": "${waiting.id}", "approve": true }.`,
    );
  return submitMessage(session, { agent: own, threadId, messageId, parts });
}

function partOf({ content, mediaType, filename }: Part): object {
  if (content?.$case === "raw" || content?.$case === "url")
    return { type: "file", data: content.value.toString("base64"), mediaType, filename };
  return { type: "text", text: asText(content?.value) };
}

/** A run as a task, in the protocol's JSON. */
function taskOf({
  id,
  threadId: contextId,
  status,
  outcome,
  stopReason,
  text,
  output,
  error,
  requests,
  updatedAt,
}: Run) {
  const isAsking = requests.length > 0 && !isOver(status) && status !== "running";
  // The protocol has no state for work that is half done. The result so far is still the task's artifact.
  const state = `TASK_STATE_${isAsking ? "INPUT_REQUIRED" : STATES[outcome === "incomplete" ? "failed" : status]}`;
  const asked = requests.flatMap(({ id: requestId, kind, question, tool, input }) => [
    { text: question },
    { data: { requestId, kind, tool, input } },
  ]);
  const problem = outcome === "incomplete" ? `${describeIncomplete("The work", stopReason)}\n${text}` : error?.message;
  const parts = problem === undefined ? asked : [{ text: problem }];
  const message =
    parts.length > 0
      ? { messageId: `${id}-${updatedAt}`, contextId, taskId: id, role: "ROLE_AGENT", parts }
      : undefined;
  const artifacts =
    status === "done"
      ? [{ artifactId: "answer", parts: [typeof output === "object" && output ? { data: output } : { text }] }]
      : [];
  return { id, contextId, status: { state, message, timestamp: new Date(updatedAt).toISOString() }, artifacts };
}
