import { beforeAll, expect, test, vi } from "vitest";
import { ToolError } from "../../src/index.ts";
import { PHONE } from "../support/browser.ts";
import { desk } from "../support/desk.ts";
import { delay, forever, gate, spy } from "../support/helpers.ts";
import { serveStudio } from "../support/studio.ts";

const ITEM = { type: "object", properties: { sku: { type: "string" }, count: { type: "integer" } }, required: ["sku"] };
const tools = {
  ship: spy(() => "shipped", {
    needsApproval: true,
    inputSchema: {
      type: "object",
      properties: {
        items: { type: "array", items: ITEM },
        address: { type: "object", properties: { city: { type: "string" }, express: { type: "boolean" } } },
        notes: { type: "array", items: { type: "string" } },
      },
    },
  }),
  wire: spy(() => "wired", { needsApproval: { approvers: 2 } }),
  soon: spy(() => "ok", { needsApproval: true, expiry: { timeout: "8s", onTimeout: "deny" } }),
  broken: spy(() => Promise.reject(new ToolError("The bank refused.")), { needsApproval: true }),
  hang: spy(forever),
  look: spy(() => "seen", { effect: "read" }),
};

let studio;
beforeAll(async () => {
  studio = await serveStudio({ agents: [desk(tools), desk(tools, { name: "short", limits: { turns: 1 } })] });
});

const ask = (userId, input, agent = "desk") => studio.as(userId).run(agent, input, { wait: true });
const cardOf = (page, text) => page.locator(".request").filter({ hasText: text });
const button = (card, name) => card.getByRole("button", { name, exact: true });

test("all of 300 requests can be reached, by pages and by search, and Back returns to each", async () => {
  const page = await studio.open("approver", "inbox?agent=shop");
  await page.see("300 open requests");
  await page.see("Order A-0 arrived broken, so the policy allows a full refund.");
  await page.auditAll("inbox");
  await page.follow("Next page");
  await page.see("Refund order A-39");
  await page.getByRole("searchbox").fill("USER-299 a-299");
  await page.see("1 open request");
  await page.getByText("The conversation").click();
  await expect.poll(() => page.locator(".said").allInnerTexts()).toEqual(["Refund order A-299"]);
  await page.auditAll("inbox-conversation");
  await page.goBack();
  await page.see("Refund order A-39");
  expect(await page.getByRole("searchbox").inputValue()).toBe("");
  expect(await page.getByRole("navigation").getByRole("link").allInnerTexts()).toEqual([
    expect.stringMatching(/^Inbox/),
    "Chat",
  ]);
  await (await studio.open("outsider", "inbox")).see("Nothing is waiting");
});

test.each([0, 400])(
  "a double click on an edit pays once, and shows the edited amount (server %i ms slow)",
  async (ms) => {
    const page = await studio.open("approver", "inbox?agent=shop", ms ? { viewport: PHONE } : {});
    const [card, next] = [page.locator(".request").first(), page.locator(".request").nth(1)];
    const placeOfNext = () => next.evaluate(({ offsetTop }) => offsetTop);
    const paid = studio.shop.paid.length;
    await button(card, "Edit").click();
    await card.getByLabel("Amount").fill("45.50");
    const place = await placeOfNext();
    studio.before = () => delay(ms);
    await button(card, "Approve with changes").dblclick({ delay: 60 });
    await card.getByText("Approved by mia, with edited arguments. The call succeeded.").waitFor();
    studio.before = undefined;
    expect(await card.locator(".fields").innerText()).toMatch(/Amount\s+45\.5$/);
    expect(await placeOfNext()).toBeGreaterThanOrEqual(place);
    expect(studio.shop.paid.slice(paid)).toEqual([{ orderId: expect.any(String), amount: 45.5 }]);

    const n = studio.shop.paid.at(-1).orderId.slice(2);
    const chat = await studio.open(`user-${n}`, `chat/shop/thread-${n}`);
    await chat.see("Approved, with edited arguments. The call succeeded.");
    expect(await chat.getByRole("log").innerText()).not.toMatch(/120|mia/);
  },
);

test("each way in which a request ends has its own words, and only a success is green", async () => {
  const page = await studio.open("approver", "inbox?search=user-ends");
  const runs = [];
  for (const tool of ["ship", "ship", "ship", "broken", "soon"])
    runs.push(await ask("user-ends", `do ${tool} {"notes":["n${runs.length}"]}`));
  await expect.poll(() => page.locator(".request").count()).toBe(5);
  const other = studio.as("approver2");
  await other.decide(runs[0].requests[0].id, { approve: true });
  await other.decide(runs[1].requests[0].id, { approve: false, reason: "Too late" });
  await studio.as("user-ends").cancel(runs[2].id);
  await other.decide(runs[3].requests[0].id, { approve: true });
  const outcomes = () =>
    page.locator(".outcome").evaluateAll((all) => all.map((each) => `${each.classList[1]}: ${each.textContent}`));
  await expect
    .poll(outcomes)
    .toEqual([
      "good: Approved by max. The call succeeded.",
      "bad: Denied by max (Too late). The call was not made.",
      "soft: Closed without a decision, because the run was cancelled.",
      "bad: Approved by max. The call failed.",
      "soft: It has expired, and was denied. The call was not made.",
    ]);
  await page.auditAll("inbox-outcomes");
  await page.press("Clear decided requests");
  await page.see("No matching requests");
});

