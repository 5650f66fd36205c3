import { describe, expect, test } from "vitest";
import { call, caller, open, settle, spy, tempDir } from "../../../test/support/helpers.ts";
import { contentsOf, copyOfFrozen, isOnPostgres, sharedStore } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { ToolError, workflow } from "../../index.ts";

const ann = { tenantId: "acme", userId: "ann" };
const desk = (options = {}, execute = undefined, name = "caller") => {
  const refund = spy(execute, { needsApproval: true, describe: ({ to }) => `Refund ${to}`, ...options });
  return caller([call("refund", { to: "marker-to", amount: 90 })], { name, tools: { refund } });
};
const STORES = [["a database", () => sharedStore(tempDir())], ...(isOnPostgres ? [] : [["memory", () => ":memory:"]])];

describe.each(STORES)("in %s", (_, newStore) => {
  test("each accepted decision is one row, and a refusal or a repeat is none", async () => {
    const runtime = await open({ store: newStore() });
    const run = await runtime.run(desk({ needsApproval: () => ({ approvers: 2 }) }), "Refund", ann);
    const decide = (decision) => runtime.decide(run.requests[0].id, { approve: true, ...decision }).catch(() => {});
    const edit = { to: "marker-to", amount: 45 };
    for (const decision of [{ by: "amy" }, { by: "amy" }, { by: "ann" }, { by: "bo", input: edit, note: "Half" }])
      await decide(decision);
    expect((await runtime.decisions()).map(({ outcome }) => outcome)).toEqual(["not-run", "pending"]);
    for (const decision of [{ by: "cy" }, { by: "di" }, { by: "ed", approve: false }]) await decide(decision);
    await runtime.resume(run.id);

    const common = {
      ...ann,
      requestId: run.requests[0].id,
      runId: run.id,
      tool: "refund",
      outcome: "succeeded",
      at: expect.any(Number),
    };
    const rows = await runtime.decisions({ tenantId: "acme" });
    expect(rows).toMatchObject([
      { ...common, by: "amy", outcome: "not-run", input: { amount: 90 }, description: "Refund marker-to" },
      { ...common, by: "bo", input: { amount: 90 }, isEdit: true },
      { ...common, by: "cy", input: edit },
    ]);
    expect(rows.map(({ decision }) => decision)).toEqual([
      { approve: true },
      { approve: true, input: edit, note: "Half" },
      { approve: true },
    ]);
    expect(await runtime.decisions({ after: rows[0].id, limit: 1 })).toEqual([rows[1]]);
    expect([
      await runtime.decisions({ tenantId: "globex" }),
      await runtime.decisions({ since: rows[2].at + 1 }),
    ]).toEqual([[], []]);
    expect(await runtime.decisions({ since: new Date(rows[0].at) })).toEqual(rows);
  });

  test("it says what became of the call, also once the run is pruned", async () => {
    const runtime = await open({ store: newStore() });
    const fail = (error) => desk({}, () => Promise.reject(error));
    const approved = async (subject, decision = { approve: true }) =>
      settle(runtime, await runtime.run(subject, "Refund", ann), decision);
    await approved(desk(), { approve: false, reason: "No" });
    await approved(fail(new ToolError("Declined.")));
    await approved(
      caller([call("inner", { task: "Go" })], { tools: { inner: desk({}, undefined, "inner").asTool() } }),
    );
    await approved(workflow({ name: "plain", run: (_, ctx) => ctx.approve("ok", { question: "Go on?", input: {} }) }));
    const cancelled = await runtime.run(desk(), "Refund", ann);
    await runtime.decide(cancelled.requests[0].id, { approve: true });
    await runtime.cancel(cancelled.id);
    const unsure = await approved(fail(new Error("Connection reset.")));
    const outcomes = async () => (await runtime.decisions()).map(({ outcome }) => outcome);
    const known = ["not-run", "failed", "succeeded", undefined, "not-run"];
    expect(await outcomes()).toEqual([...known, "in-doubt"]);
    await runtime.decide(unsure.requests[0].id, { happened: true, by: "amy" });

    const before = await runtime.decisions();
    expect([await runtime.prune({ olderThan: 0 }), await outcomes()]).toEqual([
      6,
      [...known, "succeeded", "succeeded"],
    ]);
    expect(await runtime.decisions()).toEqual(before);
  });

  test.each([
    ["deleteUser", (runtime) => runtime.deleteUser("ann", { tenantId: "acme" })],
    ["deleteThread", (runtime) => runtime.deleteThread("t")],
  ])("%s leaves the approver, the time and the tool, and none of the user's text", async (_, erase) => {
    for (const isPruned of [false, true]) {
      const store = newStore();
      const runtime = await open({ store });
      // The thread is ann's, though this run does not name her.
      await runtime.seed("t", [{ role: "user", content: "Hi" }], ann);
      const decision = {
        approve: true,
        by: "amy",
        input: { to: "marker-edit" },
        reason: "marker-reason",
        note: "marker-note",
      };
      const run = await settle(
        runtime,
        await runtime.run(desk(), "Refund", { tenantId: "acme", threadId: "t" }),
        decision,
      );
      const [{ id, requestId, at }] = await runtime.decisions();
      if (isPruned) await runtime.prune({ olderThan: 0 });
      await runtime.deleteUser("ann");
      expect(JSON.stringify(await runtime.decisions())).toContain("marker-note");

      await erase(runtime);
      const kept = {
        id,
        requestId,
        at,
        tenantId: "acme",
        runId: run.id,
        agent: "caller",
        kind: "approval",
        tool: "refund",
        by: "amy",
      };
      expect(await runtime.decisions()).toEqual([
        { ...kept, decision: { approve: true }, isEdit: true, outcome: "succeeded", isErased: true },
      ]);
      if (store !== ":memory:") expect(await contentsOf(store)).not.toContain("marker-");
      await runtime.deleteTenant("acme");
      expect(await runtime.decisions()).toEqual([]);
    }
  });
});

