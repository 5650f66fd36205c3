// The desk's side of the bank: the call that sends a transfer, and the webhook that confirms it.
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { Webhook } from "standardwebhooks";
import type { Runtime } from "stepwell";
import { z } from "zod";
import type { Database } from "./database.ts";
import { ordersOf } from "./orders.ts";

export const TRANSFER = z.object({
  reference: z.string(),
  shop: z.string(),
  orderId: z.string(),
  amount: z.int().positive(),
});
export type Transfer = z.infer<typeof TRANSFER>;

export interface Bank {
  /** A repeat with the same key sends nothing, and returns the first transfer. */
  send(transfer: Omit<Transfer, "shop">, attempt: { idempotencyKey: string; signal: AbortSignal }): Promise<Transfer>;
}

/** One shop's account at the bank. */
export const bankOf = (url: string, secret: string, shop: string): Bank => ({
  async send(transfer, { idempotencyKey, signal }) {
    const headers = { authorization: `Bearer ${secret}`, "idempotency-key": idempotencyKey };
    const body = JSON.stringify({ ...transfer, shop });
    const response = await fetch(`${url}/transfers`, { method: "POST", headers, body, signal });
    if (!response.ok) throw new Error(`The bank answered with ${response.status}.`);
    return TRANSFER.parse(await response.json());
  },
});

/** Receives the news that a transfer has been paid. If this fails half-way, the bank delivers it again. */
export const bankWebhook = (runtime: Runtime, db: Database, secret: string) =>
  new Hono().post("/", bodyLimit({ maxSize: 10_000 }), async (c) => {
    let payload: unknown;
    try {
      payload = new Webhook(secret).verify(await c.req.text(), c.req.header());
    } catch {
      return c.text("The signature is wrong or too old.", 401);
    }
    const { reference, shop, orderId, amount } = TRANSFER.parse(payload);
    await ordersOf(db, shop).markPaid(orderId, amount);
    // A second signal with the same key is dropped.
    const { status } = await runtime.signal(`paid:${reference}`, null, {
      tenantId: shop,
      key: c.req.header("webhook-id"),
    });
    return c.json({ status });
  });
