import { describe, expect, test } from "vitest";
import { call, calls, open, settle, spy, tempDir, userTexts } from "../../../test/support/helpers.ts";
import { ownStore, sharedStore } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { replay, scriptedModel } from "../../features/testing/index.ts";
import { agent, workflow } from "../../index.ts";

/** Looks an order up, refunds what that gave, and says what it heard. */
const clerk = ({ turn, results }) =>
  [calls(call("look", { id: 12 })), calls(call("refund", { amount: results[0] }))][turn - 1] ??
  (results.join() || "Welcome.");

async function paid({ store = ownStore(), ...safeguards } = {}) {
  const [look, refund] = [spy(() => 40, { effect: "read" }), spy(({ amount }) => `paid ${amount}`, safeguards)];
  const model = scriptedModel(clerk);
  const desk = agent({ name: "desk", model, instructions: "Old.", tools: { look, refund } });
  const runtime = await open({ store, agents: [desk] });
  const first = await runtime.run(desk, "Refund 12", { threadId: "t", key: "k" });
  const run = first.status === "paused" ? await settle(runtime, first, { approve: true }) : first;
  return { runtime, run, desk, model, look, refund };
}

describe("writes", () => {
  test("one that the run made gives its result again, and reads are live", async () => {
    const { runtime, run, look, refund } = await paid({ needsApproval: true });
    const fork = await runtime.fork(run.id);
    expect(fork).toMatchObject({ status: "done", text: "paid 40", forkOf: { runId: run.id, path: "turn/1" } });
    expect([look.inputs.length, refund.inputs.length]).toEqual([2, 1]);
    expect(await runtime.get(run.id)).toEqual(run);
  });

  test("a new one is withheld, and the model is told", async () => {
    const { runtime, run, refund } = await paid();
    expect((await runtime.fork(run.id, { results: { look: 99 } })).text).toMatch(/^It did not run/);
    expect(refund.inputs).toEqual([{ amount: 40 }]);
  });

  test("the ban holds after an approval in another process, and for the thread's next message", async () => {
    const store = sharedStore(tempDir());
    const { runtime, run, desk, refund } = await paid({ store, needsApproval: true });
    const fork = await runtime.fork(run.id, { results: { look: 99 } });
    expect(fork.requests[0].question).toContain("This is a fork");
    const other = await open({ store, agents: [desk] });
    expect((await settle(other, fork, { approve: true })).text).toMatch(/^It did not run/);
    const model = scriptedModel([calls(call("pay")), ({ results }) => results.join()]);
    const pay = spy();
    const next = await other.run(agent({ model, tools: { pay } }), "Pay", { threadId: fork.threadId });
    expect([next.text, pay.inputs, refund.inputs.length]).toEqual([expect.stringMatching(/^It did not run/), [], 1]);
  });

  test("the ban holds in a fork of a fork, and when the original is pruned", async () => {
    const here = world();
    const { run, refund, desk } = await paid({ store: here.store });
    const runtime = await here.boot({ agents: [desk] });
    here.skip(60_000);
    const fork = await runtime.fork(run.id, { turn: 2 });
    expect(await runtime.prune({ olderThan: "30s" })).toBe(1);
    expect((await runtime.fork(fork.id)).text).toBe("paid 40");
    expect(refund.inputs).toHaveLength(1);
  });

  test("liveWrites makes them, but a once key still holds", async () => {
    const plain = await paid();
    await plain.runtime.fork(plain.run.id, { liveWrites: true });
    const keyed = await paid({ once: () => "order-12" });
    await keyed.runtime.fork(keyed.run.id, { liveWrites: true });
    expect([plain.refund.inputs.length, keyed.refund.inputs.length]).toEqual([2, 1]);
  });

  test("a fork takes no once key away from a real run, and deleting it frees none", async () => {
    const { runtime, run, desk, refund } = await paid({ once: ({ amount }) => amount });
    await runtime.fork(run.id, { results: { look: 99 } });
    await runtime.deleteThread((await runtime.fork(run.id, { turn: 3 })).threadId);
    const model = scriptedModel([calls(call("refund", { amount: 40 }), call("refund", { amount: 99 })), "End."]);
    await runtime.run(agent({ name: desk.name, model, tools: { refund } }), "Go");
    expect(refund.inputs).toEqual([{ amount: 40 }, { amount: 99 }]);
  });

  test("nobody is told of an approval that the original's decision settles, and a once repeat is given again", async () => {
    const store = sharedStore(tempDir());
    const { runtime, run, desk } = await paid({ store, needsApproval: true, once: () => 1 });
    const again = await runtime.run(desk, "Refund 12");
    const heard = [];
    const other = await open({ store, agents: [desk], onRequest: (request) => heard.push(request) });
    expect([(await other.fork(run.id)).status, (await other.fork(again.id)).text, heard]).toEqual([
      "done",
      again.text,
      [],
    ]);
  });

  test.each([false, true])(
    "a forked workflow that fails undoes nothing of the original, with liveWrites %s",
    async (liveWrites) => {
      const effects = [];
      const judge = agent({ model: scriptedModel(["yes", "no"]) });
      const flow = workflow({
        async run(_, ctx) {
          await ctx.step("book", () => effects.push("book"), { compensate: () => effects.push("undo") });
          if ((await ctx.run("judge", judge, "Well?")).text === "no") throw new Error("Refused.");
        },
      });
      const runtime = await open();
      const fork = await runtime.fork((await runtime.run(flow, undefined)).id, { liveWrites });
      expect([fork.status, fork.forkOf.path, effects]).toEqual(["failed", "judge/turn/1", ["book"]]);
    },
  );
});

