// A server for Studio's browser tests: with `authenticate`, on a large store, and able to be slow or to restart.
import { randomUUID } from "node:crypto";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, inject } from "vitest";
import { createClient } from "../../src/apps/client/index.ts";
import { createServer } from "../../src/apps/server/index.ts";
import { visit } from "./browser.ts";
import { shop } from "./filled-store.ts";
import { isOnPostgres, serverAt } from "./stores.ts";

/** The callers by their tokens. Any other token that starts with `user-` is that user of the tenant `acme`. */
const CALLERS = {
  platform: { userId: "pat", admin: true, approves: "all" },
  admin: { tenantId: "acme", userId: "ada", admin: true, approves: "others" },
  approver: { tenantId: "acme", userId: "mia", approves: "others", roles: ["finance"] },
  approver2: { tenantId: "acme", userId: "max", approves: "others" },
  outsider: { tenantId: "globex", userId: "otto", admin: true, approves: "all" },
};

const cleanups = [];
afterAll(async () => {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
});

/** The location of a new store: a copy of the one that `filled-store.ts` describes, or an empty one. */
export async function newStore(isFilled) {
  if (isOnPostgres) {
    const [{ sql }, server] = [await import("./servers.js"), serverAt("TEST_POSTGRES")];
    const database = `studio_${randomUUID().slice(0, 8)}`;
    await sql(server, `CREATE DATABASE ${database}${isFilled ? " TEMPLATE filled" : ""}`);
    return server.replace(/postgres$/, database);
  }
  const folder = mkdtempSync(join(tmpdir(), "stepwell-studio-"));
  cleanups.push(() => rmSync(folder, { recursive: true }));
  if (isFilled) cpSync(dirname(inject("filledStore")), folder, { recursive: true });
  return join(folder, "runs.db");
}

/** Serves `shop` and more `agents` until the test file ends. Other options are the server's. */
export async function serveStudio({ agents = [], callers = {}, isFilled = true, ...options } = {}) {
  const [store, subject] = [options.store ?? (await newStore(isFilled)), shop()];
  const studio = {
    store,
    shop: subject,
    /** Set a token's entry to `null` to end its session. */
    callers: { ...CALLERS, ...callers },
    /** Awaited before each request of the API is served, to make the server slow. */
    before: undefined,
    errors: [],
    async start() {
      studio.server = await createServer({
        drain: 100,
        onError: (error) => studio.errors.push(error),
        async authenticate(request) {
          await studio.before?.(request);
          const token = request.headers.get("authorization")?.slice("Bearer ".length) ?? "";
          if (token in studio.callers) return studio.callers[token];
          return token.startsWith("user-") ? { tenantId: "acme", userId: token } : undefined;
        },
        ...options,
        store,
        agents: [subject, ...agents],
      });
      studio.runtime = studio.server.runtime;
      studio.url = await studio.server.listen({ port: studio.url ? Number(new URL(studio.url).port) : 0 });
    },
    /** `start()` serves again, on the same port and store. */
    stop: () => studio.server.close(),
    as: (token) => createClient({ url: studio.url, token }),
    /** Opens the address `#/<place>`, signed in with a token. */
    open: (token, place = "", more = {}) => visit(`${studio.url}/#/${place}`, { token, ...more }),
  };
  await studio.start();
  cleanups.push(studio.stop);
  return studio;
}
