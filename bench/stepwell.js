// Stepwell as a contender, with the same exports as each file in `peers`.
import { agent, createRuntime, tool } from "stepwell";
import { z } from "zod";
import { modelOf } from "./job.js";

export const agentFor = (job, effect = "read") =>
  agent({
    name: "bench",
    model: modelOf(job),
    tools: { work: tool({ inputSchema: z.object({ n: z.int() }), effect, execute: ({ n }) => job.work(n) }) },
    limits: { turns: Infinity },
    context: { budget: Infinity },
  });

export async function open(job, { store = ":memory:", effect }) {
  const [subject, runtime] = [agentFor(job, effect), await createRuntime({ store })];
  return {
    run: async () => (await runtime.run(subject, "Go.")).text,
    stream: () => runtime.stream(subject, "Go.").textStream,
    close: () => runtime.close(),
  };
}
