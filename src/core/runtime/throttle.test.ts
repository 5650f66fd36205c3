import { expect, test, vi } from "vitest";
import { completions } from "../../../test/support/completions.ts";
import { call, caller, gate, httpError, spy } from "../../../test/support/helpers.ts";
import { emptyStore } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, model } from "../../index.ts";

/** The clock stands still, so a window ends only when a test says so. Its length also sets how often a process looks. */
const per = 200;
const until = (check) => vi.waitFor(check, { timeout: 20_000, interval: 5 });

function throttled(throttle, script = () => "Done.", settings = {}) {
  const provider = scriptedModel(script);
  const subject = agent({ name: "throttled", model: model(provider, { throttle: { per, ...throttle }, ...settings }) });
  return Object.assign(subject, { requests: provider.requests });
}

/** Processes on one store. `blocked(n)` resolves once a process has been told twice that `n` of its requests have to wait. */
function start() {
  const place = world(emptyStore(), () => 1_000_000);
  const { throttles } = place.store;
  const take = throttles.take.bind(throttles);
  let refusals = [];
  throttles.take = async (claim) => {
    const result = await take(claim);
    if (result.granted.length === 0) refusals.push(claim.backlogs.flatMap(({ requests }) => requests).length);
    return result;
  };
  async function blocked(count = 1) {
    refusals = [];
    await until(() => expect(refusals.filter((each) => each === count).length).toBeGreaterThan(1));
  }
  return { ...place, blocked };
}

test("the window slides, is shared by processes, and counts a retry", async () => {
  const { boot, skip, blocked } = start();
  const subject = throttled({ requests: 3 }, [
    httpError(500, "Oops", { responseHeaders: { "retry-after": "0" } }),
    ...Array(9).fill("Done."),
  ]);
  const [one, other] = [await boot(), await boot()];
  await one.run(subject, "Twice");
  skip(per / 2);
  await other.run(subject, "Third");
  const runs = [1, 2, 3].map(() => other.run(subject, "Later"));
  await blocked(3);
  skip(per / 2 + 1);
  await blocked(1);
  await until(() => expect(subject.requests).toHaveLength(5));
  skip(per / 2);
  expect((await Promise.all(runs)).map(({ status }) => status)).toEqual(["done", "done", "done"]);
});

test.each([1, 2])("a tenant's burst takes turns with other tenants, in %i processes", async (processes) => {
  const { boot, skip, blocked } = start();
  const subject = throttled({ requests: 1 });
  const one = await boot();
  const other = processes === 1 ? one : await boot();
  for (let n = 0; n < 8; n++) void one.run(subject, "burst", { tenantId: "acme" });
  await blocked(7);
  skip(1);
  for (let n = 0; n < 2; n++) void other.run(subject, "quiet", { tenantId: "globex" });
  await blocked(processes === 1 ? 9 : 2);
  for (let sent = 2; sent <= 5; sent++) {
    skip(per + 1);
    await until(() => expect(subject.requests).toHaveLength(sent));
    await until(async () => expect(await one.runs({ status: "done" })).toHaveLength(sent));
  }
  expect(subject.requests.map(({ prompt }) => prompt.at(-1).content[0].text)).toEqual([
    "burst",
    "burst",
    "quiet",
    "burst",
    "quiet",
  ]);
});

test("a request holds its worst case of the tokens until its usage is known", async () => {
  const { boot, blocked } = start();
  const [runtime, reply] = [await boot(), gate()];
  const subject = throttled({ tokens: 1000 }, () => reply, { maxOutputTokens: 600 });
  const runs = [1, 2].map(() => runtime.run(subject, "Hi"));
  await blocked();
  await until(() => expect(subject.requests).toHaveLength(1));
  reply.release("Done.");
  expect((await Promise.all(runs)).map(({ status }) => status)).toEqual(["done", "done"]);
});

test("a reply that its share of the tokens has cut is asked for again", async () => {
  const { boot, skip, blocked } = start();
  const subject = throttled({ tokens: 8000 }, [{ text: "Do", finishReason: "length" }, "Done."]);
  const run = (await boot()).run(subject, "Hi");
  await blocked();
  skip(per + 1);
  expect((await run).text).toBe("Done.");
  const [first, second] = subject.requests.map(({ maxOutputTokens }) => maxOutputTokens);
  expect([first, second > 7900 && second < 8000]).toEqual([1000, true]);
});

