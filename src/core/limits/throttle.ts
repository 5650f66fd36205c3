// The requests of this process that wait for a throttled model. One loop for each throttle asks the store on behalf of all.

import { randomUUID } from "node:crypto";
import { toMillis } from "../../util/duration.ts";
import { hash } from "../../util/hash.ts";
import { Bell, onAbort } from "../../util/signals.ts";
import type { SlotClaim, Throttles } from "../journal/throttles.ts";
import type { Throttle } from "../model/model.ts";
import type { Account } from "./account.ts";

/**
 * A provider counts a request when it arrives, which is some time before its reply. So a slot's window begins with the
 * reply or, if that takes longer, after this many milliseconds.
 */
const TRANSIT = 5000;
/** A request that has not been sent this many milliseconds after it got its slot needs another. */
const FRESH = 2000;
/** How often a waiting process looks at the store, and how long the others keep its turn for it, in milliseconds. */
const POLL = { least: 10, most: 500, expiry: 3000 };

/** A request's slot in a throttle's window. */
export interface HeldSlot {
  isStale(): boolean;
  /** Call this when the request is over, with its tokens if the provider has reported them. */
  finish(tokens: number | undefined): Promise<void>;
  /** Frees it, for a request that was not sent. */
  cancel(): Promise<void>;
}

interface Waiter {
  id: string;
  tokens: number;
  resolve(grantedAt: number): void;
  reject(error: unknown): void;
}

/** By store, and by throttle with its settings. A queue lasts while a request waits in it. */
const queues = new WeakMap<Throttles, Map<string, Queue>>();

/** Waits until a request of so many tokens is within a throttle. `key` is the same for all requests that share it. */
export async function takeSlot(
  account: Account,
  key: string,
  throttle: Throttle,
  tokens: number,
  signal: AbortSignal,
): Promise<HeldSlot> {
  signal.throwIfAborted();
  const { throttles, host, throttled } = account.accounting;
  const { tenantId } = account.payer;
  const limits = { requests: throttle.requests ?? Infinity, tokens: throttle.tokens ?? Infinity };
  const per = Math.ceil(toMillis(throttle.per, "per"));
  const name = `${key} ${limits.requests} ${limits.tokens} ${per}`;
  const ofStore = queues.get(throttles) ?? new Map<string, Queue>();
  queues.set(throttles, ofStore);
  const queue = ofStore.get(name) ?? new Queue(account, { throttle: key, limits }, per, () => ofStore.delete(name));
  ofStore.set(name, queue);

  const id = randomUUID();
  const tenant = hash(JSON.stringify([tenantId]), 16);
  const count = (added: number) => {
    const waiting = (throttled.get(tenantId) ?? 0) + added;
    return waiting > 0 ? throttled.set(tenantId, waiting) : throttled.delete(tenantId);
  };
  count(1);
  const grantedAt = await queue.wait(tenant, { id, tokens }, signal).finally(() => count(-1));
  const end = (used: number, until: number) => account.track(throttles.finish(id, used, until).then(queue.bell.ring));
  return {
    isStale: () => host.now() - grantedAt > FRESH,
    finish: (used) => end(used ?? tokens, host.now() + per),
    cancel: () => end(0, 0),
  };
}

class Queue {
  readonly bell = new Bell();
  readonly #id = randomUUID();
  /** By tenant. */
  readonly #backlogs = new Map<string, { since: number; waiters: Set<Waiter> }>();
  readonly #accounting: Account["accounting"];
  readonly #claim: Pick<SlotClaim, "throttle" | "limits">;
  readonly #per: number;

  constructor(account: Account, claim: Pick<SlotClaim, "throttle" | "limits">, per: number, onEnd: () => void) {
    this.#accounting = account.accounting;
    this.#claim = claim;
    this.#per = per;
    // It begins once its first request has joined.
    void Promise.resolve().then(() => this.#serve(onEnd));
  }

  /** Resolves to the time at which the request got its slot. */
  wait(tenant: string, request: Pick<Waiter, "id" | "tokens">, signal: AbortSignal): Promise<number> {
    let forget = () => {};
    return new Promise<number>((resolve, reject) => {
      const waiter = { ...request, resolve, reject };
      const backlog = this.#backlogs.get(tenant) ?? { since: this.#accounting.host.now(), waiters: new Set() };
      this.#backlogs.set(tenant, backlog);
      // One that joins a backlog cannot go before that has moved.
      if (backlog.waiters.add(waiter).size === 1) this.bell.ring();
      forget = onAbort(signal, () => {
        this.#remove(tenant, waiter);
        this.bell.ring();
        reject(signal.reason);
      });
    }).finally(() => forget());
  }

  #remove(tenant: string, waiter: Waiter): boolean {
    const waiters = this.#backlogs.get(tenant)?.waiters;
    const wasWaiting = waiters?.delete(waiter) ?? false;
    if (waiters?.size === 0) this.#backlogs.delete(tenant);
    return wasWaiting;
  }

  async #serve(onEnd: () => void): Promise<void> {
    try {
      // If the last waiter leaves, one more round takes its backlog out of the store.
      for (let isListed = false; isListed || this.#backlogs.size > 0; ) {
        const wait = await this.#round();
        isListed = wait !== undefined;
        if (wait !== undefined && this.#backlogs.size > 0) await this.bell.wait(wait);
      }
    } catch (error) {
      for (const { waiters } of this.#backlogs.values()) for (const { reject } of waiters) reject(error);
    } finally {
      onEnd();
    }
  }

  /** Asks the store once. If some request was left waiting, it gives the milliseconds until the next round. */
  async #round(): Promise<number | undefined> {
    const { throttles, host } = this.#accounting;
    const now = host.now();
    const lines = [...this.#backlogs].map(([tenant, { since, waiters }]) => ({ tenant, since, waiters: [...waiters] }));
    const { granted, nextAt = Infinity } = await throttles.take({
      ...this.#claim,
      queue: this.#id,
      backlogs: lines.map(({ tenant, since, waiters }) => ({
        tenant,
        since,
        requests: waiters.map(({ id, tokens }) => ({ id, tokens })),
      })),
      now,
      slotsUntil: now + TRANSIT + this.#per,
      waitsUntil: now + POLL.expiry,
    });
    const isGranted = new Set(granted);
    const unwanted: string[] = [];
    for (const { tenant, waiters } of lines) {
      for (const waiter of waiters.filter(({ id }) => isGranted.has(id))) {
        const backlog = this.#backlogs.get(tenant);
        if (backlog) backlog.since = now;
        if (this.#remove(tenant, waiter)) waiter.resolve(now);
        else unwanted.push(waiter.id);
      }
    }
    for (const id of unwanted) await throttles.finish(id, 0, 0);
    if (lines.every(({ waiters }) => waiters.every(({ id }) => isGranted.has(id)))) return undefined;
    // A reply in another process may bring a slot's end forward, or give tokens back.
    return Math.max(POLL.least, Math.min(nextAt + 1 - host.now(), this.#per / 10, POLL.most));
  }
}
