import { createAnthropic } from "@ai-sdk/anthropic";
import { describe, expect, onTestFinished, test } from "vitest";
import { completions } from "../../../test/support/completions.ts";
import { call, caller, calls, gate, httpError, open, spy, tempDir } from "../../../test/support/helpers.ts";
import { contentsOf, emptyStore, ownStore, sharedStore } from "../../../test/support/stores.ts";
import { createServer } from "../../apps/server/server.ts";
import { guard } from "../../features/guards/index.ts";
import { openMemory } from "../../features/memory/index.ts";
import { majorityVote, router } from "../../features/patterns/index.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, model, workflow } from "../../index.ts";

const acme = { tenantId: "acme", userId: "ann", data: { plan: "gold" } };

/** Models of the platform, which must get no request, and a runtime whose function gives each one's twin for the tenant. */
async function start(options = {}) {
  const [scripts, sent, platform] = [new Map(), [], scriptedModel(() => "On the platform's key.")];
  const named = (modelId, script = () => modelId) => {
    scripts.set(`scripted/${modelId}`, script);
    return { ...platform, modelId };
  };
  const choose = ({ model: given, ...payer }) => {
    const twin = scriptedModel((request) => {
      sent.push({ ...payer, model: given.name.replace("scripted/", "") });
      return scripts.get(given.name)(request);
    });
    return { ...twin, modelId: given.name.replace("scripted/", "own-") };
  };
  onTestFinished(() => expect(platform.requests).toEqual([]));
  const runtime = await open({ model: choose, ...options });
  const expectSent = (...models) => expect(sent).toEqual(models.map((model) => ({ ...acme, model })));
  return { runtime, named, sent, expectSent };
}

const calling =
  (name, input) =>
  ({ results }) =>
    results.length > 0 ? String(results[0]) : calls(call(name, input));

describe("a model function is asked for", () => {
  test("sub-agents, patterns and forks", async () => {
    const store = emptyStore();
    const { runtime, named, expectSent } = await start({ store });
    const vote = majorityVote({ agent: agent({ model: named("voter") }), samples: 2 });
    const top = agent({
      name: "top",
      model: named("top", calling("vote", { task: "Pick." })),
      tools: { vote: vote.asTool() },
    });
    const run = await runtime.run(top, "Go", acme);
    await runtime.fork(run.id, { turn: 2, model: named("forked") });
    expectSent("top", "voter", "voter", "top", "forked");
    const spent = (await store.read(run.id)).filter(({ type }) => type === "spent");
    expect(new Set(spent.map(({ model }) => model))).toEqual(new Set(["scripted/own-top", "scripted/own-voter"]));
  });

  test("a router's choices and fallbacks", async () => {
    const { runtime, named, expectSent } = await start();
    const middleware = [router({ small: named("small", () => httpError(401)), fallback: named("spare") })];
    const run = await runtime.run(agent({ model: named("own"), middleware }), "Go", acme);
    expectSent("small", "spare");
    expect(run.routing).toMatchObject({ routes: [{ model: "scripted/own-spare", reason: "fallback" }] });
  });

  test("summaries", async () => {
    const { runtime, named, sent } = await start();
    const context = { budget: 1500, summaryModel: named("summary") };
    const subject = agent({ model: named("talk", () => "word ".repeat(300)), context });
    for (let n = 0; n < 8; n++) await runtime.run(subject, `Message ${n}`, { ...acme, threadId: "t" });
    expect(sent).toContainEqual({ ...acme, model: "summary" });
  });

  test("background calls and their reports", async () => {
    const { runtime, named, expectSent } = await start();
    const finish = gate();
    const research = agent({ model: named("research", () => finish) }).asTool({ background: true });
    const script = ({ turn }) => (turn === 1 ? calls(call("research", { task: "Look." })) : `Turn ${turn}`);
    const run = await runtime.run(agent({ name: "top", model: named("top", script), tools: { research } }), "Go", acme);
    finish.release("Found.");
    expect((await runtime.resume(run.id)).text).toBe("Turn 3");
    expectSent("top", expect.any(String), expect.any(String), "top");
  });

  test("an agent.run() in a guard, a hook, a tool and a workflow, which has the run's tenant too", async () => {
    const { runtime, named, expectSent } = await start();
    const tenants = [];
    const nested = (name) => async () => {
      const instructions = ({ tenantId }) => String(tenants.push(tenantId));
      await agent({ model: named(name), instructions }).stream("Judge.").result;
    };
    const middleware = [
      guard({ input: nested("input") }),
      { name: "hooks", beforeRun: nested("before"), afterRun: nested("after") },
    ];
    const inner = agent({ model: named("inner", calling("deeper")), tools: { deeper: spy(nested("deeper")) } });
    const tools = { ask: spy(async () => (await inner.run("Hi")).text) };
    await runtime.run(agent({ model: named("top", calling("ask")), tools, middleware }), "Go", acme);
    await runtime.run(workflow({ run: (_, ctx) => ctx.step("ask", nested("step")) }), null, acme);
    expectSent("input", "before", "top", "inner", "deeper", "inner", "top", "after", "step");
    expect(tenants).toEqual(Array(5).fill("acme"));
  });

  test("the consolidation of memory in a hook", async () => {
    const { runtime, named, expectSent } = await start();
    const memory = await openMemory({ store: ":memory:" });
    onTestFinished(() => memory.close());
    const distiller = named("distiller", () => JSON.stringify({ facts: [], relations: [] }));
    const afterRun = (_, { userId }) => memory.consolidate({ userId, model: distiller });
    const middleware = [memory.middleware(), { name: "consolidate", afterRun }];
    await runtime.run(agent({ model: named("top"), middleware }), "I live in Oslo.", acme);
    expectSent("top", "distiller");
  });

  test("each tenant's own run, however they interleave", async () => {
    const { runtime, named, sent } = await start();
    const [inner, both] = [agent({ model: named("inner") }), [gate(), gate()]];
    const subject = workflow({
      run: (n, ctx) =>
        ctx.step("ask", async () => {
          both[n].release();
          await Promise.all(both);
          await inner.run("Hi");
          await inner.run("Hi", { tenantId: `named-${n}` });
        }),
    });
    await Promise.all([0, 1].map((n) => runtime.run(subject, n, { tenantId: `tenant-${n}` })));
    expect(sent.map(({ tenantId }) => tenantId).sort()).toEqual(["named-0", "named-1", "tenant-0", "tenant-1"]);
  });
});

