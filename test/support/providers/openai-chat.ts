// OpenAI's Chat Completions API, whose format Ollama shares.
import { parseJson } from "../../../src/util/json.ts";
import { filesIn, isReasoningModel, messageAs, sharedProtocol, sharedRules, tooLong, toolsIn } from "./openai.ts";
import { deltasOf, message, type Rule, report, textOf } from "./protocol.ts";
import { newId } from "./serve.ts";
import { cachedTokens } from "./tokens.ts";

function schemasOf({ tools = [], response_format }) {
  const functions = tools.map(({ function: { name, parameters: schema, strict } }, index) => {
    return { kind: "function", name, schema, strict, param: `tools[${index}].function.parameters` };
  });
  const format = response_format?.json_schema;
  return format ? [...functions, { ...format, kind: "response_format", param: "response_format.schema" }] : functions;
}

const RULES: Rule[] = [
  ...sharedRules(schemasOf),
  {
    id: "openai-chat/object-properties",
    refuses: "A function's schema without `properties`",
    source: report("github/github-mcp-server/issues/1548"),
    *check(body) {
      for (const { kind, name, schema, param } of schemasOf(body)) {
        const message = `Invalid schema for function '${name}': In context=(), object schema missing properties.`;
        if (kind === "function" && schema && !schema.properties)
          yield { message, param, code: "invalid_function_parameters" };
      }
    },
  },
  {
    id: "openai-chat/max-tokens",
    refuses: "`max_tokens` in place of `max_completion_tokens`, for a reasoning model",
    source: report("koosoli/ESPHomeDesigner/issues/379"),
    *check({ model, max_tokens }) {
      const message =
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
      if (max_tokens && isReasoningModel(model)) yield { message, param: "max_tokens", code: "unsupported_parameter" };
    },
  },
  {
    id: "openai-chat/output-limit",
    refuses: "An output limit over the model's",
    source: report("tailcallhq/forgecode/issues/1185"),
    *check(_, { maxOutputTokens: asked, limits }) {
      const message = `max_tokens is too large: ${asked}. This model supports at most ${limits.output} completion tokens, whereas you provided ${asked}.`;
      if (asked > limits.output) yield { message, param: "max_tokens", code: "invalid_value" };
    },
  },
  {
    id: "openai-chat/call-id",
    refuses: "A call's id of over 40 characters. Newer models are reported to take 64",
    source: report("vercel/ai/issues/5171"),
    *check({ messages }) {
      for (const [at, { tool_calls = [] }] of messages.entries())
        for (const [index, { id }] of tool_calls.entries())
          if (id.length > 40) yield tooLong(`messages[${at}].tool_calls[${index}].id`, id, 40);
    },
  },
  {
    id: "openai-chat/unanswered-call",
    refuses: "A call whose result does not follow at once",
    source: report("BerriAI/litellm/issues/10083"),
    *check({ messages }) {
      for (const [at, { tool_calls = [] }] of messages.entries()) {
        const missing = new Set(tool_calls.map(({ id }) => id));
        for (let next = at + 1; messages[next]?.role === "tool"; next++) missing.delete(messages[next].tool_call_id);
        const message = `An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'. The following tool_call_ids did not have response messages: ${[...missing].join(", ")}`;
        if (missing.size > 0) yield { message, param: "messages" };
      }
    },
  },
  {
    id: "openai-chat/orphan-result",
    refuses: "A result that does not follow its call",
    source: report("simonw/llm/issues/937"),
    *check({ messages }) {
      let called = [];
      for (const [at, { role, tool_calls = [], tool_call_id }] of messages.entries()) {
        const message =
          "Invalid parameter: messages with role 'tool' must be a response to a preceeding message with 'tool_calls'.";
        if (role !== "tool") called = tool_calls.map(({ id }) => id);
        else if (!called.includes(tool_call_id)) yield { message, param: `messages.[${at}].role` };
      }
    },
  },
];

function readMessage({ role, content, tool_calls = [], tool_call_id }) {
  if (role === "tool") return message("user", { results: [{ id: tool_call_id, text: textOf(content) }] });
  return messageAs(role, {
    text: textOf(content),
    calls: tool_calls.map(({ id, function: call }) => ({ id, name: call.name, input: parseJson(call.arguments) })),
    files: filesIn(content, ({ image_url, file }) => image_url?.url ?? file?.file_data),
  });
}

/** The protocol, for `serve`. */
export const openaiChat = {
  ...sharedProtocol,
  path: /\/v1\/chat\/completions$/,
  rules: RULES,

  read(body) {
    const { model, stream = false, messages, tool_choice: choice = "auto" } = body;
    return {
      model,
      stream,
      messages: messages.map(readMessage),
      tools: toolsIn(schemasOf(body)),
      toolChoice: choice.function ?? choice,
      responseSchema: body.response_format?.json_schema?.schema,
      maxOutputTokens: body.max_completion_tokens ?? body.max_tokens,
    };
  },

  /** This API never shows the reasoning. */
  write({ text, calls, finish, usage, outputTokens }, request, { cache }) {
    const message = { role: "assistant", content: text || null };
    if (calls.length > 0)
      message.tool_calls = calls.map(({ id, name, json }) => {
        return { id, type: "function", function: { name, arguments: json } };
      });
    const reason = { length: "length", refusal: "content_filter" }[finish] ?? (calls.length ? "tool_calls" : "stop");
    const prompt_tokens = usage?.input ?? request.inputTokens;
    return {
      id: newId("chatcmpl-"),
      object: "chat.completion",
      created: 1,
      model: request.model,
      choices: [{ index: 0, message, finish_reason: reason }],
      usage: {
        prompt_tokens,
        completion_tokens: outputTokens,
        total_tokens: prompt_tokens + outputTokens,
        prompt_tokens_details: { cached_tokens: usage ? 0 : cachedTokens(request, cache) },
      },
    };
  },

  events(completion, request) {
    const { content, tool_calls = [] } = completion.choices[0].message;
    const deltas = [{ role: "assistant", content: "" }, ...deltasOf(content).map((content) => ({ content }))];
    for (const [index, call] of tool_calls.entries()) {
      deltas.push({ tool_calls: [{ index, ...call, function: { ...call.function, arguments: "" } }] });
      for (const piece of deltasOf(call.function.arguments))
        deltas.push({ tool_calls: [{ index, function: { arguments: piece } }] });
    }
    return chunksOf(completion, deltas, request);
  },
};

/** The chunks of a stream. Its usage comes only if the request asks for it. */
export function* chunksOf({ choices: [{ finish_reason }], usage, ...rest }, deltas, { body }) {
  const chunk = { ...rest, object: "chat.completion.chunk" };
  for (const delta of deltas) yield { ...chunk, choices: [{ index: 0, delta, finish_reason: null }] };
  yield { ...chunk, choices: [{ index: 0, delta: {}, finish_reason }] };
  if (body.stream_options?.include_usage) yield { ...chunk, choices: [], usage };
  yield "[DONE]";
}
