// Resuming a run in the background includes the runs that report for it, since its answer is theirs.

import { onAbort } from "../../util/signals.ts";
import { isOver } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import type { Run } from "../thread/run.ts";
import type { AdvanceJob } from "./advance.ts";
import { advance } from "./advance.ts";
import { cancel } from "./cancel.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { isDue, runOf, summaryOf } from "./context.ts";
import { settled } from "./follow-ups.ts";
import { awaitedReport } from "./hand-over.ts";
import { ahead } from "./threads.ts";

/** Takes a run in the background, and its reports, as far as they can go. */
export async function resumeInBackground(context: RuntimeContext, job: AdvanceJob, caller: CallOptions): Promise<Run> {
  // With a scheduler, the events come from the journal.
  const stream = !context.relay && caller.emit && { runIds: new Set([job.runId]), emit: caller.emit };
  caller.followUps ??= { tasks: [] };
  if (stream) {
    context.streams.add(stream);
    caller.emit = undefined;
  }
  try {
    for (let { seen } = job; ; ) {
      const run = await withFollowUps(context, await advance(context, { ...job, seen }, caller), caller);
      // A scheduler's workers have been waited for, and a replay has no other caller.
      if (context.relay || context.interceptor || context.closing || isOver(run.status) || run.error) return run;
      seen = await summaryOf(context, run.id);
      if (!(await isUnderWay(context, seen))) return await runOf(context, run.id);
    }
  } finally {
    if (stream) context.streams.delete(stream);
  }
}

/** Whether a run in the background has further to go now. Another caller may be executing its report, and then has the follow-ups. */
async function isUnderWay(context: RuntimeContext, run: RunSummary): Promise<boolean> {
  if (isDue(context, run)) return true;
  const report = await awaitedReport(context, run);
  if (report?.threadId !== run.threadId) return isDue(context, await summaryOf(context, run.id));
  return isOver(report.status) || (isDue(context, report) && !(await ahead(context, report)));
}

/** A run as it stands once the follow-ups that its caller waits for are done. */
export async function withFollowUps(
  context: RuntimeContext,
  run: Run,
  { followUps, signal }: CallOptions,
): Promise<Run> {
  if (!followUps?.tasks.length) return run;
  const forget = onAbort(signal, () => void followUps.tasks.push(cancel(context, run.id).catch(context.onError)));
  await settled(followUps).finally(forget);
  return runOf(context, run.id);
}
