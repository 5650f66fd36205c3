import { expect, test } from "vitest";
import { z } from "zod";
import { spy } from "../../../../test/support/helpers.ts";
import { obliging } from "../../../../test/support/obliging.ts";
import { standIn, TARGETS } from "../../../../test/support/providers/index.ts";
import { requireDefinition } from "../../../extend.ts";
import { agent, model, workflow } from "../../../index.ts";
import { scriptedModel } from "../../testing/index.ts";
import { checkLive } from "./live.ts";

const CAP = { usd: 0.5, tokens: 100_000 };
const ALL = ["reply", "call", "result", "stream", "tools", "output", "parallel", "cache", "usage"];
const outputSchema = z.object({ paid: z.boolean() });
const toolsNamed = (...names) => Object.fromEntries(names.map((name) => [name, spy()]));
const offers = ({ tools }, name) => tools.some((tool) => tool.name === name);
const refusal = (message, status = 400) => ({ error: { message, status } });

const checkAll = (subject, cap = {}) => checkLive([requireDefinition(subject)], { cap: { ...CAP, ...cap } });

/** Checks an agent on Anthropic's stand-in, which is obliging where `reply` returns nothing. */
async function check(reply, { settings, cap, ...options } = {}) {
  const server = standIn("anthropic", (request) => reply(request) ?? obliging(request));
  const used = model(server.model(), { retries: 0, ...settings });
  const [report] = await checkAll(agent({ model: used, tools: toolsNamed("pay"), ...options }), cap);
  return { ...report, server, others: report.checks.filter(({ status }) => status !== "passed") };
}

const outcome = (code, status, level, message) => ({ code, status, level, message: expect.stringMatching(message) });

test.each(TARGETS)("everything is seen working on $name $spec, with the tools that a run sends", async (target) => {
  const server = standIn(target.name, obliging);
  const inputSchema = z.object({ id: z.string().describe("The order"), note: z.string().optional() });
  const tools = { pay: spy(undefined, { description: "Pays.", inputSchema }) };
  const subject = agent({ model: server.model(target), tools, outputSchema });
  const [{ checks, usage, requests }] = await checkAll(subject);
  const wanted = ALL.map((code) => [code, code === "cache" && target.name === "ollama" ? "unconfirmed" : "passed"]);
  expect(checks.map(({ code, status }) => [code, status])).toEqual(wanted);
  expect([server.refused, requests, usage.knownUsd < 0.05]).toEqual([[], server.requests.length, true]);
  const probe = server.requests.findLast((request) => offers(request, "pay"));
  await subject.stream("Pay.").result;
  const real = server.requests.at(-1);
  expect([probe.body.tools, probe.responseSchema]).toEqual([real.body.tools, real.responseSchema]);
});

test("none of the user's code runs, though the model calls their tool, and no provider's tool is sent", async () => {
  const ran = [];
  const noting = (name) => () => ran.push(name) > 0;
  const hooks = ["onInput", "beforeRun", "afterTurn", "afterRun", "wrapModel", "wrapTool", "instructions"];
  const inputSchema = z.object({ id: z.string() }).refine(noting("refine"));
  const { server, others } = await check(
    (request) => (offers(request, "pay") && request.results.length === 0 ? { calls: [{ name: "pay" }] } : undefined),
    {
      instructions: noting("instructions"),
      tools: {
        pay: { inputSchema, execute: noting("execute"), needsApproval: noting("approval"), once: noting("once") },
        search: { type: "provider", id: "anthropic.web_search_20250305", args: {} },
      },
      outputSchema: outputSchema.refine(noting("output")),
      middleware: [{ name: "all", ...Object.fromEntries(hooks.map((hook) => [hook, noting(hook)])) }],
    },
  );
  expect([ran, JSON.stringify(server.requests).includes("web_search")]).toEqual([[], false]);
  expect(others).toMatchObject([outcome("tools", "skipped", "note", /provider could run them: search/)]);
});

test("each refused tool is named, in the provider's words, and the answer is tried with the others", async () => {
  const { others, checks } = await check(
    (request) => (offers(request, "b") || offers(request, "e") ? refusal("Schema is invalid") : undefined),
    { tools: toolsNamed(..."abcdef"), outputSchema },
  );
  expect(others).toMatchObject([
    { ...outcome("tools", "failed", "error", /"b" is refused.*Schema is invalid/), tools: ["b"], agent: "agent" },
    { tools: ["e"] },
  ]);
  expect(checks.find(({ code }) => code === "output").status).toBe("passed");
});

test("tools that are only refused together are not blamed one by one", async () => {
  const { others } = await check(
    (request) => (offers(request, "a") && offers(request, "d") ? refusal("Too complex") : undefined),
    { tools: toolsNamed(..."abcd") },
  );
  expect(others).toMatchObject([outcome("tools", "failed", "error", /4 tools are refused together.*Too complex/)]);
});

test("an outage is blamed on no tool", async () => {
  let isDown = false;
  const { others } = await check((request) => {
    isDown ||= offers(request, "pay");
    return isDown ? refusal("Internal error", 500) : undefined;
  });
  expect(others[0]).toEqual({
    ...outcome("tools", "failed", "error", /Internal error.*Repeat the check/),
    agent: "agent",
  });
});

test("of a catalogue only the tools that are offered from the start are sent", async () => {
  const tools = { ...toolsNamed("a", "b"), first: spy(undefined, { upfront: true }) };
  const { checks, server } = await check(() => {}, { tools, context: { toolSearch: { over: 2 } } });
  expect(checks.find(({ code }) => code === "tools").message).toMatch(/1 tool\. .* other 2 by search/);
  const sent = server.requests.find((request) => offers(request, "first"));
  expect([offers(sent, "find_tools"), offers(sent, "a")]).toEqual([true, false]);
});

