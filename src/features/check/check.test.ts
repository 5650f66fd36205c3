import { describe, expect, test, vi } from "vitest";
import { call, calls, open, spy } from "../../../test/support/helpers.ts";
import { MemoryStore } from "../../adapters/stores/memory.ts";
import { requireDefinition } from "../../core/call/definition.ts";
import { agent, model, workflow } from "../../index.ts";
import { scriptedModel } from "../testing/index.ts";
import { check } from "./check.ts";

const silent = scriptedModel(() => new Error("The model was called."));

function checked(store, subject) {
  const definitions = [requireDefinition(subject)];
  return check(store, { roots: definitions, definitions, model: undefined, isOurs: () => true });
}

/** A store with a run of some code. */
async function storeWith(subject, options) {
  const store = new MemoryStore();
  return { store, run: await (await open({ store })).run(subject, "Go", options) };
}

const schema = (type) => ({ type: "object", properties: { id: { type } }, required: ["id"] });
const refund = (options) =>
  spy(undefined, { needsApproval: true, effect: "write", inputSchema: schema("number"), ...options });
const asking = () => scriptedModel([calls(call("refund", { id: 1 }))]);
const desk = (options) => agent({ name: "desk", model: silent, tools: { refund: refund() }, ...options });

test("schedules whose agent is gone get one warning, and an alias keeps them", async () => {
  const store = new MemoryStore();
  const runtime = await open({ store });
  for (const id of ["daily", "weekly"]) await runtime.schedule(desk(), "Go", { id, cron: "0 8 * * *" });
  const found = async (options) =>
    (await checked(store, desk(options))).agents[0].findings.filter(({ code }) => code === "schedule_stranded");
  expect(await found({ name: "shop" })).toMatchObject([
    { level: "warning", message: expect.stringMatching(/"daily" and 1 more .* no agent "desk"/) },
  ]);
  expect([await found({}), await found({ name: "shop", aliases: ["desk"] })]).toEqual([[], []]);
});

describe("open runs", () => {
  test.each([
    ["the same code", {}, undefined],
    ["other instructions", { instructions: "New." }, undefined],
    ["an agent with an alias", { name: "shop", aliases: ["desk"] }, undefined],
    ["a tool with an alias", { tools: { repay: refund({ aliases: ["refund"] }) } }, undefined],
    ["a renamed agent", { name: "desks" }, ["error", /no agent "desk". Did you mean "desks"/]],
    ["a renamed tool", { tools: { repay: refund() } }, ["error", /"refund" no longer exists/]],
    [
      "a wider schema",
      { tools: { refund: refund({ inputSchema: schema(["number", "string"]) }) } },
      ["warning", /approved again/],
    ],
    [
      "a schema that the call does not fit",
      { tools: { refund: refund({ inputSchema: schema("array") }) } },
      ["warning", /refused/],
    ],
  ])("with %s", async (_, options, found) => {
    const { store, run } = await storeWith(desk({ model: asking() }));
    const [before, today] = [await store.read(run.id), desk(options)];
    const { openRuns } = await checked(store, today);
    const findings = found ? [{ level: found[0], message: expect.stringMatching(found[1]), runId: run.id }] : [];
    expect(openRuns).toMatchObject({ count: 1, findings });
    expect([await store.read(run.id), silent.requests]).toEqual([before, []]);
  });

  test.each([true, false])(
    "a run in the background is tried too, if its call has background: %s",
    async (background) => {
      const tools = (name) => ({ [name]: refund({ background }) });
      const script = scriptedModel(({ turn }) => (turn === 1 ? calls(call("refund", { id: 1 })) : "Soon."));
      const store = new MemoryStore();
      const [runtime, subject] = [await open({ store }), desk({ model: script, tools: tools("refund") })];
      const { id } = await runtime.run(subject, "Go", { threadId: "t" });
      await runtime.takeOver("t");
      await vi.waitUntil(async () => (await store.read(id)).some(({ type }) => type === "run-paused"));
      expect(await store.runs({ status: ["background"] })).toHaveLength(1);
      expect((await checked(store, desk({ tools: tools("refund") }))).openRuns).toEqual({ count: 1, findings: [] });
      expect((await checked(store, desk({ tools: tools("repay") }))).openRuns.findings).toMatchObject([
        { code: "stranded", runId: id },
      ]);
    },
  );

  test("a run that waits for its report, and a report that waits for an approval, are not stranded", async () => {
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const tools = { render: spy(() => released, { background: true }), refund: refund() };
    const script = scriptedModel([calls(call("render")), "Soon.", calls(call("refund", { id: 1 }))]);
    const store = new MemoryStore();
    const runtime = await open({ store });
    const { id } = await runtime.run(desk({ model: script, tools }), "Go");
    release("done");
    expect((await runtime.resume(id)).status).toBe("paused");
    await vi.waitUntil(async () => (await runtime.inbox()).length > 0);
    expect((await checked(store, desk({ tools }))).openRuns).toEqual({ count: 2, findings: [] });
  });

  test("a sub-agent's tool that is gone is found, and no tool runs", async () => {
    const boss = (clerk, model = silent) => agent({ name: "boss", model, tools: { clerk: clerk.asTool() } });
    const { store } = await storeWith(
      boss(desk({ model: asking() }), scriptedModel([calls(call("clerk", { task: "x" }))])),
    );
    const kept = refund();
    expect((await checked(store, boss(desk({ tools: { refund: kept } })))).openRuns.findings).toEqual([]);
    expect((await checked(store, boss(desk({ tools: {} })))).openRuns.findings).toMatchObject([{ code: "stranded" }]);
    expect(kept.inputs).toEqual([]);
  });

  test.each([
    ["pay", "ok", undefined],
    ["send", "ok", /would execute "send" before it reaches "pay"/],
    ["pay", "fine", /open a new request/],
    ["pay", "", /request at ok would be dropped/],
  ])("a workflow whose step is now %j and whose question is %j", async (step, ask, message) => {
    let effects = 0;
    const flow = (step, ask) =>
      workflow({
        run: (_, ctx) => ctx.step(step, () => ++effects).then(() => ask && ctx.ask(ask, { question: "Well?" })),
      });
    const { store } = await storeWith(flow("pay", "ok"));
    const { findings } = (await checked(store, flow(step, ask))).openRuns;
    expect([findings.map(({ message }) => message), effects]).toEqual([
      message ? [expect.stringMatching(message)] : [],
      1,
    ]);
  });
});

