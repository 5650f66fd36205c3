import { expect, test } from "vitest";
import { call, calls, delay, open, settle, spy } from "../../../test/support/helpers.ts";
import { asked, typed } from "../../../test/support/patterns.ts";
import { agent, workflow } from "../../index.ts";
import { scriptedModel } from "../testing/index.ts";
import {
  blackboard,
  debate,
  groupChat,
  handoffs,
  majorityVote,
  pipeline,
  role,
  subQuestions,
  supervisor,
} from "./index.ts";

function member(script, options = {}) {
  const model = scriptedModel(typeof script === "string" ? () => script : script);
  return Object.assign(agent({ model, ...options }), {
    requests: model.requests,
    heard: () => model.requests.map(asked),
  });
}
const broken = () => member(() => new Error("Broken."));
const toolsOf = ({ requests }) => requests[0].tools.map(({ name }) => name);

test("a supervisor's members see only their task, and are described by role and goal", async () => {
  const [model, own] = [scriptedModel([calls(call("tax", { task: "Rate?" })), "It is 5%."]), scriptedModel(["5%"])];
  const tax = role({ role: "Tax adviser", goal: "Know the rates.", instructions: "Be brief.", model: own });
  expect((await supervisor({ model, members: { tax } }).run("A secret question.")).text).toBe("It is 5%.");
  expect(model.requests[0].tools[0]).toMatchObject({ name: "tax", description: "Tax adviser. Know the rates." });
  expect(own.requests[0].prompt[0].content).toBe("Be brief.\n\nYour role: Tax adviser\nYour goal: Know the rates.");
  expect(JSON.stringify(own.requests)).not.toContain("secret");
});

test("a supervisor that keeps delegating is stopped, with the last report", async () => {
  const model = scriptedModel(({ turn }) => calls(call("aide", { task: `Try ${turn}.` })));
  const run = await supervisor({
    model,
    members: { aide: member((request) => `Did: ${asked(request)}`) },
    rounds: 2,
  }).run("Go.");
  expect(run).toMatchObject({ status: "done", stopReason: "rounds", text: "Did: Try 2." });
  expect(model.requests.map(({ toolChoice }) => toolChoice.type)).toEqual(["auto", "auto", "none"]);
});

test("teams that call each other without end are stopped by depth", async () => {
  const model = scriptedModel(({ results }) => String(results[0] ?? "") || calls(call("other", { task: "Yours." })));
  const other = workflow({
    run: async (task, ctx) => (await ctx.run("back", team, task, { allowIncomplete: true })).text,
  });
  const team = supervisor({ model, members: { other }, policy: { depth: 2 } });
  expect((await team.run("Go.")).text).toMatch(/cannot be delegated any further/);
  expect(model.requests.filter(({ turn }) => turn === 1)).toHaveLength(3);
});

test("a handoff passes on the task and a note, along the routes only", async () => {
  const desk = member([calls(call("transfer_to_billing", { note: "Wants a refund." }))], { tools: { secret: spy() } });
  const billing = member("Refunded.", { description: "Handles money." });
  const members = { desk, billing, legal: broken() };
  const run = await handoffs({ members, routes: { desk: ["billing"] } }).run("My lamp broke.");
  expect([run.text, run.stopReason]).toEqual(["Refunded.", undefined]);
  expect(billing.heard()[0]).toMatch(/My lamp broke.*\[desk\]\nWants a refund\./s);
  expect(toolsOf(desk).filter((name) => name.startsWith("transfer"))).toEqual(["transfer_to_billing"]);
  expect(toolsOf(billing)).not.toContain("secret");
  expect(() => handoffs({ members, routes: { desk: ["biling"] } })).toThrow(/Did you mean "billing"/);
});

test("members that hand a user back and forth are stopped", async () => {
  const passing = (to) =>
    member(({ tools }) => (tools ? calls(call(`transfer_to_${to}`, { note: "Yours." })) : "My best."));
  const [a, b] = [passing("b"), passing("a")];
  expect(await handoffs({ members: { a, b }, hops: 2 }).run("Go.")).toMatchObject({
    stopReason: "hops",
    text: "My best.",
  });
  expect([a.requests.length, b.requests.length]).toEqual([2, 1]);
});

