import { inspect } from "node:util";
import pg from "pg";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { PostgresStore } from "../../src/adapters/stores/postgres/store.ts";
import { openMemory } from "../../src/features/memory/index.ts";
import { scriptedModel } from "../../src/features/testing/index.ts";
import { agent, createRuntime } from "../../src/index.ts";
import { call, caller, calls, delay, expectThreadUsable, forever, gate, open, spy } from "../support/helpers.ts";
import { relayTo } from "../support/relay.js";
import { desk, dictated, serve, textOf } from "../support/server.ts";
import { freePort, sql, startPooler, startPostgres } from "../support/servers.js";
import { newPostgresUrl, serverAt } from "../support/stores.ts";

const until = (check) => vi.waitFor(check, { timeout: 15_000, interval: 10 });
const schemaOf = (url) => new URL(url).searchParams.get("schema");

async function relayed() {
  const relay = await relayTo(newPostgresUrl());
  onTestFinished(relay.close);
  return relay;
}

describe("opening", () => {
  test("many at once create one store, with its memory", async () => {
    const store = newPostgresUrl();
    const opened = await Promise.all(
      Array.from({ length: 12 }, (_, n) => (n % 2 ? createRuntime : openMemory)({ store })),
    );
    await Promise.all(opened.map((each) => each.close()));
    const parts = await sql(
      store,
      `SELECT name, (SELECT count(*)::int FROM ${schemaOf(store)}.about) FROM ${schemaOf(store)}.parts ORDER BY 1`,
    );
    expect(parts).toEqual([
      { name: "memory", count: 1 },
      { name: "runs", count: 1 },
    ]);
  });

  test("a pool of one connection serves, whatever its program has done to types, and stays open", async () => {
    const url = new URL(serverAt("TEST_POSTGRES"));
    url.pathname = `d${Date.now()}`;
    await sql(serverAt("TEST_POSTGRES"), `CREATE DATABASE ${url.pathname.slice(1)}`);
    const pool = new pg.Pool({ connectionString: url.href, max: 1, types: { getTypeParser: () => () => "garbled" } });
    onTestFinished(() => pool.end());
    const [runtime, memory] = [await createRuntime({ store: pool }), await openMemory({ store: pool })];
    expect(await runtime.run(desk(), "Refund")).toMatchObject({ status: "done", text: "It is paid 5." });
    await memory.remember({ userId: "ann", text: "Keeps bees." });
    expect(await memory.recall({ userId: "ann", query: "bee" })).toMatchObject([{ text: "Keeps bees." }]);
    await Promise.all([runtime.close(), memory.close()]);
    expect((await pool.query("SELECT 1")).rowCount).toBe(1);
  });

  test("a user who may create nothing can use a store that is there", async () => {
    const store = newPostgresUrl();
    const [schema, url] = [schemaOf(store), new URL(store)];
    await sql(store, `CREATE ROLE ${schema} LOGIN PASSWORD 'plain'`);
    Object.assign(url, { username: schema, password: "plain" });
    await expect(createRuntime({ store: url.href })).rejects.toMatchObject({ code: "store_refused" });
    await open({ store });
    await sql(
      store,
      `GRANT USAGE ON SCHEMA ${schema} TO ${schema}; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ${schema} TO ${schema}`,
    );
    expect((await (await open({ store: url.href })).run(desk(), "Refund")).status).toBe("done");
  });

  test("a newer store and somebody else's schema are refused", async () => {
    const [newer, foreign] = [newPostgresUrl(), newPostgresUrl()];
    await open({ store: newer });
    await sql(newer, `UPDATE ${schemaOf(newer)}.parts SET version = 99`);
    await sql(foreign, `CREATE SCHEMA ${schemaOf(foreign)}; CREATE TABLE ${schemaOf(foreign)}.parts (sku text)`);
    await expect(createRuntime({ store: newer })).rejects.toMatchObject({ code: "store_too_new" });
    await expect(createRuntime({ store: foreign })).rejects.toThrow("does not belong to Stepwell, and was not changed");
  });

  test("a wrong URL, password or address gets one line at once, with no secret in it", async () => {
    const { host } = new URL(serverAt("TEST_POSTGRES"));
    const causes = {
      [`postgres://postgres:hunter2@${host}/postgres`]: "did not accept the user and password",
      [`postgres://postgres@${host}/postgres?password=hunter2`]: "did not accept the user and password",
      [`postgres://postgres@${host}/postgres`]: "did not accept the user and password",
      [`postgres://postgres:for-tests@${host}/nowhere`]: "has no such database",
      [`postgres://postgres:hunter2@127.0.0.1:${await freePort()}/postgres`]: "cannot be reached",
      [`postgres://postgres:hunter2@${host}/postgres?sslmode=verify-full`]: "failed the TLS handshake",
      [`postgres://postgres:hunter2#x@${host}/postgres`]: "percent-encoded",
      "postgres://app:p@hunter2?x@127.0.0.1/postgres": "percent-encoded",
      [`postgres://postgres:12/hunter2@${host}/postgres`]: "percent-encoded",
      [`postgres://postgres:hunter2@${host}/postgres?schema=a"b`]: "must have at most 63 characters",
      "postgres://postgres:hunter2@127.0.0.1:port/postgres": "cannot be read",
      "postgres:/postgres:hunter2@127.0.0.1/postgres": "a postgres:// URL",
      "host=127.0.0.1 password=hunter2": "a postgres:// URL",
    };
    for (const [store, cause] of Object.entries(causes)) {
      const error = await createRuntime({ store }).catch((error) => error);
      expect(error.message, store).toContain(cause);
      expect(error.message).not.toContain("\n");
      expect(inspect(error, { depth: 9 })).not.toMatch(/hunter2|for-tests/);
    }
  });
});

