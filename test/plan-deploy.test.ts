import { expect, test } from "vitest";
import { project, source } from "./support/project.ts";

const plan = ({ instructions, extra }) =>
  source(`
import { planAndExecute } from "stepwell/patterns";
const object = { type: "object" };
const said = (request) => request.prompt.find(({ role }) => role === "user").content[0].text;
const pay = tool({ inputSchema: object, needsApproval: true, execute: ({ id }) => (log("paid " + id), "paid " + id) });
const cashier = agent({
  name: "cashier",
  instructions: ${JSON.stringify(instructions)},
  tools: { pay },
  model: scriptedModel((request) => String(request.results[0] ?? "") || call("pay", { id: said(request) })),
});
const slow = tool({
  inputSchema: object,
  effect: "read",
  execute: async () => {
    if (existsSync("log.txt")) return "fetched";
    log("fetching");
    await new Promise((resolve) => setTimeout(resolve, 60_000));
  },
});
const step = (id, tools, after = []) => ({ id, task: id, tools, after });
const steps = [step("stock", ["old"]), step("A", ["cashier"]), step("B", ["cashier"]), step("wait", ["slow"], ["stock"])];

export default planAndExecute({
  name: "refunds",
  instructions: ${JSON.stringify(instructions)},
  tools: { cashier: cashier.asTool(), slow, ${extra} },
  model: scriptedModel((request) => (request.tools ? call("final_answer", { steps }) : said(request))),
  stepModel: scriptedModel((request) => {
    const id = /Your step:\\n(\\w+)/.exec(said(request))[1];
    return String(request.results[0] ?? "") || call({ stock: "old", wait: "slow" }[id] ?? "cashier", { task: id });
  }),
});`);

test("two sub-agents that are paused inside a plan outlive a kill and a deploy, and are approved in reverse", async () => {
  const old = 'old: tool({ inputSchema: object, effect: "read", execute: () => "in stock" })';
  const { stepwell, json, read, write } = project({ "agent.ts": plan({ instructions: "Be kind.", extra: old }) });
  const running = stepwell("run", "agent.ts", "Refund A and B.");
  await expect.poll(() => read("log.txt"), { timeout: 20_000 }).toBe("fetching\n");
  await expect.poll(async () => (await json("inbox")).length, { timeout: 20_000 }).toBe(2);
  running.child.kill("SIGKILL");
  expect((await running).status).toBe("SIGKILL");

  write("agent.ts", plan({ instructions: "Be brief.", extra: "" }));
  const [first, second] = await json("inbox");
  expect([first.path, second.path]).toEqual(["A", "B"].map((id) => `1.${id}/turn/1/call/0/turn/1/approval/0`));
  expect(await json("approve", second.id)).toMatchObject({ status: "paused", requests: [{ id: first.id }] });
  const run = await json("approve", first.id);
  expect([run.status, run.stopReason]).toEqual(["done", undefined]);
  for (const result of ["in stock", "paid A", "paid B", "fetched"]) expect(run.text).toContain(result);
  expect(read("log.txt")).toBe("fetching\npaid B\npaid A\n");
}, 90_000);
