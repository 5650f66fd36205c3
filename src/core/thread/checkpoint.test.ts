import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { call, calls, open, spy, tempDir } from "../../../test/support/helpers.ts";
import { longThread, photo } from "../../../test/support/long-thread.ts";
import { CHECKPOINT_TABLES, isOnPostgres, sharedStore, sqlAt } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { MemoryStore } from "../../adapters/stores/memory.ts";
import { openStore } from "../../adapters/stores/open.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, tool, workflow } from "../../index.ts";
import { hash } from "../../util/hash.ts";
import { Checkpointer } from "./checkpoint.ts";

async function newStore() {
  const location = sharedStore(tempDir());
  const store = await openStore(location);
  onTestFinished(() => store.close());
  return { store, sql: await sqlAt(location) };
}

/** What can happen to checkpoints behind the runtime's back. */
const DAMAGE = {
  none: [],
  deleted: CHECKPOINT_TABLES.map((table) => `DELETE FROM ${table}`),
  ...Object.fromEntries(CHECKPOINT_TABLES.map((table) => [`no ${table}`, [`DELETE FROM ${table}`]])),
  truncated: ["UPDATE checkpoints SET body = substr(body, 1, 200)"],
  "truncated parts": ["UPDATE checkpoint_parts SET body = substr(body, 1, 40)"],
  "another version": ["UPDATE checkpoints SET body = '9' || body"],
  "ahead of the journal": ["UPDATE checkpoints SET until = until + 100000"],
  "backed up": ["DROP TABLE IF EXISTS old", "CREATE TABLE old AS SELECT * FROM checkpoints"],
  stale: [
    "CREATE TABLE IF NOT EXISTS old AS SELECT * FROM checkpoints WHERE 1 = 0",
    "DELETE FROM checkpoints",
    "INSERT INTO checkpoints SELECT * FROM old",
  ],
};

/** Sends the messages, each from a new process, and lists all that the model, the tools and the callers saw. */
async function transcriptOf(store, messages, damage = async () => {}, withSync = false) {
  const seen = [];
  const { agents, send, rewind } = longThread(async (what, value) => {
    seen.push(`${what} ${hash(JSON.stringify(value), 12)}`);
    if (what === "prompt" && seen.length % 7 === 0) await damage();
  });

  const { boot: bootWith } = world(store);
  const boot = (options) => bootWith(options, { withSync });
  for (const [kind, n] of messages) {
    if (kind === "rewind") {
      await rewind(await boot({ agents }), Math.ceil(n / 2));
      continue;
    }
    let run = await send(await boot({ agents }), kind, n);
    for (let isRetried = false; run.status === "paused" || (run.error?.code === "unauthorized" && !isRetried); ) {
      await damage();
      const runtime = await boot({ agents });
      isRetried = run.status === "failed";
      if (!isRetried) await runtime.decide(run.requests[0].id, { approve: true });
      run = await runtime.resume(run.id);
    }
    await damage();
    const { status, text, usage, error } = await (await boot()).get(run.id);
    seen.push(`${kind} ${n}: ${JSON.stringify({ status, text, usage, error: error?.code })}`);
  }
  return [...seen, hash(JSON.stringify(await (await boot()).messages("t")))];
}

test("prompts and results are the same with checkpoints, with damaged ones, and with none, also after rewinds", async () => {
  const message = fc.tuple(
    fc.constantFrom(...longThread().kinds, "rewind", "rewind", "rewind"),
    fc.integer({ min: 1, max: 9 }),
  );
  const damages = fc.infiniteStream(
    fc.oneof({ arbitrary: fc.constant("none"), weight: 2 }, fc.constantFrom(...Object.keys(DAMAGE))),
  );
  let [saved, parts] = [0, 0];
  await fc.assert(
    fc.asyncProperty(fc.array(message, { minLength: 30, maxLength: 30 }), damages, async (messages, damages) => {
      const off = ["onStart", "onCommit", "onStop"].map((name) =>
        vi.spyOn(Checkpointer.prototype, name).mockReturnValue(undefined),
      );
      const expected = await transcriptOf(new MemoryStore(), messages);
      for (const mock of off) mock.mockRestore();

      expect(await transcriptOf(new MemoryStore(), messages)).toEqual(expected);
      const { store, sql } = await newStore();
      const damage = async () => {
        saved += (await sql("SELECT name FROM checkpoints WHERE name = 'thread'")).length;
        parts += (await sql("SELECT n FROM checkpoint_parts WHERE name = 'thread'")).length;
        for (const statement of DAMAGE[damages.next().value]) await sql(statement);
      };
      expect(await transcriptOf(store, messages, damage)).toEqual(expected);
      expect(await transcriptOf((await newStore()).store, messages, undefined, true)).toEqual(expected);
    }),
    { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.PLANS ?? 3), endOnFailure: true },
  );
  expect(Math.min(saved, parts)).toBeGreaterThan(20);
}, 600_000);

