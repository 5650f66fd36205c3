import {
  afterEachWrite,
  all,
  cacheOwner,
  clearCached,
  type Dialect,
  eraseCached,
  isFileLike,
  keptIn,
  type Location,
  openPart,
  type Part,
  placeOf,
  subjectKey,
  TYPES,
  type Work,
} from "../../extend.ts";
import type { Middleware } from "../../index.ts";
import { type Duration, toMillis } from "../../util/duration.ts";
import { invalidOption, warn } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { canonical, encode, toJson } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";

/** Which results to keep, for how long and where. */
export interface CacheOptions {
  /** How long a result stays valid. */
  ttl: Duration;
  /** The names of the tools. Default: all whose effect is `"read"`, except those that are for polling. */
  tools?: readonly string[];
  /**
   * A store in which processes share results, in the same form as a runtime's `store`. By default results are kept in
   * this process.
   */
  store?: Location;
}

/** `read` is how long a read may take and still be kept, in milliseconds. */
const MAX = { results: 5000, characters: 200_000, read: 3_600_000, depth: 3 };

// A row without a value stands for a read that is under way. If a write or a deletion removes it, the result is not kept.
const schema = (dialect: Dialect, { serial, time } = TYPES[dialect]) => `
CREATE TABLE cached (n ${serial}, key TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, expires_at ${time} NOT NULL, value TEXT);
CREATE INDEX cached_owner ON cached (owner);
CREATE INDEX cached_expiry ON cached (expires_at);`;

/** Keeps each cache's listener alive for as long as the cache is in use. */
const invalidators = new WeakMap<object, unknown>();

type Owner = { tenantId?: string; userId?: string; threadId: string };

const subjectOf = ({ tenantId, userId, threadId }: Owner) =>
  userId === undefined ? { tenantId, threadId } : { tenantId, userId };

/** Middleware that answers a repeated read with its earlier result. Results are kept for one user or, in a run without one, for one thread. */
export function cacheResults(options: CacheOptions): Middleware {
  checkOptions(options, ["ttl", "tools", "store"], "cacheResults()");
  const ttl = Math.min(toMillis(options.ttl, "A cache's ttl"), 1e14);
  if (options.tools !== undefined && !Array.isArray(options.tools))
    throw invalidOption("The tools option of cacheResults() must be a list of tool names.", options.tools);
  let opened: Promise<Part> | undefined;
  const open = () =>
    (opened ??= openPart(options.store ?? ":memory:", "cache", schema, (part) => part).catch((error) => {
      opened = undefined;
      throw error;
    }));
  const write = async <T>(work: () => Work<T>) => (await open()).write(work);
  const find = async (key: string) => {
    const sql = "SELECT value FROM cached WHERE key = ? AND expires_at > ? AND value IS NOT NULL";
    return (await (await open()).read(() => all<{ value: string }>(sql, key, Date.now())))[0];
  };
  function* reserve(key: string, owner: string, signal: AbortSignal): Work<number | undefined> {
    if (signal.aborted) return undefined;
    const stale = "expires_at <= ? OR n <= (SELECT max(n) FROM cached) - ?";
    yield* all(`DELETE FROM cached WHERE ${stale}`, Date.now(), MAX.results - 1);
    const sql = `INSERT INTO cached (key, owner, expires_at) VALUES (?, ?, ?)
      ON CONFLICT (key) DO UPDATE SET owner = excluded.owner, value = NULL RETURNING n`;
    return (yield* all<{ n: number }>(sql, key, owner, Date.now() + Math.max(ttl, MAX.read)))[0]?.n;
  }

  // A write by any agent or step could have changed anything, so it clears all of its owner's results.
  async function invalidate(run: Owner): Promise<void> {
    if (opened || options.store !== undefined) await write(() => clearCached(subjectOf(run)));
  }
  invalidators.set(find, invalidate);
  afterEachWrite(invalidate);

  return {
    name: "cache",
    async wrapTool({ toolName, tool, input }, next, { tenantId, userId, threadId, data, deps, agent, signal }) {
      const subject = subjectOf({ tenantId, userId, threadId });
      if (tool.effect !== "read" && options.tools?.includes(toolName))
        warn(`The tool "${toolName}" is not cached, because its effect is not "read".`);
      if (tool.effect !== "read") return next();
      if (!(options.tools?.includes(toolName) ?? !tool.polling) || tool.toModelOutput) return next();

      const key = hash(
        canonical([
          subjectKey(subject),
          data,
          agent,
          toolName,
          tool.description,
          String(tool.execute),
          toJson(input),
          ...plainValues(deps),
          // The id of a pruned thread may be used again by another tenant.
          ...(tenantId === undefined ? [] : [[tenantId]]),
        ]),
      );
      const hit = await find(key);
      if (hit) return JSON.parse(hit.value).output;
      const owner = cacheOwner(subject, threadId);
      const row = await write(() => reserve(key, owner, signal));
      const output = await next();
      const { value, error } = encode({ output });
      const text = error || [output].flat().some(isFileLike) ? undefined : JSON.stringify(value);
      const sql = "UPDATE cached SET value = ?, expires_at = ? WHERE n = ? AND owner = ?";
      if (row !== undefined && text && text.length <= MAX.characters)
        await write(() => all(sql, text, Date.now() + ttl, row, owner));
      return output;
    },
    onDelete: keptIn(placeOf(options.store ?? ":memory:"), (subject) => write(() => eraseCached(subject))),
  };
}

/** The strings, numbers and booleans in `deps`, such as an account or a token, by their paths. Clients and other instances are left out. */
function plainValues(value: unknown, path = "", depth = 0): string[] {
  if (typeof value === "function" || value === undefined || value === null) return [];
  if (typeof value !== "object") return [`${path}=${String(value)}`];
  if (depth > MAX.depth || (depth > 0 && !Array.isArray(value) && Object.getPrototypeOf(value) !== Object.prototype))
    return [];
  const fields = Object.entries(Object.getOwnPropertyDescriptors(value));
  return fields.flatMap(([name, field]) => plainValues(field.value, `${path}.${name}`, depth + 1)).sort();
}
