// Work that continues after the call that caused it has resolved: a run in the background, and the runs that report for it.

import { codeOf } from "../../util/errors.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";

/** Lets some work continue by itself. `close()` waits for it, and so does a caller who has asked to. */
export function followUp(
  context: RuntimeContext,
  caller: CallOptions,
  work: (caller: CallOptions) => Promise<unknown>,
): void {
  const own: CallOptions = { deps: caller.deps, followUps: caller.followUps, notifications: [] };
  const task = work(own)
    .then(() => Promise.all(own.notifications))
    // Another worker has the run, or it has been deleted.
    .catch((error) => ["lease_lost", "run_not_found"].includes(codeOf(error) ?? "") || context.onError(error))
    .finally(() => context.tasks.delete(task));
  context.tasks.add(task);
  caller.followUps?.tasks.push(task);
}

/** Resolves when a caller's follow-ups are done, and those that they have begun. */
export async function settled(followUps: CallOptions["followUps"]): Promise<void> {
  while (followUps?.tasks.length) await Promise.all(followUps.tasks.splice(0));
}
