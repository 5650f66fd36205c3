import { StepwellError } from "../journal/errors.ts";
import { asText, type Json, toJson } from "../journal/json.ts";
import { Budget } from "./budget.ts";
import { parse, readCommon, type Schemas } from "./define.ts";
import type { Definition, Frame, Result } from "./frame.ts";
import { toCaps } from "./limits.ts";
import type { RunnableOptions } from "./options.ts";
import { isRolledBack, rollbackOf, Saga } from "./saga.ts";
import { enterBody, type WorkflowContext } from "./workflow-context.ts";

type Body = (input: never, ctx: WorkflowContext<never>) => unknown;

/** Checks a workflow's options. */
export function defineWorkflow(options: RunnableOptions & Schemas & { run: Body }): Definition {
  const { name, owner, input, output, aliases } = readCommon("workflow", options, ["run"]);
  const { policy, onInDoubt } = options;
  const caps = toCaps(options.limits ?? {});
  if (typeof options.run !== "function")
    throw new StepwellError("invalid_option", `The ${owner} needs a run(input, ctx) function.`);
  const read = async (given: unknown) =>
    input ? parse(input, given, `The input of ${owner}`, "invalid_input") : given;

  async function execute(stored: Json | undefined, outer: Frame): Promise<Result> {
    const { scope, books } = outer;
    const saga = new Saga(outer.saga);
    const policies = policy ? [...outer.policies, { ...policy, tally: books.ledger.of(scope.id) }] : outer.policies;
    const frame = { ...outer, budget: new Budget(outer, caps), policies, saga };
    const cause = rollbackOf(scope);
    if (cause && isRolledBack(scope)) throw await saga.rollBack(scope, cause);
    const given = await scope.execution.hold(read(toJson(stored)));
    const body = (ctx: WorkflowContext) => options.run(given as never, ctx as WorkflowContext<never>);
    // The body has an extent of its own, so that all of its branches have come to rest before any step is undone.
    const { value, error } = await scope.contain(async (inner) => {
      const result = await enterBody({ name, onInDoubt }, { ...frame, scope: inner }, body);
      return output ? scope.execution.hold(parse(output, result, `The output of ${owner}`, "invalid_output")) : result;
    }, cause !== undefined);
    const failure = cause ?? error;
    if (failure) throw await saga.rollBack(scope, failure);
    return { text: asText(value), output: value as Json | undefined };
  }

  return {
    name,
    kind: "workflow",
    aliases,
    input,
    // What is stored is the input as it was given, so that a schema's transforms apply once, to the same value, on every pass.
    async accept(given) {
      const json = toJson(given);
      await read(toJson(json));
      return json;
    },
    execute,
  };
}
