import type { Outcome } from "../../util/errors.ts";
import { codeOf, nothingHappened, toFailure } from "../../util/errors.ts";
import { encode, tookEffect } from "../../util/json.ts";
import { without } from "../../util/maps.ts";
import type { ClaimRequest, Claims, NewEvent, Place } from "../journal/events.ts";
import { UNDO } from "../journal/events.ts";
import { never } from "./execution.ts";
import { afterCrash, afterThrow } from "./in-doubt.ts";
import type { Holders } from "./once.ts";
import { awaitHolder, isConfirmed, releaseFor, withoutTenant } from "./once.ts";
import { renameKey, unlessRenamed } from "./renames.ts";
import { backoffAfter } from "./retries.ts";
import type { Once, Postponement, StepOptions, StepResult, StepScope } from "./step.ts";
import { Step } from "./step.ts";

/** A step that is about to run. */
export interface PlannedStep {
  work(step: Step): unknown;
  options: StepOptions;
}

/** Runs a step that has no outcome yet: it commits the intent, does the work, and records the result. */
export async function executeStep(
  scope: StepScope,
  key: string,
  place: Place,
  { work, options }: PlannedStep,
): Promise<StepResult> {
  const { execution } = scope;
  const { kind, meta, once } = options;
  const step = new Step(scope, key, options, place.path);
  const { intent, claimed, attempts } = execution.journal.state.steps.get(place.path) ?? {};
  if (intent) step.onceKey = claimed;
  let result: StepResult | undefined;
  execution.running.set(step.path, step);
  try {
    // Whether it was a write when it started counts as much as whether it is one today.
    if (intent && (intent.effect === "write" || step.isWrite)) result = await afterCrash(step, intent.worker);
    else if (!attempts && mayBeRenamed(step)) result = await unlessRenamed(step);
    const { store, state } = execution.journal;
    if (
      !result &&
      intent &&
      once &&
      claimed &&
      (await execution.useStore(() => isConfirmed(store, claimed, state.id, step.path)))
    )
      result = encode(once.repeated(undefined));
    result ??= await (once ? attemptOnce(step, place, work, once) : attempt(step, place, work));
    if (result?.postponed) return result;
    if (result?.error) result = { error: execution.failure(result.error, place.path) };
    const isDone = tookEffect(result?.error);
    const release = isDone ? options.releases : result?.error?.unsure ? undefined : ownClaim(step);
    const keys = isDone ? once?.keys.map(({ key }) => key) : undefined;
    const fulfils = keys?.length === 1 ? keys[0] : keys;
    if (result) execution.record({ type: "ended", ...place, kind, meta, ...result, release, fulfils });
  } finally {
    execution.running = without(execution.running, step.path);
    step.finish();
  }
  if (!result) return never();
  if (!options.lazy) await execution.commit();
  await execution.deliver();
  return result;
}

const mayBeRenamed = ({ isWrite, options, scope, key }: Step) =>
  isWrite && options.kind !== UNDO && (scope.execution.skipped.first !== undefined || scope.lookUp(renameKey(key)));

const ownClaim = ({ options: { once }, path }: Step) => once && releaseFor(once, path);

/** What an attempt returns if another step holds its `once` key. */
const CLAIMED: Outcome = { value: "claimed" };

/** The attempts of a step that has to hold a `once` key first. */
async function attemptOnce(
  step: Step,
  place: Place,
  work: PlannedStep["work"],
  once: Once,
): Promise<StepResult | undefined> {
  for (let holders: Holders = new Map(); ; ) {
    const attempts = (step.scope.lookUp(step.key)?.attempts ?? 0) + 1;
    const requests = once.keys.map((each) => ({ ...each, attempts, from: holders.get(each.key) }));
    // Work that was begun before its run had a tenant keeps its key, by which the other system knows it.
    const { onceKey } = step;
    const twin = holders.size === 0 && onceKey && requests.find(({ key }) => withoutTenant(key) === onceKey);
    if (twin) requests.push({ ...twin, key: onceKey });
    const claim = (requests.find(({ key }) => key === step.onceKey) ?? requests[0]) as ClaimRequest;
    const aliasClaims = requests.length > 1 ? requests.filter((each) => each !== claim) : undefined;
    step.onceKey = claim.key;
    const result = await attempt(step, place, work, { claim, aliasClaims });
    if (result !== CLAIMED) return result;
    const next = await awaitHolder(step, once);
    if (!(next instanceof Map)) return next;
    holders = next;
  }
}

/** Returns nothing if the step was cancelled. */
async function attempt(
  step: Step,
  place: Place,
  work: PlannedStep["work"],
  claims?: Claims,
): Promise<StepResult | undefined> {
  const { scope, options } = step;
  const { execution, semaphore } = scope;
  const { kind, meta, effect, input, deadline } = options;
  let postponed: Postponement | undefined;
  execution.retain();
  if (semaphore) await semaphore.acquire();
  try {
    if (!scope.isOpen) return undefined;
    if (deadline !== undefined && deadline <= execution.host.now()) return { postponed: { type: "deadline" } };
    const intent: NewEvent = { type: "started", ...place, kind, meta, effect, input, ...claims };
    if (!claims) {
      execution.record(intent);
      await execution.commit();
    } else if (!(await execution.useStore(() => execution.journal.transact(() => [intent], step.isWrite))))
      return CLAIMED;
    if (scope.isOpen) return encode(await step.perform(work));
  } catch (error) {
    postponed = step.postponementFor(error) ?? retryOf(step, error);
    if (!postponed) {
      if (nothingHappened(error) || codeOf(error) === "result_unencodable") return { error: toFailure(error) };
      if (execution.stopped || (!scope.isOpen && !step.isWrite)) return undefined;
      return step.isWrite ? await afterThrow(step, toFailure(error)) : { error: toFailure(error) };
    }
  } finally {
    semaphore?.release();
    execution.release();
  }
  // The intent is stored, and the work has had no effect or is safe to repeat.
  const failure = postponed?.type === "retry" ? postponed.failure : undefined;
  execution.record({ type: "abandoned", ...place, kind, meta, release: ownClaim(step), failure });
  return postponed && { postponed };
}

function retryOf(step: Step, thrown: unknown): Postponement | undefined {
  if (!step.options.retries) return undefined;
  const failure = step.scope.execution.failure(toFailure(thrown), step.path);
  const wait = backoffAfter(step, failure);
  return wait === undefined ? undefined : { type: "retry", wait, failure };
}
