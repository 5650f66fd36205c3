// OpenAI's Responses API.
import { parseJson } from "../../../src/util/json.ts";
import { filesIn, isReasoningModel, messageAs, sharedProtocol, sharedRules, tooLong, toolsIn } from "./openai.ts";
import { deltasOf, message, type Rule, report, textOf } from "./protocol.ts";
import { newId } from "./serve.ts";
import { sign, verify } from "./signatures.ts";
import { cachedTokens, tokensIn } from "./tokens.ts";

const itemsOf = ({ input }) => (typeof input === "string" ? [{ role: "user", content: input }] : input);
const idsOf = (body, type) => itemsOf(body).flatMap((item) => (item.type === type ? [item.call_id] : []));

/** A function that does not say `strict` is made strict: its optional properties become required. */
function schemasOf({ tools = [], text: { format } = {} }) {
  const functions = tools.flatMap(({ type, name, parameters: schema, strict = "implied" }, index) =>
    type === "function" ? [{ kind: type, name, schema, strict, param: `tools[${index}].parameters` }] : [],
  );
  return format?.schema
    ? [...functions, { ...format, kind: "response_format", param: "text.format.schema" }]
    : functions;
}

const RULES: Rule[] = [
  ...sharedRules(schemasOf),
  {
    id: "openai-responses/output-limit",
    refuses: "`max_output_tokens` under 16",
    source: report("vectorize-io/hindsight/issues/58"),
    *check({ max_output_tokens: limit }) {
      const message = `Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but got ${limit} instead.`;
      if (limit < 16) yield { message, param: "max_output_tokens", code: "integer_below_min_value" };
    },
  },
  {
    id: "openai-responses/call-id",
    refuses: "A call's id of over 64 characters",
    source: report("decolua/9router/issues/393"),
    *check(body) {
      for (const [index, { call_id }] of itemsOf(body).entries())
        if (call_id?.length > 64) yield tooLong(`input[${index}].call_id`, call_id, 64);
    },
  },
  {
    id: "openai-responses/unanswered-call",
    refuses: "A call without a result",
    source: report("openai/codex/issues/620"),
    *check(body) {
      const answered = new Set(idsOf(body, "function_call_output"));
      for (const id of idsOf(body, "function_call"))
        if (!answered.has(id)) yield { message: `No tool output found for function call ${id}.`, param: "input" };
    },
  },
  {
    id: "openai-responses/orphan-result",
    refuses: "A result without a call",
    source: report("continuedev/continue/issues/10092"),
    *check(body) {
      const called = new Set(idsOf(body, "function_call"));
      for (const id of idsOf(body, "function_call_output"))
        if (!called.has(id))
          yield { message: `No tool call found for function call output with call_id ${id}.`, param: "input" };
    },
  },
  {
    id: "openai-responses/stored-item",
    refuses: "A reference to an item that was not stored, or such reasoning without its encrypted content",
    source: report("vercel/ai/issues/7543"),
    *check(body, _, { stored }) {
      for (const { type, id, encrypted_content } of itemsOf(body)) {
        const isReference = type === "item_reference" || (type === "reasoning" && !encrypted_content);
        const message = `Item with id '${id}' not found. Items are not persisted when \`store\` is set to false. Try again with \`store\` set to true, or remove this item from your input.`;
        if (isReference && !stored.has(id)) yield { status: 404, message, param: "input" };
      }
    },
  },
  {
    id: "openai-responses/encrypted-reasoning",
    refuses: "Encrypted reasoning that was changed, or is not OpenAI's",
    source: report("openai/codex/issues/8145"),
    *check(body) {
      for (const { encrypted_content: content } of itemsOf(body)) {
        if (!content || verify("openai", content)) continue;
        const message = `The encrypted content ${content.slice(0, 4)}...${content.slice(-4)} could not be verified.`;
        yield { message, code: "invalid_encrypted_content" };
      }
    },
  },
];

const filesOf = (content) =>
  filesIn(content, ({ image_url, file_data, file_url }) => image_url ?? file_data ?? file_url);

