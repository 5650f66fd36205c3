import { WorkflowAgent } from "@ai-sdk/workflow";
import { isStepCount, tool } from "ai";
import { z } from "zod";

async function work({ n }) {
  "use step";
  return globalThis.bench.work(n);
}

export async function converse(turns) {
  "use workflow";
  const agent = new WorkflowAgent({
    // A model given by its id is plain data. An instance would make the workflow replay from its start at each turn.
    model: "bench/model",
    tools: { work: tool({ inputSchema: z.object({ n: z.int() }), execute: work }) },
    // Its docs advise this for tools that do not read the messages, which each tool step would otherwise store.
    includeMessagesInToolExecution: false,
  });
  return (await agent.generate({ prompt: "Go.", stopWhen: isStepCount(turns) })).text;
}
