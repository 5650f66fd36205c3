import type { RunEvent } from "../thread/events.ts";
import type { Run } from "../thread/run.ts";

/** A run in progress. The run continues whether or not its events are read. */
export interface LiveRun<Output = unknown> extends AsyncIterable<RunEvent> {
  /**
   * The text that the run's own model writes, without the text of sub-agents. Retries are reported only in the events.
   */
  readonly textStream: AsyncIterable<string>;
  readonly result: Promise<Run<Output>>;
}

/** How many events are kept for a reader that is behind. */
const BACKLOG = 10_000;

/** Starts `work` and keeps its latest events. Each reader gets them from the start, with a `gap` for any that it was too slow for. */
export function live<Output>(work: (emit: (event: RunEvent) => void) => Promise<Run<Output>>): LiveRun<Output> {
  let events: RunEvent[] = [];
  let dropped = 0;
  let isOver = false;
  let news: { promise: Promise<void>; resolve(): void } | undefined;
  const announce = () => {
    news?.resolve();
    news = undefined;
  };

  const result = work((event) => {
    if (events.push(event) >= 2 * BACKLOG) {
      events = events.slice(BACKLOG);
      dropped += BACKLOG;
    }
    announce();
  });
  // This also keeps a rejection from counting as unhandled when only the events are read, which throw it too.
  const end = () => {
    isOver = true;
    announce();
  };
  result.then(end, end);

  async function* read(): AsyncGenerator<RunEvent> {
    for (let next = 0; ; ) {
      const event = events[Math.max(0, next - dropped)];
      if (event && next < dropped) {
        const missed = dropped - next;
        next = dropped;
        yield { type: "gap", dropped: missed, runId: event.runId, path: "" };
      } else if (event) {
        next++;
        yield event;
      } else if (isOver) return void (await result);
      else {
        news ??= deferred();
        await news.promise;
      }
    }
  }

  async function* readText(): AsyncGenerator<string> {
    let hasSpoken = false;
    for await (const event of read()) {
      const text: string =
        event.type === "text-delta" && event.scope === undefined
          ? event.text
          : event.type === "finish" && !hasSpoken
            ? event.text
            : "";
      hasSpoken ||= text !== "";
      if (text) yield text;
    }
  }

  return { [Symbol.asyncIterator]: read, textStream: { [Symbol.asyncIterator]: readText }, result };
}

function deferred(): { promise: Promise<void>; resolve(): void } {
  let resolve!: () => void;
  return { promise: new Promise<void>((done) => (resolve = done)), resolve };
}
