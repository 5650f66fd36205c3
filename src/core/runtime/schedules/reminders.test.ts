import { expect, test } from "vitest";
import { call, calls, expectValidPrompt, spy, userTexts } from "../../../../test/support/helpers.ts";
import { world } from "../../../../test/support/world.ts";
import { replay } from "../../../features/replay/replay.ts";
import { scriptedModel } from "../../../features/testing/index.ts";
import { reminders } from "../../../features/toolkits/index.ts";
import { agent, workflow } from "../../../index.ts";
import { foldThread } from "../../thread/state.ts";
import { readRuns } from "../../thread/view.ts";
import { removeRemindersOf } from "./rows.ts";

const HOUR = 3_600_000;
const ON_THREAD = { threadId: "t", userId: "ann" };
const set = (text = "Check order A-17.") => call("set_reminder", { text, in: "1h" });

/** An agent that makes the calls that a message lists, one in each turn. A reminder has it make `whenDue`. */
function obedient({ whenDue = [], tools = {}, ...options } = {}) {
  const model = scriptedModel(({ prompt }) => {
    const last = prompt.findLastIndex(({ role }) => role === "user");
    const text = prompt[last].content[0].text;
    const results = prompt.slice(last).filter(({ role }) => role === "tool");
    const next = (text.startsWith("[A reminder") ? whenDue : (PLANS[text] ?? []))[results.length];
    return next ? calls(next) : JSON.stringify(results.map(({ content }) => content[0].output.value));
  });
  return Object.assign(agent({ name: "desk", model, tools: { ...reminders, ...tools }, ...options }), { model });
}

const PLANS = {
  Set: [set()],
  "Set and wait": [set(), call("risky")],
  "Set twice": [set(), set("Again.")],
  "Read and set": [call("read"), set()],
  List: [call("list_reminders")],
  Delegate: [call("reader", { task: "Read and set" })],
  Wrong: [call("set_reminder", { text: "x" }), call("set_reminder", { text: "x", at: "2001-01-01T00:00:00Z" })],
  "Cancel the report": [call("cancel_reminder", { id: "daily" })],
};

async function booted(subject) {
  const place = world();
  return { ...place, runtime: await place.boot({ agents: [subject] }) };
}

