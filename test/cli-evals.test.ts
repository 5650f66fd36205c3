import { expect, test } from "vitest";
import { project, source } from "./support/project.ts";

const desk = (rule = "Refund only once.", name = "refund") =>
  source(`
const look = tool({ description: "Find an order's total.", effect: "read", execute: () => (log("look"), 40) });
const pay = tool({ description: "Pay the money back.", effect: "write", needsApproval: existsSync("ask"), inputSchema: { type: "object" }, execute: () => (log("pay"), "paid") });
const model = scriptedModel(({ turn, results, prompt }) => {
  log("model");
  return [call("look"), call("${name}", { amount: results[0] })][turn - 1] ?? prompt[0].content + " " + results;
});
export default agent({ name: "desk", model, instructions: "${rule}", tools: { look, ${name}: pay } });`);

test("an exported run replays in another folder with no model and no tool, and a changed word is a diff", async () => {
  const first = project({ "agent.ts": desk() });
  const { id } = await first.json("run", "agent.ts", "Refund 12");
  const { stdout: recording } = await first.stepwell("show", id, "--export");
  expect(recording).not.toContain(first.dir);

  const { stepwell, write, read } = project({ "agent.ts": desk(), "run.json": recording });
  expect(await stepwell("replay", "run.json")).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("the same"),
  });
  write("agent.ts", desk("Refund only twice."));
  const stdout = "turn/1/model: The instructions differ.\n- Refund only once.\n+ Refund only twice.\n";
  expect(await stepwell("replay", "run.json")).toMatchObject({ status: 1, stdout });
  expect([read("log.txt"), read(".stepwell/runs.db")]).toEqual([undefined, undefined]);

  write("run.json", recording.replace('"file":"agent.ts"', `"file":${JSON.stringify(`${first.dir}/agent.ts`)}`));
  expect(await stepwell("replay", "run.json")).toMatchObject({ status: 2, stderr: expect.stringContaining("--agent") });
});

test("a fork pays nothing unless it is told to, and show names its origin and the likely block", async () => {
  const { json, stepwell, read } = project({ "agent.ts": desk() });
  const { id } = await json("run", "agent.ts", "Refund 12");
  expect((await json("fork", id, "--instructions", "New.")).text).toBe("New. paid");
  const other = await json("fork", id, "--result", "look=99");
  expect(read("log.txt").match(/pay/g)).toHaveLength(1);
  expect((await stepwell("show", other.id)).stdout).toMatch(
    new RegExp(`A fork of run ${id}, from turn/2.*Likely block: state`, "s"),
  );
  await json("fork", id, "--turn", "2", "--live-writes");
  expect(read("log.txt").match(/pay/g)).toHaveLength(2);
});

test("eval scores a file of cases, writes its reports, and fails on a regression", async () => {
  const cases = "id,input,contains,calls\nonce,Refund 12,once,look refund\nnever,Hi,never,\n";
  const { stepwell, write, read } = project({ "agent.ts": desk(), "cases.csv": cases });
  const first = await stepwell(
    "eval",
    "cases.csv",
    ...["base.json", "out/a.xml", "out/a.html"].flatMap((file) => ["--report", file]),
  );
  expect([first.status, first.stderr]).toEqual([
    1,
    expect.stringContaining("These tools write, and run for real: refund"),
  ]);
  expect(first.stdout).toMatch(/fail never.*It never said "never".*likely block.*passed +50% \(9 to 91\)/s);
  expect([read("out/a.xml"), read("out/a.html")]).toEqual([
    expect.stringContaining('failures="1"'),
    expect.stringContaining("<svg"),
  ]);
  expect((await stepwell("replay", /show (\w+)/.exec(first.stdout)[1])).status).toBe(0);

  expect((await stepwell("eval", "cases.csv", "--baseline", "base.json")).status).toBe(0);
  write("agent.ts", desk("Refund never."));
  const before = read("base.json");
  const worse = await stepwell("eval", "cases.csv", "--baseline", "base.json", "--report", "base.json");
  expect([worse.status, worse.stdout, read("base.json")]).toEqual([
    1,
    expect.stringContaining("once: from 100% to 0%"),
    before,
  ]);
});

