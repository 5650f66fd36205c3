// What customers and staff do. Visits begin at a fixed rate, however fast the application answers.
import { createHash } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";
import { openChat } from "./chat.js";
import { PATIENCE_MS, signIn, until } from "./person.js";
import { CAPPED_SHOPS, CUSTOMERS, markOf, OTHER_SHOPS, OUTCOME, ruleOf, SHOPS } from "./world.js";

const VISIT_EVERY_MS = 4000;
const LONG_CHAT_EVERY_MS = 2000;
/** Enough for several compactions, however slow the machine is. */
const LONG_CHAT_LEAST_MESSAGES = 30;
const SLOW_CLIENT_MS_PER_EVENT = 500;
/** A tick this close to the end may not have run yet when the runs are audited. */
const LAST_TICK_MS = 10_000;
/** The limit of the application's agent. */
const TURNS = 8;

const statusOf = (call) =>
  call.then(
    () => 200,
    (error) => error.status ?? Promise.reject(error),
  );

/** One visit's choices. They depend only on the seed and the visit's number, and not on the order of events. */
function startVisit(soak, number) {
  let draws = 0;
  const below = (n) => createHash("sha256").update(`${soak.seed}/${number}/${draws++}`).digest().readUInt32BE() % n;
  const pick = (list) => list[below(list.length)];
  const [shop, customer] = [pick(OTHER_SHOPS).id, pick(CUSTOMERS)];
  const processes = [soak.server, soak.server, ...soak.workers];
  let requests = below(processes.length);
  const route = () => [processes[requests++ % processes.length], soak.server].find(({ isUp }) => isUp) ?? soak.server;
  const pause = () => delay(500 + below(1500));
  const question = (chat, options) => {
    const [parcel, day] = [below(1e6), below(28) + 1];
    const words = `Where is parcel ${parcel}, which I ordered on day ${day}? The courier left note ${below(1e6)} at my door, but neighbour ${below(100)} has nothing for me.`;
    return chat.say("question", words, options);
  };
  const staff = (id = "amy", of = shop) => signIn(soak, of, id, route);
  const open = (of = shop) => openChat(soak, of, customer, route);
  return { ...soak, number, shop, customer, below, pick, pause, question, staff, open };
}

/** The rule is not in the first message, which a compaction keeps anyway. */
async function smallTalk({ open, question, pause, below, endsAt }, questions) {
  const chat = await open();
  await question(chat, { isDoubled: below(3) === 0 });
  await chat.say("remark", ruleOf(chat.mark));
  for (let asked = 0; asked < questions && Date.now() < endsAt; asked++) await pause().then(() => question(chat));
  return chat;
}

async function buy({ shop, customer, orders, ordersOf, below }) {
  const orderId = `A-${1001 + orders.filter((order) => order.shop === shop).length}`;
  const order = { shop, customer, orderId, item: `lamp ${markOf(shop, customer, 0)}`, price: 20 + below(200) };
  orders.push(Object.assign(order, { decisions: [], told: [] }));
  await ordersOf(shop).add({ ...order, customerId: customer, status: "delivered" });
  return order;
}

/** Resolves to the customer's message, with the request as staff see it. */
async function askForRefund({ staff, check }, chat, { orderId, item, price }) {
  const message = await chat.say(`refund of ${orderId}`, "It came broken.");
  const request = (await (await staff()).inbox()).find(({ runId }) => runId === message.runId);
  const isExact = request?.question.includes(`${item} of order ${orderId}`) && request.input.amount === price;
  check("shown", isExact, { orderId, price, request, message });
  return Object.assign(message, { request });
}

/** Each way in which staff decide gives the decisions that are sent at the same moment. */
const DECISIONS = {
  approve: () => [{ approve: true }],
  doubleClick: () => [{ approve: true }, { approve: true }],
  edit: ({ price }) => [{ approve: true, input: { amount: price - 7 } }],
  deny: () => [{ approve: false }],
  conflict: ({ price }) => [{ approve: price % 2 === 0 }, { approve: price % 2 === 1 }],
};

