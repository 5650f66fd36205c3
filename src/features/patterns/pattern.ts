import { COMMON_OPTIONS, type Parsed } from "../../extend.ts";
import { type AgentOptions, type Runnable, StepwellError, type WorkflowContext, workflow } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { asText, isObject } from "../../util/json.ts";
import { checkOptions, withPrompts } from "../../util/options.ts";
import { defaultPrompts, type Prompts } from "./prompts.ts";

const SHARED = [...COMMON_OPTIONS, "middleware"] as const;

/** The workflow options that every pattern accepts. */
export interface SharedOptions extends Pick<AgentOptions, (typeof SHARED)[number]> {}

/** The options of a pattern whose agents work on a task. */
export interface PatternOptions extends SharedOptions {
  /** Replaces any of the sentences that the pattern sends to a model. */
  prompts?: Partial<Prompts>;
}

/** The result of an agent or a workflow. */
export interface Result<Output = unknown> {
  text: string;
  output: Output;
  stopReason?: string;
  /** Set on the result of a child that was allowed to be incomplete. */
  outcome?: "succeeded" | "incomplete";
}

/** Some options, with the type of their `outputSchema` kept. */
export type WithOutputSchema<Options, Out> = Omit<Options, "outputSchema"> & { outputSchema?: Out };

/** The output type for an `outputSchema`, or `Otherwise` if there is no schema. */
export type OutputOf<Out, Otherwise = undefined> = [Out] extends [undefined] ? Otherwise : Parsed<Out>;

/** For a step that only looks or decides, and so can be repeated after a crash. */
export const READ = { effect: "read" } as const;
/** For a child run whose input was written by a model. */
export const DELEGATED = { delegated: true } as const;

/** The same, for a child whose result is of use even if it is incomplete, such as the one that gives the answer. */
export const DELEGATED_ANY_OUTCOME = { ...DELEGATED, allowIncomplete: true } as const;

/** Whether the work after a named step may continue from an incomplete result: for all steps, or for those listed. */
export type AllowIncomplete = boolean | readonly string[];

/** Checks the option `allowIncomplete`, and returns the names that it covers. */
export function incompleteAllowed(kind: string, given: AllowIncomplete = false, names: string[]): string[] {
  if (typeof given === "boolean") return given ? names : [];
  if (Array.isArray(given) && given.every((name) => names.includes(name))) return [...given];
  throw invalidOption(
    `The allowIncomplete option of ${kind}() must be true, or a list of some of ${names.join(", ")}.`,
    given,
  );
}

/** The result of a child that `ctx.run` has refused as incomplete, if an error is about one. */
export const incompleteResult = (error: unknown): Result | undefined =>
  error instanceof StepwellError && error.code === "incomplete" ? (error.value as Result | undefined) : undefined;

/** Refuses unknown options, and returns the workflow options. */
export function sharedOptions(kind: string, options: SharedOptions, own: readonly string[]): SharedOptions {
  checkOptions(options, [...own, ...SHARED], `${kind}()`);
  return Object.fromEntries(SHARED.map((name) => [name, options[name]]));
}

/** For a child run that has another try at the task of the children `prefix-1` to `prefix-(n-1)`. */
export const nthAttempt = (prefix: string, n: number) => ({
  ...DELEGATED_ANY_OUTCOME,
  sameTaskAs: Array.from({ length: n - 1 }, (_, index) => `${prefix}-${index + 1}`),
});

/** The options of a pattern whose steps code lays out. What happens within one step, such as a map, is that step's affair. */
export const askingAcrossSteps = (shared: SharedOptions): SharedOptions => ({
  ...shared,
  policy: { repeats: "across-steps", ...shared.policy },
});

/** Checks a pattern's options. Returns its prompts, and `define`, which turns a function into the pattern's workflow. */
export function pattern(kind: string, options: PatternOptions, own: readonly string[]) {
  const shared = sharedOptions(kind, options, [...own, "prompts"]);
  const prompts = withPrompts(defaultPrompts, options.prompts, `${kind}()`);
  const define = <Output>(
    uses: readonly unknown[],
    body: (task: string, ctx: WorkflowContext) => Promise<Result<Output>>,
  ): Runnable<unknown, Output> =>
    workflow({
      ...shared,
      // Each agent starts with an empty context, and may not know what an earlier one has done.
      policy: { repeats: "ask", ...shared.policy },
      uses: uses.filter(isRunnable),
      run: async (input, ctx) => ctx.result(await body(prompts.task(textOf(input, kind), ctx.history), ctx)),
    }) as Runnable;
  return { prompts, define };
}

function textOf(input: unknown, kind: string): string {
  const parts = Array.isArray(input) ? input.flatMap((item) => item?.parts ?? item?.content ?? item) : [];
  if (asText(input).trim() && !parts.some((part) => part?.type === "image" || part?.type === "file"))
    return asText(input);
  throw new StepwellError("invalid_input", `The input of ${kind}() must be non-empty text or JSON, without files.`);
}

/** Whether a value is an agent, a workflow or a pattern. */
export const isRunnable = (value: unknown): value is Runnable => isObject(value) && typeof value.asTool === "function";

/** Refuses an option that is not an agent, a workflow or a pattern, nor, with `orFunction`, a function. */
export function checkRunnable(value: unknown, what: string, orFunction = false): void {
  if (isRunnable(value) || (orFunction && typeof value === "function")) return;
  throw invalidOption(`${what} must be an agent, a workflow${orFunction ? ", a function" : ""} or a pattern.`, value);
}

/** Refuses every given option that is not a whole number of at least `least`. */
export function checkCounts<T extends Record<string, number>>(kind: string, given: T, least = 1): T {
  for (const [name, value] of Object.entries(given)) {
    if (!Number.isSafeInteger(value) || value < least)
      throw invalidOption(
        `The ${name} option of ${kind}() must be a whole number of at least ${least}, not ${value}.`,
        value,
      );
  }
  return given;
}

/** Journals the settings when a run starts, so that a deploy cannot change a run that is in progress. */
export const recordSettings = <T>(ctx: WorkflowContext, settings: T): Promise<T> =>
  ctx.memo("settings", () => settings);

/** The best result so far, with the reason for stopping. Throws the error if there is no result. */
export function partialResult<Output>(
  best: Result<Output> | undefined,
  stopReason: string,
  error: unknown,
): Result<Output> {
  if (!best) throw error;
  return { ...best, stopReason };
}

/** Whether an error says that a model's provider is unavailable. */
export const isOutage = (error: unknown): boolean => error instanceof StepwellError && error.isOutage;

/** The reason for pausing a run that needs something which a deploy has removed. */
export const missingMessage = (what: string): string =>
  `The ${what} no longer exists, but the run needs it. Restore it.`;

/** A placeholder for a runnable that a deploy has removed. Finished work is kept, and unfinished work pauses the run. */
export const missing = (what: string): Runnable =>
  workflow({
    run: (_, ctx): Promise<unknown> => ctx.pause("missing", missingMessage(what)),
  });
