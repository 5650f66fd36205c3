import { expect, test, vi } from "vitest";
import { call, calls, gate, open, spy } from "../../../../test/support/helpers.ts";
import { MemoryStore } from "../../../adapters/stores/memory.ts";
import { agent } from "../../../index.ts";
import { scriptedModel } from "../../testing/index.ts";
import { pastRuns } from "./past.ts";

test("past runs leave out reports, runs whose reports made calls, and what an operator has handled", async () => {
  const store = new MemoryStore();
  const runtime = await open({ store });
  async function reported(input, ...report) {
    const held = gate();
    const tools = { render: spy(() => held, { background: true }), mail: spy() };
    const model = scriptedModel([calls(call("render")), "Soon.", ...report]);
    const { id } = await runtime.run(agent({ name: "desk", model, tools }), input, { threadId: input });
    held.release("a picture");
    await vi.waitFor(async () => expect((await runtime.get(id)).text).toBe("Done."), 10_000);
  }
  await reported("plain", "Done.");
  await reported("continued", calls(call("mail")), "Done.");
  await runtime.takeOver("plain");
  await runtime.run("desk", "Anyone?", { threadId: "plain" });
  await runtime.post("plain", "I am here.");
  expect(await pastRuns({ store })).toMatchObject([{ input: "plain", calls: [{ toolName: "render" }] }]);
});
