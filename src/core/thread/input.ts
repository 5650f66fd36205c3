import { StepwellError } from "../../util/errors.ts";
import type { Json, JsonObject } from "../../util/json.ts";
import { asText, isObject, toJson } from "../../util/json.ts";
import { asTextPart } from "../model/media-types.ts";
import type { FilePart, Message, ReplyPart, TextPart, ToolCallPart, ToolResultPart } from "../model/messages.ts";
import { userText } from "../model/messages.ts";
import { parseObject } from "../model/reply.ts";
import { isFilePart, toFilePart } from "./files.ts";
import { fromForeign, isHistoryItem } from "./foreign-messages.ts";
import { transcriptPrompts } from "./prompts.ts";
import { toToolOutput } from "./results.ts";

type Loose = Record<string, unknown>;

/** An AI SDK `ModelMessage`, a `UIMessage` as `useChat` keeps it, or an item of a history in OpenAI's, Anthropic's or Ollama's format. */
export type InputMessage =
  | { role: string; content: string | readonly object[] }
  | { role: string; parts: readonly object[] }
  | { role: string; content?: unknown; tool_calls?: readonly object[]; tool_call_id?: string; name?: string }
  | { type: string; call_id?: string | null; name?: string; arguments?: unknown; output?: unknown };

/** What an agent takes: text, the parts of one message (text, images and files), or whole messages. */
export type AgentInput =
  string | readonly (string | Blob | { type: string; [field: string]: unknown })[] | readonly InputMessage[];

/** An input as the journal keeps it: text stays text, and a list becomes our own messages. */
export async function importInput(input: unknown, newId: () => string): Promise<Json> {
  if (typeof input === "string" && input.trim()) return input.toWellFormed();
  if (!Array.isArray(input) || input.length === 0) {
    throw invalid(
      "An agent's input must be text, a list of parts or a list of messages, and must not be empty. For other input, give the agent an inputSchema.",
      input,
    );
  }
  const messages = input.some(isHistoryItem) ? input : [{ role: "user", content: input }];
  return toJson(await importMessages(messages, newId)) as Json;
}

/** The messages of an input that the journal keeps. */
export function messagesOf(input: Json | undefined): Message[] {
  if (Array.isArray(input)) return input as unknown as Message[];
  return input === undefined ? [] : [userText(asText(input))];
}

/** The texts of a message's text parts. */
export const textsOf = ({ content }: Message): string[] =>
  content.flatMap((part) => (part.type === "text" ? part.text : []));

/** A message with other texts in those parts. */
export function withTexts(message: Message, texts: readonly string[]): Message {
  const left = [...texts];
  const content = message.content.map((part) => (part.type === "text" ? { ...part, text: left.shift() ?? "" } : part));
  return { ...message, content } as Message;
}

/** What stands in for a message that is not allowed. */
export const withheldMessage = (): Message => userText(transcriptPrompts.withheld);

/** The parts of a reply that are only for display, or that only the provider that wrote them could read. */
const NOT_SENT_BACK =
  /^(step-start|source.*|data-.*|tool-approval-.*|tool-result|.*reasoning.*|custom|foreign|redacted_thinking|server_tool_use|.+_tool_result)$/;

/** Turns an app's messages into ours. Each call gets an id of its own and exactly one result, right after it. */
export async function importMessages(messages: readonly unknown[], newId: () => string): Promise<Message[]> {
  const imported: Message[] = [];
  /** The results that no message has filled in yet, by the app's call id. */
  const open = new Map<unknown, ToolResultPart[]>();
  const fill = async (part: Loose) => {
    const { toolCallId, toolName = "unknown" } = part;
    const waiting = open.get(toolCallId)?.shift();
    // Version 4 of the AI SDK marked an error beside the result.
    const failure = part.isError === true && part.output === undefined;
    const output = () =>
      toToolOutput(failure ? { type: "error-text", value: part.result } : (part.output ?? part.result));
    if (waiting) waiting.output = await output();
    if (open.has(toolCallId)) return;
    // An app that keeps only its last messages cuts off a call and keeps the result, which providers take only in a pair.
    const call = toCall({ toolCallId, toolName }, newId());
    const result = {
      type: "tool-result",
      toolCallId: call.toolCallId,
      toolName: call.toolName,
      output: await output(),
    } as const;
    imported.push({ role: "assistant", content: [call] }, { role: "tool", content: [result] });
  };

  for (const { role, content, providerOptions } of joinCalls(messages)) {
    if (role === "tool") for (const part of content) if (part.type === "tool-result") await fill(part);
    if (role === "user")
      imported.push({ role, content: await Promise.all(content.map(toUserPart)), providerOptions } as Message);
    if (role !== "assistant") continue;
    const parts: ReplyPart[] = [];
    const results: ToolResultPart[] = [];
    const batch = new Map<unknown, ToolResultPart[]>();
    for (const part of content) {
      if (part.type === "text" || part.type === "reasoning")
        parts.push({ type: part.type, text: String(part.text ?? "") });
      else if (isFilePart(part)) parts.push(await toFilePart(part));
      else if (part.type === "tool-call" && part.providerExecuted) batch.set(part.toolCallId, []);
      else if (part.type === "tool-call") {
        const call = toCall(part, newId());
        const { toolCallId, toolName } = call;
        const result: ToolResultPart = {
          type: "tool-result",
          toolCallId,
          toolName,
          output: { type: "error-text", value: transcriptPrompts.interrupted },
        };
        parts.push(call);
        results.push(result);
        batch.set(part.toolCallId, [...(batch.get(part.toolCallId) ?? []), result]);
      } else if (!NOT_SENT_BACK.test(String(part.type)))
        throw invalid(`An assistant message has a part of the unknown type "${part.type}", which would be lost.`, part);
    }
    // Apps reuse ids from turn to turn, so a result belongs to the latest call with its id.
    for (const [id, waiting] of batch) open.set(id, waiting);
    imported.push({ role, content: parts });
    if (results.length > 0) imported.push({ role: "tool", content: results });
  }
  return imported;
}

