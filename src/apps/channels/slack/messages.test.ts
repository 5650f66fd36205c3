import { inspect } from "node:util";
import { expect, test } from "vitest";
import { call, calls, forever, gate, open, spy } from "../../../../test/support/helpers.ts";
import { desk, serve } from "../../../../test/support/server.ts";
import { messagesOf, nodesOf, shown, signed, slackServer } from "../../../../test/support/slack.ts";
import { guard, personalData } from "../../../features/guards/index.ts";
import { scriptedModel } from "../../../features/testing/index.ts";
import { askUser, reminders } from "../../../features/toolkits/index.ts";
import { agent } from "../../../index.ts";
import { slack } from "../index.ts";
import { typedText } from "./blocks.ts";

const DM = { channel: "DANN", channel_type: "im" };
const saying = (script, options = {}) => ({
  agents: [agent({ name: "desk", model: scriptedModel(script), ...options })],
});

test("each user has a thread of their own in a Slack thread, and need not mention the bot again", async () => {
  const { api, runtime, mention, write, says, errors } = await slackServer({ agents: [desk()] });
  const { ts: thread_ts } = await mention("UANN", "One");
  await says(["One"]);
  await write("UBEN", "Not for the bot", { thread_ts });
  await write("UANN", "Nor this, in the channel");
  await write("UANN", "<@UBEN> nor this", { thread_ts });
  await mention("UBEN", "Two", { thread_ts });
  await says(["One", "Two"]);
  await write("UANN", "Three", { thread_ts });
  await says(["One", "Two", "One + Three"]);
  expect(api.messages.map((each) => [each.thread_ts, each.token])).toEqual(Array(3).fill([thread_ts, "xoxb-TACME"]));
  expect((await runtime.runs()).map(({ tenantId, userId }) => `${tenantId} ${userId}`)).toEqual([
    "acme ann",
    "acme ben",
    "acme ann",
  ]);
  expect(errors).toEqual([]);
});

test("a direct message is one conversation, and the reply goes where the user wrote", async () => {
  const { api, write, says } = await slackServer({ agents: [desk()], store: ":memory:" });
  await write("UANN", "One", DM);
  await says(["One"], "DANN");
  const thread_ts = api.messages[0].ts;
  await write("UANN", "Two", { ...DM, thread_ts });
  await says(["One", "One + Two"], "DANN");
  expect(api.messages.map((each) => each.thread_ts)).toEqual([undefined, thread_ts]);
});

test("the same ids in another workspace, or under another tenant, are another thread", async () => {
  let tenantId = "first";
  const identify = ({ userId }) => ({ tenantId, userId });
  const { api, write, says } = await slackServer({ agents: [desk()] }, { identify });
  const { ts } = await write("UANN", "One", DM);
  await says(["One"], "DANN");
  await write("UANN", "Two", { ...DM, ts, team: "TBOLT" });
  await says(["One", "Two"], "DANN");
  tenantId = "second";
  await write("UANN", "Three", DM);
  await says(["One", "Two", "Three"], "DANN");
  expect(api.messages.map(({ token }) => token)).toEqual(["xoxb-TACME", "xoxb-TBOLT", "xoxb-TACME"]);
});

test("a guest in a shared channel is identified by their own workspace", async () => {
  const { mention, told, runtime } = await slackServer({ agents: [desk()] });
  await mention("UANN", "Hello", { user_team: "TGUEST" });
  await told(["UANN", "You may not use this app."]);
  expect(await runtime.runs()).toEqual([]);
});

test("retries start nothing twice, in two processes and after a restart", async () => {
  const agents = [desk()];
  const first = await slackServer({ agents });
  const second = await first.again();
  const event = { type: "app_mention", channel: "CHELP", ts: first.api.nextTs(), user: "UANN", text: "<@UBOT> One" };
  const retry = { "x-slack-retry-num": "1", "x-slack-retry-reason": "http_timeout" };
  const responses = await Promise.all(
    [first, second].flatMap(({ deliver }) => [
      deliver(event),
      deliver(event, retry),
      deliver({ ...event, type: "message" }),
    ]),
  );
  expect(responses.map(({ status }) => status)).toEqual(Array(6).fill(200));
  await first.says(["One"]);
  await Promise.all([first.server.close(), second.server.close()]);

  const third = await first.again();
  expect((await third.deliver(event, retry)).status).toBe(200);
  await third.write("UANN", "Two", { thread_ts: event.ts });
  await third.says(["One", "One + Two"]);
  expect([(await third.runtime.runs()).length, first.errors, second.errors]).toEqual([2, [], []]);
});

test("a message is stored before it is acknowledged, and the next process answers it", async () => {
  const first = await slackServer({ ...saying(forever), drain: 0 });
  await first.mention("UANN", "One");
  expect(await first.runtime.runs()).toMatchObject([{ title: "One" }]);
  await first.server.close();
  await (await first.again({ agents: [desk()] })).says(["One"]);
});

