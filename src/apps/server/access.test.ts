import { request as httpRequest } from "node:http";
import { describe, expect, onTestFinished, test } from "vitest";
import { desk, serve } from "../../../test/support/server.ts";
import { ownStore } from "../../../test/support/stores.ts";
import { openStore } from "../../adapters/stores/open.ts";
import { readHeader } from "../../core/journal/store.ts";
import { openMemory } from "../../features/memory/index.ts";
import { workflow } from "../../index.ts";
import { createServer } from "./index.ts";

const CALLERS = {
  ann: { userId: "ann" },
  bob: { userId: "bob", approves: "own" },
  clerk: { userId: "clerk", approves: "all" },
  auditor: { admin: true },
  nobody: { userId: "" },
};
const authenticate = (request) => CALLERS[request.headers.get("authorization")?.slice("Bearer ".length)];

/** Ann has a paused run and a memory, both with a word that nobody else may see. */
async function shop() {
  const [memory, subject] = [await openMemory({ store: ownStore() }), desk({ needsApproval: true })];
  onTestFinished(() => memory.close());
  const served = await serve({ agents: [subject], authenticate, memory });
  const run = await served.as("ann").run("desk", "PRIVATE Refund", { threadId: "thread", key: "key", wait: true });
  const entry = await memory.remember({ userId: "ann", text: "PRIVATE", kind: "procedural" });
  return { ...served, memory, subject, run, entry, request: run.requests[0] };
}

test.each([undefined, "wrong", "bob"])(
  "on every route, the caller %s gets nothing of Ann's and changes nothing",
  async (token) => {
    const { server, send, run, entry, request, memory, subject, errors } = await shop();
    const message = { messageId: "m", role: "ROLE_USER", parts: [{ data: { approve: true } }] };
    const rpc = (method, params) => ({ jsonrpc: "2.0", id: 1, method, params });
    const bodies = [
      {},
      { approve: true },
      { approve: true, version: 1 },
      { input: "Hi", threadId: "thread" },
      { input: "Hi", key: "key" },
      { input: "Hi", userId: "ann" },
      {
        id: "thread",
        model: "desk",
        user: "ann",
        threadId: "thread",
        runId: "r",
        messages: [{ id: "m", role: "user", content: "Hi", parts: [{ type: "text", text: "Hi" }] }],
      },
      {
        id: "thread",
        messages: [
          {
            role: "assistant",
            parts: [{ type: "tool-refund", state: "approval-responded", approval: { id: request.id, approved: true } }],
          },
        ],
      },
      { threadId: "thread", runId: "r", resume: [{ interruptId: request.id, status: "resolved", payload: true }] },
      ...["GetTask", "CancelTask", "SubscribeToTask", "ListTasks"].map((method) => rpc(method, { id: run.id })),
      ...[{ taskId: run.id }, { contextId: "thread" }].map((to) =>
        rpc("SendMessage", { message: { ...message, ...to } }),
      ),
    ];
    const queries = ["", "?userId=ann", "?threadId=thread", "?search=PRIVATE", "?path=turn/1/model"];
    const headers = { "x-thread-id": "thread", ...(token && { authorization: `Bearer ${token}` }) };
    const routes = server.routes.filter(({ path }) => path !== "/" && path !== "/healthz");
    expect(routes.length).toBeGreaterThan(30);

    for (const { method, path } of routes) {
      for (const id of path.includes(":id") ? [run.id, request.id, entry.id, "thread", "desk"] : [""]) {
        // The other ids name threads that do not exist yet, whose streams never end.
        if (/(threads|chat)\/:id\/events/.test(path) && id !== "thread") continue;
        const tries =
          method === "POST"
            ? [...bodies.map((body) => ["", body]), ["?userId=ann", bodies[2]]]
            : queries.map((query) => [query]);
        for (const [query, body] of token === "bob" ? tries : tries.slice(0, 1)) {
          const response = await send(method, path.replace(":id", id) + query, body, headers);
          const where = `${method} ${path} ${id}${query} ${JSON.stringify(body)}`;
          expect(await response.text(), where).not.toMatch(/PRIVATE|One moment|Run refund/);
          if (token !== "bob") expect(response.status, where).toBe(401);
        }
      }
    }
    expect([
      await server.runtime.get(run.id),
      await memory.list({ userId: "ann" }),
      subject.refund.inputs,
      errors,
    ]).toEqual([run, [entry], [], []]);
    expect((await server.runtime.runs({ userId: "ann" })).map(({ id }) => id)).toEqual([run.id]);
    expect(await server.runtime.runs({ threadId: "thread" })).toHaveLength(1);
  },
);

test("approving is a right of its own, which neither the owner nor an admin has, and the decision names who had it", async () => {
  const { as, request, run, subject } = await shop();
  for (const who of ["ann", "auditor"]) {
    expect(await as(who).inbox()).toHaveLength(1);
    await expect(as(who).decide(request.id, { approve: true })).rejects.toMatchObject({ status: 403 });
  }
  await expect(as("clerk").get(run.id)).rejects.toMatchObject({ status: 404 });
  await as("clerk").decide((await as("clerk").inbox())[0].id, { approve: true, by: "the boss" });
  const events = [];
  for await (const event of as("auditor").events(run.id)) events.push(event);
  expect([events.find(({ type }) => type === "decision").decision.by, subject.refund.inputs.length]).toEqual([
    "clerk",
    1,
  ]);
});

