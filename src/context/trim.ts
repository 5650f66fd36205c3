import type { Message } from "../model/messages.ts";
import { type Cut, keepOf, MARKER_TOKENS, type Piece, piecesOf, sizeOf } from "./cut.ts";
import type { Prompt } from "./prompt.ts";
import { FILE_TOKENS, fairShare } from "./tokens.ts";

/** The most tokens that new messages may have. */
export interface Bounds {
  /** The text of one result of a tool. */
  result(toolName: string): number;
  /** All the results of one turn. */
  batch: number;
  /** One message of the user. */
  message: number;
}

/** The cuts that bring the messages which no model has seen yet within bounds. */
export function trim(prompt: Prompt, bounds: Bounds): Cut[] {
  const cuts: Cut[] = [];
  for (let position = prompt.accepted; position < prompt.messages.length; position++) {
    const message = prompt.messages[position];
    const size = prompt.tokens(position, position + 1);
    if (message?.role === "tool") {
      const most = message.content.map(({ toolName }) => bounds.result(toolName));
      if (size > Math.min(bounds.batch, ...most)) cuts.push(...cutsWithin(prompt, position, bounds.batch, most));
    } else if (prompt.slots[position]?.source === "user" && size > bounds.message) {
      // It is of no use cut to the brim: the work on it needs room too.
      cuts.push(...cutsWithin(prompt, position, bounds.message / 2));
    }
  }
  return cuts;
}

/** The cuts that bring one message within a total. Its small pieces stay whole, and the large ones share the rest. */
export function cutsWithin(prompt: Prompt, position: number, total: number, most: readonly number[] = []): Cut[] {
  // Sizes are of what is shown now, so that a cut never undoes an earlier one.
  const shown = piecesOf(prompt.messages[position] as Message, position);
  const pieces = prompt.pieces(position).map((piece, part) => {
    const size = sizeOf(shown[part] as Piece, total);
    return { piece, size, wanted: Math.min(size, (most[part] ?? size) + piece.files.length * FILE_TOKENS) };
  });
  const frames = 12 * pieces.length;
  const share = fairShare(
    pieces.map(({ wanted }) => wanted),
    total - frames,
  );
  return pieces.flatMap(({ piece, size, wanted }, part): Cut[] => {
    const tokens = Math.min(wanted, share);
    return size > Math.max(tokens, MARKER_TOKENS) ? [[position, part, ...keepOf(piece, tokens)]] : [];
  });
}
