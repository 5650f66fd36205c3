import { existsSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { StepwellError } from "../../util/errors.ts";

/**
 * Says that a SQLite file has been copied to PostgreSQL, after which it is only read: a store that lives on in two
 * places could act on one approval in each. The mark is a file of its own, which holds where the store went, so the
 * store is left as it was and deleting the mark undoes the move.
 */
export class MovedMark {
  readonly #store: string;
  readonly #file: string;

  constructor(store: string) {
    this.#store = store;
    this.#file = `${existsSync(store) ? realpathSync(store) : resolve(store)}.moved`;
  }

  /** Where the store went, if it has moved. */
  get target(): string | undefined {
    return existsSync(this.#file) ? readFileSync(this.#file, "utf8").trim() : undefined;
  }

  set(target: string): void {
    writeFileSync(this.#file, `${target}\n`, { flush: true });
  }

  clear(): void {
    rmSync(this.#file, { force: true });
  }

  /** Throws if the store has moved. */
  readonly check = (): void => {
    const { target } = this;
    if (target === undefined) return;
    const message = `The store ${this.#store} has moved to ${target}, and is now read-only. Set STEPWELL_STORE to the new store. To keep using the old store instead, delete ${this.#file}.`;
    throw new StepwellError("store_moved", message, { value: this.#store });
  };
}
