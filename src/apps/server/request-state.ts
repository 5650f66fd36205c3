// Where a request stands, and what has come of it. Studio, cards in chat apps and links all say it in these words.

import { redescribed } from "../../core/call/approval.ts";
import { auditEntry, type CallOutcome } from "../../core/journal/audit.ts";
import type { EventOf, JournalEvent, Request, StoredDecision } from "../../core/journal/events.ts";
import { inboxChange } from "../../core/journal/indexes.ts";
import type { Store } from "../../core/journal/store.ts";
import { amountOf } from "../../core/limits/limits.ts";
import { outcomeAfter } from "../../core/thread/call-outcome.ts";
import { isFileData } from "../../core/thread/files.ts";
import { describeVerdict } from "../../core/thread/verdict.ts";
import { asText, canonical } from "../../util/json.ts";
import { clip } from "../../util/text.ts";

/** A request as its run's journal leaves it. */
export interface RequestState {
  /** Once it is approved, with the arguments that were approved. */
  request: Request;
  /** A `"settled"` one was a call in doubt. A `"closed"` one has had no decision. */
  status: "open" | "approved" | "denied" | "answered" | "settled" | "expired" | "closed";
  /** The same in whole sentences, with who has decided and what has become of the call. */
  summary: string;
  decision?: StoredDecision;
  outcome?: CallOutcome;
  /** Whether the call has needed a further approval, whose request has its outcome. */
  isAskedAgain?: boolean;
  /** Whether nothing of this is still to change. */
  isFinal: boolean;
}

const OUTCOMES: Record<CallOutcome, string> = {
  pending: "The call has not finished yet.",
  succeeded: "The call succeeded.",
  failed: "The call failed.",
  "in-doubt": "The call was interrupted, and may have taken effect.",
  "not-run": "The call was not made.",
  repeat: "The same call had already been made, so it was not repeated.",
};

/** All of a run's events. There are none if it has been deleted. */
export const eventsOfRun = (store: Store, runId: string): Promise<JournalEvent[]> =>
  store.read(runId, 0, undefined, isFileData);

/** The state of a request, if its run's events have it. Without `withNames` it does not say who has decided. */
export function stateOf(events: readonly JournalEvent[], id: string, withNames = true): RequestState | undefined {
  const { request: asked, closedBy } = historyOf(events, id);
  if (!asked) return undefined;
  const request = withNames ? asked : { ...asked, approvedBy: undefined };
  if (!closedBy) {
    const isOpen = (request.expiresAt ?? Infinity) > Date.now();
    return {
      request,
      status: isOpen ? "open" : "expired",
      summary: isOpen ? progressOf(request) : "It has expired.",
      isFinal: false,
    };
  }
  if (!isDecided(closedBy)) return { request, status: "closed", summary: whyClosed(closedBy), isFinal: true };

  const { approve, input, happened, output, answer, limits, reason, by, approvedBy, expired } = closedBy.decision;
  const decision = {
    approve,
    input,
    happened,
    output,
    answer,
    limits,
    reason,
    expired,
    ...(withNames && { by, approvedBy }),
  };
  const isEdited = input !== undefined && canonical(input) !== canonical(request.input);
  // What runs then may have other arguments, so its outcome belongs to the later request.
  const isAskedAgain = events.some((event) => event.type === "asked" && event.path === `${request.path}/again`);
  const entry = !isAskedAgain && auditEntry(events[0] as EventOf<"run-created">, asked, closedBy, 0);
  const outcome = entry ? outcomeAfter(events, entry) : undefined;
  const after = isAskedAgain
    ? "The call needed another approval, which is a separate request."
    : outcome && OUTCOMES[outcome];
  return {
    request: {
      ...request,
      // The description is that of the arguments before the edit.
      ...(isEdited && { input, ...redescribed(request, undefined) }),
      ...(approvedBy && { approvals: approvedBy.length, approvedBy: decision.approvedBy }),
    },
    status: statusAfter(decision),
    summary: [describe(request, decision, isEdited), after].filter(Boolean).join(" "),
    decision,
    outcome,
    isAskedAgain,
    isFinal: outcome !== "pending",
  };
}

function historyOf(events: readonly JournalEvent[], id: string): { request?: Request; closedBy?: JournalEvent } {
  let history: ReturnType<typeof historyOf> = {};
  for (const event of events) {
    const { close, open } = inboxChange(event);
    // A run's end closes all, and a decision after that is still the one to show.
    if (history.request && (close === "all" ? !history.closedBy : close.includes(id) && !isDecided(history.closedBy)))
      history.closedBy = event;
    const request = open.find((each) => each.id === id);
    if (request) history = { request };
  }
  return history;
}

const isDecided = (event: JournalEvent | undefined) => event?.type === "decided" || event?.type === "settled";

function progressOf({ approvers, approvals = 0, approvedBy = [], role, revision }: Request): string {
  if (approvers === undefined) return "Waiting for a decision.";
  const needed = `${approvals} of ${approvers} approval${approvers === 1 ? "" : "s"}`;
  const who = approvedBy.length > 0 ? `: ${approvedBy.join(", ")}` : "";
  const edit = revision ? `The arguments were edited${approvedBy[0] ? ` by ${approvedBy[0]}` : ""}. ` : "";
  return `${edit}${needed}${who}.${role === undefined ? "" : ` Approvers need the role "${role}".`}`;
}

function whyClosed(event: JournalEvent): string {
  if (event.type === "run-ended")
    return `Closed without a decision, because the run ${event.status === "cancelled" ? "was cancelled" : "has ended"}.`;
  return event.type === "run-started"
    ? "Closed without a decision, because the run was resumed."
    : "Withdrawn without a decision.";
}

function statusAfter({ approve, happened, answer, expired }: StoredDecision): RequestState["status"] {
  if (expired) return "expired";
  if (happened !== undefined) return "settled";
  return approve === false ? "denied" : answer === undefined ? "approved" : "answered";
}

function describe(request: Request, decision: StoredDecision, isEdited: boolean): string {
  const { limits, output, approvedBy, by, expired, reason } = decision;
  const what = describeVerdict(request.kind, decision);
  if (expired) return `It has expired, and was ${what.toLowerCase()}.`;
  const who = approvedBy?.join(" and ") ?? by;
  const totals = Object.entries(limits ?? {}).map(([name, max]) => amountOf(name, max));
  const details = [
    who && ` by ${who}`,
    totals.length > 0 && ` to ${totals.join(" and ")}`,
    isEdited && ", with edited arguments",
    output !== undefined && `, with the result ${clip(asText(output), 500)}`,
    reason && ` (${clip(reason, 500)})`,
  ];
  return `${what}${details.filter(Boolean).join("")}.`;
}
