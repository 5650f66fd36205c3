import type { Span } from "../../../core/thread/spans.ts";
import { type Bar, StackedBars } from "../components/stacked-bars.tsx";
import { number } from "../format.ts";

const PARTS = {
  instructions: "instructions",
  tools: "tools",
  memory: "memory",
  history: "history",
  newest: "newest result",
} as const;

/** What the prompt of each of one agent's turns was made of. */
export function ContextPlot({ spans, scope }: { spans: Span[]; scope: string | undefined }) {
  const bars: Bar[] = [];
  let isMarked = false;
  for (const { kind, name, context } of spans.filter((span) => span.scope === scope)) {
    if (context)
      bars.push({
        label: name,
        isMarked,
        values: Object.keys(PARTS).map((part) => context[part as keyof typeof PARTS]),
      });
    isMarked = kind === "compaction" || (isMarked && !context);
  }
  const owner = spans.find(({ path }) => path === scope)?.child?.name;
  return bars.length > 0 ? (
    <StackedBars
      title={`Tokens of context in each turn${owner ? ` of ${owner}` : ""}`}
      series={Object.values(PARTS)}
      bars={bars}
      format={number}
      mark="compaction"
    />
  ) : null;
}
