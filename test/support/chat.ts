import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
} from "ai";
import { onTestFinished, vi } from "vitest";
import { createClient } from "../../src/apps/client/index.ts";

/** What `useChat` is, without React. `token` goes with every request. */
export function openChat(url, { messages = [], token = undefined, ...options } = {}) {
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => state.messages.splice(index, 1, structuredClone(message)),
    snapshot: structuredClone,
  };
  return new (class extends AbstractChat {})({
    id: "t",
    state,
    transport: new DefaultChatTransport({
      api: `${url}/v1/chat`,
      headers: token && { authorization: `Bearer ${token}` },
    }),
    sendAutomaticallyWhen: (chat) =>
      lastAssistantMessageIsCompleteWithToolCalls(chat) || lastAssistantMessageIsCompleteWithApprovalResponses(chat),
    ...options,
  });
}

/** A chat that follows its thread until the test ends. */
export function followedChat(url, options = {}) {
  const [chat, leaving] = [openChat(url, options), new AbortController()];
  const following = createClient({ url, token: options.token }).followChat(chat, { signal: leaving.signal });
  onTestFinished(() => {
    leaving.abort();
    return following;
  });
  return chat;
}

/** Messages as a user would read them, one line each. */
export const linesOf = (messages) =>
  messages.map(({ parts }) =>
    parts
      .flatMap(({ type, text, state }) =>
        type === "step-start" ? [] : (text ?? (state ? `[${type} ${state}]` : `[${type}]`)),
      )
      .join(" "),
  );

/** Waits until an assertion holds. */
export const eventually = (check) => vi.waitFor(check, { timeout: 10_000, interval: 10 });

/** Callers whose token is their name. "boss" is an admin who approves everything. */
export const byName = (request) => {
  const userId = request.headers.get("authorization")?.slice("Bearer ".length);
  return userId === "boss" ? { userId, admin: true, approves: "all" } : { userId, approves: "own" };
};
