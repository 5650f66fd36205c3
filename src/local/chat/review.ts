import { isDeepStrictEqual } from "node:util";
import type { LanguageModelV3Prompt } from "@ai-sdk/provider";
import type { Call } from "../types.ts";
import { isError, outputText } from "./messages.ts";

/** What has happened so far, as far as it bears on the next call. */
export interface History {
  /** The calls of the model's last reply. */
  last: Call[];
  /** The calls since the model last answered. */
  all: Call[];
  /** Whether one of the last calls failed. */
  failed: boolean;
  /** What the instructions and the user have said. */
  said: string;
  /** What tools have returned. */
  found: string;
}

const ID_KEY = /(?:^|[_-])ids?$|[a-z](?:Id|ID)s?$/;
const EMAIL = /^[^\s@]+@[^\s@]+\.\w+$/;

/** Gathers a prompt's {@link History}. */
export function readHistory(prompt: LanguageModelV3Prompt): History {
  const history: History = { last: [], all: [], failed: false, said: "", found: "" };
  for (const { role, content } of prompt) {
    if (role === "system") history.said += `${content}\n`;
    if (role === "user") history.said += content.map((part) => (part.type === "text" ? `${part.text}\n` : "")).join("");
    if (role === "assistant") {
      history.last = content.flatMap((part) =>
        part.type === "tool-call" ? { name: part.toolName, input: JSON.stringify(part.input ?? {}) } : [],
      );
      history.all = history.last.length > 0 ? [...history.all, ...history.last] : [];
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

/** Whether a call holds an id or an email address that nobody has given, or a name where an id belongs. */
export function isUnfounded(call: Call, { said, found }: History): boolean {
  return Object.entries(JSON.parse(call.input) ?? {}).some(([key, values]) =>
    [values].flat().some((value) => {
      if (typeof value !== "string" && typeof value !== "number") return false;
      const text = String(value);
      if (!ID_KEY.test(key) && !EMAIL.test(text)) return false;
      const isName = /\s|^\p{Lu}\p{Ll}+$/u.test(text);
      return isName || !mentions(said + found, text);
    }),
  );
}

/** Whether a call has a text that comes from nowhere, and so probably stands for a result that is not in yet. */
export function runsAhead(call: Call, schema: unknown, { said, found }: History): boolean {
  const known = `${said}${found}${JSON.stringify(schema)}`;
  const values = Object.values(JSON.parse(call.input) ?? {}).flat();
  return values.some((value) => typeof value === "string" && !mentions(known, value));
}

function mentions(text: string, value: string): boolean {
  const escaped = value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(`(?<![a-z\\d])${escaped}(?![a-z\\d])`, "i").test(text);
}
