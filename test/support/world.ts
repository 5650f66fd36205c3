import { onTestFinished } from "vitest";
import { openRuntime } from "../../src/wiring/runtime.ts";
import {
  AUDIT_METHODS,
  BUDGETS_METHODS,
  emptyStore,
  OUTBOX_METHODS,
  SIGNALS_METHODS,
  THROTTLES_METHODS,
} from "./stores.ts";

/** One store and one clock, and "processes" on it that can be killed at any append. Without `withSync`, a process cannot read without waiting, as on PostgreSQL. */
export function world(store = emptyStore(), now = () => Date.now()) {
  const dead = new Set();
  let [pids, ids, skew] = [0, 0, 0];

  async function boot(
    options = {},
    { onAppend = () => {}, onCall, machine = "here", withSync = false, scheduling } = {},
  ) {
    const pid = ++pids;
    const host = {
      now: () => now() + skew,
      id: () => `id${String(++ids).padStart(6, "0")}`,
      worker: { machine, pid },
      isDead: (worker) => worker.machine === machine && dead.has(worker.pid),
    };
    const kill = () => void dead.add(pid);
    const checkAlive = () => {
      if (dead.has(pid)) throw new Error("killed");
    };
    const guard =
      (name, part = store) =>
      async (...args) => {
        if (onCall) await onCall("before", name, kill);
        if (name === "append") await onAppend("before", args[0], kill);
        checkAlive();
        const result = await part[name](...args);
        if (name === "append") await onAppend("after", args[0], kill);
        if (onCall) await onCall("after", name, kill);
        checkAlive();
        return result;
      };
    // A dead process delivers nothing, and reports nothing.
    const ifAlive =
      (name) =>
      async (...args) =>
        dead.has(pid) ? [] : store.outbox[name](...args);
    const names = Object.getOwnPropertyNames(Object.getPrototypeOf(store));
    const runtime = await openRuntime(
      {
        ...options,
        store: {
          ...Object.fromEntries(names.map((name) => [name, guard(name)])),
          sync: withSync ? store.sync : undefined,
          place: store.place,
          outbox: { ...Object.fromEntries(OUTBOX_METHODS.map((name) => [name, ifAlive(name)])), scheduling },
          audit: Object.fromEntries(AUDIT_METHODS.map((name) => [name, guard(name, store.audit)])),
          budgets: Object.fromEntries(BUDGETS_METHODS.map((name) => [name, guard(name, store.budgets)])),
          throttles: Object.fromEntries(THROTTLES_METHODS.map((name) => [name, guard(name, store.throttles)])),
          signals: Object.fromEntries(SIGNALS_METHODS.map((name) => [name, guard(name, store.signals)])),
        },
      },
      host,
    );
    onTestFinished(() => runtime.close());
    return Object.assign(runtime, { kill, isDead: () => dead.has(pid) });
  }

  return {
    store,
    boot,
    now: () => now() + skew,
    skip(ms) {
      skew += ms;
    },
    latest: async () => (await store.runs({ newestFirst: true, limit: 1 }))[0].id,
  };
}
