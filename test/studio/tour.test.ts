import { expect, test, vi } from "vitest";
import { MemoryStore } from "../../src/adapters/stores/memory.ts";
import { evaluate } from "../../src/features/evals/index.ts";
import { openMemory } from "../../src/features/memory/index.ts";
import { replay, scriptedModel } from "../../src/features/testing/index.ts";
import { escalate, reminders } from "../../src/features/toolkits/index.ts";
import { agent, model } from "../../src/index.ts";
import { visit } from "../support/browser.ts";
import { desk as busyDesk, replies } from "../support/desk.ts";
import { call, httpError, listen, spy } from "../support/helpers.ts";
import { desk, dictated, serve } from "../support/server.ts";
import { showcase } from "../support/showcase.ts";

test("chat, reload in the middle of the stream, approve, open the trace, fork and save as a test", async () => {
  const [writing, refund] = [dictated(), spy(({ amount }) => `paid ${amount}`, { needsApproval: true })];
  const script = scriptedModel(({ turn, prompt }) =>
    turn === 1 ? { toolCalls: [call("refund", { amount: 40 })] } : `By the rule: ${prompt[0].content}`,
  );
  const doStream = (options) =>
    (script.requests.length === 1 && writing.writers.length === 0 ? writing : script).doStream(options);
  const subject = agent({ name: "desk", model: { ...script, doStream }, instructions: "Be kind.", tools: { refund } });
  const { url } = await serve({ agents: [subject] });
  const page = await visit(`${url}/#/chat`);
  await page.see("Talk to desk");
  await page.keyboard.type("Refund my lamp");
  await page.keyboard.press("Enter");
  await page.see("Needs approval");
  await page.audit("chat");
  await page.press("Approve");

  const writer = await vi.waitUntil(() => writing.writers[0], { timeout: 10_000 });
  writer.write("Your **refund** is ");
  await page.see("Your refund is");
  await page.reload();
  await page.see("Your refund is");
  writer.write("on its way.");
  writer.end();
  await page.see("on its way.");
  await page.getByRole("button", { name: "Stop" }).waitFor({ state: "detached" });
  expect(await page.locator(".said, .call summary, .prose").allInnerTexts()).toEqual([
    "Refund my lamp",
    '✓ refund {"amount":40}',
    "Your refund is on its way.",
  ]);

  await page.getByRole("link", { name: "Open trace" }).click();
  await page.see("← refund paid 40");
  const [download] = await Promise.all([page.waitForEvent("download"), page.press("Save as test")]);
  expect((await replay(await download.path(), subject)).text).toBe("Your **refund** is on its way.");
  await page.press("Fork from here");
  await page.getByLabel(/^Instructions/).fill("Be brief.");
  await page.audit("fork");
  await page.press("Start fork");
  await page.see("Forked from turn/2");
  await page.see("By the rule: Be brief.");
  expect(refund.inputs).toEqual([{ amount: 40 }]);
});

test("a chat goes on while calls are pending, and shows reports, reminders and an operator's message once", async () => {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  const render = spy(
    (_, ctx) => {
      ctx.progress({ message: "Rendering", done: 3, total: 10 });
      return released;
    },
    { background: true },
  );
  const subject = busyDesk({ render, refund: spy(() => "paid", { needsApproval: true }), escalate, ...reminders });
  const { url, server } = await serve({ agents: [subject] });
  const page = await visit(`${url}/#/chat`);
  await page.see("Talk to desk");
  async function send(text, shown) {
    await page.getByLabel("Message").fill(text);
    await page.press("Send");
    await page.see(shown);
  }
  await send("do refund", "Needs approval");
  await send("Any news?", "is pending in the background");
  await send("do render", "pending: Rendering 3 of 10");
  await page.locator(".foot .busy").waitFor({ state: "detached" });
  await page.audit("chat-pending");
  release("a picture");
  await page.see("From the background");
  await page.press("Approve");
  await page.getByText("From the background").nth(1).waitFor();
  await send('do set_reminder {"text":"Tea","in":"1s"}', /^Reminder$/);
  await send('do escalate {"reason":"Angry"}', "✓ escalate");

  const inbox = await visit(`${url}/#/inbox`);
  await inbox.see("Needs an operator");
  await inbox.audit("inbox-escalation");
  await inbox.press("Take over");
  await inbox.see("You have taken over this conversation");
  const [{ threadId }] = await server.runtime.runs();
  expect(await server.runtime.getTakeover(threadId)).toMatchObject({ status: "taken-over" });
  await page.see("An operator has taken over");
  await send("Anyone?", "Anyone?");
  await server.runtime.post(threadId, "I am here.");
  await page.see("I am here.");
  await page.getByRole("button", { name: "Stop" }).waitFor({ state: "detached" });
  await page.audit("chat-reports");

  const shown = async () => [
    await page.locator(".said").count(),
    await page.locator(".prose").allInnerTexts(),
    await page.locator(".call summary > :first-child").allInnerTexts(),
  ];
  const expected = [6, await replies(server.runtime, threadId), Array(4).fill("✓")];
  await vi.waitFor(async () => expect((await shown())[1]).toHaveLength(expected[1].length));
  const before = await shown();
  expect([before[0], before[2]]).toEqual([expected[0], expected[2]]);
  await page.reload();
  await vi.waitFor(async () => expect(await shown()).toEqual(before), 10_000);

  await page.getByRole("link", { name: "Open trace" }).first().click();
  await page.getByRole("link", { name: "Report 1" }).click();
  await page.getByRole("link", { name: "The run that it reports for" }).click();
  await page.see("Report 1");
  await page.audit("run-with-report");
});

