import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { copyFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { MemoryStore } from "../../src/adapters/stores/memory.ts";
import { openStore } from "../../src/adapters/stores/open.ts";
import { AS_VERSION_2 } from "../../src/adapters/stores/postgres/schema.ts";
import { Database } from "../../src/adapters/stores/sqlite-driver.ts";
import { tempDir } from "./helpers.ts";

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

export const CHECKPOINT_TABLES = ["checkpoints", "checkpoint_parts", "checkpoint_terms"];

/** Runs SQL on the tables of the store at a location, from a connection of its own. */
export async function sqlAt(location) {
  if (!isOnPostgres) {
    const db = await Database.open(location);
    db.exec("PRAGMA busy_timeout = 10000");
    onTestFinished(() => db.abandon());
    return async (sql) => (sql.startsWith("SELECT") ? db.all(sql) : db.exec(sql));
  }
  const { Postgres } = await import("../../src/adapters/stores/postgres/connection.ts");
  const db = await Postgres.open(location);
  onTestFinished(() => db.close());
  return (sql) => db.transaction((query) => query(sql));
}

/** All that the store at a location holds, as text: the bytes of a SQLite file and its log, or every row in PostgreSQL. */
export async function contentsOf(location) {
  // Another process reads, because closing a file drops this one's locks on it.
  if (!isOnPostgres)
    return execFileSync("cat", [location, `${location}-wal`].filter(existsSync), {
      encoding: "latin1",
      maxBuffer: 1e9,
    });
  const sql = await sqlAt(location);
  let rows = "";
  for (const { tablename } of await sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"))
    rows += JSON.stringify(await sql(`SELECT * FROM ${tablename}`));
  return rows;
}

export const OUTBOX_METHODS = ["subscribe", "take", "postpone", "acknowledge"];

export const SIGNALS_METHODS = ["put", "match", "consumer", "unchecked", "setCheck", "dropExpired"];

export const AUDIT_METHODS = ["list", "complete"];

export const BUDGETS_METHODS = ["reserve", "renew", "settle", "balances", "dropEnded"];

export const THROTTLES_METHODS = ["take", "finish"];

let reused: Promise<unknown> | undefined;

/** An empty Store. A test may want thousands, so on PostgreSQL each takes the tables of the one before. */
export function emptyStore() {
  if (!isOnPostgres) return new MemoryStore();
  if (!reused) {
    const url = newPostgresUrl();
    const opened = import("../../src/adapters/stores/postgres/store.ts").then(({ PostgresStore }) =>
      PostgresStore.open(url),
    );
    reused = opened;
    onTestFinished(async () => {
      reused = undefined;
      await (await opened).close();
    });
  }
  const tables = [
    "commits",
    "blob_refs",
    "blobs",
    "requests",
    "claims",
    "leases",
    "runs",
    "threads",
    "steered",
    "outbox",
    "subscriptions",
    "run_sources",
    "pruned",
    "erased",
    "signals",
    "waits",
    "schedules",
    "decisions",
    "spending",
    "budgets",
    "reservations",
    "throttle_slots",
    "throttle_backlogs",
    ...CHECKPOINT_TABLES,
  ];
  const ready = reused.then(async (store) => {
    await store.db.query([AS_VERSION_2, ...tables.map((table) => `DELETE FROM ${store.db.schema}.${table}`)].join(";"));
    return store;
  });
  const call =
    (name) =>
    async (...args) =>
      (await ready)[name](...args);
  const names = Object.getOwnPropertyNames(MemoryStore.prototype).filter((name) => name !== "constructor");
  const part = (member, methods) =>
    Object.fromEntries(methods.map((name) => [name, async (...args) => (await ready)[member][name](...args)]));
  return Object.assign(Object.create(Object.fromEntries(names.map((name) => [name, call(name)]))), {
    outbox: part("outbox", OUTBOX_METHODS),
    signals: part("signals", SIGNALS_METHODS),
    audit: part("audit", AUDIT_METHODS),
    budgets: part("budgets", BUDGETS_METHODS),
    throttles: part("throttles", THROTTLES_METHODS),
  });
}

/** The location of a new copy of a frozen store in `test/fixtures`. */
export async function copyOfFrozen(name) {
  const folder = join(import.meta.dirname, "../fixtures");
  if (!isOnPostgres) {
    const store = join(tempDir(), name);
    copyFileSync(join(folder, name), store);
    return store;
  }
  const [{ sql }, server] = [await import("./servers.js"), serverAt("TEST_POSTGRES")];
  const database = `frozen_${randomUUID().slice(0, 8)}`;
  await sql(server, `CREATE DATABASE ${database}`);
  const url = server.replace(/postgres$/, database);
  await sql(url, readFileSync(join(folder, name), "utf8"));
  return url;
}
