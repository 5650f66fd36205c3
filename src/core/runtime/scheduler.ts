import { setTimeout as delay } from "node:timers/promises";
import { invalidOption } from "../../util/errors.ts";
import { Bell } from "../../util/signals.ts";
import type { Host } from "../engine/lease.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { type RunChange, SCHEDULER, type Scheduling } from "../journal/outbox.ts";
import type { Store } from "../journal/store.ts";

/**
 * What `temporal()` returns. A scheduler decides which worker executes which run. Without a scheduler, workers race for
 * the runs that are due. Its members may change in any release.
 */
export interface Scheduler {
  /** `store` is a name that tells one store from another. */
  connect(store: string): Promise<SchedulerConnection>;
}

/** A scheduler, connected for one runtime. */
export interface SchedulerConnection {
  /** Reports a change of a run, and has the run scheduled if it is not. The same change may be reported twice. */
  notify(message: { runId: string; change: RunChange; run?: RunSummary }): Promise<void>;
  /** Has a run executed, unless it is scheduled already, in which case nothing is recorded. */
  ensure(run: RunSummary): Promise<void>;
  /** Takes runs until the signal aborts, and resolves when the running ones have paused or ended. */
  work(offer: WorkerOffer): Promise<void>;
  close(): Promise<void>;
}

/** What a worker offers to a scheduler. */
export interface WorkerOffer {
  agents: string[];
  concurrency: number;
  signal: AbortSignal;
  /** Executes a run as far as it can go, unless another has its thread. The signal says that the answer is no longer awaited. */
  pickUp(runId: string, signal: AbortSignal): Promise<RunNeeds | "held">;
  cancel(runId: string): Promise<unknown>;
}

/** What a run needs next: nothing if it is over, else a change, or that `wait` milliseconds pass. */
export interface RunNeeds {
  isOver: boolean;
  wait?: number;
}

const BATCH = 50;
/** A message that was taken and not acknowledged is given out again after this long, in milliseconds. */
const REDELIVERY = 5000;
/** How often the outbox is looked at unprompted, and how long a closing runtime continues delivering, in milliseconds. */
const [POLL, FINAL_DELIVERY] = [1000, 2000];

/** What the delivery of an outbox's messages needs of a runtime. */
export interface RelayParts {
  store: Store;
  host: Host;
  onError(error: unknown): void;
}

/** Delivers the outbox's messages to a scheduler. Every runtime that has one does so, also for those that have crashed or have none. */
export class SchedulerRelay {
  readonly schedule: SchedulerConnection;
  readonly scheduling: Scheduling;
  /** By agent, when it was last reported that no worker has come. */
  readonly missedAt = new Map<string, number>();
  readonly #store: Store;
  readonly #host: Host;
  readonly #bell = new Bell();
  readonly #relaying: Promise<void>;
  #isClosing = false;

  private constructor(schedule: SchedulerConnection, scheduling: Scheduling, { store, host, onError }: RelayParts) {
    this.schedule = schedule;
    this.scheduling = scheduling;
    this.#store = store;
    this.#host = host;
    const stop = store.feed?.onDue(this.#bell.ring);
    this.#relaying = this.#relay(onError).finally(stop);
  }

  static async open(scheduler: Scheduler, parts: RelayParts): Promise<SchedulerRelay> {
    const { scheduling } = parts.store.outbox;
    if (typeof scheduler?.connect !== "function")
      throw invalidOption("A runtime's scheduler option must be a scheduler, such as temporal({ address }).");
    if (!scheduling)
      throw invalidOption("A scheduler needs a store that all its workers share. Give a postgres:// URL as the store.");
    const schedule = await scheduler.connect(scheduling.name);
    await scheduling.open().catch((error) => schedule.close().then(() => Promise.reject(error)));
    return new SchedulerRelay(schedule, scheduling, parts);
  }

  async close(): Promise<void> {
    this.#isClosing = true;
    this.#bell.ring();
    await Promise.race([this.#relaying, delay(FINAL_DELIVERY, undefined, { ref: false })]);
    await this.schedule.close();
  }

  async #relay(onError: (error: unknown) => void): Promise<void> {
    for (let [isLast, hasFailed] = [false, false]; !isLast; ) {
      isLast = this.#isClosing;
      try {
        for (let count = BATCH; count === BATCH; hasFailed &&= count === 0) count = await this.#deliver();
      } catch (error) {
        // An outage is reported once.
        if (!hasFailed && !this.#isClosing) onError(error);
        hasFailed = true;
      }
      if (!isLast) await this.#bell.wait(POLL, { ref: false });
    }
  }

  async #deliver(): Promise<number> {
    const [{ outbox }, now] = [this.#store, this.#host.now()];
    const messages = await outbox.take({ subscribers: [SCHEDULER], dueBy: now, until: now + REDELIVERY, limit: BATCH });
    const results = await Promise.allSettled(
      messages.map(({ runId, type, run }) => this.schedule.notify({ runId, change: type as RunChange, run })),
    );
    await outbox.acknowledge(messages.filter((_, index) => results[index]?.status === "fulfilled"));
    for (const result of results) if (result.status === "rejected") throw result.reason;
    return messages.length;
  }
}