test.each(["read", "write"])("a turn with one %s call is two commits", async (effect) => {
  const store = await PostgresStore.open(newPostgresUrl());
  onTestFinished(() => store.close());
  const [append, runtime] = [vi.spyOn(store, "append"), await open({ store })];
  const commitsOf = async (turns) => {
    const model = scriptedModel(({ turn }) => (turn > turns ? "Done." : calls(call("work", { turn }))));
    append.mockClear();
    await runtime.run(agent({ model, tools: { work: spy(({ turn }) => turn, { effect }) } }), "Go.");
    return append.mock.calls.length;
  };
  expect((await commitsOf(12)) - (await commitsOf(2))).toBe(20);
});

describe("when the database goes away", () => {
  test("no tool runs until it is back, and a result that it already has is kept", async () => {
    const relay = await relayed();
    const pay = spy(() => [relay.goAway(), "paid"][1]);
    const model = scriptedModel(({ turn }) => (turn > 1 ? "Done." : [relay.goAway(), calls(call("pay"))][1]));
    const running = (await open({ store: relay.url })).run(agent({ model, tools: { pay } }), "Go.");
    await until(() => expect(model.requests).toHaveLength(1));
    await delay(700);
    expect(pay.inputs).toEqual([]);
    relay.isAway = false;
    await until(() => expect(pay.inputs).toHaveLength(1));
    await delay(700);
    relay.isAway = false;
    expect([(await running).status, pay.inputs.length]).toEqual(["done", 1]);
  });

  test.each([
    ["ALTER DATABASE $ ALLOW_CONNECTIONS false", "ALTER DATABASE $ ALLOW_CONNECTIONS true"],
    ["ALTER ROLE $ NOLOGIN", "ALTER ROLE $ LOGIN"],
  ])("or turns sessions away after %s, a result that it already has is kept", async (close, reopen) => {
    const admin = newPostgresUrl();
    const [name, url] = [schemaOf(admin), new URL(admin)];
    const order = (text) => sql(admin, text.replaceAll("$", name));
    for (const text of ["CREATE ROLE $ LOGIN PASSWORD 'plain'", "CREATE DATABASE $ OWNER $"]) await order(text);
    const pay = spy(async () => {
      await order(close);
      await order("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '$'");
      setTimeout(() => order(reopen), 700);
    });
    const store = Object.assign(url, { username: name, password: "plain", pathname: name }).href;
    const run = await (await open({ store })).run(caller([call("pay")], { tools: { pay } }), "Go.");
    expect([run.status, pay.inputs.length]).toEqual(["done", 1]);
  });

  test.each(["run-created", 'INSERT INTO "t', "run-started", '"effect":"write"', "receipt", "run-ended"])(
    "a commit whose answer is lost counts once: %s",
    async (words) => {
      const relay = await relayed();
      const [runtime, pay] = [await open({ store: relay.url }), spy(() => "receipt", { once: () => "order" })];
      relay.cutAfter = words;
      const run = await runtime.run(caller([call("pay")], { tools: { pay } }), "Go.", { threadId: "t", key: "k" });
      expect([relay.cutAfter, run.status, run.text, pay.inputs.length]).toEqual([undefined, "done", "receipt", 1]);
      const bodies = await sql(relay.url, `SELECT body FROM ${schemaOf(relay.url)}.commits`);
      expect(new Set(bodies.map(({ body }) => body)).size).toBe(bodies.length);
      await expectThreadUsable(runtime);
    },
  );

  test("and has lost commits in a crash, a writer that remembers them begins again from what is stored", async () => {
    const server = await startPostgres({ wal_writer_delay: "10s" });
    onTestFinished(() => server.remove());
    let hasCrashed = false;
    const [pay, look] = [spy(), spy(({ turn }) => turn, { effect: "read" })];
    const model = scriptedModel(async ({ turn }) => {
      if (turn === 5 && !hasCrashed) hasCrashed = await server.stop("SIGQUIT").then(server.start);
      return turn > 6 ? "Done." : calls(call(turn === 1 || turn === 6 ? "pay" : "look", { turn }));
    });
    const runtime = await open({ store: server.url });
    let run = await runtime.run(agent({ name: "desk", model, tools: { pay, look } }), "Go.", { threadId: "t" });
    // Whether the first payment's result had reached the disk is up to the server.
    for (const { id } of run.requests)
      run = await runtime.decide(id, { happened: true }).then(() => runtime.resume(run.id));
    expect([run.status, pay.inputs]).toEqual(["done", [{ turn: 1 }, { turn: 6 }]]);
    expect(look.inputs.length).toBeGreaterThan(4);
    await expectThreadUsable(runtime);
  });
});

