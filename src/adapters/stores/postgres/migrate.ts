import { StepwellError } from "../../../util/errors.ts";
import type { Location } from "../location.ts";
import { Postgres, type Query } from "./connection.ts";

/** The latest version of every part other than the runs. */
const PART_VERSION = 2;

const tablesOf = ({ schema }: Postgres, query: Query) =>
  query<{ name: string; note: string | null }>(
    `SELECT relname AS name, obj_description(c.oid, 'pg_class') AS note
     FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace WHERE nspname = $1 AND relkind = 'r'`,
    [JSON.parse(schema)],
  );

/** The tables in the schema of a location. It creates none. */
export async function tablesAt(location: Location): Promise<{ name: string }[]> {
  const db = await Postgres.open(location);
  return db.persist((query) => tablesOf(db, query)).finally(() => db.close());
}

/** SQL, or work, that leads from one version of a part's tables to the next. */
export type MigrationStep = string | ((query: Query) => Promise<void>);

/** The version of one part of a store, such as its runs. It is 0 if the part has no tables, and absent if the store has none. */
export async function partVersion(
  db: Postgres,
  query: Query,
  part: string,
  latest: number,
): Promise<number | undefined> {
  const tables = await tablesOf(db, query);
  if (tables.length === 0) return undefined;
  if (!tables.some(({ name, note }) => name === "parts" && note === "stepwell")) {
    const message = `The schema ${db.schema} at ${db.place} does not belong to Stepwell, and was not changed. Choose another schema with ?schema= in the URL.`;
    throw new StepwellError("store_invalid", message, { value: db.place });
  }
  const [row] = await query<{ version: number }>(`SELECT version FROM ${db.schema}.parts WHERE name = $1`, [part]);
  if ((row?.version ?? 0) <= latest) return row?.version ?? 0;
  const message = `The store at ${db.place} was written by a newer Stepwell (${part} version ${row?.version}). Upgrade stepwell; nothing was changed.`;
  throw new StepwellError("store_too_new", message, { value: db.place });
}

/**
 * Brings one part of a store up to date, all or nothing. Of processes that start at once, one takes the steps while the
 * others wait. A store that is up to date needs no right to create anything.
 */
export async function migrate(db: Postgres, part: string, steps: readonly MigrationStep[]): Promise<void> {
  const read = (query: Query) => partVersion(db, query, part, steps.length);
  if ((await db.persist(read)) === steps.length) return;
  const takeSteps = async (query: Query) => {
    const version = await read(query);
    if (version === undefined) await begin(db, query);
    for (const step of steps.slice(version)) await (typeof step === "string" ? query(step) : step(query));
    await identifyRows(db, query);
    await query("INSERT INTO parts VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET version = $2", [
      part,
      steps.length,
    ]);
  };
  await db.transaction(takeSteps, "migration", { retry: 10_000 });
}

/**
 * Creates the tables of a part other than the runs, such as memory, unless they exist. Versions 1 and 2 of such a part
 * have the same tables, but a process of version 1 would misread the tenants in them. A part gets version 2 with the
 * runs and not before, so that `stepwell check` does not lock out a release that is still serving.
 */
export async function createPart(db: Postgres, part: string, tables: string): Promise<void> {
  const read = (query: Query) => partVersion(db, query, part, PART_VERSION);
  if (await db.persist(read)) return;
  const create = async (query: Query) => {
    const version = await read(query);
    if (version) return;
    if (version === undefined) await begin(db, query);
    await query(tables);
    await identifyRows(db, query);
    const sql = "INSERT INTO parts SELECT $1, least($2, coalesce(max(version), 1)) FROM parts WHERE name = 'runs'";
    await query(sql, [part, PART_VERSION]);
  };
  await db.transaction(create, "migration", { retry: 10_000 });
}

/** Under a publication for all tables, as change data capture sets up, a table with no key takes no update or deletion without this. */
async function identifyRows({ schema }: Postgres, query: Query): Promise<void> {
  const keyless = await query<{ name: string }>(
    `SELECT c.oid::regclass::text AS name FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
     WHERE nspname = $1 AND relkind = 'r' AND relreplident = 'd' AND pg_has_role(relowner, 'USAGE')
     AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)`,
    [JSON.parse(schema)],
  );
  for (const { name } of keyless) await query(`ALTER TABLE ${name} REPLICA IDENTITY FULL`);
}

async function begin({ schema, place }: Postgres, query: Query): Promise<void> {
  const [{ encoding, exists } = {}] = await query<{ encoding?: string; exists?: boolean }>(
    "SELECT current_setting('server_encoding') AS encoding, EXISTS (SELECT FROM pg_namespace WHERE nspname = $1) AS exists",
    [JSON.parse(schema)],
  );
  if (encoding !== "UTF8") {
    const message = `The database at ${place} has the encoding ${encoding}, which cannot hold all text. Create one with ENCODING 'UTF8'.`;
    throw new StepwellError("store_invalid", message, { value: place });
  }
  // Even IF NOT EXISTS needs the right to create schemas, which the owner of a ready one may lack.
  if (!exists) await query(`CREATE SCHEMA ${schema}`);
  await query(`CREATE TABLE ${schema}.parts (name text PRIMARY KEY, version integer NOT NULL);
               COMMENT ON TABLE ${schema}.parts IS 'stepwell'`);
}
