// The first commit of a run.

import { StepwellError } from "../../util/errors.ts";
import type { HeldLease } from "../engine/lease.ts";
import type { JournalEvent, NewEvent, RunHeader } from "../journal/events.ts";
import { FORMAT } from "../journal/events.ts";
import type { Commit } from "../journal/store.ts";
import { type AdvanceJob, isExecutedByCaller } from "./advance.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { threadForbidden } from "./ownership.ts";
import { tryThread } from "./threads.ts";

/** An input of fewer characters stays in memory between the creation of its run and the start. */
const SMALL_INPUT = 8192;

/** A run that is about to be stored. Its time is the time of the commit, unless a hook has been told another. */
interface NewRun extends Pick<Commit, "runId" | "tick"> {
  createdAt?: number;
}

/** Stores a run, with any events that follow its creation. False if a run with the same key has got there first. */
export async function createRun(
  context: RuntimeContext,
  run: NewRun,
  header: RunHeader,
  ...more: NewEvent[]
): Promise<boolean> {
  const result = await context.store.append(firstCommit(context, run, header, more));
  if (result === "fenced") throw new StepwellError("schedule_changed", "The schedule has changed since it was read.");
  if (result === "forbidden") throw threadForbidden(header.threadId);
  return result === "ok";
}

/**
 * Stores the first run of a thread whose id has just been made. The same commit takes the thread's lease and, if the
 * caller can execute the run at once, starts it. Returns nothing if the commit is refused.
 */
export async function createThread(
  context: RuntimeContext,
  run: NewRun,
  header: RunHeader,
  caller: CallOptions,
): Promise<(AdvanceJob & { lease: HeldLease }) | undefined> {
  const { store, host, admission } = context;
  const { threadId, input } = header;
  const isKept = typeof input === "string" && input.length < SMALL_INPUT && !caller.signal?.aborted;
  const isStarted = isKept && isExecutedByCaller(context, caller) && admission.tryAdmit();
  const commit = firstCommit(context, run, header, isStarted ? [{ type: "run-started", worker: host.worker }] : []);
  const lease = await tryThread(
    context,
    threadId,
    async (lease) => (await store.append({ ...commit, takes: { threadId, lease } })) === "ok",
  );
  const created = isKept ? commit.events : undefined;
  return lease && { runId: run.runId, threadId, isNew: true, isNewThread: true, lease, created };
}

function firstCommit(
  { host }: RuntimeContext,
  { runId, createdAt, tick }: NewRun,
  header: RunHeader,
  more: NewEvent[],
): Commit {
  const events: JournalEvent[] = [
    { type: "run-created", format: FORMAT, ...header, at: createdAt ?? host.now() },
    ...more.map((event) => ({ ...event, at: host.now() })),
  ];
  return { runId, after: 0, events, owner: header.userId, tick };
}
