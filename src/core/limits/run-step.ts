import type { Outcome } from "../../util/errors.ts";
import { ToolError } from "../../util/errors.ts";
import { encode } from "../../util/json.ts";
import { never } from "../engine/execution.ts";
import { backOff, resumeBackoff } from "../engine/retries.ts";
import type { Scope } from "../engine/scope.ts";
import type { Question, Step, StepOptions } from "../engine/step.ts";
import { announcingWrite } from "../engine/write-listeners.ts";
import type { StoredDecision } from "../journal/events.ts";
import type { LabelOf, StepKind, Steps } from "../thread/records.ts";
import { settle } from "../thread/records.ts";
import type { Asked } from "../tool/client-tool.ts";
import { validatorFor } from "../tool/schema.ts";
import type { Asking } from "../tool/tool.ts";
import { hasBudgets, shortfallOf } from "./current-account.ts";
import type { Limiter, LimitName } from "./limits.ts";

/** A step of one kind: its work, and how it is run and recorded. The work is given a way to ask a person. */
export type StepPlan<K extends StepKind> = Omit<StepOptions, "kind" | "meta" | "input" | "deadline"> &
  LabelOf<K> & { kind: K; input?: Steps[K]["input"]; work(step: Step, asking: Asking): unknown };

/** For code that is not run as a step, and so cannot start over. */
export const CANNOT_ASK: Asking = {
  answers: [],
  ask: () => Promise.reject(new ToolError("Nobody can be asked from here.")),
};

/**
 * Runs a step of an agent or a workflow until it has an outcome. A step can be postponed without one, for a limit or a budget, for
 * a question, for a retry or to be planned again. This is the one loop that waits for the cause and then tries the step again.
 * A planner that returns nothing gives the step up.
 */
export async function runStep<K extends StepKind>(
  limiter: Limiter,
  scope: Scope,
  key: string,
  planner: StepPlan<K> | (() => Promise<StepPlan<K> | undefined>),
): Promise<Outcome<Steps[K]["value"]>> {
  const answers: Asking["answers"][number][] = [];
  for (;;) {
    const plan = typeof planner === "function" ? await planner() : planner;
    if (!plan) return { value: undefined as never };
    for (let place = questionKey(key, answers); scope.lookUp(`${place}/memo`); place = questionKey(key, answers))
      answers.push(await answerAt(scope, place));
    const backoff = plan.retries && resumeBackoff(scope, key);
    if (backoff) await backoff;
    const perform = (step: Step) =>
      plan.work(step, { answers, ask: (question) => ask(step, scope, answers, question) });
    const attempt = plan.effect !== "write" && hasBudgets() ? pausingForBudgets(perform) : perform;
    const work = (step: Step) =>
      plan.effect === "read"
        ? attempt(step)
        : announcingWrite(scope.execution.journal.state.header, () => attempt(step));
    const deadline = limiter.has("time") ? scope.execution.host.now() + limiter.left("time") : undefined;
    const options = (deadline === undefined ? plan : { ...plan, deadline }) as StepOptions;
    const earlier = scope.execution.journal.state.requests.size > 0 ? scope.lookUp(key) : undefined;
    const isAnotherTry = earlier !== undefined && !earlier.outcome;
    const result = await scope.step(key, { work, options });
    const why = result.postponed;
    if (isAnotherTry && why?.type !== "budget") limiter.budgetRequest.withdraw();
    if (!why) return result as Outcome<Steps[K]["value"]>;

    scope.release(key);
    if (why.type === "blocked") return scope.block(key, scope.execution.failure(why.error, undefined), why.wakeAt);
    if (why.type === "retry") await backOff(scope, key, why.wait);
    if (why.type === "limit") await limiter.raise(why.name as LimitName, why.amount);
    if (why.type === "budget") await limiter.budgetRequest.wait(why);
    if (why.type === "deadline") for (let wait = limiter.waitForRoom(); wait; wait = limiter.waitForRoom()) await wait;
    // A question is asked, and a step is planned again, at the top of the loop.
  }
}

/** Work that is postponed, and does not fail, when an `agent.run()` inside it reaches a budget. It must be safe to repeat. */
const pausingForBudgets = (work: (step: Step) => unknown) => async (step: Step) => {
  try {
    return await work(step);
  } catch (error) {
    const shortfall = shortfallOf(error);
    throw shortfall ? step.postpone(shortfall) : error;
  }
};

const questionKey = (key: string, answers: Asking["answers"]) => `${key}/ask/${answers.length + 1}`;

/** The reply to a question that an earlier attempt has stored. */
async function answerAt(scope: Scope, place: string): Promise<Asking["answers"][number]> {
  const { memo, ...question } = (scope.lookUp(`${place}/memo`)?.outcome?.value ?? {}) as Question & { memo: unknown };
  const decided = scope.lookUp(place)?.outcome?.value as StoredDecision | undefined;
  return { ...(decided ?? (await scope.ask(place, question))), memo };
}

/** Stores a question of a step's work, and ends the attempt. */
async function ask(
  step: Step,
  scope: Scope,
  answers: Asking["answers"],
  { question, schema: given, input, memo, clientTimeout: timeout }: Asked,
): Promise<never> {
  const schema = given && (await validatorFor(given, "a question").json());
  if (!step.isActive) return never();
  const kind = timeout !== undefined ? "client_tool" : input === undefined ? "question" : "approval";
  const request = encode({
    ...step.options.about,
    kind,
    question: String(question),
    schema,
    memo,
    timeout,
    ...(input && { input }),
  });
  if (request.error) throw new ToolError(request.error.message);
  settle(scope, `${questionKey(step.key, answers)}/memo`, { kind: "mark" }, request.value);
  step.interrupt({ type: "question" });
  return never();
}
