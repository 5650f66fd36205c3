import { expect, test } from "vitest";
import { FairQueue } from "./fair-queue.ts";

const runOf = (id, updatedAt = 0) => ({ id, tenantId: id[0], updatedAt });

async function drain(queue, runs, repeats, executing = []) {
  await queue.load(runs, repeats);
  const taken = [];
  while (!queue.isEmpty) taken.push(queue.take(executing, () => true).id);
  return taken;
}

test("tenants take turns, and the one with the fewest runs executing goes first", async () => {
  const runs = ["a1", "a2", "a3", "b1", "b2", "c1"].map((id) => runOf(id));
  expect(await drain(new FairQueue(), runs, true)).toEqual(["a1", "b1", "c1", "a2", "b2", "a3"]);
  expect(await drain(new FairQueue(), runs, true, ["a"])).toEqual(["b1", "c1", "b2", "a1", "a2", "a3"]);
});

test("a run that was held at its turn gets another during a backlog, and does not keep a sweep from ending", async () => {
  const queue = new FairQueue();
  await drain(queue, [runOf("a1"), runOf("b1")], true);
  expect((await drain(queue, [runOf("a1"), runOf("a2"), runOf("b1")], true)).sort()).toEqual(["a2", "b1"]);
  expect(await drain(queue, [runOf("a1"), runOf("b1")], true)).toEqual([]);
});

test("without repeats, a long backlog is handed out once, though its runs become due again", async () => {
  const [queue, taken] = [new FairQueue(), []];
  const due = (time) => Array.from({ length: 1200 }, (_, n) => runOf(`a${n}`, time));
  do taken.push(...(await drain(queue, due(taken.length), false)));
  while (queue.hasMore);
  expect(taken).toEqual(due(0).map(({ id }) => id));
});
