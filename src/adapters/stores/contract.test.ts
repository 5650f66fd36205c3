import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { tempDir } from "../../../test/support/helpers.ts";
import { isOnPostgres, newPostgresUrl } from "../../../test/support/stores.ts";
import { NO_USAGE } from "../../core/journal/usage.ts";
import { toJson } from "../../util/json.ts";
import { MemoryStore } from "./memory.ts";
import { PostgresStore } from "./postgres/store.ts";
import { SqliteStore } from "./sqlite.ts";

const created = (more = {}) => ({
  type: "run-created",
  format: 1,
  threadId: "t",
  agent: "a",
  kind: "agent",
  at: 1,
  ...more,
});
const noted = (value) => ({ type: "noted", path: "p", kind: "k", value, at: 2 });
const asked = (id, runId) => ({ type: "asked", path: id, request: { id, runId, kind: "question", path: id }, at: 3 });
const ended = { type: "run-ended", status: "done", text: "", usage: NO_USAGE, at: 9 };
const bid = (path, more = {}) => ({
  type: "started",
  path,
  kind: "step",
  claim: { key: "k", print: "p", attempts: 1, ...more },
  at: 2,
});
const lease = (token) => ({ token, worker: { machine: "m", pid: 1 }, expiresAt: 5 });
const ids = async (rows) => (await rows).map(({ id }) => id);

const STORES = isOnPostgres
  ? { PostgreSQL: () => PostgresStore.open(newPostgresUrl()) }
  : {
      memory: async () => new MemoryStore(),
      SQLite: () => SqliteStore.open(join(tempDir(), "runs.db")),
      "SQLite through libsql": () => SqliteStore.open(join(tempDir(), "runs.db"), { driver: "libsql" }),
    };

