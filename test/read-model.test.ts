// Studio's data, the API and the command line must say the same of a run, whatever has happened to it.
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { runs as runsCommand, show } from "../src/apps/cli/inspect.ts";
import { graph } from "../src/features/patterns/index.ts";
import { scriptedModel } from "../src/features/testing/index.ts";
import { agent, model } from "../src/index.ts";
import { describeCost, describeTime } from "../src/util/format.ts";
import { call, calls, spy, tempDir } from "./support/helpers.ts";
import { serve } from "./support/server.ts";
import { sharedStore } from "./support/stores.ts";

const [SECOND, IDLE] = [1000, 9 * 60_000];

/** Agents on a clock that only they move: each request to the model takes one second, and each call two. */
function subjects(world) {
  const work = (ms) => vi.setSystemTime(Date.now() + ms);
  const script = scriptedModel(({ turn, prompt }) => {
    work(SECOND);
    world.busy += SECOND;
    if (world.failures.shift()) throw new Error("It broke.");
    const [, tools, end] = /\[([a-z,]*)\] (\w+)/.exec(JSON.stringify(prompt.findLast(({ role }) => role === "user")));
    const tool = tools.split(",")[turn - 1];
    world.usd += 2;
    const usage = { inputTokens: 2e6, outputTokens: 0 };
    return tool ? { ...calls(call(tool, { turn })), usage } : { text: "Done.", finishReason: end, usage };
  });
  function execute() {
    work(2 * SECOND);
    world.busy += 2 * SECOND;
    return "ok";
  }
  const desk = agent({
    name: "desk",
    model: model(script, { price: { input: 1, output: 0 }, retries: 0 }),
    tools: { look: spy(execute, { effect: "read" }), pay: spy(execute, { needsApproval: true }) },
  });
  const flow = graph({
    name: "flow",
    state: { task: "" },
    nodes: { work: async ({ task }, ctx) => void (await ctx.run("desk", desk, task)), wrap: () => {} },
    edges: { start: "work", work: "wrap", wrap: "end" },
  });
  return [desk, flow];
}

async function printed(command, args, flags) {
  const spies = [process.stdout, process.stderr].map((stream) => vi.spyOn(stream, "write").mockReturnValue(true));
  try {
    await command(args, flags);
    return spies[0].mock.calls.map(([text]) => text).join("");
  } finally {
    for (const each of spies) each.mockRestore();
  }
}

const PLAN = fc.record({
  name: fc.constantFrom("desk", "flow"),
  tools: fc.array(fc.constantFrom("look", "pay"), { maxLength: 3 }),
  end: fc.constantFrom("stop", "stop", "length"),
  failures: fc.array(fc.boolean(), { maxLength: 4 }),
  actions: fc.array(fc.constantFrom("approve", "approve", "deny", "resume", "resume", "cancel", "fork"), {
    maxLength: 5,
  }),
});

test("every status, duration and cost is the same in Studio, the API and the command line, and is the true one", async () => {
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => vi.useRealTimers());
  const [world, store] = [{ failures: [], busy: 0, usd: 0 }, sharedStore(tempDir())];
  const { server, client } = await serve({ store, agents: subjects(world), concurrency: 0, lease: "1d" });
  const { runtime } = server;
  const seen = new Set();

  async function play({ name, tools, end, failures, actions }) {
    Object.assign(world, { failures: [...failures], busy: 0, usd: 0 });
    const task = `[${tools}] ${end}`;
    let run = await runtime.run(name, name === "flow" ? { task } : task);
    const ids = [run.id];
    for (const action of actions) {
      vi.setSystemTime(Date.now() + IDLE);
      const request = run.requests.find(({ kind }) => kind === "approval");
      if (request && (action === "approve" || action === "deny"))
        await runtime.decide(request.id, { approve: action === "approve" });
      if (action === "fork") ids.push((await runtime.fork(run.id, { turn: await lastTurnOf(run.id) })).id);
      else run = await (action === "cancel" ? runtime.cancel(run.id) : runtime.resume(run.id));
    }
    return ids;
  }
  const traceOf = (id) => client.request("GET", `runs/${id}/trace`);
  const lastTurnOf = async (id) => (await traceOf(id)).spans.findLast(({ kind }) => kind === "model").path;

  async function check(id) {
    const [trace, run] = [await traceOf(id), await client.get(id)];
    const { status, duration, spans, diagrams } = trace;
    const listed = (await client.runs({ threadId: run.threadId })).find((each) => each.id === id);
    const exchange = await client.request("GET", `threads/${run.threadId}/exchange`, { query: { runId: id } });
    const [heading, ...tree] = (await printed(show, [id], { store })).split("\n");
    const row = (await printed(runsCommand, [], { store, thread: run.threadId, limit: "5" }))
      .split("\n")
      .find((line) => line.includes(id));

    expect(status).toBe(run.outcome === "incomplete" ? "incomplete" : run.status);
    expect([listed.displayStatus, exchange.status, heading.split(" · ")[1], row.split(/ +/)[1]]).toEqual(
      Array(4).fill(status),
    );
    expect([trace.run.usage, listed.usage]).toEqual([run.usage, run.usage]);
    for (const line of run.usage.inputTokens > 0 ? [heading, row] : []) expect(line).toContain(describeCost(run.usage));
    expect(heading.split(" · ").at(-1)).toBe(describeTime(duration));

    const steps = spans.filter(({ kind }) => kind !== "request");
    const timed = steps.filter((span) => span.duration !== undefined);
    const times = tree.flatMap((line) => /· ([\d.]+ (?:ms|s|min))$/.exec(line)?.[1] ?? []);
    expect(times.sort()).toEqual(timed.map((span) => describeTime(span.duration)).sort());
    for (const word of ["cancelled", "waiting", "denied"])
      expect(tree.filter((line) => !line.includes("─ ? ") && line.includes(` · ${word}`))).toHaveLength(
        steps.filter((span) => span.status === word).length,
      );

    for (const span of timed) {
      if (span.kind === "model") expect(span.duration).toBe(SECOND);
      if (span.kind === "call" && span.status === "done" && !span.isStubbed) expect(span.duration).toBe(2 * SECOND);
    }
    expect(spans.some((span) => span.status === "waiting" || span.status === "running")).toBe(
      run.outcome === undefined,
    );
    expect(spans.some((span) => span.kind === "model" && span.status === "failed")).toBe(
      run.error?.code === "model_failed",
    );
    const node = diagrams[0]?.nodes.find((each) => each.id === "work");
    if (node)
      expect(node.state).toBe(
        { paused: "waiting", incomplete: "done" }[status] ?? (run.error?.code === "incomplete" ? "incomplete" : status),
      );
    for (const each of [status, ...spans.map((span) => `span ${span.status}`)]) seen.add(each);
    if (spans.some(({ attempts }) => attempts)) seen.add("retried");
    if (spans.some(({ isCopied }) => isCopied)) seen.add("copied");
    return { duration, usd: run.usage.knownUsd };
  }

  await fc.assert(
    fc.asyncProperty(PLAN, async (plan) => {
      const totals = { duration: 0, usd: 0 };
      for (const id of await play(plan))
        for (const [name, value] of Object.entries(await check(id))) totals[name] += value;
      expect(totals).toEqual({ duration: world.busy, usd: world.usd });
    }),
    { seed: 22, numRuns: 80 },
  );
  const wanted = [
    "done",
    "incomplete",
    "failed",
    "paused",
    "cancelled",
    "retried",
    "copied",
    "span denied",
    "span cancelled",
  ];
  expect(wanted.filter((each) => !seen.has(each))).toEqual([]);
});
