import { invalidOption } from "./errors.ts";
import { isObject } from "./json.ts";
import { didYouMean } from "./suggest.ts";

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
  throw invalidOption(`A limit must be a number of at least 0, not ${limit}.`, limit);
}
