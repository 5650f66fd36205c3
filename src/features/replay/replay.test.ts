import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { call, calls, delay, httpError, open, settle, spy, tempDir } from "../../../test/support/helpers.ts";
import { MemoryStore } from "../../adapters/stores/memory.ts";
import { agent, ToolError, workflow } from "../../index.ts";
import { chain, reflect } from "../patterns/index.ts";
import { replay, scriptedModel } from "../testing/index.ts";
import { record, toFile } from "./recording.ts";

const silent = () => scriptedModel(() => new Error("The model was called."));

/** Records a run of `make(model)`, through a file's text. `act` takes the run further. */
async function recorded(make, script, { input = "Refund order 12", act = (_, run) => run } = {}) {
  const store = new MemoryStore();
  const subject = make(scriptedModel(script));
  const runtime = await open({ store, agents: [subject] });
  const run = await act(runtime, await runtime.run(subject, input, { threadId: "t" }), subject);
  return { run, recording: JSON.parse(toFile(await record(store, run.id))) };
}

const divergence = (recording, subject, options) =>
  replay(recording, subject, options).then(
    () => expect.unreachable("The replay did not diverge."),
    (error) => {
      expect(error.code).toBe("diverged");
      return error.value;
    },
  );

const SCRIPT = [calls(call("look", { id: 12 })), calls(call("refund", { id: 12 })), "Refunded."];

function desk({ refund: safeguards, ...options } = {}) {
  const look = spy(() => ({ total: 40 }), { effect: "read", description: "Find an order." });
  const refund = spy(() => "paid", { once: ({ id }) => id, ...safeguards });
  const make = (model) =>
    agent({ name: "desk", model, instructions: "Be brief.\nRefund only once.", tools: { look, refund }, ...options });
  return Object.assign(make, { look, refund });
}

