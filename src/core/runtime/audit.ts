// `runtime.decisions()`: the audit trail, with what became of each call.

import { invalidOption } from "../../util/errors.ts";
import { type Json, toJson } from "../../util/json.ts";
import { checkOptions, pageSize } from "../../util/options.ts";
import { filteredPage } from "../../util/pages.ts";
import { hasWords } from "../../util/search/fold.ts";
import type { AuditEntry, CallOutcome } from "../journal/audit.ts";
import type { Request, StoredDecision } from "../journal/events.ts";
import { type StoredThread, subjectKey } from "../journal/indexes.ts";
import type { Store } from "../journal/store.ts";
import { checkTenantId } from "../journal/tenants.ts";
import { outcomeAfter, subjectOf } from "../thread/call-outcome.ts";

/**
 * One accepted decision. Once the run's user or thread is deleted, the record keeps only the fields that hold none of
 * their data.
 */
export interface DecisionRecord
  extends Pick<Request, "runId" | "kind" | "tool" | "approvers" | "role" | "description" | "grantable"> {
  id: string;
  requestId: string;
  agent: string;
  tenantId?: string;
  userId?: string;
  requestedBy?: string;
  threadId?: string;
  question?: string;
  /** The arguments that the person was shown. If they edited them, `decision.input` has the new ones. */
  input?: Json;
  by?: string;
  /** In milliseconds since 1970. */
  at: number;
  decision: Pick<
    StoredDecision,
    "approve" | "input" | "happened" | "output" | "answer" | "limits" | "reason" | "note" | "expired"
  > & {
    /** True if the approval was a grant too. False, without `approve`, if the row is the revocation of that grant. */
    always?: boolean;
  };
  isEdit?: true;
  /** Set if the decision was about a tool call or a step. */
  outcome?: CallOutcome;
  isErased?: true;
}

/** Which decisions to list. Every given condition must hold. */
export interface DecisionFilter {
  tenantId?: string;
  /** A Date, ISO 8601 text, or milliseconds since 1970. */
  since?: Date | string | number;
  /** Words that must all be in its approver, user, agent, tool, question, arguments, reason or ids. */
  search?: string;
  newestFirst?: boolean;
  /** The id of the last one of the page before. */
  after?: string;
  /** Default 100. */
  limit?: number;
}

/** A page of the audit trail, the oldest first unless `newestFirst`. */
export async function listDecisions(store: Store, filter: DecisionFilter): Promise<DecisionRecord[]> {
  checkOptions(filter, ["tenantId", "since", "search", "newestFirst", "after", "limit"], "decisions()");
  const { tenantId, search, newestFirst, after, limit = 100 } = filter;
  checkTenantId(tenantId);
  const since = filter.since === undefined ? undefined : new Date(filter.since).getTime();
  if (Number.isNaN(since))
    throw invalidOption("since must be a Date, an ISO date or milliseconds since 1970.", filter.since);
  if (typeof (search ?? "") !== "string") throw invalidOption("The search option must be a string.", search);
  const load = (page: { after?: string; limit: number }) => store.audit.list({ tenantId, since, newestFirst, ...page });
  const page = { after, limit: pageSize(limit) };
  const found = search ? filteredPage(load, (entry) => hasWords(textsOf(entry), search), page) : load(page);
  const entries = await withOutcomes(store, await found);
  return entries.map(({ facts, details, sources: _sources, ...entry }) => {
    const { path: _, ...shown } = details ?? { isErased: true, path: undefined };
    return toJson({ ...entry, ...facts, ...shown, decision: { ...facts.decision, ...details?.decision } });
  }) as unknown as DecisionRecord[];
}

function textsOf({ facts: { by, agent, tool, runId, requestId }, details }: AuditEntry): unknown[] {
  const { userId, question, input, decision = {} } = details ?? {};
  return [by, agent, tool, runId, requestId, userId, question, input, Object.values(decision)];
}

/** Stores the outcomes of a thread's decisions, before its journal goes. */
export async function completeAudit(store: Store, { id, tenantId, owner }: StoredThread): Promise<void> {
  const entries = await store.audit.list({ threadId: id, tenantId: tenantId ?? null });
  const ownerKey = owner === undefined ? undefined : subjectKey({ tenantId, userId: owner });
  if (entries.length > 0) await store.audit.complete(await withOutcomes(store, entries), ownerKey);
}

async function withOutcomes(store: Store, entries: AuditEntry[]): Promise<AuditEntry[]> {
  const unread = entries.filter(
    ({ outcome, facts, details }) => !outcome && details && subjectOf({ ...facts, ...details }) !== undefined,
  );
  for (const runId of new Set(unread.map(({ facts }) => facts.runId))) {
    const events = await store.read(runId, 0, undefined, () => true);
    for (const entry of events.length > 0 ? unread : [])
      if (entry.facts.runId === runId) entry.outcome = outcomeAfter(events, entry);
  }
  return entries;
}
