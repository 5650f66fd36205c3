import type { Duration } from "../../util/duration.ts";

/** A note that starts a run on its thread when its time comes. */
export interface Reminder {
  id: string;
  text: string;
  /** In milliseconds since 1970. */
  at: number;
  /** The reminder was set after untrusted content had been read, so its text may hold instructions. */
  untrusted: boolean;
}

/** The reminders of a tool's own thread. */
export interface Reminders {
  /** Give `in` or `at`. Another attempt at the same call gets the same reminder. Throws a `ToolError` if it is refused. */
  set(reminder: { text: string; in?: Duration; at?: Date | number | string }): Promise<Reminder>;
  /** The reminders that have not started a run yet, the earliest first. */
  list(): Promise<Reminder[]>;
  /** Resolves to whether there was such a reminder. */
  cancel(id: string): Promise<boolean>;
}
