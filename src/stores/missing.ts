import { existsSync } from "node:fs";
import { isPostgres, type Location, pathOf } from "./location.ts";
import { openDatabase } from "./sqlite-schema.ts";

/** Whether opening a location would create a store: a file that is not there, or a schema with no tables. */
export async function isMissing(location: unknown): Promise<boolean> {
  if (isPostgres(location)) return (await tablesIn(location as Location)).length === 0;
  return typeof location === "string" && !existsSync(pathOf(location));
}

/** Whether the store at a location has the tables of memory, which opening memory would create. */
export const hasMemory = async (location: Location): Promise<boolean> =>
  (await tablesIn(location)).some(({ name }) => name === "memories");

async function tablesIn(location: Location): Promise<{ name: string }[]> {
  if (isPostgres(location)) return (await import("./postgres/migrate.ts")).tablesAt(location);
  if (!existsSync(pathOf(location))) return [];
  const db = await openDatabase(pathOf(location), {});
  try {
    return db.all("SELECT name FROM sqlite_schema");
  } finally {
    db.abandon();
  }
}
