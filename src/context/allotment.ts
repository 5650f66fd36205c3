import { type Cut, sizeOf } from "./cut.ts";
import type { Prompt } from "./prompt.ts";
import { cutsWithin } from "./trim.ts";

/** The messages that are to stay, and the room that they leave. */
export class Allotment {
  readonly kept = new Set<number>();
  readonly cuts: Cut[] = [];
  left: number;
  readonly #prompt: Prompt;
  readonly #dropsFiles: boolean;

  constructor(prompt: Prompt, room: number, dropsFiles: boolean) {
    this.#prompt = prompt;
    this.left = room;
    this.#dropsFiles = dropsFiles;
  }

  cost(positions: number[]): number {
    return positions.reduce((sum, at) => sum + (this.kept.has(at) ? 0 : this.#prompt.tokens(at, at + 1)), 0);
  }

  /** Takes some tokens, if that leaves at least `floor`. */
  take(tokens: number, floor = 0): boolean {
    if (tokens > 0 && this.left - tokens < floor) return false;
    this.left -= tokens;
    return true;
  }

  keepWhole(position: number, floor = 0): boolean {
    if (this.kept.has(position)) return true;
    if (!this.take(this.cost([position]), floor)) return false;
    this.kept.add(position);
    // A file that has been read and has turned out large stays as a handle.
    if (!this.#dropsFiles || position >= this.#prompt.accepted) return true;
    const [piece] = this.#prompt.slots[position]?.source === "user" ? this.#prompt.pieces(position) : [];
    if (piece?.files.length && sizeOf({ ...piece, files: [] }) < this.#prompt.tokens(position, position + 1))
      this.cuts.push([position, 0, piece.text.length, 0, 0]);
    return true;
  }

  /** Keeps a message, cut to `most` tokens if it has more. */
  keep(position: number, most: number): void {
    if (this.cost([position]) <= most && this.keepWhole(position)) return;
    this.cuts.push(...cutsWithin(this.#prompt, position, most));
    this.kept.add(position);
    this.left -= Math.max(most, 0);
  }

  /** Keeps a reply with its results, which are cut if need be. False if even that cannot be done in `most` tokens. */
  keepTurn(reply: number, end: number, most: number): boolean {
    const forResults = most - this.cost([reply]);
    const least =
      end > reply + 1
        ? Math.min(this.cost([reply + 1]), 80 * (this.#prompt.messages[reply + 1]?.content.length ?? 0))
        : 0;
    if (forResults < least) return false;
    this.keepWhole(reply);
    if (end > reply + 1) this.keep(reply + 1, forResults);
    return true;
  }

  /** Keeps whole turns, back from the end as far as `wanted`, and gives the position from which nothing is missing. */
  extend(wanted: number, end: number): number {
    let from = end;
    for (let position = end - 1; position >= wanted; position--) {
      const { source } = this.#prompt.slots[position] ?? {};
      if (source === "tool") continue;
      const unit = source === "reminder" ? [] : Array.from({ length: from - position }, (_, n) => position + n);
      if (source === "summary" || (this.cost(unit) > 0 && this.cost(unit) > this.left)) break;
      for (const at of unit) this.keepWhole(at, Number.NEGATIVE_INFINITY);
      from = position;
    }
    return from;
  }
}
