// One request with what a person needs to decide it: its state, and the agent's explanation.

import type { JournalEvent, Request } from "../../core/journal/events.ts";
import type { RunSummary } from "../../core/journal/indexes.ts";
import { type Message, textOf } from "../../core/model/messages.ts";
import { RunView } from "../../core/thread/view.ts";
import { clip } from "../../util/text.ts";
import { notFound } from "./errors.ts";
import { guardedMessage } from "./guarded-output.ts";
import { eventsOfRun, type RequestState, stateOf } from "./request-state.ts";
import { aboutRun, decidable, type InboxItem, readable, seesApprovers } from "./requests.ts";
import type { Session } from "./session.ts";

/** A request's state for one caller. */
export interface RequestDetails extends RequestState {
  run: InboxItem["run"];
  /** Whether it is open, and the caller has the right and the role to decide it. */
  mayDecide: boolean;
  /** What the model wrote together with the call. */
  explanation?: string;
}

const MAX_EXPLANATION = 4000;

/** The details of a request that the caller may read. */
export async function requestDetails(session: Session, requestId: string): Promise<RequestDetails> {
  const { run } = await readable(session, requestId);
  const events = await eventsOfRun(session.store, run.id);
  const details = await detailsIn(session, run, events, requestId);
  if (!details) throw notFound("request", requestId);
  return { ...details, explanation: explanationOf(session, run, events, details.request) };
}

/** The details of one of a run's requests, but for the explanation. The caller must have been allowed to read it. */
export async function detailsIn(
  session: Session,
  run: RunSummary,
  events: readonly JournalEvent[],
  requestId: string,
): Promise<RequestDetails | undefined> {
  const state = stateOf(events, requestId, seesApprovers(session));
  if (!state) return undefined;
  const { role } = state.request;
  const hasRole = role === undefined || session.caller.roles?.includes(role) === true;
  const mayDecide =
    state.status === "open" && hasRole && (await decidable(session, requestId).then(Boolean, () => false));
  return { ...state, run: aboutRun(run), mayDecide };
}

function explanationOf(session: Session, run: RunSummary, events: JournalEvent[], { toolCallId }: Request) {
  const turn = new RunView({ id: run.id, events })
    .ended("model")
    .find(({ calls }) => calls?.some(({ part }) => part.toolCallId === toolCallId));
  // An end user is not shown what a sub-agent writes.
  if (!turn?.value || (turn.scope !== undefined && !seesApprovers(session))) return undefined;
  const agent = session.caller.admin ? undefined : session.definitionOf(run);
  const reply: Message = { role: "assistant", content: turn.value.content };
  return clip(textOf((agent ? guardedMessage([agent], reply) : reply).content).trim(), MAX_EXPLANATION) || undefined;
}
