import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { openStore } from "../src/adapters/stores/open.ts";
import { ChannelTables } from "../src/apps/channels/tables.ts";
import { systemHost } from "../src/core/engine/lease.ts";
import { evaluate } from "../src/features/evals/index.ts";
import { openMemory } from "../src/features/memory/index.ts";
import { replay } from "../src/features/testing/index.ts";
import { openRuntime } from "../src/wiring/runtime.ts";
import { deskAgents, deskSuite } from "./fixtures/desk.ts";
import { CARD_PLACE, FROZEN_AT, office } from "./fixtures/office.ts";
import { expectThreadUsable, open } from "./support/helpers.ts";
import { copyOfFrozen, isOnPostgres } from "./support/stores.ts";

const folder = join(import.meta.dirname, "fixtures");
const DECISIONS = {
  approval: { approve: true },
  question: { answer: "Blue" },
  limit: { limits: { turns: 5 } },
  in_doubt: { happened: true, output: "receipt" },
};

const frozen = (ending) => readdirSync(folder).filter((name) => name.endsWith(ending));
const STORES = frozen(isOnPostgres ? ".sql" : ".db");

test.each(frozen(".recording.json"))("the recording %s replays", async (name) => {
  const [desk] = deskAgents(() => expect.unreachable());
  expect((await replay(join(folder, name), desk)).text).toBe("Got: paid A");
});

test.each(frozen(".report.json"))("the report %s is a baseline", async (name) => {
  const gate = async (pay) => (await evaluate(deskSuite(pay), { baseline: join(folder, name) })).passed;
  expect([await gate((order) => `paid ${order}`), await gate(() => "refused")]).toEqual([true, false]);
});

test.each(STORES)("the store %s opens, and its runs finish", async (name) => {
  const store = await copyOfFrozen(name);
  const paid = [];
  const runtime = await open({ store, agents: deskAgents((order) => paid.push(order) && `paid ${order}`) });
  const ids = (await runtime.runs()).reverse().flatMap(({ id, tenantId }) => (tenantId ? [] : id));
  const inbox = async () => (await runtime.inbox()).filter(({ runId }) => ids.includes(runId));
  expect((await inbox()).map(({ kind }) => kind).join()).toBe("approval,approval,question,limit,approval,in_doubt");

  await runtime.recover();
  for (const { id, kind } of await inbox()) await runtime.decide(id, DECISIONS[kind]);
  await runtime.recover();
  const runs = await Promise.all(ids.map((id) => runtime.get(id)));
  expect(runs.map(({ threadId, status, text, error }) => `${threadId} ${status}: ${error?.message ?? text}`)).toEqual([
    "finished done: Got: paid A",
    `finished done: Got: ${"é\0😀".repeat(50)}`,
    "approval done: Got: paid B",
    "approval done: Got: paid C",
    "nested done: Got: Got: paid D",
    "question done: Got: Blue",
    "limit done: Got: paid E",
    "sleeping failed: No seats.",
    "decided done: Got: paid G",
    "compacted done: Prices are in euros. Never twice. Page 1 is noted. Several pages",
    "crashed done: Got: receipt",
    "doubt done: Got: receipt",
  ]);
  expect((await runtime.run("desk", "pay A", { userId: "ann" })).text).toMatch(/repeat.*paid A/);
  expect(paid.sort()).toEqual(["B", "C", "D", "G", "H", "undo F"]);
  expect((await runtime.messages("finished"))[6].content[0].output.value).toBe("é\0😀".repeat(3000));
  await expectThreadUsable(runtime, "finished");

  const memory = await openMemory({ store });
  for (const query of ["東京", "keeping a bee", "home"])
    expect(await memory.recall({ userId: "ann", query })).toMatchObject([{ key: "home_city" }]);
  expect(await memory.list({ userId: "ann", kind: "procedural" })).toMatchObject([
    { text: "Be brief.", pending: true },
  ]);
  expect(await memory.related({ userId: "ann", entity: "bo" })).toMatchObject([{ text: "Ann knows Bo" }]);
  await memory.close();
});

