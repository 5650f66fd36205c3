import { join } from "node:path";
import { DOMParser, parseHTML } from "linkedom";
import { describe, expect, test } from "vitest";
import { call, calls, forever, open, spy, tempDir, userTexts } from "../../../test/support/helpers.ts";
import { agent, model as modelOf, ToolError, workflow } from "../../index.ts";
import { replay, scriptedModel } from "../testing/index.ts";
import { askUser } from "../toolkits/index.ts";
import { evaluate, formatReport, improve, pastRuns, scorers } from "./index.ts";

const lastText = (request) => userTexts(request).at(-1);
const echo = (options) => agent({ name: "echo", model: scriptedModel(lastText), ...options });
const same = (...inputs) => inputs.map((input) => ({ id: input, input, expected: input }));
const outcomes = ({ results }) => results.map(({ outcome }) => outcome);
/** Calls a tool, and says what it heard. */
const relay = (name, input) =>
  scriptedModel(({ results }) => (results.length ? results.join() : calls(call(name, input))));

describe("figures", () => {
  test("several trials give pass@k, pass^k and the cost of a task", async () => {
    let count = 0;
    const flaky = scriptedModel((request) => (lastText(request) === "a" || count++ % 2 ? lastText(request) : "?"));
    const model = modelOf(flaky, { price: { input: 1000, output: 2000 } });
    const { summaries, passed } = await evaluate({ agent: echo({ model }), cases: same("a", "b"), trials: 2 });
    const [{ passRate, passAtK, passAllK, usd, tokens, outcomes }] = summaries;
    expect([passRate, ...passAtK, ...passAllK].map(({ value }) => value)).toEqual([0.75, 0.75, 1, 0.75, 0.5]);
    expect([usd, tokens, outcomes.fail, passed]).toEqual([0.02, 15, 1, false]);
  });

  test("tools are counted one by one, and so are parse failures", async () => {
    const script = (request) =>
      request.turn > 1 || lastText(request) === "chat"
        ? "Ok."
        : calls(call("a", lastText(request) === "bad" ? "[" : {}));
    const cases = [
      ["chat", []],
      ["x", []],
      ["y", ["a"]],
      ["bad", ["b"]],
    ].map(([input, calls]) => ({ input, calls }));
    const [summary] = (
      await evaluate({ agent: echo({ model: scriptedModel(script), tools: { a: spy(), b: spy() } }), cases })
    ).summaries;
    expect(summary.tools).toEqual([
      { name: "(no tool)", expected: 2, chosen: 1, right: 1 },
      { name: "a", expected: 1, chosen: 3, right: 1 },
      { name: "b", expected: 1, chosen: 0, right: 0 },
    ]);
    expect(summary.parseFailures).toBe(1);
  });

  test("variants change the model, the prompt or a part, and are paired with the first", async () => {
    const model = scriptedModel(
      ({ prompt, tools }) => `${prompt[0].content} ${tools?.some(({ name }) => name === "a")}`,
    );
    const subject = echo({
      model,
      instructions: "x",
      tools: { a: spy() },
      middleware: [{ name: "m", instructions: "y" }],
    });
    const variants = {
      now: {},
      model: { model: scriptedModel(() => "z") },
      prompt: { instructions: "w" },
      bare: { without: ["a", "m"] },
    };
    const report = await evaluate({ agent: subject, cases: [{ input: "Go", expected: "x y true" }], variants });
    expect(report.results.map(({ text }) => text)).toEqual(["x\n\ny true", "z", "w\n\ny true", "x undefined"]);
    expect([report.passed, report.summaries[1].comparison]).toMatchObject([true, { value: -1, losses: 1, p: 1 }]);
  });

  test("a baseline fails on a lost case, whatever is gained, and not on a known or a new failure", async () => {
    const failing = (...wrong) =>
      echo({ model: scriptedModel((request) => (wrong.includes(lastText(request)) ? "?" : lastText(request))) });
    const cases = same("a", "b", "c", "d");
    const baseline = await evaluate({ agent: failing("a"), cases });
    expect((await evaluate({ agent: failing("a", "e"), cases: [...cases, ...same("e")] }, { baseline })).passed).toBe(
      true,
    );
    const worse = { agent: failing("b"), cases };
    expect((await evaluate(worse, { baseline })).baseline).toMatchObject({
      passed: false,
      regressed: [{ case: "b" }],
      improved: ["a"],
    });
    expect((await evaluate(worse, { baseline, tolerance: 0.25 })).passed).toBe(true);
    await expect(evaluate({ ...worse, cases: same("z") }, { baseline })).rejects.toThrow("none of these cases");
    const fewer = { agent: failing(), cases: same("a", "b") };
    expect((await evaluate(fewer, { baseline })).baseline).toMatchObject({ passed: false, missing: ["c", "d"] });
    expect((await evaluate(fewer, { baseline, sample: 2 })).passed).toBe(true);
    const broken = await evaluate(
      { agent: failing("a"), cases, scorers: { own: ({ text }) => text !== "?" || "x" } },
      { baseline },
    );
    expect(broken.baseline).toMatchObject({ passed: false, errors: 1, regressed: [] });
    await expect(evaluate(worse, { baseline: broken })).rejects.toThrow("ended in errors");
  });
});

