import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Span } from "../../../core/thread/spans.ts";
import { describeTime, displayText } from "../format.ts";
import { timelineOf } from "./timeline.ts";

/** Rows are of one height, so only those in view are drawn. */
const [ROW, IN_VIEW] = [32, 24];

interface Row {
  span: Span;
  depth: number;
  hasChildren: boolean;
}

function rowsOf(spans: readonly Span[], closed: ReadonlySet<string>): Row[] {
  const inside = Map.groupBy(spans, ({ scope }) => scope);
  const below = (scope: string | undefined, depth: number): Row[] =>
    (inside.get(scope) ?? []).flatMap((span) => [
      { span, depth, hasChildren: inside.has(span.path) },
      ...(closed.has(span.path) ? [] : below(span.path, depth + 1)),
    ]);
  return below(undefined, 0);
}

/** The colour of a span. */
function toneOf({ kind, child, error, status, isCopied, isStubbed }: Span): string {
  if (error) return "error";
  if (isCopied || isStubbed || status === "cancelled") return "unmade";
  return child ? "child" : kind === "model" || kind === "request" || kind === "compaction" ? kind : "work";
}

/** How long a span took, unless there is something else to say. */
function timeOf({ status, duration = 0, isCopied, isStubbed }: Span): string {
  if (isCopied || isStubbed) return isCopied ? "copied" : "not run";
  return status === "done" || status === "failed" ? describeTime(duration) : status;
}

/** A run as a tree, with each span's place in time beside it. */
export function Waterfall({
  spans,
  progress,
  now,
  selected,
  onSelect,
}: {
  spans: Span[];
  progress: Record<string, string>;
  now: number;
  selected: string | undefined;
  onSelect(path: string): void;
}) {
  const [closed, setClosed] = useState<ReadonlySet<string>>(new Set());
  const [top, setTop] = useState(0);
  const rows = useMemo(() => rowsOf(spans, closed), [spans, closed]);
  const placeOf = useMemo(() => timelineOf(spans, now), [spans, now]);
  const first = Math.max(0, Math.floor(top / ROW) - IN_VIEW / 2);
  const list = useRef<HTMLElement>(null);
  const place = rows.findIndex(({ span }) => span.path === selected) * ROW;
  useEffect(() => {
    const { scrollTop = 0, clientHeight = 0 } = list.current ?? {};
    const isInView = place >= scrollTop && place + ROW <= scrollTop + clientHeight;
    if (place >= 0 && !isInView) list.current?.scrollTo(0, place - clientHeight / 2);
  }, [selected]);
  const toggle = (path: string) =>
    setClosed(new Set(closed.has(path) ? [...closed].filter((other) => other !== path) : [...closed, path]));

  return (
    <section
      ref={list}
      class="card waterfall"
      aria-label="Steps"
      onScroll={({ currentTarget }) => setTop(currentTarget.scrollTop)}
    >
      <ol style={{ height: `${rows.length * ROW}px`, paddingTop: `${first * ROW}px` }}>
        {rows.slice(first, first + 2 * IN_VIEW).map(({ span, depth, hasChildren }) => {
          const { path, name, start, end = now, input, output, error, kind, toolCallId = "" } = span;
          const doing = span.status === "running" ? progress[toolCallId] : undefined;
          return (
            <li key={path} class={`tone-${toneOf(span)}`} aria-current={path === selected}>
              <span class="twig" style={{ width: `${22 + 16 * depth}px` }}>
                {hasChildren && (
                  <button
                    type="button"
                    aria-label={`Inside ${name}`}
                    aria-expanded={!closed.has(path)}
                    onClick={() => toggle(path)}
                  >
                    {closed.has(path) ? "▸" : "▾"}
                  </button>
                )}
              </span>
              <button type="button" class="row" onClick={() => onSelect(path)}>
                <span class="cut">
                  <i />
                  <b>{displayText(name)}</b>{" "}
                  <span class={error ? "bad" : "soft"}>
                    {displayText(error?.message ?? doing ?? (kind === "call" ? input : output))}
                  </span>
                </span>
                <span class="time soft">{timeOf(span)}</span>
                <span class="track">
                  <span
                    style={{ left: `${100 * placeOf(start)}%`, width: `${100 * (placeOf(end) - placeOf(start))}%` }}
                  />
                </span>
              </button>
            </li>
          );
        })}
      </ol>
    </section>
  );
}
