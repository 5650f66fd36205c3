import { type AgentOptions, type Runnable, StepwellError, type WorkflowContext, workflow } from "../index.ts";
import { defaultPrompts, type Prompts } from "./prompts.ts";
import { asText, checkOptions, invalidOption, type Parsed, withPrompts } from "./support.ts";

const SHARED = ["name", "description", "aliases", "limits", "policy", "onInDoubt", "onOutage", "inputSchema"] as const;

/** What every pattern takes, as a workflow does. */
export interface SharedOptions extends Pick<AgentOptions, (typeof SHARED)[number]> {}

/** What a pattern takes whose agents work on a task. */
export interface PatternOptions extends SharedOptions {
  /** Replaces any of the sentences that the pattern says to a model. */
  prompts?: Partial<Prompts>;
}

/** What an agent or a workflow comes to. */
export interface Result<Output = unknown> {
  text: string;
  output: Output;
  stopReason?: string;
}

/** Some options, with the type of their `outputSchema` kept. */
export type Answering<Options, Out> = Omit<Options, "outputSchema"> & { outputSchema?: Out };

/** The output of what has that `outputSchema`, or else `Otherwise`. */
export type OutputOf<Out, Otherwise = undefined> = [Out] extends [undefined] ? Otherwise : Parsed<Out>;

/** For a step that only looks or decides, and so can be repeated after a crash. */
export const READ = { effect: "read" } as const;
/** For a child whose input holds a model's words. */
export const RELAYED = { delegated: true } as const;

/** Refuses unknown options, and gives those that are a workflow's. */
export function sharedOf(kind: string, options: SharedOptions, own: readonly string[]): SharedOptions {
  checkOptions(options, [...own, ...SHARED], `${kind}()`);
  return Object.fromEntries(SHARED.map((name) => [name, options[name]]));
}

/** Checks a pattern's options, and gives its prompts and the way to make it of a body. */
export function pattern(kind: string, options: PatternOptions, own: readonly string[]) {
  const shared = sharedOf(kind, options, [...own, "prompts"]);
  const prompts = withPrompts(defaultPrompts, options.prompts, `${kind}()`);
  const define = <Output>(
    uses: readonly unknown[],
    body: (task: string, ctx: WorkflowContext) => Promise<Result<Output>>,
  ): Runnable<unknown, Output> =>
    workflow({
      ...shared,
      // Each agent starts afresh, and may not know what an earlier one has done.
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
  throw new StepwellError("invalid_input", `The input of ${kind}() is text or JSON, not empty and with no files.`);
}

/** Whether a value is an agent, a workflow or a pattern. */
export const isRunnable = (value: unknown): value is Runnable => typeof Object(value).asTool === "function";

/** Refuses an option that is not an agent, a workflow or a pattern, nor a function where one will do. */
export function checkRunnable(value: unknown, what: string, orFunction = false): void {
  if (isRunnable(value) || (orFunction && typeof value === "function")) return;
  throw invalidOption(`${what} must be an agent, a workflow${orFunction ? ", a function" : ""} or a pattern.`, value);
}

/** Refuses any of some options that is not a whole number from `least`. */
export function counts<T extends Record<string, number>>(kind: string, given: T, least = 1): T {
  for (const [name, value] of Object.entries(given)) {
    if (!Number.isSafeInteger(value) || value < least)
      throw invalidOption(`The ${name} of ${kind}() is a whole number from ${least}, not ${value}.`, value);
  }
  return given;
}

/** Settings as they were when the run began, so that a deploy cannot change the course of one that is under way. */
export const asBegun = <T>(ctx: WorkflowContext, settings: T): Promise<T> => ctx.memo("settings", () => settings);

/** The best result so far, with the reason why there will be no better. With none, the error stands. */
export function salvage<Output>(best: Result<Output> | undefined, stopReason: string, error: unknown): Result<Output> {
  if (!best) throw error;
  return { ...best, stopReason };
}

/** Why a run waits. */
export const isGone = (what: string): string => `The ${what} is gone, and the run needs it. Restore it.`;

/** Stands in for something that a deploy has removed. Work that it had finished is kept, and the rest waits for it. */
export const missing = (what: string): Runnable =>
  workflow({
    run: (_, ctx): Promise<unknown> => ctx.pause("missing", isGone(what)),
  });
