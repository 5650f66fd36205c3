import type { Scope } from "../engine/scope.ts";
import type { Attempt } from "../engine/step.ts";
import { type Failure, StepwellError, toError, toFailure } from "../journal/errors.ts";
import type { Effect } from "../journal/events.ts";

interface Undo {
  path: string;
  effect: Effect;
  onceKey: string | undefined;
  run(result: unknown, attempt: Attempt): unknown;
}

/** The steps of a workflow that can be undone. */
export class Saga {
  readonly #undos = new Map<string, Undo>();
  /** Scopes that gave their stored result without being entered, so the code that undoes their steps is yet to be found. */
  readonly #skipped: (() => Promise<void>)[] = [];

  add(undo: Undo): void {
    this.#undos.set(undo.path, undo);
  }

  /** Remembers a scope that was not entered. `revisit` enters it, and is only called if there is something to undo. */
  skip(scope: Scope, key: string, revisit: () => Promise<void>): void {
    this.#skipped.push(async () => {
      const inside = `${scope.place(key).path}/`;
      const { entries } = scope.execution.journal.state;
      if ([...entries].some(([path, entry]) => entry.meta?.undoable && path.startsWith(inside))) await revisit();
    });
  }

  /** Hands a finished child workflow's steps to its parent, which may yet fail. */
  handTo(parent: Saga | undefined): void {
    if (!parent) return;
    for (const undo of this.#undos.values()) parent.add(undo);
    parent.#skipped.push(...this.#skipped);
  }

  /** Undoes the steps, the last first, and gives the error with which the workflow fails. */
  async rollBack(scope: Scope, cause: Failure): Promise<StepwellError> {
    for (let revisit = this.#skipped.pop(); revisit; revisit = this.#skipped.pop()) await revisit();
    const { entries } = scope.execution.journal.state;
    const done = [...this.#undos.values()].flatMap((undo) => {
      const { outcome, attempts, order } = entries.get(undo.path) ?? {};
      // A step that got an earlier run's result by its `once` key has done nothing itself.
      return outcome && !outcome.error && attempts ? [{ ...undo, result: outcome.value, order: order ?? 0 }] : [];
    });
    if (done.length === 0) return toError(cause);
    const failures: Failure[] = [];
    for (const { path, effect, onceKey, result, run } of done.sort((a, b) => b.order - a.order)) {
      const key = path.slice(scope.id === undefined ? 0 : scope.id.length + 1);
      const releases = onceKey === undefined ? undefined : { key: onceKey, path };
      const { error } = await scope.step(key, (attempt) => run(result, attempt), { kind: "undo", effect, releases });
      if (error) failures.push(error);
    }
    // Resuming tries again from where the error says. That must not be the step that failed: its forerunners are undone.
    const { path: _, ...failure } = cause;
    const [first] = failures;
    if (!first) return toError(failure);
    const message = `${failure.message} Undoing also failed, at ${first.path}: ${first.message} Resume the run to try that again.`;
    return toError({ ...toFailure(new StepwellError("compensation_failed", message)), path: first.path });
  }
}