test("of two people who deny at once, the second is told so, and keeps their reason", async () => {
  const pages = await Promise.all(
    ["approver", "approver2"].map((token) => studio.open(token, "inbox?search=user-200")),
  );
  const [both, held] = [gate(), []];
  studio.before = ({ method }) => method === "POST" && (held.push(method) < 2 ? both : both.release());
  for (const [index, page] of pages.entries()) {
    await page.press("Deny");
    await page.getByLabel(/^Reason/).fill(`Reason ${index}`);
    await page.press("Confirm denial");
  }
  const told = () => Promise.all(pages.map((page) => page.getByRole("alert").allInnerTexts()));
  await expect.poll(async () => (await told()).flat()).toEqual([expect.stringContaining("was not recorded")]);
  studio.before = undefined;
  const second = (await told()).findIndex(({ length }) => length > 0);
  await pages[second].see(`Your reason was not recorded either: “Reason ${second}”`);
  for (const page of pages) await page.see(`Denied by ${["max (Reason 1)", "mia (Reason 0)"][second]}.`);
});

test("two approvers see the count, and an edit has to be read before it can be approved", async () => {
  await ask("user-two", 'do wire {"amount":9000}');
  const [mia, max] = await Promise.all(
    ["approver", "approver2"].map((token) => studio.open(token, "inbox?search=user-two")),
  );
  await max.see("0 of 2 approvals");
  await mia.press("Edit");
  await mia.getByLabel("Amount").fill("900");
  await mia.press("Approve with changes");
  await mia.see("1 of 2 approvals: mia.");
  await expect.poll(() => mia.locator(".request button").allInnerTexts()).toEqual(["Deny"]);
  await max.see("The arguments were edited by mia.");
  expect(await max.locator(".request button").allInnerTexts()).toEqual(["I have read the new arguments"]);
  await max.auditAll("inbox-two-approvers");
  await max.press("I have read the new arguments");
  await max.press("Approve");
  await mia.see("Approved by mia and max");
  await expect.poll(() => tools.wire.inputs).toEqual([{ amount: 900 }]);
});

test("lists and objects are edited in fields, on a phone", async () => {
  const input = { items: [{ sku: "lamp", count: 1 }, { sku: "desk" }], address: { city: "Oslo", express: true } };
  await ask("user-lists", `do ship ${JSON.stringify(input)}`);
  const page = await studio.open("approver", "inbox?search=user-lists", { viewport: PHONE });
  await page.press("Edit");
  await page.press("Remove Items 1");
  await page.press("Add to Items");
  await page.getByLabel("Sku").last().fill("chair");
  await page.getByLabel("Count").last().fill("4");
  await page.getByLabel("Express").selectOption("No");
  await page.auditAll("inbox-edit");
  await page.press("Approve with changes");
  await page.see("The call succeeded.");
  expect(tools.ship.inputs.at(-1)).toEqual({
    items: [{ sku: "desk" }, { sku: "chair", count: 4 }],
    address: { city: "Oslo", express: false },
  });
});

test("a limit takes any new total", async () => {
  const { id } = await ask("user-limit", "do look", "short");
  const page = await studio.open("approver", "inbox?kind=limit", { expected: /400/ });
  await page.press("Set a limit");
  await page.getByLabel(/^Limit The/).fill("1");
  await page.press("Raise the limit");
  await page.see("must be more than 1");
  await page.getByLabel(/^Limit The/).fill("7");
  await page.press("Raise the limit");
  await page.see("Raised by mia to 7 turns.");
  await expect.poll(async () => (await studio.runtime.get(id)).status).toBe("done");
});

test("after a restart, a call in doubt takes its result", async () => {
  const { id } = await studio.as("user-doubt").run("desk", "do hang");
  await vi.waitUntil(() => tools.hang.inputs.length > 0, 10_000);
  await studio.stop();
  await studio.start();
  const page = await studio.open("approver", "inbox?kind=in_doubt");
  await page.press("Yes, it happened");
  await page.getByLabel(/^Result/).fill('{"receipt": 77}');
  await page.press("Confirm that it happened");
  await cardOf(page, 'Marked as done by mia, with the result {"receipt":77}.').waitFor();
  await expect
    .poll(async () => studio.runtime.get(id))
    .toMatchObject({ text: expect.stringContaining('"receipt":77') });
});
