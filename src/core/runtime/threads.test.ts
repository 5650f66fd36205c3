import { generateText } from "ai-v6";
import { describe, expect, test } from "vitest";
import {
  call,
  caller,
  calls,
  delay,
  expectThreadUsable,
  expectValidPrompt,
  forever,
  gate,
  open,
  play,
  settle,
  spy,
  userTexts,
} from "../../../test/support/helpers.ts";
import { emptyStore } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, workflow } from "../../index.ts";
import { requestAt } from "../context/requests.ts";

const outline = (messages) =>
  messages.map(
    ({ role, content }) =>
      `${role}: ${content.map((part) => part.text ?? part.output?.value ?? part.toolName ?? part.mediaType)}`,
  );

test("a thread carries its conversation across runs and agents, and no other thread sees it", async () => {
  const { runtime } = await play([calls(call("look")), "A lamp."], { tools: { look: spy() } }, "What?");
  await runtime.run(workflow({ run: () => "Logged." }), "Log it.", { threadId: "t" });
  expect(outline(await expectThreadUsable(runtime)).join("\n")).toBe(
    "user: What?\nassistant: look\ntool: ok\nassistant: A lamp.\nuser: Log it.\nassistant: Logged.\nuser: Are you there?",
  );
  expect(await expectThreadUsable(runtime, "other")).toHaveLength(1);
});

test("images and files in the input reach the model, by their bytes or their address", async () => {
  const png = Buffer.from("89504e470d0a1a0a0000", "hex");
  const input = [
    "Look:",
    { type: "image", image: png },
    { type: "file", data: new URL("https://example.com/a"), mediaType: "application/pdf" },
  ];
  const { model, runtime, subject } = await play(["ok"], {}, input);
  expect(model.requests[0].prompt[0].content).toEqual([
    { type: "text", text: "Look:" },
    { type: "file", mediaType: "image/png", data: png.toString("base64") },
    { type: "file", mediaType: "application/pdf", data: new URL("https://example.com/a") },
  ]);
  for (const bad of ["", [], 7, [{ type: "image", image: "./cat.png" }], [{ role: "robot", content: "x" }]])
    await expect(runtime.run(subject, bad)).rejects.toMatchObject({ code: "invalid_input" });
});

describe("an app's existing messages", () => {
  const asked = (toolCallId) => ({ type: "tool-call", toolCallId, toolName: "look", input: {} });
  const answered = (value) => ({
    type: "tool-result",
    toolCallId: "c",
    toolName: "look",
    output: { type: "text", value },
  });

  test("seed a thread, with reused ids told apart and an unanswered call closed", async () => {
    const runtime = await open();
    await runtime.seed("t", [
      { role: "system", content: "Old rules." },
      { role: "user", content: "Hi" },
      { role: "assistant", content: [asked("c")] },
      { role: "tool", content: [answered("one")] },
      { role: "assistant", content: [asked("c"), asked("d")] },
      { role: "tool", content: [answered("two")] },
    ]);
    expect(outline(await expectThreadUsable(runtime))).toEqual([
      "user: Hi",
      "assistant: look",
      "tool: one",
      "assistant: look,look",
      expect.stringMatching(/^tool: two,Interrupted/),
      "user: Are you there?",
    ]);
  });

  test("may be those of useChat, and come back in a form that the AI SDK takes", async () => {
    const runtime = await open();
    const looked = { type: "tool-look", toolCallId: "c", input: {}, state: "output-available", output: "one" };
    await runtime.seed("t", [
      { id: "1", role: "user", parts: [{ type: "text", text: "Hi" }] },
      { id: "2", role: "assistant", parts: [{ type: "step-start" }, looked, { type: "text", text: "One." }] },
    ]);
    await runtime.run(caller([call("look")], { tools: { look: spy() } }), "Again", { threadId: "t" });
    const model = scriptedModel(["ok"]);
    await generateText({ model, messages: await runtime.messages("t") });
    expectValidPrompt(model.requests[0].prompt);
    expect(outline(model.requests[0].prompt).join("\n")).toBe(
      "user: Hi\nassistant: look\ntool: one\nassistant: One.\nuser: Again\nassistant: look\ntool: ok\nassistant: ok",
    );
  });
});

