// Tells a chat message that has come before from a new one.

import { randomUUID } from "node:crypto";
import { requireDefinition } from "../../../core/call/definition.ts";
import type { JournalEvent } from "../../../core/journal/events.ts";
import { readHeader } from "../../../core/journal/store.ts";
import { isSameInput } from "../../../core/runtime/input-hash.ts";
import { isSameAnswer } from "../../../core/runtime/screen-answer.ts";
import { answerTo } from "../../../core/runtime/typed-answer.ts";
import { isStopped } from "../../../core/runtime/watch/follow.ts";
import { isFileData } from "../../../core/thread/files.ts";
import { inputText } from "../../../core/thread/view.ts";
import type { Runnable } from "../../../index.ts";
import { hash } from "../../../util/hash.ts";
import { acceptInput, messageFor, textIn } from "../input.ts";
import type { Session } from "../session.ts";
import { CONTEXT_HEADING } from "./prompts.ts";

/** A chat's new message. `messageId` makes sending it twice harmless. */
export interface ChatMessage {
  agent: string | undefined;
  threadId: string | undefined;
  messageId?: string;
  /** Its client says that it is a retry, and cannot have begun the first attempt before this time. */
  retriedSince?: number;
  /** How many earlier messages the client has sent with it, which is the same in each attempt. */
  position?: number;
  userId?: string;
  parts: readonly object[];
  /** Text for the model that comes with the message. It may differ between attempts, so it does not identify the message. */
  context?: string;
}

/** The input of a message's run. Context goes last, since a run's title is the start of its input. */
export const inputOf = (agent: Runnable, { parts, context }: Pick<ChatMessage, "parts" | "context">): unknown =>
  messageFor(agent, context && agent.takesText ? [...parts, { type: "text", text: context }] : parts);

/** Where a message was stored: as the input of a run, or as the answer to one of its requests. */
export interface Earlier {
  runId: string;
  requestId?: string;
}

/** How many of the latest runs are searched for a message that has come before, and how many of a thread's for an answer. */
const RECENT = { runs: 500, answered: 5 };

/** A run's events, without the data of its files. */
export const readWithoutFiles = (session: Session, runId: string): Promise<JournalEvent[]> =>
  session.store.read(runId, 0, undefined, isFileData);

const keyOf = ({ threadId, messageId, userId }: ChatMessage, ...more: unknown[]) =>
  `chat ${hash(JSON.stringify([threadId, messageId, userId, ...more]), 32)}`;

/** The key of a message with an id, in one of its versions. Each edit and each new reply makes the next, from 1. */
export const versionKey = (message: ChatMessage, version: number): string => `${keyOf(message)} ${version}`;

/** Whether a message has the text with which a run was started. */
export async function isInputOf(
  session: Session,
  agent: Runnable,
  message: ChatMessage,
  runId: string,
): Promise<boolean> {
  const header = await readHeader(session.store, runId);
  const text = inputText(header.input, header.kind);
  const start = text.lastIndexOf(CONTEXT_HEADING);
  return [message.context, start < 0 ? undefined : text.slice(start)].some((context) =>
    isSameInput(header, acceptInput(agent, inputOf(agent, { parts: message.parts, context }))),
  );
}

/** Where a message was stored if it has come before, or else the key to store it under. */
export async function findEarlier(session: Session, agent: Runnable, message: ChatMessage): Promise<Earlier | string> {
  const { threadId, messageId, retriedSince, position = 0, parts } = message;
  // A key is stored, and a hash of the text would give away what input guards remove. So the texts are compared instead.
  const isScreened = requireDefinition(agent).screen !== undefined;
  const [withText, withoutText] = [keyOf(message, parts), keyOf(message)];
  const prefix = isScreened ? withoutText : withText;
  // The same text without an id is a new message. Only a retry may match it later.
  const unique = `${prefix} ${randomUUID()} #${position}`;
  if (!messageId && retriedSince === undefined) return unique;

  async function isMessage(key: string | undefined, isSameText: () => boolean | Promise<boolean>): Promise<boolean> {
    if (!key || (key.includes("#") && !key.endsWith(`#${position}`))) return false;
    return key.startsWith(withText) || (key.startsWith(withoutText) && isSameText());
  }
  async function answerIn(runId: string): Promise<Earlier | undefined> {
    const stored = await readWithoutFiles(session, runId);
    for (const event of stored.toReversed()) {
      if (event.type !== "decided") continue;
      const { requestId, decision } = event;
      const isSameText = () =>
        stored.some(
          (asked) =>
            asked.type === "asked" &&
            asked.request.kind !== "signal" &&
            asked.request.id === requestId &&
            isSameAnswer(decision, answerTo(asked.request, textIn(parts))),
        );
      if (await isMessage(decision.key, isSameText)) return { runId, requestId };
    }
    return undefined;
  }

  const query = { agent: agent.name, threadId, newestFirst: true };
  if (!messageId) {
    const runs = await session.runs({ ...query, limit: RECENT.runs });
    for (const [index, { id, key }] of runs.entries()) {
      const answer = threadId !== undefined && index < RECENT.answered ? await answerIn(id) : undefined;
      const earlier = answer ?? ((await isMessage(key, () => isInputOf(session, agent, message, id))) && { runId: id });
      if (!earlier) continue;
      const nextRunAt = threadId === undefined ? undefined : runs[0]?.id === id ? undefined : runs[0]?.createdAt;
      return (await isAnswered(session, earlier, retriedSince ?? 0, nextRunAt)) ? unique : earlier;
    }
    return unique;
  }

  const runWith = async (key: string) => (await session.runs({ ...query, key, limit: 1 }))[0]?.id;
  // The keys of format version 1 hold a hash of the text.
  const started = await runWith(withText);
  if (started) return { runId: started };
  const recent =
    threadId === undefined ? [] : await session.runs({ threadId, newestFirst: true, limit: RECENT.answered });
  for (const { id } of recent) {
    const answer = await answerIn(id);
    if (answer) return answer;
  }
  // A client keeps a message's id when the user edits it.
  for (let version = 1; ; version++) {
    const key = versionKey(message, version);
    const runId = await runWith(key);
    if (!runId) return key;
    if (await isInputOf(session, agent, message, runId)) return { runId };
  }
}

/**
 * Whether the client is done with an earlier message, so that a retry with the same text belongs to another. That is
 * so if the reply was ready before the retry's first attempt could begin, or if the conversation went on after it.
 */
async function isAnswered(
  session: Session,
  { runId, requestId }: Earlier,
  since: number,
  nextRunAt: number | undefined,
): Promise<boolean> {
  const stored = await readWithoutFiles(session, runId);
  const from = stored.findIndex((event) => event.type === "decided" && event.requestId === requestId);
  const end = stored.findIndex((event, index) => index > from && (isStopped(event) || event.type === "backgrounded"));
  const repliedAt = stored[end]?.at;
  if (repliedAt === undefined) return false;
  if (repliedAt < since) return true;
  if (session.service.undelivered.has(runId)) return false;
  const hasLaterAnswer = stored
    .slice(end)
    .some((event) => event.type === "decided" && event.decision.key !== undefined);
  return hasLaterAnswer || (nextRunAt !== undefined && nextRunAt >= repliedAt);
}
