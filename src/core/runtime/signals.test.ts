import { expect, test, vi } from "vitest";
import { z } from "zod";
import { call, calls, collect, gate, open, spy, tempDir } from "../../../test/support/helpers.ts";
import { contentsOf, sharedStore } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, workflow } from "../../index.ts";
import { RunView } from "../thread/view.ts";

const [HOUR, DAY] = [3_600_000, 86_400_000];
const schema = z.object({ amount: z.number() });
const waiter = (options = {}) =>
  workflow({ name: "waiter", run: (_, ctx) => ctx.waitForSignal("confirm", { name: "bank", ...options }) });
const outputs = async (runtime) => (await runtime.recover()).map(({ output }) => output);

test("a run pauses for a signal, which no person can supply", async () => {
  const [onRequest, flow, place] = [vi.fn(), waiter({ schema, timeout: "1h" }), world()];
  const runtime = await place.boot({ onRequest });
  const first = runtime.stream(flow, null);
  const [events, run] = [await collect(first), await first.result];
  expect(run).toMatchObject({ status: "paused", requests: [], signals: [{ name: "bank", expiresAt: run.wakeAt }] });
  expect(run.signals[0].since).toBe(run.wakeAt - HOUR);
  expect(await runtime.inbox()).toEqual([]);
  const { request } = (await place.store.read(run.id)).find(({ type }) => type === "asked");
  await expect(runtime.decide(request.id, { answer: { amount: 1 } })).rejects.toMatchObject({
    code: "request_not_found",
  });

  expect(await runtime.signal("bank", { amount: 5 }, { key: "d1" })).toEqual({ status: "delivered", runId: run.id });
  expect(await runtime.signal("bank", { amount: 6 }, { key: "d1" })).toEqual({ status: "repeat", runId: run.id });
  const second = runtime.resumeStream(run.id);
  events.push(...(await collect(second)));
  expect(await second.result).toMatchObject({ status: "done", output: { amount: 5 } });
  expect(await second.result).not.toHaveProperty("signals");
  expect(events.filter(({ path }) => path)).toMatchObject([
    { type: "work-start", kind: "signal", name: "bank", path: "confirm" },
    { type: "work-end", kind: "signal", value: { amount: 5 } },
  ]);
  expect((await RunView.read(place.store, run.id)).spans).toMatchObject([{ kind: "signal", name: "confirm" }]);
  expect(onRequest).not.toHaveBeenCalled();
});

test("early signals are kept for a time, and are consumed in order without a pause", async () => {
  const place = world();
  const runtime = await place.boot();
  await runtime.signal("bank", "stale", { keepFor: "1h" });
  for (const payload of ["a", undefined]) expect(await runtime.signal("bank", payload)).toEqual({ status: "kept" });
  place.skip(6 * DAY);
  expect((await runtime.run(waiter(), null)).output).toBe("a");
  expect(await runtime.run(waiter({ timeout: 0 }), null)).toMatchObject({ status: "done", output: null });
  await runtime.signal("bank", "old");
  place.skip(7 * DAY + 1);
  expect((await runtime.run(waiter(), null)).status).toBe("paused");
});

test("a wait gives its default or throws at its deadline, and leaves a late signal for the next", async () => {
  const place = world();
  const runtime = await place.boot();
  await runtime.run(waiter({ timeout: "1h", default: null }), null);
  place.skip(HOUR);
  expect(await runtime.signal("bank", "late")).toEqual({ status: "kept" });
  expect(await outputs(runtime)).toEqual([null]);
  expect((await runtime.run(waiter(), null)).output).toBe("late");
  expect(await runtime.run(waiter({ timeout: 0 }), null)).toMatchObject({
    status: "failed",
    error: { code: "timeout" },
  });
});

test("a payload that does not fit is reported once, and its key, the deadline and the wait's turn stay", async () => {
  const [onError, place, flow] = [vi.fn(), world(), waiter({ schema, timeout: "1d" })];
  const runtime = await place.boot({ onError });
  const run = await runtime.run(flow, null);
  place.skip(HOUR);
  await runtime.run(flow, null);
  await runtime.signal("bank", { amount: "five" }, { key: "d1" });
  const resumed = runtime.resumeStream(run.id);
  expect(await collect(resumed)).toContainEqual(expect.objectContaining({ type: "warning" }));
  expect(await resumed.result).toMatchObject({ status: "paused", signals: run.signals, wakeAt: run.wakeAt });
  expect(await runtime.signal("bank", { amount: 5 }, { key: "d1" })).toEqual({ status: "delivered", runId: run.id });
  expect(await outputs(runtime)).toEqual([{ amount: 5 }]);
  expect(onError.mock.calls).toMatchObject([[{ code: "invalid_signal", message: expect.stringContaining("amount") }]]);
});

