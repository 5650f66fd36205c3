import { readFileSync } from "node:fs";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { expectThreadUsable } from "../../../test/support/helpers.ts";
import { serve } from "../../../test/support/wire-providers.ts";
import {
  anthropicReply,
  chatReply,
  geminiReply,
  outputText,
  responsesReply,
  text,
} from "../../../test/support/wire-replies.ts";
import { send } from "../../../test/support/wire-runs.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { defaultModel, model } from "./names.ts";

const CHAT = chatReply({ content: "Hi." });
const HOSTED = [
  ["anthropic", "ANTHROPIC_API_KEY", anthropicReply([text("Hi.")]), "x-api-key", "api.anthropic.com"],
  ["openai", "OPENAI_API_KEY", responsesReply([outputText("Hi.")]), "authorization", "api.openai.com"],
  ["google", "GOOGLE_GENERATIVE_AI_API_KEY", geminiReply([{ text: "Hi." }]), "x-goog-api-key", "googleapis.com"],
  ["google", "GEMINI_API_KEY", geminiReply([{ text: "Hi." }]), "x-goog-api-key", "googleapis.com"],
];
const OTHERS = ["STEPWELL_API_KEY", "OLLAMA_HOST", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"];

/** Takes the place of the network, so that no request leaves the process. */
function network(...replies) {
  const fetch = serve(...replies);
  vi.stubGlobal("fetch", fetch);
  return fetch.requests;
}

beforeEach(() => {
  for (const variable of [...HOSTED.map(([, key]) => key), ...OTHERS]) vi.stubEnv(variable, undefined);
  network();
});

afterEach(() => {
  vi.unstubAllEnvs();
  vi.unstubAllGlobals();
});

describe.each(HOSTED)("%s, by %s", (provider, variable, reply, header, host) => {
  test("is the default when its key is set, with a model that its package and the price list know", async () => {
    vi.stubEnv(variable, " secret\n");
    const requests = network(reply);
    const { run } = await send({});
    const { name, because } = defaultModel();
    expect([run.text, name.split("/")[0], because]).toEqual(["Hi.", provider, variable]);
    expect(new URL(requests[0].url).hostname).toContain(host);
    expect(requests[0].headers.get(header)).toMatch(/^(Bearer )?secret$/);
    expect(run.usage.usd).toBeGreaterThan(0);
    const types = readFileSync(
      new URL(`../../../node_modules/@ai-sdk/${provider}/dist/index.d.ts`, import.meta.url),
      "utf8",
    );
    expect(types.includes(`'${name.split("/")[1]}'`)).toBe(true);
  });

  test("without a key says which to set, sends nothing, and goes on once it is set", async () => {
    const requests = network(reply);
    const { runtime, run } = await send({ model: `${provider}/some-model` });
    const [, usual] = HOSTED.find(([name]) => name === provider);
    expect(run.error).toMatchObject({ code: "key_missing", message: expect.stringContaining(`Set ${usual},`) });
    expect(requests).toEqual([]);
    vi.stubEnv(variable, "secret");
    expect(await runtime.resume(run.id)).toMatchObject({ status: "done", text: "Hi." });
    await expectThreadUsable(runtime);
  });

  test("takes a given key in place of the environment's", async () => {
    vi.stubEnv(variable, "secret");
    const requests = network(reply);
    await send({ model: model(`${provider}/some-model`, { apiKey: "given" }) });
    expect(requests[0].headers.get(header)).toMatch(/^(Bearer )?given$/);
  });
});

test("the default is local without a key, and among keys the first provider's", () => {
  vi.stubEnv("ANTHROPIC_API_KEY", " ");
  expect(defaultModel()).toEqual({ name: "local" });
  const chosen = ["GEMINI_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"].map((variable) => {
    vi.stubEnv(variable, "secret");
    return defaultModel().name.split("/")[0];
  });
  expect(chosen).toEqual(["google", "openai", "anthropic"]);
});

test("a key that no header can hold is refused without being shown", async () => {
  vi.stubEnv("OPENAI_API_KEY", "secret\nsecond-line");
  const { runtime, run } = await send({ model: "openai/some-model" });
  expect(run.error.code).toBe("unauthorized");
  expect(run.error.message).not.toContain("secret");
  await expectThreadUsable(runtime);
});

test.each([
  [undefined, "http://127.0.0.1:11434"],
  ["box.test", "http://box.test:11434"],
  ["box.test/", "http://box.test:11434"],
  ["box.test:80", "http://box.test"],
  [":9000", "http://127.0.0.1:9000"],
  ["[::1]", "http://[::1]:11434"],
  ["https://box.test/ollama/", "https://box.test/ollama"],
  ["http://box.test:9000/v1", "http://box.test:9000"],
])("with OLLAMA_HOST as %s, Ollama is at %s", async (host, root) => {
  vi.stubEnv("OLLAMA_HOST", host);
  vi.stubEnv("STEPWELL_API_KEY", "secret");
  const requests = network({ body: { models: [{ name: "library/qwen3:8b", context_length: 8192 }] } }, CHAT);
  await send({ model: "ollama/library/qwen3:8b" });
  expect(requests).toMatchObject([
    { url: `${root}/api/ps` },
    { url: `${root}/v1/chat/completions`, body: { model: "library/qwen3:8b" } },
  ]);
  expect(requests.some(({ headers }) => headers.has("authorization"))).toBe(false);
});

test("an OLLAMA_HOST that is no address is named", async () => {
  vi.stubEnv("OLLAMA_HOST", "not a host");
  const { runtime, run } = await send({ model: "ollama/qwen3" });
  expect(run.error).toMatchObject({ code: "model_invalid", message: expect.stringContaining("OLLAMA_HOST") });
  await expectThreadUsable(runtime);
});

describe("a base URL", () => {
  const baseUrl = "http://box.test/api/v1/";

  test("gets the whole name, is asked for usage, and never sees a provider's key", async () => {
    vi.stubEnv("OPENAI_API_KEY", "secret");
    const requests = network(CHAT);
    await send({ model: model("openai/gpt-6-luna", { baseUrl }) }, { stream: true });
    const body = { model: "openai/gpt-6-luna", stream_options: { include_usage: true } };
    expect(requests).toMatchObject([{ url: `${baseUrl}chat/completions`, body }]);
    expect(requests[0].headers.has("authorization")).toBe(false);
  });

  test("has a variable of its own for the key", async () => {
    vi.stubEnv("STEPWELL_API_KEY", " own\n");
    const requests = network(CHAT, CHAT);
    for (const apiKey of [undefined, "given"]) await send({ model: model("small", { baseUrl, apiKey }) });
    expect(requests.map(({ headers }) => headers.get("authorization"))).toEqual(["Bearer own", "Bearer given"]);
  });

  test("is not told that an open schema is strict", async () => {
    const requests = network(chatReply({ content: "{}" }));
    await send({ model: model("small", { baseUrl, outputMode: "native" }), outputSchema: { type: "object" } });
    expect(requests[0].body.response_format.json_schema.strict).toBe(false);
  });
});

test.each([
  ["antropic/claude", {}, /Did you mean "anthropic"\?/],
  ["locl", {}, /Did you mean "local"\?/],
  ["gpt-6-luna", {}, /Use "local", "openai\/<id>"/],
  ["openai/", {}, /no model "openai\/"\. Use/],
  ["constructor/x", {}, /no model/],
  ["small", { baseUrl: "localhost:8080" }, /must start with http/],
  ["small", { baseUrl: "http://me:secret@box.test/v1" }, /^(?!.*secret).*apiKey/],
  ["openai/gpt-6-luna", { baseURL: "http://box.test/v1" }, /Did you mean "baseUrl"\?/],
  ["openai/gpt-6-luna", { outputMode: "json" }, /native, tool, separate/],
  ["openai/gpt-6-luna", { retries: -1 }, /whole number of at least 0/],
  ["openai/gpt-6-luna", { timeout: "soon" }, /such as "30s"/],
  ["openai/gpt-6-luna", { price: { input: 1 } }, /A price must be/],
  [scriptedModel([]), { baseUrl: "http://box.test/v1" }, /given by name/],
  [{ ...scriptedModel([]), specificationVersion: "v2" }, {}, /Upgrade its provider package/],
  [undefined, {}, /A model must be a name/],
])("refuses at once a model that cannot work (%#)", (source, settings, problem) => {
  expect(() => model(source, settings)).toThrow(problem);
});

test("settings are added to a model's own, which stays as it was, and reach the provider", async () => {
  const provider = scriptedModel(["Hi."]);
  const base = model(provider, { temperature: 1, seed: 7 });
  await send({ model: model(base, { temperature: 0 }) });
  expect(provider.requests[0]).toMatchObject({ temperature: 0, seed: 7 });
  expect(base.settings).toEqual({ temperature: 1, seed: 7 });
});