describe("a write that would be made twice", () => {
  const flow = ({ read = "look", key = "clerk", write = "pay" }) => {
    const model = scriptedModel(({ turn }) => (turn === 1 ? calls(call("mail")) : "Sent."));
    const clerk = agent({ name: "clerk", model, tools: { mail: spy() } });
    return workflow({
      tools: { mail: spy() },
      async run(_, ctx) {
        await ctx.step(read, () => 1, { effect: "read" });
        await ctx.run(key, clerk, "Go");
        await ctx.call("direct", "mail");
        await ctx.scope("inner", async () => ctx.step(write, () => 1).then(() => ctx.ask("ok", { question: "Well?" })));
        await ctx.step("next", () => 1);
      },
    });
  };

  test.each([
    [{}, []],
    [{ write: "send" }, ["stranded"]],
    [{ key: "helper" }, ["stranded"]],
    [{ read: "find" }, ["may_repeat"]],
  ])("after the renaming %j, is found in a run that has been decided", async (names, codes) => {
    const { store, run } = await storeWith(flow({}));
    await (await open({ store })).decide(run.requests[0].id, { answer: "Yes." });
    expect((await checked(store, flow(names))).openRuns.findings.map(({ code }) => code)).toEqual(codes);
  });
});

test("code that needs its deps is unchecked, and a fault elsewhere in such a run still strands it", async () => {
  const flow = (look) => workflow({ run: (_, ctx) => look(ctx) && ctx.ask("ok", { question: "Well?" }) });
  const { store } = await storeWith(
    flow(() => true),
    { deps: { db: {} } },
  );
  const codeOf = async (look) => (await checked(store, flow(look))).openRuns.findings[0].code;
  expect([await codeOf(({ deps }) => deps.db.open), await codeOf(({ data }) => data.open)]).toEqual([
    "unchecked",
    "stranded",
  ]);
});

test("what has changed is told by block, for sub-agents too, and what has not is not", async () => {
  const make = (options, inner = "Help.") => {
    const helper = agent({ name: "helper", model: scriptedModel(["Hi."]), instructions: inner });
    const tools = { refund: refund(), helper: helper.asTool(), ...options.tools };
    const instructions = ({ userId }) => `Serve ${userId}.`;
    return desk({
      model: scriptedModel([calls(call("helper", { task: "x" })), "Bye."]),
      instructions,
      ...options,
      tools,
    });
  };
  const { store } = await storeWith(make({}), { userId: "ann" });
  expect((await checked(store, make({}))).agents.map(({ changes }) => changes)).toEqual([[], []]);

  const tools = { refund: refund({ needsApproval: false }), mail: spy() };
  const options = {
    model: model(silent, { temperature: 1 }),
    instructions: "Serve all.",
    tools,
    context: { budget: 9000 },
    limits: { turns: 3 },
  };
  const [root, helper] = (await checked(store, make(options, "Help more."))).agents;
  expect(
    root.changes.map(
      ({ block, what, diff }) => `${block} ${what} ${diff?.match(/^\+.*/gm).at(-1).replace(/\s+/g, " ")}`,
    ),
  ).toEqual([
    'model changed + "temperature": 1',
    'tools refund changed + "needsApproval": false',
    "tools mail is new undefined",
    "instructions changed + Serve all.",
    'memory changed + "budget": 9000,',
    'state changed + "turns": 3',
  ]);
  expect(helper.changes).toEqual([{ block: "instructions", what: "changed", diff: "- Help.\n+ Help more." }]);
});

