import { expect, test, vi } from "vitest";
import { delay, gate, httpError, open, tempDir } from "../../test/support/helpers.ts";
import { desk, serve } from "../../test/support/server.ts";
import { ownStore, sharedStore, slowToRelease } from "../../test/support/stores.ts";
import { agent } from "../index.ts";
import { scriptedModel } from "../testing/index.ts";

test("a retry that comes while the failed try still holds the thread is made, and waited for, on a full server", async () => {
  const released = gate();
  const { client } = await serve({
    store: await slowToRelease(ownStore(), released),
    agents: [agent({ model: scriptedModel([httpError(400), () => delay(100).then(() => "Mended.")]) })],
    capacity: { runs: 1 },
  });
  const { id } = await client.run("agent", "Go", { wait: true });
  // On PostgreSQL this outlasts a poll, which tells of the failure as if it were news.
  const [run] = await Promise.all([client.resume(id, { wait: true }), delay(700).then(released.release)]);
  expect(run.text).toBe("Mended.");
});

test("a decision that comes while the paused run still holds the thread sets it going, with no worker", async () => {
  const released = gate();
  const store = await slowToRelease(ownStore(), released);
  const { client } = await serve({ store, agents: [desk({ needsApproval: true })], concurrency: 0 });
  const { id, requests } = await client.run("desk", "Refund", { wait: true });
  await client.decide(requests[0].id, { approve: true }).finally(released.release);
  await expect.poll(async () => (await client.get(id)).text, { timeout: 10_000 }).toBe("It is paid 5.");
});

test("resuming a run that another process drives answers without waiting for its end", async () => {
  const [store, reply] = [sharedStore(tempDir()), gate()];
  const model = scriptedModel([() => reply]);
  const agents = [agent({ model })];
  const [{ client }, other] = [await serve({ store, agents }), await open({ store })];
  const driven = other.run(agents[0], "Go");
  await vi.waitUntil(() => model.requests.length === 1, 10_000);
  const [{ id }] = await client.runs();
  expect((await client.resume(id)).status).toBe("running");
  reply.release("Done.");
  expect([(await driven).text, model.requests.length]).toEqual(["Done.", 1]);
});
