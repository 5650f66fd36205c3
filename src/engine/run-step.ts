import { nothingHappened, toFailure } from "../journal/errors.ts";
import type { Claiming, Draft, Outcome, Place } from "../journal/events.ts";
import { encode } from "../journal/json.ts";
import { without } from "../journal/turnover.ts";
import { afterCrash, afterThrow } from "./doubt.ts";
import { never } from "./execution.ts";
import { awaitHolder, type Once } from "./once.ts";
import type { Scope } from "./scope.ts";
import { type Attempt, Overdue, Postponed, Step, type StepOptions } from "./step.ts";

type Work = (attempt: Attempt) => unknown;

/** Runs a step that has no outcome yet: intent, work, result. */
export async function runStep(
  scope: Scope,
  key: string,
  place: Place,
  work: Work,
  options: StepOptions,
): Promise<Outcome> {
  const { execution } = scope;
  const step = new Step(scope, key, options);
  const intent = scope.entry(key)?.intent;
  let outcome: Outcome | undefined;
  execution.flights.set(step.path, step);
  try {
    // Whether it was a write when it started counts as much as whether it is one today.
    if (intent && (intent.effect === "write" || step.isWrite)) outcome = await afterCrash(step, intent.worker);
    outcome ??= await (options.once ? claimAndAttempt(step, place, work, options.once) : attempt(step, place, work));
    if (outcome?.error) outcome = { error: execution.failure(outcome.error, place.path) };
    const isDone = !outcome?.error || outcome.error.code === "result_unencodable";
    const release = isDone ? options.releases : outcome?.error?.unsure ? undefined : releaseOf(step);
    const { kind, meta } = options;
    const fulfils = isDone ? options.once?.key : undefined;
    if (outcome) execution.record({ type: "ended", ...place, kind, meta, ...outcome, release, fulfils });
  } catch (error) {
    if (error instanceof Postponed) scope.release(key);
    throw error;
  } finally {
    execution.flights = without(execution.flights, step.path);
    step.land();
  }
  if (!outcome) return never();
  if (!options.lazy) await execution.commit();
  await execution.inTurn();
  return outcome;
}

const releaseOf = ({ options: { once }, path }: Step) => once && { key: once.key, path };

/** The attempts of a step that has to hold a `once` key first. */
async function claimAndAttempt(step: Step, place: Place, work: Work, once: Once): Promise<Outcome | undefined> {
  let from: Claiming["from"];
  for (;;) {
    const attempts = (step.scope.entry(step.key)?.attempts ?? 0) + 1;
    const result = await attempt(step, place, work, { key: once.key, print: once.print, attempts, from });
    if (result !== CLAIMED) return result;
    const next = await awaitHolder(step, once);
    if (!next || "outcome" in next) return next?.outcome;
    from = next.from;
  }
}

/** What an attempt gives whose key another step holds. */
const CLAIMED: Outcome = { value: "claimed" };

/** Gives no outcome if the step was called off. */
async function attempt(step: Step, place: Place, work: Work, claim?: Claiming): Promise<Outcome | undefined> {
  const { scope, options } = step;
  const { execution, slots } = scope;
  const { kind, meta, effect, input } = options;
  const abandon = () => execution.record({ type: "abandoned", ...place, kind, meta, release: releaseOf(step) });
  const leave = execution.enter();
  if (slots) await slots.take();
  if (scope.isOpen && options.deadline !== undefined && options.deadline <= execution.host.now()) {
    slots?.give();
    leave();
    throw new Overdue();
  }
  try {
    if (!scope.isOpen) return undefined;
    const intent: Draft = { type: "started", ...place, kind, meta, effect, input, claim };
    if (!claim) {
      execution.record(intent);
      await execution.commit();
    } else if (!(await execution.write(() => execution.journal.transact(() => [intent], step.isWrite)))) return CLAIMED;
    if (scope.isOpen) return encode(await step.perform(work));
    abandon();
    return undefined;
  } catch (error) {
    if (error instanceof Postponed && (!step.isWrite || nothingHappened(error))) {
      abandon();
      throw error;
    }
    if (nothingHappened(error) || Object(error).code === "result_unencodable") return { error: toFailure(error) };
    if (execution.stopped || (!scope.isOpen && !step.isWrite)) return undefined;
    return step.isWrite ? await afterThrow(step, toFailure(error)) : { error: toFailure(error) };
  } finally {
    slots?.give();
    leave();
  }
}