test("an outage in any variant makes an eval inconclusive, and leaves its baseline as it was", async () => {
  const suite = source(`
import { suite } from "stepwell/evals";
const other = scriptedModel(() => (existsSync("down") ? Object.assign(new Error("No key"), { statusCode: 401 }) : "ok"));
const cases = [{ input: "Go", expected: "ok" }];
export default suite({ agent: agent({ model: scriptedModel(() => "ok") }), cases, variants: { now: {}, other: { model: other } } });`);
  const { stepwell, write, read } = project({ "suite.ts": suite });
  expect((await stepwell("eval", "suite.ts", "--report", "base.json")).status).toBe(0);
  const before = read("base.json");
  write("down", "");
  expect(await stepwell("eval", "suite.ts", "--baseline", "base.json", "--report", "base.json")).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/not scored.*1 trial ended in an error/s),
    stderr: expect.stringContaining("inconclusive"),
  });
  expect(read("base.json")).toBe(before);
});

test("an eval that is killed goes on, and then waits for a person's scores", async () => {
  const suite = source(`
import { scorers, suite } from "stepwell/evals";
const model = scriptedModel(({ prompt }) => {
  const text = prompt.at(-1).content[0].text;
  if (text === "b" && !existsSync("killed")) appendFileSync("killed", ""), process.kill(process.pid, "SIGKILL");
  return log(text), text;
});
const tone = (trial) => (trial.text === "b" ? scorers.person()(trial) : true);
export default suite({ agent: agent({ model }), cases: "cases.yaml", scorers: { tone } });`);
  const { stepwell, json, read } = project({ "evals/suite.ts": suite, "evals/cases.yaml": "- input: a\n- input: b" });
  expect((await stepwell("eval", "evals/suite.ts")).status).toBe("SIGKILL");
  expect((await stepwell("eval", "evals/suite.ts")).status).toBe(3);
  const [{ id }] = await json("inbox");
  expect((await stepwell("approve", id)).stderr).toContain('repeat its "stepwell eval" command');
  expect([(await json("eval", "evals/suite.ts")).passed, read("log.txt")]).toEqual([true, "a\nb\n"]);
});

test("past runs are cases that run no tool", async () => {
  const { json, read } = project({ "agent.ts": desk() });
  await json("run", "agent.ts", "Refund 12");
  expect([(await json("eval", "runs")).passed, read("log.txt").match(/pay|look/g)]).toEqual([true, ["look", "pay"]]);
});

test("check lists the runs that a rename would strand, and what has changed", async () => {
  const { stepwell, json, write, read } = project({ "agent.ts": desk(), ask: "" });
  const { id } = await json("run", "agent.ts", "Refund 12");
  const before = read("log.txt");
  expect([(await stepwell("check")).status, (await stepwell("check", "--strict")).status]).toEqual([0, 1]);
  write("agent.ts", desk(undefined, "repay"));
  const { status, stdout } = await stepwell("check", "agent.ts");
  expect(stdout).toMatch(
    new RegExp(`refund is gone.*repay is new.*fixed tokens.*✗ The tool "refund" no longer exists.*${id}`, "s"),
  );
  expect([status, read("log.txt")]).toEqual([1, before]);
});

test.each([
  [["eval", "bfcl"], /--data DIR/],
  [["eval", "bfcl", "--data", "."], /has no file such as BFCL/],
  [["eval", "agent.ts"], /must be suite/],
  [["eval", "none.csv"], /no such file/],
  [["eval", "a.csv", "--report", "a.pdf"], /report file must end in/],
  [["eval", "a.csv", "--baseline", "a.csv"], /cannot be the baseline/],
  [["eval", "a.csv", "--report", "own.json"], /exists, and is no report/],
  [["check", "--store", "typo.db"], /no store at typo.db/],
  [["replay", "a.csv"], /cannot be replayed/],
  [["fork", "x", "--result", "look"], /--result takes/],
])("%j is wrong usage", async (args, message) => {
  const { stepwell, read } = project({ "agent.ts": desk(), "a.csv": "input,expected\na,b", "own.json": "{}" });
  expect([await stepwell(...args), read("log.txt")]).toMatchObject([
    { status: 2, stderr: expect.stringMatching(message) },
    undefined,
  ]);
});