async function decide({ staff, check }, order, { request }, how) {
  const sent = DECISIONS[how](order);
  const people = await Promise.all(sent.map((_, n) => staff(how === "conflict" && n > 0 ? "bo" : "amy")));
  const statuses = await Promise.all(sent.map((decision, n) => statusOf(people[n].decide(request.id, decision))));
  if (how === "conflict") check("conflict", statuses.toSorted().join() === "200,409", { request, statuses });
  else if (statuses.some((status) => status !== 200)) throw new Error(`${how} was answered with ${statuses}.`);
  const { approve, input = request.input } = sent[statuses.indexOf(200)];
  order.decisions.push({ requestId: request.id, how, approve, amount: input.amount });
}

/** Follows the thread, as the page does, until the refund's run has ended. Records what the customer was told. */
async function awaitOutcome(chat, order, { runId }) {
  for await (const event of chat.client.threadEvents(chat.id, { last: 5, signal: AbortSignal.timeout(PATIENCE_MS) }))
    if (event.type === "finish" && event.runId === runId && (await chat.client.get(runId)).outcome) break;
  order.told.push((await chat.checkHistory()).flatMap((text) => text.match(OUTCOME) ?? []));
}

/** Another customer of the shop, and the staff and the namesake of another shop, try the chat's ids. */
async function trespass(visit, chat, request) {
  const { shop, customer, pick, check } = visit;
  const otherShop = pick(OTHER_SHOPS.filter(({ id }) => id !== shop)).id;
  const accounts = [
    [shop, pick(CUSTOMERS.filter((id) => id !== customer))],
    [otherShop, customer],
    [otherShop, "amy"],
  ];
  const account = pick(accounts);
  const stranger = await signIn(visit, ...account);
  const calls = [stranger.thread(chat.id), stranger.get(request.runId), stranger.deleteThread(chat.id)];
  const statuses = await Promise.all([...calls, stranger.decide(request.id, { approve: true })].map(statusOf));
  for (const status of statuses) check("refused", status === 404, { account, chat: chat.mark, statuses });
  await Promise.all([stranger.threads(), stranger.runs(), stranger.inbox(), statusOf(stranger.chatHistory(chat.id))]);
}

/** The chat first gets a schedule with its text, which the deletion has to reach too. */
async function remove({ staff, check }, chat) {
  const later = { threadId: chat.id, userId: chat.customer, at: Date.now() + 86_400_000 };
  await (await staff()).schedule("support", `Follow up on ${chat.mark}.`, { ...later, id: chat.id });
  await statusOf(chat.client.deleteThread(chat.id));
  chat.isDeleted = true;
  const statuses = await Promise.all(
    [chat.client.thread(chat.id), chat.client.get(chat.messages[0].runId)].map(statusOf),
  );
  check("gone", statuses.join() === "404,404", { chat: chat.mark, statuses });
}

const refund =
  (how, { asksMeanwhile = false, deletes = false } = {}) =>
  async (visit) => {
    const [order, chat] = await Promise.all([buy(visit), smallTalk(visit, 0)]);
    const message = await askForRefund(visit, chat, order);
    await trespass(visit, chat, message.request);
    message.isInBackground = asksMeanwhile;
    if (asksMeanwhile) await chat.say("remark", "Any news?");
    await visit.pause();
    await decide(visit, order, message, how);
    await awaitOutcome(chat, order, message);
    if (deletes) await remove(visit, chat);
  };

async function refundInTwoChats(visit) {
  const [order, ...chats] = await Promise.all([buy(visit), visit.open(), visit.open()]);
  const messages = await Promise.all(chats.map((chat) => askForRefund(visit, chat, order)));
  await Promise.all(messages.map((message) => decide(visit, order, message, "approve")));
  await Promise.all(chats.map((chat, n) => awaitOutcome(chat, order, messages[n])));
}

async function deleteWhileWaiting(visit) {
  const [order, chat] = await Promise.all([buy(visit), smallTalk(visit, 1)]);
  await chat.checkHistory();
  const { request } = await askForRefund(visit, chat, order);
  await remove(visit, chat);
  const status = await statusOf((await visit.staff()).decide(request.id, { approve: true }));
  visit.check("gone", status === 404, { request, status });
}

