import { HttpAgent } from "@ag-ui/client";
import { lastAssistantMessageIsCompleteWithToolCalls, validateUIMessages } from "ai";
import { describe, expect, test } from "vitest";
import { byName, eventually, followedChat, linesOf, openChat } from "../../../../test/support/chat.ts";
import { desk } from "../../../../test/support/desk.ts";
import { collect, gate, open, spy, tempDir } from "../../../../test/support/helpers.ts";
import { serve } from "../../../../test/support/server.ts";
import { sharedStore } from "../../../../test/support/stores.ts";
import { guard, personalData } from "../../../features/guards/index.ts";
import { scriptedModel } from "../../../features/testing/index.ts";
import { askUser } from "../../../features/toolkits/index.ts";
import { agent, tool, workflow } from "../../../index.ts";
import { hasUnsentApproval } from "../../client/index.ts";

const sendAutomaticallyWhen = (chat) => lastAssistantMessageIsCompleteWithToolCalls(chat) || hasUnsentApproval(chat);
const approvalIn = (chat) => chat.messages.flatMap(({ parts }) => parts).find(({ approval }) => approval).approval.id;
const shows = (chat, lines) =>
  eventually(() => expect([chat.status, linesOf(chat.messages)]).toEqual(["ready", lines]));
const receipt = (name, state) => expect.stringMatching(new RegExp(`^\\[tool-${name} ${state}\\] "[^"]*background`));
const bank = (options = {}) =>
  workflow({
    name: "bank",
    inputSchema: { type: "object" },
    run: (_, ctx) => ctx.waitForSignal("paid", { name: "bank" }),
  }).asTool(options);

describe("a message while a call waits", () => {
  test("is answered, and an approval from the chat then gives one report", async () => {
    const refund = spy(() => "paid", { needsApproval: true });
    const { url, client, errors } = await serve({ agents: [desk({ refund })] });
    const chat = followedChat(url, { sendAutomaticallyWhen });
    await chat.sendMessage({ text: "do refund" });
    await chat.sendMessage({ text: "Any news?" });
    const start = ["do refund", "[tool-refund approval-requested]", "Any news?", expect.any(String)];
    await shows(chat, start);
    expect(await client.runs({ status: "paused" })).toMatchObject([{ title: "do refund", status: "paused" }]);

    await chat.addToolApprovalResponse({ id: approvalIn(chat), approved: true });
    const end = [...start.with(1, "[tool-refund output-available]"), expect.stringMatching(/paid$/)];
    await eventually(async () => expect(await client.runs({ status: "done" })).toHaveLength(3));
    await shows(chat, end);
    const history = await client.chatHistory("t");
    expect([linesOf(history), history.at(-1).metadata.source]).toEqual([end, "report"]);
    await validateUIMessages({ messages: history });
    expect([refund.inputs.length, errors]).toEqual([1, []]);
  });

  test("an approved call that goes on to wait ends the reply normally, and the approval is sent once", async () => {
    const { url, client } = await serve({ agents: [desk({ refund: bank({ needsApproval: true }) })] });
    let replies = 0;
    const chat = openChat(url, { onFinish: () => replies++ });
    await chat.sendMessage({ text: "do refund" });
    await chat.addToolApprovalResponse({ id: approvalIn(chat), approved: true });
    await shows(chat, ["do refund", "[tool-refund input-available]"]);
    expect([replies, (await client.runs())[0].status]).toEqual([2, "paused"]);
  });

  test("AG-UI gets no interrupt for an approval that is somebody else's", async () => {
    const agents = [desk({ refund: spy(undefined, { needsApproval: true }) })];
    const { url } = await serve({ agents, authenticate: () => ({ userId: "ann" }) });
    const ui = new HttpAgent({ url: `${url}/v1/ag-ui/desk`, threadId: "t" });
    for (const content of ["do refund", "Any news?"]) {
      ui.addMessage({ id: content, role: "user", content });
      await ui.runAgent();
    }
    expect(ui.messages.at(-1)).toMatchObject({ role: "assistant", content: expect.any(String) });
  });

  test("an OpenAI client is told what a run waits for, and goes on", async () => {
    const { send } = await serve({ agents: [desk({ refund: bank() })] });
    const say = async (content) => {
      const body = { model: "desk", messages: [{ role: "user", content }] };
      return (await send("POST", "/v1/chat/completions", body, { "x-thread-id": "t" })).json();
    };
    expect((await say("do refund")).choices[0].message.content).toMatch(/another system/);
    expect((await say("Any news?")).run.status).toBe("done");
  });

  test("is answered once the reply ahead of it, which was still working, only waits", async () => {
    const looked = gate();
    const tools = { look: spy(() => looked), refund: spy(undefined, { needsApproval: true }) };
    const { url, client } = await serve({ agents: [desk(tools)] });
    await client.run("desk", "do look; do refund", { threadId: "t" });
    await eventually(() => expect(tools.look.inputs).toHaveLength(1));
    const chat = openChat(url);
    const sent = chat.sendMessage({ text: "Any news?" });
    await eventually(async () => expect(await client.runs({ status: "queued" })).toHaveLength(1));
    looked.release("seen");
    await sent;
    expect([chat.status, (await client.runs()).map(({ status }) => status)]).toEqual(["ready", ["done", "paused"]]);
  });

  test("supersedes a run that is paused on its own limit", async () => {
    const { url, client } = await serve({ agents: [desk({ look: spy() }, { limits: { turns: 1 } })] });
    const chat = openChat(url);
    for (const text of ["do look", "Hi"]) await chat.sendMessage({ text });
    expect([chat.status, (await client.runs()).map(({ status }) => status)]).toEqual(["ready", ["done", "cancelled"]]);
  });

  test("queues behind a workflow", async () => {
    const flow = workflow({ name: "desk", run: (_, ctx) => ctx.waitForSignal("paid", { name: "bank" }) });
    const { client } = await serve({ agents: [flow] });
    const start = () => client.run("desk", "Go", { threadId: "t", ifBusy: "background", wait: true });
    expect([(await start()).status, (await start()).status]).toEqual(["paused", "queued"]);
  });

  test("answers the question of a run in the background, unless something else has been asked since", async () => {
    const ask = { ...askUser, background: true };
    const { url, client } = await serve({ agents: [desk({ ask, refund: spy(undefined, { needsApproval: true }) })] });
    const chat = followedChat(url);
    await chat.sendMessage({ text: 'do ask {"question":"Which order?"}' });
    await eventually(() => expect(linesOf(chat.messages).join()).toMatch(/ Which order\?$/));
    await chat.sendMessage({ text: "A-17" });
    await eventually(() => expect(linesOf(chat.messages).slice(2)).toEqual(["A-17", expect.stringMatching(/A-17$/)]));

    await chat.sendMessage({ text: 'do ask {"question":"Which colour?"}' });
    await eventually(async () => expect(await client.inbox()).toHaveLength(1));
    await client.run("desk", "do refund", { threadId: "t", wait: true });
    await chat.sendMessage({ text: "Thanks" });
    expect((await client.inbox()).map(({ kind }) => kind)).toEqual(["question", "approval"]);
  });

  test.each([{ needsApproval: true }, { needsApproval: true, background: true }])(
    "ends a call on the client, and keeps the call beside it: %o",
    async (options) => {
      const tools = { locate: tool({ runsOn: "client", effect: "read" }), refund: spy(undefined, options) };
      const { url, client } = await serve({ agents: [desk(tools)] });
      const chat = openChat(url);
      await chat.sendMessage({ text: "do locate; do refund" });
      await chat.sendMessage({ text: "Never mind where I am." });
      const [second, first] = await client.runs();
      expect([chat.status, second.status]).toEqual(["ready", "done"]);
      expect(await client.get(first.id)).toMatchObject({
        background: [{ tool: "refund" }],
        requests: [{ kind: "approval" }],
      });
    },
  );
});

