import type { RunEvent } from "../../index.ts";
import { describeCallProgress } from "../../util/format.ts";

/** The time between two lines about one call where there is no terminal, in milliseconds. */
const LOG_MS = 5000;

/** The latest `ctx.progress()` of each call or workflow that is executing. */
export class CallProgress {
  readonly #latest = new Map<string, { runId: string; text: string; logged?: { at: number; text: string } }>();

  apply(event: RunEvent): void {
    const { runId } = event;
    const key = `${runId} ${event.path}`;
    if (event.type === "tool-progress") {
      const text = [event.toolName, describeCallProgress(event)].filter(Boolean).join(": ");
      this.#latest.set(key, { ...this.#latest.get(key), runId, text });
    } else if (event.type === "tool-result" || event.type === "tool-error" || event.type === "work-end")
      this.#latest.delete(key);
    else if (event.type === "finish" && event.status !== "paused")
      for (const [key, each] of this.#latest) if (each.runId === runId) this.#latest.delete(key);
  }

  /** All of them in one line. */
  get summary(): string {
    return [...this.#latest.values()].map(({ text }) => text).join(" · ");
  }

  /** Those that are due for a line in a log. */
  takeLog(): string[] {
    const at = Date.now();
    return [...this.#latest.values()].flatMap((each) => {
      const { text, logged } = each;
      if (logged && (logged.text === text || at - logged.at < LOG_MS)) return [];
      each.logged = { at, text };
      return text;
    });
  }
}
