import assert from "node:assert/strict";
import { test } from "node:test";
import { createRuntime } from "stepwell";
import { scriptedModel } from "stepwell/testing";
import helper from "./agent.ts";

test("looks an order up, and gives the model its status", async () => {
  const model = scriptedModel([
    { toolCalls: [{ toolName: "get_order", input: { orderId: "A-1001" } }] },
    "It has shipped.",
  ]);
  const runtime = await createRuntime({ store: ":memory:", model });

  const run = await runtime.run(helper, "Where is order A-1001?");

  assert.equal(run.status, "done");
  assert.deepEqual(model.requests[1]?.results, [{ item: "desk lamp", status: "shipped", arrives: "Friday" }]);
});
