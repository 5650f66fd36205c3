// The shops, and the marks that show whose data a text is.

export const MODEL = { window: 2400, maxOutputTokens: 200, price: { input: 3, output: 15 } };
export const CUSTOMERS = ["c0", "c1", "c2", "c3"];

/** The budgets of the first shops, in dollars. They run out one after another in 30 minutes. */
const SMALL_BUDGETS = [0.03, 0.05, 0.15, 0.25, 0.35];

/** All shops have the same ids for their people and orders. */
export const SHOPS = Array.from({ length: 50 }, (_, n) => ({
  id: `s${n}`,
  name: `Shop ${n}`,
  timeZone: "UTC",
  usdPerMonth: SMALL_BUDGETS[n] ?? 100_000,
  people: [
    ...CUSTOMERS.map((id) => ({ id, name: id, role: "customer" })),
    ...["amy", "bo"].map((id) => ({ id, name: id, role: "staff" })),
  ],
  orders: [],
}));
export const CAPPED_SHOPS = SHOPS.slice(0, SMALL_BUDGETS.length);
export const OTHER_SHOPS = SHOPS.slice(SMALL_BUDGETS.length);

/** One word that is in every message and reply of a chat. With the number 0, it is in the customer's orders instead. */
export const markOf = (shop, customer, chat) => `zq${shop}${customer}n${chat}qz`;

export const marksIn = (text) =>
  Array.from(text.matchAll(/zq(s\d+)(c\d+)n(\d+)qz/g), ([mark, shop, customer, chat]) => {
    return { mark, shop, customer, isChat: chat !== "0" };
  });

export const ruleOf = (mark) => `Never phone me about ${mark}, and always write to me instead.`;

/** What the refund workflow returns. */
export const OUTCOME =
  /The bank has paid \$\d+ back for order A-\d+\.|Order A-\d+ already has a refund\.|Staff declined the refund\./g;
