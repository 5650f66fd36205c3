import { setTimeout as delay } from "node:timers/promises";
import { invalidOption } from "../journal/errors.ts";
import type { Outbox, Store } from "../journal/store.ts";
import type { Schedule, Scheduler } from "./scheduler.ts";
import { Bell } from "./signals.ts";

const BATCH = 50;
/** How often the outbox is looked at unprompted, and how long a closing runtime goes on delivering, in milliseconds. */
const [POLL, LAST_ROUND] = [1000, 2000];

/** Carries a store's outbox to a scheduler. Every runtime that has one does so, also for those that have crashed or have none. */
export class Courier {
  readonly schedule: Schedule;
  readonly outbox: Outbox;
  /** By agent, when it was last told that no worker comes. */
  readonly missedAt = new Map<string, number>();
  readonly #bell = new Bell();
  readonly #rounds: Promise<void>;
  #isClosing = false;

  private constructor(schedule: Schedule, outbox: Outbox, store: Store, onError: (error: unknown) => void) {
    this.schedule = schedule;
    this.outbox = outbox;
    const stop = store.feed?.onDue(this.#bell.ring);
    this.#rounds = this.#goRound(onError).finally(stop);
  }

  static async open(scheduler: Scheduler, store: Store, onError: (error: unknown) => void): Promise<Courier> {
    const { outbox } = store;
    if (typeof scheduler?.connect !== "function")
      throw invalidOption("A runtime's scheduler is such as temporal({ address }).");
    if (!outbox)
      throw invalidOption("A scheduler needs a store that all its workers share. Give a postgres:// URL as the store.");
    const schedule = await scheduler.connect(outbox.name);
    await outbox.open().catch((error) => schedule.close().then(() => Promise.reject(error)));
    return new Courier(schedule, outbox, store, onError);
  }

  async close(): Promise<void> {
    this.#isClosing = true;
    this.#bell.ring();
    await Promise.race([this.#rounds, delay(LAST_ROUND, undefined, { ref: false })]);
    await this.schedule.close();
  }

  async #goRound(onError: (error: unknown) => void): Promise<void> {
    for (let [isLast, hasFailed] = [false, false]; !isLast; ) {
      isLast = this.#isClosing;
      try {
        for (let count = BATCH; count === BATCH; hasFailed &&= count === 0) count = await this.#deliver();
      } catch (error) {
        // An outage is told of once.
        if (!hasFailed && !this.#isClosing) onError(error);
        hasFailed = true;
      }
      if (!isLast) await this.#bell.wait(POLL, { ref: false });
    }
  }

  async #deliver(): Promise<number> {
    const letters = await this.outbox.take(BATCH);
    const told = await Promise.allSettled(letters.map((letter) => this.schedule.tell(letter)));
    await this.outbox.strike(letters.filter((_, index) => told[index]?.status === "fulfilled"));
    for (const result of told) if (result.status === "rejected") throw result.reason;
    return letters.length;
  }
}
