// The checks at the end of a run: against the bank's ledger, the provider's bill, the staff's lists and the stored bytes.
import { signIn, until } from "./person.js";
import { marksIn, SHOPS } from "./world.js";

async function everyPage(list, after) {
  const page = await list({ limit: 500, after });
  return page.length < 500 ? page : [...page, ...(await everyPage(list, page.at(-1).id))];
}

async function auditOrder(soak, order, { ledger, trail }) {
  const { check, faults } = soak;
  const { shop, orderId, decisions, told } = order;
  const isOfOrder = (transfer) => transfer?.shop === shop && transfer.orderId === orderId;
  const transfers = ledger.filter(isOfOrder);
  const approvals = decisions.filter(({ approve }) => approve);
  const [[transfer], detail] = [transfers, { order, transfers }];

  if (approvals.length === 0) check("notApproved", !transfer, detail);
  else {
    check("paid", transfer, detail);
    check("oneTransfer", transfers.length <= 1, detail);
    if (faults.some((fault) => isOfOrder(fault.transfer))) check("killedInTransfer", transfers.length === 1, detail);
    if (approvals.length > 1) check("twoChats", transfers.length === 1, detail);
    check("amount", transfer?.amount === approvals[0].amount, detail);
    if (approvals[0].how === "edit") check("edited", transfer?.amount === approvals[0].amount, detail);
  }

  const paid = `The bank has paid $${transfer?.amount} back for order ${orderId}.`;
  if (transfer?.deliveries > 1) check("doubleSignal", told.flat().filter((text) => text === paid).length === 1, detail);

  const rowsOf = ({ requestId }) => trail.filter((row) => row.requestId === requestId);
  for (const decision of decisions.filter(({ how }) => how === "doubleClick"))
    check("doubleClick", rowsOf(decision).length === 1, rowsOf(decision));

  const customer = await signIn(soak, shop, order.customer);
  const { refund } = JSON.parse((await customer.send("/api/account")).text).orders.find((o) => o.orderId === orderId);
  const expected = transfer ? [paid, `Order ${orderId} already has a refund.`] : ["Staff declined the refund."];
  const agrees =
    refund === (transfer ? "paid" : "none") &&
    told.flat().sort().join() === expected.slice(0, decisions.length).sort().join() &&
    decisions.every(
      (each) =>
        rowsOf(each)
          .map(({ decision }) => decision.approve)
          .join() === String(each.approve),
    );
  check("screens", agrees, { ...detail, refund, rows: decisions.flatMap(rowsOf) });
}

function auditSchedules({ check, ticks }, shop, runs) {
  const scheduled = runs.filter(({ schedule }) => schedule);
  const runsOf = ({ id, at }) => scheduled.filter(({ schedule }) => schedule.id === id && schedule.at === at);
  for (const { schedule } of scheduled) check("oneRunPerTick", runsOf(schedule).length === 1, { shop, schedule });
  for (const tick of ticks) if (tick.shop === shop) check("ticked", runsOf(tick)[0]?.status === "done", tick);
}

async function auditShop(soak, { id: shop, usdPerMonth }, ledger) {
  const { check, chats, provider, began } = soak;
  const staff = await signIn(soak, shop, "amy");
  const isBusy = ({ status }) => status === "queued" || status === "running";
  const runs = await until(`the runs of ${shop}`, async () => {
    const listed = await everyPage(staff.runs);
    return !listed.some(isBusy) && listed;
  });
  const [inbox, trail] = [await everyPage(staff.inbox), await everyPage(staff.decisions)];

  const messages = [...chats.values()].filter((chat) => chat.shop === shop).flatMap((chat) => chat.messages);
  const cancelled = messages.filter(({ isCancelled }) => isCancelled).map(({ runId }) => runId);
  const overBudget = inbox.filter(({ limit }) => limit?.name === "budget").map(({ runId }) => runId);
  for (const run of runs) {
    const expected = cancelled.includes(run.id) ? "cancelled" : overBudget.includes(run.id) ? "paused" : "done";
    check("accountedFor", run.status === expected, run);
  }

  const months = new Set([began, Date.now()].map((at) => new Date(at).getUTCMonth())).size;
  const billed = provider.billed.get(shop) ?? 0;
  check("budget", billed <= usdPerMonth * months, { shop, billed, usdPerMonth });
  if (overBudget.length > 0) {
    check("budgetReached", billed <= usdPerMonth * months, { shop, billed, usdPerMonth });
    soak.say(`${shop} was billed $${billed.toFixed(3)} of its budget of $${usdPerMonth}.`);
  }

  auditSchedules(soak, shop, runs);
  for (const order of soak.orders) if (order.shop === shop) await auditOrder(soak, order, { ledger, trail });
  return runs.length;
}

/** The first third is left out, since the prompt grows until it is first compacted. */
function auditLongChat({ chats, check, say }) {
  const { messages } = [...chats.values()].find(({ isLong }) => isLong);
  const undisturbed = messages.filter(({ streamed, metOutage, metKill }) => streamed && !metOutage && !metKill);
  const third = Math.floor(undisturbed.length / 3);
  for (const unit of ["tokens", "bytes"]) {
    const mean = (some) => Math.round(some.reduce((sum, message) => sum + message[unit], 0) / some.length);
    const [middle, last] = [mean(undisturbed.slice(third, -third)), mean(undisturbed.slice(-third))];
    check("flatCost", last <= 1.4 * middle, { unit, middle, last });
    say(
      `Of the long chat's ${messages.length} messages, one took ${middle} ${unit} in the middle third and ${last} in the last.`,
    );
  }
}

/** Checks what can be seen while the application runs. Resolves to the numbers of stored runs and of transfers. */
export async function auditApplication(soak) {
  const rows = await until("the bank's webhooks", async () => {
    const all = await soak.db.query("SELECT transfer, deliveries FROM bank_transfers");
    return all.every(({ deliveries }) => deliveries > 1) && all;
  });
  const ledger = rows.map(({ transfer, deliveries }) => ({ ...JSON.parse(transfer), deliveries }));
  let runs = 0;
  for (const shop of SHOPS) runs += await auditShop(soak, shop, ledger);
  auditLongChat(soak);
  return { runs, transfers: ledger.length };
}

export async function auditStoredBytes({ store, chats, check, say }) {
  const bytes = await store.bytes();
  const found = new Set(marksIn(bytes).map(({ mark }) => mark));
  for (const { mark, isDeleted } of chats.values())
    if (isDeleted) check("erased", !found.has(mark), mark);
    else check("kept", found.has(mark), mark);
  say(`Searched ${(bytes.length / 1e6).toFixed(1)} MB of stored data.`);
}
