import { randomUUID } from "node:crypto";
import type { Decision, Run } from "../../index.ts";
import { StepwellError } from "../../journal/errors.ts";
import type { JournalEvent } from "../../journal/events.ts";
import { findRequest } from "../../journal/look-up.ts";
import { hash } from "../../journal/text.ts";
import { answerTo } from "../../runtime/decide.ts";
import { notFound } from "../errors.ts";
import { eventsOf } from "../events.ts";
import { messageFor, textIn } from "../input.ts";
import type { Session } from "../session.ts";

/** A run to be shown in a chat, whose first `shown` stored events the client has had. */
export interface Exchange {
  runId: string;
  shown: number;
  /** The user has spoken since, so the reply is a new message that has none of the earlier calls. */
  isAnswer?: boolean;
}

/** A chat's new message. `messageId` makes sending it twice harmless. */
export interface Said {
  agent: string | undefined;
  threadId: string | undefined;
  messageId?: string;
  /** It has no id, and its client says that it has sent it before. */
  isRetry?: boolean;
  userId?: string;
  parts: readonly object[];
}

/** The run that a thread is waiting on, if any. */
export async function pausedIn(session: Session, threadId: string | undefined): Promise<Run | undefined> {
  if (threadId === undefined || !(await session.thread(threadId))) return undefined;
  const [paused] = await session.runs({ threadId, status: ["paused"], limit: 1 });
  return paused && session.run(paused.id);
}

/** How many of the latest runs are searched for a message that has come before, and how many of a thread's for an answer. */
const RECENT = { runs: 500, answered: 5 };

/** Starts a run with a message or, if the thread is waiting for an answer, takes the message for that. */
export async function say(session: Session, said: Said): Promise<Exchange> {
  const { threadId, messageId, isRetry, userId, parts } = said;
  const agent = session.agent(said.agent);
  const owner = threadId === undefined ? undefined : (await session.thread(threadId))?.userId;
  if (userId !== undefined && (owner ?? userId) !== userId) throw notFound("thread", String(threadId));
  const key = `chat ${hash(JSON.stringify([threadId, messageId, userId, parts]), 32)}`;
  const again = (messageId || isRetry) && (await exchangeOf(session, key, { ...said, agent: agent.name }));
  if (again) return again;

  const { id: runId = "", requests = [] } = (await pausedIn(session, threadId)) ?? {};
  const question = requests.find(({ kind }) => kind === "question");
  const blocking = requests.find(({ kind }) => kind !== "limit");
  if (question)
    return {
      ...(await decide(session, runId, [[question.id, { answer: answerTo(question, textIn(parts)), key }]])),
      isAnswer: true,
    };
  if (blocking) throw new StepwellError("thread_busy", `The conversation waits for a decision: ${blocking.question}`);
  // The same words with no id are a new message, which only a retry may find again.
  const own = messageId ? key : `${key} ${randomUUID()}`;
  return {
    runId: await session.start({ agent: agent.name, input: messageFor(agent, parts), threadId, userId, key: own }),
    shown: 0,
  };
}

/** What a message came to when it was first sent: a run, or the answer to a question. */
async function exchangeOf(
  session: Session,
  key: string,
  { agent, threadId, messageId }: Said,
): Promise<Exchange | undefined> {
  const runs = await session.runs({ agent, threadId, key: messageId && key, newestFirst: true, limit: RECENT.runs });
  const started = runs.find((run) => run.key?.startsWith(key));
  if (started) return { runId: started.id, shown: 0 };
  for (const { id } of threadId === undefined
    ? []
    : await session.runs({ threadId, newestFirst: true, limit: RECENT.answered })) {
    const stored = await session.service.parts.store.read(id);
    const answer = stored.find((event) => event.type === "decided" && event.decision.key === key);
    if (answer?.type === "decided")
      return { runId: id, shown: shownBefore(stored, id, [answer.requestId]), isAnswer: true };
  }
  return undefined;
}

/** How many events a client has had, who has seen a run as far as the pause for some requests. */
function shownBefore(stored: JournalEvent[], runId: string, requestIds: string[]): number {
  const asked = stored.findLastIndex((event) => event.type === "asked" && requestIds.includes(event.request.id));
  const pause = stored.findIndex(({ type }, index) => index > asked && type === "run-paused");
  return stored.slice(0, pause < 0 ? undefined : pause + 1).flatMap((event) => eventsOf(event, runId)).length;
}

/** Decides some of a run's requests. */
export async function decide(
  session: Session,
  runId: string,
  decisions: [requestId: string, Decision & { key?: string }][],
): Promise<Exchange> {
  const stored = await session.service.parts.store.read((await session.summary(runId)).id);
  const own = new Set(stored.flatMap((event) => (event.type === "asked" ? event.request.id : [])));
  const [stranger] = decisions.find(([id]) => !own.has(id)) ?? [];
  if (stranger !== undefined) throw notFound("request", stranger);
  for (const [id, decision] of decisions) await session.decide(id, decision);
  return {
    runId,
    shown: shownBefore(
      stored,
      runId,
      decisions.map(([id]) => id),
    ),
  };
}

/** The run of a request, which must be in this thread. */
export async function runAsking(session: Session, threadId: string, requestId: string): Promise<string> {
  const request = await findRequest(session.service.parts.store, requestId);
  const [run] = request ? await session.runs({ idPrefix: request.runId, threadId, limit: 1 }) : [];
  if (run) return run.id;
  throw notFound("request", requestId);
}
