// When a schedule is due.

import { invalidOption, messageOf } from "../../../util/errors.ts";
import type { Timing } from "../../journal/schedules.ts";

/** When a schedule is due. Give `cron` or `at`. */
export interface TimingOptions {
  /** Such as `"0 8 * * *"`: minute, hour, day, month and weekday. With six fields, the first field is seconds. */
  cron?: string;
  /** The IANA time zone of `cron`, such as `"Europe/Oslo"`. Default `"UTC"`. */
  timeZone?: string;
  /**
   * A single time: a date, milliseconds since 1970, or ISO 8601 text with an offset. A time in the past is due at once.
   */
  at?: Date | number | string;
}

const MAX_CRON = 200;
const ISO_TIME = /^(\d{4}-\d\d-\d\d)T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)$/;
/** A smaller number is a time before 1974, and so is a duration or a count of seconds. */
const LEAST_MILLIS = 1e11;

/** Reads a timing. Throws for one that is wrong, or that will never be due. */
export async function readTiming({ cron, timeZone, at }: TimingOptions, now: number): Promise<Timing> {
  if ((cron === undefined) === (at === undefined))
    throw invalidOption(
      'A schedule needs exactly one of the options "cron", such as "0 8 * * *", and "at", which is a single time.',
    );
  if (cron === undefined) {
    if (timeZone !== undefined)
      throw invalidOption('timeZone can only be used with "cron". With "at", put the offset in the time.', timeZone);
    return { at: readTime(at) };
  }
  // With a colon in it, the library would take it for a date.
  if (typeof cron !== "string" || cron.length > MAX_CRON || cron.includes(":"))
    throw invalidOption(
      `The "cron" option must be a string such as "0 8 * * *", of at most ${MAX_CRON} characters.`,
      cron,
    );
  const timing = { cron: cron.trim().replace(/\s+/g, " "), timeZone: readZone(timeZone ?? "UTC") };
  const first = await tickAfter(timing, now).catch((error) => {
    throw invalidOption(`The cron "${cron}" cannot be read: ${messageOf(error).replace(/^Cron\w+: /, "")}`, cron);
  });
  if (first === undefined) throw invalidOption(`The cron "${cron}" has no time in the future.`, cron);
  return timing;
}

function readZone(timeZone: string): string {
  try {
    if (typeof timeZone === "string" && new Intl.DateTimeFormat("en", { timeZone })) return timeZone;
  } catch {
    // The message below says more than that of Intl.
  }
  throw invalidOption(`There is no time zone "${timeZone}". Give an IANA name, such as "Europe/Oslo".`, timeZone);
}

/** A single time, in milliseconds since 1970. */
export function readTime(at: TimingOptions["at"]): number {
  const day = typeof at === "string" ? ISO_TIME.exec(at)?.[1] : undefined;
  // A Date takes 31 February for a day in March.
  const isText = day !== undefined && new Date(day).toJSON()?.startsWith(day);
  const isTime = at instanceof Date || isText || (typeof at === "number" && at >= LEAST_MILLIS);
  const time = isTime ? new Date(at as Date).getTime() : Number.NaN;
  if (!Number.isNaN(time)) return time;
  throw invalidOption(
    'The "at" option must be a Date, milliseconds since 1970, or a string with an offset, such as "2030-01-31T08:00:00+01:00".',
    at,
  );
}

/** The first tick of a cron after a time. A single time has no later tick. */
export async function tickAfter({ cron, timeZone }: Timing, time: number): Promise<number | undefined> {
  if (cron === undefined) return undefined;
  const { Cron } = await import("croner");
  return new Cron(cron, { timezone: timeZone }).nextRun(new Date(time))?.getTime();
}
