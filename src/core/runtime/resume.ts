// Resuming a run in the background includes the runs that report for it, since its answer is theirs.

import { onAbort } from "../../util/signals.ts";
import type { Run } from "../thread/run.ts";
import type { AdvanceJob } from "./advance.ts";
import { advance } from "./advance.ts";
import { cancel } from "./cancel.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { runOf } from "./context.ts";
import { settled } from "./follow-ups.ts";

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
    return await withFollowUps(context, await advance(context, job, caller), caller);
  } finally {
    if (stream) context.streams.delete(stream);
  }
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
