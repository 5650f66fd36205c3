// A run that waits for an approval after 10,000 turns is resumed in a fresh process, and comes to its end.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { agent, createRuntime, tool } from "stepwell";
import { z } from "zod";
import { jobFor, modelOf } from "../job.js";
import { median, newStorePath, report } from "../support.js";

const TURNS = 10_000;
const job = jobFor({ turns: TURNS + 1 });
const work = tool({
  inputSchema: z.object({ n: z.int() }),
  effect: "read",
  needsApproval: ({ n }) => n === TURNS - 1,
  execute: ({ n }) => job.work(n),
});
const options = { limits: { turns: Infinity }, context: { budget: Infinity } };
const agents = [agent({ name: "bench", model: modelOf(job), tools: { work }, ...options })];

async function resume(store, id) {
  const runtime = await createRuntime({ store, agents });
  const began = performance.now();
  const { text } = await runtime.resume(id);
  console.log(performance.now() - began);
  assert.equal(text, job.answer);
  await runtime.close();
}

async function round() {
  const store = newStorePath();
  const runtime = await createRuntime({ store, agents });
  const { id, requests } = await runtime.run("bench", "Go.");
  await runtime.decide(requests[0].id, { approve: true });
  await runtime.close();
  return Number(execFileSync(process.execPath, [import.meta.filename, store, id]));
}

if (process.argv[3]) await resume(...process.argv.slice(2));
else report("resuming a run of 10,000 turns", median([await round(), await round(), await round()]), "ms", 200);