describe.each(STORES.filter((name) => !name.startsWith("v1.")))("the tenants of the store %s", (name) => {
  const [ACME, ANN] = [{ tenantId: "acme" }, { tenantId: "acme", userId: "ann" }];

  /** Opens a copy some hours after it was written. */
  async function reopen(hours = 1, options = {}) {
    const [store, paid] = [await copyOfFrozen(name), []];
    const host = { ...systemHost(), now: () => FROZEN_AT + hours * 3_600_000 };
    const pay = (order) => paid.push(order) && `paid ${order}`;
    const runtime = await openRuntime({ store, ...office(pay), ...options }, host);
    onTestFinished(() => runtime.close());
    const latest = async (threadId) => runtime.get((await runtime.runs({ threadId }))[0].id);
    const send = (threadId, input) => runtime.run("office", input, { threadId, ...ANN });
    return { store, paid, runtime, latest, send };
  }

  test("have their requests, and each decision takes effect once", async () => {
    const notified = [];
    const { runtime, paid, latest } = await reopen(1, { onRequest: ({ tool }) => notified.push(tool) });
    const inbox = await runtime.inbox(ACME);
    expect(inbox).toMatchObject([
      { description: "Wire L", approvers: 2, role: "finance", approvedBy: ["amy"] },
      { kind: "approval", input: { order: "P" } },
      { kind: "escalation" },
    ]);
    await runtime.decide(inbox[0].id, { approve: true, by: "bob", roles: ["finance"] });
    await runtime.decide(inbox[1].id, { approve: true });
    await runtime.decide((await latest("client")).requests[0].id, { answer: "Oslo" });
    await runtime.recover();
    expect([paid.sort(), notified]).toEqual([["L", "P", "hang3"], ["wire"]]);
    for (const [threadId, result] of Object.entries({
      rule: "paid L",
      waiting: "paid P",
      client: "Oslo",
      rendering: "paid hang3",
    }))
      expect(await latest(threadId)).toMatchObject({ status: "done", text: expect.stringContaining(result) });
  });

  test("keep their once keys, grants and audit trail", async () => {
    const { runtime, paid, send } = await reopen();
    const rows = await runtime.decisions(ACME);
    expect(rows.map(({ by, input, decision, outcome }) => [by, input?.order, decision, outcome])).toEqual([
      ["amy", "L", { approve: true, note: "Checked." }, "pending"],
      ["amy", "M", { approve: true, always: true }, "succeeded"],
      ["amy", "N", { approve: true, always: true }, "succeeded"],
      ["bob", "N", { always: false }, undefined],
      ["amy", undefined, { approve: true }, "succeeded"],
    ]);
    expect((await send("again", "do pay K")).text).toMatch(/repeat.*paid K/);
    expect((await send("granted", "do refund M")).status).toBe("done");
    expect((await send("revoked", "do refund N")).status).toBe("paused");
    expect(paid).toEqual(["M"]);
  });

  test("get their signals, ticks and reminders", async () => {
    const { runtime, latest } = await reopen(8);
    expect(await runtime.signal("bank:Q", "late", ACME)).toMatchObject({ status: "delivered" });
    expect(await runtime.signal("bank:R", "again", { ...ACME, key: "delivery-1" })).toMatchObject({ status: "repeat" });
    expect((await runtime.run("invoice", "R", ANN)).text).toBe("early");
    await runtime.recover();
    for (const [threadId, text] of Object.entries({ signal: "late", scheduled: "Report.", reminded: "Call Ann." }))
      expect(await latest(threadId)).toMatchObject({ status: "done", text: expect.stringContaining(text) });
    expect(await runtime.schedules(ACME)).toMatchObject([{ id: "daily", nextAt: Date.UTC(2026, 0, 2, 7) }]);
  });

  test("stay within their budgets until the day ends", async () => {
    const { runtime, latest } = await reopen();
    await runtime.recover();
    expect(await runtime.budgets({ tenantId: "bolt" })).toMatchObject([{ used: 1, reserved: 0 }]);
    expect((await latest("budget")).requests).toMatchObject([{ kind: "limit" }]);
    const nextDay = await reopen(25);
    await nextDay.runtime.recover();
    expect((await nextDay.latest("budget")).text).toBe("Heard: First. + Second.");
  });

  test("keep their rewinds and takeovers", async () => {
    const { runtime, send } = await reopen();
    expect((await send("rewound", "Next.")).text).toBe("Heard: Kept. + Next.");
    expect(await runtime.getTakeover("escalated")).toMatchObject({ status: "escalated" });
    expect(await runtime.getTakeover("taken")).toMatchObject({ status: "taken-over", by: "olga" });
    await runtime.handBack("taken");
    expect((await send("taken", "Thanks.")).text).toContain("A new lamp is on its way.");
  });

  test("have their own memory and Slack threads, which a deletion reaches", async () => {
    const { store, runtime, latest } = await reopen();
    const [memory, opened] = [await openMemory({ store }), await openStore(store)];
    const slack = await ChannelTables.open(opened, "slack");
    onTestFinished(() => Promise.all([memory.close(), slack.close(), opened.close()]));
    expect(await memory.list(ANN)).toMatchObject([{ text: "Lives in Oslo." }]);
    expect((await latest(await slack.threadAt("CHELP:1", ANN, CARD_PLACE))).text).toBe("Heard: Hello.");
    const card = { ...CARD_PLACE, message: "1.000001" };
    expect(await slack.postsOf((await latest("rule")).id, "cards")).toMatchObject([card]);

    await runtime.deleteTenant("acme");
    const left = [runtime.runs(ACME), runtime.schedules(ACME), runtime.decisions(ACME), memory.list(ANN)];
    expect(await Promise.all(left)).toEqual([[], [], [], []]);
    expect([await slack.hasThread("CHELP:1"), await slack.erasedCards()]).toMatchObject([false, [card]]);
    expect(await memory.list({ userId: "ann" })).toHaveLength(3);
  });
});
