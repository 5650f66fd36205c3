import fc from "fast-check";
import { expect, test } from "vitest";
import { openStore } from "../src/adapters/stores/open.ts";
import { createServer } from "../src/apps/server/index.ts";
import { openMemory } from "../src/features/memory/index.ts";
import { scriptedModel } from "../src/features/testing/index.ts";
import { reminders } from "../src/features/toolkits/index.ts";
import { agent, tool, workflow } from "../src/index.ts";
import { call, calls, expectValidPrompt, httpError, tempDir, userTexts } from "./support/helpers.ts";
import { contentsOf, isOnPostgres, sharedStore } from "./support/stores.ts";
import { world } from "./support/world.ts";

/** Four people, of whom three have the same user id. */
const OWNERS = {
  ann: { tenantId: "acme", userId: "ann" },
  bob: { tenantId: "acme", userId: "bob" },
  ava: { tenantId: "globex", userId: "ann" },
  cy: { userId: "ann" },
};
const USERS = Object.keys(OWNERS);
const TENANTS = ["acme", "globex"];
const HOUR = 3_600_000;
const SEQUENCES = Number(process.env.SEQUENCES ?? (isOnPostgres ? 12 : 40));

const [user, thread] = [fc.constantFrom(...USERS), fc.constantFrom("t1", "t2")];
const operation = (type, weight, fields = {}) => ({
  weight,
  arbitrary: fc.record({ type: fc.constant(type), ...fields }),
});
const OPERATIONS = fc.array(
  fc.oneof(
    operation("send", 16, {
      user,
      thread,
      // Most users keep to the thread that is theirs.
      keepsToOwn: fc.constantFrom(true, true, true, false),
      ifBusy: fc.constantFrom("queue", "steer", "supersede", "reject", "background", "background", "background"),
      task: fc.constantFrom("pay", "refund", "again", "grant", "ship", "wire", "remind", "withdraw"),
      fault: fc.constantFrom(undefined, undefined, "dies before", "dies after", "throws after"),
    }),
    operation("seed", 1, { thread, user }),
    operation("decide", 3),
    operation("recover", 3),
    operation("signal", 2),
    operation("wait", 1),
    operation("schedule", 1, { thread, ifBusy: fc.constantFrom("queue", "background") }),
    operation("takeOver", 1, { thread }),
    operation("post", 1, { thread }),
    operation("handBack", 2, { thread }),
    operation("rewind", 2, { thread, back: fc.nat(3) }),
    operation("outage", 1),
    operation("rename", 2),
    operation("cancel", 2, { thread }),
    operation("fork", 1, { thread }),
    operation("hookOutage", 1),
    operation("deleteThread", 1, { thread }),
    operation("deleteUser", 1, { user }),
    operation("deleteTenant", 1, { tenantId: fc.constantFrom(...TENANTS) }),
  ),
  { minLength: 10, maxLength: 40 },
);

/** The ids of the calls that a prompt has a receipt for, and of those that it reports. */
const receiptsIn = (prompt) =>
  prompt
    .flatMap(({ content }) => content)
    .flatMap(({ output }) => /^Not finished.*?(call_\w+)/s.exec(output?.value)?.[1] ?? []);
