import { randomBytes } from "node:crypto";
import { Client, Connection } from "@temporalio/client";
import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { PostgresStore } from "../../src/adapters/stores/postgres/store.ts";
import { temporal } from "../../src/adapters/temporal/index.ts";
import { scriptedModel } from "../../src/features/testing/index.ts";
import { agent, workflow } from "../../src/index.ts";
import { desk as chatDesk, expectGrowingPrompts, replies } from "../support/desk.ts";
import { call, caller, calls, collect, delay, forever, gate, open, settle, spy } from "../support/helpers.ts";
import { desk, textOf } from "../support/server.ts";
import { newPostgresUrl, serverAt } from "../support/stores.ts";

const address = serverAt("TEST_TEMPORAL");
const connection = Connection.lazy({ address });
const client = new Client({ connection }).workflow;
afterAll(() => connection.close());

const until = (check) => vi.waitFor(check, { timeout: 40_000, interval: 50 });

/** A store, a runtime on it that only starts runs, and ways to add workers and to see what Temporal has. */
async function cluster() {
  const [store, errors] = [newPostgresUrl(), []];
  const opened = await PostgresStore.open(store);
  await opened.close();
  const join = (options) =>
    open({ store, scheduler: temporal({ address }), onError: (error) => errors.push(error), ...options });
  onTestFinished(() => expect(errors).toEqual([]));
  async function worker(agents, options = {}) {
    const [runtime, ran] = [await join({ agents }), []];
    const working = runtime.work({ onRun: (run) => ran.push(run), ...options });
    working.catch((error) => errors.push(error));
    return Object.assign(runtime, { ran, working });
  }
  const handle = (runId) => client.getHandle(`stepwell-${opened.outbox.scheduling.name}/${runId}`);
  async function historyOf(runId, status = "COMPLETED") {
    await until(async () => expect((await handle(runId).describe()).status.name).toBe(status));
    const { events } = await handle(runId).fetchHistory();
    const all = (kind) => events.flatMap((event) => event[`${kind}EventAttributes`] ?? []);
    return { events, all, signals: all("workflowExecutionSignaled").map(({ signalName }) => signalName) };
  }
  return { store, join, worker, handle, historyOf };
}

test("an approval two agents deep goes from end to end, with a worker executing it and a signal for the decision", async () => {
  const { join, historyOf } = await cluster();
  const pay = spy((_, { deps }) => `paid by ${deps}`, { needsApproval: true });
  const nest = (name, inner) =>
    caller([call("inner", { task: "A secret task." })], { name, tools: { inner: inner.asTool() } });
  const subject = nest("top", nest("middle", caller([call("pay")], { tools: { pay } })));
  const [front, back] = [
    await join({ deps: () => "the front" }),
    await join({ agents: [subject], deps: () => "the worker" }),
  ];
  void back.work();
  const run = await front.run(subject, "A secret task.");
  expect(run).toMatchObject({
    status: "paused",
    requests: [{ tool: "pay", path: "turn/1/call/0/turn/1/call/0/turn/1/approval/0" }],
  });
  expect(await settle(front, run, { approve: true })).toMatchObject({ status: "done", text: "paid by the worker" });
  const { all, signals } = await historyOf(run.id);
  expect([pay.inputs.length, signals.includes("decided")]).toEqual([1, true]);
  const payloads = all("activityTaskCompleted").flatMap(({ result }) =>
    result.payloads.map(({ data }) => String(data)),
  );
  // The decision may come so soon that the first activity sees it, and asks for no wait.
  expect(payloads.join(" ")).toMatch(/^(\{"isOver":false(,"wait":\d+)?\} )+\{"isOver":true\}$/);
});

test("a run's workflow has a hash of its tenant as its fairness key", async () => {
  const { join, worker, historyOf } = await cluster();
  const subject = workflow({ name: "echo", run: (input) => input });
  const [front] = [await join(), await worker([subject])];
  const keys = [];
  for (const tenantId of ["acme", "acme", "globex", undefined]) {
    const { all } = await historyOf((await front.run(subject, "Hi", { tenantId })).id);
    const [{ priority }] = all("workflowExecutionStarted");
    // An activity that sets no key of its own has its workflow's.
    expect(all("activityTaskScheduled").filter((each) => each.priority?.fairnessKey)).toEqual([]);
    keys.push(priority?.fairnessKey || undefined);
  }
  expect(keys).toEqual([expect.stringMatching(/^[\da-f]{32}$/), keys[0], expect.any(String), undefined]);
  expect(keys[2]).not.toBe(keys[0]);
});

