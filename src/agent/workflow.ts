import { invalidOption } from "../journal/errors.ts";
import { asText, type Json, toJson } from "../journal/json.ts";
import { Budget } from "./budget.ts";
import { parse } from "./checks.ts";
import { readCommon, type Schemas } from "./define.ts";
import { DirectCalls } from "./direct-call.ts";
import { type Definition, type Frame, type Result, requireDefinition } from "./frame.ts";
import { toCaps, UNLIMITED } from "./limits.ts";
import type { RunnableOptions, Tools } from "./options.ts";
import { policiesFor } from "./policy.ts";
import { enterBody } from "./primitives.ts";
import { isRolledBack, rollbackOf, Saga } from "./saga.ts";
import { Toolset } from "./toolset.ts";
import { Finished, type WorkflowContext } from "./workflow-context.ts";

type Body = (input: never, ctx: WorkflowContext<never>) => unknown;

/** Checks a workflow's options. */
export function defineWorkflow(
  options: RunnableOptions & Schemas & { run: Body; uses?: readonly unknown[]; tools?: Tools },
): Definition {
  const { name, description, owner, input, output, aliases } = readCommon("workflow", options, [
    "run",
    "uses",
    "tools",
  ]);
  const { policy, onInDoubt } = options;
  const tools = new Toolset([options.tools]);
  const children = [...[options.uses ?? []].flat().map(requireDefinition), ...tools.children];
  const caps = toCaps(options.limits ?? {});
  if (typeof options.run !== "function") throw invalidOption(`The ${owner} needs a run(input, ctx) function.`);
  const read = async (given: unknown) =>
    input ? parse(input, given, `The input of ${owner}`, "invalid_input") : given;

  async function execute(stored: Json | undefined, outer: Frame): Promise<Result> {
    const { scope } = outer;
    const saga = new Saga(outer.saga);
    const [policies, onOutage] = [policiesFor(outer, [policy]), options.onOutage ?? outer.onOutage];
    const frame = { ...outer, budget: new Budget(outer, caps), policies, onOutage, saga };
    const cause = rollbackOf(scope);
    if (cause && isRolledBack(scope)) throw await saga.rollBack(scope, cause);
    const given = await scope.execution.hold(read(stored));
    const body = (ctx: WorkflowContext) => options.run(given as never, ctx as WorkflowContext<never>);
    // The body has an extent of its own, so that all of its branches have come to rest before any step is undone.
    const { value, error } = await scope.contain<Partial<Result>>(async (inner) => {
      const returned = await enterBody(
        { name, isRoot: scope.id === undefined, onInDoubt, calls: new DirectCalls(frame, tools, onInDoubt) },
        { ...frame, scope: inner },
        body,
      );
      const result = returned instanceof Finished ? returned.result : { output: returned };
      if (!output) return result;
      const checked = parse(output, result.output, `The output of ${owner}`, "invalid_output");
      return { ...result, output: await scope.execution.hold(checked) };
    }, cause !== undefined);
    const failure = cause ?? error;
    if (failure) throw await saga.rollBack(scope, failure);
    return { text: value?.text ?? asText(value?.output), output: value?.output, stopReason: value?.stopReason };
  }

  return {
    name,
    description,
    kind: "workflow",
    aliases,
    input,
    // What is stored is the input as it was given, so that a schema's transforms apply once, to the same value, on every pass.
    async accept(given) {
      const json = toJson(given);
      if (input) await read(toJson(json));
      return json;
    },
    async preflight(model, isCappedAbove) {
      const isCapped = isCappedAbove || (caps.usd ?? UNLIMITED) < UNLIMITED;
      for (const child of children) await child.preflight?.(model, isCapped);
    },
    middleware: children.flatMap((child) => child.middleware ?? []),
    body: options.run,
    contents: () => ({ tools, children }),
    execute,
  };
}
