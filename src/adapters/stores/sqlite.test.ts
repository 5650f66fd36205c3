import { spawnSync } from "node:child_process";
import { chmodSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { call, calls, gate, open, spy, tempDir } from "../../../test/support/helpers.ts";
import { ROOT } from "../../../test/support/project.ts";
import { openMemory } from "../../features/memory/index.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { cacheResults } from "../../features/toolkits/index.ts";
import { agent } from "../../index.ts";
import { SqliteStore } from "./sqlite.ts";
import { Database } from "./sqlite-driver.ts";
import { openDatabase } from "./sqlite-schema.ts";

async function execute(path, sql) {
  const db = await Database.open(path);
  db.exec(`${sql}; PRAGMA wal_checkpoint(TRUNCATE)`);
  db.close();
}

test.each([
  ["a text file", "store_invalid", (path) => writeFileSync(path, "my notes, and more of them\n".repeat(20))],
  ["a file of one byte", "store_invalid", (path) => writeFileSync(path, "x")],
  ["another program's database", "store_invalid", (path) => execute(path, "CREATE TABLE runs (x)")],
  [
    "a store of a newer version",
    "store_too_new",
    async (path) => {
      await (await SqliteStore.open(path)).close();
      await execute(path, "PRAGMA user_version = 3");
    },
  ],
])("refuses %s, and leaves it untouched", async (_, code, make) => {
  const path = join(tempDir(), "runs.db");
  await make(path);
  const before = readFileSync(path);
  await expect(SqliteStore.open(path)).rejects.toMatchObject({ code, message: expect.stringContaining(path) });
  expect(readFileSync(path).equals(before)).toBe(true);
});

test("refuses a folder", async () => {
  const path = join(tempDir(), "runs.db");
  mkdirSync(path);
  await expect(SqliteStore.open(path)).rejects.toMatchObject({ code: "store_invalid" });
});

const modeOf = (path) => (statSync(path).mode & 0o777).toString(8);

test.each([
  ["runs", (store) => SqliteStore.open(store)],
  ["memory", (store) => openMemory({ store })],
])("a new store of %s is private to its owner, and ignored by git", async (_, create) => {
  const umask = process.umask(0o022);
  onTestFinished(() => void process.umask(umask));
  const folder = join(tempDir(), ".stepwell");
  const store = await create(join(folder, "app/a.db"));
  onTestFinished(() => store.close());
  const modes = ["", "app", "app/a.db", "app/a.db-wal", "app/a.db-shm"].map((name) => modeOf(join(folder, name)));
  expect(modes).toEqual(["700", "700", "600", "600", "600"]);
  expect(readFileSync(join(folder, ".gitignore"), "utf8")).toBe("*\n");
  expect(readdirSync(join(folder, "app"))).not.toContain(".gitignore");
});

test("a folder and a store that exist keep their modes, and a second opening keeps the first one's locks", async () => {
  const folder = join(tempDir(), ".stepwell");
  const path = join(folder, "runs.db");
  mkdirSync(folder);
  chmodSync(folder, 0o750);
  const first = await SqliteStore.open(path);
  chmodSync(path, 0o640);
  const second = await SqliteStore.open(path);
  expect([modeOf(folder), modeOf(path), readdirSync(folder).includes(".gitignore")]).toEqual(["750", "640", false]);
  // Leaving WAL mode needs the only lock on the file.
  const leave = 'new (require("libsql"))(process.argv[1]).exec("PRAGMA journal_mode = DELETE")';
  expect(spawnSync(process.execPath, ["-e", leave, path], { cwd: ROOT, encoding: "utf8" }).stderr).toMatch(/is locked/);
  await Promise.all([first.close(), second.close()]);
});

test.each([undefined, "libsql"])("on %s, commits and checkpoints ask for the full flush of macOS", async (driver) => {
  const db = await openDatabase(join(tempDir(), "runs.db"), { driver });
  onTestFinished(() => db.close());
  expect([...db.all("PRAGMA fullfsync"), ...db.all("PRAGMA checkpoint_fullfsync")]).toEqual([
    { fullfsync: 1 },
    { checkpoint_fullfsync: 1 },
  ]);
});

test("a locked store fails the step before its tool runs, and the run goes on once it is free", async () => {
  const path = join(tempDir(), "runs.db");
  const store = await SqliteStore.open(path, { busyTimeout: 20 });
  const other = await Database.open(path);
  const pay = spy();
  const model = scriptedModel(({ turn }) => {
    if (model.requests.length === 1) other.exec("BEGIN IMMEDIATE");
    return turn === 1 ? calls(call("pay")) : "Paid.";
  });
  const runtime = await open({ store, lease: 100 });
  await expect(runtime.run(agent({ model, tools: { pay } }), "go")).rejects.toMatchObject({ code: "store_locked" });
  expect(pay.inputs).toEqual([]);
  other.exec("ROLLBACK");
  expect(await runtime.resume((await runtime.runs())[0].id)).toMatchObject({ status: "done", text: "Paid." });
  expect(pay.inputs).toHaveLength(1);
});

test.each([undefined, "libsql"])(
  "on %s, runs at work together share flushes, and one's refusal is its own",
  async (driver) => {
    const store = await SqliteStore.open(join(tempDir(), "runs.db"), { driver });
    const exec = vi.spyOn(Database.prototype, "exec");
    onTestFinished(() => exec.mockRestore());
    const [runtime, pay, all] = [await open({ store }), spy(), gate()];
    const model = scriptedModel(async ({ turn }) => {
      if (model.requests.length === 20)
        await store.swapLease("t0", (await store.lease("t0")).token, undefined).then(all.release);
      return turn === 1 ? all.then(() => calls(call("pay"))) : "Paid.";
    });
    const subject = agent({ model, tools: { pay } });
    const runs = await Promise.all(
      Array.from({ length: 20 }, (_, n) => runtime.run(subject, "go", { threadId: `t${n}` })),
    );
    // The run that lost its lease was refused its intent, took the thread again, and asked the model again.
    expect([runs.filter(({ text }) => text === "Paid.").length, pay.inputs.length, model.requests.length]).toEqual([
      20, 20, 41,
    ]);
    expect(exec.mock.calls.filter(([sql]) => sql.endsWith("FULL")).length).toBeLessThanOrEqual(3);
  },
);

test("a commit that cannot be stored fails alone", async () => {
  const store = await SqliteStore.open(join(tempDir(), "runs.db"));
  const ids = ["a", "b", "c"];
  for (const id of ids) {
    await store.swapLease(id, undefined, { token: id });
    await store.append({ runId: id, after: 0, events: [{ type: "run-created", threadId: id, agent: "x", at: 0 }] });
  }
  const note = (id) => ({ type: "noted", value: id === "b" ? 1n : 1 });
  const results = await Promise.allSettled(
    ids.map((id) => store.append({ runId: id, after: 1, events: [note(id)], fence: { threadId: id, token: id } })),
  );
  expect(results.map(({ value }) => value)).toEqual(["ok", undefined, "ok"]);
  expect(await store.read("a")).toHaveLength(2);
});

test("stored bytes grow with new content, a large value is stored once, and deleting wipes it", async () => {
  const path = join(tempDir(), "runs.db");
  const photo = new Blob([Buffer.alloc(1e6, "a private photo")], { type: "image/png" });
  const fetchPage = spy(({ page }) => (page % 50 === 0 ? photo : `${page} confidential `.padEnd(5000, "x")), {
    effect: "read",
  });
  const model = scriptedModel(({ turn }) => (turn <= 200 ? calls(call("fetchPage", { page: turn })) : "Read."));
  const runtime = await open({ store: path });
  const run = await runtime.run(agent({ model, tools: { fetchPage }, limits: { turns: 300 } }), "go", {
    threadId: "t",
  });
  await runtime.close();
  expect(run.status).toBe("done");
  expect(statSync(path).size).toBeLessThan(1.4 * (200 * 5000 + (1e6 * 4) / 3));

  const again = await open({ store: path });
  await again.deleteThread("t");
  await again.close();
  expect(readFileSync(path).includes("confidential")).toBe(false);
});

/** Reads in another process, since closing a descriptor here would drop SQLite's locks. */
const filesWith = (path, text) =>
  ["", "-wal"].filter((suffix) => spawnSync("grep", ["-qai", text, path + suffix]).status === 0);

test.each([
  ["deleteThread", (runtime) => runtime.deleteThread("t")],
  ["deleteUser", (runtime) => runtime.deleteUser("ann")],
  ["prune", (runtime) => runtime.prune({ olderThan: 0 })],
])("%s wipes the file and its log while the runtime stays open", async (_, remove) => {
  const path = join(tempDir(), "runs.db");
  const runtime = await open({ store: path });
  const subject = agent({ model: scriptedModel(() => "Noted.") });
  for (const times of [1, 5000])
    await runtime.run(subject, "zanzibar ".repeat(times), { threadId: "t", userId: "ann" });
  expect(filesWith(path, "zanzibar")).not.toEqual([]);
  await remove(runtime);
  expect(filesWith(path, "zanzibar")).toEqual([]);
});

test("forgetting a memory and clearing cached results wipe the file and its log", async () => {
  const path = join(tempDir(), "parts.db");
  const memory = await openMemory({ store: path });
  onTestFinished(() => memory.close());
  const { id } = await memory.remember({ userId: "ann", text: "Lives in Zanzibar." });
  expect(filesWith(path, "zanzibar")).not.toEqual([]);
  await memory.forget({ userId: "ann", id });
  expect(filesWith(path, "zanzibar")).toEqual([]);

  const model = scriptedModel([calls(call("look")), "Seen."]);
  const look = spy(() => "timbuktu", { effect: "read" });
  const runtime = await open();
  await runtime.run(agent({ model, tools: { look }, middleware: [cacheResults({ store: path, ttl: "1h" })] }), "go", {
    userId: "ann",
  });
  expect(filesWith(path, "timbuktu")).not.toEqual([]);
  await runtime.deleteUser("ann");
  expect(filesWith(path, "timbuktu")).toEqual([]);
});

test("a reader that stays delays the wipe with a warning, and does not fail the deletion", async () => {
  const path = join(tempDir(), "runs.db");
  const warning = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  onTestFinished(() => warning.mockRestore());
  const runtime = await open({ store: await SqliteStore.open(path, { busyTimeout: 20 }) });
  await runtime.run(agent({ model: scriptedModel(() => "Noted.") }), "zanzibar", { threadId: "t" });
  const reader = await Database.open(path);
  reader.exec("BEGIN");
  reader.all("SELECT * FROM runs");
  expect(await runtime.deleteThread("t")).toBe(true);
  expect([filesWith(path, "zanzibar").length > 0, warning.mock.calls.length]).toEqual([true, 1]);
  reader.exec("ROLLBACK");
  await expect.poll(() => filesWith(path, "zanzibar"), { timeout: 20_000 }).toEqual([]);
});

// The lock is released by this event loop, so a wait that blocked it could only end in store_locked.
test.each([undefined, "libsql"])("on %s, writes wait for a lock in order, without blocking", async (driver) => {
  const path = join(tempDir(), "runs.db");
  const [store, other] = [await SqliteStore.open(path, { driver }), await Database.open(path, driver)];
  other.exec("BEGIN IMMEDIATE");
  const first = store.swapLease("t", undefined, { token: "a" });
  await setImmediate();
  expect(await store.lease("t")).toBeUndefined();
  other.exec("ROLLBACK");
  const second = store.swapLease("t", "a", { token: "b" });
  await store.close();
  expect([await first, await second]).toEqual([true, true]);
});

test("opening a store and writing a memory wait for a lock without blocking", async () => {
  const path = join(tempDir(), "runs.db");
  const other = await Database.open(path);
  async function whileLocked(start) {
    other.exec("BEGIN EXCLUSIVE");
    const started = start();
    await setImmediate();
    other.exec("ROLLBACK");
    return started;
  }
  const memory = await whileLocked(() => openMemory({ store: path }));
  onTestFinished(() => memory.close());
  await whileLocked(() => memory.remember({ userId: "ann", text: "Likes tea." }));
  expect(await memory.list({ userId: "ann" })).toHaveLength(1);
});

test.each([undefined, "libsql"])("compiles a statement once, whatever is bound to it (driver %s)", async (driver) => {
  const db = await Database.open(":memory:", driver);
  onTestFinished(() => db.abandon());
  db.exec("CREATE TABLE notes (tag TEXT, n INTEGER); CREATE INDEX some ON notes (n) WHERE tag = 'a'");
  db.run("INSERT INTO notes VALUES ('a', ?), ('why?', ?)", 1, 2);
  // The partial index makes every version of SQLite look at the bound tag.
  const select = (tag) => db.all("SELECT n FROM notes WHERE tag = ? AND n > 0 LIMIT ?", tag, 5);
  expect(["a", "why?", "b"].map(select)).toEqual([[{ n: 1 }], [{ n: 2 }], []]);
  // Node's own builds of SQLite lack the table of statements.
  if (db.all("SELECT 1 FROM pragma_module_list WHERE name = 'sqlite_stmt'").length > 0)
    expect(db.all("SELECT reprep FROM sqlite_stmt WHERE sql LIKE 'SELECT n FROM%'")).toEqual([{ reprep: 0 }]);
});
