import { agent, ToolError, tool } from "stepwell";
import { z } from "zod";
import { query } from "./shop.ts";

const findCustomer = tool({
  description: "Find a customer's id.",
  inputSchema: z.object({ email: z.string() }),
  effect: "read",
  execute({ email }) {
    const [customer] = query("SELECT customerId, name FROM customers WHERE email = lower(?)", email);
    if (!customer) throw new ToolError("No customer has that email address.");
    return customer;
  },
});

const listOrders = tool({
  description: "List a customer's orders.",
  inputSchema: z.object({ customerId: z.string() }),
  effect: "read",
  grounded: ["customerId"],
  execute({ customerId }) {
    const orders = query("SELECT orderId, item, status FROM orders WHERE customerId = ?", customerId);
    if (orders.length === 0) throw new ToolError("No orders under that id. Get the id from find_customer.");
    return orders;
  },
});

const refund = tool({
  description: "Refund one order in full.",
  inputSchema: z.object({ orderId: z.string() }),
  effect: "write",
  needsApproval: true,
  // The id must come from the customer or from a lookup, and an order is refunded once however often it is asked for.
  grounded: ["orderId"],
  once: ({ orderId }) => orderId,
  execute({ orderId }, { idempotencyKey }) {
    const sql =
      "INSERT INTO refunds SELECT ?, orderId, price FROM orders WHERE orderId = ? RETURNING amount AS refunded";
    const [paid] = query(sql, idempotencyKey, orderId);
    if (!paid) throw new ToolError("There is no such order.");
    return paid;
  },
  // If the process dies during the call, the books say whether it went through.
  reconcile(_, { idempotencyKey }) {
    const [paid] = query("SELECT amount AS refunded FROM refunds WHERE key = ?", idempotencyKey);
    return paid ? { output: paid } : null;
  },
});

export default agent({
  name: "support",
  instructions: "You are a shop's support desk. Answer in one sentence.",
  tools: { find_customer: findCustomer, list_orders: listOrders, refund },
});
