// A plan of 8 independent steps against its slowest step, on SQLite. The steps wait for a tool, and the model has no latency.
import assert from "node:assert/strict";
import { setTimeout as delay } from "node:timers/promises";
import { createRuntime, tool } from "stepwell";
import { planAndExecute } from "stepwell/patterns";
import { scriptedModel } from "stepwell/testing";
import { median, newStorePath, report } from "../support.js";

const call = (toolName, input) => ({ toolCalls: [{ toolName, input }] });
const steps = Array.from({ length: 8 }, (_, n) => ({
  id: `s${n}`,
  task: `${150 + 50 * n}`,
  tools: ["wait"],
  after: [],
}));
let took = [];
const wait = tool({
  inputSchema: { type: "object" },
  async execute({ ms }) {
    const start = performance.now();
    await delay(ms);
    return took.push(performance.now() - start);
  },
});
const subject = planAndExecute({
  tools: { wait },
  model: scriptedModel(({ tools }) => (tools ? call("final_answer", { steps }) : "Done.")),
  stepModel: scriptedModel(({ turn, prompt }) =>
    turn > 1 ? "Waited." : call("wait", { ms: Number(/\d+/.exec(prompt.at(-1).content[0].text)) }),
  ),
});

const runtime = await createRuntime({ store: newStorePath() });
const ratios = [];
for (let round = 0; round < 7; round++) {
  took = [];
  const start = performance.now();
  const { text } = await runtime.run(subject, "Go.");
  ratios.push((performance.now() - start) / Math.max(...took));
  assert.deepEqual([text, took.length], ["Done.", 8]);
}
await runtime.close();
report("the whole run against its slowest step, of 500 ms", median(ratios), "×", 1.2);
report("the same, in a process's first run", ratios[0], "×");
