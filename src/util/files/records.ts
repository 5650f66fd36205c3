import { readFileSync, statSync } from "node:fs";
import { messageOf, StepwellError } from "../errors.ts";
import { isObject, type Json, parseJson, toJson } from "../json.ts";
import { isLongInteger, mayBeRoundedId, quoteNumbers } from "../long-numbers.ts";
import { clip, decodeText } from "../text.ts";
import { recordsOfFrame } from "./data-frame.ts";
import type { Table } from "./table.ts";

/** The records of a file. Those of a CSV file come with their table. */
export interface Records {
  records: Json[];
  table?: Table;
  /** The fields that were added for the row labels of a JSON file. */
  index?: string[];
  /** Where a record is in the file, such as "Row 3". */
  placeOf(index: number): string;
}

const LIMITS = { bytes: 50 * 2 ** 20, records: 500_000 };

/** Reads CSV, JSON Lines or a JSON list. */
export async function readRecords(file: string): Promise<Records> {
  try {
    const text = readText(file);
    const isJson = /\.(jsonl?|ndjson)$/i.test(file) || (!/\.[ct]sv$/i.test(file) && /^\s*[[{]/.test(text));
    const table = isJson ? undefined : (await import("./table.ts")).parseTable(text);
    const { records, index, placeOf }: Records = table
      ? { records: table.records, placeOf: (index: number) => `Row ${table.rows[index]}` }
      : parseJsonRecords(text, /\.json$/i.test(file));
    if (records.length === 0) throw new Error(`It has no records${table?.columns.length ? " below its header" : ""}.`);
    if (records.length > LIMITS.records) throw new Error(`It has more than ${LIMITS.records} records. Split it.`);
    return { records, table, index, placeOf };
  } catch (cause) {
    throw new StepwellError("invalid_input", `${file} cannot be read. ${messageOf(cause)}`, { value: file, cause });
  }
}

/** A text file of a size that can be held in memory. */
export function readText(file: string): string {
  const found = statSync(file, { throwIfNoEntry: false });
  if (!found?.isFile()) throw new Error("There is no such file.");
  if (found.size > LIMITS.bytes) throw new Error(`It is larger than ${LIMITS.bytes / 2 ** 20} MB. Split it.`);
  const text = readUtf(file);
  if (text !== undefined) return text;
  throw new Error('It is not UTF-8 or UTF-16 text. In a spreadsheet, save it as "CSV UTF-8".');
}

/** A file's text, or nothing if it is binary or in another encoding. */
export function readUtf(file: string): string | undefined {
  try {
    const text = decodeText(readFileSync(file));
    return text.includes("\0") ? undefined : text;
  } catch (error) {
    if (error instanceof TypeError) return undefined;
    throw error;
  }
}

/** The content decides between one JSON value and JSON Lines, since files are often named as the other. */
function parseJsonRecords(text: string, isNamedJson: boolean): Records {
  const numbered = (records: Json[]) => ({ records, placeOf: (index: number) => `Record ${index + 1}` });
  const [first = "", second] = text.trim().split("\n", 2);
  const value = parseJson(first);
  const isSpread = second !== undefined && value === undefined;
  const isOneList = second === undefined && Array.isArray(value) && value.every(isObject);
  if (first.startsWith("[") && (isNamedJson || isSpread || isOneList))
    return numbered(parseExactly(text, "It") as Json[]);
  if (isSpread ? first.trim() === "{" : isNamedJson && second === undefined && isObject(value)) {
    const frame = parseJson(text) === undefined ? undefined : recordsOfFrame(parseExactly(text, "It"));
    if (frame) return { ...numbered(frame.records), index: frame.index };
    if (isSpread)
      throw new Error("It has an object over several lines. Write a list of records, or one record on each line.");
  }
  const lines = text.split("\n").flatMap((line, index) => (line.trim() ? { line, place: `Line ${index + 1}` } : []));
  return {
    records: lines.map(({ line, place }) => parseExactly(line, place)),
    placeOf: (index) => String(lines[index]?.place),
  };
}

/** An integer beyond 2^53 becomes a string of its digits. */
function parseExactly(text: string, what: string): Json {
  const isQuoted = (written: string) => {
    if (isLongInteger(written)) return true;
    // pandas writes the ids of a column with a missing value as 1.23456789e+18.
    if (Number.isFinite(Number(written)) && !mayBeRoundedId(Number(written))) return false;
    throw new Error(`${clip(written, 40)} may have lost digits, or would lose some, so write it as a string`);
  };
  try {
    // The text is parsed as it is first, so that an error has the file's own position.
    const value: unknown = JSON.parse(text);
    const quoted = quoteNumbers(text, isQuoted);
    return toJson(quoted === text ? value : JSON.parse(quoted)) as Json;
  } catch (error) {
    throw new Error(`${what} is not usable JSON: ${messageOf(error)}`);
  }
}
