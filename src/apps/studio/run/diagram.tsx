import { Graph, layout, type Point } from "@dagrejs/dagre";
import { useMemo } from "preact/hooks";
import type { Diagram } from "../../server/diagrams.ts";
import { displayText } from "../format.ts";

const BOX = { width: 150, height: 46 };

/** Where each node's centre goes, and the points that each edge passes through. Nodes are numbered, since any text may name one. */
function layoutOf({ nodes, edges }: Diagram) {
  const numbers = new Map(nodes.map(({ id }, index) => [id, String(index)]));
  const graph = new Graph().setGraph({ rankdir: "LR", ranksep: 44, nodesep: 18, marginx: 2, marginy: 8 });
  for (const number of numbers.values()) graph.setNode(number, { ...BOX });
  const pairs = edges.map((ends) => ends.map((id) => numbers.get(id)));
  for (const [from, to] of pairs) graph.setEdge(from, to, {});
  layout(graph);
  const { width = 0, height = 0 } = graph.graph();
  return {
    size: { width: `${width}px`, height: `${height}px` },
    centres: [...numbers.values()].map((number): Point => graph.node(number)),
    lines: pairs.map(([from, to]): Point[] => graph.edge(from, to).points),
  };
}

/** A line through some points, with its corners rounded. */
function curveThrough(points: Point[]): string {
  const parts = points.map(({ x, y }, index) => {
    const next = points[index + 1];
    if (index === 0 || !next) return `${index === 0 ? "M" : "L"}${x},${y}`;
    return `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}`;
  });
  return parts.join("");
}

/** A plan or a graph, from left to right. */
export function DiagramView({ diagram, onSelect }: { diagram: Diagram; onSelect(path: string): void }) {
  const shape = JSON.stringify([diagram.nodes.map(({ id }) => id), diagram.edges]);
  const { size, centres, lines } = useMemo(() => layoutOf(diagram), [shape]);
  return (
    <figure class="card diagram">
      <figcaption>
        <h2>{displayText(diagram.title)}</h2>
      </figcaption>
      <div style={size}>
        <svg style={size} aria-hidden="true">
          <marker id="arrow" viewBox="-7 -5 8 10" markerWidth="8" markerHeight="10" orient="auto">
            <path d="M-6,-4L0,0L-6,4" />
          </marker>
          {lines.map((points, index) => (
            <path key={index} class="edge" d={curveThrough(points)} marker-end="url(#arrow)" />
          ))}
        </svg>
        {diagram.nodes.map(({ id, label, state, path }, index) => (
          <button
            key={id}
            type="button"
            class={`node ${state}`}
            title={label}
            style={{
              left: `${Number(centres[index]?.x) - BOX.width / 2}px`,
              top: `${Number(centres[index]?.y) - BOX.height / 2}px`,
            }}
            onClick={() => path && onSelect(path)}
          >
            <span class="cut">{displayText(label)}</span>
            <small>{state}</small>
          </button>
        ))}
      </div>
    </figure>
  );
}
