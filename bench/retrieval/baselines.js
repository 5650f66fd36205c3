// The two plain methods. Each takes some texts, and gives a function from a query to the positions of its best ones.

const top = (scores, limit) =>
  [...scores.keys()]
    .filter((at) => scores[at] > 0)
    .sort((a, b) => scores[b] - scores[a])
    .slice(0, limit);

/** Okapi BM25 over lower-case words, with k1 = 1.2 and b = 0.75. */
export function bm25(texts) {
  const wordsOf = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  const documents = texts.map(wordsOf);
  const usual = documents.flat().length / documents.length;
  const postings = new Map();
  for (const [at, words] of documents.entries()) {
    for (const word of words) {
      if (!postings.has(word)) postings.set(word, new Map());
      postings.get(word).set(at, (postings.get(word).get(at) ?? 0) + 1);
    }
  }
  return (query, limit) => {
    const scores = texts.map(() => 0);
    for (const counts of [...new Set(wordsOf(query))].map((word) => postings.get(word) ?? new Map())) {
      const idf = Math.log(1 + (texts.length - counts.size + 0.5) / (counts.size + 0.5));
      for (const [at, count] of counts)
        scores[at] += (idf * count * 2.2) / (count + 1.2 * (0.25 + (0.75 * documents[at].length) / usual));
    }
    return top(scores, limit);
  };
}

/** The cosine of one vector for each text. */
export async function vectors(texts, embedder) {
  const embed = async (values) => (await embedder.doEmbed({ values })).embeddings;
  const all = await embed(texts);
  const lengths = all.map((vector) => Math.hypot(...vector));
  return async (query, limit) => {
    const [wanted] = await embed([query]);
    return top(
      all.map((vector, at) => vector.reduce((sum, value, n) => sum + value * wanted[n], 0) / lengths[at]),
      limit,
    );
  };
}
