import { readFileSync, statSync } from "node:fs";
import { usage } from "./flags.ts";
import { oneLine, paint, print } from "./terminal.ts";

const MAX_CELL = 80;

/** Refuses to overwrite a file that is not an earlier report or recording. */
export function checkOverwrite(file: string, kind: "report" | "recording"): void {
  if (!statSync(file, { throwIfNoEntry: false })?.size) return;
  const start = statSync(file).isFile() ? readFileSync(file).subarray(0, 200).toString() : "";
  if (!new RegExp(`stepwell\\W+${kind}`, "i").test(start))
    throw usage(`${file} exists, and is no ${kind}. Give another name.`);
}

/** Prints cells in columns, under a heading. `widths` lines several tables up. */
export function printColumns(rows: string[][], margin = "", widths = widthsOf(rows)): void {
  for (const [index, row] of rows.entries()) {
    const line =
      margin +
      row
        .map((cell, column) => oneLine(cell, MAX_CELL).padEnd(widths[column] ?? 0))
        .join("  ")
        .trimEnd();
    print(index === 0 ? paint("dim", line, process.stdout) : line);
  }
}

/** The width of each column. */
export const widthsOf = (rows: string[][]): number[] =>
  (rows[0] ?? []).map((_, column) =>
    rows.reduce((most, row) => Math.max(most, oneLine(row[column], MAX_CELL).length), 0),
  );
