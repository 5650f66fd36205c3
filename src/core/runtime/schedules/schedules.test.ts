import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { gate, open, tempDir, userTexts } from "../../../../test/support/helpers.ts";
import { contentsOf, sharedStore } from "../../../../test/support/stores.ts";
import { world } from "../../../../test/support/world.ts";
import { openStore } from "../../../adapters/stores/open.ts";
import { scriptedModel } from "../../../features/testing/index.ts";
import { agent, workflow } from "../../../index.ts";

const [HOUR, DAY] = [3_600_000, 86_400_000];
const START = Date.parse("2027-01-01T00:30:00Z");
const HOURLY = { id: "s", cron: "0 * * * *" };
const iso = (time) => new Date(time).toISOString().slice(5, 16);

/** A world whose clock stands still until it is moved, with a workflow that lists its ticks. */
async function scheduled({ store = undefined, start = START, subject = undefined, ...options } = {}) {
  const [ticks, errors] = [[], []];
  const job =
    subject ??
    workflow({
      name: "job",
      async run(input, ctx) {
        await ctx.step("note", () => void ticks.push(`${iso(ctx.schedule.at)} ${input}`));
        if (input === "wait") await ctx.ask("go", { question: "Go on?", schema: z.string() });
      },
    });
  const place = world(store, () => start);
  const boot = (more = {}, hooks = {}) =>
    place.boot({ agents: [job], onError: (error) => errors.push(error), ...options, ...more }, hooks);
  return { ...place, boot, job, ticks, errors, runtime: await boot() };
}

/** A store that several processes share: a SQLite file, or PostgreSQL. */
async function storeAt(location) {
  const store = await openStore(location);
  onTestFinished(() => store.close());
  return store;
}

/** A process that stops at its first append, until it is released. */
async function stalled(boot) {
  const [reached, released] = [gate(), gate()];
  const onAppend = () => {
    reached.release();
    return released;
  };
  const recovering = (await boot({}, { onAppend })).recover();
  await reached;
  return () => {
    released.release();
    return recovering;
  };
}

