// This runs in browsers too, so it imports only types from the rest of the package.

import { EventSourceParserStream } from "eventsource-parser/stream";
import type { RunStatus } from "../../core/journal/events.ts";
import type { InboxFilter } from "../../core/runtime/inbox.ts";
import type { Entry } from "../../features/memory/index.ts";
import type {
  ApprovalGrant,
  Decision,
  DecisionRecord,
  ForkOptions,
  ListedRun,
  Message,
  Request,
  Run,
  Schedule,
  ScheduleOptions,
  SignalOptions,
  SignalResult,
  Takeover,
} from "../../index.ts";
import type { ServerEvent } from "../server/events.ts";
import type { RunsDropped, RunUpdate } from "../server/protocols/history.ts";
import type { UiMessage } from "../server/protocols/run-messages.ts";
import type { RequestDetails } from "../server/request-details.ts";
import type { InboxItem } from "../server/requests.ts";
import type { AgentInfo } from "../server/routes/inspect.ts";
import type { RunItem } from "../server/session.ts";
import type { ThreadItem } from "../server/thread-list.ts";
import { isRefusal, throwIfFailed } from "./api-error.ts";
import { ChatSync, type FollowedChat } from "./follow-chat.ts";

export { ApiError } from "./api-error.ts";
export { hasUnsentApproval } from "./follow-chat.ts";
export type { AgentInfo, FollowedChat, InboxItem, ServerEvent, ThreadItem };

/** An event of a thread's stream that belongs to no run: the first of each connection, and the last of all. */
type ThreadEvent = { type: "connected" | "deleted" };

/** The options of `createClient()`. */
export interface ClientOptions {
  /** The URL where the server is mounted, without `/v1`. In a browser it may be a path. */
  url: string;
  token?: string;
  /** For an admin of every tenant, such as the holder of the token: the tenant in which to act. */
  tenantId?: string;
  /** Called for every request, so it can add headers of your own. */
  fetch?(url: string, init: RequestInit): Promise<Response>;
}

/** A `tenantId` is for an admin of every tenant. */
type Page = { tenantId?: string; limit?: number; after?: string };
type InboxQuery = Pick<InboxFilter, "tenantId" | "search" | "kind" | "agent" | "newestFirst">;
type ListQuery = Page & { agent?: string; userId?: string; origin?: "live" | "fork" | "eval"; search?: string };
type RequestOptions = { query?: object; body?: unknown; signal?: AbortSignal };
type FollowOptions = { last?: number; signal?: AbortSignal };
type WaitOptions = { wait?: boolean; signal?: AbortSignal };

/** The delays before each reconnection, in milliseconds. The list restarts once a stream delivers anything. */
const RECONNECT_DELAYS = [100, 500, 1000, 2000, 5000, 5000, 10_000, 10_000, 30_000];

/** Resolves after some milliseconds, or when the signal aborts. */
function pause(ms: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal?.addEventListener("abort", end);
  });
}

/** The return type of `createClient()`. */
export type Client = ReturnType<typeof createClient>;

