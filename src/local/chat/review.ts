import { isDeepStrictEqual } from "node:util";
import type { LanguageModelV3Prompt } from "@ai-sdk/provider";
import type { Call } from "../types.ts";
import { isError, outputText } from "./messages.ts";
import type { Tool } from "./request.ts";

/** What has happened so far, as far as it bears on the next call. */
export interface History {
  /** The calls of the model's last reply. */
  last: Call[];
  /** The calls since the model last answered. */
  all: Call[];
  /** Whether the model has answered before. */
  answered: boolean;
  /** Whether one of the last calls failed. */
  failed: boolean;
  /** What the instructions and the user have said. */
  said: string;
  /** What tools have returned. */
  found: string;
}

const ID_KEY = /(?:^|[_-])ids?$|[a-z](?:Id|ID)s?$/;
const READING =
  /^(?:get|find|list|search|read|look|lookup|fetch|retrieve|query|show|view|describe|calculate|compute)s?$/i;
const EMAIL = /^[^\s@]+@[^\s@]+\.\w+$/;

/** Gathers a prompt's {@link History}. */
export function readHistory(prompt: LanguageModelV3Prompt): History {
  const history: History = { last: [], all: [], answered: false, failed: false, said: "", found: "" };
  for (const { role, content } of prompt) {
    if (role === "system") history.said += `${content}\n`;
    if (role === "user") history.said += content.map((part) => (part.type === "text" ? `${part.text}\n` : "")).join("");
    if (role === "assistant") {
      history.last = content.flatMap((part) =>
        part.type === "tool-call" ? { name: part.toolName, input: JSON.stringify(part.input ?? {}) } : [],
      );
      history.all = history.last.length > 0 ? [...history.all, ...history.last] : [];
      history.answered ||= history.last.length === 0;
      history.failed = false;
    }
    if (role === "tool") {
      for (const part of content) {
        if (part.type !== "tool-result") continue;
        // An error tends to quote the very value that was made up.
        if (isError(part.output)) history.failed = true;
        else history.found += `${outputText(part.output)}\n`;
      }
    }
  }
  return history;
}

/** Whether a call was made just now, or twice already. Once more after other calls is fine: they may have changed things. */
export function isRepeat(call: Call, { last, all }: History): boolean {
  const input: unknown = JSON.parse(call.input);
  const same = (made: Call) => made.name === call.name && isDeepStrictEqual(JSON.parse(made.input), input);
  return last.some(same) || all.filter(same).length > 1;
}

/** The first argument that is an id or an email address that nobody has given, or a name where an id belongs. */
export function suspectValue(call: Call, tool: Tool, history: History): { key: string; invented: boolean } | undefined {
  for (const [key, value] of argumentsOf(call)) {
    if (typeof value !== "string" && typeof value !== "number") continue;
    const text = String(value);
    if (!ID_KEY.test(key) && !EMAIL.test(text)) continue;
    const invented = !isKnown(text, tool, history);
    if (invented || /\s|^\p{Lu}\p{Ll}+$/u.test(text)) return { key, invented };
  }
  return undefined;
}

/** Whether a call has a text that comes from nowhere, and so probably stands for a result that is not in yet. */
export function runsAhead(call: Call, tool: Tool, history: History): boolean {
  return argumentsOf(call).some(([, value]) => typeof value === "string" && !isKnown(value, tool, history));
}

/** Whether a tool only reads, going by the first word of its name or its description. */
export function looksUp({ name, description = "" }: Tool): boolean {
  return [name, description].some((text) => READING.test(/[A-Za-z][a-z]*/.exec(text)?.[0] ?? ""));
}

/** A list counts as one argument for each of its items. Optional texts are often sent empty, which says nothing. */
function argumentsOf(call: Call): [string, unknown][] {
  return Object.entries(JSON.parse(call.input) ?? {})
    .flatMap(([key, values]) => [values].flat().map((value): [string, unknown] => [key, value]))
    .filter(([, value]) => value !== "");
}

/** A schema's choices and defaults count as given. The examples in its descriptions do not. */
function isKnown(value: string, { inputSchema }: Tool, { said, found }: History): boolean {
  const offered = JSON.stringify(inputSchema, (key, part) => (/^(description|examples)$/.test(key) ? undefined : part));
  return mentions(said + found, value) || offered.includes(JSON.stringify(value));
}

function mentions(text: string, value: string): boolean {
  const escaped = value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(`(?<![a-z\\d])${escaped}(?![a-z\\d])`, "i").test(text);
}
