import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { byName, eventually, linesOf, openChat } from "../../../test/support/chat.ts";
import { countReads } from "../../../test/support/counting.ts";
import { call, calls, httpError, open, spy, tempDir } from "../../../test/support/helpers.ts";
import { desk, dictated, serve, textOf } from "../../../test/support/server.ts";
import { sharedStore } from "../../../test/support/stores.ts";
import { openStore } from "../../adapters/stores/open.ts";
import { guard, personalData } from "../../features/guards/index.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, tool, workflow } from "../../index.ts";
import { createClient } from "../client/index.ts";

function untilTestEnds() {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  return stop.signal;
}

/** Reads a thread's events into a list, and resolves once it is connected. */
async function follow(client, options = {}) {
  const events = [];
  const ended = (async () => {
    for await (const event of client.threadEvents("t", { signal: untilTestEnds(), ...options })) events.push(event);
  })().catch((error) => error);
  await eventually(() => expect(events[0]?.type).toBe("connected"));
  const marks = () =>
    events.flatMap(({ type, text, status }) => (type === "input" ? text : type === "finish" ? status : []));
  return { events, ended, has: (expected) => eventually(() => expect(marks()).toEqual(expected)) };
}

describe("a thread's events", () => {
  test("begin before the thread does, resume from an id with no gap and no repeat, and end with its deletion", async () => {
    const { client, server } = await serve({ agents: [desk({ needsApproval: true })] });
    const { events, has, ended } = await follow(client);
    await server.runtime.seed("t", [{ role: "user", content: "Old" }]);
    const { requests } = await client.run("desk", "Refund", { threadId: "t", wait: true });
    await has(["Old", "done", "Refund", "paused"]);
    await client.run("desk", "Next", { threadId: "t" });
    // Two older runs go on after this one has ended.
    await client.cancel((await client.run("desk", "Last", { threadId: "t" })).id);
    await has(["Old", "done", "Refund", "paused", "Next", "Last", "cancelled"]);
    await client.decide(requests[0].id, { approve: true });
    await eventually(() => expect(events.filter(({ status }) => status === "done").length).toBe(3));

    // Runs interleave, and a reply's words may come in other pieces.
    const byRun = (list) =>
      [...new Set(events.flatMap(({ runId }) => runId ?? []))].map((runId) => {
        const own = list.filter((event) => event.runId === runId);
        return [textOf(own), own.flatMap(({ type }) => (type === "text-delta" ? [] : type))];
      });
    await Promise.all(
      events.map(async ({ id }, index) => {
        if (index % 3 !== 0) return;
        const rest = await follow(client, { after: id });
        await eventually(() => expect(byRun([...events.slice(0, index + 1), ...rest.events])).toEqual(byRun(events)));
      }),
    );
    await client.deleteThread("t");
    expect([await ended, events.at(-1).type]).toEqual([undefined, "deleted"]);
  });

  test("go on when a failed run is resumed", async () => {
    const { client } = await serve({
      agents: [agent({ name: "desk", model: scriptedModel([httpError(400), "Hello."]) })],
    });
    const { has } = await follow(client);
    const { id } = await client.run("desk", "Hi", { threadId: "t" });
    await has(["Hi", "failed"]);
    await client.resume(id);
    await has(["Hi", "failed", "done"]);
  });

  test("are the owner's alone, and guarded", async () => {
    const clerk = agent({ name: "clerk", model: scriptedModel(() => "ann@example.com") });
    const model = scriptedModel([calls(call("clerk", { task: "Go" })), "Done."]);
    const subject = agent({
      name: "desk",
      model,
      tools: { clerk: clerk.asTool() },
      middleware: [guard({ output: [personalData()] })],
    });
    const { as, send } = await serve({ agents: [subject], authenticate: byName });
    const [ann, bob] = [await follow(as("ann")), await follow(as("bob"))];
    const chat = openChat("");
    void as("ann").followChat(chat, { signal: untilTestEnds() });
    const { id } = await as("ann").run("desk", "Hi", { threadId: "t" });
    await ann.has(["Hi", "done"]);
    await eventually(() => expect(linesOf(chat.messages)[1]).toContain("Done."));
    await bob.ended;
    expect(bob.events.map(({ type }) => type)).toEqual(["connected", "deleted"]);
    expect(JSON.stringify([ann.events, chat.messages])).not.toContain("ann@example.com");
    const get = (path) => send("GET", path, undefined, { authorization: "Bearer bob" });
    const refused = [
      "/v1/threads/t/events",
      "/v1/chat/t/events",
      "/v1/ag-ui/threads/t",
      "/v1/threads/own/events?after=a~b",
    ];
    expect(await Promise.all(refused.map(async (path) => (await get(path)).status))).toEqual([404, 404, 404, 400]);
    expect(await (await get(`/v1/threads/own/events?after=${id}~${id}:0`)).text()).not.toContain("Done.");
  });

  test("cost no more to begin on a long thread than on a short one", async () => {
    const store = await openStore(join(tempDir(), "runs.db"));
    onTestFinished(() => store.close());
    const reads = countReads(store);
    const { client, server } = await serve({ agents: [desk()], store, concurrency: 0 });
    const costs = [];
    for (const count of [10, 100]) {
      for (let n = 0; n < count; n++) await server.runtime.seed("t", [{ role: "user", content: "Old" }]);
      reads();
      for await (const { type } of client.threadEvents("t", { last: 1 })) if (type === "finish") break;
      costs.push(reads());
    }
    expect(costs[1]).toBeLessThan(costs[0] * 1.5);
  });
});

