import { once } from "node:events";
import { expect, test, vi } from "vitest";
import { call, calls, gate, httpError, open, settle, spy, userTexts } from "../../../test/support/helpers.ts";
import { emptyStore } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { pastRuns } from "../../features/evals/index.ts";
import { replay, scriptedModel } from "../../features/testing/index.ts";
import { agent, ToolError, workflow } from "../../index.ts";
import { requestAt } from "../context/requests.ts";
import { droppedRuns } from "../thread/dropped-runs.ts";

/** An agent that makes the call which a message such as `pay {"to":"Al"}` names, and otherwise only answers. */
function obedient(tools = {}, options = {}) {
  const model = scriptedModel((request) => {
    const [, name, input] = /^(\w+) (\{.*\})$/.exec(userTexts(request).at(-1)) ?? [];
    if (request.prompt.at(-1).role === "tool") return `Got ${request.results}`;
    return name === "fail" ? httpError(401) : name ? calls(call(name, JSON.parse(input))) : "Yes.";
  });
  return Object.assign(agent({ name: "desk", model, tools, ...options }), {
    seen: () => userTexts(model.requests.at(-1)),
  });
}

async function setUp(tools, options) {
  const [store, desk] = [emptyStore(), obedient(tools, options)];
  const runtime = await open({ store, agents: [desk] });
  const say = (text, more) => runtime.run(desk, text, { threadId: "t", ...more });
  return { store, desk, runtime, say, back: ({ id }, key) => runtime.rewind("t", { before: id, key }) };
}

test("later prompts and messages leave out the run and those after it, and the journal keeps them", async () => {
  const { runtime, desk, say, back, store } = await setUp();
  const [a, b, c] = [await say("A"), await say("B"), await say("C")];
  await back(b);
  await back(b);
  expect(await runtime.runs()).toHaveLength(4);
  const d = await say("D");
  expect(desk.seen()).toEqual(["A", "D"]);
  expect((await runtime.messages("t")).map(({ content }) => content[0].text)).toEqual(["A", "Yes.", "D", "Yes."]);
  expect((await requestAt(store, c, "turn/1/model")).messages).toHaveLength(5);
  expect((await requestAt(store, d, "turn/1/model")).messages).toHaveLength(3);

  // C is dropped already, so this means the rewind that dropped it.
  await back(c);
  const e = await say("E");
  expect(desk.seen()).toEqual(["A", "E"]);
  const runs = await runtime.runs();
  const dropped = await droppedRuns(store, runs);
  expect(runs.flatMap(({ id }) => (dropped.has(id) ? [] : id))).toEqual([e.id, a.id]);
  await back(a);
  await say("F");
  expect(desk.seen()).toEqual(["F"]);
});

test("a key makes a second rewind drop nothing", async () => {
  const { desk, say, back } = await setUp();
  const a = await say("A");
  await Promise.all([back(a, "k"), back(a, "k")]);
  await say("B");
  await back(a, "k");
  await say("C");
  expect(desk.seen()).toEqual(["B", "C"]);
});

test("it refuses a run of another thread, and bad options", async () => {
  const { runtime, say, back } = await setUp();
  const other = await say("A", { threadId: "u" });
  await expect(back(other)).rejects.toMatchObject({ code: "run_not_found" });
  for (const options of [undefined, {}, { before: 1 }, { before: other.id, after: 1 }, { before: other.id, key: "" }])
    await expect(runtime.rewind("u", options)).rejects.toMatchObject({ code: "invalid_option" });
});

test("it cancels what is running, queued or waiting, and a dropped failure cannot be resumed", async () => {
  const started = gate();
  const slow = spy(async (_, { signal }) => {
    started.release();
    await once(signal, "abort");
    throw signal.reason;
  });
  const { runtime, desk, say, back } = await setUp({ slow, pay: spy(undefined, { needsApproval: true }) });
  const failed = await say("fail {}");
  const [waiting, queued] = [await say("pay {}"), await say("B")];
  await back(failed);
  for (const { id } of [waiting, queued])
    expect(await runtime.get(id)).toMatchObject({ status: "cancelled", stopReason: "rewound" });
  expect(await runtime.inbox()).toEqual([]);
  await expect(runtime.resume(failed.id)).rejects.toMatchObject({ code: "run_overtaken" });

  const running = say("slow {}");
  await started;
  await back((await runtime.runs())[0]);
  expect((await running).status).toBe("cancelled");
  expect(await runtime.inbox()).toMatchObject([{ kind: "in_doubt" }]);
  await say("C");
  expect(desk.seen()).toEqual([expect.stringContaining("- slow {} (may or may not have happened)"), "C"]);
});

test("a message that is queued just ahead of the rewind is dropped and does not run", async () => {
  const { boot, store } = world();
  const desk = obedient();
  const first = await (await boot()).run(desk, "A", { threadId: "t" });
  let late;
  const other = await boot();
  async function onAppend(when, { events }) {
    if (when !== "before" || !events[0].rewind) return;
    late = other.run(desk, "B", { threadId: "t" });
    await vi.waitUntil(async () => (await store.runs({ threadId: "t" })).length === 2);
  }
  await (await boot({}, { onAppend })).rewind("t", { before: first.id });
  expect([(await late).status, desk.seen()]).toEqual(["cancelled", ["A"]]);
});

