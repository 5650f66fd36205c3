import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { openStore } from "../../src/runtime/create.ts";
import { MemoryStore } from "../../src/stores/memory.ts";

/** The project "postgres" runs suites of the project "unit" again, with these helpers giving them its stores. */
export const isOnPostgres = process.env.TEST_STORE === "postgres";

/** The address of a server that `npm run servers` has started. */
export function serverAt(name) {
  if (process.env[name]) return process.env[name];
  throw new Error(`${name} is not set. Run this test under: npm run servers -- <command>`);
}

/** The URL of a new store, in a schema that is dropped after the test. */
export function newPostgresUrl(server = serverAt("TEST_POSTGRES")) {
  const schema = `t${randomUUID().slice(0, 8)}`;
  onTestFinished(async () => {
    const { sql } = await import("./servers.js");
    await sql(server, `DROP SCHEMA IF EXISTS ${schema} CASCADE`);
  });
  return `${server}?schema=${schema}`;
}

/** A new store that one runtime has to itself. */
export const ownStore = () => (isOnPostgres ? newPostgresUrl() : ":memory:");

const urls = new Map();

/** The store of a test's folder, which several can open. */
export function sharedStore(dir) {
  if (!isOnPostgres) return join(dir, "runs.db");
  return urls.get(dir) ?? urls.set(dir, newPostgresUrl()).get(dir);
}

/** An open store in which no lease is released before `until` has settled. */
export async function slowToRelease(location, until) {
  const store = await openStore(location);
  onTestFinished(() => store.close());
  const swap = store.swapLease.bind(store);
  store.swapLease = async (threadId, expected, next) => {
    if (!next) await until;
    return swap(threadId, expected, next);
  };
  return store;
}

let reused: Promise<unknown> | undefined;

/** An empty Store. A test may want thousands, so on PostgreSQL each takes the tables of the one before. */
export function emptyStore() {
  if (!isOnPostgres) return new MemoryStore();
  if (!reused) {
    const url = newPostgresUrl();
    const opened = import("../../src/stores/postgres/store.ts").then(({ PostgresStore }) => PostgresStore.open(url));
    reused = opened;
    onTestFinished(async () => {
      reused = undefined;
      await (await opened).close();
    });
  }
  const tables = ["commits", "blob_refs", "blobs", "requests", "claims", "leases", "runs"];
  const ready = reused.then(async (store) => {
    await store.db.query(tables.map((table) => `DELETE FROM ${store.db.schema}.${table}`).join(";"));
    return store;
  });
  const call =
    (name) =>
    async (...args) =>
      (await ready)[name](...args);
  const names = Object.getOwnPropertyNames(MemoryStore.prototype).filter((name) => name !== "constructor");
  return Object.create(Object.fromEntries(names.map((name) => [name, call(name)])));
}