test("an expiry is listed only if it has approved, and a fork does not repeat a decision", async () => {
  const here = world();
  const runtime = await here.boot();
  const runs = [];
  for (const onTimeout of ["deny", "approve"]) {
    runs.push(await runtime.run(desk({ expiry: { timeout: "1h", onTimeout } }), "Refund"));
    here.skip(3_600_001);
    await runtime.resume(runs.at(-1).id);
  }
  for (const turn of [1, 2]) await runtime.fork(runs[1].id, { turn });
  expect(await runtime.decisions()).toMatchObject([
    { runId: runs[1].id, decision: { approve: true, expired: true }, outcome: "succeeded" },
  ]);
});

test("the decisions in a store of version 1 are in the trail", async () => {
  const runtime = await open({ store: await copyOfFrozen(isOnPostgres ? "v1.sql" : "v1.db") });
  expect(await runtime.decisions()).toMatchObject([
    { threadId: "decided", input: { order: "G" }, decision: { approve: true }, outcome: "pending" },
  ]);
});

test("a call that got an earlier one's result is no second payment in the trail", async () => {
  const [runtime, subject] = [await open(), desk({ once: () => "1001" })];
  for (const run of [await runtime.run(subject, "Refund", ann), await runtime.run(subject, "Refund", ann)])
    await settle(runtime, run, { approve: true, by: "amy" });
  await runtime.fork((await runtime.runs()).at(-1).id, { turn: 1 });
  expect((await runtime.decisions()).map(({ outcome }) => outcome)).toEqual(["succeeded", "repeat"]);
});

test.each(STORES)(
  "in %s, the text of a pruned run that was derived from a user goes with that user",
  async (_, newStore) => {
    const runtime = await open({ store: newStore() });
    for (const tenantId of ["acme", undefined])
      await settle(runtime, await runtime.run(desk(), "Digest", { tenantId, derivedFrom: [ann] }), { approve: true });
    await runtime.prune({ olderThan: 0 });
    const erased = async () => (await runtime.decisions()).map(({ isErased }) => isErased);
    for (const tenantId of ["globex", undefined]) await runtime.deleteUser("ann", { tenantId });
    expect(await erased()).toEqual([undefined, undefined]);
    await runtime.deleteUser("ann", { tenantId: "acme" });
    expect(await erased()).toEqual([true, true]);
  },
);
