// Compares ways to think on HotpotQA, with one search tool over the paragraphs of all its questions.
// Usage: node bench/accuracy/hotpotqa.js [--model local] [--count 30] [--skip 0] [--only method] [--results file.jsonl]
import { appendFileSync, existsSync } from "node:fs";
import { parseArgs } from "node:util";
import { agent, model, tool } from "stepwell";
import { openMemory } from "stepwell/memory";
import { planAndExecute, react } from "stepwell/patterns";
import { f1Of } from "../../build/features/evals/scorers/answer.js";
import { linesOf } from "../retrieval/sets.js";

const text = (fallback) => ({ type: "string", default: fallback });
const { values } = parseArgs({
  options: { model: text("local"), count: text("30"), skip: text("0"), only: text(""), results: text() },
});
const all = linesOf(process.env.DATA ?? "../shared/data", "hotpotqa/distractor.jsonl");
// Ids are hashes, so this order is as good as random.
const questions = all.toSorted((a, b) => a._id.localeCompare(b._id)).splice(Number(values.skip), Number(values.count));

const corpus = await openMemory({ store: ":memory:", weights: { relevance: 1, recency: 0, importance: 0 } });
for (const [title, sentences] of new Map(all.flatMap(({ context }) => context)))
  await corpus.remember({ userId: "wiki", text: `${title}: ${sentences.join("")}` });
const search = tool({
  description: "Search Wikipedia for one name or topic.",
  inputSchema: { type: "object", properties: { query: { type: "string" } }, required: ["query"] },
  effect: "read",
  execute: async ({ query }) =>
    (await corpus.recall({ userId: "wiki", query, limit: 2 })).map(({ text }) => text.slice(0, 600)).join("\n") ||
    "No results.",
});

const chosenModel = model(values.model, { temperature: 0, maxOutputTokens: 400 });
const instructions = "Your final answer is as few words as will do: a name, a date, a number, yes or no.";
// Left to itself, a small model answers most of these from memory, and the methods would not differ.
const searchFirst = {
  name: "search-first",
  wrapModel(request, next, { turn }) {
    const isDue = turn === 1 && request.tools.some(({ name }) => name === "search");
    return next(isDue ? { ...request, toolChoice: { type: "tool", toolName: "search" } } : request);
  },
};
const withSearch = {
  instructions: `Look facts up with the search tool. ${instructions}`,
  tools: { search },
  middleware: [searchFirst],
};
const METHODS = {
  "no tools": agent({ model: chosenModel, instructions }),
  "acting only": agent({ model: chosenModel, ...withSearch, limits: { turns: 6 } }),
  ReAct: agent({ model: react(chosenModel), ...withSearch, limits: { turns: 6 } }),
  "plan and execute": planAndExecute({
    model: chosenModel,
    ...withSearch,
    steps: 4,
    replans: 1,
    depth: 0,
    limits: { turns: 16 },
  }),
};

/** A mean with its 95% interval, by the normal approximation. */
function interval(samples) {
  const mean = samples.reduce((sum, value) => sum + value) / samples.length;
  const variance = samples.reduce((sum, value) => sum + (value - mean) ** 2, 0) / (samples.length - 1);
  return `${Math.round(mean)} ± ${Math.round(1.96 * Math.sqrt(variance / samples.length))}`;
}

async function attempt(method, { _id: id, question }) {
  const start = performance.now();
  const { status, outcome, text, usage, stopReason, error } = await METHODS[method].run(question);
  const seconds = (performance.now() - start) / 1000;
  const { inputTokens, outputTokens } = usage;
  const result = {
    model: values.model,
    method,
    id,
    status,
    outcome,
    stopReason,
    error,
    text,
    inputTokens,
    outputTokens,
    seconds,
  };
  if (values.results) appendFileSync(values.results, `${JSON.stringify(result)}\n`);
  return result;
}

const earlier = values.results && existsSync(values.results) ? linesOf(values.results) : [];
const table = {};
for (const method of Object.keys(METHODS).filter((name) => name.includes(values.only))) {
  const results = [];
  for (const item of questions) {
    const known = earlier.find((it) => it.model === values.model && it.method === method && it.id === item._id);
    const result = known ?? (await attempt(method, item));
    const answer = result.outcome === "succeeded" ? result.text : "";
    results.push({ ...result, f1: 100 * f1Of(answer, item.answer) });
    console.log(
      `${method}: ${JSON.stringify(answer.slice(0, 100))} for "${item.answer}" (${result.stopReason ?? result.status})`,
    );
  }
  const of = (field) => interval(results.map((result) => result[field]));
  const unfinished = results.filter(({ outcome }) => outcome !== "succeeded").length;
  table[method] = { F1: of("f1"), in: of("inputTokens"), out: of("outputTokens"), seconds: of("seconds"), unfinished };
}
console.table(table);
