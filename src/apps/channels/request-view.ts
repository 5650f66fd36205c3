// A request as a card and a link's page show it: what is asked, and what has come of it.

import { redescribed } from "../../core/call/approval.ts";
import type { EventOf, JournalEvent, Request } from "../../core/journal/events.ts";
import { isBudgetRequest } from "../../core/limits/budget-request.ts";
import type { Decision } from "../../index.ts";
import type { Json } from "../../util/json.ts";
import { clip } from "../../util/text.ts";
import { stateOf } from "../server/request-state.ts";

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

/** A heading, and the labels of the two buttons. */
type Wording = [title: string, approve: string, deny: string];

/** The other kinds are put to the run's user. */
const KINDS: Partial<Record<Request["kind"], Wording>> = {
  approval: ["Approval needed", "Approve", "Deny"],
  in_doubt: ["A call is in doubt", "It happened", "It did not happen"],
  limit: ["A run has reached a limit", "Double the limit", "Cancel the run"],
  blocked: ["A run is blocked", "Try again", "Cancel the run"],
  escalation: ["An operator is needed", "Take over", "Leave it to the agent"],
};

/** Only code can raise a budget. */
const BUDGET: Wording = ["A run has reached a budget", "Try again", "Cancel the run"];

/** Whether a request is decided with one of two buttons. */
export const isForApprovers = ({ kind }: Pick<Request, "kind">): boolean => kind in KINDS;

/** The decision that a button stands for. */
export const decisionOf = ({ kind }: Request, isApproval: boolean, revision: number): Decision =>
  kind === "in_doubt" ? { happened: isApproval } : { approve: isApproval, revision };

/** A request as its run's events leave it, unless they do not have it or it is not for approvers. */
export function viewOf(events: readonly JournalEvent[], requestId: string): RequestView | undefined {
  const state = stateOf(events, requestId);
  const wording = state && (isBudgetRequest(state.request) ? BUDGET : KINDS[state.request.kind]);
  if (!wording) return undefined;
  const [{ request, status, summary }, [heading, approve, deny]] = [state, wording];
  const { agent, userId, threadId } = events[0] as EventOf<"run-created">;
  const { kind, tool, runId, input, description, expiresAt, revision = 0 } = request;
  const isOpen = status === "open";
  const facts = {
    ...(kind === "escalation" ? { Thread: threadId } : { Agent: agent, Tool: tool, Run: runId }),
    User: userId,
    Expires: isOpen && expiresAt ? new Date(expiresAt).toUTCString() : undefined,
  };
  return {
    id: requestId,
    revision,
    title: readable(description || (!isOpen && tool ? `A call of ${tool}` : heading)),
    question: readable(redescribed(request, undefined).question),
    facts: Object.entries(facts).flatMap(([label, value]) => (value ? [[label, readable(clip(value, 200))]] : [])),
    input: input === undefined ? undefined : exactly(input),
    status: readable(clip(summary, 2000)),
    choices: isOpen ? { approve, deny } : {},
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

/** Characters that cannot be seen, or that change the order of the text around them. */
const INVISIBLE = /(?![\n ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;

const escaped = (text: string) =>
  text.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** JSON in which every character can be seen. */
const exactly = (value: Json): string => JSON.stringify(value, null, 2).replace(INVISIBLE, escaped);

/** Prose keeps its joiners, which some scripts need, and loses what could reorder it. */
const readable = (text: string): string => text.replace(/(?!\n)[\p{Cc}\p{Bidi_Control}]/gu, " ").toWellFormed();
