import { describe, expect, test } from "vitest";
import { call, caller, calls, delay, gate, httpError, settle, spy } from "../../../test/support/helpers.ts";
import { world } from "../../../test/support/world.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, workflow } from "../../index.ts";

const MINUTE = 60_000;

/** An agent whose provider turns it away until `provider.isDown` is false. */
function writer(options = {}) {
  const provider = { isDown: true };
  const model = scriptedModel(() => (provider.isDown ? httpError(401, "The key is not valid.") : "Dear Ann."));
  return { provider, subject: agent({ name: "writer", model, ...options }) };
}

describe("an outage", () => {
  test("is tried again at growing intervals, reaches the inbox once if it lasts, and leaves it by itself", async () => {
    const [here, told, waits] = [world(), [], []];
    const { provider, subject } = writer({ onOutage: "pause" });
    const runtime = await here.boot({ agents: [subject], onRequest: ({ id }) => told.push(id) });
    let run = await runtime.run(subject, "One.", { threadId: "t" });
    await runtime.run(subject, "Two.", { threadId: "t" });
    const listed = [];
    for (let round = 0; round < 10; round++) {
      waits.push(Math.round((run.wakeAt - run.updatedAt) / 10_000) * 10);
      listed.push((await runtime.inbox()).length);
      here.skip(run.wakeAt - run.updatedAt + 1);
      [run] = await runtime.recover();
    }
    expect(waits.slice(0, 5)).toEqual([10, 10, 20, 40, 80]);
    expect([waits.at(-1), listed.join("")]).toEqual([900, "0000000011"]);
    expect(await runtime.inbox()).toMatchObject([{ id: told[0], kind: "blocked", question: run.error.message }]);
    expect([told.length, run.requests]).toEqual([1, []]);

    provider.isDown = false;
    here.skip(15 * MINUTE + 1);
    expect([(await runtime.recover()).map(({ status }) => status), await runtime.inbox()]).toEqual([
      ["done", "done"],
      [],
    ]);
  });

  test.each([
    [undefined, "paused"],
    ["fail", "failed"],
  ])("undoes nothing with onOutage: %s, and the run can be resumed", async (onOutage, status) => {
    const log = [];
    const { provider, subject } = writer();
    const letter = workflow({
      name: "letter",
      run: async (_, ctx) => (await ctx.run("write", subject, "Write.")).text,
    });
    const flow = workflow({
      name: "flow",
      onOutage,
      async run(_, ctx) {
        await ctx.step("pay", () => log.push("pay"), { compensate: () => log.push("reverse") });
        return (await ctx.run("letter", letter, "")).text;
      },
    });
    const runtime = await world().boot();
    const run = await runtime.run(flow, "");
    provider.isDown = false;
    expect([run.status, (await runtime.resume(run.id)).text, log]).toEqual([status, "Dear Ann.", ["pay"]]);
  });
});

describe("a run whose tool is gone", () => {
  async function blocked() {
    const here = world();
    const whole = caller([call("pay")], { tools: { pay: spy(() => "paid", { needsApproval: true }) } });
    const first = await (await here.boot()).run(whole, "Go.");
    const runtime = await here.boot({ agents: [caller([])] });
    const run = await settle(runtime, first, { approve: true });
    const [request] = await runtime.inbox();
    expect(request).toMatchObject({
      kind: "blocked",
      runId: run.id,
      question: expect.stringMatching(/"pay" no longer exists/),
    });
    return { here, whole, runtime, run, request };
  }

  test("is in the inbox, and is tried again when a person approves", async () => {
    const { here, whole, runtime, run, request } = await blocked();
    await runtime.resume(run.id);
    expect(await runtime.inbox()).toEqual([request]);
    const fixed = await here.boot({ agents: [whole] });
    expect(await fixed.recover()).toEqual([]);
    await fixed.decide(request.id, { approve: true });
    await fixed.decide(request.id, { approve: true });
    await expect(fixed.decide(request.id, { approve: false })).rejects.toMatchObject({ code: "decision_conflict" });
    expect([await fixed.recover(), await fixed.inbox()]).toMatchObject([[{ text: "paid" }], []]);
  });

  test("is cancelled by a denial", async () => {
    const { runtime, run, request } = await blocked();
    await runtime.decide(request.id, { approve: false });
    expect([(await runtime.get(run.id)).status, await runtime.inbox()]).toEqual(["cancelled", []]);
  });
});

test("a run that keeps killing its workers is set aside in the inbox, and those beside it finish", async () => {
  const here = world();
  let [runtime, waiting] = [await here.boot(), []];
  const pause = () => delay(150);
  const step = (work) => (_, ctx) => ctx.step("work", work, { effect: "read" });
  function crash() {
    runtime.kill();
    for (const each of waiting.splice(0)) each.release();
  }
  const bad = workflow({ name: "bad", run: step(() => pause().then(crash)) });
  // These outlast the bad run whenever it is executing beside them.
  const outlast = async () => {
    const mine = gate();
    waiting.push(mine);
    await Promise.race([mine, pause().then(pause).then(pause)]);
  };
  const good = workflow({ name: "good", run: step(outlast) });
  await Promise.allSettled([bad, good, good, good].map((each) => runtime.run(each, "")));
  for (let round = 0; round < 5; round++) {
    runtime = await here.boot({ agents: [bad, good], onError: () => {} });
    await runtime.recover().catch(() => {});
  }
  expect((await runtime.runs({ agent: "good" })).map(({ status }) => status)).toEqual(["done", "done", "done"]);
  expect(await runtime.inbox()).toMatchObject([{ kind: "blocked", question: expect.stringMatching(/5 workers/) }]);
});

