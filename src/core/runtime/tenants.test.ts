import { describe, expect, test } from "vitest";
import { call, caller, gate, open, settle, spy, tempDir } from "../../../test/support/helpers.ts";
import { contentsOf, isOnPostgres, sharedStore } from "../../../test/support/stores.ts";
import { openStore } from "../../adapters/stores/open.ts";
import { openMemory } from "../../features/memory/index.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { cacheResults, reminders } from "../../features/toolkits/index.ts";
import { agent, model, workflow } from "../../index.ts";

const [acme, globex] = [{ tenantId: "acme" }, { tenantId: "globex" }];
const echo = workflow({ name: "echo", run: (input, ctx) => `${ctx.tenantId}: ${input}` });
const waiter = workflow({ name: "waiter", run: (_, ctx) => ctx.waitForSignal("paid", { name: "bank:1001" }) });
const codeOf = (promise) => promise.then(() => "accepted").catch(({ code }) => code);
const STORES = [["a database", () => sharedStore(tempDir())], ...(isOnPostgres ? [] : [["memory", () => ":memory:"]])];

describe.each(STORES)("in %s", (_, newStore) => {
  const start = (options = {}) => open({ store: newStore(), ...options });

  test("a thread takes only its own tenant's runs, whatever the user's id", async () => {
    const runtime = await start();
    const talk = caller([call("pay")], { tools: { pay: spy(undefined, { needsApproval: true }) } });
    const first = await runtime.run(talk, "Hi", { ...acme, threadId: "t", userId: "ann" });
    await runtime.run(echo, "Hi", { threadId: "old" });
    for (const other of [globex, {}]) {
      for (const ifBusy of ["queue", "background", "steer", "supersede", "reject"])
        expect(await codeOf(runtime.run(talk, "Mine", { ...other, threadId: "t", userId: "ann", ifBusy }))).toBe(
          "thread_forbidden",
        );
      expect(await codeOf(runtime.seed("t", [{ role: "user", content: "Mine" }], other))).toBe("thread_forbidden");
      expect(await codeOf(runtime.schedule(echo, "Mine", { ...other, threadId: "t", cron: "@daily" }))).toBe(
        "thread_forbidden",
      );
    }
    expect(await codeOf(runtime.run(echo, "Mine", { ...acme, threadId: "old" }))).toBe("thread_forbidden");
    expect(await codeOf(runtime.run(echo, "Copy", { ...globex, derivedFrom: [{ threadId: "t" }] }))).toBe(
      "thread_forbidden",
    );
    expect(await runtime.runs({ threadId: "t" })).toMatchObject([{ id: first.id, status: "paused", ...acme }]);
  });

  test("all that the runtime adds to a tenant's thread is that tenant's", async () => {
    const tools = { pay: spy(undefined, { background: true }), ...reminders };
    const talk = caller([call("pay"), call("set_reminder", { text: "Soon", in: "1d" })], { tools });
    const runtime = await start({ agents: [talk] });
    const first = await runtime.run(talk, "Hi", { ...acme, threadId: "t" });
    await runtime.resume(first.id);
    expect(await runtime.schedules()).toMatchObject([acme]);
    await runtime.fork(first.id);
    await runtime.takeOver("t");
    await runtime.post("t", "Hello");
    await runtime.handBack("t");
    await runtime.rewind("t", { before: first.id });
    const runs = await runtime.runs();
    expect(runs.map(({ agent }) => agent)).toEqual(expect.arrayContaining(["rewind", "takeover", "operator"]));
    expect(runs.filter(({ tenantId }) => tenantId !== "acme")).toEqual([]);
  });

  test("start keys, lists and decisions are each tenant's own", async () => {
    const runtime = await start();
    const talk = caller([call("pay", { order: "Ölkanne" })], {
      tools: { pay: spy(undefined, { needsApproval: true }) },
    });
    const send = (owner) => runtime.run(talk, "Hi", { ...owner, userId: "ann", key: "k" });
    const runs = [await send(acme), await send(globex), await send({})];
    expect([new Set(runs.map(({ id }) => id)).size, (await send(globex)).id]).toEqual([3, runs[1].id]);
    expect(await runtime.runs({ ...acme, userId: "ann" })).toMatchObject([{ id: runs[0].id }]);
    expect(await runtime.inbox({ ...globex, search: "ÖLKANNE pay" })).toEqual(runs[1].requests);
    expect([await runtime.inbox({ ...globex, search: "lamp" }), (await runtime.inbox()).length]).toEqual([[], 3]);
    expect(await codeOf(runtime.decide(runs[0].requests[0].id, { ...globex, approve: true }))).toBe(
      "request_not_found",
    );
    expect(await codeOf(runtime.decide(runs[0].requests[0].id, { ...acme, approve: true }))).toBe("accepted");
  });

  test("two tenants' order 1001 are two payments, with two idempotency keys", async () => {
    const [runtime, keys] = [await start(), []];
    const pay = spy((_, ctx) => keys.push(ctx.idempotencyKey), { once: ({ order }) => order });
    const talk = caller([call("pay", { order: "1001" })], { tools: { pay } });
    for (const owner of [acme, globex, acme, globex])
      expect((await runtime.run(talk, "Pay", owner)).status).toBe("done");
    expect([keys.length, new Set(keys).size]).toEqual([2, 2]);
  });

  test("a once key that was used without a tenant needs approval, in a tool and in a step", async () => {
    const runtime = await start();
    const pay = spy(undefined, { once: ({ order }) => order });
    const step = workflow({ name: "step", run: (_, ctx) => ctx.step("pay", () => pay.execute({}), { once: "1001" }) });
    for (const subject of [caller([call("pay", { order: "1001" })], { tools: { pay } }), step]) {
      pay.inputs.length = 0;
      await runtime.run(subject, "Pay");
      const asked = await runtime.run(subject, "Pay", acme);
      expect([asked.requests[0].question, pay.inputs.length]).toEqual([expect.stringContaining("without a tenant"), 1]);
      await settle(runtime, asked, { approve: true });
      expect([(await runtime.run(subject, "Pay", acme)).status, pay.inputs.length]).toEqual(["done", 2]);
    }
  });

  test("an approval does not cover a use of the key that its approver was not told of", async () => {
    const runtime = await start();
    const pay = spy(undefined, { once: ({ order }) => order, needsApproval: true });
    const talk = caller([call("pay", { order: "1001" })], { tools: { pay } });
    const asked = await runtime.run(talk, "Pay", acme);
    await settle(runtime, await runtime.run(talk, "Pay"), { approve: true });
    const again = await settle(runtime, asked, { approve: true });
    expect([again.requests[0].question, pay.inputs.length]).toEqual([expect.stringContaining("without a tenant"), 1]);
    expect((await settle(runtime, again, { approve: true })).status).toBe("done");
  });

  test("a signal reaches only its tenant's run, and its key is that tenant's", async () => {
    const runtime = await start();
    const waiting = await runtime.run(waiter, "", acme);
    for (const other of [globex, {}])
      expect(await runtime.signal("bank:1001", other, { ...other, key: "1" })).toEqual({ status: "kept" });
    expect(await runtime.signal("bank:1001", acme, { ...acme, key: "1" })).toEqual({
      status: "delivered",
      runId: waiting.id,
    });
    expect([(await runtime.resume(waiting.id)).output, (await runtime.run(waiter, "", globex)).output]).toEqual([
      acme,
      globex,
    ]);
  });

  test("each tenant has its own schedule of one id, and no page skips one", async () => {
    const runtime = await start({ agents: [echo] });
    for (const owner of [acme, globex, {}]) {
      await runtime.schedule(echo, "Now", { ...owner, id: "first", at: new Date() });
      await runtime.schedule(echo, "Later", { ...owner, id: "daily", cron: "@yearly" });
    }
    expect((await runtime.recover()).map(({ output }) => output).sort()).toEqual([
      "acme: Now",
      "globex: Now",
      "undefined: Now",
    ]);
    expect([(await runtime.schedules({ limit: 2 })).length, await runtime.schedules(globex)]).toMatchObject([
      3,
      [globex],
    ]);
    expect([await runtime.unschedule("daily"), await runtime.unschedule("daily", acme)]).toEqual([true, true]);
    expect(await runtime.schedules()).toMatchObject([globex]);
  });

  test("a cached result is its tenant's", async () => {
    const runtime = await start();
    const look = spy((_, ctx) => ctx.tenantId, { effect: "read" });
    const talk = caller([call("look")], { tools: { look }, middleware: [cacheResults({ ttl: "1h" })] });
    for (const owner of [acme, globex, acme])
      expect((await runtime.run(talk, "Look", { ...owner, userId: "ann" })).text).toBe(owner.tenantId);
    expect(look.inputs).toHaveLength(2);
  });

  test("deletion stops at the tenant, and a hook is told which", async () => {
    const told = [];
    const talk = agent({
      name: "talk",
      model: scriptedModel(() => "Hi"),
      middleware: [{ name: "own", onDelete: (what) => told.push(what) }],
    });
    const runtime = await start({ agents: [talk, echo] });
    for (const owner of [acme, globex, {}]) {
      const { id } = await runtime.run(talk, "Hi", { ...owner, userId: "ann", threadId: `${owner.tenantId}` });
      await runtime.fork(id);
      await runtime.schedule(echo, "", { ...owner, userId: "ann", cron: "@yearly" });
      await runtime.signal("bank:1001", "Kept", { ...owner, userId: "ann" });
    }
    const left = async () => [
      ...new Set([...(await runtime.runs()), ...(await runtime.schedules())].map(({ tenantId }) => tenantId)),
    ];
    await runtime.deleteUser("ann");
    expect((await left()).sort()).toEqual(["acme", "globex"]);
    await runtime.deleteUser("ann", acme);
    expect([await left(), (await runtime.run(waiter, "", acme)).status]).toEqual([["globex"], "paused"]);
    expect(told).toEqual(
      expect.arrayContaining([
        { ...acme, threadId: "acme" },
        { ...acme, userId: "ann" },
      ]),
    );
    const platforms = await runtime.run(echo, "Eval", { derivedFrom: [{ threadId: "globex" }] });
    await runtime.deleteTenant("globex");
    expect([await left(), await codeOf(runtime.get(platforms.id))]).toEqual([["acme"], "run_not_found"]);
    expect(told.slice(-2)).toEqual([{ ...globex, userId: "ann" }, globex]);
    expect((await runtime.run(waiter, "", globex)).status).toBe("paused");
  });

  test("a deletion without a tenant leaves a tenant's signal that names the same thread", async () => {
    const runtime = await start();
    await runtime.run(echo, "Hi", { threadId: "t" });
    await runtime.signal("bank:1001", "Kept", { ...acme, threadId: "t" });
    await runtime.deleteThread("t");
    expect((await runtime.run(waiter, "", acme)).output).toBe("Kept");
  });

  test("one tenant's backlog does not keep another's run waiting", async () => {
    const [order, full] = [[], gate()];
    const job = workflow({ name: "job", run: (_, ctx) => ctx.step("work", () => void order.push(ctx.tenantId)) });
    const runtime = await start({ agents: [job] });
    for (const owner of [...Array(40).fill(acme), globex, globex])
      await runtime.schedule(job, "", { ...owner, at: new Date() });
    void runtime.work({ concurrency: 2, onRun: () => order.length === 42 && full.release() });
    await full;
    expect(order.lastIndexOf("globex")).toBeLessThan(6);
  });
});