describe("a chat that follows its thread", () => {
  test("gets another process's runs and an approval's outcome, across a restart, and nothing twice", async () => {
    const [store, subject] = [sharedStore(tempDir()), desk({ needsApproval: true })];
    const first = await serve({ agents: [subject], store });
    let { url } = first;
    const chat = openChat(url);
    const client = createClient({ url: "", fetch: (path, init) => fetch(url + path, init) });
    void client.followChat(chat, { signal: untilTestEnds() });
    await chat.sendMessage({ text: "Refund" });
    const ids = chat.messages.map(({ id }) => id);
    await first.server.close();

    const other = await open({ agents: [subject], store });
    const [request] = await other.inbox();
    await other.decide(request.id, { approve: true });
    await other.resume(request.runId);
    ({ url } = await serve({ agents: [subject], store }));
    const paid = ["Refund", "One moment. [tool-refund output-available] It is paid 5."];
    await eventually(() => expect(linesOf(chat.messages)).toEqual(paid));
    await other.run(subject, "More", { threadId: "t" });
    await eventually(() => expect(linesOf(chat.messages)).toEqual([...paid, "More", "Refund + More"]));
    expect([chat.messages.slice(0, 2).map(({ id }) => id), subject.refund.inputs.length]).toEqual([ids, 1]);
  });

  test("has its own reply once, while another tab sees it being written", async () => {
    const model = dictated();
    const { url, client } = await serve({ agents: [agent({ model })] });
    const tabs = [openChat(url), openChat(url)];
    for (const tab of tabs) void client.followChat(tab, { signal: untilTestEnds() });
    const show = (lines) =>
      eventually(() => expect(tabs.map(({ messages }) => linesOf(messages))).toEqual([lines, lines]));
    for (const [n, earlier] of [[], ["Hi", "One two"]].entries()) {
      const sent = tabs[n].sendMessage({ text: "Hi" });
      await eventually(() => model.writers[n].write("One"));
      await show([...earlier, "Hi", "One"]);
      model.writers[n].write(" two");
      model.writers[n].end();
      await sent;
      await eventually(() => expect(tabs[n].messages.every(({ metadata }) => metadata?.runId)).toBe(true));
      await show([...earlier, "Hi", "One two"]);
    }
  });

  test("has questions and their answers once", async () => {
    const ask = (ctx, key) => ctx.ask(key, { question: `${key}?` });
    const flow = workflow({ run: async (_, ctx) => `${await ask(ctx, "Pay")} ${await ask(ctx, "Close")}` });
    const { url, client } = await serve({ agents: [flow] });
    const chat = openChat(url);
    void client.followChat(chat, { signal: untilTestEnds() });
    for (const text of ["Go", "yes", "yes"]) await chat.sendMessage({ text });
    await eventually(() => expect(chat.messages.every(({ metadata }) => metadata?.runId)).toBe(true));
    expect(linesOf(chat.messages)).toEqual(["Go", "Pay?", "yes", "Close?", "yes", "yes yes"]);
  });

  test("runs a call that comes after someone else's approval, in the tab that asked", async () => {
    const model = scriptedModel([calls(call("pay")), calls(call("show")), "Shown."]);
    const tools = { pay: spy(() => "paid", { needsApproval: true }), show: tool({ runsOn: "client" }) };
    const { url, client } = await serve({ agents: [agent({ model, tools })] });
    const ran = [];
    const tabs = [0, 1].map((n) =>
      openChat(url, {
        onToolCall({ toolCall: { toolCallId } }) {
          ran.push(n);
          void tabs[n].addToolOutput({ tool: "show", toolCallId, output: "ok" });
        },
      }),
    );
    for (const tab of tabs) void client.followChat(tab, { signal: untilTestEnds() });
    await tabs[0].sendMessage({ text: "Go" });
    await client.decide((await client.inbox())[0].id, { approve: true });
    const lines = ["Go", "[tool-pay output-available] [tool-show output-available] Shown."];
    await eventually(() => expect(tabs.map(({ messages }) => linesOf(messages))).toEqual([lines, lines]));
    expect(ran).toEqual([0]);
  });
});
