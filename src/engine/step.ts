import { brand } from "../journal/brand.ts";
import { StepwellError } from "../journal/errors.ts";
import type { Effect, Label, Release } from "../journal/events.ts";
import type { Json } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import type { DoubtOptions } from "./doubt.ts";
import { after } from "./duration.ts";
import type { Flight } from "./execution.ts";
import type { Once } from "./once.ts";
import type { Scope } from "./scope.ts";

/** What a step's work is given. */
export interface Attempt {
  /** Aborts on a timeout, and when the result is no longer wanted. */
  readonly signal: AbortSignal;
  /** The same for every attempt at this step. */
  readonly idempotencyKey: string;
}

/** How a step is run and recorded. */
export interface StepOptions extends Label, DoubtOptions {
  effect: Effect;
  once?: Once;
  /** The `once` key of an earlier step, which is free again when this one has undone it. */
  releases?: Release;
  /** Recorded with the intent. */
  input?: Json;
  /** Milliseconds after which the step fails. */
  timeout?: number;
  /** The time at which the step is {@link Overdue}, if it has not begun or is safe to repeat. */
  deadline?: number;
  /** Let its result share the next commit, which is made as soon as the run has nothing else to do at once. */
  lazy?: boolean;
}

/** Thrown out of a step that is safe to repeat, to leave it without an outcome. Its key can then be used again. */
export class Postponed extends Error {
  static {
    brand(Postponed, "postponed");
  }
}

/** A step has reached its deadline. */
export class Overdue extends Postponed {
  static {
    brand(Overdue, "overdue");
  }
}

const LANDED = Promise.resolve();

/** One step on its way from intent to result. */
export class Step implements Attempt, Flight {
  readonly scope: Scope;
  readonly key: string;
  readonly path: string;
  readonly options: StepOptions;
  readonly isWrite: boolean;
  #landed: Promise<void> | undefined;
  #onLanded: (() => void) | undefined;
  /** Rejects the attempt in progress, whether or not its work heeds the signal. */
  #interrupt: ((reason: unknown) => void) | undefined;
  #controller: AbortController | undefined;

  constructor(scope: Scope, key: string, options: StepOptions) {
    this.scope = scope;
    this.key = key;
    this.path = scope.place(key).path;
    this.options = options;
    this.isWrite = options.effect === "write";
  }

  /** Few steps are ever waited for, so this is made on demand. */
  get landed(): Promise<void> {
    this.#landed ??= new Promise((resolve) => {
      this.#onLanded = resolve;
    });
    return this.#landed;
  }

  land(): void {
    this.#landed ??= LANDED;
    this.#onLanded?.();
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  get idempotencyKey(): string {
    return this.options.once?.key.slice(0, 32) ?? hash(`${this.scope.execution.journal.state.id} ${this.path}`, 32);
  }

  abort(reason: unknown = new StepwellError("aborted", "The step was stopped.")): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(reason);
    // Work that heeds the signal gets a moment to say how far it came. A write is always waited for.
    if (!this.isWrite) setImmediate(() => this.#interrupt?.(reason));
  }

  /** Runs user code under the step's time limits. */
  perform<T>(work: (attempt: Attempt) => T): Promise<Awaited<T>> {
    if (this.#controller?.signal.aborted && this.scope.isOpen) this.#controller = undefined;
    const stopTimers = this.#startTimers();
    return new Promise((resolve, reject) => {
      const fail = (error: unknown) => {
        stopTimers?.();
        reject(this.#controller?.signal.reason instanceof Postponed ? this.#controller.signal.reason : error);
      };
      const succeed = (result: Awaited<T>) => {
        stopTimers?.();
        resolve(result);
      };
      this.#interrupt = fail;
      try {
        Promise.resolve(work(this)).then(succeed, fail);
      } catch (error) {
        fail(error);
      }
    });
  }

  /** Gives the way to stop them, if there are any. */
  #startTimers(): (() => void) | undefined {
    const { timeout = Infinity, deadline = Infinity } = this.options;
    const left = this.isWrite ? Infinity : deadline - this.scope.execution.host.now();
    if (timeout === Infinity && left === Infinity) return undefined;
    const stops = [
      after(timeout, () => {
        const reason = new StepwellError("timeout", `Timed out after ${timeout} ms.`);
        this.abort(reason);
        this.#interrupt?.(reason);
      }),
      after(left, () => this.abort(new Overdue())),
    ];
    return () => {
      for (const stop of stops) stop();
    };
  }
}
