import { expect, test } from "vitest";
import { call, caller, collect, forever, open, spy } from "../../../test/support/helpers.ts";
import { world } from "../../../test/support/world.ts";
import { replay } from "../../features/replay/replay.ts";
import { agent, workflow } from "../../index.ts";
import { readRuns } from "../thread/view.ts";

const MINUTE = 60_000;

/** A workflow whose one step fails so many times. It lists the idempotency key of each attempt. */
function flaky(failures, options = {}) {
  const keys = [];
  const work = ({ idempotencyKey }) =>
    keys.push(idempotencyKey) > failures ? "loaded" : Promise.reject(new Error(`down ${keys.length}`));
  const run = (_, ctx) => ctx.step("load", work, { effect: "read", retries: 3, backoff: 1, ...options });
  return Object.assign(workflow({ name: "flaky", run }), { keys });
}

test("a step is tried again under one idempotency key, and replays with no attempt", async () => {
  const subject = flaky(2, { effect: "idempotent", once: "order-1" });
  const { store, boot } = world();
  const live = (await boot()).stream(subject, "go");
  const warnings = (await collect(live)).filter(({ type }) => type === "warning");
  const run = await live.result;
  expect([run.output, warnings.map(({ message }) => message.slice(-6))]).toEqual(["loaded", ["down 1", "down 2"]]);
  const recording = { stepwell: "recording", version: 1, runs: await readRuns(store, run.id) };
  expect((await replay(recording, subject)).output).toBe("loaded");
  expect(subject.keys).toEqual(Array(3).fill(subject.keys[0]));
});

test("the last error is the step's, and a resume makes one more attempt", async () => {
  const [runtime, subject] = [await open(), flaky(4)];
  const run = await runtime.run(subject, "go");
  expect(run).toMatchObject({ status: "failed", error: { message: "down 4", path: "load" } });
  expect((await runtime.resume(run.id)).output).toBe("loaded");
});

test("a long backoff pauses the run, doubles, has jitter, and is not cut short by a resume", async () => {
  const subject = flaky(Number.POSITIVE_INFINITY, { backoff: "1m" });
  const { boot, skip } = world(undefined, () => 0);
  let [run, now] = [await (await boot()).run(subject, "go"), 0];
  const shares = [];
  for (const longest of [MINUTE, 2 * MINUTE, 4 * MINUTE]) {
    const runtime = await boot({ agents: [subject] });
    expect(await runtime.resume(run.id)).toMatchObject({ status: "paused", wakeAt: run.wakeAt });
    shares.push((run.wakeAt - now) / longest);
    skip(run.wakeAt - now);
    now = run.wakeAt;
    [run] = await runtime.recover();
  }
  expect([run.status, subject.keys.length]).toEqual(["failed", 4]);
  expect([shares.every((share) => share >= 0.5 && share <= 1), new Set(shares).size]).toEqual([true, 3]);
});

test("a crash at any append costs at most one attempt more", async () => {
  for (let point = 1, isKilled = true; isKilled; point++) {
    const [subject, { boot }] = [flaky(Number.POSITIVE_INFINITY), world()];
    let left = point;
    const doomed = await boot({}, { onAppend: (_when, _commit, kill) => --left === 0 && kill() });
    await doomed.run(subject, "go", { key: "k" }).catch(() => {});
    isKilled = doomed.isDead();
    expect((await (await boot()).run(subject, "go", { key: "k" })).status).toBe("failed");
    expect([4, 5]).toContain(subject.keys.length);
  }
});

test("a timeout is retried, and a step that has lost a race does not keep the run from pausing", async () => {
  let attempts = 0;
  const run = async (_, ctx) => {
    await ctx.step("slow", () => (++attempts > 1 ? 1 : forever()), {
      effect: "read",
      timeout: 50,
      retries: 9,
      backoff: 1,
    });
    const failing = () => ctx.step("down", () => Promise.reject(new Error("down")), { effect: "read", retries: 9 });
    await ctx.scope("race", () => Promise.race([failing(), ctx.sleep("enough", 20)]));
    await ctx.sleep("later", "1h");
  };
  expect(await (await open()).run(workflow({ run }), "go")).toMatchObject({
    status: "paused",
    wakeAt: expect.any(Number),
  });
  expect(attempts).toBe(2);
});

test("a tool's retries are one call to the model, the limits and the approver", async () => {
  const load = spy(() => (load.inputs.length > 2 ? "loaded" : Promise.reject(new Error("down"))), {
    effect: "read",
    needsApproval: true,
    retries: 2,
    backoff: "1m",
  });
  const subject = caller([call("load")], { tools: { load }, limits: { toolCalls: 1 } });
  const { boot, skip } = world();
  const runtime = await boot();
  const { id, requests } = await runtime.run(subject, "go");
  await runtime.decide(requests[0].id, { approve: true });
  for (let attempt = 0; attempt < 3; attempt++) {
    await runtime.recover();
    skip(2 * MINUTE);
  }
  expect([(await runtime.get(id)).text, subject.requests.length]).toEqual(["loaded", 2]);
});

test("retries are refused for a write, and unless they are a small whole number", async () => {
  for (const [options, message] of [
    [{ effect: undefined }, /is a write.*"read" or "idempotent"/],
    [{ retries: 1.5 }, /whole number/],
    [{ retries: 101 }, /whole number/],
    [{ backoff: "soon" }, /A backoff must be/],
  ]) {
    const subject = flaky(0, options);
    expect([(await subject.run("go")).error.message, subject.keys]).toEqual([expect.stringMatching(message), []]);
  }
  expect(() => agent({ tools: { pay: spy(undefined, { retries: 1 }) } })).toThrow(
    /Tool "pay" cannot have retries, because it is a write/,
  );
});
