// The messages of one run. A chat's history and a thread's stream both get them here, in the AI SDK's form.

import type { EventOf, RunStatus } from "../../../core/journal/events.ts";
import type { Message } from "../../../core/model/messages.ts";
import { isUrl } from "../../../core/model/messages.ts";
import { messagesOf } from "../../../core/thread/input.ts";
import { asText } from "../../../util/json.ts";
import { type ChatEvent, callIdOf } from "./chat-events.ts";
import { CONTEXT_HEADING } from "./prompts.ts";

/** A part of a `UiMessage`. */
export type UiPart = { type: string } & Record<string, unknown>;

/** A message as `useChat` holds it. `createdAt` is its run's. */
export interface UiMessage {
  id: string;
  role: "user" | "assistant";
  metadata: {
    runId: string;
    createdAt: number;
    /** Set if it answers no message of the user's. */
    source?: "report" | "reminder" | "schedule" | "operator";
    /** Which operator has written it. End users are not told. */
    by?: string;
  };
  parts: UiPart[];
}

/** What a caller may read of a run. */
export interface RunRecord {
  id: string;
  header: EventOf<"run-created">;
  status: RunStatus;
  /** What a chat has shown of it. The last is `finish` if it has paused or ended. */
  events: readonly ChatEvent[];
  /** The latest progress of its calls that are running. */
  progress: readonly Extract<ChatEvent, { type: "progress" }>[];
  seesOperators: boolean;
  /** Removes from a given message what the caller may not see. */
  shown(message: Message): Message;
}

/** The id of the user's message that began a run. */
export const inputId = (runId: string): string => `${runId}-user`;

/** The id of a run's first reply, or of its reply to what the user wrote under a key. */
export const replyId = (runId: string, key?: string): string => (key === undefined ? runId : `${runId}-reply-${key}`);

/** The run that a message's id names. */
export const runIdOf = (messageId: string): string => messageId.replace(/-(user|reply|given)(-.*)?$/, "");

/** A run's messages: those of its input, its reply, and what the user wrote during it with the replies to that. */
export function messagesOfRun(record: RunRecord): UiMessage[] {
  const { id: runId, header, seesOperators } = record;
  const source = sourceOf(header);
  const metadata = { runId, createdAt: header.at, source, by: seesOperators ? header.operator?.by : undefined };
  return [...(source ? [] : inputMessages(record)), ...replyMessages(record)]
    .map((message) => ({ ...message, metadata, parts: withoutEmptySteps(message.parts) }))
    .filter(({ parts }) => parts.length > 0);
}

function sourceOf({ kind, reportFor, schedule }: RunRecord["header"]): UiMessage["metadata"]["source"] {
  if (kind === "operator") return kind;
  if (reportFor) return "report";
  return schedule && (schedule.setBy ? "reminder" : "schedule");
}

type Bare = Omit<UiMessage, "metadata">;

const textPart = (text: string, state?: string): UiPart => ({ type: "text", text, state });

const withoutEmptySteps = (parts: UiPart[]) =>
  parts.filter(({ type }, index) => type !== "step-start" || (index > 0 && (parts[index + 1]?.type ?? type) !== type));

/** The context that an AG-UI client adds is not the user's own words. */
export function withoutContext(text: string): string {
  const start = text.lastIndexOf(CONTEXT_HEADING);
  return start < 0 ? text : text.slice(0, start).replace(/\n$/, "");
}

