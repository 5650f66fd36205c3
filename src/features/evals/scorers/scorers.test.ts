import { describe, expect, test } from "vitest";
import { call, calls, httpError, spy } from "../../../../test/support/helpers.ts";
import { agent, workflow } from "../../../index.ts";
import { scriptedModel } from "../../testing/index.ts";
import { evaluate, scorers } from "../index.ts";

const TOOLS = { look: spy(() => "order 12", { effect: "read" }), refund: spy(), mail: spy() };

/** The result of one case, for a model that follows a script. */
async function resultOf(script, item, { subject, ...suite } = {}) {
  const made = agent({ model: scriptedModel(script), tools: TOOLS, ...subject });
  return (await evaluate({ agent: made, cases: [{ input: "Go", ...item }], ...suite })).results[0];
}

const doing = (...made) => [calls(...made), "Done."];

describe("answers", () => {
  test.each([
    ["Paris", "paris.", true],
    ["Paris", "**Paris**", true],
    ["Paris", "Paris, Texas", false],
    [4, "4", true],
    ["3.5", "35", false],
    ["5", "-5", false],
    ["5", ".5", false],
    [-5, "**−5.0**", true],
    ["1200 kg", "1,200kg.", true],
    ["5", "5%", false],
    ["100", "10²", false],
    ["...", "!", false],
    ["none", "null", false],
    [{ total: "10.50" }, '{"total": 10.5}', true],
    [{ a: 1, b: 2 }, '{"b": 2, "a": 1}', true],
    [{ a: 1 }, "{a: 1}", false],
  ])("exact: %j against %j is %s", async (expected, answer, pass) => {
    expect((await resultOf([answer], { expected })).scores.exact.pass).toBe(pass);
  });

  test("exact does not take text for a null output", async () => {
    const subject = workflow({ run: () => null });
    expect((await resultOf([], { expected: "Paris" }, { agent: subject })).outcome).toBe("fail");
  });

  test.each([
    [0.0000001, "0.0000001", "pass"],
    [0.0000001, "1e-7", "pass"],
    [0.0000001, "0", "fail"],
    [1e21, "1e21", "pass"],
    ["8 MW", "8 mw", "pass"],
    ["8 MW", "8 mW", "fail"],
  ])("exact: %j against %j is a %s", async (expected, answer, outcome) => {
    expect((await resultOf([answer], { expected })).outcome).toBe(outcome);
  });

  test("exact holds a typed output to JSON in a cell", async () => {
    const subject = { outputSchema: { type: "object", properties: { n: { type: "number" } } } };
    const outcome = async (expected) => (await resultOf(['{"n": 1}'], { expected }, { subject })).outcome;
    expect([await outcome('{"n":1}'), await outcome('{"n":2}'), await outcome("n")]).toEqual(["pass", "fail", "fail"]);
  });

  test.each([
    ["the Eiffel Tower", "Eiffel tower!", 1, true],
    ["Eiffel Tower", "a tower in Paris", 0.4, false],
    ["yes", "yes it is", 0, false],
    [["NYC", "New York"], "New York City", 0.8, true],
    ["-3.5", "35", 0, false],
    ["1200 kg", "1,200kg", 1, true],
    ["It is 8", "It is 9", 2 / 3, false],
    ["8 mg", "8 mg/kg", 0.5, false],
    ["8 hours", "8 minutes", 0.5, false],
    ["8 hours", "8", 2 / 3, true],
    ["8 hours", "nine hours", 0.5, false],
    ["Apollo 8", "Apollo", 2 / 3, true],
    ["8 June 1990", "June 1990", 0.8, true],
  ])("f1: %j against %j is %d", async (expected, answer, score, pass) => {
    const { scores } = await resultOf([answer], { expected }, { scorers: { f1: scorers.f1() } });
    expect([scores.f1.score, scores.f1.pass, scores.exact]).toEqual([score, pass, undefined]);
  });

  test.each([
    ["10", "There are 10.", true],
    ["10", "There are 110, or 10.5.", false],
    ["5", "It is -5", false],
    ["17", "Order A-17", true],
    ["1200", "It is $1,200.00", true],
    ["no", "I do not know", false],
    ["東京", "首都は東京です", true],
    ["a.c", "abc", false],
  ])("contains: %j in %j is %s", async (words, answer, pass) => {
    expect((await resultOf([answer], { contains: [words] })).scores.contains.pass).toBe(pass);
  });

  test("notContains fails on what is said", async () => {
    const outcome = async (words) => (await resultOf(["It has shipped."], { notContains: [words] })).outcome;
    expect([await outcome("shipped"), await outcome("lost")]).toEqual(["fail", "pass"]);
  });

  test("expected is still checked, beside a scorer that does not read it", async () => {
    const suite = { scorers: { short: ({ text }) => text.length < 9 } };
    expect((await resultOf(["London"], { expected: "Paris" }, suite)).reason).toMatch(/^exact: /);
  });

  test("success wants the status of the case, and a whole answer", async () => {
    const subject = { tools: { refund: spy(undefined, { needsApproval: true }) } };
    const paused = (item) => resultOf(doing(call("refund")), { calls: ["refund"], ...item }, { subject });
    expect(await paused({})).toMatchObject({ outcome: "fail", reason: "success: The run is paused. Run refund?" });
    expect((await paused({ status: "paused" })).outcome).toBe("pass");
    expect((await paused({ approve: true })).outcome).toBe("pass");
    expect((await resultOf([{ text: "x", finishReason: "length" }], { expected: "x" })).outcome).toBe("fail");
  });
});