describe.each(Object.entries(STORES))("the %s store", (_, make) => {
  async function open() {
    const store = await make();
    onTestFinished(() => store.close());
    return Object.assign(store, { put: (runId, after, ...events) => store.append({ runId, after, events }) });
  }

  const row = (id, more = {}) => ({ id, revision: "1", agent: "a", timing: { at: 5 }, message: {}, dueAt: 5, ...more });
  const add = (store, next, limits = undefined) =>
    store.swapSchedule({ id: next.id, expected: undefined, next }, limits);

  test("lists schedules by what they belong to, and the due ones by time", async () => {
    const store = await open();
    const odd = row("d\0'é", { agent: "b", threadId: "t\0", message: { input: "\0" } });
    for (const each of [
      row("b", { threadId: "t", userId: "u", setBy: "r1", dueAt: 9 }),
      row("a", { userId: "u", dueAt: 10 }),
      row("c", { threadId: "t", setBy: "r2", dueAt: undefined }),
      odd,
    ])
      expect(await add(store, each)).toBe("ok");
    const found = (query) => ids(store.schedules(query));
    expect(await store.schedules({ id: odd.id })).toEqual([odd]);
    expect(await found({})).toEqual(["a", "b", odd.id]);
    expect(await found({ after: "a", limit: 1 })).toEqual(["b"]);
    expect(await found({ threadId: "t", withFinished: true })).toEqual(["b", "c"]);
    expect(await found({ userId: "u", setBy: true })).toEqual(["b"]);
    expect(await found({ setBy: ["r2", "r3"], withFinished: true })).toEqual(["c"]);
    expect(await found({ agents: ["a"], dueBy: 10 })).toEqual(["b", "a"]);
    expect(await found({ agents: ["a"], dueBy: 8 })).toEqual([]);
    expect(await found({ agents: [], dueBy: 10 })).toEqual([]);
  });

  test("swaps a schedule only from the expected revision, and within the limits", async () => {
    const store = await open();
    const limits = { threadId: 2, userId: 3 };
    const added = await Promise.all(
      [..."abcd"].map((id) => add(store, row(id, { threadId: "t", userId: "u" }), limits)),
    );
    expect(added.toSorted()).toEqual(["ok", "ok", "threadId", "threadId"]);
    expect(await add(store, row("e", { userId: "u" }), limits)).toBe("ok");
    expect(await add(store, row("f", { userId: "u" }), limits)).toBe("userId");
    expect(await add(store, row("e"))).toBe("changed");
    const next = row("e", { userId: "u", revision: "2" });
    expect(await store.swapSchedule({ id: "e", expected: "1", next }, limits)).toBe("ok");
    expect(await store.swapSchedule({ id: "e", expected: "1", next: undefined })).toBe("changed");
    expect(await store.swapSchedule({ id: "e", expected: "2", next: undefined })).toBe("ok");
    expect(await store.swapSchedule({ id: "e", expected: "2", next })).toBe("changed");
  });

  test("creates a tick's run and moves its schedule on, both or neither", async () => {
    const store = await open();
    await add(store, row("s"));
    await store.put("r0", 0, created({ key: "k" }));
    const next = row("s", { revision: "2", dueAt: 50 });
    const start = (runId, expected, next, more = {}) =>
      store.append({ runId, after: 0, events: [created(more)], tick: { id: "s", expected, next } });
    expect(await start("r1", "1", next, { key: "k" })).toBe("duplicate");
    expect(await start("r2", "1", next)).toBe("ok");
    expect(await start("r3", "1", next)).toBe("fenced");
    expect([await store.schedules({}), await store.schedules({ dueBy: 49 })]).toEqual([[next], []]);
    expect(await start("r4", "2", undefined)).toBe("ok");
    expect(await start("r5", "2", undefined)).toBe("fenced");
    expect([await ids(store.runs({})), await store.schedules({})]).toEqual([["r0", "r2", "r4"], []]);
  });

  test("finds runs by their words and ids, and requests by their user", async () => {
    const store = await open();
    await store.put("one", 0, created({ input: 'Say "100%"\0 Now', userId: "ann" }), asked("q1", "one"));
    await store.put("two", 0, created({ input: "100 ways_", threadId: "Garden" }), asked("q2", "two"));
    const file = { type: "file", data: "c2VjcmV0", mediaType: "image/png", filename: "lamp.png" };
    const content = [{ type: "text", text: `${"pad ".repeat(3000)}Straße ΟΔΟΣ 灯を返品したい` }, file];
    await store.put("f00dfeed1234", 0, created({ input: [{ role: "user", content }] }));
    expect(await ids(store.runs({ search: "strasse" }))).toEqual(["f00dfeed1234"]);
    await store.put("f00dfeed1234", 1, { type: "steered", input: "Hurry", at: 4 }, { ...ended, text: "Refunded café" });
    await store.put("two", 2, { ...ended, status: "failed", error: { code: "model_failed", message: "Quota 1200" } });
    const long = ["f00dfeed1234"];
    const found = {
      'now "100%"\0': ["one"],
      "100": ["one", "two"],
      garden: ["two"],
      ANN: ["one"],
      "οδοσ STRASSE": long,
      返品: long,
      "CAFE hurry lamp refund": long,
      f00dfe: long,
      "ways quota": ["two"],
      // Not the start of a number or a short start of an id, no word of an input's structure, and no operator.
      ...Object.fromEntries(
        ["120", "f00d", "role", "c2VjcmV0", "_", "now OR ways", "' | *", "品返"].map((none) => [none, []]),
      ),
    };
    expect(await ids(store.runs({ search: "quota", skipsErrors: true }))).toEqual([]);
    for (const [search, runs] of Object.entries(found)) expect(await ids(store.runs({ search })), search).toEqual(runs);
    expect(await ids(store.requests({ userId: "ann" }))).toEqual(["q1"]);
  });

  test("reads events back in order, from the start or from a commit", async () => {
    const store = await open();
    await store.put("r", 0, created(), noted(1));
    await store.append({ runId: "r", after: 2, events: [noted(2)], flush: true });
    expect(await store.read("r")).toEqual([created(), noted(1), noted(2)]);
    expect(await store.read("r", 2)).toEqual([noted(2)]);
    expect(await store.read("other")).toEqual([]);
  });

  test("keeps a record of each thread, whose head is its first run that is not over", async () => {
    const store = await open();
    const due = async () => ids(store.runs({ dueBy: 100 }));
    await store.put("a", 0, created({ threadId: "t\0", userId: 'a"nn' }));
    await store.put("b", 0, created({ threadId: "t\0", userId: "bo", at: 2 }));
    expect(await store.thread("t\0")).toEqual({
      id: "t\0",
      owner: 'a"nn',
      origin: "live",
      isIdle: false,
      updatedAt: 2,
    });
    expect([await due(), await store.idleThreads(100)]).toEqual([["a"], []]);
    await store.put("a", 1, { ...ended, status: "failed" });
    expect(await due()).toEqual(["b"]);
    await store.put("a", 2, { type: "run-started", worker: lease().worker, at: 10 });
    expect([await due(), await ids(store.runs({ threadId: "t\0", status: ["queued", "running"] }))]).toEqual([
      ["a"],
      ["a", "b"],
    ]);
    await store.put("b", 1, ended);
    await store.put("a", 3, { ...ended, at: 12 });
    expect([await due(), await store.idleThreads(11), await store.idleThreads(12)]).toEqual([[], [], ["t\0"]]);
    expect([(await store.thread("t\0")).isIdle, await store.thread("t")]).toEqual([true, undefined]);
  });

  test("knows a thread's origin, and the run to which a keyed message was steered", async () => {
    const store = await open();
    const fork = { runId: "x", path: "turn/1", after: 1 };
    await store.put("copy", 0, created({ isCopy: true }), ended);
    expect((await store.thread("t")).origin).toBe("eval");
    await store.put("fork", 0, created({ fork }), { type: "steered", input: "hi", key: "k\0", at: 2 });
    await store.put("next", 0, created());
    expect((await store.thread("t")).origin).toBe("fork");
    expect([
      await store.steeredRun("t", "k\0"),
      await store.steeredRun("t", "k"),
      await store.steeredRun("u", "k\0"),
    ]).toEqual(["fork", undefined, undefined]);
  });

  test("reads a thread from a position to the end of a run, in pages", async () => {
    const store = await open();
    for (const id of ["a", "other", "b", "c"])
      await store.put(id, 0, created({ threadId: id === "other" ? "u" : "t" }), noted(id));
    for (const id of ["b", "a"]) await store.put(id, 2, noted(`${id}2`));
    async function values(runId, from, limit) {
      const page = await store.readThread(runId, from, limit);
      const rest = page.length < limit ? [] : await values(runId, page.at(-1), limit);
      return [...page.flatMap(({ events }) => events.flatMap(({ value }) => value ?? [])), ...rest];
    }
    for (const limit of [1, 2, 100]) {
      expect(await values("b", undefined, limit)).toEqual(["a", "a2", "b", "b2"]);
      expect(await values("c", { runId: "a", after: 2 }, limit)).toEqual(["a2", "b", "b2", "c"]);
      expect(await values("c", { runId: "a", after: 3 }, limit)).toEqual(["b", "b2", "c"]);
    }
    for (const runId of ["c", "gone"]) expect(await values("b", { runId, after: 2 }, 9)).toEqual([]);
  });

  test("keeps checkpoints and their parts for the holder of the lease, until the thread is deleted", async () => {
    const store = await open();
    const [fence, position] = [
      { threadId: "t", token: "mine" },
      { runId: "r", after: 1 },
    ];
    const save = (body, more = {}, by = fence) => store.saveCheckpoint(by, { name: "n", position, body, ...more });
    const parts = async (query) => (await store.checkpointParts("t", "n", query)).map(({ n, body }) => `${n}${body}`);
    await store.put("r", 0, created());
    await store.swapLease("t", undefined, lease("mine"));
    for (const [body, terms] of [
      ["a", [0]],
      ["b", [7, -8]],
      ["c", [9]],
      ["d", [7]],
    ])
      await save(body, { part: { body, terms } });
    await save("stolen", { reset: true }, { threadId: "t", token: "theirs" });
    expect([
      await store.checkpoint("t", "n"),
      await store.checkpoint("t", "m"),
      await store.checkpoint("u", "n"),
    ]).toEqual(["d", undefined, undefined]);
    expect(await parts()).toEqual(["1a", "2b", "3c", "4d"]);
    expect(await parts({ terms: [7, 0], after: 0, limit: 2 })).toEqual(["1a", "2b"]);
    expect(await parts({ terms: [7, 0], after: 2, limit: 2 })).toEqual(["4d"]);
    await save("e", { reset: true, part: { body: "e" } });
    expect([await parts(), await parts({ terms: [7, 0], after: 0, limit: 9 })]).toEqual([["1e"], []]);
    await store.deleteThread(fence);
    await store.put("r", 0, created());
    expect([await store.checkpoint("t", "n"), await parts()]).toEqual([undefined, []]);
  });

  test("a run that is created while its thread is being deleted is deleted too, or is found by a sweep", async () => {
    const store = await open();
    await store.swapLease("t", undefined, lease("mine"));
    for (let n = 0; n < 30; n++) {
      await store.put(`old${n}`, 0, created(), ended);
      const deleted = store.deleteThread({ threadId: "t", token: "mine" });
      for (let trips = 0; trips < n % 10; trips++) await store.claim("k");
      await Promise.all([deleted, store.put(`new${n}`, 0, created())]);
      expect(await ids(store.runs({ dueBy: 9 }))).toEqual(await ids(store.runs({})));
      await store.deleteThread({ threadId: "t", token: "mine" });
    }
  });

  test("returns any JSON exactly, with its keys in order", async () => {
    const store = await open();
    const odd = fc.constantFrom(
      "\0",
      "\\u0000",
      "😀",
      "x\0".repeat(5000),
      { b: 1, a: "y".repeat(9000) },
      JSON.parse('{"__proto__":1}'),
    );
    let count = 0;
    const check = async (values) => {
      const events = [created(), noted(toJson(values))];
      await store.put(`r${++count}`, 0, ...events);
      expect(JSON.stringify(await store.read(`r${count}`))).toBe(JSON.stringify(events));
    };
    await fc.assert(fc.asyncProperty(fc.array(fc.oneof(fc.jsonValue({ stringUnit: "binary" }), odd)), check), {
      seed: 1,
    });
  });

  test("refuses a writer that is behind or fenced, and keeps nothing of its commit", async () => {
    const store = await open();
    await store.put("r", 0, created());
    await store.swapLease("t", undefined, lease("new"));
    const commit = { runId: "r", after: 1, events: [asked("q", "r")] };
    expect(await store.append({ ...commit, after: 0 })).toBe("behind");
    expect(await store.append({ ...commit, fence: { threadId: "t", token: "old" } })).toBe("fenced");
    expect([await store.read("r"), await store.requests({})]).toEqual([[created()], []]);
    expect(await store.append({ ...commit, fence: { threadId: "t", token: "new" } })).toBe("ok");
  });

  test("keeps NULs, halves of surrogate pairs and the longest ids, and finds nothing for an id with a NUL", async () => {
    const store = await open();
    const odd = "a\0\ud83d b\udc00";
    const [threadId, userId, key] = ["\0", "\u0001", "漢"].map((sign) => sign.repeat(500));
    const request = { id: "q", runId: "r", path: odd, question: odd };
    const events = [
      created({ threadId, userId, key, input: odd }),
      noted(odd.repeat(3000)),
      bid(odd),
      { ...asked("q", "r"), request },
    ];
    expect(await store.put("r", 0, ...events)).toBe("ok");
    expect(await store.read("r")).toEqual(events);
    expect(await store.runs({ threadId, userId, key })).toMatchObject([{ title: odd }]);
    expect([await store.requests({ userId }), (await store.claim("k")).path]).toEqual([[request], odd]);
    expect([
      await store.read("q\0"),
      await store.runs({ idPrefix: "q\0" }),
      await store.requests({ after: "\0" }),
    ]).toEqual([[], [], []]);
  });

  test("lets one win of many who append, take a lease, start with a key or claim one at once", async () => {
    const store = await open();
    const many = (act) => Promise.all(Array.from({ length: 12 }, (_, n) => act(n)));
    const winners = async (act) => (await many(act)).filter((result) => result === "ok" || result === true).length;
    await many((n) => store.put(`r${n}`, 0, created()));
    expect(await winners((n) => store.put(`r${n}`, 1, bid("pay")))).toBe(1);
    await store.put("r", 0, created());
    expect(await winners((n) => store.put("r", 1, ...Array(n + 1).fill(noted(n))))).toBe(1);
    expect(await winners((n) => store.swapLease("t", undefined, lease(`l${n}`)))).toBe(1);
    expect(await winners((n) => store.put(`k${n}`, 0, created({ key: "k" })))).toBe(1);
  });

  test("takes a new thread's lease in its first commit, all or nothing", async () => {
    const store = await open();
    const create = (runId, threadId, more = {}) =>
      store.append({
        runId,
        after: 0,
        events: [created({ threadId, ...more })],
        takes: { threadId, lease: lease(runId) },
      });
    expect(await create("a", "t", { key: "k" })).toBe("ok");
    expect(await store.lease("t")).toEqual(lease("a"));
    const fence = { threadId: "t", token: "a" };
    expect(await store.append({ runId: "a", after: 1, events: [noted(1), ended], fence })).toBe("ok");

    expect(await create("b", "t")).toBe("fenced");
    expect(await create("c", "u", { key: "k" })).toBe("duplicate");
    expect([await store.lease("t"), await store.lease("u")]).toEqual([lease("a"), undefined]);
    expect(await store.runs({})).toMatchObject([{ id: "a", status: "done" }]);
  });

  test("gives the lengths of several runs, in the order asked", async () => {
    const store = await open();
    await store.put("a", 0, created());
    await store.put("b", 0, created({ threadId: "u" }), noted(1));
    await store.put("b", 2, noted(2));
    expect(await store.lengths(["b", "gone", "a"])).toEqual([3, 0, 1]);
    expect(await store.lengths([])).toEqual([]);
  });

  test("swaps a lease only for the one who names its token", async () => {
    const store = await open();
    expect(await store.swapLease("t", undefined, lease("a"))).toBe(true);
    expect(await store.swapLease("t", undefined, lease("b"))).toBe(false);
    expect(await store.swapLease("t", "a", lease("b"))).toBe(true);
    expect(await store.swapLease("t", "a", undefined)).toBe(false);
    expect(await store.lease("t")).toEqual(lease("b"));
    expect(await store.swapLease("t", "b", undefined)).toBe(true);
    expect(await store.lease("t")).toBeUndefined();
  });

  test("keeps one run for each key, agent and user", async () => {
    const store = await open();
    const results = [];
    for (const [index, more] of [{}, {}, { userId: "u" }, { agent: "b" }, { userId: "u" }].entries()) {
      results.push(await store.put(`r${index}`, 0, created({ key: "k", ...more })));
    }
    expect(results).toEqual(["ok", "duplicate", "ok", "ok", "duplicate"]);
    expect(await store.read("r1")).toEqual([]);
  });

  test("lists runs by any condition, in pages", async () => {
    const store = await open();
    await store.put("a1", 0, created({ threadId: "x\0a", userId: "u' OR 1" }), ended);
    await store.put("a2", 0, created({ threadId: "x\0b" }), {
      type: "run-paused",
      text: "",
      usage: NO_USAGE,
      wakeAt: 50,
      at: 2,
    });
    await store.put("b1", 0, created({ threadId: "x\0b", agent: "other" }));
    expect(await ids(store.runs({}))).toEqual(["a1", "a2", "b1"]);
    expect(await ids(store.runs({ threadId: "x\0b" }))).toEqual(["a2", "b1"]);
    expect(await ids(store.runs({ userId: "u' OR 1" }))).toEqual(["a1"]);
    expect(await ids(store.runs({ agent: "other" }))).toEqual(["b1"]);
    expect(await ids(store.runs({ status: ["done", "paused"] }))).toEqual(["a1", "a2"]);
    expect(await ids(store.runs({ idPrefix: "a" }))).toEqual(["a1", "a2"]);
    expect(await ids(store.runs({ idPrefix: "%" }))).toEqual([]);
    // b1 waits behind a2.
    expect([await ids(store.runs({ dueBy: 49 })), await ids(store.runs({ dueBy: 50 }))]).toEqual([[], ["a2"]]);
    expect(await ids(store.runs({ after: "a1", limit: 1 }))).toEqual(["a2"]);
    expect(await ids(store.runs({ after: "b1", newestFirst: true }))).toEqual(["a2", "a1"]);
  });

  test("keeps a request in the inbox until it is decided or withdrawn, or its run ends", async () => {
    const store = await open();
    await store.put("r", 0, created(), ...["q1", "q2", "q3"].map((id) => asked(id, "r")));
    expect(await ids(store.requests({ open: true, after: "q1", limit: 1 }))).toEqual(["q2"]);
    await store.put(
      "r",
      4,
      { type: "decided", path: "q1", requestId: "q1", decision: {}, at: 4 },
      { type: "withdrawn", path: "q2", requestId: "q2", at: 4 },
    );
    expect(await ids(store.requests({ open: true }))).toEqual(["q3"]);
    await store.put("r", 6, ended);
    expect([await ids(store.requests({ open: true })), await ids(store.requests({ idPrefix: "q" }))]).toEqual([
      [],
      ["q1", "q2", "q3"],
    ]);
  });

  test("gives a once key to one step, until that step releases it or is taken over", async () => {
    const store = await open();
    await store.put("a", 0, created(), bid("pay"));
    await store.put("b", 0, created());
    expect(await store.put("b", 1, bid("pay"))).toBe("claimed");
    expect(await store.put("a", 2, bid("pay", { attempts: 2 }))).toBe("ok");
    expect(await store.put("b", 1, bid("pay", { from: { runId: "a", path: "pay", attempts: 1 } }))).toBe("claimed");
    expect(await store.put("b", 1, bid("pay", { from: { runId: "a", path: "pay", attempts: 2 } }))).toBe("ok");
    const release = { type: "abandoned", path: "pay", kind: "step", release: { key: "k", path: "pay" }, at: 3 };
    await store.put("a", 3, release);
    expect(await store.claim("k")).toEqual({ key: "k", print: "p", runId: "b", path: "pay", attempts: 1 });
    await store.put("b", 2, release);
    expect(await store.claim("k")).toBeUndefined();
  });

  test("deletes a thread, and keeps its once keys and the values that others share", async () => {
    const store = await open();
    const large = "z".repeat(20_000);
    await store.put("gone", 0, created({ key: "k" }), noted(large), asked("q", "gone"), bid("pay"));
    await store.put("kept", 0, created({ threadId: "other" }), noted(large));
    await store.swapLease("t", undefined, lease("mine"));
    expect(await store.deleteThread({ threadId: "t", token: "stale" })).toBe(false);
    expect(await store.deleteThread({ threadId: "t", token: "mine" })).toBe(true);
    expect([await store.read("gone"), await ids(store.runs({})), await store.requests({})]).toEqual([[], ["kept"], []]);
    expect((await store.read("kept"))[1].value).toBe(large);
    expect(await store.claim("k")).toMatchObject({ runId: "gone" });
    expect(await store.put("new", 0, created({ key: "k" }))).toBe("ok");
  });
});
