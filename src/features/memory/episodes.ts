// The episodes from which recall or consolidation could bring a deleted fact or rule back.

import { all, type Work } from "../../extend.ts";
import { hash } from "../../util/hash.ts";
import { isCommon, termsOf } from "../../util/search/terms.ts";
import { EPISODES_AT_ONCE } from "./consolidate.ts";
import { type Entry, ownerKey } from "./entry.ts";
import { type EntryTable, type Origin, ofUser, type Row } from "./entry-table.ts";
import { spaceOf } from "./text-index.ts";

/** Words that every episode has, and values that mean nothing without their key. */
const VAGUE = new Set(termsOf("user assistant yes no not true false none ok okay sure thanks"));
const MAX_TERMS = 48;

type Fact = Pick<Entry, "kind" | "key" | "text" | "threadId" | "savedAt">;

const wordsOf = (text = "") => [...new Set(termsOf(text))].filter((term) => !isCommon(term) && !VAGUE.has(term));
const threadHash = (threadId: string) => hash(threadId, 12);

/** The words by which a fact is found in an episode. */
function keywordsOf({ key, text }: Fact): string[] {
  const own = wordsOf(text);
  return (own.some((term) => !/^\d{1,4}$/.test(term)) ? own : [...own, ...wordsOf(key)]).slice(0, MAX_TERMS);
}

/** Of the episodes that a model read for a fact, those that share a word with it. If none does, it may come from any. */
function likeliest(fact: Fact, read: readonly Entry[]): readonly Entry[] {
  const words = keywordsOf(fact);
  const alike = read.filter(({ text }) => wordsOf(text).some((term) => words.includes(term)));
  return alike.length > 0 ? alike : read;
}

/** The origins of a fact that is being saved, in a run or from the entries that a model has `read`. */
export function originsOf(fact: Fact, read: readonly Entry[]): Origin[] {
  if (fact.kind === "episodic") return [];
  const episodes = read.filter(({ kind }) => kind === "episodic");
  if (episodes.length > 0) return likeliest(fact, episodes).map(({ id }) => id);
  return fact.threadId === undefined ? [] : [[threadHash(fact.threadId), fact.savedAt]];
}

/** The rows of the episodes that a fact came from, and of those that have all of its words. */
export function* episodesBehind(entries: EntryTable, { entry, origins: known }: Row): Work<number[]> {
  if (entry.kind === "episodic") return [];
  const [owner, words] = [ownerKey(entry), keywordsOf(entry)];
  const episodes = (condition: string, value: string | string[]) =>
    entries.rows([...ofUser(entry, "episodic"), [condition, value]]);
  const found = words.length > 0 ? yield* entries.index.rowsWith(spaceOf(owner), words, "episodic") : [];
  const origins = known.length > 0 ? known : yield* guessOrigins(entry, episodes);
  found.push(
    ...(yield* episodes(
      "id IN ?",
      origins.filter((origin) => typeof origin === "string"),
    )).map(({ n }) => n),
  );

  const saves = origins.filter((origin) => typeof origin !== "string");
  const sql = `SELECT DISTINCT thread FROM memories WHERE "user" = ? AND kind = 'episodic' AND thread IS NOT NULL`;
  for (const { thread } of saves.length > 0 ? yield* all<{ thread: string }>(sql, JSON.stringify(owner)) : []) {
    const times = saves.flatMap(([saved, at]) => (saved === threadHash(JSON.parse(thread)) ? at : []));
    const rows = times.length > 0 ? yield* episodes("thread = ?", thread) : [];
    for (const [index, { n, entry: episode }] of rows.entries()) {
      if (!times.some((at) => episode.at <= at && at <= episode.savedAt)) continue;
      // If the user only agreed to have it saved, they said it in the episode before.
      const before = wordsOf(episode.text.split("\n")[0]).length === 0 ? rows[index + 1] : undefined;
      found.push(n, ...(before ? [before.n] : []));
    }
  }
  return found;
}

/** For a fact of format version 1. One that was consolidated has the time of the last episode that was read for it. */
function* guessOrigins(fact: Entry, episodes: (condition: string, value: string) => Work<Row[]>): Work<Origin[]> {
  if (fact.threadId === undefined) return [];
  const earlier = (yield* episodes("thread = ?", JSON.stringify(fact.threadId))).flatMap(({ entry }) =>
    entry.at <= fact.at ? entry : [],
  );
  const isConsolidated = fact.at < fact.savedAt && earlier.some(({ at }) => at === fact.at);
  return originsOf(fact, isConsolidated ? earlier.slice(0, EPISODES_AT_ONCE) : []);
}
