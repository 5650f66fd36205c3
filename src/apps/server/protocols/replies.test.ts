import { HttpAgent } from "@ag-ui/client";
import { validateUIMessages } from "ai";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { eventually, followedChat, linesOf, openChat } from "../../../../test/support/chat.ts";
import { call, caller } from "../../../../test/support/helpers.ts";
import { desk, dictated, serve } from "../../../../test/support/server.ts";
import { guard, personalData } from "../../../features/guards/index.ts";
import { scriptedModel } from "../../../features/testing/index.ts";
import { askUser } from "../../../features/toolkits/index.ts";
import { agent, model } from "../../../index.ts";

/** Each real client: how it sends a message, the texts that it shows, and its typed answer. */
const CLIENTS = {
  useChat(url) {
    const chat = openChat(url);
    return {
      send: (text) => chat.sendMessage({ text }, { body: { resetStep: true } }),
      texts: () => linesOf(chat.messages),
      output: () => chat.lastMessage.parts.find(({ type }) => type === "data-output")?.data,
    };
  },
  "AG-UI"(url) {
    const ui = new HttpAgent({ url: `${url}/v1/ag-ui/desk`, threadId: "t" });
    return {
      send(content) {
        ui.addMessage({ id: "1", role: "user", content });
        return ui.runAgent();
      },
      texts: () => ui.messages.map(({ content }) => content),
      output: () => ui.state.output,
    };
  },
};

async function dictating(options = {}, settings = {}) {
  const source = dictated();
  const served = await serve({ agents: [agent({ name: "desk", model: model(source, settings), ...options })] });
  const writer = (n) => eventually(() => source.writers[n] ?? expect.unreachable());
  return { ...served, writer };
}

test("by default a retry is only marked, which every version of useChat accepts, and followChat removes the words", async () => {
  const { url, writer } = await dictating();
  let streamed: unknown;
  const chat = followedChat(url, { onFinish: ({ messages }) => (streamed = linesOf(messages)) });
  const sent = chat.sendMessage({ text: "Hi" });
  (await writer(0)).write("It is 40");
  await eventually(() => expect(linesOf(chat.messages)).toEqual(["Hi", "It is 40"]));
  (await writer(0)).cut();
  (await writer(1)).write("Make that 45.");
  (await writer(1)).end();
  await sent;
  expect(streamed).toEqual(["Hi", "It is 40 [data-retry] Make that 45."]);
  await eventually(() => expect(linesOf(chat.messages)).toEqual(["Hi", "Make that 45."]));
});

describe.each(Object.keys(CLIENTS))("%s", (name) => {
  test("shows only the words of the attempt that stands", async () => {
    const { url, writer } = await dictating();
    const client = CLIENTS[name](url);
    const sent = client.send("Hi");
    (await writer(0)).write("It is 40");
    await eventually(() => expect(client.texts()).toEqual(["Hi", "It is 40"]));
    (await writer(0)).cut();
    (await writer(1)).write("Make that 45.");
    (await writer(1)).end();
    await sent;
    expect(client.texts()).toEqual(["Hi", "Make that 45."]);
  });

  test.each(["native", "tool"])("gets a typed answer while it is written, in the mode %s", async (outputMode) => {
    const { url, writer } = await dictating(
      { outputSchema: z.array(z.union([z.string(), z.number()])) },
      { outputMode },
    );
    const client = CLIENTS[name](url);
    const sent = client.send("Hi");
    const { write, send, end } = await writer(0);
    const [start, rest] = ['{"value":["Oslo",12', "3]}"];
    const id = "a";
    if (outputMode === "native") write(start);
    else {
      send({ type: "tool-input-start", id, toolName: "final_answer" });
      send({ type: "tool-input-delta", id, delta: start });
    }
    await eventually(() => expect(client.output()).toEqual(["Oslo"]));
    if (outputMode === "native") write(rest);
    else send({ type: "tool-call", toolCallId: id, toolName: "final_answer", input: start + rest });
    end();
    await sent;
    expect(client.output()).toEqual(["Oslo", 123]);
  });
});

