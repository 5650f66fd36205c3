// Further attempts at a step that is safe to repeat. Each backoff is a sleep under the step's path, so the journal
// has both the count of failures and the time of the next attempt.

import { after, type Duration, toMillis } from "../../util/duration.ts";
import { type Failure, invalidOption, PERMANENT_ERRORS } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import type { Effect } from "../journal/events.ts";
import type { Retries, Step, StepScope } from "./step.ts";

/** How a step or a tool call is tried again when it throws or times out. Its effect must be `"read"` or `"idempotent"`. */
export interface RetryPolicy {
  /** The maximum number of retries, up to 100. All attempts have the same `idempotencyKey`. */
  retries?: number;
  /** The longest wait before the first retry. It doubles with each failure, up to an hour. Default 200 ms. */
  backoff?: Duration;
}

const MAX_RETRIES = 100;
const FIRST_BACKOFF = 200;
const MAX_BACKOFF = 3_600_000;
/** A backoff up to this many milliseconds is waited out in the process, so that a caller with no worker gets a result. */
const MAX_HELD = 5000;

/** Reads a policy. `owner` begins the sentence of an error. */
export function readRetries({ retries = 0, backoff }: RetryPolicy, effect: Effect, owner: string): Retries | undefined {
  if (!Number.isInteger(retries) || retries < 0 || retries > MAX_RETRIES)
    throw invalidOption(`${owner} needs a whole number from 0 to ${MAX_RETRIES} as its retries.`, retries);
  if (retries === 0) return undefined;
  if (effect === "write")
    throw invalidOption(
      `${owner} cannot have retries, because it is a write, and a failed write may still have taken effect. If it is safe to repeat, give it the effect "read" or "idempotent".`,
      retries,
    );
  const first = toMillis(backoff ?? FIRST_BACKOFF, "A backoff");
  return { count: retries, backoff: first };
}

const backoffKey = (key: string, n: number) => `${key}/retry/${n}`;

/** Whether a sleep is the backoff of one of some steps. */
export const isBackoffOf = (path: string, steps: { has(path: string): boolean }): boolean =>
  steps.has(/^(.*)\/retry\/\d+$/.exec(path)?.[1] ?? "");

function countBackoffs(scope: StepScope, key: string): number {
  let count = 0;
  while (scope.lookUp(backoffKey(key, count + 1))) count++;
  return count;
}

/** The milliseconds to wait after an attempt has failed, or nothing if that failure is the step's outcome. */
export function backoffAfter({ scope, key, options, idempotencyKey }: Step, error: Failure): number | undefined {
  const { retries } = options;
  const isFinal = PERMANENT_ERRORS.test(error.code) || /^(result_unencodable|nested_primitive)$/.test(error.code);
  if (!retries || isFinal || !scope.isOpen) return undefined;
  const failures = countBackoffs(scope, key);
  if (failures >= retries.count) return undefined;
  const longest = Math.min(retries.backoff * 2 ** failures, Math.max(MAX_BACKOFF, retries.backoff));
  // The jitter keeps runs that fail together from returning together.
  const jitter = Buffer.from(hash(`${idempotencyKey} ${failures}`, 2), "hex").readUInt8() / 255;
  return Math.max((longest * (1 + jitter)) / 2, Math.min(error.retryAfter || 0, MAX_BACKOFF));
}

type Sleeper = StepScope & { sleep(key: string, ms: number): Promise<void> };

/** Waits before a step's next attempt. */
export const backOff = (scope: Sleeper, key: string, ms: number): Promise<void> =>
  sleep(scope, backoffKey(key, countBackoffs(scope, key) + 1), ms);

/** Waits out a backoff that an earlier execution has begun. Returns a promise only if there is one. */
export function resumeBackoff(scope: Sleeper, key: string): Promise<void> | undefined {
  const latest = backoffKey(key, countBackoffs(scope, key));
  const until = scope.lookUp(latest)?.intent?.until;
  if (until === undefined || scope.lookUp(key)?.outcome) return undefined;
  return sleep(scope, latest, until - scope.execution.host.now());
}

async function sleep(scope: Sleeper, key: string, ms: number): Promise<void> {
  const { execution } = scope;
  const slept = scope.sleep(key, ms);
  if (ms > MAX_HELD) return slept;
  // A sleep never resolves if its scope returns first, so the hold has a time of its own.
  let release!: () => void;
  const held = execution.hold(new Promise<void>((resolve) => (release = resolve)));
  const stops = [after(ms + 100, release), execution.onLeave(release)];
  void held.then(() => {
    for (const stop of stops) stop();
  });
  await slept;
  release();
}
