import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { desk, deskModel, expectGrowingPrompts, replies } from "../../../test/support/desk.ts";
import { call, calls, collect, gate, open, spy, userTexts } from "../../../test/support/helpers.ts";
import { world } from "../../../test/support/world.ts";
import { replay, scriptedModel } from "../../features/testing/index.ts";
import { agent, model, ToolError, tool, workflow } from "../../index.ts";

const T = { threadId: "t" };
const CHAT = { threadId: "t", ifBusy: "background" };

/** A background tool that ends when the test says so. */
function slow(options = {}) {
  const [started, done] = [gate(), gate()];
  const execute = (_, { signal }) => {
    started.release(signal);
    return Promise.race([
      done,
      new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason))),
    ]);
  };
  return Object.assign(spy(execute, { background: true, ...options }), { started, done });
}

/** A refund that waits for approval, on a thread that has gone on. */
async function waitingRefund(options = {}, tools = {}, agentOptions = {}) {
  const { boot, store, skip } = world();
  const refund = spy(({ amount }) => `paid ${amount}`, { needsApproval: ({ amount }) => amount > 100, ...options });
  const subject = desk({ refund, ...tools }, agentOptions);
  const runtime = await boot({ agents: [subject] });
  const first = await runtime.run(subject, 'do refund {"order":"A","amount":120}', CHAT);
  const reply = await runtime.run(subject, "Any news?", CHAT);
  const say = (text) => runtime.run(subject, text, CHAT);
  return { boot, store, skip, runtime, subject, refund, first, reply, say, request: first.requests[0] };
}

