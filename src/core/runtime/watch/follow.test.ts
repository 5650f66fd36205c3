import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { forever, open, tempDir } from "../../../../test/support/helpers.ts";
import { openStore } from "../../../adapters/stores/open.ts";
import { workflow } from "../../../index.ts";
import { follow } from "./follow.ts";
import { Hub } from "./hub.ts";
import { Position } from "./position.ts";

/** Follows a run of another runtime on one SQLite file, and counts the reads until each of two empty batches. */
async function readsInIdleSeconds(run, isReady) {
  const path = join(tempDir(), "runs.db");
  const [store, runtime] = [await openStore(path), await open({ store: path })];
  onTestFinished(() => store.close());
  const { id } = await runtime.start(workflow({ name: "waits", run }), "go");
  await vi.waitFor(async () => expect(isReady((await store.read(id)).at(-1))).toBe(true));

  const read = vi.spyOn(store, "read");
  const following = { position: new Position(id), throughPauses: true, signal: new AbortController().signal };
  const counts = [];
  for await (const batch of follow(store, new Hub(), id, () => [], following)) {
    expect(batch).toEqual([]);
    if (counts.push(read.mock.calls.length) === 2) break;
    read.mockClear();
  }
  await runtime.cancel(id);
  return counts;
}

test("a run that another process executes is read four times in each idle second", async () => {
  const run = (_, ctx) => ctx.step("wait", forever, { effect: "read" });
  expect(await readsInIdleSeconds(run, ({ path }) => path?.includes("wait"))).toEqual([4, 4]);
});

test("a paused run is read once in each idle second", async () => {
  const run = (_, ctx) => ctx.ask("name", { question: "Your name?" });
  expect(await readsInIdleSeconds(run, ({ type }) => type === "run-paused")).toEqual([1, 1]);
});
