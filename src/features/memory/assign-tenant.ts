// Moves the entries that have no tenant to one. An entry's owner is in its name and in the search index, so each is saved anew.

import { all, memoriesOf, REPLACED, type Work } from "../../extend.ts";
import type { Entry } from "./entry.ts";
import { type EntryTable, nameOf, relationNameOf } from "./entry-table.ts";

const PAGE = 500;

/** The names that an entry may have been saved under. */
const namesOf = (entry: Entry): string[] =>
  entry.relation ? [relationNameOf(entry, entry.relation)] : [nameOf(entry), nameOf(entry, entry.at)];

/** Moves them in their order, and counts them. Of two entries with the same key, the one that was saved last stays. */
export function* assignTenant(entries: EntryTable, tenantId: string): Work<number> {
  const ofNone = memoriesOf(undefined);
  let count = 0;
  for (
    let rows = yield* entries.rows([ofNone], PAGE, "n");
    rows.length > 0;
    rows = yield* entries.rows([ofNone], PAGE, "n")
  ) {
    for (const { n, entry, origins, madeBy } of rows) {
      const sql = "DELETE FROM memories WHERE n = ? RETURNING name, distilled";
      const [old] = yield* all<{ name: string; distilled: number }>(sql, n);
      const moved = { ...entry, tenantId };
      const name = namesOf(moved)[Math.max(0, namesOf(entry).indexOf(String(old?.name)))] as string;
      const [twin] = yield* entries.rows([["name = ?", name]]);
      if (twin && twin.entry.savedAt >= entry.savedAt) continue;
      const saved = yield* entries.put(name, moved, { id: entry.id, origins, madeBy, version: entry.version });
      yield* all("UPDATE memories SET distilled = ? WHERE n = ?", old?.distilled ?? 0, saved.n);
      count++;
    }
  }
  // The earlier texts that were kept for a rewind would come back without a tenant.
  yield* all(`DELETE FROM memories WHERE kind = ? AND ${ofNone[0]}`, REPLACED, ofNone[1]);
  return count;
}
