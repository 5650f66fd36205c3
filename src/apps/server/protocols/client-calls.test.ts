import { HttpAgent } from "@ag-ui/client";
import { validateUIMessages } from "ai";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { byName, eventually, linesOf, openChat } from "../../../../test/support/chat.ts";
import { desk } from "../../../../test/support/desk.ts";
import { call, caller, calls, expectValidPrompt, gate, open, settle, spy } from "../../../../test/support/helpers.ts";
import { serve } from "../../../../test/support/server.ts";
import { guard, secrets, taintRule } from "../../../features/guards/index.ts";
import { scriptedModel } from "../../../features/testing/index.ts";
import { reminders } from "../../../features/toolkits/index.ts";
import { agent, tool } from "../../../index.ts";

const locate = (options = {}) =>
  tool({ runsOn: "client", outputSchema: z.object({ city: z.string() }).transform(({ city }) => city), ...options });
const finder = (options = {}, more = {}) => caller([call("locate")], { tools: { locate: locate(options) }, ...more });
const OSLO = { output: { city: "Oslo" } };

/** A chat of Ann's that answers each call with `result`, unless that is left out. */
function chatOf(url, result = undefined, messages = []) {
  const seen = [];
  const onToolCall = ({ toolCall: { toolCallId, toolName } }) => {
    seen.push(toolName);
    if (result) void chat.addToolOutput({ tool: toolName, toolCallId, ...result });
  };
  const chat = openChat(url, { token: "ann", onToolCall, messages });
  const says = (text) =>
    eventually(() => expect([chat.status, chat.lastMessage.parts.at(-1).text]).toEqual(["ready", text]));
  const approve = (approved = true) =>
    chat.addToolApprovalResponse({ id: chat.lastMessage.parts.find(({ approval }) => approval).approval.id, approved });
  return { chat, seen, says, approve };
}
const served = (subject, options = {}) => serve({ agents: [subject], authenticate: byName, ...options });

describe("a tool on the client", () => {
  test.each([{ execute: () => 1 }, { once: () => 1 }, { runsOn: "browser" }, { effect: "read", retries: 2 }])(
    "cannot have %o",
    (options) => {
      expect(() => finder(options)).toThrow(/Tool "locate"/);
    },
  );

  test("taints the thread, and is itself held to the policy", async () => {
    const [runtime, pay] = [await open(), spy()];
    const model = scriptedModel([calls(call("locate")), calls(call("pay"), call("locate"))]);
    const first = await runtime.run(
      agent({ model, tools: { locate: locate(), pay }, middleware: [taintRule()] }),
      "Go",
    );
    const next = await settle(runtime, first, { answer: OSLO.output });
    expect([first, next].map(({ requests }) => requests.map(({ kind }) => kind))).toEqual([
      ["client_tool"],
      ["approval", "approval"],
    ]);
  });

  test.each([
    ["a policy", {}, { policy: { readOnly: true } }],
    ["a rate limit", { rateLimit: { calls: 0 } }, {}],
    ["a guard", {}, { middleware: [guard({ calls: [() => ({ block: "No." })], output: [secrets()] })] }],
  ])("is not sent when %s refuses it", async (_, options, more) => {
    const inputSchema = z.object({ why: z.string().default("weather") });
    const { chat, seen } = chatOf((await served(finder({ inputSchema, ...options }, more))).url, OSLO);
    await chat.sendMessage({ text: "Go" });
    expect([seen, chat.error, linesOf(chat.messages)[1]]).toEqual([
      [],
      undefined,
      expect.stringMatching(/output-(error|denied)/),
    ]);
  });

  test("is for the run's user alone, and in no approver's inbox or hook", async () => {
    const told = [];
    const { url, as, server } = await served(finder(), { onRequest: (request) => told.push(request) });
    await chatOf(url).chat.sendMessage({ text: "Go" });
    const [request] = await as("ann").inbox();
    for (const name of ["bob", "boss"])
      await expect(as(name).decide(request.id, { answer: OSLO.output })).rejects.toMatchObject({ status: 404 });
    await expect(as("ann").decide(request.id, { approve: true })).rejects.toMatchObject({ status: 400 });
    expect([request.kind, await as("boss").inbox(), await server.runtime.inbox(), told]).toEqual([
      "client_tool",
      [],
      [],
      [],
    ]);
  });
});

