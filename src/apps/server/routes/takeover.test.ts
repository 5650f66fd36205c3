import { expect, test } from "vitest";
import { eventually, followedChat, linesOf, openChat } from "../../../../test/support/chat.ts";
import { desk } from "../../../../test/support/desk.ts";
import { collect, spy } from "../../../../test/support/helpers.ts";
import { serve } from "../../../../test/support/server.ts";

const RIGHTS = { ann: { approves: "own" }, olga: { approves: "all" }, root: { admin: true } };

function authenticate(request) {
  const userId = request.headers.get("authorization")?.slice("Bearer ".length);
  return { userId, ...RIGHTS[userId] };
}

const tools = {
  help: spy((_, ctx) => ctx.escalate("Seems to be a fraud.").then(() => "asked")),
  refund: spy(undefined, { needsApproval: true }),
};
const refused = (promise, status) => expect(promise).rejects.toMatchObject({ status });

test("an operator reads and answers a thread while it is taken over, and no longer", async () => {
  const { url, as, errors } = await serve({ agents: [desk(tools)], authenticate });
  const [ann, olga] = [as("ann"), as("olga")];
  const chat = followedChat(url, { token: "ann" });
  await chat.sendMessage({ text: "do refund" });
  await refused(olga.chatHistory("t"), 404);
  await refused(olga.takeOver("t"), 403);
  await as("root").takeOver("t");
  expect(await olga.takeOver("t", { by: "someone else" })).toMatchObject({ status: "taken-over", by: "olga" });

  const screen = openChat(url);
  const following = olga.followChat(screen);
  const plain = openChat(url, { token: "ann" });
  await plain.sendMessage({ text: "Anyone?" });
  expect([plain.status, linesOf(plain.messages)]).toEqual(["ready", ["Anyone?"]]);
  for (const _ of [1, 2]) await olga.post("t", "Here I am.", { key: "1" });
  const lines = ["do refund", "[tool-refund approval-requested]", "Anyone?", "Here I am."];
  for (const each of [chat, screen]) await eventually(() => expect(linesOf(each.messages)).toEqual(lines));
  expect(screen.lastMessage.metadata).toMatchObject({ source: "operator", by: "olga" });
  expect(chat.lastMessage.metadata).toMatchObject({ source: "operator" });
  const thread = await ann.thread("t");
  const events = await Promise.all(thread.runs.map(({ id }) => collect(ann.events(id))));
  expect(JSON.stringify([chat.messages, await ann.chatHistory("t"), thread, events])).not.toContain("olga");

  expect((await olga.thread("t")).runs).toEqual(thread.runs);
  await refused(olga.deleteThread("t"), 404);
  await refused(olga.cancel(thread.runs[0].id), 404);
  await refused(olga.run("desk", "Hi", { threadId: "t" }), 404);

  expect(await olga.handBack("t")).toBeUndefined();
  await following;
  await refused(olga.thread("t"), 404);
  await chat.sendMessage({ text: "Thanks" });
  expect([chat.lastMessage.role, errors]).toEqual(["assistant", []]);
});

test("nobody operates their own thread, and a user operates none", async () => {
  const { as } = await serve({ agents: [desk(tools)], authenticate });
  for (const name of ["ann", "olga", "root"]) {
    await as(name).run("desk", "Hi", { threadId: name, wait: true });
    for (const client of [as(name), as("ann")]) {
      for (const action of ["getTakeover", "takeOver", "handBack"]) await refused(client[action](name), 403);
      await refused(client.post(name, "Hi"), 403);
    }
  }
  await refused(as("olga").takeOver("missing"), 404);
  await refused(as("olga").post("ann", "Hi"), 403);
  await refused(as("root").post("ann", " "), 400);
  expect(await as("root").takeOver("ann")).toMatchObject({ by: "root" });
});

test("an escalation is for operators alone", async () => {
  const { as } = await serve({ agents: [desk(tools)], authenticate });
  const [ann, olga] = [as("ann"), as("olga")];
  await ann.run("desk", "do help", { threadId: "t", wait: true });
  const [request] = await olga.inbox();
  expect(request).toMatchObject({ kind: "escalation", run: { threadId: "t" } });
  expect([await ann.inbox(), (await ann.get(request.runId)).requests]).toEqual([[], []]);
  await refused(ann.decide(request.id, { approve: false }), 404);
  expect(linesOf(await olga.chatHistory("t"))[0]).toBe("do help");
  await olga.decide(request.id, { approve: true });
  expect(await olga.getTakeover("t")).toMatchObject({ status: "taken-over", by: "olga" });
});

test("an edit does not give a thread back to its agent", async () => {
  const subject = desk(tools);
  const { url, as } = await serve({ agents: [subject], authenticate });
  const chat = openChat(url, { token: "ann" });
  await chat.sendMessage({ text: "Hi" });
  await as("root").takeOver("t");
  await chat.sendMessage({ text: "do refund", messageId: chat.messages[0].id });
  expect([subject.requests.length, linesOf(chat.messages)]).toEqual([1, ["do refund"]]);
  expect(await as("olga").getTakeover("t")).toMatchObject({ status: "taken-over" });
});

test("no chat and no user removes an operator's message, and an admin can", async () => {
  const { url, as } = await serve({ agents: [desk(tools)], authenticate });
  const [ann, root] = [as("ann"), as("root")];
  const chat = openChat(url, { token: "ann" });
  await chat.sendMessage({ text: "Hi" });
  await root.post("t", "I have sent a new lamp.");
  const { runs } = await ann.thread("t");
  await chat.regenerate();
  expect(chat.error.message).toContain("operator's message");
  for (const { id } of runs) await refused(ann.rewind("t", { before: id }), 403);
  expect(linesOf(await ann.chatHistory("t"))).toEqual(["Hi", "Hello.", "I have sent a new lamp."]);

  await root.rewind("t", { before: runs[1].id });
  await ann.rewind("t", { before: runs[0].id });
  expect(await ann.chatHistory("t")).toEqual([]);
});
