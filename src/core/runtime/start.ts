import { setTimeout as delay } from "node:timers/promises";
import type { Failure } from "../../util/errors.ts";
import { StepwellError } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import type { Json } from "../../util/json.ts";
import { toJson } from "../../util/json.ts";
import type { Definition } from "../call/definition.ts";
import type { JournalEvent, NewEvent, RunHeader } from "../journal/events.ts";
import { isOver, UNFINISHED } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { subjectsOf } from "../journal/indexes.ts";
import type { ScheduleSwap } from "../journal/schedules.ts";
import type { RunState } from "../journal/state.ts";
import type { Lease } from "../journal/store.ts";
import { NO_USAGE } from "../journal/usage.ts";
import { loadRun } from "../thread/checkpoint.ts";
import { importMessages } from "../thread/input.ts";
import { transcriptPrompts } from "../thread/prompts.ts";
import type { Run } from "../thread/run.ts";
import { advance } from "./advance.ts";
import { moveToBackground } from "./background.ts";
import { cancel, endAsCancelled } from "./cancel.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { isDue, isStreaming, needsOf, notifyOfStop, openJournal, preflight, runOf } from "./context.ts";
import { createRun, createThread } from "./create.ts";
import { inputHashOf, maskedHashOf } from "./input-hash.ts";
import { checkOwner, sourcesFor } from "./ownership.ts";
import type { Recipient } from "./screen.ts";
import { awaitEarlierMessages, screen } from "./screen.ts";
import { findByKey, findSteered, type KeyedMessage } from "./start-keys.ts";
import { checkStartOptions, type IfBusy, type StartOptions } from "./start-options.ts";
import { tryThread } from "./threads.ts";

/** A message on its way into the store. */
interface Submission extends KeyedMessage {
  /** Its `input` is not to be stored before `screenOnce` has seen it. */
  header: RunHeader & Pick<JournalEvent, "secrets">;
  ifBusy: IfBusy;
  isNewThread: boolean;
  receivedAt: number;
  /** Why the agent's `onInput` hooks did not finish. */
  failure?: Failure;
  /** Lets the thread's next message be screened. */
  onStored?(): void;
  tick?: TickStart;
}

/** What a schedule adds to the start of a run: its input as it was accepted and screened, and its own next state. */
interface TickStart {
  header: Partial<Submission["header"]>;
  swap(runId: string): ScheduleSwap;
}

/** Creates a run and takes it as far as it can go. */
export async function start(
  context: RuntimeContext,
  definition: Definition,
  given: unknown,
  options: StartOptions,
  caller: CallOptions,
  tick?: TickStart,
): Promise<Run> {
  const { host } = context;
  const { threadId = host.id(), tenantId, userId, key, ifBusy = "queue" } = checkStartOptions(options);
  const { name: agent, kind } = definition;
  const hasDeps = caller.deps !== undefined || context.deps !== undefined || undefined;
  const recorded = tick?.header ?? context.interceptor?.screened?.(given);
  const header = {
    threadId,
    agent,
    kind,
    input: recorded ? recorded.input : await definition.accept(given, host.id),
    tenantId,
    userId,
    key,
    inputHash: key === undefined ? undefined : inputHashOf(given),
    data: toJson(options.data),
    untrusted: options.untrusted ? (true as const) : undefined,
    hasDeps,
    needs: needsOf(context),
    requestedBy: options.requestedBy,
    isStreamed: isStreaming(caller) || undefined,
    launch: options.launch,
    sources: options.derivedFrom?.length ? await sourcesFor(context.store, options) : undefined,
    screened: recorded?.screened,
    movesWaiting: ifBusy === "background" ? (true as const) : undefined,
    ...tick?.header,
  };
  await preflight(context, definition);

  const submission = {
    definition,
    given,
    header,
    ifBusy,
    isNewThread: options.threadId === undefined,
    receivedAt: host.now(),
    tick,
  };
  if (!definition.screen) return submit(context, submission, { ...caller, definition });
  // Repeats of a key wait for each other too, so that only the first is screened.
  const queue = JSON.stringify(submission.isNewThread && key !== undefined ? [agent, tenantId, userId, key] : threadId);
  const onStored = await awaitEarlierMessages(context, queue, caller.signal);
  return submit(context, { ...submission, onStored }, { ...caller, definition }).finally(onStored);
}