describe("unchanged code", () => {
  test("has the same result with no model and no tool", async () => {
    const { run, recording } = await recorded(desk(), SCRIPT);
    const [today, model] = [desk(), silent()];
    expect(await replay(recording, today(model))).toMatchObject({
      status: "done",
      text: "Refunded.",
      usage: run.usage,
    });
    expect([model.requests, today.look.inputs, today.refund.inputs]).toEqual([[], [], []]);
  });

  test.each([
    [{ approve: true }, "paid"],
    [{ approve: true, input: { id: 13 } }, "paid"],
    [{ approve: false, reason: "No." }, "No."],
  ])("passes through a sub-agent's approval that was decided as %j", async (decision, heard) => {
    const make = (model) => {
      const inner = scriptedModel(({ results }) =>
        results.length ? results.join() : calls(call("refund", { id: 12 })),
      );
      const clerk = desk({ refund: { needsApproval: true } })(inner);
      return agent({ name: "boss", model, tools: { clerk: clerk.asTool({ description: "Refunds." }) } });
    };
    const script = [calls(call("clerk", { task: "12" })), ({ results }) => results.join()];
    const { run, recording } = await recorded(make, script, { act: (runtime, run) => settle(runtime, run, decision) });
    expect(run.text).toContain(heard);
    expect(await replay(recording, make(silent()))).toMatchObject({ status: "done", text: run.text });
  });

  test("stops where a recording of a paused run does", async () => {
    const make = desk({ refund: { needsApproval: true } });
    const { recording } = await recorded(make, SCRIPT);
    expect(await replay(recording, make(silent()))).toMatchObject({ status: "paused", requests: [{ tool: "refund" }] });
  });

  test("fails as the recorded run did, and continues as it did when it was resumed", async () => {
    const script = [SCRIPT[0], httpError(400, "bad request"), "Fine."];
    const failed = await recorded(desk(), script);
    expect(await replay(failed.recording, desk()(silent()))).toMatchObject({ status: "failed" });
    const { recording } = await recorded(desk(), script, { act: (runtime, run) => runtime.resume(run.id) });
    expect(await replay(recording, desk()(silent()))).toMatchObject({ status: "done", text: "Fine." });
  });

  test("has the earlier runs of its thread, and the result of a once key that one of them claimed", async () => {
    const act = (runtime, _, subject) => runtime.run(subject, "Again", { threadId: "t" });
    const { recording } = await recorded(desk(), [...SCRIPT, SCRIPT[1], ({ results }) => results.join()], { act });
    expect((await replay(recording, desk()(silent()))).text).toContain("paid");
  });

  test("asks nobody about a key that was paid, and finds a call whose default was filled in", async () => {
    const inputSchema = z.object({ id: z.number() });
    const refund = { needsApproval: true, inputSchema };
    const act = async (runtime, run, subject) =>
      (await settle(runtime, run, { approve: true })) && runtime.run(subject, "Again");
    const repeat = await recorded(desk({ refund }), [SCRIPT[1], "Refunded.", SCRIPT[1], "Before."], { act });
    for (const model of [undefined, scriptedModel([SCRIPT[1], "Before."])])
      expect((await replay(repeat.recording, desk({ refund })(silent()), { model })).text).toBe("Before.");

    const filled = desk({
      refund: { ...refund, inputSchema: inputSchema.extend({ ref: z.number().default(7) }) },
    });
    const { recording } = await recorded(filled, SCRIPT, {
      act: (runtime, run) => settle(runtime, run, { approve: true }),
    });
    for (const model of [undefined, scriptedModel(SCRIPT)])
      expect((await replay(recording, filled(silent()), { model })).text).toBe("Refunded.");
  });

  test("keeps a limit that a person raised", async () => {
    const make = desk({ limits: { turns: 1 } });
    const act = (runtime, run) => settle(runtime, run, { limits: { turns: 9 } });
    const { recording } = await recorded(make, SCRIPT, { act });
    expect((await replay(recording, make(silent()))).text).toBe("Refunded.");
  });

  test("takes in a message that came during the run", async () => {
    let steer: () => void;
    const make = (model) => agent({ name: "desk", model, tools: { look: spy(() => steer().then(() => "found")) } });
    const store = new MemoryStore();
    const subject = make(scriptedModel([SCRIPT[0], "Done."]));
    const runtime = await open({ store });
    steer = async () => {
      void runtime.run(subject, "And hurry.", { threadId: "t", ifBusy: "steer" });
      await delay(30);
    };
    const run = await runtime.run(subject, "Go", { threadId: "t" });
    const recording = await record(store, run.id);
    expect(recording.runs[0].events.map(({ type }) => type)).toContain("steered");
    expect((await replay(recording, make(silent()))).text).toBe("Done.");
  });

  test.each([
    ["the budget", () => undefined],
    ["an overflow", (turn) => turn === 4 && httpError(400, "prompt is too long: 9 tokens > 8 maximum")],
  ])("compacts where %s made the recorded run do so", async (why, fault) => {
    const context = { budget: why === "the budget" ? 3000 : 50_000 };
    const read = spy(({ page }) => `page ${page} `.repeat(300), { effect: "read" });
    const make = (model) => agent({ name: "reader", model, tools: { read }, context });
    let turn = 0;
    const usage = null;
    const script = ({ tools }) =>
      tools?.length
        ? fault(++turn) || (turn > 9 ? "End." : { ...calls(call("read", { page: turn })), usage })
        : "Notes.";
    const { recording } = await recorded(make, script);
    expect(recording.runs[0].events.some(({ kind }) => kind === "compaction")).toBe(true);
    expect((await replay(recording, make(silent()))).text).toBe("End.");
  });

  test("runs middleware up to the provider, and none of its hooks", async () => {
    const hooks = { beforeRun: vi.fn(() => ({ recalled: "Likes tea." })), afterRun: vi.fn() };
    const wrapModel = (request, next) => next({ ...request, instructions: "Changed." });
    const make = desk({ middleware: [{ name: "m", wrapModel, ...hooks }] });
    const { recording } = await recorded(make, SCRIPT);
    await replay(recording, make(silent()));
    expect([hooks.beforeRun.mock.calls.length, hooks.afterRun.mock.calls.length]).toEqual([1, 1]);
  });

  test("reaches no model through an agent that middleware runs", async () => {
    const model = scriptedModel(() => "Fine.");
    const wrapModel = (_, next) =>
      agent({ model })
        .run("Check")
        .then(() => next());
    const make = desk({ middleware: [{ name: "m", wrapModel }] });
    const { recording } = await recorded(make, SCRIPT);
    await replay(recording, make(silent()));
    expect(model.requests).toHaveLength(3);
  });

  test("a workflow's races, clock, sleeps, answers and undoing are as they were recorded", async () => {
    const effects = [];
    const make = () =>
      workflow({
        name: "flow",
        async run(_, ctx) {
          const slow = ctx.step("slow", () => delay(40).then(() => "slow"), { effect: "read" });
          const winner = await Promise.race([slow, ctx.step("fast", () => "fast", { effect: "read" })]);
          const luck = await ctx.memo("luck", Math.random);
          await ctx.step("book", () => effects.push("book"), { compensate: () => effects.push("undo") });
          await ctx.sleep("nap", 20);
          throw new Error(`${winner} ${luck} ${await ctx.ask("why", { question: "Why?" })}`);
        },
      });
    const act = async (runtime, run) => {
      await delay(30);
      return settle(runtime, await runtime.resume(run.id), { answer: "because" });
    };
    const { run, recording } = await recorded(make, [], { act });
    expect(run.error.message).toMatch(/^fast 0\.\d+ because/);
    expect((await replay(recording, make())).error.message).toBe(run.error.message);
    expect(effects).toEqual(["book", "undo"]);
  });

  test("any run of parallel, failing and unknown calls replays", async () => {
    const names = fc.constantFrom("slow", "fast", "fails", "breaks", "absent");
    const turns = fc.array(fc.array(names, { minLength: 1, maxLength: 3 }), { maxLength: 3 });
    const tools = {
      slow: spy(() => delay(3).then(() => "slow")),
      fast: spy(() => ({ fast: true }), { effect: "read" }),
      fails: spy(() => Promise.reject(new ToolError("No."))),
      breaks: spy(() => Promise.reject(new Error("Oh."))),
    };
    const make = (model) => agent({ model, tools });
    const holds = async (made) => {
      const script = made.map((each, turn) => calls(...each.map((name, index) => call(name, { turn, index }))));
      const { run, recording } = await recorded(make, [...script, "End."]);
      expect(await replay(recording, make(silent()))).toMatchObject({ status: run.status, text: run.text });
    };
    await fc.assert(fc.asyncProperty(turns, holds), { seed: 8, numRuns: 30 });
  });
});

