import { describe, expect, test } from "vitest";
import { call, calls, collect, expectThreadUsable, httpError, open, settle, spy } from "../../test/support/helpers.ts";
import { extendsExactly, prose, sizeOf, textOf, until, worker } from "../../test/support/long-run.ts";
import { world } from "../../test/support/world.ts";
import { agent, model as configure } from "../index.ts";
import { requestAt } from "../runtime/history.ts";
import { MemoryStore } from "../stores/memory.ts";

const RULE = "Never refund more than 50 euros.";
const long = (model, context = {}, { size = 300, ...options } = {}) =>
  agent({
    name: "long",
    model,
    tools: { work: spy(({ n }) => `Result ${n}: ${prose(size, n)} code-${n}`, { effect: "read" }) },
    limits: { turns: Number.POSITIVE_INFINITY },
    context: { budget: 4000, ...context },
    ...options,
  });
const ofType = (events, wanted) => events.filter(({ type }) => type === wanted);
const limited = () => httpError(429, "Too many requests", { responseHeaders: { "retry-after": "0" } });

test("five rules are in the prompt at turn 300, within the budget, though every summary is rubbish", async () => {
  const rules = [RULE, "Sign as Bo.", "Ship only by sea.", "Keep ticket 9 open.", "No calls after six."];
  const model = worker({ turn: (n) => until(n % 60 ? 301 : 0)(n), summary: () => "lorem ".repeat(5000) });
  const runtime = await open();
  for (const rule of rules) await runtime.run(long(model), rule, { threadId: "t" });
  expect(model.turns).toHaveLength(300);
  for (const [index, request] of model.turns.entries())
    for (const rule of rules.slice(0, Math.floor(index / 60) + 1)) expect(textOf(request)).toContain(rule);
  expect(Math.max(...model.requests.map(sizeOf))).toBeLessThanOrEqual(4000);
  expect((await runtime.messages("t")).filter(({ role }) => role === "tool")).toHaveLength(295);
});

test("compactions are rare, and every other request extends the one before it", async () => {
  const model = worker({ turn: until(60) });
  const events = await collect(long(model, { budget: 8000 }).stream(RULE));
  const breaks = model.turns.slice(1).filter((request, index) => !extendsExactly(model.turns[index], request));
  expect(breaks).toHaveLength(ofType(events, "compaction").length);
  expect([breaks.length >= 3, breaks.length <= 8]).toEqual([true, true]);
  expect(model.summaries.map(({ tools }) => tools)).toEqual(Array(model.summaries.length).fill(undefined));
});

test("results are cleared before anything is summarised, and can still be read", async () => {
  const turn = (n, request) => {
    const [, handle] = /Stored as \\?"(result-\d+)/.exec(textOf(request)) ?? [];
    if (!handle) return until(99, 1)(n);
    return request.results[0].startsWith("Result 1:") ? request.results[0] : calls(call("read_stored", { handle }));
  };
  const model = worker({ turn });
  expect((await long(model, { budget: 8000 }, { size: 500 }).run("go")).text).toBe(`Result 1: ${prose(500, 1)} code-1`);
  expect(model.summaries).toEqual([]);
});

test("the agent is warned a turn ahead, and its goal, plan, scratchpad and pins follow each compaction", async () => {
  const todos = [
    { text: "Paint it", status: "cancelled" },
    { text: "Ship it", status: "open" },
  ];
  const turn = (n, request) => {
    if (n === 1) return calls(call("set_todos", { todos }), call("policy"));
    const isWarned = /soon be summarised/.test(JSON.stringify(request.prompt.at(-1)));
    return isWarned ? calls(call("write_note", { text: `Saved at ${n}.`, append: true })) : until(40)(n);
  };
  const model = worker({ turn });
  const policy = spy(() => `Returns take 30 days. ${prose(100)}`, { pin: true, effect: "read" });
  const middleware = [{ name: "policy", tools: { policy } }];
  await long(model, { todos: true, pinned: ["The customer is on the Gold plan."] }, { middleware }).run(
    "Sort out order 7.",
  );
  const compacted = model.turns.slice(1).filter((request, index) => !extendsExactly(model.turns[index], request));
  expect(model.summaries.length).toBeGreaterThanOrEqual(3);
  for (const [count, request] of compacted.entries()) {
    const last = request.prompt.at(-1).content[0].text;
    expect(last).toMatch(
      /working on: Sort out order 7\.\n.*\n- \[cancelled\] Paint it\n- \[open\] Ship it\nYour scratchpad:/,
    );
    expect(last.match(/Saved at/g)).toHaveLength(count + 1);
    expect(textOf(request)).toMatch(/Gold plan[\s\S]*Returns take 30 days|Returns take 30 days[\s\S]*Gold plan/);
  }
});

