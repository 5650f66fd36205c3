// Turns how well each entry matches by itself into its relevance, by its neighbours, its speaker and its time.

import type { Period } from "../../util/search/dates.ts";
import { isCommon, termsOf } from "../../util/search/terms.ts";
import type { Entry } from "./entry.ts";
import type { Neighbours } from "./neighbours.ts";
import { closeness } from "./periods.ts";
import { asks, asksWhen, speakerOf, substanceOf, tellsWhen } from "./turns.ts";

/** An entry, and how well it matches by itself, from 0 to 1. */
export type Candidate = { entry: Entry; match: number };

/** The share of a match that goes to the episodes one, two and three places away. */
export const SHARES = [0.4, 0.25, 0.15];
/** The share that goes from a question to the episode after it. */
const REPLY_SHARE = 0.7;
/** All shares together stay below this part of the best match that they come from. */
const MAX_SHARE = 0.9;
/** What is left of a share between episodes that may have nothing to do with each other. */
const LOOSE = 0.5;
/** Episodes without a thread that are further apart than this are probably of two conversations. */
const PAUSE = 6 * 3_600_000;
/** What is left of the score of a turn by another speaker than was asked about, that states nothing, or that lacks a time that was asked for. */
const PENALTY = { speaker: 0.6, empty: 0.5, timeless: 0.75 };
/** In a period that the query names, a score is multiplied by 1 + `factor`, and an episode gets `bonus` on top. */
const DATE = { factor: 1, bonus: 0.2 };

type Candidates = ReadonlyMap<number, Candidate>;

/** The relevance of each row, from 0 to 1. Unless the query names a period, the best direct match has the highest. */
export function relevanceOf(
  candidates: Candidates,
  { query, neighbours, periods }: { query: string; neighbours: readonly Neighbours[]; periods: readonly Period[] },
): Map<number, number> {
  const speakers = new Map(
    [...candidates].map(([n, { entry }]) => [n, entry.kind === "episodic" ? speakerOf(entry.text) : undefined]),
  );
  const named = namedIn(query, new Set(speakers.values()));
  const bySpeaker = (n: number) =>
    named.size > 0 && speakers.get(n) && !named.has(speakers.get(n)) ? PENALTY.speaker : 1;
  const top = maxOf([...candidates.values()].map(({ match }) => match)) || 1;
  const bestDirect = maxOf([...candidates].map(([n, { match }]) => match * bySpeaker(n)));
  const shares = sharesOf(candidates, neighbours, (n) => speakers.get(n) !== undefined);
  const wantsTime = asksWhen(query);

  function inContext(n: number, { entry: { text }, match }: Candidate): number {
    if (match > 0 && match * bySpeaker(n) === bestDirect) return top;
    const { added = 0, floor = 0 } = shares.get(n) ?? {};
    // A share fills part of the gap to the top, so episodes do not outgrow facts, which have no neighbours.
    const score = Math.max(floor, match + (1 - match / top) * added);
    if (!speakers.get(n)) return score;
    const bySubstance = PENALTY.empty + (1 - PENALTY.empty) * substanceOf(text);
    return score * bySpeaker(n) * bySubstance * (wantsTime && !tellsWhen(text) ? PENALTY.timeless : 1);
  }

  const scores = [...candidates].map(([n, candidate]) => {
    const { kind, at } = candidate.entry;
    const near = kind === "procedural" ? 0 : closeness(at, periods);
    const bonus = kind === "episodic" ? DATE.bonus * top * near : 0;
    return [n, inContext(n, candidate) * (1 + DATE.factor * near) + bonus] as const;
  });
  const scale = Math.max(1, maxOf(scores.map(([, score]) => score)));
  return new Map(scores.map(([n, score]) => [n, score / scale]));
}

/** What a row gets from its neighbours. Those of its conversation have `added` to its score, and others only give it a `floor`. */
type Shares = { added: number; floor: number };

/** At each distance, the larger share of the two sides counts. */
function sharesOf(
  candidates: Candidates,
  neighbours: readonly Neighbours[],
  isTurn: (n: number) => boolean,
): Map<number, Shares> {
  const received = new Map<number, { byDistance: number[]; best: number; floor: number }>();
  const isSpoken = (n: number) => isTurn(n) || asks(candidates.get(n)?.entry.text ?? "");
  for (const { n, before, after } of neighbours) {
    const source = candidates.get(n);
    if (!source) continue;
    const { text, threadId, at } = source.entry;
    // Notes that were saved in a row have no speakers and ask nothing.
    const isDialogue = [n, ...before, ...after].some(isSpoken);
    for (const side of [before, after])
      for (const [distance, row] of side.entries()) {
        const entry = candidates.get(row)?.entry;
        if (!entry) continue;
        const isReply = side === after && distance === 0 && asks(text);
        const share = source.match * (isReply ? REPLY_SHARE : (SHARES[distance] ?? 0));
        const got = received.get(row) ?? { byDistance: SHARES.map(() => 0), best: 0, floor: 0 };
        if (threadId !== undefined || (isDialogue && Math.abs(entry.at - at) <= PAUSE)) {
          got.byDistance[distance] = Math.max(got.byDistance[distance] ?? 0, share);
          got.best = Math.max(got.best, source.match);
        } else got.floor = Math.max(got.floor, LOOSE * share);
        received.set(row, got);
      }
  }
  return new Map(
    [...received].map(([row, { byDistance, best, floor }]) => {
      const total = byDistance.reduce((sum, share) => sum + share);
      return [row, { added: Math.min(total, MAX_SHARE * best), floor }];
    }),
  );
}

/** The speakers that a query names, by any part of their name. */
function namedIn(query: string, speakers: ReadonlySet<string | undefined>): Set<string | undefined> {
  const terms = new Set(termsOf(query).filter((term) => !isCommon(term)));
  return new Set([...speakers].filter((speaker) => speaker && termsOf(speaker).some((term) => terms.has(term))));
}

const maxOf = (values: readonly number[]) => values.reduce((most, value) => Math.max(most, value), 0);
