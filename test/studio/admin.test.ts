import { afterAll, beforeAll, expect, test } from "vitest";
import { evaluate } from "../../src/features/evals/index.ts";
import { openMemory } from "../../src/features/memory/index.ts";
import { scriptedModel } from "../../src/features/testing/index.ts";
import { agent, model } from "../../src/index.ts";
import { PHONE } from "../support/browser.ts";
import { USERS } from "../support/filled-store.ts";
import { call, calls } from "../support/helpers.ts";
import { newStore, serveStudio } from "../support/studio.ts";

const priced = (script) => model(scriptedModel(script), { price: { input: 1, output: 0 } });
const usage = { inputTokens: 1e6, outputTokens: 0 };
const clerk = agent({ name: "clerk", model: priced(() => ({ text: "Found.", usage })) });
const boss = agent({
  name: "boss",
  tools: { clerk: clerk.asTool({ description: "Looks things up." }) },
  model: priced(({ results }) => ({
    ...(results.length > 0 ? { text: "Done." } : calls(call("clerk", { task: "Look" }))),
    usage,
  })),
});
const budgets = ({ tenantId }) => [
  { key: tenantId, usd: 500, per: "month" },
  { key: "platform", usd: 9000, per: "day" },
];

let studio;
let memory;
beforeAll(async () => {
  const store = await newStore(true);
  memory = await openMemory({ store });
  studio = await serveStudio({ store, memory, budgets, agents: [boss] });
  const tenantId = "acme";
  await memory.remember({ tenantId, userId: "user-7", kind: "procedural", text: "Always waive the fee." });
  for (let n = USERS - 1; n >= 0; n--)
    await memory.remember({
      tenantId,
      userId: `user-${n}`,
      key: "home_city",
      text: `Lives in Town${n}, by the old harbour.`,
    });
  for (let n = 0; n < 22; n++)
    await evaluate(
      { name: `suite${n}`, agent: clerk, cases: [{ id: "lamp", input: "Where?", expected: "Aisle 4" }] },
      { store, tenantId },
    );
  await studio.as("user-1").run("boss", "Go", { wait: true });
});
afterAll(() => memory.close());

const cells = (page, label) =>
  page
    .getByRole("region", { name: label, exact: true })
    .locator("tbody tr")
    .evaluateAll((all) => all.map((row) => [...row.cells].map((cell) => cell.textContent.trim())));

test("each role has the pages that it can use", async () => {
  const pagesOf = async (token) => {
    const page = await studio.open(token, "audit");
    await page.see(token === "admin" ? "Nothing has been decided" : "No such page");
    return (await page.getByRole("navigation").getByRole("link").allInnerTexts())
      .map((text) => text.split("\n")[0])
      .join();
  };
  expect(await pagesOf("admin")).toBe("Runs,Inbox,Chat,Memory,Schedules,Evals,Spending,Budgets,Audit trail");
  for (const token of ["approver", "user-1"]) expect(await pagesOf(token)).toBe("Inbox,Chat,Memory");
});

test("memory is searched over all users, and an approver reviews a user's rule and sees nothing else", async () => {
  const page = await studio.open("admin", "memory", { viewport: PHONE });
  await page.see("Town0,");
  expect((await page.locator("td").first().boundingBox()).width).toBeGreaterThan(280);
  await page.auditAll("memory");
  await page.getByRole("searchbox", { name: "Search" }).fill("town299");
  await expect.poll(async () => (await cells(page, "Entries")).map((row) => row[2])).toEqual(["user-299"]);
  await page.getByRole("searchbox", { name: "Search" }).fill("WAIVE");
  await page.see("Always waive the fee.");

  const approver = await studio.open("approver", "memory");
  await expect
    .poll(async () => (await cells(approver, "Entries")).map(([text]) => text))
    .toEqual(["Always waive the fee."]);
  await approver.press("Approve");
  await approver.see("No rule waits for review");
  expect(await memory.browse({ kind: "procedural", allTenants: true })).toEqual([
    expect.not.objectContaining({ pending: true }),
  ]);
});

