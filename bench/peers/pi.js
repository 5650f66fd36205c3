import { Agent } from "@earendil-works/pi-agent-core";
import { MODEL, PARAMETERS, streamOf } from "./pi-model.js";

export function open(job) {
  const execute = async (_, { n }) => ({ content: [{ type: "text", text: job.work(n) }], details: {} });
  const tools = [{ name: "work", label: "work", description: "Works.", parameters: PARAMETERS, execute }];
  async function run() {
    const agent = new Agent({ initialState: { model: MODEL, tools }, streamFn: streamOf(job) });
    await agent.prompt("Go.");
    return agent.state.messages.at(-1).content[0].text;
  }
  return { run };
}
