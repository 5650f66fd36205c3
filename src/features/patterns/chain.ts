import { describeIncomplete } from "../../extend.ts";
import { type AgentOptions, type Runnable, workflow } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";
import {
  type AllowIncomplete,
  askingAcrossSteps,
  incompleteAllowed,
  isRunnable,
  type OutputOf,
  type Result,
  type SharedOptions,
  sharedOptions,
  type WithOutputSchema,
} from "./pattern.ts";
import { checkWork, perform, type Work } from "./work.ts";

/** The options of a chain. */
export interface ChainOptions extends SharedOptions, Pick<AgentOptions, "outputSchema"> {
  /** The steps by name, in order. Each gets the previous step's output, or its text if it has no output. */
  steps: Record<string, Work>;
  /** The steps whose incomplete result is passed to the next step, or `true` for all. By default the chain stops. */
  allowIncomplete?: AllowIncomplete;
}

/** Runs fixed steps in order. It is the pattern to try first. */
export function chain<const Out extends object | undefined = undefined>(
  options: WithOutputSchema<ChainOptions, Out>,
): Runnable<unknown, OutputOf<Out, unknown>> {
  const shared = askingAcrossSteps(sharedOptions("chain", options, ["steps", "outputSchema", "allowIncomplete"]));
  const steps = Object.entries(isObject(options.steps) ? options.steps : {});
  // JavaScript would move a key such as "2" to the front.
  if (steps.length === 0 || steps.some(([name]) => /^\d*$/.test(name)))
    throw invalidOption(
      "Give a chain its steps by name, as in steps: { load, summarise }. A step's name must not be a number.",
    );
  for (const [name, work] of steps) checkWork(work, `The step "${name}"`);

  const allowed = incompleteAllowed(
    "chain",
    options.allowIncomplete,
    steps.map(([name]) => name),
  );

  return workflow({
    ...shared,
    outputSchema: options.outputSchema,
    uses: steps.map(([, work]) => work).filter(isRunnable),
    async run(input, ctx) {
      let last: Result = { text: "", output: input };
      let delegated = false;
      let stopReason: string | undefined;
      for (const [index, [name, work]] of steps.entries()) {
        last = await perform(ctx, name, work, last.output, delegated);
        delegated = isRunnable(work);
        if (last.outcome !== "incomplete") continue;
        stopReason ??= last.stopReason;
        const [next] = steps[index + 1] ?? [];
        if (next === undefined || (await ctx.memo(`${name} may go on`, () => allowed.includes(name)))) continue;
        // What a step makes for the next one is not the answer.
        const text = `${describeIncomplete(`The step "${name}"`, last.stopReason)} The step "${next}" did not run.`;
        return ctx.result<unknown>({ text, output: undefined, stopReason: last.stopReason });
      }
      return ctx.result({ ...last, stopReason: stopReason ?? last.stopReason });
    },
  }) as Runnable;
}
