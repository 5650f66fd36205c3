import { setTimeout as delay } from "node:timers/promises";
import type { JournalEvent, RunStatus } from "../../core/journal/events.ts";
import { findRun } from "../../core/journal/store.ts";
import type { TenantFilter } from "../../core/journal/tenants.ts";
import { tenantStore } from "../../core/runtime/tenant-store.ts";
import { type Following, follow } from "../../core/runtime/watch/follow.ts";
import type { Hub } from "../../core/runtime/watch/hub.ts";
import type { Memory } from "../../features/memory/index.ts";
import type { Run, Runnable, Runtime, Store } from "../../index.ts";
import { StepwellError } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json.ts";
import { Bell, onAbort } from "../../util/signals.ts";
import type { AccessOptions } from "./access.ts";
import type { Capacity } from "./capacity.ts";
import { statusOf } from "./errors.ts";
import { eventsOf } from "./events.ts";
import type { GuardedOutput } from "./guarded-output.ts";
import type { ThreadWatchers } from "./thread-watchers.ts";

const ACTIVE: readonly (RunStatus | undefined)[] = ["queued", "running"];
/** How often to look whether another process has started a run, in milliseconds. */
const POLL = 1000;
const FLUSH_MS = 50;
const MAX_UNDELIVERED = 1000;

const closing = () => new StepwellError("closing", "The server is stopping. Try again in a moment.");

/** How a run is read. One that `isInThread` is part of a thread's stream, which counts once against the capacity. */
export type Reading = Following & { isInThread?: boolean };

/** The dependencies and settings of a {@link Service}. */
export interface ServiceOptions {
  runtime: Runtime;
  store: Store;
  hub: Hub;
  threads: ThreadWatchers;
  agents: readonly Runnable[];
  /** The agents that callers who are not admins can start. */
  publicAgents: readonly Runnable[];
  memory: Memory | undefined;
  capacity: Capacity;
  concurrency: number;
  /** Whether a scheduler, and not this server, resumes runs after a decision. */
  isScheduled: boolean;
  launch: JsonObject | undefined;
  canDecide: AccessOptions["canDecide"];
  onError(error: unknown): void;
}

/** Executes runs independently of any connection, and tracks the streams that watch them. It does no authorization. */
export class Service {
  readonly parts: Omit<ServiceOptions, "store">;
  readonly #store: Store;
  /** Settles when the worker loop stops. */
  readonly working: Promise<void>;
  /** The latest runs whose client left before the reply, and may still retry. */
  readonly undelivered = new Set<string>();
  /** The runs that requests have started, keyed by run id once the id is known. */
  readonly #executing = new Map<unknown, Promise<unknown>>();
  readonly #byTenant = new Map<string | undefined, number>();
  readonly #draining = new AbortController();
  readonly #closed = new AbortController();
  #readers = 0;
  #readerLeftAt = 0;
  #resumers = 0;
  #isSuspended = false;

