import { renameSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { call, caller, open, spy } from "./support/helpers.ts";
import { project, source } from "./support/project.ts";

const desk = (options = "") =>
  source(`
const model = scriptedModel(({ results }) => results.length ? String(results) : call("refund", { amount: 800 }));
const refund = tool({ needsApproval: true, execute: ({ amount }) => log("paid " + amount) ?? "Paid.",
  inputSchema: { type: "object", properties: { amount: { type: "number" } } } });
export default agent({ name: "desk", model, tools: { refund }, ${options} });`);

async function paused(options = "") {
  const here = project({ "a.ts": desk(options) });
  const { status, stderr } = await here.stepwell("run", "a.ts", "Refund.", "--thread", "t");
  expect(status).toBe(3);
  return { ...here, stderr, id: /\n {2}stepwell approve (\w+)\n/.exec(stderr)[1] };
}

test("without a terminal nothing is asked: the command is printed, and approve continues the run", async () => {
  const { stepwell, json, read, id, stderr } = await paused();
  expect(stderr).toContain('? Run refund?\n  {"amount":800}\n');
  expect((await stepwell("inbox")).stdout).toContain(`stepwell deny ${id}`);
  const run = await json("approve", id.slice(0, 6), "--by", "ops", "--input", '{"amount":20}');
  expect([run.status, run.text, read("log.txt")]).toEqual(["done", "Paid.", "paid 20\n"]);
  expect((await stepwell("show", run.id)).stdout).toMatch(/approved as \{"amount":20\} by ops · 20\d\d-/);
  expect((await stepwell("inbox")).stderr).toBe("Nothing is waiting.\n");
});

test("a denial reaches the model with its reason, and cannot be approved afterwards", async () => {
  const { stepwell, read, id } = await paused();
  const denied = await stepwell("deny", id, "--reason", "Too much", "--by", "ops");
  expect(denied).toMatchObject({ status: 0, stdout: expect.stringMatching(/not happen.*Too much/) });
  expect(denied.stderr).toContain("The run is incomplete: an action was denied");
  expect(await stepwell("approve", id)).toMatchObject({ status: 1, stderr: expect.stringContaining("by ops") });
  expect(read("log.txt")).toBeUndefined();
});

test("a note is shown with its decision, and the model is not told", async () => {
  const { stepwell, json, id } = await paused();
  const run = await json("deny", id, "--note", "Looks like fraud", "--by", "ops");
  expect(run.text).toMatch(/not happen\.$/);
  expect((await stepwell("show", run.id)).stdout).toContain("denied by ops (note: Looks like fraud)");
});

test("two people who approve at once pay once, and both see the result", async () => {
  const { stepwell, read, id } = await paused();
  const both = await Promise.all([stepwell("approve", id), stepwell("approve", id)]);
  expect(both.map(({ status, stdout }) => [status, stdout])).toEqual(Array(2).fill([0, "Paid.\n"]));
  expect(read("log.txt")).toBe("paid 800\n");
});

test("approving again does not try a run again that has failed since, and resume does", async () => {
  const { stepwell, json, read } = project({
    "a.ts": source(`export default workflow({ name: "w", run: async (_, ctx) => {
      await ctx.approve("ok", { question: "Pay?", input: {} });
      await ctx.step("look", () => log("tried") ?? Promise.reject(new Error("Down.")), { effect: "read" });
    } });`),
  });
  const { id, requests } = await json("run", "a.ts", "Go");
  for (const _ of [1, 2]) expect((await json("approve", requests[0].id)).status).toBe("failed");
  expect(read("log.txt")).toBe("tried\n");
  await stepwell("resume", id);
  expect(read("log.txt")).toBe("tried\ntried\n");
});

test("a decision stands when the agent file has moved, and the next command is printed", async () => {
  const { stepwell, read, dir, id } = await paused();
  renameSync(join(dir, "a.ts"), join(dir, "b.ts"));
  const { status, stderr } = await stepwell("approve", id);
  const [, runId] = /decision is recorded.*\n.*stepwell resume (\w+) --agent <file>\n/.exec(stderr);
  expect([status, read("log.txt")]).toEqual([3, undefined]);
  expect((await stepwell("resume", runId, "--agent", "b.ts")).stdout).toBe("Paid.\n");
});

test("a message behind a request is queued, and runs after the decision", async () => {
  const { stepwell, json, id } = await paused();
  expect((await json("run", "a.ts", "And another.", "--thread", "t")).status).toBe("queued");
  expect((await stepwell("approve", id)).stderr).toMatch(
    /done · [\s\S]*Next on the thread: And another\.[\s\S]*paused/,
  );
});

test("a limit is raised by a new total, which must be higher", async () => {
  const { stepwell, json, id } = await paused("limits: { turns: 1 }");
  const [limit] = (await json("approve", id)).requests;
  expect(await stepwell("answer", limit.id, "1")).toMatchObject({ status: 2, stderr: expect.stringMatching(/than 1/) });
  expect((await stepwell("answer", limit.id, "5")).stdout).toBe("Paid.\n");
});

test('"yes, but" is no approval', async () => {
  const { stepwell, json, id } = await paused();
  expect((await stepwell("answer", id, "yes, but only half")).status).toBe(2);
  expect(await json("inbox")).toHaveLength(1);
});

test("edited arguments that do not fit leave the request open", async () => {
  const { stepwell, json, id } = await paused();
  expect(await stepwell("approve", id, "--input", '{"amount":"ten"}')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("amount"),
  });
  expect(await json("inbox")).toHaveLength(1);
});

test("a run that was started with deps is decided here, and left for its program", async () => {
  const { stepwell, read, dir } = project({ "a.ts": desk() });
  const runtime = await open({ store: join(dir, ".stepwell/runs.db") });
  const subject = caller([call("refund")], {
    name: "desk",
    tools: { refund: spy(undefined, { needsApproval: true }) },
  });
  const run = await runtime.run(subject, "go", { deps: {} });
  const { status, stderr } = await stepwell("approve", run.requests[0].id, "--agent", "a.ts");
  expect([status, stderr, read("log.txt")]).toEqual([3, expect.stringContaining("needs deps"), undefined]);
  expect((await runtime.resume(run.id, { deps: {} })).text).toBe("ok");
});

test("signal continues the run that waits for it, and show tells of a payload that did not fit", async () => {
  const { stepwell, json } = project({
    "a.ts": source(`export default workflow({ name: "refund",
      run: (_, ctx) => ctx.waitForSignal("confirm", { name: "bank 1", schema: { type: "object" } }) });`),
  });
  expect(await stepwell("signal", "bank 1")).toMatchObject({ status: 2, stderr: expect.stringContaining("no store") });
  expect((await stepwell("run", "a.ts", "Go.")).stderr).toContain(
    "The run is waiting for a signal: stepwell signal 'bank 1'",
  );
  expect((await stepwell("signal", "bank 1", "paid", "--key", "d1")).status).toBe(3);
  const run = await json("signal", "bank 1", '{"paid":5}', "--key", "d1");
  expect(run).toMatchObject({ status: "done", output: { paid: 5 } });
  expect(await json("signal", "bank 1", "{}", "--key", "d1")).toEqual({ status: "repeat", runId: run.id });
  expect((await stepwell("show", run.id)).stdout).toMatch(/signal confirm \(bank 1\).*does not fit.*← \{"paid":5\}/s);
});
