import { type Failure, StepwellError, toFailure } from "../journal/errors.ts";
import type { Label, Outcome, Place, StoredDecision } from "../journal/events.ts";
import { encode, type Json } from "../journal/json.ts";
import type { Entry } from "../journal/state.ts";
import { type Execution, never } from "./execution.ts";
import { runStep } from "./run-step.ts";
import { Slots } from "./slots.ts";
import type { Planned } from "./stand-in.ts";
import type { Attempt, StepOptions } from "./step.ts";
import { ask, type Question, sleep } from "./waits.ts";

/** Scopes nest at most this deep, which also stops an agent that calls itself without end. */
const MAX_NESTING = 32;

/** What the views of one scope share. */
interface Extent {
  /** Absent for the run itself. */
  path?: string;
  parent?: Extent;
  depth: number;
  closed: boolean;
  /** The paths in it that the code has asked for in this stretch. */
  claimed: Set<string>;
  /** It has come to its end before, so nothing new may happen in it. */
  revisited?: boolean;
}

/**
 * A place in a run, with the four durable primitives: `step`, `scope`, `ask` and `sleep`. Each looks its path up
 * in the journal, and otherwise does the work and records it.
 */
export class Scope {
  readonly execution: Execution;
  /** What every key here is put under. */
  readonly path: string;
  readonly slots: Slots | undefined;
  readonly #extent: Extent;

  constructor(
    execution: Execution,
    path = "",
    extent: Extent = { depth: 0, closed: false, claimed: new Set() },
    slots?: Slots,
  ) {
    this.execution = execution;
    this.path = path;
    this.#extent = extent;
    this.slots = slots;
  }

  /** The path of the scope itself, whatever prefix this view has. Absent for the run. */
  get id(): string | undefined {
    return this.#extent.path;
  }

  /** False once this scope or one around it has returned, or the run has stopped. */
  get isOpen(): boolean {
    for (let extent: Extent | undefined = this.#extent; extent; extent = extent.parent) if (extent.closed) return false;
    return !this.execution.stopped;
  }

  /** The same scope, with its keys under a prefix. Nothing is recorded for the prefix itself. */
  at(prefix: string): Scope {
    return new Scope(this.execution, this.place(prefix).path, this.#extent, this.slots);
  }

  /** The same scope, in which at most `size` steps execute at once, at any depth. `onWait` hears of each branch that asks or sleeps. */
  limit(size: number, onWait?: () => void): Scope {
    return new Scope(this.execution, this.path, this.#extent, new Slots(size, this.slots, onWait));
  }

  /** Lets a key be used again. */
  release(key: string): void {
    this.#extent.claimed.delete(this.place(key).path);
  }

  place(key: string): Place {
    return { path: this.path ? `${this.path}/${key}` : key, scope: this.#extent.path };
  }

  entry(key: string): Entry | undefined {
    return this.execution.journal.state.entries.get(this.place(key).path);
  }

  /** Does a piece of work at most once. */
  step<T>(key: string, work: (attempt: Attempt) => unknown, options: StepOptions): Promise<Outcome<T>> {
    return this.#primitive(key, (place) => {
      const run = (planned: Planned) => runStep(this, key, place, planned.work, planned.options);
      return this.execution.standIn?.step?.(this, key, { work, options }, run) ?? run({ work, options });
    });
  }

  /** Records an outcome that took no work, such as a decision. The first one recorded stands. */
  settle<T>(key: string, label: Label, outcome: Outcome<T>): Outcome<T> {
    const stored = this.entry(key)?.outcome as Outcome<T> | undefined;
    if (!stored && this.isOpen) this.execution.record({ type: "ended", ...this.place(key), ...label, ...outcome });
    return stored ?? outcome;
  }

  /** Gives what `compute` gave the first time. Having no effect, it needs no intent. */
  memo<T>(key: string, compute: () => unknown, kind = "mark"): Promise<Outcome<T>> {
    return this.#primitive(key, async ({ path }) => {
      const computed = encode(compute());
      const outcome = this.settle(key, { kind }, this.execution.standIn?.memo?.(path, kind, computed) ?? computed);
      await this.execution.commit();
      await this.execution.inTurn();
      return outcome;
    });
  }

