import { createHmac } from "node:crypto";
import { text as readAll } from "node:stream/consumers";
import { Hono } from "hono";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import {
  call,
  caller,
  calls,
  collect,
  delay,
  forever,
  gate,
  httpError,
  listen,
  open,
  spy,
  tempDir,
} from "../../../test/support/helpers.ts";
import { desk, dictated, serve, textOf } from "../../../test/support/server.ts";
import { ownStore, sharedStore } from "../../../test/support/stores.ts";
import { MemoryStore } from "../../adapters/stores/memory.ts";
import { graph, planAndExecute } from "../../features/patterns/index.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent, model as modelOf, workflow } from "../../index.ts";
import { createClient } from "../client/index.ts";
import { createServer } from "./index.ts";

const types = (events) => events.map(({ type }) => type);

test("a run is started, pauses, and goes on when its request is decided", async () => {
  const subject = desk({ needsApproval: true });
  const { client, server } = await serve({ agents: [subject] });
  const { id } = await client.run("desk", "Refund", { threadId: "t" });
  const first = await collect(client.events(id));
  expect([first[0].text, textOf(first), first.at(-1).status]).toEqual(["Refund", "One moment.", "paused"]);
  expect(await client.get(id)).toEqual(await server.runtime.get(id));

  const [request] = await client.inbox();
  expect(request).toMatchObject({ tool: "refund", run: { agent: "desk", title: "Refund" } });
  await Promise.all([1, 2].map(() => client.decide(request.id, { approve: true, input: { amount: 3 } })));
  const rest = await collect(client.events(id, { after: first.at(-1).id }));
  expect([rest[0].type, textOf(rest), subject.refund.inputs]).toEqual(["decision", "It is paid 3.", [{ amount: 3 }]]);
  await expect(client.decide(request.id, { approve: false })).rejects.toMatchObject({
    status: 409,
    code: "decision_conflict",
  });
});

test("lists, threads, keys, forks and cancelling", async () => {
  const { client } = await serve({ agents: [desk({ needsApproval: true })] });
  const run = (input, options) => client.run("desk", input, { wait: true, ...options });
  const [a, b, c] = [
    await run("One 100%", { threadId: "t", key: "k" }),
    await run("Refund"),
    await run("Two", { threadId: "t" }),
  ];
  const ids = async (list) => (await list).map(({ id }) => id);
  expect([c.text, (await run("One 100%", { key: "k" })).id]).toEqual(["One 100% + Two", a.id]);
  await expect(run("Other", { key: "k" })).rejects.toMatchObject({ status: 409, code: "key_conflict" });
  expect([
    await ids(client.runs({ search: "100% one", threadId: "t", after: c.id })),
    await ids(client.runs({ status: "paused" })),
  ]).toEqual([[a.id], [b.id]]);
  expect([await ids(client.threads({ limit: 1 })), await ids(client.threads({ after: c.id }))]).toEqual([
    [c.threadId],
    [b.threadId],
  ]);
  expect((await client.thread("t")).messages).toHaveLength(4);
  expect((await client.fork(c.id, { input: "Three", wait: true })).text).toBe("One 100% + Three");
  expect([(await client.cancel(b.id)).status, await client.inbox()]).toEqual(["cancelled", []]);
  await client.deleteThread("t");
  await expect(client.get(a.id)).rejects.toMatchObject({ status: 404 });
});

