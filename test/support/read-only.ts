import { join } from "node:path";
import { expect } from "vitest";
import { project, ROOT } from "./project.ts";

/** A project whose agent file has the code that the frozen stores were written with. */
export const deskProject = () =>
  project({
    "desk.ts": `import { deskAgents } from ${JSON.stringify(join(ROOT, "test/fixtures/desk.ts"))};
export default deskAgents((order) => "paid " + order);`,
  });

/** Each command that only reads, with its exit status and what it prints for the frozen store of version 1. */
export const READ_ONLY_COMMANDS = [
  ["runs", 0, /frozen0002 +done +desk .* pay A/],
  ["runs --thread approval", 0, /queued +desk .* pay C\n.*paused +desk .* refund B/],
  ["show frozen0002", 0, /desk · done · run frozen0002.*← paid A.*Got: paid A/s],
  ["show frozen0002 --json", 0, /"text": ?"Got: paid A".*"run-created"/s],
  ["show frozen0002 --prompt 2", 0, /pay A.*paid A/s],
  ["show frozen0002 --export", 0, /run-created.*paid A/s],
  ["inbox", 0, /approval · desk.*question · desk.*limit · capped.*in doubt · desk/s],
  ["replay frozen0002 --agent desk.ts", 0, /the same · run frozen0002 · 2 recorded turns/],
  ["check desk.ts", 0, /Open runs · 10 checked against this code.*0 stranded/s],
  // An eval stores its own run, so it only stays a reader if it finds no past run.
  ["eval runs --agent desk.ts --name capped", 2, /has no finished run of capped/],
  ["memory", 0, /Lives in 東京/],
  ["memory list bees", 0, /Lives in 東京/],
  ["memory export", 0, /"key":"home_city"/],
];

/** Runs one of those commands on a store, and checks what it prints. */
export async function expectOutput(store, [command, status, output]) {
  const ended = await deskProject().stepwell(...command.split(" "), "--store", store);
  expect([ended.status, ended.stdout + ended.stderr]).toEqual([status, expect.stringMatching(output)]);
}
