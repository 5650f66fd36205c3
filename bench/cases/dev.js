// How long `stepwell dev` takes from the save of a prompt to the first answer that uses it, in a project from `init`.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { createClient } from "stepwell/client";
import { median, newStorePath, report } from "../support.js";

const root = fileURLToPath(new URL("../..", import.meta.url));
const [cli, cwd] = [join(root, "dist/cli/main.js"), newStorePath()];
execFileSync(process.execPath, [cli, "init", cwd, "--no-install"], { stdio: "ignore" });
mkdirSync(join(cwd, "node_modules"));
symlinkSync(join(root, "node_modules/zod"), join(cwd, "node_modules/zod"));
const ECHO = `import { scriptedModel } from "stepwell/testing";
export const server = { model: scriptedModel(({ prompt }) => String(prompt[0].content)) };`;
writeFileSync(join(cwd, "agent.ts"), `${readFileSync(join(cwd, "agent.ts"), "utf8")}${ECHO}`);

const started = performance.now();
const child = spawn(process.execPath, [cli, "dev", "--port", "0"], { cwd, stdio: ["ignore", "ignore", "pipe"] });
const [url] = /http:[/\d.:]+\d/.exec(String(await once(child.stderr, "data")));
child.stderr.resume();
const ask = async () => (await createClient({ url }).run("helper", "Hello.", { wait: true })).text;
await ask();
const cold = performance.now() - started;

const times = [];
for (let save = 0; save < 11; save++) {
  // A person takes a moment between saves.
  await delay(2000);
  const start = performance.now();
  writeFileSync(join(cwd, "prompt.md"), `Version ${save}.`);
  while ((await ask()) !== `Version ${save}.`);
  times.push(performance.now() - start);
}
child.kill();
await once(child, "exit");
report("From a save to an answer, median", median(times), "ms");
report("The slowest of 11", Math.max(...times), "ms", 1000);
report("The median, against a start of the command", median(times) / cold, "×");
