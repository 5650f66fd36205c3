import { describe, expect, test, vi } from "vitest";
import { acme, dollar, MIDNIGHT, NOON, spender, start } from "../../../test/support/budgets.ts";
import { call, calls, forever, gate, httpError, open, settle, spy, tempDir } from "../../../test/support/helpers.ts";
import { contentsOf, sharedStore } from "../../../test/support/stores.ts";
import { workflow } from "../../index.ts";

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
      await expect(runtime.decide(id, { limits })).rejects.toThrow("A decision cannot raise a budget");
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

test("a process without the functions executes neither a run nor a tick that began under them", async () => {
  const subject = spender();
  const { runtime, join, plan, skip } = await start(0, { agents: [subject] });
  const { id, requests } = await runtime.run(subject, "Go", acme);
  await runtime.schedule(subject, "Tick", { ...acme, at: new Date(NOON) });
  const bare = await join({ budgets: undefined });
  await bare.decide(requests[0].id, { approve: true });
  skip(1);
  expect([(await bare.resume(id)).error, await bare.recover(), subject.requests]).toMatchObject([
    { code: "deps_missing", message: expect.stringContaining("budgets function") },
    [],
    [],
  ]);
  plan.usd = 5;
  expect((await runtime.recover()).map(({ status }) => status)).toEqual(["done", "done"]);
});

test("user 1 of tenant 1 does not pay for their colleagues", async () => {
  const budgets = ({ tenantId, userId }) => [
    { key: userId, usd: 1.5, per: "day" },
    { key: tenantId, usd: 10, per: "day" },
  ];
  const [{ runtime }, subject] = [await start(0, { budgets }), spender()];
  for (const userId of ["2", "3", "1"])
    expect((await runtime.run(subject, "Go", { tenantId: "1", userId })).status).toBe("done");
  expect((await runtime.budgets({ tenantId: "1", userId: "1" })).map(({ used }) => used)).toEqual([1, 3]);
});