test("a signal reaches a run that is executing, and a wait that has lost a race takes none", async () => {
  const [runtime, isWaiting] = [await open(), gate()];
  const flow = workflow({
    async run(_, ctx) {
      const race = (key, work) =>
        ctx.scope(key, () =>
          Promise.race([ctx.waitForSignal("stop", { name: key }), ctx.step("work", work, { effect: "read" })]),
        );
      const first = await race("first", () => "worked");
      return [first, await race("second", () => new Promise(isWaiting.release))];
    },
  });
  const running = runtime.run(flow, null);
  await isWaiting;
  expect(await runtime.signal("first", 1)).toEqual({ status: "kept" });
  await runtime.signal("second", "stopped");
  expect((await running).output).toEqual(["worked", "stopped"]);
});

test("runs and signals that race from several processes pair off exactly", async () => {
  const [place, flow] = [world(), waiter()];
  const [one, two] = [await place.boot({ agents: [flow] }), await place.boot({ agents: [flow] })];
  const numbers = [0, 1, 2, 3, 4, 5];
  const send = (runtime, n) => runtime.signal("bank", n, { key: `d${n}` });
  const started = await Promise.all(
    numbers.map((n) => Promise.all([(n % 2 ? one : two).run(flow, null), send(one, n), send(two, n)])),
  );
  await one.recover();
  const runs = await Promise.all(started.map(([{ id }]) => one.get(id)));
  expect(runs.map(({ output }) => output).sort()).toEqual(numbers);
  for (const [, ...sent] of started) expect(sent.filter(({ status }) => status === "repeat")).toHaveLength(1);
});

test.each(["before", "after"])(
  "a crash at any append loses no signal that comes %s its wait, and repeats none",
  async (order) => {
    const flow = workflow({
      name: "two",
      run: async (_, ctx) => [
        await ctx.waitForSignal("a", { name: "bank", schema, timeout: "1h" }),
        await ctx.waitForSignal("b", { name: "bank", timeout: "1h", default: "none" }),
      ],
    });
    const options = { agents: [flow], onError() {} };
    let crashes = 0;
    for (let hasCrashed = true; hasCrashed; crashes++) {
      const place = world();
      let left = crashes;
      let runtime = await place.boot(options, { onAppend: (_when, _commit, kill) => left-- === 0 && kill() });
      const first = runtime;
      const send = (payload, key) => () => runtime.signal("bank", payload, { key });
      const start = () => runtime.run(flow, null, { key: "once" });
      const sending = [send("bad", "d0"), send({ amount: 1 }, "d1"), send({ amount: 2 }, "d1")];
      for (const action of [
        ...(order === "before" ? [...sending, start] : [start, ...sending]),
        () => runtime.recover(),
      ])
        await action().catch(async () => {
          runtime = await place.boot(options);
          // A sender that has died does not try again, so a sweep has to deliver what it has stored.
          if (action === start) await start();
        });
      hasCrashed = first.isDead();
      runtime = await place.boot(options);
      await runtime.recover();
      place.skip(2 * HOUR);
      await runtime.recover();
      expect((await runtime.get(await place.latest())).output, `crash ${crashes}`).toEqual([{ amount: 1 }, "none"]);
    }
    expect(crashes).toBeGreaterThan(10);
  },
);

test("a signal that was stored in time counts, though its sender died and the deadline has passed", async () => {
  const [place, flow] = [world(), waiter({ timeout: "1h", default: "none" })];
  const runtime = await place.boot();
  const run = await runtime.run(flow, null);
  const sender = await place.boot({}, { onAppend: (_when, _commit, kill) => kill() });
  await expect(sender.signal("bank", "paid")).rejects.toThrow("killed");
  place.skip(2 * HOUR);
  expect((await runtime.resume(run.id)).output).toBe("paid");
});

