import { beforeAll, expect, test, vi } from "vitest";
import { scriptedModel } from "../../src/features/testing/index.ts";
import { escalate } from "../../src/features/toolkits/index.ts";
import { agent, model, workflow } from "../../src/index.ts";
import { CONNECTION_ERRORS, PHONE } from "../support/browser.ts";
import { desk } from "../support/desk.ts";
import { gate, userTexts } from "../support/helpers.ts";
import { dictated } from "../support/server.ts";
import { serveStudio } from "../support/studio.ts";

const MARKDOWN =
  "Tom &amp; Jerry `&amp;`\nSecond line\n\n| Carrier | Delivery | Insurance | Tracking | Signature |\n|-|-|-|-|-|\n| International | Wednesday | Comprehensive | Continuous | Required |";
const writing = dictated();
let isDown = false;
const echoing = scriptedModel((request) => {
  if (isDown) throw new Error("The provider is down.");
  const texts = userTexts(request);
  return texts.at(-1) === "table" ? MARKDOWN : `Reply ${echoing.requests.length} to: ${texts.join(" + ")}`;
});
const agents = [
  agent({ name: "echo", model: model(echoing, { retries: 0 }) }),
  agent({ name: "writer", model: writing }),
  desk({ escalate }),
  workflow({
    name: "asker",
    async run(input, ctx) {
      const ask = (key, question, type) => ctx.ask(key, { question, schema: { type } });
      if (input === "both")
        return Promise.all([ask("a", "Which size?", "string"), ask("b", "Which colour?", "string")]);
      return JSON.stringify([
        await ask("gift", "Is it a gift?", "boolean"),
        await ask("count", "How many?", "integer"),
      ]);
    },
  }),
];

let studio;
beforeAll(async () => {
  studio = await serveStudio({ agents });
});

async function send(page, text, shown, label = "Message") {
  await page.getByRole("textbox", { name: label, exact: true }).fill(text);
  await page.press("Send");
  if (shown) await page.see(shown);
}
const said = (page) => page.locator(".said").allInnerTexts();

test("a reply that a restart cuts off does not go on saying that it is written", async () => {
  const page = await studio.open("user-restart", "chat/writer", { expected: CONNECTION_ERRORS });
  await send(page, "Hello");
  (await vi.waitUntil(() => writing.writers[0], 10_000)).write("Half of");
  await page.see("Writing…");
  await page.route("**/v1/**", (route) => route.abort());
  await page.see("Not connected. Trying again…");
  await studio.stop();
  await studio.start();
  await page.unrouteAll();
  // After a long outage the stream waits for its next try, so the page has to do without it.
  await page.route("**/events*", (route) => route.abort());
  const writer = await vi.waitUntil(() => writing.writers[1], 20_000);
  writer.write("The whole reply.");
  writer.end();
  await page.see("The whole reply.");
  await page.getByRole("status").waitFor({ state: "detached" });
  expect(await page.locator(".prose").allInnerTexts()).toEqual(["The whole reply."]);
});

test("eight tabs of paused chats all work", async () => {
  const tabs = [await studio.open("user-1", "chat/shop/thread-1")];
  while (tabs.length < 8) {
    await tabs.at(-1).see("Needs approval");
    tabs.push(await studio.open("user-1", "chat/shop/thread-1", { beside: tabs[0] }));
  }
  await send(tabs[7], "Any news?");
  for (const tab of [tabs[7], tabs[0]]) await tab.locator(".exchange").nth(1).locator(".prose").waitFor();
});

