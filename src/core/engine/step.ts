import { after } from "../../util/duration.ts";
import type { Failure, Outcome } from "../../util/errors.ts";
import { StepwellError } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import type { Json } from "../../util/json.ts";
import type { Claim, Effect, Label, Place, Release, Request, SignalWait, StoredDecision } from "../journal/events.ts";
import type { StepState } from "../journal/state.ts";
import { asStepOf } from "./current-step.ts";
import type { Execution, RunningStep } from "./execution.ts";

/** The context of one attempt at a step. */
export interface Attempt {
  /** Aborts on a timeout, and when the result is no longer wanted. */
  readonly signal: AbortSignal;
  /** The same for every attempt at this step. */
  readonly idempotencyKey: string;
}

/** What `reconcile` found: `{ output }` if the action happened, `null` if it did not. */
export type Reconciled<Output = unknown> = { output: Output } | null;

/** A business key under which work is done once in the whole store. */
export interface Once {
  /** Its hashes under the name of its tool or workflow, and then under each alias. A step holds all of them or none. */
  keys: Pick<Claim, "key" | "print">[];
  /** A later step's value, given the first step's. That is `undefined` if the first step's run has been deleted. */
  repeated(value: unknown): unknown;
}

/** A request or a wait for a signal, without the fields that the engine fills in. */
export interface Question
  extends Omit<Request, "id" | "runId" | "kind" | "path" | "createdAt" | "expiresAt">,
    Partial<Pick<SignalWait, "signal" | "replaces" | "isDetached" | "createdAt">> {
  kind: Request["kind"] | "signal";
  /** Milliseconds until it expires. */
  timeout?: number;
}

/** How many more attempts a step gets after a failure, and the first backoff in milliseconds. */
export interface Retries {
  count: number;
  backoff: number;
}

/** How a step is run and recorded. */
export interface StepOptions extends Label {
  effect: Effect;
  once?: Once;
  /** The `once` key of an earlier step, which is free again when this step has undone it. */
  releases?: Release;
  /** Recorded with the intent. */
  input?: Json;
  /** Milliseconds after which the step fails. */
  timeout?: number;
  retries?: Retries;
  /** The time at which the step is postponed, if it has not begun or is safe to repeat. */
  deadline?: number;
  /** Lets its result share the next commit, which is made as soon as the run has nothing else to do at once. */
  lazy?: boolean;
  /** Finds out whether an interrupted write took effect. */
  reconcile?(attempt: Attempt): Reconciled | PromiseLike<Reconciled>;
  /** If that cannot tell: ask a person (the default), or fail the step as `unsure`. */
  onInDoubt?: "ask" | "report";
  /** Tells that person which call it is. */
  about?: Pick<Request, "tool" | "toolCallId" | "input">;
  /** The step's value, given the output that the person reports. */
  reported?(output: unknown): unknown;
}

/** Why a step that has had no effect was left without an outcome. Its key can be used again. */
export type Postponement =
  | { type: "deadline" }
  // Its work has a question for a person.
  | { type: "question" }
  // It would spend `amount` of a limit that has less left.
  | { type: "limit"; name: string; amount: number }
  // It would pass a budget that it shares with other runs, and which begins anew at `until`.
  | { type: "budget"; reason: string; max: number; used: number; until?: number }
  // It has failed, and is to be tried again after `wait` milliseconds.
  | { type: "retry"; wait: number; failure: Failure }
  // What it was planned with has changed.
  | { type: "replan" }
  // It cannot run until the run is resumed, which is due at `wakeAt`.
  | { type: "blocked"; error: Failure; wakeAt?: number };

/** What one try at a step comes to. */
export type StepResult<T = unknown> =
  (Outcome<T> & { postponed?: undefined }) | { postponed: Postponement; value?: undefined; error?: undefined };

/** What a step needs of the scope that it runs in. */
export interface StepScope {
  readonly execution: Execution;
  readonly semaphore: Semaphore | undefined;
  readonly isOpen: boolean;
  place(key: string): Place;
  lookUp(key: string): StepState | undefined;
  ask(key: string, question: Question): Promise<StoredDecision>;
}

/** Limits how many steps run at once. A step needs a permit here and from every semaphore around this one. */
export class Semaphore {
  readonly #outer: Semaphore | undefined;
  readonly #queue: (() => void)[] = [];
  readonly #onWait: (() => void) | undefined;
  #free: number;

  constructor(size: number, outer?: Semaphore, onWait?: () => void) {
    this.#free = size;
    this.#outer = outer;
    this.#onWait = onWait;
  }

  /** Reports that a branch under this semaphore has begun to wait for a person or a time. */
  noteWait(): void {
    this.#onWait?.();
    this.#outer?.noteWait();
  }

