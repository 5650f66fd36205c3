import { describe, expect, test, vi } from "vitest";
import { call, calls, forever, gate, httpError, open, settle, spy, tempDir } from "../../../test/support/helpers.ts";
import { contentsOf, emptyStore, sharedStore } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { guard } from "../../features/guards/index.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, model, workflow } from "../../index.ts";

const [NOON, MIDNIGHT] = [Date.UTC(2030, 2, 30, 12), Date.UTC(2030, 2, 31)];
const acme = { tenantId: "acme", userId: "ann" };
const price = { input: 0, output: 1000 };
const dollar = { text: "Done.", usage: { inputTokens: 10, outputTokens: 1000 } };

/** An agent whose every request reserves $1, and by default costs as much. */
function spender(script = () => dollar, options = {}, settings = {}) {
  const provider = scriptedModel(script);
  const priced = model(provider, { price, maxOutputTokens: 1000, ...settings });
  return Object.assign(agent({ name: "spender", model: priced, ...options }), { requests: provider.requests });
}

/** A runtime at noon, on which each tenant has `plan.usd` a day. */
async function start(usd, options = {}) {
  const [place, plan, errors] = [world(emptyStore(), () => NOON), { usd }, []];
  const budgets = ({ tenantId }) => [{ key: tenantId, usd: plan.usd, per: "day" }];
  const join = (more, how) => place.boot({ budgets, onError: (error) => errors.push(error), ...options, ...more }, how);
  const runtime = await join();
  const used = async (run = acme) => (await runtime.budgets(run))[0].used;
  return { ...place, join, runtime, plan, errors, used };
}

describe("a run that reaches a budget", () => {
  test("pauses on a limit request, and is due when the period ends", async () => {
    const [{ runtime, skip, used }, subject] = [await start(1.5), spender()];
    expect((await runtime.run(subject, "One", acme)).status).toBe("done");
    const run = await runtime.run(subject, "Two", acme);
    const limit = { name: "budget", max: 1.5, used: 1 };
    expect(run).toMatchObject({ status: "paused", wakeAt: MIDNIGHT, requests: [{ kind: "limit", limit }] });
    expect((await runtime.run(subject, "Other", { tenantId: "globex" })).status).toBe("done");
    expect(await runtime.budgets(acme)).toEqual([
      { key: "acme", usd: 1.5, per: "day", timeZone: "UTC", scope: "tenant", used: 1, reserved: 0, resetsAt: MIDNIGHT },
    ]);

    skip(MIDNIGHT - NOON - 1);
    expect(await runtime.recover()).toEqual([]);
    skip(1);
    expect(await runtime.recover()).toMatchObject([{ id: run.id, status: "done" }]);
    expect([await used(), await runtime.inbox(), await runtime.decisions()]).toEqual([1, [], []]);
  });

  test("pauses again if others have used the new period up", async () => {
    const [{ runtime, skip }, subject] = [await start(1), spender()];
    for (const text of ["One", "Two", "Three"]) await runtime.run(subject, text, acme);
    skip(MIDNIGHT - NOON);
    expect((await runtime.recover()).map(({ status }) => status).sort()).toEqual(["done", "paused"]);
    expect(await runtime.inbox()).toMatchObject([{ expiresAt: MIDNIGHT + 86_400_000 }]);
  });

  test("gets past it by no decision, resume, fork or new message", async () => {
    const [{ runtime }, subject] = [await start(1), spender()];
    const done = await runtime.run(subject, "One", acme);
    const run = await runtime.run(subject, "Two", { ...acme, threadId: "t" });
    const [{ id }] = run.requests;
    for (const limits of [{ usd: 100 }, { budget: 100 }])
      await expect(runtime.decide(id, { limits })).rejects.toThrow("No decision raises a budget");
    expect((await runtime.resume(run.id)).requests).toMatchObject([{ id }]);
    const again = await settle(runtime, run, { approve: true });
    expect(again).toMatchObject({ status: "paused", requests: [{ limit: { max: 1 } }] });
    expect((await runtime.fork(done.id)).status).toBe("paused");
    for (const ifBusy of ["queue", "steer", "background", "supersede"])
      expect((await runtime.run(subject, "More", { ...acme, threadId: "t", ifBusy })).status).toBe("paused");
    expect(await runtime.get(run.id)).toMatchObject({ status: "cancelled", stopReason: "superseded" });
    expect(subject.requests).toHaveLength(1);
  });

  test.each(["approved", "resumed"])("goes on when the budget is raised and it is %s", async (how) => {
    const { runtime, plan } = await start(0);
    const pay = spy(undefined, { needsApproval: true });
    const run = await runtime.run(spender([calls(call("pay"))], { tools: { pay } }), "Pay", acme);
    plan.usd = 5;
    const next = await (how === "approved" ? settle(runtime, run, { approve: true }) : runtime.resume(run.id));
    expect(next.requests.map(({ kind }) => kind)).toEqual(["approval"]);
    expect(next.wakeAt).toBeUndefined();
  });

  test("is cancelled by a denial, even if the budget has room by then", async () => {
    const [{ runtime, plan }, subject] = [await start(0), spender()];
    const run = await runtime.run(subject, "One", acme);
    plan.usd = 5;
    expect((await settle(runtime, run, { approve: false })).status).toBe("cancelled");
    expect(subject.requests).toEqual([]);
  });

  test("has one request for all of its branches", async () => {
    const [{ runtime, skip }, inner] = [await start(2), spender()];
    const fanOut = workflow({
      name: "fan-out",
      run: async (_, ctx) => (await Promise.all([..."abcde"].map((key) => ctx.run(key, inner, key)))).length,
    });
    let run = await runtime.run(fanOut, null, acme);
    for (const sent of [2, 4]) {
      expect([run.requests.length, inner.requests.length]).toEqual([1, sent]);
      skip(86_400_000);
      [run] = await runtime.recover();
    }
    expect(run).toMatchObject({ status: "done", output: 5 });
  });

  test("does not pass off a reply that the budget has cut as its answer", async () => {
    const { runtime, plan } = await start(0.5);
    const reply = ({ maxOutputTokens }) =>
      maxOutputTokens < 1000
        ? { text: "Do", finishReason: "length", usage: { inputTokens: 10, outputTokens: maxOutputTokens } }
        : dollar;
    const run = await runtime.run(spender(reply, {}, { maxOutputTokens: undefined }), "One", acme);
    expect(run.requests).toMatchObject([{ limit: { name: "budget", used: 0.5 } }]);
    plan.usd = 5;
    expect(await runtime.resume(run.id)).toMatchObject({ outcome: "succeeded", text: "Done." });
  });
});

