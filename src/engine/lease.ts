import type { Fence, Lease, Store } from "../journal/store.ts";
import type { Host } from "./host.ts";

/** A thread's lease while we hold it. It renews itself until released. */
export interface HeldLease extends Fence {
  /** Aborts when another worker has taken the thread. */
  lost: AbortSignal;
  release(): Promise<void>;
}

/** Whether a lease still keeps others out. On one machine a dead holder is noticed at once. */
export function isHeld(lease: Lease | undefined, host: Host): boolean {
  return lease !== undefined && lease.expiresAt > host.now() && !host.isDead(lease.worker);
}

/** Takes the right to drive a thread for `ttl` milliseconds at a time, unless a live worker has it. */
export async function acquire(store: Store, host: Host, threadId: string, ttl: number): Promise<HeldLease | undefined> {
  const current = await store.lease(threadId);
  if (isHeld(current, host)) return undefined;
  const token = host.id();
  const fresh = (): Lease => ({ token, worker: host.worker, expiresAt: host.now() + ttl });
  let held = fresh();
  if (!(await store.swapLease(threadId, current?.token, held))) return undefined;

  const lost = new AbortController();
  const swap = async () => {
    const next = fresh();
    if (await store.swapLease(threadId, token, next)) held = next;
    else lost.abort();
  };
  let renewing: Promise<void> | undefined;
  const renew = () => (renewing ??= swap().finally(() => (renewing = undefined)));
  let isReleased = false;
  // A store that is down now may be back for the next renewal; until then the fence keeps us honest.
  const timer = setInterval(() => renew().catch(() => {}), ttl / 3);
  return {
    threadId,
    token,
    lost: lost.signal,
    async confirm() {
      // The first renewal may be one that was under way, and is as late.
      for (let tries = 0; tries < 2 && !lost.signal.aborted && held.expiresAt - host.now() < ttl / 3; tries++)
        await renew();
      return !lost.signal.aborted;
    },
    async release() {
      if (isReleased) return;
      isReleased = true;
      clearInterval(timer);
      // If this fails the lease runs out by itself.
      await store.swapLease(threadId, token, undefined).catch(() => {});
    },
  };
}
