import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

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

/** Prints a figure. One that is not under its target fails the benchmark. */
export function report(what, value, unit, target) {
  const verdict = target === undefined ? "" : `${value < target ? "under" : "MISSES"} ${target}`;
  console.log(`  ${what.padEnd(52)}${value.toFixed(2).padStart(9)} ${unit.padEnd(6)}${verdict}`.trimEnd());
  if (value >= target) process.exitCode = 1;
}
