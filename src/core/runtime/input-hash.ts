// Tells a repeat of a message from other input under the same `key`, without keeping a hash of what a guard has removed.

import { hash } from "../../util/hash.ts";
import { canonical, toComparable } from "../../util/json.ts";
import type { RunHeader } from "../journal/events.ts";

type Stored = Pick<RunHeader, "input" | "inputHash" | "screened">;

const wordsOf = (value: unknown): string[] => canonical(toComparable(value)).match(/[\p{L}\p{N}]+/gu) ?? [];

/** The hash of an input that is stored whole. */
export const inputHashOf = (given: unknown): string => hash(canonical(toComparable(given)), 32);

/**
 * The hash of an input that is stored in part. Whoever has the store could try every card number against a hash of
 * the whole, salted or not. So each word that is not stored counts as a blank, which also lets a repeat be
 * recognised without running the hooks again.
 */
export function maskedHashOf(given: unknown, { input, screened }: Stored): string {
  const stored = new Set(wordsOf(input));
  const masked = wordsOf(given).map((word) => (stored.has(word) ? word : ""));
  // A blocked message leaves no words to compare. One byte tells most messages apart, and is too little to confirm a guess.
  const byte = screened?.some(({ block }) => block !== undefined) ? inputHashOf(given).slice(0, 2) : "";
  return hash(canonical(["masked", masked, byte]), 32);
}

/** Whether an input repeats a stored one. Messages of format version 1 have no hash. */
export const isSameInput = (first: Stored, given: unknown): boolean =>
  first.inputHash === undefined ||
  first.inputHash === inputHashOf(given) ||
  (first.screened !== undefined && first.inputHash === maskedHashOf(given, first));
