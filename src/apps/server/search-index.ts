import { setTimeout as delay } from "node:timers/promises";
import type { Store } from "../../core/journal/store.ts";

/** The milliseconds between two passes. */
const INTERVAL = 5000;

/** Keeps a store's index of runs current until the signal aborts, so that no search has to wait for it. */
export async function keepIndexing(
  store: Store,
  signal: AbortSignal,
  onError: (error: unknown) => void,
): Promise<void> {
  while (store.indexForSearch && (await delay(INTERVAL, true, { signal, ref: false }).catch(() => false)))
    await store.indexForSearch().catch((error) => signal.aborted || onError(error));
}