describe.each(["directly", "behind a transaction pooler"])("processes that share a store %s", (how) => {
  async function shared() {
    const url = newPostgresUrl();
    if (how === "directly") return url;
    const pooler = await startPooler(url);
    onTestFinished(() => pooler.remove());
    return pooler.url;
  }

  test("a worker picks up what another has decided, and a cancellation reaches a running tool", async () => {
    const [store, begun] = [await shared(), gate()];
    const subject = desk({ needsApproval: true });
    const stuck = caller([call("wait")], {
      tools: { wait: spy(() => begun.release() ?? forever(), { effect: "read" }) },
    });
    const [here, there] = [await open({ store }), await open({ store, agents: [subject] })];
    const run = await here.run(subject, "Refund");
    // Where NOTIFY gets through, nothing else wakes it.
    void there.work({ interval: how === "directly" ? "1h" : 200 });
    await delay(500);
    await here.decide(run.requests[0].id, { approve: true });
    await until(async () => expect((await here.get(run.id)).text).toBe("It is paid 5."));

    const running = here.run(stuck, "Go.");
    await begun;
    await there.cancel((await there.runs({ limit: 1 }))[0].id);
    expect((await running).status).toBe("cancelled");
  });

  test("any server streams any run, also to one who joins in the middle of a reply", async () => {
    const [store, model] = [await shared(), dictated()];
    const agents = [agent({ name: "writer", model })];
    const [first, second] = [await serve({ store, agents }), await serve({ store, agents, concurrency: 0 })];
    const { id } = await (await first.send("POST", "/v1/runs", { agent: "writer", input: "Go." })).json();
    await until(() => expect(model.writers).toHaveLength(1));
    const [[writer], seen, long] = [model.writers, [], "\0😀é".repeat(4000)];
    writer.write(long);
    const reading = (async () => {
      for await (const event of second.client.events(id)) seen.push(event);
    })();
    let written = long;
    if (how === "directly")
      await until(() => {
        writer.write(".");
        written += ".";
        expect(textOf(seen).startsWith(`${long}.`)).toBe(true);
      });
    writer.write(" End.");
    writer.end();
    await reading;
    expect(textOf(seen)).toBe(`${written} End.`);
    expect(seen.filter(({ type }) => type === "retry")).toEqual([]);
  });

  test("of those who save one key of memory at once, each sees the version before", async () => {
    const store = await shared();
    const memories = [await openMemory({ store }), await openMemory({ store })];
    onTestFinished(() => Promise.all(memories.map((memory) => memory.close())));
    const saves = Array.from({ length: 10 }, (_, n) =>
      memories[n % 2].remember({ userId: "ann\0", key: "city", text: `Town\0${n}` }),
    );
    expect((await Promise.all(saves)).map(({ version }) => version).sort((a, b) => a - b)).toEqual([
      1, 2, 3, 4, 5, 6, 7, 8, 9, 10,
    ]);
    expect(await memories[0].recall({ userId: "ann\0", query: "town\0" })).toMatchObject([{ version: 10 }]);
  });
});

test("words that are told twice in one batch are heard twice", async () => {
  const [url, heard] = [newPostgresUrl(), []];
  const [here, there] = [await PostgresStore.open(url), await PostgresStore.open(url)];
  onTestFinished(() => Promise.all([here.close(), there.close()]));
  there.feed.watch("run", { onGrown() {}, onLive: (value) => heard.push(value[0]) });
  await until(() => expect(here.feed.publish("run", "?") ?? heard).toContain("?"));
  for (const letter of "ababa!") here.feed.publish("run", letter.repeat(5000));
  await until(() => expect(heard).toContain("!"));
  expect(heard.join("")).toMatch(/^\?+ababa!$/);
});

test("deleting a thread leaves none of its words, and no value that two deletions at once have shared", async () => {
  const store = newPostgresUrl();
  const runtime = await open({ store });
  for (const threadId of ["a", "b"]) await runtime.run(desk(), "zanzibar ".repeat(2000), { threadId });
  await Promise.all([runtime.deleteThread("a"), runtime.deleteThread("b")]);
  for (const table of ["runs", "commits", "blobs", "blob_refs", "leases"])
    expect(await sql(store, `SELECT FROM ${schemaOf(store)}.${table}`), table).toEqual([]);
});
