import { serve } from "./built-server.js";

/** The AI SDK's `WorkflowAgent` in a Nitro server. The Workflow SDK's local store writes JSON files for each step. */
export async function open(job, { store }) {
  globalThis.AI_SDK_DEFAULT_PROVIDER = { specificationVersion: "v3", languageModel: () => globalThis.bench.model };
  await serve("workflow-agent", job, store);
  return { run: () => globalThis.bench.run(job.turns) };
}
