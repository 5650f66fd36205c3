import { existsSync, rmSync, writeFileSync } from "node:fs";
import { StepwellError } from "../journal/errors.ts";

// A store that lives on in two places could act on one approval in each. The mark is a file of its own, so that the
// store is left as it was, and deleting the mark undoes the move.
const markOf = (path: string) => `${path}.moved`;

/** Whether a SQLite file has been copied to PostgreSQL, after which it is only read. */
export const isMoved = (path: string): boolean => existsSync(markOf(path));

/** Marks a file as moved before `copy` begins, so that no crash leaves both stores in use. A copy that fails takes that back. */
export async function moving<T>(path: string, to: string, copy: () => Promise<T>): Promise<T> {
  if (isMoved(path)) return copy();
  writeFileSync(markOf(path), `The store was copied to ${to}. It takes no writes while this file is here.\n`);
  return copy().catch((error) => {
    rmSync(markOf(path), { force: true });
    throw error;
  });
}

/** The error for a write to such a file. */
export const movedError = (path: string): StepwellError =>
  new StepwellError(
    "store_moved",
    `The store ${path} has moved to PostgreSQL, and takes no writes. Set STEPWELL_STORE to the new one. To give that up instead, delete ${markOf(path)}.`,
    { value: path },
  );
