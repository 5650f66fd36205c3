import type { Failure, Outcome } from "../../util/errors.ts";
import { StepwellError, toFailure } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { encode } from "../../util/json.ts";
import type { Label, Place, Request, SignalWait, StoredDecision } from "../journal/events.ts";
import { isWithin } from "../journal/events.ts";
import type { StepState } from "../journal/state.ts";
import type { PlannedStep } from "./execute-step.ts";
import { executeStep } from "./execute-step.ts";
import type { Execution } from "./execution.ts";
import { never } from "./execution.ts";
import type { Question, StepResult, StepScope } from "./step.ts";
import { Semaphore } from "./step.ts";

/** Scopes nest at most this deep, which also stops an agent that calls itself without end. */
const MAX_NESTING = 32;

/** Replaces the outside world for some of a run's primitives. Replay, forks, dry runs and evals are interceptors. */
export interface EngineInterceptor {
  /** Is told of every primitive that the code reaches, finished or not. */
  onReach?(path: string): void;
  /** Wraps every step that has no outcome yet. */
  step?(
    scope: Scope,
    key: string,
    planned: PlannedStep,
    run: (planned: PlannedStep) => Promise<StepResult>,
  ): Promise<StepResult>;
  /** The decision on a request. With none, the request waits for a person. */
  decide?(scope: Scope, key: string, question: Question): Promise<StoredDecision | undefined>;
  /** Added to the question of a request that waits for a person. */
  remark?: string;
  /** What to record in place of what a memo has computed. */
  memo?(path: string, kind: string, computed: Outcome): Outcome | undefined;
  /** Resolves when a sleep is to count as over. */
  sleep?(scope: Scope, key: string): Promise<void>;
}

/** A step with other work, which has no effect. It claims no `once` key, and a crash leaves no doubt about it. */
export function stubbed({ options }: PlannedStep, work: PlannedStep["work"]): PlannedStep {
  const { kind, meta, input, lazy, effect, once } = options;
  // The policy checks must come to what they would after the real write.
  const marks = { feigned: effect === "write" ? effect : true, ...(once && { keyed: true }) };
  return {
    work,
    options: { kind, meta: { ...meta, ...marks }, input, lazy, effect: effect === "read" ? effect : "idempotent" },
  };
}

/** The state that all views of one scope share. */
interface ScopeState {
  execution: Execution;
  interceptor: EngineInterceptor | undefined;
  /** Absent for the run itself. */
  path?: string;
  parent?: ScopeState;
  depth: number;
  isClosed: boolean;
  /** The paths in it that the code has used in this execution. */
  used: Set<string>;
  /** It has ended before, so nothing new may happen in it. */
  isRevisited?: boolean;
}

/**
 * A place in a run, with the four durable primitives: `step`, `scope`, `ask` and `sleep`. Each looks its path up
 * in the journal, and otherwise does the work and records it.
 */
export class Scope implements StepScope {
  readonly execution: Execution;
  /** The prefix of every key here. */
  readonly path: string;
  readonly semaphore: Semaphore | undefined;
  readonly #state: ScopeState;

  private constructor(state: ScopeState, path: string, semaphore?: Semaphore) {
    this.execution = state.execution;
    this.path = path;
    this.semaphore = semaphore;
    this.#state = state;
  }

  /** The scope of a run itself. */
  static root(execution: Execution, interceptor?: EngineInterceptor): Scope {
    return new Scope({ execution, interceptor, depth: 0, isClosed: false, used: new Set() }, "");
  }

  /** The path of the scope itself, whatever prefix this view has. Absent for the run. */
  get id(): string | undefined {
    return this.#state.path;
  }

