import type { RunUpdate } from "../server/protocols/history.ts";

/** What is needed of a message of `useChat`. */
interface ChatMessage {
  id: string;
  role: string;
  metadata?: unknown;
  parts: readonly { type: string }[];
}

/** What is needed of the AI SDK's `Chat`. */
export interface FollowedChat {
  readonly id: string;
  readonly status: string;
  messages: ChatMessage[];
  resumeStream?(): Promise<void>;
}

type Part = {
  type: string;
  text?: string;
  state?: string;
  toolCallId?: string;
  providerExecuted?: boolean;
  approval?: { id: string };
};

/** The server puts these into a message's metadata. Only a chat's own stream sets `seen` and `decided`. */
const about = (message: ChatMessage | undefined) =>
  (message?.metadata ?? {}) as { runId?: string; createdAt?: number; seen?: number; decided?: string[] };

const partsOf = (messages: readonly ChatMessage[]): Part[] => messages.flatMap(({ parts }) => parts);
const textOf = (message: ChatMessage) =>
  partsOf([message])
    .flatMap(({ text }) => text ?? [])
    .join("\n");
const isForClient = ({ state, providerExecuted }: Part) => state === "input-available" && providerExecuted === false;

/**
 * For `sendAutomaticallyWhen`: whether the user has answered an approval that the server has not been sent. The AI SDK's own
 * check looks only at the last step of the last message, which misses a call in the background.
 */
export const hasUnsentApproval = ({ messages }: { messages: readonly ChatMessage[] }): boolean =>
  messages.some((message) =>
    partsOf([message]).some(
      ({ state, approval }) => state === "approval-responded" && !about(message).decided?.includes(approval?.id ?? ""),
    ),
  );

/** A message of the user's that the chat has made, and that is not yet known to belong to a run. */
const isUnmatched = (message: ChatMessage | undefined) =>
  message?.role === "user" && about(message).runId === undefined;

/** How often to look whether a chat has finished its own request, in milliseconds. `Chat` has no public event for that. */
const POLL = 50;

/** Applies a thread's updates to a chat. They wait while the chat has a request of its own, which writes to the same list. */
export class ChatSync {
  readonly #chat: FollowedChat;
  /** The runs that can still change, with all their messages. */
  readonly #runs = new Map<string, RunUpdate>();
  readonly #pending = new Set<string>();
  /** The chat's own id of each message that it has sent, by the server's. */
  readonly #ownIds = new Map<string, string>();
  readonly #dropped = new Set<string | undefined>();
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(chat: FollowedChat) {
    this.#chat = chat;
  }

