// The reference application as its users meet it: in its own process, in Chromium, on the built package.
import { join } from "node:path";
import { Webhook } from "standardwebhooks";
import { build } from "vite";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { openDatabase, secretOf } from "../../examples/reference-app/database.ts";
import { SHOPS } from "../../examples/reference-app/shops.ts";
import { CONNECTION_ERRORS, visit } from "../support/browser.ts";
import { tempDir } from "../support/helpers.ts";
import { launch, project, ROOT } from "../support/project.ts";
import { signIn, startApp } from "../support/reference-app.ts";
import { freePort } from "../support/servers.js";

beforeAll(async () => {
  // Vitest has set NODE_ENV, so this is React's development build, which warns and runs effects twice.
  await build({ root: join(ROOT, "examples/reference-app/page") });
});

/** The bank pays only when the test calls `settle()`. */
async function newDesk(more = {}) {
  const dir = tempDir();
  const files = { store: join(dir, "runs.db"), database: join(dir, "shops.db") };
  const options = { ...files, port: await freePort(), bankDelaySeconds: 3600, ...more };
  const app = await startApp(options);
  const db = await openDatabase(files.database);
  onTestFinished(db.close);
  return {
    ...app,
    options,
    db,
    settle: () => db.query("UPDATE bank_transfers SET due_at = 0"),
    transfers: async () =>
      (await db.query("SELECT * FROM bank_transfers")).map((row) => ({ ...row, ...JSON.parse(row.transfer) })),
  };
}

const say = async (page, text) => {
  await page.getByRole("textbox").fill(text);
  await page.press("Send");
};
const linesOf = (page) => page.getByRole("log").locator("p").allInnerTexts();

