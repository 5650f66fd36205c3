import type { Failure } from "../../util/errors.ts";
import { StepwellError, toError, toFailure, withoutAdvice } from "../../util/errors.ts";
import { renameKey } from "../engine/renames.ts";
import type { Scope } from "../engine/scope.ts";
import type { Attempt } from "../engine/step.ts";
import { announcingWrite } from "../engine/write-listeners.ts";
import type { Effect, Release, StoredDecision } from "../journal/events.ts";
import { UNDO } from "../journal/events.ts";
import { settle } from "../thread/records.ts";

interface Undo {
  path: string;
  effect: Effect;
  releases: Release | undefined;
  run(result: unknown, attempt: Attempt): unknown;
}

/** Holds the failure for which a workflow has begun to undo its steps. No key of the user's has a bare percent sign. */
const ROLLBACK = "%rollback";

/** Why a workflow is being undone, if it is. From then on it cannot go forward, whatever its code now says. */
export const rollbackOf = (scope: Scope) => scope.lookUp(ROLLBACK)?.outcome?.value as Failure | undefined;

/** Whether nothing is left to undo, so that the workflow's code is no longer needed. */
export const isRolledBack = (scope: Scope): boolean => scope.lookUp(`${ROLLBACK}/done`) !== undefined;

/** The steps of a workflow that can be undone, with those of its child workflows. */
export class Saga {
  /** This saga and those around it, any of which may be the one to fail. */
  readonly #chain: Saga[];
  readonly #undos = new Map<string, Undo>();
  /** Scopes that returned their stored result without being entered, so the code that undoes their steps is yet to be found. */
  readonly #skipped = new Set<() => Promise<void>>();

  constructor(parent: Saga | undefined) {
    this.#chain = parent ? [this, ...parent.#chain] : [this];
  }

  /** Whether a failure could undo anything, here or in a workflow around this one. */
  get hasUndos(): boolean {
    return this.#chain.some((saga) => saga.#undos.size + saga.#skipped.size > 0);
  }

  add(undo: Undo): void {
    for (const saga of this.#chain) saga.#undos.set(undo.path, undo);
  }

  /** Remembers a scope that was not entered. `revisit` enters it, and is only called if there is something to undo. */
  skip(scope: Scope, key: string, revisit: () => Promise<void>): void {
    if (!scope.lookUp(key)?.holdsUndo) return;
    const find = async () => {
      for (const saga of this.#chain) saga.#skipped.delete(find);
      await revisit();
    };
    for (const saga of this.#chain) saga.#skipped.add(find);
  }

  /** Undoes the steps, the last first, and returns the error with which the workflow fails. */
  async rollBack(scope: Scope, cause: Failure): Promise<StepwellError> {
    for (const find of this.#skipped) await find();
    const { journal } = scope.execution;
    const done = [...this.#undos.values()].flatMap((undo) => {
      const { outcome, attempts, order } = journal.state.steps.get(undo.path) ?? {};
      // A step that got an earlier run's result by its `once` key has done nothing itself. One that was renamed has.
      const renamed = journal.state.steps.get(renameKey(undo.path))?.outcome?.value as StoredDecision | undefined;
      return outcome && !outcome.error && (attempts || renamed?.happened)
        ? [{ ...undo, result: outcome.value, order: order ?? 0 }]
        : [];
    });
    if (done.length === 0 && !rollbackOf(scope)) return toError(cause);
    settle(scope, ROLLBACK, { kind: "rollback" }, cause);
    const failures: Failure[] = [];
    for (const { path, effect, releases, result, run } of done.sort((a, b) => b.order - a.order)) {
      // An undo has one place whoever runs it, so a parent can take over from a child that it has cut short.
      const key = `${path.slice(scope.path ? scope.path.length + 1 : 0)}/undo`;
      scope.release(key);

      const { error } = await scope.step(key, {
        work: (attempt) => announcingWrite(journal.state.header, () => run(result, attempt)),
        options: { kind: UNDO, effect, releases },
      });
      if (error) failures.push(error);
    }
    for (const path of [...this.#undos.keys()]) for (const saga of this.#chain) saga.#undos.delete(path);
    if (failures.length === 0) settle(scope, `${ROLLBACK}/done`, { kind: "mark" }, undefined);
    return toError(afterUndoing(cause, failures[0]));
  }
}

/** Resuming tries again from where an error says. That must not be the step that failed: the steps before it are undone. */
function afterUndoing({ path: _, ...cause }: Failure, failed: Failure | undefined): Failure {
  const reason = withoutAdvice(cause.message);
  if (!failed) return { ...cause, message: reason, undone: true };
  const message = `${sentence(reason)} Undoing also failed, at ${failed.path}: ${sentence(failed.message)} Resume the run to continue undoing.`;
  return { ...toFailure(new StepwellError("compensation_failed", message)), path: failed.path };
}

const sentence = (text: string) => text.replace(/[.!?]?$/, (mark) => mark || ".");
