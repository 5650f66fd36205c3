import { expect, test } from "vitest";
import { gate, open, settle } from "../../../../test/support/helpers.ts";
import { graph } from "./graph.ts";

const logging = { state: { log: [] }, reducers: { log: (log, more) => [...log, ...more] } };
const nodesOf = (...names) => Object.fromEntries(names.map((name) => [name, () => ({ log: [name] })]));
const logOf = async (options) => (await graph({ ...logging, ...options }).run({})).output.log.join(" ");

test("a join runs once, after branches of any length, and after only those that were taken", async () => {
  const nodes = nodesOf("short", "long", "longer", "join");
  const edges = { start: ["short", "long"], short: "join", long: "longer", longer: "join", join: "end" };
  expect(await logOf({ nodes, edges })).toBe("short long longer join join");
  expect(await logOf({ nodes, edges, joins: ["join"] })).toBe("short long longer join");
  const start = { to: ["short", "long"], choose: () => "short" };
  expect(await logOf({ nodes, edges: { ...edges, start }, joins: ["join"] })).toBe("short join");
});

test("a loop ends by its condition, or else with the state so far and a reason", async () => {
  const edges = { start: "up", up: { to: ["up", "end"], choose: ({ n }) => (n < 5 ? "up" : "end") } };
  const counter = (rounds) => graph({ state: { n: 0 }, nodes: { up: ({ n }) => ({ n: n + 1 }) }, edges, rounds });
  expect((await counter(3).run({ n: 2 })).stopReason).toBeUndefined();
  expect(await counter(3).run({})).toMatchObject({ status: "done", output: { n: 3 }, stopReason: "rounds" });
});

test("a subgraph shares the fields that both have, and no reducer sees a value twice", async () => {
  const inner = graph({
    ...logging,
    state: { log: [], own: 0 },
    nodes: { one: ({ log }) => ({ log: [`saw-${log}`], own: 1 }), ...nodesOf("two") },
    edges: { start: "one", one: "two", two: "end" },
  });
  const outer = graph({
    ...logging,
    nodes: { ...nodesOf("a"), inner },
    edges: { start: "a", a: "inner", inner: "end" },
  });
  expect((await outer.run()).output).toEqual({ log: ["a", "saw-a", "two"] });
});

test.each([
  [{ a: () => ({ n: 1 }), b: () => ({ n: 2 }) }, "end", /"a" and "b" both set "n"/],
  [{ a: () => ({ m: 1 }), b: () => {} }, "end", /update of "a" has "m"/],
  [{ a: () => "text", b: () => {} }, "end", /must be an object with some of the fields n/],
  [{ a: () => {}, b: () => {} }, { to: ["end"], choose: () => "b" }, /chose \["b"\], but may only lead to end/],
])("a fault at run time is named: %#", async (nodes, a, message) => {
  const { error } = await graph({ state: { n: 0 }, nodes, edges: { start: ["a", "b"], a, b: "end" } }).run({});
  expect(error.message).toMatch(message);
});

test.each([
  [{ edges: { start: "drat", draft: "end" } }, /"drat", which is not a node. Did you mean "draft"/],
  [{ edges: { draft: "end" } }, /no edge from "start"/],
  [{ edges: { start: "draft" } }, /no edge from "draft"/],
  [{ edges: { start: "end", draft: "end" } }, /no path from "start" to "draft"/],
  [{ edges: { start: "draft", draft: "draft" } }, /no path from "draft" to "end"/],
  [{ edges: { start: "draft", draft: () => "end" } }, /\{ to: \[names\], choose/],
  [{ joins: ["other"] }, /"other", which is not a node/],
  [{ reducers: { lag: () => [] } }, /"lag"/],
  [{ nodes: nodesOf("end") }, /cannot have a node named "end"/],
  [{ state: { log: [], $undefined: 1 } }, /cannot have a field named/],
])("a faulty graph is refused when it is made: %j", (options, message) => {
  const sound = { ...logging, nodes: nodesOf("draft"), edges: { start: "draft", draft: "end" } };
  expect(() => graph({ ...sound, ...options })).toThrow(message);
});

test("a branch that was taken is kept after a deploy, and a removed node pauses the run", async () => {
  const wait = async (_, ctx) => ({ log: [await ctx.ask("word", { question: "Word?" })] });
  const runtime = await open();
  const first = graph({
    ...logging,
    name: "g",
    nodes: { ...nodesOf("a"), wait },
    edges: { start: "a", a: "wait", wait: "end" },
  });
  const paused = await runtime.run(first, {});
  const deploy = (options) => runtime.run(graph({ ...logging, name: "g", ...options }), {});
  await deploy({ nodes: nodesOf("b"), edges: { start: "b", b: "end" } });
  expect(await runtime.resume(paused.id)).toMatchObject({
    requests: paused.requests,
    error: { message: /"wait" no longer exists/ },
  });
  await deploy({ nodes: { ...nodesOf("b"), wait }, edges: { start: "b", b: "wait", wait: "end" } });
  expect((await settle(runtime, paused, { answer: "hi" })).output.log).toEqual(["a", "hi"]);
});

test("Mermaid shows edges, choices, joins and subgraphs, and names stay text", () => {
  const inner = graph({ ...logging, nodes: nodesOf("x"), edges: { start: "x", x: "end" } });
  const edges = { start: 'a"]', 'a"]': { to: ["inner", "end"], choose: () => "end" }, inner: "end" };
  expect(graph({ ...logging, nodes: { ...nodesOf('a"]'), inner }, edges, joins: ['a"]'] }).mermaid()).toBe(`flowchart TD
  n0(["start"])
  n1{{"a#34;#93;"}}
  subgraph n2 ["inner"]
    n2_0(["start"])
    n2_1["x"]
    n2_2(["end"])
    n2_0 --> n2_1
    n2_1 --> n2_2
  end
  n3(["end"])
  n0 --> n1
  n1 -.-> n2
  n1 -.-> n3
  n2 --> n3`);
});

test("removing a finished node whose edges are still needed pauses the run too", async () => {
  const wait = async (_, ctx) => void (await ctx.ask("go", { question: "Go?" }));
  const make = (pay) =>
    graph({
      ...logging,
      name: "g",
      nodes: { ...nodesOf(pay, "ship"), wait },
      edges: { start: [pay, "wait"], [pay]: "ship", wait: "end", ship: "end" },
    });
  const runtime = await open();
  const paused = await runtime.run(make("pay"), {});
  await runtime.run(make("charge"), {});
  expect((await settle(runtime, paused, { answer: "yes" })).error.message).toMatch(/"pay" no longer exists/);
  await runtime.run(make("pay"), {});
  expect((await runtime.resume(paused.id)).output.log).toEqual(["pay", "ship"]);
});

test.each(["node", "subgraph"])(
  "after a parallel %s fails, no node runs that follows it or its sibling",
  async (kind) => {
    const ran = [];
    const siblingEnded = gate();
    const fail = async (_, ctx) => {
      await ctx.hold(siblingEnded);
      throw new Error("No backup.");
    };
    const { status, error } = await graph({
      ...logging,
      nodes: {
        backup: kind === "node" ? fail : graph({ ...logging, nodes: { fail }, edges: { start: "fail", fail: "end" } }),
        list: () => siblingEnded.release(),
        report: () => void ran.push("report"),
        wipe: () => void ran.push("wipe"),
      },
      edges: { start: ["backup", "list"], backup: "wipe", list: ["wipe", "report"], report: "end", wipe: "end" },
      joins: ["wipe"],
    }).run({});
    expect([status, error.message, ran]).toEqual(["failed", "No backup.", []]);
  },
);
