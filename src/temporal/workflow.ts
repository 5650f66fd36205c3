// This file runs in Temporal's sandbox, and the histories of open workflows are replayed against it. A change to the
// order of its commands needs `patched()`.
import {
  CancellationScope,
  condition,
  continueAsNew,
  defineSignal,
  isCancellation,
  proxyActivities,
  setHandler,
  workflowInfo,
} from "@temporalio/workflow";
import type { Standing } from "../runtime/scheduler.ts";

/** All that Temporal is told of a run. `queue` is the task queue of the workers that know its agent. */
export interface Ticket {
  runId: string;
  queue: string;
}

/** What a worker does for the workflow. */
export interface Activities {
  drive(runId: string): Promise<Standing>;
  cancel(runId: string): Promise<unknown>;
}

const YEAR = 365 * 86_400_000;

/** Has a run driven whenever there is news of it or its time has come, until it is over. */
export async function stepwellRun(ticket: Ticket): Promise<void> {
  const { drive } = proxyActivities<Activities>({
    taskQueue: ticket.queue,
    startToCloseTimeout: 10 * YEAR,
    heartbeatTimeout: "6s",
    retry: { initialInterval: "500ms", maximumInterval: "5s" },
    cancellationType: "TRY_CANCEL",
  });
  // Any worker can cancel, also one that is full.
  const { cancel } = proxyActivities<Activities>({ startToCloseTimeout: "1m" });
  let [hasNews, isOver] = [false, false];
  for (const name of ["decided", "cancelled", "changed"])
    setHandler(defineSignal<[{ isOver: boolean }]>(name), (news) => {
      [hasNews, isOver] = [true, news?.isOver === true];
    });

  try {
    while (!isOver) {
      hasNews = false;
      // A run can end without its activity, as one does that is cancelled while no worker knows its agent.
      const standing = await Promise.race([drive(ticket.runId), condition(() => isOver)]);
      if (!standing || (standing.isOver && !hasNews)) return;
      if (standing.wait === undefined) await condition(() => hasNews);
      else if (standing.wait > 0) await condition(() => hasNews, Math.min(standing.wait, YEAR));
      if (!isOver && workflowInfo().continueAsNewSuggested) await continueAsNew<typeof stepwellRun>(ticket);
    }
  } catch (error) {
    if (isCancellation(error)) await CancellationScope.nonCancellable(() => cancel(ticket.runId));
    throw error;
  }
}
