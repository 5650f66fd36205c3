import { asText } from "../../../util/json.ts";
import type { UiMessage, UiPart } from "./run-messages.ts";

/** A message as an AG-UI client holds it. */
export interface AgUiMessage {
  id: string;
  role: string;
  content?: string | object[];
  toolCalls?: { id: string; type: "function"; function: { name: string; arguments: string } }[];
  toolCallId?: string;
  error?: string;
  metadata?: object;
}

/** A message in AG-UI's form, where each step of a reply and each result is a message of its own. */
export function toAgUi({ id, role, metadata, parts }: UiMessage): AgUiMessage[] {
  if (role === "user") {
    const isText = parts.every(({ type }) => type === "text");
    return [{ id, role, metadata, content: isText ? textOf(parts) : parts.map(contentOf) }];
  }
  const steps: UiPart[][] = [[]];
  for (const part of parts)
    if (part.type === "step-start") steps.push([]);
    else steps.at(-1)?.push(part);
  const messages = steps.flatMap((step) => stepMessages(step, metadata));
  // The first keeps the message's id, which is what the next page is asked for by.
  return messages.map((message, index) => ({ ...message, id: index === 0 ? id : `${id}-given-${index}` }));
}

const textOf = (parts: readonly UiPart[]) =>
  parts.flatMap(({ type, text }) => (type === "text" ? [text] : [])).join("\n");

const hasResult = ({ state }: UiPart) => state === "output-available" || state === "output-error";

function stepMessages(parts: readonly UiPart[], metadata: object): Omit<AgUiMessage, "id">[] {
  // A client would run a frontend tool that still waits for its approval.
  const calls = parts.filter(
    (part) => part.type.startsWith("tool-") && (hasResult(part) || !part.toolMetadata || !part.providerExecuted),
  );
  const content = textOf(parts) || undefined;
  if (content === undefined && calls.length === 0) return [];
  const toolCalls = calls.map(({ type, toolCallId, input }) => ({
    id: String(toolCallId),
    type: "function" as const,
    function: { name: type.slice("tool-".length), arguments: JSON.stringify(input) },
  }));
  const results = calls.filter(hasResult).map(({ toolCallId, output, errorText }) => ({
    role: "tool",
    toolCallId: String(toolCallId),
    content: asText(errorText ?? output),
    error: errorText as string | undefined,
    metadata,
  }));
  return [{ role: "assistant", content, toolCalls: toolCalls[0] && toolCalls, metadata }, ...results];
}

function contentOf({ type, text, mediaType, url, filename }: UiPart): object {
  if (type === "text") return { type, text };
  const [mimeType, address] = [String(mediaType), String(url)];
  const source = address.startsWith("data:")
    ? { type: "data", value: address.slice(address.lastIndexOf(",") + 1), mimeType }
    : { type: "url", value: address, mimeType };
  return {
    type: /^(image|audio|video)\//.exec(mimeType)?.[1] ?? "document",
    source,
    metadata: filename && { filename },
  };
}