  /** First come, first served. Inner permits are always taken before outer ones, which rules out a deadlock. */
  async acquire(): Promise<void> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#queue.push(resolve));
    if (this.#outer) await this.#outer.acquire();
  }

  release(): void {
    this.#outer?.release();
    const next = this.#queue.shift();
    if (next) next();
    else this.#free++;
  }
}

const FINISHED = Promise.resolve();

/** One step between its intent and its result: its abort signal, its time limits, and whether it is postponed. */
export class Step implements Attempt, RunningStep {
  readonly scope: StepScope;
  readonly key: string;
  readonly path: string;
  readonly options: StepOptions;
  readonly isWrite: boolean;
  /** The hash of its `once` key under the name with which the work was first tried, which the other system knows. */
  onceKey: string | undefined;
  #finished: Promise<void> | undefined;
  #onFinished: (() => void) | undefined;
  /** Rejects the attempt in progress, whether or not its work heeds the signal. */
  #reject: ((reason: unknown) => void) | undefined;
  #controller: AbortController | undefined;
  /** By the error that stands for each. Middleware may make several requests at once. */
  #postponements: Map<unknown, Postponement> | undefined;

  constructor(scope: StepScope, key: string, options: StepOptions, path = scope.place(key).path) {
    this.scope = scope;
    this.key = key;
    this.path = path;
    this.options = options;
    this.isWrite = options.effect === "write";
    this.onceKey = options.once?.keys[0]?.key;
  }

  /** Few steps are ever waited for, so this promise is made on demand. */
  get finished(): Promise<void> {
    this.#finished ??= new Promise((resolve) => {
      this.#onFinished = resolve;
    });
    return this.#finished;
  }

  finish(): void {
    this.#finished ??= FINISHED;
    this.#onFinished?.();
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  get idempotencyKey(): string {
    return idempotencyKeyOf(this.scope.execution.journal.state.id, this.path, this.onceKey);
  }

  /** Whether work is in progress whose result is still wanted. */
  get isActive(): boolean {
    return this.#reject !== undefined && !this.#controller?.signal.aborted;
  }

  abort(reason: unknown = new StepwellError("aborted", "The step was stopped.")): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(reason);
    // Work that heeds the signal gets a moment to say how far it came. A write is always waited for.
    if (!this.isWrite) setImmediate(() => this.#reject?.(reason));
  }

  /** Returns an error for the work to throw, so that `finally` blocks run. The step is postponed if the work fails with it. */
  postpone(why: Postponement, message = "The step was postponed."): Error {
    const error = new Error(message);
    this.#postponements ??= new Map();
    this.#postponements.set(error, why);
    return error;
  }

  /** Postpones the step now and leaves its work hanging, so that no `catch` in the work takes the pause for an error. */
  interrupt(why: Postponement): void {
    this.#reject?.(this.postpone(why));
  }

  /** Why the step is postponed, given what its work has thrown. */
  postponementFor(thrown: unknown): Postponement | undefined {
    return this.#postponements?.get(this.#controller?.signal.reason) ?? this.#postponements?.get(thrown);
  }

  /** Runs user code under the step's time limits. */
  perform<T>(work: (step: Step) => T): Promise<Awaited<T>> {
    if (this.#controller?.signal.aborted && this.scope.isOpen) this.#controller = undefined;
    const { timeout, deadline } = this.options;
    const stopTimers = timeout === undefined && deadline === undefined ? undefined : this.#startTimers();
    return new Promise((resolve, reject) => {
      const stop = () => {
        stopTimers?.();
        if (this.#reject === fail) this.#reject = undefined;
      };
      const fail = (error: unknown) => {
        stop();
        reject(error);
      };
      this.#reject = fail;
      try {
        asStepOf(this.scope.execution.journal.state, () => work(this)).then((result) => {
          stop();
          resolve(result);
        }, fail);
      } catch (error) {
        fail(error);
      }
    });
  }

  /** Returns a function that stops them. */
  #startTimers(): () => void {
    const { timeout = Infinity, deadline = Infinity } = this.options;
    const left = this.isWrite ? Infinity : deadline - this.scope.execution.host.now();
    const stopTimeout = after(timeout, () => {
      const reason = new StepwellError("timeout", `Timed out after ${timeout} ms.`);
      this.abort(reason);
      this.#reject?.(reason);
    });
    const stopDeadline = after(left, () => this.abort(this.postpone({ type: "deadline" })));
    return () => {
      stopTimeout();
      stopDeadline();
    };
  }
}

/** The idempotency key of a step. */
export const idempotencyKeyOf = (runId: string, path: string, onceKey: string | undefined): string =>
  onceKey?.slice(0, 32) ?? hash(`${runId} ${path}`, 32);
