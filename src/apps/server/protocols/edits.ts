// Edit and regenerate: a chat message that comes again rewinds its thread and runs anew, unless it is only a retry.

import { isOver } from "../../../core/journal/events.ts";
import type { RunSummary } from "../../../core/journal/indexes.ts";
import { findRun, readHeader } from "../../../core/journal/store.ts";
import { wasRewound } from "../../../core/runtime/rewind.ts";
import { isDropped } from "../../../core/thread/dropped-runs.ts";
import { type InputMessage, messagesOf } from "../../../core/thread/input.ts";
import { inputText, RunView } from "../../../core/thread/view.ts";
import type { Runnable } from "../../../index.ts";
import { StepwellError } from "../../../util/errors.ts";
import { hash } from "../../../util/hash.ts";
import { asText } from "../../../util/json.ts";
import { textIn } from "../input.ts";
import { rewindAndStart } from "../rewind.ts";
import type { Session } from "../session.ts";
import { type Exchange, findRepeat, openRequests, submitMessage } from "./chat.ts";
import { endClientCalls } from "./client-calls.ts";
import { type ChatMessage, inputOf, isInputOf, readWithoutFiles, versionKey } from "./repeats.ts";
import { inputId, runIdOf, withoutContext } from "./run-messages.ts";

/** How many of a thread's latest runs are searched for an answer that is edited or regenerated. */
const MAX_SEARCHED = 200;

/** What a client says of a message. Without an `action`, other text under a known id is still an edit. */
export interface Intent {
  action?: "send" | "edit" | "regenerate";
  /** Equal for two requests to regenerate only if one is a retry of the other. */
  requestId?: string;
  /** Aborts when the client leaves. */
  signal?: AbortSignal;
}

/** The latest version of a message. */
interface Version {
  run: RunSummary;
  /** Set if the message has answered a question of that run, and has not started it. */
  requestId?: string;
  /** The exchange, if the message has the same text now. */
  same: Exchange | undefined;
  /** The key for the run of its next version. */
  nextKey: string;
}

type Identified = ChatMessage & { threadId: string; messageId: string };

/** The intent of a request from `useChat`. For `regenerate({ messageId })`, a reply's id tells a retry from another click. */
export function intentOf(trigger: string | undefined, named: string | undefined, last: string | undefined): Intent {
  if (trigger === "regenerate-message") return { action: "regenerate", requestId: named === last ? undefined : named };
  return trigger === "submit-message" ? { action: named === undefined ? "send" : "edit" } : {};
}

/** `submitMessage`, for a protocol in which a message can be edited, or its reply be asked for again. */
export async function submitOrRewind(session: Session, message: ChatMessage, intent: Intent): Promise<Exchange> {
  const { threadId, messageId } = message;
  const isKnown = threadId !== undefined && messageId !== undefined && (await session.thread(threadId));
  const exchange =
    (isKnown && (await revisit(session, { ...message, threadId, messageId }, intent))) ||
    (await submitMessage(session, message));
  const note = () => session.service.noteDelivery(exchange.runId, !intent.signal?.aborted);
  note();
  intent.signal?.addEventListener("abort", note);
  return exchange;
}

/** The exchange for a message that the thread has had before. */
async function revisit(session: Session, message: Identified, intent: Intent): Promise<Exchange | undefined> {
  const agent = session.agent(message.agent);
  const latest = await latestVersion(session, agent, message, intent);
  if (!latest) return undefined;
  const { threadId } = message;
  const { run, same, nextKey } = latest;
  if (same && (await isRetry(session, message, latest, intent))) return same;
  // A first attempt that comes late must not undo an edit.
  const first = intent.action === "send" ? await findRepeat(session, message) : undefined;
  if (first) return first;

  // Only a conversation can continue from the middle of a run.
  if (latest.requestId !== undefined && (run.kind !== "agent" || !agent.takesText)) {
    if (same) return same;
    throw new StepwellError(
      "invalid_input",
      "This answer cannot be changed. Edit the message that led to its question.",
    );
  }
  const earlier = latest.requestId === undefined ? [] : await beforeAnswer(session, run.id, latest.requestId);
  const prepare = async () => {
    const { tenantId, userId } = run;
    if (earlier.length > 0)
      await session.service.parts.runtime.seed(threadId, earlier, { tenantId, userId, key: nextKey });
    await endClientCalls(session, await openRequests(session, threadId));
  };
  // With the keys, a copy of this request that is in flight too does not drop the run that this one starts.
  const rewind = { before: run.id, key: rewindKey(intent) ?? nextKey };
  const start = { agent: agent.name, input: inputOf(agent, message), threadId, userId: message.userId, key: nextKey };
  return { runId: await rewindAndStart(session, rewind, start, { prepare }), seen: 0 };
}

