import { StepwellError } from "../../util/errors.ts";
import { type AuditEntry, auditEntry, decidedId, isAudited, isDecision, revocationEntry } from "./audit.ts";
import type { JournalEvent, NewEvent } from "./events.ts";
import type { RunState } from "./state.ts";
import type { AppendResult, Deferral, Fence, Store } from "./store.ts";

/** What a journal needs besides its run. */
export interface JournalOptions {
  store: Store;
  now(): number;
  /** Given by the run's one writer. Without it, only `transact` should be used. */
  fence?: Fence;
  /** Sees each new event when the state does, which may be before it is stored. */
  onFold?(event: JournalEvent): void;
  /** Sees each new event once it is stored. */
  onCommit?(event: JournalEvent): void;
}

/** The error for a run that a store does not have. */
export const runNotFound = (runId: string): StepwellError =>
  new StepwellError("run_not_found", `There is no run "${runId}" in this store.`, { value: runId });

/** The error for a writer that has been replaced. */
export const leaseLost = (runId: string): StepwellError =>
  new StepwellError("lease_lost", `Another worker has taken over run ${runId}.`, { value: runId });

const PAGE = 2000;

/** Applies to a state the events of its run that it has not seen, a page at a time. */
export async function foldRun<State extends RunState>(
  store: Store,
  state: State,
  isDeferred?: Deferral,
): Promise<State> {
  for (;;) {
    const page = await store.read(state.id, state.length, PAGE, isDeferred);
    for (const event of page) state.apply(event);
    if (page.length < PAGE) return state;
  }
}

/**
 * One run's journal, open for appending. The writer records events and commits them in batches. Others, such as a
 * person who decides, append events in between, and the writer reads those at its next commit.
 */
export class Journal<State extends RunState = RunState> {
  readonly state: State;
  readonly store: Store;
  fence: Fence | undefined;
  /** Called for each event that another process or caller appended. */
  onExternal: ((event: JournalEvent) => void) | undefined;
  /** Called after each of this journal's own commits. */
  onStored: (() => void) | undefined;
  readonly #options: JournalOptions;
  #stored: number;
  #pending: JournalEvent[] = [];
  /** Store operations run one at a time. Once one has failed, all later ones fail with it. */
  #last: Promise<unknown> = Promise.resolve();

  /** `state` has seen the run's stored events up to the end of some commit. */
  constructor(state: State, options: JournalOptions) {
    this.state = state;
    this.store = options.store;
    this.fence = options.fence;
    this.#options = options;
    this.#stored = state.length;
  }

  /** Whether anything is recorded and not yet on its way to the store. */
  get hasPending(): boolean {
    return this.#pending.length > 0;
  }

  /** How many of the run's stored events it has seen. */
  get storedLength(): number {
    return this.#stored;
  }

  /** Applies an event to the state now. The next commit stores it. */
  record(given: NewEvent): void {
    const event = given as JournalEvent;
    event.at = this.#options.now();
    this.#pending.push(event);
    this.state.apply(event);
    this.#options.onFold?.(event);
  }

  /** Stores all that is recorded. The intent of a write is also flushed to the disk. */
  commit(): Promise<void> {
    return this.#enqueue(this.#commit);
  }

  /**
   * Appends what `decide` makes of the very latest state, and asks again if someone else appended first.
   * False means that another step holds the `once` key that the events claim, or that their signal is taken, so nothing was appended.
   */
  transact(decide: (state: State) => NewEvent[], flush = false): Promise<boolean> {
    return this.#enqueue(async () => {
      await this.#commit();
      return this.#appendDecided([], decide, flush);
    });
  }

  /** Stores all that is recorded and, in the same commit, what `decide` makes of the very latest state. Nothing may be recorded meanwhile. */
  async conclude(decide: (state: State) => NewEvent[]): Promise<void> {
    await this.#enqueue(() => {
      const recorded = this.#pending.splice(0);
      return this.#appendDecided(recorded, decide, recorded.some(isWriteIntent));
    });
  }

  /** Reads what others have appended. */
  refresh(): Promise<void> {
    return this.#enqueue(() => this.#catchUp());
  }

  readonly #commit = async (): Promise<void> => {
    const events = this.#pending;
    if (events.length === 0) return;
    this.#pending = [];
    const flush = events.some(isWriteIntent);
    while ((await this.#append(events, flush)) === "behind");
    this.onStored?.();
    const { onCommit } = this.#options;
    if (onCommit) for (const event of events) onCommit(event);
  };

  /** The state has seen the `recorded` events already, and sees the decided ones once they are stored. */
  async #appendDecided(
    recorded: JournalEvent[],
    decide: (state: State) => NewEvent[],
    flush: boolean,
  ): Promise<boolean> {
    for (;;) {
      const events = decide(this.state).map((event) => ({ ...event, at: this.#options.now() }));
      if (recorded.length + events.length === 0) return true;
      const result = await this.#append([...recorded, ...events], flush);
      if (result === "behind") continue;
      if (result !== "ok") return false;
      for (const event of recorded) this.#options.onCommit?.(event);
      for (const event of events) this.#applyStored(event);
      return true;
    }
  }

  /** After `"behind"` the journal has caught up. */
  async #append(events: JournalEvent[], flush: boolean): Promise<AppendResult> {
    const { store, fence } = this;
    const runId = this.state.id;
    const audit = events.some(isAudited) ? this.#auditEntries(events) : undefined;
    const result = await store.append({ runId, after: this.#stored, events, fence, flush, audit });
    if (result === "ok") this.#stored += events.length;
    // A process that was frozen may get this answer long after the commit, just as a write is about to begin.
    if (result === "fenced" || (result === "ok" && flush && (await fence?.confirm?.()) === false)) {
      throw leaseLost(runId);
    }
    if (result !== "behind") return result;
    const seen = this.#stored;
    await this.#catchUp();
    if (this.#stored > seen) return result;
    throw new StepwellError("run_not_found", `Run ${runId} is no longer in the store.`, { value: runId });
  }

  /** A recorded decision has closed its request already, which its step still has. */
  #auditEntries(events: JournalEvent[]): AuditEntry[] {
    const { header, requests, blocked, steps } = this.state;
    return events.flatMap((event, index) => {
      if (event.type === "revoked") return revocationEntry(header, event, this.#stored + index);
      if (!isDecision(event)) return [];
      const id = decidedId(event);
      const request = [requests.get(id), blocked?.request, steps.get(event.path)?.request].find(
        (each) => each?.id === id,
      );
      return auditEntry(header, request, event, this.#stored + index) ?? [];
    });
  }

  async #catchUp(): Promise<void> {
    for (const event of await this.store.read(this.state.id, this.#stored)) {
      this.#stored++;
      this.#applyStored(event);
      this.onExternal?.(event);
    }
  }

  #applyStored(event: JournalEvent): void {
    this.state.apply(event);
    this.#options.onFold?.(event);
    this.#options.onCommit?.(event);
  }

  #enqueue<T>(operation: () => Promise<T>): Promise<T> {
    const result = this.#last.then(operation);
    this.#last = result;
    return result;
  }
}

const isWriteIntent = (event: JournalEvent) => event.type === "started" && event.effect === "write";
