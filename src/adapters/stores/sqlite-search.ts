// The full-text index of runs in SQLite. FTS5 takes as long over one row in a transaction of its own as a whole turn takes,
// so a commit only marks its run, and the marked runs are indexed in batches.

import { MAX_TERMS_LENGTH } from "../../core/journal/search.ts";
import { outlinesOf, termsText } from "./search-sql.ts";
import { all, type Work } from "./sql.ts";

/** A row is slow to change, so a run that has changed gets a further one with all of its terms. Its rows are from `ROWS * n` on. */
const ROWS = 16;
/** How many runs are indexed in one transaction. */
const BATCH = 100;

/** Creates the index. Secure deletion takes a deleted run's words out of the file. */
export const TERMS_TABLE = `
ALTER TABLE runs ADD is_indexed INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_unindexed ON runs (n) WHERE is_indexed = 0;
CREATE VIRTUAL TABLE run_terms USING fts5(terms, tokenize = "ascii tokenchars '_'", detail = none, columnsize = 0);
INSERT INTO run_terms (run_terms, rank) VALUES ('secure-delete', 1);`;

/** The `n` of each run that matches. */
export const MATCHING_RUNS = `SELECT rowid / ${ROWS} FROM run_terms WHERE run_terms MATCH ?`;

/** How many of the newest matches are tried first. Listing all runs that have a common word would take most of a search's time. */
const NEWEST = 10_000;

/** The `n` of the newest runs that match, as JSON, and whether there are no others. */
export function* newestMatches(match: string): Work<{ list: string; isAll: boolean }> {
  const sql = `SELECT json_group_array(n) AS list, count(*) AS count FROM (
    SELECT rowid / ${ROWS} AS n FROM run_terms WHERE run_terms MATCH ? ORDER BY rowid DESC LIMIT ${NEWEST})`;
  const [{ list = "[]", count = 0 } = {}] = yield* all<{ list?: string; count?: number }>(sql, match);
  return { list, isAll: count < NEWEST };
}

const ROWS_OF_RUN = "SELECT id FROM run_terms_content WHERE id BETWEEN ? AND ?";
const rangeOf = (n: number) => [ROWS * n, ROWS * n + ROWS - 1] as const;

/** The next runs after the `n` of `after` that have changed since they were indexed. */
export const unindexedRuns = (after: number, withRunning: boolean): Work<{ n: number; id: string }[]> =>
  all(
    `SELECT n, id FROM runs INDEXED BY runs_unindexed WHERE is_indexed = 0 AND n > ? AND (? OR status <> 'running') ORDER BY n LIMIT ${BATCH}`,
    after,
    Number(withRunning),
  );

/** Indexes the next such runs, and gives the `n` of the last. */
export function* indexRuns(after: number, withRunning: boolean): Work<number | undefined> {
  const runs = yield* unindexedRuns(after, withRunning);
  const outlines = yield* outlinesOf(runs.map(({ id }) => id));
  yield* all(
    "UPDATE runs SET is_indexed = 1 WHERE n IN ?",
    runs.map(({ n }) => n),
  );
  for (const { n, id } of runs) {
    const terms = termsText(id, outlines.get(id) ?? [])
      .slice(0, MAX_TERMS_LENGTH)
      .toWellFormed();
    const [first, last] = rangeOf(n);
    const sql = "SELECT id, c0 AS terms FROM run_terms_content WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1";
    const [latest] = yield* all<{ id: number; terms: string }>(sql, first, last);
    if (latest?.terms === terms) continue;
    if (latest?.id === last) yield* all("UPDATE run_terms SET terms = ? WHERE rowid = ?", terms, last);
    else yield* all("INSERT INTO run_terms (rowid, terms) VALUES (?, ?)", latest ? latest.id + 1 : first, terms);
  }
  return runs.at(-1)?.n;
}

/** Removes the terms of a thread's runs. `thread` is its id as JSON. */
export function* deleteTerms(thread: string): Work<void> {
  for (const { n } of yield* all<{ n: number }>("SELECT n FROM runs WHERE thread = ?", thread))
    for (const { id } of yield* all<{ id: number }>(ROWS_OF_RUN, ...rangeOf(n)))
      yield* all("DELETE FROM run_terms WHERE rowid = ?", id);
}
