import type { Database } from "./database.ts";
import type { Order } from "./shops.ts";

/** An order as its customer sees it. */
export interface CustomerOrder extends Omit<Order, "customerId"> {
  refund: "none" | "sent to the bank" | "paid";
}

export type Orders = ReturnType<typeof ordersOf>;

/** One shop's orders and refunds. Every statement names the shop, so code that is given this cannot reach another's. */
export const ordersOf = (db: Database, shop: string) => ({
  async add({ orderId, customerId, item, price, status }: Order) {
    const sql = "INSERT INTO orders VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
    await db.query(sql, shop, orderId, customerId, item, price, status);
  },

  ofCustomer: (customerId = "") =>
    db.query<CustomerOrder>(
      `SELECT id AS "orderId", item, price, status,
         CASE WHEN amount IS NULL THEN 'none' WHEN paid_at IS NULL THEN 'sent to the bank' ELSE 'paid' END AS refund
       FROM orders LEFT JOIN refunds ON refunds.shop = orders.shop AND order_id = id
       WHERE orders.shop = $1 AND customer = $2 ORDER BY id`,
      shop,
      customerId,
    ),

  async markSent(orderId: string, amount: number) {
    await db.query("INSERT INTO refunds VALUES ($1, $2, $3, NULL) ON CONFLICT DO NOTHING", shop, orderId, amount);
  },

  /** The bank's webhook may come twice, and it may come before `markSent`. */
  async markPaid(orderId: string, amount: number) {
    const sql = `INSERT INTO refunds VALUES ($1, $2, $3, $4)
      ON CONFLICT (shop, order_id) DO UPDATE SET paid_at = $4 WHERE refunds.paid_at IS NULL`;
    await db.query(sql, shop, orderId, amount, Date.now());
  },

  paidBetween: (from: number, to: number) =>
    db.query<{ amount: number }>(
      "SELECT amount FROM refunds WHERE shop = $1 AND paid_at >= $2 AND paid_at < $3",
      shop,
      from,
      to,
    ),

  unpaid: () => db.query<{ amount: number }>("SELECT amount FROM refunds WHERE shop = $1 AND paid_at IS NULL", shop),
});
