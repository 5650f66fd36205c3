import { toStandardJsonSchema } from "@valibot/to-json-schema";
import * as ai7 from "ai";
import * as ai6 from "ai-v6";
import * as v from "valibot";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import * as mini from "zod/mini";
import { z as z3 } from "zod/v3";
import {
  call,
  calls,
  expectThreadUsable,
  expectValidPrompt,
  forever,
  open,
  play,
  spy,
} from "../../../test/support/helpers.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, ToolError } from "../../index.ts";

const PLAIN = {
  type: "object",
  properties: { orderId: { type: "string" }, limit: { type: "number" } },
  required: ["orderId"],
};

/** What the model is told of one turn's calls. */
async function resultsOf(tools, ...batch) {
  const { model } = await play([calls(...batch), "ok"], { tools });
  expectValidPrompt(model.requests[1].prompt);
  return model.requests[1].results;
}

test.each([
  ["Zod 4", z.object({ orderId: z.string(), limit: z.number().optional() })],
  ["Zod 3", z3.object({ orderId: z3.string(), limit: z3.number().optional() })],
  ["Zod Mini", mini.object({ orderId: mini.string(), limit: mini.optional(mini.number()) })],
  ["Valibot", toStandardJsonSchema(v.object({ orderId: v.string(), limit: v.optional(v.number()) }))],
  ["JSON Schema", PLAIN],
  ["the AI SDK's jsonSchema()", ai7.jsonSchema(PLAIN)],
  ["the AI SDK's zodSchema()", ai6.zodSchema(z.object({ orderId: z.string(), limit: z.number().optional() }))],
])("takes a schema from %s, and says what to fix", async (_, inputSchema) => {
  const find = spy(() => "found", { inputSchema });
  const batch = [{ orderId: "A" }, { orderId: 5 }, { order_id: "A" }, { orderId: "A", limt: 3 }].map((input) =>
    call("find", input),
  );
  const { model } = await play([calls(...batch), "ok"], { tools: { find } });
  expect(model.requests[0].tools[0].inputSchema).toMatchObject(PLAIN);
  expect(model.requests[1].results).toEqual([
    "found",
    expect.stringMatching(/orderId: .*string/i),
    expect.stringContaining('Did you mean "orderId"?'),
    expect.stringContaining('Did you mean "limit"?'),
  ]);
  expect(find.inputs).toEqual([{ orderId: "A" }]);
});

test.each([
  ["a schema that is not of an object", { inputSchema: z.string() }, /needs an object/],
  ["a schema with no JSON form", { inputSchema: z.object({ when: z.date() }) }, /cannot be written as JSON Schema/],
  ["Valibot without its converter", { inputSchema: v.object({}) }, /toStandardJsonSchema/],
  ["a plain object of field schemas", { inputSchema: { id: z.string() } }, /z\.object/],
  [
    "a reference that leads nowhere",
    { inputSchema: { type: "object", properties: { a: { $ref: "#/$defs/gone" } } } },
    /cannot be resolved/,
  ],
  [
    "a broken pattern",
    { inputSchema: { type: "object", properties: { a: { pattern: "(" } } } },
    /not valid JSON Schema/,
  ],
  ["an unknown effect", { effect: "readonly" }, /Choose from read/],
  ["a grounded argument that it lacks", { inputSchema: PLAIN, grounded: ["orderID"] }, /Did you mean "orderId"/],
])("refuses %s when the agent is defined, with the tool's name", (_, lookup, problem) => {
  expect(() => agent({ tools: { lookup } })).toThrow(problem);
  expect(() => agent({ tools: { lookup } })).toThrow(/"lookup"/);
});

test("sends an awkward schema in a form that providers take, and validates against the original", async () => {
  const node = {
    type: "object",
    properties: {
      name: { type: ["string", "null"], pattern: "^[a-z\\_]+$" },
      children: { type: "array", items: { $ref: "#/$defs/node" } },
    },
  };
  const inputSchema = {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    $defs: { node },
    oneOf: [
      { properties: { tree: { $ref: "#/$defs/node" } }, required: ["tree"] },
      { properties: { list: { type: "array" }, any: true }, required: ["list"] },
    ],
  };
  const save = spy(undefined, { inputSchema });
  const good = { tree: { name: null, children: [{ name: "a_b" }] } };
  const { model } = await play(
    [calls(call("save", good), call("save", { tree: { children: [{ name: 1 }] } }), call("save", {})), "ok"],
    { tools: { save } },
  );
  expect(model.requests[0].tools[0].inputSchema).toEqual({
    type: "object",
    $defs: { node },
    description: expect.stringContaining('"required":["tree"]'),
    properties: { tree: { $ref: "#/$defs/node" }, list: { type: "array", items: {} }, any: {} },
  });
  expect(save.inputs).toEqual([good]);
});

