import { describe, expect, test } from "vitest";
import { world } from "../../../../test/support/world.ts";
import { graph } from "./graph.ts";

const sum = (a, b) => a + b;

/** A graph of nodes that run one after another. */
function line(list, options = {}) {
  const names = list.map((_, index) => `step${index}`);
  return graph({
    state: { n: 0 },
    nodes: Object.fromEntries(names.map((name, index) => [name, list[index]])),
    edges: Object.fromEntries(["start", ...names].map((name, index) => [name, names[index] ?? "end"])),
    ...options,
  });
}

const beside = (nodes, options) =>
  graph({ state: { n: 0 }, nodes, edges: { start: ["sub", "other"], sub: "end", other: "end" }, ...options });

describe("a subgraph", () => {
  const summing = { reducers: { n: sum } };
  const adding = (options = summing) => line([() => ({ n: 1 }), () => ({ n: 2 })], options);
  const setting = line([({ n }) => ({ n: n + 1 }), ({ n }) => ({ n: n + 2 })]);

  test.each([
    ["neither has a reducer", line([setting])],
    ["only the subgraph has one", line([adding()])],
    ["both have the same one", line([adding()], summing)],
    ["both have one, written twice", line([adding()], { reducers: { n: (a, b) => b + a } })],
    ["only the innermost of three has one", line([line([adding()])])],
    ["the inner two of three have one", line([line([adding()], summing)])],
    ["all three have one", line([line([adding()], summing)], summing)],
  ])("gives what it gives alone if %s", async (_, outer) => {
    expect((await outer.run({ n: 10 })).output).toEqual({ n: 13 });
  });

  test.each([
    [setting, /subgraph "step0" sets "n" and has no reducer for it/],
    [line([adding()]), /subgraph "step0" sets "n" and has no reducer for it/],
    [adding({ reducers: { n: Math.max } }), /subgraph "step0" sets "n" and has a different reducer for it/],
  ])("fails the run if its parent's reducer would give another value: %#", async (inner, message) => {
    const ran = [];
    const { error } = await line([inner, () => void ran.push("next")], summing).run({ n: 10 });
    expect([error.code, error.message, ran]).toEqual(["invalid_update", expect.stringMatching(message), []]);
  });

  test("needs no reducer for a field that it only reads", async () => {
    const state = { n: 0, double: 0 };
    const outer = line([line([({ n }) => ({ double: 2 * n })], { state })], { ...summing, state });
    expect((await outer.run({ n: 10 })).output).toEqual({ n: 10, double: 20 });
  });

  test("is merged with a parallel writer by the parent's reducer, and conflicts with it if there is none", async () => {
    const nodes = { sub: adding(), other: () => ({ n: 100 }) };
    expect((await beside(nodes, summing).run({ n: 10 })).output).toEqual({ n: 113 });
    expect((await beside(nodes).run({ n: 10 })).error.message).toMatch(/"sub" and "other" both set "n"/);
    expect((await beside({ ...nodes, sub: line([() => {}], summing) }).run({ n: 10 })).output).toEqual({ n: 100 });
  });

  test("is reduced once by a reducer that changes its value in place", async () => {
    const pushing = () => ({ state: { n: [] }, reducers: { n: (all, one) => all.push(one) && all } });
    expect((await line([adding(pushing())], pushing()).run({ n: [0] })).output).toEqual({ n: [0, 1, 2] });
  });

  test("keeps its own fields to itself, starts them anew, and does not use its input and output", async () => {
    const inner = line([() => ({ own: 1 }), ({ n, own }) => ({ n: n + own })], {
      state: { n: 0, own: 5 },
      reducers: { own: sum },
      input: (text) => ({ n: text.length }),
      output: ({ n }) => `${n}!`,
    });
    expect((await inner.run("ab")).output).toBe("8!");
    expect((await line([inner, inner]).run({ n: 10 })).output).toEqual({ n: 22 });
  });
});

describe("an update to undefined", () => {
  const state = { n: "first", seen: "" };
  const clear = () => ({ n: undefined });
  const look = ({ n }) => ({ seen: String(n) });
  const reducers = { n: (value, update) => `${value}, ${update}` };
  const of = (list, options) => line(list, { name: "g", state, ...options });

  test.each([
    ["from a node", of([clear, look]), {}, "undefined"],
    ["through a reducer", of([clear, look], { reducers }), {}, "first, undefined"],
    ["in the input", of([look]), { n: undefined }, "undefined"],
    ["in the input, with a reducer", of([look], { reducers }), { n: undefined }, "undefined"],
    ["from the input option", of([look], { input: clear }), "text", "undefined"],
    ["on the way into a subgraph", of([clear, of([of([look])])]), {}, "undefined"],
    ["on the way out of a subgraph", of([of([of([clear])]), look]), {}, "undefined"],
    ["through the reducers of both", of([of([clear], { reducers }), look], { reducers }), {}, "first, undefined"],
    [
      "as a subgraph's reducer gives it",
      of([of([() => ({ n: 1 })], { reducers: { n: () => {} } }), look]),
      {},
      "undefined",
    ],
  ])("counts %s, wherever the run is killed", async (_, subject, input, seen) => {
    for (let [moment, wasKilled] = [0, true]; wasKilled; moment++) {
      const { boot } = world();
      let moments = 0;
      const first = await boot({}, { onAppend: (_when, _commit, kill) => moments++ === moment && kill() });
      await first.run(subject, input, { key: "k" }).catch(() => {});
      wasKilled = first.isDead();
      const run = await (await boot()).run(subject, input, { key: "k" });
      expect(run.output.seen, `killed at moment ${moment}`).toBe(seen);
    }
  });

  test("conflicts with a parallel update", async () => {
    const { error } = await beside({ sub: clear, other: () => ({ n: 1 }) }).run({});
    expect(error.message).toMatch(/both set "n"/);
  });

  test("is named if a reducer cannot take it", async () => {
    const { error } = await of([clear], { reducers: { n: (all, more) => [...all, ...more] } }).run({});
    expect(error.message).toMatch(/"step0" set "n" to undefined, and its reducer threw/);
  });
});
