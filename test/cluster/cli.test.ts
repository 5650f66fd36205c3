import { randomUUID } from "node:crypto";
import { copyFileSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { hasMemory, isMissing, openStore } from "../../src/adapters/stores/open.ts";
import { openMemory } from "../../src/features/memory/index.ts";
import { workflow } from "../../src/index.ts";
import { spender } from "../support/budgets.ts";
import { call, caller, open, spy } from "../support/helpers.ts";
import { project, source } from "../support/project.ts";
import { deskProject, expectOutput, READ_ONLY_COMMANDS } from "../support/read-only.ts";
import { relayTo } from "../support/relay.js";
import { sql } from "../support/servers.js";
import { newPostgresUrl, serverAt } from "../support/stores.ts";

const until = (check) => vi.waitFor(check, { timeout: 60_000, interval: 100 });

const FILES = {
  "a.ts": source(`
const pay = tool({ inputSchema: { type: "object" }, needsApproval: true, once: () => "order", execute: async () => {
  log("paying");
  await new Promise((resolve) => setTimeout(resolve, 3000));
  log("paid");
} });
const poison = tool({ inputSchema: { type: "object" }, effect: "read", execute: () => process.kill(process.pid, "SIGKILL") });
const doing = (name) => scriptedModel(({ turn }) => turn > 1 ? "Done." : call(name));
export default [agent({ name: "desk", model: doing("pay"), tools: { pay } }), agent({ name: "killer", model: doing("poison"), tools: { poison } })];`),
};

/** A server that executes nothing, and a way to start workers. */
async function deployed() {
  const here = project(FILES);
  const args = ["a.ts", "--temporal", serverAt("TEST_TEMPORAL"), { env: { STEPWELL_STORE: newPostgresUrl() } }];
  const server = here.stepwell("serve", "--port", "0", "--concurrency", "0", ...args);
  const url = await until(() => /http:\S+\/v1/.exec(server.output.stderr)[0]);
  const send = async (path, body) => {
    const post = body && {
      method: "POST",
      body: JSON.stringify(body),
      headers: { "content-type": "application/json" },
    };
    return (await fetch(url + path, post)).json();
  };
  const rested = (id) =>
    until(async () => {
      const run = await send(`/runs/${id}`);
      expect(run.status === "done" || run.error || run.requests[0]).toBeTruthy();
      return run;
    });
  return {
    ...here,
    server,
    send,
    rested,
    env: args.at(-1),
    worker: (...more) => here.stepwell("worker", ...more, ...args),
  };
}

test("a server hands its runs to a worker, which finishes a payment before it heeds SIGTERM", async () => {
  const { server, send, rested, worker: startWorker, read } = await deployed();
  const worker = startWorker();
  const { id, requests } = await rested((await send("/runs", { agent: "desk", input: "Go." })).id);
  await send(`/requests/${requests[0].id}`, { approve: true });
  await until(() => expect(read("log.txt")).toBe("paying\n"));
  worker.child.kill("SIGTERM");
  expect([(await worker).status, read("log.txt"), (await rested(id)).text]).toEqual([0, "paying\npaid\n", "Done."]);
  server.child.kill("SIGTERM");
  expect((await server).status).toBe(0);
  expect(worker.output.stderr).toMatch(new RegExp(`through Temporal.*done · run ${id}`, "s"));
  expect(worker.output.stderr + server.output.stderr).not.toMatch(/for-tests|error|warn/i);
});

test("runs that no worker picks up are reported, once for each agent", async () => {
  const { server, send, stepwell, env } = await deployed();
  const start = (agent) => send("/runs", { agent, input: "Go." });
  const [{ id }] = [await start("desk"), await start("desk"), await start("killer")];
  expect((await stepwell("show", id, env)).stderr).toContain("The run is waiting for a free worker");
  await until(() => expect(server.output.stderr).toContain('has the agent "killer"'));
  expect(server.output.stderr.match(/No worker has picked up run \w+/g)).toEqual([
    expect.stringContaining(id),
    expect.any(String),
  ]);
});

test("a command that only reads creates no tables", async () => {
  const [{ stepwell }, url] = [project(FILES), newPostgresUrl()];
  for (const command of ["runs", "inbox", "memory"]) expect((await stepwell(command, "--store", url)).status).toBe(0);
  expect((await stepwell("check", "a.ts", "--store", url)).stderr).toMatch(/^(?!.*for-tests).*There is no store/);
  expect(await isMissing(url)).toBe(true);
  await open({ store: url });
  expect((await stepwell("memory", "--store", url)).status).toBe(0);
  expect([await isMissing(url), await hasMemory(url)]).toEqual([false, false]);
});

const fixture = (name) => join(import.meta.dirname, "../fixtures", name);

/** A database that the previous release has written. */
async function oldDatabase() {
  const [server, database] = [serverAt("TEST_POSTGRES"), `old_${randomUUID().slice(0, 8)}`];
  await sql(server, `CREATE DATABASE ${database}`);
  const url = server.replace(/postgres$/, database);
  await sql(url, readFileSync(fixture("v1.sql"), "utf8"));
  return url;
}

const versionOf = async (url) => (await sql(url, "SELECT version FROM stepwell.parts WHERE name = 'runs'"))[0].version;

test.each(READ_ONLY_COMMANDS)("%s reads a database of version 1 and does not migrate it", async (...row) => {
  const url = await oldDatabase();
  await expectOutput(url, row);
  expect(await versionOf(url)).toBe(1);
});

test("a server migrates a database of version 1 at its start, though it executes nothing", async () => {
  const url = await oldDatabase();
  const flags = ["--port", "0", "--concurrency", "0", "--temporal", serverAt("TEST_TEMPORAL"), "--store", url];
  const { output } = deskProject().stepwell("serve", "desk.ts", ...flags);
  await until(() => expect(output.stderr).toContain("Serving"));
  expect(await versionOf(url)).toBe(2);
});

test("a store of version 1 is copied without being migrated", async () => {
  const [{ json, dir }, to] = [project(), newPostgresUrl()];
  const from = join(dir, "v1.db");
  copyFileSync(fixture("v1.db"), from);
  expect(await json("store", "copy", from, to)).toMatchObject({ runs: 12, unfinished: 10, memories: 3 });
  expect(readFileSync(from).equals(readFileSync(fixture("v1.db")))).toBe(true);
  expect(await json("inbox", "--store", to)).toHaveLength(6);
});

test("a run that keeps killing its workers is parked with a reason", async () => {
  const { send, rested, worker } = await deployed();
  const { id } = await send("/runs", { agent: "killer", input: "Go." });
  for (let deaths = 0; deaths < 5; deaths++) expect((await worker()).status).toBe("SIGKILL");
  worker();
  expect(await rested(id)).toMatchObject({ status: "paused", error: { code: "crash_loop" } });
}, 240_000);

test("a store is copied whole, and its paused run, once keys and memory work in PostgreSQL", async () => {
  const [{ stepwell, json, dir, read }, to] = [project(FILES), newPostgresUrl()];
  const from = join(dir, ".stepwell/runs.db");
  const paused = await json("run", "a.ts", "Go.");
  const embedder = {
    specificationVersion: "v3",
    provider: "test",
    modelId: "lengths",
    doEmbed: async ({ values }) => ({ embeddings: values.map((text) => [1 / 3, text.length, -0.1]) }),
  };
  const [runtime, memory] = [await open({ store: from }), await openMemory({ store: from, embedder })];
  const ship = spy(() => "\0😀".repeat(9000), { once: ({ id }) => id });
  const shipping = (id) => caller([call("ship", { id })], { tools: { ship } });
  for (const threadId of ["kept", "gone"])
    await runtime.run(shipping(threadId), "Go\0.", { threadId, userId: "ann", key: threadId });
  await runtime.deleteThread("gone");
  for (const text of ["Keeps bees\0.", "Lives by the harbour."]) await memory.remember({ userId: "ann", text });
  await Promise.all([runtime.close(), memory.close()]);
  const before = readFileSync(from);

  expect(await json("store", "copy", from, to)).toEqual({ runs: 2, unfinished: 1, onceKeys: 2, memories: 2 });
  expect(readFileSync(from).equals(before)).toBe(true);
  const contentsOf = async (place) => {
    const [store, memory] = [await openStore(place), await openMemory({ store: place, embedder })];
    onTestFinished(() => Promise.all([store.close(), memory.close()]));
    const runs = await store.runs({});
    const recalled = (await memory.recall({ userId: "ann", query: "bee" })).map(({ score, ...entry }) => [
      score.toFixed(4),
      entry,
    ]);
    const saving = memory.remember({ userId: "bob", text: "Is new." });
    await (place === to ? saving : expect(saving).rejects.toMatchObject({ code: "store_moved" }));
    return [
      runs,
      await Promise.all(runs.map(({ id }) => store.read(id))),
      await store.requests({ open: true }),
      recalled,
    ];
  };
  expect(await contentsOf(to)).toEqual(await contentsOf(from));
  const again = await stepwell("store", "copy", to);
  expect([again.status, again.stderr]).toEqual([1, expect.stringContaining("nothing was copied")]);

  const elsewhere = await stepwell("store", "copy", newPostgresUrl());
  expect([elsewhere.status, elsewhere.stderr]).toEqual([1, expect.stringMatching(/^(?!.*for-tests).*has moved to/)]);
  const forgetful = await stepwell("approve", paused.requests[0].id);
  expect([forgetful.status, forgetful.stderr]).toEqual([1, expect.stringContaining("has moved to postgres://")]);

  const inbox = await stepwell("inbox", "--store", to);
  expect([inbox.stdout + inbox.stderr]).toEqual([expect.not.stringContaining("for-tests")]);
  expect((await stepwell("approve", paused.requests[0].id, "--store", to)).stdout).toBe("Done.\n");
  for (const id of ["kept", "gone"]) await (await open({ store: to })).run(shipping(id), "Again.", { userId: "ann" });
  expect([read("log.txt"), ship.inputs.length]).toEqual(["paying\npaid\n", 2]);

  rmSync(`${from}.moved`);
  expect((await stepwell("store", "copy", to)).status).toBe(1);
  expect((await stepwell("cancel", paused.id)).status, "a copy that fails leaves no mark").toBe(0);
});

test("a copied store has its waits, its kept signals and the keys of consumed ones", async () => {
  const { dir, json } = project(FILES);
  const [store, to] = [join(dir, "runs.db"), newPostgresUrl()];
  const flow = workflow({ name: "flow", run: (name, ctx) => ctx.waitForSignal("wait", { name }) });
  const runtime = await open({ store });
  const { id: runId } = await runtime.run(flow, "late");
  for (const payload of [1, 2]) await runtime.signal("early", payload, { key: `d${payload}` });
  await runtime.run(flow, "early");
  await runtime.close();
  await json("store", "copy", store, to);
  const moved = await open({ store: to });
  expect(await moved.signal("late")).toEqual({ status: "delivered", runId });
  expect((await moved.signal("early", 1, { key: "d1" })).status).toBe("repeat");
  expect((await moved.run(flow, "early")).output).toBe(2);
});

test("a copied store has what was spent of its budgets", async () => {
  const [{ json, dir }, to] = [project(), newPostgresUrl()];
  const [store, budgets] = [join(dir, "runs.db"), () => [{ key: "all", usd: 5, per: "month" }]];
  const runtime = await open({ store, budgets });
  await runtime.run(spender(), "Hi.");
  await runtime.close();
  await json("store", "copy", store, to);
  expect(await (await open({ store: to, budgets })).budgets()).toMatchObject([{ used: 1 }]);
});

test("a copied store has its pending notifications and schedules, and still deletes a fork with its source", async () => {
  const [{ json, dir }, to, told] = [project(), newPostgresUrl(), []];
  const store = join(dir, "runs.db");
  const runtime = await open({ store, onRequest: () => Promise.reject(new Error("down")), onError() {} });
  const subject = caller([call("pay")], { tools: { pay: spy(undefined, { needsApproval: true }) } });
  const { requests } = await runtime.run(subject, "Go.");
  await runtime.fork((await runtime.run(caller([call("none")]), "Hi.", { threadId: "t" })).id);
  const schedule = await runtime.schedule(subject, "Go.", { cron: "@yearly", threadId: "t" });
  await runtime.close();
  await json("store", "copy", store, to);
  const moved = await open({ store: to, onRequest: ({ id }) => void told.push(id) });
  await vi.waitUntil(() => told.length > 0, 15_000);
  expect(await moved.schedules()).toEqual([schedule]);
  await moved.deleteThread("t");
  expect([told, (await moved.runs()).length, await moved.schedules()]).toEqual([[requests[0].id], 1, []]);
});

test("a store is not copied from under a run, which goes on", async () => {
  const { stepwell, dir } = project();
  let copied;
  const copy = spy(async () => {
    copied = await stepwell("store", "copy", "runs.db", newPostgresUrl());
  });
  const runtime = await open({ store: join(dir, "runs.db") });
  expect((await runtime.run(caller([call("copy")], { tools: { copy } }), "Go.")).status).toBe("done");
  expect([copied.status, copied.stderr]).toEqual([1, expect.stringContaining("Stop it first")]);
});

test("a copy whose commit is not answered leaves the file retired, and is found by the next try", async () => {
  const [{ stepwell, json }, relay] = [project(FILES), await relayTo(newPostgresUrl())];
  onTestFinished(relay.close);
  const { id } = await json("run", "a.ts", "Go.");
  await open({ store: relay.url });
  relay.cutAfter = "COMMIT\0";
  expect((await stepwell("store", "copy", relay.url)).stderr).toContain("did not confirm that the copy was committed");
  expect((await stepwell("store", "copy", relay.url)).stderr).toContain("use the target as it is");
  expect((await stepwell("cancel", id)).stderr).toContain("has moved to");
  expect(await json("runs", "--store", relay.url)).toMatchObject([{ id, status: "paused" }]);
});

test("a copy keeps tenants apart, with their audit trail and their spending", async () => {
  const [{ json, dir }, to] = [project(), newPostgresUrl()];
  const from = join(dir, "runs.db");
  const runtime = await open({ store: from });
  const desk = caller([call("pay")], { tools: { pay: spy(undefined, { needsApproval: true }) } });
  for (const tenantId of ["acme", "globex"]) {
    const { requests } = await runtime.run(desk, "Pay", { tenantId, userId: "ann", key: "k" });
    await runtime.decide(requests[0].id, { approve: true, by: "amy" });
    await runtime.run(desk, "Pay", { tenantId, threadId: tenantId });
  }
  await runtime.close();
  await json("store", "copy", from, to);
  const [copy, original] = await Promise.all(
    [to, from].map(async (place) => {
      const [store, query] = [await openStore(place), { tenantId: "acme" }];
      onTestFinished(() => store.close());
      return [await store.runs(query), await store.requests({ ...query, open: true })];
    }),
  );
  expect([copy, copy.map(({ length }) => length)]).toEqual([original, [2, 1]]);
  const store = await openStore(to);
  onTestFinished(() => store.close());
  expect([
    await store.thread("acme"),
    await store.audit.list({ tenantId: "acme" }),
    await store.spending({ tenantId: "acme", since: "" }),
  ]).toMatchObject([{ tenantId: "acme" }, [{ facts: { by: "amy" } }], [{ runs: 2 }]]);
});
