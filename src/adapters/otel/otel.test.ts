import { join } from "node:path";
import { json } from "node:stream/consumers";
import { InMemorySpanExporter } from "@opentelemetry/sdk-trace-base";
import { afterEach, expect, test, vi } from "vitest";
import { countReads } from "../../../test/support/counting.ts";
import { desk as busyDesk } from "../../../test/support/desk.ts";
import { call, caller, httpError, listen, open, settle, spy, tempDir } from "../../../test/support/helpers.ts";
import { desk } from "../../../test/support/server.ts";
import { world } from "../../../test/support/world.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, tool } from "../../index.ts";
import { openStore } from "../stores/open.ts";
import { describe as describeSpan } from "./attributes.ts";
import { jsonLogs, otel } from "./index.ts";

afterEach(() => vi.unstubAllEnvs());

const boss = () =>
  caller([call("clerk", { task: "SECRET Refund" })], { tools: { clerk: desk({ needsApproval: true }).asTool() } });

/** Keeps its spans when it is shut down. */
const kept = () => Object.assign(new InMemorySpanExporter(), { shutdown: async () => {} });

test("a real exporter delivers one nested trace across a pause and two processes, with metrics and no content", async () => {
  const received = { "/v1/traces": [], "/v1/metrics": [] };
  const { url } = await listen(async (request, response) =>
    response.end(received[request.url].push(await json(request)) && "{}"),
  );
  vi.stubEnv("OTEL_EXPORTER_OTLP_ENDPOINT", url);
  vi.stubEnv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
  vi.stubEnv("OTEL_SERVICE_NAME", "shop");
  const store = join(tempDir(), "runs.db");
  async function inProcess(act) {
    const observer = await otel();
    return act(await open({ store, agents: [boss()], observers: [observer] })).finally(observer.close);
  }
  const paused = await inProcess((runtime) => runtime.run("caller", "SECRET"));
  await inProcess((runtime) => settle(runtime, paused, { approve: true }));

  const spans = received["/v1/traces"].flatMap(({ resourceSpans }) => resourceSpans[0].scopeSpans[0].spans);
  const draw = (parent, margin) =>
    spans
      .filter(({ parentSpanId }) => parentSpanId === parent)
      .flatMap(({ name, spanId }) => [margin + name, ...draw(spanId, `${margin}  `)]);
  expect(draw(undefined, "")).toEqual([
    "invoke_agent caller",
    "  chat model",
    "  execute_tool clerk",
    "    invoke_agent desk",
    "      chat model",
    "      request",
    "      execute_tool refund",
    "      chat model",
    "  chat model",
  ]);
  expect([spans.length, new Set(spans.map(({ traceId }) => traceId)).size]).toEqual([9, 1]);
  expect(spans[0].attributes).toContainEqual({ key: "gen_ai.usage.input_tokens", value: { intValue: 10 } });
  expect(JSON.stringify(received["/v1/metrics"])).toMatch(
    /"shop".*gen_ai.client.token.usage.*gen_ai.client.operation.duration/,
  );
  expect(JSON.stringify(received)).not.toMatch(/SECRET|paid/);
});

test("content comes when it is asked for, and a failed run that is resumed has no span twice", async () => {
  const traces = kept();
  const observer = await otel({ traces, content: true });
  const runtime = await open({ observers: [observer] });
  const subject = agent({ instructions: "Be brief.", model: scriptedModel([httpError(400, "No."), "Yes."]) });
  await runtime.resume((await runtime.run(subject, "Well?")).id);
  await observer.close();
  const spans = traces.getFinishedSpans();
  expect(spans.map(({ name, attributes }) => `${name} ${attributes["error.type"]}`)).toEqual(
    [
      "chat invalid_request",
      "invoke_agent agent invalid_request",
      "chat model undefined",
      "invoke_agent agent undefined",
    ].map((line) => expect.stringMatching(line.replace("chat invalid", "chat.* invalid"))),
  );
  expect(new Set(spans.map((span) => span.spanContext().spanId)).size).toBe(4);
  expect(JSON.stringify(spans[2].attributes)).toMatch(/Be brief.*Well\?.*Yes\./);
});

test("the standard sampler holds, and a protocol that is not spoken is refused", async () => {
  vi.stubEnv("OTEL_TRACES_SAMPLER", "parentbased_always_off");
  const traces = kept();
  const observer = await otel({ traces });
  await (await open({ observers: [observer] })).run(desk(), "Refund");
  await observer.close();
  expect(traces.getFinishedSpans()).toEqual([]);
  vi.stubEnv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
  await expect(otel()).rejects.toThrow("port 4318");
});

test("the name of a tool that is not there is content", async () => {
  const [traces, lines] = [kept(), []];
  const observer = await otel({ traces });
  await (await open({ observers: [observer], onEvent: jsonLogs({ write: (line) => lines.push(line) }) })).run(
    caller([call("SECRET")]),
    "Go",
  );
  await observer.close();
  const told = JSON.stringify([lines, traces.getFinishedSpans().map(({ name, attributes }) => [name, attributes])]);
  expect([told.includes("execute_tool unknown"), told.includes("SECRET")]).toEqual([true, false]);
});

test("logs are lines of JSON with the trace's id, and no content", async () => {
  const lines = [];
  await (await open({ onEvent: jsonLogs({ write: (line) => lines.push(line) }) })).run(desk(), "SECRET Refund");
  expect(lines.map((line) => JSON.parse(line).event)).toEqual(["start", "usage", "tool-result", "usage", "finish"]);
  expect([JSON.parse(lines[0]).traceId.length, /SECRET|paid/.test(lines.join())]).toEqual([32, false]);
});