describe("a cron", () => {
  test("gets one run for each tick from any number of workers, and the run names its schedule", async () => {
    const { runtime, boot, job, skip, ticks, errors } = await scheduled({
      store: await storeAt(sharedStore(tempDir())),
    });
    const options = { ...HOURLY, userId: "ann", launch: { file: "job.ts" } };
    expect(await runtime.schedule(job, "a", options)).toMatchObject({ timeZone: "UTC", nextAt: START + HOUR / 2 });
    expect(await runtime.recover()).toEqual([]);
    const workers = [runtime, await boot(), await boot()];
    for (let hour = 0; hour < 3; hour++) {
      skip(HOUR);
      await Promise.all(workers.map((each) => each.recover()));
      await runtime.recover();
    }
    expect([ticks, errors]).toEqual([["01-01T01:00 a", "01-01T02:00 a", "01-01T03:00 a"], []]);
    const [last] = await runtime.runs();
    const schedule = { id: "s", at: START + 2.5 * HOUR };
    expect([last, await runtime.get(last.id)]).toMatchObject([{ schedule }, { schedule, userId: "ann" }]);
    expect(await runtime.schedules()).toMatchObject([{ id: "s", agent: "job", input: "a", lastRunId: last.id }]);
  });

  test.each([
    ["skips 02:30", "2027-03-27", ["03-27T01:30", "03-28T01:00", "03-29T00:30"]],
    ["has 02:30 twice", "2027-10-30", ["10-30T00:30", "10-31T00:30", "11-01T01:30"]],
  ])("runs once on the day that %s", async (_, day, expected) => {
    const { runtime, job, skip, ticks } = await scheduled({ start: Date.parse(day) });
    for (let step = 0; step < 18; step++) {
      await runtime.schedule(job, "a", { id: "s", cron: "30 2 * * *", timeZone: "Europe/Oslo" });
      await runtime.recover();
      // Every half hour of each night, and then the rest of the day at once.
      skip(step % 6 < 5 ? HOUR / 2 : DAY - 2.5 * HOUR);
    }
    expect(ticks).toEqual(expected.map((time) => `${time} a`));
  });

  test("makes one run of the ticks that it missed, though the program schedules it again as it starts", async () => {
    const { runtime, job, skip, ticks } = await scheduled();
    await runtime.schedule(job, "old", HOURLY);
    skip(5 * HOUR);
    for (let start = 0; start < 2; start++) {
      await runtime.schedule(job, "new", HOURLY);
      await runtime.recover();
    }
    expect(ticks).toEqual(["01-01T01:00 new"]);
    expect(await runtime.schedules()).toMatchObject([{ nextAt: START + 5.5 * HOUR }]);
    expect(await runtime.schedule(job, "new", { id: "s", cron: "@daily" })).toMatchObject({
      nextAt: START + 23.5 * HOUR,
    });
  });

  test.each(["answered", "cancelled"])("waits, also when replaced, until its last run is %s", async (how) => {
    const { runtime, job, skip, ticks, store } = await scheduled();
    await runtime.schedule(job, "wait", HOURLY);
    skip(HOUR);
    const [paused] = await runtime.recover();
    await runtime.schedule(job, "b", { id: "s", cron: "15 * * * *" });
    skip(3 * HOUR);
    expect(await runtime.recover()).toEqual([]);
    // The next sweep does not meet it again.
    expect(await store.schedules({ dueBy: START + 4 * HOUR })).toEqual([]);
    if (how === "cancelled") await runtime.cancel(paused.id);
    else await runtime.decide(paused.requests[0].id, { answer: "yes" }).then(() => runtime.resume(paused.id));
    await runtime.recover();
    expect(ticks).toEqual(["01-01T01:00 wait", "01-01T02:15 b"]);
  });

  test("is left alone by a worker that does not know its agent, and is picked up by work()", async () => {
    const { runtime, boot, job, skip } = await scheduled();
    await runtime.schedule(job, "a", HOURLY);
    skip(HOUR);
    await (await boot({ agents: [] })).recover();
    expect(await runtime.runs()).toEqual([]);
    const ran = gate();
    void runtime.work({ onRun: ran.release });
    expect(await ran).toMatchObject({ status: "done", schedule: { id: "s" } });
  });

  test("gets exactly one run, whichever write of the store its worker dies at", async () => {
    const subject = workflow({ name: "job", run: (_, ctx) => ctx.step("read", () => 1, { effect: "read" }) });
    const { runtime, boot, skip } = await scheduled({ subject, store: await storeAt(sharedStore(tempDir())) });
    await runtime.schedule(subject, "a", { ...HOURLY, threadId: "t" });
    for (let point = 1, isKilled = true; isKilled; point++) {
      let left = point;
      const onCall = (_when, name, kill) => /^(append|swap)/.test(name) && --left === 0 && kill();
      const doomed = await boot({}, { onCall });
      skip(HOUR);
      await doomed.recover().catch(() => {});
      isKilled = doomed.isDead();
      await runtime.recover();
      expect((await runtime.runs()).map(({ status }) => status)).toEqual(Array(point).fill("done"));
      expect(isKilled || point > 10).toBe(true);
    }
  });
});

describe("a single time", () => {
  test("in the past runs at once, and never again for a program that schedules it at every start", async () => {
    const { runtime, job, ticks } = await scheduled();
    for (const at of [new Date(START - DAY), START - DAY, "2026-12-31T01:30+01:00"]) {
      await runtime.schedule(job, "a", { id: "s", at });
      await runtime.recover();
      await runtime.prune({ olderThan: 0 });
    }
    expect([ticks, await runtime.schedules()]).toEqual([["12-31T00:30 a"], []]);
    await runtime.schedule(job, "b", { id: "s", at: START });
    await runtime.recover();
    expect(ticks).toHaveLength(2);
  });

  test("with no id leaves no row, and a backlog of them is started by one sweep", async () => {
    const { runtime, job, store } = await scheduled();
    for (let count = 0; count < 52; count++) await runtime.schedule(job, "a", { at: START });
    expect(await runtime.recover()).toHaveLength(52);
    expect(await store.schedules({ withFinished: true })).toEqual([]);
  });
});

