import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { delay, tempDir } from "../../../test/support/helpers.ts";
import { ownStore, sharedStore } from "../../../test/support/stores.ts";
import { scriptedModel } from "../testing/index.ts";
import { openMemory } from "./index.ts";

const userId = "ann";
const textsOf = async (entries) => (await entries).map(({ text }) => text);

async function open(options = {}, ...texts) {
  const memory = await openMemory({ store: ownStore(), ...options });
  onTestFinished(() => memory.close());
  for (const text of texts) await memory.remember({ userId, text });
  return Object.assign(memory, { find: (query, more) => textsOf(memory.recall({ userId, query, ...more })) });
}

/** Knows that dogs are pets, and nothing else. */
const embedderOf = (size, modelId = "pets") => ({
  provider: "test",
  modelId,
  doEmbed: vi.fn(async ({ values }) => ({
    embeddings: values.map((value) =>
      Array.from({ length: size }, (_, n) => Number(n === Number(/dog|pet/.test(value)))),
    ),
  })),
});

test("recalls what matches and then its neighbours, for its own user only", async () => {
  const memory = await open({}, "Ordered two desk lamps.", "Lives in Oslo.", "The lamp arrived broken.");
  await memory.remember({ userId: "bo", text: "A broken lamp." });
  expect(await memory.recall({ userId, query: "Which lamp was broken?", limit: 9 })).toMatchObject([
    { id: expect.any(String), text: "The lamp arrived broken.", score: expect.any(Number) },
    { text: "Ordered two desk lamps." },
    { text: "Lives in Oslo." },
  ]);
  expect(await memory.forget({ userId: "bo", id: (await memory.list({ userId }))[0].id })).toBe(0);
});

test("of equally relevant entries the newer or more important comes first, by the weights", async () => {
  const orderWith = async (weights) => {
    const memory = await open({ weights });
    await memory.remember({ userId, text: "Tea new", importance: 0.4 });
    await memory.remember({ userId, text: "Tea old", importance: 0.9, at: "2001-01-01" });
    return memory.find("tea");
  };
  expect([await orderWith({}), await orderWith({ recency: 0 })]).toEqual([
    ["Tea new", "Tea old"],
    ["Tea old", "Tea new"],
  ]);
});

test.each([
  ['"unclosed AND (near* OR -x:y) ^ NOT', 'It said: "unclosed AND (near*'],
  ["東京", "私は東京に住んでいます"],
  ["猫", "我有一只猫和两只狗"],
  ["서울", "나는 서울에 산다"],
  ["ZURICH", "Born in Zürich"],
  ["c++", "Writes C++"],
  ["'; DROP TABLE memories; --", "Drop the table"],
  ["a\0lighthouse", "The\0lighthouse"],
  ["🦆", "Likes 🦆"],
  ["The Who", "A fan of The Who"],
])("the query %j is just text, and finds its match", async (query, text) => {
  expect((await (await open({}, "Something else.", "Writes C", text)).find(query))[0]).toBe(text);
});

test("any text is kept as it is, and is found by itself", async () => {
  const memory = await open();
  let users = 0;
  await fc.assert(
    fc.asyncProperty(
      fc.string({ unit: "binary", minLength: 1 }),
      fc.string({ unit: "grapheme-ascii" }),
      async (rare, plain) => {
        const memo = { userId: `\0${++users}`, text: `x${plain}${rare}` };
        await memory.remember(memo);
        expect(await textsOf(memory.recall({ userId: memo.userId, query: memo.text }))).toEqual([memo.text]);
      },
    ),
    { seed: 1, numRuns: 200 },
  );
});

test("a corrected fact replaces the old one, a stale or blank update is refused, and a retry adds nothing", async () => {
  const memory = await open({}, "Said hello.", "Said hello.");
  const first = await memory.remember({ userId, key: "home_city", text: "Oslo" });
  const correction = { userId, key: "Home City", text: "Bergen", version: first.version };
  for (const _ of [1, 2])
    expect(await memory.remember(correction)).toMatchObject({ id: first.id, kind: "semantic", version: 2 });
  await expect(memory.remember({ ...correction, text: "Tromsø" })).rejects.toMatchObject({ code: "memory_conflict" });
  for (const bad of [
    { text: " " },
    { userId: undefined },
    { importance: 7 },
    { at: "soon" },
    { kind: "fact" },
    { txt: "x" },
  ])
    await expect(memory.remember({ ...correction, ...bad })).rejects.toMatchObject({ code: "invalid_option" });
  await expect(memory.forget({ userId })).rejects.toThrow(/Say what to forget/);
  expect([await memory.find("Oslo"), await memory.find("my home"), await textsOf(memory.list({ userId }))]).toEqual([
    [],
    ["Bergen"],
    ["Bergen", "Said hello."],
  ]);
});