test("a caller who streams gets a worker's events, and one who brings deps executes the run itself", async () => {
  const { join, worker } = await cluster();
  const subject = desk({ needsApproval: true });
  const [front, { ran }] = [await join(), await worker([subject])];
  const first = front.stream(subject, "Refund");
  expect(textOf(await collect(first))).toBe("One moment.");
  const run = await first.result;
  const steered = front.stream(subject, "Please", {
    threadId: (await front.run(subject, "Refund")).threadId,
    ifBusy: "steer",
  });
  expect((await steered.result).status).toBe("paused");
  await front.decide(run.requests[0].id, { approve: true });
  const rest = await collect(front.resumeStream(run.id));
  expect([textOf(rest), rest.filter(({ type }) => /^(finish|tool-result)$/.test(type)).length]).toEqual([
    "It is paid 5.",
    2,
  ]);
  const own = await front.run(subject, "Hello", { deps: {} });
  expect([own.status, ran.map(({ id }) => id)]).toEqual(["done", [run.id, (await steered.result).id, run.id]]);
});

test("input is screened by the process that receives it, and not again by the worker", async () => {
  const { join } = await cluster();
  const onInput = vi.fn((text) => ({ text: text.replace("1234", "[pin]") }));
  const subject = desk({}, { middleware: [{ name: "pin", onInput }] });
  const [front, back] = [
    await join({ deps: () => "the front" }),
    await join({ agents: [subject], deps: () => "the worker" }),
  ];
  void back.work();
  const run = await front.run(subject, "Pin 1234");
  expect([run.text, (await front.runs())[0].title]).toEqual(["Pin [pin]", "Pin [pin]"]);
  expect(onInput.mock.calls).toMatchObject([["Pin 1234", { deps: "the front" }]]);
});

test("a sleep and a request's expiry are timers", async () => {
  const { join, worker, historyOf } = await cluster();
  const subject = workflow({
    name: "patient",
    async run(_, ctx) {
      await ctx.sleep("nap", "1500ms");
      return ctx.ask("colour", { question: "Which?", timeout: "1500ms" }).catch(() => "unanswered");
    },
  });
  await worker([subject]);
  const front = await join();
  const { id, status } = await front.run(subject, undefined);
  expect([status, (await historyOf(id)).all("timerFired").length >= 2]).toEqual(["paused", true]);
  expect((await front.get(id)).output).toBe("unanswered");
});

test("a cancellation ends the run and its workflow, whichever of the two it is given to", async () => {
  const { join, worker, handle, historyOf } = await cluster();
  const wait = spy(forever, { effect: "read" });
  const [busy, gated] = [caller([call("wait")], { tools: { wait } }), desk({ needsApproval: true })];
  const [front] = [await join(), await worker([busy, gated])];
  const stop = new AbortController();
  const running = front.run(busy, "Go.", { signal: stop.signal });
  await until(() => expect(wait.inputs).toHaveLength(1));
  stop.abort();
  expect((await running).status).toBe("cancelled");
  await historyOf((await running).id);

  const [ours, theirs] = [await front.run(gated, "Refund"), await front.run(gated, "Refund")];
  await front.cancel(ours.id);
  expect((await historyOf(ours.id)).signals.at(-1)).toBe("cancelled");
  await handle(theirs.id).cancel();
  await historyOf(theirs.id, "CANCELLED");
  expect((await front.get(theirs.id)).status).toBe("cancelled");
});

test("what was committed by a process that never reached Temporal gets its workflow and its signal", async () => {
  const { store, worker, historyOf } = await cluster();
  const [subject, plain] = [desk({ needsApproval: true }), await open({ store })];
  const earlier = await plain.run(subject, "Refund", { threadId: "t" });
  await worker([subject]);
  const queued = await plain.run(subject, "Hello", { threadId: "t" });
  expect(queued.status).toBe("queued");
  for (const { id } of [earlier, queued]) await historyOf(id, "RUNNING");
  await plain.decide(earlier.requests[0].id, { approve: true });
  expect((await historyOf(earlier.id)).signals).toContain("decided");
  await historyOf(queued.id);
  expect([(await plain.get(queued.id)).text, subject.refund.inputs.length]).toEqual(["Refund + Hello", 1]);
});

