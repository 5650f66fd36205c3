import type { JournalEvent } from "../../../core/journal/events.ts";
import { findRequest, findRun } from "../../../core/journal/store.ts";
import { answerTo } from "../../../core/runtime/decide.ts";
import type { Decision, Run } from "../../../index.ts";
import { StepwellError } from "../../../util/errors.ts";
import { maySee } from "../access.ts";
import { notFound } from "../errors.ts";
import { eventsOf } from "../events.ts";
import { acceptInput, textIn } from "../input.ts";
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

/** The run that a thread is waiting on, if any. */
async function pausedRunOf(session: Session, threadId: string | undefined): Promise<Run | undefined> {
  const thread = threadId === undefined ? undefined : await session.thread(threadId);
  if (!thread || thread.isIdle) return undefined;
  const [paused] = await session.runs({ threadId, status: ["paused"], limit: 1 });
  return paused && session.run(paused.id);
}

/** The exchange of a message that has come before, if it has. */
export async function findRepeat(session: Session, message: ChatMessage): Promise<Exchange | undefined> {
  const found = await findEarlier(session, session.agent(message.agent), message);
  return typeof found === "string" ? undefined : exchangeOf(session, found);
}

/** Starts a run with a message. If the thread is waiting on a question, the message answers that question. */
export async function submitMessage(session: Session, message: ChatMessage): Promise<Exchange> {
  const { threadId, userId, parts } = message;
  const agent = session.agent(message.agent);
  const owner = threadId === undefined ? undefined : (await session.thread(threadId))?.owner;
  if (userId !== undefined && (owner ?? userId) !== userId) throw notFound("thread", String(threadId));
  // Read first: if a copy of this message answers the question meanwhile, this one must not pass for a new message.
  const paused = await pausedRunOf(session, threadId);
  const found = await findEarlier(session, agent, message);
  if (typeof found !== "string") return exchangeOf(session, found);
  const key = found;

  const input = inputOf(agent, message);
  if (paused?.requests.some(isOnClient)) {
    // A message that is refused must leave the calls open.
    acceptInput(agent, input);
    await endClientCalls(session, paused);
  }
  const runId = paused?.id ?? "";
  const requests = paused?.requests.filter((request) => !isOnClient(request)) ?? [];
  const question = requests.find(({ kind }) => kind === "question");
  const blocking = requests.find(({ kind }) => kind !== "limit");
  if (question)
    return {
      ...(await decide(session, runId, [[question.id, { answer: answerTo(question, textIn(parts)), key }]])),
      answered: question.id,
    };
  if (blocking) throw new StepwellError("thread_busy", `The conversation waits for a decision: ${blocking.question}`);
  return {
    runId: await session.start({ agent: agent.name, input, threadId, userId, key }),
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
  const pause = stored.findIndex(({ type }, index) => index > asked && type === "run-paused");
  return stored.slice(0, pause < 0 ? undefined : pause + 1).flatMap((event) => eventsOf(event, runId)).length;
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
  for (const [id, decision] of decisions) await session.decide(id, decision);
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
  const request = await findRequest(session.service.parts.store, requestId);
  const run = request && (await findRun(session.service.parts.store, request.runId));
  if (run?.threadId === threadId && maySee(session.caller, run.userId)) return run.id;
  throw notFound("request", requestId);
}
