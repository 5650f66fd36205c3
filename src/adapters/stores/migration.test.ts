import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { open } from "../../../test/support/helpers.ts";
import { ROOT } from "../../../test/support/project.ts";
import { copyOfFrozen, isOnPostgres, sqlAt } from "../../../test/support/stores.ts";
import { summarise } from "../../core/journal/indexes.ts";
import { NO_USAGE } from "../../core/journal/usage.ts";
import { loadRun, loadThread } from "../../core/thread/checkpoint.ts";
import { readMessages } from "../../core/thread/view.ts";
import { MemoryStore } from "./memory.ts";
import { openStore } from "./open.ts";
import { openPart } from "./part.ts";
import { rowOf } from "./postgres/changes.ts";

const quote = (value) => (value === undefined ? "NULL" : `'${String(value).replaceAll("'", "''")}'`);
const json = (value) => quote(JSON.stringify(value));
const created = (threadId, more) => ({
  type: "run-created",
  format: 1,
  threadId,
  agent: "desk",
  kind: "agent",
  input: "a\0b",
  at: 5,
  ...more,
});
const inVersion1 = ({ isCopy: _copy, forkOf: _fork, stopReason: _reason, ...run }) => run;
const ended = { type: "run-ended", status: "done", text: "", usage: NO_USAGE, at: 6 };
/** What the frozen store lacks: forks, an eval and its copy, a pause with an error, a steered message, and ids with awkward characters. */
const MORE = {
  copied: [created("fork", { isCopy: true }), ended],
  forked: [created("fork", { fork: { runId: "x", path: "turn/1", after: 1 } }), ended],
  trial: [created("eval", { isCopy: true, fork: { runId: "x", path: "turn/1", after: 1 } }), ended],
  seeded: [created("late owner"), ended],
  named: [created("late owner", { userId: "ann" }), ended],
  source: [created("source", { userId: "cy" }), ended],
  branch: [created("branch", { fork: { runId: "source", path: "turn/1", after: 1 } }), ended],
  scored: [created("scored"), { ...ended, output: { trials: 1, results: [{ case: "source", runId: "trial" }] } }],
  parked: [
    created("parked"),
    { type: "run-paused", text: "", usage: NO_USAGE, error: { code: "crash_loop", message: "It crashed." }, at: 6 },
  ],
  steered: [
    created('"\\\0é', { userId: 'a"\0\\', data: { isCopy: true } }),
    { type: "steered", input: "hi", key: "k\0", at: 6 },
  ],
};

/** A store of version 1, and a connection that was opened on it then. */
async function version1() {
  const location = await copyOfFrozen(isOnPostgres ? "v1.sql" : "v1.db");
  const sql = await sqlAt(location);
  for (const [id, events] of Object.entries(MORE)) {
    const run = inVersion1(events.reduce((row, event) => summarise(id, row, event), undefined));
    const { thread, agent, owner } = rowOf(run);
    const values = isOnPostgres
      ? [thread, agent, owner, ""].map(quote)
      : [run.threadId, run.agent, run.userId ?? ""].map(json);
    await sql(`INSERT INTO runs (id, thread, agent, ${isOnPostgres ? "owner, words" : "user"}, status, due_at, summary)
      VALUES ('${id}', ${values}, '${run.status}', ${quote(run.dueAt)}, ${json(run)})`);
    await sql(
      `INSERT INTO commits VALUES ('${id}', ${isOnPostgres ? "0, " : ""}${events.length}, ${json(events)}, NULL)`,
    );
  }
  const version = async () =>
    (
      await sql(
        isOnPostgres
          ? "SELECT version FROM parts WHERE name = 'runs'"
          : "SELECT user_version AS version FROM pragma_user_version",
      )
    )[0].version;
  return { location, sql, version };
}

async function opened(location) {
  const store = await openStore(location);
  onTestFinished(() => store.close());
  return store;
}

async function journalsOf(store) {
  return Promise.all(
    (await store.runs({})).map(async (run) => ({ run: inVersion1(run), events: await store.read(run.id) })),
  );
}

/** Migrates in a process of its own, which is killed as it begins to index the threads if `isKilled`. */
async function migrateElsewhere(location, isKilled = false) {
  const module = (name) => JSON.stringify(`${ROOT}build/adapters/stores/${name}.js`);
  const code = `
    import pg from "pg";
    import { openStore } from ${module("open")};
    import { Database } from ${module("sqlite-driver")};
    for (const [{ prototype }, name] of ${isKilled} ? [[Database, "iterate"], [pg.Client, "query"]] : []) {
      const method = prototype[name];
      prototype[name] = function (sql) {
        if ((sql.text ?? sql).includes("isCopy")) process.kill(process.pid, "SIGKILL");
        return method.call(this, sql);
      };
    }
    const store = await openStore(${JSON.stringify(location)});
    await store.migrate();
    await store.close();`;
  const [status, signal] = await once(
    spawn(process.execPath, ["--input-type=module", "-e", code], { cwd: ROOT, stdio: "inherit" }),
    "exit",
  );
  return signal ?? status;
}

