// The tutorial's files and commands, in their order, against the packed package. A script stands in for the model.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { tempDir } from "../support/helpers.ts";
import { fileNameOf, fromTarball } from "../support/installed.ts";
import { launch, ROOT } from "../support/project.ts";
import { freePort } from "../support/servers.js";

const MODEL = `
import { scriptedModel } from "stepwell/testing";
export const server = {
  model: scriptedModel(({ prompt, results }) => {
    const said = JSON.stringify(prompt.at(-1));
    const call = { toolName: /refund/.test(said) ? "refund" : "get_order", input: { orderId: /A-\\d+/.exec(said)?.[0] } };
    return results.length > 0 ? JSON.stringify(results[0]) : { toolCalls: [call] };
  }),
};`;

const blocks = [...readFileSync(join(ROOT, "docs/tutorial.md"), "utf8").matchAll(/^```(\w+)\n(.*?)^```/gms)];

test("the tutorial works as it is written", async () => {
  const cwd = tempDir();
  await fromTarball(cwd);
  const port = String(await freePort());
  const env = { npm_config_prefer_offline: "true", npm_config_audit: "false" };
  const shell = (script) => launch("bash", ["-c", script], { cwd, env });
  const first = async (command) => JSON.parse((await shell(`npx stepwell ${command} --json`)).stdout)[0].id;
  const done = [];

  /** Starts a command that keeps serving, and resolves to its output once it is ready. */
  async function serve(script) {
    const running = launch("setsid", ["bash", "-c", script], { cwd, env });
    const stop = () => process.kill(-running.child.pid, "SIGINT") && running;
    await vi.waitUntil(() => /Ready|Serving/.test(running.output.stderr), 60_000);
    return { stdout: running.output.stdout, stop };
  }

  for (const [, language, text] of blocks) {
    const code = text.replaceAll("4800", port);
    if (language !== "sh") {
      const name = fileNameOf(code) ?? "prompt.md";
      writeFileSync(join(cwd, name), name === "agent.ts" ? code + MODEL : code);
    } else if (code.includes("npm run dev")) {
      await (await serve(`${code.trim()} -- --port ${port} --model ollama/none`)).stop();
    } else if (code.includes("stepwell serve")) {
      const { stdout, stop } = await serve(code);
      onTestFinished(stop);
      env.STEPWELL_TOKEN = /token is (\w+)/.exec(stdout)[1];
    } else if (!code.includes("stepwell pull")) {
      for (const line of code.trim().split(/(?<!\\)\n/)) {
        const id = line.includes("<request>") ? await first("inbox") : line.includes("<run>") && (await first("runs"));
        done.push({ line, ...(await shell(line.replace(/<\w+>/, id))) });
      }
    }
  }

  const outputs = (start) => done.filter(({ line }) => line.startsWith(start)).map(({ stdout }) => stdout);
  expect(done.filter(({ status }) => status !== 0)).toMatchObject([
    { line: expect.stringContaining("A-1001"), status: 3 },
    { line: expect.stringContaining("A-1002"), status: 3 },
    { line: expect.stringContaining("CRASH") },
  ]);
  expect(done.find(({ line }) => line.startsWith("npm install")).stderr).not.toMatch(/warn.*stepwell/);
  expect(outputs("npx stepwell runs")[0]).toContain("interrupted");
  expect(outputs("cat").map((log) => log.match(/^A-\d+/gm).join())).toEqual([
    "A-1001",
    "A-1001,A-1002",
    "A-1001,A-1002",
  ]);
  expect(JSON.parse(outputs("curl")[0]).text).toContain("Friday");
  expect((await shell("npx tsc")).stdout).toBe("");
});
