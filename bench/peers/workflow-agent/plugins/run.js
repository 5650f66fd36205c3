import { start } from "workflow/api";
import { converse } from "../workflows/agent.js";

/** Only built code can start a workflow, so the server hands the contender a function that does. */
export default function plugin() {
  globalThis.bench.run = async (turns) => (await start(converse, [turns])).returnValue;
}