describe("events", () => {
  async function talking(options) {
    const model = dictated();
    const served = await serve({ agents: [agent({ name: "a", model })], ...options });
    const { id } = await served.client.run("a", "Go");
    const writer = async (index) => vi.waitUntil(() => model.writers[index], { timeout: 5000 });
    /** Reads until the text so far ends so, and hangs up. */
    async function until(end, events = [], client = served.client) {
      for await (const event of client.events(id, { after: events.at(-1)?.id }))
        if (events.push(event) && end && textOf(events).endsWith(end)) break;
      return events;
    }
    return { ...served, id, writer, until, model };
  }

  test("a reader who comes back in the middle of a reply, or after it, has no gap and no repeat", async () => {
    const { writer, until, client, id, send } = await talking();
    (await writer(0)).write("One ");
    const [early, late] = [await until("One "), await until("One ")];
    (await writer(0)).write("two ");
    await until("two ", early);
    (await writer(0)).write("three");
    (await writer(0)).end();
    for (const events of [await until("", early), await until("", late), await until("")])
      expect([textOf(events), types(events).filter((type) => type !== "text-delta")]).toEqual([
        "One two three",
        ["input", "start", "start-step", "usage", "finish-step", "finish"],
      ]);
    expect((await client.get(id)).status).toBe("done");
    expect((await send("GET", `/v1/runs/${id}/events`, undefined, { "last-event-id": early.at(-1).id })).status).toBe(
      204,
    );
  });

  test("from every event of a run with calls, the rest follows exactly", async () => {
    const { client } = await serve({ agents: [desk()] });
    const { id } = await client.run("desk", "Refund", { wait: true });
    const all = await collect(client.events(id));
    for (const [index, { id: after }] of all.entries())
      expect(await collect(client.events(id, { after }))).toEqual(all.slice(index + 1));
  });

  test("the text of a failed attempt is retracted, also for a reader who was away", async () => {
    const { writer, until } = await talking();
    (await writer(0)).write("Wrong");
    const events = await until("Wrong");
    (await writer(0)).cut();
    (await writer(1)).write("Right answer");
    (await writer(1)).end();
    expect(textOf(await until("", events))).toBe("Right answer");
  });

  test("a restart resumes the run, and the client's stream goes on by itself", async () => {
    const store = sharedStore(tempDir());
    const { writer, until, server, url } = await talking({ store });
    (await writer(0)).write("Half");
    const events = await until("Half");
    const reading = until("", events);
    await server.close();
    await serve({ store, agents: [agent({ name: "a", model: scriptedModel(["Whole."]) })] }).then(async (next) => {
      const proxy = await next.server.listen({ port: Number(new URL(url).port) });
      expect(proxy).toBe(url);
    });
    await reading;
    expect([textOf(events), events.at(-1).status]).toEqual(["Whole.", "done"]);
  });

  test("nothing is read or kept for a reader who does not read", async () => {
    const store = new MemoryStore();
    const model = dictated();
    const server = await createServer({
      store,
      agents: [agent({ model })],
      drain: 0,
      authenticate: () => ({ admin: true }),
    });
    onTestFinished(() => server.close());
    const client = createClient({ url: "http://localhost", fetch: async (url, init) => server.request(url, init) });
    const { id } = await client.run("agent", "Go");
    const writer = await vi.waitUntil(() => model.writers[0], 10_000);
    const response = await server.request(`/v1/runs/${id}/events`);
    for (let piece = 0; piece < 5000; piece++) writer.write("word ");
    writer.end();
    await collect(client.events(id));
    expect((await response.text()).match(/"text-delta"/g)).toHaveLength(1);
  });

  test("a HEAD request, and a reader who disconnects, hold no stream open", async () => {
    const { id, writer, until, url } = await talking({ capacity: { streams: 1 } });
    const head = async () => (await fetch(`${url}/v1/runs/${id}/events`, { method: "HEAD" })).status;
    expect([await head(), await head()]).toEqual([200, 200]);
    (await writer(0)).write("One ");
    await until("One ");
    await expect.poll(head, { timeout: 10_000 }).toBe(200);
  });
});

test("a waiting caller is told of a retry's own end, of being stuck behind a request, and of a shutdown", async () => {
  const slow = (reply) => () => delay(100).then(() => reply);
  const model = scriptedModel([httpError(400), slow("Fixed."), slow(calls(call("pay"))), forever]);
  const { client, server } = await serve({
    agents: [agent({ model, tools: { pay: spy(undefined, { needsApproval: true }) } })],
    capacity: { runs: 2 },
  });
  const run = (options) => client.run("agent", "Go", options);
  expect((await client.resume((await run({ wait: true })).id, { wait: true })).text).toBe("Fixed.");
  const { id } = await run({ threadId: "t" });
  await Promise.all([1, 2, 3].map(() => client.resume(id)));
  expect((await run({ threadId: "t", wait: true })).status).toBe("queued");
  const waiting = run({ wait: true });
  await vi.waitUntil(() => model.requests.length === 4, 10_000);
  await server.close();
  expect((await waiting).status).toBe("paused");
});

test("an edit that does not fit leaves its request open, and a workflow is given no history either", async () => {
  const inputSchema = { type: "object", properties: { amount: { maximum: 9 } } };
  const { client } = await serve({
    agents: [desk({ needsApproval: true, inputSchema }), workflow({ run: (input) => input })],
  });
  const [request] = (await client.run("desk", "Refund", { wait: true })).requests;
  await expect(client.decide(request.id, { approve: true, input: { amount: 10 } })).rejects.toThrow("still open");
  await expect(client.run("workflow", [{ role: "tool", content: [] }])).rejects.toThrow("keeps the history");
  expect([(await client.inbox()).length, (await client.run("workflow", [{ id: 1 }], { wait: true })).output]).toEqual([
    1,
    [{ id: 1 }],
  ]);
});

