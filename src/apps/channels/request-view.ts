// A request as a card and a link's page show it: what is asked, and what has come of it.

import { redescribed } from "../../core/call/approval.ts";
import { auditEntry, type CallOutcome } from "../../core/journal/audit.ts";
import type { EventOf, JournalEvent, Request, StoredDecision } from "../../core/journal/events.ts";
import { inboxChange } from "../../core/journal/indexes.ts";
import type { Store } from "../../core/journal/store.ts";
import { isBudgetRequest } from "../../core/limits/budget-request.ts";
import { outcomeAfter } from "../../core/thread/call-outcome.ts";
import { isFileData } from "../../core/thread/files.ts";
import type { Decision } from "../../index.ts";
import { canonical, type Json } from "../../util/json.ts";
import { clip } from "../../util/text.ts";

/** A request in words. Any of its texts may come from a user or a model. */
export interface RequestView {
  id: string;
  revision: number;
  title: string;
  question: string;
  facts: [label: string, value: string][];
  /** The arguments as JSON. Once it is approved, those that were approved. */
  input?: string;
  /** Where it stands, in whole sentences. */
  status: string;
  /** The labels of the decisions that can be made. There are none once it is closed. */
  choices: { approve?: string; deny?: string };
}

interface Wording {
  title: string;
  /** The label of a button, and the words for that decision once it is made. */
  approve: [string, string];
  deny: [string, string];
}

/** The other kinds are put to the run's user. */
const KINDS: Partial<Record<Request["kind"], Wording>> = {
  approval: { title: "Approval needed", approve: ["Approve", "Approved"], deny: ["Deny", "Denied"] },
  in_doubt: {
    title: "A call is in doubt",
    approve: ["It happened", "Marked as done"],
    deny: ["It did not happen", "Marked as not done"],
  },
  limit: {
    title: "A run has reached a limit",
    approve: ["Double the limit", "Raised"],
    deny: ["Cancel the run", "Cancelled"],
  },
  blocked: { title: "A run is blocked", approve: ["Try again", "Retried"], deny: ["Cancel the run", "Cancelled"] },
  escalation: {
    title: "An operator is needed",
    approve: ["Take over", "Taken over"],
    deny: ["Leave it to the agent", "Left to the agent"],
  },
};

/** Only code can raise a budget. */
const BUDGET: Wording = {
  title: "A run has reached a budget",
  approve: ["Try again", "Tried again"],
  deny: ["Cancel the run", "Cancelled"],
};

const OUTCOMES: Record<CallOutcome, string> = {
  pending: "The call has not finished yet.",
  succeeded: "The call succeeded.",
  failed: "The call failed.",
  "in-doubt": "The call was interrupted, and may have taken effect.",
  "not-run": "The call was not made.",
  repeat: "The same had been done before, so it was not done again.",
};

/** Whether a request is decided with one of two buttons. */
export const isForApprovers = ({ kind }: Pick<Request, "kind">): boolean => kind in KINDS;

/** The decision that a button stands for. */
export const decisionOf = ({ kind }: Request, isApproval: boolean, revision: number): Decision =>
  kind === "in_doubt" ? { happened: isApproval } : { approve: isApproval, revision };

/** All of a run's events. There are none if it has been deleted. */
export const eventsOfRun = (store: Store, runId: string): Promise<JournalEvent[]> =>
  store.read(runId, 0, undefined, isFileData);