test("a message that could not be stored is refused, and its retry is answered", async () => {
  let isDown = true;
  const botToken = () => (isDown ? Promise.reject(new Error("The vault is down.")) : "xoxb-TACME");
  const { api, deliver, says, errors } = await slackServer({ agents: [desk()] }, { botToken });
  const event = { type: "message", ...DM, ts: api.nextTs(), user: "UANN", text: "One" };
  const response = await deliver(event);
  expect([response.status, await response.text()]).toEqual([500, expect.not.stringContaining("vault")]);
  isDown = false;
  expect((await deliver(event, { "x-slack-retry-num": "1" })).status).toBe(200);
  await says(["One"], "DANN");
  expect(messagesOf(errors)).toEqual(["The vault is down."]);
});

test("a full server asks Slack to try again", async () => {
  const { api, write, deliver } = await slackServer({ ...saying(forever), capacity: { runs: 1 } });
  await write("UANN", "One", DM);
  expect((await deliver({ type: "message", ...DM, ts: api.nextTs(), user: "UBEN", text: "Two" })).status).toBe(429);
});

test("bots, edits and unknown workspaces start nothing", async () => {
  const { api, mention, runtime } = await slackServer({ agents: [desk()] }, { identify: ({ userId }) => ({ userId }) });
  await mention("UBOT", "Own");
  await mention("UOTHER", "A bot", { bot_id: "B1" });
  await mention("UANN", "A workflow", { subtype: "bot_message" });
  await mention("UANN", "Edited", { edited: { ts: "1.0" } });
  await mention("UANN", "Joined", { subtype: "channel_join" });
  await mention("UANN", "Elsewhere", { team: "TOTHER" });
  expect([await runtime.runs(), api.messages, api.whispers]).toEqual([[], [], []]);
});

test.each([
  ["gives nothing", () => undefined, 0],
  ["throws", () => Promise.reject(new Error("No directory.")), 1],
  ["names no user", () => ({ admin: true }), 1],
  ["gives a bad tenant", () => ({ tenantId: "", userId: "ann" }), 1],
])("a hook that %s denies", async (_, identify, reported) => {
  const { write, told, runtime, errors } = await slackServer({ agents: [desk()] }, { identify });
  await write("UANN", "One", DM);
  await told(["UANN", "You may not use this app."]);
  expect([await runtime.runs(), errors.length]).toEqual([[], reported]);
});

test("forged, stale and large webhooks are refused, and the challenge is answered through a proxy", async () => {
  const { api, send, envelope, runtime } = await slackServer({ agents: [desk()], capacity: { bodyBytes: 1000 } });
  const body = envelope({ type: "message", ...DM, ts: "1.0", user: "UANN", text: "One" });
  const post = (text, headers) => send("POST", "/channels/slack", text, headers);
  for (const headers of [{}, signed(body, { secret: "other" }), signed(body, { age: 400 }), signed(`${body} `)])
    expect((await post(body, headers)).status).toBe(401);
  expect((await post(body, { "x-slack-socket-token": "undefined" })).status).toBe(401);
  expect((await post(body.padEnd(2000), signed(body.padEnd(2000)))).status).toBe(413);
  expect((await post("{", signed("{"))).status).toBe(400);
  expect([await runtime.runs(), api.calls]).toEqual([[], []]);

  const [challenge, proxied] = ['{"type":"url_verification","challenge":"abc"}', { "x-forwarded-for": "203.0.113.9" }];
  expect(await (await post(challenge, { ...signed(challenge), ...proxied })).json()).toEqual({ challenge: "abc" });
  expect((await send("GET", "/v1/runs", undefined, proxied)).status).toBe(403);
});

test("a message answers an open question, once", async () => {
  const script = ({ results }) =>
    results.length > 0 ? `${results} it is.` : calls(call("askUser", { question: "Which?" }));
  const { api, write, deliver, says, runtime } = await slackServer(saying(script, { tools: { askUser } }));
  await write("UANN", "Paint it", DM);
  await says(["Which?"], "DANN");
  const answer = await write("UANN", "Red", DM);
  await says(["Which?", "Red it is."], "DANN");
  await deliver(answer, { "x-slack-retry-num": "1" });
  expect([(await runtime.runs()).length, api.in("CACME")]).toEqual([1, []]);
});

test("a background call's report and an operator's message from another process reach the thread", async () => {
  const done = gate();
  const script = [calls(call("render")), "Started.", "It is ready."];
  const { write, says, store, runtime } = await slackServer(
    saying(script, { tools: { render: spy(() => done, { background: true }) } }),
  );
  await write("UANN", "Render it", DM);
  await says(["Started."], "DANN");
  done.release("film.mp4");
  await says(["Started.", "It is ready."], "DANN");
  await (await open({ store })).post((await runtime.runs())[0].threadId, "Enjoy it.", { by: "ops" });
  await says(["Started.", "It is ready.", "Enjoy it."], "DANN");
});

