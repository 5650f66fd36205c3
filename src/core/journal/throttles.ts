// The sliding windows of throttled models, as a store keeps them, and the order in which waiting requests enter one.

/** The requests of one tenant that wait in one process. `tenant` is a hash. */
export interface Backlog {
  tenant: string;
  /** Since when its first request has been first. */
  since: number;
  requests: readonly { id: string; tokens: number }[];
}

/** One process's attempt to get slots in a window. */
export interface SlotClaim {
  /** A hash of the provider, the model's id and the API key. */
  throttle: string;
  /** Tells this process's backlogs from those of others. They replace the ones that it has given before. */
  queue: string;
  limits: { requests: number; tokens: number };
  backlogs: readonly Backlog[];
  now: number;
  /** When a new slot leaves the window, and when the others stop making room for what still waits. */
  slotsUntil: number;
  waitsUntil: number;
}

/** What one tenant has in a window. */
export interface WindowShare {
  tenant: string;
  requests: number;
  tokens: number;
}

/** A backlog as other processes see it: how many requests it has, and the tokens of the first. */
export interface BacklogSummary extends WindowShare {
  since: number;
}

/** A request's place in a window. */
export interface Slot {
  id: string;
  tenant: string;
  tokens: number;
}

/** A store's throttles. */
export interface Throttles {
  /** Stores what `assignSlots` makes of a claim, one claim at a time. Gives the ids that have a slot, and when the oldest slot ends. */
  take(claim: SlotClaim): Promise<{ granted: string[]; nextAt: number | undefined }>;
  /** Corrects a slot's tokens, and ends it by `until` at the latest. */
  finish(slotId: string, tokens: number, until: number): Promise<void>;
}

/**
 * Fills a window. The tenant that has the least of it goes next, and of equals the one that has waited the longest. A turn of another
 * process is left free for it. No request passes one that does not fit yet, or small ones would starve a large one.
 */
export function assignSlots(
  { limits, backlogs, now }: SlotClaim,
  window: readonly WindowShare[],
  others: readonly BacklogSummary[],
): { slots: Slot[]; waiting: BacklogSummary[] } {
  const shares = new Map(window.map((share) => [share.tenant, { ...share }]));
  const total = { requests: 0, tokens: 0 };
  const add = (to: typeof total, requests: number, tokens: number) => {
    to.requests += requests;
    to.tokens += tokens;
  };
  for (const { requests, tokens } of window) add(total, requests, tokens);
  const lineOf = (tenant: string, since: number, length: number, tokens: number, own?: Backlog["requests"]) => {
    const share = shares.get(tenant) ?? { tenant, requests: 0, tokens: 0 };
    shares.set(tenant, share);
    return { tenant, since, length, tokens, own, share, served: 0 };
  };
  const lines = [
    ...others.map(({ tenant, since, requests, tokens }) => lineOf(tenant, since, requests, tokens)),
    ...backlogs.map(({ tenant, since, requests }) =>
      lineOf(tenant, since, requests.length, requests[0]?.tokens ?? 0, requests),
    ),
  ];
  type Line = (typeof lines)[number];
  const partOf = ({ share }: Line) => Math.max(share.requests / limits.requests, share.tokens / limits.tokens);
  // In a tie a process serves itself, so that two never wait for each other.
  const isAhead = (a: Line, b: Line) => (partOf(a) - partOf(b) || a.served - b.served || a.since - b.since) < 0;
  const open = () => lines.filter(({ served, length }) => served < length);

  const slots: Slot[] = [];
  for (let left = open(); left.some(({ own }) => own); left = open()) {
    const line = left.reduce((best, each) => (isAhead(best, each) ? best : each));
    const { tenant, tokens, own } = line;
    if (total.requests + 1 > limits.requests || total.tokens + tokens > limits.tokens) break;
    add(total, 1, tokens);
    add(line.share, 1, tokens);
    const request = own?.[line.served];
    if (request) slots.push({ ...request, tenant });
    line.served++;
    line.tokens = own?.[line.served]?.tokens ?? tokens;
  }
  const waiting = open()
    .filter(({ own }) => own)
    .map(({ tenant, since, length, served, tokens }) => ({
      tenant,
      since: served > 0 ? now : since,
      requests: length - served,
      tokens,
    }));
  return { slots, waiting };
}
