// What `npm start` runs: the support desk or, given a task, the general assistant.
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { main } from "../dist/cli/program.js";

const PAUSED = 3;
const agent = fileURLToPath(new URL("support-desk/agent.ts", import.meta.url));
const conversation = [
  "This is maya@example.com. When will my bookshelf arrive?",
  "The desk lamp came broken. Please refund it.",
];

async function supportDesk(flags) {
  const thread = randomUUID().slice(0, 8);
  for (const message of conversation) {
    process.stderr.write(`\n› ${message}\n`);
    const status = await main(["run", agent, message, "--thread", thread, ...flags]);
    // Waiting for the refund to be approved is where this example is meant to end.
    if (status !== 0) return status === PAUSED ? 0 : status;
  }
  return 0;
}

const args = process.argv.slice(2);
const hasTask = args.length > 0 && !args[0].startsWith("-");
// npm runs scripts from the package's folder, wherever it was called from.
process.chdir(process.env.INIT_CWD ?? ".");
process.exitCode = await (hasTask ? main(["run", ...args]) : supportDesk(args));