test("when the user's words outgrow the budget, the first, the rules and the newest stay, and the rest can be found", async () => {
  const turn = (_, request) => {
    if (request.prompt.at(-1).role === "tool") return request.results[0];
    return textOf(request).endsWith("Which pet?") ? calls(call("search_stored", { query: "my pets" })) : "Noted.";
  };
  const model = worker({ turn });
  const [runtime, chat] = [await open(), agent({ model, context: { budget: 3000 } })];
  const said = Array.from(
    { length: 40 },
    (_, n) => `${{ 5: "My pet is a heron.", 9: RULE }[n] ?? ""} Message ${n}. ${prose(150, n)}`,
  );
  for (const text of said) await runtime.run(chat, text, { threadId: "t" });
  const last = textOf(model.turns.at(-1));
  expect([0, 5, 9, 38, 39].map((n) => last.includes(said[n]))).toEqual([true, false, true, true, true]);
  expect((await runtime.run(chat, "Which pet?", { threadId: "t" })).text).toContain("My pet is a heron.");
  expect([model.turns[0].tools, Math.max(...model.requests.map(sizeOf)) <= 3000]).toEqual([undefined, true]);
});

test("a sliding window asks for no summary, and still keeps the rule", async () => {
  const model = worker({ turn: until(40) });
  await long(model, { compaction: "window" }).run(RULE);
  expect(textOf(model.turns.at(-1))).toMatch(/^Never refund.*\n\[Older turns are left out[\s\S]*Result 39:/);
  expect([model.summaries, Math.max(...model.turns.map(sizeOf)) <= 4000]).toEqual([[], true]);
});

describe("the summary", () => {
  test("goes to a cheaper model, fits its window, is paid for, and can be read back", async () => {
    const [model, cheap, store] = [worker({ turn: until(30) }), worker({}), new MemoryStore()];
    const price = (input) => ({ price: { input, output: 0 } });
    const subject = long(configure(model, price(10)), {
      summaryModel: configure(cheap, { window: 1500, ...price(1) }),
    });
    const run = await (await open({ store })).run(subject, RULE);
    const total = ({ requests }) => requests.reduce((sum, request) => sum + sizeOf(request), 0);
    expect([model.summaries, Math.max(...cheap.summaries.map(sizeOf)) < 1125]).toEqual([[], true]);
    expect(run.usage.usd).toBeCloseTo((10 * total(model) + total(cheap)) / 1e6, 9);

    const started = (await store.read(run.id)).filter(
      ({ type, kind }) => type === "started" && /model|compaction/.test(kind),
    );
    const sent = { model: [...model.turns], compaction: [...cheap.summaries] };
    for (const { kind, path } of started) {
      const { instructions, messages } = await requestAt(store, run, path);
      const prompt = [...(instructions ? [{ content: instructions }] : []), ...messages];
      expect(textOf({ prompt })).toBe(textOf(sent[kind].shift()));
    }
    expect(sent).toEqual({ model: [], compaction: [] });
  });

  test("waits for a person at a dollar cap, like any request", async () => {
    const dear = worker({});
    const summaryModel = configure(dear, { price: { input: 1000, output: 0 } });
    const free = configure(worker({ turn: until(20) }), { price: { input: 0, output: 0 } });
    const runtime = await open();
    const run = await runtime.run(long(free, { summaryModel }, { limits: { usd: 0.1 } }), "go");
    expect([run.requests[0].limit.name, dear.requests]).toEqual(["usd", []]);
    expect((await settle(runtime, run, { limits: { usd: 100 } })).status).toBe("done");
  });

  test.each([
    ["answers 429", limited],
    ["returns nothing", () => ""],
    ["overflows", () => httpError(400, "prompt is too long")],
  ])("replaces nothing if it %s: the run stops with the reason, and can be resumed", async (_, failure) => {
    let isDown = true;
    const model = worker({ turn: until(40, 300), summary: () => (isDown ? failure() : "All is well.") });
    const runtime = await open();
    const run = await runtime.run(long(configure(model, { retries: 0 })), RULE);
    expect(run.error).toMatchObject({
      code: "summary_failed",
      message: expect.stringMatching(/messages \d+\) does not fit/),
    });
    for (const request of model.turns)
      expect(textOf(request)).toMatch(/^Never refund(?![\s\S]*(Too many|too long|\[A summary))/);
    expect(textOf(model.turns.at(-1))).toContain("Step 1.");
    isDown = false;
    expect((await runtime.resume(run.id)).status).toBe("done");
  });

  test("that keeps failing does not keep the thread from its next message", async () => {
    const model = worker({ turn: until(30, 300), summary: limited });
    const [runtime, subject] = [await open(), long(configure(model, { retries: 0 }))];
    expect((await runtime.run(subject, RULE, { threadId: "t" })).status).toBe("failed");
    const next = agent({
      model: configure(worker({ turn: () => "Here.", summary: limited }), { retries: 0 }),
      context: { budget: 3000 },
    });
    expect((await runtime.run(next, "Hello?", { threadId: "t" })).text).toBe("Here.");
    expect(textOf({ prompt: await expectThreadUsable(runtime) })).toContain(RULE);
  });

  test("is followed by a message that arrives while it is being written", async () => {
    const runtime = await open();
    const summary = async (n) => {
      if (n === 1) void runtime.run(subject, "Stop painting.", { threadId: "t", ifBusy: "steer" });
      await new Promise((resolve) => setTimeout(resolve, 20));
      return "Painted.";
    };
    const model = worker({ turn: until(15, 300), summary });
    const subject = long(model);
    await runtime.run(subject, RULE, { threadId: "t" });
    expect(textOf(model.turns.find((request) => textOf(request).includes("Painted.")))).toMatch(
      /Painted\.[\s\S]*Stop painting\.$/,
    );
  });
});

test("a run that is killed at any append sends the same prompts, and none twice differently", async () => {
  const turn = (_, request) =>
    until(12, 300)(Number([...textOf(request).matchAll(/code-(\d+)/g)].at(-1)?.[1] ?? 0) + 1);
  async function promptsWith(moment) {
    const [{ boot }, model] = [world(), worker({ turn })];
    let moments = 0;
    const first = await boot({}, { onAppend: (_when, _commit, kill) => moments++ === moment && kill() });
    await first.run(long(model), RULE, { key: "k" }).catch(() => {});
    expect((await (await boot()).run(long(model), RULE, { key: "k" })).status).toBe("done");
    return { moments, prompts: [...new Set(model.requests.map(textOf))] };
  }
  const { moments, prompts } = await promptsWith(-1);
  expect(prompts.filter((text) => text.startsWith("You summarise")).length).toBeGreaterThan(1);
  for (let moment = 0; moment < moments; moment++) expect((await promptsWith(moment)).prompts).toEqual(prompts);
});

test("signed reasoning does not cross a compaction, and the summariser sees none", async () => {
  const sign = async (_, next, { turn }) => {
    const reply = await next();
    const signed = { type: "reasoning", text: "Hm.", providerOptions: { scripted: { signature: `sealed-${turn}` } } };
    return { ...reply, content: [signed, ...reply.content] };
  };
  const model = worker({ turn: until(20, 300) });
  await long(model, {}, { middleware: [{ name: "sign", wrapModel: sign }] }).run("go");
  const signed = model.turns.map(({ prompt }) => JSON.stringify(prompt).includes("sealed"));
  expect(signed.slice(1)).toEqual(
    model.turns.slice(1).map((request, index) => extendsExactly(model.turns[index], request)),
  );
  expect([signed.slice(1).includes(false), JSON.stringify(model.summaries)]).toEqual([
    true,
    expect.not.stringMatching(/sealed|Hm\./),
  ]);
});
