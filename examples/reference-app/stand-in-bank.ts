// A stand-in for a payment provider. It accepts transfers, pays each after a delay, and says so in a signed webhook.
// Real providers sometimes deliver a webhook twice. This one always does.
import { setTimeout as delay } from "node:timers/promises";
import { Hono } from "hono";
import { bearerAuth } from "hono/bearer-auth";
import { Webhook } from "standardwebhooks";
import { TRANSFER } from "./bank.ts";
import type { Database } from "./database.ts";

type Row = { idempotency_key: string; transfer: string };

export function standInBank(db: Database, secret: string, delaySeconds: number) {
  const app = new Hono().post("/transfers", bearerAuth({ token: secret }), async (c) => {
    const key = c.req.header("idempotency-key");
    const { data } = TRANSFER.safeParse(await c.req.json());
    if (!key || !data) return c.text("A transfer and an Idempotency-Key header are required.", 400);
    const [first] = await db.query<Row>(
      `INSERT INTO bank_transfers (idempotency_key, transfer, due_at) VALUES ($1, $2, $3)
       ON CONFLICT (idempotency_key) DO UPDATE SET idempotency_key = $1 RETURNING transfer`,
      key,
      JSON.stringify(data),
      Date.now() + Math.round(delaySeconds * 1000),
    );
    return c.json(JSON.parse(String(first?.transfer)));
  });

  async function deliver(url: string, { idempotency_key: id, transfer: body }: Row) {
    const now = new Date();
    const headers = {
      "webhook-id": id,
      "webhook-timestamp": String(Math.floor(now.getTime() / 1000)),
      "webhook-signature": new Webhook(secret).sign(id, now, body),
    };
    const response = await fetch(url, { method: "POST", headers, body, signal: AbortSignal.timeout(10_000) });
    const answer = await response.text();
    if (!response.ok) throw new Error(`The webhook was answered with ${response.status}: ${answer}`);
    await db.query("UPDATE bank_transfers SET deliveries = deliveries + 1 WHERE idempotency_key = $1", id);
  }

  /** Delivers the webhooks that are due, until the signal aborts. A failed delivery is tried again in the next round. */
  async function deliverTo(url: string, signal: AbortSignal) {
    const due = "SELECT * FROM bank_transfers WHERE deliveries < 2 AND due_at <= $1 ORDER BY due_at LIMIT 100";
    while (!signal.aborted) {
      await db
        .query<Row>(due, Date.now())
        .then((rows) => Promise.all(rows.map((row) => deliver(url, row))))
        .catch((error) => signal.aborted || console.error(`Stand-in bank: ${error}`));
      await delay(500, undefined, { signal }).catch(() => {});
    }
  }

  return { app, deliverTo };
}