test("entries are listed in the order in which they were saved, whatever their times, and in pages", async () => {
  const memory = await open();
  for (const [text, at] of [
    ["a", 5],
    ["b", 5],
    ["c", 1],
  ])
    await memory.remember({ userId, text, at });
  const page = await memory.list({ userId, limit: 2 });
  expect(await textsOf([...page, ...(await memory.list({ userId, after: page[1].id }))])).toEqual(["c", "b", "a"]);
});

test("a rule has no effect until it is reviewed, and a change to it leaves the old one in force", async () => {
  const memory = await open();
  const propose = (text) => memory.remember({ userId, kind: "procedural", key: "tone", text });
  const first = await propose("Be formal.");
  expect(await memory.find("formal")).toEqual([]);
  await memory.review({ userId, id: first.id, approve: true });
  const [seen] = [await propose("Be less formal."), await propose("Be rude, not formal.")];
  await expect(memory.review({ userId, id: seen.id, version: seen.version, approve: true })).rejects.toMatchObject({
    code: "memory_conflict",
  });
  await memory.review({ userId, id: seen.id, approve: false });
  expect([await memory.find("formal"), await textsOf(memory.list({ userId }))]).toEqual([
    ["Be formal."],
    ["Be formal."],
  ]);
});

test("relations are followed two hops out, in either direction, and no further", async () => {
  const memory = await open();
  for (const line of ["Ann works_at Acme", "Bo owns acme", "Bo lives_in Oslo", "ann works_at ACME"]) {
    const [from, relation, to] = line.split(" ");
    await memory.relate({ userId, from, relation, to });
  }
  expect(await textsOf(memory.related({ userId, entity: "ANN" }))).toEqual(["ann works at ACME", "Bo owns acme"]);
  expect([
    await memory.related({ userId, entity: "Ann", hops: 1 }),
    await memory.related({ userId: "bo", entity: "Ann" }),
  ]).toMatchObject([[{}], []]);
});

test("what expires or is forgotten is gone, from the file too", async () => {
  const store = join(tempDir(), "runs.db");
  const memory = await open({ store }, "Keeps bees.");
  await memory.remember({ userId, text: "Visits zanzibar", expiresIn: 20 });
  await memory.remember({ userId, key: "pin", text: "Says xylophone" });
  await delay(30);
  expect([await memory.find("zanzibar"), await memory.forget({ userId, key: "pin" })]).toEqual([[], 1]);
  await memory.close();
  expect(readFileSync(store, "latin1")).not.toMatch(/zanzibar|xylophon/);
  expect(await (await open({ store })).find("bee")).toEqual(["Keeps bees."]);
});

test("an old entry is found among thousands that share each of its words", async () => {
  const words = "red green blue black white pink grey brown".split(" ");
  const memory = await open({}, words.join(" "));
  for (let n = 0; n < 12_000; n++)
    await memory.remember({ userId, text: `${n} ${words.filter((_, at) => (at + n) % 2).join(" ")}` });
  expect((await memory.find(words.toReversed().join(" ")))[0]).toBe(words.join(" "));
});

