import { randomUUID } from "node:crypto";
import { StepwellError } from "../index.ts";
import { hash } from "../journal/text.ts";
import type { Database, Param } from "../stores/sqlite-driver.ts";
import { type Entry, type Kind, normal } from "./entry.ts";
import { spaceOf, TextIndex } from "./text-index.ts";

// `n` is the order in which entries were saved. `name` is what makes two entries the same one: a key, or else the text.
// Users' text is JSON or a hash, because `libsql` cuts text at a NUL.
export const ENTRIES_SCHEMA = `
CREATE TABLE memories (
  n INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, user TEXT NOT NULL, space TEXT, kind TEXT NOT NULL,
  name TEXT NOT NULL, thread TEXT, source TEXT, target TEXT, expires_at INTEGER, distilled INTEGER NOT NULL DEFAULT 0,
  importance REAL NOT NULL, text TEXT NOT NULL, body TEXT NOT NULL
);
CREATE UNIQUE INDEX memories_name ON memories (name);
CREATE INDEX memories_user ON memories (user, kind);
CREATE INDEX memories_importance ON memories (user, kind, importance);
CREATE INDEX memories_thread ON memories (thread) WHERE thread IS NOT NULL;
CREATE INDEX memories_source ON memories (source) WHERE source IS NOT NULL;
CREATE INDEX memories_target ON memories (target) WHERE target IS NOT NULL;
CREATE INDEX memories_expiry ON memories (expires_at) WHERE expires_at IS NOT NULL;
${TextIndex.schema("memories")}`;

type Draft = Omit<Entry, "id" | "version">;
/** Conditions in SQL, each with its value. One without a value is left out. */
export type Where = [sql: string, value: Param | undefined][];

const json = JSON.stringify;

/** The name under which a user's relations find an entity. */
export const entityOf = (userId: string, name: string): string => hash(json([userId, normal(name)]), 24);

/** The name of the entry that a draft would replace. A rule that waits for review stands beside the one in force. */
export function nameOf(
  { userId, kind, key, text, pending }: Pick<Draft, "userId" | "kind" | "key" | "text" | "pending">,
  occasion?: unknown,
): string {
  return hash(json([userId, kind, key === undefined ? [text, occasion] : normal(key), pending]), 32);
}

/** What is searched of an entry. */
export const searchTextOf = ({ key, text, relation }: Draft): string =>
  key && !relation ? `${normal(key)}: ${text}` : text;

/** The table of entries. */
export class Entries {
  readonly db: Database;
  readonly index: TextIndex;

  constructor(db: Database, index: TextIndex) {
    this.db = db;
    this.index = index;
  }

  /** Saves an entry under a name, in place of any other there. The same again changes nothing but its times and importance. */
  put(name: string, draft: Draft, vectors: Float32Array[] | undefined, expected?: number, given?: string): Entry {
    const [old] = this.select([["name = ?", name]]);
    if (expected !== undefined && expected !== (old?.version ?? 0) && old?.text !== draft.text) {
      const message = `"${draft.key}" has changed, and now says: ${old?.text ?? "(nothing)"}. Nothing was saved.`;
      throw new StepwellError("memory_conflict", message, { value: old });
    }
    const version = (old?.version ?? 0) + Number(old?.text !== draft.text);
    // A fact that is only said again still belongs where it came from.
    const origin = old?.text === draft.text ? { threadId: old.threadId, untrusted: old.untrusted } : {};
    const entry: Entry = JSON.parse(
      json({ id: given ?? old?.id ?? randomUUID().replaceAll("-", "").slice(0, 12), ...draft, ...origin, version }),
    );
    const { id, userId, kind, threadId, relation, expiresAt, pending } = entry;
    const [source, target] = relation ? [relation[0], relation[2]].map((entity) => entityOf(userId, entity)) : [];
    const space = pending ? null : spaceOf(userId);
    if (old) this.delete([["name = ?", name]]);
    const [{ n }] = this.db.all(
      `INSERT INTO memories (id, user, space, kind, name, thread, source, target, expires_at, importance, text, body)
       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING n`,
      ...[id, json(userId), space, kind, name, json(threadId), source, target, expiresAt].map((value) => value ?? null),
      entry.importance,
      json(searchTextOf(entry)),
      json(entry),
    ) as [{ n: number }];
    if (space) this.index.add(n, space, searchTextOf(entry), vectors, kind);
    return entry;
  }

  /** Entries that have not expired, the newest first, each with its row. */
  rows(where: Where, limit = -1, order = "n DESC"): { n: number; entry: Entry }[] {
    const [sql, params] = clauseOf([...where, ["(expires_at IS NULL OR expires_at > ?)", Date.now()]]);
    const found = this.db.all<{ n: number; body: string }>(
      `SELECT n, body FROM memories WHERE ${sql} ORDER BY ${order} LIMIT ?`,
      ...params,
      limit,
    );
    return found.map(({ n, body }) => ({ n, entry: JSON.parse(body) }));
  }

  select(where: Where, limit?: number): Entry[] {
    return this.rows(where, limit).map(({ entry }) => entry);
  }

  delete(where: Where): number {
    const [sql, params] = clauseOf(where);
    return this.db.all(`DELETE FROM memories WHERE ${sql} RETURNING n`, ...params).length;
  }

  /** Deletes what has expired, if anything has, so that it takes no match's place. */
  sweep(): void {
    if (this.db.all("SELECT 1 FROM memories WHERE expires_at <= ? LIMIT 1", Date.now()).length > 0)
      this.write(() => {});
  }

  /** The newest and the most important entries of some kinds. */
  foremost(userId: string, kinds: readonly Kind[], limit: number): { n: number; entry: Entry }[] {
    const rows = kinds.flatMap((kind) =>
      ["n DESC", "importance DESC, n DESC"].flatMap((order) => this.rows(ofUser(userId, kind), limit, order)),
    );
    return [...new Map(rows.map((row) => [row.n, row])).values()]
      .filter(({ entry }) => !entry.pending)
      .sort((a, b) => b.n - a.n);
  }

  /** Writes in one transaction, in which what has expired is deleted first. */
  write<T>(work: () => T): T {
    return this.db.transaction(() => {
      this.delete([["expires_at <= ?", Date.now()]]);
      return work();
    });
  }
}

/** The condition for one user's entries, of one kind if it is given. */
export const ofUser = (userId: string, kind?: Kind): Where => [
  ["user = ?", json(userId)],
  ["kind = ?", kind],
];

function clauseOf(where: Where): [string, Param[]] {
  const given = where.filter((condition): condition is [string, Param] => condition[1] !== undefined);
  return [given.map(([sql]) => sql).join(" AND "), given.map(([, value]) => value)];
}