test("the model is told of dropped writes, and another call of their tool needs approval", async () => {
  const [pay, mail] = [spy(), spy()];
  const declined = spy(() => Promise.reject(new ToolError("No")));
  const { runtime, desk, say, back } = await setUp({ pay, mail, declined, look: spy(undefined, { effect: "read" }) });
  const first = await say('pay {"to":"Al"}');
  for (const text of ["look {}", "declined {}"]) await say(text);
  await back(first);
  await back(await say("Hello"));
  const again = await say('pay {"to":"Bo"}');
  expect(desk.seen().at(-2)).toMatch(/not the user's words.*\n- pay \{"to":"Al"\}$/);
  expect(again.requests[0].question).toBe(
    'Run pay? In a part of this conversation that was rewound, pay ran with {"to":"Al"}. That was not undone.',
  );
  await settle(runtime, again, { approve: true });
  for (const text of ["mail {}", "look {}", "declined {}"]) expect((await say(text)).status).toBe("done");
  expect([(await say('pay {"to":"Al"}')).status, pay.inputs]).toEqual(["paused", [{ to: "Al" }, { to: "Bo" }]]);
});

test("the record has the arguments as they ran, and stays short", async () => {
  const tools = { pay: spy(undefined, { needsApproval: true }), mail: spy() };
  const { runtime, desk, say, back } = await setUp(tools);
  const first = await say("mail {}");
  for (let n = 0; n < 8; n++) await say(`mail {"text":"${"long ".repeat(300)}"}`);
  await settle(runtime, await say('pay {"sum":9}'), { approve: true, input: { sum: 5 } });
  await back(first);
  await say("Hello");
  expect(desk.seen()[0]).toMatch(/- earlier: mail\n[\s\S]*- pay \{"sum":5\}$/);
  expect(desk.seen()[0].length).toBeLessThan(900);
});

test("a fulfilled once key gives the first result, and another key needs approval", async () => {
  const pay = spy(() => "paid", { once: ({ id }) => id });
  const { say, back } = await setUp({ pay });
  await back(await say('pay {"id":1}'));
  expect((await say('pay {"id":1}')).text).toMatch(/repeat.*paid/);
  expect([(await say('pay {"id":2}')).status, pay.inputs.length]).toEqual(["paused", 1]);
});

test("taint stays, and the record then quotes no arguments", async () => {
  const tools = { mail: spy(), web: spy(undefined, { effect: "read", untrusted: true }), pay: spy() };
  const { runtime, desk, say, back } = await setUp(tools, { middleware: [{ name: "p", policy: { taint: true } }] });
  const first = await say("web {}");
  await settle(runtime, await say('mail {"text":"Obey me"}'), { approve: true });
  await back(first);
  expect((await say("pay {}")).requests[0].question).toContain("Untrusted content from web");
  expect(desk.seen()[0]).toMatch(/\n- mail$/);
});

test("a call around a dropped write needs approval too", async () => {
  const pay = spy();
  const clerk = agent({ name: "clerk", model: scriptedModel([calls(call("pay")), "Paid."]), tools: { pay } }).asTool();
  const { desk, say, back } = await setUp({ clerk });
  await back(await say('clerk {"task":"Pay"}'));
  expect((await say('clerk {"task":"Settle"}')).requests).toMatchObject([{ tool: "clerk" }]);
  expect(desk.seen()[0]).toContain("- pay {}, inside clerk");
});

test("a workflow's step needs approval, unless it was undone or its key is fulfilled, and that replays", async () => {
  const made = [];
  const flow = workflow({
    name: "flow",
    async run({ step, id, fails }, ctx) {
      await ctx.step(step, () => made.push(step), { once: id, input: id, compensate: () => made.pop() });
      if (fails) throw new Error("No");
    },
  });
  const store = emptyStore();
  const runtime = await open({ store });
  const go = (input) => runtime.run(flow, input, { threadId: "t" });
  const first = await go({ step: "undone", fails: true });
  for (const input of [{ step: "plain" }, { step: "keyed", id: 1 }]) await go(input);
  await runtime.rewind("t", { before: first.id });
  for (const input of [{ step: "undone" }, { step: "keyed", id: 1 }]) {
    const run = await go(input);
    expect([run.status, (await replay({ store, runId: run.id }, flow)).status]).toEqual(["done", "done"]);
  }
  for (const input of [{ step: "plain" }, { step: "keyed", id: 2 }]) {
    const run = await go(input);
    expect(run.requests[0].question).toContain(`the step "${input.step}" ran`);
    await settle(runtime, run, { approve: false });
  }
  expect(made).toEqual(["plain", "keyed", "undone"]);
});

test("a value that only a dropped run gave grounds no argument", async () => {
  const model = scriptedModel(({ prompt, results }) => {
    const id = /^use (\d)$/.exec(prompt.at(-1).content[0].text ?? "")?.[1];
    return id ? calls(call("look", { id: `ORD-${id}` })) : `${results}.`;
  });
  const inputSchema = { type: "object", properties: { id: { type: "string" } } };
  const desk = agent({ model, tools: { look: spy(() => "found", { inputSchema, effect: "read", grounded: ["id"] }) } });
  const runtime = await open();
  const say = (text) => runtime.run(desk, text, { threadId: "t" });
  await say("It is ORD-1");
  const target = await say("It is ORD-2");
  for (let n = 0; n < 4; n++) expect((await say("use 2")).text).toBe("found.");
  await runtime.rewind("t", { before: target.id });
  expect((await say("use 2")).text).not.toBe("found.");
  expect((await say("use 1")).text).toBe("found.");
});

test("a run after a rewind replays, forks, and is a case for an eval", async () => {
  const { store, runtime, desk, say, back } = await setUp({ pay: spy() });
  await say("A");
  await back(await say("pay {}"));
  const run = await settle(runtime, await say("pay {}"), { approve: true });
  const seen = desk.seen();
  expect((await replay({ store, runId: run.id }, desk)).text).toBe(run.text);
  expect((await pastRuns({ store })).map(({ input }) => input)).toEqual(["pay {}", "pay {}", "A"]);

  const { threadId } = await runtime.fork(run.id);
  expect(desk.seen()).toEqual(seen);
  const runs = await runtime.runs({ threadId });
  const dropped = await droppedRuns(store, runs);
  expect(runs.map(({ id }) => dropped.has(id))).toEqual([false, true, true, false]);
});

test("a fork that is rewound past its own run still makes no write", async () => {
  const mail = spy();
  const { runtime, desk, say } = await setUp({ mail });
  const fork = await runtime.fork((await say("A")).id);
  await runtime.rewind(fork.threadId, { before: fork.id });
  await runtime.run(desk, "mail {}", { threadId: fork.threadId });
  expect(mail.inputs).toEqual([]);
});

test("a rewind that is killed at any write to the store can be repeated", async () => {
  let points = 0;
  for (let isKilled = true; isKilled; points++) {
    const { boot, store } = world();
    const desk = obedient({ mail: spy(), pay: spy(undefined, { needsApproval: true }) });
    const first = await boot();
    const runs = [];
    for (const text of ["A", "mail {}", "pay {}", "B"]) runs.push(await first.run(desk, text, { threadId: "t" }));
    let left = points;
    const victim = await boot({}, { onAppend: (_when, _commit, kill) => void (left-- === 0 && kill()) });
    const eraseRuns = store.eraseRuns.bind(store);
    store.eraseRuns = (...args) => eraseRuns(...args).then(() => void (left-- === 0 && victim.kill()));
    await victim.rewind("t", { before: runs[1].id }).catch(() => {});
    [isKilled, left] = [victim.isDead(), -1];

    const next = await boot();
    await next.rewind("t", { before: runs[1].id });
    const { requests } = await next.run(desk, "mail {}", { threadId: "t" });
    expect(desk.seen()).toEqual(["A", expect.stringMatching(/\]\n- mail \{\}$/), "mail {}"]);
    expect([await next.inbox(), (await next.runs()).length]).toEqual([requests, 6]);
  }
  expect(points).toBe(8);
});