test("a fork gets the recorded signals, and live ones only if it writes for real", async () => {
  const runtime = await open();
  const greeter = agent({ name: "greeter", model: scriptedModel(() => "Hello.") });
  const flow = workflow({
    async run(_, ctx) {
      const wait = (key) => ctx.waitForSignal(key, { name: "bank" });
      return [await wait("a"), (await ctx.run("greet", greeter, "Hi")).text, await wait("b"), await wait("c")];
    },
  });
  for (const payload of [1, 2]) await runtime.signal("bank", payload);
  const run = await runtime.run(flow, null);
  await runtime.cancel(run.id);
  await runtime.signal("bank", 3);
  const fork = await runtime.fork(run.id);
  expect(fork).toMatchObject({ status: "paused", signals: [{ name: "bank" }] });
  expect(await runtime.signal("bank", 4)).toEqual({ status: "kept" });
  expect((await runtime.fork(run.id, { liveWrites: true })).output).toEqual([1, "Hello.", 3, 4]);
});

test("an untrusted payload taints the thread, and an accepted one grounds an argument", async () => {
  const runtime = await open({ onError() {} });
  const pay = spy(undefined, { grounded: ["to"], inputSchema: z.object({ to: z.string() }) });
  const made = [call("pay", { to: "NO-111" }), call("pay", { to: "NO-222" })];
  const payer = agent({ name: "payer", tools: { pay }, model: scriptedModel([calls(...made), "Done."]) });
  const flow = workflow({
    async run(untrusted, ctx) {
      await ctx.waitForSignal("account", { name: "bank", schema: z.string(), untrusted });
      if (!untrusted) await ctx.run("pay", payer, "Pay it.", { allowIncomplete: true });
      return ctx.step("look", ({ tainted }) => tainted, { effect: "read" });
    },
  });
  for (const payload of [["NO-111"], "NO-222", "x"]) await runtime.signal("bank", payload);
  expect((await runtime.run(flow, false)).output).toBe(false);
  expect(pay.inputs).toEqual([{ to: "NO-222" }]);
  expect((await runtime.run(flow, true)).output).toBe(true);
});

test("cancelling and deleting leave no wait, name or payload behind", async () => {
  const store = sharedStore(tempDir());
  const [runtime, flow] = [await open({ store }), waiter({ name: "bank:name-1" })];
  await runtime.cancel((await runtime.run(flow, null, { threadId: "t" })).id);
  await runtime.run(flow, null, { threadId: "t" });
  await runtime.signal("bank:name-1", "secret-1", { key: "secret-2" });
  await runtime.run(flow, null, { userId: "ann" });
  await runtime.signal("other", "secret-3", { userId: "ann" });
  await runtime.signal("other", "secret-4", { threadId: "t" });
  await runtime.deleteThread("t");
  await runtime.deleteUser("ann");
  expect(await contentsOf(store)).not.toMatch(/secret-\d|name-1/);
  expect(await runtime.signal("bank:name-1", 1, { key: "secret-2" })).toEqual({ status: "repeat" });
  expect(await runtime.signal("bank:name-1", 1)).toEqual({ status: "kept" });
});

test("bad names, keys, options and payloads are refused", async () => {
  const runtime = await open();
  for (const [name, options] of [
    [""],
    [7],
    ["x".repeat(501)],
    ["stepwell:run-ended:1"],
    ["a", { key: "" }],
    ["a", { key: 1 }],
    ["a", { userId: 1 }],
    ["a", { keepFor: "soon" }],
    ["a", { keep: 1 }],
  ])
    await expect(runtime.signal(name, 1, options)).rejects.toMatchObject({ code: "invalid_option" });
  await expect(runtime.signal("a", "é".repeat(140_000))).rejects.toMatchObject({ code: "signal_too_large" });
  for (const options of [{ name: "stepwell:run-ended:1" }, { name: undefined }, { timout: 1 }])
    expect((await runtime.run(waiter(options), null)).error.code).toBe("invalid_option");
  const memory = await open({ store: ":memory:" });
  for (let count = 0; count < 1000; count++) await memory.signal("a");
  await expect(memory.signal("a")).rejects.toMatchObject({ code: "too_many_signals" });
});

test("a run in memory returns when it waits for a signal, since none can reach it", async () => {
  expect(await waiter({ timeout: "3d" }).run(null)).toMatchObject({ status: "paused", signals: [{ name: "bank" }] });
});