test("a thread's messages keep their order, and a new one supersedes a run that is paused on a limit", async () => {
  const { join, worker } = await cluster();
  const model = scriptedModel(({ turn }) => calls(call("look", { turn })));
  const endless = agent({ name: "endless", model, tools: { look: spy() }, limits: { turns: 1 } });
  const [subject, front] = [desk({ needsApproval: true }), await join()];
  await Promise.all([worker([subject, endless]), worker([subject, endless])]);
  const runs = await Promise.all(["a", "b", "c"].map((text) => front.run(subject, text, { threadId: "t" })));
  const order = (await front.runs()).reverse().map(({ title }) => title);
  for (const [index, { text }] of runs.entries())
    expect(text.split(" + ")).toEqual(order.slice(0, order.indexOf("abc"[index]) + 1));
  const limited = await front.run(endless, "Go.", { threadId: "l" });
  expect(limited.requests).toMatchObject([{ kind: "limit" }]);
  expect((await front.run(subject, "Hello", { threadId: "l" })).status).toBe("done");
  expect((await front.get(limited.id)).stopReason).toBe("superseded");
  await front.run(subject, "Refund", { threadId: "u" });
  expect((await front.run(subject, "Hello", { threadId: "u" })).status).toBe("queued");
});

test("a worker takes only the agents it knows, no more at once than it may, and finishes them when it is stopped", async () => {
  const { join, worker } = await cluster();
  const [done, stop] = [gate(), new AbortController()];
  const work = spy(() => done);
  const [one, two, other] = ["one", "two", "other"].map((name) => caller([call("work")], { name, tools: { work } }));
  const [front, first] = [await join(), await worker([one, two], { concurrency: 2, signal: stop.signal })];
  const runs = [other, one, two, one, two].map((subject) => front.run(subject, "Go."));
  await until(() => expect(work.inputs).toHaveLength(2));
  await delay(1500);
  stop.abort();
  done.release("ok");
  await first.working;
  expect([work.inputs.length, first.ran.map(({ status }) => status)]).toEqual([2, ["done", "done"]]);
  expect(first.ran.map(({ agent }) => agent)).not.toContain("other");
  await worker([one, two, other]);
  expect([(await Promise.all(runs)).map(({ text }) => text).join(), work.inputs.length]).toEqual(["ok,ok,ok,ok,ok", 5]);
});

test("a backlog of workflow tasks waits in Temporal, and not in a worker, where the tasks would time out", async () => {
  const { join, worker, handle, historyOf } = await cluster();
  const [subject, front] = [workflow({ name: "echo", run: (input) => input }), await join()];
  const runs = await Promise.all(Array.from({ length: 30 }, () => front.start(subject, "Hi")));
  await until(() => Promise.all(runs.map(({ id }) => handle(id).describe())));
  await worker([subject]);
  const events = (await Promise.all(runs.map(({ id }) => historyOf(id)))).flatMap(({ events }) => events);
  const timesOf = (kind) =>
    events
      .filter((event) => event[`workflowTask${kind}EventAttributes`])
      .map(({ eventTime }) => Number(eventTime.seconds) + eventTime.nanos / 1e9);
  const [taken, ended] = [timesOf("Started"), ["Completed", "Failed", "TimedOut"].flatMap(timesOf)];
  const heldAt = (time) => taken.filter((at) => at <= time).length - ended.filter((at) => at <= time).length;
  expect(Math.max(...taken.map(heldAt))).toBeLessThanOrEqual(8);
});

test("an activity that Temporal retries while its first worker is alive repeats nothing", async () => {
  const { join, worker, handle, historyOf } = await cluster();
  const paid = gate();
  const pay = spy(() => paid);
  const subject = caller([call("pay")], { tools: { pay } });
  const [front] = [await join(), await worker([subject]), await worker([subject])];
  const running = front.run(subject, "Go.");
  await until(() => expect(pay.inputs).toHaveLength(1));
  const [{ id }] = await front.runs();
  const pending = async () => (await handle(id).describe()).raw.pendingActivities[0];
  const failed = { workflowId: handle(id).workflowId, activityId: (await pending()).activityId };
  await new Client({ connection }).activity.fail(failed, new Error("Given up on."));
  await until(async () => expect((await pending()).attempt).toBeGreaterThan(2));
  await delay(500);
  paid.release("paid");
  expect([(await running).text, pay.inputs.length]).toEqual(["paid", 1]);
  await historyOf(id);
});

test("a run whose workflow is lost gets a new one", async () => {
  const { join, worker, handle, historyOf } = await cluster();
  const subject = workflow({ name: "sleeper", run: (_, ctx) => ctx.sleep("nap", "4s") });
  const [front] = [await join(), await worker([subject])];
  const { id } = await front.run(subject, undefined);
  await until(async () => expect((await historyOf(id, "RUNNING")).all("timerStarted")).toHaveLength(1));
  await handle(id).terminate();
  await vi.waitFor(async () => expect((await front.get(id)).status).toBe("done"), { timeout: 90_000, interval: 500 });
});