test.each(["aborted", "killed"])("when a run is %s between results, each call still gets exactly one", async (how) => {
  const [started, controller] = [gate(), new AbortController()];
  const slow = spy(() => started.release() ?? forever(), { effect: "read" });
  const subject = caller([call("fast"), call("slow"), call("fast")], { tools: { fast: spy(), slow }, concurrency: 1 });
  const { boot } = world();
  const first = await boot();
  const running = first.run(subject, "go", { threadId: "t", signal: controller.signal }).catch(() => {});
  await started;
  await delay(200);
  if (how === "killed") first.kill();
  controller.abort();
  await running;
  const prompt = await expectThreadUsable(await boot({ agents: [subject] }));
  expect(outline(prompt)[2]).toMatch(/^tool: ok,Interrupted, outcome unknown.*,Not started/);
});

describe("a message for a busy thread", () => {
  /** Two processes, the first of which is in the middle of a tool. */
  async function busy() {
    const [started, finish] = [gate(), gate()];
    const slow = spy(() => started.release() ?? finish, { effect: "read" });
    const model = scriptedModel((request) => (request.turn === 1 ? calls(call("slow")) : userTexts(request).join("+")));
    const subject = agent({ model, tools: { slow } });
    const { boot, store } = world();
    const first = (await boot()).run(subject, "A", { threadId: "t", key: "a" });
    await started;
    const other = await boot();
    const send = (input, options) => other.run(subject, input, { threadId: "t", ...options });
    const release = () => setTimeout(finish.release, 100, "ok");
    return { first, send, release, other, store, model };
  }

  test("is queued, and reads the history only once it is its turn", async () => {
    const { first, send, release, model } = await busy();
    release();
    expect([(await send("B")).text, (await first).text]).toEqual(["A+B", "A"]);
    expect(outline(model.requests.at(-1).prompt).slice(-2)).toEqual(["assistant: A", "user: B"]);
  });

  test("steers the run at its next turn, after the results, and once however often it is sent", async () => {
    const { first, send, release, model, other, store } = await busy();
    const runs = await Promise.all([
      first,
      ...[1, 2].map(() => send("B", { ifBusy: "steer", key: "b", onStart: release })),
    ]);
    expect(runs.map(({ id, text }) => [id, text])).toEqual(Array(3).fill([runs[0].id, "A+B"]));
    expect(outline(model.requests[1].prompt).slice(-2)).toEqual(["tool: ok", "user: B"]);
    expect(outline((await requestAt(store, runs[0], "turn/2/model")).messages)).toEqual(
      outline(model.requests[1].prompt),
    );
    await send("B", { ifBusy: "steer", key: "b" });
    expect(await other.runs()).toHaveLength(1);
  });

  test("supersedes the run", async () => {
    const { first, send } = await busy();
    expect((await send("B", { ifBusy: "supersede" })).text).toBe("A+B");
    expect(await first).toMatchObject({ status: "cancelled", stopReason: "superseded" });
  });

  test("is rejected, and nothing of it is stored", async () => {
    const { first, send, release, other } = await busy();
    await expect(send("B", { ifBusy: "reject" })).rejects.toMatchObject({ code: "thread_busy" });
    release();
    expect([(await first).text, (await other.runs()).length]).toEqual(["A", 1]);
  });

  test("with the key of the running one gets that run", async () => {
    const { first, send, release, model } = await busy();
    release();
    expect([await send("A", { key: "a" }), model.requests.length]).toEqual([await first, 2]);
  });
});

test("a message that steers a run as it answers is not lost", async () => {
  let steered;
  const stored = gate();
  const model = scriptedModel(async (request) => {
    steered ??= runtime.run(subject, "B", { threadId: "t", ifBusy: "steer", onStart: stored.release });
    await stored;
    return userTexts(request).join("+");
  });
  const [runtime, subject] = [await open(), agent({ model })];
  expect([(await runtime.run(subject, "A", { threadId: "t" })).text, (await steered).text]).toEqual(["A+B", "A+B"]);
});

