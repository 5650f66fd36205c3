// The table `run_terms` of the SQL stores: the full-text index of runs, by FTS5 or a `tsvector`.

import type { JournalEvent } from "../../core/journal/events.ts";
import { MAX_TERMS_LENGTH, termsAddedBy, termsWanted } from "../../core/journal/search.ts";
import type { RunQuery } from "../../core/journal/store.ts";
import { all, type Dialect, type Work } from "./sql.ts";

/** Creates the table. Its `rowid` is the run's `n`. Secure deletion takes a deleted run's words out of a SQLite file. */
export const termsTable = (dialect: Dialect): string =>
  dialect === "sqlite"
    ? `CREATE VIRTUAL TABLE run_terms USING fts5(terms, tokenize = "ascii tokenchars '_'", detail = none, columnsize = 0);
       INSERT INTO run_terms (run_terms, rank) VALUES ('secure-delete', 1);`
    : `CREATE TABLE run_terms (rowid bigint PRIMARY KEY, lexemes tsvector NOT NULL);
       CREATE INDEX ON run_terms USING gin (lexemes) WITH (gin_pending_list_limit = 256);`;

/** The terms that some events add, with spaces between them. It is empty for most commits. */
export const termsText = (runId: string, events: readonly JournalEvent[]): string =>
  termsAddedBy(runId, events).join(" ");

/** A PostgreSQL statement that adds terms to a run's row. `schema` ends in a dot, and the other two are expressions. */
export const addingTerms = (schema: string, runId: string, terms: string): string =>
  `INSERT INTO ${schema}run_terms AS old SELECT n, array_to_tsvector(string_to_array(${terms}, ' ')) FROM ${schema}runs WHERE id = ${runId}
   ON CONFLICT (rowid) DO UPDATE SET lexemes = old.lexemes || excluded.lexemes WHERE length(old.lexemes::text) < ${MAX_TERMS_LENGTH}`;

/** Adds terms to a run's row, which `isNew` says that it does not have yet. */
export function* addTerms(dialect: Dialect, runId: string, terms: string, isNew: boolean): Work<void> {
  if (dialect === "postgres") yield* all(addingTerms("", "?", "?"), terms, runId);
  else if (isNew) yield* all("INSERT INTO run_terms (rowid, terms) SELECT n, ? FROM runs WHERE id = ?", terms, runId);
  else if (terms) yield* all(APPEND, terms, runId);
}

const APPEND = `UPDATE run_terms SET terms = terms || ' ' || ?
  WHERE rowid = (SELECT n FROM runs WHERE id = ?) AND length(terms) < ${MAX_TERMS_LENGTH}`;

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