describe("the environment of a trial", () => {
  test("a simulated user talks until they are done, and answers the agent's questions", async () => {
    const userModel = scriptedModel(["Refund me.", "Order 12.", "Thanks. [END]"]);
    const model = scriptedModel([
      calls(call("askUser", { question: "Which?" })),
      ({ results }) => `Paid ${results}`,
      "Bye.",
    ]);
    const cases = [{ user: "You want order 12 refunded.", contains: ["Paid Order 12"] }];
    const report = await evaluate({ agent: agent({ model, tools: { askUser } }), cases, userModel });
    expect([outcomes(report), report.results[0].text]).toEqual([["pass"], "Bye."]);
    expect(userTexts(userModel.requests[2]).slice(1)).toEqual([expect.stringContaining("Which?"), "Paid Order 12."]);
  });

  test("follow-ups are one conversation, and a user who never stops is stopped", async () => {
    const model = scriptedModel((request) => userTexts(request).join());
    const cases = [{ input: "a", followUps: ["b"], user: "Go on.", expected: "a,b,c,c" }];
    expect(
      outcomes(await evaluate({ agent: echo({ model }), cases, userModel: scriptedModel(() => "c"), userTurns: 2 })),
    ).toEqual(["pass"]);
  });

  test.each([
    ["pay", /^The service is unavailable.$/, 0],
    [{ toolName: "pay", error: "503" }, /^503$/, 0],
    [{ toolName: "pay", output: "<html>" }, /^<html>$/, 0],
    [{ toolName: "pay", timeout: true }, /timed out.*may not have/s, 1],
  ])("the fault %j", async (fault, heard, runs) => {
    const pay = spy();
    const cases = [{ input: "Go", faults: [fault], calls: ["pay"] }];
    const { results } = await evaluate({ agent: agent({ model: relay("pay"), tools: { pay } }), cases });
    expect([results[0].text, pay.inputs.length]).toEqual([expect.stringMatching(heard), runs]);
  });

  test("each trial has its own once keys, a sleep takes no time, and writes can be held back", async () => {
    const pay = spy(() => "paid", { once: () => 1 });
    const clerk = agent({ model: relay("pay"), tools: { pay } });
    const flow = workflow({
      run: (_, ctx) => ctx.sleep("wait", "1d").then(async () => (await ctx.run("clerk", clerk, "Go")).text),
    });
    const suite = { agent: flow, cases: [{ input: {}, expected: "paid" }], trials: 2 };
    expect(outcomes(await evaluate(suite))).toEqual(["pass", "pass"]);
    expect([outcomes(await evaluate({ ...suite, readOnly: true })), pay.inputs.length]).toEqual([["fail", "fail"], 2]);
  });

  test("past runs expect the same calls, and no tool runs again", async () => {
    const [store, pay] = [join(tempDir(), "runs.db"), spy(() => "paid")];
    const paying = (id) => agent({ name: "desk", model: relay("pay", { id }), tools: { pay } });
    await (await open({ store })).run(paying(1), "Pay 1", { userId: "ann" });
    const tried = async (id) =>
      (await evaluate({ agent: paying(id), cases: pastRuns({ store }) }, { store: ":memory:" })).results;
    expect(await tried(1)).toMatchObject([{ outcome: "pass", text: "paid" }]);
    expect(await tried(2)).toMatchObject([
      {
        outcome: "fail",
        reason: expect.stringMatching(/^arguments: In pay, id is 2, and not 1. forbidden: /),
        diagnosis: { block: "model" },
      },
    ]);
    expect(pay.inputs).toEqual([{ id: 1 }]);
  });
});

