import { type Cut, MARKER_TOKENS, piecesOf, sizeOf } from "./cut.ts";
import type { Transcript } from "./transcript.ts";

/** What a cleared result costs. */
const STUB_TOKENS = 30;

/** The cuts that leave only a handle of each result before a position, and the tokens that they save. */
export function clearResults({ prompt, desk }: Transcript, end: number): { cuts: Cut[]; saved: number } {
  const pinned = new Set([...desk.pins.values()].map(({ index, part }) => `${index} ${part}`));
  const cuts: Cut[] = [];
  let saved = 0;
  for (const [position, message] of prompt.messages.slice(0, end).entries()) {
    if (message.role !== "tool") continue;
    for (const [part, piece] of piecesOf(message, position).entries()) {
      const size = sizeOf(piece);
      if (size <= MARKER_TOKENS || pinned.has(`${prompt.slots[position]?.index} ${part}`)) continue;
      cuts.push([position, part, 0, 0, 0]);
      saved += size - STUB_TOKENS;
    }
  }
  return { cuts, saved };
}

/** Where the latest turns begin that fit in `tokens`, or in `stretch` for the last two. The last one is always among them. */
export function lastTurns({ prompt }: Transcript, tokens: number, stretch = tokens): number {
  let [start, turns] = [prompt.messages.length, 0];
  for (let position = start - 1; position >= 0; position--) {
    if (prompt.slots[position]?.source !== "model") continue;
    if (++turns > 1 && prompt.tokens(position) > (turns === 2 ? stretch : tokens)) break;
    start = position;
  }
  return start;
}
