import type { RunEvent } from "../../thread/events.ts";

/** How far a call or a workflow has come. */
export type ProgressEvent = Extract<RunEvent, { type: "tool-progress" }>;

/** The least time between two reports of one call, in milliseconds. */
const GAP = 200;
/** How many calls of a run have their progress kept. */
const MAX_CALLS = 100;

/** What a report is about: its call or, in a top-level workflow, its path. */
export const progressKey = ({ toolCallId, path }: { toolCallId?: string; path: string }): string => toolCallId ?? path;

/** What an event ends the progress of, if anything. */
export function endedKey(event: { type: string; path: string; toolCallId?: string }): string | undefined {
  return ["tool-result", "tool-error", "work-end"].includes(event.type) ? progressKey(event) : undefined;
}

/** Makes a report the latest of its call. Past the limit, the call that has been silent for longest is forgotten. */
export function keepLatest(reports: Map<string, ProgressEvent>, event: ProgressEvent): void {
  reports.delete(progressKey(event));
  reports.set(progressKey(event), event);
  const [oldest = ""] = reports.keys();
  if (reports.size > MAX_CALLS) reports.delete(oldest);
}

/** Throttles the progress of one run. A call's first report passes at once, and its last one is never dropped while it runs. */
export class ProgressThrottle {
  /** The latest report of each call that has passed. */
  readonly latest = new Map<string, ProgressEvent>();
  readonly #held = new Map<string, ProgressEvent>();
  readonly #onPassed: (events: ProgressEvent[]) => void;
  #timer: NodeJS.Timeout | undefined;

  /** While any call has progress, `onPassed` is also called with none, so that it can look for new followers. */
  constructor(onPassed: (events: ProgressEvent[]) => void) {
    this.#onPassed = onPassed;
  }

  add(event: ProgressEvent): void {
    this.#timer ??= setInterval(() => this.#release(), GAP).unref();
    if (this.latest.has(progressKey(event)) || this.latest.size >= MAX_CALLS) keepLatest(this.#held, event);
    else this.#pass([event]);
  }

  end(key: string): void {
    this.latest.delete(key);
    this.#held.delete(key);
    if (this.latest.size + this.#held.size === 0) this.stop();
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  #release(): void {
    const held = [...this.#held.values()];
    this.#held.clear();
    this.#pass(held);
  }

  #pass(events: ProgressEvent[]): void {
    for (const event of events) keepLatest(this.latest, event);
    this.#onPassed(events);
  }
}
