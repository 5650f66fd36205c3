import { randomUUID } from "node:crypto";
import {
  all,
  type Dialect,
  type Part,
  REPLACED,
  type ReplacedEntry,
  TYPES,
  UNLIMITED,
  type Value,
  type Work,
} from "../../extend.ts";
import { StepwellError } from "../../index.ts";
import { hash } from "../../util/hash.ts";
import { type Entry, type Kind, normalizeName, type Owner, ownerKey } from "./entry.ts";
import { tagsAt } from "./periods.ts";
import { spaceOf, TextIndex } from "./text-index.ts";

// `n` is the order in which entries were saved. `name` is what makes two entries the same one: a key, or else the text.
// Users' text is JSON or a hash, because `libsql` cuts text at a NUL and PostgreSQL refuses one.
export const entriesSchema = (dialect: Dialect, { serial, time, real } = TYPES[dialect]): string => `
CREATE TABLE memories (
  n ${serial}, id TEXT NOT NULL UNIQUE, "user" TEXT NOT NULL, space TEXT, kind TEXT NOT NULL,
  name TEXT NOT NULL, thread TEXT, source TEXT, target TEXT, expires_at ${time}, distilled INTEGER NOT NULL DEFAULT 0,
  importance ${real} NOT NULL, text TEXT NOT NULL, body TEXT NOT NULL
);
CREATE UNIQUE INDEX memories_name ON memories (name);
CREATE INDEX memories_user ON memories ("user", kind);
CREATE INDEX memories_importance ON memories ("user", kind, importance);
CREATE INDEX memories_thread ON memories (thread) WHERE thread IS NOT NULL;
CREATE INDEX memories_source ON memories (source) WHERE source IS NOT NULL;
CREATE INDEX memories_target ON memories (target) WHERE target IS NOT NULL;
CREATE INDEX memories_expiry ON memories (expires_at) WHERE expires_at IS NOT NULL;
${TextIndex.schema(dialect, "memories")}`;

type Draft = Omit<Entry, "id" | "version">;
/** Where a fact was said: the id of an episode, or the hash of a thread and a time at which a run in it saved the fact. */
export type Origin = string | [thread: string, at: number];
/** An entry as it is stored. Its `origins` stay when its text is replaced, and are not shown. Nor is `madeBy`: the run that gave it its text, or the episodes that this was distilled from. */
export type Row = { n: number; entry: Entry; origins: Origin[]; madeBy?: string[] };
/** Conditions in SQL, each with its value. A condition without a value is left out. */
export type Where = [sql: string, value: Value | undefined][];

const json = JSON.stringify;
const MAX_ORIGINS = 200;
/** How long a rewind can bring back an entry that a run has replaced, in milliseconds. */
const KEEP_REPLACED = 30 * 86_400_000;

/** The name under which a user's relations find an entity. */
export const entityOf = (owner: Owner, name: string): string => hash(json([ownerKey(owner), normalizeName(name)]), 24);

/** The name of the entry that a draft would replace. A rule that waits for review is stored beside the approved rule. */
export function nameOf(
  { kind, key, text, pending, ...owner }: Pick<Draft, "tenantId" | "userId" | "kind" | "key" | "text" | "pending">,
  happenedAt?: unknown,
): string {
  return hash(json([ownerKey(owner), kind, key === undefined ? [text, happenedAt] : normalizeName(key), pending]), 32);
}

/** The name of an entry that is a relation. */
export const relationNameOf = (draft: Draft, triple: readonly string[]): string =>
  nameOf({ ...draft, text: json(triple.map(normalizeName)) });

/** An entry's searchable text. */
export const searchTextOf = ({ key, text }: Draft): string => (key ? `${normalizeName(key)}: ${text}` : text);

/** The table of entries. */
export class EntryTable {
  readonly part: Part;
  readonly index: TextIndex;

  constructor(part: Part, index: TextIndex) {
    this.part = part;
    this.index = index;
  }

  /** Saves an entry under a name, in place of any other there. Saving the same text again changes only its times and importance. */
  *put(
    name: string,
    draft: Draft,
    {
      expected,
      id: given,
      origins: added = [],
      madeBy: by,
      version: first = 1,
    }: { expected?: number; id?: string; version?: number } & Partial<Pick<Row, "origins" | "madeBy">>,
  ): Work<Row> {
    const { entry: old, origins: earlier = [], madeBy: before } = (yield* this.rows([["name = ?", name]]))[0] ?? {};
    if (expected !== undefined && expected !== (old?.version ?? 0) && old?.text !== draft.text) {
      const message = `"${draft.key}" has changed, and now says: ${old?.text ?? "(nothing)"}. Nothing was saved.`;
      throw new StepwellError("memory_conflict", message, { value: old });
    }
    const version = old ? old.version + Number(old.text !== draft.text) : first;
    // A fact that is only said again still belongs where it came from.
    const origin = old?.text === draft.text ? { threadId: old.threadId, untrusted: old.untrusted } : {};
    const entry: Entry = JSON.parse(
      json({ id: given ?? old?.id ?? randomUUID().replaceAll("-", "").slice(0, 12), ...draft, ...origin, version }),
    );
    const { id, kind, threadId, relation, expiresAt, pending } = entry;
    const [source, target] = relation ? [relation[0], relation[2]].map((entity) => entityOf(entry, entity)) : [];
    const origins = [...earlier, ...added].slice(-MAX_ORIGINS);
    const space = pending ? null : spaceOf(ownerKey(entry));
    const madeBy = old?.text === draft.text ? before : by;
    if (old && by && old.text !== draft.text) yield* this.#keepReplaced(name, by);
    if (old) yield* this.delete([["name = ?", name]]);
    const [{ n }] = (yield* all(
      `INSERT INTO memories (id, "user", space, kind, name, thread, source, target, expires_at, importance, text, body)
       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING n`,
      ...[id, json(ownerKey(entry)), space, kind, name, json(threadId), source, target, expiresAt].map(
        (value) => value ?? null,
      ),
      entry.importance,
      json(searchTextOf(entry)),
      json({ ...entry, origins: origins.length > 0 ? origins : undefined, madeBy }),
    )) as [{ n: number }];
    const tags = kind === "episodic" ? [kind, ...tagsAt(entry.at)] : [kind];
    if (space) yield* this.index.add(n, space, searchTextOf(entry), tags);
    return { n, entry, origins, madeBy };
  }

