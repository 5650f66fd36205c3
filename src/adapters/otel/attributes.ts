import type { Attributes } from "@opentelemetry/api";
import type { Usage } from "../../core/journal/usage.ts";
import type { Message, ReplyPart } from "../../core/model/messages.ts";
import type { Span } from "../../core/thread/spans.ts";
import type { SentRequest } from "../../core/thread/values.ts";
import { asText } from "../../util/json.ts";
import { clip } from "../../util/text.ts";
import { loggedToolName } from "./logs.ts";

const PROVIDERS = new Map(
  Object.entries({
    google: "gcp.gemini",
    mistral: "mistral_ai",
    xai: "x_ai",
    azure: "azure.ai.openai",
    "amazon-bedrock": "aws.bedrock",
  }),
);
/** How much content a span carries. */
export const MAX_CONTENT = { characters: 16_000, messages: 20 };

/** The name and the attributes of a span, by the GenAI conventions where they have one for it. */
export function describe(span: Span, kind = span.kind): { name: string; attributes: Attributes } {
  const operation = (what: string, subject: string, attributes: Attributes) => ({
    name: `${what} ${subject}`.trim(),
    attributes: { "gen_ai.operation.name": what, ...attributes },
  });
  if (span.model !== undefined || kind === "model") {
    const [, provider = "", rest = "", id = span.model ?? ""] = /^([^/.]+)([^/]*)\/(.*)$/.exec(span.model ?? "") ?? [];
    return operation("chat", id, {
      "gen_ai.provider.name": /vertex/.test(provider + rest)
        ? "gcp.vertex_ai"
        : (PROVIDERS.get(provider) ?? (provider || "stepwell")),
      "gen_ai.request.model": id,
      "gen_ai.response.finish_reasons": span.finishReason && [span.finishReason.replace("tool-calls", "tool_call")],
      ...usageOf(span.usage),
    });
  }
  if (kind === "call") {
    const tool = loggedToolName(span.name, span.error);
    return operation("execute_tool", tool, {
      "gen_ai.tool.name": tool,
      "gen_ai.tool.call.id": span.toolCallId,
      "gen_ai.tool.type": "function",
    });
  }
  const { name = span.name } = span.child ?? {};
  if (kind === "agent") return operation("invoke_agent", name, { "gen_ai.agent.name": name });
  if (kind === "workflow") return operation("invoke_workflow", name, { "gen_ai.workflow.name": name });
  // A question and a step's key can both be a user's words.
  return { name: kind, attributes: {} };
}

const usageOf = (usage: Usage | undefined): Attributes =>
  !usage || usage.unreported
    ? {}
    : {
        "gen_ai.usage.input_tokens": usage.inputTokens,
        "gen_ai.usage.output_tokens": usage.outputTokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cacheReadTokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cacheWriteTokens,
        "stepwell.cost.usd": usage.usd ?? undefined,
      };

/** What was said and done in a span. */
export function contentOf(
  { kind, path, input, output, finishReason }: Span,
  request: SentRequest | undefined,
): Attributes {
  const short = (value: unknown) => (value === undefined ? undefined : clip(asText(value), MAX_CONTENT.characters));
  const text = (value: unknown) => [{ type: "text", content: short(value) ?? "" }];
  if (kind === "call") return { "gen_ai.tool.call.arguments": short(input), "gen_ai.tool.call.result": short(output) };
  if (kind !== "model" && kind !== "agent" && kind !== "workflow")
    return { "stepwell.path": path, "stepwell.input": short(input), "stepwell.output": short(output) };
  const partOf = (part: ReplyPart) => {
    if (part.type === "tool-call")
      return { type: "tool_call", id: part.toolCallId, name: part.toolName, arguments: short(part.input) };
    if (part.type === "tool-result")
      return { type: "tool_call_response", id: part.toolCallId, response: short(part.output.value) };
    return part.type === "text" ? text(part.text) : [];
  };
  const messageOf = ({ role, content }: Message) => ({ role, parts: content.flatMap<object>(partOf) });
  const given =
    request?.messages.map(messageOf) ?? (input === undefined ? undefined : [{ role: "user", parts: text(input) }]);
  return {
    "gen_ai.system_instructions": request?.instructions ? JSON.stringify(text(request.instructions)) : undefined,
    "gen_ai.input.messages": JSON.stringify(given),
    "gen_ai.output.messages": JSON.stringify([
      { role: "assistant", parts: text(output), finish_reason: finishReason ?? "stop" },
    ]),
  };
}