describe("with useChat", () => {
  test.each([
    ["an output", OSLO, /^Oslo$/],
    ["an error", { state: "output-error", errorText: "No GPS." }, /failed in the user's app: No GPS/],
    ["an output that does not fit", { output: { city: 5 } }, /does not fit/],
    ["too large an output", { output: { city: "x".repeat(300_000) } }, /may have at most 262144 bytes/],
    [
      "a file's address",
      { output: { type: "file", url: "https://files.invalid/a", mediaType: "image/png" } },
      /base64/,
    ],
  ])("the model gets %s, once", async (_, result, said) => {
    const subject = finder();
    const { url, send, server } = await served(subject);
    const { chat, seen, says } = chatOf(url, result);
    await chat.sendMessage({ text: "Go" });
    await says(expect.stringMatching(said));
    const { toolCallId } = chat.lastMessage.parts.find((part) => part.toolCallId);
    const message = {
      role: "assistant",
      parts: [{ type: "tool-locate", toolCallId, state: "output-available", ...OSLO }],
    };
    expect(
      await (await send("POST", "/v1/chat", { id: "t", message }, { authorization: "Bearer ann" })).text(),
    ).toContain('"finish"');
    expect([seen, chat.messages.length, subject.requests.length, (await server.runtime.runs()).length]).toEqual([
      ["locate"],
      2,
      2,
      1,
    ]);
  });

  test("a sub-agent's call is found again after a reload", async () => {
    const { url, as } = await served(
      caller([call("scout", { task: "Go" })], { name: "lead", tools: { scout: finder().asTool() } }),
    );
    await chatOf(url).chat.sendMessage({ text: "Go" });
    const history = await validateUIMessages({ messages: await as("ann").chatHistory("t") });
    const { chat, seen, says } = chatOf(url, OSLO, history);
    await chat.resumeStream();
    await says("Oslo");
    expect([seen, linesOf(chat.messages)]).toEqual([
      ["locate"],
      ["Go", "[tool-scout output-available] [tool-locate output-available] Oslo"],
    ]);
  });

  test.each([
    [true, ["locate"], "Oslo"],
    [false, [], expect.stringContaining("denied")],
  ])("its own approval comes first: %s", async (approved, called, said) => {
    const { chat, seen, says, approve } = chatOf((await served(finder({ needsApproval: true }))).url, OSLO);
    await chat.sendMessage({ text: "Go" });
    expect(seen).toEqual([]);
    await approve(approved);
    await says(said);
    expect(seen).toEqual(called);
  });

  test("it runs once beside an approval", async () => {
    const pay = spy(() => "paid", { needsApproval: true });
    const { chat, seen, says, approve } = chatOf(
      (await served(caller([call("locate"), call("pay")], { tools: { locate: locate(), pay } }))).url,
      OSLO,
    );
    await chat.sendMessage({ text: "Go" });
    await eventually(() => expect([chat.status, chat.lastMessage.parts.at(-1).output]).toEqual(["ready", "Oslo"]));
    await approve();
    await says("Oslo | paid");
    expect([seen, pay.inputs.length]).toEqual([["locate"], 1]);
  });

  test("a typed message ends the call as unanswered, and gets the next reply", async () => {
    const model = scriptedModel([calls(call("locate")), "As you wish."]);
    const { chat, says } = chatOf((await served(agent({ model, tools: { locate: locate() } }))).url);
    for (const text of ["Go", '{"city":"Oslo"}']) await chat.sendMessage({ text });
    await says("As you wish.");
    const { prompt } = model.requests[1];
    expectValidPrompt(prompt);
    expect(prompt[2].content[0].output.value).toMatch(/^Unanswered/);
  });

  test("that message leaves the reminders of the waiting run alone", async () => {
    const set = call("set_reminder", { text: "Call back.", in: "1h" });
    const model = scriptedModel([calls(set), calls(call("locate")), "As you wish."]);
    const { url, server } = await served(agent({ model, tools: { ...reminders, locate: locate() } }));
    const { chat, says } = chatOf(url);
    for (const text of ["Go", "Never mind"]) await chat.sendMessage({ text });
    await says("As you wish.");
    expect(await server.runtime.schedules()).toMatchObject([{ input: "Call back." }]);
  });

  test("a message that was queued before the call was made ends it too", async () => {
    const thinking = gate();
    const model = scriptedModel([() => thinking.then(() => calls(call("locate"))), "As you wish."]);
    const { url, as } = await served(agent({ name: "desk", model, tools: { locate: locate() } }));
    await as("ann").run("desk", "Go", { threadId: "t" });
    const { chat, says } = chatOf(url);
    void chat.sendMessage({ text: "Never mind" });
    await eventually(() => expect(chat.messages.length).toBe(2));
    thinking.release();
    await says("As you wish.");
  });
});

describe("from a sub-agent in the background", () => {
  /** The call is made only once the chat has had its reply. */
  async function setUp(result) {
    const thinking = gate();
    const model = scriptedModel(({ results }) =>
      results.length > 0 ? String(results[0]) : thinking.then(() => calls(call("locate"))),
    );
    const scout = agent({ name: "scout", model, tools: { locate: locate() } }).asTool({ background: true });
    const { url, as, errors } = await served(desk({ scout }));
    const opened = chatOf(url, result);
    const leaving = new AbortController();
    onTestFinished(() => leaving.abort());
    await opened.chat.sendMessage({ text: 'do scout {"task":"Go"}' });
    void as("ann").followChat(opened.chat, { signal: leaving.signal });
    thinking.release();
    return { ...opened, ann: as("ann"), errors };
  }

  test("the chat runs it once, and gets the report", async () => {
    const { seen, says, errors } = await setUp(OSLO);
    await says(expect.stringMatching(/^has: .*Oslo/s));
    expect([seen, errors]).toEqual([["locate"], []]);
  });

  test("a message ends it as unanswered, and the sub-agent goes on", async () => {
    const { chat, seen, ann } = await setUp();
    await eventually(() => expect([seen, chat.status]).toEqual([["locate"], "ready"]));
    await chat.sendMessage({ text: "Never mind" });
    await eventually(async () => expect(await ann.runs({ status: "paused" })).toEqual([]));
    await eventually(() => expect(linesOf(chat.messages).join()).toMatch(/Unanswered/));
    expect([seen, await ann.inbox(), await ann.runs({ status: "cancelled" })]).toEqual([["locate"], [], []]);
  });
});

describe("with AG-UI", () => {
  async function clientOf(subject) {
    const { url, client } = await serve({ agents: [subject] });
    const ui = new HttpAgent({ url: `${url}/v1/ag-ui/caller`, threadId: "t" });
    ui.addMessage({ id: "1", role: "user", content: "Go" });
    const toolCalls = () => ui.messages.flatMap((message) => message.toolCalls ?? []);
    const answer = (fields) => ui.addMessage({ id: "2", role: "tool", toolCallId: toolCalls().at(-1).id, ...fields });
    const approve = () => ({
      resume: [{ interruptId: ui.pendingInterrupts[0].id, status: "resolved", payload: { approved: true } }],
    });
    return {
      ui,
      toolCalls,
      answer,
      approve,
      reload: async () => ui.setMessages(await client.request("GET", "ag-ui/threads/t")),
    };
  }

  test.each([
    [{ content: '{"city":"Oslo"}' }, /^Oslo$/],
    [{ content: "", error: "No GPS." }, /No GPS/],
  ])("a tool message answers it, also after a reload: %j", async (fields, said) => {
    const { ui, toolCalls, answer, reload } = await clientOf(finder());
    const pending = [];
    await ui.runAgent({}, { onRunFinishedEvent: (event) => void pending.push(...event.pendingToolCallIds) });
    await reload();
    expect(pending).toEqual([toolCalls()[0].id]);
    answer(fields);
    await ui.runAgent();
    expect(ui.messages.map(({ role }) => role)).toEqual(["user", "assistant", "tool", "assistant"]);
    expect(ui.messages[3].content).toMatch(said);
  });

  test("the client sees no call before its approval", async () => {
    const { ui, toolCalls, answer, approve, reload } = await clientOf(finder({ needsApproval: true }));
    await ui.runAgent();
    const live = toolCalls();
    await reload();
    expect([live, toolCalls(), ui.pendingInterrupts[0].metadata.tool]).toEqual([[], [], "locate"]);
    await ui.runAgent(approve());
    answer({ content: '{"city":"Oslo"}' });
    await ui.runAgent();
    expect(ui.messages.at(-1).content).toBe("Oslo");
  });

  test("a result and an approval of one step go in one request", async () => {
    const tools = { locate: locate(), pay: spy(() => "paid", { needsApproval: true }) };
    const { ui, answer, approve } = await clientOf(caller([call("pay"), call("locate")], { tools }));
    await ui.runAgent();
    answer({ content: '{"city":"Oslo"}' });
    await ui.runAgent(approve());
    expect(ui.messages.at(-1).content).toBe("paid | Oslo");
  });
});
