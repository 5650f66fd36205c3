/** `requestsPerMinute` is for each caller. `runs` and `streams` are at once, for all together. */
export type Capacity = typeof CAPACITY;

/** The defaults. */
export const CAPACITY = { bodyBytes: 2 ** 20, requestsPerMinute: 6000, runs: 2000, streams: 4000 };