  /** Groups primitives under a key. Once finished, it gives its stored outcome without being entered. */
  scope<T>(key: string, body: (scope: Scope) => unknown, label: Label & { input?: Json }): Promise<Outcome<T>> {
    return this.#primitive(key, async (place) => {
      const { execution } = this;
      const depth = this.#extent.depth + 1;
      if (depth > MAX_NESTING) {
        const message = `Scopes and sub-agents nest at most ${MAX_NESTING} deep. Look for one that calls itself.`;
        throw new StepwellError("too_deep", message, { value: place.path });
      }
      if (!this.entry(key)) execution.record({ type: "started", ...place, ...label });
      const { revisited } = this.#extent;
      const extent = {
        path: place.path,
        parent: this.#extent,
        depth,
        closed: false,
        claimed: new Set<string>(),
        revisited,
      };
      const outcome = await new Scope(execution, place.path, extent, this.slots).enter(body);
      if (!this.isOpen || revisited) return never();
      execution.record({ type: "ended", ...place, kind: label.kind, meta: label.meta, ...outcome });
      await execution.commit();
      await execution.inTurn();
      return outcome;
    });
  }

  /** Runs part of this scope's body, and calls off whatever that part leaves going. Nothing is recorded for it. */
  contain<T>(body: (scope: Scope) => unknown, hasEnded: boolean): Promise<Outcome<T>> {
    const extent = {
      ...this.#extent,
      parent: this.#extent,
      closed: false,
      revisited: hasEnded || this.#extent.revisited,
    };
    return new Scope(this.execution, this.path, extent, this.slots).enter(body);
  }

  /** Runs the body of a finished scope over its stored outcomes, for what the body sets up along the way. */
  async revisit(key: string, body: (scope: Scope) => unknown): Promise<void> {
    const { path } = this.place(key);
    const extent = { path, depth: 0, closed: false, claimed: new Set<string>(), revisited: true };
    await new Scope(this.execution, path, extent).enter(body);
  }

  /** Waits for a person. */
  async ask(key: string, question: Question): Promise<StoredDecision> {
    // A write in doubt must be settled even if its scope has moved on.
    const isWanted = question.kind === "in_doubt" ? !this.execution.stopped : this.isOpen;
    const outcome = await this.#primitive(key, () => this.#waiting(ask(this, key, question)), isWanted);
    return outcome.value as StoredDecision;
  }

  /** Waits until `ms` after it was first called. */
  async sleep(key: string, ms: number): Promise<void> {
    await this.#primitive(key, () => this.#waiting(sleep(this, key, ms)));
  }

  /** Holds this branch until the run is next resumed, and says what it lacks. */
  block(key: string, error: Failure, wakeAt?: number): Promise<never> {
    const { path } = this.place(key);
    return this.isOpen ? this.execution.wait({ path, wakeAt, error: { ...error, path } }).then(never) : never();
  }

  /** Adds a fact to the journal for others to fold. */
  note(key: string, kind: string, value: unknown): void {
    this.execution.record({ type: "noted", ...this.place(key), kind, value });
  }

  /** Runs this scope's body, then closes the scope. */
  async enter<T>(body: (scope: Scope) => unknown): Promise<Outcome<T>> {
    let outcome: Outcome;
    try {
      outcome = encode(await body(this));
    } catch (error) {
      outcome = { error: this.execution.failure(toFailure(error), this.#extent.path) };
    }
    this.#extent.closed = true;
    if (!this.execution.stopped) await this.execution.drain(this.path);
    return outcome as Outcome<T>;
  }

  #waiting(wait: Promise<Outcome>): Promise<Outcome> {
    this.slots?.noteWait();
    return wait;
  }

  async #primitive<T>(
    key: string,
    perform: (place: Place) => Promise<Outcome>,
    isWanted = this.isOpen,
  ): Promise<Outcome<T>> {
    if (!isWanted) return never();
    const place = this.place(key);
    const { claimed } = this.#extent;
    if (claimed.has(place.path)) {
      const message = `The key "${place.path}" is used twice. Give each step its own key, such as "item-" plus an id.`;
      throw new StepwellError("duplicate_key", message, { value: place.path });
    }
    claimed.add(place.path);
    this.execution.standIn?.reach?.(place.path);
    const entry = this.entry(key);
    // A scope that was cut short is entered too, for the steps that it had finished.
    const isUnfinishedScope = entry?.intent && !entry.intent.effect && entry.intent.until === undefined;
    if (!entry?.outcome && this.#extent.revisited && !isUnfinishedScope) {
      const message = `"${place.path}" is new in a scope that has finished. Resume the run with the code that ran it.`;
      return this.block(key, toFailure(new StepwellError("code_changed", message)));
    }
    if (!entry?.outcome) return (await perform(place)) as Outcome<T>;
    await this.execution.inTurn(entry.order);
    return entry.outcome as Outcome<T>;
  }
}
