import type { Check } from "./check.ts";
import { type Detector, detecting, type PatternOptions } from "./redact.ts";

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
export const secrets = (options: PatternOptions = {}): Check => detecting("secrets()", SECRETS, options);

/** Finds e-mail addresses, card numbers, IBANs, US social security numbers and phone numbers, but no names. It is a heuristic. */
export const personalData = (options: PatternOptions = {}): Check => detecting("personalData()", PERSONAL, options);
