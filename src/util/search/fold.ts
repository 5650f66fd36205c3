import { textsIn } from "../json.ts";

/** Scripts that are written without spaces. Their words are found as single characters and as pairs. */
export const UNSPACED =
  "\\p{scx=Han}\\p{scx=Hiragana}\\p{scx=Katakana}\\p{sc=Hangul}\\p{sc=Thai}\\p{sc=Lao}\\p{sc=Khmer}\\p{sc=Myanmar}";
const ASCII = /^[\0-\x7f]*$/;
const MAX_WORD_LENGTH = 40;

/**
 * Text without differences of case, accents and width: "Straße", "STRASSE" and "Ｓtrássë" give the same. The full-text
 * index of runs holds such text, so a change needs a migration.
 */
export function foldText(text: string): string {
  if (ASCII.test(text)) return text.toLowerCase();
  // Only upper case has one form for "ß" and "ss". Lower case has two for sigma.
  const cased = text.normalize("NFKD").toLowerCase().toUpperCase().toLowerCase();
  return cased
    .replace(/[\u0300-\u036f]/g, "")
    .replaceAll("ς", "σ")
    .normalize("NFC");
}

/** The words of a folded text, unstemmed. An emoji is a word. */
export function wordsIn(text: string): string[] {
  if (ASCII.test(text)) return text.match(/[a-z\d]+/g)?.map((word) => word.slice(0, MAX_WORD_LENGTH)) ?? [];
  // Built here, since compiling it takes milliseconds that most processes need not spend.
  const pattern = new RegExp(
    `((?:(?=[\\p{L}\\p{M}\\p{N}])[${UNSPACED}])+)|[\\p{L}\\p{N}](?:(?![${UNSPACED}])[\\p{L}\\p{M}\\p{N}])*|\\p{Extended_Pictographic}`,
    "gu",
  );
  return [...text.matchAll(pattern)].flatMap(([word, unspaced]) => {
    const characters = [...word];
    if (!unspaced) return characters.slice(0, MAX_WORD_LENGTH).join("");
    return characters.flatMap((each, index) => (index > 0 ? [each, characters[index - 1] + each] : each));
  });
}

/** Whether each word of a search, in any order and any case, is somewhere in the keys and values of some JSON. */
export function hasWords(value: unknown, search: string): boolean {
  const words = foldText(search).split(/\s+/).filter(Boolean);
  const text = words.length > 0 ? foldText(textsIn(value).join("\n")) : "";
  return words.every((word) => text.includes(word));
}
