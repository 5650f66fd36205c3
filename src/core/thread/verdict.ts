// The words for a decision, which cards and the audit trail share.

import type { Request, StoredDecision } from "../journal/events.ts";

/** For a yes and for a no. */
const VERDICTS: Record<Request["kind"], [string, string]> = {
  approval: ["Approved", "Denied"],
  in_doubt: ["Marked as done", "Marked as not done"],
  limit: ["Raised", "Cancelled"],
  blocked: ["Retried", "Cancelled"],
  escalation: ["Taken over", "Left to the agent"],
  question: ["Answered", "Declined"],
  client_tool: ["Answered", "Declined"],
};

/** What has been decided, such as "Approved" or "Taken over". */
export function describeVerdict(kind: Request["kind"], { approve, happened, limits }: StoredDecision): string {
  // No decision raises a budget.
  if (kind === "limit" && approve && !limits) return "Tried again";
  const [yes, no] = VERDICTS[kind];
  return (approve ?? happened ?? true) ? yes : no;
}
