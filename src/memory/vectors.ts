import { StepwellError } from "../index.ts";
import { type EmbeddingModel, embed, embedderName } from "../search/embedder.ts";
import { passagesOf } from "../search/passages.ts";
import type { Database } from "../stores/sqlite-driver.ts";

/** A long text gets a vector for each passage of this many characters, up to a number, and is as near as its nearest. */
const PASSAGE = { size: 600, most: 32 };
const NEAREST = 100;

const hex = (vector: Float32Array) => Buffer.from(vector.buffer).toString("hex");

/** The vectors of an index's rows, compared by `sqlite-vec`. They are a plain table, so a store opens without the extension. */
export class Vectors {
  readonly #db: Database;
  readonly #table: string;
  readonly #model: EmbeddingModel;

  private constructor(db: Database, table: string, model: EmbeddingModel) {
    this.#db = db;
    this.#table = table;
    this.#model = model;
  }

  static schema(table: string): string {
    return `CREATE TABLE ${table} (row INTEGER NOT NULL, space TEXT NOT NULL, model TEXT NOT NULL, vector BLOB NOT NULL);
            CREATE INDEX ${table}_row ON ${table} (row);
            CREATE INDEX ${table}_space ON ${table} (space);`;
  }

  /** With `reindex`, vectors that are there already are thrown away. */
  static async open(db: Database, table: string, model: EmbeddingModel, reindex: boolean): Promise<Vectors> {
    db.loadExtension((await import("sqlite-vec")).getLoadablePath());
    const vectors = new Vectors(db, table, model);
    if (reindex) await embed(model, ["probe"]).then(() => db.run(`DELETE FROM ${table}`));
    else if ((vectors.#stored()?.model ?? embedderName(model)) !== embedderName(model)) await vectors.embed(["probe"]);
    return vectors;
  }

  /** The vectors of each text. Throws if they cannot be compared with those in the store. */
  async embed(texts: readonly string[], signal?: AbortSignal): Promise<Float32Array[][]> {
    const passages = texts.map((text) =>
      [...passagesOf(text, PASSAGE.size)].filter(({ text }) => text.trim()).slice(0, PASSAGE.most),
    );
    const vectors = await embed(
      this.#model,
      passages.flat().map(({ text }) => text),
      signal,
    );
    const [stored, model, size] = [this.#stored(), embedderName(this.#model), vectors[0]?.length];
    if (!stored || size === undefined || (stored.model === model && stored.size === size))
      return passages.map(({ length }) => vectors.splice(0, length));
    const message = `The store was indexed by ${stored.model} with ${stored.size} dimensions, and ${model} gives ${size}. Use the same embedder, or re-index by opening it once with reindex: true.`;
    throw new StepwellError("embedder_mismatch", message, { value: model });
  }

  add(row: number, space: string, vectors: readonly Float32Array[]): void {
    this.#db.run(`DELETE FROM ${this.#table} WHERE row = ?`, row);
    for (const vector of vectors)
      this.#db.run(
        `INSERT INTO ${this.#table} VALUES (?, ?, ?, unhex(?))`,
        row,
        space,
        embedderName(this.#model),
        hex(vector),
      );
  }

  /** How near a vector is to some rows, and to the nearest of a space or, if they are given, of the rows `among`. */
  compare(
    vector: Float32Array,
    space: string,
    rows: readonly number[],
    limit: number,
    among?: number[],
  ): Map<number, number> {
    const select = (where: string, param: string, most: number) =>
      this.#db.all<Near>(
        `SELECT row, 1 - min(vec_distance_cosine(vector, unhex(?))) AS near FROM ${this.#table}
         WHERE ${where} GROUP BY row ORDER BY near DESC LIMIT ?`,
        hex(vector),
        param,
        most,
      );
    const [listed, most] = ["row IN (SELECT value FROM json_each(?))", Math.max(NEAREST, limit)];
    const nearest = among ? select(listed, JSON.stringify(among), most) : select("space = ?", space, most);
    return new Map([...nearest, ...select(listed, JSON.stringify(rows), -1)].map(({ row, near }) => [row, near ?? 0]));
  }

  #stored(): { model: string; size: number } | undefined {
    return this.#db.all<{ model: string; size: number }>(
      `SELECT model, length(vector) / 4 AS size FROM ${this.#table} LIMIT 1`,
    )[0];
  }
}

type Near = { row: number; near: number | null };
