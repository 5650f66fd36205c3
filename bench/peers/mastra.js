import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { LibSQLStore } from "@mastra/libsql";
import { z } from "zod";
import { modelOf } from "../job.js";

export function open(job, { store }) {
  const work = createTool({
    id: "work",
    description: "Works.",
    inputSchema: z.object({ n: z.int() }),
    execute: async ({ n }) => job.work(n),
  });
  const bench = new Agent({ id: "bench", name: "bench", instructions: "Work.", model: modelOf(job), tools: { work } });
  const mastra = new Mastra({
    agents: { bench },
    storage: new LibSQLStore({ id: "bench", url: `file:${store}` }),
    logger: false,
  });
  return { run: async () => (await mastra.getAgent("bench").generate("Go.", { maxSteps: job.turns })).text };
}
