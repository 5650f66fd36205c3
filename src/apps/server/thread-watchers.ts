/** Wakes the streams of a thread when this process starts or stops a run in it. Polling finds what other processes do. */
export class ThreadWatchers {
  readonly #watchers = new Map<string | undefined, Set<() => void>>();

  /** Returns a function that stops watching. */
  watch(threadId: string, watcher: () => void): () => void {
    const watchers = this.#watchers.get(threadId) ?? new Set();
    this.#watchers.set(threadId, watchers.add(watcher));
    return () => void (watchers.delete(watcher) && watchers.size === 0 && this.#watchers.delete(threadId));
  }

  wake(threadId: string | undefined): void {
    for (const watcher of this.#watchers.get(threadId) ?? []) watcher();
  }
}
