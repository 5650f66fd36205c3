// The work that every contender does: a scripted model calls one tool a turn, and each result is a different 1 KB.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";

const SIZE = 1000;

/** `latency` is the model's, in milliseconds. With `tokens`, the answer is streamed in that many pieces. */
export function jobFor({ turns, latency = 0, tokens = 0 }) {
  const noise = randomBytes(50_000).toString("hex");
  const counts = { requests: 0, calls: 0 };
  const job = {
    turns,
    tokens,
    answer: tokens ? "word ".repeat(tokens) : "Done.",
    /** The number for the next call, given the last result that the model was sent. None means that it answers. */
    async next(last) {
      counts.requests++;
      if (latency) await delay(latency);
      assert(last === undefined || last.length === SIZE);
      const n = last === undefined ? 0 : Number.parseInt(last, 10) + 1;
      return n < turns - 1 ? n : undefined;
    },
    work(n) {
      const from = (++counts.calls * 997) % (noise.length - SIZE);
      return `${n} ${counts.calls} ${noise.slice(from, from + SIZE)}`.slice(0, SIZE);
    },
    /** Throws unless exactly the work of these runs was done since the last check. */
    check(answers) {
      assert.deepEqual(counts, { requests: answers.length * turns, calls: answers.length * (turns - 1) });
      for (const answer of answers) assert.equal(answer, job.answer);
      Object.assign(counts, { requests: 0, calls: 0 });
    },
  };
  return job;
}

/** The size of a run's messages as JSON, in the AI SDK's shape. */
export function transcriptBytes(turns) {
  const call = { toolCallId: `call_${turns - 1}`, toolName: "work" };
  const turn = [
    { role: "assistant", content: [{ type: "tool-call", ...call, input: { n: turns - 1 } }] },
    { role: "tool", content: [{ type: "tool-result", ...call, output: { type: "text", value: "" } }] },
  ];
  return turns * (JSON.stringify(turn).length + SIZE);
}

/** The job's model, as an AI SDK provider gives one. */
export function modelOf(job) {
  const usage = { inputTokens: { total: 10 }, outputTokens: { total: 5 } };
  async function doGenerate({ prompt }) {
    const n = await job.next(prompt.at(-1).content[0].output?.value);
    const call = { type: "tool-call", toolCallId: `call_${n}`, toolName: "work", input: `{"n":${n}}` };
    const content = [n === undefined ? { type: "text", text: job.answer } : call];
    return { content, finishReason: { unified: n === undefined ? "stop" : "tool-calls" }, usage, warnings: [] };
  }
  async function doStream(options) {
    const { content, finishReason } = await doGenerate(options);
    const deltas = job.tokens ? Array(job.tokens).fill("word ") : [job.answer];
    const text = [
      { type: "text-start" },
      ...deltas.map((delta) => ({ type: "text-delta", delta })),
      { type: "text-end" },
    ];
    const parts = finishReason.unified === "stop" ? text.map((part) => ({ ...part, id: "0" })) : content;
    return { stream: ReadableStream.from([...parts, { type: "finish", finishReason, usage }]) };
  }
  return { specificationVersion: "v3", provider: "bench", modelId: "model", supportedUrls: {}, doGenerate, doStream };
}
