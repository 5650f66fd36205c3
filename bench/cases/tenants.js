// What a tenant's inbox, run list and spending cost as the store grows from 10,000 runs to 100,000, with 1,000 tenants.
// Usage: npm run bench -- tenants [sqlite|postgres]
import assert from "node:assert/strict";
import { agent, createRuntime, tool } from "stepwell";
import { openStore } from "stepwell/extend";
import { createServer } from "stepwell/server";
import { sql, startPostgres } from "../../test/support/servers.js";
import { median, modelFor, newStorePath, report } from "../support.js";

const [TENANTS, SIZES, ROUNDS, DAY] = [1000, [10_000, 100_000], 301, 86_400_000];
/** Each answer has as many rows at both sizes: a full page, or one for each of ten days. */
const PATHS = { inbox: "requests?limit=5", "run list": "runs?limit=10", spending: "spending?days=30" };

const work = tool({ inputSchema: { type: "object" }, needsApproval: true, execute: () => "Done." });
const agents = [0, 1].map((calls) => agent({ name: "desk", model: modelFor(calls), tools: { work } }));

/** The journals of a run that is done and of one that waits for an approval, to be copied. */
async function journals() {
  const store = await openStore(":memory:");
  const runtime = await createRuntime({ store });
  const runs = [];
  for (const each of agents) runs.push(await runtime.run(each, "Refund my order.", { userId: "ann" }));
  return Promise.all(
    runs.map(async ({ id, requests }) => ({
      ids: [id, ...requests.map(({ id }) => id)],
      text: JSON.stringify(await store.read(id)),
    })),
  );
}

/** The tenants take turns, over the last ten days. Half of each one's runs wait for an approval. */
async function fill(location, count) {
  const [store, originals] = [await openStore(location), await journals()];
  // While a connection holds two leases, the fenced appends that it is given together share a transaction.
  const lease = { token: "fill", worker: { machine: "bench", pid: process.pid }, expiresAt: 0 };
  for (const held of ["fill-1", "fill-2"]) await store.swapLease(held, undefined, lease);
  async function add(n) {
    const { ids, text } = originals[Math.floor(n / TENANTS) % 2];
    const events = JSON.parse(ids.reduce((text, id) => text.replaceAll(id, `${id}-${n}`), text));
    for (const event of events) event.at -= DAY * (9 - Math.floor((10 * n) / count));
    Object.assign(events[0], { threadId: `thread-${n}`, tenantId: `tenant-${n % TENANTS}` });
    const commit = { runId: `${ids[0]}-${n}`, after: 0, events, fence: { threadId: "fill-1", token: lease.token } };
    assert.equal(await store.append(commit), "ok");
  }
  for (let first = 0; first < count; first += TENANTS)
    await Promise.all(Array.from({ length: TENANTS }, (_, index) => add(first + index)));
  await store.close();
}

async function compare(name, locations, analyse) {
  const authenticate = (request) => ({ tenantId: request.headers.get("tenant"), admin: true, approves: "all" });
  const servers = [];
  for (const [index, store] of locations.entries()) {
    await fill(store, SIZES[index]);
    await analyse?.();
    servers.push(await createServer({ store, agents: agents.slice(1), authenticate, concurrency: 0 }));
  }
  console.log(`  ${name}`);
  for (const [what, path] of Object.entries(PATHS)) {
    const times = [[], []];
    // The first rounds compile the code. Each round asks for another tenant.
    for (let round = -100; round < ROUNDS; round++)
      for (const [index, server] of servers.entries()) {
        const start = performance.now();
        const response = await server.request(`/v1/${path}`, { headers: { tenant: `tenant-${round + 100}` } });
        const rows = await response.json();
        if (round >= 0) times[index].push(performance.now() - start);
        if (what === "spending")
          assert.equal(
            rows.reduce((sum, { runs }) => sum + runs, 0),
            SIZES[index] / TENANTS,
          );
        else assert.equal(rows.length, Number(path.split("=")[1]));
      }
    const [few, many] = times.map(median);
    report(`${what} with 100,000 runs`, many, "ms");
    report(`${what}, 100,000 runs against 10,000`, many / few, "×", 1.5);
  }
  for (const server of servers) await server.close();
}

const [part] = process.argv.slice(2);
if (part !== "postgres") await compare("SQLite", SIZES.map(newStorePath));
if (part !== "sqlite") {
  const postgres = await startPostgres();
  const locations = SIZES.map((size) => `${postgres.url}?schema=runs_${size}`);
  // A store that grew over a month would have been analysed by then.
  await compare("PostgreSQL", locations, () => sql(postgres.url, "VACUUM ANALYZE")).finally(() => postgres.remove());
}
