// The audit trail. An entry is stored in the same transaction as its decision, and outlives the run.

import { hash } from "../../util/hash.ts";
import { canonical, type Json } from "../../util/json.ts";
import type { EventOf, JournalEvent, Request, RunHeader, SignalWait, StoredDecision } from "./events.ts";
import { type DataSubject, subjectKey } from "./indexes.ts";
import type { TenantFilter } from "./tenants.ts";

/** The outcome of the call or the step that a decision was about. */
export type CallOutcome = "pending" | "succeeded" | "failed" | "in-doubt" | "not-run" | "repeat";

/** A decision as the trail keeps it. */
export interface AuditEntry {
  id: string;
  tenantId?: string;
  /** What stays when the run's user is erased. */
  facts: Pick<Request, "runId" | "kind" | "tool" | "approvers" | "role"> & {
    requestId: string;
    agent: string;
    by?: string;
    at: number;
    isEdit?: true;
    /** `always` is true for a grant, and false for its revocation. */
    decision: Pick<StoredDecision, "approve" | "happened" | "limits" | "expired"> & { always?: boolean };
  };
  /** What goes then. */
  details?: Pick<Request, "path" | "description" | "grantable"> &
    Pick<RunHeader, "threadId" | "userId" | "requestedBy"> & {
      input?: Json;
      question: string;
      decision: Pick<StoredDecision, "input" | "output" | "answer" | "reason" | "note">;
    };
  /** Its run's, with each of which its details go too. */
  sources?: string[];
  /** Stored just before the run is deleted. Until then it is read from the journal. */
  outcome?: CallOutcome;
}

/** Which entries to list, the oldest first unless `newestFirst`. Every given condition must hold. */
export interface AuditQuery {
  tenantId?: TenantFilter;
  threadId?: string;
  since?: number;
  /** Only grants and their revocations. */
  aboutGrants?: true;
  /** The id of the last entry of the previous page. */
  after?: string;
  newestFirst?: boolean;
  limit?: number;
}

/** A store's audit trail. Commits add its entries, and `Store.erase` removes their details. */
export interface Audit {
  list(query: AuditQuery): Promise<AuditEntry[]>;
  /** Completes entries whose run is about to be deleted. `owner` is the `subjectKey` of the user with whom their details go. */
  complete(entries: readonly Pick<AuditEntry, "id" | "outcome">[], owner: string | undefined): Promise<void>;
}

type DecisionEvent = EventOf<"approved" | "decided" | "settled">;

/** Whether an event may be an entry. An expiry is one only if it approves, since a call then runs that nobody has seen. */
export const isDecision = (event: JournalEvent): event is DecisionEvent =>
  (event.type === "approved" ||
    event.type === "settled" ||
    (event.type === "decided" && !event.isSignal && !event.feigned)) &&
  !(event.decision.expired && !event.decision.approve);

/** Whether an event may be an entry, as a decision or as the revocation of a grant. */
export const isAudited = (event: JournalEvent): boolean => isDecision(event) || event.type === "revoked";

/** The id of the request that a decision is about. */
export const decidedId = (event: DecisionEvent): string =>
  event.type === "approved" ? event.request.id : event.requestId;

/** The id of the entry for the event at a position in a run's journal. */
export const entryId = (requestId: string, position: number): string => hash(`${requestId} ${position}`, 24);

/** The entry for the event at a position in a run's journal. `request` is as it stood before. A browser's result is no decision. */
export function auditEntry(
  { tenantId, agent, threadId, userId, requestedBy, sources }: RunHeader,
  request: Request | SignalWait | undefined,
  { decision: given, at }: DecisionEvent,
  position: number,
): AuditEntry | undefined {
  if (!request || request.kind === "signal" || request.kind === "client_tool") return undefined;
  const { id: requestId, runId, kind, tool, approvers, role, path, description, question, input } = request;
  const { approve, always, happened, limits, expired, by, output, answer, reason, note } = given;
  // The last of several approvals stores the arguments that will run, which an earlier approver may have written.
  const edit = canonical(given.input) === canonical(input) ? undefined : given.input;
  const isEdit = edit === undefined ? undefined : true;
  return {
    id: entryId(requestId, position),
    tenantId,
    sources,
    facts: {
      ...{ requestId, runId, agent, kind, tool, approvers, role, by, at, isEdit },
      decision: { approve, always, happened, limits, expired },
    },
    details: {
      ...{ threadId, userId, requestedBy, path, description, question, input },
      grantable: always && request.grantable,
      decision: { input: edit, output, answer, reason, note },
    },
  };
}

/** The entry for a revocation. It has no path, because no call follows from it. */
export function revocationEntry(
  { tenantId, agent, threadId, userId, requestedBy, sources }: RunHeader,
  { request, by, reason, at }: EventOf<"revoked">,
  position: number,
): AuditEntry {
  const { id: requestId, runId, kind, tool, description, question, input, grantable } = request;
  return {
    id: entryId(requestId, position),
    tenantId,
    sources,
    facts: { requestId, runId, agent, kind, tool, by, at, decision: { always: false } },
    details: { threadId, userId, requestedBy, path: "", description, question, input, grantable, decision: { reason } },
  };
}

/** The `sources` that a deletion takes the details of, each with the tenants of the entries for which it counts. With none, it counts for all. */
export function sourcesErasedBy(subject: DataSubject): [source: string, tenants?: (string | null)[]][] {
  const { tenantId = null, threadId, userId } = subject;
  if (threadId !== undefined) return [[subjectKey(subject), [tenantId, null]]];
  // A run that was assigned to its tenant later still names the user as one who has none.
  const plain: ReturnType<typeof sourcesErasedBy> = userId === undefined ? [] : [[subjectKey({ userId }), [tenantId]]];
  return tenantId === null ? plain : [[subjectKey(subject)], ...plain];
}
