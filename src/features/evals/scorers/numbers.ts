// Finds the numbers in a text, and writes each in one form, so that texts can be compared without splitting a number.

/** The marks around a number. They are characters for private use, which a text loses before it is marked. */
export const [OPEN, CLOSE] = ["\ue000", "\ue001"];

const CURRENCY_CODE = "usd|eur|gbp|chf|jpy|kr";

/** Units that may follow a number with no space between. Any other suffix makes it another number, or a name. */
export const UNIT = [
  "(?:[kcmμn]m|m|mi|ft|in|yd|px|pt)",
  "(?:[kmμ]?g|mcg|lbs?|oz|[mcd]?l|iu|mmol)",
  "(?:[mμn]?s|secs?|mins?|h|hrs?|d|yrs?|am|pm)",
  "(?:[kmgt]i?b|[kmg]bps|[kmg]?hz|[kmg]?wh?|[km]?v|m?ah|mph|kph|rpm|fps|k?cal|db)",
  `(?:${CURRENCY_CODE})`,
].join("|");

/** Words that multiply the number before them. */
export const SCALE = "hundred|thousand|million|billion|trillion|lakh|crore|dozen|bn|mn";

/** Digits with all that joins them into one number, or into a list that `normalDigits` takes apart. */
const DIGITS = [
  // 1 1/2, and 3 / 4
  String.raw`(?:\d+ (?=\d\/\d{1,2}(?![\d/])))?\d+ ?\/ ?\d+(?![.,/]?\d)`,
  // 12 500 and 125 000. "100 200" is more likely two numbers.
  String.raw`(?<!\p{L}-?)(?:[1-9]\d?|[1-9]\d\d(?= 0))(?: \d{3})+(?:[.,]\d+)?(?!\d|-[\p{L}\d])`,
  String.raw`(?:(?<![\p{L}\p{N}.)])\.)?\d+(?:[.,:/']\d+)*(?:(?:e|\^)[-+−]?\d+(?![\p{L}\d]))?`,
].join("|");

const NUMBER = new RegExp(String.raw`([-–]|− ?)?((?:[A-Z]{1,2}(?=\$))?\p{Sc} ?)?(${DIGITS})`, "giu");

/** After one of these a dash joins or subtracts, as in "A-42", "10-42", "5%-9%" and "so--42". */
const JOINED = /(?:[\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}\p{N})\]%°'–-]|\d\p{Sc})$/u;
const STARTS_VALUE = String.raw`(?:[:=|]|\b(?:is|are|was|were|be|of|equals))`;
const SIGN_WORD = new RegExp(String.raw`(?:\bnegative|(?:^|${STARTS_VALUE} ?|\b(?:to|at) |'s )minus) $`, "i");
const SIGN_BEFORE_CODE = new RegExp(String.raw`(?<![\p{L}\p{N}-])[-−](${CURRENCY_CODE}) ?(?=\d)`, "giu");
/** Brackets mean a loss only around money, and "the lamp ($42)" is an aside. */
const LOSS = new RegExp(String.raw`(\p{Sc}) ?\((\d[\d.,]*)\)|(?<=${STARTS_VALUE} ?)\((\p{Sc}) ?(\d[\d.,]*)\)`, "giu");

/** A text with one form of each character, and with single spaces. */
export const plain = (text: string): string => text.normalize("NFKC").replaceAll("’", "'").replace(/\s+/g, " ").trim();

