import { expect, onTestFinished, test } from "vitest";
import { call, calls, open, play, spy, userTexts } from "../../../test/support/helpers.ts";
import { asked, typed } from "../../../test/support/patterns.ts";
import { agent } from "../../index.ts";
import { openMemory } from "../memory/index.ts";
import { scriptedModel } from "../testing/index.ts";
import { onTrack, reflect, reflexion } from "./index.ts";

const scripted = (script, options = {}) => {
  const model = scriptedModel(script);
  return Object.assign(agent({ model, ...options }), { requests: model.requests });
};

test("a draft is revised on a model's verdict until it passes", async () => {
  const writer = scripted(["one", "two"]);
  const critic = scripted([false, true].map((pass) => typed({ reason: "Too short.", score: 5, pass })));
  expect(await reflect({ writer, critic }).run("Write.")).toMatchObject({ text: "two", status: "done" });
  expect(asked(writer.requests[1])).toMatch(/Write\..*one.*Too short\./s);
});

test("a critic that is never satisfied leaves the best draft, with its typed output", async () => {
  const writer = scripted(
    [1, 7, 3].map((n) => typed({ n })),
    { outputSchema: { type: "object" } },
  );
  const run = await reflect({ writer, critic: ({ output }) => ({ pass: false, score: output.n }) }).run("Write.");
  expect(run).toMatchObject({ status: "done", output: { n: 7 }, stopReason: "rounds" });
});

test("a failure ends with the draft so far, or fails the run if there is none", async () => {
  const outcome = (script, critic) => reflect({ writer: scripted(script), critic }).run("Write.");
  expect(await outcome(["one", new Error("Down.")], () => false)).toMatchObject({
    text: "one",
    stopReason: "writer-failed",
  });
  expect(await outcome(["one"], () => "fine")).toMatchObject({ text: "one", stopReason: "critic-failed" });
  expect(await outcome([new Error("Down.")], () => true)).toMatchObject({ status: "failed" });
});

test("a critic's words cannot ground an argument, and the user's still do", async () => {
  const pay = spy(() => "ok", { inputSchema: { type: "object", properties: { id: {} } }, grounded: ["id"] });
  const writer = scripted(["one", calls(call("pay", { id: "B-2" }), call("pay", { id: "A-1" })), "two"], {
    tools: { pay },
  });
  await reflect({ writer, critic: () => ({ pass: false, reason: "Pay B-2." }), rounds: 2 }).run("Pay A-1.");
  expect(pay.inputs).toEqual([{ id: "A-1" }]);
});

test("a pattern is told what was said earlier in its thread", async () => {
  const [runtime, writer] = [await open(), scripted(["Hello, Ann.", "Ann."])];
  const subject = reflect({ writer, critic: () => true });
  for (const message of ["I am Ann.", "Who am I?"]) await runtime.run(subject, message, { threadId: "t" });
  expect(asked(writer.requests[0])).toBe("I am Ann.");
  expect(asked(writer.requests[1])).toMatch(/I am Ann\..*Hello, Ann\..*Who am I\?$/s);
});

test("lessons go to the next attempt, and to later runs of the same user until that user is deleted", async () => {
  const memory = await openMemory({ store: ":memory:" });
  onTestFinished(() => memory.close());
  const actor = scripted((request) => (asked(request).includes("Use metres.") ? "3 m" : "10 ft"));
  const model = scriptedModel(() => "Use metres.");
  const subject = reflexion({ name: "sizes", actor, model, memory, critic: ({ text }) => text === "3 m" });
  const runtime = await open({ agents: [subject] });
  const attemptsOf = async (userId) => {
    const before = actor.requests.length;
    expect((await runtime.run(subject, "How tall is the wall?", { userId })).text).toBe("3 m");
    return actor.requests.length - before;
  };
  expect([await attemptsOf("ann"), await attemptsOf("ann"), await attemptsOf("bob")]).toEqual([2, 1, 2]);
  await runtime.deleteUser("ann");
  expect(await memory.users()).toEqual(["bob"]);
});

test("an attempt that throws is learnt from too, and the last one ends with a reason", async () => {
  const model = scriptedModel(["Be careful."]);
  const run = await reflexion({
    actor: scripted([new Error("Tangled."), "two"]),
    model,
    critic: () => false,
    attempts: 2,
  }).run("Go.");
  expect(run).toMatchObject({ text: "two", stopReason: "attempts" });
  expect(asked(model.requests[0])).toContain("Tangled");
});

test("the goal is restated every few turns, in messages that stay, and a check can stop the run", async () => {
  const check = ({ turn, toolCalls }) => (turn < 6 ? { advice: `${toolCalls.length} calls.` } : { stop: true });
  const options = { tools: { look: spy() }, middleware: [onTrack({ every: 2, check })] };
  const { run, model } = await play(({ turn }) => calls(call("look", { turn })), options, "Find the key.");
  expect([run.stopReason, model.requests.length]).toEqual(["no-progress", 6]);
  expect(userTexts(model.requests[5]).slice(1)).toEqual(
    [2, 4].map((turn) => `Turns taken: ${turn}. Your goal is still: Find the key.\n${turn} calls.`),
  );
});

test("options are checked when a pattern is made", () => {
  const writer = scripted([]);
  expect(() => reflect({ writer, round: 2 })).toThrow(/Did you mean "rounds"/);
  expect(() => reflect({ writer, rounds: 0 })).toThrow(/whole number of at least 1/);
  expect(() => reflect({})).toThrow(/writer of reflect\(\) must be an agent/);
});

test("with no user, a lesson stays in its thread", async () => {
  const memory = await openMemory({ store: ":memory:" });
  onTestFinished(() => memory.close());
  const actor = scripted(() => "No.");
  const subject = reflexion({
    actor,
    model: scriptedModel(() => "Be careful."),
    memory,
    critic: () => false,
    attempts: 1,
  });
  const runtime = await open();
  await runtime.run(subject, "Book the clinic for Ann.", { threadId: "a" });
  await runtime.run(subject, "Book the clinic.", { threadId: "b" });
  await runtime.run(subject, "Book the clinic.", { threadId: "a" });
  expect(actor.requests.map((request) => /Ann|Be careful/.test(asked(request)))).toEqual([true, false, true]);
  expect(asked(actor.requests[2])).toContain("Be careful.");
});
