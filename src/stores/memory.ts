import type { Claim, JournalEvent, Request } from "../journal/events.ts";
import type {
  AppendResult,
  Commit,
  Fence,
  Lease,
  RequestQuery,
  RunQuery,
  RunSummary,
  Store,
} from "../journal/store.ts";
import { lower, releaseOf, summarise, winsClaim, wordsOf } from "../journal/summary.ts";

interface StoredRun {
  summary: RunSummary;
  /** As text, so that nobody can change an event after the fact. */
  events: string[];
  requestIds: string[];
}

/** A store that lives and dies with the process. */
export class MemoryStore implements Store {
  readonly #runs = new Map<string, StoredRun>();
  readonly #threads = new Map<string, StoredRun[]>();
  readonly #keys = new Set<string>();
  readonly #requests = new Map<string, { request: Request; open: boolean }>();
  readonly #claims = new Map<string, Claim>();
  readonly #leases = new Map<string, Lease>();

  async append({ runId, after, events, fence }: Commit): Promise<AppendResult> {
    if (fence && this.#leases.get(fence.threadId)?.token !== fence.token) return "fenced";
    const existing = this.#runs.get(runId);
    if ((existing?.events.length ?? 0) !== after) return "behind";
    const bids = events.filter((event) => event.type === "started");
    if (bids.some((bid) => bid.claim && !winsClaim(this.#claims.get(bid.claim.key), runId, bid))) return "claimed";
    const texts = events.map((event) => JSON.stringify(event));
    const summary = events.reduce<RunSummary | undefined>((row, e) => summarise(runId, row, e), existing?.summary);
    if (!summary) return "ok";
    const run = existing ?? this.#create(summary);
    if (!run) return "duplicate";
    run.summary = summary;
    for (const text of texts) run.events.push(text);
    for (const event of events) {
      this.#indexRequests(run, event);
      this.#indexClaims(runId, event);
    }
    return "ok";
  }

  #create(summary: RunSummary): StoredRun | undefined {
    if (summary.key !== undefined) {
      if (this.#keys.has(keyOf(summary))) return undefined;
      this.#keys.add(keyOf(summary));
    }
    const run: StoredRun = { summary, events: [], requestIds: [] };
    const thread = this.#threads.get(summary.threadId) ?? [];
    thread.push(run);
    this.#threads.set(summary.threadId, thread);
    this.#runs.set(summary.id, run);
    return run;
  }

  #indexRequests(run: StoredRun, event: JournalEvent): void {
    const close = (id: string) => Object.assign(this.#requests.get(id) ?? {}, { open: false });
    if (event.type === "asked") {
      this.#requests.set(event.request.id, { request: copy(event.request), open: true });
      run.requestIds.push(event.request.id);
    } else if (event.type === "decided" || event.type === "withdrawn") close(event.requestId);
    else if (event.type === "run-ended") run.requestIds.forEach(close);
  }

  #indexClaims(runId: string, event: JournalEvent): void {
    if (event.type === "started" && event.claim) {
      const { key, print, attempts } = event.claim;
      this.#claims.set(key, { key, print, attempts, runId, path: event.path });
    }
    if (event.type === "ended" && event.fulfils) Object.assign(this.#claims.get(event.fulfils) ?? {}, { done: true });
    const released = releaseOf(event);
    const holder = released && this.#claims.get(released.key);
    if (holder?.runId === runId && holder.path === released?.path) this.#claims.delete(holder.key);
  }

  async read(runId: string, after = 0): Promise<JournalEvent[]> {
    return (this.#runs.get(runId)?.events ?? []).slice(after).map((text) => JSON.parse(text));
  }

  async runs(query: RunQuery): Promise<RunSummary[]> {
    const runs = query.threadId === undefined ? [...this.#runs.values()] : (this.#threads.get(query.threadId) ?? []);
    const rows = runs.map((run) => run.summary);
    return page(query.newestFirst ? rows.reverse() : rows, query, (row) => matches(row, query));
  }

  async requests(query: RequestQuery): Promise<Request[]> {
    const all = [...this.#requests.values()].map(({ request }) => request);
    return page(
      all,
      query,
      ({ id, runId }) =>
        (!query.open || this.#requests.get(id)?.open === true) &&
        (query.userId === undefined || this.#runs.get(runId)?.summary.userId === query.userId),
    );
  }

  async claim(key: string): Promise<Claim | undefined> {
    return this.#claims.get(key);
  }

  async deleteThread({ threadId, token }: Fence): Promise<boolean> {
    if (this.#leases.get(threadId)?.token !== token) return false;
    for (const { summary, requestIds } of this.#threads.get(threadId) ?? []) {
      this.#runs.delete(summary.id);
      this.#keys.delete(keyOf(summary));
      for (const id of requestIds) this.#requests.delete(id);
    }
    this.#threads.delete(threadId);
    return true;
  }

  async lease(threadId: string): Promise<Lease | undefined> {
    return this.#leases.get(threadId);
  }

  async swapLease(threadId: string, expected: string | undefined, next: Lease | undefined): Promise<boolean> {
    if (this.#leases.get(threadId)?.token !== expected) return false;
    if (next) this.#leases.set(threadId, next);
    else this.#leases.delete(threadId);
    return true;
  }

  async close(): Promise<void> {}
}

const copy = <T>(value: T): T => JSON.parse(JSON.stringify(value));

const keyOf = ({ agent, userId, key }: RunSummary) => JSON.stringify([agent, userId ?? "", key]);

function matches(row: RunSummary, query: RunQuery): boolean {
  const { search } = query;
  return (
    (["agent", "userId", "key"] as const).every((name) => query[name] === undefined || query[name] === row[name]) &&
    (!search || wordsOf(row).some((words) => words.includes(lower(search)))) &&
    (query.status?.includes(row.status) ?? true) &&
    (query.dueBy === undefined || (row.dueAt !== undefined && row.dueAt <= query.dueBy))
  );
}

function page<T extends { id: string }>(rows: T[], query: RunQuery | RequestQuery, keep: (row: T) => boolean): T[] {
  const { after, idPrefix = "", limit } = query;
  const start = after === undefined ? 0 : rows.findIndex(({ id }) => id === after) + 1 || rows.length;
  const kept = rows.slice(start).filter((row) => row.id.startsWith(idPrefix) && keep(row));
  return copy(kept.slice(0, limit));
}
