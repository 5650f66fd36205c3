// The reference run: 5,500 fixed tokens, 400 written and 800 observed a turn, 30 turns, summaries of 600 tokens.
// The provider counts with a real tokenizer, bills $3 and $15 a million, and caches prefixes as Anthropic does.
import assert from "node:assert/strict";
import { countTokens } from "gpt-tokenizer";
import { agent, tool } from "stepwell";
import { report } from "../support.js";

const [FIXED, WRITTEN, OBSERVED, TURNS, SUMMARY] = [5500, 400, 800, 30, 600];
const WORDS =
  "the of and to in order with for that from ship time item note team plan open line cost next have data".split(" ");
let seed = 1;

/** Text of exactly this many tokens, which differs every time. */
function text(tokens) {
  const word = () => {
    seed = (seed * 48271) % 2147483647;
    return WORDS[seed % WORDS.length];
  };
  return Array.from({ length: tokens }, word).join(" ");
}

const wordsOf = (part) => part.text ?? part.output?.value ?? "";
const blockOf = ({ content }) => (typeof content === "string" ? content : content.map(wordsOf).join(""));
const isMarked = (message) => message.providerOptions?.anthropic?.cacheControl !== undefined;

async function play(context, large = OBSERVED) {
  const bill = { input: 0, fresh: 0, read: 0, written: 0, output: 0, largest: 0, summaries: 0, turns: 0 };
  const cached = new Set();
  let fixed;
  const model = {
    specificationVersion: "v3",
    provider: "anthropic.messages",
    modelId: "reference",
    async doGenerate({ prompt, tools }) {
      const blocks = [tools ? JSON.stringify(tools) : "", ...prompt.map(blockOf)];
      const sizes = blocks.map((block) => countTokens(block));
      const upTo = (end) => sizes.slice(0, end).reduce((sum, size) => sum + size, 0);
      const marks = prompt.flatMap((message, index) => (isMarked(message) ? index + 2 : []));
      const prefix = (end) => blocks.slice(0, end).join("\0");
      const read = upTo(marks.findLast((end) => cached.has(prefix(end))) ?? 0);
      for (const end of marks) cached.add(prefix(end));
      const [total, written, output] = [upTo(blocks.length), upTo(marks.at(-1) ?? 0) - read, tools ? WRITTEN : SUMMARY];
      fixed ??= total;
      for (const [name, amount] of Object.entries({
        input: total,
        read,
        written,
        fresh: total - read - written,
        output,
      }))
        bill[name] += amount;
      bill.largest = Math.max(bill.largest, total);
      bill[tools ? "turns" : "summaries"]++;
      const call = { type: "tool-call", toolCallId: `c${bill.turns}`, toolName: "work", input: "{}" };
      const calls = tools && bill.turns < TURNS ? [call] : [];
      return {
        content: [{ type: "text", text: text(output) }, ...calls],
        finishReason: { unified: calls.length > 0 ? "tool-calls" : "stop" },
        usage: { inputTokens: { total }, outputTokens: { total: output } },
      };
    },
  };
  const work = tool({ effect: "read", execute: () => text(bill.turns === 4 ? large : OBSERVED) });
  const runWith = (instructions, limits) => agent({ model, instructions, tools: { work }, context, limits }).run("Go");

  // One turn shows how much of the fixed part is tool definitions, Stepwell's own included.
  await runWith(text(100), { turns: 1 });
  const instructions = text(FIXED - (fixed - 100));
  fixed = undefined;
  for (const name of Object.keys(bill)) bill[name] = 0;
  const run = await runWith(instructions, { turns: Infinity });
  assert.deepEqual([run.status, bill.turns, fixed], ["done", TURNS, FIXED]);
  const usd = (3 * (bill.fresh + 0.1 * bill.read + 1.25 * bill.written) + 15 * bill.output) / 1e6;
  return { ...bill, usd, uncached: (3 * bill.input + 15 * bill.output) / 1e6 };
}

const unmanaged = await play({ budget: Infinity });
report("unmanaged: input", unmanaged.input / 1000, "k");
report("unmanaged: largest prompt", unmanaged.largest / 1000, "k");
report("unmanaged: cost without a cache", unmanaged.uncached, "$");
const managed = await play({ budget: 16_000 });
report("budget 16,000: largest prompt", managed.largest / 1000, "k", 16);
report(`budget 16,000: input, with ${managed.summaries} summaries`, managed.input / 1000, "k", 375);
report("budget 16,000: cost", 100 * managed.usd, "cents", 55);

const added = async (context) => ((await play(context, OBSERVED + 25_000)).input - (await play(context)).input) / 1000;
report("25,000 more tokens at turn 5 add, unbounded", await added({ budget: Infinity, resultTokens: Infinity }), "k");
report("and bounded, with compaction off", await added({ budget: Infinity }), "k", 52);
report("and bounded, with a budget of 16,000", await added({ budget: 16_000 }), "k", 52);
