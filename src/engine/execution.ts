import type { Failure } from "../journal/errors.ts";
import { warn } from "../journal/errors.ts";
import { type Draft, isWithin, type JournalEvent, type Outcome } from "../journal/events.ts";
import type { Journal } from "../journal/journal.ts";
import { after } from "./duration.ts";
import type { Host } from "./host.ts";
import type { StandIn } from "./stand-in.ts";

/** How one stretch of a run came to an end. */
export type Ending<T> =
  | { type: "finished"; outcome: Outcome<T> }
  | { type: "parked"; wakeAt?: number; error?: Failure }
  | { type: "cancelled" };

/** A branch that cannot go on until something outside the run happens. */
export interface Wait {
  path: string;
  wakeAt?: number;
  /** What is missing, for a wait that no request or timer will end. */
  error?: Failure;
  /** Called when `wakeAt` comes while the run is still in memory. */
  onDue?(): void;
  /** Its scope cannot end before it does. */
  binding?: boolean;
}

/** A step between its intent and its result. */
export interface Flight {
  path: string;
  isWrite: boolean;
  abort(): void;
  landed: Promise<unknown>;
}

/** How long a stopped run waits for the steps in flight, in milliseconds. */
const GRACE = 2000;

/** What a branch gets in place of a result when it is not to continue. A fresh one can be collected. */
export const never = (): Promise<never> => new Promise(() => {});

/**
 * One stretch of a run in memory, from a start or a resume to the next pause or the end. It hands results to
 * the run's code one at a time, and parks the run when some branch waits and none can move.
 */
export class Execution {
  readonly journal: Journal;
  readonly host: Host;
  readonly standIn: StandIn | undefined;
  /** By path. */
  flights = new Map<string, Flight>();
  /** Once true, no step starts and no result is handed over. */
  stopped = false;
  cancelled = false;
  /** A decision came in after the run had parked. */
  missedNews = false;
  readonly #waits = new Map<string, Wait & { resolve(): void; clearTimer?(): void }>();
  /** Results to hand over, the next one last. */
  readonly #ready: { order: number; resolve(): void }[] = [];
  readonly #ending: Promise<Ending<unknown>>;
  readonly #leaving = new Set<(left: { isPaused: boolean }) => void>();
  #resolve!: (ending: Ending<unknown>) => void;
  #reject!: (error: unknown) => void;
  #busy = 0;
  #ticking = false;
  #over = false;
  /** Some branch waits for the next resume, and may be freed by a decision. */
  #blocked = false;

  /** Text that must not reach the journal in an error. */
  secrets: () => string[] = () => [];

  constructor(journal: Journal, host: Host, standIn?: StandIn) {
    this.standIn = standIn;
    this.journal = journal;
    this.host = host;
    this.#ending = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    journal.onNews = (event) => this.#hear(event);
  }

  /** Rejects only if the journal cannot be written. */
  run<T>(body: () => Promise<Outcome<T>>): Promise<Ending<T>> {
    if (!this.stopped) {
      body().then(
        (outcome) => this.stopped || this.#end({ type: "finished", outcome }),
        (error) => this.crash(error),
      );
    }
    return this.#ending as Promise<Ending<T>>;
  }

