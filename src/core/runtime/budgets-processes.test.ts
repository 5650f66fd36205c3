// Budgets and throttles between processes: simulated ones under a seed, and real ones against a provider on loopback.
import { fileURLToPath } from "node:url";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { completions } from "../../../test/support/completions.ts";
import { call, forever, gate, httpError, open, spy, tempDir } from "../../../test/support/helpers.ts";
import { launch } from "../../../test/support/project.ts";
import { emptyStore, isOnPostgres, sharedStore } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, model } from "../../index.ts";

const price = { input: 3, output: 15 };
const DAY = 86_400_000;
const NOON = Date.UTC(2030, 0, 10, 12);

const scenarios = fc.record({
  processes: fc.integer({ min: 2, max: 3 }),
  cents: fc.record({
    tenant: fc.integer({ min: 5, max: 40 }),
    user: fc.integer({ min: 3, max: 30 }),
    all: fc.integer({ min: 10, max: 60 }),
  }),
  maxOutputTokens: fc.option(fc.integer({ min: 200, max: 2000 }), { nil: undefined }),
  owners: fc.array(fc.record({ tenantId: fc.constantFrom("acme", "globex"), userId: fc.constantFrom("ann", "bob") }), {
    minLength: 3,
    maxLength: 6,
  }),
  requests: fc.infiniteStream(
    fc.record({
      fate: fc.constantFrom(...Array(9).fill("fine"), "no usage", "crash", "cut"),
      wanted: fc.integer({ min: 500, max: 4000 }),
    }),
  ),
  // Whether a process dies at its next call of the store's budgets, before or after the call.
  deaths: fc.infiniteStream(fc.constantFrom(...Array(30).fill(false), true)),
});

/** Runs agents that never stop by themselves for two days. Gives the share of each budget that the provider has billed. */
async function billedShares({ processes, cents, maxOutputTokens, owners, requests, deaths }) {
  const { boot, skip, now, store } = world(emptyStore(), () => NOON);
  const budgets = ({ tenantId, userId }) => [
    { key: tenantId, usd: cents.tenant / 100, per: "day" },
    { key: userId, usd: cents.user / 100, per: "day" },
    { key: "all", usd: cents.all / 100, per: "month" },
  ];
  const shares = new Map();
  const bill = ({ tenantId, userId }, usd) => {
    const day = Math.floor(now() / DAY);
    const keys = { tenant: `${day} ${tenantId}`, user: `${day} ${tenantId} ${userId}`, all: "all" };
    for (const [name, key] of Object.entries(keys)) shares.set(key, (shares.get(key) ?? 0) + (100 * usd) / cents[name]);
  };
  const subject = agent({
    name: "spender",
    tools: { look: spy(undefined, { effect: "read" }) },
    limits: { turns: Infinity },
  });
  let crashes = 0;

  async function start() {
    const die = () => {
      if (!runtime.isDead()) crashes++;
      runtime.kill();
    };
    const providerFor = (owner) => ({
      ...scriptedModel([]),
      async doGenerate(options) {
        const { fate, wanted } = requests.next().value;
        const usage = { inputTokens: 100, outputTokens: Math.min(wanted, options.maxOutputTokens) };
        bill(owner, (usage.inputTokens * price.input + usage.outputTokens * price.output) / 1e6);
        await new Promise(setImmediate);
        if (fate === "crash") die();
        if (fate === "cut") throw httpError(200, "terminated", { responseHeaders: { "retry-after": "0" } });
        const reply = { toolCalls: [call("look", { n: `${wanted}` })], usage: fate === "no usage" ? null : usage };
        return scriptedModel([reply]).doGenerate(options);
      },
    });
    const runtime = await boot(
      {
        agents: [subject],
        budgets,
        model: (owner) => model(providerFor(owner), { price, maxOutputTokens, retries: 50 }),
        onError() {},
      },
      { onCall: (_, name) => /^(reserve|settle)$/.test(name) && deaths.next().value && die() },
    );
    return runtime;
  }

  const inEach = async (work) => {
    const all = await Promise.all(Array.from({ length: processes }, start));
    await Promise.allSettled(work(all));
    return all.some((each) => each.isDead());
  };
  const recover = async () => {
    while (await inEach((all) => all.map((each) => each.recover())));
  };
  await inEach((all) => owners.map((owner, n) => all[n % processes].run(subject, "Go.", owner)));
  await recover();
  skip(DAY);
  await recover();
  const statuses = (await store.runs({})).map(({ status }) => status);
  return { shares: [...shares.values()], crashes, statuses };
}

