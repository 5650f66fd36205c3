// Runs a graph in rounds: the nodes that are due, then their updates, then their edges.

import { type Runnable, StepwellError, type WorkflowContext } from "../../../index.ts";
import { asText } from "../../../util/json.ts";
import { DELEGATED, missingMessage, recordSettings } from "../pattern.ts";
import type { Arrival, Schedule } from "./joins.ts";
import { type Shape, START } from "./shape.ts";
import {
  checkedUpdate,
  type Fields,
  fromStored,
  merge,
  type StateSchema,
  sharedWith,
  toStored,
  updatesForParent,
} from "./state.ts";

/** What a graph needs of a graph that is one of its nodes. */
export interface Subgraph {
  shape: Shape;
  schema: StateSchema;
  /** Takes the shared fields, and gives its updates rather than its state, so that no reducer sees a value twice. Both are in their stored form. */
  asNode: Runnable<Fields, Fields[]>;
}

/** A graph's options, checked. */
export interface Program {
  shape: Shape;
  schema: StateSchema;
  nodes: Map<string, Subgraph | ((state: Fields, ctx: WorkflowContext) => unknown)>;
  /** The `choose` of each conditional edge, by the node that it leaves. */
  choosers: Map<string, (state: Fields) => string | readonly string[]>;
  schedule(arrivals: Arrival[]): Schedule;
  rounds: number;
}

/** What is journaled between two rounds. */
interface Route extends Schedule {
  /** The edges that have led to the joins that wait. */
  arrivals?: Arrival[];
}

/** Runs a graph from its first values and some `given` ones. Returns its last state, and every update that led to it. */
export async function runGraph(program: Program, ctx: WorkflowContext, given: Fields) {
  const { rounds } = await recordSettings(ctx, { rounds: program.rounds });
  const state = { ...structuredClone(program.schema.initial), ...given };
  const applied: Fields[] = [];
  const next = (key: string, last: Route): Promise<Route> =>
    ctx
      .memo(key, () => routeAfter(program, last, state))
      .catch((error) => (error.code === "node_missing" ? ctx.pause(key, error.message) : Promise.reject(error)));
  let route = await next("next-1", { due: [START], waiting: [] });
  for (let round = 1; route.due.length > 0 && round <= rounds; round++) {
    const results = await Promise.all(
      route.due.map(async (node) => {
        const stored = await ctx.scope(`${round}.${node}`, (ctx) => runNode(program, ctx, node, state));
        return { node, updates: stored.map((update) => sharedWith(program.schema, fromStored(update))) };
      }),
    );
    merge(program.schema, state, results);
    applied.push(...results.flatMap(({ updates }) => updates));
    route = await next(`next-${round + 1}`, route);
  }
  return { state, applied, stopReason: route.due.length > 0 ? "rounds" : undefined };
}

/** Gives a node's updates in their stored form. */
async function runNode(
  { nodes, schema }: Program,
  ctx: WorkflowContext,
  name: string,
  state: Fields,
): Promise<Fields[]> {
  const node = nodes.get(name);
  if (!node) return ctx.pause("missing", missingMessage(`node "${name}"`));
  if (typeof node === "function")
    return [toStored(checkedUpdate(schema, await node(structuredClone(state), ctx), `The update of "${name}"`))];
  const { output } = await ctx.run("graph", node.asNode, toStored(sharedWith(node.schema, state)), DELEGATED);
  return updatesForParent({ parent: schema, child: node.schema }, name, state, output.map(fromStored)).map(toStored);
}

function routeAfter(program: Program, last: Route, state: Fields): Route {
  const removed = [...last.due, ...last.waiting].find((name) => !program.shape.edges.has(name));
  if (removed !== undefined) throw new StepwellError("node_missing", missingMessage(`node "${removed}"`));
  const arrivals = [
    ...(last.arrivals ?? last.waiting.map((join): Arrival => [null, join])),
    ...last.due.flatMap((from) => follow(program, from, state).map((to): Arrival => [from, to])),
  ];
  const { due, waiting } = program.schedule(arrivals);
  if (waiting.length === 0) return { due, waiting };
  // A branch that loops can come to a waiting join in every round.
  const distinct = new Map(arrivals.map((arrival) => [JSON.stringify(arrival), arrival]));
  return { due, waiting, arrivals: [...distinct.values()].filter(([, to]) => waiting.includes(to)) };
}

function follow({ shape, choosers }: Program, name: string, state: Fields): readonly string[] {
  const [to = [], choose] = [shape.edges.get(name)?.to, choosers.get(name)];
  const chosen = choose ? [choose(structuredClone(state))].flat() : to;
  if (chosen.every((target) => to.includes(target))) return chosen;
  throw new StepwellError(
    "invalid_edge",
    `The edge from "${name}" chose ${asText(chosen)}, but may only lead to ${to.join(", ")}.`,
  );
}
