import type { Audit, AuditEntry } from "./audit.ts";
import type { Budgets } from "./budgets.ts";
import type { Claim, EventOf, IndexedStatus, JournalEvent, Request, Worker } from "./events.ts";
import type { DataSubject, DroppedRuns, RunSummary, StoredThread } from "./indexes.ts";
import type { Outbox } from "./outbox.ts";
import type { ScheduleLimits, ScheduleQuery, ScheduleSwap, StoredSchedule, SwapResult } from "./schedules.ts";
import type { Signals } from "./signals.ts";
import type { SpendingQuery, SpendingRow } from "./spending.ts";
import type { TenantFilter } from "./tenants.ts";
import type { Throttles } from "./throttles.ts";

/** Where journals are kept. Hold one and pass it on, but do not call or implement it: its members may change in any release. */
export interface Store {
  /** Brings the store's tables up to date. The first write does this too, and no read does. */
  migrate(): Promise<void>;
  /** Adds events to a run and updates the indexes, all or nothing. */
  append(commit: Commit): Promise<AppendResult>;
  /**
   * A run's events, skipping the first `after`; `after` is 0 or where an earlier commit ended. Given `enough`, a
   * store may stop at the end of any commit once it has that many.
   */
  read(runId: string, after?: number, enough?: number, isDeferred?: Deferral): Promise<JournalEvent[]>;
  /** How many events each of these runs has. */
  lengths(runIds: readonly string[]): Promise<number[]>;
  /** Up to `limit` commits of a thread, in order: those after `from`, as far as the end of the run `runId`. */
  readThread(
    runId: string,
    from: JournalPosition | undefined,
    limit: number,
    isDeferred?: Deferral,
  ): Promise<StoredCommit[]>;
  /** The deferred strings with these hashes. */
  blobs(hashes: readonly string[]): Promise<Map<string, string>>;
  /** Runs, oldest first unless `newestFirst`. */
  runs(query: RunQuery): Promise<RunSummary[]>;
  /** Of a store that indexes runs for searches some time after their commits: catches up. A search does that too, so this only saves it the wait. */
  indexForSearch?(): Promise<void>;
  /** Requests, oldest first unless `newestFirst`. */
  requests(query: RequestQuery): Promise<Request[]>;
  schedules(query: ScheduleQuery): Promise<StoredSchedule[]>;
  swapSchedule(swap: ScheduleSwap, limits?: ScheduleLimits): Promise<SwapResult>;
  /** Totals by day, agent and model, as of each run's last pause or its end. Only erasing their tenant removes them. */
  spending(query: SpendingQuery): Promise<SpendingRow[]>;
  /** Who holds a `once` key. */
  claim(key: string): Promise<Claim | undefined>;
  thread(threadId: string): Promise<StoredThread | undefined>;
  /** The ids of the threads whose runs are all over and unchanged since `before`. */
  idleThreads(before: number): Promise<string[]>;
  /** The id of the run to which a message with this key was steered. */
  steeredRun(threadId: string, key: string): Promise<string | undefined>;
  /** A thread's checkpoint of that name, unless the journal lacks the commit at which it was taken. */
  checkpoint(threadId: string, name: string): Promise<string | undefined>;
  /** A checkpoint's parts, oldest first. */
  checkpointParts(threadId: string, name: string, query?: PartQuery): Promise<{ n: number; body: string }[]>;
  /** Replaces a checkpoint, if the fence holds. */
  saveCheckpoint(fence: Fence, checkpoint: NewCheckpoint): Promise<void>;
  /**
   * Removes a thread with its runs, checkpoints and messages, and every value that only they refer to, if the fence holds.
   * Its claims stay. Of a thread that is pruned at some time, the store remembers whose it was, if other data may name it.
   */
  deleteThread(fence: Fence, prunedAt?: number): Promise<boolean>;
  /**
   * Removes what memory, the cache, the buffered signals and the audit trail keep of a thread, of a user and the user's
   * pruned threads, or of a tenant, and publishes the deletion. A pruned thread needs no `tenantId`.
   */
  erase(subject: DataSubject, at: number): Promise<void>;
  /** Takes back what some runs have saved to memory, and publishes that they are dropped. */
  eraseRuns(dropped: DroppedRuns, at: number): Promise<void>;
  /** Whether any of these has been erased after a time that is less than `RECENT` ago. */
  wasErased(subjects: readonly DataSubject[], after: number): Promise<boolean>;
  /** Takes what has been deleted out of the store's files too, as far as it can. */
  wipe(): Promise<void>;
  lease(threadId: string): Promise<Lease | undefined>;
  /** Replaces or removes a thread's lease, if its token is still `expected`. */
  swapLease(threadId: string, expected: string | undefined, next: Lease | undefined): Promise<boolean>;
  close(): Promise<void>;
  /** Equal for two stores, or a store and a part, that were opened at the same location. */
  readonly place?: unknown;
  /** A store that can read without waiting lets a getter load a thread's history at the moment when it is read. */
  readonly sync?: SyncReads;
  /** Without a feed, a runtime polls the lengths of the runs that it executes. */
  readonly feed?: Feed;
  readonly outbox: Outbox;
  readonly signals: Signals;
  readonly audit: Audit;
  readonly budgets: Budgets;
  readonly throttles: Throttles;
}

/** Two reads of a `Store`, without promises. */
export type SyncReads = {
  [Name in "readThread" | "blobs"]: (...args: Parameters<Store[Name]>) => Awaited<ReturnType<Store[Name]>>;
};

