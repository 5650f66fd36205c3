import { existsSync } from "node:fs";
import { isPostgres, type Location, pathOf } from "./location.ts";

/** Whether opening a location would create a store: a file that is not there, or a schema with no tables. */
export async function isMissing(location: unknown): Promise<boolean> {
  if (isPostgres(location)) return (await import("./postgres/migrate.ts")).isBlank(location as Location);
  return typeof location === "string" && !existsSync(pathOf(location));
}