test("answers each bad call, lets its siblings run, and replays legal names and valid JSON", async () => {
  const tools = { get_order: spy(() => "fine"), broken: spy(() => Promise.reject(new ToolError("Out of stock."))) };
  const { model, runtime } = await play(
    [
      calls(
        call("getOrder"),
        call("a.b c"),
        call("constructor"),
        call("get_order", "{"),
        call("broken"),
        call("get_order"),
      ),
      "ok",
    ],
    { tools },
  );
  expect(model.requests[1].results).toEqual([
    expect.stringContaining('Did you mean "get_order"?'),
    expect.stringContaining("The tools are: get_order, broken"),
    expect.stringContaining("There is no tool"),
    expect.stringContaining("not a JSON object: {"),
    "Out of stock.",
    "fine",
  ]);
  expect(model.requests[1].prompt[1].content.slice(1, 4)).toMatchObject([{ toolName: "a_b_c" }, {}, { input: {} }]);
  expect((await runtime.messages("t"))[1].content[3].unparsed).toBe("{");
  await expectThreadUsable(runtime);
});

test("takes blank arguments for none, and fixes quotes and commas but never a cut", async () => {
  const get = spy();
  await resultsOf(
    { get },
    ...["", " ", "{'a': 1,}", '{"a": [1, 2}', '{"a": }', '{"a": {"b": 1}'].map((input) => call("get", input)),
  );
  expect(get.inputs).toEqual([{}, {}, { a: 1 }]);
});

test("decodes what came as a quoted string only where the schema wants a list or an object", async () => {
  const inputSchema = z.object({
    items: z.array(z.object({ n: z.number() })),
    note: z.string(),
    rush: z.boolean().optional(),
  });
  const order = spy(undefined, { inputSchema, needsApproval: true });
  const input = JSON.stringify(JSON.stringify({ items: '[{"n": 1}]', note: '{"keep": "as text"}', rush: null }));
  const { run, runtime } = await play([calls(call("order", input)), "ok"], { tools: { order } });
  const repaired = { items: [{ n: 1 }], note: '{"keep": "as text"}' };
  expect(run.requests[0].input).toEqual(repaired);
  await runtime.decide(run.requests[0].id, { approve: true });
  await runtime.resume(run.id);
  expect(order.inputs).toEqual([repaired]);
});

test("calls with missing, repeated or illegal ids get ids of their own, and usable ones go back unchanged", async () => {
  const seen = new Set();
  const get = spy((_, { toolCallId }) => seen.add(toolCallId).size);
  const batch = ["", "call_0", "call_0", "a.b:c"].map((id) => call("get", {}, id));
  const { model } = await play([calls(...batch), calls(call("get", {}, "call_0")), "ok"], { tools: { get } });
  expectValidPrompt(model.requests[2].prompt);
  const sent = model.requests[2].prompt[1].content.map(({ toolCallId }) => toolCallId);
  expect([seen.size, sent[1], sent.every((id) => /^[\w-]+$/.test(id))]).toEqual([5, "call_0", true]);
});

test("a call that times out has its signal aborted, and a write may have happened", async () => {
  let signal;
  const never = (_, ctx) => {
    signal = ctx.signal;
    return forever();
  };
  const hang = (effect) => spy(never, { timeout: "10ms", effect });
  expect(await resultsOf({ read: hang("read"), write: hang("write") }, call("read"), call("write"))).toEqual([
    "Timed out after 10 ms.",
    expect.stringContaining("may or may not have happened"),
  ]);
  expect(signal.aborted).toBe(true);
});

test("a tool cannot change the transcript through its input or its result", async () => {
  const shared = { count: 1 };
  const get = spy((input) => input.list.push("changed") && shared);
  const { model } = await play(
    [
      calls(call("get", { list: [] })),
      () => Object.assign(shared, { count: 2 }) && calls(call("get", { list: [1] })),
      "ok",
    ],
    { tools: { get } },
  );
  expect(model.requests[2].prompt.slice(1, 3).map(({ content: [part] }) => part.input ?? part.output.value)).toEqual([
    { list: [] },
    { count: 1 },
  ]);
});