/** A request as its run's events leave it, unless they do not have it or it is not for approvers. */
export function viewOf(events: readonly JournalEvent[], requestId: string): RequestView | undefined {
  const { request, closedBy } = historyOf(events, requestId);
  const wording = request && (isBudgetRequest(request) ? BUDGET : KINDS[request.kind]);
  if (!request || !wording) return undefined;
  const { agent, userId, threadId } = events[0] as EventOf<"run-created">;
  const { kind, tool, runId, expiresAt, revision = 0 } = request;
  const decision = closedBy && "decision" in closedBy ? closedBy.decision : undefined;
  const input = decision?.input ?? request.input;
  // The description is that of the arguments before the edit.
  const isEdited = canonical(input) !== canonical(request.input);
  const isOpen = !closedBy && (expiresAt ?? Infinity) > Date.now();
  const facts = {
    ...(kind === "escalation" ? { Thread: threadId } : { Agent: agent, Tool: tool, Run: runId }),
    User: userId,
    Expires: isOpen && expiresAt ? new Date(expiresAt).toUTCString() : undefined,
  };
  const status = closedBy
    ? [endOf(closedBy, wording, isEdited), outcomeOf(events, request, closedBy)]
    : [isOpen ? progressOf(request) : "It has expired."];
  return {
    id: requestId,
    revision,
    title: readable((!isEdited && request.description) || (closedBy && tool ? `A call of ${tool}` : wording.title)),
    question: readable(redescribed(request, undefined).question),
    facts: Object.entries(facts).flatMap(([label, value]) => (value ? [[label, readable(clip(value, 200))]] : [])),
    input: input === undefined ? undefined : exactly(input),
    status: readable(clip(status.filter(Boolean).join(" "), 2000)),
    choices: isOpen ? { approve: wording.approve[0], deny: wording.deny[0] } : {},
  };
}

/** A view whose arguments and question have at most `max` characters each. If one had to be cut, it cannot be approved. */
export function within(view: RequestView, max: number): RequestView {
  const { input, question, choices } = view;
  if (Math.max(input?.length ?? 0, question.length) <= max) return view;
  const warning = choices.approve ? " It is too long to show here, so approve it where you can read all of it." : "";
  return {
    ...view,
    input: input && clip(input, max),
    question: clip(question, max),
    status: view.status + warning,
    choices: { deny: choices.deny },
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

function progressOf({ approvers, approvedBy = [], role, revision }: Request): string {
  if (approvers === undefined) return "Waiting for a decision.";
  const needed = `${approvedBy.length} of ${approvers} approval${approvers === 1 ? "" : "s"}`;
  const who = approvedBy.length > 0 ? `: ${approvedBy.join(", ")}` : "";
  const edit = revision ? `The arguments were edited by ${approvedBy[0]}. ` : "";
  return `${edit}${needed}${who}.${role === undefined ? "" : ` Approvers need the role "${role}".`}`;
}

function endOf(event: JournalEvent, wording: Wording, isEdited: boolean): string {
  if (event.type === "run-ended")
    return `Closed without a decision, because the run ${event.status === "cancelled" ? "was cancelled" : "has ended"}.`;
  if (event.type === "run-started") return "Closed without a decision, because the run was resumed.";
  if (!("decision" in event)) return "Withdrawn without a decision.";
  const { approvedBy, by, expired, reason } = event.decision;
  const [, what] = isYes(event.decision) ? wording.approve : wording.deny;
  if (expired) return `It has expired, and was ${what.toLowerCase()}.`;
  const who = approvedBy?.join(" and ") ?? by;
  return `${what}${who ? ` by ${who}` : ""}${isEdited ? ", with edited arguments" : ""}${reason ? ` (${clip(reason, 500)})` : ""}.`;
}

const isYes = ({ approve, happened, limits }: StoredDecision) => approve ?? happened ?? limits !== undefined;

function outcomeOf(events: readonly JournalEvent[], request: Request, closedBy: JournalEvent): string | undefined {
  if (closedBy.type !== "decided" && closedBy.type !== "settled") return undefined;
  // What runs then may have other arguments, so its outcome belongs to the later request.
  if (events.some((event) => event.type === "asked" && event.path === `${request.path}/again`))
    return "The call needed a further approval, which is a request of its own.";
  const entry = auditEntry(events[0] as EventOf<"run-created">, request, closedBy, 0);
  const outcome = entry && outcomeAfter(events, entry);
  return outcome && OUTCOMES[outcome];
}

/** Characters that cannot be seen, or that change the order of the text around them. */
const INVISIBLE = /(?![\n ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;

const escaped = (text: string) =>
  text.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** JSON in which every character can be seen. */
const exactly = (value: Json): string => JSON.stringify(value, null, 2).replace(INVISIBLE, escaped);

/** Prose keeps its joiners, which some scripts need, and loses what could reorder it. */
const readable = (text: string): string => text.replace(/(?!\n)[\p{Cc}\p{Bidi_Control}]/gu, " ").toWellFormed();