describe("what can be changed", () => {
  test("instructions, from a turn on. Earlier turns are neither taken nor paid for again", async () => {
    const { runtime, run, model, look } = await paid();
    const fork = await runtime.fork(run.id, { turn: 3, instructions: "New." });
    expect(model.requests.slice(3).map(({ prompt }) => [prompt[0].content, prompt.length])).toEqual([["New.", 6]]);
    expect([fork.usage.inputTokens, look.inputs.length]).toEqual([10, 1]);
  });

  test("the model, and the input at the first or a later turn", async () => {
    const { runtime, run } = await paid();
    const model = scriptedModel(() => "Other.");
    expect((await runtime.fork(run.id, { model, input: "Refund 13" })).text).toBe("Other.");
    await runtime.fork(run.id, { model, turn: 2, input: "Wait." });
    expect(model.requests.map(userTexts)).toEqual([["Refund 13"], ["Refund 12", "Wait."]]);
  });

  test("a sub-agent's turn, with its instructions alone", async () => {
    const [inner, outer] = [
      scriptedModel(({ prompt }) => prompt[0].content),
      scriptedModel(({ results }) => results.join() || calls(call("ask", { task: "x" }))),
    ];
    const tools = { ask: agent({ model: inner, instructions: "Old." }).asTool() };
    const runtime = await open();
    const run = await runtime.run(agent({ model: outer, instructions: "Boss.", tools }), "Go");
    expect((await runtime.fork(run.id, { turn: "turn/1/call/0/turn/1", instructions: "New." })).text).toBe("New.");
    expect(outer.requests.map(({ prompt }) => prompt[0].content)).toEqual(["Boss.", "Boss.", "Boss."]);
  });

  test("a fork has the earlier runs of its thread, and can itself be replayed", async () => {
    const store = sharedStore(tempDir());
    const { runtime, desk, model } = await paid({ store });
    const second = await runtime.run(desk, "Thanks", { threadId: "t" });
    const fork = await runtime.fork(second.id, { instructions: "New." });
    expect(userTexts(model.requests.at(-1))).toEqual(["Refund 12", "Thanks"]);
    expect((await replay({ store, runId: fork.id }, desk)).status).toBe("done");
  });

  test.each([
    [{ turn: 9 }, /no turn "turn\/9". Its turns are turn\/1, turn\/2, turn\/3/],
    [{ results: { lookup: 1 } }, /no result of a call "lookup"/],
    [{ turn: 3, results: { look: 1 } }, /turn before turn\/3 has no call "look"/],
    [{ liveWrites: "no" }, /true or false/],
    [{ prompt: "x" }, /prompt/],
  ])("%j is refused, and leaves nothing behind", async (options, message) => {
    const { runtime, run } = await paid();
    await expect(runtime.fork(run.id, options)).rejects.toThrow(message);
    expect(await runtime.runs()).toHaveLength(1);
  });
});