test("a reminder starts a run on its thread, with words that are marked as the agent's own", async () => {
  const desk = obedient();
  const { runtime, skip, store } = await booted(desk);
  const first = await runtime.run(desk, "Set", { ...ON_THREAD, data: { plan: "pro" } });
  const [{ id }] = await runtime.schedules({ threadId: "t" });
  expect((await runtime.run(desk, "List", ON_THREAD)).text).toContain(id);
  expect((await runtime.run(desk, "List", { threadId: "other" })).text).toBe("[[]]");
  skip(HOUR);
  const [run] = await runtime.recover();
  expect(run).toMatchObject({ ...ON_THREAD, status: "done", schedule: { id, setBy: first.id } });
  expect((await store.read(run.id))[0].data).toEqual({ plan: "pro" });
  const request = desk.model.requests.at(-1);
  expectValidPrompt(request.prompt);
  expect(userTexts(request).at(-1)).toMatch(
    /^\[A reminder that you set.*The user has not written this.*\nCheck order A-17\.$/,
  );
  expect([await runtime.recover(), await runtime.schedules()]).toEqual([[], []]);

  for (const each of [first, run]) {
    const recording = { stepwell: "recording", version: 1, runs: await readRuns(store, each.id) };
    expect((await replay(recording, desk)).text).toBe(each.text);
  }
  await runtime.prune({ olderThan: 0 });
  expect(await store.schedules({ withFinished: true })).toEqual([]);
});

test("the agent cancels its reminders and nothing else, and is told of a wrong time", async () => {
  const desk = obedient();
  const { runtime } = await booted(desk);
  await runtime.schedule(desk, "Report", { ...ON_THREAD, id: "daily", cron: "@daily" });
  expect((await runtime.run(desk, "Wrong", ON_THREAD)).text).toMatch(/either.*It is now 2/);
  expect((await runtime.run(desk, "Cancel the report", ON_THREAD)).text).toContain("No reminder with that id");
  await runtime.run(desk, "Set", ON_THREAD);
  PLANS.Cancel = [call("cancel_reminder", { id: (await runtime.schedules())[1].id })];
  expect((await runtime.run(desk, "Cancel", { threadId: "other" })).text).toContain("No reminder");
  expect((await runtime.run(desk, "Cancel", ON_THREAD)).text).toContain("Cancelled.");
  expect(await runtime.schedules()).toMatchObject([{ id: "daily" }]);
});

test("it is set once and runs once, whichever write the process dies at, though it is due before the run resumes", async () => {
  const desk = obedient();
  const { runtime, boot, skip } = await booted(desk);
  for (let point = 1, isKilled = true; isKilled; point++) {
    let left = point;
    const onCall = (_when, name, kill) => /^(append|swapSchedule)/.test(name) && --left === 0 && kill();
    const doomed = await boot({ agents: [desk], onError: () => {} }, { onCall });
    const options = { threadId: `t${point}`, key: `k${point}` };
    await doomed.run(desk, "Set", options).catch(() => {});
    isKilled = doomed.isDead();
    for (let round = 0; round < 2; round++) {
      skip(HOUR);
      await runtime.recover();
      await runtime.run(desk, "Set", options);
    }
    const runs = await runtime.runs({ threadId: options.threadId });
    expect(runs.map(({ status, schedule }) => [status, Boolean(schedule)])).toEqual([
      ["done", true],
      ["done", false],
    ]);
    expect(isKilled || point > 10).toBe(true);
  }
});

test("cancelling the run that set it removes it, and superseding that run does not", async () => {
  const desk = obedient({ tools: { risky: spy(undefined, { needsApproval: true }) } });
  const { runtime, skip, store } = await booted(desk);
  const setters = async () => (await runtime.schedules()).map(({ setBy }) => setBy);
  for (const message of ["Set and wait", "Set twice"]) {
    const run = await runtime.run(desk, message, ON_THREAD);
    expect(await setters()).toContain(run.id);
    await runtime.cancel(run.id);
    expect(await setters()).toEqual([]);
  }
  const superseded = await runtime.run(desk, "Set and wait", ON_THREAD);
  await runtime.run(desk, "Never mind", { ...ON_THREAD, ifBusy: "supersede" });
  skip(HOUR);
  expect(await runtime.recover()).toMatchObject([{ schedule: { setBy: superseded.id } }]);

  const [kept, dropped] = [await runtime.run(desk, "Set", ON_THREAD), await runtime.run(desk, "Set twice", ON_THREAD)];
  await removeRemindersOf({ store }, [dropped.id]);
  expect(await setters()).toEqual([kept.id]);
  await runtime.deleteThread("t");
  expect(await store.schedules({ withFinished: true })).toEqual([]);
});

test("it does not run after a cancellation that finds it queued, or that dies before removing it", async () => {
  const aborts = new AbortController();
  const desk = obedient({ tools: { risky: spy(undefined, { needsApproval: true }) } });
  const { runtime, boot, skip } = await booted(desk);
  const paused = await runtime.run(desk, "Set and wait", ON_THREAD);
  skip(HOUR);
  await runtime.recover();
  await runtime.cancel(paused.id);

  const aborting = obedient({ tools: { risky: spy(() => aborts.abort()) } });
  const onAppend = (when, { events }, kill) => when === "after" && events.at(-1).type === "run-ended" && kill();
  const doomed = await boot({}, { onAppend });
  await doomed.run(aborting, "Set and wait", { signal: aborts.signal }).catch(() => {});
  expect(await runtime.schedules()).toHaveLength(1);
  skip(HOUR);
  expect([await runtime.recover(), await runtime.schedules()]).toEqual([[], []]);
});

test("a fork sets none, even with live writes, and neither does a run that is kept nowhere", async () => {
  const desk = obedient();
  const { runtime } = await booted(desk);
  const run = await runtime.run(desk, "Set", ON_THREAD);
  await runtime.fork(run.id);
  expect((await runtime.fork(run.id, { liveWrites: true })).text).toContain("has no reminders");
  expect((await desk.run("Set")).text).toContain("createRuntime()");
  expect(await runtime.schedules()).toHaveLength(1);
});

test.each(["an agent", "a workflow"])("its words ground no argument, in the run of %s", async (kind) => {
  const inputSchema = { type: "object", properties: { order: { type: "string" } } };
  const refund = spy(undefined, { inputSchema, grounded: ["order"] });
  const desk = obedient({ tools: { refund }, whenDue: [call("list_reminders"), call("refund", { order: "A-17" })] });
  const subject =
    kind === "an agent" ? desk : workflow({ run: async (text, ctx) => (await ctx.run("desk", desk, text)).text });
  const { runtime, skip, store } = await booted(subject);
  await runtime.run(subject, "Set", ON_THREAD);
  skip(HOUR);
  const [run] = await runtime.recover();
  expect([JSON.stringify(await store.read(run.id)), refund.inputs]).toEqual([
    expect.stringContaining('"ungrounded"'),
    [],
  ]);
  // Only the user's own messages are kept word for word through a compaction.
  const { slots } = foldThread(await readRuns(store, run.id)).root.prompt;
  expect(slots.flatMap(({ source, untrusted }) => (source === "user" ? Boolean(untrusted) : []))).toEqual([
    false,
    true,
  ]);
});

test.each(["List", "due"])("one that a sealed sub-agent has set taints the thread when it is read: %s", async (how) => {
  const probe = spy((_, { tainted }) => tainted, { effect: "read" });
  const reader = obedient({ name: "reader", tools: { read: spy(undefined, { effect: "read", untrusted: true }) } });
  const tools = {
    probe,
    reader: reader.asTool({ sealed: true, toModelOutput: () => ({ type: "text", value: "ok" }) }),
  };
  const desk = obedient({ tools });
  const { runtime, skip } = await booted(desk);
  PLANS.Probe = [call("probe")];
  await runtime.run(desk, "Delegate", ON_THREAD);
  expect((await runtime.run(desk, "Probe", ON_THREAD)).text).toBe("[false]");
  skip(HOUR);
  await (how === "due" ? runtime.recover() : runtime.run(desk, "List", ON_THREAD));
  expect((await runtime.run(desk, "Probe", ON_THREAD)).text).toBe("[true]");
});

test("its text passes the agent's guards, and a chain of reminders has an end", async () => {
  const middleware = [{ name: "guard", onInput: (text) => ({ text: text.replace("A-17", "[order]") }) }];
  const desk = obedient({ middleware, whenDue: [set()] });
  const { runtime, skip, store } = await booted(desk);
  await runtime.run(desk, "Set", ON_THREAD);
  skip(HOUR);
  await runtime.recover();
  const [row] = await store.schedules({});
  expect(row).toMatchObject({ depth: 2, message: { input: "Check order [order]." } });
  await store.swapSchedule({ id: row.id, expected: row.revision, next: { ...row, depth: 100 } });
  skip(HOUR);
  expect(await runtime.recover()).toMatchObject([{ text: expect.stringContaining("At most 100 reminders") }]);
  expect(await runtime.schedules()).toEqual([]);
});

test("a rewind takes a reminder back, so the model is not told that it stands, and sets another unasked", async () => {
  const desk = obedient();
  const { runtime } = await booted(desk);
  const first = await runtime.run(desk, "Set", ON_THREAD);
  await runtime.rewind("t", { before: first.id });
  const again = await runtime.run(desk, "Set", ON_THREAD);
  expect([again.status, userTexts(desk.model.requests.at(-1))]).toEqual(["done", ["Set"]]);
  expect(await runtime.schedules()).toMatchObject([{ setBy: again.id }]);
});