/** A text without Markdown's emphasis, and without the LaTeX that models put around numbers. */
export function withoutMarkup(text: string): string {
  return text
    .replace(/\\([$%*_.-])/g, "$1")
    .replace(/\\[dt]?frac\{(\d+)\}\{(\d+)\}/g, "$1/$2")
    .replace(/(?<=\d)\{,\}(?=\d)/g, ",")
    .replace(/[*_`]+/g, (marks, at: number, whole: string) => {
      const around = (whole[at - 1] ?? " ") + (whole[at + marks.length] ?? " ");
      // "2**3", "2 * 3" and "snake_case" have no emphasis.
      return /^(\d\d|\s\s)$/.test(around) || (marks.length === 1 && /^[\p{L}\p{N}]{2}$/u.test(around)) ? marks : "";
    });
}

/** A text in which each number stands between `OPEN` and `CLOSE`, with its sign: "-$1,200.50" has "-1200.5" after its "$". */
export function markNumbers(text: string): string {
  const prepared = withoutMarkup(text)
    .replace(/[\ue000\ue001]/g, "")
    // NFKC would make "102" of "10²", and "21/2" of "2½".
    .replace(/(?<=\d)(?=[⁰¹²³⁴-⁹⁻])/g, "^")
    .replace(/(?<=\d)(?=[¼-¾⅐-⅞])/g, " ")
    // Unlike the plain space that NFKC makes of them, these spaces can only part thousands.
    .replace(/(?<=(?<!\d)\d{1,3})[\u00a0\u2009\u202f](?=\d{3}(?!\d))/g, "'")
    .normalize("NFKC")
    .replaceAll("⁄", "/")
    .replaceAll("’", "'")
    .replace(/[‐‒]/g, "-")
    .replace(/[^\S\n]+/g, " ")
    .replace(/(?<=\d{4}-\d\d-\d\d)T(?=\d)/gi, " ")
    .replace(/(?<=\d) ?(?:%|per ?cent\b)/gi, "%")
    .replace(/(?<=\d) ?[×x*] ?10\^/g, "e")
    .replace(/(?<== ?)- (?=\d)/g, "-")
    .replace(SIGN_BEFORE_CODE, "$1 -")
    .replace(LOSS, " −$1$2$3$4");
  const marked = prepared.replace(NUMBER, (whole, dash = "", currency = "", digits: string, at: number) => {
    const before = prepared.slice(Math.max(0, at - 20), at);
    const isSign = dash !== "" && !JOINED.test(dash.endsWith(" ") ? before.replace(/(?<=\d) $/, "") : before);
    const isNegative = isSign || (!dash && SIGN_WORD.test(before));
    const isInList = before.endsWith("[") && /^[\],]/.test(prepared.slice(at + whole.length));
    const parts = isInList ? digits.split(/(,)/).map((part) => normalDigits(part)) : [normalDigits(digits)];
    const number = parts.join("").replace(OPEN, isNegative ? `${OPEN}-` : OPEN);
    return (isSign ? "" : dash) + currency.trim() + number;
  });
  return marked.replace(/[–−]/g, "-").replace(/\s+/g, " ").trim();
}

/** The ways to write thousands. Each captures the whole part and the decimals. */
const GROUPED = [
  /^([1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?$/,
  /^([1-9]\d{0,2}(?:[ ']\d{3})+)(?:[.,](\d+))?$/,
  // A single point, as in "1.200", is a decimal point.
  /^([1-9]\d{0,2}(?:\.\d{3})+(?=,)|[1-9]\d{0,2}(?:\.\d{3}){2,})(?:,(\d+))?$/,
];
const DECIMAL = /^(\d*)(?:[.,](\d+))?$/;

/** Some digits in their one form, with the marks. They stay text, so that long ids and leading zeros are kept. */
function normalDigits(digits: string): string {
  if (!/\d/.test(digits)) return digits;
  const [, whole, decimals = ""] = [...GROUPED, DECIMAL].map((form) => form.exec(digits)).find(Boolean) ?? [];
  if (whole !== undefined) {
    const kept = decimals.replace(/(?<!0)0+$/, "");
    return `${OPEN}${whole.replace(/\D/g, "") || "0"}${kept && `.${kept}`}${CLOSE}`;
  }
  // "1,2,3" is a list, and "12/05/2024" a date whose parts can be asked for.
  const separator = digits.includes(",") ? "," : /\/.*\//.test(digits) ? "/" : undefined;
  if (separator) return digits.split(separator).map(normalDigits).join(separator);
  const time = /^0?(\d{1,2}:\d\d)(?::00)?$/.exec(digits)?.[1];
  return (
    OPEN +
    (time ??
      digits
        .replace(/ ?\/ ?/, "/")
        .replace("e+", "e")
        .replace(" ", "+")) +
    CLOSE
  );
}
