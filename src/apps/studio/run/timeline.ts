import type { Span } from "../../../core/thread/spans.ts";

/** An idle interval takes at most this share of the time that was spent working. */
const IDLE = 0.08;

const isWork = ({ kind, child }: Span) => !child && !["request", "signal", "sleep", "scope"].includes(kind);

/**
 * Maps a time to a position from 0 to 1. Idle time is compressed, or a day in the inbox would flatten everything else.
 */
export function timelineOf(spans: readonly Span[], now: number): (at: number) => number {
  const changes = new Map<number, number>();
  for (const span of spans) {
    const weight = Number(isWork(span));
    changes.set(span.start, (changes.get(span.start) ?? 0) + weight);
    changes.set(span.end ?? now, (changes.get(span.end ?? now) ?? 0) - weight);
  }
  let active = 0;
  const times = [...changes.keys()].sort((a, b) => a - b);
  const intervals = times.map((at, index) => {
    active += changes.get(at) ?? 0;
    return { at, length: (times[index + 1] ?? at) - at, isBusy: active > 0 };
  });
  const busy = intervals.reduce((sum, { length, isBusy }) => sum + (isBusy ? length : 0), 1);
  const places = new Map<number, number>();
  let place = 0;
  for (const { at, length, isBusy } of intervals) {
    places.set(at, place);
    place += isBusy ? length : Math.min(length, Math.max(1, IDLE * busy));
  }
  return (at) => (places.get(at) ?? 0) / (place || 1);
}
