import { expect } from "vitest";
import { scriptedModel } from "../../src/features/testing/index.ts";
import { agent } from "../../src/index.ts";
import { call, calls, expectValidPrompt, userTexts } from "./helpers.ts";

const isReport = (text) => text.startsWith("[A background call");

/**
 * A model that does as it is told, whatever process asks it. "do refund {…}" makes that call, and "cancel", "wait" and
 * "list" use the tools for background calls on the first pending one. Anything else is answered with what is new.
 */
export function deskModel(usage = undefined) {
  const say = (text) => ({ text, usage });
  return scriptedModel((request) => {
    const { prompt, results } = request;
    const news = userTexts({ prompt: prompt.slice(prompt.findLastIndex(({ role }) => role === "assistant") + 1) });
    const reports = news.filter(isReport).map((text) => text.replace(/^\[A background call (\w+).*?\]/s, "$1: "));
    const order = news.findLast((text) => /^(do |cancel|wait|list)/.test(text));
    if (!order) return say([...results.map((result) => JSON.stringify(result)), ...reports].join(" | ") || "Hello.");
    const [id] =
      /call_[0-9a-f]{12}/.exec(
        JSON.stringify(
          prompt.filter(({ role }) => role === "tool").map(({ content }) => content.map(({ output }) => output)),
        ),
      ) ?? [];
    const own = { cancel: "cancel_background_call", wait: "wait_for_background_call", list: "list_background_calls" };
    const made = order.split("; ").map((line) => {
      const [, name, input = "{}"] = /^do (\w+) ?(.+)?$/.exec(line) ?? [];
      return name ? call(name, JSON.parse(input)) : call(own[line], line === "list" ? {} : { id });
    });
    return { ...calls(...made), usage };
  });
}

/** An agent on that model. */
export function desk(tools, options = {}) {
  const model = options.model ?? deskModel();
  return Object.assign(agent({ name: "desk", tools, ...options, model }), { requests: model.requests });
}

/** Every prompt is valid, and begins with the one before it. */
export function expectGrowingPrompts(requests) {
  const plain = ({ prompt }) =>
    prompt.map(({ role, content }) =>
      JSON.stringify([role, content], (key, value) => (key === "providerOptions" ? undefined : value)),
    );
  for (const [index, request] of requests.entries()) {
    expectValidPrompt(request.prompt);
    const before = index > 0 ? plain(requests[index - 1]) : [];
    expect(plain(request).slice(0, before.length)).toEqual(before);
  }
}

/** What the assistant has said in a thread. */
export const replies = async (runtime, threadId = "t") =>
  (await runtime.messages(threadId)).flatMap(({ role, content }) =>
    role === "assistant" ? content.flatMap((part) => (part.type === "text" ? part.text : [])) : [],
  );
