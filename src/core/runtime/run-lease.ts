import { onAbort } from "../../util/signals.ts";
import type { HeldLease } from "../engine/lease.ts";
import type { NewEvent } from "../journal/events.ts";
import { leaseIdOf } from "../journal/indexes.ts";
import type { Journal } from "../journal/journal.ts";
import { leaseLost } from "../journal/journal.ts";
import type { RunState } from "../journal/state.ts";
import { saveBackground } from "../thread/checkpoint.ts";
import type { RuntimeContext } from "./context.ts";
import { awaitThread } from "./threads.ts";

/** The lease under which a run is executed. If the run goes into the background meanwhile, its own takes the place of its thread's. */
export class RunLease {
  current: HeldLease;
  /** Whether the run has left its thread, whose lease is its caller's to release. */
  hasLeft = false;
  readonly #context: RuntimeContext;
  readonly #onLeft: (run: RunState) => void;
  #watcher: { onLost(): void; stop(): void } | undefined;

  constructor(context: RuntimeContext, lease: HeldLease, onLeft: (run: RunState) => void) {
    this.#context = context;
    this.current = lease;
    this.#onLeft = onLeft;
  }

  /** Calls back if the lease passes to another. Returns a function that stops watching. */
  watch(onLost: () => void): () => void {
    this.#watcher?.stop();
    this.#watcher = { onLost, stop: onAbort(this.current.lost, onLost) };
    return () => this.#watcher?.stop();
  }

  /** Appends what `decide` returns and, if the run is then in the background, continues under the run's own lease. */
  async leaveThread(journal: Journal, decide: (state: RunState) => NewEvent[]): Promise<void> {
    const { id, header } = journal.state;
    // It is taken first, so that no worker picks up a run that is still executing.
    const leaseId = leaseIdOf({ id, threadId: header.threadId, isBackground: true });
    const own = await awaitThread(this.#context, leaseId, { shouldWait: () => true });
    if (!own) throw leaseLost(id);
    try {
      await journal.transact(decide);
      if (!journal.state.background) return;
      journal.fence = own;
      // This waits for any commit that is on its way under the old fence.
      await journal.commit();
      await saveBackground(journal.store, this.current, id);
      [this.current, this.hasLeft] = [own, true];
    } finally {
      if (!this.hasLeft) await own.release();
    }
    if (this.#watcher) this.watch(this.#watcher.onLost);
    this.#onLeft(journal.state);
  }
}