function readItem({ type, role, content, call_id: id, name, arguments: json, output }) {
  if (type === "function_call") return message("assistant", { calls: [{ id, name, input: parseJson(json) }] });
  if (type === "function_call_output")
    return message("user", { results: [{ id, text: textOf(output) }], files: filesOf(output) });
  if (!role) return [];
  return messageAs(role, { text: textOf(content), files: filesOf(content) });
}

function* itemEvents(item, output_index: number) {
  const at = { item_id: item.id, output_index };
  const empty = { reasoning: { summary: [] }, message: { content: [] }, function_call: { arguments: "" } }[item.type];
  yield { type: "response.output_item.added", output_index, item: { ...item, ...empty, status: "in_progress" } };
  for (const [summary_index, part] of (item.summary ?? []).entries()) {
    yield { type: "response.reasoning_summary_part.added", ...at, summary_index, part: { ...part, text: "" } };
    for (const delta of deltasOf(part.text))
      yield { type: "response.reasoning_summary_text.delta", ...at, summary_index, delta };
    yield { type: "response.reasoning_summary_part.done", ...at, summary_index, part };
  }
  for (const [content_index, part] of (item.content ?? []).entries()) {
    yield { type: "response.content_part.added", ...at, content_index, part: { ...part, text: "" } };
    for (const delta of deltasOf(part.text)) yield { type: "response.output_text.delta", ...at, content_index, delta };
    yield { type: "response.content_part.done", ...at, content_index, part };
  }
  for (const delta of deltasOf(item.arguments)) yield { type: "response.function_call_arguments.delta", ...at, delta };
  yield { type: "response.output_item.done", output_index, item };
}

/** The protocol, for `serve`. */
export const openaiResponses = {
  ...sharedProtocol,
  path: /\/v1\/responses$/,
  rules: RULES,

  read(body) {
    const { model, stream = false, instructions, tool_choice: choice = "auto" } = body;
    const system = instructions ? [message("system", { text: instructions })] : [];
    return {
      model,
      stream,
      messages: [...system, ...itemsOf(body).flatMap(readItem)],
      tools: toolsIn(schemasOf(body)),
      toolChoice: choice.name ? { name: choice.name } : choice,
      responseSchema: body.text?.format?.schema,
      maxOutputTokens: body.max_output_tokens,
    };
  },

  write({ reasoning, text, calls, finish, usage, outputTokens }, request, { cache, stored }) {
    const { model, body } = request;
    const output = [];
    if (reasoning || isReasoningModel(model)) {
      const id = newId("rs_");
      const summary = reasoning ? [{ type: "summary_text", text: reasoning }] : [];
      const isIncluded = body.include?.includes("reasoning.encrypted_content");
      output.push({ type: "reasoning", id, summary, encrypted_content: isIncluded ? sign("openai", { id }) : null });
    }
    if (text) {
      const content = [{ type: "output_text", text, annotations: [] }];
      output.push({ type: "message", id: newId("msg_"), role: "assistant", status: "completed", content });
    }
    for (const { id, name, json } of calls)
      output.push({ type: "function_call", id: newId("fc_"), call_id: id, name, arguments: json, status: "completed" });
    if (body.store !== false) for (const { id } of output) stored.add(id);
    const input_tokens = usage?.input ?? request.inputTokens;
    return {
      id: newId("resp_"),
      object: "response",
      created_at: 1,
      model,
      status: finish ? "incomplete" : "completed",
      incomplete_details: finish ? { reason: finish === "length" ? "max_output_tokens" : "content_filter" } : null,
      output,
      usage: {
        input_tokens,
        input_tokens_details: { cached_tokens: usage ? 0 : cachedTokens(request, cache) },
        output_tokens: outputTokens,
        output_tokens_details: { reasoning_tokens: usage ? 0 : tokensIn(reasoning) },
        total_tokens: input_tokens + outputTokens,
      },
    };
  },

  events: (response) =>
    [
      { type: "response.created", response: { ...response, status: "in_progress", output: [], usage: null } },
      ...response.output.flatMap((item, index) => [...itemEvents(item, index)]),
      { type: `response.${response.status}`, response },
    ].map((event, sequence_number) => ({ ...event, sequence_number })),
};
