import type { Outcome, StoredDecision } from "../journal/events.ts";
import type { Scope } from "./scope.ts";
import type { Attempt, StepOptions } from "./step.ts";
import type { Question } from "./waits.ts";

/** A step that is about to run. */
export interface Planned {
  work(attempt: Attempt): unknown;
  options: StepOptions;
}

/** Takes the place of the world for some of a run's primitives, as a replay, a fork and a test of faults do. */
export interface StandIn {
  /** Hears of every primitive that the code comes to, finished or not. */
  reach?(path: string): void;
  /** Is around every step that has no outcome yet. */
  step?(scope: Scope, key: string, planned: Planned, run: (planned: Planned) => Promise<Outcome>): Promise<Outcome>;
  /** The decision on a request. With none, the request waits for a person. */
  decide?(scope: Scope, key: string, question: Question): Promise<StoredDecision | undefined>;
  /** Added to the question of a request that does. */
  remark?: string;
  /** What to record in place of what a memo has computed. */
  memo?(path: string, kind: string, computed: Outcome): Outcome | undefined;
  /** Resolves when a sleep is to count as over. */
  sleep?(scope: Scope, key: string): Promise<void>;
}

/** A step with other work, which touches nothing. It claims no `once` key, and a crash leaves no doubt about it. */
export function feigned({ options }: Planned, work: Planned["work"]): Planned {
  const { kind, meta, input, lazy, effect } = options;
  return {
    work,
    options: { kind, meta: { ...meta, feigned: true }, input, lazy, effect: effect === "read" ? effect : "idempotent" },
  };
}
