import { z } from "zod";
import type { Span, SpanStatus } from "../../core/thread/spans.ts";
import type { RunView } from "../../core/thread/view.ts";

/** A plan or a graph, with how far a run has come in it. */
export interface Diagram {
  title: string;
  /** `path` is that of the node's latest span, if it has run. */
  nodes: { id: string; label: string; state: SpanStatus | "not reached"; path?: string }[];
  edges: [from: string, to: string][];
}

function nodeOf(id: string, label: string, span: Span | undefined): Diagram["nodes"][number] {
  return { id, label, state: span?.status ?? "not reached", path: span?.path };
}

/** The memo in which the plan pattern stores a plan that has passed its check. */
const CHECKED_PLAN = z.object({
  steps: z.array(z.object({ id: z.string(), task: z.string(), after: z.array(z.string()) })),
  problems: z.tuple([]),
});

/** The latest version of each plan that a run has made. */
export function plansOf(view: RunView, spans: readonly Span[]): Diagram[] {
  const plans = new Map<string, Diagram>();
  for (const { path, scope, value } of view.ended("mark")) {
    const round = /(?:^|\/)plan-(\d+)[.\d]*-check(?:-\d+)?$/.exec(path)?.[1];
    const steps = round && CHECKED_PLAN.safeParse(value).data?.steps;
    if (!steps) continue;
    plans.set(`${scope} ${round}`, {
      title: `Plan ${round}${scope ? ` of ${scope}` : ""}`,
      nodes: steps.map(({ id, task }) =>
        nodeOf(
          id,
          task,
          spans.find((span) => span.scope === scope && span.name === `${round}.${id}`),
        ),
      ),
      edges: steps.flatMap(({ id, after }) =>
        after.filter((from) => steps.some((step) => step.id === from)).map((from): [string, string] => [from, id]),
      ),
    });
  }
  return [...plans.values()];
}

/** A graph by its edges, with the latest visit of each node. */
export function graphOf(
  edges: ReadonlyMap<string, { to: readonly string[] }>,
  spans: readonly Span[],
  isDone: boolean,
): Diagram {
  const pairs = [...edges].flatMap(([from, { to }]) => to.map((name): [string, string] => [from, name]));
  const nodes = [...new Set(["start", ...pairs.flat()])].map((id) => {
    const node = nodeOf(
      id,
      id,
      spans.findLast(({ scope, name }) => scope === undefined && name.replace(/^\d+\./, "") === id),
    );
    return id === "start" || (id === "end" && isDone) ? { ...node, state: "done" as const } : node;
  });
  return { title: "Graph", nodes, edges: pairs };
}