/** Picks the large strings, by their keys in an event, that a store may leave unread. Each is replaced by the bytes of its hash. */
export type Deferral = (event: JournalEvent, keys: readonly string[]) => boolean;

/** A place in a thread's journal: after all of its earlier runs, and after so many events of this run. */
export interface JournalPosition {
  runId: string;
  after: number;
}

/** The events of one commit, and the position at its end. */
export interface StoredCommit extends JournalPosition {
  events: JournalEvent[];
}

/** A cache of what a thread's events come to. Data that is seldom needed goes into parts, which are read separately. */
export interface NewCheckpoint {
  name: string;
  position: JournalPosition;
  body: string;
  /** Removes the parts that were saved under this name before. */
  reset?: boolean;
  /** One more part, and the terms by which it can be found. */
  part?: { body: string; terms?: readonly number[] };
}

/** Which parts of a checkpoint to read. */
export interface PartQuery {
  /** Only parts that have one of these terms. */
  terms?: readonly [number, number];
  /** The `n` of the last part of the previous page. */
  after: number;
  limit: number;
}

/** Notifications between the processes that share a store. */
export interface Feed {
  /** Returns a function that stops watching. */
  watch(runId: string, watcher: Watcher): () => void;
  /** Calls back when some run may have become due. A call can be lost. */
  onDue(listener: () => void): () => void;
  /** Undefined unless another process follows the run. The number changes when a follower joins. */
  audience(runId: string): number | undefined;
  /** Sends a little JSON, which is not stored and can be lost, to the other processes that follow a run. */
  publish(runId: string, value: unknown): void;
}

/** Watches a run's journal. A watcher with `onLive` follows the run, and is told of its writer's commits at once too. */
export interface Watcher {
  onGrown(): void;
  onLive?(value: unknown): void;
}

/** Events to append, and the conditions on which. */
export interface Commit {
  runId: string;
  /** How many events the writer has seen. */
  after: number;
  events: JournalEvent[];
  fence?: Fence;
  /** For the first commit of a new thread: also takes that thread's lease. The commit is `"fenced"` if the thread has one. */
  takes?: { threadId: string; lease: Lease };
  /** For a run's first commit: its thread must have this owner, or none. */
  owner?: string;
  /** For the first commit of a tick's run: moves its schedule on. The commit is `"fenced"` if the schedule has changed. */
  tick?: ScheduleSwap;
  /** The entries that its decisions add to the audit trail. */
  audit?: AuditEntry[];
  /** Reach the disk before returning, so that a power cut cannot forget it. */
  flush?: boolean;
}

/** Proof that a writer holds a thread. For a run in the background, `threadId` is the id of that run's own lease. */
export interface Fence {
  threadId: string;
  token: string;
  /** Whether it still holds, and will for a while. */
  confirm?(): boolean | Promise<boolean>;
}

/**
 * `"behind"`: the run has events that the writer has not seen. `"fenced"`: the lease has passed to another.
 * `"duplicate"`: a run with the same agent, tenant, user and key exists. `"claimed"`: another step holds a `once` key, or a signal is taken.
 * `"forbidden"`: the thread has another owner or tenant.
 */
export type AppendResult = "ok" | "behind" | "fenced" | "duplicate" | "claimed" | "forbidden";

/** The right to execute a thread's runs. The token is new for each holder. */
export interface Lease {
  token: string;
  worker: Worker;
  expiresAt: number;
}

/** Which runs to list. Every given condition must hold. */
export interface RunQuery {
  tenantId?: TenantFilter;
  idPrefix?: string;
  ids?: readonly string[];
  threadId?: string;
  agent?: string;
  userId?: string;
  key?: string;
  status?: readonly IndexedStatus[];
  /** That of its thread. */
  origin?: StoredThread["origin"];
  /** What its agent's name ends in. */
  agentSuffix?: string;
  /** Words that must all be in its inputs, its answer, its errors, its agent or its ids. */
  search?: string;
  /** The search leaves errors out, for a caller who may not read them. */
  skipsErrors?: boolean;
  /** Only runs that have this subject among their `sources`. */
  derivedFrom?: DataSubject;
  /** Only runs that are due by then, and that wait behind no other run of their thread. */
  dueBy?: number;
  /** The id of the last run of the previous page. */
  after?: string;
  newestFirst?: boolean;
  limit?: number;
}

/** Which requests to list. */
export interface RequestQuery {
  tenantId?: TenantFilter;
  idPrefix?: string;
  /** Leave out those that are decided or withdrawn. */
  open?: boolean;
  /** Only those of this user's runs. */
  userId?: string;
  threadId?: string;
  /** The id of the last request of the previous page. */
  after?: string;
  newestFirst?: boolean;
  limit?: number;
}

/** How long a store remembers that something was erased, in milliseconds. */
export const RECENT = 3_600_000;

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

/** The first event of a run. Every field is missing if the run has just been deleted. */
export const readHeader = async (store: Store, runId: string, isDeferred?: Deferral): Promise<EventOf<"run-created">> =>
  ((await store.read(runId, 0, 1, isDeferred))[0] ?? {}) as EventOf<"run-created">;

/** Every run that meets a query, read a page at a time. */
export async function* allRuns(store: Store, query: RunQuery): AsyncGenerator<RunSummary> {
  for (let { after } = query; ; ) {
    const page = await store.runs({ ...query, after, limit: PAGE });
    yield* page;
    if (page.length < PAGE) return;
    after = page.at(-1)?.id;
  }
}
