import { join } from "node:path";
import { Hono } from "hono";
import { build } from "rolldown";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { createServer } from "../../src/apps/server/index.ts";
import { agent, tool } from "../../src/index.ts";
import { visit } from "../support/browser.ts";
import { byName, linesOf } from "../support/chat.ts";
import { desk } from "../support/desk.ts";
import { gate, spy } from "../support/helpers.ts";
import { ROOT } from "../support/project.ts";
import { dictated } from "../support/server.ts";

let script;
beforeAll(async () => {
  const { output } = await build({ input: join(ROOT, "test/fixtures/chat-page.js"), write: false, logLevel: "silent" });
  script = output[0].code;
});

/** Renders the hook as ann, on the thread "t". `before` may hold a request of the API back, or answer it. */
async function open(agents, { before = async (_) => undefined, expected = undefined, ...options } = {}) {
  const authenticate = (request) => (request.headers.has("authorization") ? byName(request) : undefined);
  const server = await createServer({ store: ":memory:", agents, authenticate, drain: 0 });
  onTestFinished(server.close);
  const app = new Hono()
    .get("/", (c) => c.html('<link rel="icon" href="data:,"><body><script type="module" src="page.js"></script>'))
    .get("/page.js", (c) => c.body(script, 200, { "content-type": "text/javascript" }))
    .use(async (c, next) => (await before(c.req)) ?? next())
    .route("/agents", server);
  const page = await visit(await server.listen({ port: 0, app }), { expected });
  async function show(more = {}) {
    await page.evaluate(`show(${JSON.stringify({ threadId: "t", token: "ann", ...options, ...more })})`);
    await page.waitForFunction("window.chat");
  }
  await show();
  return {
    page,
    show,
    runtime: server.runtime,
    send: (text) => page.evaluate(`void chat.sendMessage(${JSON.stringify({ text })})`),
    shows: (lines) => expect.poll(async () => linesOf(await page.evaluate("chat.messages"))).toEqual(lines),
  };
}

test("a message that is sent before the history has come follows it, and each thread shows its own", async () => {
  const [history, subject] = [gate(), desk({})];
  const before = async ({ method, path }) => void (method === "GET" && path.endsWith("/t") && (await history));
  const { page, show, send, shows, runtime } = await open([subject], { before });
  await runtime.run(subject, "First", { threadId: "t", userId: "ann" });
  await send("Second");
  expect(await page.evaluate("[chat.isLoading, chat.messages]")).toEqual([true, []]);
  history.release();
  await shows(["First", "Hello.", "Second", "Hello."]);

  await show({ threadId: "a/b?c" });
  await shows([]);
  await runtime.run(subject, "From elsewhere", { threadId: "a/b?c", userId: "ann" });
  await shows(["From elsewhere", "Hello."]);
  expect(await page.evaluate("[chat.isLoading, chat.error]")).toEqual([false, undefined]);
});

test("a reply continues after a reload, and stop() cancels its run", async () => {
  const model = dictated();
  const { page, show, send, shows, runtime } = await open([desk({}), agent({ name: "slow", model })], {
    agent: "slow",
  });
  await send("Write.");
  await expect.poll(() => model.writers).toHaveLength(1);
  model.writers[0].write("Once");
  await shows(["Write.", "Once"]);
  await page.reload();
  await show();
  await page.waitForFunction('chat.status === "streaming"');
  model.writers[0].write(" upon");
  await shows(["Write.", "Once upon"]);
  await page.evaluate("chat.stop()");
  await expect.poll(() => runtime.runs()).toMatchObject([{ status: "cancelled" }]);
});

test("approvals and the results of client tools are sent, by the latest callbacks", async () => {
  const tools = { pay: spy(() => "paid", { needsApproval: true }), locate: tool({ runsOn: "client", effect: "read" }) };
  const { page, show, send, shows } = await open([desk(tools)], { city: "Oslo" });
  await send("do pay");
  await shows(["do pay", "[tool-pay approval-requested]"]);
  await page.evaluate(
    "chat.addToolApprovalResponse({ id: chat.messages[1].parts.at(-1).approval.id, approved: true })",
  );
  const paid = ["do pay", '[tool-pay output-available] "paid"'];
  await shows(paid);
  await show({ city: "Bergen" });
  await send("do locate");
  await shows([...paid, "do locate", expect.stringMatching(/^\[tool-locate output-available].*Bergen/s)]);
});

test("a refusal is the chat's error, and a history that the server fails to give is asked for again", async () => {
  let isDown = false;
  const before = async () => (isDown ? new Response(null, { status: 503 }) : undefined);
  const subject = desk({});
  const { page, show, shows, runtime } = await open([subject], { before, token: "", expected: /status of (401|503)/ });
  await page.waitForFunction('chat.error?.code === "unauthenticated" && !chat.isLoading');

  await runtime.run(subject, "Earlier", { threadId: "t", userId: "ann" });
  isDown = true;
  await show({ token: "ann" });
  await page.waitForFunction("chat.error?.status === 503");
  isDown = false;
  await shows(["Earlier", "Hello."]);
  await page.waitForFunction("chat.error === undefined");
});