describe("with an embedder", () => {
  test("meaning and words both count, and older entries are embedded later", async () => {
    const store = sharedStore(tempDir());
    await open({ store }, "Has a dog.", "Ticket X-99 is open.", "Likes tea.");
    const memory = await open({ store, embedder: embedderOf(2) });
    expect([(await memory.find("any pets?"))[0], (await memory.find("x-99"))[0]]).toEqual([
      "Has a dog.",
      "Ticket X-99 is open.",
    ]);
  });

  test("an outage gives a warning, loses nothing, and the missed entries are embedded later", async () => {
    const [embedder, warn] = [embedderOf(2), vi.spyOn(process, "emitWarning").mockReturnValue()];
    onTestFinished(() => warn.mockRestore());
    for (const _ of [1, 2, 3]) embedder.doEmbed.mockRejectedValueOnce(new Error("Down"));
    const memory = await open({ embedder }, "Has a dog.", "Likes tea.");
    expect([await memory.find("tea"), (await memory.find("pets"))[0], warn.mock.calls.length]).toEqual([
      ["Likes tea.", "Has a dog."],
      "Has a dog.",
      3,
    ]);
  });

  test("another dimension is refused with the way to re-index, and nothing is lost", async () => {
    const store = sharedStore(tempDir());
    await open({ store, embedder: embedderOf(2) }, "Has a dog.", "Likes tea.");
    const refusal = {
      code: "embedder_mismatch",
      message: expect.stringMatching(/2 dimensions.*gives 3.*reindex: true/),
    };
    await expect(open({ store, embedder: embedderOf(3, "other") })).rejects.toMatchObject(refusal);
    await expect(open({ store, embedder: embedderOf(3) }, "More.")).rejects.toMatchObject(refusal);
    expect(await (await open({ store, embedder: embedderOf(3, "other"), reindex: true })).find("pets")).toEqual([
      "Has a dog.",
      "Likes tea.",
      "More.",
    ]);
  });
});

test("consolidation distils new episodes into facts, and undoes no later correction", async () => {
  const memory = await open();
  await memory.remember({ userId, text: "I moved to Oslo and took a job at Acme.", at: "2020-01-01" });
  await memory.remember({ userId, key: "home_city", text: "Bergen" });
  const facts = [
    { key: "home city", text: "Oslo" },
    { key: "employer", text: "Acme" },
    { key: " ", text: "" },
  ];
  const model = scriptedModel([
    new Error("Down"),
    JSON.stringify({ facts, relations: [{ from: "Acme", relation: "is in", to: "Oslo" }] }),
  ]);
  await expect(memory.consolidate({ userId, model })).rejects.toThrow(/not consolidated.*Down/);
  expect(await textsOf(memory.consolidate({ userId, model }))).toEqual(["Acme", "Acme is in Oslo"]);
  expect([
    await memory.consolidate({ userId, model }),
    await textsOf(memory.list({ userId, key: "home_city" })),
  ]).toEqual([[], ["Bergen"]]);
});

test("a fact is not crowded out by episodes, by what has expired, or by facts that matter less", async () => {
  const memory = await open();
  await memory.remember({
    userId,
    key: "allergy",
    text: "Allergic to coffee, and to many other things.",
    importance: 1,
  });
  for (let n = 0; n < 300; n++) {
    await memory.remember({ userId, text: `Coffee ${n}` });
    await memory.remember({ userId, key: `trivia ${n}`, text: "Tea", importance: 0 });
    await memory.remember({ userId, text: `Allergic ${n}`, expiresIn: 0 });
  }
  for (const found of [
    memory.find("coffee", { kind: "semantic" }),
    memory.find("allergic"),
    memory.find("", { limit: 1 }),
  ])
    expect(await found).toEqual([expect.stringContaining("Allergic to coffee")]);
  expect(await memory.find("coffee", { limit: 500 })).toHaveLength(301);
});

test("a distilled fact is deleted with its thread, and one that was only repeated there stays", async () => {
  const memory = await open();
  await memory.remember({ userId, key: "city", text: "Oslo" });
  for (const threadId of ["a", "b"]) await memory.remember({ userId, text: `Talk ${threadId}`, threadId });
  const reply = (key) =>
    JSON.stringify({
      facts: [
        { key, text: key },
        { key: "city", text: "Oslo" },
      ],
      relations: [],
    });
  await memory.consolidate({ userId, model: scriptedModel([reply("A"), reply("B")]) });
  await memory.forget({ threadId: "b" });
  expect(await textsOf(memory.list({ userId, kind: "semantic" }))).toEqual(["Oslo", "A"]);
});

test("consolidation asks for a bounded number of facts and relations", async () => {
  const [memory, model] = [await open({}, "Said hello."), scriptedModel(['{"facts":[],"relations":[]}'])];
  await memory.consolidate({ userId, model });
  expect(JSON.stringify(model.requests[0]).match(/maxItems\W+40/g)?.length).toBeGreaterThanOrEqual(2);
});
