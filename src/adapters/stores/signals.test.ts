import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { tempDir } from "../../../test/support/helpers.ts";
import { isOnPostgres, newPostgresUrl } from "../../../test/support/stores.ts";
import { subjectKey } from "../../core/journal/indexes.ts";
import { runEndedSignal, signalHash } from "../../core/journal/signals.ts";
import { NO_USAGE } from "../../core/journal/usage.ts";
import { MemoryStore } from "./memory.ts";
import { PostgresStore } from "./postgres/store.ts";
import { SqliteStore } from "./sqlite.ts";

const DAY = 86_400_000;
const name = signalHash("paid");
const created = (more = {}) => ({ type: "run-created", format: 1, threadId: "t", agent: "a", at: 1, ...more });
const waits = (id, more = {}) => ({
  type: "asked",
  path: id,
  request: { id, kind: "signal", signal: "paid", path: id, createdAt: 10, ...more },
  at: 10,
});
const takes = (requestId, consumes) => ({
  type: "decided",
  path: requestId,
  requestId,
  decision: {},
  isSignal: true,
  consumes,
  at: 30,
});
const ended = { type: "run-ended", status: "done", text: "", usage: NO_USAGE, at: 40 };

const STORES = isOnPostgres
  ? { PostgreSQL: () => PostgresStore.open(newPostgresUrl()) }
  : {
      memory: async () => new MemoryStore(),
      SQLite: () => SqliteStore.open(join(tempDir(), "runs.db")),
      "SQLite through libsql": () => SqliteStore.open(join(tempDir(), "runs.db"), { driver: "libsql" }),
    };

describe.each(Object.entries(STORES))("the signals of the %s store", (_, make) => {
  async function open() {
    const store = await make();
    onTestFinished(() => store.close());
    const { signals } = store;
    return {
      store,
      signals,
      add: async (runId, ...events) => store.append({ runId, after: (await store.read(runId)).length, events }),
      send: (id, more = {}, max = 9) =>
        signals.put({ id, name, body: `"${id}"`, sentAt: 20, expiresAt: 99, ...more }, max),
      next: (of = name) => signals.match(of).then((match) => match && `${match.signalId} ${match.waitId}`),
      async remove(threadId) {
        await store.swapLease(threadId, undefined, { token: "x", worker: { machine: "m", pid: 1 }, expiresAt: 5 });
        await store.deleteThread({ threadId, token: "x" });
      },
    };
  }

  test("go to waits in order and once each, and a wait is in no inbox", async () => {
    const { store, signals, add, send, next } = await open();
    await store.outbox.subscribe([{ subscriber: "s", topics: ["request.opened"], expiresAt: 99 }], 0);
    await add("r1", created(), waits("late", { createdAt: 11 }), waits("other", { signal: "sent" }));
    await add("r2", created({ threadId: "u" }), waits("early"));
    expect(await next()).toBeUndefined();
    await send("b");
    await send("a");
    expect(await signals.match(name)).toEqual({ signalId: "b", body: '"b"', runId: "r2", waitId: "early" });
    const results = await Promise.all([add("r2", takes("early", "b")), add("r1", takes("late", "b"))]);
    expect(results.toSorted()).toEqual(["claimed", "ok"]);
    const [winner, loser, wait] = results[0] === "ok" ? ["r2", "r1", "late"] : ["r1", "r2", "early"];
    expect([await signals.consumer("b"), await signals.consumer("a")]).toEqual([winner, undefined]);
    expect((await store.read(loser)).at(-1).type).toBe("asked");
    expect(await next()).toBe(`a ${wait}`);
    expect(await store.requests({})).toEqual([]);
    expect(await store.outbox.take({ subscribers: ["s"], dueBy: 1e9, until: 1e9, limit: 9 })).toEqual([]);
  });

  test("reach no wait that is over, detached, past its deadline or later than their own", async () => {
    const { add, send, next } = await open();
    const withdrawn = { type: "withdrawn", path: "w", requestId: "w", at: 11 };
    await add("r1", created(), waits("w"), withdrawn, waits("x"), takes("x"), waits("y", { isDetached: true }));
    await add("r1", { ...waits("f"), feigned: true }, waits("d", { expiresAt: 20 }), waits("l", { createdAt: 100 }));
    await add("r2", created(), waits("c"), { type: "cancel-requested", at: 11 });
    await add("r3", created(), waits("e"), ended);
    await send("a");
    expect(await next()).toBeUndefined();
    await add("r1", waits("now", { createdAt: 20, expiresAt: 20 }));
    expect(await next()).toBe("a now");
  });

  test("count once by name and key, for a month after they are consumed, unless they are rejected", async () => {
    const { signals, add, send } = await open();
    expect(await Promise.all([send("a", { key: "k" }), send("a", { key: "k" })])).toEqual(["a", "a"]);
    expect([await send("b", { key: "k" }), await send("c", { key: "k", name: "other" })]).toEqual(["a", "c"]);
    await add("r", created(), waits("w"), takes("w", "a"));
    await signals.dropExpired(29 * DAY);
    expect(await send("d", { key: "k", sentAt: 29 * DAY })).toBe("a");
    await add("r", waits("w2", { replaces: "w" }));
    expect(await send("e", { key: "k" })).toBe("e");
    await add("r", takes("w2", "e"));
    expect(await send("f", { key: "k", sentAt: 31 * DAY })).toBe("f");
  });

  test("are limited for a name, are due for a check until it is cleared, and expire after that", async () => {
    const { signals, add, send, next } = await open();
    expect([await send("a", {}, 2), await send("b", {}, 2), await send("c", {}, 2)]).toEqual(["a", "b", undefined]);
    await signals.setCheck("a", undefined);
    await signals.setCheck("b", 50);
    expect([await signals.unchecked(49, 9), await signals.unchecked(50, 9)]).toEqual([[], [{ id: "b", name }]]);
    await add("r", created(), waits("w"));
    await signals.dropExpired(98);
    expect(await next()).toBe("a w");
    await signals.dropExpired(99);
    expect(await next()).toBe("b w");
  });

  test("are deleted with their user or thread, as waits are", async () => {
    const { store, signals, add, send, next, remove } = await open();
    await add("r", created(), waits("w"), waits("w2"));
    await send("a", { owner: subjectKey({ userId: "ann" }) });
    await send("b", { thread: subjectKey({ threadId: "u" }) });
    await send("c", { key: "k" });
    await send("d");
    await store.erase({ userId: "ann" }, 1);
    await store.erase({ threadId: "u" }, 1);
    expect(await next()).toBe("c w");
    await add("r", takes("w", "c"));
    await remove("t");
    expect([await next(), await signals.consumer("c"), await send("e", { key: "k" })]).toEqual([
      undefined,
      undefined,
      "c",
    ]);
  });

  test("tell of the end of a run that reports for another, unless it is a copy", async () => {
    const { signals, add, next, remove } = await open();
    await add("plain", created(), ended);
    await add("copy", created({ reportFor: "r", isCopy: true }), ended);
    await add("report", created({ reportFor: "r", threadId: "u" }));
    await add("report", ended);
    await add("report", ended);
    const own = signalHash(runEndedSignal("report"));
    expect(await signals.unchecked(0, 9)).toEqual([{ id: "report", name: own }]);
    await add("r", created(), waits("w", { signal: runEndedSignal("report"), createdAt: 400 * DAY }));
    expect(await signals.match(own)).toMatchObject({ body: "null", runId: "r" });
    await remove("u");
    expect(await next(own)).toBeUndefined();
  });
});