/** Finds the run of a repeat, steers a busy run, or creates one, and advances that run. */
async function submit(context: RuntimeContext, submission: Submission, caller: CallOptions): Promise<Run> {
  const { store, host } = context;
  const { definition, header, ifBusy, isNewThread, onStored } = submission;
  const { threadId } = header;
  const existing =
    (await findByKey(context, submission)) ?? (ifBusy === "steer" && (await findSteered(context, submission)));
  if (existing) {
    onStored?.();
    return rejoin(context, existing, caller);
  }
  let busy = ifBusy === "queue" ? [] : await store.runs({ threadId, status: UNFINISHED });
  // No hook runs for a message to another user's or tenant's thread.
  const needsOwner = busy.length > 0 || (definition.screen !== undefined && !isNewThread);
  const isOwner = needsOwner && (await checkOwner(store, header));
  if (ifBusy === "reject" && busy.length > 0) throw threadBusy(threadId);
  // Only a run of their own makes a user the owner, and until then anyone could take the thread with their words in it.
  // Nor may a run hide that someone else has asked for a part of it.
  if (ifBusy === "steer" && isOwner && header.requestedBy === undefined) {
    const steered = await steer(context, busy, submission, caller);
    if (steered) {
      onStored?.();
      return advance(context, { runId: steered.id, threadId }, caller);
    }
  }

  // The hooks are told the run's id and time, so with hooks both are fixed before the run is stored.
  const planned = definition.screen && { runId: host.id(), createdAt: host.now() };
  if (planned) {
    const error = await screenOnce(context, submission, { ...header, ...planned }, caller);
    await refuseIfDeleted(context, submission);
    if (error) return endUnchecked(context, planned, header, error, caller);
    if (ifBusy === "supersede") busy = await store.runs({ threadId, status: UNFINISHED });
  }

  const isFirst = isNewThread && !submission.tick;
  const first = isFirst && (await createThread(context, planned ?? { runId: host.id() }, header, caller));
  if (first) {
    onStored?.();
    // The run reads its input from the journal, and it may be large.
    header.input = undefined;
    return advance(context, first, caller).finally(first.lease.release);
  }

  // With the lease taken first, no worker can pick the run up without this caller's deps.
  const takeIfFree = (next: Lease) => store.swapLease(threadId, undefined, next);
  let lease = (await tryThread(context, threadId, takeIfFree)) ?? (await tryThread(context, threadId));
  // A run that rejects a busy thread is only created under the lease, which a run that is over may release late. A thread's
  // first run waits for the lease too.
  const status = ifBusy === "reject" ? UNFINISHED : undefined;
  while (!lease && !context.closing && (await store.runs({ threadId, status, limit: 1 })).length === 0) {
    await delay(5);
    lease = await tryThread(context, threadId);
  }
  const { runId, createdAt } = planned ?? { runId: host.id(), createdAt: undefined };
  try {
    if (ifBusy === "reject" && (!lease || (await store.runs({ threadId, status: UNFINISHED })).length > 0))
      throw threadBusy(threadId);
    // This comes first, so that no crash leaves the message behind a run that waits.
    if (lease && ifBusy === "background" && busy[0]?.status === "paused" && !isDue(context, busy[0]))
      await moveToBackground(context, busy[0].id, lease);
    const isCreated = await createRun(context, { runId, createdAt, tick: submission.tick?.swap(runId) }, header);
    onStored?.();
    if (isCreated) {
      header.input = undefined;
      // The newest first, so that none of them starts when the one before it ends.
      if (ifBusy === "supersede")
        for (const { id } of busy.reverse())
          await (lease ? endAsCancelled(context, id, lease, "superseded") : cancel(context, id, "superseded"));
      return await advance(context, { runId, threadId, isNew: true, isNewThread, lease }, caller);
    }
  } finally {
    await lease?.release();
  }
  return rejoin(context, (await findByKey(context, submission)) as RunSummary, caller);
}

/** A hook can take long, and a message must not bring back a thread or a user that was deleted meanwhile. */
async function refuseIfDeleted({ store, host }: RuntimeContext, { header, receivedAt }: Submission): Promise<void> {
  if (host.now() === receivedAt || !(await store.wasErased(subjectsOf(header), receivedAt))) return;
  const message = "The message was not stored, because its thread or its user was deleted while it was being checked.";
  throw new StepwellError("thread_not_found", message, { value: header.threadId });
}

/** Replaces a submission's input with what may be stored of it. Returns a failure if nothing may. */
async function screenOnce(
  context: RuntimeContext,
  submission: Submission,
  recipient: Recipient,
  caller: CallOptions,
): Promise<Failure | undefined> {
  const { definition, given, header, failure } = submission;
  if (!definition.screen || header.input === undefined || header.screened || failure) return failure;
  const { fields, error } = await screen(context, definition.screen, header.input, recipient, caller);
  if (fields && header.key !== undefined && fields.input !== header.input)
    header.inputHash = maskedHashOf(given, fields);
  Object.assign(header, fields);
  submission.failure = error;
  return error;
}

