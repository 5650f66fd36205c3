// Scores a model on tasks of chained calls, through the agent loop with default settings.
// Usage: jiti bench/accuracy/run.ts [--tuning] [--model local] [--results file.jsonl] [--only text]
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { type AgentOptions, agent } from "../../src/index.ts";
import { type Check, has, type Outcome } from "./checks.ts";

interface Task {
  prompt: string;
  check: Check;
}
interface Suite {
  name: string;
  instructions: string;
  tools(): AgentOptions["tools"];
  tasks: Task[];
}
interface Result extends Outcome {
  model: string;
  suite: string;
  prompt: string;
  solved: boolean;
  seconds: number;
  /** Why the run did not reach its end. */
  problem?: string;
}

const { values } = parseArgs({
  options: {
    tuning: { type: "boolean", default: false },
    model: { type: "string", default: "local" },
    results: { type: "string" },
    only: { type: "string", default: "" },
  },
});
const { model } = values;

async function attempt({ name, instructions, tools }: Suite, { prompt, check }: Task): Promise<Result> {
  const start = performance.now();
  const live = agent({ name, model, instructions, tools: tools() }).stream(prompt);
  const calls: Outcome["calls"] = [];
  for await (const event of live) {
    if (event.type === "tool-call") calls.push({ name: event.toolName, input: event.input });
  }
  const { status, text, error } = await live.result;
  const seconds = Math.round(performance.now() - start) / 1000;
  const problem = status === "done" ? undefined : `${status}${error ? `: ${error.message}` : ""}`;
  return { model, suite: name, prompt, solved: !problem && check({ text, calls }), seconds, text, calls, problem };
}

function readResults(path: string | undefined): Result[] {
  const lines = path && existsSync(path) ? readFileSync(path, "utf8").split("\n") : [];
  return lines.filter(Boolean).map((line) => JSON.parse(line));
}

function describe({ solved, seconds, prompt, calls, text, problem }: Result): string {
  const line = `${solved ? "solved" : "FAILED"} ${seconds.toFixed(0).padStart(3)} s  ${prompt}`;
  if (solved) return line;
  const steps = calls.map(({ name, input }) => `${name} ${JSON.stringify(input)}`);
  return [line, ...steps, problem ?? JSON.stringify(text)].join(" → ");
}

function total(label: string, results: Result[]): string {
  const seconds = results.reduce((sum, result) => sum + result.seconds, 0);
  return `${label}: ${results.filter(({ solved }) => solved).length} of ${results.length} in ${seconds.toFixed(0)} s`;
}

const { suites }: { suites: Suite[] } = await (values.tuning ? import("./tuning-tasks.ts") : import("./tasks.ts"));
const earlier = readResults(values.results).filter((result) => result.model === model);
const all: Result[] = [];
for (const suite of suites) {
  const results: Result[] = [];
  for (const task of suite.tasks.filter(({ prompt }) => has(`${suite.name} ${prompt}`, values.only))) {
    let result = earlier.find((it) => it.suite === suite.name && it.prompt === task.prompt);
    if (!result) {
      result = await attempt(suite, task);
      if (values.results) appendFileSync(values.results, `${JSON.stringify(result)}\n`);
    }
    console.log(describe(result));
    results.push(result);
  }
  if (results.length > 0) console.log(`${total(suite.name, results)}\n`);
  all.push(...results);
}
console.log(total("In all", all));