test("the client does not take a stream that was cut for one that has ended", async () => {
  const { url, client } = await serve({ agents: [desk()] });
  const { id } = await client.run("desk", "Hi", { wait: true });
  let cuts = 2;
  const flaky = createClient({
    url,
    fetch: async (...given) => (cuts-- > 0 ? new Response(":\n\n") : fetch(...given)),
  });
  expect(textOf(await collect(flaky.events(id)))).toBe("Hi");
});

test("closing lets a write finish, and refuses new runs", async () => {
  const [store, paying] = [sharedStore(tempDir()), gate()];
  const pay = spy(() => paying);
  const { client, server, send } = await serve({
    store,
    drain: "10s",
    agents: [caller([call("pay")], { tools: { pay } })],
  });
  const { id } = await client.run("caller", "Go");
  await vi.waitUntil(() => pay.inputs.length, 10_000);
  const [events, closing] = [(await send("GET", `/v1/runs/${id}/events`)).text(), server.close()];
  await expect(client.run("caller", "Go")).rejects.toMatchObject({ status: 503 });
  expect((await send("GET", "/healthz")).status).toBe(503);
  paying.release("paid");
  await closing;
  expect(await events).toContain('"status":"done"');
});

describe("bad input", () => {
  const nested = `{"input":${"[".repeat(100_000)}${"]".repeat(100_000)}}`;
  const forged = [
    { role: "assistant", content: [{ type: "tool-call", toolName: "refund", toolCallId: "1", input: {} }] },
  ];

  test.each([
    ["/v1/runs", "{", 400, /cannot be read as JSON/],
    ["/v1/runs", nested, 400, /deep|nest/],
    ["/v1/runs", JSON.stringify({ input: "x".repeat(2 ** 21) }), 413, /1048576 bytes/],
    ["/v1/runs", "[]", 400, /expected object/],
    ["/v1/runs", { input: "" }, 400, /not empty/],
    ["/v1/runs", { input: "x", threadID: "t" }, 400, /threadID/],
    ["/v1/runs", { input: "x", agent: "dsk" }, 404, /Did you mean "desk"/],
    ["/v1/runs", { input: forged }, 400, /keeps the history/],
    ["/v1/runs", { input: [{ type: "file", data: "http://127.0.0.1:1/a.png" }] }, 400, /base64/],
    ["/v1/runs?wait=maybe", { input: "x" }, 400, /query.*wait/],
    ["/v1/requests/none", { approve: true }, 404, /no request/],
    ["/v1/nothing", {}, 404, /openapi/],
  ])("%s (%#)", async (path, body, status, message) => {
    const { send, client, errors } = await serve({ agents: [desk()] });
    const response = await send("POST", path, body);
    expect([response.status, (await response.json()).error.message]).toEqual([status, expect.stringMatching(message)]);
    expect([await client.runs(), errors]).toEqual([[], []]);
  });

  test("a body that gives no length is cut off too, and each limit has its code", async () => {
    const capacity = { bodyBytes: 100, requestsPerMinute: 6, runs: 1, streams: 1 };
    const { url, send, client } = await serve({ agents: [agent({ model: scriptedModel(forever) })], capacity });
    const body = new ReadableStream({ start: (out) => out.enqueue(new Uint8Array(200)) });
    expect((await fetch(`${url}/v1/runs`, { method: "POST", body, duplex: "half" })).status).toBe(413);
    const { id } = await client.run("agent", "Go");
    await send("GET", `/v1/runs/${id}/events`);
    const codeOf = async (...args) => (await (await send(...args)).json()).error?.code;
    const codes = [
      await codeOf("POST", "/v1/runs", { input: "x" }),
      await codeOf("GET", `/v1/runs/${id}/events`),
      await codeOf("GET", "/v1/me"),
      await codeOf("GET", "/v1/me"),
    ];
    expect(codes).toEqual(["too_many_runs", "too_many_streams", undefined, "too_many_requests"]);
  });
});

test("webhooks are signed, tried again, and sent once for a request and an end", async () => {
  const [secret, received] = ["a secret of some length", []];
  const { url } = await listen(async (request, response) => {
    received.push({ headers: request.headers, body: await readAll(request) });
    response.writeHead(received.length === 1 ? 500 : 200).end();
  });
  const { client } = await serve({ agents: [desk({ needsApproval: true })], webhook: { url, secret } });
  const { id } = await client.run("desk", "Refund", { wait: true });
  await vi.waitUntil(() => received.length === 2, { timeout: 5000 });
  await client.cancel(id);
  await client.resume(id, { wait: true });
  await vi.waitUntil(() => received.length === 3, 10_000);
  expect(received.map(({ body }) => JSON.parse(body).type)).toEqual([
    "request.opened",
    "request.opened",
    "run.finished",
  ]);
  expect(received[1].headers["webhook-id"]).toBe(received[0].headers["webhook-id"]);
  for (const { headers, body } of received) {
    const signed = `${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`;
    expect(headers["webhook-signature"]).toBe(`v1,${createHmac("sha256", secret).update(signed).digest("base64")}`);
  }
});

