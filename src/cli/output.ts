import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { oneLine, paint, print } from "./terminal.ts";

const MAX_CELL = 80;

/** Writes a file whole or not at all. */
export function saveFile(file: string, text: string): void {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(`${file}.${process.pid}`, text);
  renameSync(`${file}.${process.pid}`, file);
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
