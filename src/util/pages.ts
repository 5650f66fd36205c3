/** How many items are read at a time. */
const PAGE = 200;

/** The first `limit` items after a cursor that pass a test, of a list that is paged by ids and cannot make that test itself. */
export async function filteredPage<T extends { id: string }>(
  load: (page: { after?: string; limit: number }) => Promise<T[]>,
  keep: (item: T) => boolean,
  { after, limit }: { after?: string; limit: number },
): Promise<T[]> {
  const found: T[] = [];
  for (let cursor = after; ; ) {
    const page = await load({ after: cursor, limit: PAGE });
    found.push(...page.filter(keep));
    if (page.length < PAGE || found.length >= limit) return cutPage(found, limit, ({ id }) => id);
    cursor = page.at(-1)?.id;
  }
}

/** The first `limit` items, and the others that have the last one's cursor, which the next page would skip. */
export const cutPage = <T>(items: readonly T[], limit: number, cursorOf: (item: T) => string): T[] =>
  items.filter((item, index) => index < limit || cursorOf(item) === cursorOf(items[limit - 1] as T));
