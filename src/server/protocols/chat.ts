import type { Decision, Request, Run } from "../../index.ts";
import { StepwellError } from "../../journal/errors.ts";
import { isOver } from "../../journal/events.ts";
import { type Json, parseJson } from "../../journal/json.ts";
import { hash } from "../../journal/text.ts";
import { notFound } from "../errors.ts";
import { eventsOf, type ServerEvent } from "../follow.ts";
import { messageFor, textIn } from "../input.ts";
import { Position } from "../position.ts";
import type { Session } from "../session.ts";

/** A run to be shown in a chat, whose first `shown` stored events the client has had. */
export interface Exchange {
  runId: string;
  shown: number;
  /** The user has spoken since, so the reply is a new message that has none of the earlier calls. */
  isAnswer?: boolean;
}

/** What a chat shows of a run: its own agent's words and calls, and any call below that a person is asked about. */
export type Beat =
  | { type: "idle" | "step" | "step-end" | "break" }
  | { type: "text" | "reasoning"; text: string }
  | { type: "call"; id: string; name: string; input: unknown }
  | { type: "result"; id: string; output?: Json; error?: { code: string; message: string } }
  | { type: "rest"; run: Run };

/** A chat's new message. `messageId` makes sending it twice harmless. */
export interface Said {
  agent: string | undefined;
  threadId: string | undefined;
  messageId?: string;
  userId?: string;
  parts: readonly object[];
}

/** The id under which a chat shows what a request is about. */
export const callIdOf = ({ toolCallId, id }: Request): string => toolCallId ?? id;

/** The run that a thread is waiting on, if any. */
export async function pausedIn(session: Session, threadId: string | undefined): Promise<Run | undefined> {
  if (threadId === undefined || !(await session.thread(threadId))) return undefined;
  const [paused] = await session.runs({ threadId, status: ["paused"], limit: 1 });
  return paused && session.run(paused.id);
}

/** Starts a run with a message or, if the thread is waiting for an answer, takes the message for that. */
export async function say(
  session: Session,
  { agent: name, threadId, messageId, userId, parts }: Said,
): Promise<Exchange> {
  const agent = session.agent(name);
  const key = messageId && `chat ${hash(JSON.stringify([threadId, messageId, parts]), 32)}`;
  const [again] = key ? await session.runs({ key, threadId, agent: agent.name, limit: 1 }) : [];
  if (again) return { runId: again.id, shown: 0 };
  const { id: runId = "", requests = [] } = (await pausedIn(session, threadId)) ?? {};
  const question = requests.find(({ kind }) => kind === "question");
  const blocking = requests.find(({ kind }) => kind !== "limit");
  if (question)
    return {
      ...(await decide(session, runId, [[question.id, { answer: answerTo(question, textIn(parts)) }]])),
      isAnswer: true,
    };
  if (blocking) throw new StepwellError("thread_busy", `The conversation waits for a decision: ${blocking.question}`);
  return {
    runId: await session.start({ agent: agent.name, input: messageFor(agent, parts), threadId, userId, key }),
    shown: 0,
  };
}

/** Text as the answer to a question, which may want another type. */
export function answerTo({ schema }: Request, text: string): unknown {
  if (schema?.type === "boolean" && /^(yes|no)$/i.test(text.trim())) return /^y/i.test(text.trim());
  return !schema || schema.type === "string" ? text : (parseJson(text) ?? text);
}

/** Decides some of a run's requests. The client has seen the run as far as its last pause. */
export async function decide(
  session: Session,
  runId: string,
  decisions: [requestId: string, Decision][],
): Promise<Exchange> {
  const stored = await session.service.parts.store.read((await session.summary(runId)).id);
  const own = new Set(stored.flatMap((event) => (event.type === "asked" ? event.request.id : [])));
  const [stranger] = decisions.find(([id]) => !own.has(id)) ?? [];
  if (stranger !== undefined) throw notFound("request", stranger);
  const asked = stored.findLastIndex(
    (event) => event.type === "asked" && decisions.some(([id]) => id === event.request.id),
  );
  const pause = stored.findIndex(({ type }, index) => index > asked && type === "run-paused");
  const shown = stored.slice(0, pause < 0 ? undefined : pause + 1).flatMap((event) => eventsOf(event, runId)).length;
  for (const [id, decision] of decisions) await session.decide(id, decision);
  return { runId, shown };
}

