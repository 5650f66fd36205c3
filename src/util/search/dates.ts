import type { ParsedComponents, ParsedResult } from "chrono-node";

/** A stretch of time in milliseconds since 1970, without its end. Either side may be infinite. */
export type Period = { from: number; to: number };

/** A day in milliseconds. */
export const DAY = 86_400_000;
const WEEK = 7 * DAY;
/** How many dates of a text are read, and how many years a date without a year may lie back. */
const MAX = { dates: 4, years: 10 };

const MONTH =
  "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?";
const WEEKDAY = "(?:mon|tues|wednes|thurs|fri|satur|sun)day";
const RELATIVE = `today|tonight|yesterday|ago|${WEEKDAY}|(?:last|past|this) (?:\\w+ )?(?:day|week|weekend|month|year|night|morning|afternoon|evening)s?`;
/** What a date has at least one of. */
const DATE_WORD = new RegExp(`\\b(?:${MONTH}|${RELATIVE}|(?:19|20)\\d\\d|\\d\\d?/\\d\\d?/\\d\\d)(?:\\b|T)`, "i");
/** Only after one of these is "May" or "2020" on its own a date, and not a name or an amount. */
const LEAD_IN =
  "\\b(?:in|during|since|before|after|until|from|early|late|mid|(?:start|beginning|middle|end|week|weekend|as) of|(?:spring|summer|autumn|fall|winter)(?: of)?)[ -]";
const YEAR = "((?:19|20)\\d\\d)(?![\\w/]|[-.,]\\d)";

/** Forms that the parser misses or misreads, each with one that it reads. */
const REWRITES: [RegExp, string][] = [
  [/\s+/g, " "],
  [/\bbetween (.{3,30}?) and /gi, "from $1 to "],
  [/(?<![\w-])((?:19|20)\d\d)-(0[1-9]|1[0-2])(?![\w-])/g, "$2/$1"],
  [new RegExp(`(${LEAD_IN})${YEAR} (?:to|and|or) ${YEAR}`, "gi"), "$1January $2 to December $3"],
  [new RegExp(`(${LEAD_IN})${YEAR}`, "gi"), "$1January $2 to December $2"],
  [new RegExp(`\\b(?:last|this) (${MONTH})\\b`, "gi"), "in $1"],
  [new RegExp(`\\b(?:the|last) (?:week|weekend|${WEEKDAY}) (before|after) `, "gi"), "just $1 "],
];
const [ONLY_MONTH, HAS_MONTH] = [new RegExp(`^(?:${MONTH})$`, "i"), new RegExp(`\\b(?:${MONTH})\\b`, "i")];
const COUNTS_MONTHS = /\bmonths?\b/i;
const ENDS_IN_LEAD_IN = new RegExp(`${LEAD_IN}$`, "i");

/** The periods that an English text names, in days of UTC. The parser is loaded only if the text may name one. */
export async function periodsIn(given: string, now: number): Promise<Period[]> {
  if (!DATE_WORD.test(given)) return [];
  const { parse } = await import("chrono-node/en");
  const text = REWRITES.reduce((text, [form, other]) => text.replace(form, other), given);
  const before = ({ index }: ParsedResult) => text.slice(Math.max(0, index - 30), index);
  // The parser computes in the process's time zone, so it gets the local time that reads the same as UTC.
  const today = new Date(new Date(now).toISOString().slice(0, -1));
  // It also takes a month before 31 March to be 3 March, so months are counted from a day that every month has.
  const safeDay = new Date(new Date(today).setDate(Math.min(today.getDate(), 28)));
  const withSafeStart = (date: ParsedResult) =>
    COUNTS_MONTHS.test(date.text) && !date.start.isCertain("day")
      ? Object.assign(date, { start: parse(date.text, safeDay)[0]?.start ?? date.start })
      : date;
  return parse(text, today)
    .filter((date) => DATE_WORD.test(date.text) && (!ONLY_MONTH.test(date.text) || ENDS_IN_LEAD_IN.test(before(date))))
    .slice(0, MAX.dates)
    .map(withSafeStart)
    .flatMap((date) => withPreposition(periodsOf(date, before(date), now), before(date)))
    .filter(({ from, to }) => from < to);
}

/** One period, or for a date without a year, one in each of the last years. */
function periodsOf({ text, start, end }: ParsedResult, before: string, now: number): Period[] {
  const last = end ?? start;
  if (HAS_MONTH.test(text) && !start.isCertain("year") && !last.isCertain("year")) {
    const thisYear = new Date(now).getUTCFullYear();
    return Array.from({ length: MAX.years + 1 }, (_, back) => thisYear - back - Number(start.get("year")))
      .map((shift) => ({ from: calendarUnit(start, shift).from, to: calendarUnit(last, shift).to }))
      .filter(({ from }) => from <= now);
  }
  const { from, to } = { from: calendarUnit(start).from, to: calendarUnit(last).to };
  if (end) return [{ from, to }];
  if (start.isCertain("weekday") && !start.isCertain("day")) {
    // The parser takes the nearest Friday, and what is remembered lies in the past.
    const back = from > now ? WEEK : 0;
    if (!/weekend/i.test(text)) return [{ from: from - back, to: to - back }];
    const saturday = mondayOf(from - back) + 5 * DAY;
    return [{ from: saturday, to: saturday + 2 * DAY }];
  }
  if (/^past |^last \w+ \w+s$/i.test(text) || (/^last /i.test(text) && /\b(?:in|over|during) the $/i.test(before)))
    return [{ from: dayOf(start), to: now + 1 }];
  if (/^this week$/i.test(text)) return [{ from: mondayOf(now), to: mondayOf(now) + WEEK }];
  // To some "last week" is that of the calendar, and to others about seven days ago.
  if (/\bweeks?\b/i.test(text))
    return [{ from: Math.min(mondayOf(from), from - 3 * DAY), to: Math.max(mondayOf(from) + WEEK, to + 3 * DAY) }];
  return [{ from, to }];
}

/** The day, month or year that a date stands for, by how much of it was said. */
function calendarUnit(date: ParsedComponents, yearsLater = 0): Period {
  const [year, month] = [Number(date.get("year")) + yearsLater, Number(date.get("month")) - 1];
  if (!date.isCertain("day") && date.isCertain("month"))
    return { from: Date.UTC(year, month), to: Date.UTC(year, month + 1) };
  if (!date.isCertain("day") && date.isCertain("year")) return { from: Date.UTC(year, 0), to: Date.UTC(year + 1, 0) };
  const from = dayOf(date, yearsLater);
  return { from, to: from + DAY };
}

const dayOf = (date: ParsedComponents, yearsLater = 0) =>
  Date.UTC(Number(date.get("year")) + yearsLater, Number(date.get("month")) - 1, Number(date.get("day")));

const mondayOf = (time: number) => (Math.floor(time / DAY) - ((new Date(time).getUTCDay() + 6) % 7)) * DAY;

/** Applies a "before", "after" or "since" to the latest of a date's periods. "Just before" reaches a week, and not for ever. */
function withPreposition(periods: Period[], before: string): Period[] {
  const [, isNear, word] = /(just )?\b(before|after|since) (?:the )?$/.exec(before.toLowerCase()) ?? [];
  if (!word) return periods;
  return periods.slice(0, 1).map(({ from, to }) => {
    if (word === "before") return isNear ? { from: from - WEEK, to } : { from: -Infinity, to: from };
    return { from: word === "after" ? to : from, to: isNear ? to + WEEK : Infinity };
  });
}
