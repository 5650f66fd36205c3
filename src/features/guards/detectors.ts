import { invalidOption } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import type { Check } from "./check.ts";

/** What to look for. With a group named `hit`, only that much is hidden. */
type Detector = RegExp | { pattern: RegExp; test(hit: string): boolean };

/** The options of a check that matches patterns. */
export interface PatternOptions {
  /** Default `"redact"`, which replaces a match with the name of its kind in brackets. */
  action?: "redact" | "block" | "ask";
  /** The kinds of match to ignore. */
  except?: readonly string[];
  /** More kinds, by name. To be found in a stream, a match with spaces in it has at most 64 characters. */
  patterns?: Record<string, RegExp>;
}

/** `from` is where the match begins, and `start` where the hidden part does. */
type Span = { kind: string; from: number; start: number; end: number };

/** How much of a stream is held back, because it may be the start of a match. */
const HOLD_BACK = 64;

/** A check that finds some kinds of text, also across the pieces of a stream. */
export function patternCheck(owner: string, known: Record<string, Detector>, options: PatternOptions): Check {
  checkOptions(options, ["action", "except", "patterns"], owner);
  const { action = "redact", except = [], patterns = {} } = options;
  if (!["redact", "block", "ask"].includes(action))
    throw invalidOption(`The action of ${owner} must be "redact", "block" or "ask".`, action);
  checkOptions(Object.fromEntries(except.map((kind) => [kind, true])), Object.keys(known), `the except of ${owner}`);
  const detectors = Object.entries({ ...known, ...patterns })
    .filter(([kind]) => !except.includes(kind))
    .map(([kind, given]) => {
      const { pattern, test } = given instanceof RegExp ? { pattern: given, test: undefined } : given;
      if (!(pattern instanceof RegExp))
        throw invalidOption(`The pattern "${kind}" of ${owner} must be a regular expression.`, given);
      return { kind, test, pattern: new RegExp(pattern, `${pattern.flags.replace(/[gdy]/g, "")}gd`) };
    });

  function spansIn(text: string): Span[] {
    const find = (text: string) =>
      detectors.flatMap(({ kind, pattern, test }) =>
        [...text.matchAll(pattern)].flatMap(({ index: from, indices }) => {
          const [start, end] = indices?.groups?.hit ?? indices?.[0] ?? [0, 0];
          return end > start && (test?.(text.slice(start, end)) ?? true) ? { kind, from, start, end } : [];
        }),
      );
    // In JSON, the letter of an escaped line break or tab would count as the start of the next word.
    const spaced = text.replace(/\\[\\nrt]/g, (escaped) => (escaped === "\\\\" ? escaped : "  "));
    const unescaped = spaced === text ? [] : find(spaced);
    const starts = new Set(unescaped.map(({ start }) => start));
    const isFromEscape = ({ start }: Span) => spaced[start] !== text[start] && starts.has(start + 1);
    const spans = [...unescaped, ...find(text).filter((span) => !isFromEscape(span))];
    return spans.sort((a, b) => a.start - b.start || b.end - a.end);
  }

  const check: Check = (text) => {
    const spans = spansIn(text);
    if (spans.length === 0) return undefined;
    const reason = `It holds: ${[...new Set(spans.map(({ kind }) => kind))].join(", ")}.`;
    return action === "redact"
      ? { redact: redactSpans(text, spans) }
      : action === "block"
        ? { block: reason }
        : { ask: reason };
  };
  // After a person's decision, the reply is shown whole.
  if (action === "ask") return check;

  check.filterStream = () => {
    let [held, isBlocked] = ["", false];
    return (piece) => {
      held += piece ?? "";
      let cut = piece === undefined ? held.length : lastBreak(held, held.length - HOLD_BACK, piece.length);
      if (cut === 0 || isBlocked) return "";
      const spans = spansIn(held);
      for (const { from, end } of spans.toSorted((a, b) => b.from - a.from)) if (from < cut && end > cut) cut = from;
      const settled = spans.filter(({ end }) => end <= cut);
      isBlocked = action === "block" && settled.length > 0;
      const shown = isBlocked ? "" : redactSpans(held.slice(0, cut), settled);
      held = held.slice(cut);
      return shown;
    };
  };
  return check;
}

