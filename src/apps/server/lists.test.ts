import { expect, test } from "vitest";
import { desk } from "../../../test/support/desk.ts";
import { spy, tempDir } from "../../../test/support/helpers.ts";
import { serve } from "../../../test/support/server.ts";
import { contentsOf, sharedStore } from "../../../test/support/stores.ts";
import { evaluate } from "../../features/evals/index.ts";
import { workflow } from "../../index.ts";

const CALLERS = {
  admin: { admin: true, approves: "all" },
  amy: { userId: "amy", approves: "others" },
  ann: { userId: "ann" },
};
const authenticate = (request) => CALLERS[request.headers.get("authorization").slice("Bearer ".length)];
const ids = async (list) => (await list).map(({ id }) => id);

async function deployment(options = {}) {
  const store = sharedStore(tempDir());
  const refund = spy(undefined, { needsApproval: ({ amount }) => (amount > 500 ? { approvers: 2 } : true) });
  const asker = workflow({ name: "asker", run: (_, ctx) => ctx.ask("size", { question: "Which Größe?" }) });
  const agents = [desk({ refund }), asker];
  const served = await serve({ store, agents, authenticate, concurrency: 0, ...options });
  const { runtime } = served.server;
  const ask = async (input, userId) =>
    (await runtime.run("desk", `do refund ${JSON.stringify(input)}`, { userId })).requests[0].id;
  return { ...served, store, runtime, ask };
}

test("the inbox is searched, filtered and counted, in the library and for each caller", async () => {
  const { as, runtime, ask } = await deployment();
  const street = await ask({ pad: "x ".repeat(200), note: 'Große "Straße"\nΟΔΟΣ', amount: 900 }, "ann");
  const lamp = await ask({ note: "灯を返品", amount: 45.5 }, "bob");
  const size = (await runtime.run("asker", "Shoes", { userId: "ann" })).requests[0].id;
  await runtime.decide(street, { approve: true, by: "zelda" });
  for (const [query, found] of [
    [{ search: 'οδοσ "STRASSE" refund' }, [street]],
    [{ search: "返品 45.5 BOB" }, [lamp]],
    [{ search: "größe shoes" }, [size]],
    [{ search: lamp.slice(0, 8) }, [lamp]],
    [{ search: "strasse 返品" }, []],
    [{ search: "zelda" }, []],
    [{ kind: "question" }, [size]],
    [{ agent: "desk", newestFirst: true }, [lamp, street]],
  ]) {
    expect(await ids(runtime.inbox(query))).toEqual(found);
    for (const [name, own] of Object.entries({ admin: found, amy: [street, lamp], ann: [street, size] })) {
      const seen = found.filter((id) => own.includes(id));
      expect([await ids(as(name).inbox(query)), await as(name).inboxCount(query)], name).toEqual([seen, seen.length]);
    }
  }
  await expect(runtime.inbox({ kind: "refund" })).rejects.toThrow("one of approval, in_doubt");
  await expect(as("amy").inbox({ kind: "refund" })).rejects.toMatchObject({ status: 400 });
});

test("pages and counts of a long inbox leave out what the caller may not decide", async () => {
  const { as, ask } = await deployment({ canDecide: ({ request }) => request.input.amount % 50 === 0 });
  const all = [];
  for (let amount = 0; amount <= 210; amount++) all.push(await ask({ amount }, "ann"));
  const amy = as("amy");
  expect([await amy.inboxCount(), await as("admin").inboxCount()]).toEqual([5, 211]);
  expect(await ids(amy.inbox({ after: all[50] }))).toEqual([all[100], all[150], all[200]]);
  await amy.decide(all[150], { approve: false });
  expect(await ids(amy.inbox({ newestFirst: true, after: all[150], limit: 2 }))).toEqual([all[100], all[50]]);
});

