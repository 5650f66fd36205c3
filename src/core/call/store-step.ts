import { toError } from "../../util/errors.ts";
import type { Scope } from "../engine/scope.ts";

/** A step that uses only the store. If the store fails, the run crashes, as it does for a commit. */
export async function storeStep<T>(
  scope: Scope,
  key: string,
  kind: "background" | "report",
  work: () => Promise<T>,
): Promise<T> {
  const options = { kind, effect: "read", lazy: true } as const;
  const { value, error } = await scope.step(key, { options, work: () => scope.execution.useStore(work) });
  if (error) throw toError(error);
  return value as T;
}