/** The position after the last space or ideograph before `end`, looking back only over what is new there. */
function lastBreak(text: string, end: number, fresh: number): number {
  for (let at = end; at > Math.max(0, end - fresh); at--) if (/[\s\u3000-\u9fff]/.test(text[at - 1] ?? "")) return at;
  return 0;
}

function redactSpans(text: string, spans: Span[]): string {
  let [shown, done] = ["", 0];
  for (const { kind, start, end } of spans) {
    if (start >= done) shown += `${text.slice(done, start)}[${kind}]`;
    done = Math.max(done, end);
  }
  return shown + text.slice(done);
}

// Each pattern can begin only at the start of a word, so that a long word is not scanned once for each of its letters.
const SECRETS: Record<string, Detector> = {
  "private key":
    /-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----[^\u241e]*?(?:-----END [A-Z ]{0,40}-----|(?=\n\u241e)|$)/,
  "api key":
    /(?<![\w-])(?:sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abeprs]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z\d]{16}\b|AIza[\w-]{35}|hf_\w{30,}|npm_\w{30,}|tvly-[\w-]{20,})/,
  token: /(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*/,
  credentials: /\b(?:Bearer|Basic) (?<hit>(?=[A-Za-z.]*[\d=_])[\w.~+/=-]{16,})/,
  "url password": /:\/\/[^\s/:@]{0,100}:(?<hit>[^\s/@\u3000-\u9fff]{1,200})@/,
  password:
    /(?:password|passwd|secret|secret[_-]access[_-]key|api[_-]?key|token)["']? ?[:=] ?["']?(?<hit>(?!\[)[!#-&(-+\--:<-~]{8,})/i,
};

const digitsOf = (text: string) => text.replace(/\D/g, "");

function passesLuhn(number: string): boolean {
  const digits = [...digitsOf(number)].reverse().map((digit, index) => Number(digit) * (1 + (index % 2)));
  return digits.reduce((sum, value) => sum + (value > 9 ? value - 9 : value), 0) % 10 === 0;
}

function passesMod97(iban: string): boolean {
  const plain = iban.replaceAll(" ", "");
  return (
    BigInt([...plain.slice(4), ...plain.slice(0, 4)].map((char) => Number.parseInt(char, 36)).join("")) % 97n === 1n
  );
}

const PERSONAL: Record<string, Detector> = {
  email: /(?<![\w.%+\u00c0-\u024f-])[\w.%+\u00c0-\u024f-]+@(?:[a-z\d\u00c0-\u024f-]+\.)+[a-z]{2,}/i,
  card: { pattern: /(?<![\w.-])(?:[2-6]\d{3}(?:[ -]?\d{4}){3}|3\d{3}[ -]?\d{6}[ -]?\d{4,5})(?!\w)/, test: passesLuhn },
  iban: { pattern: /\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?\d{1,3})?\b/, test: passesMod97 },
  ssn: /(?<![\w-])(?!000|666|9)\d{3}-\d\d-\d{4}(?![\w-])/,
  phone: /(?<![\w+-])(?:\+\d(?:[ .()-]{0,2}\d){7,14}|(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4})(?!\w)/,
};

/** Finds private keys, well-known API keys, tokens and passwords. It is a heuristic. */
export const secrets = (options: PatternOptions = {}): Check => patternCheck("secrets()", SECRETS, options);

/** Finds e-mail addresses, card numbers, IBANs, US social security numbers and phone numbers, but no names. It is a heuristic. */
export const personalData = (options: PatternOptions = {}): Check => patternCheck("personalData()", PERSONAL, options);
