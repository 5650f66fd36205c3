import { invalidOption, StepwellError } from "../journal/errors.ts";
import { isObject } from "../journal/json.ts";
import type { Validator } from "../tool/schema.ts";
import { didYouMean } from "../tool/suggest.ts";

/** Refuses an unknown option: it may be a safeguard, misspelt. `owner` completes "There is no option for". */
export function checkOptions(options: object, known: readonly string[], owner: string): void {
  if (!isObject(options)) throw invalidOption(`The options of ${owner} must be an object.`, options);
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown === undefined) return;
  const hint = didYouMean(unknown, known) || ` The options are ${known.join(", ")}.`;
  throw invalidOption(`There is no option "${unknown}" for ${owner}.${hint}`, unknown);
}

/** Default prompts with some of them replaced. */
export function withPrompts<P extends object>(defaults: P, given: Partial<P> | undefined, owner: string): P {
  checkOptions(given ?? {}, Object.keys(defaults), `the prompts of ${owner}`);
  return { ...defaults, ...given };
}

/** A page's `limit` as a whole number. */
export function pageSize(limit: number): number {
  if (limit >= 0) return Math.min(Math.floor(limit), Number.MAX_SAFE_INTEGER);
  throw invalidOption(`A limit is a number from 0, not ${limit}.`, limit);
}

/** A value that has passed a schema. `what` names it in the error. */
export async function parse(validator: Validator, given: unknown, what: string, code: string): Promise<unknown> {
  const { value, problems } = await validator.check(given);
  if (problems)
    throw new StepwellError(code, `${what} does not fit its schema: ${problems.join("; ")}`, { value: given });
  return value;
}