test("threads are searched and paged, and name their owners", async () => {
  const { as, runtime } = await deployment();
  const say = (text, threadId, userId) => runtime.run("desk", text, { threadId, userId });
  await say("A lamp", "a", "ann");
  await say("Two lamps", "b", "bob");
  const again = await say("The lamp again", "a", "ann");
  await say("Thanks", "a", undefined);
  const admin = as("admin");
  expect(await admin.threads()).toMatchObject([
    { id: "a", owner: "ann", title: "A lamp", latestRun: { title: "Thanks" } },
    { id: "b", owner: "bob", title: "Two lamps" },
  ]);
  expect(await admin.threads({ search: "again" })).toMatchObject([{ id: "a", latestRun: { id: again.id } }]);
  expect(await ids(admin.threads({ search: "lamp", after: again.id }))).toEqual(["b"]);
  expect(await ids(admin.threads({ userId: "bob" }))).toEqual(["b"]);
  expect(await ids(as("ann").threads({ search: "lamp" }))).toEqual(["a"]);
  await expect(as("ann").threads({ userId: "bob" })).rejects.toMatchObject({ status: 403 });
});

test("runs are listed by the origin of their thread", async () => {
  const { as, runtime, store } = await deployment();
  const first = await runtime.run("desk", "One", { threadId: "t", userId: "ann" });
  const second = await runtime.run("desk", "Two", { threadId: "t", userId: "ann" });
  const fork = await runtime.fork(second.id, { input: "Three" });
  const { results } = await evaluate(
    { agent: desk({}), cases: [{ input: "Four", expected: "No", userId: "ann" }] },
    { store },
  );
  const of = (origin, name = "admin") => ids(as(name).runs({ origin, agent: "desk" }));
  expect(await of("live")).toEqual([second.id, first.id]);
  expect(await of("fork")).toEqual([fork.id, expect.any(String)]);
  expect(await of("eval")).toEqual([results[0].runId]);
  expect([await of("fork", "ann"), await of("eval", "ann")]).toEqual([[], []]);
});

test("a user cannot search the text of errors, and a deleted thread's words leave the store", async () => {
  const thrower = workflow({ name: "thrower", run: () => Promise.reject(new Error("password hunter2")) });
  const { as, runtime, store } = await deployment({ agents: [thrower] });
  const { id, threadId } = await runtime.run(thrower, "Zanzibar", { userId: "ann" });
  const found = (name, search) => ids(as(name).runs({ search }));
  expect([await found("admin", "hunter2"), await found("ann", "hunter2"), await found("ann", "zanz")]).toEqual([
    [id],
    [],
    [id],
  ]);
  expect(await contentsOf(store)).toContain("zanzibar");
  await runtime.deleteThread(threadId);
  await runtime.run(thrower, "Oslo", { userId: "bob" });
  expect(await found("admin", "zanzibar")).toEqual([]);
  expect(await contentsOf(store)).not.toMatch(/anzibar/i);
});

test("an approver reads the conversation of a request only while it is open, and its user is not told who decided", async () => {
  const { as, ask } = await deployment();
  const id = await ask({ amount: 5 }, "ann");
  const words = (name) => as(name).request("GET", `requests/${id}/conversation`);
  expect(await words("amy")).toMatchObject([{ kind: "user", text: 'do refund {"amount":5}' }]);
  expect([(await as("amy").requestState(id)).mayDecide, (await as("ann").requestState(id)).mayDecide]).toEqual([
    true,
    false,
  ]);
  await expect(as("ann").requestState(await ask({ amount: 6 }, "bob"))).rejects.toMatchObject({ status: 404 });
  await as("amy").decide(id, { approve: false, reason: "Late", note: "Fraud?" });
  expect(await words("amy")).toEqual([]);
  const state = await as("ann").requestState(id);
  expect(state).toMatchObject({ status: "denied", summary: "Denied (Late). The call was not made." });
  expect(JSON.stringify(state)).not.toMatch(/amy|Fraud/);
});

test("a search of schedules leaves out no tenant that shares an id", async () => {
  const { as, runtime } = await deployment();
  for (const tenantId of "abcd") await runtime.schedule("desk", "Report", { id: "daily", cron: "0 8 * * *", tenantId });
  const page = await as("admin").schedules({ search: "daily", limit: 2 });
  expect(page.map(({ tenantId }) => tenantId).sort()).toEqual([..."abcd"]);
});
