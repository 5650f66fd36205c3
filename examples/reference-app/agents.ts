import { randomUUID } from "node:crypto";
import { agent, type ToolContext, tool, type WorkflowContext, workflow } from "stepwell";
import { z } from "zod";
import type { Bank } from "./bank.ts";
import type { Orders } from "./orders.ts";

/** What a run can reach. Both are bound to the run's shop. */
export interface Deps {
  orders: Orders;
  bank: Bank;
}

// The customer comes from the session. The model cannot name another.
const listOrders = tool({
  description: "List the customer's orders, with their ids and status.",
  effect: "read",
  execute: (_, { deps, userId }: ToolContext<Deps>) => deps.orders.ofCustomer(userId),
});

const refund = workflow({
  name: "refund",
  description: "Refund one order. Get its id from list_orders.",
  inputSchema: z.object({ orderId: z.string() }),
  async run({ orderId }, ctx: WorkflowContext<Deps>) {
    const { orders, bank } = ctx.deps;
    const own = await ctx.step("load", () => orders.ofCustomer(ctx.userId), { effect: "read" });
    const order = own.find((each) => each.orderId === orderId);
    if (!order) return `This account has no order ${orderId}.`;
    if (order.refund !== "none") return `Order ${orderId} already has a refund.`;

    // Staff can lower the amount. While the run waits here, and again for the bank, it holds no process.
    const decision = await ctx.approve("staff", {
      question: `Refund the ${order.item} of order ${orderId}?`,
      input: { amount: order.price },
      schema: z.object({ amount: z.int().min(1).max(order.price) }),
    });
    if (!decision.approved) return `Staff declined the refund. ${decision.reason ?? ""}`.trim();
    const { amount } = decision.input;

    // With `once`, an order has one transfer even if two chats ask for it. The later chat gets the earlier one's.
    const reference = await ctx.memo("reference", () => randomUUID());
    const transfer = await ctx.step("transfer", (attempt) => bank.send({ reference, orderId, amount }, attempt), {
      effect: "idempotent",
      once: orderId,
      timeout: "30s",
      retries: 15,
    });
    if (transfer.reference !== reference) return `Order ${orderId} already has a refund.`;
    await ctx.step("record", () => orders.markSent(orderId, amount), { effect: "idempotent", retries: 5 });

    const late = await ctx.waitForSignal("bank", { name: `paid:${reference}`, timeout: "3d", default: "late" });
    if (late) return `$${amount} was sent for order ${orderId}, but the bank has not confirmed it after three days.`;
    return `The bank has paid $${amount} back for order ${orderId}.`;
  },
});

export const support = agent({
  name: "support",
  instructions: `You are the support desk of an online shop, and the customer is signed in.
Call list_orders before you say anything about an order. Call refund only when the customer asks for one.
Answer in one or two sentences.`,
  tools: { list_orders: listOrders, refund: refund.asTool({ grounded: ["orderId"] }) },
  limits: { turns: 8 },
  // Otherwise a short outage of the provider fails the run, and the customer never hears of a refund that was paid.
  onOutage: "pause",
});

const DAY = 24 * 60 * 60 * 1000;
const sum = (refunds: { amount: number }[]) =>
  `${refunds.length} ($${refunds.reduce((total, { amount }) => total + amount, 0)})`;

/** Adding up figures needs no model. */
export const dailyReport = workflow({
  name: "daily-report",
  async run(_, ctx: WorkflowContext<Deps>) {
    const [{ orders }, to] = [ctx.deps, ctx.schedule?.at ?? ctx.createdAt];
    const paid = await ctx.step("paid", () => orders.paidBetween(to - DAY, to), { effect: "read" });
    const unpaid = await ctx.step("unpaid", () => orders.unpaid(), { effect: "read" });
    return `Refunds paid in the last 24 hours: ${sum(paid)}. Waiting for the bank: ${sum(unpaid)}.`;
  },
});
