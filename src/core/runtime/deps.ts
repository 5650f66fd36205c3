// A run's `deps`, and its runtime's `model` and `budgets` functions, are never stored. This is what follows from that.

import { StepwellError, toFailure } from "../../util/errors.ts";
import { isHeld } from "../engine/lease.ts";
import { isOver } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { dueSince, leaseIdOf } from "../journal/indexes.ts";
import type { RunState } from "../journal/state.ts";
import type { Fence } from "../journal/store.ts";
import { readHeader } from "../journal/store.ts";
import { loadRun } from "../thread/checkpoint.ts";
import type { RuntimeContext } from "./context.ts";
import { lacksFunction, notifyOfStop, openJournal } from "./context.ts";
import { type Pause, withBlock } from "./stop.ts";
import { tryThread } from "./threads.ts";

/** How long a due run is left to its own application before a worker lists it in the inbox, in milliseconds. */
const REPORT_AFTER = 30_000;
/** How many listed runs a worker remembers. Forgetting one only costs a look at its journal. */
const MAX_REPORTED = 10_000;

/** Whether a run was started with `deps` or a function that neither this runtime nor its caller has. A replay or a dry run needs none. */
export async function lacksDeps(context: RuntimeContext, runId: string, given?: unknown): Promise<boolean> {
  if (context.interceptor) return false;
  const header = await readHeader(context.store, runId, () => true);
  return (header.hasDeps === true && given === undefined && !context.deps) || lacksFunction(context, header);
}

/** The error for such a run. */
export async function depsMissing(context: RuntimeContext, runId: string): Promise<StepwellError> {
  const header = await readHeader(context.store, runId, () => true);
  const message = lacksFunction(context, header)
    ? `Run ${runId} was started on a runtime with a ${header.needs?.join(" and ")} function, and cannot continue without it. Resume the run on a runtime that is configured the same way.`
    : `Run ${runId} was started with deps, and cannot continue without them. Give them to resume(), or give the runtime a deps function.`;
  return new StepwellError("deps_missing", message, { value: runId });
}

/** Whether a run has been due for a while, and nobody is executing it. */
async function isUnclaimed({ store, host }: RuntimeContext, run: RunSummary): Promise<boolean> {
  return dueSince(run) + REPORT_AFTER <= host.now() && !isHeld(await store.lease(leaseIdOf(run)), host);
}

const isListed = ({ status, stop, blocked }: RunState) =>
  status === "paused" && stop?.error?.code === "deps_missing" && Boolean(blocked?.request);

/** Whether to stop waiting for a worker: the run needs `deps`, and no process that has them has come. */
export const awaitsDeps = async (context: RuntimeContext, run: RunSummary): Promise<boolean> =>
  (await lacksDeps(context, run.id)) &&
  ((await isUnclaimed(context, run)) ||
    ((run.status === "paused" || run.status === "background") && isListed(await loadRun(context.store, run.id))));

/** Whether a worker has to leave a due run to a process that has its `deps`. A run for which none comes is listed in the inbox. */
export async function leaveForDeps(context: RuntimeContext, run: RunSummary): Promise<boolean> {
  if (!(await lacksDeps(context, run.id))) return false;
  if (context.reported.get(run.id) === run.updatedAt || !(await isUnclaimed(context, run))) return true;
  const lease = await tryThread(context, leaseIdOf(run));
  if (lease) await list(context, run, lease).finally(lease.release);
  return true;
}

/** The run stays due, so a worker that has `deps` still picks it up. */
async function list(context: RuntimeContext, { id, updatedAt }: RunSummary, fence: Fence): Promise<void> {
  const journal = await openJournal(context, id, { fence });
  const error = await depsMissing(context, id);
  let isNew = false;
  await journal.transact((run) => {
    isNew = !isOver(run.status) && !isListed(run);
    const { stop, usage, models } = run;
    const pause: Pause = {
      type: "run-paused",
      text: stop?.text ?? "",
      usage,
      models,
      wakeAt: context.host.now(),
      error: toFailure(error),
    };
    return isNew ? [withBlock(pause, run, context.host)] : [];
  });
  if (context.reported.size >= MAX_REPORTED) context.reported.clear();
  context.reported.set(id, isNew ? journal.state.updatedAt : updatedAt);
  if (!isNew) return;
  context.onError(error);
  await notifyOfStop(context, journal.state);
}

const MIN_LENGTH = 8;
const MAX_DEPTH = 3;
const MAX_VALUES = 200;

/** The strings in `deps` that could be secrets, the longest first. Only plain objects are searched: a client may hold anything. */
export function secretsIn(deps: unknown): string[] {
  const found = new Set<string>();
  const search = (value: unknown, depth: number): void => {
    if (typeof value === "string" && value.length >= MIN_LENGTH)
      found.add(value).add(value.replace(/^(Bearer|Basic) (?=.{8})/, ""));
    if (typeof value !== "object" || value === null || depth > MAX_DEPTH || found.size > MAX_VALUES) return;
    if (depth > 0 && Object.getPrototypeOf(value) !== Object.prototype) return;
    for (const field of Object.values(Object.getOwnPropertyDescriptors(value))) search(field.value, depth + 1);
  };
  search(deps, 0);
  return [...found].sort((a, b) => b.length - a.length);
}
