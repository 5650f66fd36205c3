// Lets a feature find out, from inside a step's work, which run the step belongs to, and that it has been deleted.

import { AsyncLocalStorage } from "node:async_hooks";
import { DELETED } from "../journal/outbox.ts";
import type { RunState } from "../journal/state.ts";

/** It slows every promise of the process, so it is made only when a feature asks. The run is dropped when the work ends, since a timer or a pool can keep the context. */
let current: AsyncLocalStorage<{ run: RunState | undefined }> | undefined;

/** Makes `watchDeletion` work for the steps that begin from now on. */
export function trackSteps(): void {
  current ??= new AsyncLocalStorage();
}

/** Does a step's work. */
export function asStepOf<T>(run: RunState, work: () => T): Promise<Awaited<T>> {
  if (!current) return Promise.resolve(work());
  const context: { run: RunState | undefined } = { run };
  return Promise.resolve(current.run(context, work)).finally(() => (context.run = undefined));
}

/** Returns a test of whether the step that calls this belongs to a run which was stopped in order to be deleted. */
export function watchDeletion(): () => boolean {
  const run = current?.getStore()?.run;
  return () =>
    (run?.cancelRequested ?? (run?.stop?.type === "run-ended" ? run.stop : undefined))?.stopReason === DELETED;
}

/** The id of the run whose step calls this, if that run is in this thread. */
export function currentRunIn(threadId: string | undefined): string | undefined {
  const run = current?.getStore()?.run;
  return run && run.header.threadId === threadId ? run.id : undefined;
}
