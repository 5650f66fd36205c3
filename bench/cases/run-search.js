// A text search over 100,000 runs, as Studio makes it.
// Usage: npm run bench -- run-search [sqlite|postgres]
import assert from "node:assert/strict";
import { agent, createRuntime } from "stepwell";
import { openStore } from "stepwell/extend";
import { createServer } from "stepwell/server";
import { sql, startPostgres } from "../../test/support/servers.js";
import { median, modelFor, newStorePath, report } from "../support.js";

const [RUNS, TENANTS, BATCH, VOCABULARY, ROUNDS] = [100_000, 100, 1000, 30_000, 21];
const desk = agent({ name: "desk", model: modelFor(0) });

/** Each search, whether it is a tenant's admin who makes it, and how many runs its first page has. */
const SEARCHES = [
  ["words that one run has", "order 77777", false, 1],
  ["a word that every run has", "order", false, 50],
  ["two such words, the last by its beginning", "order ship", false, 50],
  ["a rare word, and then a common one", "77777 order", false, 1],
  ["a word that no run has", "zeppelin", false, 0],
  ["a word of 2,000 errors", "warehouse", false, 50],
  ["a word that every run has, in one of 100 tenants", "order", true, 50],
];

let seed = 1;
/** Words as unevenly spread as in real text. */
function words(count) {
  return Array.from({ length: count }, () => {
    seed = (seed * 48_271) % 2_147_483_647;
    return `w${Math.floor(VOCABULARY ** (seed / 2_147_483_647)).toString(36)}`;
  }).join(" ");
}

/** Each run has an input of 22 words, and an answer of 41 or an error. */
async function fill(location) {
  const memory = await openStore(":memory:");
  const events = await memory.read((await (await createRuntime({ store: memory })).run(desk, "Go.")).id);
  const store = await openStore(location);
  // While a connection holds two leases, the fenced appends that it is given together share a transaction.
  const lease = { token: "fill", worker: { machine: "bench", pid: process.pid }, expiresAt: 0 };
  for (const held of ["fill-1", "fill-2"]) await store.swapLease(held, undefined, lease);
  async function add(n) {
    const created = {
      ...events[0],
      threadId: crypto.randomUUID(),
      tenantId: `t${n % TENANTS}`,
      input: `Order ${n} ${words(20)}`,
    };
    const error = { name: "Error", code: "error", message: "The warehouse is unreachable." };
    const ended = {
      ...events.at(-1),
      ...(n % 50 === 1 ? { status: "failed", error } : { text: `Shipped. ${words(40)}` }),
    };
    const runId = crypto.randomUUID().replaceAll("-", "").slice(0, 20);
    const fence = { threadId: "fill-1", token: lease.token };
    assert.equal(await store.append({ runId, after: 0, events: [created, ended], fence }), "ok");
  }
  for (let first = 0; first < RUNS; first += BATCH)
    await Promise.all(Array.from({ length: BATCH }, (_, index) => add(first + index)));
  const start = performance.now();
  await store.indexForSearch?.();
  if (store.indexForSearch)
    report("indexing a run, which a server does as it goes", (performance.now() - start) / RUNS, "ms");
  await store.close();
}

async function measure(name, store, analyse) {
  console.log(`  ${name}`);
  await fill(store);
  await analyse?.();
  const authenticate = (request) => ({ tenantId: request.headers.get("tenant") ?? undefined, admin: true });
  const server = await createServer({ store, agents: [desk], authenticate, concurrency: 0 });
  for (const [what, search, isTenant, length] of SEARCHES) {
    const times = [];
    for (let round = 0; round < ROUNDS; round++) {
      const start = performance.now();
      const response = await server.request(`/v1/runs?${new URLSearchParams({ search })}`, {
        headers: isTenant ? { tenant: "t7" } : {},
      });
      assert.equal((await response.json()).length, length);
      times.push(performance.now() - start);
    }
    report(what, median(times), "ms", 50);
  }
  await server.close();
}

const [part] = process.argv.slice(2);
if (part !== "postgres") await measure("SQLite", newStorePath());
if (part !== "sqlite") {
  const postgres = await startPostgres();
  // A store that grew over a month would have been analysed by then.
  await measure("PostgreSQL", postgres.url, () => sql(postgres.url, "VACUUM ANALYZE")).finally(() => postgres.remove());
}