test.each([null, "", 7, "x".repeat(201)])(
  "the tenantId %j is refused everywhere, and is never taken for none",
  async (tenantId) => {
    const runtime = await open();
    const attempts = [
      runtime.run(echo, "", { tenantId }),
      ...["runs", "inbox", "decisions", "schedules"].map((name) => runtime[name]({ tenantId })),
      ...["deleteUser", "unschedule"].map((name) => runtime[name]("ann", { tenantId })),
      runtime.signal("paid", true, { tenantId }),
      runtime.decide("request", { approve: true, tenantId }),
      runtime.deleteTenant(tenantId),
    ];
    expect(new Set(await Promise.all(attempts.map(codeOf)))).toEqual(new Set(["invalid_option"]));
  },
);

describe.each(["the runtime's store", "a store of its own"])("memory in %s", (where) => {
  async function setUp() {
    const store = sharedStore(tempDir());
    const place = where === "the runtime's store" ? store : sharedStore(tempDir());
    const memory = await openMemory({ store: place });
    const note = spy((_, { userId }) => memory.remember({ userId, key: "note", text: "From a tool" }));
    const talk = caller([call("note")], { tools: { note }, middleware: [memory.middleware()] });
    const runtime = await open({ store, agents: [talk] });
    const say = (owner, text, threadId) => runtime.run(talk, text, { ...owner, userId: "ann", threadId });
    return { memory, runtime, talk, say, stored: async () => (await contentsOf(store)) + (await contentsOf(place)) };
  }

  test("is each tenant's own, also for a tool that names only the user", async () => {
    const { memory, talk, say } = await setUp();
    await say(acme, "My bees are in Oslo");
    await say(globex, "Where are my bees?");
    expect(JSON.stringify(talk.requests.slice(2))).not.toContain("Oslo");
    await say(acme, "Where are my bees?");
    expect(JSON.stringify(talk.requests.at(-1))).toContain("Oslo");
    expect([await memory.list({ userId: "ann" }), await memory.users(), await memory.users(acme)]).toEqual([
      [],
      [],
      ["ann"],
    ]);
    expect(await memory.list({ ...globex, userId: "ann", key: "note" })).toMatchObject([globex]);
    await memory.close();
  });

  test("is the run's tenant's in a workflow's body and in an input hook too", async () => {
    const { memory, runtime } = await setUp();
    const note = (text) => memory.remember({ userId: "ann", text }).then(() => undefined);
    const inner = workflow({ name: "inner", run: () => note("Body") });
    const outer = workflow({ name: "outer", run: (_, ctx) => ctx.step("start", () => runtime.run(inner, "", globex)) });
    await runtime.run(outer, "", acme);
    await runtime.run(
      caller([], { name: "hooked", middleware: [{ name: "notes", onInput: () => note("Hook") }] }),
      "Hi",
      acme,
    );
    const textsOf = async (owner) => (await memory.list({ ...owner, userId: "ann" })).map(({ text }) => text);
    expect([await textsOf(acme), await textsOf(globex), await textsOf({})]).toEqual([["Hook"], ["Body"], []]);
    await memory.close();
  });

  test("goes with its own tenant's thread or with the tenant, also after a prune", async () => {
    const { memory, runtime, say, stored } = await setUp();
    await say(acme, "marker-first", "t");
    await say(acme, "marker-second", "u");
    await runtime.prune({ olderThan: 0 });
    await say(globex, "marker-other", "t");
    await runtime.deleteThread("t");
    const markers = async () => [...new Set((await stored()).match(/marker-(first|second|other)/g))].sort();
    expect(await markers()).toEqual(["marker-first", "marker-second"]);
    await runtime.deleteThread("t");
    expect(await markers()).toEqual(["marker-second"]);
    await runtime.deleteTenant("acme");
    expect([await markers(), await memory.owners()]).toEqual([[], [{ ...globex, userId: "ann" }]]);
    expect(await stored()).not.toContain("acme");
    await memory.close();
  });
});

