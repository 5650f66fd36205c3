/**
 * A server's limits. `requestsPerMinute` applies to each caller. `runs` and `streams` limit how many are active at
 * once, over all callers.
 */
export type Capacity = typeof CAPACITY;

/** The defaults. */
export const CAPACITY = { bodyBytes: 2 ** 20, requestsPerMinute: 6000, runs: 2000, streams: 4000 };
