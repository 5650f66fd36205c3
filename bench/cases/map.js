// The time and the peak memory of a map on SQLite. Each size runs in a process of its own.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { agent, createRuntime } from "stepwell";
import { map } from "stepwell/patterns";
import { modelFor, newStorePath, report } from "../support.js";

const WORK = {
  function: { run: ({ id, text }) => ({ id, length: text.length }), effect: "idempotent" },
  agent: agent({ model: modelFor(0), instructions: "Say whether the review is good or bad." }),
};

const [kind, size] = process.argv.slice(2);
if (kind) {
  const records = Array.from({ length: Number(size) }, (_, id) => ({
    id,
    text: `Review ${id}: it came late, and it works.`,
  }));
  const runtime = await createRuntime({ store: newStorePath() });
  const start = performance.now();
  const { output } = await runtime.run(map({ each: WORK[kind] }), records);
  const ms = performance.now() - start;
  assert.equal(output.filter(({ output }) => output).length, records.length);
  await runtime.close();
  console.log(JSON.stringify({ each: ms / records.length, peak: process.resourceUsage().maxRSS / 1024 }));
} else {
  for (const kind of Object.keys(WORK)) {
    const measure = (size) => JSON.parse(execFileSync(process.execPath, [process.argv[1], kind, size]));
    const [few, many] = [measure(10_000), measure(100_000)];
    report(`${kind}: a record, of 100,000`, many.each, "ms");
    report(`${kind}: that against a record of 10,000`, many.each / few.each, "×", 1.25);
    report(`${kind}: peak resident memory`, many.peak, "MB", 300);
  }
}
