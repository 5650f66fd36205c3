import { type Message, type Part, type SendMessageRequest, StreamResponse, Task } from "@a2a-js/sdk";
import {
  PushNotificationNotSupportedError,
  RequestMalformedError,
  TaskNotCancelableError,
  TaskNotFoundError,
  UnsupportedOperationError,
} from "@a2a-js/sdk/errors";
import { type A2ARequestHandler, JsonRpcTransportHandler, ServerCallContext } from "@a2a-js/sdk/server";
import type { Run } from "../../index.ts";
import { messageOf } from "../../journal/errors.ts";
import { isOver } from "../../journal/events.ts";
import { asText } from "../../journal/json.ts";
import { fitted } from "../body.ts";
import { statusOf } from "../errors.ts";
import { DECISION } from "../routes/requests.ts";
import type { Session } from "../session.ts";
import { frame } from "../sse.ts";
import { beatsOf } from "./beats.ts";
import { decide, type Exchange, say } from "./chat.ts";

const STATES = {
  queued: "SUBMITTED",
  running: "WORKING",
  paused: "WORKING",
  done: "COMPLETED",
  failed: "FAILED",
  cancelled: "CANCELED",
};

/** Answers one JSON-RPC request. */
export async function answerRpc(
  session: Session,
  agent: string,
  body: Record<string, unknown>,
  gone: AbortSignal,
): Promise<unknown> {
  let signal = gone;
  session.service.admitReader();
  const answer = await new JsonRpcTransportHandler(handlerFor(session, agent, () => signal)).handle(
    body,
    new ServerCallContext(),
  );
  if (!(Symbol.asyncIterator in answer)) return answer;
  return session.service.stream(async function* (left) {
    signal = left;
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
    if (status === 404) throw new TaskNotFoundError(messageOf(error));
    if (status !== undefined && status < 500) throw new RequestMalformedError(messageOf(error));
    if (error instanceof UnsupportedOperationError) throw error;
    session.service.parts.onError(error);
    throw new Error("The server has failed. Its log says why.");
  }
  const runOf = (id: string) => session.run(id).catch(translated);
  const send = ({ message }: SendMessageRequest) => begin(session, agent, message).catch(translated);
  const noPush = () => Promise.reject(new PushNotificationNotSupportedError());
  const unsupported = () => Promise.reject(new UnsupportedOperationError());

  /** Every turn's words replace those before, so the artifact ends as the answer. */
  async function* updates(exchange: Exchange): AsyncGenerator<StreamResponse> {
    const { id: taskId, threadId: contextId } = await runOf(exchange.runId);
    const update = (kind: string, fields: object) =>
      StreamResponse.fromJSON({ [kind]: { taskId, contextId, ...fields } });
    yield StreamResponse.fromJSON({ task: { id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } } });
    let append = false;
    for await (const beat of beatsOf(session, exchange, signal())) {
      if (beat.type === "text")
        yield update("artifactUpdate", { artifact: { artifactId: "answer", parts: [{ text: beat.text }] }, append });
      if (beat.type !== "idle") append = beat.type === "text";
      if (beat.type !== "rest") continue;
      const { status, artifacts } = taskOf(beat.run);
      for (const artifact of artifacts) yield update("artifactUpdate", { artifact, lastChunk: true });
      yield update("statusUpdate", { status });
    }
  }

  return {
    async sendMessage(params) {
      const { runId } = await send(params);
      return Task.fromJSON(
        taskOf(
          await (params.configuration?.returnImmediately
            ? runOf(runId)
            : session.rested(runId, signal()).catch(translated)),
        ),
      );
    },
    async *sendMessageStream(params) {
      yield* updates(await send(params));
    },
    resubscribe: ({ id }) => updates({ runId: id, shown: 0 }),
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

/** A message to a waiting task answers its question. Only a data part can decide anything else: words never approve. */
async function begin(session: Session, agent: string, message: Message | undefined): Promise<Exchange> {
  const { messageId, contextId, taskId, parts: given = [] } = message ?? {};
  const parts = given.map(partOf);
  if (!taskId) return say(session, { agent, threadId: contextId || undefined, messageId, parts });
  const { threadId, agent: own, requests } = await session.run(taskId);
  const { requestId, ...data } = Object(given.find(({ content }) => content?.$case === "data")?.content?.value);
  // A decision that named no request would, if it came twice, also decide the next one.
  if (typeof requestId === "string") return decide(session, taskId, [[requestId, fitted(DECISION, data, "body")]]);
  const waiting = requests.find(({ kind }) => kind !== "question");
  if (waiting && !requests.some(({ kind }) => kind === "question"))
    throw new UnsupportedOperationError(
      `Decide with a data part such as { "requestId": "${waiting.id}", "approve": true }.`,
    );
  return say(session, { agent: own, threadId, messageId, parts });
}

function partOf({ content, mediaType, filename }: Part): object {
  if (content?.$case === "raw" || content?.$case === "url")
    return { type: "file", data: content.value.toString("base64"), mediaType, filename };
  return { type: "text", text: asText(content?.value) };
}

/** A run as a task, in the protocol's JSON. */
function taskOf({ id, threadId: contextId, status, text, output, error, requests, updatedAt }: Run) {
  const state = `TASK_STATE_${requests.length > 0 && !isOver(status) && status !== "running" ? "INPUT_REQUIRED" : STATES[status]}`;
  const asked = requests.flatMap(({ id: requestId, kind, question, tool, input }) => [
    { text: question },
    { data: { requestId, kind, tool, input } },
  ]);
  const parts = error ? [{ text: error.message }] : asked;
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
