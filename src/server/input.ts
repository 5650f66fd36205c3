import { requireDefinition } from "../agent/frame.ts";
import { isFilePart } from "../context/files.ts";
import type { Runnable } from "../index.ts";
import { StepwellError } from "../journal/errors.ts";
import { parseJson } from "../journal/json.ts";

const refuse = (message: string) => new StepwellError("invalid_input", message);

/** What a client may give an agent: the user's words and files. It cannot write history, or make anyone fetch an address. */
export function acceptInput(agent: Runnable, input: unknown): unknown {
  if (agent.takesText && typeof input === "string" && !input.trim())
    throw refuse("The input must be text, and not empty.");
  // A workflow with no schema may well hand its input to an agent as it is.
  const isLikeMessages =
    !agent.inputSchema &&
    Array.isArray(input) &&
    input.some((item) => Object(item).role !== undefined || isFilePart(Object(item)));
  if (typeof input === "string" || !(agent.takesText || isLikeMessages)) return input;
  if (!Array.isArray(input)) throw refuse(`${agent.name} takes text as its input, or a list of text and file parts.`);
  return input.map((given) => {
    const { role, type, text, data = given?.url, mediaType, filename } = Object(given);
    if (role !== undefined) throw refuse("The server keeps the history. Send only the new message, with the threadId.");
    if (type === "text" && typeof text === "string") return { type, text };
    if (type !== "file" || typeof data !== "string" || !/^(data:|[\w+/=\s-]*$)/.test(data))
      throw refuse('A part is { type: "text", text }, or { type: "file", data, mediaType } with base64 or a data URL.');
    return {
      type,
      data,
      mediaType: typeof mediaType === "string" ? mediaType : undefined,
      filename: typeof filename === "string" ? filename : undefined,
    };
  });
}

/** The text among some parts. */
export const textIn = (parts: readonly object[]): string => parts.flatMap((part) => Object(part).text ?? []).join("\n");

/** A chat's message as the input of any agent. One with a schema is given JSON, where the text is that. */
export function messageFor(agent: Runnable, parts: readonly object[]): unknown {
  const text = textIn(parts);
  if (agent.takesText) return parts.every((part) => "text" in part) ? text : parts;
  return requireDefinition(agent).input && /^\s*[[{]/.test(text) ? (parseJson(text) ?? text) : text;
}