  /** False once this scope or one around it has returned, or the run has stopped. */
  get isOpen(): boolean {
    for (let state: ScopeState | undefined = this.#state; state; state = state.parent) if (state.isClosed) return false;
    return !this.execution.stopped;
  }

  /** The same scope, with its keys under a prefix. Nothing is recorded for the prefix itself. */
  at(prefix: string): Scope {
    return new Scope(this.#state, this.place(prefix).path, this.semaphore);
  }

  /** The same scope, in which at most `size` steps run at once, at any depth. `onWait` is told of each branch that asks or sleeps. */
  limit(size: number, onWait?: () => void): Scope {
    return new Scope(this.#state, this.path, new Semaphore(size, this.semaphore, onWait));
  }

  /** The same scope, for work that `close` can stop while the rest continues. */
  branch(): Scope {
    return new Scope({ ...this.#state, parent: this.#state, isClosed: false }, this.path, this.semaphore);
  }

  /** Closes a branch whose work is at these paths. A write that is running is told to stop, and is waited for. */
  async close(paths: readonly string[]): Promise<void> {
    const { execution } = this;
    this.#state.isClosed = true;
    for (const step of execution.running.values()) if (paths.some((path) => isWithin(step.path, path))) step.abort();
    await Promise.all(paths.map((path) => execution.drain(path)));
  }

  /** Says that the code will come to each write made here again, as a workflow's does. An agent goes straight to its latest turn. */
  expectWrites(): void {
    if (!this.#state.isRevisited) this.execution.skipped.expect(this.execution.journal.state, this.id ?? "");
  }

  /** Lets a key be used again. */
  release(key: string): void {
    this.#state.used.delete(this.place(key).path);
  }

  place(key: string): Place {
    return { path: this.path ? `${this.path}/${key}` : key, scope: this.#state.path };
  }

  /** What the journal knows of a key. */
  lookUp(key: string): StepState | undefined {
    return this.execution.journal.state.steps.get(this.path ? `${this.path}/${key}` : key);
  }

  /** Does a piece of work at most once. */
  step(key: string, planned: PlannedStep): Promise<StepResult> {
    const place = this.place(key);
    const { interceptor } = this.#state;
    return (
      this.#replay(key, place) ??
      interceptor?.step?.(this, key, planned, (changed) => executeStep(this, key, place, changed)) ??
      executeStep(this, key, place, planned)
    );
  }

  /** Records an outcome that took no work, such as a decision. The first one recorded stands. */
  settle<T>(key: string, label: Label, outcome: Outcome<T>): Outcome<T> {
    const stored = this.lookUp(key)?.outcome as Outcome<T> | undefined;
    if (!stored && this.isOpen) this.execution.record({ type: "ended", ...this.place(key), ...label, ...outcome });
    return stored ?? outcome;
  }

  /** Returns what `compute` returned the first time. It has no effect, so it needs no intent. */
  async memo<T>(key: string, compute: () => T, kind = "mark"): Promise<Outcome<T>> {
    const place = this.place(key);
    const stored = this.#replay<T>(key, place);
    if (stored) return stored;
    const computed = encode(compute());
    const outcome = this.settle(key, { kind }, this.#state.interceptor?.memo?.(place.path, kind, computed) ?? computed);
    await this.#commitAndDeliver();
    return outcome as Outcome<T>;
  }

  /** Groups primitives under a key. Once finished, it returns its stored outcome without being entered. */
  async scope<T>(key: string, body: (scope: Scope) => unknown, label: Label & { input?: Json }): Promise<Outcome<T>> {
    const place = this.place(key);
    const stored = this.#replay<T>(key, place);
    if (stored) return stored;
    const [parent, { path }] = [this.#state, place];
    if (parent.depth >= MAX_NESTING) {
      const message = `Scopes and sub-agents nest at most ${MAX_NESTING} deep. Look for a scope or an agent that calls itself.`;
      throw new StepwellError("too_deep", message, { value: path });
    }
    if (!this.lookUp(key)) this.execution.record({ type: "started", ...place, ...label });
    const state = { ...parent, path, parent, depth: parent.depth + 1, isClosed: false, used: new Set<string>() };
    const outcome = await new Scope(state, path, this.semaphore).enter<T>(body);
    if (!this.isOpen || parent.isRevisited) return never();
    this.execution.record({ type: "ended", ...place, kind: label.kind, meta: label.meta, ...outcome });
    await this.#commitAndDeliver();
    return outcome;
  }

  /** Runs part of this scope's body, and cancels whatever that part leaves running. Nothing is recorded for it. */
  contain<T>(body: (scope: Scope) => unknown, hasEnded: boolean): Promise<Outcome<T>> {
    const parent = this.#state;
    const state = { ...parent, parent, isClosed: false, isRevisited: hasEnded || parent.isRevisited };
    return new Scope(state, this.path, this.semaphore).enter(body);
  }

  /** Runs the body of a finished scope over its stored outcomes, for what the body sets up along the way. */
  async revisit(key: string, body: (scope: Scope) => unknown): Promise<void> {
    const { path } = this.place(key);
    const { execution, interceptor } = this.#state;
    const state = {
      execution,
      interceptor,
      path,
      depth: 0,
      isClosed: false,
      used: new Set<string>(),
      isRevisited: true,
    };
    await new Scope(state, path).enter(body);
  }

  /** Opens a request, unless it is open already, and waits for its decision. `collect` fetches a decision that came before the request. */
  async ask(
    key: string,
    { timeout, ...question }: Question,
    collect?: () => Promise<unknown>,
  ): Promise<StoredDecision> {
    const { execution, interceptor } = this.#state;
    const { journal, host } = execution;
    const place = this.place(key);
    const { path } = place;
    // A write in doubt must be settled even if its scope has returned.
    const isWanted = question.kind === "in_doubt" ? !execution.stopped : this.isOpen;
    const stored = this.#replay<StoredDecision>(key, place, isWanted);
    if (stored) return (await stored).value as StoredDecision;

    this.semaphore?.noteWait();
    const given = interceptor?.decide && (await execution.hold(interceptor.decide(this, key, question)));
    if (given && !this.isOpen) return never();
    let request = this.lookUp(key)?.request;
    if (!request) {
      const { createdAt = host.now() } = question;
      const expiresAt = timeout !== undefined && Number.isFinite(timeout) ? createdAt + timeout : undefined;
      request = { id: host.id(), runId: journal.state.id, path, createdAt, ...question, expiresAt } as
        | Request
        | SignalWait;
      if (interceptor?.remark && !given && request.kind !== "signal") request.question += ` ${interceptor.remark}`;
      execution.record({ type: "asked", ...place, request, ...(given && { feigned: true }) });
    }

    const { id: requestId, expiresAt, kind, onExpiry } = request;
    const mark = kind === "signal" ? { isSignal: true as const } : given && { feigned: true as const };
    const settle = async (decision: StoredDecision) => {
      // A person may be deciding at this very moment, and whoever reaches the store first wins.
      await execution.useStore(() =>
        journal.transact(({ requests }) =>
          requests.has(requestId) ? [{ type: "decided", path, requestId, decision, ...mark }] : [],
        ),
      );
      execution.wake(path);
    };
    const look = collect && (() => execution.useStore(() => journal.commit().then(collect)));
    const expire = async () => {
      if (look) await look();
      await settle({ ...onExpiry, expired: true });
    };
    const decided = execution.wait({ path, wakeAt: expiresAt, onDue: expire, binding: kind === "in_doubt" });
    if (given) void settle(given);
    else if (expiresAt !== undefined && expiresAt <= host.now()) void expire();
    else void look?.();
    await decided;
    return this.lookUp(key)?.outcome?.value as StoredDecision;
  }

  /** Waits until `ms` after it was first called. */
  async sleep(key: string, ms: number): Promise<void> {
    const { execution, interceptor } = this.#state;
    const place = this.place(key);
    const { path } = place;
    const stored = this.#replay(key, place);
    if (stored) return void (await stored);

    this.semaphore?.noteWait();
    let until = this.lookUp(key)?.intent?.until;
    if (until === undefined) {
      until = Math.min(Math.ceil(execution.host.now() + ms), Number.MAX_SAFE_INTEGER);
      execution.record({ type: "started", ...place, kind: "sleep", until });
    }
    if (interceptor?.sleep) await interceptor.sleep(this, key);
    else if (until > execution.host.now())
      await execution.wait({ path, wakeAt: until, onDue: () => execution.wake(path) });
    execution.record({ type: "ended", ...place, kind: "sleep" });
    await this.#commitAndDeliver();
  }

  /** Holds this branch until the run is next resumed, and says what it lacks. */
  block(key: string, error: Failure, wakeAt?: number): Promise<never> {
    const { path } = this.place(key);
    return this.isOpen ? this.execution.wait({ path, wakeAt, error: { ...error, path } }).then(never) : never();
  }

  /** Runs this scope's body, then closes the scope. */
  async enter<T>(body: (scope: Scope) => unknown): Promise<Outcome<T>> {
    let outcome: Outcome;
    try {
      outcome = encode(await body(this));
    } catch (error) {
      outcome = { error: this.execution.failure(toFailure(error), this.#state.path) };
    }
    this.#state.isClosed = true;
    this.execution.skipped.leave(this.id ?? "");
    if (!this.execution.stopped) await this.execution.drain(this.path);
    return outcome as Outcome<T>;
  }

  async #commitAndDeliver(): Promise<void> {
    await this.execution.commit();
    await this.execution.deliver();
  }

  /** Marks a path as used. Returns its stored outcome, or nothing if the primitive has to run. */
  #replay<T>(key: string, { path }: Place, isWanted = this.isOpen): Promise<Outcome<T>> | undefined {
    if (!isWanted) return never();
    const { used, interceptor, isRevisited } = this.#state;
    if (used.has(path)) {
      const message = `The key "${path}" is used twice. Give each step its own key, such as "item-" plus an id.`;
      return Promise.reject(new StepwellError("duplicate_key", message, { value: path }));
    }
    used.add(path);
    this.execution.skipped.reach(path);
    interceptor?.onReach?.(path);
    const step = this.execution.journal.state.steps.get(path);
    if (step?.outcome) return this.execution.deliver(step.order).then(() => step.outcome as Outcome<T>);
    // A scope that was cut short is entered too, for the steps that it had finished.
    const isUnfinishedScope = step?.intent && !step.intent.effect && step.intent.until === undefined;
    if (!isRevisited || isUnfinishedScope) return undefined;
    const message = `"${path}" is a new step in a scope that has already finished. Resume the run with the version of the code that started it.`;
    return this.block(key, toFailure(new StepwellError("code_changed", message)));
  }
}
