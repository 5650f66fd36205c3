import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const dir = mkdtempSync(join(tmpdir(), "stepwell-bench-"));
process.on("exit", () => rmSync(dir, { recursive: true }));
let stores = 0;

export const newStorePath = () => join(dir, `${++stores}.db`);

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** A model with no latency and no memory, which calls `work` once a turn and then answers. */
export const modelFor = (calls) => ({
  specificationVersion: "v3",
  provider: "bench",
  modelId: "model",
  async doGenerate({ prompt }) {
    const n = prompt.length >> 1;
    const call = { type: "tool-call", toolCallId: `call_${n}`, toolName: "work", input: `{"n":${n}}` };
    return {
      content: [n < calls ? call : { type: "text", text: "Done." }],
      finishReason: { unified: n < calls ? "tool-calls" : "stop" },
      usage: { inputTokens: { total: 10 }, outputTokens: { total: 5 } },
    };
  },
});

const PEERS = fileURLToPath(new URL("peers", import.meta.url));
const QUIET = {
  DO_NOT_TRACK: "1",
  OPENAI_AGENTS_DISABLE_TRACING: "1",
  MASTRA_TELEMETRY_DISABLED: "1",
  EVE_TELEMETRY_DISABLED: "1",
  LANGSMITH_TRACING: "false",
};

/** LangGraph's SQLite driver may have to be compiled, and then for this very Node. */
function installPeers() {
  const home = join(process.execPath, "../..");
  const headers = existsSync(join(home, "include/node/node.h")) && { npm_config_nodedir: home };
  execFileSync("npm", ["ci"], { cwd: PEERS, stdio: "inherit", env: { ...process.env, ...headers } });
}

const built = new Set();

/** A peer that is a server has an app in a folder of its name, which is built once, before it is first measured. */
function buildApp(name) {
  const cwd = join(PEERS, name);
  if (built.has(name) || !existsSync(cwd)) return;
  execFileSync("npm", ["run", "build"], { cwd, stdio: "pipe", encoding: "utf8", env: { ...process.env, ...QUIET } });
  built.add(name);
}

/**
 * Has a contender do a job in a fresh process, and gives its `cpu`, `time` and `sinceStart` in ms, its peak `memory` in
 * MB, and the largest number of runs that were `inFlight` at once.
 */
export function contend(settings) {
  if (Number.parseInt(process.versions.node, 10) < 24) throw new Error("The peers need Node 24 or later.");
  if (!existsSync(join(PEERS, "node_modules"))) installPeers();
  buildApp(settings.name);
  const args = ["--no-warnings", fileURLToPath(new URL("contender.js", import.meta.url)), JSON.stringify(settings)];
  const options = { env: { ...process.env, ...QUIET }, stdio: ["ignore", "pipe", "inherit"], encoding: "utf8" };
  // A server prints its address before the figures.
  return JSON.parse(execFileSync(process.execPath, args, options).trimEnd().split("\n").at(-1));
}

function print(what, value, unit, verdict = "") {
  console.log(`  ${what.padEnd(56)}${value.toFixed(2).padStart(9)} ${unit.padEnd(8)}${verdict}`.trimEnd());
  if (verdict.startsWith("MISSES")) process.exitCode = 1;
}

/** Prints a figure. One that is not under its target fails the benchmark. */
export const report = (what, value, unit, target) =>
  print(what, value, unit, target === undefined ? "" : `${value < target ? "under" : "MISSES"} ${target}`);

/** The same, for a figure that should reach its target. */
export const reportAtLeast = (what, value, unit, target) =>
  print(what, value, unit, `${value >= target ? "at least" : "MISSES"} ${target}`);
