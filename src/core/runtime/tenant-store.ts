// The one place that keeps tenants apart for readers. A route that holds only this store cannot reach another tenant's
// data, whatever id it is given.

import type { Store } from "../journal/store.ts";
import { findRun } from "../journal/store.ts";
import { isOfTenant, type TenantFilter } from "../journal/tenants.ts";

/** A read-only view of a store, in which only one tenant's data exists, or with `null` only the data that has no tenant. */
export function tenantStore(store: Store, tenantId: TenantFilter): Store {
  if (tenantId === undefined) return store;
  // A run's id is never used again. A thread's may be, by another tenant, so a thread is looked up each time.
  const ownRuns = new Set<string>();
  const hasRun = async (runId: string) => ownRuns.has(runId) || (await findRun(view, runId)) !== undefined;
  const hasThread = async (threadId: string) => (await view.thread(threadId)) !== undefined;
  const refuse = (): never => {
    throw new Error(
      "A tenant's view of a store only reads runs, threads, requests, schedules, spending and decisions.",
    );
  };

  const view: Store = {
    async runs(query) {
      const runs = await store.runs({ ...query, tenantId });
      if (ownRuns.size > MAX_KNOWN) ownRuns.clear();
      for (const { id } of runs) ownRuns.add(id);
      return runs;
    },
    requests: (query) => store.requests({ ...query, tenantId }),
    schedules: (query) => store.schedules({ ...query, tenantId }),
    spending: (query) => store.spending({ ...query, tenantId }),
    audit: { list: (query) => store.audit.list({ ...query, tenantId }), complete: refuse },
    async thread(threadId) {
      const thread = await store.thread(threadId);
      return thread && isOfTenant(thread, tenantId) ? thread : undefined;
    },
    read: async (...args) => ((await hasRun(args[0])) ? store.read(...args) : []),
    readThread: async (...args) => ((await hasRun(args[0])) ? store.readThread(...args) : []),
    steeredRun: async (...args) => ((await hasThread(args[0])) ? store.steeredRun(...args) : undefined),
    checkpoint: async (...args) => ((await hasThread(args[0])) ? store.checkpoint(...args) : undefined),
    checkpointParts: async (...args) => ((await hasThread(args[0])) ? store.checkpointParts(...args) : []),
    // Only an event that has been read gives a hash, and neither a lease nor a notification holds anyone's data.
    blobs: (hashes) => store.blobs(hashes),
    lease: (threadId) => store.lease(threadId),
    feed: store.feed,
    place: store.place,
    ...{ migrate: refuse, append: refuse, swapSchedule: refuse, claim: refuse, idleThreads: refuse, close: refuse },
    ...{ saveCheckpoint: refuse, deleteThread: refuse, erase: refuse, eraseRuns: refuse, wasErased: refuse },
    ...{ wipe: refuse, swapLease: refuse, lengths: refuse },
    get outbox() {
      return refuse();
    },
    get budgets() {
      return refuse();
    },
    get throttles() {
      return refuse();
    },
    get signals() {
      return refuse();
    },
  };
  return view;
}

/** How many runs a view remembers as its own. A stream keeps its view for as long as it is open. */
const MAX_KNOWN = 5000;