test("a result is validated before the next member sees it, and its author has one more try", async () => {
  const validate = ({ text }, { member }) => member !== "middle" || text === "good" || "Say good.";
  const [middle, last] = [member(["bad", "good"]), member("end")];
  expect((await pipeline({ members: { first: member("one"), middle, last }, validate }).run("Go.")).text).toBe("end");
  expect(middle.heard()[1]).toContain("Say good.");
  expect(last.heard()[0]).toMatch(/\[first\]\none\n\n\[middle\]\ngood/);
  const run = await pipeline({ members: { first: member("one"), middle: member("bad"), last }, validate }).run("Go.");
  expect([run.text, run.stopReason, last.requests.length]).toEqual(["one", "invalid-result", 1]);
  const model = scriptedModel(({ results }) => String(results[0] ?? "") || calls(call("middle", { task: "Go." })));
  const led = await supervisor({ model, members: { middle: member("bad") }, validate }).run("Go.");
  expect(led.text).toMatch(/"middle" is not valid: Say good/);
});

const debater = (first, second, vote) =>
  member((request) => (request.tools ? typed({ vote }) : asked(request).includes("answers so far") ? second : first));

test("a debate is settled by a vote, a tie is named, and agreement ends it early", async () => {
  const members = { a: debater("1", "2", "b"), b: debater("3", "4", "b"), c: debater("5", "6", "a") };
  expect(await debate({ members }).run("Which?")).toMatchObject({ text: "4" });
  expect(members.a.heard().slice(0, 2)).toEqual(["Which?", expect.stringMatching(/\[b\]\n3\n\n\[c\]\n5/)]);
  expect(await debate({ members: { a: members.a, b: members.c } }).run("Which?")).toMatchObject({
    text: "2",
    stopReason: "tie",
  });
  const [a, b] = [member("same"), member("same")];
  expect([(await debate({ members: { a, b } }).run("Which?")).text, a.requests.length]).toEqual(["same", 1]);
});

test("a group chat follows its moderator, and ends when told or out of turns", async () => {
  const members = { a: member("I am not DONE"), b: member("Ready.\n**DONE**") };
  const said = async (options) => {
    const { output, stopReason } = await groupChat({ members, ...options }).run("Go.");
    return [output.map(({ from, text }) => `${from}: ${text}`).join(" | "), stopReason];
  };
  expect(await said()).toEqual(["a: I am not DONE | b: Ready.", undefined]);
  expect(await said({ moderator: () => "a", messages: 2 })).toEqual([
    "a: I am not DONE | a: I am not DONE",
    "messages",
  ]);
  expect(await said({ moderator: member(["a", "DONE"].map((next) => typed({ next }))) })).toEqual([
    "a: I am not DONE",
    undefined,
  ]);
});

test("on a blackboard a member receives its topics and every broadcast, and the work ends when nobody posts", async () => {
  const members = {
    scout: member(["A fox.", "PASS"]),
    warden: member([typed({ topic: "all", text: "Shut the gates." })], { outputSchema: { type: "object" } }),
    cook: member(["pass."]),
  };
  const topics = {
    scout: { reads: ["task"], writes: "sightings" },
    warden: { reads: ["sightings"] },
    cook: { reads: ["food"] },
  };
  const run = await blackboard({ members, topics }).run("Guard the farm.");
  expect([run.stopReason, run.output.map(Object.values).join(" | ")]).toEqual([
    undefined,
    "scout,sightings,A fox. | warden,all,Shut the gates.",
  ]);
  expect([members.cook.heard()[0].includes("Shut the gates."), members.cook.heard()[0].includes("fox")]).toEqual([
    true,
    false,
  ]);
  const chatty = { members: { a: member("More."), b: member("More.") }, rounds: 3 };
  expect((await blackboard(chatty).run("Go.")).stopReason).toBe("rounds");
  expect((await blackboard({ ...chatty, until: (posts) => posts.length > 2 }).run("Go.")).output).toHaveLength(4);
});

const splitting = () =>
  scriptedModel((request) =>
    request.tools ? typed({ questions: ["a", "b"].map((source) => ({ source, question: `Of ${source}?` })) }) : "kept",
  );

