import type { Json, JsonObject } from "../../util/json.ts";

/** Opaque data, such as a signature, by the name of the provider that reads it. */
export type ProviderOptions = Record<string, JsonObject>;

interface Opaque {
  providerOptions?: ProviderOptions;
}

/** Plain text. */
export interface TextPart extends Opaque {
  type: "text";
  text: string;
  /** Set if this is the text of a file. */
  file?: Pick<FilePart, "mediaType" | "filename">;
}

/** An image or any other file. `data` is base64 or a URL. */
export interface FilePart extends Opaque {
  type: "file";
  data: string;
  mediaType: string;
  filename?: string;
}

/** What a model thought before it answered. */
export interface ReasoningPart extends Opaque {
  type: "reasoning";
  text: string;
}

/** A model's request to run a tool. */
export interface ToolCallPart extends Opaque {
  type: "tool-call";
  /** Stepwell's own id, which is unique in the thread. */
  toolCallId: string;
  /** The provider's id, which may be missing, repeated or illegal elsewhere. */
  providerCallId?: string;
  toolName: string;
  input: JsonObject;
  /** What the model wrote, if that was not a JSON object. `input` is then empty. */
  unparsed?: string;
  /**
   * The model made this call through another tool, as `{ name, input }`, and must see it in that form in later prompts.
   */
  via?: string;
  /** The provider executed the call, so Stepwell does not. */
  providerExecuted?: boolean;
}

/** A tool's result as the model reads it. */
export type ToolOutput =
  | { type: "text" | "error-text"; value: string }
  | { type: "json" | "error-json"; value: Json }
  | { type: "content"; value: (TextPart | FilePart)[] };

/** The answer to one call. */
export interface ToolResultPart extends Opaque {
  type: "tool-result";
  toolCallId: string;
  toolName: string;
  output: ToolOutput;
}

/** A page or a document that a reply draws on. It is not sent back. */
export interface SourcePart {
  type: "source";
  url?: string;
  title?: string;
}

/** A part that only its provider understands, and that is sent back to the provider unchanged. */
export interface ForeignPart extends Opaque {
  type: "foreign";
  part: JsonObject;
}

/** One piece of a model's reply. More kinds may be added. */
export type ReplyPart = TextPart | FilePart | ReasoningPart | ToolCallPart | ToolResultPart | SourcePart | ForeignPart;

/** One message of a conversation, in no provider's format. */
export type Message = Opaque &
  (
    | { role: "user"; content: readonly (TextPart | FilePart)[] }
    // `origin` names the model that wrote it. No other model is sent its opaque data.
    | { role: "assistant"; content: readonly ReplyPart[]; origin?: string }
    | { role: "tool"; content: readonly ToolResultPart[] }
  );

/**
 * Why a reply ended. `"pause"` means that the provider wants the reply sent back to continue it; `"rejected"` is a tool
 * call that the provider itself refused.
 */
export type FinishReason = "stop" | "tool-calls" | "length" | "refusal" | "pause" | "rejected";

/** Why a turn went to the model that answered it. */
export interface Route {
  model: string;
  /** Such as `"planning"`, `"routine"`, `"recovery"`, `"escalated"` or `"fallback"`. */
  reason: string;
  /** Another model answered first, and its reply was not good enough. */
  escalated?: boolean;
}

/** What a model answered to one request. */
export interface Reply {
  content: ReplyPart[];
  finishReason: FinishReason;
  /** The model that wrote it. */
  origin?: string;
  /** What the provider said, for a `"rejected"` call. */
  problem?: string;
  /** Set by middleware that chose the model. It is counted in `run.routing`. */
  route?: Route;
}

/** The text of all text parts, joined. */
export function textOf(parts: readonly ReplyPart[]): string {
  let text = "";
  for (const part of parts) if (part.type === "text") text += part.text;
  return text;
}

/** The tool calls that Stepwell executes. The provider's own calls are left out. */
export const callsOf = (parts: readonly ReplyPart[]): ToolCallPart[] =>
  parts.filter((part): part is ToolCallPart => part.type === "tool-call" && !part.providerExecuted);

/** A user message of plain text. */
export const userText = (text: string): Message => ({ role: "user", content: [{ type: "text", text }] });

/** Whether a file's data is a URL. Base64 has no colon. */
export const isUrl = (data: string): boolean => /^[a-z][a-z0-9+.-]{0,30}:/i.test(data);

/** The files of a user's message, or of a tool message's results. */
export function filesOf({ role, content }: Message): FilePart[] {
  const files: FilePart[] = [];
  if (role === "assistant") return files;
  for (const part of content as readonly ReplyPart[]) {
    if (part.type === "file") files.push(part);
    else if (part.type === "tool-result" && part.output.type === "content")
      files.push(...part.output.value.filter((each) => each.type === "file"));
  }
  return files;
}

/** A message with each of those files changed. */
export function mapFiles(message: Message, change: (file: FilePart) => TextPart | FilePart): Message {
  const each = (parts: readonly (TextPart | FilePart)[]) =>
    parts.map((part) => (part.type === "file" ? change(part) : part));
  if (message.role === "assistant") return message;
  if (message.role === "user") return { ...message, content: each(message.content) };
  const content = message.content.map((result): ToolResultPart => {
    const { output } = result;
    return output.type === "content" ? { ...result, output: { ...output, value: each(output.value) } } : result;
  });
  return { ...message, content };
}
