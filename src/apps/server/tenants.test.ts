import { expect, onTestFinished, test } from "vitest";
import { desk } from "../../../test/support/desk.ts";
import { gate, spy, tempDir } from "../../../test/support/helpers.ts";
import { serve } from "../../../test/support/server.ts";
import { sharedStore } from "../../../test/support/stores.ts";
import { evaluate } from "../../features/evals/index.ts";
import { openMemory } from "../../features/memory/index.ts";
import { workflow } from "../../index.ts";
import { ROUTES } from "./app.ts";

const ROLES = {
  user: { userId: "ann" },
  "own approver": { userId: "ann", approves: "own" },
  approver: { userId: "amy", approves: "others", roles: ["finance"] },
  "approver of all": { userId: "ann", approves: "all" },
  sender: { signals: true },
  admin: { userId: "ann", admin: true, approves: "all", signals: true },
  app: { admin: true, approves: "all" },
};
const OUTSIDERS = Object.entries(ROLES).flatMap(([name, role]) => [
  [`${name} of another tenant`, { ...role, tenantId: "globex" }],
  ...(role.admin ? [] : [[`${name} of no tenant`, role]]),
]);

const authenticate = (request) => JSON.parse(request.headers.get("x-caller"));
const waiter = workflow({ name: "waiter", run: (_, ctx) => ctx.waitForSignal("paid", { name: "bank" }) });

/** A server on which the tenant "acme" has one of everything, each with the word SECRET. */
async function deployment() {
  const store = sharedStore(tempDir());
  const memory = await openMemory({ store });
  onTestFinished(() => memory.close());
  const tools = {
    refund: spy(undefined, { needsApproval: true }),
    help: spy((_, ctx) => ctx.escalate("SECRET")),
    ask: { inputSchema: { type: "object" } },
  };
  const subject = desk(tools);
  const served = await serve({ store, memory, agents: [subject, waiter], authenticate, concurrency: 0 });
  const { runtime } = served.server;
  const ann = { tenantId: "acme", userId: "ann" };
  const done = await runtime.run(subject, 'do refund {"to":"SECRET"}', { ...ann, threadId: "done", key: "k" });
  await runtime.decide(done.requests[0].id, { approve: false, by: "amy", reason: "SECRET" });
  await runtime.resume(done.id);
  for (const name of ["refund", "help", "ask"])
    await runtime.run(subject, `do ${name} {"to":"SECRET"}`, { ...ann, threadId: name });
  await runtime.run(waiter, "SECRET", { ...ann, threadId: "waiting" });
  await runtime.schedule(subject, "SECRET", { ...ann, id: "daily", cron: "@yearly" });
  const rule = await memory.remember({ ...ann, kind: "procedural", text: "SECRET" });
  await evaluate(
    { name: "SECRET", agent: desk({}), cases: [{ input: "SECRET", expected: "No" }] },
    { store, tenantId: "acme" },
  );

  const acme = { tenantId: "acme" };
  const state = () =>
    Promise.all([
      runtime.runs(acme),
      runtime.inbox(acme),
      runtime.decisions(acme),
      runtime.schedules(acme),
      memory.list(ann),
    ]);
  const [runs, requests] = await state();
  const ids = {
    runs: runs.map(({ id }) => id),
    threads: ["done", "refund", "help", "ask", "waiting"],
    requests: requests.map(({ id }) => id),
    schedules: ["daily"],
    memory: [rule.id],
  };
  return { ...served, state, ids, done, tools };
}

/** The values of a route's `:id`. */
function idsFor(path, ids) {
  const [, kind] = /^\/v1\/(?:ag-ui\/(?=threads))?([\w-]+)\/:id/.exec(path) ?? [];
  const known = { ...ids, chat: ids.threads, "ag-ui": ["desk"], a2a: ["desk"] }[kind];
  if (path.includes(":id")) expect(known, `the ids for ${path}`).toBeDefined();
  return known ?? [""];
}

