import { expect, test } from "vitest";
import { call, calls, collect, open, spy } from "../../../test/support/helpers.ts";
import { extendsExactly, long, prose, RULE, sizeOf, textOf, until, worker } from "../../../test/support/long-run.ts";
import { world } from "../../../test/support/world.ts";
import { agent } from "../../index.ts";

const ofType = (events, wanted) => events.filter(({ type }) => type === wanted);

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

test("when the user's words outgrow the budget, the first and the newest stay whole, and the rest can be found", async () => {
  const turn = (_, request) => {
    if (request.prompt.at(-1).role === "tool") return request.results[0];
    return textOf(request).endsWith("What was lost?")
      ? calls(call("search_stored", { query: "Message 25" }))
      : "Noted.";
  };
  const model = worker({ turn });
  const [runtime, chat] = [await open(), agent({ model, context: { budget: 3000 } })];
  const said = Array.from({ length: 40 }, (_, n) => `${n === 9 ? RULE : ""} Message ${n}. ${prose(150, n)}`);
  for (const text of said) await runtime.run(chat, text, { threadId: "t" });
  const last = textOf(model.turns.at(-1));
  expect([0, 15, 25, 38, 39].map((n) => last.includes(said[n]))).toEqual([true, false, false, true, true]);
  expect(last).toContain(RULE);
  expect(last).not.toContain("Message 25.");
  expect((await runtime.run(chat, "What was lost?", { threadId: "t" })).text).toContain("Message 25.");
  expect([model.turns[0].tools, Math.max(...model.requests.map(sizeOf)) <= 3000]).toEqual([undefined, true]);
});

test("a sliding window asks for no summary, and still keeps the rule", async () => {
  const model = worker({ turn: until(40) });
  await long(model, { compaction: "drop" }).run(RULE);
  expect(textOf(model.turns.at(-1))).toMatch(/^Never refund.*\n\[Older turns are left out[\s\S]*Result 39:/);
  expect([model.summaries, Math.max(...model.turns.map(sizeOf)) <= 4000]).toEqual([[], true]);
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

test("a long first message does not push out a later rule, or the newest words", async () => {
  const model = worker({ turn: () => "Noted." });
  const [runtime, chat] = [await open(), agent({ model, context: { budget: 4000 } })];
  const said = [prose(1500), RULE, ...Array.from({ length: 25 }, (_, n) => `Message ${n}. ${prose(200, n)}`)];
  for (const text of said) await runtime.run(chat, text, { threadId: "t" });
  for (const [index, request] of [...model.turns.entries()].slice(2))
    for (const text of [said[0], RULE, said[index - 1]]) expect(textOf(request)).toContain(text);
});

test("a long request that fits stays whole, and its results make do with the rest", async () => {
  const model = worker({ turn: until(12, 10) });
  await long(model, { budget: 8000 }, { size: 1800 }).run(prose(4600));
  for (const request of model.turns) expect(textOf(request)).toContain(prose(4600));
  expect(model.summaries.length).toBeLessThan(6);
});

test("a turn that is too large to keep still has its result told", async () => {
  const model = worker({ turn: until(2, 5000) });
  await long(model, {}, { size: 1 }).run("go");
  expect(textOf(model.turns[1])).toMatch(/Your last calls have run.*\nwork \(result-2\): Result 1:/);
});

test("a pin that is withdrawn is said to be, and one that cannot fit fails the run", async () => {
  const [model, runtime] = [worker({ turn: () => "ok" }), await open()];
  const run = (...pinned) => runtime.run(long(model, { pinned }), "go", { threadId: "t" });
  await run("Gold plan.", "Speaks Dutch.");
  await run("Speaks Dutch.");
  expect(textOf(model.turns[1])).toMatch(/no longer in force:\]\nGold plan\.\n\[Pinned.*\nSpeaks Dutch\.\ngo$/);
  expect((await run(prose(5000))).error.message).toMatch(/pinned facts fill the context budget/);
  expect((await run()).status).toBe("done");
});

test.each([1500, 3000])("a provider that always reports %d tokens is not believed", async (inputTokens) => {
  const model = worker({
    turn: (n) => (n < 40 ? { ...until(99)(n), usage: { inputTokens, outputTokens: 5 } } : "Done."),
  });
  await long(model).run("go");
  expect([Math.max(...model.turns.map(sizeOf)) <= 4000, model.summaries.length < 10]).toEqual([true, true]);
});
