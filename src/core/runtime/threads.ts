// One run of a thread executes at a time: the lease on a thread, and the order of its runs.

import { setTimeout as delay } from "node:timers/promises";
import type { Failure } from "../../util/errors.ts";
import { untilAborted } from "../../util/signals.ts";
import type { HeldLease, TakeIfFree } from "../engine/lease.ts";
import { acquireLease } from "../engine/lease.ts";
import type { RunHeader } from "../journal/events.ts";
import { UNFINISHED } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import type { RunState } from "../journal/state.ts";
import { readHeader } from "../journal/store.ts";
import { loadRun } from "../thread/checkpoint.ts";
import type { RuntimeContext } from "./context.ts";
import { isDue } from "./context.ts";

/** How long a queued run's own caller has to take its turn, in milliseconds. It polls far more often. */
export const CALLER_PRIORITY = 400;
const FIRST_POLL = 5;
const LAST_POLL = 100;

/** How long to wait for a thread that another worker holds. */
export interface ThreadWait {
  signal?: AbortSignal;
  /** Asked while waiting. False stops the wait. */
  shouldWait(): boolean | Promise<boolean>;
  /** For a thread that is seldom busy, as with a new message. It is not taken from a holder that has died. */
  takeIfFree?: TakeIfFree;
}

/** Takes a thread's lease now, if nobody has it or wants it. */
export function tryThread(
  context: RuntimeContext,
  threadId: string,
  takeIfFree?: TakeIfFree,
): Promise<HeldLease | undefined> {
  return context.threadQueues.has(threadId)
    ? Promise.resolve(undefined)
    : awaitThread(context, threadId, { shouldWait: () => false, takeIfFree });
}

/** Takes a thread's lease. Callers in this process go in the order in which they came. */
export async function awaitThread(
  context: RuntimeContext,
  threadId: string,
  { signal, shouldWait, takeIfFree }: ThreadWait,
): Promise<HeldLease | undefined> {
  const { threadQueues, store, host, ttl } = context;
  const ahead = threadQueues.get(threadId);
  let leave!: () => void;
  const left = new Promise<void>((resolve) => (leave = resolve));
  const place = Promise.all([ahead, left]).then(
    () => void (threadQueues.get(threadId) === place && threadQueues.delete(threadId)),
  );
  threadQueues.set(threadId, place);

  let lease: HeldLease | undefined;
  try {
    if (ahead) await untilAborted(ahead, signal);
    for (let wait = FIRST_POLL; !context.closing; wait = Math.min(wait * 2, LAST_POLL)) {
      lease = await acquireLease(store, host, threadId, ttl, takeIfFree);
      if (lease || signal?.aborted || !(await shouldWait())) break;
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

/**
 * Whether a new message supersedes a run whose thread nobody holds. A run that says it is running has then
 * crashed. A workflow never is: it would be left half done, and nothing would undo its steps.
 */
export const canBeSuperseded = (state: RunState): boolean =>
  state.header.kind === "agent" && !state.background && (isAbandoned(state) || isOnLimit(state));

/** Whether it is an agent's run that has crashed, has made no request, and has no write in doubt. Nobody would repeat a report. */
export const isAbandoned = ({ status, stop, header, asked, openWrites }: RunState): boolean =>
  (status === "running" || (status === "paused" && stop?.error?.code === "crash_loop")) &&
  header.kind === "agent" &&
  !header.reportFor &&
  asked === 0 &&
  openWrites.length === 0;

const isOnLimit = ({ status, requests }: RunState) =>
  status === "paused" && requests.size > 0 && [...requests.values()].every(({ kind }) => kind === "limit");

const IN_CALL = /^turn\/\d+\/(call|approval|question|answer)\/\d+/;

/** What decides whether a run can be moved to the background. */
export type WaitingRun = Pick<
  RunState,
  "status" | "header" | "background" | "requests" | "cancelRequested" | "isTakenOver"
> & { stop?: { error?: Failure } };

/** Whether it is an agent's run that is paused for nothing but its calls, so that it can be moved to the background. A call on the client must end first. */
export const onlyWaits = ({ status, stop, header, background, requests, cancelRequested }: WaitingRun): boolean =>
  status === "paused" &&
  header.kind === "agent" &&
  !background &&
  !cancelRequested &&
  ![...requests.values()].some(({ kind }) => kind === "client_tool") &&
  [...requests.values(), ...(stop?.error ? [stop.error] : [])].every(({ path }) => IN_CALL.test(path ?? ""));

/** Whether a run moves an earlier one that only waits to the background. A report leaves alone a run that waits for the user's answer. */
export const movesPast = ({ movesWaiting, reportFor }: RunHeader, earlier: WaitingRun): boolean =>
  movesWaiting === true &&
  onlyWaits(earlier) &&
  !(reportFor && [...earlier.requests.values()].some(({ kind }) => kind === "question"));

/**
 * The run that another waits behind, if any, and how that run frees the thread. A run that has crashed is not superseded
 * here, since a scheduler picks it up.
 */
export async function ahead(
  context: Pick<RuntimeContext, "store"> & { host: Pick<RuntimeContext["host"], "now"> },
  { id, threadId, status }: RunSummary,
): Promise<{ run: RunSummary; givesWay?: "background" | "superseded" } | undefined> {
  const { store } = context;
  const [run] = status === "queued" ? await store.runs({ threadId, status: UNFINISHED, limit: 1 }) : [];
  if (!run || run.id === id) return undefined;
  if (run.status !== "paused" || isDue(context, run)) return { run };
  const [state, header] = [await loadRun(store, run.id), await readHeader(store, id, () => true)];
  if (movesPast(header, state)) return { run, givesWay: "background" };
  // A report, a tick or a reminder would otherwise get an agent past its limit with nobody asking.
  const isMessage = !header.reportFor && !header.schedule;
  return { run, givesWay: isMessage && canBeSuperseded(state) ? "superseded" : undefined };
}