describe("a tick that is about to store its run", () => {
  test.each([
    ["unscheduled", (runtime) => runtime.unschedule("s")],
    ["replaced", (runtime) => runtime.schedule("job", "b", { id: "s", cron: "@daily" })],
    ["deleted with its thread", (runtime) => runtime.deleteThread("t")],
    ["deleted with its user", (runtime) => runtime.deleteUser("ann")],
  ])("starts none once its schedule is %s", async (how, remove) => {
    const { runtime, boot, job, skip, errors } = await scheduled();
    await runtime.schedule(job, "a", { ...HOURLY, threadId: "t", userId: "ann" });
    skip(HOUR);
    const release = await stalled(boot);
    await remove(runtime);
    await release();
    expect([await runtime.runs(), errors]).toEqual([[], []]);
    expect(await runtime.schedules()).toHaveLength(how === "replaced" ? 1 : 0);
  });
});

describe("a tick that cannot start", () => {
  test("is reported, waits longer each time, and runs once its input fits again", async () => {
    const typed = (inputSchema) => agent({ name: "job", model: scriptedModel(() => "ok"), inputSchema });
    const subject = typed(z.object({ n: z.number() }));
    const { runtime, boot, skip, errors } = await scheduled({ subject });
    await runtime.schedule(subject, { n: 1 }, { id: "s", at: START });
    const changed = await boot({ agents: [typed(z.object({ name: z.string() }))] });
    for (let second = 0; second < 16; second++) {
      await changed.recover();
      skip(1000);
    }
    // At 0, 1, 2, 4 and 8 seconds.
    expect(errors.map(({ code }) => code)).toEqual(Array(5).fill("schedule_failed"));
    expect(await runtime.schedules()).toMatchObject([{ nextAt: START, error: { code: "invalid_input" } }]);
    expect(await runtime.recover()).toMatchObject([{ status: "done" }]);
  });

  test("writes nothing to a thread that has become another user's", async () => {
    const { runtime, job, errors } = await scheduled();
    const options = { at: START, threadId: "t", userId: "ann" };
    await runtime.schedule(job, "a", options);
    await runtime.seed("t", [{ role: "user", content: "Mine." }], { userId: "bob" });
    expect([await runtime.recover(), errors.length]).toEqual([[], 1]);
    expect(await runtime.schedules()).toMatchObject([{ error: { code: "thread_forbidden" } }]);
    await expect(runtime.schedule(job, "a", options)).rejects.toMatchObject({ code: "thread_forbidden" });
  });

  test("is not one whose schema has transformed its input", async () => {
    const model = scriptedModel(() => "ok");
    const subject = agent({ model, inputSchema: z.object({ n: z.string().transform(Number) }) });
    const { runtime } = await scheduled({ subject });
    await runtime.schedule(subject, { n: "7" }, { at: START });
    await runtime.recover();
    expect(model.requests.map(userTexts)).toEqual([['{"n":7}']]);
  });
});

test("a run that needs deps is left to a worker that has them", async () => {
  const subject = workflow({ name: "job", run: (_, { deps }) => deps.db });
  const { runtime, boot } = await scheduled({ subject, deps: () => ({ db: "open" }) });
  await runtime.schedule(subject, "a", { at: START });
  expect(await (await boot({ deps: undefined })).recover()).toEqual([]);
  expect(await runtime.recover()).toMatchObject([{ output: "open" }]);
});

