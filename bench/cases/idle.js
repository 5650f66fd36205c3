// What things that wait cost a worker that has nothing to do: its heap, and the time of one sweep.
// Usage: npm run bench -- idle [sqlite|postgres] [count]
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import { createRuntime, workflow } from "stepwell";
import { startPostgres } from "../../test/support/servers.js";
import { median, newStorePath, report } from "../support.js";
import { fillWithWaits, waiter } from "../waiting-signals.js";

// The process that fills a store is given that store in place of the part.
const [part, given] = process.argv.slice(2);
const SWEEPS = 301;

const job = workflow({ name: "job", run: () => assert.fail("Nothing is due.") });
const agents = [job, waiter];

async function fill(store, count) {
  const runtime = await createRuntime({ store, agents });
  let next = 0;
  async function addSchedules() {
    for (let n = next++; n < count; n = next++) {
      const when = { cron: `0 ${n % 60} 8 1 1 * 2099`, timeZone: "Europe/Oslo" };
      await runtime.schedule(job, `Report ${n}.`, { id: `s${n}`, userId: `u${n}`, ...when });
    }
  }
  await Promise.all(Array.from({ length: 4 }, addSchedules));
  await runtime.close();
  await fillWithWaits(store, count);
}

async function measure(worker) {
  const times = [];
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const start = performance.now();
    assert.deepEqual(await worker.recover(), []);
    times.push(performance.now() - start);
  }
  await delay(200);
  gc();
  return { sweep: median(times), heap: process.memoryUsage().heapUsed };
}

async function compare(name, store, count) {
  const worker = await createRuntime({ store, agents });
  void worker.work({ interval: 50 });
  // The code that sweeps is compiled before the first figure.
  for (let round = 0; round < 5; round++) await measure(worker);
  const before = await measure(worker);
  // Another process adds them, so that the heap holds only what the worker keeps.
  assert.deepEqual(await once(fork(new URL(import.meta.url), [store, count]), "exit"), [0, null]);
  const after = await measure(worker);
  await worker.close();
  console.log(`  ${name}, with ${count.toLocaleString("en-US")} schedules, and as many runs that wait for a signal`);
  report("heap added to a worker", (after.heap - before.heap) / 1024, "KB");
  report("heap with them against before", after.heap / before.heap, "×", 1.05);
  report("an idle sweep with them", after.sweep, "ms");
  report("time added to an idle sweep", after.sweep - before.sweep, "ms", 5);
}

async function compareAll() {
  if (part !== "postgres") await compare("SQLite", newStorePath(), Number(given ?? 100_000));
  if (part === "sqlite") return;
  const postgres = await startPostgres();
  // Each of them takes several flushed commits to add.
  await compare("PostgreSQL", postgres.url, Number(given ?? 10_000)).finally(() => postgres.remove());
}

await (process.send ? fill(part, Number(given)) : compareAll());
