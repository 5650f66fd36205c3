import { stemmer } from "stemmer";
import { UNSPACED } from "./fold.ts";

const WORD = new RegExp(
  `((?:(?=[\\p{L}\\p{M}\\p{N}])[${UNSPACED}])+)|(?:(?![${UNSPACED}])[\\p{L}\\p{M}\\p{N}])+(?:[+#]+(?![+#\\p{L}\\p{N}]))?|\\p{Extended_Pictographic}`,
  "gu",
);
const MAX_TERM_LENGTH = 40;

const STOP_WORDS = new Set(
  `a about am an and any are as at be been but by can could d did do does for from had has have he her him his how i if in
  into is it its ll m me my of on or our please re s she should so some t than that the their them then there these they
  this those to us ve was we were what when where which who whom whose why will with would you your`.split(/\s+/),
);

/**
 * The words of a text in the form in which they are matched: lower case, without accents, and stemmed as English.
 * Stored indexes hold these, so a change needs a migration.
 */
export function termsOf(text: string): string[] {
  const terms: string[] = [];
  const plain = /^[\0-\x7f]*$/.test(text)
    ? text
    : text
        .normalize("NFKD")
        .replace(/[\u0300-\u036f]/g, "")
        .normalize("NFC");
  for (const [word, unspaced] of plain.matchAll(WORD)) {
    if (unspaced) {
      const characters = [...unspaced];
      for (const [index, character] of characters.entries())
        terms.push(character, ...(index > 0 ? [characters[index - 1] + character] : []));
      continue;
    }
    // "C++" is a word of its own, and "C" too.
    const bare = word.replace(/[+#]+$/, "");
    const parts = bare.split(/(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})/u);
    for (const part of parts.length > 1 || bare !== word ? [...parts, word] : parts)
      terms.push(termOf(part.slice(0, MAX_TERM_LENGTH).toWellFormed().toLowerCase()));
  }
  // With no words at all, the symbols are the terms.
  return terms.length > 0
    ? terms
    : [...new Set(plain.replace(/[\s\p{C}]/gu, ""))]
        .slice(0, MAX_TERM_LENGTH)
        .map((sign) => `x${sign.codePointAt(0)}x`);
}

/** A stop word is marked, so that it cannot be confused with the stem of another word. */
const termOf = (word: string) => (STOP_WORDS.has(word) ? `_${word}` : /^[a-z]+$/.test(word) ? stemmer(word) : word);

/** Whether a term is a stop word. */
export const isCommon = (term: string): boolean => term.startsWith("_");

/** The distinct terms of a query that are worth looking up. */
export function keyTerms(terms: readonly string[]): string[] {
  const significant = terms.filter((term) => !isCommon(term));
  return [...new Set(significant.length > 0 ? significant : terms)];
}
