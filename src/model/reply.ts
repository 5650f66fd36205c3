import type { LanguageModelV3Content, LanguageModelV3FinishReason } from "@ai-sdk/provider";
import { isObject, type JsonObject, toBase64, toJson } from "../journal/json.ts";
import { clip } from "../journal/text.ts";
import { parseObject } from "./arguments.ts";
import type { FinishReason, ProviderOptions, ReplyPart } from "./messages.ts";

/** Providers' own reasons, where the common one says too little. */
const RAW_REASONS: Record<string, FinishReason> = {
  pause_turn: "pause",
  model_context_window_exceeded: "length",
  model_length: "length",
  refusal: "refusal",
  MALFORMED_FUNCTION_CALL: "rejected",
  UNEXPECTED_TOOL_CALL: "rejected",
};
const REASONS: Record<string, FinishReason> = {
  stop: "stop",
  "tool-calls": "tool-calls",
  length: "length",
  "content-filter": "refusal",
};

/** Why a reply ended, or nothing if it broke off. A stream must say that it is complete; a whole body is. */
export function finishOf(reason: LanguageModelV3FinishReason | undefined, streamed: boolean): FinishReason | undefined {
  if (!reason) return undefined;
  const { unified, raw } = reason;
  const known = RAW_REASONS[raw ?? ""] ?? REASONS[unified];
  if (known || unified !== "other") return known;
  const isCut = raw ? /interrupt|abort|error|cancel|insufficient/i.test(raw) : streamed;
  return isCut ? undefined : "stop";
}

/** A provider's content as parts that the journal can hold, in their order and with their opaque data. */
export async function partsOf(content: LanguageModelV3Content[], isCut: boolean): Promise<ReplyPart[]> {
  const parts: ReplyPart[] = [];
  for (const item of content) {
    const part = item.type === "tool-call" ? await callOf(item, isCut) : partOf(item);
    const providerOptions = item.providerMetadata && (toJson(item.providerMetadata) as ProviderOptions);
    const hasOptions = part?.type !== "source" && Object.values(providerOptions ?? {}).some(hasKeys);
    if (part) parts.push(hasOptions ? ({ ...part, providerOptions } as ReplyPart) : part);
  }
  return parts;
}

const hasKeys = (value: unknown) => isObject(value) && Object.keys(value).length > 0;

async function callOf(
  call: Extract<LanguageModelV3Content, { type: "tool-call" }>,
  isCut: boolean,
): Promise<ReplyPart> {
  const text = typeof call.input === "string" ? call.input : (JSON.stringify(call.input) ?? "");
  const input = await parseObject(text, !isCut);
  return {
    type: "tool-call",
    toolCallId: call.toolCallId ?? "",
    toolName: String(call.toolName ?? ""),
    input: input ?? {},
    ...(!input && { unparsed: clip(text, 4000) }),
    ...(call.providerExecuted && { providerExecuted: true }),
  };
}

function partOf(item: Exclude<LanguageModelV3Content, { type: "tool-call" }>): ReplyPart | undefined {
  switch (item.type) {
    case "text":
    case "reasoning":
      return { type: item.type, text: item.text };
    case "file":
      return { type: "file", mediaType: item.mediaType, data: dataOf(item.data) };
    case "source":
      return { type: "source", url: item.sourceType === "url" ? item.url : undefined, title: item.title };
    case "tool-result": {
      if (item.preliminary) return undefined;
      const output = { type: item.isError ? "error-json" : "json", value: toJson(item.result) ?? null } as const;
      return { type: "tool-result", toolCallId: item.toolCallId, toolName: item.toolName, output };
    }
    case "tool-approval-request":
      return undefined;
    default: {
      const { providerMetadata: _, ...part } = item as Record<string, unknown>;
      return { type: "foreign", part: toJson(part) as JsonObject };
    }
  }
}

/** Version 4 of the specification wraps a file's data in a tagged object. */
function dataOf(data: unknown): string {
  if (data instanceof Uint8Array) return toBase64(data);
  return isObject(data) && "type" in data ? dataOf(data.data ?? data.url) : String(data);
}