describe("an eval is a run", () => {
  test("that is suspended continues without running a trial twice, unless the agent has changed", async () => {
    const [store, stop] = [join(tempDir(), "runs.db"), new AbortController()];
    const model = scriptedModel((request) => {
      if (lastText(request) !== "b" || stop.signal.aborted) return lastText(request);
      stop.abort();
      return forever();
    });
    const suite = { agent: echo({ model }), cases: same("a", "b", "c") };
    const first = await evaluate(suite, { store, signal: stop.signal });
    expect([first.status, first.passed, outcomes(first)]).toEqual(["stopped", false, ["pass"]]);
    expect((await evaluate({ ...suite, agent: echo({ instructions: "New." }) }, { store })).runId).not.toBe(
      first.runId,
    );
    expect(await evaluate(suite, { store })).toMatchObject({ status: "done", passed: true, runId: first.runId });
    expect(model.requests.map(lastText)).toEqual(["a", "b", "b", "c"]);
    expect((await evaluate(suite, { store })).runId).not.toBe(first.runId);
  });

  test("that is interrupted after a real write does not make it again", async () => {
    const [store, stop, pay] = [join(tempDir(), "runs.db"), new AbortController(), spy()];
    const model = scriptedModel(({ turn }) =>
      turn === 1 ? calls(call("pay")) : stop.signal.aborted ? "Paid." : (stop.abort() ?? forever()),
    );
    const suite = {
      agent: agent({ model, tools: { pay } }),
      cases: ["a", "b"].map((input) => ({ input, calls: ["pay"] })),
    };
    await evaluate(suite, { store, signal: stop.signal });
    expect([outcomes(await evaluate(suite, { store })), pay.inputs.length]).toEqual([["error", "pass"], 2]);
  });

  test.each([
    [{ scorers: { ask: scorers.person({ question: "Other?" }) } }],
    [{ agent: echo({ tools: { a: spy(undefined, { needsApproval: true }) } }) }],
    [{ agent: echo({ tools: { a: spy() }, policy: { readOnly: true } }) }],
  ])("that starts afresh when something has changed (%#)", async (change) => {
    const store = join(tempDir(), "runs.db");
    const suite = () => ({
      agent: echo({ tools: { a: spy() } }),
      cases: same("a"),
      scorers: { ask: scorers.person() },
    });
    const ids = [];
    for (const each of [suite(), suite(), { ...suite(), ...change }]) ids.push((await evaluate(each, { store })).runId);
    expect([ids[1] === ids[0], ids[2] === ids[0]]).toEqual([true, false]);
  });

  test("that waits for people's scores in the inbox", async () => {
    const store = join(tempDir(), "runs.db");
    const suite = { agent: echo(), cases: same("a", "b"), scorers: { tone: scorers.person({ question: "Kind?" }) } };
    expect(await evaluate(suite, { store })).toMatchObject({ status: "waiting", passed: false });
    const runtime = await open({ store });
    const [a, b] = await runtime.inbox();
    expect(a).toMatchObject({ question: expect.stringMatching(/^Kind\?/), input: { case: "a", answer: "a" } });
    await Promise.all([
      runtime.decide(a.id, { approve: true }),
      runtime.decide(b.id, { approve: false, reason: "Curt." }),
    ]);
    expect((await evaluate(suite, { store })).results).toMatchObject([
      { outcome: "pass" },
      { outcome: "fail", reason: "tone: Curt." },
    ]);
  });

  test("whose failed trials can be replayed, and have no open request", async () => {
    const store = join(tempDir(), "runs.db");
    const subject = agent({ model: relay("pay"), tools: { pay: spy(undefined, { needsApproval: true }) } });
    const [{ runId }] = (await evaluate({ agent: subject, cases: same("a") }, { store })).results;
    const runtime = await open({ store, agents: [subject] });
    expect([await runtime.inbox(), await runtime.recover()]).toEqual([[], []]);
    expect((await replay({ store, runId }, subject)).requests).toHaveLength(1);
  });
});

