import { generateText, isStepCount, streamText, tool } from "ai";
import { z } from "zod";
import { modelOf } from "../job.js";

export function open(job) {
  const work = tool({ inputSchema: z.object({ n: z.int() }), execute: ({ n }) => job.work(n) });
  const options = { model: modelOf(job), tools: { work }, prompt: "Go.", stopWhen: isStepCount(job.turns) };
  return { run: async () => (await generateText(options)).text, stream: () => streamText(options).textStream };
}
