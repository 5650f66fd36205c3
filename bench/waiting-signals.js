// Fills a store for the cases that measure an idle worker.
import assert from "node:assert/strict";
import { createRuntime, workflow } from "stepwell";
import { openStore } from "stepwell/extend";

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
  for (let n = 0; n < count; n++) {
    const runId = `${id}-${n}`;
    const events = JSON.parse(journal.replaceAll(id, runId).replaceAll("NUMBER", String(n)));
    events[0].threadId = `${threadId}-${n}`;
    assert.equal(await store.append({ runId, after: 0, events }), "ok");
  }
  await store.close();
}