describe("a background tool", () => {
  /** Each call reports twice, and then waits for the test. */
  function rendering(options = {}) {
    const done = gate();
    const render = spy(
      async ({ name }, { progress }) => {
        for (let step = 0; step <= 1000; step++) progress({ message: name, done: step, total: 2000 });
        await done;
        return "rendered";
      },
      { background: true, effect: "read" },
    );
    return { done, agents: [desk({ render }, options)] };
  }
  const progressIn = (chat) =>
    chat.messages.flatMap(({ parts }) => parts.flatMap(({ type, data }) => (type === "data-progress" ? data : [])));

  test("ends its reply at once, shows late followers its guarded progress, and is then final", async () => {
    const { done, agents } = rendering({ middleware: [guard({ output: [personalData()] })] });
    const { url, as } = await serve({ agents, authenticate: byName });
    const first = openChat(url, { token: "ann" });
    await first.sendMessage({ text: 'do render {"name":"a"}; do render {"name":"bob@example.com"}' });
    expect(first.status).toBe("ready");
    const chat = followedChat(url, { token: "ann" });
    await eventually(() => expect(progressIn(chat).map(({ done }) => done)).toEqual([1000, 1000]));
    expect(JSON.stringify(progressIn(chat))).not.toContain("bob@");
    expect(linesOf(chat.messages)[1]).toMatch(/^(\[tool-render input-available\] ){2}/);
    expect(await as("ann").stopChat("t")).toEqual({ stopped: false });

    const [{ id }] = await as("ann").runs();
    const reports = [];
    for await (const event of as("ann").events(id))
      if (event.type === "tool-progress" && reports.push(event) === 2) done.release();
    expect(reports.map(({ done }) => done)).toEqual([1000, 1000]);
    await eventually(() => expect(linesOf(chat.messages).at(-1)).toMatch(/rendered$/));
    expect(linesOf(chat.messages)[1]).toMatch(/^(\[tool-render output-available\] ){2}[^[]*$/);
  });

  test("AG-UI gets its progress as a custom event", async () => {
    const done = gate();
    const look = spy((_, { progress }) => {
      progress({ done: 1 });
      return done;
    });
    const { url } = await serve({ agents: [desk({ look })] });
    const ui = new HttpAgent({ url: `${url}/v1/ag-ui/desk`, threadId: "t" });
    ui.addMessage({ id: "1", role: "user", content: "do look" });
    await ui.runAgent({}, { onCustomEvent: ({ event }) => done.release(`${event.name} ${event.value.done}`) });
    expect(ui.messages.at(-1).content).toBe('"tool-progress 1"');
  });

  test("counts against the capacity, and a closing server waits for it", async () => {
    const { done, agents } = rendering();
    const store = sharedStore(tempDir());
    const { server, client } = await serve({ agents, store, capacity: { runs: 1 }, drain: "20s" });
    const run = await client.run("desk", "do render", { wait: true });
    expect(run).toMatchObject({ status: "paused", background: [{ tool: "render" }] });
    await expect(client.run("desk", "Hello")).rejects.toMatchObject({ code: "too_many_runs" });
    const closed = server.close();
    await eventually(async () => expect((await server.request("/healthz")).status).toBe(503));
    done.release();
    await closed;
    const later = await open({ store });
    expect((await later.get(run.id)).background ?? []).toEqual([]);
  });

  test("its approval can be given from an earlier step", async () => {
    const refund = spy(() => "paid", { needsApproval: true, background: true });
    const { url } = await serve({ agents: [desk({ refund })] });
    const chat = followedChat(url, { sendAutomaticallyWhen });
    await chat.sendMessage({ text: "do refund" });
    await shows(chat, ["do refund", receipt("refund", "approval-requested")]);
    await chat.addToolApprovalResponse({ id: approvalIn(chat), approved: true });
    await shows(chat, ["do refund", receipt("refund", "output-available"), expect.stringMatching(/paid$/)]);
  });

  test("gives an end user neither an error's text nor a sub-agent's unguarded words", async () => {
    const done = gate();
    const helper = agent({ name: "helper", model: scriptedModel(() => done.then(() => "Ask bob@example.com")) });
    const fail = spy(() => done.then(() => Promise.reject(new Error("db password"))), { background: true });
    const calls = [
      { toolName: "fail", input: {} },
      { toolName: "helper", input: { task: "Who?" } },
    ];
    const subject = agent({
      name: "desk",
      model: scriptedModel(({ prompt }) =>
        prompt.some(({ role }) => role === "tool") ? "Noted." : { toolCalls: calls },
      ),
      tools: { fail, helper: helper.asTool({ background: true }) },
      middleware: [guard({ output: [personalData()] })],
    });
    const { as } = await serve({ agents: [subject], authenticate: byName });
    const ann = as("ann");
    const { id } = await ann.run("desk", "Go", { threadId: "t", wait: true });
    done.release();
    await eventually(async () => expect((await ann.get(id)).status).toBe("done"));
    const thread = await ann.thread("t");
    const runs = thread.runs.flatMap(({ id }) => [ann.get(id), collect(ann.events(id))]);
    const all = JSON.stringify([thread, await ann.chatHistory("t"), await Promise.all(runs)]);
    expect(all).not.toMatch(/password|bob@/);
    expect(JSON.stringify(await as("boss").thread("t"))).toMatch(/password.*bob@|bob@.*password/);
  });
});

test("a scheduled run is a reply without a user's message, and makes a waiting run give way", async () => {
  const { url, client } = await serve({ agents: [desk({ refund: bank() })] });
  const chat = followedChat(url);
  await chat.sendMessage({ text: "do refund" });
  await client.schedule("desk", "Greet the user.", { threadId: "t", at: Date.now() + 50, ifBusy: "background" });
  await shows(chat, ["do refund", "[tool-refund input-available]", expect.any(String)]);
  expect(chat.lastMessage).toMatchObject({ role: "assistant", metadata: { source: "schedule" } });
});

test("dropped runs leave the history and every chat that follows", async () => {
  const { url, client } = await serve({ agents: [desk({})] });
  const [chat, other] = [followedChat(url), followedChat(url)];
  for (const text of ["One", "Two"]) await chat.sendMessage({ text });
  await shows(other, ["One", "Hello.", "Two", "Hello."]);
  await chat.sendMessage({ text: "Three", messageId: chat.messages[2].id });
  await shows(other, ["One", "Hello.", "Three", "Hello."]);
  await chat.regenerate();
  const history = await client.chatHistory("t");
  expect(linesOf(history)).toEqual(["One", "Hello.", "Three", "Hello."]);
  const runIds = ({ metadata }) => metadata.runId;
  for (const each of [chat, other, followedChat(url)])
    await eventually(() => expect(each.messages.map(runIds)).toEqual(history.map(runIds)));
});
