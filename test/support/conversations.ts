// Conversations with a support desk that go on past a reply, and a way to play one with a process killed at any write.

import { expect } from "vitest";
import { replay } from "../../src/features/testing/index.ts";
import { escalate, reminders } from "../../src/features/toolkits/index.ts";
import { agent, tool, workflow } from "../../src/index.ts";
import { deskModel, expectGrowingPrompts, replies } from "./desk.ts";
import { expectValidPrompt, userTexts } from "./helpers.ts";
import { world } from "./world.ts";

const HOUR = 3_600_000;
const WRITES = ["append", "swapLease", "swapSchedule", "saveCheckpoint", "eraseRuns", "put", "setCheck"];

// A client repeats an action whose process has died, so each of these can be done twice.
const say = (text) => (runtime, key) => runtime.run("desk", text, { threadId: "t", ifBusy: "background", key });
const signal = (id) => (runtime) => runtime.signal(`bank:${id}`, `confirmed ${id}`, { key: "delivery" });
const later = (_runtime, _key, { skip }) => skip(HOUR);
const decide =
  (approve) =>
  async (runtime, key, { memo }) => {
    memo[key] ??= (await runtime.inbox())[0].id;
    await runtime.decide(memo[key], { approve, by: "ops" });
  };
const rewindTo = (text) => async (runtime, key) => {
  const { id } = (await runtime.runs()).find(({ title }) => title === text);
  await runtime.rewind("t", { before: id, key });
};
const schedule =
  (text) =>
  (runtime, _key, { now }) =>
    runtime.schedule("desk", text, { id: "job", at: new Date(now + HOUR / 2), threadId: "t", ifBusy: "background" });

/** By name: the actions, what the bank has done in the end, the results that the model is given, and how many reminders it gets. */
export const CONVERSATIONS = {
  "background calls": {
    actions: [say('do ship {"id":"A"}; do ship {"id":"B"}')],
    bank: ["A", "B"],
    results: ["paid A", "paid B"],
  },
  "a moved call that is repeated": {
    actions: [say('do refund {"id":"A"}'), say('do refund {"id":"A"}'), decide(true)],
    bank: ["A"],
    results: ["paid A"],
  },
  "a withdrawal": {
    actions: [say('do refund {"id":"A"}'), say("cancel"), say('do pay {"id":"B"}')],
    bank: ["B"],
    results: [],
  },
  "a signal that is sent twice": {
    actions: [say('do transfer {"task":"A"}'), say("Any news?"), signal("A"), signal("A")],
    bank: ["A", "A settled"],
    results: ["confirmed A"],
  },
  "a reminder and a report that go past waiting calls": {
    actions: [
      say('do set_reminder {"text":"Call back.","in":"30m"}; do transfer {"task":"A"}'),
      say('do refund {"id":"B"}'),
      signal("A"),
      later,
      decide(true),
    ],
    bank: ["A", "A settled", "B"],
    results: ["confirmed A", "paid B"],
    reminders: 1,
  },
  "a schedule": {
    actions: [say('do refund {"id":"A"}'), schedule('do pay {"id":"B"}'), later, later, decide(true)],
    bank: ["A", "B"],
    results: ["paid A"],
  },
  "a takeover": {
    actions: [
      say('do refund {"id":"A"}'),
      (runtime) => runtime.takeOver("t", { by: "ops" }),
      say("Anyone there?"),
      (runtime, key) => runtime.post("t", "I am on it.", { by: "ops", key }),
      decide(true),
      (runtime) => runtime.handBack("t"),
    ],
    bank: ["A"],
    results: ["paid A"],
  },
  "an escalation": {
    actions: [say('do escalate {"reason":"Angry"}'), say("Anyone there?"), decide(false), say('do pay {"id":"A"}')],
    bank: ["A"],
    results: [],
  },
  "a rewind": {
    actions: [
      say('do refund {"id":"A"}'),
      say('do transfer {"task":"B"}'),
      decide(true),
      rewindTo('do transfer {"task":"B"}'),
      signal("B"),
    ],
    bank: ["A", "B"],
    results: ["paid A"],
    isRewound: true,
  },
};