test("content is rebuilt from checkpoints: it is what the model was sent, at the same cost in a long thread", async () => {
  const [traces, store, sent] = [kept(), await openStore(join(tempDir(), "runs.db")), []];
  const reads = countReads(store);
  const observer = await otel({ traces, content: true });
  const runtime = await open({ store, observers: [observer] });
  let pages = 0;
  const model = scriptedModel(({ prompt, tools }) => {
    if (!tools) return "A summary.";
    const messages = prompt.filter(({ role }) => role !== "system").slice(-20);
    sent.push(messages.map(({ role, content }) => `${role} ${content[0].text ?? content[0].output?.value}`));
    return pages-- > 0 ? { toolCalls: [call("page", { pages })] } : "Read.";
  });
  const page = tool({
    inputSchema: { type: "object" },
    effect: "read",
    needsApproval: (input) => input.pages === 0,
    execute: () => "word ".repeat(300),
  });
  const subject = agent({ model, tools: { page }, context: { budget: 3000 } });
  const counts = [];
  for (let count = 1; count <= 80; count++) {
    // A long run saves a checkpoint when it pauses, which is too late for its own requests.
    pages = count === 10 ? 20 : 1;
    await settle(runtime, await runtime.run(subject, `Page ${count}`, { threadId: "t" }), { approve: true });
    if (count % 20 === 0) counts.push(reads());
  }
  await observer.close();
  const exported = traces
    .getFinishedSpans()
    .filter(({ name, attributes }) => name.startsWith("chat") && attributes["gen_ai.input.messages"])
    .map(({ attributes }) => JSON.parse(attributes["gen_ai.input.messages"]))
    .map((messages) => messages.map(({ role, parts }) => `${role} ${parts[0].content ?? parts[0].response}`));
  expect(exported).toEqual(sent);
  expect(counts[3]).toBeLessThan(counts[1] * 1.3);
  await runtime.close();
  await store.close();
});

test("content leaves out the strings from deps, also where a later run's request repeats them", async () => {
  const traces = kept();
  const observer = await otel({ traces, content: true });
  const runtime = await open({ observers: [observer] });
  const look = tool({ inputSchema: { type: "object" }, effect: "read", execute: (_, ctx) => `sig=${ctx.deps.sig}` });
  const subject = agent({ tools: { look }, model: scriptedModel([{ toolCalls: [call("look", {})] }, "One.", "Two."]) });
  await runtime.run(subject, "Look", { threadId: "t", deps: { sig: "zq81LmXw0042" } });
  await runtime.run(subject, "Again", { threadId: "t", deps: { sig: "a-rotated-one" } });
  await observer.close();
  const sent = traces.getFinishedSpans().map(({ attributes }) => JSON.stringify(attributes));
  expect(sent.find((text) => text.includes("Again"))).toContain("sig=[secret]");
  expect(sent.join()).not.toContain("zq81");
});

test("no span of a run that has waited for a day begins before it went on, and the trace keeps its root", async () => {
  const [{ boot, skip }, exporter] = [world(), kept()];
  const observer = await otel({ traces: exporter, metrics: false });
  const runtime = await boot({ agents: [boss()], observers: [observer] });
  const paused = await runtime.run("caller", "Go.");
  skip(86_400_000);
  await settle(runtime, paused, { approve: true });
  await observer.close();
  const late = exporter.getFinishedSpans().filter(({ endTime }) => endTime[0] * 1000 > paused.updatedAt + 3_600_000);
  expect(late.filter(({ duration }) => duration[0] > 3600)).toEqual([]);
  expect(late.find(({ parentSpanContext }) => !parentSpanContext).attributes["stepwell.began_at"]).toBe(
    new Date(paused.createdAt).toISOString(),
  );
});

test.each([
  ["google.generative-ai/gemini", "gcp.gemini"],
  ["google.vertex.chat/gemini", "gcp.vertex_ai"],
  ["vertex.anthropic.messages/claude", "gcp.vertex_ai"],
])("the provider of %s is %s", (model, name) => {
  const usage = { inputTokens: 9, cacheWriteTokens: 4 };
  expect(describeSpan({ kind: "model", model, usage }).attributes).toMatchObject({
    "gen_ai.provider.name": name,
    "gen_ai.usage.cache_write.input_tokens": 4,
  });
});

test.each([true, false])(
  "a call with background: %s that a message has passed has each span once, and so has its report",
  async (background) => {
    const traces = kept();
    const observer = await otel({ traces, content: true });
    const subject = busyDesk({ refund: spy(() => "paid", { needsApproval: true, background }) });
    const runtime = await open({ agents: [subject], observers: [observer] });
    const options = { threadId: "t", ifBusy: "background" };
    const { id } = await runtime.run(subject, "do refund", options);
    await runtime.run(subject, "Any news?", options);
    await runtime.post("t", "We are on it.");
    await runtime.decide((await vi.waitUntil(async () => (await runtime.inbox())[0])).id, { approve: true });
    expect((await runtime.resume(id)).status).toBe("done");
    await runtime.close();
    await observer.close();

    const spans = traces.getFinishedSpans();
    const namesWith = (attribute) =>
      spans.flatMap(({ name, attributes }) => (attributes[attribute] === id ? name : []));
    expect(new Set(spans.map((span) => span.spanContext().spanId)).size).toBe(spans.length);
    expect(namesWith("stepwell.run.id").sort()).toEqual([
      ...Array(background ? 2 : 1).fill("chat model"),
      "execute_tool refund",
      "invoke_agent desk",
      "request",
    ]);
    expect(namesWith("stepwell.report_for")).toEqual(["chat model", "invoke_agent desk"]);
  },
);
