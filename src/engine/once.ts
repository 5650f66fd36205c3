import { setTimeout as delay } from "node:timers/promises";
import { invalidOption, StepwellError, toFailure } from "../journal/errors.ts";
import { type Claim, type Claiming, isWithin, type Outcome, type StoredDecision } from "../journal/events.ts";
import { Journal } from "../journal/journal.ts";
import { canonical, encode, toJson } from "../journal/json.ts";
import type { RunState } from "../journal/state.ts";
import { hash } from "../journal/text.ts";
import { doubtKey, reported, settleDoubt } from "./doubt.ts";
import { isHeld } from "./lease.ts";
import type { Step } from "./step.ts";

/** A business key under which work is done once in the whole store. */
export interface Once extends Pick<Claim, "key" | "print"> {
  /** A later step's value, given the first one's. That is `undefined` if its run has been deleted. */
  repeated(value: unknown): unknown;
}

/** The hashes for the key `value` of the tool or step `owner`. A step whose `terms` differ is in conflict. */
export function onceKey(owner: string[], value: unknown, terms: unknown): Pick<Once, "key" | "print"> {
  if ((typeof value !== "string" || value === "") && !Number.isFinite(value)) {
    const message = `The once key of "${owner.at(-1)}" must be text or a number, not ${JSON.stringify(value)}.`;
    throw invalidOption(message, value);
  }
  const key = hash(JSON.stringify([...owner, String(value)]));
  return { key, print: hash(key + canonical(toJson(terms))) };
}

/** What has become of the step that holds a key. */
type Standing =
  | { is: "done"; value: unknown }
  | { is: "flying" }
  | { is: "undone"; from: Claiming["from"] }
  // `key` names this very attempt, so that an answer about it says nothing of a later one.
  | { is: "doubtful"; from: Claiming["from"]; key: string; ended: boolean }
  | { is: "conflict" };

const FIRST_POLL = 10;
const LAST_POLL = 500;

/** For a step that lost its bid for a key: the outcome that it gets instead, or from whom to take the key over. */
export async function awaitHolder(
  step: Step,
  once: Once,
): Promise<{ outcome: Outcome } | Pick<Claiming, "from"> | undefined> {
  const { scope } = step;
  const { execution } = scope;
  let cleared: string | undefined;
  for (let wait = FIRST_POLL; scope.isOpen; wait = Math.min(wait * 2, LAST_POLL)) {
    const standing = await execution.write(() => standingOf(step, once));
    const current = standing.is === "doubtful" ? scope.place(standing.key).path : undefined;
    for (const { id, path } of execution.journal.state.requests.values()) {
      if (isWithin(path, step.path) && path !== current) execution.record({ type: "withdrawn", path, requestId: id });
    }
    if (standing.is === "done") return { outcome: encode(once.repeated(standing.value)) };
    if (standing.is === "undone") return { from: standing.from };
    if (standing.is === "conflict") {
      const message = "It did not run: its once key has been used before, with other input or by another user.";
      return { outcome: { error: toFailure(new StepwellError("once_conflict", message)) } };
    }
    if (standing.is === "flying") await execution.hold(delay(wait));
    else if (standing.key === cleared) return { from: standing.from };
    else {
      const outcome = await settleDoubt(step, standing.key, standing.ended);
      if (outcome) return { outcome: outcome.error ? outcome : encode(once.repeated(outcome.value)) };
      // The answer took time, so look once more before acting on it.
      cleared = standing.key;
    }
  }
  return undefined;
}

async function standingOf(step: Step, once: Once): Promise<Standing> {
  const { execution } = step.scope;
  const { journal, host } = execution;
  const holder = await journal.store.claim(once.key);
  if (!holder) return { is: "undone", from: undefined };
  if (holder.print !== once.print) return { is: "conflict" };
  const { runId, path } = holder;
  const state = await stateOf(runId, journal);
  const { outcome, intent, attempts = holder.attempts } = state?.entries.get(path) ?? {};
  const from = { runId, path, attempts };
  const doubtful = (ended: boolean): Standing => ({
    is: "doubtful",
    from,
    ended,
    key: doubtKey(step.key, hash(JSON.stringify(from), 8)),
  });
  if (!state) return holder.done ? { is: "done", value: undefined } : doubtful(false);
  if (outcome && !outcome.error?.unsure) {
    const isDone = !outcome.error || outcome.error.code === "result_unencodable";
    return isDone ? { is: "done", value: outcome.value } : { is: "undone", from };
  }
  const doubt = state.entries.get(doubtKey(path, attempts));
  const decision = doubt?.outcome?.value as StoredDecision | undefined;
  if (decision && !outcome)
    return decision.happened ? { is: "done", value: reported(step, decision) } : { is: "undone", from };
  if (!outcome && !doubt) {
    const isDriven =
      state === journal.state
        ? execution.flights.has(path)
        : state.status === "running" && isHeld(await journal.store.lease(state.header.threadId), host);
    if (isDriven) return { is: "flying" };
  }
  return doubtful(outcome ? outcome.error?.code !== "timeout" : !intent?.worker || host.isDead(intent.worker));
}

async function stateOf(runId: string, own: Journal): Promise<RunState | undefined> {
  if (runId === own.state.id) return own.state;
  try {
    return (await Journal.open(runId, { store: own.store, now: Date.now })).state;
  } catch (error) {
    if (error instanceof StepwellError && error.code === "run_not_found") return undefined;
    throw error;
  }
}
