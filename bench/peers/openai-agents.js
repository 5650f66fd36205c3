import { Agent, run, tool, Usage } from "@openai/agents";
import { z } from "zod";

export function open(job) {
  async function getResponse({ input }) {
    const n = await job.next(input.at(-1).output?.text);
    const answer = {
      type: "message",
      role: "assistant",
      status: "completed",
      content: [{ type: "output_text", text: job.answer }],
    };
    const call = { type: "function_call", callId: `call_${n}`, name: "work", arguments: `{"n":${n}}` };
    return { usage: new Usage(), output: [n === undefined ? answer : call] };
  }
  const work = tool({
    name: "work",
    description: "Works.",
    parameters: z.object({ n: z.int() }),
    execute: ({ n }) => job.work(n),
  });
  const agent = new Agent({ name: "bench", model: { getResponse }, tools: [work] });
  return { run: async () => (await run(agent, "Go.", { maxTurns: job.turns })).finalOutput };
}