test.each([
  [({ responseSchema }) => responseSchema, /refuses the outputSchema/],
  [({ responseSchema, tools }) => responseSchema && tools.length > 0, /only without tools.*"separate"/],
])("a refused answer schema says what to change: %#", async (isRefused, advice) => {
  const { others } = await check((request) => (isRefused(request) ? refusal("No format") : undefined), {
    settings: { outputMode: "native" },
    outputSchema,
  });
  expect(others).toMatchObject([outcome("output", "failed", "error", advice)]);
});

test("a model that only talks is unconfirmed, and never passed or failed", async () => {
  const { others } = await check(() => "I would rather not.", { outputSchema });
  expect(others).toMatchObject([
    outcome("call", "unconfirmed", "warning", /accepted the tool.*did not call it.*rather not/),
    outcome("result", "skipped", "note", /no call/),
    outcome("output", "unconfirmed", "warning", /no answer fitted/),
    outcome("parallel", "skipped", "note", /did not make a single tool call/),
  ]);
});

test("one call at a time, a result that is not quoted and a reply in one piece are unconfirmed", async () => {
  const { others } = await check((request) => {
    if (offers(request, "final_answer")) return undefined;
    return offers(request, "get_code") && request.results.length === 0 ? { calls: [{ name: "get_code" }] } : "Fine.";
  });
  expect(others.map(({ code, status }) => `${code} ${status}`)).toEqual(
    ["result", "stream", "parallel"].map((code) => `${code} unconfirmed`),
  );
});

test.each([
  [toolsNamed("pay"), "error"],
  [{}, "warning"],
])("a provider that takes no tools fails only an agent that has some: %#", async (tools, level) => {
  const { others } = await check((request) => (request.tools[0] ? refusal("No tools here") : undefined), { tools });
  expect(others[0]).toEqual(outcome("call", "failed", level, /No tools here/));
  expect(others.find(({ code }) => code === "tools").status).toBe("skipped");
});

test.each([
  ["result", ({ results, stream }) => results.length > 0 && !stream],
  ["stream", ({ stream }) => stream],
  ["parallel", ({ results }) => results.length > 1],
])("a refusal of the %s is that check's alone", async (code, isRefused) => {
  const { others } = await check((request) => (isRefused(request) ? refusal("Not so") : undefined));
  expect(others).toEqual([outcome(code, "failed", "error", /Not so/)]);
});

test("a call that is written as text is the server's fault", async () => {
  const text = '<tool_call>{"name": "get_code", "arguments": {"room": "kitchen"}}</tool_call>';
  const { others } = await check((request) => (offers(request, "get_code") ? text : undefined));
  expect(others[0]).toEqual(outcome("call", "failed", "error", /as plain text.*--jinja/));
});

test("a wrong key costs one request", async () => {
  const { checks, server } = await check(() => refusal("invalid x-api-key", 401));
  expect(checks).toEqual([
    outcome("reply", "failed", "error", /invalid x-api-key.*repeat the check/),
    outcome("rest", "skipped", "note", /Nothing else/),
  ]);
  expect(server.requests.length).toBe(1);
});

test.each([0.0001, 0.03, 0.1])(
  "a model that says all it may stays under $%d, and the check does not pass",
  async (usd) => {
    const { usage, others } = await check(() => "word ".repeat(100_000), { cap: { usd } });
    expect(usage.usd).toBeLessThanOrEqual(usd);
    expect(others).toContainEqual(expect.objectContaining({ status: "skipped", level: "error" }));
  },
);

test("without a price or any usage, the tokens that could have been used are counted", async () => {
  const silent = scriptedModel(() => ({ text: "OK then", usage: null }));
  const subject = agent({ model: model(silent, { maxOutputTokens: 1000 }) });
  const [{ checks, cappedBy }] = await checkAll(subject, { tokens: 2000 });
  expect([cappedBy, silent.requests.length]).toEqual(["tokens", 1]);
  expect(checks[1]).toEqual(outcome("call", "skipped", "error", /--max-tokens/));
  expect(checks.at(-1)).toEqual(outcome("usage", "unconfirmed", "warning", /No token counts/));
});

test("an attempt that broke off is not taken for a reply without usage", async () => {
  const breaks = [new Response("", { headers: { "content-type": "text/event-stream" } })];
  const { checks } = await check(({ stream }) => (stream ? breaks.pop() : undefined), { settings: { retries: 1 } });
  expect(checks.at(-1)).toEqual(outcome("usage", "passed", "note", /1 attempt that ended early/));
});

test("an output limit that the cap cannot reserve is lowered, with a warning", async () => {
  const { others } = await check(() => {}, { settings: { maxOutputTokens: 64_000 }, cap: { usd: 0.2 } });
  expect(others).toEqual([outcome("settings", "unconfirmed", "warning", /64000.*lowered/)]);
});

test("each model of a family is tried once, with the schemas of each of its agents", async () => {
  const [one, other, cheap] = [1, 2, 3].map(() => standIn("anthropic", obliging));
  const heir = agent({ name: "heir", tools: toolsNamed("dig") });
  const guest = agent({ name: "guest", model: other.model(), context: { summaryModel: cheap.model() } });
  const lead = agent({ name: "lead", model: one.model(), tools: { heir: heir.asTool(), guest: guest.asTool() } });
  const reports = await checkAll(workflow({ uses: [lead], run() {} }));
  expect(reports.map(({ agents, checks }) => [agents, checks.length])).toEqual([
    [["lead", "heir"], ALL.length + 1],
    [["guest"], ALL.length],
    [["guest"], 2],
  ]);
  expect([one.requests.some((request) => offers(request, "dig")), cheap.requests.length]).toEqual([true, 1]);
});
