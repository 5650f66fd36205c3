import type { Failure } from "../journal/errors.ts";
import type { Outcome, Request, StoredDecision, Worker } from "../journal/events.ts";
import { encode } from "../journal/json.ts";
import type { Attempt, Step } from "./step.ts";

/** What `reconcile` found: `{ output }` if the action happened, `null` if it did not. */
export type Reconciled<Output = unknown> = { output: Output } | null;

/** What to do when it is not known whether a write took effect. */
export interface DoubtOptions {
  reconcile?(attempt: Attempt): Reconciled | PromiseLike<Reconciled>;
  /** Ask a person (the default), or fail the step as `unsure`. */
  onInDoubt?: "ask" | "report";
  /** Tells that person which call it is. */
  about?: Pick<Request, "tool" | "toolCallId" | "input">;
  /** The step's value, given the output that a person reports. */
  reported?(output: unknown): unknown;
}

const STILL_GOING = " Before saying no, make sure that its worker has stopped.";

/** Where the question about one attempt at a step is asked. */
export const doubtKey = (step: string, attempt: number | string): string => `${step}/doubt/${attempt}`;

/** The value of a step that a person says has happened. */
export const reported = ({ options }: Step, { output }: StoredDecision): unknown =>
  options.reported ? options.reported(output) : output;

/** The outcome of a write that threw or timed out. */
export async function afterThrow(step: Step, error: Failure): Promise<Outcome> {
  const found = await reconcile(step);
  if (found) return encode(found.output);
  // After a timeout the work may still be going, so "it has not happened" is only true so far.
  return { error: found === null && error.code !== "timeout" ? error : { ...error, unsure: true } };
}

/** The outcome of a write that has an intent and no result. None means that it is safe to try again. */
export function afterCrash(step: Step, worker: Worker | undefined): Promise<Outcome | undefined> {
  const { scope, key } = step;
  // Found out before reconciling: a worker that died in between could have acted after we looked.
  const ended = !worker || scope.execution.host.isDead(worker);
  return settleDoubt(step, doubtKey(key, scope.entry(key)?.attempts ?? 0), ended);
}

/** Finds out whether an attempt took effect, from `reconcile` or else from a person. No outcome means that it did not. */
export async function settleDoubt(step: Step, key: string, ended: boolean): Promise<Outcome | undefined> {
  const { scope, options } = step;
  const { execution } = scope;
  if (!scope.entry(key)?.outcome) {
    const found = await execution.hold(reconcile(step));
    const { request, outcome } = scope.entry(key) ?? {};
    if (!outcome && (found || (found === null && ended))) {
      if (request) execution.record({ type: "withdrawn", path: request.path, requestId: request.id });
      return found ? encode(found.output) : undefined;
    }
    if (!request && options.onInDoubt === "report") {
      const code = ended ? "in_doubt" : "timeout";
      return { error: { name: "Error", code, message: "It was interrupted.", unsure: true } };
    }
  }
  const question = `${options.about?.tool ?? `Step "${step.path}"`} was interrupted. Did it take effect?${ended ? "" : STILL_GOING}`;
  const decision = await scope.ask(key, { kind: "in_doubt", question, ...options.about });
  return decision.happened ? encode(reported(step, decision)) : undefined;
}

/** Gives `undefined` if there is no telling. */
async function reconcile(step: Step): Promise<Reconciled | undefined> {
  const { reconcile } = step.options;
  // Anything but the two documented answers, such as a forgotten return, must not pass for "it did not happen".
  const found = reconcile && (await step.perform(reconcile).catch(() => undefined));
  return found === null || (typeof found === "object" && "output" in found) ? found : undefined;
}
