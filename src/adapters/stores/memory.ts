import type { Claim, JournalEvent, Request } from "../../core/journal/events.ts";
import { type RunStatus, UNFINISHED } from "../../core/journal/events.ts";
import type { RunSummary, StoredThread } from "../../core/journal/indexes.ts";
import {
  claimsOf,
  consumedBy,
  type DataSubject,
  type DroppedRuns,
  fulfilledBy,
  inboxChange,
  isIndexed,
  releasesOf,
  subjectKey,
  summarise,
  winsClaim,
} from "../../core/journal/indexes.ts";
import { announcementsIn, LOCAL_AGE } from "../../core/journal/outbox.ts";
import { hasTerms, termsAddedBy, termsWanted } from "../../core/journal/search.ts";
import { signalChanges } from "../../core/journal/signals.ts";
import { type SpendingQuery, type SpendingRow, SpendingTotals, spendingChanges } from "../../core/journal/spending.ts";
import type {
  AppendResult,
  Commit,
  Fence,
  JournalPosition,
  Lease,
  NewCheckpoint,
  PartQuery,
  RequestQuery,
  RunQuery,
  Store,
  StoredCommit,
  SyncReads,
} from "../../core/journal/store.ts";
import { RECENT } from "../../core/journal/store.ts";
import { isOfTenant } from "../../core/journal/tenants.ts";
import { MemoryAudit } from "./memory-audit.ts";
import { MemoryBudgets } from "./memory-budgets.ts";
import { MemoryOutbox } from "./memory-outbox.ts";
import { MemorySchedules } from "./memory-schedules.ts";
import { MemorySignals } from "./memory-signals.ts";
import { MemoryThrottles } from "./memory-throttles.ts";
import { threadFacts } from "./thread-index.ts";

interface MemoryRun {
  /** Its position in its thread. */
  n: number;
  summary: RunSummary;
  /** As text, so that nobody can change an event after the fact. */
  events: string[];
  requestIds: string[];
  sources?: string[];
  /** Its search terms, as of this many events. */
  terms?: { length: number; all: string[] };
}

interface MemoryThread extends Omit<StoredThread, "isIdle"> {
  runs: MemoryRun[];
  /** No run before this position is unfinished, and the run at it is. */
  head: number;
  /** The ids of runs, by the key of a message that was steered to them. */
  steered: Map<string, string>;
  checkpoints: Map<string, { body: string; parts: { body: string; terms: Set<number> }[] }>;
}

