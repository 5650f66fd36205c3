// An agent over HTTP, against llama.cpp's own server with the local model's weights.
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { pull } from "../../src/adapters/local/index.ts";
import { requireDefinition } from "../../src/extend.ts";
import { checkLive } from "../../src/features/check/live/live.ts";
import { agent, model } from "../../src/index.ts";
import { collect, spy } from "../support/helpers.ts";
import { launch, ROOT } from "../support/project.ts";
import { freePort } from "../support/servers.js";

async function serve(name = "local") {
  expect(process.env.LLAMA_SERVER, "Set LLAMA_SERVER to the path of llama-server.").toBeTruthy();
  const port = await freePort();
  const flags = `-t 2 -c 2048 -np 1 --host 127.0.0.1 --port ${port} --offline --jinja --chat-template-file`.split(" ");
  const template = join(ROOT, "../shared/smollm3-tools.jinja");
  const server = launch(process.env.LLAMA_SERVER, [...flags, template, "-m", (await pull(name)).path]);
  onTestFinished(async () => server.child.kill("SIGKILL") && void (await server));
  const isUp = async () => expect((await fetch(`http://127.0.0.1:${port}/health`)).ok, server.output.stderr).toBe(true);
  await vi.waitFor(isUp, { timeout: 120_000, interval: 500 });
  return `http://127.0.0.1:${port}/v1`;
}

test("a streamed run calls a tool, answers from its result, and reports its usage", async () => {
  const inputSchema = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
  const weather = spy(() => "17 degrees", { description: "Get a city's temperature.", inputSchema, effect: "read" });
  // A build without AVX reads a few tokens a second.
  const settings = { baseUrl: await serve(), temperature: 0, maxOutputTokens: 60, timeout: "9m", gapTimeout: "9m" };
  const live = agent({ model: model("smollm3", settings), tools: { weather } }).stream("How warm is it in Oslo?");
  const [pieces, run] = [await collect(live.textStream), await live.result];
  expect([run.error, weather.inputs]).toEqual([undefined, [{ city: "Oslo" }]]);
  expect([run.text, pieces.length > 1]).toEqual([expect.stringContaining("17"), true]);
  expect([run.usage.unreported, run.usage.usd, run.usage.cacheReadTokens > 50]).toEqual([0, null, true]);
});

test("the live check sees what the server can do, and does not blame it for a weak model", async () => {
  // The check's ten requests would take the default model many minutes.
  const baseUrl = await serve("local/hf:HuggingFaceTB/SmolLM2-135M-Instruct");
  const pay = spy(undefined, { description: "Pays an order." });
  const outputSchema = { type: "object", properties: { paid: { type: "boolean" } }, required: ["paid"] };
  const settings = { baseUrl, temperature: 0, maxOutputTokens: 30 };
  const clerk = agent({ model: model("smollm2", settings), tools: { pay }, outputSchema });
  const [{ checks, cappedBy }] = await checkLive([requireDefinition(clerk)], { cap: { usd: 0.5, tokens: 100_000 } });
  const seen = checks.flatMap(({ code, status }) => (status === "passed" ? code : []));
  expect(seen).toEqual(expect.arrayContaining(["reply", "stream", "tools", "cache", "usage"]));
  expect([checks.filter(({ status }) => status === "failed"), cappedBy, pay.inputs]).toEqual([[], "tokens", []]);
});
