/** Thousands separators with the decimal mark that goes with each. */
const NOTATIONS = [
  { pattern: /^[+-]?(\d+|[1-9]\d{0,2}([, '’]\d{3})+|(?=\.))(\.\d+)?(e[+-]?\d+)?$/i, separators: /[, '’]/g },
  { pattern: /^[+-]?(\d+|[1-9]\d{0,2}([. '’]\d{3})+)(,\d+)?(e[+-]?\d+)?$/i, separators: /[. '’]/g },
];

/** A currency's sign before or after a number, as in `-$5`, `R$ 5` and `5 €`. */
const CURRENCY = /(?<=^[+−-]?)[A-Z]{0,2}\p{Sc}\s*|\s*\p{Sc}$/u;
/** A spreadsheet saves an id of 12 digits or more as 1.23457E+11, which is another id. */
const ROUNDED = /[.,]\d+E\+1[1-9]$/;

/** The currency sign of a cell, if it has one. */
export const currencyIn = (cell: string): string | undefined => CURRENCY.exec(cell.trim())?.[0].trim();

const normalized = (cell: string) =>
  cell.replace(/[\s\uff01-\uff5e]/g, (wide) => wide.normalize("NFKC")).replace("−", "-");

const readingsOf = (text: string) =>
  NOTATIONS.flatMap(({ pattern, separators }) =>
    pattern.test(text) ? Number(text.replace(separators, "").replace(",", ".")) : [],
  );

/** The number in a cell of a CSV file, or nothing if the cell could mean two numbers or has lost digits. */
export function numberIn(cell: string, delimiter: string): number | undefined {
  const text = normalized(cell);
  if (ROUNDED.test(text)) return undefined;
  const readings = readingsOf(text);
  // Where a comma parts the cells, a dot is the decimal mark. Elsewhere 1.234 may be a thousand and more.
  const isCertain = new Set(readings).size === 1 || (delimiter === "," && !text.includes(","));
  const [number] = readings;
  if (!isCertain || number === undefined || !Number.isFinite(number)) return undefined;
  return /e/i.test(text) || Math.abs(number) <= Number.MAX_SAFE_INTEGER ? number : undefined;
}

/** Whether a cell is a number only if its decimal mark is the comma, as 12,5 and 1.234.567 are. */
export function needsDecimalComma(cell: string): boolean {
  const text = normalized(cell.trim().replace(CURRENCY, ""));
  const [withDot, withComma] = NOTATIONS.map(({ pattern }) => pattern.test(text));
  return Boolean(withComma && !withDot);
}

/** The number in a cell with a currency sign. `€1.200` is formatted for people, so the file's delimiter says nothing of its dot. */
export const amountIn = (cell: string): number | undefined => numberIn(cell.replace(CURRENCY, ""), "");

/** Why a cell was not read as a number, and what to write in its place. */
export function whyNoNumber(cell: string): string {
  const text = normalized(cell.trim().replace(CURRENCY, ""));
  const [one, other = one] = readingsOf(text);
  if (text === "") return "is empty. Write a number.";
  if (ROUNDED.test(text)) return "may be an id that a spreadsheet has rounded. Write all of its digits.";
  if (one !== other)
    return `could be ${one} or ${other}. Write it without a thousands separator, and not with three decimals.`;
  if (one !== undefined && numberIn(text, "") === undefined)
    return "has more digits than a number can hold. Make the field a string.";
  if (one !== undefined) return "is in a column with several currencies. Put the currency in a column of its own.";
  const percent = text.endsWith("%") ? numberIn(text.slice(0, -1).trim(), ",") : undefined;
  if (percent !== undefined)
    return `could be ${percent} or ${Number((percent / 100).toPrecision(15))}. Write the number that you mean.`;
  return "is not a plain number. Write one such as -1200.5, without a unit or brackets.";
}
