// Sends signals, and delivers them to the waits for them.

import { setTimeout as delay } from "node:timers/promises";
import { type Duration, toMillis } from "../../util/duration.ts";
import { codeOf, invalidOption, StepwellError } from "../../util/errors.ts";
import { toJson } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { checkSignalName, MAX_NAME } from "../call/signal.ts";
import { subjectKey } from "../journal/indexes.ts";
import { type SignalMatch, signalHash } from "../journal/signals.ts";
import type { OfTenant } from "../journal/tenants.ts";
import { checkTenantId } from "../journal/tenants.ts";
import { openJournal, type RuntimeContext } from "./context.ts";
import { expectWorker } from "./hand-over.ts";

/** How to send a signal. */
export interface SignalOptions {
  /** Only a run of this tenant receives the signal. Without a `tenantId`, only a run that has no tenant does. */
  tenantId?: string;
  /**
   * An idempotency key, such as a webhook's delivery id. A second signal with the same name and key is a repeat, and is
   * dropped.
   */
  key?: string;
  /** How long the signal is buffered if no run waits for it. Default 7 days. */
  keepFor?: Duration;
  /**
   * Deleting this user or this thread also deletes the signal, if it is still buffered. Neither field affects which run
   * receives it.
   */
  userId?: string;
  threadId?: string;
}

/** The result of sending a signal. */
export interface SignalResult {
  /** Whether a run received the signal, it was buffered for a later wait, or its key was seen before. */
  status: "delivered" | "kept" | "repeat";
  /** The run that received the signal or, for a repeat, the original signal. */
  runId?: string;
}

/** The most bytes in a payload's JSON, and the most signals that are kept under one name. */
const [MAX_PAYLOAD, MAX_BUFFERED] = [256 * 1024, 1000];
/** How many signals a sweep checks at a time. */
const PAGE = 100;
/** How long after a delivery has failed it is tried again, and how often a scheduler's worker sweeps, in milliseconds. */
const [RETRY, INTERVAL] = [30_000, 1000];

/** Stores a signal, and gives it to the oldest wait for it. */
export async function sendSignal(
  context: RuntimeContext,
  name: string,
  payload: unknown,
  options: SignalOptions,
): Promise<SignalResult> {
  const { store, host } = context;
  checkSignalName(name);
  checkOptions(options, ["tenantId", "key", "keepFor", "userId", "threadId"], "signal()");
  const { tenantId, key, keepFor = "7d", userId, threadId } = options;
  checkTenantId(tenantId);
  if (key !== undefined && (typeof key !== "string" || key === "" || key.length > MAX_NAME))
    throw invalidOption(`A signal's key must be a string of 1 to ${MAX_NAME} characters.`);
  if ([userId, threadId].some((id) => id !== undefined && (typeof id !== "string" || id === "")))
    throw invalidOption("A signal's userId and threadId must be strings.");
  const body = JSON.stringify(toJson(payload) ?? null);
  if (Buffer.byteLength(body) > MAX_PAYLOAD) {
    const message = `A signal's payload must be at most ${MAX_PAYLOAD / 1024} KiB of JSON. Send an id, and load the rest in a step.`;
    throw new StepwellError("signal_too_large", message, { value: name });
  }
  const sentAt = host.now();
  const signal = {
    id: host.id(),
    name: signalHash(name, tenantId),
    key: key && signalHash(key),
    body,
    owner: userId && subjectKey({ tenantId, userId }),
    thread: threadId && subjectKey({ threadId }),
    sentAt,
    expiresAt: Math.min(Math.ceil(sentAt + toMillis(keepFor, "A signal's keepFor")), Number.MAX_SAFE_INTEGER),
  };
  const id = await store.signals.put(signal, MAX_BUFFERED);
  if (id === undefined) {
    const message = `${MAX_BUFFERED} signals named "${name}" are already buffered, and no run has received them. Send this one again later.`;
    throw new StepwellError("too_many_signals", message, { value: name });
  }
  // A repeat delivers too, because the first sender may have died before it could.
  await deliver(context, signal.name);
  const runId = await store.signals.consumer(id);
  if (runId === undefined) await store.signals.setCheck(id, undefined);
  const status = id !== signal.id ? "repeat" : runId === undefined ? "kept" : "delivered";
  return { status, ...(runId !== undefined && { runId }) };
}

/** Gives the buffered signals of a name to the open waits for it, and resolves to the ids of the runs that this has woken. */
export const deliverSignals = (context: RuntimeContext, name: string, { tenantId }: OfTenant): Promise<string[]> =>
  deliver(context, signalHash(name, tenantId));

async function deliver(context: RuntimeContext, name: string): Promise<string[]> {
  const woken = new Set<string>();
  for (let missed: SignalMatch | undefined; ; ) {
    const match = await context.store.signals.match(name);
    if (!match) return [...woken];
    // Whatever makes a match fail also takes it out of the store.
    if (match.waitId === missed?.waitId && match.signalId === missed.signalId) {
      const message = `The store lists a wait that run ${match.runId} does not have. Cancel that run.`;
      throw new StepwellError("store_corrupt", message, { value: match.runId });
    }
    if (await consume(context, match).catch(ignoreDeleted)) woken.add(match.runId);
    else missed = match;
  }
}

const ignoreDeleted = (error: unknown) => (codeOf(error) === "run_not_found" ? false : Promise.reject(error));

/** False if another has come first, to the signal or to the wait. */
async function consume(context: RuntimeContext, { signalId, body, runId, waitId }: SignalMatch): Promise<boolean> {
  const journal = await openJournal(context, runId);
  const ending = { requestId: waitId, decision: { answer: JSON.parse(body) }, consumes: signalId };
  let isOpen = false;
  const isConsumed = await journal.transact(({ requests, cancelRequested }) => {
    const wait = requests.get(waitId);
    isOpen = wait !== undefined && !cancelRequested;
    if (!wait) return [];
    const { path } = wait;
    // This wait was opened just as its run was being cancelled.
    if (cancelRequested) return [{ type: "withdrawn", path, requestId: waitId }];
    return [{ type: "decided", path, isSignal: true, ...ending }];
  });
  if (!isOpen || !isConsumed) return false;
  context.executions.refresh(runId);
  expectWorker(context, runId);
  return true;
}

/** Delivers the signals whose senders have died before they could, and drops those that have expired. */
export async function sweepSignals(context: RuntimeContext, onError: (error: unknown) => void): Promise<void> {
  const { store, host } = context;
  for (let count = PAGE; count === PAGE && !context.closing; ) {
    const unchecked = await store.signals.unchecked(host.now(), PAGE);
    count = unchecked.length;
    for (const { id, name } of unchecked) {
      let retryAt: number | undefined;
      await deliver(context, name).catch((error) => {
        onError(error);
        retryAt = host.now() + RETRY;
      });
      await store.signals.setCheck(id, retryAt);
    }
  }
  await store.signals.dropExpired(host.now());
}

/** Sweeps again and again until `stopped` aborts, for a worker that gets its runs from a scheduler. */
export async function keepSweepingSignals(context: RuntimeContext, stopped: AbortSignal): Promise<void> {
  do await sweepSignals(context, context.onError).catch(context.onError);
  while (await delay(INTERVAL, true, { signal: stopped }).catch(() => false));
}