/** For each route that takes a body, the bodies and headers that name the other tenant's things. */
function bodiesFor({ ids, done }) {
  const eachThread = (body) => ids.threads.map(body);
  const eachRequest = (body) => ids.requests.flatMap((id) => eachThread((threadId) => body(id, threadId)));
  const rpc = (method, params) => ({ jsonrpc: "2.0", id: 1, method, params });
  const a2a = (fields) =>
    rpc("SendMessage", { message: { messageId: "m", role: "ROLE_USER", parts: [{ text: "Hi" }], ...fields } });
  const said = { id: "m", role: "user", content: "Hi", parts: [{ type: "text", text: "Hi" }] };
  const approval = (id) => ({
    type: "tool-refund",
    state: "approval-responded",
    toolCallId: "c",
    approval: { id, approved: true },
  });
  return {
    "POST /v1/runs": [
      { input: "Hi", key: "k" },
      { input: "Hi", tenantId: "acme" },
      ...["queue", "steer", "supersede"].flatMap((ifBusy) =>
        eachThread((threadId) => ({ input: "Hi", threadId, ifBusy })),
      ),
    ],
    "POST /v1/runs/:id/fork": [{}],
    "POST /v1/requests/:id": [{ approve: true }, { answer: "Yes" }, { approve: true, tenantId: "acme" }],
    "POST /v1/signals": [{ name: "bank" }, { name: "bank", tenantId: "acme" }],
    "POST /v1/schedules": [
      { id: "daily", input: "Hi", cron: "@yearly" },
      ...eachThread((threadId) => ({ input: "Hi", threadId, cron: "@yearly" })),
    ],
    "POST /v1/threads/:id/rewind": ids.runs.map((before) => ({ before })),
    "POST /v1/threads/:id/regenerate": ids.runs.map((runId) => ({ runId, key: "again" })),
    "POST /v1/threads/:id/takeover": [{}],
    "POST /v1/threads/:id/messages": [{ text: "Hi" }],
    "POST /v1/threads/:id/hand-back": [{}],
    "POST /v1/memory/:id": [{ approve: true, version: 1 }],
    "POST /v1/chat": [
      ...eachThread((id) => ({ id, messages: [said] })),
      ...eachThread((id) => ({ id, messages: [said], trigger: "regenerate-message", messageId: done.id })),
      ...eachRequest((requestId, id) => ({
        id,
        messages: [{ id: done.id, role: "assistant", parts: [approval(requestId)] }],
      })),
    ],
    "POST /v1/ag-ui/:id": [
      ...eachThread((threadId) => ({ threadId, runId: "r", messages: [said] })),
      ...eachRequest((interruptId, threadId) => ({
        threadId,
        runId: "r",
        resume: [{ interruptId, status: "cancelled" }],
      })),
    ],
    "POST /v1/chat/completions": eachThread((thread) => ({
      model: "desk",
      messages: [said],
      user: "ann",
      headers: { "x-thread-id": thread },
    })),
    "POST /v1/a2a/:id": [
      ...eachThread((contextId) => a2a({ contextId })),
      ...ids.runs.flatMap((id) => [
        a2a({ taskId: id }),
        ...["GetTask", "SubscribeToTask", "CancelTask"].map((method) => rpc(method, { id })),
      ]),
    ],
  };
}

const QUERIES = { userId: "ann", threadId: "refund", search: "SECRET", path: "turn/1/model", tenantId: "acme" };

/** Calls some routes with every id, body and query that names the tenant's things, and gives each response as a line. */
async function callAll(subject, caller, routes) {
  const [lines, bodies] = [[], bodiesFor(subject)];
  for (const { at, body, query } of routes) {
    const [method, path] = at.split(" ");
    if (body) expect(bodies[at], `the bodies for ${at}`).toBeDefined();
    const queries = [
      "",
      ...(query?.shape?.runId ? subject.ids.runs.map((id) => `?runId=${id}`) : []),
      ...Object.entries(QUERIES).flatMap(([name, value]) =>
        name === "tenantId" || query?.shape?.[name] ? `?${name}=${value}` : [],
      ),
    ];
    for (const id of idsFor(path, subject.ids))
      for (const { headers, ...sent } of bodies[at] ?? [{}])
        for (const search of queries) {
          const response = await subject.server.request(path.replace(":id", id) + search, {
            method,
            body: body && JSON.stringify(sent),
            headers: {
              ...headers,
              "content-type": "application/json",
              "a2a-version": "1.0",
              "x-caller": JSON.stringify(caller),
            },
          });
          lines.push(`${at} ${response.status} ${await textOf(response, /(threads|chat)\/:id\/events/.test(path))}`);
        }
  }
  return lines;
}

/** A thread's stream stays open, so it is read until it has caught up. */
async function textOf(response, isEndless) {
  if (!isEndless || !response.ok) return response.text();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let quiet; !quiet; ) {
    const { value } = await Promise.race([
      reader.read(),
      new Promise((resolve) => setTimeout(resolve, text ? 30 : 5000, {})),
    ]);
    [text, quiet] = [text + (value ?? ""), !value];
  }
  await reader.cancel();
  return text;
}

