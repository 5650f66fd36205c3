// What paused runs cost the worker that paused them, and how quickly the inbox opens.
import assert from "node:assert/strict";
import { setTimeout as delay } from "node:timers/promises";
import { agent, createRuntime, tool } from "stepwell";
import { median, modelFor, newStorePath, report } from "../support.js";

const [WARM_UP, RUNS] = [2000, 10_000];
const work = tool({ needsApproval: true, execute: () => assert.fail("Nobody approved.") });
const subject = agent({ model: modelFor(1), tools: { work } });
const store = newStorePath();
const runtime = await createRuntime({ store, agents: [subject] });
void runtime.work({ interval: 50 });

async function heapAfter(runs) {
  for (let count = 0; count < runs; count++) assert.equal((await runtime.run(subject, "Go.")).status, "paused");
  await delay(200);
  gc();
  return process.memoryUsage().heapUsed;
}

const before = await heapAfter(WARM_UP);
const after = await heapAfter(RUNS);
report("heap added by 10,000 more paused runs", (after - before) / 1024, "KB");
report("heap after them against before", after / before, "×", 1.05);
await runtime.close();

const times = [];
for (let round = 0; round < 9; round++) {
  const fresh = await createRuntime({ store });
  const start = performance.now();
  const page = await fresh.inbox();
  times.push(performance.now() - start);
  assert.equal(page.length, 100);
  await fresh.close();
}
report("the inbox's first page, on a new connection", median(times), "ms", 20);
