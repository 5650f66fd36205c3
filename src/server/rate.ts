import { StepwellError } from "../journal/errors.ts";

const MINUTE = 60_000;

/** Counts each caller's requests in the current minute. Everything is forgotten when that ends, so nothing piles up. */
export function rateLimiter(most: number): (caller: string) => void {
  let [counts, since] = [new Map<string, number>(), 0];
  return (caller) => {
    if (Date.now() - since >= MINUTE) [counts, since] = [new Map(), Date.now()];
    const count = (counts.get(caller) ?? 0) + 1;
    counts.set(caller, count);
    if (count > most) throw new StepwellError("too_many_requests", `A caller may make ${most} requests a minute.`);
  };
}
