import { StepwellError } from "../journal/errors.ts";
import { Database } from "./sqlite-driver.ts";
import { explain, openDatabase } from "./sqlite-schema.ts";

/** The version of every part's tables. */
const VERSION = 1;

/** Tables that a feature keeps in a store's file, beside the runs and with a version of their own. */
export class SqlitePart {
  readonly db: Database;
  readonly #path: string;
  #closed = false;

  private constructor(db: Database, path: string) {
    this.db = db;
    this.#path = path;
  }

  /** Opens a store, and creates the part's tables if they are not there. */
  static async open(path: string, name: string, schema: string): Promise<SqlitePart> {
    if (typeof path !== "string" || path === "" || /^[a-z][a-z0-9+]+:\/\//i.test(path))
      throw new StepwellError("store_invalid", `The store for ${name} is the path of a SQLite file, or ":memory:".`);
    const part = new SqlitePart(path === ":memory:" ? await Database.open(path) : await openDatabase(path, {}), path);
    const create = (db: Database) => {
      db.exec("CREATE TABLE IF NOT EXISTS parts (name TEXT PRIMARY KEY, version INTEGER NOT NULL) WITHOUT ROWID");
      if (db.run("INSERT OR IGNORE INTO parts VALUES (?, ?)", name, VERSION) > 0) db.exec(schema);
      if (db.all("SELECT 1 FROM parts WHERE name = ? AND version = ?", name, VERSION).length > 0) return;
      const message = `The ${name} in ${path} was written by a newer Stepwell. Upgrade stepwell; the file was not changed.`;
      throw new StepwellError("store_too_new", message, { value: path });
    };
    await part.use((db) => db.transaction(() => create(db))).catch(part.abandon);
    return part;
  }

  /** Does some work, and explains any error of the driver. */
  async use<T>(work: (db: Database) => T): Promise<Awaited<T>> {
    if (this.#closed) throw new StepwellError("store_closed", `The store ${this.#path} is closed.`);
    try {
      return await work(this.db);
    } catch (error) {
      throw explain(error, this.#path);
    }
  }

  /** Closes a part that could not be made ready, and throws the reason. */
  readonly abandon = (error: unknown): never => {
    this.close();
    throw error;
  };

  close(): void {
    if (!this.#closed) this.db.close();
    this.#closed = true;
  }
}
