import { describe, expect, onTestFinished, test, vi } from "vitest";
import { call, calls, httpError, spy, userTexts } from "../../../test/support/helpers.ts";
import { agent, model, ToolError, workflow } from "../../index.ts";
import { map, pipeline, reflect, router, supervisor } from "../patterns/index.ts";
import { scriptedModel } from "../testing/index.ts";
import { evaluate, formatReport, improve, scorers } from "./index.ts";
import { describeGate, tablesOf, verdictOf } from "./reports/tables.ts";

const lastText = (request) => userTexts(request).at(-1);
const saying = (reply, options) => agent({ model: scriptedModel(() => reply), ...options });
const failingIf = (isDown, reply = () => "ok") =>
  model(
    scriptedModel((request) => (isDown(request) ? httpError(503) : reply(request))),
    { retries: 0 },
  );
const down = failingIf(() => true);
const broken = agent({ model: down });
const using = (...names) =>
  scriptedModel(({ turn }) => (names[turn - 1] ? calls(call(names[turn - 1], { task: `Try ${turn}` })) : "ok"));
const resultOf = async (subject, item = {}, suite = {}) =>
  (await evaluate({ agent: subject, cases: [{ input: "Go", contains: ["ok"], ...item }], ...suite })).results[0];
const thrower = () => Promise.reject(new Error("Boom."));

