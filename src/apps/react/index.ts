// This runs in browsers, so of the rest of the package it imports only the client.

import { Chat, type UIMessage, type UseChatHelpers, useChat } from "@ai-sdk/react";
import { DefaultChatTransport, lastAssistantMessageIsCompleteWithToolCalls } from "ai";
import { useEffect, useMemo, useRef, useState } from "react";
import { isRefusal, throwIfFailed } from "../client/api-error.ts";
import { type ClientOptions, createClient, hasUnsentApproval } from "../client/index.ts";

type ChatInit<Message extends UIMessage> = ConstructorParameters<typeof Chat<Message>>[0];

/** The options of `useAgentChat()`. The callbacks are those of `useChat`. */
export interface AgentChatOptions<Message extends UIMessage = UIMessage>
  extends Omit<ClientOptions, "tenantId">,
    Pick<ChatInit<Message>, "onToolCall" | "onData" | "onFinish" | "onError"> {
  /** The thread to show. It need not exist yet. Thread ids are shared by all users, so make a new one random. */
  threadId: string;
  /** The agent that answers. Default: the server's first. */
  agent?: string;
}

/** What `useChat` returns. `stop()` also cancels the run, and `error` also reports a thread that cannot be read. */
export type AgentChat<Message extends UIMessage = UIMessage> = UseChatHelpers<Message> & {
  /** Whether the thread's history is still being loaded. */
  isLoading: boolean;
};

/**
 * The AI SDK's `useChat`, connected to a thread on a Stepwell server. It loads the history, resumes a reply that is being
 * written, and follows the thread, so that decisions, background results and other tabs' messages appear as they happen.
 */
export function useAgentChat<Message extends UIMessage = UIMessage>(
  options: AgentChatOptions<Message>,
): AgentChat<Message> {
  const { url, threadId, token } = options;
  // A new callback or `fetch` must not replace the chat, which would cut its reply short.
  const latest = useRef(options);
  useEffect(() => {
    latest.current = options;
  });
  const thread = useMemo(() => connect({ url, threadId, token }, () => latest.current), [url, threadId, token]);
  const [loaded, setLoaded] = useState<{ thread: unknown; error?: Error }>();
  const current = loaded?.thread === thread ? loaded : undefined;

  useEffect(() => {
    const leaving = new AbortController();
    void thread.follow(leaving.signal, (error) => {
      setLoaded({ thread, error });
      if (error) latest.current.onError?.(error);
    });
    return () => {
      leaving.abort();
      // This only closes the connection. The run continues on the server.
      void thread.chat.stop();
    };
  }, [thread]);

  const helpers = useChat({ chat: thread.chat, resume: current !== undefined && !current.error });
  return {
    ...helpers,
    isLoading: current === undefined,
    error: current?.error ?? helpers.error,
    sendMessage: thread.sendMessage,
    stop: thread.stop,
  };
}

/** How long to wait before asking again for a history that the server could not give, in milliseconds. */
const RETRY = 2000;

function connect<Message extends UIMessage>(
  { url, threadId, token }: Pick<AgentChatOptions, "url" | "threadId" | "token">,
  latest: () => AgentChatOptions<Message>,
) {
  const send: NonNullable<ClientOptions["fetch"]> = (address, init) => (latest().fetch ?? fetch)(address, init);
  const client = createClient({ url, token, fetch: send });
  const transport = new DefaultChatTransport({
    api: `${url.replace(/\/$/, "")}/v1/chat`,
    headers: token ? { authorization: `Bearer ${token}` } : undefined,
    fetch: (address, init = {}) => send(String(address), init).then(throwIfFailed),
    // The server has the history, and reads one message.
    prepareSendMessagesRequest({ id, trigger, messages, messageId }) {
      const message = messages.find((each) => each.id === messageId) ?? messages.at(-1);
      return { body: { agent: latest().agent, id, trigger, messageId, message } };
    },
    prepareReconnectToStreamRequest: ({ api, id }) => ({ api: `${api}/${encodeURIComponent(id)}/stream` }),
  });
  const chat = new Chat<Message>({
    id: threadId,
    transport,
    sendAutomaticallyWhen: (state) => lastAssistantMessageIsCompleteWithToolCalls(state) || hasUnsentApproval(state),
    onToolCall: (call) => latest().onToolCall?.(call),
    onData: (part) => latest().onData?.(part),
    onFinish: (end) => latest().onFinish?.(end),
    onError: (error) => latest().onError?.(error),
  });

  let onHistory!: () => void;
  const hasHistory = new Promise<void>((resolve) => (onHistory = resolve));

  /** Loads the history and then follows the thread. `report` is called once it is loaded, and with every error. */
  async function follow(signal: AbortSignal, report: (error?: Error) => void): Promise<void> {
    while (!signal.aborted) {
      try {
        const history = await client.chatHistory<Message>(threadId);
        if (signal.aborted) return;
        chat.messages = history;
        onHistory();
        report();
        return await client.followChat(chat, { signal });
      } catch (error) {
        if (signal.aborted) return;
        report(error as Error);
        if (isRefusal(error)) return onHistory();
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY));
    }
  }

  // The history replaces the chat's messages, so a message that is sent before it arrives has to wait.
  const sendMessage: typeof chat.sendMessage = (...args) => hasHistory.then(() => chat.sendMessage(...args));

  async function stop(): Promise<void> {
    await Promise.all([chat.stop(), client.stopChat(threadId)]);
  }

  return { chat, follow, sendMessage, stop };
}
