import type { Letter, RunSummary } from "../journal/store.ts";

/**
 * What `temporal()` gives: it decides which worker drives which run. Without one, workers race for the runs that are due.
 * Its members may change in any release.
 */
export interface Scheduler {
  /** `store` is a name that tells one store from another. */
  connect(store: string): Promise<Schedule>;
}

/** A scheduler, connected for one runtime. */
export interface Schedule {
  /** Passes on news of a run, and has the run scheduled if it is not. The same may be told twice. */
  tell(letter: Pick<Letter, "runId" | "news" | "run">): Promise<void>;
  /** Has a run driven, unless that is being seen to, in which case it leaves no trace. */
  ensure(run: RunSummary): Promise<void>;
  /** Takes runs until the signal aborts, and resolves when those in hand have come to rest. */
  work(shift: Shift): Promise<void>;
  close(): Promise<void>;
}

/** What a worker offers to a scheduler. */
export interface Shift {
  agents: string[];
  concurrency: number;
  signal: AbortSignal;
  /** Drives a run as far as it can go, unless another has its thread. The signal says that the answer is no longer awaited. */
  takeUp(runId: string, signal: AbortSignal): Promise<Standing | "held">;
  cancel(runId: string): Promise<unknown>;
}

/** What a run needs next: nothing if it is over, else news of it, or that `wait` milliseconds pass. */
export interface Standing {
  isOver: boolean;
  wait?: number;
}
