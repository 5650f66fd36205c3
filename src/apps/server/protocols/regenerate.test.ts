import { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { expect, test, vi } from "vitest";
import { call, calls, gate, httpError, spy } from "../../../../test/support/helpers.ts";
import { serve } from "../../../../test/support/server.ts";
import { scriptedModel } from "../../../features/testing/index.ts";
import { askUser } from "../../../features/toolkits/index.ts";
import { agent, model as modelOf } from "../../../index.ts";

const PAY = { text: "One moment.", toolCalls: [call("pay")] };
const PAID = ["One moment.", "tool-pay output-available paid", "Done."];
const outage = () => httpError(529, "Overloaded");

/** A server whose model gives these replies, and Ann's chat with it. `open` makes another tab of the same thread. */
async function setUp(replies, { safeguards, ...options } = {}) {
  const [model, pay] = [scriptedModel(replies), spy(() => "paid", safeguards)];
  const { url, server, as } = await serve({
    agents: [agent({ model: modelOf(model, { retries: 0 }), tools: { pay, askUser }, ...options })],
    authenticate: (request) => ({ userId: request.headers.get("authorization").slice(7), approves: "own" }),
  });
  function open(messages = [], user = "ann") {
    const state = {
      status: "ready",
      messages: structuredClone(messages),
      pushMessage: (message) => state.messages.push(message),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => state.messages.splice(index, 1, structuredClone(message)),
      snapshot: structuredClone,
    };
    return new (class extends AbstractChat {})({
      id: "t",
      state,
      transport: new DefaultChatTransport({ api: `${url}/v1/chat`, headers: { authorization: `Bearer ${user}` } }),
      sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
    });
  }
  const statuses = async () => (await server.runtime.runs()).map(({ status }) => status).reverse();
  return { chat: open(), open, model, pay, statuses, history: () => as("ann").request("GET", "chat/t") };
}

const shown = (chat) =>
  chat.lastMessage.parts.flatMap(({ type, text, state, output }) =>
    type === "step-start" ? [] : (text ?? `${type} ${state} ${output}`),
  );

test("each retry resumes the failed run, and shows its call without making it again", async () => {
  const { chat, pay, statuses } = await setUp([PAY, outage(), outage(), "Done."]);
  await chat.sendMessage({ text: "Pay" });
  await chat.regenerate();
  expect(chat.status).toBe("error");
  await chat.regenerate();
  expect([chat.status, chat.messages.length, shown(chat)]).toEqual(["ready", 2, PAID]);
  expect([pay.inputs.length, await statuses()]).toEqual([1, ["done"]]);
});

test("a retry after a reload finds the run by the history's id, and other text is an edit", async () => {
  const { chat, open, pay, statuses, history } = await setUp([PAY, outage(), "Done.", "Other."]);
  await chat.sendMessage({ text: "Pay" });
  const reloaded = open(await history());
  await reloaded.regenerate();
  expect([shown(reloaded), pay.inputs.length, await statuses()]).toEqual([PAID, 1, ["done"]]);
  reloaded.messages[0].parts[0].text = "Edited";
  await reloaded.regenerate();
  expect(shown(reloaded)).toEqual(["Other."]);
});

test("two clicks share one attempt", async () => {
  const reply = gate();
  const { chat, open, model } = await setUp([PAY, outage(), () => reply, "Unasked."]);
  await chat.sendMessage({ text: "Pay" });
  const tabs = [chat, open(chat.messages)];
  const clicks = Promise.all(tabs.map((tab) => tab.regenerate()));
  await vi.waitUntil(() => tabs.every(({ status }) => status === "streaming"), 10_000);
  reply.release("Done.");
  await clicks;
  expect([tabs.map(shown), model.requests.length]).toEqual([[PAID, PAID], 3]);
});

test("a retry after an approval does not ask again", async () => {
  const { chat, pay } = await setUp([PAY, outage(), "Done."], { safeguards: { needsApproval: true } });
  await chat.sendMessage({ text: "Pay" });
  const { approval } = chat.lastMessage.parts.find((part) => part.approval);
  await chat.addToolApprovalResponse({ id: approval.id, approved: true });
  await vi.waitUntil(() => chat.status === "error", 10_000);
  await chat.regenerate();
  expect([shown(chat), pay.inputs.length]).toEqual([PAID, 1]);
});

test("a retry after the answer to a question shows what follows the answer", async () => {
  const { chat, statuses } = await setUp([calls(call("askUser", { question: "Which?" })), outage(), "Done."]);
  for (const text of ["Pay", "A-17"]) await chat.sendMessage({ text });
  await chat.regenerate();
  expect([shown(chat), chat.messages.length, await statuses()]).toEqual([["Done."], 4, ["done"]]);
});

test("a retry resumes a run that an outage has paused", async () => {
  const { chat } = await setUp([PAY, outage(), "Done."], { onOutage: "pause" });
  await chat.sendMessage({ text: "Pay" });
  expect(chat.status).toBe("error");
  await chat.regenerate();
  expect(shown(chat)).toEqual(PAID);
});

test("a message that only comes twice is no retry, and one that never arrived is sent", async () => {
  const { chat, open, model } = await setUp([outage(), "Hello."]);
  await chat.sendMessage({ text: "Hi" });
  const twice = open(chat.messages.slice(0, 1));
  await twice.sendMessage();
  expect([twice.status, model.requests.length]).toEqual(["error", 1]);
  const lost = open([{ id: "lost", role: "user", parts: [{ type: "text", text: "Hi" }] }]);
  await lost.regenerate();
  expect(shown(lost)).toEqual(["Hello."]);
});

test("another user cannot retry it, by either id", async () => {
  const { chat, open, model, history } = await setUp([outage(), "Unasked."]);
  await chat.sendMessage({ text: "Hi" });
  for (const messages of [chat.messages, await history()]) {
    const other = open(messages, "bob");
    await other.regenerate();
    expect(other.error.message).toContain("_not_found");
  }
  expect(model.requests.length).toBe(1);
});

test("a retry of a failed reply that the thread has gone past rewinds to it", async () => {
  const { chat, pay, statuses } = await setUp([PAY, outage(), "Later.", "Again."]);
  for (const text of ["Pay", "Hello?"]) await chat.sendMessage({ text });
  await chat.regenerate({ messageId: chat.messages[1].id });
  expect([shown(chat), pay.inputs.length, await statuses()]).toEqual([
    ["Again."],
    1,
    ["failed", "done", "done", "done"],
  ]);
});

test("a refusal stays one, and tells the user to reword the message", async () => {
  const { chat, pay, statuses } = await setUp([PAY, { finishReason: "content-filter" }, "Unasked."]);
  await chat.sendMessage({ text: "Pay" });
  await chat.regenerate();
  expect(chat.error.message).toBe("The model declined to answer. Reword the message.");
  expect([pay.inputs.length, await statuses()]).toEqual([1, ["failed"]]);
});