/** The run of a request, which must be in this thread. */
export async function runAsking(session: Session, threadId: string, requestId: string): Promise<string> {
  const [request] = await session.service.parts.store.requests({ idPrefix: requestId, limit: 1 });
  const [run] = request?.id === requestId ? await session.runs({ idPrefix: request.runId, threadId, limit: 1 }) : [];
  if (run) return run.id;
  throw notFound("request", requestId);
}

/** Follows an exchange to the run's next rest. If the server stops first, no `rest` comes. */
export async function* beatsOf(
  session: Session,
  { runId, shown, isAnswer }: Exchange,
  signal: AbortSignal,
): AsyncGenerator<Beat> {
  const calls = new Set<string>();
  let [isNew, isResting, hasStep, words] = [shown === 0, false, false, ""];

  function beatOf(event: ServerEvent): Beat | undefined {
    const isOwn = event.scope === undefined;
    if (event.type === "request") {
      const [id, { tool: name = "approval", input = {}, kind }] = [callIdOf(event.request), event.request];
      return kind !== "approval" || calls.has(id) ? undefined : { type: "call", id, name, input };
    }
    if (event.type === "decision" && calls.has(event.requestId))
      return { type: "result", id: event.requestId, output: { approved: event.decision.approve === true } };
    if ((event.type === "tool-result" || event.type === "tool-error") && calls.has(event.toolCallId))
      return { type: "result", id: event.toolCallId, output: Object(event).output, error: Object(event).error };
    if (!isOwn) return undefined;
    if (event.type === "tool-call")
      return { type: "call", id: event.toolCallId, name: event.toolName, input: event.input };
    if (event.type === "text-delta" || event.type === "reasoning-delta")
      return { type: event.type === "text-delta" ? "text" : "reasoning", text: event.text };
    const type = ({ "start-step": "step", "finish-step": "step-end", retry: "break" } as const)[event.type as "retry"];
    return type && { type };
  }

  for await (const batch of session.service.follow(runId, { position: new Position(runId), signal })) {
    if (batch.length === 0) yield { type: "idle" };
    for (const { id, event } of batch) {
      const beat = beatOf(event);
      if (beat?.type === "call" && (isNew || !isAnswer)) calls.add(beat.id);
      // useChat only sends approvals once no other call of their step is open, and the call around this one is.
      if (beat && isNew && event.type === "request" && event.scope !== undefined && !hasStep) yield { type: "step" };
      if (beat) hasStep = event.type === "request";
      if (event.type === "finish-step" && event.scope === undefined) words = event.text;
      if (beat && isNew) yield beat;
      isNew ||= Number.parseInt(id ?? "0", 10) >= shown;
      isResting = event.type === "finish";
    }
  }
  if (!isResting) return;
  const run = await session.run(runId);
  // A workflow's answer is no turn's, and a question has to be put in words.
  const questions = run.requests.flatMap(({ kind, question }) => (kind === "question" ? question : []));
  const text = run.status === "done" && run.text !== words ? run.text : questions.join("\n");
  if (text) yield* [{ type: "break" }, { type: "text", text }] as const;
  yield { type: "rest", run };
}

/** Why a run has given no answer, if it has failed or waits for something that a chat cannot give it. */
export function troubleOf({ status, error, requests, wakeAt }: Run): string | undefined {
  if (status === "done") return undefined;
  if (error || isOver(status)) return error?.message ?? `The run is ${status}.`;
  if (requests.some(({ kind }) => kind === "approval" || kind === "question")) return undefined;
  return requests[0]
    ? `It waits for a person: ${requests[0].question}`
    : `It goes on at ${new Date(wakeAt ?? Date.now()).toISOString()}.`;
}