const rewindKey = ({ requestId }: Intent) => (requestId === undefined ? undefined : `again ${hash(requestId, 32)}`);

/**
 * Whether a message with the same text wants the reply that it has. A run that an error has stopped is resumed for it,
 * so its finished calls are shown again and not made again.
 */
async function isRetry(session: Session, { threadId }: Identified, { run }: Version, intent: Intent): Promise<boolean> {
  const { action } = intent;
  const { store } = session;
  if (action === "send") return true;
  if (await isDropped(store, run)) return false;
  if (action === undefined) return true;
  const later = await store.runs({ threadId, after: run.id });
  const key = rewindKey(intent);
  if (key !== undefined && (await wasRewound(store, threadId, key))) return true;
  // The client has cut off the messages after this one.
  if (later.some(({ key }) => key?.startsWith("chat "))) return false;
  if (action === "edit") return true;

  const { status, error } = await session.run(run.id);
  if ((status === "failed" && later.length === 0) || (status === "paused" && error)) {
    await session.resume(run.id);
    return true;
  }
  if (status === "failed" || status === "cancelled" || key !== undefined) return false;
  // The request for another reply is the same as its own retry, so what counts is whether the client has had this one.
  return (!isOver(status) && status !== "paused") || session.service.undelivered.has(run.id);
}

async function latestVersion(
  session: Session,
  agent: Runnable,
  message: Identified,
  { action }: Intent,
): Promise<Version | undefined> {
  const { threadId, messageId, parts } = message;
  const { store } = session;
  let [run, nextKey]: [RunSummary | undefined, string] = [undefined, ""];
  for (let version = 1; ; version++) {
    nextKey = versionKey(message, version);
    const [found] = await store.runs({ threadId, agent: agent.name, key: nextKey, limit: 1 });
    if (!found) break;
    run = found;
  }
  const versionOf = async (id: string, same: boolean | Exchange, requestId?: string): Promise<Version> => ({
    run: await session.summary(id),
    requestId,
    same: same === true ? { runId: id, seen: 0 } : same || undefined,
    nextKey,
  });
  if (run) return versionOf(run.id, await isInputOf(session, agent, message, run.id));

  // After a reload, a client knows its messages only by the ids that the history gave them.
  run = messageId === inputId(runIdOf(messageId)) ? await findRun(store, runIdOf(messageId)) : undefined;
  if (run?.threadId === threadId) {
    const { input, kind } = await readHeader(store, run.id);
    return versionOf(run.id, withoutContext(inputText(input, kind)) === textIn(parts));
  }
  if (action !== "edit" && action !== "regenerate") return undefined;

  const repeat = await findRepeat(session, message);
  if (repeat && repeat.answered === undefined) return versionOf(repeat.runId, repeat);
  for (const { id } of await store.runs({ threadId, newestFirst: true, limit: MAX_SEARCHED }))
    for (const event of await readWithoutFiles(session, id))
      if (event.type === "decided" && event.decision.key === nextKey)
        return versionOf(id, repeat ?? false, event.requestId);
  return repeat && versionOf(repeat.runId, repeat);
}

/** A rewind drops whole runs. For an answer in the middle of one, these messages put back what was said before it. */
async function beforeAnswer(session: Session, runId: string, requestId: string) {
  const { header, records } = await RunView.read(session.store, runId);
  // What is put back counts as the user's own words, which the input of a schedule, a reminder or an outsider is not.
  const messages: unknown[] = header.schedule || header.untrusted ? [] : [...messagesOf(header.input)];
  const questions = new Map<string, string>();
  for (const record of records) {
    if (record.type === "asked" && record.request.kind === "question")
      questions.set(record.request.id, record.request.question);
    if (record.type !== "decided" || !questions.has(record.requestId)) continue;
    messages.push({ role: "assistant", content: questions.get(record.requestId) });
    if (record.requestId === requestId) break;
    const answer = asText(record.decision.answer);
    if (answer.trim()) messages.push({ role: "user", content: answer });
  }
  return messages as InputMessage[];
}
