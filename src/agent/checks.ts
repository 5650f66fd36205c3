import { StepwellError } from "../journal/errors.ts";
import { isObject } from "../journal/json.ts";
import type { Validator } from "../tool/schema.ts";
import { didYouMean } from "../tool/suggest.ts";

/** The error for an option that cannot be used. */
export const invalidOption = (message: string, value?: unknown): StepwellError =>
  new StepwellError("invalid_option", message, { value });

/** Refuses an unknown option: it may be a safeguard, misspelt. `owner` completes "There is no option for". */
export function checkOptions(options: object, known: readonly string[], owner: string): void {
  if (!isObject(options)) throw invalidOption(`The options of ${owner} must be an object.`, options);
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown === undefined) return;
  const hint = didYouMean(unknown, known) || ` The options are ${known.join(", ")}.`;
  throw invalidOption(`There is no option "${unknown}" for ${owner}.${hint}`, unknown);
}

/** A value that has passed a schema. `what` names it in the error. */
export async function parse(validator: Validator, given: unknown, what: string, code: string): Promise<unknown> {
  const { value, problems } = await validator.check(given);
  if (problems)
    throw new StepwellError(code, `${what} does not fit its schema: ${problems.join("; ")}`, { value: given });
  return value;
}
