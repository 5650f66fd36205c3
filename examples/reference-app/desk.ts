import { join } from "node:path";
import { serveStatic } from "@hono/node-server/serve-static";
import { Hono } from "hono";
import { createServer, type ServerOptions } from "stepwell/server";
import { type Deps, dailyReport, support } from "./agents.ts";
import { bankOf, bankWebhook } from "./bank.ts";
import { openDatabase, secretOf } from "./database.ts";
import { ordersOf } from "./orders.ts";
import { SHOPS, type Shop } from "./shops.ts";
import { PATHS, sessions } from "./sign-in.ts";
import { standInBank } from "./stand-in-bank.ts";

/** The desk's own settings. Any others, such as `store`, `model` and `scheduler`, go to the server. */
export interface DeskOptions extends Omit<ServerOptions, "agents" | "authenticate" | "deps" | "budgets"> {
  port?: number;
  /** Where the shops and the bank keep their data: a SQLite file or a `postgres://` URL. */
  database?: string;
  shops?: Shop[];
  /** When each shop's report is made, in its own time zone. */
  reportCron?: string;
  bankDelaySeconds?: number;
}

const PAGE = join(import.meta.dirname, "page/build");

/** Starts one process of the desk. It stops on SIGINT, SIGTERM or `server.close()`, and `stopped` then resolves. */
export async function startDesk({
  port = 4800,
  database = ".stepwell/reference-app/shops.db",
  shops = SHOPS,
  reportCron = "0 8 * * *",
  bankDelaySeconds = 20,
  ...options
}: DeskOptions = {}) {
  const url = `http://127.0.0.1:${port}`;
  const db = await openDatabase(database);
  for (const shop of shops) for (const order of shop.orders) await ordersOf(db, shop.id).add(order);
  const bankSecret = await secretOf(db, "bank");
  const bank = standInBank(db, bankSecret, bankDelaySeconds);
  const signIn = sessions(shops, await secretOf(db, "session"));

  function shopOf(tenantId: string | undefined): Shop {
    const shop = shops.find(({ id }) => id === tenantId);
    if (!shop) throw new Error(`There is no shop "${tenantId}".`);
    return shop;
  }

  const server = await createServer({
    ...options,
    agents: [support, dailyReport],
    adminOnly: [dailyReport],
    authenticate: signIn.authenticate,
    deps({ tenantId }): Deps {
      const { id } = shopOf(tenantId);
      return { orders: ordersOf(db, id), bank: bankOf(`${url}/bank`, bankSecret, id) };
    },
    budgets({ tenantId }) {
      const { id, usdPerMonth, timeZone } = shopOf(tenantId);
      return [{ key: id, usd: usdPerMonth, per: "month", timeZone }];
    },
  });

  // Scheduling an id again replaces that schedule, so every process can do this at every start.
  for (const { id, timeZone } of shops)
    await server.runtime.schedule(dailyReport, null, { id: "daily-report", tenantId: id, cron: reportCron, timeZone });

  const app = new Hono()
    .route("/sign-in", signIn.routes)
    .get(`${PATHS.customer}/account`, async (c) => {
      const account = await signIn.accountOf(c.req.raw);
      if (!account) return c.text("Sign in first.", 401);
      const { shop, person } = account;
      return c.json({ shop: shop.name, name: person.name, orders: await ordersOf(db, shop.id).ofCustomer(person.id) });
    })
    .route(PATHS.customer, server)
    .route(PATHS.staff, server)
    .route("/webhooks/bank", bankWebhook(server.runtime, db, bankSecret))
    .route("/bank", bank.app)
    .get("/assets/*", serveStatic({ root: PAGE }))
    .on("GET", ["/", "/chat"], serveStatic({ root: PAGE, path: "index.html" }));
  await server.listen({ port, app });

  const closed = new AbortController();
  const delivering = bank.deliverTo(`${url}/webhooks/bank`, closed.signal);
  const stopped = server.closeOnSignal().finally(async () => {
    closed.abort();
    await delivering;
    await db.close();
  });
  return { url, server, stopped };
}
