import { expect, test, vi } from "vitest";
import { call, caller, calls, expectThreadUsable, gate, open, spy } from "../../../test/support/helpers.ts";
import { world } from "../../../test/support/world.ts";
import { MemoryStore } from "../../adapters/stores/memory.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, workflow } from "../../index.ts";
import { overdueRuns } from "./scheduled-worker.ts";

const atFirstCall = (when, { events }, kill) =>
  when === "after" && events.some(({ kind }) => kind === "call") && kill();
const reader = (look = spy(undefined, { effect: "read" })) => caller([call("look")], { tools: { look } });

test.each([
  ["this machine at once", "here", 1],
  ["another machine once its lease has run out", "far", 0],
])("recover takes over from a dead worker on %s", async (_, machine, atOnce) => {
  const { boot, skip } = world();
  await expect((await boot({}, { onAppend: atFirstCall, machine })).run(reader(), "go")).rejects.toThrow("killed");
  expect(await (await boot()).recover()).toEqual([]);
  const events = [];
  const runtime = await boot({ agents: [reader()], onEvent: (event) => events.push(event) });
  const early = await runtime.recover();
  skip(31_000);
  expect([early.length, [...early, ...(await runtime.recover())]]).toMatchObject([atOnce, [{ status: "done" }]]);
  expect(events.at(-1)).toMatchObject({ type: "finish", status: "done" });
});

test("a worker that stalls past its lease and wakes up can neither write nor start a tool", async () => {
  const [stalled, wake] = [gate(), gate()];
  const pay = spy();
  const stale = agent({ model: scriptedModel(() => stalled.release() ?? wake), tools: { pay } });
  const { boot, skip, store } = world();
  const running = (await boot()).run(stale, "go");
  await stalled;
  skip(31_000);
  const [run] = await (await boot({ agents: [agent({ model: scriptedModel(["Nothing to pay."]) })] })).recover();
  const events = await store.read(run.id);
  wake.release(calls(call("pay")));
  expect([await running, await store.read(run.id), pay.inputs]).toEqual([run, events, []]);
});

test("a run that keeps killing its workers is set aside with a reason, and a person can still resume it", async () => {
  const { boot, latest } = world();
  await expect((await boot({}, { onAppend: atFirstCall })).run(reader(), "go", { threadId: "t" })).rejects.toThrow(
    "killed",
  );
  const sweep = async () => (await boot({ agents: [reader()] }, { onAppend: atFirstCall })).recover();
  for (let crash = 2; crash <= 5; crash++) await expect(sweep()).rejects.toThrow("killed");
  expect([await sweep(), await sweep()]).toMatchObject([[{ status: "paused", error: { code: "crash_loop" } }], []]);
  expect((await (await boot({ agents: [reader()] })).resume(await latest())).status).toBe("done");
});

test("a new message does not wait for ever behind a run that was set aside", async () => {
  const { boot } = world();
  await (await boot({}, { onAppend: atFirstCall })).run(reader(), "go", { threadId: "t" }).catch(() => {});
  for (let crash = 2; crash <= 6; crash++)
    await (await boot({ agents: [reader()] }, { onAppend: atFirstCall })).recover().catch(() => {});
  await expectThreadUsable(await boot());
});

test("a worker picks up decided, queued and due runs, and outlives a store that drops out", async () => {
  const { boot, skip, store } = world();
  const gated = reader(spy(undefined, { needsApproval: ({ n }) => n === undefined }));
  const [quick, sleeper] = [
    agent({ model: scriptedModel(() => "ok") }),
    workflow({ run: (_, ctx) => ctx.sleep("nap", "1h") }),
  ];
  const front = await boot();
  const runs = [
    await front.run(gated, "go", { threadId: "t" }),
    await front.run(quick, "next", { threadId: "t" }),
    await front.run(sleeper, undefined),
  ];
  const [done, errors] = [[], []];
  const worker = await boot({ agents: [gated, quick, sleeper], onError: (error) => errors.push(error.message) });
  vi.spyOn(store, "runs").mockRejectedValueOnce(new Error("down"));
  const working = worker.work({ interval: 5, onRun: ({ id, status }) => done.push([id, status]) });
  await front.decide(runs[0].requests[0].id, { approve: true });
  await vi.waitFor(() => expect(done).toHaveLength(2), 10_000);
  skip(3_600_000);
  await vi.waitFor(() => expect(done).toEqual(runs.map(({ id }) => [id, "done"])), 10_000);
  await Promise.all([worker.close(), working]);
  expect(errors).toEqual(["down"]);
});

test("a run in a newer format is refused, and is left as it is", async () => {
  const store = new MemoryStore();
  const events = [{ type: "run-created", format: 2, threadId: "t", agent: "caller", kind: "agent", at: 1 }];
  await store.append({ runId: "r", after: 0, events });
  const runtime = await open({ store, agents: [reader()] });
  for (const attempt of [() => runtime.resume("r"), () => runtime.cancel("r"), () => runtime.recover()])
    await expect(attempt()).rejects.toMatchObject({ code: "format_unknown" });
  expect(await store.read("r")).toEqual(events);
});

test("a scheduler is reminded of a message that supersedes a run on a limit, and of none that waits for a person", async () => {
  const { store, boot } = world();
  const runtime = await boot();
  const ids = [];
  for (const [threadId, options] of [
    ["limit", { limits: { toolCalls: 0 } }],
    ["approval", { policy: { ask: ["work"] } }],
  ]) {
    await runtime.run(caller([call("work")], { tools: { work: spy() }, ...options }), "Go.", { threadId });
    const created = { type: "run-created", format: 1, threadId, agent: "caller", kind: "agent", input: "More.", at: 1 };
    await store.append({ runId: `behind-${threadId}`, after: 0, events: [created] });
  }
  for await (const { id } of overdueRuns({ store, host: Date }, true)) ids.push(id);
  expect(ids).toEqual(["behind-limit"]);
});

test("under a scheduler a tick supersedes no run on a limit, and a message behind that tick does", async () => {
  const { store, boot } = world();
  const subject = caller([call("work")], { tools: { work: spy() }, limits: { toolCalls: 0 } });
  await (await boot()).run(subject, "Go.", { threadId: "t" });
  const created = { type: "run-created", format: 1, threadId: "t", agent: "caller", kind: "agent", input: "A", at: 1 };
  const ids = [];
  for (const [runId, more] of Object.entries({ tick: { schedule: { id: "daily", at: 1 } }, message: {} })) {
    await store.append({ runId, after: 0, events: [{ ...created, ...more }] });
    for await (const { id } of overdueRuns({ store, host: Date }, true)) ids.push(id);
  }
  expect(ids).toEqual(["message"]);
});

test("a worker for one thread leaves the runs and schedules of the others alone", async () => {
  const subject = caller([call("pay")], { tools: { pay: spy(undefined, { needsApproval: true }) } });
  const runtime = await open({ agents: [subject] });
  const paused = [];
  for (const threadId of ["other", "mine"]) {
    paused.push(await runtime.run(subject, "go", { threadId }));
    await runtime.decide(paused.at(-1).requests[0].id, { approve: true });
    await runtime.schedule(subject, "again", { id: threadId, at: new Date(), threadId });
  }
  const stop = new AbortController();
  await runtime.work({ threadId: "mine", signal: stop.signal, onRun: () => stop.abort() });
  expect(await Promise.all(paused.map(async ({ id }) => (await runtime.get(id)).status))).toEqual(["paused", "done"]);
  expect(await runtime.schedules()).toMatchObject([{ id: "other" }]);
});
