import { isDeepStrictEqual } from "node:util";
import type { Call } from "../types.ts";
import { outcome, outputText } from "./messages.ts";
import type { Request } from "./request.ts";

/** The parts of the conversation that affect the next call. */
export interface History {
  /** Whether the model's last reply made calls, and none of them is pending in the background. */
  inToolLoop: boolean;
  /** The calls since the last answer whose results are still valid, because no write has followed them. */
  current: Call[];
  /** How many of the last replies in a row had a call that failed or found nothing. */
  failures: number;
  /** The text of the instructions and of the user's messages. */
  userText: string;
  /** The text of the successful tool results. */
  toolText: string;
}

/** Gathers a request's {@link History}. */
export function readHistory({ prompt, tools }: Request): History {
  const history: History = { inToolLoop: false, current: [], failures: 0, userText: "", toolText: "" };
  const readers = new Set(tools.filter(({ isReadOnly }) => isReadOnly).map(({ name }) => name));
  let last: Call[] = [];
  for (const { role, content } of prompt) {
    if (role === "system") history.userText += `${content}\n`;
    if (role === "user")
      history.userText += content.map((part) => (part.type === "text" ? `${part.text}\n` : "")).join("");
    if (role === "assistant") {
      last = content.flatMap((part) =>
        part.type === "tool-call" ? { name: part.toolName, input: JSON.stringify(part.input ?? {}) } : [],
      );
      history.inToolLoop = last.length > 0;
      history.current = history.inToolLoop ? [...history.current, ...last] : [];
      if (!history.inToolLoop) history.failures = 0;
    }
    if (role !== "tool") continue;
    let failed = false;
    for (const part of content) {
      if (part.type !== "tool-result") continue;
      const kind = outcome(part.output);
      failed ||= kind === "error" || kind === "nothing";
      if (kind === "pending") history.inToolLoop = false;
      // An error tends to quote the very value that was made up.
      if (kind === "result" || kind === "pending") history.toolText += `${outputText(part.output)}\n`;
      if (kind !== "error" && !readers.has(part.toolName)) history.current = last;
    }
    history.failures = failed ? history.failures + 1 : 0;
  }
  return history;
}

/** Whether `call` is among `made`. */
export function isRepeat(call: Call, made: Call[]): boolean {
  const input: unknown = JSON.parse(call.input);
  return made.some((other) => other.name === call.name && isDeepStrictEqual(JSON.parse(other.input), input));
}