  take(update: RunUpdate): void {
    if (this.#dropped.has(update.runId)) return;
    const known = [...update.messages, ...(this.#runs.get(update.runId)?.messages ?? [])];
    const messages = update.ids.flatMap((id) => known.find((message) => message.id === id) ?? []);
    this.#runs.set(update.runId, { ...update, messages });
    this.#pending.add(update.runId);
    this.#flush();
  }

  /** Removes the messages of some runs for good. */
  drop(runIds: readonly string[]): void {
    for (const runId of runIds) {
      this.#dropped.add(runId);
      this.#runs.delete(runId);
      this.#pending.delete(runId);
    }
    this.#flush();
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  #flush(): void {
    const chat = this.#chat;
    this.stop();
    if (chat.status === "submitted" || chat.status === "streaming") {
      this.#timer = setTimeout(() => this.#flush(), POLL);
      return;
    }
    const before = chat.messages;
    let messages = this.#withoutDropped(before);
    for (const runId of this.#pending) {
      const update = this.#runs.get(runId) as RunUpdate;
      messages = this.#merge(messages, update);
      if (update.status === "done" || update.status === "cancelled") this.#runs.delete(runId);
    }
    this.#pending.clear();
    if (messages === before) return;
    chat.messages = messages;
    // Only a chat's own stream calls `onToolCall`. Other tabs that follow the thread must not run the tool too.
    const had = new Set(partsOf(before).flatMap((part) => (part.providerExecuted ? [] : [part.toolCallId])));
    const own = messages.filter((message) => about(message).seen !== undefined);
    if (partsOf(own).some((part) => isForClient(part) && !had.has(part.toolCallId))) void chat.resumeStream?.();
  }

  /** A message whose reply this chat has regenerated stays, and belongs to the new run from now on. */
  #withoutDropped(list: ChatMessage[]): ChatMessage[] {
    const isDropped = (message: ChatMessage | undefined) => this.#dropped.has(about(message).runId);
    if (!list.some(isDropped)) return list;
    return list.flatMap((message, index) => {
      if (!isDropped(message)) return message;
      const next = list[index + 1];
      const isSentAgain = message.role === "user" && !isDropped(next) && about(next).seen !== undefined;
      return isSentAgain ? { ...message, metadata: { ...about(message), runId: undefined } } : [];
    });
  }

  /** The list with one run's messages replaced. */
  #merge(list: ChatMessage[], { runId, createdAt, seen, status, messages }: RunUpdate): ChatMessage[] {
    // The chat's own stream may be ahead of this update, and then another is on its way.
    const isStale = list.some((each) => about(each).runId === runId && (about(each).seen ?? 0) > seen);
    if (isStale && status === "running") return list;
    const matched = new Set<ChatMessage | undefined>();
    const next = messages.map((message, index) => {
      const id = this.#ownIds.get(message.id) ?? message.id;
      const old = list.find((each) => each.id === id) ?? findSent(list, message, messages[index + 1], matched);
      matched.add(old);
      if (old && old.id !== message.id) this.#ownIds.set(message.id, old.id);
      const metadata = { ...about(old), ...message.metadata };
      if (old?.role === "user") return { ...old, metadata };
      return isStale && old ? old : { ...message, metadata, parts: withOwnParts(message.parts, old?.parts ?? []) };
    });
    const isOld = (message: ChatMessage) => matched.has(message) || about(message).runId === runId;
    let at = list.findIndex(isOld);
    if (at < 0) {
      at = list.findIndex((message) => (about(message).createdAt ?? 0) > createdAt);
      if (at < 0) at = list.length;
      // A message that the chat has sent stays with its reply.
      else if (isUnmatched(list[at - 1])) at--;
    }
    return [...list.slice(0, at), ...next, ...list.slice(at).filter((message) => !isOld(message))];
  }
}

/** The chat's own copy of a user's message: the one before its reply or, if no reply has begun, one with its text. */
function findSent(
  list: readonly ChatMessage[],
  message: ChatMessage,
  reply: ChatMessage | undefined,
  taken: ReadonlySet<ChatMessage | undefined>,
): ChatMessage | undefined {
  if (message.role !== "user") return undefined;
  const { runId } = about(message);
  const free = list.flatMap((each, index) =>
    isUnmatched(each) && !taken.has(each) ? [{ each, next: list[index + 1] }] : [],
  );
  const found =
    free.find(({ next }) => next !== undefined && (next.id === reply?.id || `${next.id}-user` === message.id)) ??
    free.find(({ each, next }) => (about(next).runId ?? runId) === runId && textOf(each) === textOf(message));
  return found?.each;
}

/** Keeps what only the chat has: reasoning, and an answer that the user has given and the server has yet to get. */
function withOwnParts(parts: readonly Part[], old: readonly Part[]): Part[] {
  const merged = parts.map((part) => {
    const own =
      part.toolCallId === undefined ? undefined : old.find(({ toolCallId }) => toolCallId === part.toolCallId);
    const isAnswered =
      (part.state === "approval-requested" && own?.state === "approval-responded") ||
      (isForClient(part) && own?.state?.startsWith("output-")) ||
      (part.state === "output-error" && own?.state === "output-denied");
    return own && isAnswered ? own : part;
  });
  return [...old.filter(({ type }) => type === "reasoning"), ...merged];
}
