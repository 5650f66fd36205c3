import type { Claim, JournalEvent, Request, RunStatus, Worker } from "./events.ts";
import type { ByModel, Usage } from "./usage.ts";

/** Where journals are kept. Hold one and pass it on, but do not call or implement it: its members may change in any release. */
export interface Store {
  /** Adds events to a run and updates the indexes, all or nothing. */
  append(commit: Commit): Promise<AppendResult>;
  /**
   * A run's events, skipping the first `after`; `after` is 0 or where an earlier commit ended. Given `enough`, a
   * store may stop at the end of any commit once it has that many.
   */
  read(runId: string, after?: number, enough?: number): Promise<JournalEvent[]>;
  /** Runs, oldest first unless `newestFirst`. */
  runs(query: RunQuery): Promise<RunSummary[]>;
  /** Requests, oldest first. */
  requests(query: RequestQuery): Promise<Request[]>;
  /** Who holds a `once` key. */
  claim(key: string): Promise<Claim | undefined>;
  /** Removes a thread's runs and every value that only they refer to, if the fence holds. Its claims stay. */
  deleteThread(fence: Fence): Promise<boolean>;
  lease(threadId: string): Promise<Lease | undefined>;
  /** Replaces or removes a thread's lease, if its token is still `expected`. */
  swapLease(threadId: string, expected: string | undefined, next: Lease | undefined): Promise<boolean>;
  close(): Promise<void>;
  /** A store without one is polled by each run. */
  readonly feed?: Feed;
  /** A scheduler needs it. */
  readonly outbox?: Outbox;
}

/** Word between the processes that share a store. */
export interface Feed {
  /** Gives the way to stop watching. */
  watch(runId: string, watcher: Watcher): () => void;
  /** Calls back when some run may have become due. A call can be lost. */
  onDue(listener: () => void): () => void;
  /** Nothing, unless another process follows the run. The number changes when someone joins. */
  audience(runId: string): number | undefined;
  /** Sends a little JSON, which is not stored and can be lost, to the other processes that follow a run. */
  tell(runId: string, value: unknown): void;
}

/** One who watches a run's journal. With `onLive` they follow the run: they hear at once of its writer's commits too. */
export interface Watcher {
  onGrown(): void;
  onLive?(value: unknown): void;
}

/** What a scheduler has yet to hear. It is written with the journal, so no crash comes between the two. */
export interface Outbox {
  /** Tells this store from others that share a scheduler. */
  readonly name: string;
  /** Begins to keep letters, with one for each run that is not over. */
  open(): Promise<void>;
  /** Letters to deliver. They are given out again soon, unless they are struck off. */
  take(limit: number): Promise<Letter[]>;
  /** A run's letter, if it has one. */
  peek(runId: string): Promise<Pick<Letter, "runId" | "n">[]>;
  /** Removes letters, unless there has been news of their runs since. */
  strike(letters: readonly Pick<Letter, "runId" | "n">[]): Promise<void>;
}

/** What last happened to a run. */
export type News = "decided" | "cancelled" | "changed";

/** The latest news of one run. */
export interface Letter {
  n: number;
  runId: string;
  news: News;
  /** Absent if it has been deleted. */
  run?: RunSummary;
}

/** Events to append, and the conditions on which. */
export interface Commit {
  runId: string;
  /** How many events the writer has seen. */
  after: number;
  events: JournalEvent[];
  fence?: Fence;
  /** Reach the disk before returning, so that a power cut cannot forget it. */
  flush?: boolean;
}

/** Proof that a writer holds a thread. */
export interface Fence {
  threadId: string;
  token: string;
  /** Whether it still holds, and will for a while. */
  confirm?(): boolean | Promise<boolean>;
}

/**
 * `"behind"`: the run has events that the writer has not seen. `"fenced"`: the lease has passed to another.
 * `"duplicate"`: a run with the same agent, user and key exists. `"claimed"`: another step holds a `once` key.
 */
export type AppendResult = "ok" | "behind" | "fenced" | "duplicate" | "claimed";

/** The right to drive a thread's runs. The token is new for each holder. */
export interface Lease {
  token: string;
  worker: Worker;
  expiresAt: number;
}

/** A row of the run list. */
export interface RunSummary {
  id: string;
  threadId: string;
  agent: string;
  kind: string;
  userId?: string;
  key?: string;
  /** The start of the input. */
  title: string;
  status: RunStatus;
  createdAt: number;
  updatedAt: number;
  /** From when a worker could make progress. Absent if the run is over or only a person can move it. */
  dueAt?: number;
  /** As of the last pause or the end. */
  usage: Usage;
  models?: ByModel;
}

/** Which runs to list. Every given condition must hold. */
export interface RunQuery {
  idPrefix?: string;
  threadId?: string;
  agent?: string;
  userId?: string;
  key?: string;
  status?: readonly RunStatus[];
  /** Text in its title, its agent or one of its ids. The case of A to Z does not count. */
  search?: string;
  dueBy?: number;
  /** The id of the last run of the previous page. */
  after?: string;
  newestFirst?: boolean;
  limit?: number;
}

/** Which requests to list. */
export interface RequestQuery {
  idPrefix?: string;
  /** Leave out those that are decided or withdrawn. */
  open?: boolean;
  /** Only those of this user's runs. */
  userId?: string;
  /** The id of the last request of the previous page. */
  after?: string;
  limit?: number;
}
