import { hash } from "../journal/text.ts";
import { type EmbeddingModel, warnIfDown } from "../search/embedder.ts";
import { relevance, wordScores } from "../search/rank.ts";
import { termsOf } from "../search/terms.ts";
import type { Database } from "../stores/sqlite-driver.ts";
import { Postings } from "./postings.ts";
import { Vectors } from "./vectors.ts";

/** No more of a query is read. */
const MAX_QUERY = 4000;
const BATCH = 64;

/** No term of any text begins with two underscores. */
const tagOf = (kind: string) => `__${kind}`;

/** The short name of a part of an index, such as one user's. */
export const spaceOf = (owner: string): string => hash(JSON.stringify(owner), 16);

/**
 * Searches the rows of a table by their words and, given an embedder, by their meaning. The table has the columns
 * `n`, `space` and `text`, which is JSON, and may have `kind`. Rows without a space are not searched.
 */
export class TextIndex {
  readonly #db: Database;
  readonly #table: string;
  readonly #postings: Postings;
  readonly #vectors: Vectors | undefined;

  private constructor(db: Database, table: string, vectors: Vectors | undefined) {
    this.#db = db;
    this.#table = table;
    this.#postings = new Postings(db, `${table}_terms`);
    this.#vectors = vectors;
  }

  /** What an index adds to its table. Deleting a row takes it out of the index too. */
  static schema(table: string): string {
    return `${Postings.schema(`${table}_terms`)} ${Vectors.schema(`${table}_vectors`)}
      CREATE INDEX ${table}_space ON ${table} (space);
      CREATE TRIGGER ${table}_gone AFTER DELETE ON ${table} BEGIN
        DELETE FROM ${table}_terms WHERE rowid = old.n;
        DELETE FROM ${table}_vectors WHERE row = old.n;
      END;`;
  }

  static async open(
    db: Database,
    table: string,
    embedder: EmbeddingModel | undefined,
    reindex = false,
  ): Promise<TextIndex> {
    return new TextIndex(db, table, embedder && (await Vectors.open(db, `${table}_vectors`, embedder, reindex)));
  }

  /** The vectors for some texts, if there is an embedder. They are fetched first, since a transaction cannot wait. */
  async embed(texts: readonly string[], signal?: AbortSignal): Promise<Float32Array[][]> {
    return (await this.#vectors?.embed(texts, signal).catch(warnIfDown)) ?? [];
  }

  /** Indexes a row that has just been inserted. A search can be narrowed to the rows of one `kind`. */
  add(row: number, space: string, text: string, vectors: readonly Float32Array[] = [], kind?: string): void {
    this.#postings.add(row, space, [...termsOf(text), ...(kind ? [tagOf(kind)] : [])]);
    if (vectors.length > 0) this.#vectors?.add(row, space, vectors);
  }

  /** The rows that match a query, with their relevance from 0 to 1. */
  async search(
    space: string,
    given: string,
    { kind, limit, signal }: { kind?: string; limit: number; signal?: AbortSignal },
  ): Promise<Map<number, number>> {
    const query = given.slice(0, MAX_QUERY).toWellFormed();
    const [vector] = (await this.embed([query], signal)).flat();
    if (vector) await this.#embedMissing(space, signal).catch(warnIfDown);
    const [extent] = this.#db.all(
      `SELECT (SELECT count(*) FROM ${this.#table} WHERE space = ?) AS count,
              (SELECT min(n) FROM ${this.#table} WHERE space = ?) AS first, (SELECT max(n) FROM ${this.#table} WHERE space = ?) AS last`,
      space,
      space,
      space,
    ) as [{ count: number; first: number; last: number }];
    const terms = termsOf(query);
    const found = this.#postings.search(space, terms, extent, { tag: kind && tagOf(kind), wanted: limit });
    const among =
      vector && kind
        ? this.#db.all<{ n: number }>(`SELECT n FROM ${this.#table} WHERE space = ? AND kind = ?`, space, kind)
        : undefined;
    const near =
      vector &&
      this.#vectors?.compare(
        vector,
        space,
        found.rows,
        limit,
        among?.map(({ n }) => n),
      );
    const texts = this.#postings.termsOf([...new Set([...found.rows, ...(near?.keys() ?? [])])], space);
    const rows = [...texts.keys()];
    const scores = relevance(
      wordScores(terms, [...texts.values()], found.rarityOf),
      near && rows.map((row) => near.get(row) ?? 0),
    );
    return new Map(rows.map((row, index) => [row, scores[index] ?? 0]));
  }

  /** Catches up with rows that were added without an embedder, or before a re-index. */
  async #embedMissing(space: string, signal?: AbortSignal): Promise<void> {
    const vectors = this.#vectors;
    const sql = `SELECT n, text FROM ${this.#table} WHERE space = ? AND n > ?
                 AND NOT EXISTS (SELECT 1 FROM ${this.#table}_vectors WHERE row = n) ORDER BY n LIMIT ${BATCH}`;
    for (let after = 0; vectors; ) {
      const rows = this.#db.all<{ n: number; text: string }>(sql, space, after);
      if (rows.length === 0) return;
      const embedded = await vectors.embed(
        rows.map(({ text }) => JSON.parse(text)),
        signal,
      );
      this.#db.transaction(() => {
        for (const [index, { n }] of rows.entries())
          if (this.#db.all(`SELECT 1 FROM ${this.#table} WHERE n = ?`, n).length > 0)
            vectors.add(n, space, embedded[index] ?? []);
      });
      after = rows.at(-1)?.n ?? 0;
    }
  }
}
