import { describeTime } from "../journal/words.ts";

export { counted, describeTime, dollars } from "../journal/words.ts";

export const number = (value: number): string => Math.round(value).toLocaleString("en-US");

export const ago = (at: number): string =>
  Date.now() - at < 60_000 ? "just now" : `${describeTime(Math.max(120_000, Date.now() - at))} ago`;

/** A name from code, in words: `orderId` is "Order id". */
export const inWords = (name: string): string =>
  name
    .replace(/[_-]+/g, " ")
    .replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (letter) => ` ${letter.toLowerCase()}`)
    .replace(/^./, (letter) => letter.toUpperCase());

/** Any value as text. Characters that would reorder a line are spelt out, so that what is read is what is there. */
export const shown = (value: unknown, indent?: number): string =>
  (typeof value === "string" ? value : (JSON.stringify(value, undefined, indent) ?? "")).replace(
    /[\u202a-\u202e\u2066-\u2069]/g,
    (char) => `\\u${char.charCodeAt(0).toString(16)}`,
  );
