// The guides, followed as a reader would: their own files and commands, on the packed package. Only the model and the port differ.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { CONNECTION_ERRORS, visit } from "../support/browser.ts";
import { fromTarball, installed, samplesOf } from "../support/installed.ts";
import { cleanEnv, launch } from "../support/project.ts";
import { freePort } from "../support/servers.js";

const asTested = (name) => `${name}@${manifest.devDependencies[name] ?? manifest.dependencies[name]}`;
const { dir } = installed(fromTarball, ...["react", "react-dom", "ai", "@ai-sdk/react", "hono", "vite"].map(asTested));
const until = (check) => vi.waitFor(check, { timeout: 60_000, interval: 100 });

/** It calls the tool that a message asks for, and repeats each result. */
const MODEL = `model: model(scriptedModel(({ prompt, results }) => {
  const said = JSON.stringify(prompt.at(-1).content);
  const call = (toolName, input) => ({ toolCalls: [{ toolName, input }] });
  if (said.includes("Any news?")) return "Nothing yet.";
  if (results.length > 0 || said.includes("[A background call")) return "Result: " + said;
  if (said.includes("Export")) return call("export_report", { report: "april" });
  const [orderId] = /A-\\d+/.exec(said) ?? [];
  return orderId ? call(said.includes("refund") ? "refund" : "get_order", { orderId }) : "Hello.";
}), { price: { input: 3, output: 15 } }),`;

/** Writes a guide's files into a folder. Commands are found by some words of their block. */
async function follow(name) {
  const [page, cwd, port] = [`docs/${name}.md`, join(dir, name), await freePort()];
  const blocks = (languages) => samplesOf(page, languages).map((code) => code.replaceAll("4800", port));
  mkdirSync(cwd);
  for (const code of blocks("tsx?|html")) {
    const scripted = `import { model } from "stepwell"; import { scriptedModel } from "stepwell/testing";
      ${code.replace("agent({", `agent({ ${MODEL}`)}`;
    writeFileSync(join(cwd, /\S+\.\w+/.exec(code)[0]), code.includes("agent({") ? scripted : code);
  }
  // npx would go to the folder that has the package.json.
  const env = { PATH: `${join(dir, "node_modules/.bin")}:${process.env.PATH}` };
  const helper =
    blocks("sh")
      .join("")
      .match(/^api\(\).*/m) ?? "";
  function script(words) {
    const block = blocks("sh").find((each) => each.includes(words));
    expect(block, words).toBeDefined();
    return `${helper}\n${block.replaceAll("npx ", "").replace(/stepwell dev .*/, `$& --port ${port}`)}`;
  }
  return {
    cwd,
    url: `http://127.0.0.1:${port}`,
    async run(words) {
      const { status, stdout, stderr } = await launch("bash", ["-ec", script(words)], { cwd, env });
      expect(status, stdout + stderr).toBe(0);
      return stdout;
    },
    /** Starts commands that keep running, and waits until they print an address. */
    async start(words, flags = "") {
      const options = { cwd, env: { ...cleanEnv(), ...env, NO_COLOR: "1" }, detached: true };
      const child = spawn("bash", ["-ec", script(words).trimEnd() + flags], options);
      const closed = once(child, "close");
      const running = {
        output: "",
        stop(signal = "SIGINT") {
          if (child.exitCode === null && child.signalCode === null) process.kill(-child.pid, signal);
          return closed;
        },
        prints: (text) => until(() => expect(running.output).toContain(text)),
      };
      for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (running.output += text));
      onTestFinished(() => running.stop("SIGKILL"));
      await running.prints("http://");
      return running;
    },
  };
}

async function say(page, text) {
  await page.getByRole("textbox").last().fill(text);
  await page.press("Send");
}

test("the chat app", async () => {
  const { url, start } = await follow("chat-app");
  // The page has no icon, and the last visitor is refused.
  const expected = new RegExp(`status of 404|${CONNECTION_ERRORS.source}`);
  async function refund(page, studio) {
    await say(page, "Please refund order A-17.");
    await page.see("[Waiting for approval]");
    await say(page, "Any news?");
    await page.see("Nothing yet.");
    await page.reload();
    await page.see("[Waiting for approval]");
    await studio.press("Approve");
    await page.see("[Refunded]");
    await page.see("Order A-17 has been refunded.");
  }

  const dev = await start("stepwell dev");
  const vitePort = await freePort();
  await start("npx vite\n", ` --host 127.0.0.1 --port ${vitePort}`);
  const first = await visit(`http://127.0.0.1:${vitePort}`, { expected });
  await refund(first, await visit(`${url}/#/inbox`, { expected }));
  await first.close();
  await dev.stop();

  const { output } = await start("jiti server.ts");
  const page = await visit(url, { expected });
  const [, token] = /The token is (\w+)/.exec(output);
  await refund(page, await visit(`${url}/studio#/inbox`, { expected, token, beside: page }));
  const stranger = await visit(page.url(), { expected });
  await stranger.getByRole("alert").waitFor();
  expect(await stranger.locator("body").innerText()).not.toContain("A-17");
});

test("the multi-tenant service", async () => {
  const { cwd, url, run, start } = await follow("multi-tenant");
  await start("stepwell dev");
  expect(await run("When does order")).toMatch(/Friday.*\n.*Monday/);
  expect(await run("threads/acme-chat-1")).toContain("thread_not_found");
  expect(await run("requests/count")).toMatch(/"status":"paused".*\n\{"count":1}\n\{"count":0}/);
  const studio = await visit(`${url}/#/inbox`, { token: "acme-boss", expected: CONNECTION_ERRORS });
  await studio.press("Approve");
  const asAnn = { headers: { authorization: "Bearer acme-ann" } };
  const thread = async () => (await fetch(`${url}/v1/threads/acme-chat-1`, asAnn)).text();
  await until(async () => expect(await thread()).toContain("Refunded order A-1 of acme."));

  const tenants = join(cwd, "tenants.ts");
  writeFileSync(tenants, readFileSync(tenants, "utf8").replace("usdPerMonth: 10", "usdPerMonth: 0"));
  await until(async () => expect(await run("Hello.")).toContain('"kind":"limit"'));
  expect(await run("delete-tenant.ts")).toMatch(/^\[]\n\[\{.*"acme"/);
});

test("the background jobs", async () => {
  const { url, run, start } = await follow("background-jobs");
  const first = await start("jiti server.ts");
  const { id } = JSON.parse(await run("export-march"));
  expect(JSON.parse(await run("export-march")).id).toBe(id);
  await first.prints("page 2");
  await first.stop("SIGKILL");
  const second = await start("jiti server.ts");
  const read = async () => (await fetch(`${url}/v1/runs/${id}`)).json();
  await until(async () => expect((await read()).signals).toMatchObject([{ name: "printed:march" }]));
  expect(second.output).not.toContain("page 1");
  expect([await run("delivery-1"), await run("delivery-1")].join()).toMatch(/delivered.*repeat/);
  await until(async () => expect((await read()).text).toBe("Printed 40 copies of march."));
  expect(await run("jiti schedule.ts")).toContain("daily");
  await run("schedules remove");
  await second.stop();

  await start("stepwell dev");
  const studio = await visit(`${url}/#/chat`, { expected: CONNECTION_ERRORS });
  await say(studio, "Export the report named april.");
  await studio.see("Rendering");
  await run("printed:april");
  await studio.see(/^Result: .*Printed 12 copies of april/);
});
