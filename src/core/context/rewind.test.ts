import { expect, test } from "vitest";
import { call, calls, expectValidPrompt, open, spy, userTexts } from "../../../test/support/helpers.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent } from "../../index.ts";

const FILLER = "Some more words about the trip. ".repeat(60);

test("a rewind takes away later summaries, excerpts and pins, keeps earlier ones, and its record outlasts compaction", async () => {
  const [script, prompts] = [[], []];
  const model = scriptedModel((request) => {
    expectValidPrompt(request.prompt);
    const text = JSON.stringify(request.prompt);
    if (!request.tools) return `Summary of ${["Tromso", "Oslo"].filter((city) => text.includes(city))}.`;
    prompts.push(userTexts(request).join("\n"));
    return script.shift() ?? `Noted. ${FILLER}`;
  });
  const tools = { book: spy(), fare: spy(() => "Oslo costs 90", { effect: "read", pin: true }) };
  const planner = agent({ model, tools, context: { budget: 3500 } });
  const runtime = await open();
  const say = (text) => runtime.run(planner, text, { threadId: "t" });
  async function talkUntilCompacted(city) {
    for (let n = 0; n < 30; n++) {
      await say(`Go on, ${n}.`);
      if (n > 7 && prompts.at(-1).includes(`Summary of ${city}`)) return;
    }
    throw new Error("Nothing was compacted.");
  }

  await say("I live in Tromso.");
  await talkUntilCompacted("Tromso.");
  script.push(calls(call("fare"), call("book", { seat: "4A" })));
  const target = await say("Always fly to Oslo.");
  await talkUntilCompacted("Tromso,Oslo.");
  expect(prompts.at(-1)).toContain("Oslo costs 90");

  await runtime.rewind("t", { before: target.id });
  await say("To Bergen.");
  const first = prompts.at(-1);
  await talkUntilCompacted("Tromso.");
  for (const prompt of [first, prompts.at(-1)]) {
    expect(prompt).toContain("Summary of Tromso.");
    expect(prompt).not.toContain("Oslo");
    expect(prompt).toContain('book {"seat":"4A"}');
  }
  expect(prompts.at(-1)).toMatch(/\[Pinned[^\n]*\n\[A record from the system/);
});

test("a rewind past a call that waits for approval leaves a valid prompt", async () => {
  const model = scriptedModel(["Hello.", calls(call("pay")), "Fine."]);
  const subject = agent({ model, tools: { pay: spy(undefined, { needsApproval: true }) } });
  const runtime = await open();
  const say = (text) => runtime.run(subject, text, { threadId: "t" });
  await say("Hi");
  await runtime.rewind("t", { before: (await say("Pay")).id });
  expect((await say("Never mind")).text).toBe("Fine.");
  expectValidPrompt(model.requests[2].prompt);
  expect(userTexts(model.requests[2])).toEqual(["Hi", "Never mind"]);
});
