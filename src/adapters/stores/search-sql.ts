// What the full-text indexes of the SQL stores share: the events that are indexed, and the syntax of a search.

import type { JournalEvent } from "../../core/journal/events.ts";
import { termsAddedBy, termsWanted } from "../../core/journal/search.ts";
import type { Deferral, RunQuery } from "../../core/journal/store.ts";
import { isFileData } from "../../core/thread/files.ts";
import { type CommitRow, unpack } from "./blobs.ts";
import { all, type Dialect, type Work } from "./sql.ts";

/** Picks the commits that may add search terms, or say where a run comes from or why it has stopped. */
const MAY_HAVE_TERMS = ["run-created", "steered", "backgrounded", "run-paused", "run-ended"]
  .map((type) => `body LIKE '%"type":"${type}"%'`)
  .join(" OR ");

/** The terms that some events add, with spaces between them. It is empty for most commits. */
export const termsText = (runId: string, events: readonly JournalEvent[]): string =>
  termsAddedBy(runId, events).join(" ");

/** The events of some commits, with their large strings. */
export function* filled(rows: readonly CommitRow[], isDeferred: Deferral): Work<JournalEvent[][]> {
  const { hashes, fill } = unpack(rows, isDeferred);
  const blobs = yield* all<{ hash: string; body: string }>("SELECT hash, body FROM blobs WHERE hash IN ?", hashes);
  return fill(new Map(blobs.map(({ hash, body }) => [hash, JSON.parse(body)]))) ?? [];
}

/** By the id of each of some runs, the events that begin, steer, pause and end it. */
export function* outlinesOf(runIds: readonly string[]): Work<Map<string, JournalEvent[]>> {
  const sql = `SELECT run, body, holes FROM commits WHERE run IN ? AND (${MAY_HAVE_TERMS}) ORDER BY run, until`;
  const rows = yield* all<CommitRow & { run: string }>(sql, runIds);
  const commits = yield* filled(rows, (event, keys) => "path" in event || isFileData(event, keys));
  const outlines = new Map(runIds.map((id): [string, JournalEvent[]] => [id, []]));
  for (const [index, { run }] of rows.entries())
    for (const event of commits[index] ?? []) if (!("path" in event)) outlines.get(run)?.push(event);
  return outlines;
}

const SYNTAX = {
  sqlite: { quote: '"', prefix: "*", and: " AND ", or: " OR " },
  postgres: { quote: "'", prefix: ":*", and: " & ", or: " | " },
};

/** A query's search as FTS5 or a `tsquery` takes it, unless it has none. A term has no quotes in it, so it is never an operator. */
export function matchOf(dialect: Dialect, { search, skipsErrors }: RunQuery): string | undefined {
  if (!search?.trim()) return undefined;
  const { quote, prefix, and, or } = SYNTAX[dialect];
  const lists = termsWanted(search, !skipsErrors).map(
    (any) => `(${any.map(({ text, isPrefix }) => quote + text + quote + (isPrefix ? prefix : "")).join(or)})`,
  );
  // No run has this term.
  return lists.join(and) || `${quote}__${quote}`;
}
