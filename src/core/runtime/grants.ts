// Lists and revokes a thread's grants.

import { invalidOption } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import { foldRun, Journal } from "../journal/journal.ts";
import { findRequest, findRun, type Store } from "../journal/store.ts";
import { checkTenantId } from "../journal/tenants.ts";
import { type ApprovalGrant, listGrants } from "../policy/grants.ts";
import { isFileData } from "../thread/files.ts";
import { StoredRun } from "../thread/run.ts";
import type { RuntimeContext } from "./context.ts";
import { tenantStore } from "./tenant-store.ts";

/** Who revokes a grant. */
export interface RevokeOptions {
  by?: string;
  /** The tenant of `by`. A grant of any other tenant is then not found. */
  tenantId?: string;
  /** Stored in the audit trail. */
  reason?: string;
}

/** The grants of a thread, the oldest first. */
export async function grantsOf(store: Store, threadId: string): Promise<ApprovalGrant[]> {
  const thread = await store.thread(threadId);
  return thread ? listGrants(store, { threadId, tenantId: thread.tenantId }) : [];
}

/** Ends a grant, with an event in the run in which it was given. False if there is no such grant, or it has ended before. */
export async function revokeGrant(context: RuntimeContext, id: string, options: RevokeOptions): Promise<boolean> {
  checkOptions(options, ["by", "tenantId", "reason"], "revokeGrant()");
  const { by, tenantId, reason } = options;
  checkTenantId(tenantId);
  if (![by, reason].every((text) => text === undefined || typeof text === "string"))
    throw invalidOption('The options "by" and "reason" of revokeGrant() must be strings.');
  const { store, host } = context;
  const request = await findRequest(tenantStore(store, tenantId), id);
  const run = request && (await findRun(store, request.runId));
  if (!request || !run || !(await grantsOf(store, run.threadId)).some((grant) => grant.id === id)) return false;

  const state = await foldRun(store, new StoredRun(run.id), isFileData);
  let isFirst = false;
  await new Journal(state, { store, now: () => host.now() }).transact(({ revokedGrants }) => {
    isFirst = !revokedGrants.includes(id);
    return isFirst ? [{ type: "revoked", request: { ...request, preview: undefined }, by, reason }] : [];
  }, true);
  return isFirst;
}

/** Ends the grants that were given in runs which a rewind drops. */
export async function revokeGrantsOf(context: RuntimeContext, threadId: string, runIds: string[]): Promise<void> {
  for (const { id, runId } of await grantsOf(context.store, threadId))
    if (runIds.includes(runId)) await revokeGrant(context, id, { reason: "Its run was dropped by a rewind." });
}
