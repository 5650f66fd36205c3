import { expect, test } from "vitest";
import { launch, project, ROOT } from "./support/project.ts";

const script = `
import { getEventListeners } from "node:events";
import { agent, createRuntime, tool } from "${ROOT}dist/index.js";
import { scriptedModel } from "${ROOT}dist/testing/index.js";

let width = 1;
const toolCalls = () => Array.from({ length: width }, () => ({ toolName: "look" }));
const model = scriptedModel(({ turn }) => (turn === 1 ? { toolCalls: toolCalls() } : "ok"));
const look = tool({ effect: "read", timeout: "1h", execute: (_, { signal }) => signal.aborted });
const subject = agent({ model, tools: { look }, concurrency: 50, limits: { time: "1h" } });
const runtime = await createRuntime({ store: "runs.db" });
const { signal } = new AbortController();

const statuses = new Set();
async function heapAfter(runs) {
  for (let done = 0; done < runs; done += 100) {
    // Every other run is a stream that nobody reads.
    const start = (_, n) => (n % 2 ? runtime.run(subject, "go", { signal }) : runtime.stream(subject, "go", { signal }).result);
    for (const { status } of await Promise.all(Array.from({ length: 100 }, start))) statuses.add(status);
    model.requests.length = 0;
  }
  gc();
  return process.memoryUsage().heapUsed;
}
const before = await heapAfter(2000);
const growth = (await heapAfter(8000)) - before;
width = 50;
await heapAfter(100);
console.log(JSON.stringify({ statuses: [...statuses], listeners: getEventListeners(signal, "abort").length, growth }));
`;

test("10,000 runs on one signal leave no listener, timer or heap behind, and the process ends by itself", async () => {
  const { dir } = project({ "many.mjs": script });
  const { status, stdout, stderr } = await launch(process.execPath, ["--expose-gc", "many.mjs"], { cwd: dir });
  expect([status, stderr]).toEqual([0, ""]);
  const { growth, ...rest } = JSON.parse(stdout);
  expect(rest).toEqual({ statuses: ["done"], listeners: 0 });
  // One run's state is several kilobytes, so keeping even a part of each would show.
  expect(growth / 8000).toBeLessThan(100);
}, 180_000);
