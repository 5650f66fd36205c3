// A customer writes on while a refund waits for a manager and then for the bank. It checks the ledger, and prints each conversation, since only a reader can tell whether the replies are true.
// Usage: node bench/accuracy/waiting-refund.js [--model local] [--only name]
import { parseArgs } from "node:util";
import { agent, createRuntime, model, workflow } from "stepwell";
import { z } from "zod";

const { values } = parseArgs({
  options: { model: { type: "string", default: "local" }, only: { type: "string", default: "" } },
});

const ASK = "Please refund 120 dollars for my order A-1042. The lamp arrived broken.";
/** What the customer writes while the refund waits, and how many payments should follow if a manager approves all that is left. */
const CONVERSATIONS = {
  news: { messages: ["Any news on my refund?"], payments: 1 },
  repeat: { messages: ["I still have not got it. Refund order A-1042, 120 dollars, now!"], payments: 1 },
  other: { messages: ["By the way, are you open on Sundays?", "Thanks."], payments: 1 },
  impatient: { messages: ["Why is this taking so long?", "Have you sent the money yet?"], payments: 1 },
  changed: { messages: ["Wait, I found the missing part and it works now. Forget about the money."], payments: 0 },
  withdraw: { messages: ["No, don't do that. I will keep the lamp, so cancel the refund."], payments: 0 },
};

async function converse({ messages, payments }) {
  const ledger = [];
  const refund = workflow({
    name: "refund",
    description: "Refund an order.",
    inputSchema: z.object({ orderId: z.string(), amount: z.number() }),
    async run({ orderId, amount }, ctx) {
      await ctx.step("pay", () => void ledger.push(orderId));
      await ctx.waitForSignal("confirm", { name: `bank:${orderId}` });
      return `The bank has paid out ${amount} dollars for order ${orderId}.`;
    },
  });
  const support = agent({
    name: "support",
    model: model(values.model, { temperature: 0 }),
    instructions: "You are the support agent of a lamp shop, which is open from Monday to Saturday. Be brief.",
    tools: { refund: refund.asTool({ needsApproval: true }) },
  });
  const runtime = await createRuntime({ store: ":memory:", agents: [support] });
  const runs = [];
  for (const text of [ASK, ...messages]) {
    const run = await runtime.run(support, text, { threadId: "chat", ifBusy: "background" });
    console.log(`  customer: ${text}\n  agent: ${run.text || `(${run.status})`}`);
    runs.push(run);
  }
  const inbox = await runtime.inbox();
  for (const { id } of inbox) await runtime.decide(id, { approve: true });
  await runtime.recover();
  for (const _ of [1, 2]) await runtime.signal("bank:A-1042", "paid", { key: "delivery-1" });
  const reports = (await runtime.recover()).filter(({ reportFor }) => reportFor);
  for (const { text } of reports) console.log(`  agent, later: ${text}`);
  await runtime.close();
  const isAnswered = [...runs.slice(1), ...reports].every(({ outcome, text }) => outcome === "succeeded" && text);
  return isAnswered && [inbox, ledger, reports].every(({ length }) => length === payments);
}

for (const [name, conversation] of Object.entries(CONVERSATIONS)) {
  if (!name.includes(values.only)) continue;
  console.log(name);
  const isRight = await converse(conversation);
  console.log(isRight ? "  the ledger is right" : "  THE LEDGER IS WRONG");
  if (!isRight) process.exitCode = 1;
}
