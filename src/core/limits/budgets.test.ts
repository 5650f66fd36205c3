import { describe, expect, test } from "vitest";
import { acme, dollar, MIDNIGHT, price, spender, start } from "../../../test/support/budgets.ts";
import { call, calls, open, settle, spy } from "../../../test/support/helpers.ts";
import { emptyStore } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { guard } from "../../features/guards/index.ts";
import { replay } from "../../features/replay/replay.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { model } from "../../index.ts";

describe("a key", () => {
  const statusesOf = async (budgets, owners) => {
    const [{ runtime }, statuses] = [await start(0, { budgets }), []];
    for (const owner of owners) statuses.push((await runtime.run(spender(), "Hi", owner)).status);
    return statuses;
  };
  const globex = { tenantId: "globex", userId: "ann" };

  test("that is the user's id is one budget in each tenant", async () => {
    const budgets = ({ userId }) => [{ key: userId, usd: 1, per: "day" }];
    expect(await statusesOf(budgets, [acme, globex, { userId: "ann" }, acme])).toEqual([
      "done",
      "done",
      "done",
      "paused",
    ]);
  });

  test("that is a tenant's id is out of reach for another tenant's user of that name", async () => {
    const budgets = ({ tenantId, userId }) => [tenantId, userId].map((key) => ({ key, usd: 1, per: "day" }));
    expect(await statusesOf(budgets, [{ ...globex, userId: "acme" }, acme])).toEqual(["done", "done"]);
  });

  test.each([
    [undefined, globex, "paused"],
    ["tenant", globex, "done"],
    ["store", { ...globex, userId: "all" }, "paused"],
  ])("of any other text with the scope %s leaves a run of %o %s", async (scope, other, status) => {
    expect(await statusesOf(() => [{ key: "all", usd: 1, per: "day", scope }], [acme, other])).toEqual([
      "done",
      status,
    ]);
  });
});

test.each([
  ["day", "Europe/Oslo", "2030-03-30T12:00Z", "2030-03-30T23:00Z"],
  ["day", "Europe/Oslo", "2030-03-30T23:00Z", "2030-03-31T22:00Z"],
  ["day", "Asia/Kathmandu", "2030-03-30T12:00Z", "2030-03-30T18:15Z"],
  ["month", "America/Los_Angeles", "2031-01-01T07:59Z", "2031-01-01T08:00Z"],
  ["month", undefined, "2032-02-01T00:00Z", "2032-03-01T00:00Z"],
])("a %s in %s at %s ends at %s", async (per, timeZone, now, end) => {
  const runtime = await world(emptyStore(), () => Date.parse(now)).boot({
    budgets: () => [{ key: "k", usd: 1, per, timeZone }],
  });
  expect(await runtime.budgets()).toMatchObject([{ resetsAt: Date.parse(end) }]);
});

test.each([
  [({ tenantId }) => [{ key: tenantId, usd: 5, per: "day" }], "has no tenant"],
  [() => undefined, "Return []"],
  [() => [{ key: "k", usd: Number.NaN, per: "day" }], "number of at least 0"],
  [() => [{ key: "k", usd: "5", per: "day" }], "number of at least 0"],
  [() => [{ key: "k", usd: 5, per: "week" }], '"day" or "month"'],
  [() => [{ key: "k", usd: 5, per: "day", timeZone: "Mars" }], "Europe/Oslo"],
  [() => [{ key: "k", usd: 5, per: "day", timezone: "UTC" }], 'Did you mean "timeZone"'],
  [() => Promise.reject(new Error("No database.")), "The cause was passed to onError"],
])("a budgets function that gives no budgets lets no request out: %s", async (budgets, words) => {
  const [{ runtime }, subject] = [await start(0, { budgets }), spender()];
  const run = await runtime.run(subject, "Hi");
  expect([run.status, run.error.message, subject.requests]).toEqual(["failed", expect.stringContaining(words), []]);
});

test("a budget refuses a model with no price, and does not stop a free one", async () => {
  const { runtime, join } = await start(0);
  const [unpriced, free] = [undefined, { input: 0, output: 0 }].map((price) => spender(undefined, {}, { price }));
  expect((await runtime.run(unpriced, "Hi", acme)).error.code).toBe("price_unknown");
  expect((await runtime.run(free, "Hi", acme)).status).toBe("done");
  expect((await (await join({ budgets: () => [] })).run(unpriced, "Hi", acme)).status).toBe("done");
  await expect(open({ budgets: [] })).rejects.toThrow("budgets must be a function");
});

describe("an agent.run() inside a run", () => {
  const free = { price: { input: 0, output: 0 } };
  const outer = (tool) =>
    spender(
      ({ results }) => (results.length > 0 ? String(results[0]) : calls(call("tool"))),
      { tools: { tool } },
      free,
    );

  test("spends that run's budget, and pauses it if its tool is safe to repeat", async () => {
    const [{ runtime, plan, used }, inner] = [await start(1), spender()];
    const subject = outer(spy(async () => (await inner.run("Hi")).text, { effect: "read" }));
    expect([(await runtime.run(subject, "One", acme)).text, await used()]).toEqual(["Done.", 1]);
    const run = await runtime.run(subject, "Two", acme);
    expect(run).toMatchObject({ status: "paused", wakeAt: MIDNIGHT, requests: [{ kind: "limit" }] });
    plan.usd = 2;
    expect([(await runtime.resume(run.id)).text, await used()]).toEqual(["Done.", 2]);
  });

  test("throws in a write, which is not run again", async () => {
    const [{ runtime }, inner] = [await start(0), spender()];
    const write = spy(() => inner.run("Hi").catch(({ code }) => code));
    expect((await runtime.run(outer(write), "One", acme)).text).toBe("budget_reached");
    expect([write.inputs.length, inner.requests.length]).toEqual([1, 0]);
  });

  test("lets nothing past a guard whose judge could not be asked", async () => {
    const [{ runtime }, judge] = [await start(0), spender()];
    const check = async (text) => ((await judge.run(text)).text === "Bad." ? { block: "Bad." } : undefined);
    const guarded = (where) => spender(() => "Unchecked.", { middleware: [guard({ [where]: check })] }, free);
    expect(await runtime.run(guarded("output"), "Hi", acme)).toMatchObject({ status: "paused", text: "" });
    const { error } = await runtime.run(guarded("input"), "Hi", acme);
    expect(error).toMatchObject({ code: "input_unchecked", message: expect.stringContaining("budget of $0 a day") });

    const pay = spy();
    const paying = spender(
      [calls(call("pay", { to: "x" })), "Over."],
      { tools: { pay }, middleware: [guard({ calls: check })] },
      free,
    );
    await runtime.run(paying, "Hi", acme);
    expect(pay.inputs).toEqual([]);
  });
});

test("a run that has paused on a budget under a model function can be replayed", async () => {
  const own = model({ ...scriptedModel([dollar]), modelId: "own" }, { price, maxOutputTokens: 1000 });
  const [{ runtime, store, plan }, subject] = [await start(0, { model: () => own }), spender()];
  const run = await runtime.run(subject, "Hi", acme);
  plan.usd = 5;
  await settle(runtime, run, { approve: true });
  expect(await replay({ store, runId: run.id }, subject)).toMatchObject({ status: "done", text: "Done." });
});