test("a question is for its user, and not for an approver", async () => {
  const { as } = await serve({
    agents: [workflow({ run: (_, ctx) => ctx.ask("q", { question: "Which?" }) })],
    authenticate,
  });
  const [{ id }] = (await as("ann").run("workflow", {}, { wait: true })).requests;
  await expect(as("clerk").decide(id, { answer: "Mine" })).rejects.toMatchObject({ status: 404 });
  expect([await as("clerk").inbox({ limit: 1 }), (await as("ann").decide(id, { answer: "Hers" })).id]).toEqual([
    [],
    id,
  ]);
});

test("an owner cannot forge a result or data, read prompts, or join a thread that is nobody's", async () => {
  const { as, run, errors } = await shop();
  await as("auditor").run("desk", "Hi", { threadId: "house", wait: true });
  const ann = as("ann");
  const tries = [
    ann.fork(run.id, { results: { refund: 1 } }),
    ann.fork(run.id, { liveWrites: true }),
    ann.run("desk", "Hi", { data: {} }),
    ann.request("GET", `runs/${run.id}/trace`),
    ann.run("desk", "Hi", { threadId: "house" }),
    as("nobody").runs(),
  ];
  expect((await Promise.allSettled(tries)).map(({ reason }) => reason?.status)).toEqual([403, 403, 403, 403, 404, 500]);
  expect([errors.length, (await ann.fork(run.id, { wait: true })).userId]).toEqual([1, "ann"]);
});

describe("where a request comes from", () => {
  const statusOf = (url, headers) =>
    new Promise((resolve) =>
      httpRequest(`${url}/v1/runs`, { headers }, (response) => resolve(response.resume().statusCode)).end(),
    );

  test.each([
    [{}, 200],
    [{ host: "localhost:80", origin: "http://localhost:81" }, 403],
    [{ host: "localhost:81", origin: "http://localhost:81" }, 200],
    [{ host: "evil.example" }, 403],
    [{ host: "127.0.0.1.evil.example" }, 403],
    [{ origin: "https://evil.example" }, 403],
    [{ origin: "null" }, 403],
    [{ origin: "https://app.example" }, 200],
    [{ "x-forwarded-for": "203.0.113.9" }, 403],
  ])("%j gets %d from an open server", async (headers, status) => {
    const { url } = await serve({ agents: [desk()], origins: ["https://app.example"] });
    expect(await statusOf(url, headers)).toBe(status);
  });

  test("a token lifts the check of the host, and not that of the origin", async () => {
    const { url, send } = await serve({ agents: [desk()], token: "secret", origins: ["https://app.example"] });
    const known = { authorization: "Bearer secret", host: "agents.example" };
    expect([await statusOf(url, known), await statusOf(url, { ...known, origin: "https://evil.example" })]).toEqual([
      200, 403,
    ]);
    const { headers } = await send("OPTIONS", "/v1/runs", undefined, { origin: "https://app.example" });
    expect(headers.get("access-control-allow-origin")).toBe("https://app.example");
  });

  test("an open server stays on loopback, and a token that is not set is no token", async () => {
    const { server } = await serve({ agents: [desk()] });
    await expect(server.listen({ host: "0.0.0.0", port: 0 })).rejects.toThrow("anyone could use it");
    await expect(createServer({ store: ownStore(), agents: [desk()], token: undefined })).rejects.toThrow(
      "token must be a non-empty string",
    );
  });
});

test("a run gets the server's launch, and no request can set that or the runtime's other options", async () => {
  const store = await openStore(ownStore());
  onTestFinished(() => store.close());
  const { send } = await serve({ agents: [desk()], store, launch: { file: "ours.ts" } });
  const { id } = await (await send("POST", "/v1/runs?wait=true", { input: "Hi" })).json();
  const extra = { launch: { file: "theirs.ts" }, onStart: "x", retry: false };
  for (const path of ["/v1/runs", `/v1/runs/${id}/fork`])
    for (const [name, value] of Object.entries(extra))
      expect((await send("POST", path, { input: "Hi", [name]: value })).status).toBe(400);
  await send("POST", `/v1/runs/${id}/fork?wait=true`, {});
  await send("POST", "/v1/chat/completions", { model: "desk", messages: [{ role: "user", content: "Hi" }], ...extra });
  const headers = await Promise.all((await store.runs({})).map((run) => readHeader(store, run.id)));
  expect(headers.map(({ launch }) => launch.file)).toEqual(["ours.ts", "ours.ts", "ours.ts"]);
});

test("an agent that is only for admins is neither listed nor started for anyone else", async () => {
  const report = workflow({ name: "report", run: () => "Takings." });
  const { as } = await serve({ agents: [report, desk()], adminOnly: [report], authenticate });
  const names = async (caller) => (await as(caller).agents()).map(({ name }) => name);
  expect([await names("clerk"), await names("auditor")]).toEqual([["desk"], ["report", "desk"]]);
  await expect(as("clerk").run("report", null)).rejects.toMatchObject({ code: "agent_not_found" });
  expect(await as("ann").request("POST", "runs?wait=true", { body: { input: "Hello" } })).toMatchObject({
    agent: "desk",
  });
  expect(await as("auditor").run("report", null, { wait: true })).toMatchObject({ text: "Takings." });
  await expect(createServer({ agents: [desk()], adminOnly: [report] })).rejects.toThrow(/adminOnly/);
});

test("nor can a user try its failed run again", async () => {
  let tries = 0;
  const report = workflow({ name: "report", run: () => Promise.reject(new Error(`Try ${++tries} failed.`)) });
  const { as } = await serve({ agents: [desk(), report], adminOnly: [report], authenticate });
  const { id } = await as("auditor").run("report", null, { userId: "ann", wait: true });
  await expect(as("ann").resume(id, { wait: true })).rejects.toMatchObject({ code: "not_allowed" });
  await as("auditor").resume(id, { wait: true });
  expect(tries).toBe(2);
});