const reportedIn = (prompt) =>
  [
    ...userTexts({ prompt })
      .join()
      .matchAll(/\[A background call[^(]*\((call_\w+)\)/g),
  ].map(([, id]) => id);

/** The ids of the calls that the model has withdrawn. */
function withdrawnIn(prompt) {
  const parts = prompt.flatMap(({ content }) => content);
  const done = parts
    .filter(({ output }) => String(output?.value).startsWith("It is withdrawn"))
    .map(({ toolCallId }) => toolCallId);
  return parts.flatMap(({ type, toolCallId, input }) =>
    type === "tool-call" && done.includes(toolCallId) ? input.id : [],
  );
}

/** A deployment with a bank that has no idempotency, a model that retries in other words, and an approver who looks at the ledger. */
async function deployment() {
  const location = sharedStore(tempDir());
  const store = await openStore(location);
  const here = world(store);
  const memory = await openMemory({ store: location });
  const ledger = [];
  /** The idempotency keys that the bank has seen, and the ids of the requests that `onRequest` has accepted. */
  const [paidKeys, announced] = [new Set(), new Set()];
  let isHookDown = false;
  /** By thread: who was first named on it, and the markers that were sent to it. */
  const threads = new Map();
  /** By thread, also one with no user yet: its tenant. */
  const tenants = new Map();
  const [deleted, leaks, runtimes, wires, badPrompts] = [[], [], [], [], []];
  let lastPrompt;
  let [runtime, fault, isDown, version, count] = [undefined, undefined, false, 1, 0];

  /** Tenants have the same ids for their refunds. */
  const entryOf = (order, tenantId) => (order?.startsWith("r") ? `${tenantId} ${order}` : order);

  function execute({ order }, { idempotencyKey, tenantId }) {
    const now = fault;
    fault = undefined;
    if (now !== "dies before") {
      ledger.push(entryOf(order, tenantId));
      paidKeys.add(idempotencyKey);
    }
    if (now === "throws after") throw new Error("Connection reset.");
    if (now) runtime.kill();
    return `receipt ${order}.`;
  }

  function reply({ prompt }) {
    const text = JSON.stringify(prompt);
    const owners = new Set([...text.matchAll(/marker-(\w+)-/g)].map(([, name]) => name));
    if (owners.size > 1) leaks.push([...owners]);
    lastPrompt = prompt;
    try {
      expectValidPrompt(prompt);
      expect(reportedIn(prompt)).toEqual([...new Set(reportedIn(prompt))]);
    } catch (error) {
      badPrompts.push(error.message);
    }
    if (isDown) return httpError(401, "The key is not valid.");
    const [, task, order] =
      [...text.matchAll(/Please (pay|refund|grant|ship|wire|remind|withdraw) (\w+)/g)].at(-1) ?? [];
    const tries = text.slice(text.lastIndexOf("marker-")).split('"tool-call"').length - 1;
    if (!order || text.includes(`receipt ${order}.`) || tries > 1) return "Done.";
    const pending = receiptsIn(prompt).find((id) => !reportedIn(prompt).includes(id));
    const made = {
      pay: () => call("pay", { order, memo: `Try ${++count}` }),
      grant: () => call("grant", { order, memo: `Try ${++count}` }),
      refund: () => call(`refund${version}`, { order }),
      ship: () => call("ship", { order }),
      wire: () => call("wire", { task: order }),
      remind: () => !text.includes(`"About ${order}`) && call("set_reminder", { text: `About ${order}`, in: "30m" }),
      withdraw: () => tries === 0 && pending && call("cancel_background_call", { id: pending }),
    }[task]();
    return made ? calls(made) : "Done.";
  }

  const wire = workflow({
    name: "wire",
    async run(order, ctx) {
      await ctx.step("send", (attempt) => execute({ order }, attempt), { input: { order } });
      await ctx.waitForSignal("bank", { name: `bank:${order}`, timeout: "2d", default: null });
      return `receipt ${order}.`;
    },
  });

  async function restart() {
    const aliases = Array.from({ length: version - 1 }, (_, index) => `refund${index + 1}`);
    const inputSchema = { type: "object" };
    const tools = {
      pay: tool({ inputSchema, execute }),
      grant: tool({ inputSchema, execute, needsApproval: true }),
      ship: tool({ inputSchema, execute, background: true }),
      wire: wire.asTool(),
      set_reminder: reminders.set_reminder,
      [`refund${version}`]: tool({ inputSchema, execute, aliases, once: ({ order }) => order }),
    };
    const middleware = [memory.middleware({ recall: 0, tools: false })];
    const desk = agent({ name: "desk", model: scriptedModel(reply), tools, middleware, onOutage: "pause" });
    const onRequest = ({ id }) => (isHookDown ? Promise.reject(new Error("The receiver is down.")) : announced.add(id));
    runtime = await here.boot({ agents: [desk], onRequest, onError: () => {} });
    runtimes.push(runtime);
  }

  async function decideAll() {
    for (const { id, runId, kind, input, idempotencyKey, question } of await runtime.inbox()) {
      const order = input?.order ?? input?.task;
      const { tenantId } = await runtime.get(runId);
      const isPaid = ledger.includes(entryOf(order, tenantId)) || paidKeys.has(idempotencyKey);
      const isPending = kind === "approval" && question.split("already pending")[1]?.includes(`"${order}"`);
      const doubt = { happened: isPaid, output: `receipt ${order}.` };
      await runtime.decide(id, kind === "in_doubt" ? doubt : { approve: !isPaid && !isPending });
    }
  }

  function forget(threadId) {
    deleted.push(...(threads.get(threadId)?.markers ?? []));
    threads.delete(threadId);
    tenants.delete(threadId);
  }

  /** Does something that leaves some words in a thread, if the thread has an owner. */
  async function withMarker(thread, act) {
    const { owner, markers } = threads.get(thread) ?? {};
    if (!owner) return;
    markers.push(`marker-${owner}-${++count}-end`);
    await act(markers.at(-1), OWNERS[owner]);
  }

  const unlessKilled = ({ message }) => expect(message).toBe("killed");

  const operations = {
    async send({ user, thread, keepsToOwn, ifBusy, task, fault: next }) {
      const known = threads.get(thread);
      const isOfItsTenant = (name) => !tenants.has(thread) || tenants.get(thread) === OWNERS[name].tenantId;
      const name = (keepsToOwn && (known?.owner ?? [user, ...USERS].find(isOfItsTenant))) || user;
      const { tenantId, userId } = OWNERS[name];
      const marker = `marker-${name}-${++count}-end`;
      // Each payment is asked for in one thread. A user may ask for the same refund in any.
      const words = { refund: `Please refund r${userId}.`, again: "Hello?" }[task] ?? `Please ${task} p${count}.`;
      if (task === "wire") wires.push([`p${count}`, tenantId]);
      fault = next;
      const error = await runtime
        .run("desk", `${marker} ${words}`, { threadId: thread, tenantId, userId, ifBusy })
        .then(
          // Some of the calls that are left are executed now, and the others by a worker.
          ({ id, background }) =>
            background && count % 2 === 0 ? runtime.resume(id).then(() => {}, unlessKilled) : undefined,
          (error) => error.code ?? error.message,
        );
      if ((known && known.owner !== name) || !isOfItsTenant(name)) return expect(error).toBe("thread_forbidden");
      expect([undefined, "killed", "thread_busy"]).toContain(error);
      tenants.set(thread, tenantId);
      if (error !== "thread_busy") threads.set(thread, { owner: name, markers: [...(known?.markers ?? []), marker] });
    },
    async seed({ thread, user }) {
      if (!tenants.has(thread)) tenants.set(thread, OWNERS[user].tenantId);
      await runtime
        .seed(thread, [{ role: "user", content: "Hi." }], { tenantId: tenants.get(thread) })
        .catch(({ code }) => expect(code).toBe("thread_busy"));
    },
    decide: decideAll,
    recover: () => runtime.recover().catch(unlessKilled),
    async signal() {
      for (const [order, tenantId] of wires) await runtime.signal(`bank:${order}`, true, { tenantId, key: "delivery" });
    },
    wait: () => here.skip(HOUR),
    schedule: ({ thread, ifBusy }) =>
      withMarker(thread, (marker, owner) =>
        runtime.schedule("desk", `${marker} Please pay p${count}.`, {
          at: new Date(here.now() + HOUR / 2),
          threadId: thread,
          ...owner,
          ifBusy,
        }),
      ),
    takeOver: ({ thread }) => threads.has(thread) && runtime.takeOver(thread, { by: "ops" }),
    post: ({ thread }) => withMarker(thread, (marker) => runtime.post(thread, marker, { by: "ops" })),
    handBack: ({ thread }) => threads.has(thread) && runtime.handBack(thread),
    async rewind({ thread, back }) {
      const run = (await runtime.runs({ threadId: thread, agent: "desk" }))[back];
      if (run) await runtime.rewind(thread, { before: run.id });
    },
    outage() {
      isDown = !isDown;
    },
    rename() {
      version++;
      return restart();
    },
    async cancel({ thread }) {
      const [run] = await runtime.runs({ threadId: thread, status: ["running", "paused"] });
      if (run) await runtime.cancel(run.id);
    },
    async fork({ thread }) {
      const [run] = await runtime.runs({ threadId: thread, agent: "desk", status: "done" });
      // No model answers a message to an operator, or reports what it has heard already.
      if (run) await runtime.fork(run.id).catch(({ code }) => expect(code).toBe("turn_not_found"));
    },
    hookOutage() {
      isHookDown = !isHookDown;
    },
    deleteThread: ({ thread }) => runtime.deleteThread(thread).then(() => forget(thread)),
    async deleteUser({ user }) {
      await runtime.deleteUser(OWNERS[user].userId, { tenantId: OWNERS[user].tenantId });
      for (const [threadId, { owner }] of threads) if (owner === user) forget(threadId);
    },
    async deleteTenant({ tenantId }) {
      await runtime.deleteTenant(tenantId);
      for (const [threadId, its] of tenants) if (its === tenantId) forget(threadId);
    },
  };

  /** All that a server gives a caller who asks for every list, and for every run and thread in the store. */
  async function responsesTo(caller) {
    const agents = [agent({ name: "desk", model: scriptedModel([]) })];
    const server = await createServer({
      store,
      agents,
      memory,
      concurrency: 0,
      authenticate: () => caller,
    });
    const details = (await runtime.runs()).flatMap(({ id, threadId }) => [
      `runs/${id}`,
      `runs/${id}/events`,
      `threads/${threadId}`,
    ]);
    let text = "";
    for (const path of new Set(["runs", "threads", "requests", "memory", "decisions", ...details]))
      text += await (await server.request(`/v1/${path}`)).text();
    await server.close();
    return text;
  }

  await restart();
  return {
    async play(step) {
      await operations[step.type](step);
      // Work that goes on by itself is suspended, so that no process dies in the middle of the next operation.
      const isBusy = (await store.runs({ dueBy: here.now() })).length > 0;
      if (isBusy) await runtime.close();
      if (isBusy || runtime.isDead()) await restart();
    },
    async check() {
      // Nobody resumes a run by hand: workers, time and the inbox must be enough.
      [fault, isDown, isHookDown] = [undefined, false, false];
      const waiting = await runtime.inbox();
      here.skip(HOUR);
      await runtime.recover();
      expect(waiting.filter(({ id }) => !announced.has(id))).toEqual([]);
      const unfinished = async () => [
        ...(await runtime.runs({ status: ["queued", "running", "paused"] })),
        ...(await runtime.schedules()),
      ];
      for (let round = 0; round < 100 && (await unfinished()).length > 0; round++) {
        here.skip(HOUR);
        await decideAll();
        await operations.signal();
        await runtime.recover();
      }
      expect(await unfinished()).toEqual([]);
      expect(ledger).toEqual([...new Set(ledger)]);
      // By its next message, every thread has heard how each of its calls has ended.
      const reader = agent({ name: "reader", model: scriptedModel((request) => reply(request) && "Done.") });
      for (const [threadId, { owner }] of threads) {
        await runtime.handBack(threadId);
        expect((await runtime.run(reader, "Bye.", { threadId, ...OWNERS[owner] })).status).toBe("done");
        const unheard = receiptsIn(lastPrompt).filter((id) => !reportedIn(lastPrompt).includes(id));
        expect(unheard.filter((id) => !withdrawnIn(lastPrompt).includes(id))).toEqual([]);
      }
      expect([leaks, badPrompts]).toEqual([[], []]);
      const callers = [
        ...USERS.map((name) => [{ ...OWNERS[name], approves: "own" }, (owner) => owner === name]),
        ...TENANTS.map((tenantId) => [
          { tenantId, admin: true, approves: "all" },
          (owner) => OWNERS[owner].tenantId === tenantId,
        ]),
      ];
      for (const [caller, isTheirs] of callers) {
        const seen = new Set((await responsesTo(caller)).match(/marker-\w+-\d+-end/g));
        const own = [...threads.values()].flatMap(({ owner, markers }) => (isTheirs(owner) ? markers : []));
        expect([...seen].sort()).toEqual(own.sort());
      }
      const stored = await contentsOf(location);
      expect(deleted.filter((marker) => stored.includes(marker))).toEqual([]);
      // The search does find what has not been deleted.
      expect([...threads.values()].flatMap(({ markers }) => markers).filter((each) => !stored.includes(each))).toEqual(
        [],
      );
    },
    close: () =>
      Promise.all(runtimes.map((each) => each.close())).then(() => Promise.all([store.close(), memory.close()])),
  };
}

test("nothing is paid twice, no run is stranded, no notification is lost, no user or tenant sees another's words, and what is deleted is gone", async () => {
  const holds = async (steps) => {
    const subject = await deployment();
    try {
      for (const step of [{ type: "seed", thread: "t2", user: "ann" }, ...steps]) await subject.play(step);
      await subject.check();
    } finally {
      await subject.close();
    }
  };
  await fc.assert(fc.asyncProperty(OPERATIONS, holds), {
    seed: Number(process.env.SEED ?? 17),
    numRuns: SEQUENCES,
    endOnFailure: !process.env.SHRINK,
  });
}, 900_000);
