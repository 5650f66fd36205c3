import { isDeepStrictEqual } from "node:util";
import type { LanguageModelV3Prompt } from "@ai-sdk/provider";
import type { Call } from "../types.ts";
import { outputText } from "./messages.ts";
import type { Tool } from "./request.ts";

/** Whether a call is worth making, given those that the same reply has made already. */
export type Review = (call: Call, siblings: Call[]) => boolean;

const IDENTIFIER = /(?:^|[_-])ids?$|[a-z](?:Id|ID)s?$/;

/** Catches the two mistakes that small models make most: saying a call again, and making up an id. */
export function reviewer(prompt: LanguageModelV3Prompt, tools: Tool[]): Review {
  const known = knownText(prompt, tools);
  const last = prompt.at(-1)?.role === "tool" ? prompt.findLast(({ role }) => role === "assistant") : undefined;
  const justMade = last?.role === "assistant" ? last.content.filter((part) => part.type === "tool-call") : [];
  return (call, siblings) => {
    const input: Record<string, unknown> = JSON.parse(call.input);
    const repeats =
      justMade.some((made) => made.toolName === call.name && isDeepStrictEqual(made.input, input)) ||
      siblings.some((made) => made.name === call.name && isDeepStrictEqual(JSON.parse(made.input), input));
    const ids = Object.entries(input).flatMap(([key, value]) => (IDENTIFIER.test(key) ? [value].flat() : []));
    return !repeats && ids.every((id) => !/\s/.test(String(id)) && mentions(known, String(id)));
  };
}

function knownText(prompt: LanguageModelV3Prompt, _tools: Tool[]): string {
  return prompt
    .flatMap(({ role, content }) =>
      role === "system"
        ? [content]
        : content.map((part) => (part.type === "text" ? part.text : part.type === "tool-result" && !part.output.type.startsWith("error") ? outputText(part.output) : "")),
    )
    .join("\n");
}

function mentions(text: string, value: string): boolean {
  const escaped = value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(`(?<![a-z\\d])${escaped}(?![a-z\\d])`, "i").test(text);
}
