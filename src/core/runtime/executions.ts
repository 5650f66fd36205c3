import type { Execution } from "../engine/execution.ts";
import type { Store } from "../journal/store.ts";

/** How often the journals are polled on a store with no feed, in milliseconds. */
const POLL = 250;

/** The runs that a runtime is executing now. It has each read what others append to it, such as a decision or a cancellation. */
export class Executions {
  readonly #store: Store;
  readonly #byRun = new Map<string, Execution>();
  #timer: NodeJS.Timeout | undefined;

  constructor(store: Store) {
    this.#store = store;
  }

  /** Returns a function that removes it. */
  add(runId: string, execution: Execution): () => void {
    const { feed } = this.#store;
    this.#byRun.set(runId, execution);
    const unwatch = feed?.watch(runId, { onGrown: () => refresh(execution) });
    if (!feed) this.#timer ??= setInterval(() => void this.#poll(), POLL);
    return () => {
      unwatch?.();
      // A run that has lost its lease can be executed again before its old execution has ended.
      if (this.#byRun.get(runId) === execution) this.#byRun.delete(runId);
      if (this.#byRun.size > 0) return;
      clearInterval(this.#timer);
      this.#timer = undefined;
    };
  }

  /** Makes a run read its journal now, if it is executed here. */
  refresh(runId: string): void {
    const execution = this.#byRun.get(runId);
    if (execution) refresh(execution);
  }

  /** Pauses every run so that another process can resume it. */
  suspend(): void {
    for (const execution of this.#byRun.values()) execution.suspend();
  }

  /** One query serves all runs, so a run that waits for its model costs next to nothing. */
  async #poll(): Promise<void> {
    const all = [...this.#byRun];
    // If the store has failed, each run's next commit says so.
    const lengths = await this.#store.lengths(all.map(([runId]) => runId)).catch(() => []);
    for (const [index, [, execution]] of all.entries())
      if ((lengths[index] ?? 0) > execution.journal.storedLength) refresh(execution);
  }
}

const refresh = (execution: Execution): void => void execution.useStore(() => execution.journal.refresh());