test.each(STORES)(
  "in %s, spending counts a run once through its pauses, and goes only with its tenant",
  async (_, newStore) => {
    const store = await openStore(newStore());
    const runtime = await open({ store });
    const usage = { inputTokens: 100, outputTokens: 10 };
    const script = ({ results }) =>
      results.length > 0 ? { text: "Done.", usage } : { toolCalls: [call("pay")], usage };
    const priced = model(scriptedModel(script), { price: { input: 2500, output: 25_000 } });
    const desk = agent({ name: "desk", model: priced, tools: { pay: spy(undefined, { needsApproval: true }) } });
    await Promise.all(
      [acme, acme, acme].map(async (owner) =>
        settle(runtime, await runtime.run(desk, "Pay", { ...owner, userId: "ann" }), { approve: true }),
      ),
    );
    await runtime.run(desk, "Pay", globex);
    const totals = (query) => store.spending({ since: "2000-01-01", ...query });
    const acmes = [
      {
        day: expect.stringMatching(/^\d{4}-\d\d-\d\d$/),
        tenantId: "acme",
        origin: "live",
        agent: "desk",
        model: priced.name,
        runs: 3,
        inputTokens: 600,
        outputTokens: 60,
        usd: 3,
        unpriced: 0,
      },
    ];
    expect([await totals(acme), await totals({ tenantId: null }), await totals({ since: "2999-01-01" })]).toEqual([
      acmes,
      [],
      [],
    ]);
    await runtime.deleteUser("ann", acme);
    expect(await totals()).toMatchObject([...acmes, { tenantId: "globex", runs: 1, usd: 0.5 }]);
    await runtime.deleteTenant("globex");
    expect(await totals()).toEqual(acmes);
    await runtime.close();
    await store.close();
  },
);
