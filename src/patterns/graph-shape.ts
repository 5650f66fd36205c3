import { didYouMean, invalidOption } from "./support.ts";

/** Where every graph begins and ends. */
export const START = "start";
const END = "end";

/** A graph without its code. */
export interface Shape {
  /** By name. That of a subgraph has a shape of its own. */
  nodes: Map<string, Shape | undefined>;
  /** By the node that they leave. */
  edges: Map<string, { to: readonly string[]; isChosen: boolean }>;
  joins: readonly string[];
}

/** The nodes that edges lead to from one, without passing through `avoided`. */
export function reachable({ edges }: Shape, from: string, avoided?: string): Set<string> {
  const found = new Set(edges.get(from)?.to);
  for (const name of found) if (name !== avoided) for (const next of edges.get(name)?.to ?? []) found.add(next);
  return found;
}

/** Refuses a graph in which a run could get lost, or a node could never run. */
export function checkShape(shape: Shape): void {
  const { nodes, edges, joins } = shape;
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
    if (!edges.get(name)?.to.length) throw refuse(`has no edge from "${name}". Add one, if only to "${END}".`, name);
  const reached = reachable(shape, START);
  for (const name of names) {
    if (!reached.has(name)) throw refuse(`has no way from "${START}" to "${name}".`, name);
    if (!reachable(shape, name).has(END)) throw refuse(`has no way from "${name}" to "${END}".`, name);
  }
}

/** A graph as a Mermaid flowchart. Edges that are chosen are dotted, and joins are hexagons. */
export const toMermaid = (shape: Shape): string => ["flowchart TD", ...linesOf(shape, "n")].join("\n");

function linesOf({ nodes, edges, joins }: Shape, prefix: string): string[] {
  const names = [START, ...nodes.keys(), END];
  // Names appear only in labels, where nothing of them is taken for syntax.
  const idOf = (name: string) => prefix + names.indexOf(name);
  const declared = names.flatMap((name) => {
    const [id, inner] = [idOf(name), nodes.get(name)];
    const label = `"${name.replace(/[^\p{L}\p{N} _.-]/gu, (char) => `#${char.codePointAt(0)};`)}"`;
    if (inner) return [`subgraph ${id} [${label}]`, ...linesOf(inner, `${id}_`), "end"];
    if (!nodes.has(name)) return `${id}([${label}])`;
    return joins.includes(name) ? `${id}{{${label}}}` : `${id}[${label}]`;
  });
  const arrows = [...edges].flatMap(([from, { to, isChosen }]) =>
    to.map((name) => `${idOf(from)} ${isChosen ? "-.->" : "-->"} ${idOf(name)}`),
  );
  return [...declared, ...arrows].map((line) => `  ${line}`);
}