describe("the first divergence", () => {
  test("one word of the prompt", async () => {
    const { recording } = await recorded(desk(), SCRIPT);
    expect(await divergence(recording, desk({ instructions: "Be brief.\nRefund only twice." })(silent()))).toEqual({
      path: "turn/1/model",
      what: "The instructions differ.",
      diff: "  Be brief.\n- Refund only once.\n+ Refund only twice.",
    });
  });

  test("one word far into a long line is still shown", async () => {
    const text = (word) => `${"Lorem ipsum. ".repeat(200)}${word}${" Dolor sit.".repeat(200)}`;
    const { recording } = await recorded(desk({ instructions: text("never") }), SCRIPT);
    const { diff } = await divergence(recording, desk({ instructions: text("always") })(silent()));
    expect(diff).toMatch(/^- ….*never.*\n\+ ….*always/);
  });

  test("a sub-agent's prompt, at its own first request", async () => {
    const make = (instructions) => (model) =>
      agent({ model, tools: { clerk: agent({ model: scriptedModel(["Hi."]), instructions }).asTool() } });
    const { recording } = await recorded(make("Old."), [calls(call("clerk", { task: "x" })), "End."]);
    expect(await divergence(recording, make("New.")(silent()))).toMatchObject({ path: "turn/1/call/0/turn/1/model" });
  });

  test.each([
    [{ description: "Pay back." }, "turn/1/model", /tools differ/, /\+ .*Pay back/],
    [{ needsApproval: true }, "turn/2/approval/0", /no such step/, /\+ asks: Run refund/],
  ])("a tool with %j", async (refund, path, what, diff) => {
    const { recording } = await recorded(desk(), SCRIPT);
    const found = await divergence(recording, desk({ refund })(silent()));
    expect(found).toEqual({ path, what: expect.stringMatching(what), diff: expect.stringMatching(diff) });
  });

  test.each([
    [{ once: undefined }, "Its once key differs."],
    [{ once: () => "all" }, "Its once key differs."],
    [{ effect: "idempotent" }, "Its effect differs."],
  ])("a tool that could now be repeated: %o", async (refund, what) => {
    const { recording } = await recorded(desk(), SCRIPT);
    expect(await divergence(recording, desk({ refund })(silent()))).toMatchObject({ path: "turn/2/call/0", what });
  });

  test("an approval that is no longer asked for", async () => {
    const act = (runtime, run) => settle(runtime, run, { approve: false });
    const { recording } = await recorded(desk({ refund: { needsApproval: true } }), SCRIPT, { act });
    const today = desk();
    expect((await divergence(recording, today(silent()))).what).toBe("The call no longer needs approval.");
    expect(today.refund.inputs).toEqual([]);
  });

  test("a policy that now refuses a call, a lower limit, and an earlier stop", async () => {
    const { recording } = await recorded(desk(), SCRIPT);
    const at = async (options) => (await divergence(recording, desk(options)(silent()))).path;
    expect(await at({ policy: { deny: ["refund"] } })).toBe("turn/3/model");
    expect(await at({ limits: { turns: 2 } })).toBe("turn/2/model");
    expect(await at({ stopWhen: () => true })).toBe("turn/2/model");
  });

  test("a change that middleware makes to a request", async () => {
    const saying = (instructions) =>
      desk({ middleware: [{ name: "m", wrapModel: (request, next) => next({ ...request, instructions }) }] });
    const { recording } = await recorded(saying("A"), SCRIPT);
    expect((await divergence(recording, saying("B")(silent()))).diff).toBe("- A\n+ B");
  });

  test("a workflow's step, input and output", async () => {
    const flow = (key, amount, word) => () =>
      workflow({ run: async (_, ctx) => `${await ctx.step(key, () => 1, { input: { amount } })} ${word}` });
    const { recording } = await recorded(flow("pay", 5, "a"), []);
    expect((await divergence(recording, flow("send", 5, "a")())).diff).toMatch(/- runs pay.*\n\+ runs send/);
    expect((await divergence(recording, flow("pay", 6, "a")())).what).toBe("The step's input differs.");
    expect((await divergence(recording, flow("pay", 5, "b")())).what).toBe("The run ends differently.");
  });
});