describe("a reservation", () => {
  test("of a request in progress is waited for, in any process", async () => {
    const { runtime, join } = await start(1.5);
    const [sent, reply, looked] = [gate(), gate(), gate()];
    const slow = spender(async () => {
      sent.release();
      await reply;
      return { usage: { inputTokens: 10, outputTokens: 100 }, text: "Cheap." };
    });
    const first = runtime.run(slow, "One", acme);
    await sent;
    const other = await join(
      {},
      { onCall: (when, name) => when === "after" && name === "balances" && looked.release() },
    );
    const second = other.run(spender(), "Two", acme);
    await looked;
    expect(await runtime.budgets(acme)).toMatchObject([{ used: 0, reserved: 1 }]);
    reply.release();
    expect([(await first).status, (await second).status]).toEqual(["done", "done"]);
    expect(await runtime.budgets(acme)).toMatchObject([{ used: 1.1, reserved: 0 }]);
  });

  test("of a silent machine counts as spent once it has expired", async () => {
    const { runtime, join, skip, used } = await start(1.5);
    const [sent, far] = [gate(), await join({}, { machine: "far" })];
    far
      .run(
        spender(() => sent.release() ?? forever()),
        "One",
        acme,
      )
      .catch(() => {});
    await sent;
    far.kill();
    const second = runtime.run(spender(), "Two", acme);
    skip(31_000);
    expect([(await second).status, await used()]).toEqual(["paused", 1]);
  });

  test("is given back for a refused request and at the run's own limit, and kept if the usage is unknown", async () => {
    const { runtime, used } = await start(10);
    await runtime.run(spender([httpError(400)]), "Refused", acme);
    const capped = await runtime.run(spender(undefined, { limits: { usd: 0.5 } }), "Capped", acme);
    expect(capped.requests).toMatchObject([{ limit: { name: "usd" } }]);
    expect(await runtime.budgets(acme)).toMatchObject([{ used: 0, reserved: 0 }]);
    await runtime.run(spender([{ text: "Hm.", usage: null }]), "Unknown", acme);
    expect(await used()).toBe(1);
  });

  test("is made in all of a run's budgets or in none", async () => {
    const budgets = () => [
      { key: "a", usd: 9, per: "day" },
      { key: "a", usd: 5, per: "day" },
      { key: "b", usd: 1, per: "month" },
      { key: "c", usd: Infinity, per: "day" },
    ];
    const { runtime } = await start(0, { budgets });
    await runtime.run(spender(), "One");
    expect((await runtime.run(spender(), "Two")).wakeAt).toBe(Date.UTC(2030, 3, 1));
    expect((await runtime.budgets()).map(({ used, reserved }) => used + reserved)).toEqual([1, 1, 1, 1]);
  });
});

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
  [() => [{ key: "k", usd: Number.NaN, per: "day" }], "number from 0"],
  [() => [{ key: "k", usd: "5", per: "day" }], "number from 0"],
  [() => [{ key: "k", usd: 5, per: "week" }], '"day" or "month"'],
  [() => [{ key: "k", usd: 5, per: "day", timeZone: "Mars" }], "Europe/Oslo"],
  [() => [{ key: "k", usd: 5, per: "day", timezone: "UTC" }], 'Did you mean "timeZone"'],
  [() => Promise.reject(new Error("No database.")), "onError has the cause"],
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
  await expect(open({ budgets: [] })).rejects.toThrow("budgets is a function");
});

test("deleting data refills no budget, and leaves no id in the store", async () => {
  const [store, owner] = [sharedStore(tempDir()), { tenantId: "tenant-secret", userId: "user-secret" }];
  const budgets = ({ tenantId, userId }) => [tenantId, userId].map((key) => ({ key, usd: 2, per: "month" }));
  const runtime = await open({ store, budgets });
  await runtime.run(spender(), "One", owner);
  await runtime.prune({ olderThan: 0 });
  await runtime.run(spender(), "Two", owner);
  await runtime.deleteUser(owner.userId, { tenantId: owner.tenantId });
  await runtime.deleteTenant(owner.tenantId);
  expect(await contentsOf(store)).not.toContain("user-secret");
  expect(await runtime.budgets(owner)).toMatchObject([{ used: 2 }, { used: 2 }]);
  expect((await runtime.run(spender(), "Three", owner)).status).toBe("paused");
});

test("periods that are over are removed, and the present ones stay", async () => {
  const budgets = () => ["day", "month"].map((per) => ({ key: "k", usd: 9, per }));
  const { runtime, skip } = await start(0, { budgets });
  skip(-10 * 86_400_000);
  await runtime.run(spender(), "One");
  skip(10 * 86_400_000);
  await runtime.run(spender(), "Two");
  skip(-10 * 86_400_000);
  await vi.waitFor(async () => expect(await runtime.budgets()).toMatchObject([{ used: 0 }, { used: 2 }]));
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
