import type { LanguageModelV3GenerateResult, LanguageModelV3StreamPart } from "@ai-sdk/provider";
import { CallFragments } from "./fragments.ts";
import type { ProviderOptions } from "./messages.ts";

/** A piece of a reply, as it arrives. */
export type Delta =
  | { type: "text-delta" | "reasoning-delta"; text: string }
  | { type: "tool-input-start"; id: string; toolName: string }
  | { type: "tool-input-delta"; id: string; delta: string };

/** What a request has yielded so far. It has a `finishReason` only if the reply arrived whole. */
export type Received = Pick<LanguageModelV3GenerateResult, "content"> & Partial<LanguageModelV3GenerateResult>;

interface Block {
  type: "text" | "reasoning";
  text: string;
  providerMetadata?: ProviderOptions;
}

/** Gathers a stream into what the same request would have given without streaming. `onOutput` hears each sign of life. */
export async function gather(
  stream: ReadableStream<LanguageModelV3StreamPart>,
  received: Received,
  signal: AbortSignal,
  onOutput: (delta?: Delta) => void,
): Promise<void> {
  const open = new Map<string, Block>();
  const extend = (type: Block["type"], part: { id: string; providerMetadata?: object }, text = ""): void => {
    let block = open.get(type + part.id);
    if (!block) {
      block = { type, text: "" };
      open.set(type + part.id, block);
      received.content.push(block);
    }
    block.text += text;
    // A signature comes late, and what a finished item says of itself overrides its opening.
    for (const [provider, data] of Object.entries(part.providerMetadata ?? {})) {
      block.providerMetadata = {
        ...block.providerMetadata,
        [provider]: { ...block.providerMetadata?.[provider], ...data },
      };
    }
    onOutput(text ? { type: `${type}-delta`, text } : undefined);
  };

  const fragments = new CallFragments();
  const reader = stream.getReader();
  const cancel = () => void reader.cancel().catch(() => {});
  signal.addEventListener("abort", cancel);
  try {
    for (let next = await reader.read(); !next.done && !signal.aborted; next = await reader.read()) {
      const part = next.value;
      switch (part.type) {
        case "text-start":
        case "reasoning-start":
          extend(part.type === "text-start" ? "text" : "reasoning", part);
          break;
        case "text-delta":
        case "reasoning-delta":
          extend(part.type === "text-delta" ? "text" : "reasoning", part, part.delta);
          break;
        case "text-end":
        case "reasoning-end": {
          const type = part.type === "text-end" ? "text" : "reasoning";
          extend(type, part);
          open.delete(type + part.id);
          break;
        }
        case "tool-input-start":
          onOutput({ type: part.type, id: part.id, toolName: part.toolName });
          break;
        case "tool-input-delta":
          onOutput({ type: part.type, id: part.id, delta: part.delta });
          break;
        case "stream-start":
          received.warnings = part.warnings;
          break;
        case "raw":
          if (fragments.add(part.rawValue)) onOutput();
          break;
        case "finish":
          received.content = fragments.mend(received.content);
          received.usage = part.usage;
          received.finishReason = part.finishReason;
          break;
        case "error":
          throw part.error;
        case "tool-input-end":
          onOutput();
          break;
        case "response-metadata":
          break;
        default:
          received.content.push(part);
          onOutput();
      }
    }
  } finally {
    signal.removeEventListener("abort", cancel);
    cancel();
  }
}