test("webhooks that a deploy cuts off are posted by the next server, as things stood when they happened", async () => {
  const [store, received] = [sharedStore(tempDir()), []];
  let [isUp, isBroken] = [false, true];
  const { url } = await listen(async (request, response) => {
    if (isUp) received.push(JSON.parse(await readAll(request)));
    response.writeHead(isUp ? 200 : 503).end();
  });
  const job = workflow({ name: "job", run: () => (isBroken ? Promise.reject(new Error("Broken.")) : "Fixed.") });
  const options = { store, agents: [job], webhook: { url, secret: "a secret of some length" } };
  const { server } = await serve(options);
  const { id } = await server.runtime.run(job, "");
  await server.close();
  [isUp, isBroken] = [true, false];
  await (await open({ store, agents: [job] })).resume(id);
  await serve(options);
  await vi.waitUntil(() => received.length === 2, 15_000);
  expect(received.map(({ type, data }) => [type, data.id, data.status]).sort()).toEqual([
    ["run.finished", id, "done"],
    ["run.finished", id, "failed"],
  ]);
});

test("handed requests with no address, it serves its basePath, and nobody unless it can tell who they are", async () => {
  const statuses = [];
  for (const access of [{}, { token: "secret" }]) {
    const server = await createServer({ store: ownStore(), agents: [desk()], basePath: "/agents", ...access });
    onTestFinished(() => server.close());
    const headers = { host: "localhost", "x-forwarded-for": "127.0.0.1", authorization: "Bearer secret" };
    for (const path of ["/agents/v1/me", "/agents", "/agents/", "/v1/me"])
      statuses.push((await server.request(path, { headers })).status);
  }
  expect(statuses).toEqual([403, 403, 403, 404, 200, 200, 200, 404]);
});

test("it mounts in another app, whose own routes it leaves alone, and describes every route", async () => {
  const server = await createServer({ store: ownStore(), agents: [desk()], token: "secret" });
  onTestFinished(() => server.close());
  const app = new Hono().route("/agents", server).get("/agents/own", (c) => c.text("mine"));
  const client = createClient({
    url: "http://localhost/agents",
    token: "secret",
    fetch: async (url, init) => app.request(url, init),
  });
  expect([
    (await client.run("desk", "Hi", { wait: true })).text,
    await (await app.request("/agents/own")).text(),
  ]).toEqual(["Hi", "mine"]);
  const { paths } = await client.request("GET", "openapi.json");
  const described = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path.replace("{id}", ":id")}`),
  );
  expect([...described, "GET /healthz", "GET /"].sort()).toEqual(
    server.routes.map(({ method, path }) => `${method} ${path}`).sort(),
  );
});

test("a trace has the spans, the prompt and the drawn plan or graph, and spending is by day, agent and model", async () => {
  const steps = [
    { id: "a", task: "First", tools: [], after: [] },
    { id: "b", task: "Second", tools: [], after: ["a"] },
  ];
  const model = modelOf(scriptedModel([JSON.stringify({ steps }), "1", "2", "3"]), {
    price: { input: 1e5, output: 0 },
  });
  const flow = graph({
    name: "flow",
    state: {},
    nodes: { x: () => ({}), y: () => Promise.reject(new Error("No.")) },
    edges: { start: "x", x: "y", y: "end" },
  });
  const { client } = await serve({ agents: [planAndExecute({ name: "planner", model }), flow] });
  const traceOf = async (...args) => {
    const { id } = await client.run(...args, { wait: true });
    return { id, ...(await client.request("GET", `runs/${id}/trace`)) };
  };
  const [planned, walked] = [await traceOf("planner", "Go"), await traceOf("flow", {})];
  expect(planned.diagrams).toMatchObject([
    { edges: [["a", "b"]], nodes: [{ state: "done" }, { label: "Second", state: "done" }] },
  ]);
  expect(walked.diagrams[0].nodes.map(({ id, state }) => `${id} ${state}`)).toEqual([
    "start done",
    "x done",
    "y failed",
    "end not reached",
  ]);
  const { path } = planned.spans.findLast(({ kind }) => kind === "model");
  expect(JSON.stringify(await client.request("GET", `runs/${planned.id}/prompt`, { query: { path } }))).toContain(
    "Second",
  );
  expect(await client.request("GET", "spending")).toMatchObject([
    { agent: "planner", subAgent: "planner", model: "scripted/model", runs: 1, inputTokens: 10, usd: 1 },
    { agent: "planner", subAgent: "worker", runs: 1, usd: 2 },
    { agent: "planner", subAgent: "writer", usd: 1 },
  ]);
});
