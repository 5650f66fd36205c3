/** Bounds how many steps execute at once. A step needs a slot here and in every bound around this one. */
export class Slots {
  readonly #outer: Slots | undefined;
  readonly #queue: (() => void)[] = [];
  #free: number;

  constructor(size: number, outer?: Slots) {
    this.#free = size;
    this.#outer = outer;
  }

  /** First come, first served. Inner bounds are always taken before outer ones, which rules out a deadlock. */
  async take(): Promise<void> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#queue.push(resolve));
    await this.#outer?.take();
  }

  give(): void {
    this.#outer?.give();
    const next = this.#queue.shift();
    if (next) next();
    else this.#free++;
  }
}