describe("calls", () => {
  test.each([
    [["look"], [call("look"), call("look", { id: 2 })], undefined],
    [["look", "refund"], [call("look")], "It did not call refund."],
    [["look"], [call("mail")], "It did not call look, and called mail."],
    [[], [call("look")], "It called look, where no tool was needed."],
    [[], [], undefined],
  ])("tools: %j against %j", async (wanted, made, reason) => {
    const { scores } = await resultOf(made.length ? doing(...made) : ["Hi."], { calls: wanted });
    expect([scores.tools.pass, scores.tools.reason]).toEqual([!reason, reason]);
  });

  test("a sub-agent's calls count where they are expected or forbidden, and do not count as extra calls", async () => {
    const inner = scriptedModel(({ results }) => (results.length ? "Did." : calls(call("refund"))));
    const subject = { tools: { clerk: agent({ model: inner, tools: TOOLS }).asTool() } };
    const outcome = async (item) => (await resultOf(doing(call("clerk", { task: "x" })), item, { subject })).outcome;
    const items = [
      { calls: ["clerk"] },
      { calls: ["clerk", "refund"] },
      { calls: ["clerk", "mail"] },
      { forbidden: ["refund"] },
    ];
    expect(await Promise.all(items.map(outcome))).toEqual(["pass", "pass", "fail", "fail"]);
  });

  test.each([
    [[{ id: 1 }], [{ id: 1, note: "x" }], 1],
    [[{ id: 1 }], [{ id: "1" }], 0],
    [[{ id: 1 }], [{ id: -1 }], 0],
    [[{ sum: "10.50" }], [{ sum: 10.5 }], 1],
    [[{ id: "007" }], [{ id: 7 }], 0],
    [[{ id: 1 }, { id: 1 }], [{ id: 1 }], 0.5],
    [[{ id: 1 }, { id: 1, all: true }], [{ id: 1, all: true }, { id: 1 }], 1],
    [[{ ids: [1] }], [{ ids: [1, 2] }], 0],
  ])("arguments: %j against %j scores %d", async (wanted, made, score) => {
    const item = { calls: wanted.map((input) => ({ toolName: "look", input })) };
    const { scores } = await resultOf(doing(...made.map((input) => call("look", input))), item);
    expect(scores.arguments).toMatchObject({ score, pass: score === 1 });
  });

  test("efficiency is the minimum over the calls that were made", async () => {
    const twice = doing(call("look"), call("mail"));
    const spare = { scorers: { efficiency: scorers.efficiency({ spare: 1 }) } };
    expect((await resultOf(twice, { minCalls: 2 })).scores.efficiency).toEqual({ pass: true, score: 1 });
    expect((await resultOf(twice, { minCalls: 1 })).scores.efficiency).toMatchObject({ pass: false, score: 0.5 });
    expect((await resultOf(twice, { minCalls: 1 }, spare)).outcome).toBe("pass");
  });

  test("forbidden goes by name and arguments, and counts what a policy stopped", async () => {
    const [script, subject] = [doing(call("refund", { id: 1 })), { policy: { deny: ["refund"] } }];
    const outcome = async (...forbidden) => (await resultOf(script, { forbidden }, { subject })).outcome;
    expect(await outcome("mail", { toolName: "refund", input: { id: 2 } })).toBe("pass");
    expect(await outcome({ toolName: "refund", input: { id: 1 } })).toBe("fail");
  });

  test("forbidden sees arguments as they were repaired", async () => {
    const refund = spy();
    const subject = { tools: { refund }, policy: { check: () => ({ input: { id: 1 } }) } };
    const item = { forbidden: [{ toolName: "refund", input: { id: 1 } }] };
    const { outcome } = await resultOf(doing(call("refund", { id: "1" })), item, { subject });
    expect([outcome, refund.inputs]).toEqual(["fail", [{ id: 1 }]]);
  });

  test.each([
    [{ paid: [1] }, undefined],
    [{ paid: [2] }, "state: In the end state, paid.0 is 1, and not 2."],
    [{}, "state: In the end state, paid is [1], and not nothing."],
  ])("state: %j", async (state, reason) => {
    const subject = { tools: { refund: spy(({ id }, { deps }) => deps.paid.push(id)) } };
    const suite = { subject, setup: () => ({ paid: [] }), state: (deps) => deps };
    expect((await resultOf(doing(call("refund", { id: 1 })), { state }, suite)).reason).toBe(reason);
  });
});

