import { after } from "../../util/duration.ts";
import type { Failure, Outcome } from "../../util/errors.ts";
import { warn } from "../../util/errors.ts";
import { markSecrets } from "../../util/secrets.ts";
import type { NewEvent } from "../journal/events.ts";
import { isWithin } from "../journal/events.ts";
import type { Journal } from "../journal/journal.ts";
import type { Host } from "./lease.ts";
import { SkippedWrites } from "./skipped-writes.ts";

/** How an execution ended. */
export type ExecutionEnd<T> =
  | { type: "finished"; outcome: Outcome<T> }
  | { type: "paused"; wakeAt?: number; error?: Failure }
  | { type: "cancelled" };

/** A branch that cannot continue until something outside the run happens. */
export interface Wait {
  path: string;
  wakeAt?: number;
  /** What is missing, for a wait that no request or timer will end. */
  error?: Failure;
  /** Called when `wakeAt` comes while the run is still in memory. */
  onDue?(): void;
  /** The scope around the wait cannot end before the wait does. */
  binding?: boolean;
}

/** A step between its intent and its result. */
export interface RunningStep {
  path: string;
  isWrite: boolean;
  abort(): void;
  finished: Promise<unknown>;
}

/** How long a stopped run waits for its running steps, in milliseconds. */
const GRACE = 2000;

/** What a branch gets in place of a result when it is not to continue. Each is a new promise, so that it can be collected. */
export const never = (): Promise<never> => new Promise(() => {});

/**
 * A run in memory, from a start or a resume to the next pause or the end. It delivers results to the run's code one
 * at a time, and pauses the run when some branch waits and no other can make progress.
 */
export class Execution {
  readonly journal: Journal;
  readonly host: Host;
  /** By path. */
  running = new Map<string, RunningStep>();
  readonly skipped = new SkippedWrites();
  /** Once true, no step starts and no result is delivered. */
  stopped = false;
  cancelled = false;
  /** A decision arrived too late for this execution, so the run needs another. */
  missedDecision = false;
  /** Text that must not reach the journal in an error, and whose place in any other event is marked. */
  secrets: () => string[] = () => [];
  /** By the path of a background call: what stops it when it is cancelled. */
  readonly cancellers = new Map<string, () => void>();
  readonly #waits = new Map<string, Wait & { resolve(): void; clearTimer?(): void }>();
  /** Results to deliver, the next one last. */
  readonly #ready: { order: number; resolve(): void }[] = [];
  readonly #end: Promise<ExecutionEnd<unknown>>;
  readonly #onLeave = new Set<(left: { isPaused: boolean }) => void>();
  #resolve!: (end: ExecutionEnd<unknown>) => void;
  #reject!: (error: unknown) => void;
  #holds = 0;
  #isScheduled = false;
  #isOver = false;
  /** Some branch waits for the next resume, and a decision may free it. */
  #isBlocked = false;