test("a message that supersedes a paused run closes its request, and the call does not happen", async () => {
  const pay = spy(undefined, { needsApproval: true });
  const { runtime, subject, run, model } = await play([calls(call("pay")), "ok"], { tools: { pay } });
  await runtime.run(subject, "Never mind.", { threadId: "t", ifBusy: "supersede" });
  expect(model.requests[1].results).toEqual([expect.stringContaining("had no effect")]);
  await expect(settle(runtime, run, { approve: true })).rejects.toMatchObject({ code: "decision_conflict" });
});

test("twenty messages sent at once through four processes are all answered, one at a time", async () => {
  const subject = agent({
    model: scriptedModel(async (request) => (await delay(1)) ?? `re ${userTexts(request).at(-1)}`),
  });
  const { boot } = world();
  const runtimes = await Promise.all([1, 2, 3, 4].map(() => boot()));
  const texts = Array.from({ length: 20 }, (_, n) => String(n));
  const runs = await Promise.all(texts.map((text, n) => runtimes[n % 4].run(subject, text, { threadId: "t" })));
  expect(runs.map(({ text }) => text)).toEqual(texts.map((text) => `re ${text}`));
  expect(outline(await runtimes[0].messages("t")).join("\n")).toMatch(/^(user: (\d+)\nassistant: re \2\n?){20}$/);
});

test("a thread and a key belong to their user", async () => {
  const [runtime, subject] = [await open(), agent({ model: scriptedModel(() => "ok") })];
  const first = await runtime.run(subject, "go", { threadId: "t", userId: "ann", key: "k" });
  await expect(runtime.run(subject, "go", { threadId: "t", userId: "bo" })).rejects.toMatchObject({
    code: "thread_forbidden",
  });
  expect((await runtime.run(subject, "go", { userId: "bo", key: "k" })).id).not.toBe(first.id);
});

test("of two users who start one thread at once, the second is refused", async () => {
  const [runtime, subject] = [await open(), agent({ model: scriptedModel(() => "ok") })];
  const both = await Promise.allSettled(
    ["ann", "bo"].map((userId) => runtime.run(subject, "go", { threadId: "t", userId })),
  );
  expect(both.map(({ value, reason }) => value?.status ?? reason.code)).toEqual(["done", "thread_forbidden"]);
});

test("a key finds its run under an agent's earlier name", async () => {
  const [runtime, model] = [await open(), scriptedModel(["ok"])];
  const first = await runtime.run(agent({ name: "old", model }), "go", { key: "k" });
  expect(await runtime.run(agent({ name: "new", aliases: ["old"], model }), "go", { key: "k" })).toEqual(first);
});

test("a run is never resumed with the code of another that has no name", async () => {
  const runtime = await open();
  const run = await runtime.run(workflow({ run: (_, ctx) => ctx.ask("ok", { question: "?" }) }), undefined);
  await runtime.run(workflow({ run: () => "other" }), undefined);
  expect(await settle(runtime, run, { answer: 1 })).toMatchObject({
    status: "paused",
    error: { message: expect.stringContaining("Give each a name") },
  });
});

test("an error in onStart goes to onError, and the run goes on", async () => {
  const errors = [];
  const runtime = await open({ onError: ({ message }) => errors.push(message) });
  const subject = agent({ model: scriptedModel(() => "Hi.") });
  const fail = () => expect.unreachable("broken");
  for (const onStart of [fail, async () => fail()])
    expect((await runtime.run(subject, "Go.", { onStart })).text).toBe("Hi.");
  expect(errors).toEqual(Array(2).fill(expect.stringContaining("broken")));
});