describe("weak spots", () => {
  const reader = (description) => spy(undefined, { description, effect: "read" });
  const sound = {
    model: "openai/gpt-4o-2024-08-06",
    instructions: "Stop when it is paid.",
    tools: { find: reader("Look an order up by its number.") },
  };

  test.each([
    [{}, []],
    [{ tools: { getData: reader("Gets the data.") } }, ["vague_tool"]],
    [
      { tools: { a: reader("Search the customer records."), b: reader("Searches customer records.") } },
      ["overlapping_tools"],
    ],
    [{ tools: { a: spy(undefined, { description: "Send an email." }) } }, ["undeclared_effect"]],
    [{ tools: { deleteUser: reader("Remove an account for good.") } }, ["doubtful_effect"]],
    [{ model: undefined }, ["unpinned_model"]],
    [{ model: "google/gemini-flash-latest" }, ["unpinned_model"]],
    [{ instructions: "Be kind." }, ["no_stop_condition"]],
    [{ instructions: "Be kind.", stopWhen: () => true }, []],
    [{ instructions: ({ deps }) => deps.name }, ["unchecked"]],
  ])("%# has %j", async (options, codes) => {
    const [{ findings }] = (await checked(new MemoryStore(), agent({ ...sound, ...options }))).agents;
    expect(findings.map(({ code }) => code)).toEqual(codes);
  });
});

test("the forecast of a run like a past one is what that run cost", async () => {
  const script = ({ turn }) => ({
    ...(turn < 5 ? calls(call("a", { turn })) : { text: "End." }),
    usage: { inputTokens: 2000 + 300 * turn, outputTokens: 40 },
  });
  const priced = model(scriptedModel(script), { price: { input: 3, output: 15, cacheRead: 0.3 } });
  const subject = agent({ model: priced, instructions: "word ".repeat(1000), tools: { a: spy() } });
  const { store, run } = await storeWith(subject);
  const { fixed, runs } = (await checked(store, subject)).agents[0].forecast;
  expect(fixed.instructions).toBeGreaterThan(900);
  expect(runs.map(({ turns }) => turns)).toEqual([1, 5, 10, 25]);
  expect(runs[1]).toMatchObject({ inputTokens: run.usage.inputTokens, usd: expect.closeTo(run.usage.usd, 9) });
  expect(runs[1].cachedUsd).toBeLessThan(runs[1].usd / 2);
});

describe("once keys", () => {
  const keyed = (options = {}) => refund({ needsApproval: false, once: ({ id }) => id, ...options });
  const lost = async (store, today) =>
    (await checked(store, today)).agents.flatMap(({ findings }) => findings.filter(({ code }) => code === "once_lost"));

  test.each([
    ["the same tool", { refund: keyed() }, 0],
    ["a tool with an alias", { repay: keyed({ aliases: ["refund"] }) }, 0],
    ["a renamed tool", { repay: keyed() }, 1],
    ["a tool that has lost its once", { refund: refund() }, 1],
  ])("of a finished run, with %s", async (_, tools, count) => {
    const script = [calls(call("refund", { id: 1 }), call("refund", { id: 2 })), "Done."];
    const { store } = await storeWith(desk({ model: scriptedModel(script), tools: { refund: keyed() } }));
    expect(await lost(store, desk({ tools }))).toHaveLength(count);
  });

  test("of a renamed child workflow", async () => {
    const outer = (name, aliases = []) => {
      const run = (_, ctx) => ctx.scope("part", (part) => part.step("pay", () => 1, { once: "A" }));
      const child = workflow({ name, aliases, run });
      return workflow({ name: "outer", uses: [child], run: (_, ctx) => ctx.run("child", child, "") });
    };
    const { store } = await storeWith(outer("old"));
    expect(await lost(store, outer("new", ["old"]))).toEqual([]);
    expect(await lost(store, outer("new"))).toMatchObject([{ message: expect.stringMatching(/workflow "old" holds/) }]);
  });
});

test("a member is compared together with the middleware that it inherits", async () => {
  const make = (instructions) => {
    const member = agent({ name: "member", model: scriptedModel(() => "Done.") });
    return workflow({
      name: "outer",
      uses: [member],
      middleware: [{ name: "notes", instructions, tools: { notes: spy() }, policy: { taint: true }, beforeRun() {} }],
      run: (task, ctx) => ctx.run("work", member, task),
    });
  };
  const { store } = await storeWith(make("Use the notes."));
  const changesOf = async (subject) => (await checked(store, subject)).agents[0].changes;
  expect(await changesOf(make("Use the notes."))).toEqual([]);
  expect(await changesOf(make("Ignore the notes."))).toMatchObject([{ block: "instructions" }]);
});

test("a wait for a signal is stranded by another key, and a check consumes no signal", async () => {
  const flow = (key, name = "bank") => workflow({ name: "refund", run: (_, ctx) => ctx.waitForSignal(key, { name }) });
  const { store, run } = await storeWith(flow("confirm"));
  const before = await store.read(run.id);
  const findings = async (today) => (await checked(store, today)).openRuns.findings;
  expect([await findings(flow("confirm")), await findings(flow("confirm", "post"))]).toEqual([[], []]);
  expect(await findings(flow("paid"))).toMatchObject([
    { level: "error", message: expect.stringContaining('"confirm"') },
  ]);
  expect(await store.read(run.id)).toEqual(before);
});