test("guards see the input once, before any of it is stored", async () => {
  const [store, model, seen] = [sharedStore(tempDir()), scriptedModel(() => "ok"), []];
  const onInput = (text) => {
    seen.push(text);
    if (text.includes("fail")) throw new Error("down");
    return text.includes("attack") ? { block: "No." } : { text: text.replace("4111-secret", "[card]") };
  };
  const subject = agent({ model, middleware: [{ name: "guard", onInput }] });
  const runtime = await open({ store, onError: () => {} });
  const add = (text) => runtime.schedule(subject, text, { id: "s", at: START - 400 * DAY });
  await expect(add("4111-secret attack")).rejects.toMatchObject({ code: "blocked" });
  await expect(add("4111-secret fail")).rejects.toMatchObject({ code: "input_unchecked" });
  await add("Charge 4111-secret");
  expect(await contentsOf(store)).toContain("Charge [card]");
  await runtime.recover();
  expect([model.requests.map(userTexts), seen.length]).toEqual([[["Charge [card]"]], 3]);
  expect(await contentsOf(store)).not.toContain("4111-secret");
});

test("a guard that a deploy has added sees the input before the run is stored", async () => {
  const model = scriptedModel(() => "ok");
  const subject = agent({ name: "job", model });
  const { runtime, boot, skip } = await scheduled({ subject });
  await runtime.schedule(subject, "secret", HOURLY);
  skip(HOUR);
  const middleware = [{ name: "guard", onInput: () => ({ text: "[removed]" }) }];
  await (await boot({ agents: [agent({ name: "job", model, middleware })] })).recover();
  expect([await runtime.runs(), await runtime.schedules()]).toMatchObject([
    [{ title: "[removed]" }],
    [{ input: "[removed]" }],
  ]);
});

test("prune spares a thread for as long as it has a schedule", async () => {
  const { runtime, job, skip } = await scheduled();
  await runtime.schedule(job, "a", { ...HOURLY, threadId: "t" });
  skip(HOUR);
  await runtime.recover();
  expect(await runtime.prune({ olderThan: 0 })).toBe(0);
  expect([await runtime.unschedule("s"), await runtime.unschedule("s")]).toEqual([true, false]);
  expect(await runtime.prune({ olderThan: 0 })).toBe(1);
});

test("wrong options are refused when they are scheduled", async () => {
  const { runtime, job } = await scheduled();
  for (const [options, message] of [
    [undefined, /must be an object/],
    [{}, /exactly one of the options "cron"/],
    [{ cron: "@daily", at: START }, /exactly one of the options "cron"/],
    [{ cron: "61 * * * *" }, /cannot be read: Invalid value for minute/],
    [{ cron: "daily" }, /cannot be read/],
    [{ cron: "2030-01-01T00:00:00" }, /"cron" option must be a string/],
    [{ cron: "0 0 31 2 *" }, /no time in the future/],
    [{ cron: "@daily", timeZone: "Europe/Olso" }, /no time zone/],
    [{ cron: "@daily", timezone: "UTC" }, /Did you mean "timeZone"/],
    [{ at: START, timeZone: "UTC" }, /only be used with "cron"/],
    ...["tomorrow", "2030-01-01T08:00", "2030-02-31T08:00Z", new Date("x"), START / 1000, 1e20, null].map((at) => [
      { at },
      /"at" option must be/,
    ]),
    [{ at: START, deps: {} }, /cannot store deps/],
    [{ at: START, ifBusy: "steer" }, /cannot be "steer"/],
    [{ at: START, id: "" }, /id must be a string/],
    [{ at: START, id: "reminder:1" }, /reserved for reminders/],
    [{ at: START, data: "x".repeat(1e6) }, /at most 1 MB/],
  ])
    await expect(runtime.schedule(job, "a", options)).rejects.toThrow(message);
  expect(await runtime.schedules()).toEqual([]);
});

test("a thread has at most 100 schedules, and one of them can still be replaced", async () => {
  const { runtime, job } = await scheduled();
  const add = (id, input = "a") => runtime.schedule(job, input, { id, at: START + DAY, threadId: "t" });
  for (let count = 0; count < 100; count++) await add(`s${count}`);
  await expect(add("more")).rejects.toMatchObject({ code: "too_many_schedules" });
  expect(await add("s0", "b")).toMatchObject({ input: "b" });
});