describe("a thread with no owner", () => {
  const subject = agent({ name: "desk", model: scriptedModel(() => "Hello.") });
  const as = (userId, more = {}) => ({ threadId: "t", userId, ...more });

  test("belongs to the first user who is named on it, even if two come at once", async () => {
    const here = world();
    const [one, other] = [await here.boot(), await here.boot()];
    await one.seed("t", [{ role: "user", content: "I ordered a lamp." }]);
    const results = await Promise.allSettled([
      one.run(subject, "Hi.", as("ann")),
      other.run(subject, "Hi.", as("bob")),
    ]);
    expect(results.map(({ reason }) => reason?.code).sort()).toEqual(["thread_forbidden", undefined]);
    await one.run(subject, "From the app.", as(undefined));
    await expect(one.seed("t", [], { userId: "cy" })).rejects.toMatchObject({ code: "thread_forbidden" });
    expect(await one.runs({ threadId: "t" })).toHaveLength(3);
  });

  test("is not left open to others by a message that would steer", async () => {
    const runtime = await open();
    const waiter = caller([call("pay")], { tools: { pay: spy(undefined, { needsApproval: true }) } });
    await runtime.run(waiter, "Go.", as(undefined));
    await runtime.run(waiter, "My card is 4242.", as("ann", { ifBusy: "steer" }));
    await expect(runtime.run(waiter, "Hi.", as("bob"))).rejects.toMatchObject({ code: "thread_forbidden" });
  });
});

test.each([
  ["an agent", () => caller([]), "Pay 5.", "Pay 50."],
  [
    "a workflow",
    () => workflow({ name: "pay", run: () => "paid" }),
    { amount: 5, to: "ann" },
    { amount: 50, to: "ann" },
  ],
])("a key that format version 1 has stored for %s, with no hash, is a conflict too", async (_, make, first, other) => {
  const store = emptyStore();
  const append = store.append.bind(store);
  store.append = (commit) => append({ ...commit, events: commit.events.map(({ inputHash, ...event }) => event) });
  const [runtime, subject] = [await open({ store }), make()];
  const send = (input) => runtime.run(subject, input, { key: "k" });
  const { id } = await send(first);
  expect((await store.read(id))[0]).not.toHaveProperty("inputHash");
  expect((await send(first)).id).toBe(id);
  await expect(send(other)).rejects.toMatchObject({ code: "key_conflict" });
});

test.each(["queue", "steer"])(
  "a key that is used again with other input is a conflict, with ifBusy: %s",
  async (ifBusy) => {
    const runtime = await open();
    const waiter = caller([call("pay")], { tools: { pay: spy(undefined, { needsApproval: true }) } });
    await runtime.run(waiter, "Go.", { threadId: "t" });
    const send = (text) => runtime.run(waiter, text, { threadId: "t", key: "k", ifBusy });
    expect((await send("Pay 5.")).id).toBe((await send("Pay 5.")).id);
    await expect(send("Pay 50.")).rejects.toMatchObject({ code: "key_conflict" });
  },
);

test("a caller who aborts does not wait for an earlier run that it has begun to execute, and that run goes on", async () => {
  const [entered, slow, stop] = [gate(), gate(), new AbortController()];
  const pay = spy(() => entered.release() ?? slow, { needsApproval: true });
  const waiter = caller([call("pay")], { tools: { pay } });
  const runtime = await open();
  const first = await runtime.run(waiter, "Go.", { threadId: "t" });
  await runtime.decide(first.requests[0].id, { approve: true });
  const second = runtime.run(waiter, "And?", { threadId: "t", signal: stop.signal });
  await entered;
  stop.abort();
  expect((await second).status).toBe("cancelled");
  slow.release("paid");
  expect((await runtime.resume(first.id)).text).toBe("paid");
});

test("a message waits behind a workflow that is paused on a limit", async () => {
  const [charge, ship] = [spy(), spy()];
  const order = workflow({
    tools: { charge, ship },
    limits: { toolCalls: 1 },
    run: (_, ctx) => ctx.call("charge", "charge").then(() => ctx.call("ship", "ship")),
  });
  const runtime = await open();
  const paused = await runtime.run(order, "", { threadId: "t" });
  const message = await runtime.run(agent({ model: scriptedModel(["Hi."]) }), "Any news?", { threadId: "t" });
  expect([message.status, await runtime.inbox()]).toMatchObject(["queued", [{ kind: "limit" }]]);
  expect([(await settle(runtime, paused, { approve: true })).status, ship.inputs.length]).toEqual(["done", 1]);
});
