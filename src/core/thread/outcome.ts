// Whether work has succeeded. Patterns, child runs, tools, batches, exit statuses and scorers all ask here.

import type { RunStatus } from "../journal/events.ts";

/** How a run ended. An `"incomplete"` run has a result and a `stopReason`, and a `"failed"` run has neither. */
export type RunOutcome = "succeeded" | "incomplete" | "failed";

/** The reasons that leave nothing undone. `"condition"` is the user's own `stopWhen`, and a report that is `"already-reported"` had nothing left to say. */
const COMPLETE = [undefined, "condition", "already-reported"];

/** Whether a result's `stopReason` says that work was left undone. */
export const isIncomplete = ({ stopReason }: { stopReason?: string }): boolean => !COMPLETE.includes(stopReason);

/** Whether work has stopped before it had an output, so that there is none to check against a schema. */
export const lacksOutput = (result: { stopReason?: string; output?: unknown }): boolean =>
  result.output === undefined && isIncomplete(result);

/** The outcome of a run, once it is over. */
export function outcomeOf(status: RunStatus, stopReason: string | undefined): RunOutcome | undefined {
  if (status === "done") return isIncomplete({ stopReason }) ? "incomplete" : "succeeded";
  return status === "failed" || status === "cancelled" ? "failed" : undefined;
}

/** The reasons that an agent's calls give it. Of several, it gets the first. */
export const CALL_REASONS: readonly (string | undefined)[] = ["denied", "member-failed", "tool-failed"];

const EXPLANATIONS = new Map([
  ["length", "its answer was cut off at the model's output limit"],
  ["last-turn", "a limit left it no more turns"],
  ["no-answer", "nobody gave an answer"],
  ["denied", "an action was denied"],
  ["tool-failed", "a tool call failed"],
  ["member-failed", "an agent that it ran did not finish"],
  ["invalid-result", "a result did not pass its check"],
  ["rounds", "it used up its rounds before it had a result that passed"],
  ["attempts", "no attempt passed its check"],
  ["critic-failed", "its result could not be checked"],
  ["items-failed", "some items failed"],
  ["tie", "the vote was a tie"],
  ["withdrawn", "its calls were withdrawn"],
  ["unreported", "the results of its background calls were not reported"],
  ["taken-over", "an operator has the conversation"],
]);

/** A sentence that says why work is incomplete, for a person or a model. It quotes nothing of the work. */
export function describeIncomplete(subject: string, stopReason = ""): string {
  const why = EXPLANATIONS.get(stopReason);
  return `${subject} is incomplete${why ? `: ${why}` : ""} (${stopReason}).`;
}

/** The result of a run that no model answers, because an operator has its thread. */
export const TAKEN_OVER = { text: "", output: undefined, stopReason: "taken-over" };
