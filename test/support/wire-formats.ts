/**
 * Reads the requests and replies of four APIs into one flat list of items, with no help from the product or from a
 * provider package. An item is a `user` or `text` message, a piece of `thinking`, a `call` or a `result`.
 */

const textIn = (content) => (typeof content === "string" ? content : (content ?? []).map(({ text }) => text).join(""));
const inputOf = (json) => JSON.parse(json || "{}");
const roleOf = (role) => ({ user: "user", assistant: "text", model: "text" })[role] ?? "system";

/** The events of a stream. */
export const eventsOf = (text) =>
  text.split(/\r?\n/).flatMap((line) => (line.startsWith("data: {") ? [JSON.parse(line.slice(6))] : []));

const anthropic = {
  history: ({ system, messages }) => [{ kind: "system", text: textIn(system) }, ...messages.flatMap(anthropic.items)],
  items: ({ role, content }) =>
    (typeof content === "string" ? [{ type: "text", text: content }] : content).map((block) => {
      const { type, id, name, input, signature } = block;
      if (type === "text") return { kind: roleOf(role), text: block.text };
      if (type === "thinking") return { kind: "thinking", text: block.thinking, signature };
      if (type === "tool_use") return { kind: "call", id, name, input };
      return type === "tool_result" ? { kind: "result", id: block.tool_use_id, text: textIn(block.content) } : block;
    }),
  reply: ({ content, usage }) => {
    const cached = (usage.cache_read_input_tokens ?? 0) + (usage.cache_creation_input_tokens ?? 0);
    return {
      items: anthropic.items({ role: "assistant", content }),
      usage: [usage.input_tokens + cached, usage.output_tokens, usage.cache_read_input_tokens],
    };
  },
  join(events) {
    const [content, usage] = [[], {}];
    for (const { index, content_block, delta = {}, ...event } of events) {
      Object.assign(usage, event.message?.usage, event.usage);
      if (content_block) content[index] = { ...content_block };
      for (const key of ["text", "thinking", "signature", "partial_json"])
        if (delta[key]) content[index][key] = (content[index][key] ?? "") + delta[key];
    }
    return { content: content.map((block) => ({ ...block, input: inputOf(block.partial_json) })), usage };
  },
};

const chat = {
  history: ({ messages }) => messages.flatMap(chat.items),
  items({ role, content, tool_call_id, tool_calls, reasoning_content, reasoning }) {
    if (role === "tool") return [{ kind: "result", id: tool_call_id, text: textIn(content) }];
    const calls = (tool_calls ?? []).map(({ id, function: { name, arguments: json }, extra_content }) => {
      return { kind: "call", id, name, input: inputOf(json), signature: extra_content?.google?.thought_signature };
    });
    const said = [
      { kind: "thinking", text: reasoning_content ?? reasoning },
      { kind: roleOf(role), text: textIn(content) },
    ];
    return [...said.filter(({ text }) => text), ...calls];
  },
  reply({ choices, usage }) {
    const cached = usage.prompt_tokens_details?.cached_tokens ?? usage.num_cached_tokens;
    return {
      items: chat.items(choices[0].message),
      usage: [usage.prompt_tokens, usage.total_tokens - usage.prompt_tokens, cached],
    };
  },
  join(events) {
    const message = { role: "assistant", content: "", reasoning: "", tool_calls: [] };
    for (const { delta } of events.flatMap(({ choices }) => choices)) {
      message.content += delta.content ?? "";
      message.reasoning += delta.reasoning_content ?? delta.reasoning ?? "";
      for (const { index, id, function: part } of delta.tool_calls ?? []) {
        message.tool_calls[index] ??= { id, function: { name: part.name, arguments: "" } };
        message.tool_calls[index].function.arguments += part.arguments ?? "";
      }
    }
    return { choices: [{ message }], usage: events.findLast(({ usage }) => usage).usage };
  },
};

const responses = {
  history: ({ instructions, input }) => [{ kind: "system", text: instructions }, ...input.map(responses.item)],
  item(item) {
    const { type, call_id: id, name } = item;
    if (type === "reasoning")
      return { kind: "thinking", text: textIn(item.summary), signature: item.encrypted_content };
    if (type === "function_call") return { kind: "call", id, name, input: inputOf(item.arguments) };
    if (type === "function_call_output") return { kind: "result", id, text: item.output };
    return item.role ? { kind: roleOf(item.role), text: textIn(item.content) } : item;
  },
  reply: ({ output, usage }) => ({
    items: output.map(responses.item),
    usage: [usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens],
  }),
  // An item's encrypted content differs from event to event, and that of the finished item is the one to send back.
  join: (events) => ({
    output: events.filter(({ type }) => type === "response.output_item.done").map(({ item }) => item),
    usage: events.at(-1).response.usage,
  }),
};

const gemini = {
  history: ({ systemInstruction, contents }) => [
    { kind: "system", text: textIn(systemInstruction?.parts) },
    ...contents.flatMap(gemini.items),
  ],
  items: ({ role, parts }) =>
    parts.map(({ text, thought, thoughtSignature: signature, functionCall: call, functionResponse: result }) => {
      if (call) return { kind: "call", id: call.id, name: call.name, input: call.args, signature };
      if (!result) return { kind: thought ? "thinking" : roleOf(role), text, signature };
      return { kind: "result", id: result.id, text: textIn(result.response.content ?? result.response.return_value) };
    }),
  reply: ({ candidates, usageMetadata: usage }) => ({
    items: gemini.items(candidates[0].content),
    usage: [usage.promptTokenCount, usage.totalTokenCount - usage.promptTokenCount, usage.cachedContentTokenCount],
  }),
  join(events) {
    const parts = [];
    for (const part of events.flatMap(({ candidates }) => candidates[0].content.parts)) {
      const last = parts.at(-1);
      if (last?.text && "text" in part && last.thought === part.thought)
        Object.assign(last, part, { text: last.text + part.text });
      else if (part.text !== "") parts.push({ ...part });
    }
    return { candidates: [{ content: { role: "model", parts } }], usageMetadata: events.at(-1).usageMetadata };
  },
};

const APIS = { "anthropic-messages": anthropic, "openai-chat": chat, "openai-responses": responses, gemini };

/** The conversation in a request's body, without its system prompt. */
export const historyOf = (api, body) => APIS[api].history(body).filter(({ kind }) => kind !== "system");

/** The system prompt in a request's body. */
export const instructionsOf = (api, body) =>
  APIS[api]
    .history(body)
    .flatMap(({ kind, text }) => (kind === "system" && text ? [text] : []))
    .join("\n");

/** The `items` of a successful reply, streamed or not, and its `usage` as tokens in, out and read from a cache. */
export const replyOf = (api, body) => APIS[api].reply(typeof body === "string" ? APIS[api].join(eventsOf(body)) : body);
