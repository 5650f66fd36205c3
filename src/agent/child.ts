import type { Json } from "../journal/json.ts";
import type { Definition, Frame, Result } from "./frame.ts";

/** Runs an agent or a workflow in a scope of another's run. */
export function enterChild(child: Definition, input: Json | undefined, frame: Frame): Promise<Result> {
  const { scope, books, delegated } = frame;
  if (child.kind === "agent" && books.conversation.of(scope.id).messages.length === 0) {
    // What code hands an agent can ground a value. What another model hands it cannot.
    scope.note("input", delegated ? "delegated" : "given", input);
  }
  return child.execute(input, frame);
}