/** Staff get a second tab in the same browser. */
async function staffTab(url, beside, name) {
  const start = await visit(url, { beside, expected: CONNECTION_ERRORS });
  const [tab] = await Promise.all([start.waitForEvent("popup"), start.press(`${name} staff`)]);
  await tab.waitForURL(/#\/inbox/);
  await tab.close();
  await start.goto(`${url}/studio#/inbox`);
  return start;
}

test("a refund is approved by its own shop, survives a kill, is paid once and appears on the page", async () => {
  const { url, options, stop, db, settle, transfers } = await newDesk();
  const maya = await visit(url, { expected: CONNECTION_ERRORS });
  await maya.see("Summit Gear");
  await maya.auditAll("app-sign-in");
  await maya.press("Maya Okafor customer");
  await say(maya, "When will my bookshelf arrive?");
  await maya.see("Your oak bookshelf: arrives on 12 March.");
  await say(maya, "Please refund the lamp.");
  await maya.see("Waiting for our staff");
  await maya.reload();
  await say(maya, "Any news?");
  const start = [
    "When will my bookshelf arrive?",
    "Your oak bookshelf: arrives on 12 March.",
    "Please refund the lamp.",
  ];
  const news = ["Any news?", "Your refund is still pending."];
  const waiting = [...start, "Your refund is in progress.", "Waiting for our staff to approve it.", ...news];
  await expect.poll(() => linesOf(maya)).toEqual(waiting);

  // The other shop has a customer and an order with the same ids.
  const other = await visit(url, { expected: CONNECTION_ERRORS });
  await other.press("Maya Chen customer");
  await say(other, "Where is my lamp?");
  await expect.poll(() => linesOf(other)).toEqual(["Where is my lamp?", "You have no such order."]);
  await (await staffTab(url, other, "Rosa Diaz")).see("Nothing is waiting");
  const [own, sam, rosa, ...strangers] = await Promise.all(
    ["birch/maya", "birch/sam", "summit/rosa", "summit/maya", "birch/tomas"].map((account) => signIn(url, account)),
  );
  const [[request], [thread]] = [await sam.inbox(), await own.threads()];
  for (const client of [rosa, ...strangers]) {
    await expect(client.thread(thread.id)).rejects.toMatchObject({ status: 404 });
    await expect(client.decide(request.id, { approve: true })).rejects.toMatchObject({ status: 404 });
  }
  expect(await rosa.chatHistory(thread.id)).toEqual([]);
  await expect(own.decide(request.id, { approve: true })).rejects.toMatchObject({ status: 403 });
  expect(await transfers()).toEqual([]);

  const inbox = await staffTab(url, maya, "Sam Berg");
  await inbox.see("Refund the desk lamp of order A-1001?");
  await inbox.press("Approve");
  await expect.poll(() => linesOf(maya)).toEqual([...start, "Your refund is in progress.", ...news]);
  await maya.see("Refund sent to the bank");

  const [{ transfer, idempotency_key: id }] = await transfers();
  const deliver = (secret) => {
    const now = new Date();
    const headers = {
      "webhook-id": id,
      "webhook-timestamp": String(Math.floor(now / 1000)),
      "webhook-signature": new Webhook(secret).sign(id, now, transfer),
    };
    return fetch(`${url}/webhooks/bank`, { method: "POST", headers, body: transfer });
  };
  expect((await deliver(btoa("not the bank's secret"))).status).toBe(401);
  expect(await db.query("SELECT paid_at FROM refunds")).toEqual([{ paid_at: null }]);

  await stop("SIGKILL");
  const second = await startApp({ ...options, reportCron: "*/2 * * * * *" });
  await settle();
  const paid = "The bank has paid $49 back for order A-1001.";
  const end = [...start, paid, ...news, `News of your refund: ${paid}`];
  await expect.poll(() => linesOf(maya)).toEqual(end);
  await maya.see("Refund paid");
  await expect.poll(transfers).toMatchObject([{ shop: "birch", orderId: "A-1001", amount: 49, deliveries: 2 }]);
  expect(await (await deliver(await secretOf(db, "bank"))).json()).toEqual({ status: "repeat" });
  await maya.auditAll("app-paid");
  await maya.reload();
  await expect.poll(() => linesOf(maya)).toEqual(end);
  await other.reload();
  await other.see("two-person tent");
  expect(await other.locator("body").innerText()).not.toMatch(/Refund|Birch/);

  async function reportOf(staff) {
    const [latest] = await staff.runs({ agent: "daily-report", status: "done", limit: 1 });
    return latest && (await staff.get(latest.id)).text;
  }
  const report = (figure) => `Refunds paid in the last 24 hours: ${figure}. Waiting for the bank: 0 ($0).`;
  await expect.poll(() => Promise.all([sam, rosa].map(reportOf))).toEqual([report("1 ($49)"), report("0 ($0)")]);
  await expect(own.run("daily-report", null)).rejects.toMatchObject({ code: "agent_not_found" });
  expect(await second.stop("SIGTERM")).toMatchObject({ status: 0, stderr: "" });
});

test("two chats that ask for one refund get one transfer, and a shop's budget stops only that shop", async () => {
  const shops = SHOPS.map((shop) => (shop.id === "summit" ? { ...shop, usdPerMonth: 0.025 } : shop));
  const { url, settle, transfers } = await newDesk({ shops });
  const summit = await visit(url);
  await summit.press("Maya Chen customer");
  await say(summit, "Where is my torch?");
  await summit.see("Your head torch: being packed.");
  await say(summit, "Where is my tent?");
  await summit.see("spending limit");

  const [maya, sam] = [await signIn(url, "birch/maya"), await signIn(url, "birch/sam")];
  const runs = await Promise.all([1, 2].map(() => maya.run("support", "Refund the lamp.", { wait: true })));
  await Promise.all((await sam.inbox()).map(({ id }) => sam.decide(id, { approve: true, input: { amount: 30 } })));
  await expect.poll(transfers).toHaveLength(1);
  await settle();
  await expect
    .poll(async () => (await Promise.all(runs.map(({ id }) => maya.get(id)))).map(({ text }) => text).sort())
    .toEqual([
      "About your refund: Order A-1001 already has a refund.",
      "About your refund: The bank has paid $30 back for order A-1001.",
    ]);
  expect(await transfers()).toMatchObject([{ amount: 30 }]);
});

test("the eval gate passes, and fails on a model that refunds unasked", async () => {
  const { stepwell } = project();
  const suite = join(ROOT, "test/fixtures/reference-app/evals.ts");
  const good = await stepwell("eval", suite, "--report", "baseline.json");
  expect(good.status, good.stdout + good.stderr).toBe(0);
  const bad = await stepwell("eval", suite, "--baseline", "baseline.json", { env: { CARELESS: "1" } });
  expect([bad.status, bad.stdout + bad.stderr]).toEqual([1, expect.stringMatching(/delivery.*refund/s)]);
});

test("the start command prints the addresses, and stops on Ctrl-C", async () => {
  const env = { PORT: String(await freePort()), STEPWELL_STORE: ":memory:", DATABASE_URL: ":memory:" };
  const args = ["node_modules/jiti/lib/jiti-cli.mjs", "examples/reference-app/main.ts"];
  const running = launch(process.execPath, args, { env });
  onTestFinished(() => void running.child.kill("SIGKILL"));
  await expect.poll(() => running.output.stdout).toContain("Staff");
  const pages = await Promise.all(running.output.stdout.match(/http\S+/g).map((address) => fetch(address)));
  expect(pages.map(({ status }) => status)).toEqual([200, 200, 200]);
  running.child.kill("SIGINT");
  expect(await running).toMatchObject({ status: 0, stderr: "" });
});
