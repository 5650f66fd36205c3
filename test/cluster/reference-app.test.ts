import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { openDatabase } from "../../examples/reference-app/database.ts";
import { SHOPS } from "../../examples/reference-app/shops.ts";
import { tempDir } from "../support/helpers.ts";
import { signIn, startApp } from "../support/reference-app.ts";
import { freePort, sql } from "../support/servers.js";
import { newPostgresUrl, serverAt } from "../support/stores.ts";

const until = (check) => vi.waitFor(check, { timeout: 60_000, interval: 200 });

const DEPLOYMENTS = {
  SQLite(dir = tempDir()) {
    return { store: join(dir, "runs.db"), database: join(dir, "shops.db") };
  },
  async "PostgreSQL with Temporal"(name = `shops_${Date.now()}`) {
    await sql(serverAt("TEST_POSTGRES"), `CREATE DATABASE ${name}`);
    const database = serverAt("TEST_POSTGRES").replace(/postgres$/, name);
    return { store: newPostgresUrl(), database, temporal: serverAt("TEST_TEMPORAL") };
  },
};

test.each(Object.keys(DEPLOYMENTS))(
  "the reference application pays each shop's refund once, though one of its two processes is killed, on %s",
  async (name) => {
    const shops = Array.from({ length: 5 }, (_, n) => ({ ...SHOPS[0], id: `shop-${n}` }));
    const options = { ...(await DEPLOYMENTS[name]()), shops, bankDelaySeconds: 0 };
    const ports = [await freePort(), await freePort()];
    const [doomed, survivor] = await Promise.all(ports.map((port) => startApp({ ...options, port })));
    const runs = await Promise.all(
      shops.map(async ({ id }) => {
        const [maya, sam] = [await signIn(survivor.url, `${id}/maya`), await signIn(doomed.url, `${id}/sam`)];
        const run = await maya.run("support", "Refund the lamp.", { wait: true });
        await sam.decide(run.requests[0].id, { approve: true });
        return () => maya.get(run.id);
      }),
    );
    await doomed.stop("SIGKILL");

    for (const read of runs) await until(async () => expect((await read()).text).toContain("has paid $49"));
    const db = await openDatabase(options.database);
    onTestFinished(db.close);
    const ids = shops.map(({ id }) => id);
    const transfers = await db.query("SELECT transfer FROM bank_transfers");
    expect(transfers.map(({ transfer }) => JSON.parse(transfer).shop).sort()).toEqual(ids);
    const paid = await db.query("SELECT shop FROM refunds WHERE paid_at IS NOT NULL ORDER BY shop");
    expect(paid.map(({ shop }) => shop)).toEqual(ids);
    expect((await survivor.stop("SIGTERM")).status).toBe(0);
  },
);