/** A store that counts the events, files and parts of checkpoints that are read from it. */
async function countingStore() {
  const { store, sql } = await newStore();
  let counts = {};
  const count = (name, what, sizeOf) => {
    const method = store[name].bind(store);
    store[name] = async (...args) => {
      const result = await method(...args);
      counts[what] = (counts[what] ?? 0) + sizeOf(result);
      return result;
    };
  };
  count("read", "events", (events) => events.length);
  count("readThread", "events", (commits) => commits.flatMap(({ events }) => events).length);
  count("runs", "runs", (runs) => runs.length);
  count("blobs", "files", (blobs) => blobs.size);
  count("checkpointParts", "parts", (parts) => parts.length);
  count("checkpoint", "bytes", (body) => body?.length ?? 0);
  async function readsOf(work) {
    counts = { events: 0, runs: 0, files: 0, parts: 0, bytes: 0 };
    await work();
    return counts;
  }
  return { store, sql, readsOf };
}

test("a message reads as little of a long thread as of a short one, also for a grounded call", async () => {
  const { store, readsOf } = await countingStore();
  const { agents, send } = longThread(async () => {});
  const runtime = await open({ store, agents });
  const most = [];
  for (let n = 0; n < 240; n += 3) {
    const reads = [];
    for (const kind of ["chat", "find", "refund"]) reads.push(await readsOf(() => send(runtime, kind, n)));
    most.push(
      Object.fromEntries(
        ["events", "runs", "parts", "bytes"].map((key) => [key, Math.max(...reads.map((each) => each[key]))]),
      ),
    );
  }
  for (const key of ["events", "runs", "parts", "bytes"]) {
    const [early, late] = [most.slice(15, 35), most.slice(-20)].map((window) =>
      Math.max(...window.map((each) => each[key])),
    );
    expect(late, key).toBeLessThanOrEqual(1.3 * early);
  }
  expect(Math.max(...most.map(({ events }) => events))).toBeLessThan(150);

  const resultOf = async (n) =>
    (await send(runtime, "refund", n)) && (await runtime.messages("t")).at(-2).content[0].output.value;
  await send(runtime, "save", 1000);
  for (let n = 0; n < 6; n++) await send(runtime, "find", 1000);
  expect([await resultOf(0), await resultOf(1), await resultOf(1000)]).toEqual([
    expect.stringMatching(/repeat.*refunded ORD-0/),
    expect.stringMatching(/did not come from/),
    expect.stringMatching(/did not come from/),
  ]);
});

test("get, decide and resume read the end of a long run", async () => {
  const { store, readsOf } = await countingStore();
  let turns = 0;
  const model = scriptedModel(({ tools }) => (tools && ++turns <= 600 ? calls(call("work", { n: turns })) : "Done."));
  const execute = vi.fn((n) => `result ${n} `.repeat(40));
  const work = tool({
    inputSchema: { type: "object" },
    effect: "read",
    needsApproval: ({ n }) => n % 300 === 0,
    execute: ({ n }) => execute(n),
  });
  const agents = [agent({ name: "long", model, tools: { work }, limits: { turns: 1000 }, context: { budget: 4000 } })];
  const runtime = await open({ store, agents });
  const {
    id,
    requests: [first],
  } = await runtime.run("long", "Go.");
  await runtime.decide(first.id, { approve: true });
  const [second] = (await runtime.resume(id)).requests;

  for (const step of [
    () => runtime.get(id),
    () => runtime.decide(second.id, { approve: true }),
    () => runtime.resume(id),
    () => runtime.get(id),
  ])
    expect((await readsOf(step)).events).toBeLessThan(300);
  expect([(await runtime.get(id)).text, execute.mock.calls.length]).toEqual(["Done.", 600]);
  await runtime.decide(first.id, { approve: true });
  await expect(runtime.decide(first.id, { approve: false })).rejects.toThrow("already decided differently");
});

