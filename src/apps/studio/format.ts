import type { ListedRun } from "../../index.ts";
import { describeTime } from "../../util/format.ts";

export { counted, describeCost, describeTime, dollars } from "../../util/format.ts";

export const number = (value: number): string => Math.round(value).toLocaleString("en-US");

export const ago = (at: number): string =>
  Date.now() - at < 60_000 ? "just now" : `${describeTime(Math.max(120_000, Date.now() - at))} ago`;

export const dateTime = (at: number, timeStyle: "short" | "medium" = "short"): string =>
  new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle });

/** Turns an identifier into a label: `orderId` becomes "Order id". */
export const humanize = (name: string): string =>
  name
    .replace(/[_-]+/g, " ")
    .replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (letter) => ` ${letter.toLowerCase()}`)
    .replace(/^./, (letter) => letter.toUpperCase());

/** Any value as text. Bidirectional control characters are escaped, so that they cannot reorder what is displayed. */
export const displayText = (value: unknown, indent?: number): string =>
  (typeof value === "string" ? value : (JSON.stringify(value, undefined, indent) ?? "")).replace(
    /[\u202a-\u202e\u2066-\u2069]/g,
    (char) => `\\u${char.charCodeAt(0).toString(16)}`,
  );

/** What a run is called in a list. Nobody has typed the input of a report or a reminder. */
export const titleOf = ({ title, reportFor, schedule }: ListedRun): string =>
  reportFor ? "Report of background calls" : schedule?.setBy ? "Reminder" : displayText(title);

/** Whose something is. Someone who works in one tenant is not told it each time. */
export const ownerLabel = (
  { tenantId, userId }: { tenantId?: string; userId?: string },
  me: { tenantId?: string },
): string => displayText([userId, tenantId !== me.tenantId && tenantId && `(${tenantId})`].filter(Boolean).join(" "));

/** What the copy of an eval's trial is called, by the trial's outcome. */
export const TRIAL_OUTCOMES = {
  fail: "failed trial",
  error: "trial with an error",
  waiting: "trial scored by a person",
};