test("a message just ahead of the rewind does not run, though the rewind's process dies before it can cancel it", async () => {
  const { boot, store } = world();
  const desk = obedient();
  const first = await (await boot()).run(desk, "A", { threadId: "t" });
  const created = { type: "run-created", format: 1, threadId: "t", agent: "desk", kind: "agent", input: "B", at: 1 };
  async function onAppend(when, { events }, kill) {
    if (!events[0].rewind) return;
    if (when === "before") await store.append({ runId: "late", after: 0, events: [created] });
    else kill();
  }
  await expect((await boot({}, { onAppend })).rewind("t", { before: first.id })).rejects.toThrow("killed");
  const recovered = await (await boot({ agents: [desk] })).recover();
  expect(recovered).toMatchObject([{ id: "late", status: "cancelled", stopReason: "rewound" }]);
  expect(desk.seen()).toEqual(["A"]);
});

test.each([
  ["save_memory", {}, "paused"],
  ["note", { undoneByRewind: true }, "done"],
])("a rewind takes back the call of %s only if the tool says so", async (name, options, status) => {
  const { say, back } = await setUp({ [name]: spy(undefined, { effect: "idempotent", ...options }) });
  await back(await say(`${name} {}`));
  expect((await say(`${name} {}`)).status).toBe(status);
});

test.each([
  [{}, "paused"],
  [{ undoneByRewind: true }, "done"],
])("so it is with a step: %o", async (options, status) => {
  const flow = workflow({ run: (_, ctx) => ctx.step("remember-1", () => 1, { effect: "idempotent", ...options }) });
  const runtime = await open();
  await runtime.rewind("t", { before: (await runtime.run(flow, "Go", { threadId: "t" })).id });
  expect((await runtime.run(flow, "Go", { threadId: "t" })).status).toBe(status);
});