test("each source gets its own sub-question, and the answer is made of theirs", async () => {
  const [a, b, model] = [member("Ten.", { description: "Sales." }), member("Six."), splitting()];
  await subQuestions({ members: { a, b }, model }).run("Compare.");
  expect([a.heard(), b.heard()]).toEqual([["Of a?"], ["Of b?"]]);
  expect(model.requests.map(asked)).toEqual([
    expect.stringContaining("- a: Sales."),
    expect.stringMatching(/Ten\..*Six\./s),
  ]);
});

test.each([
  [pipeline, {}],
  [debate, {}],
  [groupChat, {}],
  [blackboard, {}],
  [subQuestions, { model: splitting() }],
])(
  "a member that fails leaves the best so far and a reason, and all failing fails the run: %#",
  async (make, options) => {
    const run = await make({ ...options, members: { a: member("kept"), b: broken() } }).run("Go.");
    expect(run).toMatchObject({ status: "done", text: "kept", stopReason: "member-failed" });
    const { status, error } = await make({ ...options, members: { a: broken(), b: broken() } }).run("Go.");
    expect([status, error.message]).toEqual(["failed", expect.stringContaining("Broken")]);
  },
);

test("a run keeps the members that it began with", async () => {
  const asking = workflow({ run: (_, ctx) => ctx.ask("word", { question: "Word?" }) });
  const runtime = await open();
  const paused = await runtime.run(pipeline({ name: "p", members: { old: member("one"), asking } }), "Go.");
  await runtime.run(pipeline({ name: "p", members: { asking, added: broken() } }), "Go.");
  const run = await settle(runtime, paused, { answer: "two" });
  expect([run.text, run.stopReason]).toEqual(["two", undefined]);
});

test("a supervisor refuses allowIncomplete in its own name", () => {
  expect(() => supervisor({ members: { a: member("A") }, allowIncomplete: true })).toThrow(
    'There is no option "allowIncomplete" for supervisor()',
  );
});

test("a dollar cap on a member with no price is refused before the run", async () => {
  await expect(pipeline({ members: { a: member("one") }, limits: { usd: 1 } }).run("Go.")).rejects.toThrow(
    /price .* is unknown/,
  );
});

test("a team that all failed is all asked again when it is resumed", async () => {
  let isDown = true;
  const flaky = (ms) => member(() => delay(ms).then(() => (isDown ? new Error("Down.") : "Да.")));
  const runtime = await open();
  const failed = await runtime.run(blackboard({ members: { a: flaky(20), b: flaky(0) }, rounds: 1 }), "Go.");
  isDown = false;
  expect((await runtime.resume(failed.id)).output.map(({ from, text }) => from + text)).toEqual(["aДа.", "bДа."]);
});

test("a supervisor that validates still offers a member's own schema", async () => {
  const typed = workflow({ inputSchema: { type: "object", required: ["n"] }, run: ({ n }) => 2 * n });
  const model = scriptedModel(({ results }) => String(results[0] ?? "") || calls(call("typed", { n: 2 })));
  expect((await supervisor({ model, members: { typed }, validate: () => true }).run("Go.")).text).toBe("4");
});

test("members and sub-agents that name no model have their lead's, at any depth", async () => {
  const model = scriptedModel(({ tools = [], turn, results }) => {
    const next = tools.find(({ name }) => name === "tax" || name === "clerk");
    return next && turn === 1 ? calls(call(next.name, { task: "Go." })) : `${results[0] ?? "5"}%`;
  });
  const tax = role({
    role: "Adviser",
    goal: "Know.",
    middleware: [{ name: "staff", tools: { clerk: agent({}).asTool() } }],
  });
  for (const validate of [undefined, () => true])
    expect((await supervisor({ model, members: { tax }, validate }).run("Rate?")).text).toBe("5%%%");
});

test("a debate counts the votes for one answer together, however it is written", async () => {
  const voter = (answer, vote) => member((request) => (asked(request).includes("Vote for") ? typed({ vote }) : answer));
  const members = {
    a: voter("Oslo", "a"),
    b: voter("Rome", "b"),
    c: voter("Rome", "b"),
    d: voter("**oslo.**", "d"),
    e: voter("OSLO", "e"),
  };
  expect(await debate({ members, rounds: 1 }).run("Which city?")).toMatchObject({ text: "Oslo", outcome: "succeeded" });
});

