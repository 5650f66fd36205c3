import { renameSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { createClient } from "../src/apps/client/index.ts";
import { collect } from "./support/helpers.ts";
import { project, source } from "./support/project.ts";

vi.setConfig({ testTimeout: 120_000 });

const AGENT = source(`
import { version } from "./lib/version.js";
import { sign } from "../outside.ts";
const model = scriptedModel(({ prompt, results }) => {
  const said = prompt.at(-1).content[0].text;
  if (said === "refund" || said === "slow") return call(said);
  return String(results[0] ?? [prompt[0].content, version, sign, process.env.SHOP, prompt.length].join(" "));
});
const refund = tool({ needsApproval: true, execute: () => (log("paid"), "paid by " + version) });
const slow = tool({
  async execute() {
    log("begun");
    while (!existsSync("go")) await new Promise((resolve) => setTimeout(resolve, 20));
    return "ended by " + version;
  },
});
export default agent({ name: "desk", model, instructions: { file: "prompt.txt" }, tools: { refund, slow } });`);

async function start(files = {}) {
  const folder = project({
    "app/package.json": '{ "type": "module" }',
    "app/agent.ts": AGENT,
    "app/prompt.txt": "Polite.",
    "app/lib/version.js": 'export const version = "v1";',
    "app/.env": "SHOP=oslo",
    "outside.ts": 'export const sign = "Ann";',
    ...files,
  });
  const running = folder.stepwell("dev", "--port", "0", { cwd: join(folder.dir, "app") });
  let seen = 0;
  async function see(pattern) {
    const found = await vi.waitUntil(() => pattern.exec(running.output.stderr.slice(seen)), 60_000);
    seen += found.index + found[0].length;
    return found[0];
  }
  const url = await see(/http:\/\/[\d.:]+\d/);
  const client = createClient({ url });
  const say = (text, threadId) => client.run("desk", text, { threadId, wait: true });
  async function save(name, text, pattern = /Reloaded/) {
    folder.write(name, text);
    await see(pattern);
  }
  return { ...folder, running, url, client, see, say, save };
}

test("a save of a prompt, a module or .env is served, and threads and open requests stay", async () => {
  const { say, save, see, write, read, client, dir, url, running } = await start();
  expect((await say("Hi", "t")).text).toBe("Polite. v1 Ann oslo 2");
  const { id, requests } = await say("refund", "u");

  await save("app/prompt.txt", "Brief.");
  // As editors save: another file is renamed over it.
  write("app/prompt.txt~", "Terse.");
  renameSync(join(dir, "app/prompt.txt~"), join(dir, "app/prompt.txt"));
  await see(/Reloaded/);
  await save("app/lib/version.js", 'export const version = "v2";');
  await save("outside.ts", 'export const sign = "Bob";');
  await save("app/.env", "SHOP=rome");
  expect((await say("Hi", "t")).text).toBe("Terse. v2 Bob rome 4");

  await client.decide(requests[0].id, { approve: true });
  expect((await collect(client.events(id))).at(-1)).toMatchObject({ text: "paid by v2" });
  expect(read("app/log.txt")).toBe("paid\n");
  expect(await (await fetch(url)).text()).toContain("Fork from here");
  running.child.kill("SIGINT");
  // What the tools and the store have written has caused no reload.
  expect([(await running).status, running.output.stderr.match(/Reloaded/g).length]).toEqual([0, 5]);
});

test("an error is shown, at the start or later, and no run starts on older code", async () => {
  const { say, save, see, url } = await start({ "app/agent.ts": "\nconst = ;" });
  await see(/agent\.ts:2 cannot be loaded/);
  expect((await fetch(url)).status).toBe(503);
  await save("app/agent.ts", AGENT);
  await save("app/agent.ts", "export default agent({", /error: agent\.ts:1 .*\n.*No new run/);
  await save("app/agent.ts", "process.exit(1);", /ended while it loaded/);
  await expect(say("Hi")).rejects.toMatchObject({ code: "not_loaded", status: 409 });
  expect((await fetch(`${url}/v1/runs`)).status).toBe(200);
  await save("app/agent.ts", 'console.error("stuck"); await new Promise(() => {});', /stuck/);
  await save("app/agent.ts", AGENT.replace("sign,", '"again",'));
  expect((await say("Hi")).text).toContain("again");
});

test("a write that is running at a save ends on the old code, once, and its stream goes on", async () => {
  const { client, save, write, read, say } = await start();
  const { id } = await client.run("desk", "slow");
  const events = collect(client.events(id));
  await vi.waitUntil(() => read("app/log.txt"), 20_000);
  await save("app/lib/version.js", 'export const version = "v2";');
  expect((await say("Hi")).text).toContain("v2");
  write("app/go", "");
  expect((await events).at(-1)).toMatchObject({ status: "done", text: "ended by v1" });
  expect(read("app/log.txt")).toBe("begun\n");
});

test("it is as closed as stepwell serve, and no child outlives it", async () => {
  const { url, running } = await start();
  for (const headers of [{ origin: "https://other.test" }, { "x-forwarded-for": "203.0.113.9" }])
    expect((await fetch(`${url}/v1/runs`, { headers })).status).toBe(403);
  running.child.kill("SIGKILL");
  // The output closes only when every child, which shares it, has exited.
  expect((await running).status).toBe("SIGKILL");
});

test("a store in memory is refused", async () => {
  expect((await project({ "agent.ts": AGENT }).stepwell("dev", "--store", ":memory:")).status).toBe(2);
});
