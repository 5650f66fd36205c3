import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { obliging } from "./support/obliging.ts";
import { project, source } from "./support/project.ts";
import { standIn } from "./support/providers/index.ts";

const AGENT = source(`
const pay = tool({ description: "Pays one order by card.", effect: "write", execute: () => log("paid") });
export default agent({
  name: "clerk",
  model: "anthropic/claude-sonnet-5-5",
  instructions: "Stop when the order is paid.",
  tools: { pay },
  middleware: [{ name: "audit", beforeRun: () => log("hook") }],
});`);

async function setUp(reply = obliging) {
  const server = standIn("openai-chat", reply);
  const flags = ["--model", "house", "--base-url", await server.listen(), "--price", "3/15"];
  return { ...project({ "agent.ts": AGENT }), server, flags };
}

test("check --live prints what worked and its cost, runs nothing, and leaves the store as it was", async () => {
  const { stepwell, flags, read, write, dir } = await setUp();
  await stepwell("run", "agent.ts", "Hi", "--store", "s.db", ...flags);
  write("log.txt", "");
  const stored = () => ["s.db", "s.db-wal"].map((name) => read(name) && readFileSync(join(dir, name), "hex"));
  const before = stored();
  const { status, stdout } = await stepwell("check", "--live", "--store", "s.db", ...flags);
  expect(stdout).toMatch(
    /Live · house · clerk\n( {2}✓ .*\n){9}\nSpent\n {2}house: 10 requests, .*\$0\.0\d+ \(cap \$0\.50\)/,
  );
  expect([status, read("log.txt"), stored()]).toEqual([0, "", before]);
});

test("a refusal fails the check, and a model that does not call only with --strict", async () => {
  const refusing = await setUp((request) =>
    request.tools.some(({ name }) => name === "pay") ? { error: { message: "Bad schema" } } : obliging(request),
  );
  const { status, stdout } = await refusing.stepwell("check", "--live", "--json", ...refusing.flags);
  const { passed, live } = JSON.parse(stdout);
  expect([status, passed, live.usage.usd > 0]).toEqual([1, false, true]);
  expect(live.models[0].checks.filter(({ level }) => level === "error")).toMatchObject([{ tools: ["pay"] }]);
  const { stepwell, flags } = await setUp(() => "No, thanks.");
  const statusOf = async (...more) => (await stepwell("check", ...flags, ...more)).status;
  expect([await statusOf("--strict"), await statusOf("--live"), await statusOf("--live", "--strict")]).toEqual([
    0, 0, 1,
  ]);
});

test.each([
  [["--live"], 1, /✗ reply .*Set ANTHROPIC_API_KEY/],
  [["--live", "--max-usd", "0"], 2, /dollar amount above 0/],
  [["--max-usd", "1"], 2, /can only be used with --live/],
])("check %j ends with %d", async (flags, wanted, message) => {
  const { status, stdout, stderr } = await project({ "agent.ts": AGENT }).stepwell("check", ...flags);
  expect([status, stdout + stderr]).toEqual([wanted, expect.stringMatching(message)]);
});
