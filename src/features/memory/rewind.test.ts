import { expect, onTestFinished, test } from "vitest";
import { call, calls, open, tempDir, userTexts } from "../../../test/support/helpers.ts";
import { sharedStore, sqlAt } from "../../../test/support/stores.ts";
import { agent } from "../../index.ts";
import { scriptedModel } from "../testing/index.ts";
import { openMemory } from "./index.ts";

/** A message such as "save_memory city Oslo" makes that call. The rewinds come from a runtime that knows no agent. */
async function setUp({ isApart = false } = {}) {
  const store = sharedStore(tempDir());
  const memory = await openMemory({ store: isApart ? sharedStore(tempDir()) : store });
  onTestFinished(() => memory.close());
  const model = scriptedModel((request) => {
    const [name, key, text] = userTexts(request).at(-1).split(" ");
    return text && request.prompt.at(-1).role === "user" ? calls(call(name, { key, text })) : "Yes.";
  });
  const subject = agent({ model, middleware: [memory.middleware()] });
  const [runtime, other] = [await open({ store }), await open({ store })];
  return {
    memory,
    model,
    runtime,
    sql: await sqlAt(store),
    say: (text, threadId = "t") => runtime.run(subject, text, { userId: "ann", threadId }),
    back: ({ id, threadId }) => other.rewind(threadId, { before: id }),
    texts: async (kind) => (await memory.list({ userId: "ann", kind })).map(({ text }) => text.split("\n")[0]).sort(),
  };
}

test.each([false, true])(
  "dropped episodes and facts go, and a replaced fact comes back (apart: %s)",
  async (isApart) => {
    const { memory, model, say, back, texts } = await setUp({ isApart });
    await say("save_memory city Tromso", "earlier");
    await say("Hello");
    const target = await say("save_memory city Oslo");
    for (const text of ["save_memory city Bodo", "save_memory pet cat"]) await say(text);
    await say("Elsewhere", "u");
    await back(target);
    // A memory in another store hears of the rewind before its agent's next run.
    await say("Again");
    expect(JSON.stringify(model.requests.at(-1).prompt)).not.toMatch(/Oslo|Bodo|\bcat\b|rewound/);
    expect(await texts("semantic")).toEqual(["Tromso"]);
    expect(await texts("episodic")).toEqual([
      "User: Again",
      "User: Elsewhere",
      "User: Hello",
      "User: save_memory city Tromso",
    ]);
    expect(await memory.recall({ userId: "ann", kind: "semantic", query: "Tromso" })).toMatchObject([
      { threadId: "earlier" },
    ]);
    expect((await say("save_memory city Bergen")).status).toBe("done");
  },
);

test("a dropped rule goes though it was approved, and a fact that was changed elsewhere since stays", async () => {
  const { memory, say, back, texts } = await setUp();
  async function propose(text) {
    const run = await say(`propose_rule tone ${text}`);
    const [{ id }] = await memory.list({ userId: "ann", kind: "procedural" });
    await memory.review({ userId: "ann", id, approve: true });
    return run;
  }
  await propose("formal");
  const target = await propose("rude");
  await say("save_memory city Oslo");
  await say("save_memory city Bergen", "u");
  await back(target);
  expect([await texts("procedural"), await texts("semantic")]).toEqual([["formal"], ["Bergen"]]);
});

test("what was distilled from a dropped episode goes", async () => {
  const { memory, say, back, texts } = await setUp();
  await say("Cats!");
  const target = await say("Oslo!");
  const facts = [
    { key: "pet", text: "Likes cats" },
    { key: "city", text: "Lives in Oslo" },
  ];
  await memory.consolidate({ userId: "ann", model: scriptedModel([JSON.stringify({ facts, relations: [] })]) });
  await back(target);
  expect(await texts("semantic")).toEqual(["Likes cats"]);
});

test("the copy of a replaced fact goes when its key is forgotten or its thread is deleted", async () => {
  const { memory, runtime, sql, say, back, texts } = await setUp();
  for (const text of ["save_memory city Tromso", "save_memory pet dog"]) await say(text, text);
  const target = await say("save_memory city Oslo");
  await say("save_memory pet cat");
  expect(await memory.forget({ userId: "ann", key: "city" })).toBe(1);
  await runtime.deleteThread("save_memory pet dog");
  expect(JSON.stringify(await sql("SELECT body FROM memories"))).not.toMatch(/Tromso|dog/);
  await back(target);
  expect(await texts("semantic")).toEqual([]);
});

test("entries that name no run, as in format version 1, are found by their time", async () => {
  const { sql, say, back, texts } = await setUp();
  await say("save_memory pet cat");
  const target = await say("save_memory city Oslo");
  await sql(`UPDATE memories SET body = replace(body, '"madeBy"', '"other"')`);
  await back(target);
  expect(await texts()).toEqual(["User: save_memory pet cat", "cat"]);
});
