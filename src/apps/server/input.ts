import { requireDefinition } from "../../core/call/definition.ts";
import { isFilePart } from "../../core/thread/files.ts";
import type { Runnable } from "../../index.ts";
import { StepwellError } from "../../util/errors.ts";
import { isObject, parseJson } from "../../util/json.ts";

const refuse = (message: string) => new StepwellError("invalid_input", message);

/**
 * Validates a client's input, which may hold only the user's text and files. A client cannot write history or pass a
 * URL to fetch.
 */
export function acceptInput(agent: Runnable, input: unknown): unknown {
  if (agent.takesText && typeof input === "string" && !input.trim())
    throw refuse("The input must be text, and not empty.");
  // A workflow with no schema may well hand its input to an agent as it is.
  const isLikeMessages =
    !agent.inputSchema &&
    Array.isArray(input) &&
    input.some((item) => isObject(item) && (item.role !== undefined || isFilePart(item)));
  if (typeof input === "string" || !(agent.takesText || isLikeMessages)) return input;
  if (!Array.isArray(input)) throw refuse(`${agent.name} takes text as its input, or a list of text and file parts.`);
  return input.map((given: unknown) => {
    const { role, type, text, url, data = url, mediaType, filename } = isObject(given) ? given : {};
    if (role !== undefined) throw refuse("The server keeps the history. Send only the new message, with the threadId.");
    if (type === "text" && typeof text === "string") return { type, text };
    if (type !== "file" || typeof data !== "string" || !/^(data:|[\w+/=\s-]*$)/.test(data))
      throw refuse(
        'A part must be { type: "text", text }, or { type: "file", data, mediaType } with base64 or a data URL.',
      );
    return {
      type,
      data,
      mediaType: typeof mediaType === "string" ? mediaType : undefined,
      filename: typeof filename === "string" ? filename : undefined,
    };
  });
}

/** Joins the text parts of a message. */
export const textIn = (parts: readonly object[]): string =>
  parts.flatMap((part) => ("text" in part ? (part.text ?? []) : [])).join("\n");

/** Converts a chat message to an agent's input. An agent with a schema gets JSON if the text parses as JSON. */
export function messageFor(agent: Runnable, parts: readonly object[]): unknown {
  const text = textIn(parts);
  if (agent.takesText) return parts.every((part) => "text" in part) ? text : parts;
  return requireDefinition(agent).input && /^\s*[[{]/.test(text) ? (parseJson(text) ?? text) : text;
}
