// A graph's nodes and edges without their code, and the checks that need no run.

import { invalidOption } from "../../../util/errors.ts";
import { didYouMean } from "../../../util/suggest.ts";

/** Where every graph begins. */
export const START = "start";
/** Where every graph ends. */
export const END = "end";

/** A graph without its code. */
export interface Shape {
  /** By name. A subgraph has its own shape. */
  nodes: Map<string, Shape | undefined>;
  /** By the node that they leave. */
  edges: Map<string, { to: readonly string[]; isChosen: boolean }>;
  /** By node, the nodes that have an edge to it. */
  sources: Map<string, readonly string[]>;
  joins: readonly string[];
}

/** Picks some of a graph's edges. */
export type EdgeFilter = (from: string, to: string) => boolean;

/** Some nodes, and all that they lead to along the edges that `follows` accepts. */
export function descendants({ edges }: Shape, nodes: Iterable<string>, follows: EdgeFilter = () => true): Set<string> {
  const found = new Set(nodes);
  for (const from of found) for (const to of edges.get(from)?.to ?? []) if (follows(from, to)) found.add(to);
  return found;
}

/** A node, and all that lead to it along the edges that `follows` accepts. */
export function ancestors({ sources }: Shape, node: string, follows: EdgeFilter = () => true): Set<string> {
  const found = new Set([node]);
  for (const to of found) for (const from of sources.get(to) ?? []) if (follows(from, to)) found.add(from);
  return found;
}

/** Completes a shape. Refuses a graph in which a run could not reach the end, or a node could never run. */
export function checkedShape({ nodes, edges, joins }: Omit<Shape, "sources">): Shape {
  const names = [...nodes.keys()];
  const refuse = (problem: string, name: string) => invalidOption(`The graph ${problem}`, name);
  for (const name of [START, END]) if (nodes.has(name)) throw refuse(`cannot have a node named "${name}".`, name);
  const mentioned = [
    ...[...edges.keys()].filter((name) => name !== START),
    ...[...edges.values()].flatMap(({ to }) => to).filter((name) => name !== END),
    ...joins,
  ];
  for (const name of mentioned)
    if (!nodes.has(name)) throw refuse(`names "${name}", which is not a node.${didYouMean(String(name), names)}`, name);
  for (const name of [START, ...names])
    if (!edges.get(name)?.to.length)
      throw refuse(`has no edge from "${name}". Add one. If it is the last node, add an edge to "${END}".`, name);
  const sources = new Map([...names, END].map((name): [string, string[]] => [name, []]));
  for (const [from, { to }] of edges) for (const name of to) sources.get(name)?.push(from);
  const shape = { nodes, edges, sources, joins };
  const [reached, ending] = [descendants(shape, [START]), ancestors(shape, END)];
  for (const name of names) {
    if (!reached.has(name)) throw refuse(`has no path from "${START}" to "${name}".`, name);
    if (!ending.has(name)) throw refuse(`has no path from "${name}" to "${END}".`, name);
  }
  return shape;
}