describe("with a live model", () => {
  test("calls get the recorded results and decisions, in any order", async () => {
    const act = (runtime, run) => settle(runtime, run, { approve: true });
    const today = desk({ refund: { needsApproval: true } });
    const { recording } = await recorded(desk({ refund: { needsApproval: true } }), SCRIPT, { act });
    const both = calls(call("refund", { id: 12 }), call("look", { id: 12 }));
    const model = scriptedModel([both, ({ results }) => JSON.stringify(results)]);
    expect((await replay(recording, today(silent()), { model })).text).toBe('["paid",{"total":40}]');
    expect([today.look.inputs, today.refund.inputs]).toEqual([[], []]);
  });

  test("a write that is left out or made twice is the divergence", async () => {
    const make = desk({ refund: { once: undefined } });
    const { recording } = await recorded(make, SCRIPT);
    const diffOf = async (...script) =>
      (await divergence(recording, make(silent()), { model: scriptedModel(script) })).diff;
    expect(await diffOf("Go away.")).toBe('- runs refund {"id":12}');
    expect(await diffOf(SCRIPT[1], SCRIPT[1], "End.")).toBe('+ runs refund {"id":12}');
  });

  test("a critic judges what the live model says, and a pattern's settings are compared", async () => {
    const make = (rounds) => (model) =>
      reflect({ writer: agent({ model }), critic: (draft) => JSON.stringify(draft).includes("good"), rounds });
    const { recording } = await recorded(make(3), ["good"]);
    const model = scriptedModel(["bad", "good at last"]);
    expect((await replay(recording, make(3)(silent()), { model })).text).toBe("good at last");
    expect((await divergence(recording, make(1)(silent()))).what).toBe("The settings differ.");
  });

  test("a call that the recording lacks does not run, and is the divergence", async () => {
    const today = desk();
    const { recording } = await recorded(desk(), SCRIPT);
    const model = scriptedModel([calls(call("refund", { id: 99 })), "End."]);
    expect((await divergence(recording, today(silent()), { model })).diff).toBe('+ runs refund {"id":99}');
    expect(today.refund.inputs).toEqual([]);
  });
});

