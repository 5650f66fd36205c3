import { HttpAgent } from "@ag-ui/client";
import { AbstractChat, DefaultChatTransport } from "ai";
import { expect, test, vi } from "vitest";
import { call, calls, gate, spy, userTexts } from "../../../../test/support/helpers.ts";
import { serve } from "../../../../test/support/server.ts";
import { scriptedModel } from "../../../features/testing/index.ts";
import { askUser } from "../../../features/toolkits/index.ts";
import { agent } from "../../../index.ts";
import { Service } from "../service.ts";

/** A server whose model numbers its replies, and repeats all that the user has said. `resend` posts the chat's last request again. */
async function setUp(options = {}, serverOptions = {}) {
  const pay = spy();
  const model = scriptedModel(async (request) => {
    const [said, n] = [userTexts(request), model.requests.length];
    await control.held;
    if (request.prompt.at(-1).role === "user" && said.at(-1) === "Pay") return calls(call("pay"));
    if (request.prompt.at(-1).role === "user" && said.at(-1) === "Ask")
      return calls(call("askUser", { question: "Where?" }));
    return `${n}: ${said.join(" + ")}`;
  });
  const control = { held: undefined };
  const served = await serve({
    agents: [agent({ name: "desk", model, tools: { pay, askUser }, ...options })],
    authenticate: (request) => ({ userId: request.headers.get("authorization").slice(7), approves: "own" }),
    ...serverOptions,
  });
  const headers = { authorization: "Bearer ann" };
  let last;
  function open(messages = []) {
    const state = {
      status: "ready",
      messages,
      pushMessage: (message) => state.messages.push(message),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => state.messages.splice(index, 1, structuredClone(message)),
      snapshot: structuredClone,
    };
    const spied = (url, init) => {
      last = init;
      return fetch(url, init);
    };
    const transport = new DefaultChatTransport({ api: `${served.url}/v1/chat`, headers, fetch: spied });
    return new (class extends AbstractChat {})({ id: "t", state, transport });
  }
  const resend = async (body = last.body) => (await served.send("POST", "/v1/chat", body, headers)).text();
  return { ...served, model, pay, control, headers, open, chat: open(), resend, lastBody: () => last.body };
}

const reply = (chat) => chat.error?.message ?? chat.lastMessage.parts.findLast(({ text }) => text)?.text;
const screening = { middleware: [{ name: "screen", onInput: () => undefined }] };

test.each([{}, screening])("an edit replaces its message and drops the later ones, once", async (options) => {
  const { chat, model, resend, lastBody } = await setUp(options);
  await chat.sendMessage({ text: "Hi" });
  await chat.sendMessage({ text: "Oslo" });
  const [original, messageId] = [lastBody(), chat.messages[2].id];
  await chat.sendMessage({ text: "Thanks" });
  await chat.sendMessage({ text: "Bergen", messageId });
  expect(reply(chat)).toBe("4: Hi + Bergen");
  expect(await resend()).toContain("4: Hi + Bergen");
  expect(await resend(original)).toContain("2: Hi + Oslo");
  await chat.sendMessage({ text: "Next" });
  expect(reply(chat)).toBe("5: Hi + Bergen + Next");
  await chat.sendMessage({ text: "Oslo", messageId });
  expect(reply(chat)).toBe("6: Hi + Oslo");
  await chat.sendMessage({ text: "Hi", messageId: chat.messages[0].id });
  expect([reply(chat), model.requests.length]).toEqual(["7: Hi", 7]);
});

test("regenerate gives a new reply each time, for any message, and a retry that names the old reply does not", async () => {
  const { chat, model, resend } = await setUp();
  for (const text of ["A", "B"]) await chat.sendMessage({ text });
  await chat.regenerate();
  await chat.regenerate();
  expect(reply(chat)).toBe("4: A + B");
  await chat.regenerate({ messageId: chat.messages[1].id });
  expect([reply(chat), chat.messages.length]).toEqual(["5: A", 2]);
  expect(await resend()).toContain("5: A");
  expect(model.requests).toHaveLength(5);
});

test("copies of a request that are in flight together run once", async () => {
  const { chat, model, control, send, headers, lastBody, server } = await setUp();
  await chat.sendMessage({ text: "A" });
  control.held = gate();
  const body = { ...JSON.parse(lastBody()), trigger: "regenerate-message" };
  const responses = await Promise.all([1, 2, 3].map(() => send("POST", "/v1/chat", body, headers)));
  control.held.release();
  await Promise.all(responses.map((response) => response.text()));
  expect(new Set(responses.map((response) => response.headers.get("x-run-id"))).size).toBe(1);
  expect(model.requests).toHaveLength(2);
  expect(await server.runtime.runs()).toHaveLength(3);
});

test("after a broken connection, regenerate gets the reply that was missed", async () => {
  const { chat, model, control, server } = await setUp();
  await chat.sendMessage({ text: "A" });
  control.held = gate();
  const noted = vi.spyOn(Service.prototype, "noteDelivery");
  const first = chat.regenerate();
  await vi.waitUntil(() => model.requests.length === 2, 10_000);
  await chat.stop();
  await first;
  await vi.waitUntil(() => noted.mock.lastCall?.[1] === false, 10_000);
  control.held.release();
  await vi.waitUntil(async () => (await server.runtime.runs())[0].status === "done", 10_000);
  await chat.regenerate();
  expect(reply(chat)).toBe("2: A");
  await chat.regenerate();
  expect(reply(chat)).toBe("3: A");
});