/** A typed client of a Stepwell server, for browsers and Node. */
export function createClient({ url, token, tenantId, fetch: send = (url, init) => fetch(url, init) }: ClientOptions) {
  const part = encodeURIComponent;

  async function call(
    method: string,
    path: string,
    { query = {}, body, signal }: RequestOptions = {},
  ): Promise<Response> {
    const given = Object.entries({ ...query, tenantId: (query as Page).tenantId ?? tenantId }).flatMap(
      ([name, value]) => (value === undefined || value === "" ? [] : `${name}=${part(value)}`),
    );
    const headers = {
      ...(token && { authorization: `Bearer ${token}` }),
      ...(body !== undefined && { "content-type": "application/json" }),
    };
    const response = await send(
      `${url.replace(/\/$/, "")}/v1/${path}${given.length > 0 ? "?" : ""}${given.join("&")}`,
      { method, headers, body: JSON.stringify(body), signal },
    );
    return throwIfFailed(response);
  }
  const request = async <T>(method: string, path: string, options?: RequestOptions) =>
    (await (await call(method, path, options)).json()) as T;

  /** Resolves to the thread's takeover after the action. */
  const operate = async (method: string, threadId: string, action: string, body?: object) =>
    (await request<{ takeover: Takeover | null }>(method, `threads/${part(threadId)}/${action}`, { body })).takeover ??
    undefined;

  /** A stream's events. It reconnects after a broken connection, with no gap and no repeat, and never gives up if `isEndless`. */
  async function* stream<Event>(
    path: string,
    { signal, ...query }: { after?: string; signal?: AbortSignal },
    isEndless = false,
  ): AsyncGenerator<Event & { id: string | undefined }> {
    for (let { after } = query, failures = 0; ; ) {
      let hasEnded = false;
      // A stream that a proxy has cut looks like one that has ended, so the server says which it is.
      const onComment = (comment: string) => {
        hasEnded ||= comment === "end";
        if (comment === "beat") failures = 0;
      };
      try {
        const { body } = await call("GET", path, { query: { ...query, after }, signal });
        const reader = body
          ?.pipeThrough(new TextDecoderStream())
          .pipeThrough(new EventSourceParserStream({ onComment }))
          .getReader();
        if (!reader) return;
        try {
          for (let next = await reader.read(); !next.done; next = await reader.read()) {
            [after, failures] = [next.value.id ?? after, 0];
            yield { ...JSON.parse(next.value.data), id: after };
          }
        } finally {
          reader.cancel().catch(() => {});
        }
        if (hasEnded || after === "deleted") return;
        throw new Error("The stream ended unexpectedly.");
      } catch (error) {
        if (isRefusal(error) || signal?.aborted || (failures >= RECONNECT_DELAYS.length && !isEndless)) throw error;
      }
      await pause(RECONNECT_DELAYS[failures++] ?? 30_000, signal);
    }
  }

  /**
   * Keeps the messages of an AI SDK `Chat` in step with its thread, beginning with the `last` 20 runs. It resolves when the
   * signal aborts or the thread is deleted, and rejects if the server refuses the caller.
   */
  async function followChat(chat: FollowedChat, options: FollowOptions = {}): Promise<void> {
    const sync = new ChatSync(chat);
    try {
      for await (const event of stream<RunUpdate | RunsDropped | ThreadEvent>(
        `chat/${part(chat.id)}/events`,
        options,
        true,
      ))
        if (event.type === "messages") sync.take(event);
        else if (event.type === "dropped") sync.drop(event.runIds);
    } catch (error) {
      if (!options.signal?.aborted) throw error;
    } finally {
      sync.stop();
    }
  }

  return {
    /** Starts a run. It resolves at once or, with `wait`, when the run has paused or ended. */
    run: <Output = unknown>(
      agent: string,
      input: unknown,
      {
        wait,
        signal,
        ...options
      }: WaitOptions & {
        threadId?: string;
        key?: string;
        ifBusy?: "queue" | "background" | "steer" | "supersede" | "reject";
        userId?: string;
        data?: unknown;
      } = {},
    ) => request<Run<Output>>("POST", "runs", { query: { wait }, body: { agent, input, ...options }, signal }),
    /** A run's events until it pauses or ends. The client reconnects after a broken connection, with no gap and no repeat. */
    events: (runId: string, options: { after?: string; throughPauses?: boolean; signal?: AbortSignal } = {}) =>
      stream<ServerEvent>(`runs/${part(runId)}/events`, options),
    /** The events of a thread's unfinished and future runs, and of its `last` ones, until the thread is deleted. */
    threadEvents: (threadId: string, options: FollowOptions & { after?: string } = {}) =>
      stream<ServerEvent | ThreadEvent>(`threads/${part(threadId)}/events`, options, true),
    followChat,
    /** A page of a thread's messages for `useChat`. `before` is the id of the first message of the previous page. */
    chatHistory: <Message = UiMessage>(threadId: string, query: { limit?: number; before?: string } = {}) =>
      request<Message[]>("GET", `chat/${part(threadId)}`, { query }),
    /** Cancels the newest reply of a thread that is queued or being written. */
    stopChat: (threadId: string) => request<{ stopped: boolean }>("POST", `chat/${part(threadId)}/stop`),
    get: <Output = unknown>(runId: string) => request<Run<Output>>("GET", `runs/${part(runId)}`),
    runs: (
      query: ListQuery & { threadId?: string; status?: RunStatus; displayStatus?: RunItem["displayStatus"] } = {},
    ) => request<(RunItem & { dropped?: true })[]>("GET", "runs", { query }),
    cancel: (runId: string) => request<Run>("POST", `runs/${part(runId)}/cancel`),
    resume: (runId: string, { wait, signal }: WaitOptions = {}) =>
      request<Run>("POST", `runs/${part(runId)}/resume`, { query: { wait }, signal }),
    fork: (
      runId: string,
      { wait, signal, ...body }: WaitOptions & Omit<ForkOptions, "agent" | "deps" | "model"> & { model?: string } = {},
    ) => request<Run>("POST", `runs/${part(runId)}/fork`, { query: { wait }, body, signal }),
    inbox: (query: Page & InboxQuery = {}) => request<InboxItem[]>("GET", "requests", { query }),
    /** How many requests the pages of `inbox()` hold. */
    inboxCount: async (query: InboxQuery = {}) =>
      (await request<{ count: number }>("GET", "requests/count", { query })).count,
    /** The status of a request, open or closed, and the outcome of its call. */
    requestState: (requestId: string) => request<RequestDetails>("GET", `requests/${part(requestId)}`),
    /** Decides a request, and so continues its run. */
    decide: (requestId: string, body: Decision) =>
      request<Request & { alreadyDecided?: string }>("POST", `requests/${part(requestId)}`, { body }),
    /** The approvals that were given with `always` in a thread, and have not been revoked. */
    grants: (threadId: string) => request<ApprovalGrant[]>("GET", `threads/${part(threadId)}/grants`),
    revokeGrant: (grantId: string) => request<{ revoked: boolean }>("DELETE", `requests/${part(grantId)}/grant`),
    /** A page of the audit trail, the oldest first unless `newestFirst`. For admins. */
    decisions: (query: Page & { since?: string | number; search?: string; newestFirst?: boolean } = {}) =>
      request<DecisionRecord[]>("GET", "decisions", { query }),
    /** Sends a signal, and so continues the run that waits for it. */
    signal: (name: string, payload?: unknown, options: Omit<SignalOptions, "tenantId"> = {}) =>
      request<SignalResult>("POST", "signals", { body: { name, payload, ...options } }),
    threads: (query: ListQuery = {}) => request<ThreadItem[]>("GET", "threads", { query }),
    thread: (threadId: string) =>
      request<{ id: string; runs: (ListedRun & { dropped?: true })[]; messages: Message[] }>(
        "GET",
        `threads/${part(threadId)}`,
      ),
    /** Removes a run and all later runs from a thread's conversation. */
    rewind: (threadId: string, body: { before: string; key?: string }) =>
      request<{ rewound: true }>("POST", `threads/${part(threadId)}/rewind`, { body }),
    /** The operator who has taken over a thread, if any. This method and the next three are for operators. */
    getTakeover: (threadId: string) => operate("GET", threadId, "takeover"),
    /** Takes a thread over. `by` is ignored if the caller has a `userId`. */
    takeOver: (threadId: string, options: { by?: string } = {}) => operate("POST", threadId, "takeover", options),
    /** Writes to a thread's user. */
    post: (threadId: string, text: string, options: { by?: string; key?: string } = {}) =>
      operate("POST", threadId, "messages", { text, ...options }),
    /** Lets the agent answer a thread again. */
    handBack: (threadId: string, options: { by?: string } = {}) => operate("POST", threadId, "hand-back", options),
    deleteThread: (threadId: string) => request<{ deleted: boolean }>("DELETE", `threads/${part(threadId)}`),
    /** Adds a schedule, or replaces the one with its `id`. For admins. */
    schedule: (agent: string, input: unknown, options: Omit<ScheduleOptions, "tenantId" | "launch">) =>
      request<Schedule>("POST", "schedules", { body: { agent, input, ...options } }),
    schedules: (query: Page & { agent?: string; threadId?: string; userId?: string; search?: string } = {}) =>
      request<Schedule[]>("GET", "schedules", { query }),
    unschedule: (id: string) => request<{ deleted: boolean }>("DELETE", `schedules/${part(id)}`),
    memory: (
      query: Page & { userId?: string; kind?: Entry["kind"]; pending?: boolean; words?: string; search?: string } = {},
    ) => request<Entry[]>("GET", "memory", { query }),
    forget: (id: string, owner: { tenantId?: string; userId?: string } = {}) =>
      request<{ deleted: boolean }>("DELETE", `memory/${part(id)}`, {
        query: { tenantId: owner.tenantId ?? tenantId, userId: owner.userId },
      }),
    agents: () => request<AgentInfo[]>("GET", "agents"),
    /** Any other route, by its path below `/v1/`. */
    request,
  };
}
