import { resolve } from "node:path";
import { StepwellError } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";

/** A `Pool` of the package `pg`. */
export interface PostgresPool {
  readonly totalCount: number;
  connect(): Promise<unknown>;
}

/** The path of a SQLite file, `":memory:"`, a `postgres://` URL, or a pool of `pg`. */
export type Location = string | PostgresPool;

/** The store of those who name none and have no `STEPWELL_STORE`. */
export const DEFAULT_FILE = ".stepwell/runs.db";

/** The store of those who name none. A variable moves runs and memory alike, and keeps a password out of the code. */
export const defaultStore = (): string => process.env.STEPWELL_STORE || DEFAULT_FILE;

const URL_LIKE = /^\s*[a-z][a-z0-9+]+:\/\//i;
/** The other form in which PostgreSQL's own tools take a connection. As a file's name it would put a password on the disk. */
const KEYWORDS = /(^|\s)(host|dbname|password)\s*=|^\s*postgres(ql)?:/i;

/** Whether a location is in PostgreSQL. */
export const isPostgres = (location: unknown): boolean =>
  typeof location === "string"
    ? /^postgres(ql)?:\/\//i.test(location)
    : isObject(location) && typeof location.connect === "function" && "totalCount" in location;

/** Gives a location that is not in PostgreSQL as a path, and refuses what is none. */
export function pathOf(location: unknown): string {
  if (typeof location === "string" && location !== "" && !URL_LIKE.test(location) && !KEYWORDS.test(location))
    return location;
  // The value is left out, since a URL may hold a password.
  throw new StepwellError(
    "store_invalid",
    'A store must be the path of a SQLite file, ":memory:", a postgres:// URL or a pg Pool.',
  );
}

/** A location as it may be printed. */
export function withoutSecrets(location: string): string {
  if (!isPostgres(location)) return location;
  if (!URL.canParse(location)) return "postgres://…";
  const url = Object.assign(new URL(location), { password: "", hash: "" });
  for (const name of [...url.searchParams.keys()]) if (/pass|secret|token/i.test(name)) url.searchParams.delete(name);
  return url.href;
}

/** A value that is the same for equal locations. */
export const placeOf = (location: Location): unknown =>
  isPostgres(location) || location === ":memory:" ? location : resolve(pathOf(location));
