import { asText, isSame } from "../journal/json.ts";
import { clip } from "../journal/text.ts";
import { portable } from "../model/encode.ts";
import type { FilePart, Message, TextPart, ToolOutput } from "../model/messages.ts";
import { prompts } from "./prompts.ts";

/** What is kept of each text that a model could not take. */
const KEPT = 2000;

/** A message as it is sent after a boundary: a signature only holds for the exact prompt before it. */
export function unsign(message: Message): Message {
  if (message.role !== "assistant") return message;
  const content = portable(message.content, true);
  return isSame(content, message.content) ? message : freeze({ ...message, content });
}

/** A message without the files and the long texts that a provider may have refused it for. */
export function shrink(message: Message): Message {
  if (message.role === "user") return freeze({ role: "user", content: message.content.map(shrinkPart) });
  if (message.role === "assistant") return message;
  return freeze({
    role: "tool",
    content: message.content.map((part) => ({ ...part, output: shrinkOutput(part.output) })),
  });
}

function shrinkOutput(output: ToolOutput): ToolOutput {
  if (output.type === "content") return { type: "content", value: output.value.map(shrinkPart) };
  return { type: output.type.startsWith("error") ? "error-text" : "text", value: shrinkText(asText(output.value)) };
}

const shrinkPart = (part: TextPart | FilePart): TextPart => ({
  type: "text",
  text: part.type === "file" ? prompts.fileLeftOut(part.mediaType) : shrinkText(part.text),
});

const shrinkText = (text: string) => (text.length > KEPT ? `${clip(text, KEPT)}\n${prompts.textLeftOut}` : text);

const freeze = (message: Message): Message => Object.freeze(message);