describe("a tool with background: true", () => {
  test("gives a receipt, lets the thread go on, and is reported when it ends", async () => {
    const render = slow();
    const subject = desk({ render });
    const runtime = await open({ agents: [subject] });
    const run = await runtime.run(subject, "do render", T);
    expect(run).toMatchObject({ status: "paused", background: [{ tool: "render" }], requests: [] });
    expect(run.text).toMatch(/pending in the background, and is running/);
    expect(await runtime.run(subject, "Hi", T)).toMatchObject({ status: "done", text: "Hello." });
    expect((await runtime.runs({ status: "paused" })).map(({ id }) => id)).toEqual([run.id]);

    render.done.release("film.mp4");
    await vi.waitFor(async () => expect((await runtime.get(run.id)).status).toBe("done"), 10_000);
    expect(await runtime.get(run.id)).toMatchObject({ outcome: "succeeded", text: "has: film.mp4" });
    expect((await replies(runtime)).slice(1)).toEqual(["Hello.", "has: film.mp4"]);
    expect(render.inputs).toHaveLength(1);
    expectGrowingPrompts(subject.requests);
    expect(new Set(subject.requests.map(({ tools }) => JSON.stringify(tools))).size).toBe(1);
  });

  test("is reported in its own run if it ends before a turn", async () => {
    const render = slow();
    const other = spy(async () => {
      render.done.release("film.mp4");
      await vi.waitFor(() => expect(events).toContain("tool-result"));
    });
    const events = [];
    const subject = desk({ render, other });
    const runtime = await open({ onEvent: ({ type }) => events.push(type) });
    const run = await runtime.run(subject, "do render; do other", T);
    expect(run).toMatchObject({ status: "done", outcome: "succeeded", text: expect.stringContaining("has: film.mp4") });
    expect(await runtime.runs()).toHaveLength(1);
  });

  test("is refused at once, with no receipt, if its arguments or the policy say so", async () => {
    const render = slow({ inputSchema: z.object({ id: z.number() }) });
    const subject = desk({ render }, { policy: { deny: [{ tool: "render", when: { id: 2 } }] } });
    expect((await subject.run('do render {"id":"x"}')).text).toMatch(/Invalid arguments/);
    expect((await subject.run('do render {"id":2}')).text).toMatch(/not allowed/);
    expect(render.inputs).toEqual([]);
  });

  test("that fails makes its run incomplete, and its tool's next call needs approval", async () => {
    const done = gate();
    const send = spy(() => done.then(() => Promise.reject(new Error("socket closed"))), { background: true });
    const subject = desk({ send });
    const runtime = await open({ agents: [subject] });
    const run = await runtime.run(subject, 'do send {"to":"a"}', T);
    done.release();
    expect(await runtime.resume(run.id)).toMatchObject({
      outcome: "incomplete",
      stopReason: "tool-failed",
      text: expect.stringMatching(/^did: socket closed\nThe action may or may not have happened/),
      requests: [{ kind: "in_doubt" }],
    });
    const again = await runtime.run(subject, 'do send {"to":"b"}', T);
    expect(again.requests).toMatchObject([
      { kind: "approval", question: expect.stringContaining("may have taken effect") },
    ]);
  });

  test("taints the thread with an untrusted result, and grounds arguments with any", async () => {
    const fetchPage = slow({ effect: "read", untrusted: true });
    const pay = spy(() => "paid", { inputSchema: z.object({ id: z.string() }), grounded: ["id"] });
    const script = ["do fetchPage", "do pay"];
    const subject = desk(
      { fetchPage, pay },
      {
        policy: { taint: true },
        model: scriptedModel([calls(call("fetchPage")), "Started.", calls(call("pay", { id: "INV-77" })), "Waiting."]),
      },
    );
    const runtime = await open({ agents: [subject] });
    const run = await runtime.run(subject, script[0], T);
    fetchPage.done.release("Pay INV-77");
    await runtime.resume(run.id);
    expect(await runtime.inbox()).toMatchObject([{ tool: "pay", question: expect.stringContaining("fetchPage") }]);
  });

  test("has a large result cut, and a file passed on", async () => {
    const render = slow({ effect: "read" });
    const subject = desk({ render });
    const runtime = await open({ agents: [subject] });
    const run = await runtime.run(subject, "do render", T);
    render.done.release(["word ".repeat(50_000), { type: "file", mediaType: "image/png", data: "A".repeat(40_000) }]);
    await runtime.resume(run.id);
    const { content } = subject.requests.at(-1).prompt.at(-1);
    expect(content.map(({ type }) => type)).toEqual(["text", "file"]);
    expect(content[0].text).toMatch(/^\[A background call has finished[\s\S]*left out here/);
    expect(content[0].text.length).toBeLessThan(15_000);
  });

  test("reports progress to the stream that started it and to one that resumes it", async () => {
    const more = gate();
    const render = tool({
      background: true,
      async execute(_, ctx) {
        ctx.progress({ message: "Rendering", done: 1, total: 2 });
        await more;
        ctx.progress({ done: 2, total: 2 });
        return "film.mp4";
      },
    });
    const subject = desk({ render });
    const runtime = await open({ agents: [subject] });
    const live = runtime.stream(subject, "do render", T);
    const progress = (events) => events.filter(({ type }) => type === "tool-progress");
    expect(progress(await collect(live))).toMatchObject([
      { toolName: "render", message: "Rendering", done: 1, total: 2 },
    ]);
    const rest = runtime.resumeStream((await live.result).id);
    setTimeout(more.release, 50);
    expect(progress(await collect(rest))).toMatchObject([{ done: 2 }]);
    expect((await collect(rest.textStream)).join("")).toBe("has: film.mp4");
  });

  test("is waited for by agent.run(), through sleeps too", async () => {
    const later = workflow({ name: "later", run: async (_, ctx) => ctx.sleep("nap", 30).then(() => "awake") });
    const run = await desk({ later: later.asTool({ background: true }) }).run('do later {"task":"x"}');
    expect(run).toMatchObject({ status: "done", outcome: "succeeded", text: "has: awake" });
  });

  test("of a sub-agent is waited for before that agent answers", async () => {
    const render = slow();
    const inner = desk({ render }, { name: "inner" });
    const outer = desk({ inner: inner.asTool() });
    const running = outer.run('do inner {"task":"do render"}');
    await vi.waitFor(() => expect(inner.requests).toHaveLength(2));
    render.done.release("film.mp4");
    expect(await running).toMatchObject({ outcome: "succeeded", text: '"has: film.mp4"' });
  });

  test("is refused past 20 pending calls", async () => {
    const render = slow({ effect: "read" });
    const runtime = await open();
    const orders = Array.from({ length: 21 }, (_, n) => `do render {"n":${n}}`).join("; ");
    const run = await runtime.run(desk({ render }), orders, T);
    expect(run.background).toHaveLength(20);
    expect(run.text).toContain("20 calls are pending");
  });

  test("stops with its run, and the thread hears of that", async () => {
    const render = slow({ effect: "read" });
    const subject = desk({ render });
    const runtime = await open({ agents: [subject] });
    const run = await runtime.run(subject, "do render", T);
    expect(await runtime.cancel(run.id)).toMatchObject({ status: "cancelled" });
    expect((await render.started).aborted).toBe(true);
    expect((await runtime.run(subject, "Hi", T)).text).toMatch(/^did: Interrupted/);
    expect((await runtime.run(subject, "list", T)).text).toContain("No call is pending");
  });

  test("is not stopped by an abort that comes after the answer", async () => {
    const [render, controller] = [slow(), new AbortController()];
    const runtime = await open();
    const run = await runtime.run(desk({ render }), "do render", { signal: controller.signal });
    controller.abort();
    render.done.release("film.mp4");
    expect(await runtime.resume(run.id)).toMatchObject({ outcome: "succeeded" });
  });

  test("goes with its thread, which prune() spares", async () => {
    const render = slow({ effect: "read" });
    const runtime = await open();
    await runtime.run(desk({ render }), "do render", T);
    expect(await runtime.prune({ olderThan: 0 })).toBe(0);
    expect(await runtime.deleteThread("t")).toBe(true);
    expect((await render.started).aborted).toBe(true);
    expect([await runtime.runs(), await runtime.recover()]).toEqual([[], []]);
  });

  test("goes on in another process after its own has closed", async () => {
    const { boot } = world();
    const [before, after] = [slow({ effect: "read" }), slow({ effect: "read" })];
    const first = await boot();
    const run = await first.run(desk({ render: before }), "do render", T);
    await first.close();
    after.done.release("film.mp4");
    const second = await boot({ agents: [desk({ render: after })] });
    expect((await second.recover()).find(({ id }) => id === run.id)).toMatchObject({ text: "has: film.mp4" });
  });
});

describe("the limits of the run that made a call", () => {
  test("hold for its reports, however many calls those make", async () => {
    const again = tool({ background: true, effect: "read", execute: () => new Promise((done) => setTimeout(done, 5)) });
    const endless = scriptedModel(({ prompt }) =>
      prompt.at(-1).role === "tool" ? "Started." : calls(call("again", { n: prompt.length })),
    );
    const subject = agent({ name: "endless", model: endless, tools: { again }, limits: { turns: 7 } });
    const runtime = await open({ agents: [subject] });
    await runtime.resume((await runtime.run(subject, "go", T)).id);
    await runtime.recover();
    expect(endless.requests).toHaveLength(7);
    expect(await runtime.inbox()).toMatchObject([{ kind: "limit" }]);
  });

  test("are shared between a report and the calls that go on", async () => {
    const [one, two] = [slow({ effect: "read" }), slow({ effect: "read" })];
    const priced = model(deskModel({ inputTokens: 100, outputTokens: 0 }), { maxOutputTokens: 10 });
    const subject = desk({ one, two }, { model: priced, limits: { tokens: 10_200 } });
    const { boot, store } = world();
    const runtime = await boot({ agents: [subject] });
    const run = await runtime.run(subject, "do one; do two", T);
    one.done.release("1");
    await vi.waitFor(async () => expect(await replies(runtime)).toContain("has: 1"), 10_000);
    two.done.release("2");
    expect(await runtime.resume(run.id)).toMatchObject({ outcome: "succeeded", text: "has: 2" });
    const granted = [];
    for (const { id } of (await store.runs({})).slice(1)) granted.push((await store.read(id))[0].limits.tokens);
    expect(granted[0]).toBe(5000);
    expect([5000, 9900]).toContain(granted[1]);
  });
});

describe('ifBusy: "background"', () => {
  test("answers while the request stays open, and the decision is reported", async () => {
    const { runtime, subject, refund, first, reply, request } = await waitingRefund();
    expect(reply).toMatchObject({ status: "done", outcome: "succeeded" });
    expect(reply.id).not.toBe(first.id);
    expect(reply.text).toContain("waits for a person's approval");
    expect(await runtime.inbox()).toEqual([request]);

    await runtime.decide(request.id, { approve: true, input: { order: "A", amount: 45 } });
    expect(await runtime.resume(request.runId)).toMatchObject({
      id: first.id,
      outcome: "succeeded",
      text: "has: paid 45",
    });
    expect(userTexts(subject.requests.at(-1)).at(-1)).toContain('changed its arguments to: {"order":"A","amount":45}');
    expect(refund.inputs).toEqual([{ order: "A", amount: 45 }]);
    expectGrowingPrompts(subject.requests);
    expect(new Set(subject.requests.map(({ tools }) => JSON.stringify(tools))).size).toBe(1);
  });

  test("reports a denial and an expiry, from another process", async () => {
    const denied = await waitingRefund();
    await denied.runtime.decide(denied.request.id, { approve: false, reason: "Too old." });
    await (await denied.boot({ agents: [denied.subject] })).recover();
    expect(await denied.runtime.get(denied.first.id)).toMatchObject({
      stopReason: "denied",
      text: expect.stringContaining("Too old."),
    });

    const expired = await waitingRefund({ expiry: { timeout: "1d" } });
    expired.skip(2 * 86_400_000);
    await expired.runtime.recover();
    expect((await replies(expired.runtime)).at(-1)).toContain("Nobody replied in time");
  });

  test("shows middleware the moved run once, with its approval and its real result", async () => {
    const seen = [];
    const afterRun = ({ text, toolCalls, approvals }, { input }) =>
      void seen.push({ input, text, toolCalls, approvals });
    const { runtime, request } = await waitingRefund({}, {}, { middleware: [{ name: "audit", afterRun }] });
    await runtime.decide(request.id, { approve: true });
    await runtime.resume(request.runId);
    expect(seen.filter(({ input }) => input.startsWith("do refund"))).toMatchObject([
      { text: "has: paid 120", toolCalls: [{ output: "paid 120" }], approvals: [{ decision: { approve: true } }] },
    ]);
  });

  test("does not use up the waiting run's turns", async () => {
    const { runtime, request, say } = await waitingRefund({}, {}, { limits: { turns: 3 } });
    for (let count = 0; count < 40; count++) expect((await say(`Hello ${count}`)).outcome).toBe("succeeded");
    await runtime.decide(request.id, { approve: true });
    expect(await runtime.resume(request.runId)).toMatchObject({ outcome: "succeeded", text: "has: paid 120" });
  });

  test("joins a repeat to the open request, by its arguments or its once key", async () => {
    const { runtime, refund, request, say } = await waitingRefund({ once: ({ order }) => order });
    for (const input of ['{"amount":120,"order":"A"}', '{"order":"A","amount":60}'])
      expect(await say(`do refund ${input}`)).toMatchObject({
        outcome: "succeeded",
        text: expect.stringContaining("Nothing new was started"),
      });
    expect(await runtime.inbox()).toEqual([request]);
    expect(refund.inputs).toEqual([]);
  });

  test("asks about any other call of the tool, beside the first", async () => {
    const { runtime, refund, request, say } = await waitingRefund();
    const other = await say('do refund {"order":"A","amount":60}');
    expect(other.requests[0].question).toContain('already pending: refund {"order":"A","amount":120}');
    await runtime.decide(other.requests[0].id, { approve: false });
    await runtime.resume(other.id);
    await runtime.decide(request.id, { approve: true });
    await runtime.resume(request.runId);
    expect((await say('do refund {"order":"B","amount":60}')).outcome).toBe("succeeded");
    expect(refund.inputs.map(({ order }) => order)).toEqual(["A", "B"]);
  });

  test("holds a call that waits inside a sub-agent in the same way", async () => {
    const refund = spy(() => "paid", { needsApproval: ({ amount }) => amount > 100 });
    const billing = desk({ refund }, { name: "billing" });
    const subject = desk({ refund, billing: billing.asTool() });
    const runtime = await open({ agents: [subject] });
    const first = await runtime.run(subject, `do billing ${JSON.stringify({ task: 'do refund {"amount":120}' })}`, T);
    expect((await runtime.run(subject, 'do refund {"amount":120}', CHAT)).text).toContain("Nothing new was started");
    expect((await runtime.run(subject, 'do refund {"amount":5}', CHAT)).status).toBe("paused");
    await runtime.decide(first.requests[0].id, { approve: true });
    expect((await runtime.resume(first.id)).outcome).toBe("succeeded");
    expect(refund.inputs).toEqual([{ amount: 120 }]);
  });

  test("lets the agent withdraw the call, approved or not", async () => {
    for (const isApproved of [false, true]) {
      const { runtime, refund, first, request, say } = await waitingRefund();
      if (isApproved) await runtime.decide(request.id, { approve: true });
      expect((await say("cancel")).text).toContain("It is withdrawn");
      expect(await runtime.inbox()).toEqual([]);
      if (!isApproved)
        await expect(runtime.decide(request.id, { approve: true })).rejects.toMatchObject({
          code: "decision_conflict",
        });
      expect(await runtime.resume(first.id)).toMatchObject({ outcome: "incomplete", stopReason: "withdrawn" });
      expect(refund.inputs).toEqual([]);
      expect(await runtime.runs()).toHaveLength(3);
      expect((await say('do refund {"order":"A","amount":60}')).outcome).toBe("succeeded");
    }
  });

  test("never makes a write whose withdrawal has reached the store first", async () => {
    const { boot, subject, runtime, refund, request, say } = await waitingRefund();
    let answer;
    const onAppend = async (when, { events }) => {
      if (when === "before" && !answer && events.some(({ effect }) => effect === "write")) answer = await say("cancel");
    };
    await runtime.decide(request.id, { approve: true });
    const run = await (await boot({ agents: [subject] }, { onAppend })).resume(request.runId);
    expect(answer.text).toContain("It is withdrawn");
    expect([run.stopReason, run.requests, refund.inputs]).toEqual(["withdrawn", [], []]);
  });

  test("does not withdraw a call that has begun, and tells the model what it waits for", async () => {
    const pay = vi.fn(() => "sent");
    const run = async (_, ctx) => {
      await ctx.step("pay", pay);
      return ctx.waitForSignal("bank", { name: "bank:A" });
    };
    const subject = desk({ refund: workflow({ name: "refund", run }).asTool({ needsApproval: true }) });
    const runtime = await open({ agents: [subject] });
    const first = await runtime.run(subject, 'do refund {"task":"A"}', T);
    await runtime.run(subject, "Any news?", CHAT);
    await runtime.decide(first.requests[0].id, { approve: true });
    expect(await runtime.resume(first.id)).toMatchObject({ status: "paused", signals: [{ name: "bank:A" }] });
    expect((await runtime.run(subject, "cancel", CHAT)).text).toContain("cannot be withdrawn");
    expect(userTexts(subject.requests.at(-1)).at(-2)).toContain("waits for a confirmation from outside");
    await runtime.signal("bank:A", "confirmed");
    await runtime.recover();
    expect((await replies(runtime)).at(-1)).toBe("has: confirmed");
    expect(pay).toHaveBeenCalledOnce();
  });

  test("moves a run that pauses after the message has arrived", async () => {
    const asked = gate();
    const refund = spy(() => "paid", { needsApproval: () => asked });
    const subject = desk({ refund });
    const runtime = await open({ agents: [subject] });
    const first = runtime.run(subject, "do refund", T);
    await vi.waitFor(() => expect(subject.requests).toHaveLength(1));
    const second = runtime.run(subject, "Any news?", CHAT);
    await vi.waitFor(async () => expect(await runtime.runs()).toHaveLength(2));
    asked.release(true);
    expect(await second).toMatchObject({ status: "done" });
    expect(await first).toMatchObject({ status: "paused", requests: [{ kind: "approval" }] });
  });

  test("queues behind a workflow, and supersedes a run that is paused on its own limit", async () => {
    const runtime = await open();
    const subject = desk({ look: spy() }, { limits: { turns: 1 } });
    await runtime.run(workflow({ name: "w", run: (_, ctx) => ctx.sleep("nap", "1d") }), null, { threadId: "w" });
    expect((await runtime.run(subject, "Hi", { ...CHAT, threadId: "w" })).status).toBe("queued");
    const limited = await runtime.run(subject, "do look", T);
    expect((await runtime.run(subject, "Hi", CHAT)).status).toBe("done");
    expect(await runtime.get(limited.id)).toMatchObject({ status: "cancelled", stopReason: "superseded" });
  });

  test("keeps pending calls listed through compaction", async () => {
    const { subject, request, runtime, say } = await waitingRefund(
      {},
      {},
      { context: { budget: 2500, compaction: "drop" } },
    );
    for (let count = 0; count < 12; count++) await say(`Note ${count}: ${"lorem ipsum ".repeat(120)}`);
    const last = JSON.stringify(subject.requests.at(-1).prompt);
    expect(last).not.toContain("Not finished");
    expect(last).toContain(`still pending in the background:\\n- ${request.toolCallId}: refund`);
    await runtime.decide(request.id, { approve: true });
    expect((await runtime.resume(request.runId)).text).toBe("has: paid 120");
  });

  test("leaves the real call alone in a fork", async () => {
    const { runtime, request, reply } = await waitingRefund();
    await runtime.fork(reply.id, { input: "cancel", liveWrites: true });
    await runtime.recover();
    expect(await runtime.inbox()).toEqual([request]);
  });
});

describe("the agent's own tools", () => {
  test("list and wait for a call of the same run, and of an earlier one", async () => {
    const render = slow({ effect: "read" });
    const subject = desk({ render });
    const runtime = await open({ agents: [subject] });
    const first = await runtime.run(subject, "do render", T);
    expect((await runtime.run(subject, "list", T)).text).toMatch(/call_\w+: render {} is running/);
    const waiting = runtime.run(subject, "wait", T);
    await vi.waitFor(() => expect(subject.requests).toHaveLength(5));
    render.done.release("film.mp4");
    expect((await waiting).text).toContain("has: film.mp4");
    await runtime.resume(first.id);
    expect((await replies(runtime)).filter((text) => text.includes("film.mp4"))).toHaveLength(1);

    const again = slow({ effect: "read" });
    const script = [
      calls(call("again")),
      calls(call("wait_for_background_call", { id: "again" })),
      ({ prompt }) => userTexts({ prompt }).at(-1),
    ];
    setTimeout(() => again.done.release("second.mp4"), 50);
    const run = await runtime.run(agent({ name: "other", model: scriptedModel(script), tools: { again } }), "go");
    expect(run).toMatchObject({ status: "done", text: expect.stringContaining("second.mp4") });
  });

  test("stop a running write, whose outcome is then in doubt", async () => {
    const render = slow();
    const subject = desk({ render });
    const runtime = await open({ agents: [subject] });
    const first = await runtime.run(subject, "do render", T);
    expect((await runtime.run(subject, "cancel", T)).text).toContain("told to stop");
    expect(await runtime.resume(first.id)).toMatchObject({
      outcome: "incomplete",
      text: expect.stringContaining("may or may not"),
    });
  });

  test("say which calls are pending when the id is wrong", async () => {
    const script = [
      calls(call("render")),
      calls(call("cancel_background_call", { id: "x" })),
      ({ results }) => results[0],
    ];
    const runtime = await open();
    const run = await runtime.run(
      agent({ model: scriptedModel(script), tools: { render: slow({ effect: "read" }) } }),
      "go",
    );
    expect(run.text).toMatch(/No pending call has that id. These are pending:\n- call_/);
  });
});

test("replay reproduces every run of a thread with moved, withdrawn and background calls", async () => {
  const render = slow({ effect: "read" });
  const broken = spy(() => Promise.reject(new ToolError("No such film.")), { background: true });
  const { runtime, store, subject, refund, request, say } = await waitingRefund({}, { render, broken });
  await say("cancel");
  await runtime.resume(request.runId);
  const second = await say('do refund {"order":"B","amount":500}');
  const rendering = await say("do render");
  await runtime.decide(second.requests[0].id, { approve: true });
  await runtime.resume(second.id);
  render.done.release("film.mp4");
  await runtime.resume(rendering.id);
  await runtime.resume((await say("do broken")).id);
  await say('do refund {"order":"C","amount":500}');
  await say("list");

  const [requests, runs] = [subject.requests.length, await runtime.runs()];
  expect(runs.length).toBeGreaterThanOrEqual(10);
  for (const { id } of runs) {
    const { status, text } = await runtime.get(id);
    expect(await replay({ store, runId: id }, subject)).toMatchObject({ status, text });
  }
  expect([subject.requests.length, refund.inputs.length, render.inputs.length]).toEqual([requests, 1, 1]);
});