test("a run that was started with deps waits for a process that has some", async () => {
  const [here, errors] = [world(), []];
  const subject = caller([call("pay")], { tools: { pay: spy((_, { deps }) => deps.bank, { needsApproval: true }) } });
  const bare = await here.boot({ agents: [subject], onError: ({ code }) => errors.push(code) });
  const run = await bare.run(subject, "Go.", { threadId: "t", deps: { bank: "own" } });
  expect(await settle(bare, run, { approve: true })).toMatchObject({
    status: "paused",
    error: { code: "deps_missing" },
  });
  expect((await bare.run(subject, "And?", { threadId: "t" })).status).toBe("queued");
  expect([await bare.recover(), errors]).toEqual([[], []]);
  here.skip(MINUTE);
  expect([await bare.recover(), await bare.recover(), errors]).toEqual([[], [], ["deps_missing"]]);
  expect(await bare.inbox()).toMatchObject([
    { kind: "blocked", runId: run.id, question: expect.stringMatching(/deps/) },
  ]);
  const equipped = await here.boot({ agents: [subject], deps: () => ({ bank: "shared" }) });
  expect((await equipped.recover())[0].text).toBe("shared");
  expect((await bare.inbox()).filter(({ runId }) => runId === run.id)).toEqual([]);
});

test("a decided run is due though the clock has been set back", async () => {
  const here = world();
  const subject = caller([call("pay")], { tools: { pay: spy(() => "paid", { needsApproval: true }) } });
  const runtime = await here.boot({ agents: [subject] });
  await runtime.decide((await runtime.run(subject, "Go.")).requests[0].id, { approve: true });
  here.skip(-60 * MINUTE);
  expect(await runtime.recover()).toMatchObject([{ text: "paid" }]);
});

test("a workflow that an outage has left half done is not called again by its agent unasked", async () => {
  const { subject } = writer({ onOutage: "fail" });
  let paid = 0;
  const flow = workflow({
    name: "flow",
    async run(_, ctx) {
      await ctx.step("pay", () => ++paid, { compensate: () => --paid });
      return ctx.run("letter", subject, "Write.");
    },
  });
  const model = scriptedModel(({ turn }) => calls(call("flow", { task: `Try ${turn}.` })));
  const run = await (await world().boot()).run(agent({ model, tools: { flow: flow.asTool() } }), "Go.");
  expect([run.requests, paid]).toMatchObject([[{ kind: "approval" }], 1]);
});

test("two runs that have crashed together and share a once key do not wait for each other", async () => {
  const here = world();
  let [runtime, isCrashing, paid] = [await here.boot(), true, 0];
  const pay = async (mine) => (isCrashing ? delay(200).then(mine.kill) : paid++);
  const flow = workflow({
    name: "flow",
    async run(wait, ctx) {
      await delay(wait);
      return ctx.step("pay", () => pay(runtime), { once: "rent", reconcile: () => null });
    },
  });
  const slow = runtime.run(flow, 60);
  await delay(10);
  await Promise.allSettled([slow, runtime.run(flow, 0)]);
  runtime = await here.boot({ agents: [flow], onError() {} });
  await runtime.recover().catch(() => {});
  isCrashing = false;
  runtime = await here.boot({ agents: [flow] });
  expect([(await runtime.recover()).map(({ status }) => status), paid]).toEqual([["done", "done"], 1]);
});

test("a crashed run whose deps no worker has is reported once, and listed in the inbox", async () => {
  const [here, errors] = [world(), []];
  const victim = await here.boot();
  const flow = workflow({ name: "flow", run: (_, ctx) => ctx.step("work", victim.kill, { effect: "read" }) });
  await expect(victim.run(flow, "", { deps: {} })).rejects.toThrow("killed");
  here.skip(MINUTE);
  const bare = await here.boot({ agents: [flow], onError: ({ code }) => errors.push(code) });
  expect([await bare.recover(), errors]).toEqual([[], ["deps_missing"]]);
  here.skip(MINUTE);
  await (await here.boot({ agents: [flow], onError: ({ code }) => errors.push(code) })).recover();
  expect([await bare.inbox(), errors]).toMatchObject([[{ kind: "blocked" }], ["deps_missing"]]);
});

test("a caller who has handed a run over stops waiting when no worker has its deps", async () => {
  const here = world();
  const subject = caller([call("pay")], { tools: { pay: spy(() => "paid", { needsApproval: true }) } });
  const first = await here.boot();
  const { id, requests } = await first.run(subject, "Go.", { deps: {} });
  await first.decide(requests[0].id, { approve: true });
  // A scheduler whose workers never come.
  const idle = async () => {};
  const scheduler = { connect: async () => ({ notify: idle, close: idle }) };
  const front = await here.boot({ scheduler, onError() {} }, { scheduling: { name: "test", open: idle } });
  const resumed = front.resume(id);
  here.skip(MINUTE);
  expect(await resumed).toMatchObject({ status: "paused", error: { code: "deps_missing" } });
});
