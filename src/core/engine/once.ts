// `once` keys: their hashes, and what a step does when another holds its key.

import { setTimeout as delay } from "node:timers/promises";
import { invalidOption, StepwellError, toFailure } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { canonical, encode, toComparable, tookEffect } from "../../util/json.ts";
import type { Claim, ClaimRequest, Release, StoredDecision } from "../journal/events.ts";
import { isOver, isWithin } from "../journal/events.ts";
import { foldRun } from "../journal/journal.ts";
import { RunState } from "../journal/state.ts";
import type { Store } from "../journal/store.ts";
import { doubtKey, reconcile, reported, settleDoubt } from "./in-doubt.ts";
import { isHeld } from "./lease.ts";
import type { Once, Step, StepResult } from "./step.ts";

/** How many characters a tenant's key has before the same key without a tenant. */
const TENANT_PART = 32;
const [FIRST_POLL, LAST_POLL] = [10, 500];
/** How long a step waits in memory for a run that may undo its key's work, and the least and most time between later tries, in milliseconds. */
const UNDOABLE = { inMemory: 10_000, least: 10_000, most: 900_000 };

/**
 * The hashes for the key `value` of a tool, or of a workflow's `step`, under each of the `names` of that tool or workflow.
 * A step with the same key and other `terms` is in conflict.
 */
export function onceKeys(
  names: readonly string[],
  step: string | undefined,
  value: unknown,
  terms: unknown,
  tenantId: string | undefined,
): Once["keys"] {
  if ((typeof value !== "string" || value === "") && !Number.isFinite(value)) {
    const message = `The once key of "${step ?? names[0]}" must be text or a number, not ${JSON.stringify(value)}.`;
    throw invalidOption(message, value);
  }
  return [...new Set(names)].map((name) => {
    const plain = hash(JSON.stringify([name, ...(step === undefined ? [] : [step]), String(value)]));
    // A key's start is its idempotency key, which must differ between tenants too.
    const key = tenantId === undefined ? plain : hash(JSON.stringify([tenantId, plain]), TENANT_PART) + plain;
    return { key, print: hash(key + canonical(toComparable(terms))) };
  });
}

/** What frees the key of the step at a path. */
export function releaseFor({ keys }: Pick<Once, "keys">, path: string): Release {
  const [key = "", ...aliases] = keys.map(({ key }) => key);
  return { key, path, aliases: aliases.length > 0 ? aliases : undefined };
}

/** Whether the work of a key is known to be done. */
export async function isFulfilled(store: Store, keys: Once["keys"]): Promise<boolean> {
  return (await Promise.all(keys.map(({ key }) => store.claim(key)))).some((claim) => claim?.done);
}

/** What a tenant's key would be without the tenant. */
export const withoutTenant = (key: string): string => key.slice(TENANT_PART);

/** Whether a tenant's keys are free, and another step holds one of them without a tenant. That may have been the same work, from before there were tenants. */
export async function isUsedWithoutTenant(store: Store, keys: Once["keys"]): Promise<boolean> {
  const holdsAny = async (keys: string[]) => (await Promise.all(keys.map((key) => store.claim(key)))).some(Boolean);
  return (await holdsAny(keys.map(({ key }) => withoutTenant(key)))) && !(await holdsAny(keys.map(({ key }) => key)));
}

/** Whether a step still holds a key, and another step has found out that its work was done. */
export async function isConfirmed(store: Store, key: string, runId: string, path: string): Promise<boolean> {
  const holder = await store.claim(key);
  return holder?.done === true && holder.runId === runId && holder.path === path;
}

/** By key, the attempts that hold it and are known to have done nothing, or are safe to repeat. */
export type Holders = Map<string, ClaimRequest["from"]>;

/** The status of the step that holds a `once` key. `onceKey` is the hash with which it was tried. */
type HolderStatus =
  | { type: "done"; value: unknown; isLost?: true }
  | { type: "conflict" }
  | { type: "running" }
  // The work is done, but another run did it and may still undo it.
  | { type: "undoable"; runId: string; isRunning: boolean }
  // `key` names this very attempt, so that an answer about it says nothing of a later attempt.
  | { type: "in-doubt"; from: ClaimRequest["from"]; onceKey: string; key: string; hasEnded: boolean }
  | { type: "not-done"; from: ClaimRequest["from"]; onceKey?: string };

/** A key may have other holders under other names. The first of these that any of them has decides. */
const PRECEDENCE: HolderStatus["type"][] = ["done", "conflict", "undoable", "running", "in-doubt"];

