import type { Work } from "../../extend.ts";
import { type Period, periodsIn } from "../../util/search/dates.ts";
import { type Reranker, rerank, rerankedFor } from "../../util/search/reranker.ts";
import { type Entry, KINDS, type Owner, ownerKey, type Recalled, type RecallOptions } from "./entry.ts";
import { type EntryTable, searchTextOf } from "./entry-table.ts";
import { type Neighbours, neighboursOf } from "./neighbours.ts";
import { closeness, tagsIn } from "./periods.ts";
import { type Candidate, relevanceOf, SHARES } from "./relevance.ts";
import { MAX_QUERY, spaceOf } from "./text-index.ts";

/** The weight of each factor in a score, the half-life of recency in milliseconds, and the reranker. */
export type Ranking = Record<"relevance" | "recency" | "importance" | "halfLife", number> & { reranker?: Reranker };

/** How many of the best episodes share their score with their neighbours. */
const MAX_SOURCES = 40;

/** The best entries for a query, or without one, the newest and most important. The options have been checked. */
export async function recall(
  entries: EntryTable,
  ranking: Ranking,
  owner: Owner,
  { query: given = "", kind, limit, signal }: Omit<RecallOptions, keyof Owner> & { limit: number },
): Promise<Recalled[]> {
  const now = Date.now();
  const scored = (entry: Entry, relevance: number): Recalled => {
    const recency = 0.5 ** (Math.max(0, now - entry.at) / ranking.halfLife);
    const score = ranking.relevance * relevance + ranking.recency * recency + ranking.importance * entry.importance;
    return { ...entry, score };
  };
  if (!given.trim()) {
    const rows = await entries.part.read(() =>
      entries.newestAndMostImportant(owner, kind ? [kind] : KINDS, Math.max(limit, 100)),
    );
    return rows
      .map(({ entry }) => scored(entry, 0))
      .sort((a, b) => b.score - a.score)
      .slice(0, limit);
  }

  const query = given.slice(0, MAX_QUERY);
  const periods = await periodsIn(query, now);
  const preferred = tagsIn(periods, now);
  const matches = await entries.index.search(spaceOf(ownerKey(owner)), query, { kind, limit, preferred, signal });
  const { candidates, neighbours } = await entries.part.read(() => withNeighbours(entries, owner, matches, periods));
  const rank = (matched: ReadonlyMap<number, Candidate>) => {
    const relevance = relevanceOf(matched, { query, neighbours, periods });
    return [...matched]
      .map(([n, { entry }]) => ({ n, entry: scored(entry, relevance.get(n) ?? 0) }))
      .sort((a, b) => b.entry.score - a.entry.score);
  };
  let found = rank(candidates);
  if (ranking.reranker) {
    const texts = found.slice(0, rerankedFor(limit)).map(({ entry }) => searchTextOf(entry));
    const scores = await rerank(ranking.reranker, query, texts, signal);
    // A reranker reads each text alone and without its time, so neighbours and dates are applied to its scores too.
    if (scores) found = rank(new Map(found.map(({ n, entry }, index) => [n, { entry, match: scores[index] ?? 0 }])));
  }
  return found.slice(0, limit).map(({ entry }) => entry);
}

/** The entries that match, and the neighbours of the best episodes among them. */
function* withNeighbours(
  entries: EntryTable,
  owner: Owner,
  matches: ReadonlyMap<number, number>,
  periods: readonly Period[],
): Work<{ candidates: Map<number, Candidate>; neighbours: Neighbours[] }> {
  const candidates = new Map<number, Candidate>();
  for (const { n, entry } of yield* entries.rows([["n IN ?", [...matches.keys()]]]))
    if (entry.userId === owner.userId && entry.tenantId === owner.tenantId)
      candidates.set(n, { entry, match: matches.get(n) ?? 0 });

  const priority = ({ entry, match }: Candidate) => match * (1 + closeness(entry.at, periods));
  const sources = [...candidates]
    .filter(([, { entry, match }]) => entry.kind === "episodic" && match > 0)
    .sort(([, a], [, b]) => priority(b) - priority(a))
    .slice(0, MAX_SOURCES)
    .map(([n]) => n);
  if (sources.length === 0) return { candidates, neighbours: [] };

  const neighbours = yield* neighboursOf(entries.part.dialect, sources, SHARES.length);
  const missing = neighbours.flatMap(({ before, after }) => [...before, ...after]).filter((n) => !candidates.has(n));
  for (const { n, entry } of yield* entries.rows([["n IN ?", missing]])) candidates.set(n, { entry, match: 0 });
  return { candidates, neighbours };
}