/** The store has its journals, and the index of threads that appending them would have given it. */
async function expectWhole(store, journals) {
  expect(await journalsOf(store)).toEqual(journals);
  const appended = new MemoryStore();
  for (const { run, events } of journals)
    await appended.append({ runId: run.id, after: 0, events: events.map(({ claim: _, ...event }) => event) });
  const indexOf = async (each) => ({
    threads: await Promise.all(journals.map(({ run }) => each.thread(run.threadId))),
    due: (await each.runs({ dueBy: Date.now() })).map(({ id }) => id),
    idle: (await each.idleThreads(Date.now())).sort(),
    marks: (await each.runs({})).map(({ isCopy, forkOf, stopReason }) => [isCopy, forkOf, stopReason]),
    found: await Promise.all(
      ["paid GOT", "a b"].map(async (search) => (await each.runs({ search })).map(({ id }) => id)),
    ),
    steered: await each.steeredRun(MORE.steered[0].threadId, "k\0"),
  });
  const index = await indexOf(store);
  expect(index).toEqual(await indexOf(appended));
  expect(index.found.map(({ length }) => length > 0)).toEqual([true, true]);
  expect((await store.thread("late owner")).owner).toBe("ann");
  expect([new Set(index.threads.map(({ origin }) => origin)).size, index.steered]).toEqual([3, "steered"]);
}

test("reading a store of version 1 leaves it at that version, and the first write migrates it", async () => {
  const { location, version } = await version1();
  const store = await opened(location);
  const journals = await journalsOf(store);
  for (const { run } of journals)
    await Promise.all([loadRun(store, run.id), loadThread(store, run), readMessages(store, run.threadId)]);
  await Promise.all([
    store.requests({ open: true }),
    store.lease("crashed"),
    store.runs({ threadId: "approval", status: ["queued"] }),
  ]);
  expect(await version()).toBe(1);

  const reader = await opened(location);
  await store.swapLease("new", undefined, { token: "t", worker: { machine: "m", pid: 1 }, expiresAt: 1 });
  expect(await version()).toBe(2);
  expect(await journalsOf(reader)).toEqual(journals);
  await expectWhole(store, journals);
});

test("forks and evals of version 1 are deleted with their source, and so is memory that no process has opened", async () => {
  const { location, sql } = await version1();
  const runtime = await open({ store: location });
  const before = await runtime.runs();
  await runtime.deleteThread("source");
  const after = (await runtime.runs()).map(({ id }) => id);
  expect(before.flatMap(({ id }) => (after.includes(id) ? [] : id)).sort()).toEqual([
    "branch",
    "scored",
    "source",
    "trial",
  ]);
  const [{ user }] = await sql('SELECT "user" FROM memories');
  await runtime.deleteUser(JSON.parse(user));
  expect(await sql(`SELECT id FROM memories WHERE "user" = '${user}'`)).toEqual([]);
});

test("a run that version 1 paused with an error is in the inbox, and can be decided there", async () => {
  const runtime = await open({ store: (await version1()).location });
  const blocked = async () => (await runtime.inbox()).filter(({ runId }) => runId === "parked");
  const [request] = await blocked();
  expect(request).toMatchObject({ kind: "blocked", question: "It crashed." });
  await runtime.decide(request.id, { approve: false });
  expect([(await runtime.get("parked")).status, await blocked()]).toEqual(["cancelled", []]);
});

test("a migration that is killed half-way changes nothing, and several processes can then start it at once", async () => {
  const { location, version } = await version1();
  const journals = await journalsOf(await opened(location));
  expect([await migrateElsewhere(location, true), await version()]).toEqual(["SIGKILL", 1]);
  expect(await journalsOf(await opened(location))).toEqual(journals);
  expect(await Promise.all([1, 2, 3].map(() => migrateElsewhere(location)))).toEqual([0, 0, 0]);
  await expectWhole(await opened(location), journals);
});

test("a process of version 1 that has the store open has its writes refused once it is migrated", async () => {
  const { location, sql } = await version1();
  const store = await opened(location);
  await store.migrate();
  const journals = await journalsOf(store);
  const writes = isOnPostgres
    ? [
        "SELECT append('new', 0, 1, '[]', NULL, NULL, NULL, NULL, NULL, false, false)",
        `INSERT INTO leases VALUES ('t', 'token', '{"token":"token"}')`,
        "UPDATE runs SET status = 'done'",
        "DELETE FROM runs",
      ]
    : [
        "INSERT OR IGNORE INTO commits VALUES ('new', 1, '[]', NULL)",
        "INSERT OR REPLACE INTO leases VALUES ('t', 'token', '{}')",
        "DELETE FROM commits",
      ];
  for (const write of writes) await expect(sql(write), write).rejects.toThrow("a newer Stepwell has migrated it");
  await expectWhole(store, journals);
});

test.runIf(isOnPostgres)(
  "the other parts get version 2 with the runs, and version 1 can then create none",
  async () => {
    const { location, sql } = await version1();
    const create = (name) =>
      openPart(
        location,
        name,
        () => `CREATE TABLE ${name} (n integer)`,
        (part) => part.close(),
      );
    const versions = async () => (await sql("SELECT version FROM parts")).map(({ version }) => version);
    for (const name of ["memory", "early"]) await create(name);
    expect(await versions()).toEqual([1, 1, 1]);
    await (await opened(location)).migrate();
    for (const name of ["memory", "late"]) await create(name);
    expect(await versions()).toEqual([2, 2, 2, 2]);
    await expect(sql("INSERT INTO parts VALUES ('cache', 1)")).rejects.toThrow("a newer Stepwell has migrated it");
  },
);
