import { tookEffect } from "../../util/json.ts";
import { stepInDoubt } from "../engine/in-doubt.ts";
import type { ThreadRecord } from "./records.ts";

/**
 * The writes of one run that have or may have happened, and that a new run of the same input would make again. An
 * idempotent one counts, since it would get another `idempotencyKey`. One with a `once` key does not.
 */
export class StandingWrites {
  /** By path. `name` is the tool's, or the key of the step. */
  readonly byPath = new Map<string, { name: string; isIdempotent: boolean }>();

  /** Takes the run's records, in order. */
  apply(record: ThreadRecord): void {
    if (record.type === "started") {
      const { path, effect } = record;
      if (!effect || effect === "read" || record.claim) return;
      const isIdempotent = effect === "idempotent";
      if (record.kind === "call" && !record.meta.own) this.byPath.set(path, { name: record.meta.tool, isIdempotent });
      if (record.kind === "step") this.byPath.set(path, { name: path.slice(path.lastIndexOf("/") + 1), isIdempotent });
    } else if (record.type === "ended") {
      const { path, error } = record;
      if (record.kind === "undo" && !error) this.byPath.delete(path.slice(0, -"/undo".length));
      // The error of an idempotent step is never marked as unsure.
      const mayHaveHappened = this.byPath.get(path)?.isIdempotent ? error?.name !== "ToolError" : error?.unsure;
      if (!tookEffect(error) && !mayHaveHappened) this.byPath.delete(path);
    } else if (record.type === "abandoned" && !record.failure) this.byPath.delete(record.path);
    else if ((record.type === "decided" || record.type === "settled") && record.decision.happened === false)
      this.byPath.delete(stepInDoubt(record.path));
  }
}