test("an agent.run() that outlives its run is refused, and one in the runtime's own hook belongs to no run", async () => {
  const [later, heard] = [gate(), gate()];
  const own = agent({ model: scriptedModel(() => "The platform's.") });
  const { runtime, expectSent } = await start({ onRequest: () => own.run("Hi").then(heard.release) });
  let late;
  const subject = workflow({
    run(_, ctx) {
      late = later.then(() => own.run("Hi"));
      return ctx.ask("go", { question: "Go?" });
    },
  });
  await runtime.run(subject, null, acme);
  later.release();
  await expect(late).rejects.toMatchObject({ code: "enclosing_run_over" });
  expect((await heard).text).toBe("The platform's.");
  expectSent();
});

test.each([
  ["throws", () => Promise.reject(new Error("Cannot read sk-in-the-error."))],
  ["returns nothing", () => undefined],
  ["returns a key in place of a model", () => "sk-in-the-error"],
])("a function that %s fails the run, with no fallback, until it works", async (_, broken) => {
  const [store, errors, platform] = [sharedStore(tempDir()), [], scriptedModel(() => "On the platform's key.")];
  let choose = broken;
  const runtime = await open({ store, model: () => choose(), onError: (error) => errors.push(error) });
  const run = await runtime.run(agent({ model: platform, middleware: [router({ fallback: platform })] }), "Hi", acme);
  expect([run.error.code, errors.length, platform.requests]).toEqual(["model_function_failed", 1, []]);
  expect(await contentsOf(store)).not.toContain("sk-in-the-error");
  choose = () => scriptedModel(["Own."]);
  expect((await runtime.resume(run.id)).text).toBe("Own.");
});

test("a platform without a key keeps the agent's model, and each request has the tenant's key of that moment", async () => {
  const { baseUrl, requests } = await completions(({ messages }) => (messages.length === 1 ? { tool: "rotate" } : {}));
  let apiKey = "key-before";
  const rotate = spy(() => {
    apiKey = "key-after";
  });
  const tools = { rotate };
  const subject = agent({ name: "support", model: "anthropic/claude-sonnet-4-5", tools, limits: { usd: 5 } });
  const server = await createServer({
    store: ownStore(),
    agents: [subject],
    model: ({ model }) => model.with({ apiKey, baseUrl, price: { input: 1, output: 1 } }),
  });
  onTestFinished(() => server.close());
  expect((await server.runtime.run(subject, "Hi", acme)).status).toBe("done");
  expect(requests.map(({ key, model }) => `${key} ${model}`)).toEqual([
    "key-before anthropic/claude-sonnet-4-5",
    "key-after anthropic/claude-sonnet-4-5",
  ]);
});

test("a provider object is never used for a later request, though its twin looks the same", async () => {
  let asked = 0;
  const used = [];
  const choose = () => {
    const number = ++asked;
    return scriptedModel((request) => used.push(asked - number) && calling("look")(request));
  };
  await (await open({ model: choose })).run(caller([], { tools: { look: spy() } }), "Hi");
  expect(used).toEqual([0, 0]);
});

const throttle = { requests: 100, per: "1s" };

test.each([
  ["a setting", (baseUrl, apiKey) => model("small", { baseUrl, apiKey, throttle })],
  ["a header", (baseUrl, key) => model("small", { baseUrl, headers: { authorization: `Bearer ${key}` }, throttle })],
  ["a provider object", (baseURL, apiKey) => model(createAnthropic({ baseURL, apiKey })("claude-x"), { throttle })],
])("a key in %s is not stored, though the provider echoes it", async (_, modelWith) => {
  const [store, key] = [sharedStore(tempDir()), "sk-tenant-0123456789"];
  // The second copy lies across the place where a long message is cut.
  const { baseUrl, requests } = await completions(({ key }) => ({
    status: 401,
    error: `${`Wrong key ${key}`.padEnd(485, ".")}${key}`,
  }));
  const runtime = await open({ store, model: () => modelWith(baseUrl, key) });
  const { error } = await runtime.run(agent({}), "Hi", acme);
  expect([requests[0].key, error.code]).toEqual([key, "unauthorized"]);
  expect(error.message).toContain("Wrong key [secret]");
  expect(await contentsOf(store)).not.toContain("sk-tenant");
});

test("a provider is no model function", async () => {
  await expect(open({ model: createAnthropic({ apiKey: "none" }) })).rejects.toMatchObject({ code: "model_invalid" });
});