/** A store that lives and dies with the process. */
export class MemoryStore implements Store {
  readonly #runs = new Map<string, MemoryRun>();
  readonly #threads = new Map<string, MemoryThread>();
  readonly #keys = new Set<string>();
  readonly #requests = new Map<string, { request: Request; open: boolean }>();
  readonly #claims = new Map<string, Claim>();
  readonly #leases = new Map<string, Lease>();
  readonly #schedules = new MemorySchedules();
  readonly #spending = new SpendingTotals();
  /** Whose the pruned threads were. */
  #pruned: Pick<RunSummary, "tenantId" | "userId" | "threadId">[] = [];
  #erased: { key: string; at: number }[] = [];
  readonly outbox = new MemoryOutbox((runId) => this.#runs.get(runId)?.summary);
  readonly signals = new MemorySignals((runId) => this.#runs.has(runId));

  readonly audit = new MemoryAudit();
  readonly budgets = new MemoryBudgets();
  readonly throttles = new MemoryThrottles();

  async migrate(): Promise<void> {}

  async append({ runId, after, events, fence, takes, owner, tick, audit }: Commit): Promise<AppendResult> {
    if (tick && !this.#schedules.isExpected(tick)) return "fenced";
    if (fence && this.#leases.get(fence.threadId)?.token !== fence.token) return "fenced";
    if (takes && this.#leases.has(takes.threadId)) return "fenced";
    const existing = this.#runs.get(runId);
    if ((existing?.events.length ?? 0) !== after) return "behind";
    if (events.flatMap(claimsOf).some((claim) => !winsClaim(this.#claims.get(claim.key), runId, claim)))
      return "claimed";
    if (!events.flatMap(consumedBy).every((id) => this.signals.isBuffered(id))) return "claimed";
    const texts = events.map((event) => JSON.stringify(event));
    const summary = events.reduce<RunSummary | undefined>((row, e) => summarise(runId, row, e), existing?.summary);
    if (!summary) return "ok";
    const thread = existing ? undefined : this.#threads.get(summary.threadId);
    if (thread && thread.tenantId !== summary.tenantId) return "forbidden";
    if (owner !== undefined && (thread?.owner ?? owner) !== owner) return "forbidden";
    const run = existing ?? this.#create(summary);
    if (!run) return "duplicate";
    if (tick) this.#schedules.swap(tick);
    if (takes) this.#leases.set(takes.threadId, takes.lease);
    for (const change of spendingChanges(existing?.summary, summary)) this.#spending.add(change);
    run.summary = summary;
    for (const text of texts) run.events.push(text);
    if (events.some(isIndexed)) {
      this.#indexThread(run, events);
      for (const change of signalChanges(events, summary)) this.signals.apply(runId, change);
      for (const each of announcementsIn(events)) if (!this.#requests.has(each.key)) this.outbox.publish(runId, each);
    }
    for (const event of events) {
      this.#indexRequests(run, event);
      this.#indexClaims(runId, event);
    }
    for (const entry of audit ?? []) this.audit.add(entry);
    return "ok";
  }

  #create(summary: RunSummary): MemoryRun | undefined {
    if (summary.key !== undefined) {
      if (this.#keys.has(keyOf(summary))) return undefined;
      this.#keys.add(keyOf(summary));
    }
    const id = summary.threadId;
    const thread: MemoryThread = this.#threads.get(id) ?? {
      id,
      tenantId: summary.tenantId,
      origin: "live",
      updatedAt: 0,
      runs: [],
      head: 0,
      steered: new Map(),
      checkpoints: new Map(),
    };
    const run: MemoryRun = { n: thread.runs.length, summary, events: [], requestIds: [] };
    thread.runs.push(run);
    this.#threads.set(id, thread);
    this.#runs.set(summary.id, run);
    return run;
  }

  #indexThread(run: MemoryRun, events: JournalEvent[]): void {
    const { n, summary } = run;
    const thread = this.#threads.get(summary.threadId) as MemoryThread;
    const { origin = thread.origin, keys, sources } = threadFacts(events);
    if (sources.length > 0) run.sources = sources;
    for (const key of keys) thread.steered.set(key, summary.id);
    Object.assign(thread, {
      owner: thread.owner ?? summary.userId,
      origin,
      updatedAt: Math.max(thread.updatedAt, summary.updatedAt),
      head: Math.min(thread.head, n),
    });
    while (!UNFINISHED.includes((thread.runs[thread.head]?.summary.status ?? "queued") as RunStatus)) thread.head++;
  }

  #indexRequests(run: MemoryRun, event: JournalEvent): void {
    const { close, open } = inboxChange(event);
    for (const id of close === "all" ? run.requestIds : close)
      Object.assign(this.#requests.get(id) ?? {}, { open: false });
    for (const request of open) {
      if (!this.#requests.has(request.id)) run.requestIds.push(request.id);
      this.#requests.set(request.id, { request: copy(request), open: true });
    }
  }

  #indexClaims(runId: string, event: JournalEvent): void {
    for (const { key, print, path, attempts } of claimsOf(event))
      this.#claims.set(key, { key, print, attempts, runId, path });
    for (const key of fulfilledBy(event)) Object.assign(this.#claims.get(key) ?? {}, { done: true });
    for (const { key, path } of releasesOf(event)) {
      const holder = this.#claims.get(key);
      if (holder?.runId === runId && holder.path === path) this.#claims.delete(key);
    }
  }

  async read(runId: string, after = 0): Promise<JournalEvent[]> {
    return (this.#runs.get(runId)?.events ?? []).slice(after).map((text) => JSON.parse(text));
  }

  async lengths(runIds: readonly string[]): Promise<number[]> {
    return runIds.map((id) => this.#runs.get(id)?.events.length ?? 0);
  }

  readonly sync: SyncReads = {
    readThread: (runId, from, limit) => this.#readThread(runId, from, limit),
    blobs: () => new Map(),
  };

  async readThread(runId: string, from: JournalPosition | undefined, limit: number): Promise<StoredCommit[]> {
    return this.#readThread(runId, from, limit);
  }

  /** It keeps no commits apart, so the rest of each run counts as one. */
  #readThread(runId: string, from: JournalPosition | undefined, limit: number): StoredCommit[] {
    const [last, first] = [this.#runs.get(runId), from && this.#runs.get(from.runId)];
    if (!last || (from && !first)) return [];
    const runs = this.#threads.get(last.summary.threadId)?.runs.slice(first?.n ?? 0, last.n + 1) ?? [];
    const unread = runs.map((run) => ({ run, events: run === first ? run.events.slice(from?.after) : run.events }));
    return unread
      .filter(({ events }) => events.length > 0)
      .slice(0, limit)
      .map(({ run, events }) => ({
        runId: run.summary.id,
        after: run.events.length,
        events: events.map((text) => JSON.parse(text)),
      }));
  }

  /** It defers nothing. */
  async blobs(): Promise<Map<string, string>> {
    return new Map();
  }

  async runs(query: RunQuery): Promise<RunSummary[]> {
    const runs =
      query.threadId === undefined ? [...this.#runs.values()] : (this.#threads.get(query.threadId)?.runs ?? []);
    const source = query.derivedFrom && subjectKey(query.derivedFrom);
    const rows = runs.flatMap(({ summary, sources }) => (!source || sources?.includes(source) ? summary : []));
    const isHead = ({ id, threadId }: RunSummary) => this.#threads.get(threadId)?.head === this.#runs.get(id)?.n;
    const wanted = query.search?.trim() ? termsWanted(query.search, !query.skipsErrors) : undefined;
    return page(
      query.newestFirst ? rows.reverse() : rows,
      query,
      (row) =>
        matches(row, query) &&
        (!wanted || hasTerms(this.#termsOf(row.id), wanted)) &&
        (query.origin === undefined || this.#threads.get(row.threadId)?.origin === query.origin) &&
        (query.dueBy === undefined || row.status === "background" || isHead(row)),
    );
  }

  async thread(threadId: string): Promise<StoredThread | undefined> {
    const thread = this.#threads.get(threadId);
    if (!thread) return undefined;
    const { id, tenantId, owner, origin, updatedAt, head, runs } = thread;
    return { id, ...(tenantId && { tenantId }), owner, origin, isIdle: head === runs.length, updatedAt };
  }

  async idleThreads(before: number): Promise<string[]> {
    return [...this.#threads.values()].flatMap(({ id, head, runs, updatedAt }) =>
      head === runs.length && updatedAt <= before ? id : [],
    );
  }

  async steeredRun(threadId: string, key: string): Promise<string | undefined> {
    return this.#threads.get(threadId)?.steered.get(key);
  }

  async checkpoint(threadId: string, name: string): Promise<string | undefined> {
    return this.#threads.get(threadId)?.checkpoints.get(name)?.body;
  }

  async checkpointParts(threadId: string, name: string, query?: PartQuery): Promise<{ n: number; body: string }[]> {
    const { terms: wanted, after = 0, limit } = query ?? {};
    const parts = this.#threads.get(threadId)?.checkpoints.get(name)?.parts ?? [];
    const found = parts.flatMap(({ body, terms }, index) =>
      index >= after && (wanted?.some((term) => terms.has(term)) ?? true) ? { n: index + 1, body } : [],
    );
    return found.slice(0, limit);
  }

  async saveCheckpoint({ threadId, token }: Fence, { name, body, reset, part }: NewCheckpoint): Promise<void> {
    if (this.#leases.get(threadId)?.token !== token) return;
    const checkpoints = this.#threads.get(threadId)?.checkpoints;
    const parts = (!reset && checkpoints?.get(name)?.parts) || [];
    if (part) parts.push({ body: part.body, terms: new Set(part.terms) });
    checkpoints?.set(name, { body, parts });
  }

  /** They are worked out when a search first needs them, so runs that nobody searches pay nothing. */
  #termsOf(runId: string): string[] {
    const run = this.#runs.get(runId) as MemoryRun;
    const { length } = run.events;
    if (run.terms?.length !== length) run.terms = { length, all: termsAddedBy(runId, JSON.parse(`[${run.events}]`)) };
    return run.terms.all;
  }

  async requests(query: RequestQuery): Promise<Request[]> {
    const all = [...this.#requests.values()].map(({ request }) => request);
    return page(
      query.newestFirst ? all.reverse() : all,
      query,
      ({ id, runId }) =>
        isOfTenant(this.#runs.get(runId)?.summary ?? {}, query.tenantId) &&
        (!query.open || this.#requests.get(id)?.open === true) &&
        (query.threadId === undefined || this.#runs.get(runId)?.summary.threadId === query.threadId) &&
        (query.userId === undefined || this.#runs.get(runId)?.summary.userId === query.userId),
    );
  }

  async schedules(...[query]: Parameters<Store["schedules"]>): ReturnType<Store["schedules"]> {
    return this.#schedules.list(query);
  }

  async swapSchedule(...args: Parameters<Store["swapSchedule"]>): ReturnType<Store["swapSchedule"]> {
    return this.#schedules.swap(...args);
  }

  async spending({ tenantId, since }: SpendingQuery): Promise<SpendingRow[]> {
    return [...this.#spending.values()]
      .filter((row) => row.day >= since && isOfTenant(row, tenantId))
      .sort((a, b) => a.day.localeCompare(b.day))
      .map((row) => ({ ...row }));
  }

  async claim(key: string): Promise<Claim | undefined> {
    return this.#claims.get(key);
  }

  async deleteThread({ threadId, token }: Fence, prunedAt?: number): Promise<boolean> {
    if (this.#leases.get(threadId)?.token !== token) return false;
    const owners = new Set<string | undefined>();
    for (const { summary, requestIds } of this.#threads.get(threadId)?.runs ?? []) {
      const { tenantId, userId } = summary;
      if (prunedAt !== undefined && (tenantId ?? userId) !== undefined && !owners.has(userId)) {
        owners.add(userId);
        if (tenantId || this.outbox.isWanted("deleted", prunedAt + LOCAL_AGE))
          this.#pruned.push({ tenantId, userId, threadId });
      }
      this.#runs.delete(summary.id);
      this.signals.deleteRun(summary.id);
      this.#keys.delete(keyOf(summary));
      for (const id of requestIds) this.#requests.delete(id);
    }
    this.#threads.delete(threadId);
    this.outbox.drop(({ runId }) => runId !== "" && !this.#runs.has(runId));
    return true;
  }

  async erase(subject: DataSubject, at: number): Promise<void> {
    const { tenantId, threadId, userId } = subject;
    const isOwn = (row: Pick<RunSummary, "tenantId" | "userId" | "threadId">) =>
      threadId === undefined
        ? row.tenantId === tenantId && (userId === undefined || row.userId === userId)
        : row.threadId === threadId && (row.tenantId === tenantId || !this.#threads.has(threadId));
    for (const [key, total] of (threadId ?? userId) === undefined ? this.#spending : [])
      if (total.tenantId === tenantId) this.#spending.delete(key);
    const own = this.#pruned.filter(isOwn);
    this.#pruned = this.#pruned.filter((row) => !own.includes(row));
    const isReused = ({ threadId: id, tenantId }: (typeof own)[number]) =>
      [this.#threads.get(id) ?? [], this.#pruned.filter((row) => row.threadId === id)]
        .flat()
        .some((each) => each.tenantId === tenantId);
    const threads = own.filter((row) => (threadId === undefined ? !isReused(row) : row.tenantId !== tenantId));
    for (const each of [...threads.map(({ threadId, tenantId }) => ({ threadId, tenantId })), subject]) {
      this.outbox.publish("", { topic: "deleted", key: JSON.stringify(each), at });
      this.signals.erase(each);
      this.audit.erase(each);
    }
    this.#erased = [...this.#erased.filter((each) => each.at > at - RECENT), { key: subjectKey(subject), at }];
  }

  async eraseRuns(dropped: DroppedRuns, at: number): Promise<void> {
    this.outbox.publish("", { topic: "rewound", key: JSON.stringify(dropped), at });
  }

  async wasErased(subjects: readonly DataSubject[], after: number): Promise<boolean> {
    const keys = subjects.map(subjectKey);
    return this.#erased.some(({ key, at }) => at > after && keys.includes(key));
  }

  async wipe(): Promise<void> {}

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

const keyOf = ({ agent, tenantId, userId, key }: RunSummary) => JSON.stringify([agent, tenantId, userId ?? "", key]);

function matches(row: RunSummary, query: RunQuery): boolean {
  return (
    isOfTenant(row, query.tenantId) &&
    (["agent", "userId", "key"] as const).every((name) => query[name] === undefined || query[name] === row[name]) &&
    row.agent.endsWith(query.agentSuffix ?? "") &&
    (query.ids?.includes(row.id) ?? true) &&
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
