import type { EventOf, Request } from "./events.ts";
import type { RunQuery, RunSummary, Store } from "./store.ts";

const PAGE = 200;

/** A run's row in the run list, which is far cheaper to read than its journal. */
export async function findRun(store: Store, runId: string): Promise<RunSummary | undefined> {
  const [run] = await store.runs({ idPrefix: runId, limit: 1 });
  return run?.id === runId ? run : undefined;
}

/** A request, whether or not it is still open. */
export async function findRequest(store: Store, requestId: string): Promise<Request | undefined> {
  const [request] = await store.requests({ idPrefix: requestId, limit: 1 });
  return request?.id === requestId ? request : undefined;
}

/** The first event of a run. Of one that has just been deleted, every field is missing. */
export const readHeader = async (store: Store, runId: string): Promise<EventOf<"run-created">> =>
  Object((await store.read(runId, 0, 1))[0]);

/** Every run that meets a query, read a page at a time. */
export async function* allRuns(store: Store, query: RunQuery): AsyncGenerator<RunSummary> {
  for (let { after } = query; ; ) {
    const page = await store.runs({ ...query, after, limit: PAGE });
    yield* page;
    if (page.length < PAGE) return;
    after = page.at(-1)?.id;
  }
}
