// The full-text index of runs in PostgreSQL. Each commit adds its terms.

import { MAX_TERMS_LENGTH } from "../../../core/journal/search.ts";
import { outlinesOf, termsText } from "../search-sql.ts";
import { all, type Work } from "../sql.ts";

/** Creates the index. A table of its own spares it the changes of a run's status. */
export const TERMS_TABLE = `
CREATE TABLE run_terms (n bigint PRIMARY KEY, lexemes tsvector NOT NULL);
CREATE INDEX ON run_terms USING gin (lexemes) WITH (gin_pending_list_limit = 256);`;

/** A statement that adds terms to a run's row. `schema` ends in a dot, and the other two are expressions. */
export const addingTerms = (schema: string, runId: string, terms: string): string =>
  `INSERT INTO ${schema}run_terms AS old SELECT n, array_to_tsvector(string_to_array(${terms}, ' ')) FROM ${schema}runs WHERE id = ${runId}
   ON CONFLICT (n) DO UPDATE SET lexemes = old.lexemes || excluded.lexemes WHERE length(old.lexemes::text) < ${MAX_TERMS_LENGTH}`;

/** Indexes the runs that a migration or a copy has brought. */
export function* indexTerms(): Work<void> {
  const next = `SELECT n, id FROM runs WHERE n > ? AND NOT EXISTS (SELECT FROM run_terms WHERE n = runs.n) ORDER BY n LIMIT 200`;
  const add = `INSERT INTO run_terms SELECT key::bigint, array_to_tsvector(string_to_array(value, ' ')) FROM json_each_text(?::json)`;
  for (let runs = yield* all<{ n: number; id: string }>(next, 0); runs.length > 0; ) {
    const outlines = yield* outlinesOf(runs.map(({ id }) => id));
    const termsOf = (id: string) =>
      termsText(id, outlines.get(id) ?? [])
        .slice(0, MAX_TERMS_LENGTH)
        .toWellFormed()
        .trim();
    yield* all(add, JSON.stringify(Object.fromEntries(runs.map(({ n, id }) => [n, termsOf(id)]))));
    runs = yield* all(next, Number(runs.at(-1)?.n));
  }
}