test("a reply that is regenerated holds its place in the server's capacity while the thread is rewound", async () => {
  const { chat, server, as, control } = await setUp({}, { capacity: { runs: 1 } });
  await chat.sendMessage({ text: "A" });
  const rewind = server.runtime.rewind.bind(server.runtime);
  let rival: unknown;
  vi.spyOn(server.runtime, "rewind").mockImplementation(async (...args) => {
    await rewind(...args);
    control.held = gate();
    rival = await as("bob")
      .run("desk", "B")
      .catch((error) => error);
    control.held.release();
  });
  await chat.regenerate();
  expect(rival).toMatchObject({ code: "too_many_runs" });
  expect(reply(chat)).toBe("2: A");
});

test("the history's ids serve too", async () => {
  const { chat, open, as } = await setUp();
  for (const text of ["A", "B"]) await chat.sendMessage({ text });
  const reloaded = open(await as("ann").request("GET", "chat/t"));
  await reloaded.regenerate();
  expect(reply(reloaded)).toBe("3: A + B");
  for (const text of ["C", "B"]) await reloaded.sendMessage({ text, messageId: reloaded.messages[2].id });
  expect(reply(reloaded)).toBe("5: A + B");
  await reloaded.sendMessage({ text: "Z", messageId: reloaded.messages[0].id });
  expect(reply(reloaded)).toBe("6: Z");
});

test("a regenerated reply asks before it pays again, and an edit withdraws that request", async () => {
  const { chat, pay, server } = await setUp();
  await chat.sendMessage({ text: "Pay" });
  await chat.regenerate();
  expect(chat.lastMessage.parts.map(({ state }) => state)).toContain("approval-requested");
  await chat.sendMessage({ text: "Stop", messageId: chat.messages[0].id });
  expect(reply(chat)).toMatch(/- pay \{\} \+ Stop$/);
  expect([pay.inputs.length, await server.runtime.inbox()]).toEqual([1, []]);
});

test("an edited answer follows the message and the question that led to it", async () => {
  const { chat, model, resend } = await setUp();
  for (const text of ["Ask", "Oslo"]) await chat.sendMessage({ text });
  await chat.sendMessage({ text: "Bergen", messageId: chat.messages[2].id });
  await resend();
  await chat.regenerate();
  expect(reply(chat)).toBe("4: Ask + Bergen");
  const said = model.requests[3].prompt.flatMap(({ role, content }) => (role === "system" ? [] : content[0].text));
  expect(said).toEqual(["Ask", "Where?", "Bergen"]);
});

test("an edited answer does not make a schedule's input the user's words", async () => {
  const { chat, server } = await setUp();
  await server.runtime.schedule("desk", "Ask", { at: new Date(), threadId: "t", userId: "ann" });
  await server.runtime.recover();
  await vi.waitUntil(async () => (await server.runtime.inbox()).length > 0);
  await chat.sendMessage({ text: "Oslo" });
  await chat.sendMessage({ text: "Bergen", messageId: chat.messages[0].id });
  expect(reply(chat)).toBe("3: Bergen");
});

test("an edit that is refused drops nothing", async () => {
  const { chat, server } = await setUp();
  await chat.sendMessage({ text: "A" });
  await chat.sendMessage({ text: " ", messageId: chat.messages[0].id });
  expect(reply(chat)).toContain("invalid_input");
  expect(await server.runtime.messages("t")).toHaveLength(2);
});

test("in AG-UI other text under a message's id is an edit, and a new reply has to be asked for", async () => {
  const { url, headers } = await setUp();
  const client = new HttpAgent({ url: `${url}/v1/ag-ui/desk`, headers, threadId: "t" });
  async function send(content, parameters) {
    client.setMessages([{ id: "m", role: "user", content }]);
    return (await client.runAgent(parameters)).newMessages.at(-1).content;
  }
  const again = { runId: "again", forwardedProps: { regenerate: true } };
  const replies = [];
  for (const [text, parameters] of [["Oslo"], ["Bergen"], ["Bergen"], ["Bergen", again], ["Bergen", again]])
    replies.push(await send(text, parameters));
  expect(replies).toEqual(["1: Oslo", "2: Bergen", "2: Bergen", "3: Bergen", "3: Bergen"]);
});

test("only a thread's owner rewinds it, and its list marks what is dropped", async () => {
  const { chat, as } = await setUp();
  for (const text of ["A", "B"]) await chat.sendMessage({ text });
  const before = chat.lastMessage.id;
  await expect(as("bob").rewind("t", { before })).rejects.toMatchObject({ status: 404 });
  await expect(as("ann").rewind("t", { before: "none" })).rejects.toMatchObject({ status: 404 });
  expect(await as("ann").rewind("t", { before })).toEqual({ rewound: true });
  const { runs, messages } = await as("ann").thread("t");
  expect([runs.map(({ dropped }) => dropped), messages.length]).toEqual([[undefined, true, true], 2]);
});
