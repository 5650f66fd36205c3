// Whether a text says some words. Every scorer of text, and the diagnosis, ask here.

import { escapeRegExp } from "../../../util/text.ts";
import { CLOSE, markNumbers, OPEN, plain, SCALE, UNIT, withoutMarkup } from "./numbers.ts";

/** A letter or a digit of a script that puts spaces between its words. */
const WORD = String.raw`(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}])[\p{L}\p{N}]`;
const MONTH = String.raw`\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b\.?`;
const NUMBER = `${OPEN}[^${CLOSE}]*${CLOSE}`;

const pattern = (source: string) => new RegExp(source, "iu");

const STARTS_WORD = pattern(`^(?:${WORD}|${OPEN})`);
const ENDS_WORD = pattern(`(?:${WORD}|${CLOSE})$`);
const ENDS_ID = pattern(`${WORD}-?${NUMBER}$`);
const ENDS_UNIT = pattern(`${CLOSE}[ -]?[\\p{L}°/]+$`);
const ENDS_MONEY = pattern(`\\p{Sc}${NUMBER}$`);
const ENDS_DECADE = pattern(`${OPEN}\\d{3}0${CLOSE}$`);
const CONTINUES_ID = pattern(`^-(?:${OPEN}|\\p{L}(?!\\p{L}))`);
const STARTS_SCALE = pattern(`^(?:[%‰万億亿千]|[ -](?:${SCALE})\\b)`);
/** A scale's letter after a space, but not the start of "B-52" or "M&S". Without a currency, "K" and "m" are units. */
const STARTS_SCALE_LETTER = { any: /^ [kMB](?![\p{L}&'-]|\ue000)/u, money: /^ [kmb](?![\p{L}&'-]|\ue000)/iu };
const STARTS_UNIT = pattern(`^(?:${UNIT})(?!\\p{L})`);
/** What makes another unit of one, as of "mg" in "mg/kg". A dose "per day" is still that dose. */
const CONTINUES_UNIT = pattern(
  `^(?: ?/ ?(?:${UNIT})\\b|[/·^](?:\\p{L}|${OPEN})| per (?:kg|kilo(?:gram)?|lb|pound|ml|lit(?:re|er)|hour|minute|second)\\b)`,
);
/** A space between a number and its unit is a matter of style. */
const BEFORE_UNIT = new RegExp(`${CLOSE}[ -]?(?=[°€£]|(?:${UNIT})(?!\\p{L}))`, "giu");
const DAY = new RegExp(`(?<=${MONTH} ${OPEN}\\d\\d?)${CLOSE}(?!\\p{L})|${CLOSE}(?= ${MONTH})`, "giu");

/** Whether a text has some words, in any case, and as whole words and whole numbers: "5" is not in "-5", "2.5" or "5k". */
export function mentions(text: string, words: string): boolean {
  if (!/\p{N}/u.test(words))
    return [text, withoutMarkup(text)].some((form) => occurs(plain(form).toLowerCase(), plain(words).toLowerCase()));
  const within = markNumbers(text);
  // What comes before can change how a text is read: "minus 5" is a sign at its start, and not after "9".
  const readings = new Set([markNumbers(words), markNumbers(`x ${words}`).slice(2)]);
  return [...readings].some((wanted) => occurs(within, wanted));
}

function occurs(within: string, wanted: string): boolean {
  const source = escapeRegExp(wanted).replace(BEFORE_UNIT, `${CLOSE}[ -]?`).replace(DAY, `${CLOSE}(?:st|nd|rd|th)?`);
  const startsWord = STARTS_WORD.test(wanted);
  // The look-ahead lets matches overlap, since one that is not whole may hide the start of one that is.
  for (const { index, 1: found = "" } of within.matchAll(new RegExp(`(?=(${source}))`, "giu"))) {
    if (startsWord && ENDS_WORD.test(within.slice(Math.max(0, index - 2), index))) continue;
    const end = index + found.length;
    if (confusesPrefixes(wanted, found)) continue;
    if (isWhole(wanted, within.slice(Math.max(0, index - 1), end), within.slice(end, end + 20))) return true;
  }
  return false;
}

const MILLI_OR_MEGA = /(?<=\d\ue001?[ -]?)[mM](?:Wh?|V|J|Pa|Hz)(?!\p{L})/gu;

/** Whether two texts that are the same but for case have "mW" and "MW", or the like. */
export function confusesPrefixes(one: string, other: string): boolean {
  const [units, others] = [one.match(MILLI_OR_MEGA) ?? [], other.match(MILLI_OR_MEGA) ?? []];
  return units.length === others.length && units.join() !== others.join();
}

/** Whether what comes `after` a match leaves its meaning as it is. `found` is the match with the character before it. */
function isWhole(wanted: string, found: string, after: string): boolean {
  const isAttached = STARTS_WORD.test(after);
  if (!wanted.endsWith(CLOSE))
    return !(isAttached && ENDS_WORD.test(wanted)) && !(ENDS_UNIT.test(wanted) && CONTINUES_UNIT.test(after));
  if (ENDS_ID.test(wanted)) return !isAttached && !CONTINUES_ID.test(after);
  if (STARTS_SCALE.test(after) || STARTS_SCALE_LETTER[ENDS_MONEY.test(found) ? "money" : "any"].test(after))
    return false;
  if (!isAttached) return true;
  const isMillions = /^M\b/.test(after) || (/^mm?\b/i.test(after) && ENDS_MONEY.test(found));
  const isDecade = /^s\b/.test(after) && ENDS_DECADE.test(found);
  return STARTS_UNIT.test(after) && !isMillions && !isDecade;
}

/** A text in the form in which it equals any other that differs only in case, spacing or how its numbers are written. */
export const normalForm = (text: string): string =>
  (/\p{N}/u.test(text) ? markNumbers(text).replace(BEFORE_UNIT, CLOSE) : plain(text)).toLowerCase();

/** Units as words. Any other word after a number is only what is counted. */
const UNIT_WORD = [
  "(?:(?:milli)?second|minute|hour|day|week|month|year|decade)s?",
  "(?:(?:kilo|centi|milli|micro)?(?:met(?:re|er)|gram|lit(?:re|er))|mile|yard|ounce|pound|ton(?:ne)?|gallon)s?",
  "inch(?:es)?|f(?:oo|ee)t|(?:dollar|euro|cent)s?",
].join("|");

const QUANTITY = new RegExp(
  `\\p{Sc}?${NUMBER}(?:[%‰]| (?:${SCALE})\\b|(?: ?°| (?=(?:${UNIT}|${UNIT_WORD})\\b)(?!in\\b))?(?:${WORD})*(?:/\\p{L}+)?)`,
  "giu",
);

/** The numbers of a text, each with its currency, unit or suffix, that another text does not have. */
export function quantitiesMissing(text: string, other: string): string[] {
  // A number that is part of a name, as in "B52", is compared by itself too.
  const within = markNumbers(other).replace(/(?<=\p{L})(?=\ue000)/gu, " ");
  return [...new Set(markNumbers(text).match(QUANTITY))].filter((quantity) => !occurs(within, quantity));
}