test.each([
  [["17", "42", "42.", "-42", "4.2"], {}, "42", undefined],
  [["17", "42", "17", "42", "5"], {}, "17", "tie"],
  [["So 17", "It is 42", "I get 42"], { answerOf: ({ text }) => text.match(/\d+/)[0] }, "It is 42", undefined],
  [[{ text: "17", finishReason: "length" }, { text: "17", finishReason: "length" }, "42"], {}, "42", "member-failed"],
])("a majority vote over %j", async (replies, options, text, stopReason) => {
  const samples = replies.length;
  // Each sample takes its reply as it starts, so the order does not depend on which request comes first.
  const sample = workflow({
    async run(task, ctx) {
      const reply = replies[await ctx.memo("n", () => next++)];
      return ctx.result(
        await ctx.run(
          "answer",
          member(() => reply),
          task,
          { allowIncomplete: true },
        ),
      );
    },
  });
  let next = 0;
  const run = await majorityVote({ agent: sample, samples, ...options }).run("Which number?");
  expect([run.text, run.stopReason]).toEqual([text, stopReason]);
});

test.each([
  ["DONE", ""],
  ["It works. DONE", "It works."],
  ["42. DONE.", "42."],
  ["It is 42\n\n**DONE**", "It is 42"],
  ['She said "yes."  DONE!', 'She said "yes."'],
  ["好了。DONE", "好了。"],
  ["It is not yet DONE.", undefined],
  ["Tell me when you are DONE", undefined],
  ["Status: DONE", undefined],
  ["It is UNDONE", undefined],
  ["Almost... DONE", undefined],
  ["Is it over? DONE?", undefined],
  ["The states are:\n1. OPEN\n2. DONE", undefined],
  ["Use a marker, e.g. DONE", undefined],
  ["DONE. Now the next part.", undefined],
])("in a group chat, %j", async (said, kept) => {
  const { output } = await groupChat({ members: { a: member(said), b: member("Yes. DONE") } }).run("Go.");
  expect(output.map(({ text }) => text)).toEqual(kept === undefined ? [said, "Yes."] : [kept]);
});

test("a typed member of a group chat ends it with done, and never with the word", async () => {
  const outputSchema = { type: "object", properties: { text: { type: "string" }, done: { type: "boolean" } } };
  const a = member([typed({ text: "Soon. DONE", done: false }), typed({ text: "Now.", done: true })], { outputSchema });
  expect(await groupChat({ members: { a } }).run("Go.")).toMatchObject({ text: "Now.", outcome: "succeeded" });
});

test("a topic that nobody writes, or a post to one that nobody has named, is an error", async () => {
  const topics = { writer: { reads: ["task"], writes: "draft" }, checker: { reads: ["drafts"] } };
  expect(() => blackboard({ members: { writer: member("A"), checker: member("B") }, topics })).toThrow(
    /"drafts", which no member writes.*"draft"/,
  );
  const writer = workflow({ run: () => ({ topic: "darfts", text: "A" }) });
  const { error } = await blackboard({ members: { writer, checker: member("B") }, topics }).run("Go.");
  expect([error.code, error.message]).toEqual([
    "invalid_result",
    expect.stringMatching(/"darfts", which is not a topic/),
  ]);
});

test("samples with no answer do not win a vote", async () => {
  const answerOf = ({ text }) => Number(text);
  const vote = (replies) => {
    const sample = member(() => replies.shift());
    return majorityVote({ agent: sample, samples: replies.length, answerOf }).run("Which number?");
  };
  expect(await vote(["No idea", "No idea", "42"])).toMatchObject({ text: "42", outcome: "succeeded" });
  expect((await vote(["No idea", "No idea"])).stopReason).toBe("no-answer");
});

test("a blackboard is incomplete if all is quiet before until holds, or with nothing posted", async () => {
  const until = (posts) => posts.some(({ text }) => text === "APPROVED");
  expect((await blackboard({ members: { a: member("REJECTED") }, until }).run("Go.")).stopReason).toBe("until");
  expect((await blackboard({ members: { a: member("PASS") } }).run("Go.")).stopReason).toBe("no-answer");
});

test("the judge of a debate that has lost a member cannot act", async () => {
  const pay = spy();
  const judge = member([calls(call("pay")), "Paid."], { tools: { pay } });
  const run = await debate({ members: { a: member("Yes"), b: broken() }, judge }).run("Pay?");
  expect([run.stopReason, pay.inputs]).toEqual(["member-failed", []]);
});
