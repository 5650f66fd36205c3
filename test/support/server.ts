import { onTestFinished } from "vitest";
import { createClient } from "../../src/apps/client/index.ts";
import { createServer } from "../../src/apps/server/index.ts";
import { scriptedModel } from "../../src/features/testing/index.ts";
import { agent } from "../../src/index.ts";
import { call, spy } from "./helpers.ts";
import { ownStore } from "./stores.ts";

/** A server on a free port of loopback, for one test. */
export async function serve(options) {
  const errors = [];
  const server = await createServer({
    store: ownStore(),
    drain: 100,
    onError: (error) => errors.push(error),
    ...options,
  });
  onTestFinished(() => server.close());
  const url = await server.listen({ port: 0 });
  const send = (method, path, body, headers = {}) =>
    fetch(url + path, {
      method,
      body: typeof body === "object" ? JSON.stringify(body) : body,
      headers: { "content-type": "application/json", ...headers },
    });
  return { server, url, errors, send, client: createClient({ url }), as: (token) => createClient({ url, token }) };
}

/** Refunds when it is asked to, and says what came of that. Otherwise it repeats all that the user has said. */
export function desk(safeguards = {}, options = {}) {
  const refund = spy(({ amount }) => `paid ${amount}`, safeguards);
  const model = scriptedModel(({ prompt, results }) => {
    const said = prompt.flatMap(({ role, content }) => (role === "user" ? content.map(({ text }) => text) : []));
    if (results.length > 0) return `It is ${results}.`;
    return /Refund$/.test(said.at(-1))
      ? { text: "One moment.", toolCalls: [call("refund", { amount: 5 })] }
      : said.join(" + ");
  });
  return Object.assign(agent({ name: "desk", model, tools: { refund }, ...options }), { refund, model });
}

/** A model whose reply is written by the test, piece by piece. Each request's writer is pushed to `writers`. */
export function dictated() {
  const writers = [];
  const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
  const start = (out) => {
    out.enqueue({ type: "text-start", id: "0" });
    writers.push({
      write: (delta) => out.enqueue({ type: "text-delta", id: "0", delta }),
      send: (part) => out.enqueue(part),
      cut: () => out.close(),
      end() {
        for (const part of [
          { type: "text-end", id: "0" },
          { type: "finish", finishReason: { unified: "stop" }, usage },
        ])
          out.enqueue(part);
        out.close();
      },
    });
  };
  return {
    specificationVersion: "v3",
    provider: "dictated",
    modelId: "model",
    writers,
    doStream: async () => ({ stream: new ReadableStream({ start }) }),
  };
}

/** The text that a reader of some events ends up with. */
export const textOf = (events) =>
  events.reduce(
    (text, event) => (event.type === "retry" ? "" : text + (event.type === "text-delta" ? event.text : "")),
    "",
  );