test("processes that crash never pass a budget, on either of two days", { timeout: 600_000 }, async () => {
  const seen = { fullest: 0, crashes: 0 };
  await fc.assert(
    fc.asyncProperty(scenarios, async (scenario) => {
      const { shares, crashes, statuses } = await billedShares(scenario);
      expect(Math.max(...shares)).toBeLessThanOrEqual(1 + 1e-9);
      expect(new Set(statuses)).toEqual(new Set(["paused"]));
      seen.fullest = Math.max(seen.fullest, ...shares);
      seen.crashes += crashes;
    }),
    {
      seed: Number(process.env.SEED ?? 1),
      numRuns: Number(process.env.PLANS ?? (isOnPostgres ? 3 : 12)),
      endOnFailure: true,
    },
  );
  expect(seen.fullest).toBeGreaterThan(0.7);
  expect(seen.crashes).toBeGreaterThan(0);
});

const SPENDER = fileURLToPath(new URL("../../../test/support/spender.js", import.meta.url));

function spender(options) {
  const running = launch(process.execPath, [SPENDER, JSON.stringify(options)]);
  onTestFinished(() => void running.child.kill("SIGKILL"));
  return running;
}

async function statusesOf(running) {
  const { stdout, stderr } = await running;
  expect(stdout, stderr).not.toBe("");
  return JSON.parse(stdout);
}

test("the requests of a process that is killed stay counted, and the others spend only the rest", async () => {
  const [store, usd, inFlight] = [sharedStore(tempDir()), 1, gate()];
  // Every reply takes its whole output limit, which costs 10 cents.
  const settings = { price: { input: 0, output: 100 }, maxOutputTokens: 1000 };
  const { baseUrl, requests } = await completions(() => {
    if (requests.length === 4) inFlight.release();
    return requests.length <= 4 ? forever() : { output: 1000 };
  });
  const victim = spender({ store, baseUrl, settings, usd, runs: 4, tenantId: "acme" });
  await inFlight;
  victim.child.kill("SIGKILL");
  await victim;
  const others = ["acme", "globex"].map((tenantId) => spender({ store, baseUrl, settings, usd, runs: 8, tenantId }));
  const statuses = (await Promise.all(others.map(statusesOf))).flat();
  expect(statuses.sort()).toEqual([...Array(6).fill("done"), ...Array(10).fill("paused")]);
  expect(requests).toHaveLength(10);
  const runtime = await open({ store, budgets: () => [{ key: "all", usd, per: "month" }] });
  expect(await runtime.budgets()).toMatchObject([{ used: expect.closeTo(1), reserved: 0 }]);
});

test("50 runs in two processes finish under one throttle, without a 429", async () => {
  const [store, throttle] = [sharedStore(tempDir()), { requests: 10, tokens: 3000, per: 400 }];
  const [arrivals, refused] = [[], []];
  const { baseUrl } = await completions(() => {
    // The first replies are small, so that the limit on requests holds them back, and later that on tokens.
    const [at, tokens] = [performance.now(), arrivals.length < 25 ? 15 : 400];
    arrivals.push({ at, tokens });
    const window = arrivals.filter((each) => each.at > at - throttle.per);
    const sum = window.reduce((sum, each) => sum + each.tokens, 0);
    if (window.length <= throttle.requests && sum <= throttle.tokens) return { input: 10, output: tokens - 10 };
    refused.push({ requests: window.length, sum });
    return { status: 429, error: "Slow down." };
  });
  const settings = { throttle, retries: 0, maxOutputTokens: 390 };
  const both = ["acme", "globex"].map((tenantId) => spender({ store, baseUrl, settings, runs: 25, tenantId }));
  expect((await Promise.all(both.map(statusesOf))).flat()).toEqual(Array(50).fill("done"));
  expect([arrivals.length, refused]).toEqual([50, []]);
});
