// An application that uses only the previous release's API. `stepwell` is the package in whose folder this file lies.
// Usage: node app.js <phase> <store> [Temporal's address], in a folder with a `handbook`. A phase prints its result as JSON.
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { agent, createRuntime, tool, workflow } from "stepwell";
import { openDocuments, openMemory } from "stepwell/memory";
import { temporal } from "stepwell/temporal";
import { scriptedModel } from "stepwell/testing";
import { askUser, cacheResults } from "stepwell/toolkits";

const [phase, store, address] = process.argv.slice(2);

/** Records a payment. The process crashes after that of an order whose name begins with "crash". */
function pay(order) {
  appendFileSync("payments", `${order}\n`);
  if (order.startsWith("crash")) process.kill(process.pid, "SIGKILL");
  return `paid ${order}`;
}

/** Each message is the name of the tool to call, and an order. */
const model = scriptedModel(({ prompt, results }) => {
  if (results.length > 0) return `Got: ${results[0]}`;
  const [toolName, order] = prompt.at(-1).content[0].text.split(" ");
  const input = { ask: { question: "Which?" }, clerk: { task: `refund ${order}` } }[toolName] ?? { order };
  return { toolCalls: [{ toolName, input }] };
});
const shared = { inputSchema: { type: "object" }, once: ({ order }) => order, execute: ({ order }) => pay(order) };
const tools = { pay: tool(shared), refund: tool({ ...shared, needsApproval: true }), ask: askUser };
const clerk = agent({ name: "clerk", model, tools });
const price = tool({ inputSchema: { type: "object" }, effect: "read", execute: () => 5 });
const agents = [
  agent({ name: "desk", model, tools: { ...tools, clerk: clerk.asTool() } }),
  agent({ name: "capped", model, tools, limits: { turns: 1 } }),
  agent({ name: "cached", model, tools: { price }, middleware: [cacheResults({ ttl: "1h", store })] }),
  workflow({
    name: "trip",
    async run({ order, isFull }, ctx) {
      const receipt = await ctx.step("pay", () => pay(order), { once: order, compensate: () => pay(`undo ${order}`) });
      await ctx.sleep("wait", "20s");
      if (isFull) throw new Error("No seats.");
      return ctx.result({ text: `${receipt}, ${await ctx.step("fee", () => pay(`fee ${order}`))}` });
    },
  }),
];

const DECISIONS = {
  approval: { approve: true },
  question: { answer: "Blue" },
  limit: { limits: { turns: 5 } },
  in_doubt: { happened: true, output: "receipt" },
};

async function open({ isWorker }) {
  const runtime = await createRuntime({ store, agents, scheduler: address ? temporal({ address }) : undefined });
  if (isWorker) void runtime.work({ interval: 100 });
  const start = (threadId, input, name = "desk") => runtime.run(name, input, { threadId, userId: "ann" });
  return { runtime, start };
}

async function until(check) {
  while (!(await check())) await delay(100);
}

async function runsOf(runtime) {
  const runs = await Promise.all((await runtime.runs()).reverse().map(({ id }) => runtime.get(id)));
  return runs.map(({ id, threadId, status, text, error, requests }) => ({
    id,
    threadId,
    status,
    text: error?.message ?? text,
    requests: requests.map(({ id, kind }) => ({ id, kind })),
  }));
}

async function knowledge() {
  const [memory, handbook] = [await openMemory({ store }), await openDocuments({ folder: "handbook", store })];
  return { memory, handbook };
}

const PHASES = {
  async crash() {
    const { start } = await open({ isWorker: true });
    await start("doubt", "pay crash1");
  },

  /** Leaves a run in every state, and ends with a second crash. */
  async fill() {
    const { memory, handbook } = await knowledge();
    await memory.remember({ userId: "ann", key: "home_city", text: "Lives in 東京, and keeps bees." });
    await memory.remember({ userId: "ann", kind: "procedural", text: "Be brief." });
    await memory.relate({ userId: "ann", from: "Ann", relation: "knows", to: "Bo" });
    await handbook.sync();

    const { runtime, start } = await open({ isWorker: true });
    await until(async () => (await runtime.inbox()).length > 0);
    await start("finished", "pay A");
    await start("cached", "price A", "cached");
    await start("approval", "refund B");
    void start("approval", "pay C");
    await until(async () => (await runtime.runs({ threadId: "approval" })).length === 2);
    await start("nested", "clerk D");
    await start("question", "ask");
    await start("limit", "pay E", "capped");
    await start("decided", "refund F");
    await start("sleeping", { order: "G" }, "trip");
    await start("undone", { order: "H", isFull: true }, "trip");
    await start("crashed", "pay crash2");
  },

  /** Opens only memory and documents, as an agent file does under `stepwell check`. */
  async recall() {
    const { memory } = await knowledge();
    return memory.recall({ userId: "ann", query: "東京" });
  },

  /** Stores a decision while there is no worker. */
  async decide() {
    const { runtime } = await open({ isWorker: false });
    const { requests } = (await runsOf(runtime)).find(({ threadId }) => threadId === "decided");
    await runtime.decide(requests[0].id, { approve: true, by: "ops" });
    return runsOf(runtime);
  },

  /** Opens the store, and tries to write to it after SIGUSR2. */
  async linger() {
    const { runtime, start } = await open({ isWorker: false });
    await runtime.runs();
    const [signalled, alive] = [once(process, "SIGUSR2"), setInterval(() => {}, 1000)];
    console.error("open");
    await signalled;
    clearInterval(alive);
    return refusals({ run: () => start("late", "pay Z"), deleteThread: () => runtime.deleteThread("finished") });
  },

  /** Leaves all the work to a worker, and only decides requests. */
  async finish() {
    const { runtime, start } = await open({ isWorker: true });
    const decided = [];
    await until(async () => {
      for (const { id, kind } of await runtime.inbox()) {
        await runtime.decide(id, DECISIONS[kind]);
        decided.push(id);
      }
      return (await runtime.runs({ status: ["queued", "running", "paused"] })).length === 0;
    });
    const runs = await runsOf(runtime);
    const repeats = [];
    for (const input of ["pay A", "refund B", "pay crash1", "pay crash2"])
      repeats.push((await start(undefined, input)).text);
    const later = [(await start("finished", "pay I")).text, (await start("cached", "price A", "cached")).text];
    const { memory, handbook } = await knowledge();
    const result = {
      runs,
      decided,
      repeats,
      later,
      messages: (await runtime.messages("finished")).length,
      recalled: await memory.recall({ userId: "ann", query: "keeping a bee" }),
      rules: await memory.list({ userId: "ann", kind: "procedural" }),
      related: await memory.related({ userId: "ann", entity: "bo" }),
      passages: await handbook.search({ query: "holiday" }),
    };
    await runtime.close();
    return result;
  },

  reopen: () =>
    refusals({
      runtime: async () => (await open({ isWorker: false })).start("late", "pay Z"),
      memory: async () => (await openMemory({ store })).remember({ userId: "ann", text: "Late." }),
      documents: async () => (await openDocuments({ folder: "handbook", store })).sync(),
    }),
};

/** The message of each attempt's error. */
async function refusals(attempts) {
  const messages = {};
  for (const [name, attempt] of Object.entries(attempts))
    messages[name] = await attempt().then(
      () => "accepted",
      (error) => error.message,
    );
  return messages;
}

process.stdout.write(JSON.stringify(await PHASES[phase]()), () => process.exit());
