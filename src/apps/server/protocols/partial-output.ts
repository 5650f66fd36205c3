import { ARR, OBJ, parse, STR } from "partial-json";
import type { Definition } from "../../../core/call/definition.ts";
import { toDraft2020 } from "../../../core/model/schemas/drafts.ts";
import { isObject } from "../../../util/json.ts";

/** A draft is read again once it has grown by this share, so that a long answer costs a few times its size. */
const GROWTH = 1 / 32;

/** Reads a typed answer while it is written. What it gives has not been validated. */
export class PartialOutput {
  readonly #isWrapped: boolean;
  #length = 0;
  #last = "{}";

  constructor(isWrapped: boolean) {
    this.#isWrapped = isWrapped;
  }

  /** Returns nothing for an agent whose answer is checked, since a check sees only a whole answer and may refuse it. */
  static async of({ kind, output, ownMiddleware }: Definition): Promise<PartialOutput | undefined> {
    if (!output || kind !== "agent" || ownMiddleware.some(({ onOutput, filterStream }) => onOutput || filterStream))
      return undefined;
    return new PartialOutput(toDraft2020(await output.json()).type !== "object");
  }

  /** Begins another draft. */
  reset(): void {
    [this.#length, this.#last] = [0, "{}"];
  }

  /** The value that a draft has so far, if it is JSON and has changed. Half a number would be a wrong one, and is left out. */
  read(draft: string): unknown {
    if (draft.length < this.#length * (1 + GROWTH)) return undefined;
    this.#length = draft.length;
    const start = /^\s*(```\w*\s*)?(?=\{)/.exec(draft)?.[0].length;
    if (start === undefined) return undefined;
    try {
      const value: unknown = parse(draft.slice(start), STR | ARR | OBJ);
      const json = JSON.stringify(value);
      if (json === this.#last) return undefined;
      this.#last = json;
      return this.#isWrapped && isObject(value) ? value.value : value;
    } catch {
      return undefined;
    }
  }
}
