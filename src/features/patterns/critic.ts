import { describeIncomplete } from "../../extend.ts";
import { type Runnable, StepwellError, type WorkflowContext } from "../../index.ts";
import { isObject } from "../../util/json.ts";
import { DELEGATED, incompleteResult, isRunnable, READ, type Result } from "./pattern.ts";
import { type StepContext, stepContext } from "./work.ts";

/** A critic's judgement. If no attempt passes, the attempt with the highest `score` is kept. */
export interface Verdict {
  pass: boolean;
  reason?: string;
  score?: number;
}

/**
 * An agent, which is asked for a verdict; a workflow that returns a verdict; or code, which must be safe to run again.
 */
export type Critic<Subject> =
  | Runnable
  | ((subject: Subject, ctx: StepContext & { task: string }) => Verdict | boolean | PromiseLike<Verdict | boolean>);

// The reason comes first, so that a model has one before it decides.
const VERDICT = {
  type: "object",
  properties: { reason: { type: "string" }, score: { type: "number" }, pass: { type: "boolean" } },
  required: ["reason", "score", "pass"],
};

/** A verdict with its defaults. `isScored` says whether the critic has given the score itself. */
export type Judgement = Required<Verdict> & { isScored: boolean };

/** Has a critic judge a subject. An agent is asked the `question`. */
export async function judge<Subject>(
  ctx: WorkflowContext,
  key: string,
  critic: Critic<Subject>,
  { subject, task, question, isReadOnly }: { subject: Subject; task: string; question: string; isReadOnly?: true },
): Promise<Judgement> {
  if (!isRunnable(critic)) {
    const check = (attempt: Parameters<typeof stepContext>[1]) =>
      critic(structuredClone(subject), { ...stepContext(ctx, attempt), task });
    return readVerdict(await ctx.step(key, check, READ));
  }
  const outputSchema = critic.takesText ? VERDICT : undefined;
  try {
    return readVerdict((await ctx.run(key, critic, question, { ...DELEGATED, outputSchema })).output);
  } catch (error) {
    // A critic that could not finish its checks can still reject, but it cannot pass anything.
    // Where nothing may be changed, a refused write is no check that it has missed.
    const { output, stopReason } = incompleteResult(error) ?? {};
    if (isObject(output) && (output.pass === false || (isReadOnly && stopReason === "denied")))
      return readVerdict(output);
    throw error;
  }
}

function readVerdict(given: unknown): Judgement {
  const verdict: Record<string, unknown> = isObject(given) ? given : { pass: given };
  const { pass, reason = "", score = pass ? 10 : 0 } = verdict;
  if (typeof pass === "boolean" && typeof score === "number")
    return { pass, reason: String(reason), score, isScored: verdict.score !== undefined };
  throw new StepwellError("invalid_output", "A verdict must be true, false or { pass, reason?, score? }.", {
    value: given,
  });
}

/** Has a critic judge an attempt at a task. An incomplete attempt fails unread, and ranks below every other. */
export function judgeAttempt<Output>(
  ctx: WorkflowContext,
  key: string,
  critic: Critic<Result<Output>>,
  { outcome, ...subject }: Result<Output>,
  { task, question }: { task: string; question: string },
): Promise<Judgement> | Judgement {
  if (outcome !== "incomplete") return judge(ctx, key, critic, { subject, task, question });
  return { pass: false, reason: describeIncomplete("It", subject.stopReason), score: -Infinity, isScored: false };
}

/** A later attempt, which is incomplete too if it has not made a call that an earlier one left undone. */
export async function withUndoneCalls<Output>(
  ctx: WorkflowContext,
  key: string,
  attempt: Result<Output>,
): Promise<Result<Output>> {
  const isUndone = attempt.outcome !== "incomplete" && Object.values(await ctx.toolOutcomes(key)).includes("undone");
  return isUndone ? { ...attempt, outcome: "incomplete", stopReason: "tool-failed" } : attempt;
}
