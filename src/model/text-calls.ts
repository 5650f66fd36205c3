import { isObject, type Json, type JsonObject, parseJson } from "../journal/json.ts";
import { unfence } from "./arguments.ts";
import type { ToolCallPart } from "./messages.ts";

const OPEN = "<tool_call>";
const CLOSE = "</tool_call>";
const TAG_OR_STRING = /<tool_call>|"[^"\\]*(?:\\.[^"\\]*)*"?/gs;

/**
 * The calls that a reply consists of, where a model wrote them as JSON or in `<tool_call>` tags. A call with
 * any prose around it may be an example, and one to a tool that was not offered is only text.
 */
export function callsInText(text: string, offered: readonly string[]): ToolCallPart[] {
  const body = unfence(text).replace(/^(\[TOOL_CALLS\]|<\|python_tag\|>)\s*/, "");
  if (!/^[<[{]/.test(body)) return [];
  const calls = (body.startsWith(OPEN) ? untag(body) : [parseJson(body)].flat()).map(toCall);
  return calls.every((call): call is ToolCallPart => call !== undefined && offered.includes(call.toolName))
    ? calls
    : [];
}

function untag(body: string): (Json | undefined)[] {
  // A tag inside a string is part of an argument.
  const tags = [...body.matchAll(TAG_OR_STRING)].filter(([found]) => found === OPEN);
  const blocks = tags.map(({ index }, position) => body.slice(index + OPEN.length, tags[position + 1]?.index));
  return blocks.map((block) =>
    parseJson(block.trimEnd().endsWith(CLOSE) ? block.trimEnd().slice(0, -CLOSE.length) : block),
  );
}

function toCall(value: Json | undefined): ToolCallPart | undefined {
  if (!isObject(value)) return undefined;
  const call = (isObject(value.function) ? value.function : value) as JsonObject;
  const given = call.arguments ?? call.parameters;
  const input = typeof given === "string" ? parseJson(given) : given;
  if (typeof call.name !== "string" || !isObject(input)) return undefined;
  return { type: "tool-call", toolCallId: "", toolName: call.name, input: input as JsonObject };
}