test("a guarded typed answer comes only once it has passed", async () => {
  const reply = JSON.stringify({ note: `${"word ".repeat(60)}ann@example.com` });
  const options = { outputSchema: z.object({ note: z.string() }), middleware: [guard({ output: [personalData()] })] };
  const { url } = await serve({ agents: [agent({ model: scriptedModel([reply]), ...options })] });
  const parts = [];
  await openChat(url, { onData: ({ data }) => parts.push(data.note) }).sendMessage({ text: "Hi" });
  expect(parts).toEqual([expect.stringMatching(/^(word ){60}(?!ann)./)]);
});

test("a reply that is stopped keeps its words, in the history and for the model", async () => {
  const { url, writer, client, server } = await dictating();
  const chat = openChat(url);
  void chat.sendMessage({ text: "Hi" });
  (await writer(0)).write("Once upon");
  await eventually(() => expect(linesOf(chat.messages)).toEqual(["Hi", "Once upon"]));
  await chat.stop();
  expect([await client.stopChat("t"), await client.stopChat("t")]).toEqual([{ stopped: true }, { stopped: false }]);
  expect(linesOf(await client.chatHistory("t"))).toEqual(["Hi", "Once upon"]);
  expect((await server.runtime.messages("t")).at(-1).content).toEqual([{ type: "text", text: "Once upon" }]);
});

test("the history has seeded messages and attachments, a page at a time, in both forms", async () => {
  const { url, client, server } = await serve({ agents: [desk()] });
  await server.runtime.seed("t", [
    { role: "user", content: "Old" },
    { role: "assistant", content: [{ type: "tool-call", toolCallId: "c", toolName: "look", input: {} }] },
    {
      role: "tool",
      content: [{ type: "tool-result", toolCallId: "c", toolName: "look", output: { type: "text", value: "seen" } }],
    },
    { role: "assistant", content: "Seen." },
  ]);
  const file = { type: "file", mediaType: "image/png", filename: "a.png", url: "data:image/png;base64,iVBORw0KGgo=" };
  await openChat(url).sendMessage({ text: "Refund", files: [file] });
  const latest = await validateUIMessages({ messages: await client.chatHistory("t", { limit: 1 }) });
  const older = await validateUIMessages({ messages: await client.chatHistory("t", { before: latest[0].id }) });
  expect(latest[0].parts[0]).toEqual(file);
  expect(linesOf([...older, ...latest])).toEqual([
    "Old",
    "[tool-look output-available]",
    "Seen.",
    "[file] Refund",
    "One moment. [tool-refund output-available] It is paid 5.",
  ]);
  expect(await client.chatHistory("t", { before: older[0].id })).toEqual([]);
  await expect(client.chatHistory("t", { before: "nothing" })).rejects.toMatchObject({ status: 404 });

  const ui = new HttpAgent({
    url: `${url}/v1/ag-ui/desk`,
    threadId: "t",
    initialMessages: await client.request("GET", "ag-ui/threads/t"),
  });
  expect(ui.messages.map(({ role }) => role).join()).toBe(
    "user,assistant,tool,assistant,user,assistant,tool,assistant",
  );
  expect(ui.messages[4].content[0]).toMatchObject({ type: "image", source: { type: "data", value: "iVBORw0KGgo=" } });
  ui.addMessage({ id: "next", role: "user", content: "Thanks" });
  expect((await ui.runAgent()).newMessages[0].content).toContain("Thanks");
});

test.each(["useChat", "AG-UI"])("an answer that %s sends several times at once continues one run", async (name) => {
  const subject = caller([call("askUser", { question: "Which?" })], { tools: { askUser } });
  const { client, send, server } = await serve({ agents: [subject] });
  const { requests } = await client.run("caller", "Go", { threadId: "t", wait: true });
  const post = async () => {
    const response = await (name === "useChat"
      ? send("POST", "/v1/chat", {
          id: "t",
          message: { id: "m", role: "user", parts: [{ type: "text", text: "A-17" }] },
        })
      : send("POST", "/v1/ag-ui/caller", {
          threadId: "t",
          runId: "r",
          resume: [{ interruptId: requests[0].id, status: "resolved", payload: "A-17" }],
        }));
    expect(await response.text()).toContain('"delta":"A-17"');
  };
  await Promise.all([post(), post(), post()]);
  await post();
  expect([subject.requests.length, (await server.runtime.runs()).length]).toEqual([2, 1]);
});