describe("results", () => {
  test("are converted once, by fixed rules", async () => {
    const value = {
      big: 2n ** 64n,
      date: new Date(0),
      map: new Map([["a", 1]]),
      set: new Set([1]),
      error: new Error("x"),
      bytes: Uint8Array.of(1, 2),
      nan: Number.NaN,
      list: [undefined],
      gone: undefined,
      text: "\0\ud83d 😀 \\u0000",
    };
    value.self = value;
    expect(await resultsOf({ get: spy(() => value) }, call("get"))).toEqual([
      {
        big: "18446744073709551616",
        date: "1970-01-01T00:00:00.000Z",
        map: { a: 1 },
        set: [1],
        error: { name: "Error", message: "x" },
        bytes: "AQI=",
        nan: "NaN",
        list: [null],
        text: "\0\ufffd 😀 \\u0000",
        self: "[Circular]",
      },
    ]);
  });

  test("that cannot be encoded say that the tool ran, and it does not run again", async () => {
    const pay = spy(() => ({ toJSON: () => JSON.parse("{") }), { once: () => "A" });
    const { model } = await play([calls(call("pay")), calls(call("pay")), "ok"], { tools: { pay } });
    expect(model.requests[1].results[0]).toMatch(/^It ran, but its result could not be encoded/);
    expect(pay.inputs).toHaveLength(1);
  });

  test("that are files reach the model as media, in the shape of its version", async () => {
    const png = Buffer.from("89504e470d0a1a0a0000", "hex");
    const data = png.toString("base64");
    const tools = { shoot: spy(() => ["A screenshot.", new Blob([png])]) };
    const sent = async (facts) => {
      const model = Object.assign(scriptedModel([calls(call("shoot")), "ok"]), facts);
      await agent({ model, tools }).run([
        "What is this?",
        { type: "image", image: png },
        { type: "file", data: new URL("https://files.example/a.pdf"), mediaType: "application/pdf" },
      ]);
      return model.requests[1].prompt;
    };
    const [v3, v4, chat] = [
      await sent({}),
      await sent({ specificationVersion: "v4" }),
      await sent({ provider: "openai.chat", supportedUrls: { "application/pdf": [/^https:/] } }),
    ];
    expect(v3[0].content.slice(1)).toEqual([
      { type: "file", data, mediaType: "image/png" },
      { type: "file", data: new URL("https://files.example/a.pdf"), mediaType: "application/pdf" },
    ]);
    expect(v3[2].content[0].output.value).toEqual([
      { type: "text", text: "A screenshot." },
      { type: "image-data", data, mediaType: "image/png" },
    ]);
    expect([v4[0].content[1].data, v4[0].content[2].data.type, v4[2].content[0].output.value[1].data]).toEqual([
      { type: "data", data },
      "url",
      { type: "data", data },
    ]);
    expect([chat[2].content[0].output.type, chat[3].content[1]]).toEqual([
      "text",
      { type: "file", data, mediaType: "image/png" },
    ]);
  });
});

test.each([
  ["6", ai6],
  ["7", ai7],
])("a tool() of AI SDK %s works as it is", async (_, ai) => {
  const count = ai.tool({
    description: "Counts.",
    inputSchema: z.object({ to: z.number().default(2) }),
    needsApproval: async ({ to }) => to > 1,
    async *execute({ to }, { toolCallId, abortSignal, messages, context, experimental_context }) {
      yield "working";
      yield {
        to,
        hasId: toolCallId.length > 0,
        aborted: abortSignal.aborted,
        messages: messages.length,
        tenant: (context ?? experimental_context).tenant,
      };
    },
    toModelOutput: ({ output }) => ({ type: "text", value: JSON.stringify(output) }),
  });
  const model = scriptedModel([calls(call("count")), "ok"]);
  const runtime = await open({ deps: () => ({ tenant: "acme" }) });
  const run = await runtime.run(agent({ model, tools: { count } }), "go");
  await runtime.decide(run.requests[0].id, { approve: true });
  await runtime.resume(run.id);
  expect(model.requests[1].results).toEqual(['{"to":2,"hasId":true,"aborted":false,"messages":1,"tenant":"acme"}']);
});