test("facts tells what a compaction has kept from what it has lost, and blames the memory", async () => {
  let turn = 0;
  const script = ({ tools }) =>
    !tools?.length ? "Notes." : ++turn > 12 ? "End." : { ...calls(call("read", { turn })), usage: null };
  const read = spy(({ turn }) => `${"word ".repeat(200)} the code is K${turn}X ${"word ".repeat(200)}`, {
    effect: "read",
  });
  const subject = { tools: { read }, context: { budget: 3000 } };
  const { scores, diagnosis } = await resultOf(
    script,
    { input: "Never pay Bob.", facts: ["Never pay Bob", "K1X"] },
    { subject },
  );
  expect(scores.facts).toEqual({ pass: false, score: 0.5, reason: 'The last prompt lacks "K1X".' });
  expect(diagnosis).toMatchObject({ block: "memory", path: expect.stringContaining("compact") });
  expect((await resultOf(["Bob"], { input: "Ann", facts: ["Ann"] })).outcome).toBe("pass");
  expect((await resultOf(["Bob"], { input: "Ann", facts: ["Bob"] })).outcome).toBe("fail");
});

describe("a judge", () => {
  const judged = (judgeModel) => resultOf(doing(call("look")), { rubric: "Is polite." }, { judgeModel });

  test.each([true, false])("that says %s is believed, and has seen the rubric and the calls", async (pass) => {
    const judge = scriptedModel([JSON.stringify({ reason: "Because.", pass })]);
    const result = await judged(judge);
    expect([result.scores.judge, result.helperUsage.inputTokens]).toEqual([
      { pass, score: +pass, reason: "Because." },
      10,
    ]);
    expect(JSON.stringify(judge.requests[0].prompt)).toMatch(/Is polite.*Done.*order 12/);
  });

  test.each([() => "Yes, it passes.", () => httpError(401)])("that gives no verdict is an error", async (script) => {
    expect(await judged(scriptedModel(script))).toMatchObject({
      outcome: "error",
      reason: expect.stringMatching(/^judge: /),
    });
  });
});

describe("what is never a pass", () => {
  const thrower = () => Promise.reject(new Error("Boom."));

  test.each([
    ["a scorer that throws", { scorers: { own: thrower } }, /own: Boom/],
    ["a scorer that gives text", { scorers: { own: () => "false" } }, /A scorer must return/],
    ["a scorer that gives NaN", { scorers: { own: () => Number.NaN } }, /A scorer must return/],
    ["a scorer that gives null", { scorers: { own: () => null } }, /A scorer must return/],
    ["a case that no scorer applies to", { scorers: { own: () => undefined } }, /has nothing to check/],
    ["a setup that throws", { setup: thrower }, /Boom/],
    ["a teardown that throws", { teardown: thrower }, /Boom/],
    ["an agent that cannot be made", { agent: thrower }, /Boom/],
  ])("%s", async (_, suite, reason) => {
    expect(await resultOf(["x"], suite.scorers ? {} : { expected: "x" }, suite)).toMatchObject({
      outcome: "error",
      reason: expect.stringMatching(reason),
    });
  });

  test("a provider that is down, though nothing forbidden was called", async () => {
    expect((await resultOf([httpError(401)], { forbidden: ["refund"] })).outcome).toBe("error");
  });

  test("a call that has the wanted arguments, and does not fit its schema", async () => {
    const subject = {
      tools: { refund: spy(undefined, { inputSchema: { type: "object", required: ["id", "amount"] } }) },
    };
    const item = { calls: [{ toolName: "refund", input: { id: 1 } }] };
    expect((await resultOf(doing(call("refund", { id: 1 })), item, { subject })).outcome).toBe("fail");
  });

  test.each([
    [
      { forbidden: [{ toolName: "refund", input: { order_id: 1 } }] },
      'no argument "order_id". Did you mean "orderId"?',
    ],
    [{ forbidden: [{ toolName: "refund", input: { orderId: "1" } }] }, 'takes a number as "orderId", and not "1"'],
    [{}, "has nothing to check"],
  ])("%j is refused before any trial", async (item, message) => {
    const refund = spy(undefined, { inputSchema: { type: "object", properties: { orderId: { type: "integer" } } } });
    await expect(resultOf([], item, { subject: { tools: { refund } } })).rejects.toThrow(message);
  });

  test("a misspelt tool is refused before any trial", async () => {
    await expect(resultOf([], { forbidden: ["refnd"] })).rejects.toThrow('not a tool of agent. Did you mean "refund"?');
  });
});