  constructor({ store, ...parts }: ServiceOptions) {
    this.parts = parts;
    this.#store = store;
    const { runtime, concurrency } = parts;
    this.working = concurrency > 0 ? runtime.work({ concurrency, signal: this.#draining.signal }) : Promise.resolve();
  }

  /** The store, as far as a request may read it. Routes have it as their session's `store`. */
  storeFor(tenantId: TenantFilter): Store {
    return tenantStore(this.#store, tenantId);
  }

  get isDraining(): boolean {
    return this.#draining.signal.aborted;
  }

  /** Whether streams have been ended, though their runs may continue. */
  get isClosed(): boolean {
    return this.#closed.signal.aborted;
  }

  /** Notes whether the client of a run was still there for its reply. */
  noteDelivery(runId: string, isDelivered: boolean): void {
    this.undelivered.delete(runId);
    if (!isDelivered) this.undelivered.add(runId);
    const [oldest = ""] = this.undelivered;
    if (this.undelivered.size > MAX_UNDELIVERED) this.undelivered.delete(oldest);
  }

  /** Throws if there are too many streams. Call it before starting the work that the stream would report. */
  admitReader(): void {
    const { streams } = this.parts.capacity;
    if (this.#readers >= streams)
      throw new StepwellError(
        "too_many_streams",
        `The server allows at most ${streams} streams at once. Try again later.`,
      );
  }

  /** Throws if there is no room for a run. A tenant gets no more new runs than are left for the others. */
  #admitRun(tenantId: string | undefined, key: unknown): void {
    const { capacity } = this.parts;
    if (this.isDraining) throw closing();
    if (this.#executing.size >= capacity.runs && !this.#executing.has(key))
      throw new StepwellError(
        "too_many_runs",
        `The server executes at most ${capacity.runs} runs at once. Try again later.`,
      );
    const own = this.#byTenant.get(tenantId) ?? 0;
    if (tenantId !== undefined && own >= capacity.runs - this.#executing.size)
      throw new StepwellError(
        "too_many_runs",
        `The tenant has ${own} runs in progress, which is its share of the server's capacity. Try again later.`,
      );
  }

  /**
   * Starts executing a run, and resolves to its id as soon as it is stored. An error before that goes to the caller. A
   * run whose id is `known` counts once against the capacity, however many requests execute it.
   */
  async execute(
    begin: (onStart: (runId: string) => void) => Promise<Run>,
    { known, tenantId }: { known?: string; tenantId?: string },
  ): Promise<string> {
    const { hub, onError } = this.parts;
    const key = known ?? Symbol();
    this.#admitRun(tenantId, key);
    this.#byTenant.set(tenantId, (this.#byTenant.get(tenantId) ?? 0) + 1);
    const leave = () => {
      const left = Number(this.#byTenant.get(tenantId)) - 1;
      return left > 0 ? this.#byTenant.set(tenantId, left) : this.#byTenant.delete(tenantId);
    };
    return new Promise((resolve, reject) => {
      let stored: string | undefined;
      const onStart = (runId: string) => {
        if (runId !== key && this.#executing.delete(key)) this.#count(runId, executing);
        stored = runId;
        resolve(runId);
      };
      const onFailure = (error: unknown) => {
        if (!stored) return reject(error);
        hub.forget(stored);
        if ((statusOf(error) ?? 500) >= 500) onError(error);
      };
      const executing: Promise<unknown> = Promise.resolve()
        .then(() => begin(onStart))
        .then(({ id }) => {
          resolve(id);
          // A run that has gone into the background is still executing.
          return this.#untilLeft(id);
        }, onFailure)
        .finally(leave);
      this.#count(key, executing);
    });
  }

  /** Resolves when this process no longer executes a run. */
  async #untilLeft(runId: string): Promise<void> {
    const { hub } = this.parts;
    if (!hub.executing.has(runId)) return;
    await new Promise<void>((resolve) => {
      const forget = hub.watch(runId, () => {
        if (hub.executing.has(runId)) return;
        forget();
        resolve();
      });
    });
  }

  /** Resolves when this process executes nothing, not even the reports that no request has started. */
  async #untilIdle(): Promise<void> {
    const { executing } = this.parts.hub;
    await Promise.allSettled([this.working, ...this.#executing.values()]);
    while (executing.size > 0) await Promise.all([...executing].map((runId) => this.#untilLeft(runId)));
  }

  #count(key: unknown, executing: Promise<unknown>): void {
    const all: Promise<unknown> = Promise.all([this.#executing.get(key), executing]).finally(
      () => this.#executing.get(key) === all && this.#executing.delete(key),
    );
    this.#executing.set(key, all);
  }

  /** Resumes a run. Resolves once the run is active, or once the attempt to resume it has settled. */
  async resume(runId: string, { retry }: { retry?: boolean } = {}): Promise<void> {
    const { runtime, hub } = this.parts;
    // Only the store is reliable here: a run stays in `#executing` for a moment after it stops, and a wake-up may be
    // stale.
    const isActive = async () => {
      const run = await findRun(this.#store, runId);
      return run?.status === "background" ? run.dueAt === 0 : ACTIVE.includes(run?.status);
    };
    if (this.#executing.has(runId) && (await isActive())) return;
    const bell = new Bell();
    let settled: Promise<Run> | undefined;
    await this.execute(
      (onStart) => {
        const resumed = runtime.resume(runId, { retry, onStart });
        return resumed.finally(() => {
          settled = resumed;
          bell.ring();
        });
      },
      { known: runId },
    );
    const forget = hub.watch(runId, bell.ring);
    this.#resumers++;
    try {
      while (!settled && !(await isActive())) await bell.wait(POLL);
      await settled;
      if (settled && this.#isSuspended) throw closing();
    } finally {
      this.#resumers--;
      forget();
    }
  }

  /** A run's events, in batches. They end when the server does. */
  follow(runId: string, following: Reading, output?: GuardedOutput) {
    const shown = (stored: JournalEvent) => eventsOf(output?.filter(stored) ?? stored, runId);
    const read = (signal: AbortSignal) =>
      follow(this.#store, this.parts.hub, runId, shown, { ...following, mayStream: output?.mayStream, signal });
    return following.isInThread ? read(following.signal) : this.stream(following.signal, read);
  }

  /** Counts a stream while it is read. The signal that `read` gets also aborts when the server closes. */
  async *stream<T>(signal: AbortSignal, read: (signal: AbortSignal) => AsyncIterable<T>): AsyncGenerator<T> {
    const either = new AbortController();
    const stops = [signal, this.#closed.signal].map((each) => onAbort(each, () => either.abort()));
    this.#readers++;
    try {
      yield* read(either.signal);
    } finally {
      either.abort();
      this.#readers--;
      this.#readerLeftAt = Date.now();
      for (const stop of stops) stop();
    }
  }

  /** Refuses new work, waits up to `drain` milliseconds for running runs, and suspends the rest. */
  async close(drain: number): Promise<void> {
    this.#draining.abort();
    const timer = new AbortController();
    const timeout = delay(drain, undefined, { signal: timer.signal }).catch(() => {});
    await Promise.race([this.#untilIdle(), timeout]);
    timer.abort();
    const mayBeRefused = this.#resumers > 0;
    this.#isSuspended = true;
    await this.parts.runtime.close();
    // Open streams get the last events first, and waiting requests get the run's current state.
    await Promise.all([this.#waitForReaders(200), mayBeRefused && delay(50)]);
    this.#closed.abort();
    await this.#waitForReaders(200);
  }

  async #waitForReaders(maxMs: number): Promise<void> {
    // The last frames of a stream that has just ended may still be on their way to the socket.
    if (this.#readers === 0 && Date.now() - this.#readerLeftAt > FLUSH_MS) return;
    for (let waited = 0; this.#readers > 0 && waited < maxMs; waited += 10) await delay(10);
    await delay(FLUSH_MS);
  }
}
