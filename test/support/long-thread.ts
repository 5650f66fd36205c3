import { scriptedModel } from "../../src/features/testing/index.ts";
import { agent, tool, workflow } from "../../src/index.ts";
import { hash } from "../../src/util/hash.ts";
import { call, calls, httpError } from "./helpers.ts";

export const photo = (n) => ({
  type: "file",
  mediaType: "image/png",
  data: Buffer.alloc(9000, `photo ${n}`).toString("base64"),
});
const page = (n) => Array.from({ length: 700 }, (_, line) => `page ${n} line ${line}.`).join("\n");

/**
 * An agent with a small context, and a workflow, that can share a thread. A message such as "pages 3" says what the
 * model does. `see` is told all that the model, the tools and the hooks are given.
 */
export function longThread(see) {
  const read = (execute, options = {}) =>
    tool({ inputSchema: { type: "object" }, effect: "read", execute, ...options });
  const order = { type: "object", properties: { order: { type: "string" } } };
  // The script's progress is kept here, because a compaction takes the request out of the prompt.
  let script = [];
  const model = scriptedModel(async ({ prompt, tools }) => {
    model.requests.length = 0;
    await see("prompt", prompt);
    const usage = { inputTokens: (JSON.stringify(prompt).length >> 4) + 600, outputTokens: 20 };
    if (!tools) return { text: `Summary ${hash(JSON.stringify(prompt), 8)}.`, usage: null };
    const next = script.shift() ?? "Done, and here are some more words.";
    return next instanceof Error ? next : typeof next === "string" ? { text: next, usage } : { ...next, usage };
  });
  const tools = {
    page: read(({ n }) => page(n)),
    screenshot: read(({ n }) => photo(n)),
    find: read(({ n }) => ({ order: `ORD-${n}` })),
    recall: read((_, ctx) => see("messages", ctx.messages).then(() => "recalled")),
    save: tool({ inputSchema: order, execute: () => "saved" }),
    refund: tool({
      inputSchema: order,
      grounded: ["order"],
      once: ({ order }) => order,
      execute: ({ order }) => `refunded ${order}`,
    }),
    pay: tool({ inputSchema: { type: "object" }, needsApproval: true, execute: () => "paid" }),
  };
  const options = { model, context: { budget: 5000, resultTokens: 400 }, limits: { turns: 100 } };
  const audit = { name: "audit", afterRun: ({ toolCalls, approvals }) => see("afterRun", { toolCalls, approvals }) };
  const clerk = agent({ name: "clerk", tools, ...options }).asTool();
  const desk = agent({ name: "desk", tools: { ...tools, clerk }, middleware: [audit], ...options });
  const flow = workflow({ name: "flow", run: (input, ctx) => see("history", ctx.history).then(() => `Flow ${input}`) });

  const one = (name, input = {}) => calls(call(name, input));
  const pages = (count, from) => Array.from({ length: count }, (_, n) => one("page", { n: from + n }));
  const SCRIPTS = {
    chat: () => [],
    photo: () => [],
    pages: (n) => pages(n, 0),
    screenshot: (n) => [one("screenshot", { n }), one("pay"), one("screenshot", { n })],
    read: (n) => [
      one("read_stored", { handle: `message-${n}` }),
      one("read_stored", { handle: `result-${n}`, from: 500 }),
    ],
    search: (n) => [one("search_stored", { query: `page ${n} line 350` })],
    note: (n) => [one("write_note", { text: `Note ${n}.`, append: true })],
    recall: () => [one("recall")],
    find: (n) => [one("find", { n })],
    save: (n) => [one("save", { order: `ORD-${n}` })],
    refund: (n) => [one("refund", { order: `ORD-${n}` })],
    approvals: (n) => [...pages(n, 10), one("pay"), ...pages(n, 30), one("pay"), one("recall")],
    repeats: () => [...pages(8, 0), ...Array(2).fill(one("page", { n: 1 })), one("pay"), one("page", { n: 1 })],
    clerk: (n) => [
      one("clerk", { task: "Read." }),
      ...pages(n, 50),
      one("pay"),
      one("read_stored", { handle: "result-2" }),
      one("pay"),
      "Read.",
    ],
    outage: (n) => [...pages(n, 70), httpError(401)],
  };
  return {
    agents: [desk, flow],
    kinds: [...Object.keys(SCRIPTS), "flow"],
    /** Rewinds the thread "t" by so many runs. Those count that are dropped already, and so do rewinds. */
    async rewind(runtime, n) {
      const runs = await runtime.runs({ threadId: "t", limit: n });
      if (runs.length > 0) await runtime.rewind("t", { before: runs.at(-1).id });
    },
    /** Sends one message to the thread "t". */
    send(runtime, kind, n, threadId = "t") {
      script = SCRIPTS[kind]?.(n) ?? [];
      const text = `${kind} ${n}: ${"and so on ".repeat(15)}`;
      return runtime.run(kind === "flow" ? flow : desk, kind === "photo" ? [text, photo(n)] : text, { threadId });
    },
  };
}
