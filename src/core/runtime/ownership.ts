// Whose threads a run may use. The store checks again when it creates the run.

import { StepwellError } from "../../util/errors.ts";
import type { RunHeader } from "../journal/events.ts";
import { sourcesOf } from "../journal/indexes.ts";
import type { Store } from "../journal/store.ts";
import type { StartOptions } from "./start-options.ts";

/** The error for a thread of someone else. It does not say whether that is a user or a tenant. */
export const threadForbidden = (threadId: string): StepwellError =>
  new StepwellError(
    "thread_forbidden",
    `The thread "${threadId}" belongs to another user or tenant. Use another threadId.`,
    {
      value: threadId,
    },
  );

/** Refuses the thread of another tenant or user. False if a user is named, and the thread has no owner yet. */
export async function checkOwner(
  store: Store,
  { threadId, tenantId, userId }: Pick<RunHeader, "threadId" | "tenantId" | "userId">,
): Promise<boolean> {
  const thread = await store.thread(threadId);
  const owner = userId === undefined ? undefined : thread?.owner;
  if ((thread && thread.tenantId !== tenantId) || (owner ?? userId) !== userId) throw threadForbidden(threadId);
  return owner === userId;
}

/** The `sources` of a new run. A thread's owner is one too, so that deleting the user finds the run after that thread has been pruned. */
export async function sourcesFor(store: Store, { derivedFrom = [], tenantId: own }: StartOptions): Promise<string[]> {
  const named = [];
  for (const { threadId, userId, tenantId: given = own } of derivedFrom) {
    const thread = threadId === undefined ? undefined : await store.thread(threadId);
    const tenantId = thread ? thread.tenantId : given;
    if (own !== undefined && tenantId !== own)
      throw new StepwellError(
        "thread_forbidden",
        `A run of the tenant "${own}" can be derived only from that tenant's data.`,
      );
    named.push({ threadId, tenantId, userId: userId ?? thread?.owner });
  }
  return sourcesOf(named);
}
