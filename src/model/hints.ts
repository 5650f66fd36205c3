import { millisIn } from "../engine/duration.ts";

const LARGEST_UNIT = millisIn("day");
const PHRASE =
  /(?:retrydelay"\s*:\s*"|(?:try again|retry) (?:in|after) )((?:\d{1,12}(?:\.\d{1,12})? ?[a-z]{1,12} ?){1,4})/;

/** How long a provider asks us to wait, in whole milliseconds, by a header or else in the body. */
export function hintOf(headers: Record<string, string>, body: string, now: number): number | undefined {
  const header = (name: string) =>
    String(Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1]).trim();
  const after = header("retry-after");
  const hints = [
    decimal(header("retry-after-ms")),
    decimal(after) * 1000,
    // Date.parse makes a date of nearly anything, such as "-5".
    /\d\d:\d\d:\d\d/.test(after) ? Math.max(0, Date.parse(after) - now) : Number.NaN,
    inWords(body),
  ];
  const hint = hints.find(Number.isFinite);
  return hint === undefined ? undefined : Math.round(hint);
}

const decimal = (text: string): number => (/^\d+(\.\d+)?$/.test(text) ? Number(text) : Number.NaN);

function inWords(body: string): number {
  const [, phrase = ""] = PHRASE.exec(body.toLowerCase()) ?? [];
  const spans = [...phrase.matchAll(/([\d.]+) ?([a-z]+)/g)].map(([, count, unit = ""]) =>
    millisIn(unit) <= LARGEST_UNIT ? Number(count) * millisIn(unit) : Number.NaN,
  );
  return spans.length > 0 ? spans.reduce((sum, ms) => sum + ms) : Number.NaN;
}