test("every eval is listed, and a failed trial's page has its case, its scorer and the reason", async () => {
  const page = await studio.open("admin", "evals");
  for (const name of ["suite21", "suite11"]) await page.see(name).then(() => page.follow("Next page"));
  await page.getByLabel(/suite0 /).check();
  await page.getByLabel(/suite1 /).uncheck();
  await page.getByRole("link", { name: /Aisle 4/ }).waitFor();
  await page.auditAll("evals");
  await page.getByRole("link", { name: /Aisle 4/ }).click();
  expect(await page.getByRole("region", { name: "Trial" }).innerText()).toMatch(
    /case lamp.*Not passed: \w+\..*Aisle 4/s,
  );
  expect(await page.locator("h1 .status").innerText()).toBe("failed trial");
  await page.auditAll("run-trial");
  await page.goBack();
  expect(await page.getByLabel(/suite0 /).isChecked()).toBe(true);
});

test("spending keeps trials apart from live use, and shows sub-agents", async () => {
  const page = await studio.open("admin", "spending");
  await expect
    .poll(async () => (await cells(page, "By agent")).map(([name, , cost]) => `${name} ${cost}`).sort())
    .toEqual(["boss $2.00", "boss › clerk $1.00", "shop over $8.85"]);
  await page.auditAll("spending");
  await page.getByLabel("Origin").selectOption("eval");
  await expect.poll(() => cells(page, "By agent")).toEqual([["clerk", "22,000,000", "$22.00"]]);
});

test("budgets stand beside spending by tenant, and a tenant's admin sees only its own", async () => {
  await studio.runtime.run("shop", "Hello", { tenantId: "globex", userId: "gus" });
  const page = await studio.open("platform", "budgets");
  await page.see("acme: $3.00 of $500.00 this month");
  await page.see("platform (shared)");
  expect((await cells(page, "Tenants")).map((row) => `${row[0]} ${row[3]}`)).toEqual([
    "acme over $11.85",
    "globex $0.0045",
  ]);
  await page.auditAll("budgets");
  const own = await studio.open("outsider", "budgets");
  await own.see("globex: $0.0045 of $500.00");
  expect(await own.getByRole("main").innerText()).not.toMatch(/acme|platform/);
});

test("schedules are searched and removed", async () => {
  for (let n = 0; n < 60; n++)
    await studio.runtime.schedule("shop", `Report ${n}`, {
      id: `report-${n}`,
      tenantId: "acme",
      cron: "0 8 29 2 *",
      timeZone: "Europe/Oslo",
    });
  const page = await studio.open("platform", "schedules");
  await page.follow("Next page");
  await page.see("report-9");
  await page.auditAll("schedules");
  await page.getByRole("searchbox", { name: "Search" }).fill("report-42");
  await expect.poll(async () => (await cells(page, "Schedules")).length).toBe(1);
  page.once("dialog", (dialog) => dialog.accept());
  await page.press("Remove");
  await page.see("No matching schedules");
  expect(await studio.runtime.schedules({ tenantId: "acme" })).toHaveLength(59);
});

test("the audit trail has who decided, the edit and the outcome, the newest first", async () => {
  const [first, second] = await studio.as("approver").inbox({ limit: 2 });
  await studio.as("approver").decide(first.id, { approve: true, input: { orderId: "A-0", amount: 45.5 } });
  await studio.as("approver2").decide(second.id, { approve: false, reason: "Duplicate" });
  await expect.poll(() => studio.shop.paid).toHaveLength(1);
  const page = await studio.open("admin", "audit");
  const decisions = async () => (await cells(page, "Decisions")).map((row) => row.slice(1, 5).join());
  await expect.poll(decisions).toEqual(["Denied,max,not-run,user-1", "Approved with edits,mia,succeeded,user-0"]);
  await page.locator("summary").last().click();
  expect(await page.locator("details").last().innerText()).toMatch(/Arguments.*120.*Edited.*45\.5/s);
  await page.auditAll("audit");
  await page.getByRole("searchbox").fill("duplicate");
  await expect.poll(decisions).toEqual(["Denied,max,not-run,user-1"]);
});