test("a reminder reaches the thread, and the user's run on another thread does not", async () => {
  const script = [calls(call("set_reminder", { text: "Tea", in: "1s" })), "I will.", "Time for tea."];
  const { write, says, runtime } = await slackServer(saying(script, { tools: reminders }));
  await runtime.run(agent({ name: "other", model: scriptedModel(["Private."]) }), "Hi", {
    tenantId: "acme",
    userId: "ann",
  });
  await write("UANN", "Remind me", DM);
  await says(["I will.", "Time for tea."], "DANN");
});

test("an admin gets no error's text, and no text that a guard has removed", async () => {
  const script = ({ prompt }) => {
    if (JSON.stringify(prompt).includes("Fail")) throw new Error("password=hunter2");
    return "Write to eve@example.com today.";
  };
  const middleware = [guard({ output: personalData() })];
  const identify = () => ({ userId: "root", admin: true });
  const { api, write, says } = await slackServer(saying(script, { middleware }), { identify });
  await write("UANN", "Tell me", DM);
  await says([expect.stringContaining("Write to")], "DANN");
  await write("UANN", "Fail", DM);
  await says([expect.any(String), "Something went wrong."], "DANN");
  expect(JSON.stringify(api.calls.map(({ blocks, text }) => [blocks, text]))).not.toMatch(/eve|hunter2/);
});

test("a reply stays text, and links only to addresses that it shows", async () => {
  const reply =
    "<!channel> @here <@UBEN> <https://evil.example|https://bank.example> [a](https://evil.example/x) *b* &lt; https://a.example@evil.example https://docs.example/a?b=1.";
  const { api, write, says } = await slackServer(saying([reply]));
  await write("UANN", "Go", DM);
  await says([reply], "DANN");
  const [message] = api.messages;
  expect(message).toMatchObject({ parse: "none", link_names: "false", mrkdwn: "false", unfurl_links: "false" });
  expect(message.text).not.toMatch(/[<>]|@here/);
  expect(nodesOf(message.blocks).filter(({ type }) => type && !/^(rich_text|text)/.test(type))).toEqual([
    { type: "link", url: "https://evil.example/x" },
    { type: "link", url: "https://docs.example/a?b=1" },
  ]);
});

test("a long reply comes whole and in order, though Slack is slow, fails, and loses an answer", async () => {
  const reply = Array.from({ length: 900 }, (_, n) => `Line ${n} 🙂`).join("\n");
  const { api, write, until, errors } = await slackServer(saying([reply, "Next."]));
  const faults = [
    (response) => response.writeHead(429, { "retry-after": "0" }).end(),
    (response, answer) => response.end(answer()),
    (response, answer) => answer() && response.destroy(),
    (response) => response.writeHead(500).end(),
  ];
  api.intercept = ({ method }, ...rest) => method === "chat.postMessage" && faults.shift()?.(...rest);
  await write("UANN", "One", DM);
  await write("UANN", "Two", DM);
  await until(() => expect(api.messages.map(shown).join("")).toBe(`${reply}Next.`));
  expect(new Set(errors.map(({ code }) => code))).toEqual(new Set(["channel_failed"]));
  expect(inspect(errors, { depth: 10 })).not.toContain("xoxb");
});

test("attachments and empty messages get a private notice", async () => {
  const { mention, write, told, says } = await slackServer({ agents: [desk()] });
  await mention("UANN", "");
  await told(["UANN", "Write your message after the app's name."]);
  await write("UANN", "See this", { ...DM, subtype: "file_share", files: [{ id: "F1", mimetype: "image/png" }] });
  await told(expect.anything(), ["UANN", expect.stringContaining("This app cannot read attachments")]);
  await says(["See this"], "DANN");
});

test.each([
  ["<@UBOT>: 2*3*4 &lt; 5 &amp;amp;", "2*3*4 < 5 &amp;"],
  ["<@UBEN> ask <@UBOT> in <#C1|help>, <!here>", "@UBEN ask @UBOT in #help, @here"],
  ["<mailto:a@b.example|a@b.example> <https://a.example|here>", "a@b.example here (https://a.example)"],
])("Slack's %s is read as typed", (given, typed) => expect(typedText(given, "UBOT")).toBe(typed));

test("bad options are refused", async () => {
  const good = { signingSecret: "s", botToken: "t", identify() {}, apiUrl: "http://127.0.0.1:9/" };
  for (const bad of [
    { signingSecret: "" },
    { botToken: undefined },
    { identify: 1 },
    { approvals: "C1" },
    { name: "a/b" },
    { aproovals() {} },
  ])
    expect(() => slack({ ...good, ...bad })).toThrow(expect.objectContaining({ code: "invalid_option" }));
  await expect(serve({ agents: [desk()], channels: [slack(good), slack(good)] })).rejects.toThrow("Two channels");
  await expect(serve({ agents: [desk()], channels: slack(good) })).rejects.toThrow("must be a list");
  await expect(serve({ agents: [desk()], channels: [slack({ ...good, agent: "x" })] })).rejects.toThrow(
    "does not have",
  );
});