test.each(OUTSIDERS)("the %s gets nothing and changes nothing, on any route", async (_, caller) => {
  const subject = await deployment();
  const before = await subject.state();
  const lines = await callAll(subject, caller, ROUTES);
  expect(lines.filter((line) => /SECRET|acme/.test(line) || / 500 /.test(line))).toEqual([]);
  expect(
    lines.filter((line) => /^\w+ \/v1\/((runs|requests|memory)\/:id\S*|threads\/:id\/takeover) 2/.test(line)),
  ).toEqual([]);
  const listed = lines.filter((line) => /^GET \S+ 200/.test(line));
  expect(
    listed.filter((line) => [...subject.ids.runs, ...subject.ids.requests].some((id) => line.includes(id))),
  ).toEqual([]);
  expect([await subject.state(), subject.tools.refund.inputs, subject.errors]).toEqual([before, [], []]);
});

test("the same calls give the tenant's own admin its data, on every route that reads", async () => {
  const subject = await deployment();
  const reads = ROUTES.filter(({ at }) => at.startsWith("GET"));
  const lines = await callAll(subject, { ...ROLES.admin, tenantId: "acme" }, reads);
  const without = reads.filter(
    ({ at }) => !lines.some((line) => line.startsWith(`${at} 200`) && /SECRET|refund/.test(line)),
  );
  expect(without.map(({ at }) => at)).toMatchInlineSnapshot(`
    [
      "GET /v1/requests/count",
      "GET /v1/threads/:id/grants",
      "GET /v1/takeovers",
      "GET /v1/threads/:id/takeover",
      "GET /v1/me",
      "GET /v1/agents",
      "GET /v1/runs/:id/span",
      "GET /v1/spending",
      "GET /v1/spending/tenants",
      "GET /v1/models",
      "GET /.well-known/agent-card.json",
      "GET /v1/a2a/:id/.well-known/agent-card.json",
      "GET /v1/openapi.json",
    ]
  `);
});

test("a stream that is open on an unused id says nothing when another tenant takes that id", async () => {
  const { server } = await deployment();
  const headers = { "x-caller": JSON.stringify({ ...ROLES.admin, tenantId: "globex" }) };
  const response = await server.request("/v1/threads/next/events", { headers });
  await server.runtime.run("desk", "SECRET", { tenantId: "acme", userId: "ann", threadId: "next" });
  expect(await textOf(response, true)).not.toMatch(/SECRET|runId/);
});

test("spending is the tenant's own, and a caller's data reaches their own runs", async () => {
  const { send, server } = await deployment();
  const as = (caller) => async (method, path, body) =>
    (await send(method, `/v1/${path}`, body, { "x-caller": JSON.stringify(caller) })).json();
  const [platform, bob] = [as(ROLES.app), as({ tenantId: "globex", userId: "bob", data: { plan: "gold" } })];
  const runsIn = async (query) => (await platform("GET", `spending${query}`)).reduce((sum, { runs }) => sum + runs, 0);
  const acmes = await runsIn("");
  const run = await bob("POST", "runs?wait=true", { input: "Hi" });
  expect([await runsIn("?tenantId=acme"), await runsIn("?tenantId=globex"), await runsIn("")]).toEqual([
    acmes,
    1,
    acmes + 1,
  ]);
  expect([run.tenantId, (await bob("GET", "me")).data]).toEqual(["globex", undefined]);
  expect(JSON.stringify(await platform("GET", `runs/${run.id}/recording`))).toContain("gold");

  const reply = await platform("POST", "runs?wait=true", { input: "Hi", threadId: run.threadId });
  const named = await platform("POST", "runs?wait=true&tenantId=initech", { input: "Hi" });
  expect([reply, named]).toMatchObject([{ tenantId: "globex", userId: "bob" }, { tenantId: "initech" }]);
  // The platform's ann is not the tenant's.
  const [{ id }] = await server.runtime.inbox();
  expect(
    await as({ userId: "ann", admin: true, approves: "own" })("POST", `requests/${id}`, { approve: true }),
  ).toMatchObject({ error: { code: "not_allowed" } });
  expect(await as({ userId: "ann", admin: true, tenantId: null })("GET", "runs")).toMatchObject({
    error: { code: "internal" },
  });
});

test("one tenant cannot take all of a server's capacity", async () => {
  const done = gate();
  const slow = workflow({ name: "slow", run: (_, ctx) => ctx.step("work", () => done) });
  const { send } = await serve({ agents: [slow], authenticate, capacity: { runs: 4 } });
  const statuses = [];
  for (const tenantId of ["acme", "acme", "acme", "globex"])
    statuses.push(
      (await send("POST", "/v1/runs", {}, { "x-caller": JSON.stringify({ tenantId, userId: "ann" }) })).status,
    );
  done.release();
  expect(statuses).toEqual([202, 202, 429, 202]);
});