/** The desk, with a bank that only a live process reaches. */
function deskFor(model, bank, isDead) {
  const pay = (id) => (isDead() ? undefined : bank.push(id)) && `paid ${id}`;
  const find = (id) => (bank.includes(id) ? { output: `paid ${id}` } : null);
  const inputSchema = { type: "object", properties: { id: { type: "string" } }, required: ["id"] };
  const paying = (options) =>
    tool({ inputSchema, execute: ({ id }) => pay(id), reconcile: ({ id }) => find(id), ...options });
  const transfer = workflow({
    name: "transfer",
    async run(id, ctx) {
      const write = (key, line) => ctx.step(key, () => pay(line), { reconcile: () => find(line) });
      await write("send", id);
      const confirmation = await ctx.waitForSignal("bank", { name: `bank:${id}` });
      await write("settle", `${id} settled`);
      return confirmation;
    },
  });
  const tools = {
    pay: paying(),
    refund: paying({ needsApproval: true }),
    ship: paying({ background: true }),
    transfer: transfer.asTool(),
    set_reminder: reminders.set_reminder,
    escalate,
  };
  return agent({ name: "desk", model, tools });
}

/**
 * Plays a conversation, and checks how it has ended. The process is killed at the given moment, of which each write to the
 * store has two. Resolves to the number of moments, and to a function that replays every run.
 */
export async function expectConversation(conversation, moment = -1, store = undefined) {
  const here = world(store);
  const [bank, model, errors] = [[], deskModel(), []];
  const client = { skip: here.skip, memo: {}, now: here.now() };
  let [moments, runtime, subject] = [0, undefined, undefined];
  const onCall = (_when, name, kill) => WRITES.includes(name) && moments++ === moment && kill();
  async function restart() {
    let own;
    const isDead = () => own?.isDead();
    subject = deskFor(model, bank, isDead);
    own = await here.boot({ agents: [subject], onError: (error) => isDead() || errors.push(error) }, { onCall });
    runtime = own;
  }
  const attempt = (action) =>
    Promise.resolve(action()).then(
      () => true,
      (error) => (runtime.isDead() ? false : Promise.reject(error)),
    );
  /** Only a worker goes on with the runs: nobody resumes one by hand. */
  async function untilQuiet() {
    for (let round = 0; round < 1000; round++) {
      if (runtime.isDead()) await restart();
      await attempt(() => runtime.recover());
      const runs = await here.store.runs({ status: ["queued", "running", "paused", "background"] });
      if (!runtime.isDead() && runs.every(({ dueAt }) => dueAt !== 0)) return;
      await new Promise((resolve) => setTimeout(resolve, 1));
    }
    throw new Error("A run is stuck.");
  }
  async function perform(action, key) {
    while (!(await attempt(() => action(runtime, key, client))))
      // A worker may come before the client's second try, or after it.
      await (moment % 2 === 0 ? untilQuiet() : restart());
    await untilQuiet();
  }

  await restart();
  for (const [index, action] of conversation.actions.entries()) await perform(action, `action ${index}`);
  const total = moments;
  moments = Number.NaN;
  await perform(say("Thanks."), "last");

  const told = userTexts(model.requests.at(-1));
  const resultsIn = (texts) => texts.flatMap((text) => text.match(/(?<!")(paid|confirmed) [A-Z]\b/g) ?? []).sort();
  expect(
    {
      bank: bank.toSorted(),
      given: resultsIn(told.filter((text) => text.startsWith("[A background call"))),
      said: resultsIn(await replies(runtime)),
      reminders: told.filter((text) => text.endsWith("Call back.")).length,
      left: [
        await runtime.runs({ status: ["queued", "running", "paused"] }),
        await runtime.inbox(),
        await runtime.schedules(),
        await runtime.getTakeover("t"),
      ],
      errors,
    },
    `killed at moment ${moment}`,
  ).toEqual({
    bank: conversation.bank,
    given: conversation.results,
    said: conversation.results,
    reminders: conversation.reminders ?? 0,
    left: [[], [], [], undefined],
    errors: [],
  });
  if (conversation.isRewound) for (const { prompt } of model.requests) expectValidPrompt(prompt);
  else expectGrowingPrompts(model.requests);

  async function expectReplays() {
    const before = [bank.length, model.requests.length];
    for (const { id, status } of await runtime.runs({ agent: "desk" })) {
      const replayed = await replay({ store: here.store, runId: id }, subject);
      if (status === "done") expect(replayed).toMatchObject({ status, text: (await runtime.get(id)).text });
    }
    expect([bank.length, model.requests.length]).toEqual(before);
  }
  return { total, expectReplays };
}