  /** Keeps a copy of an entry for a rewind. It has the entry's user and thread, so it is deleted with either. */
  *#keepReplaced(name: string, by: string[]): Work<void> {
    const [{ n, ...row }] = (yield* all("SELECT * FROM memories WHERE name = ?", name)) as [
      { n: number } & ReplacedEntry["row"],
    ];
    const [words] = yield* all<{ terms: string }>("SELECT terms FROM memories_terms WHERE rowid = ?", n);
    const [id, body] = [randomUUID(), json({ by, row, terms: words?.terms } satisfies ReplacedEntry)];
    const expiresAt = Math.min(Number(row.expires_at ?? Infinity), Date.now() + KEEP_REPLACED);
    yield* all(
      `INSERT INTO memories (id, "user", kind, name, thread, source, expires_at, importance, text, body)
       VALUES (?, ?, ?, ?, ?, ?, ?, 0, '""', ?)`,
      ...[id, row.user ?? null, REPLACED, id, row.thread ?? null, name, expiresAt, body],
    );
  }

  /** Deletes the copies that are kept of the earlier texts under some names. */
  *deleteReplaced(names: readonly string[]): Work<void> {
    yield* all("DELETE FROM memories WHERE source IN ? AND kind = ?", names, REPLACED);
  }

  /** Entries that have not expired, the newest first, each with its row. */
  *rows(where: Where, limit = UNLIMITED, order = "n DESC"): Work<Row[]> {
    const [sql, params] = clauseOf([
      ...where,
      ["kind <> ?", REPLACED],
      ["(expires_at IS NULL OR expires_at > ?)", Date.now()],
    ]);
    const found = yield* all<{ n: number; body: string }>(
      `SELECT n, body FROM memories WHERE ${sql} ORDER BY ${order} LIMIT ?`,
      ...params,
      limit,
    );
    return found.map(({ n, body }) => {
      const { origins = [], madeBy, ...entry } = JSON.parse(body);
      return { n, entry, origins, madeBy };
    });
  }

  async select(where: Where, limit?: number, order?: string): Promise<Entry[]> {
    return (await this.part.read(() => this.rows(where, limit, order))).map(({ entry }) => entry);
  }

  /** Returns the names of the entries that it has deleted. */
  *delete(where: Where): Work<string[]> {
    const [sql, params] = clauseOf(where);
    const rows = yield* all<{ kind: string; name: string }>(
      `DELETE FROM memories WHERE ${sql} RETURNING kind, name`,
      ...params,
    );
    return rows.flatMap(({ kind, name }) => (kind === REPLACED ? [] : name));
  }

  /** Deletes what has expired, if anything has, so that it takes no match's place. */
  async deleteExpired(): Promise<void> {
    const expired = await this.part.read(() => all("SELECT 1 FROM memories WHERE expires_at <= ? LIMIT 1", Date.now()));
    if (expired.length > 0) await this.part.write(() => this.#expire());
  }

  /** The newest and the most important entries of some kinds. */
  *newestAndMostImportant(owner: Owner, kinds: readonly Kind[], limit: number): Work<Row[]> {
    const rows = new Map<number, Row>();
    for (const kind of kinds)
      for (const order of ["n DESC", "importance DESC, n DESC"])
        for (const row of yield* this.rows(ofUser(owner, kind), limit, order)) rows.set(row.n, row);
    return [...rows.values()].filter(({ entry }) => !entry.pending).sort((a, b) => b.n - a.n);
  }

  /** Writes in one transaction, in which what has expired is deleted first. */
  write<T>(work: () => Work<T>): Promise<T> {
    const expire = () => this.#expire();
    return this.part.write(function* () {
      yield* expire();
      return yield* work();
    });
  }

  #expire(): Work<unknown> {
    return this.delete([["expires_at <= ?", Date.now()]]);
  }
}

/** The condition for one user's entries, of one kind if it is given. */
export const ofUser = (owner: Owner, kind?: Kind): Where => [
  ['"user" = ?', json(ownerKey(owner))],
  ["kind = ?", kind],
];

function clauseOf(where: Where): [string, Value[]] {
  const given = where.filter((condition): condition is [string, Value] => condition[1] !== undefined);
  return [given.map(([sql]) => sql).join(" AND "), given.map(([, value]) => value)];
}
