// Grants: approvals that also hold for later calls in their thread. A grant and its revocation are journal events.
// They are found through the audit trail, which is written in the same transaction. The thread's fold would miss
// those of a run that has ended or has gone into the background.

import type { JsonObject } from "../../util/json.ts";
import { isObject, type Json } from "../../util/json.ts";
import type { AuditEntry } from "../journal/audit.ts";
import type { RunHeader } from "../journal/events.ts";
import { findRun, type Store } from "../journal/store.ts";

/** An approval that also holds for later calls in its thread. */
export interface ApprovalGrant {
  /** The id of the request that was approved with `always`. */
  id: string;
  runId: string;
  threadId: string;
  tool: string;
  /** The arguments that a call must have. */
  input: JsonObject;
  /** Whether `input` is all of a call's arguments. Otherwise the other arguments may have any value. */
  isExact: boolean;
  by?: string;
  /** In milliseconds since 1970. */
  at: number;
}

type ThreadRef = Pick<RunHeader, "threadId" | "tenantId">;

/** The arguments that a grant compares: those that `match` names, or all. */
export function matchedInput(input: Json | undefined, match: readonly string[] | undefined): JsonObject {
  const all = (isObject(input) ? input : {}) as JsonObject;
  return match ? Object.fromEntries(Object.entries(all).filter(([name]) => match.includes(name))) : all;
}

/** The grants of a thread that have not been revoked, the oldest first. */
export async function listGrants(store: Store, thread: ThreadRef): Promise<ApprovalGrant[]> {
  return toGrants(store, await unrevoked(store, thread));
}

/** The grant with a key. It covers only the runs of the same user and requester, because the right to approve depends on both. */
export async function findGrant(store: Store, run: RunHeader, key: string): Promise<ApprovalGrant | undefined> {
  const covers = ({ details }: AuditEntry) =>
    details?.grantable?.key === key && details.userId === run.userId && details.requestedBy === run.requestedBy;
  return (await toGrants(store, (await unrevoked(store, run)).filter(covers)))[0];
}

async function unrevoked(store: Store, { threadId, tenantId }: ThreadRef): Promise<AuditEntry[]> {
  const entries = await store.audit.list({ threadId, tenantId: tenantId ?? null, aboutGrants: true });
  const revoked = new Set(entries.flatMap(({ facts }) => (facts.decision.always ? [] : facts.requestId)));
  return entries.filter(({ facts }) => !revoked.has(facts.requestId));
}

async function toGrants(store: Store, entries: AuditEntry[]): Promise<ApprovalGrant[]> {
  const grants: ApprovalGrant[] = [];
  for (const { facts, details } of entries) {
    const { requestId: id, runId, tool = "", by, at } = facts;
    // The trail outlives a pruned thread, whose id may have been used again.
    if (!details?.grantable || !(await findRun(store, runId))) continue;
    const { threadId, input, grantable } = details;
    const isExact = grantable.match === undefined;
    grants.push({ id, runId, threadId, tool, input: matchedInput(input, grantable.match), isExact, by, at });
  }
  return grants;
}