describe("a recording's file", () => {
  test("has no secret, and still replays", async () => {
    vi.stubEnv("SHOP_API_KEY", "hunter2-hunter2");
    const key = `sk-ant-api03-${"aB3".repeat(30)}`;
    const look = spy(() => ({
      password: "open sesame",
      botToken: "sesame-123456",
      credentials: { user: ["sesame"] },
      token: "ethereum",
      note: `${key} and hunter2-hunter2`,
    }));
    const make = (model) => agent({ model, instructions: "Use hunter2-hunter2.", tools: { look } });
    const { recording } = await recorded(make, [SCRIPT[0], "It is open sesame."]);
    expect(JSON.stringify(recording)).not.toMatch(/hunter2|sesame|sk-ant/);
    expect(JSON.stringify(recording)).toContain("ethereum");
    vi.unstubAllEnvs();
    expect((await replay(recording, make(silent()))).text).toBe("It is [secret].");
    const edited = agent({ model: silent(), instructions: "Use not hunter2-hunter2.", tools: { look } });
    expect((await divergence(recording, edited)).what).toBe("The instructions differ.");
  });

  test.each([
    ["", /cannot be replayed/],
    ["{}", /It is not a recording/],
    ['{"stepwell":"recording","version":2}', /version 2.*Upgrade/],
    ['{"stepwell":"recording","version":1,"runs":[{"id":"a","events":[]}]}', /lacks its beginning/],
  ])("%j is refused", async (text, message) => {
    const file = join(tempDir(), "run.json");
    writeFileSync(file, text);
    await expect(replay(file, desk()(silent()))).rejects.toThrow(message);
  });

  test("is read with a byte order mark and Windows line ends, and so is a run in a store", async () => {
    const [file, store] = ["run.json", "runs.db"].map((name) => join(tempDir(), name));
    const { recording } = await recorded(desk(), SCRIPT);
    writeFileSync(file, `\ufeff${toFile(recording).replaceAll("\n", "\r\n")}`);
    expect((await replay(file, desk()(silent()))).status).toBe("done");
    const { id } = await (await open({ store })).run(desk()(scriptedModel(SCRIPT)), "Go");
    expect((await replay({ store, runId: id }, desk()(silent()))).status).toBe("done");
  });
});

test.each([undefined, () => scriptedModel(["Draft."])])(
  "a step that was recorded with no input still replays: %#",
  async (live) => {
    const writer = (model) => agent({ name: "writer", model });
    const before = (model) =>
      workflow({
        name: "post",
        async run(task, ctx) {
          await ctx.run("write", writer(model), task);
          return ctx.step("send", () => "Sent.");
        },
      });
    const { recording } = await recorded(before, ["Draft."]);
    const now = chain({ name: "post", steps: { write: writer(silent()), send: () => "Sent again." } });
    expect((await replay(recording, now, { model: live?.() })).text).toBe("Sent.");
  },
);

test("signals are replayed, rejected ones and timeouts too, and another name is a difference", async () => {
  const flow = (name) =>
    workflow({
      name: "refund",
      run: async (_, ctx) => [
        await ctx.waitForSignal("confirm", { name, schema: z.number() }),
        await ctx.waitForSignal("more", { name, timeout: 0, default: "none" }),
      ],
    });
  const store = new MemoryStore();
  const runtime = await open({ store, onError() {} });
  const { id } = await runtime.run(flow("bank"), "Go");
  for (const payload of ["five", 5]) await runtime.signal("bank", payload);
  await runtime.resume(id);
  const recording = JSON.parse(toFile(await record(store, id)));
  expect((await replay(recording, flow("bank"))).output).toEqual([5, "none"]);
  expect(await divergence(recording, flow("post"))).toMatchObject({ what: "The run waits for a different signal." });
});
