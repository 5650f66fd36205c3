import { type Runnable, StepwellError, type WorkflowContext } from "../index.ts";
import { isRunnable, READ, RELAYED } from "./pattern.ts";
import { type StepContext, stepContext } from "./work.ts";

/** What a critic makes of some work. Of work that never passes, that with the highest `score` is kept. */
export interface Verdict {
  pass: boolean;
  reason?: string;
  score?: number;
}

/** An agent, which is asked for a verdict; a workflow that gives one; or code, which must be safe to run again. */
export type Critic<Subject> =
  | Runnable
  | ((subject: Subject, ctx: StepContext & { task: string }) => Verdict | boolean | PromiseLike<Verdict | boolean>);

// The reason comes first, so that a model has one before it decides.
const VERDICT = {
  type: "object",
  properties: { reason: { type: "string" }, score: { type: "number" }, pass: { type: "boolean" } },
  required: ["reason", "score", "pass"],
};

/** Has a critic judge a subject. A model is put the `question`. */
export async function judge<Subject>(
  ctx: WorkflowContext,
  key: string,
  critic: Critic<Subject>,
  { subject, task, question }: { subject: Subject; task: string; question: string },
): Promise<Required<Verdict>> {
  const given = isRunnable(critic)
    ? (await ctx.run(key, critic, question, { ...RELAYED, outputSchema: critic.takesText ? VERDICT : undefined }))
        .output
    : await ctx.step(key, (attempt) => critic(structuredClone(subject), { ...stepContext(ctx, attempt), task }), READ);
  const { pass, reason = "", score = pass ? 10 : 0 } = typeof given === "boolean" ? { pass: given } : Object(given);
  if (typeof pass === "boolean" && typeof score === "number") return { pass, reason: String(reason), score };
  throw new StepwellError("invalid_output", "A verdict is true, false or { pass, reason?, score? }.", {
    value: given,
  });
}
