import { setImmediate } from "node:timers/promises";

/**
 * Lets one run begin in each turn of the event loop. In a burst, the runs in hand then go on between the new ones, and a
 * process that has no time to spare takes on no more than it finishes.
 */
export class Turnstile {
  #last: Promise<void> | undefined;

  /** Gives what to wait for, if another has just gone through. */
  pass(): Promise<void> | undefined {
    const before = this.#last;
    const mine: Promise<void> = Promise.resolve(before).then(async () => {
      await setImmediate();
      if (this.#last === mine) this.#last = undefined;
    });
    this.#last = mine;
    return before;
  }
}
