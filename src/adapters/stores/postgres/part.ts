import { messageOf, StepwellError } from "../../../util/errors.ts";
import type { Location } from "../location.ts";
import type { Part, Work } from "../sql.ts";
import { Postgres, type Query } from "./connection.ts";
import { createPart } from "./migrate.ts";
import { perform } from "./work.ts";

/** A part of a store in PostgreSQL. */
export class PostgresPart implements Part {
  readonly dialect = "postgres";
  readonly #db: Postgres;
  readonly #name: string;

  private constructor(db: Postgres, name: string) {
    this.#db = db;
    this.#name = name;
  }

  static async open(location: Location, name: string, schema: string): Promise<PostgresPart> {
    const db = await Postgres.open(location);
    await createPart(db, name, schema).catch(db.abandon);
    return new PostgresPart(db, name);
  }

  read<T>(work: () => Work<T>): Promise<T> {
    return this.#db.transaction((query) => perform(query, work()));
  }

  write<T>(work: () => Work<T>): Promise<T> {
    return this.#db.transaction((query) => perform(query, work()), this.#name);
  }

  useVectors(): Promise<void> {
    const find = async (query: Query) =>
      (
        await query<{ schema: string }>(
          "SELECT extnamespace::regnamespace::text AS schema FROM pg_extension WHERE extname = 'vector'",
        )
      )[0];
    const install = async (query: Query) => {
      if (!(await find(query)))
        await query("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public").catch((error) => {
          const message = `An embedder needs pgvector at ${this.#db.place} (${messageOf(error)}). Install it, and have an administrator run: CREATE EXTENSION vector`;
          throw new StepwellError("dependency_missing", message);
        });
      // Some hosts keep extensions in a schema that is not on the search path.
      this.#db.extraSchemas = `,${(await find(query))?.schema}`;
    };
    return this.#db.transaction(install, "migration");
  }

  /** Only the server can do that, when it vacuums. */
  async wipe(): Promise<void> {}

  close(): Promise<void> {
    return this.#db.close();
  }
}
