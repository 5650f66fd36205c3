import { describe, expect, test } from "vitest";
import { call, caller, settle, spy } from "../../../test/support/helpers.ts";
import { world } from "../../../test/support/world.ts";

import { ToolError, workflow } from "../../index.ts";

const once = ({ order }) => order;
const payer = (name, pay, input = { order: "A" }) => caller([call(name, input)], { tools: { [name]: pay } });

describe("a renamed tool", () => {
  test.each([
    ["old", "new"],
    ["new", "old"],
  ])("repeats nothing that was paid by the %s code in the %s", async (...order) => {
    const pay = spy(() => "paid", { once });
    const code = { old: payer("refund", pay), new: payer("issue", { ...pay, aliases: ["refund"] }) };
    const runtime = await world().boot();
    for (const which of order) expect((await runtime.run(code[which], "Go.")).text).toContain("paid");
    expect(pay.inputs).toHaveLength(1);
  });

  test("is in conflict with other input under its old name, and frees both names if nothing happened", async () => {
    const pay = spy(() => (pay.inputs.length === 1 ? Promise.reject(new ToolError("No.")) : "paid"), { once });
    const renamed = { ...pay, aliases: ["refund"] };
    const runtime = await world().boot();
    await runtime.run(payer("issue", renamed), "Go.");
    expect((await runtime.run(payer("refund", pay), "Go.")).text).toBe("paid");
    expect((await runtime.run(payer("issue", renamed, { order: "A", more: 1 }), "Go.")).text).toMatch(/used before/);
  });

  test.each(["its own run", "another run"])(
    "is reconciled and tried again with the first idempotency key, in %s",
    async (where) => {
      const here = world();
      let victim = await here.boot();
      const keys = [];
      const pay = spy((_, ctx) => keys.push(ctx.idempotencyKey) && (victim?.kill() ?? "paid"), {
        once,
        reconcile: (_, ctx) => keys.push(ctx.idempotencyKey) && null,
      });
      await expect(victim.run(payer("refund", pay), "Go.")).rejects.toThrow("killed");
      victim = undefined;
      const renamed = payer("issue", { ...pay, aliases: ["refund"] });
      const runtime = await here.boot({ agents: [renamed] });
      const run = await (where === "another run" ? runtime.run(renamed, "Go.") : runtime.resume(await here.latest()));
      expect([run.text, keys.length, new Set(keys).size]).toEqual(["paid", 3, 1]);
    },
  );
});

test("a renamed workflow keeps its keys, and undoing frees them under both names", async () => {
  const log = [];
  const flow = (name, aliases) =>
    workflow({
      name,
      aliases,
      async run({ order, fails }, ctx) {
        await ctx.step("pay", () => log.push(order), { once: order, compensate: () => log.push(`undo ${order}`) });
        if (fails) throw new Error("No.");
      },
    });
  const [before, after, runtime] = [flow("old", []), flow("new", ["old"]), await world().boot()];
  await runtime.run(before, { order: "A" });
  await runtime.run(after, { order: "A" });
  await runtime.run(after, { order: "B", fails: true });
  await runtime.run(before, { order: "B" });
  expect(log).toEqual(["A", "B", "undo B", "B"]);
});

test("nobody is asked to approve a key that is paid, and every other key still needs approval", async () => {
  const pay = spy(() => "paid", { once, needsApproval: true });
  const runtime = await world().boot();
  await settle(runtime, await runtime.run(payer("pay", pay), "Go."), { approve: true });
  expect((await runtime.run(payer("pay", pay), "Go.")).text).toContain("paid");
  expect((await runtime.run(payer("pay", pay, { order: "A", more: 1 }), "Go.")).text).toMatch(/used before/);
  expect((await runtime.run(payer("pay", pay, { order: "B" }), "Go.")).status).toBe("paused");
  expect(pay.inputs).toHaveLength(1);
});

describe("a key whose step another run may still undo", () => {
  test.each([
    ["is paid anew if that run undoes it", "fail", ["pay", "refund", "pay"]],
    ["gives the first result if that run ends well", "ship", ["pay"]],
  ])("%s", async (_, answer, expected) => {
    const log = [];
    const flow = workflow({
      name: "order",
      async run(isFirst, ctx) {
        await ctx.step("pay", () => log.push("pay"), { once: "A", compensate: () => log.push("refund") });
        if (isFirst && (await ctx.ask("go", { question: "Ship?" })) === "fail") throw new Error("No.");
      },
    });
    const { boot, skip } = world();
    const runtime = await boot({ agents: [flow] });
    const [first, second] = [await runtime.run(flow, true), await runtime.run(flow, false)];
    expect([second.error.code, (await runtime.inbox()).at(-1).kind]).toEqual(["once_pending", "blocked"]);
    await settle(runtime, first, { answer });
    skip(60_000);
    await runtime.recover();
    expect([(await runtime.get(second.id)).status, log, await runtime.inbox()]).toEqual(["done", expected, []]);
  });

  test("is waited for without a pause while that run executes", async () => {
    const pay = spy(() => "receipt");
    const flow = workflow({ run: (_, ctx) => ctx.step("pay", () => pay.execute({}), { once: "A", compensate() {} }) });
    const runtime = await world().boot();
    const runs = await Promise.all([runtime.run(flow, ""), runtime.run(flow, "")]);
    expect([runs.map(({ output }) => output), pay.inputs.length]).toEqual([["receipt", "receipt"], 1]);
  });
});

test.each([
  ["idempotent", "idempotent", "done"],
  ["write", "idempotent", "in_doubt"],
  ["idempotent", "write", "in_doubt"],
])("after a crash in a step that is %s, another run's %s step with its key is %s", async (first, second, expected) => {
  const here = world();
  let victim = await here.boot();
  const keys = [];
  const pay = ({ idempotencyKey }) => keys.push(idempotencyKey) && (victim?.kill() ?? "receipt");
  const flow = workflow({ name: "order", run: (effect, ctx) => ctx.step("pay", pay, { once: "A", effect }) });
  await expect(victim.run(flow, first)).rejects.toThrow("killed");
  victim = undefined;
  const [crashed, runtime] = [await here.latest(), await here.boot({ agents: [flow] })];
  const run = await runtime.run(flow, second);
  expect(run.requests[0]?.kind ?? run.status).toBe(expected);
  if (expected === "done") {
    expect([run.output, (await runtime.resume(crashed)).output]).toEqual(["receipt", "receipt"]);
    expect([keys, await runtime.inbox()]).toEqual([[keys[0], keys[0]], []]);
  } else expect(keys).toHaveLength(1);
});

test("a repeat whose first run is pruned gets the result that reconcile finds", async () => {
  const receipts = new Map();
  const flow = workflow({
    run: (_, ctx) =>
      ctx.step("pay", ({ idempotencyKey }) => receipts.set(idempotencyKey, "receipt") && "receipt", {
        once: "A",
        reconcile: ({ idempotencyKey }) => ({ output: `${receipts.get(idempotencyKey)} found` }),
      }),
  });
  const { boot, skip } = world();
  const runtime = await boot();
  await runtime.run(flow, "");
  skip(5000);
  expect([await runtime.prune({ olderThan: 1000 }), (await runtime.run(flow, "")).output]).toEqual([
    1,
    "receipt found",
  ]);
});