  /** Ends the run for good. */
  cancel(): void {
    this.cancelled ||= !this.stopped;
    for (const flight of this.#stop({ type: "cancelled" })) flight.abort();
  }

  /** Puts the run down for another process to take up. Writes are left to finish, so that none falls in doubt. */
  suspend(): void {
    for (const flight of this.#stop({ type: "parked", wakeAt: this.host.now() })) if (!flight.isWrite) flight.abort();
  }

  /** Gives up without another word to the journal, which is as a killed process leaves it. */
  crash(error: unknown): void {
    this.#close();
    this.#reject(error);
  }

  /** A failure as it is recorded: with the place where it first occurred, and without secrets. */
  failure(error: Failure, path: string | undefined): Failure {
    const scrub = (text: string) => this.secrets().reduce((rest, secret) => rest.replaceAll(secret, "[secret]"), text);
    return { path, ...error, message: scrub(error.message), ...(error.stack && { stack: scrub(error.stack) }) };
  }

  record(draft: Draft): void {
    if (this.#over) return;
    this.journal.record(draft);
    this.#schedule();
  }

  commit(): Promise<void> {
    return this.write(() => this.journal.commit());
  }

  /** Uses the store. If that fails the run crashes and the caller never continues, so no user code can catch it. */
  write<T>(operation: () => Promise<T>): Promise<T> {
    if (this.#over) return never();
    const leave = this.enter();
    return new Promise((resolve) => {
      const succeed = (result: T) => {
        leave();
        resolve(result);
      };
      operation().then(succeed, (error) => this.crash(error));
    });
  }

  /** Calls back when this stretch ends, and says whether the run is only parked. Returns the way to call that off. */
  onLeave(listener: (left: { isPaused: boolean }) => void): () => void {
    if (this.#over) listener({ isPaused: false });
    else this.#leaving.add(listener);
    return () => void this.#leaving.delete(listener);
  }

  /** Keeps the run from parking until the returned function is called. */
  enter(): () => void {
    this.#busy++;
    return () => {
      if (--this.#busy === 0) this.#schedule();
    };
  }

  /** Keeps the run from parking until a promise settles. */
  hold<T>(work: Promise<T>): Promise<T> {
    const leave = this.enter();
    work.then(leave, leave);
    return work;
  }

  /**
   * Resolves when it is this result's turn: stored ones go in the journal's `order`, then new ones as they came.
   * Each gets a turn of the event loop to itself, so a race has the same winner on every replay.
   */
  inTurn(order = Number.POSITIVE_INFINITY): Promise<void> {
    return new Promise((resolve) => {
      const index = this.#ready.findIndex((other) => other.order <= order);
      this.#ready.splice(index < 0 ? this.#ready.length : index, 0, { order, resolve });
      this.#schedule();
    });
  }

  /** Resolves when the path is decided or `wake` is called for it. */
  wait(wait: Wait): Promise<void> {
    if (this.stopped) return never();
    this.#blocked ||= wait.error !== undefined;
    return new Promise((resolve) => {
      const { wakeAt, onDue } = wait;
      const clearTimer = wakeAt !== undefined && onDue ? after(wakeAt - this.host.now(), onDue) : undefined;
      this.#waits.set(wait.path, { ...wait, resolve, clearTimer });
      this.#schedule();
    });
  }

  wake(path: string): void {
    const wait = this.#waits.get(path);
    if (!wait) return;
    this.#forget(path);
    void this.inTurn().then(wait.resolve);
  }

  /** Calls off what is still going on inside a scope that has returned, and waits for what cannot be called off. */
  async drain(scope: string): Promise<void> {
    for (const { path, binding } of this.#waits.values()) if (isWithin(path, scope) && !binding) this.#forget(path);
    for (const { id, path, kind } of this.journal.state.requests.values()) {
      if (isWithin(path, scope) && kind !== "in_doubt") this.record({ type: "withdrawn", path, requestId: id });
    }
    const flights = [...this.flights.values()].filter(({ path }) => isWithin(path, scope));
    for (const flight of flights) if (!flight.isWrite) flight.abort();
    await Promise.all(flights.map(({ landed }) => landed));
  }

  #hear(event: JournalEvent): void {
    if (event.type === "cancel-requested") this.cancel();
    if (event.type !== "decided") return;
    this.missedNews ||= this.#over || this.#blocked;
    this.wake(event.path);
  }

  #schedule(): void {
    if (this.#ticking || this.#over) return;
    this.#ticking = true;
    setImmediate(this.#tick);
  }

  readonly #tick = (): void => {
    this.#ticking = false;
    if (this.#over) return;
    const next = this.stopped ? undefined : this.#ready.pop();
    if (next) {
      next.resolve();
      this.#schedule();
    } else if (this.journal.hasPending) void this.commit();
    else if (this.#busy === 0 && this.#waits.size > 0 && !this.stopped) this.#park();
  };

  #park(): void {
    const waits = [...this.#waits.values()];
    const wakeAt = waits.reduce((first, wait) => Math.min(first, wait.wakeAt ?? first), Number.POSITIVE_INFINITY);
    const error = waits.find((wait) => wait.error)?.error;
    this.#end({ type: "parked", wakeAt: Number.isFinite(wakeAt) ? wakeAt : undefined, error });
  }

  #stop(ending: Ending<never>): Flight[] {
    if (this.stopped) return [];
    this.stopped = true;
    // A step that waits for a person has nothing in the air.
    const waiting = [...this.#waits.keys()];
    const flights = [...this.flights.values()].filter((flight) => !waiting.some((path) => isWithin(path, flight.path)));
    const end = () => {
      clearTimer();
      this.#end(ending);
    };
    const clearTimer = after(GRACE, end);
    void Promise.all(flights.map(({ landed }) => landed)).then(end);
    return flights;
  }

  #end(ending: Ending<unknown>): void {
    this.#close(ending.type === "parked");
    this.#resolve(ending);
  }

  #close(isPaused = false): void {
    this.stopped = true;
    this.#over = true;
    for (const path of this.#waits.keys()) this.#forget(path);
    for (const flight of this.flights.values()) flight.abort();
    // A listener's error is its own, and must not keep the run from coming to rest.
    for (const listener of this.#leaving) Promise.resolve({ isPaused }).then(listener).catch(warn);
    this.#leaving.clear();
  }

  #forget(path: string): void {
    this.#waits.get(path)?.clearTimer?.();
    this.#waits.delete(path);
  }
}
