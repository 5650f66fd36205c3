// Lets a feature observe every write in this process, whichever agent or workflow makes it.

import { setTimeout as delay } from "node:timers/promises";
import type { RunHeader } from "../journal/events.ts";

type Listener = (run: Pick<RunHeader, "tenantId" | "userId" | "threadId">) => Promise<unknown>;

/** How long a write that is done waits for the listeners, in milliseconds. Longer, and it could reach its timeout. */
const MAX_WAIT = 1000;

const listeners = new Set<WeakRef<Listener>>();

/** Calls a listener after each tool call or step whose effect is not `"read"`, for as long as something else holds the listener. */
export function afterEachWrite(listener: Listener): void {
  listeners.add(new WeakRef(listener));
}

/** Does a write, and tells the listeners before its result counts. An error of theirs must not fail the write. */
export function announcingWrite(run: Parameters<Listener>[0], write: () => unknown): unknown {
  if (listeners.size === 0) return write();
  const announce = () => {
    for (const ref of listeners) if (!ref.deref()) listeners.delete(ref);
    const told = Promise.allSettled([...listeners].map((ref) => ref.deref()?.(run)));
    return Promise.race([told, delay(MAX_WAIT, undefined, { ref: false })]);
  };
  return (async () => write())().finally(announce);
}
