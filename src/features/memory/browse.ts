// Lists and searches entries across users. The index of terms is by user, so a search reads entries until its page is full.

import { memoriesOf } from "../../extend.ts";
import { filteredPage } from "../../util/pages.ts";
import { hasWords } from "../../util/search/fold.ts";
import { type Entry, type Kind, ownerKey } from "./entry.ts";
import type { EntryTable, Where } from "./entry-table.ts";

/** Which entries to list. Every given condition must hold. */
export interface BrowseOptions {
  /** Default: the tenant of the run that calls it, or else none. `null` always means no tenant. */
  tenantId?: string | null;
  /** Lists the entries of every tenant. A `tenantId` narrows the list again. */
  allTenants?: boolean;
  userId?: string;
  kind?: Kind;
  /** Only the rules that wait for review. */
  pending?: boolean;
  /** Words that must all be in its key or its text. */
  search?: string;
  /** The id of the last one of the page before. */
  after?: string;
  /** Default 100. */
  limit?: number;
}

/** See `Memory.browse`. */
export function browse(entries: EntryTable, options: BrowseOptions & { limit: number }): Promise<Entry[]> {
  const { tenantId, userId, kind, pending, search = "" } = options;
  const where: Where = [
    ["kind = ?", kind],
    // Only a rule that waits is in no index.
    ["space IS NULL AND kind = ?", pending ? "procedural" : undefined],
  ];
  if (tenantId !== undefined)
    where.push(
      userId === undefined
        ? memoriesOf(tenantId ?? undefined)
        : ['"user" = ?', JSON.stringify(ownerKey({ tenantId: tenantId ?? undefined, userId }))],
    );
  return filteredPage(
    ({ after, limit }) => entries.select([...where, ["n < (SELECT n FROM memories WHERE id = ?)", after]], limit),
    (entry) => (userId ?? entry.userId) === entry.userId && hasWords([entry.key, entry.text], search),
    options,
  );
}
