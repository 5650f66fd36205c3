import type { Outcome } from "../journal/events.ts";
import { asText, isObject, type Json, toJson } from "../journal/json.ts";
import type { FilePart, TextPart, ToolOutput } from "../model/messages.ts";
import type { Todo } from "./desk.ts";
import { isFileLike, isFilePart, toFilePart } from "./files.ts";
import { prompts } from "./prompts.ts";

/** The value of a call's step. */
export interface CallResult {
  output?: Json;
  /** What the model reads, if that is not simply the output. */
  shown?: ToolOutput;
  /** The call did not run: this is what an earlier call with the same `once` key gave. */
  repeat?: true;
  /** The tool has said so of this result. */
  untrusted?: true;
  /** What the agent wrote down with this call. */
  note?: { name: string; text: string; append?: boolean };
  todos?: Todo[];
}

/** Converts what a tool returned, once. A file, or a list with files in it, reaches the model as media. */
export async function toCallResult(output: unknown): Promise<CallResult> {
  // An MCP result repeats its content in structured form, where an image would be base64 text.
  const { content } = Object(output);
  const isMcp =
    isObject(output) && Array.isArray(content) && content.every((part) => part?.type === "text" || isFileLike(part));
  const items: unknown[] = isMcp ? content : Array.isArray(output) ? output : [output];
  if (!items.some(isFileLike)) return { output: toJson(output) };
  const value = await Promise.all(items.map((item) => (isFileLike(item) ? toFilePart(item) : toTextPart(item))));
  return { shown: { type: "content", value } };
}

/** Reads a tool result in the format of any AI SDK version. */
export async function toToolOutput(given: unknown): Promise<ToolOutput> {
  const { type, value, reason } = Object(given);
  if (type === "text" || type === "error-text") return { type, value: asText(toJson(value)) };
  if (type === "json" || type === "error-json") return { type, value: toJson(value) ?? null };
  if (type === "execution-denied") return { type: "error-text", value: prompts.denied(reason) };
  if (type !== "content" || !Array.isArray(value)) return plain(toJson(given));
  const parts = value.map((part): TextPart | Promise<FilePart> =>
    isFilePart(Object(part)) ? toFilePart(part) : toTextPart(part),
  );
  return { type, value: await Promise.all(parts) };
}

/** What a call gave, as code and people see it. */
export const givenBy = ({ output, shown }: CallResult = {}): Json | undefined =>
  output === undefined ? (shown?.value as Json | undefined) : output;

/** How a call ended, as the model reads it. */
export function outputOf({ value, error }: Outcome): ToolOutput {
  if (error) return { type: "error-text", value: error.unsure ? prompts.unsure(error.message) : error.message };
  const { output, shown = plain(output), repeat } = value as CallResult;
  if (!repeat) return shown;
  if (shown.type === "content")
    return { type: "content", value: [{ type: "text", text: prompts.repeat("") }, ...shown.value] };
  return { type: "text", value: prompts.repeat(asText(shown.value)) };
}

const plain = (output: Json | undefined): ToolOutput =>
  output === undefined || typeof output === "string"
    ? { type: "text", value: output ?? "" }
    : { type: "json", value: output };

function toTextPart(item: unknown): TextPart {
  return { type: "text", text: asText(toJson(isObject(item) && item.type === "text" ? item.text : item)) };
}
