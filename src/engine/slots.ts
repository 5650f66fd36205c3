/** Bounds how many steps execute at once. A step needs a slot here and in every bound around this one. */
export class Slots {
  readonly #outer: Slots | undefined;
  readonly #queue: (() => void)[] = [];
  readonly #onWait: (() => void) | undefined;
  #free: number;

  constructor(size: number, outer?: Slots, onWait?: () => void) {
    this.#free = size;
    this.#outer = outer;
    this.#onWait = onWait;
  }

  /** Says that a branch under this bound has begun to wait for a person or a time. */
  noteWait(): void {
    this.#onWait?.();
    this.#outer?.noteWait();
  }

  /** First come, first served. Inner bounds are always taken before outer ones, which rules out a deadlock. */
  async take(): Promise<void> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#queue.push(resolve));
    if (this.#outer) await this.#outer.take();
  }

  give(): void {
    this.#outer?.give();
    const next = this.#queue.shift();
    if (next) next();
    else this.#free++;
  }
}
