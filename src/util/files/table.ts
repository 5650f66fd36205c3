import Papa from "papaparse";
import { escapeRegExp } from "../text.ts";

/** The rows of a CSV file, by the names in its header. */
export interface Table {
  columns: string[];
  records: Record<string, string>[];
  /** The number of each record's row, as a spreadsheet counts. */
  rows: number[];
  delimiter: string;
  /** The lines above the header, which were passed over. */
  title: string[];
  /** The names that were given to the unnamed columns of an index. */
  index: string[];
}

/** `number` is the row's as a spreadsheet counts, and `filled` how many of its cells are not blank. */
type Row = { number: number; cells: string[]; filled: number };

const DELIMITERS = [",", ";", "\t", "|"];
/** The delimiter is detected from this many rows. */
const SAMPLE = 100;

/** Reads CSV as spreadsheets save it. Throws, with the row and the cause, where it would have to guess. */
export function parseTable(source: string): Table {
  const [, declared, text = ""] = /^(?:"?sep=(.)"?\n)?(.*)$/is.exec(source) ?? [];
  const delimiter = declared ?? delimiterOf(text);
  const { rows, broken } = rowsOf(text, delimiter);
  if (broken !== undefined)
    throw new Error(`Row ${broken} has a quote that is not closed, or text after a closing quote.`);
  const start = Math.max(
    0,
    rows.findIndex((row, at) => row.filled > 1 || headsIndex(row, rows[at + 1])),
  );
  const [header, above] = [rows[start], rows[start - 1]];
  if (!header) return { columns: [], records: [], rows: [], delimiter, title: [], index: [] };
  if (above && above.cells.length === 1 && !above.cells[0]?.startsWith("#") && above.number === header.number - 1) {
    const problem = `Row ${above.number} has one cell, and row ${header.number} has ${header.cells.length}.`;
    throw new Error(
      `${problem} If the first is a title, delete it. If it is the header, put quotes around cells with "${delimiter}".`,
    );
  }
  const body = rows.slice(start + 1);
  if (above?.number === header.number - 1 && couldHeadRecord(above, header, body))
    throw new Error(
      `Row ${above.number} could be a title or the header. If it is a title, delete it. If not, name every column.`,
    );
  const [first, second] = body;
  const couldHead = first && second?.number === first.number + 1 && !first.cells.some((cell) => /^[\d-]|@/.test(cell));
  if (couldHead && first.number > header.number + 1)
    throw new Error(`Row ${header.number} could be a title or the header. Delete it, or the blank row below it.`);

  const { names, index, width } = withIndex(header.cells, body);
  const last = body.at(-1);
  const labels = [last?.cells.find(Boolean), last?.cells[width]];
  if (header.filled > 1 && labels.some((label = "") => /^((grand |sub-?)?totals?|sum):?$/i.test(label)))
    throw new Error(`Row ${last?.number} looks like a total. Delete it or, if it is a record, move it up.`);

  const columns = names.filter(Boolean);
  const twice = columns.find((name, index) => columns.indexOf(name) !== index);
  if (twice) throw new Error(`Two columns are named "${twice}". Rename one.`);
  const records = body.map(({ number, cells }) => {
    const stray = cells.findIndex((cell, index) => cell && index >= width && !names[index]);
    if (stray >= 0)
      throw new Error(
        `Row ${number} has a value in column ${stray + 1}, which the header (row ${header.number}) does not name.`,
      );
    if (cells.length <= names.findLastIndex(Boolean))
      throw new Error(
        `Row ${number} has ${cells.length} of the header's ${columns.length} cells. Complete it, or delete it.`,
      );
    return Object.fromEntries(names.flatMap((name, index) => (name ? [[name, cells[index] as string]] : [])));
  });
  const title = rows.slice(0, start).map(({ cells }) => cells.join(""));
  return { columns, records, rows: body.map(({ number }) => number), delimiter, title, index };
}

/** Whether a row has the shape of a header whose first columns are an unnamed index, as pandas and R write it. */
const isIndented = (row: Row, next: Row): boolean =>
  !row.cells[0] && Boolean(row.cells.at(-1) && next.cells[0]) && row.cells.length === next.cells.length;

