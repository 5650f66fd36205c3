import { expect, test, vi } from "vitest";
import { createClient } from "../../src/apps/client/index.ts";
import { followedChat, linesOf } from "../support/chat.ts";
import { desk } from "../support/desk.ts";
import { gate, spy } from "../support/helpers.ts";
import { project, source } from "../support/project.ts";
import { serve } from "../support/server.ts";
import { freePort } from "../support/servers.js";
import { newPostgresUrl, serverAt } from "../support/stores.ts";

const until = (check) => vi.waitFor(check, { timeout: 50_000, interval: 50 });

const SHOP = source(`
const refund = workflow({
  name: "refund",
  inputSchema: { type: "object" },
  async run(_, ctx) {
    await ctx.step("pay", () => log("paid"));
    return ctx.waitForSignal("confirm", { name: "bank:A-17" });
  },
});
const model = scriptedModel(({ prompt }) => {
  const last = JSON.stringify(prompt.at(-1).content);
  if (last.includes("transfer 981")) return "Your refund is confirmed.";
  return last.includes("Refund A-17") ? call("refund") : "It is still pending.";
});
export default agent({ name: "desk", model, tools: { refund: refund.asTool({ needsApproval: true }) } });

const CALLERS = { ann: { userId: "ann" }, manager: { userId: "max", approves: "all" }, ops: { admin: true }, bank: { signals: true } };
export const server = { authenticate: (request) => CALLERS[request.headers.get("authorization")?.slice(7)] };`);

const DEPLOYMENTS = {
  SQLite: () => [],
  "PostgreSQL with Temporal": () => [
    "--temporal",
    serverAt("TEST_TEMPORAL"),
    { env: { STEPWELL_STORE: newPostgresUrl() } },
  ],
};

test.each(Object.keys(DEPLOYMENTS))(
  "a refund is paid and confirmed once, through a killed server, on %s",
  async (name) => {
    const { stepwell, read } = project({ "shop.ts": SHOP });
    const [port, args] = [String(await freePort()), DEPLOYMENTS[name]()];
    const url = `http://127.0.0.1:${port}`;
    async function start() {
      const server = stepwell("serve", "shop.ts", "--port", port, ...args);
      await until(() => expect(server.output.stderr).toContain(url));
      return { kill: () => server.child.kill("SIGKILL") && server };
    }
    const [ann, manager, ops, bank] = ["ann", "manager", "ops", "bank"].map((token) => createClient({ url, token }));

    const first = await start();
    const chat = followedChat(url, { token: "ann" });
    const shows = (lines) => until(() => expect([chat.status, linesOf(chat.messages)]).toEqual(["ready", lines]));
    await chat.sendMessage({ text: "Refund A-17, please." });
    await chat.sendMessage({ text: "Any news?" });
    const lines = ["Refund A-17, please.", "[tool-refund approval-requested]", "Any news?", "It is still pending."];
    await shows(lines);

    await first.kill();
    const second = await start();
    const [request, ...others] = await manager.inbox();
    expect([request.tool, others, read("log.txt")]).toEqual(["refund", [], undefined]);
    await manager.decide(request.id, { approve: true });
    await chat.sendMessage({ text: "And now?" });
    lines.push("And now?", "It is still pending.");
    await shows(lines.with(1, "[tool-refund input-available]"));

    const sent = await Promise.all([1, 2].map(() => bank.signal("bank:A-17", "transfer 981", { key: "delivery-1" })));
    expect(sent.filter(({ status }) => status === "repeat")).toHaveLength(1);
    await until(async () => expect((await ann.runs()).map(({ status }) => status)).toEqual(Array(4).fill("done")));
    // What follows it in the stream shows that no second confirmation is on its way.
    await ops.post("t", "Sorry for the wait.");
    const end = [
      ...lines.with(1, "[tool-refund output-available]"),
      "Your refund is confirmed.",
      "Sorry for the wait.",
    ];
    await shows(end);
    expect([linesOf(await ann.chatHistory("t")), read("log.txt")]).toEqual([end, "paid\n"]);
    await second.kill();
  },
);

test("progress reaches a follower who joins late, on another server", async () => {
  const [store, done] = [newPostgresUrl(), gate()];
  const render = spy(
    ({ name }, { progress }) => {
      progress({ message: name });
      return done;
    },
    { background: true, effect: "read" },
  );
  const agents = [desk({ render })];
  const [near, far] = [await serve({ agents, store }), await serve({ agents, store, concurrency: 0 })];
  const { id } = await near.client.run("desk", 'do render {"name":"a"}; do render {"name":"b"}', { wait: true });
  const messages = [];
  for await (const event of far.client.events(id))
    if (event.type === "tool-progress" && messages.push(event.message) === 2) done.release("ok");
  expect(messages.sort()).toEqual(["a", "b"]);
});