test("a rewind costs one more reading of its thread, however many came before it", async () => {
  const { store, readsOf } = await countingStore();
  const { agents, send, rewind } = longThread(async () => {});
  const runtime = await open({ store, agents });
  for (let n = 0; n < 40; n++) {
    await send(runtime, "chat", n);
    if (n % 2 === 1) await rewind(runtime, 1);
  }
  const all = (await readsOf(() => runtime.messages("t"))).events / 2;
  await rewind(runtime, 30);
  const [first, second] = [
    await readsOf(() => send(runtime, "chat", 0)),
    await readsOf(() => send(runtime, "chat", 1)),
  ];
  expect(all).toBeGreaterThan(300);
  // The index of evidence is built again too.
  expect(first.events).toBeLessThan(2.5 * all);
  expect(second.events).toBeLessThan(30);
});

test("only the files of the prompt are read, once, and cleared results not at all", async () => {
  const { store, readsOf } = await countingStore();
  let prompt;
  const { agents, send } = longThread(async (what, value) => {
    if (what === "prompt") prompt = value;
  });
  const runtime = await open({ store, agents });
  for (let n = 0; n < 20; n++) await send(runtime, "photo", n);
  expect((await readsOf(() => send(runtime, "photo", 20))).files).toBeLessThanOrEqual(1);
  expect(prompt.at(-1).content[1].data).toBe(photo(20).data);
  const { id } = await send(runtime, "pages", 9, "other");
  await send(runtime, "chat", 0, "other");
  expect(await readsOf(() => send(runtime, "chat", 1, "other"))).toMatchObject({ files: 0, parts: 0 });
  expect(await readsOf(() => runtime.get(id))).toMatchObject({ parts: 0 });
});

test.skipIf(isOnPostgres)(
  "a tool that passes its context on reads no history, until something looks at it",
  async () => {
    const { store, readsOf } = await countingStore();
    const [reads, files] = ["readThread", "blobs"].map((name) => vi.spyOn(store.sync, name));
    const { agents, send } = longThread(async () => {});
    const runtime = await open({ store, agents });
    for (let n = 0; n < 40; n++) await send(runtime, "photo", n);
    const ask = async (execute) => {
      const model = scriptedModel([calls(call("work")), ({ results }) => `Got ${results}`]);
      return (await runtime.run(agent({ model, tools: { work: spy(execute) } }), "Go.", { threadId: "t" })).text;
    };
    reads.mockClear();
    expect((await readsOf(() => ask((_, ctx) => ctx.turn))).events).toBeLessThan(60);
    expect(reads.mock.calls.every(([, from]) => from !== undefined)).toBe(true);
    expect(await ask((_, ctx) => ctx.messages[0].content[1].data === photo(0).data)).toBe("Got true");
    expect(files).toHaveBeenCalledTimes(1);
  },
);

test("a thread of workflows does not grow either, and an agent can still continue it", async () => {
  const { store, readsOf } = await countingStore();
  const model = scriptedModel(["Yes."]);
  const runtime = await open({ store });
  const echo = workflow({ name: "echo", run: (input) => `${input}!` });
  const sizes = [];
  for (let n = 0; n < 300; n++)
    sizes.push((await readsOf(() => runtime.run(echo, `word ${hash(`${n}`)}`, { threadId: "t" }))).bytes);
  expect(Math.max(...sizes.slice(-50))).toBeLessThan(Math.max(...sizes.slice(0, 60)));
  await runtime.run(agent({ model, context: { budget: Infinity } }), "Do you remember?", { threadId: "t" });
  expect(model.requests[0].prompt).toHaveLength(601);
});

test("a sweep and a prune look at no thread that waits for a person", async () => {
  const { store, readsOf } = await countingStore();
  const ask = workflow({ name: "ask", run: (_, ctx) => ctx.approve("a", { question: "Sure?", input: {} }) });
  const runtime = await open({ store, agents: [ask] });
  for (let n = 0; n < 20; n++) await runtime.run(ask, n, { threadId: `t${n >> 1}` });
  expect(await readsOf(() => Promise.all([runtime.recover(), runtime.prune({ olderThan: 0 })]))).toMatchObject({
    runs: 0,
    events: 0,
  });
  await runtime.decide((await runtime.inbox())[0].id, { approve: true });
  expect((await runtime.recover()).map(({ status }) => status)).toEqual(["done", "paused"]);
});

test("deleting a thread deletes its checkpoints", async () => {
  const { store, sql } = await newStore();
  const { agents, send } = longThread(async () => {});
  const runtime = await open({ store, agents });
  for (const kind of ["pages", "pages", "refund"]) await send(runtime, kind, 9);
  const sizes = async () =>
    Promise.all([...CHECKPOINT_TABLES, "threads"].map(async (table) => (await sql(`SELECT 1 FROM ${table}`)).length));
  expect(await sizes()).not.toContain(0);
  await runtime.deleteThread("t");
  expect(await sizes()).toEqual([0, 0, 0, 0]);
});
