import { setTimeout as delay } from "node:timers/promises";
import { acquireLease, systemHost } from "../../core/engine/lease.ts";
import { leaseIdOf } from "../../core/journal/indexes.ts";
import type { Store } from "../../core/journal/store.ts";
import { hash } from "../../util/hash.ts";

/** How long a silent process on another machine keeps a lock, and the longest pause between two tries, in milliseconds. */
const TIMES = { lease: 20_000, poll: 250 };

/** Does some work while no other process on the store does the work of that name. Its signal aborts if the lock is lost. */
export type Lock = <T>(name: string, signal: AbortSignal, work: (signal: AbortSignal) => Promise<T>) => Promise<T>;

/** Locks that are leases of the store, so that a crash frees them. */
export function locksIn(store: Store): Lock {
  const host = systemHost();
  return async (name, signal, work) => {
    // No thread has an id of this form.
    const id = leaseIdOf({ id: `channel ${hash(name, 32)}`, threadId: "", isBackground: true });
    for (let wait = 5; ; wait = Math.min(2 * wait, TIMES.poll)) {
      signal.throwIfAborted();
      const lease = await acquireLease(store, host, id, TIMES.lease);
      if (lease) return work(AbortSignal.any([signal, lease.lost])).finally(lease.release);
      await delay(wait, undefined, { signal });
    }
  };
}
