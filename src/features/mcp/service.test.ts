import { expect, onTestFinished, test } from "vitest";
import { desk } from "../../../test/support/desk.ts";
import { call, calls, forever, gate, httpError, spy } from "../../../test/support/helpers.ts";
import { ownStore } from "../../../test/support/stores.ts";
import { openStore } from "../../extend.ts";
import { agent, model, ToolError, workflow } from "../../index.ts";
import { scriptedModel } from "../testing/index.ts";
import { HostCalls } from "./host-calls.ts";
import { mcpServer } from "./server.ts";
import { asWorkflows } from "./tool-workflows.ts";

async function host(options) {
  const store = await openStore(ownStore());
  const server = await mcpServer({ ...options, store });
  onTestFinished(() => server.close().then(() => store.close()));
  async function use(name, input = { id: "A" }) {
    const response = await server.fetch(
      new Request("http://127.0.0.1/mcp", {
        method: "POST",
        headers: { "content-type": "application/json", accept: "application/json, text/event-stream" },
        body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: input } }),
      }),
    );
    return JSON.parse(/\{.*\}/s.exec(await response.text())[0]).result.content[0].text;
  }
  const { runtime } = server;
  const decide = async (kind, decision) =>
    runtime.decide((await runtime.inbox()).find((request) => request.kind === kind).id, decision);
  return { use, decide, runtime, store };
}

test("two calls that succeed are two effects, and one that did nothing can be sent again", async () => {
  const pay = spy(() => (pay.inputs.length === 1 ? Promise.reject(new ToolError("Closed.")) : "ok"));
  const { use } = await host({ tools: { pay } });
  expect([await use("pay"), await use("pay"), await use("pay"), pay.inputs.length]).toEqual(["Closed.", "ok", "ok", 3]);
});

test("a call that waits for a person is joined, whatever the order of its arguments", async () => {
  const pay = spy(undefined, { needsApproval: true });
  const { use, decide } = await host({ tools: { pay } });
  const first = await use("pay", { a: 1, b: 2 });
  expect(await use("pay", { b: 2, a: 1 })).toBe(first);
  await decide("approval", { approve: true });
  expect([await use("pay", { a: 1, b: 2 }), pay.inputs.length]).toEqual(["ok", 1]);
});

test("a write that may have happened is not made again until a person approves", async () => {
  const pay = spy(() => (pay.inputs.length === 1 ? Promise.reject(new Error("Reset.")) : "ok"));
  const { use, decide } = await host({ tools: { pay } });
  expect(await use("pay")).toContain("may have taken effect");
  expect(await use("pay")).toMatch(/^Not done yet/);
  await decide("approval", { approve: false });
  expect(await use("pay")).toContain("denied");
  expect([await use("pay"), pay.inputs.length]).toEqual([expect.stringMatching(/^Not done yet/), 1]);
  await decide("approval", { approve: true });
  expect([await use("pay"), pay.inputs.length]).toEqual(["ok", 2]);
});

test("while a write is in doubt, its tool is not called in other words", async () => {
  const pay = spy(() => (pay.inputs.length === 1 ? forever() : "ok"), { timeout: 10 });
  const { use, decide } = await host({ tools: { pay, other: spy() } });
  await use("pay");
  expect([await use("pay", { id: "A", memo: "again" }), await use("other"), pay.inputs.length]).toEqual([
    expect.stringMatching(/^It did not run/),
    "ok",
    1,
  ]);
  await decide("in_doubt", { happened: false });
  expect(await use("pay")).toBe("ok");
});

test("an agent that failed after its write goes on from there", async () => {
  const pay = spy();
  const provider = scriptedModel([calls(call("pay")), httpError(503), "Paid."]);
  const desk = agent({ name: "desk", tools: { pay }, model: model(provider, { retries: 0 }) });
  const { use, runtime } = await host({ agents: [desk] });
  await use("desk", { task: "Pay." });
  expect([await use("desk", { task: "Pay." }), pay.inputs.length, (await runtime.runs()).length]).toEqual([
    "Paid.",
    1,
    1,
  ]);
});

test("an agent that answered with a write in doubt asks before it writes again", async () => {
  const pay = spy(forever, { timeout: 10 });
  const script = [calls(call("pay")), "It may have worked.", calls(call("pay", { memo: "again" }))];
  const { use } = await host({ agents: [agent({ name: "desk", tools: { pay }, model: scriptedModel(script) })] });
  await use("desk", { task: "Pay." });
  expect([await use("desk", { task: "Pay." }), pay.inputs.length]).toEqual([expect.stringMatching(/^Not done yet/), 1]);
});

/** A write that has begun once `begun` is released, and ends once `ends` is. */
function slowWrite() {
  const [begun, ends] = [gate(), gate()];
  const pay = spy(() => {
    begun.release();
    return ends;
  });
  return { pay, begun, ends };
}

test("a running call is joined, and goes on when only its first caller gives up", async () => {
  const { pay, begun, ends } = slowWrite();
  const [[offered], hostCalls, first] = [
    asWorkflows({ pay }),
    new HostCalls(await host({}), {}),
    new AbortController(),
  ];
  await hostCalls.begin(offered, {}, first.signal);
  await begun;
  const { run } = await hostCalls.begin(offered, {}, new AbortController().signal);
  first.abort();
  ends.release("ok");
  expect([(await run.result).output, pay.inputs.length]).toEqual(["ok", 1]);
});

test.each([
  ["a tool", (pay) => asWorkflows({ pay })[0], "paused"],
  ["a workflow", (pay) => workflow({ run: (_, ctx) => ctx.step("pay", () => pay.execute({})) }), "would_repeat"],
])("%s that was cancelled in a write does not write again unasked", async (_, make, outcome) => {
  const { pay, begun, ends } = slowWrite();
  const [offered, hostCalls, first] = [make(pay), new HostCalls(await host({}), {}), new AbortController()];
  await hostCalls.begin(offered, {}, first.signal);
  await begun;
  first.abort();
  ends.release("ok");
  const second = await hostCalls.begin(offered, {}, new AbortController().signal).then(
    async ({ run }) => (await run.result).status,
    ({ code }) => code,
  );
  expect([second, pay.inputs.length]).toEqual([outcome, 1]);
});

test("a person has to vouch for a grounded argument that a host gives a tool", async () => {
  const pay = spy(undefined, { inputSchema: { type: "object", properties: { id: {} } }, grounded: ["id"] });
  const { use, decide } = await host({ tools: { pay } });
  expect([await use("pay"), pay.inputs]).toEqual([expect.stringContaining("may have invented id"), []]);
  await decide("approval", { approve: true });
  expect([await use("pay"), await use("pay", {}), pay.inputs]).toEqual(["ok", "ok", [{ id: "A" }, {}]]);
});

test("a call whose run is in the background is joined, also after one of its reports", async () => {
  const pay = spy(undefined, { needsApproval: true, background: true });
  const { use, decide, runtime } = await host({ agents: [desk({ pay })] });
  const input = { task: 'do pay {"n":1}; do pay {"n":2}' };
  expect(await use("desk", input)).toMatch(/^Not done yet/);
  await decide("approval", { approve: true });
  for (const _ of [1, 2]) expect(await use("desk", input)).toMatch(/^Not done yet/);
  expect([pay.inputs.length, (await runtime.inbox()).length]).toEqual([1, 1]);
});
