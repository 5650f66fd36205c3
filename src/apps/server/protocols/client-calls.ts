// The calls that a chat's client runs itself.

import { isOfCall, UNFINISHED } from "../../../core/journal/events.ts";
import { indexedAs } from "../../../core/journal/indexes.ts";
import { problemWithResult } from "../../../core/runtime/client-requests.ts";
import { loadThread } from "../../../core/thread/checkpoint.ts";
import type { Decision, Request, Run } from "../../../index.ts";
import { codeOf } from "../../../util/errors.ts";
import { clip } from "../../../util/text.ts";
import { decideAs } from "../requests.ts";
import type { Session } from "../session.ts";
import { readWithoutFiles } from "./repeats.ts";

/** What a client says that a call gave. `output` may depend on the request, whose schema says how to read a text. */
export interface ClientResult {
  toolCallId: string;
  error?: string;
  output(request: Request): unknown;
}

/** A result, and the request that it answers. */
interface ClientCall {
  request: Request;
  result: ClientResult;
}

/** How many of a thread's latest runs, and how many of its unfinished ones, are searched for a call. */
const RECENT = 5;
const MAX_UNFINISHED = 100;

/** Whether a request is for the user's client. */
export const isOnClient = ({ kind }: Request): boolean => kind === "client_tool";

/** Pairs results with the requests of the newest run that has any of them, or of `runId`. Other results are ignored. */
export async function findClientCalls(
  session: Session,
  threadId: string,
  results: readonly ClientResult[],
  runId: string | undefined,
): Promise<ClientCall[]> {
  if (results.length === 0 || !(await session.thread(threadId))) return [];
  const byId = new Map(results.map((result) => [result.toolCallId, result]));
  const query = { threadId, newestFirst: true };
  const searches = [
    { ...query, limit: RECENT },
    { ...query, status: indexedAs(UNFINISHED), limit: MAX_UNFINISHED },
  ];
  async function callsOf(id: string): Promise<ClientCall[]> {
    return (await readWithoutFiles(session, id)).flatMap((event) => {
      if (event.type !== "asked" || event.request.kind === "signal" || !isOnClient(event.request)) return [];
      const result = byId.get(String(event.request.toolCallId));
      return result ? [{ request: event.request, result }] : [];
    });
  }
  if (runId !== undefined) return callsOf(runId);
  for (const search of searches)
    for (const { id } of await session.runs(search)) {
      const calls = await callsOf(id);
      if (calls.length > 0) return calls;
    }
  return [];
}

/** Records a result. One that cannot be stored becomes the call's error, since a chat cannot send a better one. */
export async function deliverResult(session: Session, { request, result }: ClientCall): Promise<void> {
  const answer = result.error === undefined ? (result.output(request) ?? null) : null;
  const reason = result.error ?? (await problemWithResult(answer));
  await decideIfOpen(
    session,
    request,
    reason === undefined ? { answer } : { approve: false, reason: clip(reason, 4000) },
  );
}

/**
 * Ends the calls on the client among some requests as unanswered, because the user has written again. An agent that has
 * nothing else under way is superseded, so that the next reply is to the new message. Any other run continues.
 */
export async function endClientCalls(session: Session, requests: readonly Request[]): Promise<void> {
  const calls = requests.filter(isOnClient);
  for (const id of new Set(calls.map(({ runId }) => runId))) {
    if (await onlyWaitsForClient(session, id)) await session.service.parts.runtime.supersede(id);
    else for (const call of calls) if (call.runId === id) await decideIfOpen(session, call, { approve: false });
  }
}

/** Whether cancelling a run would lose no approval, signal, sleep or background call. A workflow would be left half done. */
async function onlyWaitsForClient(session: Session, runId: string): Promise<boolean> {
  const summary = await session.summary(runId);
  if (summary.kind !== "agent" || summary.status !== "paused") return false;
  const { run, thread } = await loadThread(session.store, summary);
  const { background, unanswered, turnCount } = thread.root;
  const requests = [...run.requests.values()];
  return (
    requests.every(({ kind }) => kind === "client_tool") &&
    unanswered.every((index) => requests.some(({ path }) => isOfCall(path, `turn/${turnCount}/call/${index}`))) &&
    ![...background.values()].some(({ isOwn }) => isOwn) &&
    ![...run.steps.values()].some(({ intent }) => intent?.until !== undefined)
  );
}

/** Does the same for a message that was queued while the run ahead of it still worked. False if that run has no such call. */
export async function endClientCallsAhead(session: Session, { threadId, status }: Run): Promise<boolean> {
  const [paused] = status === "queued" ? await session.runs({ threadId, status: ["paused"], limit: 1 }) : [];
  const ahead = paused && (await session.run(paused.id));
  if (!ahead?.requests.some(isOnClient)) return false;
  await endClientCalls(session, ahead.requests);
  return true;
}

/** Another tab may have answered first, or the call may have expired. The client then reads what came of it. */
async function decideIfOpen(session: Session, { id }: Request, decision: Decision): Promise<void> {
  await decideAs(session, id, decision).catch(
    (error) => codeOf(error) === "decision_conflict" || Promise.reject(error),
  );
}
