import type { RunContext, Runnable, Tool, WorkflowContext } from "../../index.ts";
import { asText, encode, isObject, toComparable } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { checkRunnable, isRunnable, type Result } from "./pattern.ts";

/** The second argument of a function in a pattern. */
export interface StepContext extends RunContext {
  signal: AbortSignal;
  /** The same for every attempt. */
  idempotencyKey: string;
}

// biome-ignore lint/suspicious/noExplicitAny: `Work` alone stands for work of any input and output
type Code<Input = any, Output = any> = (input: Input, ctx: StepContext) => Output | PromiseLike<Output>;

/** An agent, a workflow or a function. A function counts as a write, unless it is given with its `effect`. */
// biome-ignore lint/suspicious/noExplicitAny: as above
export type Work<Input = any, Output = any> =
  | Runnable<Input, Output>
  | Code<Input, Output>
  | ({ run: Code<Input, Output>; asTool?: undefined } & Pick<Tool, "effect" | "timeout">);

/** Refuses a value that is not `Work`. */
export function checkWork(work: Work, what: string): void {
  const isDescribed = !isRunnable(work) && isObject(work);
  if (isDescribed) checkOptions(work, ["run", "effect", "timeout"], what.replace("The", "the"));
  checkRunnable(isDescribed ? work.run : work, what, true);
}

/** The context for code in a step, without the primitives that it may not use. */
export function stepContext(
  ctx: WorkflowContext,
  attempt: Pick<StepContext, "signal" | "idempotencyKey">,
): StepContext {
  const { runId, agent, threadId, tenantId, userId, createdAt, data, deps } = ctx;
  return {
    runId,
    agent,
    threadId,
    tenantId,
    userId,
    createdAt,
    data,
    deps,
    signal: attempt.signal,
    idempotencyKey: attempt.idempotencyKey,
  };
}

/** Does some work under a key. An agent without a typed output gives its text. The result may be incomplete. */
export async function perform(
  ctx: WorkflowContext,
  key: string,
  work: Work,
  input: unknown,
  delegated = false,
): Promise<Result> {
  if (isRunnable(work)) {
    const result = await ctx.run(key, work, work.takesText ? asText(input) : input, {
      delegated,
      allowIncomplete: true,
    });
    return { ...result, output: result.output === undefined ? result.text : result.output };
  }
  const { run, ...options } = typeof work === "function" ? { run: work, effect: undefined } : work;
  // A fork or a replay serves a recorded write only for the same input. A read runs again there.
  const recorded = options.effect === "read" ? undefined : encode(input, toComparable).value;
  const output = await ctx.step(key, (attempt) => run(input, stepContext(ctx, attempt)), {
    ...options,
    input: recorded,
  });
  return { text: asText(output), output };
}