test("a request that can never fit fails at once, and one that only has many bytes is sent", async () => {
  const runtime = await start().boot();
  const subject = throttled({ tokens: 1000 });
  for (const run of [
    await runtime.run(subject, "word ".repeat(2000)),
    await runtime.run(throttled({ tokens: 1000 }, undefined, { maxOutputTokens: 1000 }), "Hi"),
  ])
    expect(run.error).toMatchObject({ code: "throttle_too_small", message: expect.stringContaining("allows 1000") });
  expect((await runtime.run(subject, "word ".repeat(400))).status).toBe("done");
});

test("a wait can be cancelled or suspended, and takes no slot and no budget", async () => {
  const { boot, skip, blocked } = start();
  const subject = throttled({ requests: 1 }, undefined, { price: { input: 1, output: 1 } });
  const options = { agents: [subject], budgets: () => [{ key: "all", usd: 5, per: "day" }] };
  const [one, other] = [await boot(options), await boot(options)];
  await one.run(subject, "First");
  const [before, stop] = [await one.budgets(), new AbortController()];
  const [cancelled, suspended] = [one.run(subject, "A", { signal: stop.signal }), one.run(subject, "B")];
  await blocked(2);
  expect(await other.budgets()).toEqual(before);
  stop.abort();
  expect((await cancelled).status).toBe("cancelled");
  await one.close();
  expect((await suspended).status).toBe("paused");
  skip(5000);
  expect(await other.recover()).toMatchObject([{ status: "done" }]);
  expect(subject.requests).toHaveLength(2);
});

test("the slots and the turns of a dead process run out", async () => {
  const { boot, skip, blocked } = start();
  const [victim, other] = [await boot({ onError() {} }), await boot()];
  const subject = throttled({ requests: 1 }, [() => blocked().then(() => victim.kill() ?? "Lost."), "Done."]);
  await Promise.allSettled([1, 2].map(() => victim.run(subject, "Hi")));
  const run = other.run(subject, "Hi", { tenantId: "acme" });
  await blocked();
  skip(5001 + per);
  expect((await run).text).toBe("Done.");
});

test("it is keyed by the model and the key, though each request has a new provider object", async () => {
  const { boot, skip, blocked } = start();
  const { baseUrl, requests } = await completions(() => ({}));
  const runtime = await boot({
    model: ({ data }) => model(data.id, { baseUrl, apiKey: data.key, throttle: { requests: 1, per } }),
  });
  const run = (id, key) => runtime.run(agent({}), "Hi", { data: { id, key } });
  await Promise.all([run("small", "key-one"), run("small", "key-two"), run("large", "key-one")]);
  const fourth = run("small", "key-one");
  await blocked();
  expect(requests).toHaveLength(3);
  skip(per + 1);
  expect((await fourth).status).toBe("done");
});

test("an agent.run() inside a run counts in that run's store", async () => {
  const { boot, skip, blocked } = start();
  const [runtime, inner] = [await boot(), throttled({ requests: 1 })];
  await runtime.run(inner, "First");
  const run = runtime.run(
    caller([call("ask")], { tools: { ask: spy(async () => (await inner.run("Hi")).text) } }),
    "Go",
  );
  await blocked();
  skip(per + 1);
  expect((await run).text).toBe("Done.");
});

test("runs that have no store share a throttle in their process", async () => {
  const [subject, stop] = [throttled({ requests: 1, per: "1h" }), new AbortController()];
  const runs = [1, 2].map(() => subject.run("Hi", { signal: stop.signal }));
  await Promise.race(runs);
  stop.abort();
  expect((await Promise.all(runs)).map(({ status }) => status).sort()).toEqual(["cancelled", "done"]);
});

test.each([
  { per: "1m" },
  { requests: 0, per: "1m" },
  { tokens: 1.5, per: "1m" },
  { requests: 1 },
  { requests: 1, per: 0 },
  { requests: 1, per: "2d" },
  { requests: 1, token: 5, per: "1m" },
  300,
])("the throttle %j is refused", (throttle) => {
  expect(() => model("local", { throttle })).toThrow(/throttle/);
});

test("a tenant that waits in its throttle does not keep a worker from another tenant's run", async () => {
  const { boot, blocked, now } = start();
  const [slow, quick, served] = [throttled({ requests: 1 }), caller([]), gate()];
  const runtime = await boot({ agents: [slow, quick] });
  for (const _ of Array(6)) await runtime.schedule(slow, "Hi", { tenantId: "acme", at: new Date(now()) });
  void runtime.work({ concurrency: 2, onRun: (run) => run.tenantId === "globex" && served.release() });
  await blocked(2);
  await runtime.schedule(quick, "Hi", { tenantId: "globex", at: new Date(now()) });
  await served;
  expect(await runtime.runs({ tenantId: "acme", status: "queued" })).toHaveLength(3);
});
