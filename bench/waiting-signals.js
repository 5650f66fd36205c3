// Fills a store for the cases that measure an idle worker.
import assert from "node:assert/strict";
import { createRuntime, workflow } from "stepwell";
import { openStore } from "stepwell/extend";

const BATCH = 1000;

/** The workflow of those runs, for the worker's `agents`. The run with the input `n` waits for the signal `bank:n`. */
export const waiter = workflow({
  name: "waiter",
  run: (n, ctx) => ctx.waitForSignal("confirm", { name: `bank:${n}`, timeout: "30d" }),
});

/** Adds `count` runs that wait for a signal each. It copies one real journal, which is far quicker than executing them all. */
export async function fillWithWaits(location, count) {
  const scratch = await openStore(":memory:");
  const { id, threadId, signals } = await (await createRuntime({ store: scratch })).run(waiter, "NUMBER");
  assert.equal(signals.length, 1);
  const journal = JSON.stringify(await scratch.read(id));
  const store = await openStore(location);
  // While a connection holds two leases, the fenced appends that it is given together share a transaction.
  const lease = { token: "fill", worker: { machine: "bench", pid: process.pid }, expiresAt: 0 };
  for (const held of ["fill-1", "fill-2"]) await store.swapLease(held, undefined, lease);
  const fence = { threadId: "fill-1", token: lease.token };
  async function add(n) {
    const runId = `${id}-${n}`;
    const events = JSON.parse(journal.replaceAll(id, runId).replaceAll("NUMBER", String(n)));
    events[0].threadId = `${threadId}-${n}`;
    assert.equal(await store.append({ runId, after: 0, events, fence }), "ok");
  }
  for (let first = 0; first < count; first += BATCH)
    await Promise.all(Array.from({ length: Math.min(BATCH, count - first) }, (_, index) => add(first + index)));
  for (const held of ["fill-1", "fill-2"]) await store.swapLease(held, lease.token, undefined);
  await store.close();
}
