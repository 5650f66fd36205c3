/** What a model has written so far in one attempt at a reply. */
export interface Draft {
  text: string;
  reasoning: string;
}

/** Some of a draft, on its way to another process. The path alone says that the reply is over. */
export type DraftPiece = [path: string, part: keyof Draft, from: number, text: string] | [path: string];

/** The key among a run's drafts of a typed answer that the run's own model is writing as a call's arguments. */
export const ANSWER_DRAFT = "#answer";

/** As JSON, this many characters fit in any feed's message. */
const SIZE = 1000;

/** The pieces for text that begins at `from` in one part of a draft. */
export const draftPieces = (path: string, part: keyof Draft, from: number, text: string): DraftPiece[] =>
  Array.from({ length: Math.ceil(text.length / SIZE) }, (_, n) => [
    path,
    part,
    from + n * SIZE,
    text.slice(n * SIZE, (n + 1) * SIZE),
  ]);

/** A draft after a piece, which may repeat what it has or come after one that was lost. Another attempt's words make a new draft. */
export function withPiece(draft: Draft = { text: "", reasoning: "" }, piece: DraftPiece): Draft | undefined {
  if (piece.length === 1) return undefined;
  const [, part, from, text] = piece;
  if (from > draft[part].length) return draft;
  const known = draft[part].slice(from, from + text.length);
  if (!text.startsWith(known)) return { ...draft, [part]: draft[part].slice(0, from) + text };
  draft[part] += text.slice(known.length);
  return draft;
}