function toCall({ toolCallId, toolName, input, args }: Loose, id: string): ToolCallPart {
  const written = input ?? args;
  const given = typeof written === "string" ? parseObject(written) : toJson(written);
  return {
    type: "tool-call",
    toolCallId: `call_${id}`,
    providerCallId: String(toolCallId),
    toolName: String(toolName),
    input: isObject(given) ? (given as JsonObject) : {},
    ...(typeof written === "string" && !given && { unparsed: written }),
  };
}

async function toUserPart(part: Loose): Promise<TextPart | FilePart> {
  if (part instanceof Blob || isFilePart(part)) {
    const file = await toFilePart(part);
    // As text it is screened, measured and searched like the rest of the message.
    const text = asTextPart(file);
    return text ? { ...text, file: { mediaType: file.mediaType, filename: file.filename } } : file;
  }
  const { providerOptions, file } = part as Partial<TextPart>;
  if (part.type === "text" && typeof part.text === "string")
    return { type: "text", text: part.text, ...(providerOptions && { providerOptions }), ...(file && { file }) };
  throw invalid(
    'A part of a user message must be { type: "text", text }, { type: "image", image } or { type: "file", data, mediaType }.',
    part,
  );
}

interface ModelMessage {
  role: string;
  content: Loose[];
  providerOptions?: unknown;
}

/** OpenAI's Responses API lists a turn's text and each of its calls as items of their own. */
function joinCalls(items: readonly unknown[]): ModelMessage[] {
  const joined: ModelMessage[] = [];
  for (const [index, item] of items.entries()) {
    for (const message of fromForeign(item).flatMap((each) => toModelMessages(each, index))) {
      const last = joined.at(-1);
      const isBareCall = message.role === "assistant" && isObject(item) && item.role === undefined;
      if (isBareCall && last?.role === "assistant") last.content.push(...message.content);
      else joined.push(message);
    }
  }
  return joined;
}

function toModelMessages(message: unknown, index: number): ModelMessage[] {
  const { content, parts, providerOptions, ...rest } = (isObject(message) ? message : {}) as Loose;
  const role = String(rest.role);
  const given = Array.isArray(parts) ? parts : content;
  if (!["system", "user", "assistant", "tool"].includes(role) || (typeof given !== "string" && !Array.isArray(given))) {
    throw invalid(
      `Message ${index + 1} needs a role (user, assistant, tool or system) and content or parts, as in the AI SDK or the APIs of OpenAI and Anthropic.`,
      message,
    );
  }
  const list: Loose[] = [given]
    .flat()
    .map((part) => (typeof part === "string" ? { type: "text", text: part } : (part ?? {})));
  if (role === "tool" && list.some(({ type }) => !String(type).startsWith("tool-")))
    throw invalid(
      `Message ${index + 1} is from a tool, and needs a tool_call_id or parts of the type "tool-result".`,
      message,
    );
  if (!Array.isArray(parts)) return [{ role, content: list, providerOptions }];
  return role === "assistant"
    ? fromUiParts(list)
    : [{ role, content: list.filter((part) => !String(part.type).startsWith("data-")) }];
}

/** One UI message holds all the turns of a run, and each call holds its result. */
function fromUiParts(parts: Loose[]): ModelMessage[] {
  const turns: [reply: Loose[], results: Loose[]][] = [];
  for (const part of parts.map(fromInvocation)) {
    const { type, state, toolCallId, output, errorText, approval, providerExecuted } = part;
    const isCall = type === "dynamic-tool" || String(type).startsWith("tool-");
    const last = turns.at(-1);
    if (!last || type === "step-start" || (type === "text" && last[1].length > 0)) turns.push([[], []]);
    const [reply, results] = turns.at(-1) as (typeof turns)[number];
    if (!isCall) reply.push(part);
    else if (state !== "input-streaming") {
      reply.push({
        type: "tool-call",
        toolCallId,
        toolName: part.toolName ?? String(type).slice(5),
        input: part.input,
        providerExecuted,
      });
      const outputs: Record<string, object> = {
        "output-available": { type: typeof output === "string" ? "text" : "json", value: output },
        "output-error": { type: "error-text", value: errorText },
        "output-denied": { type: "execution-denied", reason: isObject(approval) ? approval.reason : undefined },
        "approval-requested": { type: "error-text", value: transcriptPrompts.notStarted },
      };
      if (Object.hasOwn(outputs, String(state)))
        results.push({ type: "tool-result", toolCallId, output: outputs[String(state)] });
    }
  }
  return turns
    .filter(([reply]) => reply.some((part) => part.type !== "step-start"))
    .flatMap(([reply, results]) => [
      { role: "assistant", content: reply },
      { role: "tool", content: results },
    ]);
}

/** Version 4 of the AI SDK wrapped a call, and had other names for its fields. */
function fromInvocation(part: Loose): Loose {
  if (!isObject(part.toolInvocation)) return part;
  const { state, args, result, ...call } = part.toolInvocation;
  const states: Loose = { result: "output-available", "partial-call": "input-streaming" };
  return { ...call, type: "dynamic-tool", state: states[String(state)], input: args, output: result };
}

const invalid = (message: string, value: unknown) => new StepwellError("invalid_input", message, { value });
