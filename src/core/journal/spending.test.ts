import { expect, test } from "vitest";
import { spendingChanges } from "./spending.ts";
import { addByModel } from "./usage.ts";

test("a request of unknown cost takes nothing from what a run is known to have cost", () => {
  const runs = [undefined];
  for (const usd of [6, undefined, 0.5]) {
    const models = addByModel(runs.at(-1)?.models, "m", { inputTokens: 10, outputTokens: 1, usd });
    runs.push({ agent: "desk", createdAt: 0, models });
  }
  expect(runs.slice(1).flatMap((run, index) => spendingChanges(runs[index], run))).toMatchObject([
    { day: "1970-01-01", runs: 1, inputTokens: 10, usd: 6, unpriced: 0 },
    { runs: 0, inputTokens: 10, usd: 0, unpriced: 1 },
    { runs: 0, inputTokens: 10, usd: 0.5, unpriced: 0 },
  ]);
});
