// Recall over 100,000 entries of one user, without an embedder. Each query is some words of one entry, which must be found.
import { openMemory } from "stepwell/memory";
import { median, newStorePath, report } from "../support.js";

const ENTRIES = 100_000;
let seed = 1;
function random() {
  seed = (seed * 48271) % 2147483647;
  return seed / 2147483647;
}

const VOCABULARIES = {
  "words as in real text": () => `w${Math.floor(30_000 ** random())}`,
  "only 200 words, all common": () => `w${Math.floor(200 * random())}`,
};

for (const [name, word] of Object.entries(VOCABULARIES)) {
  const memory = await openMemory({ store: newStorePath() });
  const texts = Array.from({ length: ENTRIES }, () => Array.from({ length: 14 }, word).join(" "));
  const began = performance.now();
  for (const text of texts) await memory.remember({ userId: "ann", text });
  const saving = (performance.now() - began) / ENTRIES;

  const times = [];
  let found = 0;
  for (let query = 0; query < 200; query++) {
    const wanted = texts[Math.floor(random() * ENTRIES)];
    const start = performance.now();
    const recalled = await memory.recall({ userId: "ann", query: wanted.split(" ").slice(3, 11).join(" "), limit: 5 });
    times.push(performance.now() - start);
    found += Number(recalled.some(({ text }) => text === wanted));
  }
  await memory.close();
  console.log(`  ${name}`);
  report("  remember", saving, "ms");
  report("  recall, median", median(times), "ms", 50);
  report("  recall, 95th percentile", times.toSorted((a, b) => a - b)[189], "ms", 50);
  report("  queries that missed their entry", (100 * (200 - found)) / 200, "%", 5);
}
