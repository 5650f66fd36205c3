import { StepwellError } from "../journal/errors.ts";
import { isObject } from "../journal/json.ts";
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