test("what is typed while a message is being sent stays, and a message that fails comes back", async () => {
  const page = await studio.open("user-slow", "chat/echo", { expected: CONNECTION_ERRORS });
  const [box, sent] = [page.getByLabel("Message"), gate()];
  studio.before = ({ method }) => method === "POST" && sent;
  await send(page, "First");
  await box.pressSequentially("Second");
  studio.before = undefined;
  sent.release();
  await page.see("to: First");
  expect(await box.inputValue()).toBe("Second");

  // The server gets it, and its answer is lost.
  await page.route("**/v1/runs", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await page.press("Send");
  await page.see("The server cannot be reached");
  expect(await box.inputValue()).toBe("Second");
  await page.press("Send");
  await page.getByRole("alert").waitFor({ state: "detached" });
  await send(page, "Third", "to: First + Second + Third");
});

test("typed answers fit their questions, and appear as the user's messages", async () => {
  const page = await studio.open("user-ask", "chat/asker");
  await send(page, "Order", "Is it a gift?");
  await send(page, "Yes", "How many?");
  await page.auditAll("chat-question");
  await send(page, "3", "[true,3]");
  expect(await said(page)).toEqual(["Order", "Yes", "3"]);

  await send(page, "both", "Which colour?");
  await send(page, "Blue", "2 questions are open.");
  const card = page.getByRole("region", { name: "Question: Which colour?" });
  await card.getByLabel("Answer").fill("Blue");
  await card.getByRole("button", { name: "Send answer" }).click();
  await card.getByText("Answered.").waitFor();
  await send(page, "Large", '["Large","Blue"]');
});

test("a failed reply is retried, and a message with a file is edited and regenerated", async () => {
  const page = await studio.open("user-edit", "chat/echo");
  const attach = (name, buffer) => page.getByLabel("Attach").setInputFiles({ name, mimeType: "text/plain", buffer });
  await attach("big.txt", Buffer.alloc(2e6, "a"));
  await send(page, "Oslo", "may total at most 767 KB");
  await page.press("Remove big.txt");
  await attach("route.txt", Buffer.from("By train"));
  isDown = true;
  await page.press("Send");
  await page.getByRole("button", { name: "Retry" }).waitFor();
  await page.auditAll("chat-failed");
  isDown = false;
  await page.press("Retry");
  await page.see(/By train.*Oslo/s);

  await page.press("Edit message");
  await page.getByLabel("Edited message").fill("Bergen");
  await page.press("Send again");
  await page.see(/By train.*Bergen/s);
  const first = await page.locator(".prose").innerText();
  await page.press("Regenerate");
  await expect.poll(() => page.locator(".prose").allInnerTexts()).toEqual([expect.not.stringContaining(first)]);
  expect(await page.getByRole("log").innerText()).not.toContain("Oslo");
  expect(await said(page)).toEqual(["Bergen\nAttached: route.txt"]);
});

test("on a phone, Markdown keeps its lines, its entities and the words of a table", async () => {
  const page = await studio.open("user-phone", "chat/echo", { viewport: PHONE });
  await send(page, "table", "Second line");
  expect(await page.locator(".prose p").innerText()).toBe("Tom & Jerry &amp;\nSecond line");
  const heights = await page.locator(".prose td").evaluateAll((cells) => cells.map(({ offsetHeight }) => offsetHeight));
  expect(Math.max(...heights)).toBeLessThan(45);
  await page.auditAll("chat-markdown");
});

test("an admin finds any chat by its words, sees whose it is, and writes only as an operator", async () => {
  const page = await studio.open("admin", "chat/shop");
  await page.follow("Next page");
  await page.getByRole("link", { name: "Previous page" }).waitFor();
  await page.getByLabel("Search chats").fill("P-777");
  await page.getByRole("link", { name: /P-777.*user-177/ }).click();
  await page.see("This is the conversation of user-177");
  expect(await page.getByRole("textbox").count()).toBe(0);
  await page.press("Take over");
  await send(page, "Ada here.", "An operator (ada)", "Message as an operator");
  await page.auditAll("chat-operator");
  expect((await studio.runtime.messages("thread-777")).at(-1)).toMatchObject({
    role: "assistant",
    content: [{ text: "Ada here." }],
  });
});

test("an approver takes an escalated chat over from the inbox, and hands it back", async () => {
  const user = await studio.open("user-angry", "chat/desk");
  await send(user, 'do escalate {"reason":"Angry"}', "This conversation is with an operator");
  const page = await studio.open("approver", "inbox?kind=escalation", { expected: /404/ });
  await page.press("Take over");
  await send(page, "I am here.", undefined, "Message as an operator");
  await user.see("I am here.");
  await send(user, "At last");
  await page.see("At last");
  expect(await user.getByRole("button", { name: /Regenerate|Edit message/ }).count()).toBe(0);
  const box = page.getByRole("textbox", { name: "Message as an operator" });
  await box.fill("Not yet sent");
  await page.follow("New chat");
  await page.reload();
  await page
    .getByRole("navigation", { name: "Taken over by you" })
    .getByRole("link", { name: /unanswered/ })
    .click();
  expect(await box.inputValue()).toBe("Not yet sent");
  await page.auditAll("chat-taken-over");
  await page.press("Hand back");
  await page.see("open requests");
  await user.see("An operator has handed back");
  expect(await user.getByRole("log").innerText()).not.toContain("mia");
});

test("the first of 230 messages can be reached", async () => {
  const owner = { tenantId: "acme", userId: "user-long", threadId: "long" };
  for (let n = 1; n <= 230; n++) await studio.runtime.run("shop", `Message ${n}`, owner);
  const page = await studio.open("user-long", "chat/shop/long");
  for (let last = 230; last > 10; last -= 20) {
    await expect.poll(async () => (await said(page)).at(-1)).toBe(`Message ${last}`);
    await page.follow("Earlier messages");
  }
  await expect.poll(async () => (await said(page))[0]).toBe("Message 1");
  await send(page, "One more", 'About "One more"');
});
