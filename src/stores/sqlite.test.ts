import { mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { call, calls, gate, open, spy, tempDir } from "../../test/support/helpers.ts";
import { agent } from "../index.ts";
import { scriptedModel } from "../testing/index.ts";
import { SqliteStore } from "./sqlite.ts";
import { Database } from "./sqlite-driver.ts";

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
      await execute(path, "PRAGMA user_version = 2");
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
    // The run that lost its lease was refused its intent, took the thread again, and asked the model anew.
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
