import type { EventOf, JournalEvent } from "../journal/events.ts";
import type { DryRun } from "./dry-run.ts";
import type { Finding } from "./finding.ts";

/** A workflow finds a step by its key. If today's code starts something new before it comes to a write that was made, that may be the write again. */
export function repeatIn(
  events: readonly JournalEvent[],
  { next, reached, events: added }: DryRun,
): Finding | undefined {
  const [fresh] = next
    .filter(({ isNew }) => isNew)
    .sort((a, b) => Number(a.options.effect === "read") - Number(b.options.effect === "read"));
  const missed = fresh && missedWrite(events, reached);
  if (!missed) return undefined;
  const isSameAgent =
    missed.meta?.name !== undefined &&
    added.some((event) => event.type === "started" && event.meta?.name === missed.meta?.name);
  const isLikely = fresh.options.effect !== "read" || isSameAgent;
  const message = `It would run "${fresh.path}" before it comes to "${missed.path}", which has made a write. If that was renamed, the write is made twice.`;
  return isLikely ? { level: "error", code: "stranded", message } : { level: "warning", code: "may_repeat", message };
}

/** The first write of a workflow, or scope with one in it, that the code did not come to. */
function missedWrite(events: readonly JournalEvent[], reached: Set<string>): EventOf<"started"> | undefined {
  const started = new Map(events.flatMap((event) => (event.type === "started" ? [[event.path, event] as const] : [])));
  const finished = new Set(events.flatMap((event) => (event.type === "ended" ? event.path : [])));
  // A call that code has made is known by the record of its arguments.
  const isReached = (path: string) => reached.has(path) || reached.has(path.replace(/call\/0$/, "made"));
  for (const write of started.values()) {
    if (!write.effect || write.effect === "read" || !/^(step|call)$/.test(write.kind)) continue;
    const chain = [write];
    for (let outer = started.get(write.scope ?? ""); outer; outer = started.get(outer.scope ?? ""))
      chain.unshift(outer);
    const index = chain.findIndex(({ path }) => !isReached(path) || finished.has(path));
    const { kind, meta } = Object(chain[index - 1] ?? events[0]);
    // An agent goes straight to its latest turn.
    const isSkipped = kind === "agent" || meta?.runs === "agent";
    if (index >= 0 && !isSkipped && !isReached(String(chain[index]?.path))) return chain[index];
  }
  return undefined;
}