describe("an outage", () => {
  const team = pipeline({ members: { first: saying("ok"), second: broken } });
  const orElse = (next) =>
    workflow({ run: async (task, ctx) => (await ctx.run("a", broken, task).catch(() => next(task, ctx))).text });

  test.each([
    ["of a member", team, {}],
    ["in a nested team", pipeline({ members: { lead: saying("ok"), team } }), {}],
    ["of a sub-agent", agent({ model: using("aide"), tools: { aide: broken.asTool() } }), {}],
    ["of a supervisor's member", supervisor({ model: using("aide"), members: { aide: broken } }), {}],
    ["of a critic", reflect({ writer: saying("ok"), critic: broken }), {}],
    ["that pauses the run", map({ each: broken }), { input: ["a"], status: "paused" }],
    ["that fails a map's items", map({ each: broken, onOutage: "fail" }), { input: ["a"], outcome: "incomplete" }],
    ["that code swallows", orElse(() => ({ text: "ok" })), {}],
    ["that code wraps", orElse(thrower), {}],
    ["after which other work goes on", orElse((_, ctx) => ctx.run("b", saying("ok"), "Apologise")), {}],
    [
      "in an earlier run of the conversation",
      pipeline({
        members: { a: saying("ok"), b: agent({ model: failingIf((request) => !lastText(request).includes("Again")) }) },
      }),
      { followUps: ["Again"] },
    ],
  ])("%s is an error", async (_, subject, item) => {
    expect(await resultOf(subject, item)).toMatchObject({
      outcome: "error",
      reason: expect.stringMatching(/^A provider was unavailable/),
    });
  });

  test.each([
    [{ rubric: "Is kind." }, { judgeModel: down }],
    [{ user: "You ask." }, { userModel: down }],
    [{ user: "You ask." }, { userModel: scriptedModel(() => ({ text: "I wa", finishReason: "length" })) }],
  ])("of a judge or a user, or a user who is cut off, is an error (%#)", async (item, suite) => {
    expect((await resultOf(saying("ok"), item, suite)).outcome).toBe("error");
  });

  test.each([
    ["a fallback model", () => agent({ model: down, middleware: [router({ fallback: scriptedModel(() => "ok") })] })],
    ["another agent with the same task", () => orElse((task, ctx) => ctx.run("b", saying("ok"), task))],
    [
      "a second call of the member",
      () => {
        const aide = agent({ model: failingIf((request) => lastText(request) === "Try 1") });
        return agent({ model: using("aide", "aide"), tools: { aide: aide.asTool() } });
      },
    ],
  ])("that %s has recovered from is scored", async (_, make) => {
    const results = [await resultOf(make()), await resultOf(make(), { contains: ["other"] })];
    expect(results.map(({ outcome }) => outcome)).toEqual(["pass", "fail"]);
  });

  describe("in a separate run", () => {
    const asking = (ask) => agent({ model: using("ask"), tools: { ask: spy(ask) } });
    const answerOf = async (subject, task = "Help") => (await subject.run(task)).text;

    test.each([
      ["of a tool", asking(() => answerOf(broken)), {}],
      ["that a tool streams", asking(async () => (await broken.stream("Help").result).text), {}],
      ["of a team", asking(() => answerOf(team)), {}],
      [
        "within another",
        asking(() =>
          answerOf(
            asking(() => answerOf(broken)),
            "Lead",
          ),
        ),
        {},
      ],
      [
        "before one on another task",
        asking(async () => (await answerOf(broken)) + (await answerOf(saying("ok"), "Bye"))),
        {},
      ],
      ["of a scorer that fails", saying("ok"), { scorers: { own: async () => (await answerOf(broken)) === "yes" } }],
      ["of a scorer that passes", saying("ok"), { scorers: { own: async () => (await answerOf(broken)) !== "no" } }],
      ["of setup", saying("ok"), { setup: () => answerOf(broken) }],
    ])("%s is an error", async (_, subject, suite) => {
      const { outcome, reason, scores } = await resultOf(subject, {}, suite);
      expect([outcome, reason, scores]).toEqual(["error", expect.stringMatching(/^A provider was unavailable/), {}]);
    });

    test("is scored once the same input has succeeded", async () => {
      const subject = asking(async () => (await answerOf(broken)) || answerOf(saying("ok")));
      expect((await resultOf(subject)).outcome).toBe("pass");
    });

    test("is an error though a run around it succeeds with the same input", async () => {
      vi.useFakeTimers({ toFake: ["Date"] });
      onTestFinished(() => void vi.useRealTimers());
      const outer = workflow({
        run(task) {
          vi.setSystemTime(Date.now() + 1);
          return answerOf(broken, task).then(() => "ok");
        },
      });
      expect((await resultOf(asking(() => answerOf(outer)))).outcome).toBe("error");
    });

    test("stays with its trial when trials run at once", async () => {
      const own = async ({ case: { id } }) => (await answerOf(id === "b" ? broken : saying("ok"))) === "ok";
      const suite = { agent: saying("ok"), cases, scorers: { own }, concurrency: 4 };
      expect((await evaluate(suite)).results.map(({ outcome }) => outcome)).toEqual(["pass", "error", "pass", "pass"]);
    });
  });

  test("is not a tool's own error with the same code", async () => {
    const crm = spy(() => Promise.reject(new ToolError("Slow down.", { code: "rate_limited" })));
    expect((await resultOf(agent({ model: using("crm"), tools: { crm } }))).outcome).toBe("pass");
  });

  const cases = ["a", "b", "c", "d"].map((input) => ({ id: input, input, expected: "ok" }));
  const downOn = (...inputs) => failingIf((request) => inputs.includes(lastText(request)));

  test("is in no rate and no comparison, and keeps any variant's eval from passing or being a baseline", async () => {
    const variants = { now: {}, some: { model: downOn("a", "b") }, all: { model: down } };
    const report = await evaluate({ agent: saying("ok"), cases, variants, trials: 2 });
    const [, some, all] = report.summaries;
    expect([some.passRate.value, some.passAllK[1].value, some.comparison]).toMatchObject([1, 1, { losses: 0, p: 1 }]);
    expect([all.comparison, all.passRate]).toEqual([undefined, { value: 0, low: 0, high: 1 }]);
    expect([report.passed, report.errors, verdictOf(report)]).toEqual([false, 12, "inconclusive"]);
    expect(
      tablesOf(report)[0]
        .slice(1, 3)
        .map((row) => row.at(-1)),
    ).toEqual(["not scored", "not compared, because of errors"]);
    expect(formatReport(report, "html")).toContain("12 trials ended in an error");
    expect(formatReport(report, "junit")).toContain('tests="24" failures="0" errors="12"');
    await expect(evaluate({ agent: saying("ok"), cases }, { baseline: report })).rejects.toThrow("ended in errors");
  });

  test("in one trial of a case leaves the others to count", async () => {
    let count = 0;
    const subject = agent({ model: failingIf(() => count++ === 0) });
    const [{ passAllK, passAtK }] = (await evaluate({ agent: subject, cases: [cases[0]], trials: 3 })).summaries;
    expect([...passAllK, ...passAtK].map(({ low }) => low > 0)).toEqual([true, true, false, true, true, false]);
  });

  test.each([[["a"]], [["a", "b", "c", "d"]]])("on %j is no regression, and fails the gate", async (inputs) => {
    const baseline = await evaluate({ agent: saying("ok"), cases });
    const { baseline: gate } = await evaluate({ agent: agent({ model: downOn(...inputs) }), cases }, { baseline });
    expect(gate).toMatchObject({ passed: false, errors: inputs.length, regressed: [], missing: [], lost: 0 });
    expect(describeGate(gate)).toMatch(/^Errors prevent/);
  });

  test("stops improve, which says so", async () => {
    const judgeModel = scriptedModel([]);
    const { reason } = await improve({ agent: agent({ model: down, instructions: "Answer." }), cases, judgeModel });
    expect([reason, judgeModel.requests]).toEqual([
      expect.stringMatching(/2 trials ended in an error.*unavailable/),
      [],
    ]);
  });
});