  constructor(journal: Journal, host: Host) {
    this.journal = journal;
    this.host = host;
    this.#end = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    journal.onExternal = (event) => {
      if (event.type === "cancel-requested") this.cancel();
      if (event.type !== "decided" && event.type !== "call-cancelled") return;
      this.missedDecision ||= this.#isOver || this.#isBlocked;
      if (event.type === "decided") this.wake(event.path);
      else this.cancellers.get(event.path)?.();
    };
  }

  /** Rejects only if the journal cannot be written. */
  run<T>(body: () => Promise<Outcome<T>>): Promise<ExecutionEnd<T>> {
    if (!this.stopped)
      body().then((outcome) => this.stopped || this.#finish({ type: "finished", outcome }), this.crash);
    return this.#end as Promise<ExecutionEnd<T>>;
  }

  /** Ends the run for good. */
  cancel(): void {
    this.cancelled ||= !this.stopped;
    for (const step of this.#stop({ type: "cancelled" })) step.abort();
  }

  /** Pauses the run so that another process can resume it. Writes are left to finish, so that none is in doubt. */
  suspend(): void {
    for (const step of this.#stop({ type: "paused", wakeAt: this.host.now() })) if (!step.isWrite) step.abort();
  }

  /** Stops without writing to the journal again, which leaves the run as a killed process would. */
  readonly crash = (error: unknown): void => {
    this.#close();
    this.#reject(error);
  };

  /** A failure as it is recorded: with the place where it first occurred, and without secrets. */
  failure(error: Failure, path: string | undefined): Failure {
    const redact = (text: string) => this.secrets().reduce((rest, secret) => rest.replaceAll(secret, "[secret]"), text);
    return { path, ...error, message: redact(error.message), ...(error.stack && { stack: redact(error.stack) }) };
  }

  record(event: NewEvent): void {
    if (this.#isOver) return;
    this.journal.record(markSecrets(event, this.secrets()));
    if (event.type === "call-cancelled") this.cancellers.get(event.path)?.();
    this.#schedule();
  }

  commit(): Promise<void> {
    return this.useStore(this.#commit);
  }

  readonly #commit = () => this.journal.commit();

  /** Runs a store operation. If it fails, the run crashes and the caller never continues, so no user code can catch that. */
  useStore<T>(operation: () => Promise<T>): Promise<T> {
    if (this.#isOver) return never();
    this.#holds++;
    return operation().then(this.#releaseWith, this.#crashAndHang);
  }

  readonly #releaseWith = <T>(result: T): T => {
    this.release();
    return result;
  };

  readonly #crashAndHang = (error: unknown): Promise<never> => {
    this.crash(error);
    return never();
  };

  /** Calls back when this execution ends, and says whether the run is only paused. Returns a function that unsubscribes. */
  readonly onLeave = (listener: (left: { isPaused: boolean }) => void): (() => void) => {
    if (this.#isOver) listener({ isPaused: false });
    else this.#onLeave.add(listener);
    return () => void this.#onLeave.delete(listener);
  };

  /** Keeps the run from pausing until `release` is called. */
  retain(): void {
    this.#holds++;
  }

  readonly release = (): void => {
    if (--this.#holds === 0 && (this.#waits.size > 0 || this.skipped.isAwaited)) this.#schedule();
  };

  /** Keeps the run from pausing until a promise settles. */
  hold<T>(work: Promise<T>): Promise<T> {
    this.#holds++;
    work.then(this.release, this.release);
    return work;
  }

  /**
   * Resolves when a result is next in line: stored results go in the journal's `order`, then new ones as they came.
   * Each gets an iteration of the event loop to itself, so a race has the same winner on every replay.
   */
  deliver(order = Number.POSITIVE_INFINITY): Promise<void> {
    return new Promise((resolve) => {
      const ready = this.#ready;
      let index = 0;
      while (index < ready.length && (ready[index]?.order as number) > order) index++;
      ready.splice(index, 0, { order, resolve });
      this.#schedule();
    });
  }

  /** Resolves when the path is decided or `wake` is called for it. */
  wait(wait: Wait): Promise<void> {
    if (this.stopped) return never();
    this.#isBlocked ||= wait.error !== undefined;
    return new Promise((resolve) => {
      const { wakeAt, onDue } = wait;
      const clearTimer = wakeAt !== undefined && onDue ? after(wakeAt - this.host.now(), onDue) : undefined;
      this.#waits.set(wait.path, { ...wait, resolve, clearTimer });
      this.#schedule();
    });
  }

  /** Resolves when the code has come to all of the run's earlier writes, or no branch can come any further. */
  awaitSkipped(): Promise<void> {
    this.#schedule();
    return this.skipped.settled();
  }

  wake(path: string): void {
    const wait = this.#waits.get(path);
    if (!wait) return;
    this.#removeWait(path);
    void this.deliver().then(wait.resolve);
  }

  /** Cancels what is still running inside a scope that has returned, and waits for what cannot be cancelled. */
  async drain(scope: string): Promise<void> {
    for (const { path, binding } of this.#waits.values()) if (isWithin(path, scope) && !binding) this.#removeWait(path);
    for (const { id, path, kind } of this.journal.state.requests.values()) {
      if (isWithin(path, scope) && kind !== "in_doubt") this.record({ type: "withdrawn", path, requestId: id });
    }
    const steps = [...this.running.values()].filter(({ path }) => isWithin(path, scope));
    for (const step of steps) if (!step.isWrite) step.abort();
    await Promise.all(steps.map(({ finished }) => finished));
  }

  #schedule(): void {
    if (this.#isScheduled || this.#isOver) return;
    this.#isScheduled = true;
    setImmediate(this.#tick);
  }

  readonly #tick = (): void => {
    this.#isScheduled = false;
    if (this.#isOver) return;
    const next = this.stopped ? undefined : this.#ready.pop();
    if (next) {
      next.resolve();
      this.#schedule();
    } else if (this.journal.hasPending) void this.commit();
    else if (this.#holds === 0 && this.skipped.isAwaited) {
      this.skipped.wake();
      this.#schedule();
    } else if (this.#holds === 0 && this.#waits.size > 0 && !this.stopped) this.#pause();
  };

  #pause(): void {
    const waits = [...this.#waits.values()];
    const wakeAt = waits.reduce((first, wait) => Math.min(first, wait.wakeAt ?? first), Number.POSITIVE_INFINITY);
    const error = waits.find((wait) => wait.error)?.error;
    this.#finish({ type: "paused", wakeAt: Number.isFinite(wakeAt) ? wakeAt : undefined, error });
  }

  #stop(end: ExecutionEnd<never>): RunningStep[] {
    if (this.stopped) return [];
    this.stopped = true;
    this.skipped.wake();
    // A step that waits for a person is doing no work.
    const waiting = [...this.#waits.keys()];
    const steps = [...this.running.values()].filter((step) => !waiting.some((path) => isWithin(path, step.path)));
    const finish = () => {
      clearTimer();
      this.#finish(end);
    };
    const clearTimer = after(GRACE, finish);
    void Promise.all(steps.map(({ finished }) => finished)).then(finish);
    return steps;
  }

  #finish(end: ExecutionEnd<unknown>): void {
    this.#close(end.type === "paused");
    this.#resolve(end);
  }

  #close(isPaused = false): void {
    this.stopped = true;
    this.#isOver = true;
    for (const path of this.#waits.keys()) this.#removeWait(path);
    for (const step of this.running.values()) step.abort();
    // A listener's error must not keep the run from pausing or ending.
    for (const listener of this.#onLeave) Promise.resolve({ isPaused }).then(listener).catch(warn);
    this.#onLeave.clear();
  }

  #removeWait(path: string): void {
    this.#waits.get(path)?.clearTimer?.();
    this.#waits.delete(path);
  }
}