/** A row with one name is a header, not a title, if a row number or a date stands below its blank first cell. */
const headsIndex = (row: Row, next: Row | undefined): boolean =>
  next !== undefined && isIndented(row, next) && /\d/.test(next.cells[0] ?? "");

/** Whether `above` may be a header with unnamed columns. Passing over it would turn a record into the header. */
function couldHeadRecord(above: Row, header: Row, body: Row[]): boolean {
  if (above.cells[0]?.startsWith("#")) return false;
  // Years are common as the names of columns. Other numbers are not.
  const hasValue = header.cells.some((cell) => /^(?!(19|20)\d\d$)-?\d+([.,]\d+)?$/.test(cell));
  return isIndented(above, header) || hasValue || (body.length > 0 && body.every(({ filled }) => filled === 1));
}

/**
 * Names the leading columns that have no name but a value in every row. `width` is how many those are.
 * One that only counts the rows stays unnamed, so that the records are those of the same file without it.
 */
function withIndex(header: string[], body: Row[]): { names: string[]; index: string[]; width: number } {
  const width = header.findIndex((name, column) => name || body.some(({ cells }) => !cells[column]));
  const names = [...header];
  const free = (name: string): string => (names.includes(name) ? free(`${name}_`) : name);
  for (let column = 0; column < width; column++) {
    const isCount = [0, 1].some((from) => body.every(({ cells }, at) => cells[column] === String(from + at)));
    if (!isCount) names[column] = free("index");
  }
  return { names, index: names.slice(0, width).filter(Boolean), width };
}

function rowsOf(text: string, delimiter: string, preview = 0): { rows: Row[]; broken: number | undefined } {
  // The parser takes a quote for text if a space comes before it, as in: a, "b, c"
  const edge = `[\\n${escapeRegExp(delimiter)}]`;
  const padded = new RegExp(`(^|${edge}) *("[^"]*(?:""[^"]*)*") *(?=${edge}|$)`, "g");
  const tight = delimiter !== " " && / "|" /.test(text) ? text.replace(padded, "$1$2") : text;
  const { data, errors } = Papa.parse<string[]>(tight, { delimiter, newline: "\n", preview });
  const rows = data.map((row, index) => {
    const cells = row.map((cell) => cell.trim());
    return { number: index + 1, cells, filled: cells.filter(Boolean).length };
  });
  return { rows: rows.filter(({ filled }) => filled > 0), broken: errors[0] && (errors[0].row ?? 0) + 1 };
}

/**
 * Picks the delimiter that gives the most rows the width of their header. The library's own guess is misled by a title.
 */
function delimiterOf(text: string): string {
  const fits = DELIMITERS.map((delimiter) => {
    const { rows, broken } = rowsOf(text, delimiter, SAMPLE);
    const header = rows.find((row, at) => row.filled > 1 || headsIndex(row, rows[at + 1]));
    if (!header) return rows.length > 0 && rows.every(({ cells }) => cells.length > 1) ? 0.25 : 0;
    // Below a header of one cell, a stray semicolon is only text.
    const width = rows.filter(({ cells }) => cells.length === header.cells.length).length;
    if (header !== rows[0] && width < Math.max(2, (rows.length - rows.indexOf(header)) * 0.9)) return 0;
    return (width + header.filled / 1000) / (broken === undefined ? 1 : 2);
  });
  return DELIMITERS[fits.indexOf(Math.max(...fits))] as string;
}

/** Rows as a CSV file. Its byte order mark is what makes Excel read it as UTF-8. */
export const formatTable = (rows: (string | number)[][]): string => `\ufeff${formatRows(rows)}`;

/** Rows as lines of CSV. A cell that a spreadsheet would take for a formula gets an apostrophe, and so stays text. */
export const formatRows = (rows: (string | number)[][]): string =>
  `${Papa.unparse(rows, { escapeFormulae: /^(?![+-]?\d+(\.\d+)?$)(\s*[=+\-@＝＋－＠]|[\t\r])/ })}\r\n`;