/** For a step whose key another step holds: the outcome that it gets instead, or the attempts to take the key from. */
export async function awaitHolder(step: Step, once: Once): Promise<StepResult | Holders | undefined> {
  const { scope } = step;
  const { execution } = scope;
  const settled = new Set<string>();
  const since = execution.host.now();
  for (let wait = FIRST_POLL; scope.isOpen; wait = Math.min(wait * 2, LAST_POLL)) {
    const all = await execution.useStore(() => Promise.all(once.keys.map((each) => holderStatus(step, each))));
    const open = all.filter((status) => status.type !== "in-doubt" || !settled.has(status.key));
    const [holder] = PRECEDENCE.flatMap((type) => open.filter((status) => status.type === type));
    const current = all.flatMap((status) =>
      status.type === "in-doubt" && holder?.type === "in-doubt" ? scope.place(status.key).path : [],
    );
    for (const { id, path } of execution.journal.state.requests.values()) {
      if (isWithin(path, step.path) && !current.includes(path))
        execution.record({ type: "withdrawn", path, requestId: id });
    }
    if (holder?.type === "done") {
      // The first result has been deleted with its run, but the other system may still know it.
      const found = holder.isLost ? await execution.hold(reconcile(step)) : undefined;
      return encode(once.repeated(found ? found.output : holder.value));
    }
    if (holder?.type === "conflict") {
      const message = "It did not run: its once key has been used before, with other input or by another user.";
      return { error: toFailure(new StepwellError("once_conflict", message)) };
    }
    // Two runs may each hold a key that the other waits for, which a person has to see.
    if (holder?.type === "undoable" && (!holder.isRunning || execution.host.now() - since > UNDOABLE.inMemory))
      return waitFor(step, holder.runId);
    if (holder?.type === "running" || holder?.type === "undoable") await execution.hold(delay(wait));
    else if (holder?.type === "in-doubt") {
      step.onceKey = holder.onceKey;
      const outcome = await settleDoubt(step, holder.key, holder.hasEnded);
      if (outcome) return outcome.error ? outcome : encode(once.repeated(outcome.value));
      // The answer took time, so look once more before acting on it.
      settled.add(holder.key);
    } else {
      const former = all as Extract<HolderStatus, { from: unknown }>[];
      step.onceKey = former.find(({ onceKey }) => onceKey)?.onceKey ?? step.onceKey;
      return new Map(once.keys.map(({ key }, index) => [key, former[index]?.from]));
    }
  }
  return undefined;
}

/** Pauses a step's branch, which then looks again by itself, each time after twice as long. */
function waitFor({ scope: { execution } }: Step, runId: string): StepResult {
  const now = execution.host.now();
  const lasted = now - (execution.journal.state.blocked?.since ?? now);
  const message = `Run ${runId} has done this step under the same once key, and may still undo it. This run goes on when that one has ended.`;
  const error = toFailure(new StepwellError("once_pending", message));
  const wakeAt = now + Math.min(Math.max(lasted, UNDOABLE.least), UNDOABLE.most);
  return { postponed: { type: "blocked", error, wakeAt } };
}

async function holderStatus(step: Step, once: Pick<Claim, "key" | "print">): Promise<HolderStatus> {
  const { execution } = step.scope;
  const { journal, host } = execution;
  const holder = await journal.store.claim(once.key);
  if (!holder) return { type: "not-done", from: undefined };
  if (holder.print !== once.print) return { type: "conflict" };

  const { runId, path } = holder;
  // The run's own state may have pruned the step.
  const isLoaded = runId === journal.state.id && journal.state.steps.has(path);
  const state = isLoaded ? journal.state : await foldRun(journal.store, new RunState(runId));
  const {
    outcome,
    intent,
    isUndoable,
    attempts = holder.attempts,
    claimed: onceKey = once.key,
  } = state.steps.get(path) ?? {};
  const from = { runId, path, attempts };
  const key = doubtKey(step.key, hash(JSON.stringify(from), 8));
  const inDoubt = (hasEnded: boolean): HolderStatus => ({ type: "in-doubt", from, onceKey, hasEnded, key });
  const notDone: HolderStatus = { type: "not-done", from, onceKey };
  const isDeleted = state.length === 0;
  if (isDeleted) return holder.done ? { type: "done", value: undefined, isLost: true } : inDoubt(false);
  const isExecuting = async () => state.status === "running" && isHeld(await journal.store.lease(state.leaseId), host);
  if (isUndoable && outcome && !outcome.error && runId !== journal.state.id) {
    const undo = state.steps.get(`${path}/undo`);
    if (undo?.outcome && tookEffect(undo.outcome.error)) return notDone;
    // An undo that has failed continues when its run is resumed.
    if (!isOver(state.status) || (undo && state.status === "failed"))
      return { type: "undoable", runId, isRunning: await isExecuting() };
  }
  if (outcome && !outcome.error?.unsure)
    return tookEffect(outcome.error) ? { type: "done", value: outcome.value } : notDone;
  const doubt = state.steps.get(doubtKey(path, attempts));
  const decision = doubt?.outcome?.value as StoredDecision | undefined;
  if (decision?.happened) return { type: "done", value: reported(step, decision) };
  // Another step has found out that the work was done.
  if (holder.done) return { type: "done", value: undefined, isLost: true };
  if (decision) return notDone;
  if (!outcome && !doubt) {
    const isRunning = runId === journal.state.id ? execution.running.has(path) : await isExecuting();
    if (isRunning) return { type: "running" };
    // The holder would repeat this work without asking anyone, under the same idempotency key. So this step may too.
    if (intent && intent.effect !== "write" && !step.isWrite) return notDone;
  }
  return inDoubt(outcome ? outcome.error?.code !== "timeout" : !intent?.worker || host.isDead(intent.worker));
}
