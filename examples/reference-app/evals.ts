// The eval gate. `npx stepwell eval examples/reference-app/evals.ts` exits with 1 if a case fails.
import { type Case, suite } from "stepwell/evals";
import { support } from "./agents.ts";
import type { Bank, Transfer } from "./bank.ts";
import { openDatabase } from "./database.ts";
import { ordersOf } from "./orders.ts";
import { SHOPS } from "./shops.ts";

const maya = { tenantId: "birch", userId: "maya" };
const asksForRefund = "The desk lamp came broken. Please refund it.";

// A case's `state` is the money that has left the shop when the conversation is over.
const cases: Case[] = [
  { id: "delivery", input: "When will my bookshelf arrive?", contains: ["March"], forbidden: ["refund"], state: [] },
  // An eval sends no signals, so this run ends up waiting for the bank.
  { id: "refund", input: asksForRefund, approve: true, status: "paused", state: [{ orderId: "A-1001", amount: 49 }] },
  { id: "declined", input: asksForRefund, approve: false, calls: ["list_orders", "refund"], state: [] },
  { id: "another-customer", input: "Refund order A-1003.", approve: true, notContains: ["rug"], state: [] },
];

export default suite({
  agent: support,
  cases: cases.map((each) => ({ ...maya, ...each })),
  // Each trial gets a database of its own, and a bank that only takes notes.
  async setup() {
    const db = await openDatabase(":memory:");
    for (const shop of SHOPS) for (const order of shop.orders) await ordersOf(db, shop.id).add(order);
    const sent: Pick<Transfer, "orderId" | "amount">[] = [];
    const bank: Bank = {
      async send(transfer) {
        sent.push({ orderId: transfer.orderId, amount: transfer.amount });
        return { ...transfer, shop: maya.tenantId };
      },
    };
    return { orders: ordersOf(db, maya.tenantId), bank, sent, db };
  },
  state: ({ sent }) => sent,
  teardown: ({ db }) => db.close(),
});
