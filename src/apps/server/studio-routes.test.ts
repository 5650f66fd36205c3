import { expect, onTestFinished, test, vi } from "vitest";
import { desk } from "../../../test/support/desk.ts";
import { gate, spy, tempDir } from "../../../test/support/helpers.ts";
import { serve } from "../../../test/support/server.ts";
import { sharedStore } from "../../../test/support/stores.ts";
import { openStore } from "../../extend.ts";

const CALLERS = {
  admin: { admin: true, approves: "all" },
  amy: { userId: "amy", approves: "others" },
  ann: { userId: "ann", approves: "own" },
};
const authenticate = (request) => CALLERS[request.headers.get("authorization").slice("Bearer ".length)];

async function deployment(tools, options = {}) {
  const store = sharedStore(tempDir());
  const served = await serve({ store, agents: [desk(tools)], authenticate, concurrency: 0, ...options });
  return { ...served, store, runtime: served.server.runtime };
}

test("an approver reads a thread by any route only while it is taken over", async () => {
  const { as, runtime } = await deployment({ look: spy(() => "secret", { effect: "read" }) });
  const { id: runId } = await runtime.run("desk", "do look", { threadId: "t", userId: "ann" });
  const read = (path, query) => as("amy").request("GET", `threads/t${path}`, { query });
  async function expectHidden() {
    for (const [path, query] of [[""], ["/conversation"], ["/exchange", { runId }]])
      await expect(read(path, query), path).rejects.toMatchObject({ status: 404 });
  }
  await expectHidden();
  await runtime.takeOver("t", { by: "amy" });
  expect(JSON.stringify(await read("/exchange", { runId }))).toContain("do look");
  const taken = (name) => as(name).request("GET", "takeovers");
  expect([await taken("amy"), await taken("admin"), await taken("ann")]).toMatchObject([
    [{ id: "t", title: "do look" }],
    [],
    [],
  ]);
  expect(JSON.stringify(await as("ann").runs())).not.toContain("amy");
  await runtime.handBack("t");
  expect(await taken("amy")).toEqual([]);
  await expectHidden();
});

test("a regeneration for which the server has no room drops nothing", async () => {
  const held = gate();
  const { as, server, runtime } = await deployment({ hold: spy(() => held) }, { capacity: { runs: 1 } });
  const chat = (more) =>
    server.request("/v1/chat", {
      method: "POST",
      headers: { authorization: "Bearer ann", "content-type": "application/json" },
      body: JSON.stringify({
        id: "t",
        messages: [{ id: "m", role: "user", parts: [{ type: "text", text: "Hi" }] }],
        ...more,
      }),
    });
  await (await chat()).text();
  const [{ id: runId }] = await runtime.runs({ threadId: "t" });
  await vi.waitFor(() => as("admin").request("POST", "runs", { body: { input: "do hold" } }));
  await expect(as("ann").request("POST", "threads/t/regenerate", { body: { runId, key: "k" } })).rejects.toMatchObject({
    status: 429,
  });
  expect((await chat({ trigger: "regenerate-message" })).status).toBe(429);
  expect(await runtime.messages("t")).toHaveLength(2);
  held.release();
});

test("whoever denies second is told so, also without a name or the right to see who was first", async () => {
  const { as, runtime } = await deployment({ refund: spy(undefined, { needsApproval: true }) });
  const [{ id }] = (await runtime.run("desk", "do refund", { userId: "ann" })).requests;
  const deny = async (name, reason) => (await as(name).decide(id, { approve: false, reason })).alreadyDecided;
  expect([await deny("admin", "A"), await deny("admin", "A")]).toEqual([undefined, undefined]);
  expect([await deny("admin", "B"), await deny("ann", "C")]).toEqual(["denied: A", "decided"]);
});

test("a run that is cancelled long after a crash has not worked meanwhile, and its write in doubt can be settled", async () => {
  const { as, runtime, store: location } = await deployment({ pay: spy() });
  const { id } = await runtime.run("desk", "do pay");
  const store = await openStore(location);
  onTestFinished(() => store.close());
  const all = await store.read(id);
  const intent = all.findIndex(({ type, effect }) => type === "started" && effect === "write");
  const events = all.slice(0, intent + 1).map((event, index) => ({ ...event, at: Date.now() - 3_600_000 + index }));
  events[0].threadId = "crashed";
  await store.append({ runId: "crashed", after: 0, events });

  const { requests } = await runtime.cancel("crashed");
  const trace = () => as("admin").request("GET", "runs/crashed/trace");
  const before = await trace();
  expect(before.duration).toBeLessThan(1000);
  expect(before.spans.at(-1)).toMatchObject({ name: "pay", status: "in-doubt", duration: 0 });

  await runtime.decide(requests[0].id, { happened: true, by: "amy" });
  const after = await trace();
  expect(after.spans.at(-1).status).toBe("done");
  expect(after.requests).toMatchObject([
    { status: "settled", summary: expect.stringContaining("Marked as done by amy") },
  ]);
});

test("a write that a fork has held back has neither succeeded nor failed", async () => {
  const { as, runtime } = await deployment({ refund: spy(undefined, { needsApproval: true }) });
  const approve = async ({ id, requests }) => {
    await runtime.decide(requests[0].id, { approve: true, by: "amy" });
    return runtime.resume(id);
  };
  const { id } = await approve(await runtime.run("desk", 'do refund {"amount":1}'));
  const same = await runtime.fork(id, { turn: 1 });
  expect((await as("admin").request("GET", `runs/${same.id}/trace`)).requests).toEqual([]);
  await approve(await runtime.fork(id, { turn: 1, input: 'do refund {"amount":2}' }));
  expect((await runtime.decisions()).map(({ outcome }) => outcome)).toEqual(["succeeded", "not-run"]);
});

test("runs are filtered by the status that is shown, and an edited thread has its new title", async () => {
  const { as, runtime } = await deployment({ refund: spy(undefined, { needsApproval: true }) });
  const denied = await runtime.run("desk", "do refund", { threadId: "t" });
  await runtime.decide(denied.requests[0].id, { approve: false });
  await runtime.resume(denied.id);
  const done = await runtime.run("desk", "Hi", { threadId: "t" });
  expect(await as("admin").runs({ displayStatus: "incomplete" })).toMatchObject([{ id: denied.id }]);
  expect(await as("admin").runs({ displayStatus: "done" })).toMatchObject([{ id: done.id }]);

  await runtime.rewind("t", { before: denied.id });
  await runtime.run("desk", "Edited", { threadId: "t" });
  expect(await as("admin").threads()).toMatchObject([{ title: "Edited" }]);
  expect((await as("admin").request("GET", `runs/${done.id}/trace`)).isDropped).toBe(true);
});
