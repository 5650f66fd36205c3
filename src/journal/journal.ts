import { StepwellError } from "./errors.ts";
import type { Draft, JournalEvent } from "./events.ts";
import { RunState } from "./state.ts";
import type { AppendResult, Fence, Store } from "./store.ts";

/** What a journal needs besides its run. */
export interface JournalOptions {
  store: Store;
  now(): number;
  /** Given by the run's one writer. Without it, only `transact` should be used. */
  fence?: Fence;
  /** Sees every event as the state does: stored ones on opening, new ones as they are recorded. */
  onFold?(event: JournalEvent): void;
  /** Sees each new event once it is safely stored. */
  onCommit?(event: JournalEvent): void;
}

/** The error for a run that a store does not have. */
export const runNotFound = (runId: string): StepwellError =>
  new StepwellError("run_not_found", `There is no run "${runId}" in this store.`, { value: runId });

/** The error for a writer that has been replaced. */
export const leaseLost = (runId: string): StepwellError =>
  new StepwellError("lease_lost", `Another worker has taken over run ${runId}.`, { value: runId });

const PAGE = 2000;

/** Passes all of a run's events to `apply`, a page at a time, and counts them. */
export async function foldRun(store: Store, runId: string, apply: (event: JournalEvent) => void): Promise<number> {
  for (let count = 0; ; ) {
    const page = await store.read(runId, count, PAGE);
    for (const event of page) apply(event);
    count += page.length;
    if (page.length < PAGE) return count;
  }
}

/**
 * One run's journal, open for reading and appending. The writer records events and commits them in batches.
 * Others, such as a person who decides, slip events in between; the writer meets those at its next commit.
 */
export class Journal {
  readonly state: RunState;
  readonly store: Store;
  /** Called for each event that somebody else appended. */
  onNews: ((event: JournalEvent) => void) | undefined;
  /** Called after each of its own commits. */
  onStored: (() => void) | undefined;
  readonly #options: JournalOptions;
  #stored = 0;
  #pending: JournalEvent[] = [];
  /** Store operations take turns. Once one has failed, all later ones fail with it. */
  #last: Promise<unknown> = Promise.resolve();

  private constructor(runId: string, options: JournalOptions) {
    this.state = new RunState(runId);
    this.store = options.store;
    this.#options = options;
  }

  static async open(runId: string, options: JournalOptions): Promise<Journal> {
    const journal = new Journal(runId, options);
    journal.#stored = await foldRun(options.store, runId, (event) => journal.#fold(event));
    if (journal.#stored > 0) return journal;
    throw runNotFound(runId);
  }

  /** Whether anything is recorded and not yet on its way to the store. */
  get hasPending(): boolean {
    return this.#pending.length > 0;
  }

  /** Takes effect on the state now, and is stored by the next commit. */
  record(draft: Draft): void {
    const event = this.#stamp(draft);
    this.#pending.push(event);
    this.#fold(event);
  }

  /** Stores all that is recorded. The intent of a write also reaches the disk. */
  commit(): Promise<void> {
    return this.#inTurn(() => this.#commit());
  }

  /**
   * Appends what `decide` makes of the very latest state, asking again if someone else got in first.
   * False means that the events bid for a `once` key and lost, so nothing was appended.
   */
  transact(decide: (state: RunState) => Draft[], flush = false): Promise<boolean> {
    return this.#inTurn(async () => {
      await this.#commit();
      for (;;) {
        const events = decide(this.state).map((draft) => this.#stamp(draft));
        if (events.length === 0) return true;
        const result = await this.#append(events, flush);
        if (result === "behind") continue;
        if (result !== "ok") return false;
        for (const event of events) this.#fold(event);
        for (const event of events) this.#options.onCommit?.(event);
        return true;
      }
    });
  }

  /** Reads what others have appended. */
  refresh(): Promise<void> {
    return this.#inTurn(() => this.#catchUp());
  }

  async #commit(): Promise<void> {
    const events = this.#pending;
    if (events.length === 0) return;
    this.#pending = [];
    const flush = events.some((event) => event.type === "started" && event.effect === "write");
    while ((await this.#append(events, flush)) === "behind");
    this.onStored?.();
    for (const event of events) this.#options.onCommit?.(event);
  }

  /** After `"behind"` the journal has caught up. */
  async #append(events: JournalEvent[], flush: boolean): Promise<AppendResult> {
    const { store, fence } = this.#options;
    const runId = this.state.id;
    const result = await store.append({ runId, after: this.#stored, events, fence, flush });
    if (result === "ok") this.#stored += events.length;
    // The answer may have come long after the commit, to a process that was frozen, and a write is about to begin.
    if (result === "fenced" || (result === "ok" && flush && (await fence?.confirm?.()) === false)) {
      throw leaseLost(runId);
    }
    if (result !== "behind") return result;
    const seen = this.#stored;
    await this.#catchUp();
    if (this.#stored > seen) return result;
    throw new StepwellError("run_not_found", `Run ${runId} is no longer in the store.`, { value: runId });
  }

  async #catchUp(): Promise<void> {
    for (const event of await this.#options.store.read(this.state.id, this.#stored)) {
      this.#stored++;
      this.#fold(event);
      this.#options.onCommit?.(event);
      this.onNews?.(event);
    }
  }

  #stamp(draft: Draft): JournalEvent {
    return Object.assign(draft, { at: this.#options.now() });
  }

  #fold(event: JournalEvent): void {
    this.state.apply(event);
    this.#options.onFold?.(event);
  }

  #inTurn<T>(operation: () => Promise<T>): Promise<T> {
    const result = this.#last.then(operation);
    this.#last = result;
    return result;
  }
}