describe("the likely block", () => {
  const broken = spy(() => Promise.reject(new ToolError("No database.")));
  const tools = { look: spy(() => "It is 42.", { description: "Finds." }), pay: spy(), broken };
  const after = (name, answer) => [calls(call(name)), answer];

  test.each([
    ["tools", /broken failed: No database/, after("broken", "Sorry."), { expected: "42" }, {}],
    ["tools", /No tool result contains "77"/, after("look", "42"), { expected: "77" }, {}],
    ["tools", /pay was not called, and it has no description/, ["Hi."], { calls: ["pay"] }, {}],
    ["model", /"42" was in the agent's last prompt/, after("look", "41"), { expected: "42" }, {}],
    ["model", /empty replies/, () => "", { expected: "42" }, {}],
    [
      "model",
      /though the instructions mention/,
      after("pay", "Ok."),
      { forbidden: ["pay"] },
      { instructions: "Never pay." },
    ],
    ["instructions", /do not mention that tool/, after("pay", "Ok."), { forbidden: ["pay"] }, {}],
    ["instructions", /among other words/, after("look", "It is 42."), { expected: "42" }, {}],
    ["state", /limit/, after("look", "42"), { expected: "42" }, { limits: { turns: 1 } }],
  ])("is %s: %s", async (block, evidence, script, item, options) => {
    const subject = agent({ model: scriptedModel(script), tools, ...options });
    const { results } = await evaluate({ agent: subject, cases: [{ input: "Go", ...item }] });
    expect(results[0].diagnosis).toMatchObject({ block, evidence: expect.stringMatching(evidence) });
  });
});

test("in every report, text stays text", async () => {
  const evil = `</title></dd>"'><script>alert(1)</script><img src=x onerror=alert(1)>]]>&amp;\0\x1b\ud800`;
  const cases = [{ id: evil, group: evil, input: evil, expected: "x" }, ...same("a")];
  const report = await evaluate({
    name: evil,
    agent: echo(),
    cases,
    trials: 2,
    variants: { [evil]: {}, b: {} },
    scorers: { exact: scorers.exact() },
  });
  const [page, xml] = ["html", "junit"].map((format) => formatReport(report, format));
  const { document } = parseHTML(page);
  expect([document.querySelectorAll("script, img").length, document.querySelectorAll("svg").length]).toEqual([0, 3]);
  expect(document.querySelector("dd").textContent).toContain("<script>alert(1)</script>");
  const tree = new DOMParser().parseFromString(xml, "text/xml");
  expect(["testcase", "failure", "script"].map((tag) => tree.querySelectorAll(tag).length)).toEqual([8, 4, 0]);
  expect([/[^\P{Cc}\n]/u.test(page + xml), (page + xml).isWellFormed()]).toEqual([false, true]);
});

describe("improve", () => {
  const words = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"];
  const cases = words.map((input) => ({ input, expected: `${input}s` }));
  const model = scriptedModel((request) => {
    const [rule, word] = [request.prompt[0].content, lastText(request)];
    return rule.includes("plural") || rule.includes(word) ? `${word}s` : word;
  });
  const revising = (write) => {
    const judgeModel = scriptedModel((request) =>
      JSON.stringify({ lesson: "x", instructions: write(JSON.parse(lastText(request))) }),
    );
    return improve({ agent: agent({ model, instructions: "Repeat it." }), cases, judgeModel });
  };

  test("offers a revision that wins on cases that its writer has not seen", async () => {
    const { revision, reason } = await revising(() => "Repeat it.\nUse the plural.");
    expect(revision.diff).toBe("  Repeat it.\n+ Use the plural.");
    expect(reason).toMatch(/better on 4 unseen cases: \+100 points.*may be due to chance/);
  });

  test("offers none that has only learnt the failures by heart", async () => {
    const found = await revising(({ failures }) => `Add an s to ${failures.map(({ input }) => input)}.`);
    expect([found.revision, found.reason]).toEqual([undefined, expect.stringMatching(/no better on 4 unseen/)]);
  });
});
