// Takes back what dropped runs have saved to memory. It is here so that a process which has not opened the memory can do it.

import type { DroppedRuns } from "../../core/journal/indexes.ts";
import { all, type Value, type Work } from "./sql.ts";
import { memoriesOf } from "./tenant-column.ts";

/** The `kind` of a row of `memories` that no reader sees: an entry that a run has replaced. Its `source` is the entry's name. */
export const REPLACED = "replaced";

/** The body of such a row. */
export interface ReplacedEntry {
  /** The runs or episodes that gave the entry its next text. */
  by: string[];
  /** The entry's row, without `n`, and its row in the index of words. */
  row: Record<string, Value> & { body: string };
  terms: string | undefined;
}

/** What is read of an entry's body. `madeBy` is the run that gave it its text, or the episodes that it was distilled from. */
interface Body {
  at: number;
  savedAt: number;
  madeBy?: string[];
}

type Row = { n: number; id: string; kind: string; name: string; body: string };

/** Deletes the entries that dropped runs have made, and brings back those that they replaced. It may be done twice. */
export function* rewindMemory({ threadId, tenantId, runs }: DroppedRuns): Work<void> {
  const [ofTenant, prefix] = memoriesOf(tenantId);
  const sql = `SELECT n, id, kind, name, body FROM memories WHERE thread = ? AND ${ofTenant}`;
  const rows = yield* all<Row>(sql, JSON.stringify(threadId), prefix);
  const sources = new Set(runs.map(({ id }) => id));
  const bodyOf = ({ kind, body }: Row): Body =>
    JSON.parse(kind === REPLACED ? (JSON.parse(body) as ReplacedEntry).row.body : body);
  function isDropped(row: Row): boolean {
    const { madeBy, at, savedAt } = bodyOf(row);
    if (madeBy) return madeBy.some((id) => sources.has(id));
    // An entry of format version 1 names no run. An episode has the time of its run's start, and so has a fact that was distilled from it.
    return runs.some(({ createdAt, updatedAt }) =>
      at === createdAt ? at < savedAt : createdAt < at && at <= updatedAt,
    );
  }
  for (const row of rows) if (row.kind === "episodic" && isDropped(row)) sources.add(row.id);
  const dropped = rows.filter(isDropped);
  yield* all(
    "DELETE FROM memories WHERE n IN ?",
    dropped.map(({ n }) => n),
  );
  // What the episodes that stay have said of a deleted fact has to be distilled again.
  yield* all(
    "UPDATE memories SET distilled = 0 WHERE id IN ?",
    dropped.flatMap((row) => bodyOf(row).madeBy ?? []),
  );
  for (const { kind, name } of dropped) if (kind !== REPLACED) yield* restore(name, sources);
}

/** Brings back the last entry of a name that one of these runs or episodes has replaced. */
function* restore(name: string, sources: ReadonlySet<string>): Work<void> {
  const sql = "SELECT n, body FROM memories WHERE source = ? AND kind = ? ORDER BY n DESC";
  for (const { n, body } of yield* all<Row>(sql, name, REPLACED)) {
    const { by, row, terms }: ReplacedEntry = JSON.parse(body);
    if (!by.some((id) => sources.has(id))) continue;
    yield* all("DELETE FROM memories WHERE n = ?", n);
    const columns = Object.keys(row);
    const [added] = yield* all<Row>(
      `INSERT INTO memories ("${columns.join('", "')}") VALUES (${columns.map(() => "?")}) RETURNING n`,
      ...Object.values(row),
    );
    // Its vectors are made again when they are needed.
    if (added && terms !== undefined)
      yield* all("INSERT INTO memories_terms (rowid, terms) VALUES (?, ?)", added.n, terms);
    return;
  }
}
