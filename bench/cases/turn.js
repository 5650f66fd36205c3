// The CPU that one turn costs on SQLite: a schema-checked call, and a different 1 KB result each time.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { agent, createRuntime, tool } from "stepwell";
import { z } from "zod";
import { median, modelFor, newStorePath, report } from "../support.js";

async function cpuPerTurn(turns, effect) {
  const results = Array.from({ length: turns - 1 }, () => randomBytes(512).toString("hex"));
  let calls = 0;
  const work = tool({ inputSchema: z.object({ n: z.int() }), effect, execute: ({ n }) => ++calls && results[n] });
  const limits = { turns: Infinity };
  const subject = agent({ model: modelFor(results.length), tools: { work }, limits, context: { budget: Infinity } });
  const runtime = await createRuntime({ store: newStorePath() });
  const before = process.cpuUsage();
  const run = await runtime.run(subject, "Go.");
  const { user, system } = process.cpuUsage(before);
  await runtime.close();
  assert.deepEqual([run.status, calls], ["done", results.length]);
  return (user + system) / 1000 / turns;
}

report("read tool, 100 turns, the process's first run", await cpuPerTurn(100, "read"), "ms");
await cpuPerTurn(1000, "read");
for (const effect of ["read", "write"]) {
  const [short, long] = [[], []];
  for (let round = 0; round < 5; round++) {
    short.push(await cpuPerTurn(100, effect));
    long.push(await cpuPerTurn(1000, effect));
  }
  report(`${effect} tool, 100 turns`, median(short), "ms", 1);
  report(`${effect} tool, 1,000 turns`, median(long), "ms", 1);
  report(`${effect} tool, 1,000 turns against 100`, median(long) / median(short), "×", 1.2);
}
