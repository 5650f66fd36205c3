// `runtime.decisions()`: the audit trail, with what became of each call.

import { invalidOption } from "../../util/errors.ts";
import { type Json, toJson, tookEffect } from "../../util/json.ts";
import { checkOptions, pageSize } from "../../util/options.ts";
import { stepInDoubt } from "../engine/in-doubt.ts";
import type { AuditEntry, CallOutcome } from "../journal/audit.ts";
import { isOver, type JournalEvent, type Request, type StoredDecision } from "../journal/events.ts";
import { type StoredThread, subjectKey } from "../journal/indexes.ts";
import type { Store } from "../journal/store.ts";
import { checkTenantId } from "./start-options.ts";

/** One accepted decision. Once the run's user or thread is deleted, it has only what says nothing of them. */
export interface DecisionRecord
  extends Pick<Request, "runId" | "kind" | "tool" | "approvers" | "role" | "description"> {
  id: string;
  requestId: string;
  agent: string;
  tenantId?: string;
  userId?: string;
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
  >;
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
  /** The id of the last one of the page before. */
  after?: string;
  /** Default 100. */
  limit?: number;
}

/** A page of the audit trail, the oldest first. */
export async function listDecisions(store: Store, filter: DecisionFilter): Promise<DecisionRecord[]> {
  checkOptions(filter, ["tenantId", "since", "after", "limit"], "decisions()");
  const { tenantId, after, limit = 100 } = filter;
  checkTenantId(tenantId);
  const since = filter.since === undefined ? undefined : new Date(filter.since).getTime();
  if (Number.isNaN(since))
    throw invalidOption("since is a Date, an ISO date or milliseconds since 1970.", filter.since);
  const entries = await withOutcomes(store, await store.audit.list({ tenantId, since, after, limit: pageSize(limit) }));
  return entries.map(({ facts, details, ...entry }) => {
    const { path: _, ...shown } = details ?? { isErased: true, path: undefined };
    return toJson({ ...entry, ...facts, ...shown, decision: { ...facts.decision, ...details?.decision } });
  }) as unknown as DecisionRecord[];
}

/** Stores the outcomes of a thread's decisions, before its journal goes. */
export async function completeAudit(store: Store, { id, tenantId, owner }: StoredThread): Promise<void> {
  const entries = await store.audit.list({ threadId: id, tenantId: tenantId ?? null });
  const ownerKey = owner === undefined ? undefined : subjectKey({ tenantId, userId: owner });
  if (entries.length > 0) await store.audit.complete(await withOutcomes(store, entries), ownerKey);
}

async function withOutcomes(store: Store, entries: AuditEntry[]): Promise<AuditEntry[]> {
  const unread = entries.filter((entry) => !entry.outcome && subjectOf(entry) !== undefined);
  for (const runId of new Set(unread.map(({ facts }) => facts.runId))) {
    const events = await store.read(runId, 0, undefined, () => true);
    for (const entry of events.length > 0 ? unread : [])
      if (entry.facts.runId === runId) entry.outcome = outcomeOf(events, entry);
  }
  return entries;
}

/** What has become of the call or the step that a decision was about, if it was about one. `events` are its run's. */
export const outcomeAfter = (events: readonly JournalEvent[], entry: AuditEntry): CallOutcome | undefined =>
  subjectOf(entry) === undefined ? undefined : outcomeOf(events, entry);

/** The path of the call or the step that a decision was about, if any. */
function subjectOf({ facts: { kind, tool }, details }: AuditEntry): string | undefined {
  if (!details || (kind !== "approval" && kind !== "in_doubt")) return undefined;
  if (kind === "in_doubt") return stepInDoubt(details.path);
  if (tool === undefined) return /^(.+)\/approval$/.exec(details.path)?.[1];
  const [, scope, index] = /^(|.*\/)(?:approval|call)\/(\d+)(?:\/.*)?$/.exec(details.path) ?? [];
  return index && `${scope}call/${index}`;
}

function outcomeOf(events: readonly JournalEvent[], entry: AuditEntry): CallOutcome {
  const path = subjectOf(entry);
  let outcome: CallOutcome = "pending";
  let [hasStarted, isWrite, isEnded] = [false, false, false];
  for (const event of events) {
    if (event.type === "run-started" || event.type === "run-ended") isEnded = "status" in event && isOver(event.status);
    if (event.type === "settled" || event.type === "decided") {
      const { happened } = event.decision;
      // After "no", a run that is not over makes another attempt.
      if (happened !== undefined && stepInDoubt(event.path) === path)
        [outcome, hasStarted] = happened ? ["succeeded", true] : ["pending", false];
    } else if (event.type === "asked" && event.request.kind === "in_doubt") {
      if (stepInDoubt(event.path) === path) outcome = "in-doubt";
    } else if (!("path" in event) || event.path !== path) continue;
    if (event.type === "started") [outcome, hasStarted, isWrite] = ["pending", true, event.effect === "write"];
    else if (event.type === "abandoned") hasStarted = false;
    else if (event.type === "ended" && tookEffect(event.error)) outcome = "succeeded";
    else if (event.type === "ended") outcome = event.error?.unsure ? "in-doubt" : hasStarted ? "failed" : "not-run";
  }
  if (outcome !== "pending") return outcome;
  if (!hasStarted) return isEnded || entry.facts.decision.approve === false ? "not-run" : "pending";
  return isEnded ? (isWrite ? "in-doubt" : "failed") : "pending";
}