/** Seeded messages are a run's input too. A result is shown in the part of its call. */
function inputMessages({ id, header: { input, kind }, shown }: RunRecord): Bare[] {
  if (kind === "workflow")
    return input === undefined ? [] : [{ id: inputId(id), role: "user", parts: [textPart(asText(input))] }];
  const given = messagesOf(input).map(shown);
  const results = new Map(
    given.flatMap(({ content }) =>
      content.flatMap((part) => (part.type === "tool-result" ? [[part.toolCallId, part.output] as const] : [])),
    ),
  );
  return given.flatMap(({ role, content }, index) => {
    if (role !== "user" && role !== "assistant") return [];
    const parts = content.flatMap((part): UiPart | [] => {
      if (part.type === "text") {
        const text = role === "user" ? withoutContext(part.text) : part.text;
        return text ? textPart(text) : [];
      }
      if (part.type === "file") {
        const { mediaType, filename, data } = part;
        return { type: "file", mediaType, filename, url: isUrl(data) ? data : `data:${mediaType};base64,${data}` };
      }
      const result = part.type === "tool-call" && results.get(part.toolCallId);
      if (!result) return [];
      const error = result.type.startsWith("error-") ? { code: "", message: asText(result.value) } : undefined;
      return { ...callPart(part.toolCallId, part.toolName, part.input), ...outcomeOf(result.value, error) };
    });
    const isRequest = kind !== "seed" && role === "user" && index === given.length - 1;
    return { id: isRequest ? inputId(id) : `${id}-given-${index}`, role, parts };
  });
}

/** `providerExecuted` tells `useChat` that a call is not its to run. */
const callPart = (toolCallId: string, name: string, input: unknown, isOnClient?: boolean): UiPart => ({
  type: `tool-${name}`,
  toolCallId,
  state: "input-available",
  input,
  providerExecuted: true,
  toolMetadata: isOnClient ? ON_CLIENT : undefined,
});

/** The `toolMetadata` of a call that runs on the client. */
export const ON_CLIENT = { runsOn: "client" };

const outcomeOf = (output: unknown, error: { message: string } | undefined) =>
  error ? { state: "output-error", errorText: error.message } : { state: "output-available", output: output ?? null };

function replyMessages({ id, events, status, progress }: RunRecord): Bare[] {
  let reply: Bare = { id: replyId(id), role: "assistant", parts: [] };
  const messages = [reply];
  const calls = new Map<string, UiPart>();
  const add = (part: UiPart) => reply.parts[reply.parts.push(part) - 1] as UiPart;
  let open: UiPart | undefined;
  for (const event of events) {
    if (event.type !== "text" && event.type !== "output") open = undefined;
    if (event.type === "text") {
      open ??= add(textPart("", "done"));
      open.text += event.text;
    } else if (event.type === "step") add({ type: "step-start" });
    else if (event.type === "retry")
      reply.parts.length = reply.parts.findLastIndex(({ type }) => type === "step-start") + 1;
    else if (event.type === "call")
      calls.set(event.id, add(callPart(event.id, event.name, event.input, event.isOnClient)));
    else if (event.type === "result") Object.assign(calls.get(event.id) ?? {}, outcomeOf(event.output, event.error));
    else if (event.type === "output")
      (reply.parts.find(({ type }) => type === OUTPUT.type) ?? add({ ...OUTPUT })).data = event.value;
    else if (event.type === "input") {
      if (event.question) add(textPart(event.question, "done"));
      reply = { id: replyId(id, event.key), role: "assistant", parts: [] };
      messages.push({ id: `${inputId(id)}-${event.key}`, role: "user", parts: [textPart(event.text)] }, reply);
    } else if (event.type === "finish")
      for (const request of event.run.requests) {
        const [callId, { kind, tool = "", input }] = [callIdOf(request), request];
        if (kind === "approval")
          Object.assign(calls.get(callId) ?? {}, { state: "approval-requested", approval: { id: request.id } });
        if (kind === "client_tool")
          Object.assign(calls.get(callId) ?? add(callPart(callId, tool, input, true)), {
            input,
            providerExecuted: false,
          });
      }
  }
  if (open) open.state = "streaming";
  for (const { id, data } of progress) add({ type: PROGRESS, id, data });
  if (status === "queued" || status === "running" || status === "paused") return messages;
  // A call that never got its result is left out, and so is half an answer.
  const isKept = ({ type, state }: UiPart) =>
    state !== "input-available" && (type !== OUTPUT.type || status === "done");
  return messages.map((message) => ({ ...message, parts: message.parts.filter(isKept) }));
}

/** The type of the part that holds the latest progress of a call. Its id is the call's. */
export const PROGRESS = "data-progress";

/** The part that holds a typed answer, as its `data`. */
export const OUTPUT = { type: "data-output", id: "output" };
