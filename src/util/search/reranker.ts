import { invalidOption, messageOf, StepwellError, warn } from "../errors.ts";
import { clip } from "../text.ts";

/** An AI SDK reranking model, such as `cohere.reranking("rerank-v3.5")`. */
export interface RerankingModel {
  readonly provider: string;
  readonly modelId: string;
  doRerank(options: {
    query: string;
    documents: { type: "text"; values: string[] };
    abortSignal?: AbortSignal;
  }): PromiseLike<{ ranking: { index: number; relevanceScore: number }[] }>;
}

/** A reranking model, or a function that gives each text a score, on any scale where higher is better. */
export type Reranker =
  | RerankingModel
  | ((request: { query: string; texts: string[]; signal?: AbortSignal }) => number[] | PromiseLike<number[]>);

/** No more of a query or a text is sent. */
const MAX_LENGTH = 4000;
const CANDIDATES = { min: 50, max: 200 };

/** Refuses what is not a reranker. */
export function checkReranker(reranker: Reranker | undefined): void {
  if (reranker === undefined || typeof reranker === "function" || typeof reranker?.doRerank === "function") return;
  throw invalidOption(
    "A reranker must be an AI SDK reranking model, or a function from { query, texts } to a score for each text.",
    reranker,
  );
}

/** How many of the best matches a reranker reads for a search that gives `limit`. */
export const rerankedFor = (limit: number): number => Math.min(Math.max(limit, CANDIDATES.min), CANDIDATES.max);

/** The relevance of each text, from 0 for the worst to 1 for the best. If the reranker fails, there is a warning and no result. */
export async function rerank(
  reranker: Reranker,
  query: string,
  texts: readonly string[],
  signal?: AbortSignal,
): Promise<number[] | undefined> {
  if (texts.length < 2) return undefined;
  try {
    const sent = texts.map((text) => clip(text, MAX_LENGTH));
    const scores = await scoresOf(reranker, clip(query, MAX_LENGTH), sent, signal);
    if (scores?.length !== texts.length || ![...scores].every(Number.isFinite))
      throw new Error(`it did not give a number for each of ${texts.length} texts`);
    const [least, most] = [Math.min(...scores), Math.max(...scores)];
    return most > least ? Array.from(scores, (score) => (score - least) / (most - least)) : undefined;
  } catch (cause) {
    signal?.throwIfAborted();
    const message = `The reranker failed (${messageOf(cause)}), so the matches keep their original order.`;
    warn(new StepwellError("reranker_failed", message, { cause }));
    return undefined;
  }
}

async function scoresOf(reranker: Reranker, query: string, texts: string[], signal?: AbortSignal): Promise<number[]> {
  if (typeof reranker === "function") return reranker({ query, texts, signal });
  const { ranking } = await reranker.doRerank({
    query,
    documents: { type: "text", values: texts },
    abortSignal: signal,
  });
  const scores = new Map(ranking.map(({ index, relevanceScore }) => [index, relevanceScore]));
  // A model may list only its best, and the rest then come below those.
  const [least, most] = [Math.min(...scores.values()), Math.max(...scores.values())];
  return texts.map((_, index) => scores.get(index) ?? least - (most - least || 1));
}
