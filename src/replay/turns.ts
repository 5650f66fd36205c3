import type { Cue } from "./cues.ts";

/** How long the cue that is due may keep the others waiting, in milliseconds. Today's code may never ask for it. */
const PATIENCE = 50;

/** Lets cues through in the order in which they were recorded, so that a race has the winner that it had. */
export class Turns {
  readonly #positions: Map<Cue, number>;
  readonly #waiting = new Map<number, () => void>();
  #next = 0;
  #isBusy = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(order: readonly Cue[]) {
    this.#positions = new Map(order.map((cue, position) => [cue, position]));
  }

  /** Resolves when it is the cue's turn, to the function that ends the turn. */
  async take(cue: Cue): Promise<(isPlayed: boolean) => void> {
    const position = this.#positions.get(cue) ?? 0;
    await new Promise<void>((resolve) => {
      this.#waiting.set(position, resolve);
      this.#pass();
    });
    return (isPlayed) => {
      if (isPlayed) this.#next = Math.max(this.#next, position + 1);
      setImmediate(() => {
        this.#isBusy = false;
        this.#pass();
      });
    };
  }

  #pass(isOverdue = false): void {
    clearTimeout(this.#timer);
    if (this.#isBusy || this.#waiting.size === 0) return;
    const first = [...this.#waiting.keys()].reduce((a, b) => Math.min(a, b));
    if (first > this.#next && !isOverdue) {
      this.#timer = setTimeout(() => this.#pass(true), PATIENCE);
      return;
    }
    this.#isBusy = true;
    this.#waiting.get(first)?.();
    this.#waiting.delete(first);
  }
}