test("the second click of a double click decides nothing", async () => {
  const { url, client } = await serve({ agents: [desk({ needsApproval: true })] });
  for (const userId of ["ann", "bob"]) await client.run("desk", "Refund", { userId, wait: true });
  const page = await visit(`${url}/#/inbox`);
  const { x, y } = await page.getByRole("button", { name: "Approve" }).last().boundingBox();
  await page.mouse.move(x + 5, y + 5);
  for (const action of ["down", "up"]) await page.mouse[action]({ clickCount: 2 });
  await page.press("Approve");
  await page.see("The call succeeded.");
  expect(await client.inbox()).toMatchObject([{ run: { userId: "bob" } }]);
});

test("text stays text, and nothing is loaded from elsewhere", async () => {
  const other = await listen((_, response) => response.end());
  const evil = `<img src="${other.url}/a" onerror="document.title='x'"><script>document.title='x'</script>\n\n![b](${other.url}/b) [c](javascript:alert(1)) ${">".repeat(9000)}`;
  const { url, client } = await serve({ agents: [desk()] });
  const { id } = await client.run("desk", evil, { threadId: "t", userId: "<b>", wait: true });
  await client.run("desk", `${">".repeat(9000)} deep`, { threadId: "t", userId: "<b>", wait: true });
  const page = await visit(`${url}/#/chat/desk/t`);
  for (const place of ["chat/desk/t", "runs", `runs/${id}`]) {
    await page.goto(`${url}/#/${place}`);
    await page.see("<img src=");
    expect(await page.locator('#app :is(img, script, a[href^="javascript"])').count()).toBe(0);
  }
  expect(other.seen).toEqual([]);
});

test("an outage in an eval and an incomplete run do not look like successes", async () => {
  const store = new MemoryStore();
  const writer = agent({ name: "writer", model: scriptedModel(() => ({ text: "First,", finishReason: "length" })) });
  const down = model(
    scriptedModel(() => httpError(503)),
    { retries: 0 },
  );
  const cases = [{ input: "How?", expected: "So." }];
  await evaluate({ agent: writer, cases, variants: { now: {}, down: { model: down } } }, { store });
  const { url, client } = await serve({ store, agents: [writer] });
  const { id } = await client.run("writer", "How?", { wait: true });

  const page = await visit(`${url}/#/evals`);
  await page.see("1 trial ended in an error");
  await page.audit("outage");
  await page.goto(`${url}/#/runs/${id}`);
  await page.see("Incomplete answer");
  expect(await page.locator("h1 .status").innerText()).toBe("incomplete");
  await page.audit("incomplete");
});

test("every page is sound when it is empty, and says when the server is gone", async () => {
  const memory = await openMemory({ store: ":memory:" });
  const { url, server } = await serve({ agents: [desk()], memory });
  const page = await visit(url, { expected: /ERR_CONNECTION|ERR_EMPTY/ });
  const empties = {
    Inbox: "Nothing is waiting",
    Memory: "Nothing is remembered",
    Schedules: "Nothing is scheduled",
    Budgets: "No tenant has spent anything",
    "Audit trail": "Nothing has been decided",
    Evals: "No evals yet",
    Spending: "Nothing was spent",
    Runs: "No runs yet",
  };
  for (const [name, text] of Object.entries(empties)) {
    await page.getByRole("navigation").getByRole("link", { name }).click();
    await page.see(text);
  }
  await server.close();
  await page.see("The server cannot be reached");
  await page.audit("gone");
});

test.each(["light", "dark"])("every page is sound with runs in it, in the %s theme", async (colorScheme) => {
  const [store, memory, { support, planner, cases }] = [
    new MemoryStore(),
    await openMemory({ store: ":memory:" }),
    showcase(),
  ];
  await memory.remember({ userId: "ann", key: "home_city", text: "Ann lives in Lisbon." });
  await evaluate({ agent: support, cases, variants: { now: {}, "no orders": { without: ["find_order"] } } }, { store });
  const { url, client } = await serve({ store, memory, agents: [support, planner] });
  const plan = await client.run("planner", "Compare our three carriers", { wait: true });
  const { id, requests } = await client.run("support", "My desk lamp arrived broken. Can I get my money back?", {
    userId: "ann",
    wait: true,
  });
  await client.decide(requests[0].id, { approve: true, by: "ops" });
  await client.resume(id, { wait: true });

  const page = await visit(url, { colorScheme });
  const pages = {
    runs: "Compare our",
    [`runs/${plan.id}`]: "Plan 1",
    [`runs/${id}`]: "The exact prompt",
    evals: "against now",
    spending: "Cost for each day",
    memory: "Lisbon",
  };
  for (const [index, [place, text]] of Object.entries(pages).entries()) {
    await page.goto(`${url}/#/${place}`);
    await page.see(text);
    await page.audit(`${colorScheme}-${index}`);
  }
  page.once("dialog", (dialog) => dialog.accept());
  await page.press("Delete");
  await page.see("Nothing is remembered");
  await page.goto(`${url}/#/runs`);
  await page.getByRole("searchbox", { name: "Search" }).fill("carriers");
  await expect.poll(() => page.locator("tbody tr").count(), { timeout: 10_000 }).toBe(1);
});
