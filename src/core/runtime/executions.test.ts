import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { forever, open, tempDir } from "../../../test/support/helpers.ts";
import { openStore } from "../../adapters/stores/open.ts";
import { workflow } from "../../index.ts";

test("one query polls all runs, and only a run whose journal has grown reads it", async () => {
  const path = join(tempDir(), "runs.db");
  const store = await openStore(path);
  onTestFinished(() => store.close());
  const [runtime, other] = [await open({ store }), await open({ store: path })];
  const work = vi.fn(forever);
  const endless = workflow({ name: "endless", run: (_, ctx) => ctx.step("wait", work, { effect: "read" }) });
  const runs = await Promise.all([1, 2, 3].map(() => runtime.start(endless, "go")));
  await vi.waitFor(() => expect(work).toHaveBeenCalledTimes(3));

  const [lengths, read] = [vi.spyOn(store, "lengths"), vi.spyOn(store, "read")];
  await vi.waitFor(() => expect(lengths).toHaveBeenCalled(), 5000);
  expect(lengths.mock.calls[0][0].toSorted()).toEqual(runs.map(({ id }) => id).toSorted());
  expect(await other.cancel(runs[1].id)).toMatchObject({ status: "cancelled" });
  expect(read.mock.calls.map(([runId]) => runId)).toEqual([runs[1].id]);
  await Promise.all([runtime.cancel(runs[0].id), runtime.cancel(runs[2].id)]);
});