/**
 * Stores a message that could not be checked as a run that is over, without its text. It disturbs no busy run, and it
 * leaves its key free, since sending the message again is the only way to retry.
 */
async function endUnchecked(
  context: RuntimeContext,
  planned: Pick<Recipient, "runId" | "createdAt">,
  header: RunHeader,
  failure: Failure,
  caller: CallOptions,
): Promise<Run> {
  const error = caller.signal?.aborted ? undefined : failure;
  await createRun(
    context,
    planned,
    { ...header, input: transcriptPrompts.withheld, screened: [{ error }], key: undefined, inputHash: undefined },
    { type: "run-ended", status: error ? "failed" : "cancelled", text: "", usage: NO_USAGE, error },
  );
  caller.onStart?.(planned.runId);
  const run = await loadRun(context.store, planned.runId);
  caller.notifications.push(notifyOfStop(context, run));
  return run.toRun();
}

/** Adds an app's existing messages to a thread, as a run that is done. */
export async function seed(
  context: RuntimeContext,
  threadId: string,
  messages: readonly unknown[],
  { tenantId, userId, key }: Pick<StartOptions, "tenantId" | "userId" | "key">,
): Promise<void> {
  checkStartOptions({ threadId, tenantId, userId, key });
  if (!Array.isArray(messages))
    throw new StepwellError("invalid_input", "seed() needs a list of messages.", { value: messages });
  const input = toJson(await importMessages(messages, context.host.id));
  await checkOwner(context.store, { threadId, tenantId, userId });
  const stored = key && hash(JSON.stringify([threadId, key]), 32);
  const isBusy = (await context.store.runs({ threadId, status: UNFINISHED })).length > 0;
  if (stored && (await context.store.runs({ agent: "seed", key: stored })).length > 0) return;
  if (isBusy) throw threadBusy(threadId);
  const done: NewEvent = { type: "run-ended", status: "done", text: "", usage: NO_USAGE };
  await createRun(
    context,
    { runId: context.host.id() },
    { threadId, agent: "seed", kind: "seed", input, tenantId, userId, key: stored },
    done,
  );
}

/** A repeated start gets the first run, and finishes it if its worker has not. */
async function rejoin(
  context: RuntimeContext,
  { id, threadId, status }: RunSummary,
  caller: CallOptions,
): Promise<Run> {
  return isOver(status) || status === "background"
    ? runOf(context, id)
    : advance(context, { runId: id, threadId }, caller);
}

/** Hands a message to the thread's only unfinished run, if that is a run of the same agent. */
async function steer(
  context: RuntimeContext,
  busy: RunSummary[],
  submission: Submission,
  caller: CallOptions,
): Promise<RunSummary | undefined> {
  const { threadId, agent, kind, key } = submission.header;
  const run = busy.at(-1);
  if (run?.agent !== agent || kind !== "agent") return undefined;
  let isDelivered = false;
  const journal = await openJournal(context, run.id, {
    onFold: (event) => {
      isDelivered ||= event.type === "steered" && key !== undefined && event.key === key;
    },
  });
  if (key !== undefined && (await context.store.steeredRun(threadId, key)) === run.id) isDelivered = true;
  if (submission.definition.screen && !isDelivered) {
    const { header } = journal.state;
    const recipient = { ...header, runId: run.id, createdAt: header.at };
    if (!canBeSteered(journal.state) || (await screenOnce(context, submission, recipient, caller))) return undefined;
  }
  const { input, inputHash, untrusted, screened, secrets } = submission.header;
  const event = { type: "steered", input: input as Json, key, inputHash, untrusted, screened, secrets } as const;
  let isTaken = false;
  await journal.transact((state) => {
    isTaken = isDelivered || canBeSteered(state);
    return isTaken && !isDelivered ? [event] : [];
  });
  context.executions.refresh(run.id);
  return isTaken ? run : undefined;
}

/** A run that reports may have nothing to say, and it spends another run's limits, so a message queues behind it. */
const canBeSteered = ({ header, status, cancelRequested, requests, background, isTakenOver }: RunState) =>
  !isOver(status) &&
  !cancelRequested &&
  !background &&
  !header.reportFor &&
  !isTakenOver &&
  ![...requests.values()].some(({ kind }) => kind === "limit");

const threadBusy = (threadId: string) =>
  new StepwellError(
    "thread_busy",
    `The thread "${threadId}" has an unfinished run. Try again when that run has ended.`,
    {
      value: threadId,
    },
  );
