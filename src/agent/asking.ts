import { never } from "../engine/execution.ts";
import type { Scope } from "../engine/scope.ts";
import { type Attempt, Postponed, type StepOptions } from "../engine/step.ts";
import type { Question } from "../engine/waits.ts";
import { ToolError } from "../journal/errors.ts";
import type { Outcome, StoredDecision } from "../journal/events.ts";
import { encode } from "../journal/json.ts";
import { validatorFor } from "../tool/schema.ts";
import type { Asking } from "../tool/tool.ts";
import type { Budget } from "./budget.ts";

/** Leaves a step without an outcome, because its work has a question. */
class Interrupted extends Postponed {
  readonly nothingHappened = true;
}

/** For code that is not run as a step, and so cannot start over. */
export const CANNOT_ASK: Asking = {
  answers: [],
  ask: () => Promise.reject(new ToolError("Nobody can be asked from here.")),
};

/** Runs a step whose work can ask a person, and runs it again with their reply. */
export async function stepAsking<T>(
  { budget, scope }: { budget: Budget; scope: Scope },
  key: string,
  work: (attempt: Attempt, asking: Asking) => unknown,
  options: StepOptions,
): Promise<Outcome<T>> {
  const answers: Asking["answers"][number][] = [];
  for (;;) {
    const place = `${key}/ask/${answers.length + 1}`;
    const asked = scope.entry(`${place}/memo`)?.outcome?.value as (Question & { memo: unknown }) | undefined;
    if (asked) {
      const { memo, ...request } = asked;
      const decided = scope.entry(place)?.outcome?.value as StoredDecision | undefined;
      answers.push({ ...(decided ?? (await scope.ask(place, request))), memo });
      continue;
    }
    // The work is left hanging, so that no `catch` of its own can take the pause for an error.
    const interruptible = (attempt: Attempt) =>
      new Promise((resolve, reject) => {
        let isOver = false;
        const ask: Asking["ask"] = async ({ question, schema: given, input, memo }) => {
          const schema = given && (await validatorFor(given, "a question").json());
          if (isOver || attempt.signal.aborted) return never();
          const kind = input === undefined ? "question" : "approval";
          const request = encode({
            ...options.about,
            kind,
            question: String(question),
            schema,
            memo,
            ...(input && { input }),
          });
          if (request.error) return Promise.reject(new ToolError(request.error.message));
          scope.settle(`${place}/memo`, { kind: "mark" }, request);
          reject(new Interrupted());
          return never();
        };
        const end = (settle: (value: unknown) => void) => (value: unknown) => {
          isOver = true;
          settle(value);
        };
        Promise.resolve(work(attempt, { ask, answers })).then(end(resolve), end(reject));
      });
    try {
      return await budget.step<T>(scope, key, interruptible, options);
    } catch (error) {
      if (!(error instanceof Interrupted)) throw error;
    }
  }
}
