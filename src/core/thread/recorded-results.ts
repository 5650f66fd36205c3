import type { Outcome } from "../../util/errors.ts";
import { ToolError, toError } from "../../util/errors.ts";
import { canonical } from "../../util/json.ts";
import type { PlannedStep } from "../engine/execute-step.ts";
import { stubbed } from "../engine/scope.ts";
import type { Question } from "../engine/step.ts";
import type { StoredDecision } from "../journal/events.ts";
import type { LabelOf, StepKind } from "./records.ts";
import { isAction } from "./records.ts";
import type { RunView } from "./view.ts";

const signatureOf = (name: unknown, input: unknown) => `${name} ${canonical(input)}`;
const signatureOfRequest = ({ kind, tool, question, input, given = input }: Question) =>
  signatureOf(`${kind} ${tool ?? question}`, given);

/** The outcomes of a run's calls, steps and requests, found by what was asked and not by when. */
export class RecordedResults {
  readonly #outcomes = new Map<string, Outcome[]>();
  /** The writes that nobody has asked for yet. */
  readonly #writes = new Map<Outcome, { path: string; signature: string }>();

  readonly #trustsPaths: boolean;

  /**
   * Only what ended at or after the position `from` is taken in. With `trustsPaths`, a step that was recorded without its
   * input is served whatever its input is now.
   */
  constructor({ records }: Pick<RunView, "records">, from = 0, trustsPaths = false) {
    this.#trustsPaths = trustsPaths;
    const [signatures, writes] = [new Map<string, string>(), new Set<string>()];
    for (const [position, record] of records.entries()) {
      // Nobody was asked about a call under a grant, but in another thread somebody would be.
      if (record.type === "started" && record.kind === "call" && record.meta.grantId) {
        const approval = signatureOf(`approval ${record.meta.tool}`, record.input ?? record.call?.part.input);
        if (!this.#outcomes.has(approval)) this.#outcomes.set(approval, [{ value: { approve: true } }]);
      }
      if (record.type === "started" && record.effect) {
        const { path, input, call } = record;
        if (record.effect !== "read" && isAction(record)) writes.add(path);
        signatures.set(
          path,
          record.kind === "call" ? signatureOf(record.meta.tool, input ?? call?.part.input) : signatureOf(path, input),
        );
      } else if (record.type === "asked" && record.request.kind !== "in_doubt" && record.request.kind !== "limit")
        signatures.set(record.path, signatureOfRequest(record.request));
      if (position < from || (record.type !== "ended" && record.type !== "decided")) continue;

      const { path } = record;
      const outcome: Outcome = record.type === "decided" ? { value: record.decision } : record;
      // A call that got an earlier one's result by its `once` key has never started.
      const isRepeat = record.type === "ended" && record.kind === "call" && record.value?.repeat;
      const signature = signatures.get(path) ?? (isRepeat && signatureOf(record.meta.tool, record.call?.part.input));
      if (!signature) continue;
      // Nobody was asked about a repeat, but where its key is not known to be paid somebody would be.
      if (isRepeat && !this.#outcomes.has(`approval ${signature}`))
        this.#outcomes.set(`approval ${signature}`, [{ value: { approve: true } }]);
      this.#outcomes.set(signature, [...(this.#outcomes.get(signature) ?? []), outcome]);
      if (writes.has(path) && !outcome.error) this.#writes.set(outcome, { path, signature });
    }
  }

  /** The first write that the run made, and that has not been asked for again. */
  get skipped(): { path: string; signature: string } | undefined {
    return this.#writes.values().next().value;
  }

  /** A step that returns what the same step returned. If there was none, it calls `onMissing` and fails with `why`. */
  serve(path: string, planned: PlannedStep, why: string, onMissing?: () => void): PlannedStep {
    const { about, input, effect, once } = planned.options;
    const label = planned.options as LabelOf<StepKind>;
    const exact = label.kind === "call" ? signatureOf(label.meta.tool, about?.input) : signatureOf(path, input);
    const byPath = signatureOf(path, undefined);
    const signature = this.#trustsPaths && label.kind === "step" && this.#outcomes.has(byPath) ? byPath : exact;
    return stubbed(planned, () => {
      const found = this.#take(signature, effect !== "write" || once !== undefined);
      if (found?.error) throw toError({ ...found.error, path });
      // Nothing reads what those two return.
      if (found || label.kind === "after" || label.kind === "undo") return found?.value;
      onMissing?.();
      throw new ToolError(why, { code: effect === "read" ? "unrecorded" : "withheld" });
    });
  }

  decision(question: Question): StoredDecision | undefined {
    // Each signal is consumed once.
    return this.#take(signatureOfRequest(question), question.kind !== "signal")?.value as StoredDecision | undefined;
  }

  /** In the order in which they came. The last is returned again only for what can be repeated. */
  #take(signature: string, isRepeatable: boolean): Outcome | undefined {
    const outcomes = this.#outcomes.get(signature) ?? [];
    const found = outcomes.length > 1 || !isRepeatable ? outcomes.shift() : outcomes[0];
    if (found) this.#writes.delete(found);
    return found;
  }
}
