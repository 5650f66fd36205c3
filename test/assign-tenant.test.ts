import { expect, test, vi } from "vitest";
import { openStore } from "../src/adapters/stores/open.ts";
import { openMemory } from "../src/features/memory/index.ts";
import { workflow } from "../src/index.ts";
import { deskAgents } from "./fixtures/desk.ts";
import { gate, open, tempDir } from "./support/helpers.ts";
import { project } from "./support/project.ts";
import { contentsOf, copyOfFrozen, isOnPostgres, sharedStore } from "./support/stores.ts";

const acme = { tenantId: "acme" };
const assign = (store) => project().stepwell("assign-tenant", "acme", "--json", "--store", store);

test("a store of version 1 becomes one tenant's, whose runs finish and whose old order is not paid again", async () => {
  const store = await copyOfFrozen(isOnPostgres ? "v1.sql" : "v1.db");
  const entries = async (owner) => {
    const memory = await openMemory({ store });
    const found = [
      await memory.list({ ...owner, userId: "ann" }),
      (await memory.recall({ ...owner, userId: "ann", query: "bees" })).map(({ id }) => id),
    ];
    await memory.close();
    return found;
  };
  const [listed, recalled] = await entries({});
  expect(JSON.parse((await assign(store)).stdout)).toEqual({ runs: 12, schedules: 0, memories: listed.length });
  expect([await entries({}), await entries(acme)]).toEqual([
    [[], []],
    [listed.map((entry) => ({ ...entry, ...acme })), recalled],
  ]);
  expect(JSON.parse((await assign(store)).stdout)).toEqual({ runs: 0, schedules: 0, memories: 0 });

  const opened = await openStore(store);
  const totals = await opened.spending({ ...acme, since: "" });
  const tokens = (await opened.runs(acme)).reduce((sum, { usage }) => sum + usage.inputTokens, 0);
  await opened.close();
  expect([tokens > 0, totals.reduce((sum, { inputTokens }) => sum + inputTokens, 0)]).toEqual([true, tokens]);

  const paid = [];
  const runtime = await open({ store, agents: deskAgents((order) => paid.push(order) && `paid ${order}`) });
  await runtime.recover();
  const decisions = {
    approval: { approve: true },
    question: { answer: "Blue" },
    limit: { approve: true },
    in_doubt: { happened: true },
  };
  for (const { id, kind } of await runtime.inbox(acme)) await runtime.decide(id, { ...decisions[kind], ...acme });
  await runtime.recover();
  expect([await runtime.inbox(), paid.sort()]).toEqual([[], ["B", "C", "D", "G", "H", "undo F"]]);
  for (const { id } of await runtime.runs()) expect(await runtime.get(id)).toMatchObject(acme);
  expect((await runtime.run("desk", "pay A", { ...acme, userId: "ann" })).requests[0].question).toContain(
    "without a tenant",
  );
  expect(await runtime.decisions(acme)).toEqual(await runtime.decisions());
  await runtime.deleteTenant("acme");
  expect([await runtime.runs(), await entries(acme)]).toEqual([[], [[], []]]);
});

test("waits, signals, schedules, keys and copies move along, and other tenants' data stays", async () => {
  const store = sharedStore(tempDir());
  const waiter = workflow({ name: "waiter", run: (name, ctx) => ctx.waitForSignal("wait", { name }) });
  const echo = workflow({ name: "echo", run: (input) => input });
  const runtime = await open({ store, agents: [waiter, echo] });
  const waiting = await runtime.run(waiter, "late");
  await runtime.signal("early", "Kept");
  await runtime.schedule(echo, "Tick", { id: "once", at: new Date() });
  const keyed = await runtime.run(echo, "Old", { key: "a" });
  const twins = [await runtime.run(echo, "Old", { key: "b" }), await runtime.run(echo, "Old", { ...acme, key: "b" })];
  await runtime.run(echo, "marker-copy", { derivedFrom: [{ userId: "ann" }] });
  const others = await runtime.run(echo, "Other", { tenantId: "globex", threadId: "g" });
  const platforms = await runtime.run(echo, "Eval", { derivedFrom: [{ threadId: "g" }] });
  expect(JSON.parse((await assign(store)).stdout)).toEqual({ runs: 4, schedules: 1, memories: 0 });

  expect([await runtime.get(others.id), await runtime.get(platforms.id)]).toEqual([others, platforms]);
  for (const [key, { id }] of [
    ["a", keyed],
    ["b", twins[1]],
  ])
    expect((await runtime.run(echo, "Old", { ...acme, key })).id).toBe(id);
  expect(await runtime.signal("late", "Paid", acme)).toEqual({ status: "delivered", runId: waiting.id });
  expect((await runtime.run(waiter, "early", acme)).output).toBe("Kept");
  expect((await runtime.recover()).map(({ tenantId, output }) => `${tenantId} ${output}`).sort()).toEqual([
    "acme Paid",
    "acme Tick",
  ]);
  await runtime.deleteUser("ann", acme);
  expect(await contentsOf(store)).not.toContain("marker-copy");
});

test("it changes nothing while a run is executing, or if a schedule would be lost", async () => {
  const [store, begun, ended] = [sharedStore(tempDir()), gate(), gate()];
  const slow = workflow({
    name: "slow",
    run: (_, ctx) => ctx.step("work", () => Promise.all([begun.release(), ended])),
  });
  const runtime = await open({ store });
  const running = runtime.run(slow, "");
  await begun;
  expect(await assign(store)).toMatchObject({ status: 1, stderr: expect.stringContaining("Stop it first") });
  ended.release();
  await running;
  for (const owner of [{}, acme]) await runtime.schedule(slow, "", { ...owner, id: "daily", cron: "@yearly" });
  expect(await assign(store)).toMatchObject({ status: 1, stderr: expect.stringContaining('"daily" exists') });
  expect(await runtime.runs(acme)).toEqual([]);
});

test("a call that was cut short keeps its idempotency key, and of two entries the later stays", async () => {
  const [store, begun, keys] = [sharedStore(tempDir()), gate(), []];
  const pay = ({ idempotencyKey, signal }) =>
    keys.push(idempotencyKey) > 1
      ? "Paid."
      : new Promise((_, reject) => begun.release(signal.addEventListener("abort", reject)));
  const refund = workflow({
    name: "refund",
    run: (_, ctx) => ctx.step("pay", pay, { effect: "idempotent", once: "1001" }),
  });
  const first = await open({ store });
  const { id } = await first.start(refund, "");
  await begun;
  await first.close();
  const memory = await openMemory({ store });
  const { savedAt } = await memory.remember({ ...acme, userId: "ann", key: "city", text: "Oslo" });
  await vi.waitUntil(() => Date.now() > savedAt);
  await memory.remember({ userId: "ann", key: "city", text: "Bergen" });

  await assign(store);
  const second = await open({ store, agents: [refund] });
  expect([(await second.resume(id)).output, (await second.run(refund, "", acme)).output]).toEqual(["Paid.", "Paid."]);
  expect([keys, await memory.list({ ...acme, userId: "ann" })]).toMatchObject([
    [keys[0], keys[0]],
    [{ text: "Bergen" }],
  ]);
  await memory.close();
});
