// Scores the local model on single requests of the Berkeley Function Calling Leaderboard, by its AST match.
// Usage: jiti bench/accuracy/bfcl.ts <data folder> [--offset 0] [--each 20] [--results file.jsonl]
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual, parseArgs } from "node:util";
import type { JSONSchema7, LanguageModelV3, LanguageModelV3Prompt } from "@ai-sdk/provider";
import { localModel } from "../../src/local/index.ts";

type Values = Record<string, unknown>;
type Accepted = Record<string, unknown[]>;
interface Item {
  id: string;
  question: { role: string; content: string }[][];
  function: { name: string; description: string; parameters: JSONSchema7 }[];
}
interface Answer {
  ground_truth: Record<string, Accepted>[];
}
interface Result {
  id: string;
  passed: boolean;
  calls: { name: string; input: Values }[];
}

const CATEGORIES = ["simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance"];
const TYPES: Record<string, string> = { dict: "object", float: "number", tuple: "array", any: "string" };

const toolName = (name: string) => name.replaceAll(".", "_");

/** Reads JSON Lines, turning the data set's Python type names into JSON Schema's. */
function readLines<T>(path: string): T[] {
  const revive = (key: string, value: unknown) => (key === "type" && TYPES[String(value)]) || value;
  const lines = readFileSync(path, "utf8").split("\n").filter(Boolean);
  return lines.map((line) =>
    JSON.parse(line, (key, value) => (typeof value === "string" ? revive(key, value) : value)),
  );
}

function normalised(value: unknown): unknown {
  if (typeof value !== "string") return value;
  return value
    .replace(/[ ,./\-_*^]/g, "")
    .toLowerCase()
    .replaceAll("'", '"');
}

const same = (given: unknown, accepted: unknown) => isDeepStrictEqual(normalised(given), normalised(accepted));
const isObject = (value: unknown): value is Values => typeof value === "object" && !!value && !Array.isArray(value);

function objectMatches(given: Values, accepted: Accepted, matches: typeof same): boolean {
  return (
    Object.entries(given).every(([key, value]) => accepted[key]?.some((option) => matches(value, option))) &&
    Object.entries(accepted).every(([key, options]) => key in given || options.includes(""))
  );
}

function elementMatches(given: unknown, accepted: unknown): boolean {
  return isObject(given) && isObject(accepted)
    ? objectMatches(given, accepted as Accepted, same)
    : same(given, accepted);
}

// Types and required parameters are not checked again here: the grammar allows no others.
function valueMatches(given: unknown, accepted: unknown): boolean {
  if (!Array.isArray(given)) return elementMatches(given, accepted);
  if (!Array.isArray(accepted)) return accepted === "" && given.length === 0;
  return given.length === accepted.length && given.every((element, index) => elementMatches(element, accepted[index]));
}

function passes(calls: Result["calls"], expected: Answer["ground_truth"]): boolean {
  const unused = [...calls];
  const found = expected.flatMap(Object.entries<Accepted>).every(([name, accepted]) => {
    const index = unused.findIndex(
      (it) => it.name === toolName(name) && objectMatches(it.input, accepted, valueMatches),
    );
    return index >= 0 && unused.splice(index, 1);
  });
  return found && unused.length === 0;
}

async function ask(model: LanguageModelV3, item: Item): Promise<Result["calls"]> {
  const prompt: LanguageModelV3Prompt = item.question
    .flat()
    .map(({ role, content }) =>
      role === "system" ? { role, content } : { role: "user", content: [{ type: "text", text: content }] },
    );
  const tools = item.function.map(({ name, description, parameters }) => ({
    type: "function" as const,
    name: toolName(name),
    description,
    inputSchema: parameters,
  }));
  const calls: Result["calls"] = [];
  for await (const part of (await model.doStream({ prompt, tools, maxOutputTokens: 1024 })).stream) {
    // The local model writes either text or calls, so the rest of a text cannot change the score.
    if (part.type === "text-start") break;
    if (part.type === "tool-call") calls.push({ name: part.toolName, input: JSON.parse(part.input) });
  }
  return calls;
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    offset: { type: "string", default: "0" },
    each: { type: "string", default: "20" },
    results: { type: "string" },
  },
});
const [folder] = positionals;
if (!folder) throw new Error("Name the folder that holds the BFCL_v4_*.json files.");
const earlier = values.results && existsSync(values.results) ? readLines<Result>(values.results) : [];
const model = localModel("local");
const each = Number(values.each);
let total = 0;
for (const category of CATEGORIES) {
  const file = `BFCL_v4_${category}.json`;
  const items = readLines<Item>(join(folder, file));
  const answers = category === "irrelevance" ? [] : readLines<Answer>(join(folder, "possible_answer", file));
  let passed = 0;
  for (let n = 0; n < each; n++) {
    // Evenly spaced, so that an offset of 1 to 5 gives other items to tune on.
    const index = Math.floor((n * items.length) / each) + Number(values.offset);
    const item = items[index] as Item;
    let result = earlier.find(({ id }) => id === item.id);
    if (!result) {
      const calls = await ask(model, item);
      result = { id: item.id, passed: passes(calls, answers[index]?.ground_truth ?? []), calls };
      if (values.results) appendFileSync(values.results, `${JSON.stringify(result)}\n`);
    }
    if (result.passed) passed++;
    else console.log(`  failed ${item.id}: ${JSON.stringify(result.calls)}`);
  }
  console.log(`${category}: ${passed} of ${each}`);
  total += passed;
}
console.log(`In all: ${total} of ${each * CATEGORIES.length}`);
