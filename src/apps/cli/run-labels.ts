// Words for the runs that no user's message has started.

import type { RunHeader } from "../../core/journal/events.ts";
import { inputText } from "../../core/thread/view.ts";

const ACTIONS = {
  escalate: "The agent asks for an operator",
  "take-over": "Taken over",
  post: "An operator's message",
  "hand-back": "Handed back to the agent",
};

/** What a run is, unless it is the answer to its input. */
export function labelOf({ operator, rewind, reportFor, schedule, input }: RunHeader): string | undefined {
  if (operator) {
    const { action, by } = operator;
    return `${ACTIONS[action]}${by ? ` ${action === "post" ? "from" : "by"} ${by}` : ""}`;
  }
  if (rewind) return `Rewound to before run ${rewind.runId}`;
  if (reportFor) return `Report for run ${reportFor}`;
  // The first line is a heading for the model.
  return schedule?.setBy ? `Reminder: ${inputText(input).replace(/^.*\n/, "")}` : undefined;
}
