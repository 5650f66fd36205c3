import { randomUUID } from "node:crypto";
import { readFileSync, readlinkSync } from "node:fs";
import { hostname } from "node:os";
import { hash } from "../../util/hash.ts";
import type { Worker } from "../journal/events.ts";
import type { Fence, Lease, Store } from "../journal/store.ts";

/** All that the engine takes from the world, so that a test can supply its own. */
export interface Host {
  now(): number;
  id(): string;
  /** This process. */
  readonly worker: Worker;
  /** True only if the process is certainly gone. Nothing is known of a process on another machine. */
  isDead(worker: Worker): boolean;
}

/** The real clock, random ids and this process. */
export function systemHost(): Host {
  // Containers can share a host name without sharing pids, so Linux is asked which pids we see.
  const boot = orUndefined(() => readFileSync("/proc/sys/kernel/random/boot_id", "utf8"));
  const pids = orUndefined(() => readlinkSync("/proc/self/ns/pid"));
  const machine = hash(`${hostname()} ${boot} ${pids}`, 16);
  return {
    now: () => Date.now(),
    id: () => {
      const uuid = randomUUID();
      return uuid.slice(0, 8) + uuid.slice(24);
    },
    worker: { machine, pid: process.pid, born: inspect(process.pid)?.born },
    isDead(worker) {
      if (worker.machine !== machine) return false;
      const seen = inspect(worker.pid);
      if (seen) return seen.zombie || (worker.born !== undefined && seen.born !== worker.born);
      try {
        return !process.kill(worker.pid, 0);
      } catch (error) {
        return (error as NodeJS.ErrnoException).code === "ESRCH";
      }
    },
  };
}

function inspect(pid: number): { zombie: boolean; born: string | undefined } | undefined {
  const stat = orUndefined(() => readFileSync(`/proc/${pid}/stat`, "utf8"));
  // The fields follow the command's name, which may itself hold spaces and brackets.
  const fields = stat?.slice(stat.lastIndexOf(")") + 2).split(" ");
  return fields && { zombie: fields[0] === "Z", born: fields[19] };
}

function orUndefined<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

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

/** Stores a lease if its thread has none, and says whether it has. */
export type TakeIfFree = (lease: Lease) => Promise<boolean>;

/**
 * Takes the right to execute a thread's runs for `ttl` milliseconds at a time, unless a live worker has it.
 * With `takeIfFree` it does not look for a holder first, which saves a round trip.
 */
export async function acquireLease(
  store: Store,
  host: Host,
  threadId: string,
  ttl: number,
  takeIfFree?: TakeIfFree,
): Promise<HeldLease | undefined> {
  const current = takeIfFree ? undefined : await store.lease(threadId);
  if (isHeld(current, host)) return undefined;
  const token = host.id();
  const fresh = (): Lease => ({ token, worker: host.worker, expiresAt: host.now() + ttl });
  let held = fresh();
  if (!(await (takeIfFree?.(held) ?? store.swapLease(threadId, current?.token, held)))) return undefined;

  const lost = new AbortController();
  const swap = async () => {
    const next = fresh();
    if (await store.swapLease(threadId, token, next)) held = next;
    else lost.abort();
  };
  let renewing: Promise<void> | undefined;
  const renew = () => (renewing ??= swap().finally(() => (renewing = undefined)));
  let isReleased = false;
  // A store that is down now may be back for the next renewal; until then the fence refuses stale writes.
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
