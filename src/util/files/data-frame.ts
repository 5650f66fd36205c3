import { asText, isObject, type Json, type JsonObject } from "../json.ts";

const areRowLabels = (keys: string[]) => keys.length > 0 && keys.every((key) => /^\d+$/.test(key));

const countRows = (labels: Json[]) =>
  [0, 1].some((from) => labels.every((label, at) => asText(label) === String(from + at)));

/** How much some whole numbers look like the names of columns. Years do most, and a count least. */
const rankAsNames = (keys: string[]) => (countRows(keys) ? 0 : keys.every((key) => /^(19|20)\d\d$/.test(key)) ? 2 : 1);

/** Whether the outer keys are the rows, as with `orient="index"`. It throws if both ways round are as likely. */
function isByRow(outer: string[], inner: string[]): boolean {
  if (!areRowLabels(outer) || !areRowLabels(inner)) return areRowLabels(outer);
  if (rankAsNames(outer) !== rankAsNames(inner)) return rankAsNames(outer) < rankAsNames(inner);
  throw new Error(
    'Its rows cannot be distinguished from its columns, since both are numbered. Save it with orient="split".',
  );
}

/** A table's records. `index` has the field that was added for its row labels, if one was. */
interface Frame {
  records: Json[];
  index: string[];
}

/** Labels that only count the rows are left out, as in a CSV file. Any others may be ids. */
function labelled(rows: JsonObject[], labels: Json[]): Frame {
  if (countRows(labels)) return { records: rows, index: [] };
  const free = (name: string): string => (rows.some((row) => name in row) ? free(`${name}_`) : name);
  const name = free("index");
  return { records: rows.map((row, at) => ({ [name]: asText(labels[at]), ...row })), index: [name] };
}

/** The records of a table that pandas' `to_json` wrote as one object, in any `orient`. Otherwise nothing. */
export function recordsOfFrame(frame: Json): Frame | undefined {
  if (!isObject(frame)) return undefined;
  const { columns, index, data, schema } = frame;
  if (Array.isArray(data) && isObject(schema) && "pandas_version" in schema) return { records: data, index: [] };
  const isSplit = Object.keys(frame).every((key) => ["columns", "index", "data"].includes(key));
  if (isSplit && Array.isArray(columns) && Array.isArray(data) && data.every(Array.isArray)) {
    const rows = data.map((row) => Object.fromEntries(columns.map((name, at) => [name, (row as Json[])[at] ?? null])));
    return labelled(rows, Array.isArray(index) ? index : []);
  }

  if (!Object.values(frame).every(isObject)) return undefined;
  const parts = Object.entries(frame) as [string, JsonObject][];
  const labels = Object.keys(parts[0]?.[1] ?? {});
  if (isByRow(Object.keys(frame), labels)) return labelled(Object.values(frame) as JsonObject[], Object.keys(frame));
  if (!areRowLabels(labels) || parts.some(([, column]) => String(Object.keys(column)) !== String(labels)))
    return undefined;
  const rows = labels.map((label) => Object.fromEntries(parts.map(([name, column]) => [name, column[label] ?? null])));
  return labelled(rows, labels);
}
