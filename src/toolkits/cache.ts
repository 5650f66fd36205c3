import { checkOptions, invalidOption } from "../agent/checks.ts";
import { isFileLike } from "../context/files.ts";
import { type Duration, toMillis } from "../engine/duration.ts";
import type { Middleware } from "../index.ts";
import { canonical, encode, toJson } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import { SqlitePart } from "../stores/sqlite-part.ts";

/** Which results to keep, for how long and where. */
export interface CacheOptions {
  /** How long a result is good for. */
  ttl: Duration;
  /** The names of the tools. Default: all whose effect is `"read"`, except those that are for polling. */
  tools?: readonly string[];
  /** The path of a SQLite file, to share results between processes. By default they are kept in this one. */
  store?: string;
}

const MOST = { results: 5000, characters: 200_000 };

// A row without a value marks the last write of its owner.
const SCHEMA = `
CREATE TABLE cached (n INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, expires_at INTEGER NOT NULL, value TEXT);
CREATE INDEX cached_owner ON cached (owner);
CREATE INDEX cached_expiry ON cached (expires_at);`;

/** Middleware that answers a repeated read with its earlier result. Results are kept for one user or, in a run without one, for one thread. */
export function cacheResults(options: CacheOptions): Middleware {
  checkOptions(options, ["ttl", "tools", "store"], "cacheResults()");
  const ttl = Math.min(toMillis(options.ttl, "A cache's ttl"), 1e14);
  if (options.tools !== undefined && !Array.isArray(options.tools))
    throw invalidOption("A cache's tools are a list of names.", options.tools);
  let part: Promise<SqlitePart> | undefined;
  const use = async <T>(work: (db: SqlitePart["db"]) => T) => {
    part ??= SqlitePart.open(options.store ?? ":memory:", "cache", SCHEMA);
    return (await part).use(work);
  };
  const ownerOf = ({ userId, threadId }: { userId?: string; threadId?: string }) =>
    hash(JSON.stringify(userId === undefined ? [null, threadId] : [userId]));
  const put = "INSERT OR REPLACE INTO cached (key, owner, expires_at, value) VALUES (?, ?, ?, ?)";
  const invalidate = (owner: string) =>
    use((db) =>
      db.transaction(() => {
        db.run("DELETE FROM cached WHERE owner = ?", owner);
        db.run(put, owner, owner, Date.now() + ttl, null);
      }),
    );

  return {
    name: "cache",
    async wrapTool({ toolName, tool, input }, next, ctx) {
      const owner = ownerOf(ctx);
      if (tool.effect !== "read" && options.tools?.includes(toolName))
        process.emitWarning(
          `The tool "${toolName}" is not cached, because its effect is not "read".`,
          "StepwellWarning",
        );
      // What a write has changed is not known, so none of its owner's results outlives it. Failing to clear them must not fail the write.
      if (tool.effect !== "read") return next().finally(() => invalidate(owner).catch(() => {}));
      if (!(options.tools?.includes(toolName) ?? !tool.polling) || tool.toModelOutput) return next();

      const key = hash(
        canonical([owner, ctx.data, ctx.agent, toolName, tool.description, String(tool.execute), toJson(input)]),
      );
      const find = (key: string) =>
        use(
          (db) =>
            db.all<{ n: number; value: string }>(
              "SELECT n, value FROM cached WHERE key = ? AND expires_at > ?",
              key,
              Date.now(),
            )[0],
        );
      const [hit, lastWrite] = [await find(key), await find(owner)];
      if (hit) return JSON.parse(hit.value).output;
      const output = await next();
      const { value, error } = encode({ output });
      const text = error || [output].flat().some(isFileLike) ? undefined : JSON.stringify(value);
      if (!text || text.length > MOST.characters || (await find(owner))?.n !== lastWrite?.n) return output;
      await use((db) =>
        db.transaction(() => {
          db.run(put, key, owner, Date.now() + ttl, text);
          db.run(
            "DELETE FROM cached WHERE expires_at <= ? OR n <= (SELECT max(n) FROM cached) - ?",
            Date.now(),
            MOST.results,
          );
        }),
      );
      return output;
    },
    onDelete: (what) => invalidate(ownerOf(what)),
  };
}
