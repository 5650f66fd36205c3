// The input tokens of a task that joins two results of 5,000 rows: by direct calls, and by a script. The model is scripted.
import assert from "node:assert/strict";
import { countTokens } from "gpt-tokenizer";
import { agent, tool } from "stepwell";
import { scriptedModel } from "stepwell/testing";
import { codeMode } from "stepwell/toolkits";
import { report } from "../support.js";

const rows = (make) => Array.from({ length: 5000 }, (_, n) => make(n));
const listing = (description, all) => tool({ description, effect: "read", resultTokens: 1e6, execute: () => all });
const tools = {
  customers: listing(
    "List all customers as { id, country }.",
    rows((n) => ({ id: `C-${n}`, country: ["SE", "FR", "JP"][n % 3] })),
  ),
  orders: listing(
    "List all orders as { customer, total }.",
    rows((n) => ({ customer: `C-${(n * 7) % 5000}`, total: n % 90 })),
  ),
};
const JOIN = `const [customers, orders] = await Promise.all([tools.customers(), tools.orders()]);
const swedes = new Set(customers.filter(({ country }) => country === "SE").map(({ id }) => id));
return orders.filter(({ customer }) => swedes.has(customer)).reduce((sum, { total }) => sum + total, 0);`;
const AsyncFunction = (async () => {}).constructor;

async function measure(options, toolCalls, answer) {
  const model = scriptedModel(async ({ turn, results }) =>
    turn === 1 ? { toolCalls } : String(await answer(results)),
  );
  const { text } = await agent({ model, context: { budget: Infinity }, ...options }).run(
    "What have Swedes spent in all?",
  );
  const sizes = model.requests.map(({ prompt, tools }) => countTokens(JSON.stringify([prompt, tools])));
  return { text, tokens: sizes.reduce((sum, size) => sum + size) };
}

// To join the rows itself, a model has to be shown them all.
const direct = await measure({ tools }, [{ toolName: "customers" }, { toolName: "orders" }], ([customers, orders]) =>
  new AsyncFunction("tools", JOIN)({ customers: () => customers, orders: () => orders }),
);
const scripted = await measure(
  { middleware: [codeMode({ tools })] },
  [{ toolName: "run_script", input: { code: JOIN } }],
  ([sum]) => sum,
);
assert.match(direct.text, /^\d+$/);
assert.equal(scripted.text, direct.text);
report("input tokens, by direct calls", direct.tokens, "");
report("input tokens, by a script", scripted.tokens, "");
report("a script against direct calls", (100 * scripted.tokens) / direct.tokens, "%", 10);
