import { all, type Dialect, type Part, type Work } from "../../extend.ts";
import { hash } from "../../util/hash.ts";
import { type EmbeddingModel, warnIfDown } from "../../util/search/embedder.ts";
import { baseOf, queryTerms } from "../../util/search/query.ts";
import { relevance, wordScores } from "../../util/search/rank.ts";
import { termsOf } from "../../util/search/terms.ts";
import { type Extent, Postings } from "./postings.ts";
import { Vectors } from "./vectors.ts";

/** No more of a query is read. */
export const MAX_QUERY = 4000;
const BATCH = 64;

/** No term of any text begins with two underscores. */
const tagOf = (name: string) => `__${name}`;
const isWord = (term: string) => !term.startsWith("__");

/** Which rows to look for. Only rows of the `kind` are found. Those with a `preferred` tag are found first, even without a word of the query. */
type Wanted = { kind?: string; limit: number; preferred?: readonly string[] };

/** The short name of a part of an index, such as one user's. */
export const spaceOf = (owner: string | readonly string[]): string => hash(JSON.stringify(owner), 16);

/**
 * Searches the rows of a table by their words and, given an embedder, by their meaning. The table has the columns
 * `n`, `space` and `text`, which is JSON, and may have `kind`. Rows without a space are not searched.
 */
export class TextIndex {
  readonly #part: Part;
  readonly #table: string;
  readonly #postings: Postings;
  readonly #vectors: Vectors | undefined;

  constructor(part: Part, table: string, vectors?: Vectors) {
    this.#part = part;
    this.#table = table;
    this.#postings = new Postings(part.dialect, table);
    this.#vectors = vectors;
  }

  /** What an index adds to its table. Deleting a row takes it out of the index too. */
  static schema(dialect: Dialect, table: string): string {
    const trigger = `CREATE TRIGGER ${table}_gone AFTER DELETE ON ${table} BEGIN
        DELETE FROM ${table}_terms WHERE rowid = old.n;
        DELETE FROM ${table}_vectors WHERE row = old.n;
      END;`;
    return `${Postings.schema(dialect, table)} ${Vectors.schema(dialect, table)}
      CREATE INDEX ${table}_space ON ${table} (space); ${dialect === "sqlite" ? trigger : ""}`;
  }

  static async open(
    part: Part,
    table: string,
    embedder: EmbeddingModel | undefined,
    reindex = false,
  ): Promise<TextIndex> {
    return new TextIndex(part, table, embedder && (await Vectors.open(part, table, embedder, reindex)));
  }

  /** The vectors for some texts, if there is an embedder. They are fetched first, since a transaction cannot wait. */
  async embed(texts: readonly string[], signal?: AbortSignal): Promise<Float32Array[][]> {
    return (await this.#vectors?.embed(texts, signal).catch(warnIfDown)) ?? [];
  }

  /** Indexes a row that has just been inserted. Its `tags`, such as its kind, can narrow a search. */
  *add(row: number, space: string, text: string, tags: readonly string[] = []): Work<void> {
    yield* this.#postings.add(row, space, [...termsOf(text), ...tags.map(tagOf)]);
  }

  /** Adds the vectors of a row that has been stored, if there is an embedder and the row is still there. */
  async embedRow(n: number, space: string, text: string, signal?: AbortSignal): Promise<void> {
    const embedded = await this.embed([text], signal);
    if (embedded.length > 0) await this.#addVectors([n], space, embedded);
  }

  /** The rows that have all of some terms. */
  rowsWith(space: string, terms: readonly string[], kind: string): Work<number[]> {
    return this.#postings.having(space, terms, tagOf(kind));
  }

  /** The rows that match a query, with their relevance from 0 to 1. */
  async search(
    space: string,
    given: string,
    { signal, ...wanted }: Wanted & { signal?: AbortSignal },
  ): Promise<Map<number, number>> {
    const query = given.slice(0, MAX_QUERY).toWellFormed();
    const [vector] = (await this.embed([query], signal)).flat();
    if (vector) await this.#embedMissing(space, signal).catch(warnIfDown);
    return this.#part.read(() => this.#rank(space, queryTerms(query), vector, wanted));
  }

  *#rank(
    space: string,
    terms: string[],
    vector: Float32Array | undefined,
    { kind, limit, preferred = [] }: Wanted,
  ): Work<Map<number, number>> {
    const of = (what: string) => `(SELECT ${what} FROM ${this.#table} WHERE space = ?)`;
    const sql = `SELECT ${of("count(*)")} AS count, ${of("min(n)")} AS first, ${of("max(n)")} AS last`;
    const [extent] = yield* all<Extent>(sql, space, space, space);
    const found = yield* this.#postings.search(space, terms, extent as Extent, {
      tag: kind && tagOf(kind),
      preferred: preferred.map(tagOf),
      wanted: limit,
    });
    const near = vector && this.#vectors && (yield* this.#vectors.compare(vector, space, found.rows, limit, kind));
    const texts = yield* this.#postings.termsOf([...new Set([...found.rows, ...(near?.keys() ?? [])])], space);
    const rows = [...texts.keys()];
    const scores = relevance(
      wordScores(
        terms,
        [...texts.values()].map((all) => all.filter(isWord).map(baseOf)),
        found.idfOf,
      ),
      near && rows.map((row) => near.get(row) ?? 0),
    );
    return new Map(rows.map((row, index) => [row, scores[index] ?? 0]));
  }

  /** Catches up with rows that were added without an embedder, or before a re-index. */
  async #embedMissing(space: string, signal?: AbortSignal): Promise<void> {
    const [vectors, table] = [this.#vectors, this.#table];
    const sql = `SELECT n, text FROM ${table} WHERE space = ? AND n > ?
                 AND NOT EXISTS (SELECT 1 FROM ${table}_vectors WHERE row = n) ORDER BY n LIMIT ${BATCH}`;
    for (let after = 0; vectors; ) {
      const rows = await this.#part.read(() => all<{ n: number; text: string }>(sql, space, after));
      if (rows.length === 0) return;
      const embedded = await vectors.embed(
        rows.map(({ text }) => JSON.parse(text)),
        signal,
      );
      await this.#addVectors(
        rows.map(({ n }) => n),
        space,
        embedded,
      );
      after = rows.at(-1)?.n ?? 0;
    }
  }

  #addVectors(rows: readonly number[], space: string, embedded: Float32Array[][]): Promise<void> {
    const [vectors, table] = [this.#vectors, this.#table];
    return this.#part.write(function* () {
      for (const [index, n] of rows.entries())
        if (vectors && (yield* all(`SELECT 1 FROM ${table} WHERE n = ?`, n)).length > 0)
          yield* vectors.add(n, space, embedded[index] ?? []);
    });
  }
}
