import type { JournalEvent } from "../../../core/journal/events.ts";
import { findRequest, findRun } from "../../../core/journal/store.ts";
import { answerTo } from "../../../core/runtime/typed-answer.ts";
import type { Decision, Request } from "../../../index.ts";
import { maySee } from "../access.ts";
import { notFound } from "../errors.ts";
import { eventsOf } from "../events.ts";
import { acceptInput, textIn } from "../input.ts";
import { decideAs } from "../requests.ts";
import type { Session } from "../session.ts";
import { type ClientResult, deliverResult, endClientCalls, findClientCalls, isOnClient } from "./client-calls.ts";
import { type ChatMessage, type Earlier, findEarlier, inputOf, readWithoutFiles } from "./repeats.ts";

/** A run to show in a chat. The client has already received its first `seen` stored events. */
export interface Exchange {
  runId: string;
  seen: number;
  /** The question that the user has answered. The reply is then a new message, without the earlier calls. */
  answered?: string;
}

/** The open requests of a thread that `session.thread()` has allowed, the oldest first. */
export async function openRequests(session: Session, threadId: string): Promise<Request[]> {
  const open = await session.store.requests({ threadId, open: true });
  return open.filter(isInChat);
}

/** The other kinds are for operators. */
const isInChat = ({ kind }: Request) => kind !== "escalation" && kind !== "blocked";

/**
 * The question that a message answers: that of the run which has the thread or, unless another run has asked for
 * something since, that of a run in the background. While an operator has the thread, messages are for the operator.
 */
async function questionFor(session: Session, threadId: string, open: Request[]): Promise<Request | undefined> {
  const { store } = session;
  const { runtime } = session.service.parts;
  const questions = open.filter(({ kind }) => kind === "question");
  if (questions.length === 0 || (await runtime.getTakeover(threadId))) return undefined;
  const [paused] = await session.runs({ threadId, status: ["paused"], limit: 1 });
  const own = questions.find(({ runId }) => runId === paused?.id);
  if (own) return own;
  const { id, runId } = questions.at(-1) as Request;
  // The user has not been shown the question of a run that is still writing its reply.
  if ((await session.summary(runId)).status !== "background") return undefined;
  const later = await store.requests({ threadId, after: id });
  const isNewest = later.every((request) => request.runId === runId || !isInChat(request));
  return isNewest ? questions.find((question) => question.runId === runId) : undefined;
}

/** The exchange of a message that has come before, if it has. */
export async function findRepeat(session: Session, message: ChatMessage): Promise<Exchange | undefined> {
  const found = await findEarlier(session, session.agent(message.agent), message);
  return typeof found === "string" ? undefined : exchangeOf(session, found);
}

/** Starts a run with a message. A run that only waits makes way for it, unless it waits for this message as an answer. */
export async function submitMessage(session: Session, message: ChatMessage): Promise<Exchange> {
  const { threadId, userId, parts } = message;
  const agent = session.agent(message.agent);
  const thread = threadId === undefined ? undefined : await session.thread(threadId);
  if (userId !== undefined && (thread?.owner ?? userId) !== userId) throw notFound("thread", String(threadId));
  // Read first: if a copy of this message answers the question meanwhile, this one must not pass for a new message.
  const open = thread ? await openRequests(session, thread.id) : [];
  const question = thread && (await questionFor(session, thread.id, open));
  const found = await findEarlier(session, agent, message);
  if (typeof found !== "string") return exchangeOf(session, found);
  const key = found;

  const input = inputOf(agent, message);
  if (open.some(isOnClient)) {
    // A message that is refused must leave the calls open.
    acceptInput(agent, input);
    await endClientCalls(session, open);
  }
  if (question)
    return {
      ...(await decide(session, question.runId, [[question.id, { answer: answerTo(question, textIn(parts)), key }]])),
      answered: question.id,
    };
  return {
    runId: await session.start({ agent: agent.name, input, threadId, userId, key, ifBusy: "background" }),
    seen: 0,
  };
}

async function exchangeOf(session: Session, { runId, requestId }: Earlier): Promise<Exchange> {
  if (requestId === undefined) return { runId, seen: 0 };
  return { runId, seen: countSeen(await readWithoutFiles(session, runId), runId, [requestId]), answered: requestId };
}

/** How many events a client has received if it followed a run up to the pause for these requests. */
function countSeen(stored: JournalEvent[], runId: string, requestIds: string[]): number {
  const asked = stored.findLastIndex((event) => event.type === "asked" && requestIds.includes(event.request.id));
  const stop = stored.findIndex(
    ({ type }, index) => index > asked && (type === "run-paused" || type === "backgrounded"),
  );
  const left = stored.findIndex(({ type }) => type === "backgrounded");
  const decided = stored.findIndex((event) => event.type === "decided" && requestIds.includes(event.requestId));
  // A run in the background writes no more, so only what follows the decision is new.
  const end = left >= 0 && (decided < 0 || decided > left) ? decided : stop < 0 ? -1 : stop + 1;
  return stored.slice(0, end < 0 ? undefined : end).flatMap((event) => eventsOf(event, runId)).length;
}

/** The exchange that shows a run's latest reply from its start. */
export async function latestReply(session: Session, runId: string): Promise<Exchange> {
  const stored = await readWithoutFiles(session, runId);
  const answer = stored.findLast((event) => event.type === "decided" && event.decision.key !== undefined);
  return exchangeOf(session, { runId, requestId: answer?.type === "decided" ? answer.requestId : undefined });
}

/** Takes in a client's decisions and its results of calls, all for one run. Returns nothing if there is neither. */
export async function respond(
  session: Session,
  threadId: string,
  decisions: [requestId: string, Decision][],
  results: readonly ClientResult[],
): Promise<Exchange | undefined> {
  const decided = decisions[0] && (await runOfRequest(session, threadId, decisions[0][0]));
  const calls = await findClientCalls(session, threadId, results, decided);
  const runId = decided ?? calls[0]?.request.runId;
  if (runId === undefined) return undefined;
  const stored = await readWithoutFiles(session, runId);
  // The results go first, so that a decision which the caller may not make does not lose them.
  for (const call of calls) await deliverResult(session, call);
  if (decided) await decide(session, runId, decisions);
  const ids = [...decisions.map(([id]) => id), ...calls.map(({ request }) => request.id)];
  return { runId, seen: countSeen(stored, runId, ids) };
}

/** Decides some of a run's requests. */
export async function decide(
  session: Session,
  runId: string,
  decisions: [requestId: string, Decision & { key?: string }][],
): Promise<Exchange> {
  const stored = await readWithoutFiles(session, (await session.summary(runId)).id);
  const own = new Set(stored.flatMap((event) => (event.type === "asked" ? event.request.id : [])));
  const [unknownId] = decisions.find(([id]) => !own.has(id)) ?? [];
  if (unknownId !== undefined) throw notFound("request", unknownId);
  for (const [id, decision] of decisions) await decideAs(session, id, decision);
  return {
    runId,
    seen: countSeen(
      stored,
      runId,
      decisions.map(([id]) => id),
    ),
  };
}

/** The run of a request, which must be in this thread. */
async function runOfRequest(session: Session, threadId: string, requestId: string): Promise<string> {
  const request = await findRequest(session.store, requestId);
  const run = request && (await findRun(session.store, request.runId));
  if (run?.threadId === threadId && maySee(session.caller, run)) return run.id;
  throw notFound("request", requestId);
}
