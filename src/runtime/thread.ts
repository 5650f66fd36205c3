import { setTimeout as delay } from "node:timers/promises";
import { acquire, type HeldLease } from "../engine/lease.ts";
import type { Core } from "./core.ts";
import { untilAborted } from "./signals.ts";

const FIRST_POLL = 5;
const LAST_POLL = 100;

/** How long to wait for a thread that another worker holds. */
export interface Patience {
  signal?: AbortSignal;
  /** Asked while waiting. False gives up. */
  isWorthIt(): boolean | Promise<boolean>;
}

/** Takes a thread's lease now, if nobody has it or wants it. */
export function tryThread(core: Core, threadId: string): Promise<HeldLease | undefined> {
  return core.lines.has(threadId)
    ? Promise.resolve(undefined)
    : awaitThread(core, threadId, { isWorthIt: () => false });
}

/** Takes a thread's lease. Callers in this process go in the order in which they came. */
export async function awaitThread(
  core: Core,
  threadId: string,
  { signal, isWorthIt }: Patience,
): Promise<HeldLease | undefined> {
  const { lines, store, host, ttl } = core;
  const ahead = lines.get(threadId);
  let leave!: () => void;
  const left = new Promise<void>((resolve) => (leave = resolve));
  const place = Promise.all([ahead, left]).then(() => void (lines.get(threadId) === place && lines.delete(threadId)));
  lines.set(threadId, place);

  let lease: HeldLease | undefined;
  try {
    if (ahead) await untilAborted(ahead, signal);
    for (let wait = FIRST_POLL; !core.closing; wait = Math.min(wait * 2, LAST_POLL)) {
      lease = await acquire(store, host, threadId, ttl);
      if (lease || signal?.aborted || !(await isWorthIt())) break;
      await delay(wait);
    }
  } finally {
    if (!lease) leave();
  }
  const held = lease;
  const release = async () => {
    await held?.release();
    leave();
    if (!ahead) await place;
  };
  return held && { ...held, release };
}
