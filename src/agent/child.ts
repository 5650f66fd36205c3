import { type Json, toJson } from "../journal/json.ts";
import { validatorFor } from "../tool/schema.ts";
import { parse } from "./checks.ts";
import type { Definition, Frame, Result } from "./frame.ts";
import type { ChildOptions } from "./workflow-context.ts";

/** Runs an agent or a workflow in a scope of another's run. */
export function enterChild(child: Definition, input: Json | undefined, frame: Frame): Promise<Result> {
  const { scope, books, delegated } = frame;
  if (child.kind === "agent" && books.conversation.of(scope.id).messages.length === 0) {
    // What code hands an agent can ground a value. What another model hands it cannot.
    scope.note("input", delegated ? "delegated" : "given", input);
  }
  return child.execute(input, frame);
}

/** Runs the child that a workflow's code asks for. */
export async function runChild(
  given: Definition,
  input: unknown,
  frame: Frame,
  options: ChildOptions,
): Promise<Result> {
  const { execution } = frame.scope;
  const { middleware, outputSchema } = options;
  const what = `The output of ${given.kind} "${given.name}"`;
  const validator = outputSchema && validatorFor(outputSchema, what.replace("The", "the"));
  const child = ((middleware || validator) && given.extend?.(middleware ?? [], validator)) || given;
  const result = await enterChild(child, await execution.hold(child.accept(input, execution.host.id)), frame);
  if (!validator || child.kind === "agent") return result;
  return { ...result, output: toJson(await execution.hold(parse(validator, result.output, what, "invalid_output"))) };
}