/** Meanwhile staff order an extra report, and send that request twice. */
async function talk(visit) {
  const tick = { shop: visit.shop, id: `extra-${visit.number}`, at: Date.now() + 3000 };
  const staff = await visit.staff();
  await Promise.all([1, 2].map(() => staff.schedule("daily-report", null, { id: tick.id, at: tick.at })));
  visit.ticks.push(tick);
  await (await smallTalk(visit, 4 + visit.below(8))).checkHistory();
}

async function runaway({ open, staff, check }) {
  const chat = await open();
  const message = await chat.say("loop", "Keep looking.");
  check("turns", message.request?.limit?.name === "turns" && message.turns <= TURNS, message);
  await (await staff()).decide(message.request.id, { approve: false });
  message.isCancelled = true;
}

/** Three chats spend one small budget at the same time, in different processes. */
async function spend({ number, open, question, endsAt }) {
  const shop = CAPPED_SHOPS[Math.floor(number / VISITS.length) % CAPPED_SHOPS.length].id;
  const one = async (chat) => {
    while (chat.messages.length < 3 && !(await question(chat)).request && Date.now() < endsAt);
    await chat.checkHistory();
  };
  await Promise.all([1, 2, 3].map(() => open(shop).then(one)));
}

/** They take turns, so that even a short run has every kind. */
const VISITS = [
  refund("approve", { asksMeanwhile: true }),
  refund("doubleClick", { deletes: true }),
  spend,
  refund("edit", { asksMeanwhile: true, deletes: true }),
  talk,
  refundInTwoChats,
  refund("deny"),
  runaway,
  refund("conflict"),
  deleteWhileWaiting,
  refund("doubleClick", { asksMeanwhile: true }),
];

/** One chat lasts for the whole run. A client follows it more slowly than it grows, and catches up at the end. */
async function longChat(soak) {
  const visit = startVisit({ ...soak, workers: [] }, "long");
  const chat = await smallTalk(visit, 0);
  const [inputs, leaving] = [[], new AbortController()];
  const reading = (async () => {
    for await (const event of chat.client.threadEvents(chat.id, { last: 5, signal: leaving.signal })) {
      if (event.type === "input") inputs.push(event.runId);
      if (Date.now() < soak.endsAt) await delay(SLOW_CLIENT_MS_PER_EVENT);
    }
  })().catch((error) => leaving.signal.aborted || soak.check("noError", false, error.stack));

  chat.isLong = true;
  try {
    while (Date.now() < soak.endsAt || chat.messages.length < LONG_CHAT_LEAST_MESSAGES)
      await Promise.all([visit.question(chat), delay(LONG_CHAT_EVERY_MS)]);
    await until("the slow client", () => inputs.includes(chat.messages.at(-1).runId));
  } finally {
    leaving.abort();
    await reading;
  }
  for (const { runId, number } of chat.messages)
    soak.check("slowClient", inputs.filter((id) => id === runId).length === 1, { number, runId });
  await chat.checkHistory();
}

/** Each shop's staff order a report for every second minute. The shops' ticks are spread over that time. */
async function scheduleReports(soak) {
  for (const [n, { id: shop }] of SHOPS.entries()) {
    const second = Math.floor((n * 120) / SHOPS.length);
    const cron = `${second % 60} ${Math.floor(second / 60)}-59/2 * * * *`;
    const { id, nextAt } = await (await signIn(soak, shop, "amy")).schedule("daily-report", null, { cron });
    for (let at = nextAt; at < soak.endsAt - LAST_TICK_MS; at += 120_000) soak.ticks.push({ shop, id, at });
  }
}

/** Resolves when the load has ended and every visit is over. */
export async function offerLoad(soak) {
  const guarded = (visit) =>
    visit.then(
      () => soak.check("noError", true),
      (error) => soak.check("noError", false, `${error.stack} ${error.cause ?? ""}`),
    );
  const visits = [guarded(scheduleReports(soak)), guarded(longChat(soak))];
  for (let number = 0, at = soak.began; at < soak.endsAt; number++, at += VISIT_EVERY_MS) {
    await delay(at - Date.now());
    visits.push(guarded(VISITS[number % VISITS.length](startVisit(soak, number))));
  }
  await Promise.all(visits);
}