test("a run of 1,000 turns with results of 100 KB has a history of a dozen events", async () => {
  const { join, worker, historyOf } = await cluster();
  let count = 0;
  const read = spy(() => randomBytes(50_000).toString("hex"), { effect: "read" });
  const model = {
    ...scriptedModel([]),
    doGenerate: async ({ tools }) => {
      const isCall = tools?.length > 0 && count < 1000;
      const content = isCall
        ? { type: "tool-call", toolCallId: `c${++count}`, toolName: "read", input: `{"n":${count}}` }
        : { type: "text", text: "Read." };
      return { content: [content], finishReason: { unified: isCall ? "tool-calls" : "stop" }, usage: {} };
    },
  };
  const subject = agent({ name: "reader", model, tools: { read }, limits: { turns: Infinity } });
  await worker([subject]);
  const run = await (await join()).run(subject, "Go.");
  const { events } = await historyOf(run.id);
  expect([run.status, read.inputs.length]).toEqual(["done", 1000]);
  expect(events.length).toBeLessThan(25);
}, 300_000);

test("a signal wakes its run on a worker, also if its sender has died before delivering it", async () => {
  const { store, join, worker } = await cluster();
  const flow = workflow({ name: "refund", run: (name, ctx) => ctx.waitForSignal("confirm", { name }) });
  const [front] = [await join(), await worker([flow])];
  const runs = await Promise.all(["a", "b"].map((name) => front.run(flow, name)));
  await front.signal("a", 1);
  const dying = await PostgresStore.open(store);
  onTestFinished(() => dying.close());
  dying.signals.match = () => Promise.reject(new Error("killed"));
  await expect((await open({ store: dying })).signal("b", 2)).rejects.toThrow("killed");
  const outputs = () => Promise.all(runs.map(async ({ id }) => (await front.get(id)).output));
  await until(async () => expect(await outputs()).toEqual([1, 2]));
});

test("each tick of a schedule gets one run from two workers, and start() leaves its run to them", async () => {
  const { join, worker } = await cluster();
  const ticks = [];
  const job = workflow({ name: "job", run: (_, ctx) => ctx.step("note", () => void ticks.push(ctx.schedule?.at)) });
  const [front, ...workers] = await Promise.all([join(), worker([job]), worker([job])]);
  const started = await front.start(job, "go");
  await front.schedule(job, "go", { id: "s", cron: "* * * * * *" });
  await until(() => expect(ticks.length).toBeGreaterThan(3));
  await front.unschedule("s");
  const ids = (runs) => runs.map(({ id }) => id).sort();
  const all = ids(await front.runs());
  await until(() => expect(ids(workers.flatMap(({ ran }) => ran))).toEqual(all));
  expect([all.includes(started.id), new Set(ticks).size]).toEqual([true, all.length]);
});

test("a background call and a moved call are executed and reported by workers, also after the first has gone", async () => {
  const { join, worker, historyOf } = await cluster();
  const rendered = gate();
  const render = spy(() => rendered, { background: true });
  const refund = spy(() => "paid", { needsApproval: true });
  const subject = chatDesk({ render, refund });
  const [front, first] = [await join(), await worker([subject])];
  const say = (text) => front.run(subject, text, { threadId: "t", ifBusy: "background" });

  const rendering = await say("do render");
  expect(rendering.background).toMatchObject([{ tool: "render" }]);
  const waiting = await say("do refund");
  // This report has to move the run that waits for approval.
  rendered.release("film.mp4");
  await historyOf(rendering.id);
  expect((await replies(front)).at(-1)).toContain("has: film.mp4");
  expect(await say("Any news?")).toMatchObject({ status: "done" });
  expect(await front.inbox()).toEqual(waiting.requests);

  await first.close();
  const second = await worker([subject]);
  expect(await settle(front, waiting, { approve: true })).toMatchObject({ outcome: "succeeded", text: "has: paid" });
  const reports = (await front.runs()).filter(({ reportFor }) => reportFor);
  expect(reports.map(({ reportFor }) => reportFor)).toEqual([waiting.id, rendering.id]);
  for (const { id } of [waiting, ...reports]) await historyOf(id);
  expect(second.ran.map(({ id }) => id)).toContain(reports[0].id);
  expect([render.inputs.length, refund.inputs.length]).toEqual([1, 1]);
  expectGrowingPrompts(subject.requests);
});