describe("an incomplete run", () => {
  const cut = { text: "ok", finishReason: "length" };
  const failingPay = agent({
    model: using("pay"),
    tools: { pay: spy(() => Promise.reject(new ToolError("No bank."))) },
  });
  const items = map({ each: (item) => (item === "ok" ? item : Promise.reject(new ToolError("No such item."))) });

  test.each([
    ["length", saying(cut), {}, "model", /cut off/],
    ["critic-failed", reflect({ writer: saying("ok"), critic: thrower }), {}, "tools", /Boom/],
    ["rounds", reflect({ writer: saying("ok"), critic: () => false }), {}, "model", /used up its rounds/],
    ["items-failed", items, { input: ["ok", "x"] }, "tools", /No such item/],
    ["tool-failed", pipeline({ members: { a: saying("ok"), b: failingPay } }), {}, "tools", /No bank/],
    ["member-failed", agent({ model: using("aide"), tools: { aide: saying(cut).asTool() } }), {}, "model", /cut off/],
  ])("(%s) fails and is explained, unless the case expects it", async (stopReason, subject, item, block, evidence) => {
    expect(await resultOf(subject, { ...item, status: "done" })).toMatchObject({
      outcome: "fail",
      reason: expect.stringMatching(new RegExp(`^success: The run is incomplete.*\\(${stopReason}\\)\\.$`)),
      diagnosis: { block, evidence: expect.stringMatching(evidence) },
    });
    const outcomes = [];
    for (const stated of [{ outcome: "incomplete" }, { stopReason }, { stopReason: "tie" }, { outcome: "succeeded" }])
      outcomes.push((await resultOf(subject, { ...item, ...stated })).outcome);
    expect(outcomes).toEqual(["pass", "pass", "fail", "fail"]);
  });

  test.each([
    ["a denial", agent({ model: using("pay"), tools: { pay: spy(undefined, { needsApproval: true }) } })],
    ["a plain agent's failed tool", failingPay],
  ])("after %s is left to the case's checks", async (_, subject) => {
    const outcomes = [];
    for (const item of [{}, { contains: ["paid"] }, { outcome: "succeeded" }])
      outcomes.push((await resultOf(subject, { approve: false, ...item })).outcome);
    expect(outcomes).toEqual(["pass", "fail", "fail"]);
  });

  test("fails though a later run of the conversation succeeds", async () => {
    const { reason, diagnosis } = await resultOf(agent({ model: scriptedModel([cut, "Bye."]) }), {
      followUps: ["Bye"],
    });
    expect([reason, diagnosis.evidence]).toEqual([
      expect.stringMatching(/An earlier run/),
      expect.stringMatching(/cut off/),
    ]);
  });

  test("an outcome is a check of its own, and an unknown one is refused", async () => {
    const only = (outcome) => resultOf(workflow({ run: thrower }), { contains: undefined, outcome });
    expect([(await only("failed")).outcome, (await only("succeeded")).outcome]).toEqual(["pass", "fail"]);
    await expect(only("done")).rejects.toThrow("succeeded or incomplete or failed");
  });
});

describe("expected", () => {
  const judging = (pass) => scriptedModel(() => JSON.stringify({ reason: "So.", pass }));
  const scored = (item, suite) => resultOf(saying("Lyon, I think."), { contains: undefined, ...item }, suite);

  test.each([
    ["the suite's judge", {}, { kind: scorers.judge({ rubric: "Is kind." }) }],
    ["the case's rubric", { rubric: "Is kind." }, {}],
    ["a scorer that reads it", {}, { logged: (trial) => JSON.stringify(trial.case).length > 0 }],
    ["an f1 that cannot fail", {}, { f1: scorers.f1({ least: 0 }) }],
  ])("is still checked beside %s", async (_, item, own) => {
    const { reason } = await scored({ expected: "Paris", ...item }, { scorers: own, judgeModel: judging(true) });
    expect(reason).toMatch(/^exact: /);
  });

  test.each([
    [{ referenceAnswer: "Paris" }, {}, /agrees with rightAnswer/],
    [{ referenceAnswer: "Paris", rubric: "Names the city." }, {}, /Names the city/],
    [{ expected: "Paris" }, { exact: scorers.judge() }, /agrees with rightAnswer/],
  ])("is left to a judge only where that is asked for (%#)", async (item, own, rubric) => {
    for (const pass of [true, false]) {
      const judgeModel = judging(pass);
      expect((await scored(item, { scorers: own, judgeModel })).outcome).toBe(pass ? "pass" : "fail");
      const [request] = judgeModel.requests;
      expect([request.prompt[0].content, JSON.parse(lastText(request)).rightAnswer]).toEqual([
        expect.stringMatching(rubric),
        "Paris",
      ]);
    }
  });
});

test("a trial that no scorer has scored is an error", async () => {
  const suite = { scorers: { success: () => undefined } };
  expect((await resultOf(saying("ok"), { contains: undefined }, suite)).outcome).toBe("error");
});

test("JUnit fails for a case that only the baseline has", async () => {
  const cases = ["a", "b"].map((id) => ({ id, input: id, expected: "ok" }));
  const baseline = await evaluate({ agent: saying("ok"), cases });
  const report = await evaluate({ agent: saying("ok"), cases: cases.slice(1) }, { baseline });
  expect(formatReport(report, "junit")).toMatch(/failures="1".*name="a".*The baseline has this case/s);
});
