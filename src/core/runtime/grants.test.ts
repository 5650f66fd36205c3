import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { desk } from "../../../test/support/desk.ts";
import { open, settle, spy, tempDir } from "../../../test/support/helpers.ts";
import { ownStore, sharedStore } from "../../../test/support/stores.ts";
import { openStore } from "../../adapters/stores/open.ts";
import { record } from "../../features/replay/recording.ts";
import { replay, scriptedModel } from "../../features/testing/index.ts";

const ALWAYS = { approve: true, always: true, by: "amy" };
const ON_THREAD = { threadId: "t" };
const A = 'do save {"path":"a","text":"1"}';

/** A thread in which `A` has been approved with `always`. */
async function granted(safeguards = {}, { tools = {}, execute = undefined, store = undefined, ...options } = {}) {
  const save = spy(execute, { needsApproval: true, ...safeguards });
  const subject = desk({ save, ...tools }, options);
  const runtime = await open({ agents: [subject], store });
  const send = (text, more = {}) => runtime.run(subject, text, { ...ON_THREAD, ...more });
  const first = await send(A);
  await settle(runtime, first, ALWAYS);
  return { runtime, subject, save, send, first, id: first.requests[0].id };
}

/** The run asks a person, and the request cannot be made into a grant. */
async function expectAsksEachTime(runtime, run) {
  expect(run.requests).toMatchObject([{ kind: "approval" }]);
  expect(run.requests[0].grantable).toBeUndefined();
  await expect(runtime.decide(run.requests[0].id, ALWAYS)).rejects.toMatchObject({ code: "invalid_decision" });
}

test("a grant covers the same call in its thread, and no other call or thread", async () => {
  const { runtime, send, save, id } = await granted({}, { execute: (_, ctx) => ctx.approvedBy });
  expect(await send('do save {"text":"1","path":"a"}')).toMatchObject({ status: "done", text: '["amy"]' });
  expect((await send(A, { threadId: "other" })).status).toBe("paused");
  expect((await send('do save {"path":"a","text":"2"}')).status).toBe("paused");
  expect(save.inputs).toHaveLength(2);
  expect(await runtime.grants("t")).toMatchObject([
    { id, tool: "save", input: { path: "a", text: "1" }, isExact: true, by: "amy" },
  ]);
  expect(await runtime.grants("other")).toEqual([]);
});

test("a tool can name the arguments that a grant compares", async () => {
  const { runtime, send } = await granted({ grant: { match: ["path"] } });
  expect((await send('do save {"path":"a","text":"2"}')).status).toBe("done");
  expect((await send('do save {"path":"b","text":"1"}')).status).toBe("paused");
  expect((await runtime.grants("t")).map(({ input, isExact }) => [input, isExact])).toEqual([[{ path: "a" }, false]]);
});

test("a misspelt argument name does not widen a grant", async () => {
  const { send } = await granted({ grant: { match: ["pth"] } });
  expect((await send('do save {"path":"b","text":"1"}')).status).toBe("paused");
});

test("a grant and its revocation hold in another process, after checkpoints, and are in the audit trail", async () => {
  const store = sharedStore(tempDir());
  const { runtime, subject, send, first, id } = await granted({}, { store });
  for (let count = 0; count < 8; count++) await send(A);
  const other = await open({ store });
  const before = await runtime.get(first.id);
  expect((await other.run(subject, A, ON_THREAD)).status).toBe("done");
  const revoked = await Promise.all([other, runtime].map((each) => each.revokeGrant(id, { by: "bob" })));
  expect(revoked.sort()).toEqual([false, true]);
  expect([await runtime.grants("t"), await runtime.get(first.id)]).toEqual([[], before]);
  const rows = await runtime.decisions();
  expect(rows.map(({ requestId, by, decision, outcome }) => [requestId, by, decision, outcome])).toEqual([
    [id, "amy", { approve: true, always: true }, "succeeded"],
    [id, "bob", { always: false }, undefined],
  ]);
  expect((await settle(runtime, await send(A), ALWAYS)).status).toBe("done");
  expect((await send(A)).status).toBe("done");
});

test("a revocation holds for the next call of the run that is executing", async () => {
  const runtime = await open();
  const forget = spy(async () => runtime.revokeGrant((await runtime.grants("t"))[0].id));
  const save = spy(undefined, { needsApproval: true });
  const turns = ["save", "save", "forget", "save"].map((toolName) => ({ toolCalls: [{ toolName }] }));
  const subject = desk({ save, forget }, { model: scriptedModel(turns) });
  const run = await settle(runtime, await runtime.run(subject, "Go.", ON_THREAD), ALWAYS);
  expect([run.status, save.inputs.length]).toEqual(["paused", 2]);
});

test("a grant that is given to a run in the background holds for the thread", async () => {
  const subject = desk({ save: spy(undefined, { needsApproval: true }) });
  const runtime = await open({ agents: [subject] });
  const first = await runtime.run(subject, A, ON_THREAD);
  await runtime.run(subject, "Any news?", { ...ON_THREAD, ifBusy: "background" });
  await settle(runtime, first, ALWAYS);
  await runtime.recover();
  expect((await runtime.run(subject, A, ON_THREAD)).status).toBe("done");
});

test("a deny rule wins over a grant", async () => {
  const policy = { deny: [{ tool: "save", when: { text: "secret" } }] };
  const { send, save } = await granted({ grant: { match: ["path"] } }, { policy });
  await send('do save {"path":"a","text":"secret"}');
  expect(save.inputs).toHaveLength(1);
});

test("the taint rule wins over a grant", async () => {
  const tools = { fetch: spy(undefined, { effect: "read", untrusted: true }) };
  const { runtime, send } = await granted({}, { tools, policy: { taint: true } });
  await send("do fetch");
  await expectAsksEachTime(runtime, await send(A));
});

const isSecond = ({ text }) => text === "2";
test.each([
  ["several approvers", { needsApproval: (input) => !isSecond(input) || { approvers: 2 } }, {}],
  ["a role", { needsApproval: (input) => !isSecond(input) || { role: "finance" } }, {}],
  ["an ask rule", { risk: "high" }, { ask: [{ tool: "save", when: isSecond }] }],
  ["a policy's check", {}, { check: ({ input }) => (isSecond(input) ? { ask: "Look." } : undefined) }],
])("a grant does not answer for %s", async (_, safeguards, policy) => {
  const { runtime, send } = await granted({ ...safeguards, grant: { match: ["path"] } }, { policy });
  await expectAsksEachTime(runtime, await send('do save {"path":"a","text":"2"}'));
});

test.each([{ risk: "critical" }, { needsApproval: true, grant: false }])("%j takes no grant", async (safeguards) => {
  const runtime = await open();
  await expectAsksEachTime(runtime, await runtime.run(desk({ save: spy(undefined, safeguards) }), A));
});

test("a grant does not repeat a call that may have taken effect", async () => {
  let count = 0;
  const execute = () => (++count === 2 ? Promise.reject(new Error("The connection broke.")) : "ok");
  const { runtime, send } = await granted({}, { execute });
  await send(A);
  await expectAsksEachTime(runtime, await send(A));
});

test("a grant does not cover a call beside one that is pending", async () => {
  const { runtime, send } = await granted();
  await send('do save {"path":"b"}');
  await expectAsksEachTime(runtime, await send(A, { ifBusy: "background" }));
});

test("a rewind revokes the grants of the runs that it drops, and an earlier grant repeats no dropped write", async () => {
  const { runtime, send, id } = await granted({}, { tools: { look: spy(undefined, { needsApproval: true }) } });
  const second = await send("do look");
  await settle(runtime, second, ALWAYS);
  await send(A);
  await runtime.rewind("t", { before: second.id });
  expect(await runtime.grants("t")).toMatchObject([{ id }]);
  expect((await runtime.decisions()).at(-1)).toMatchObject({ tool: "look", decision: { always: false } });
  await expectAsksEachTime(runtime, await send(A));
});

test("a rewind does not bring a revoked grant back", async () => {
  const { runtime, send, id } = await granted();
  const second = await send("Hello.");
  await runtime.revokeGrant(id);
  await runtime.rewind("t", { before: second.id });
  expect((await send(A)).status).toBe("paused");
});

test("a fork inherits no grant, and a replay needs none", async () => {
  const store = await openStore(ownStore());
  onTestFinished(() => store.close());
  const { runtime, subject, send, save, id } = await granted({}, { store });
  const run = await send(A);
  const live = await runtime.fork(run.id, { liveWrites: true });
  expect([live.status, await runtime.grants(live.threadId)]).toEqual(["paused", []]);
  expect((await runtime.fork(run.id)).status).toBe("done");
  await runtime.revokeGrant(id);
  expect(save.inputs).toHaveLength(2);
  expect(await replay(await record(store, run.id), subject)).toMatchObject({ status: "done" });
});

test.each([
  ["another schema", { inputSchema: z.object({ path: z.string(), text: z.string() }) }, {}, {}],
  ["another scope", { grant: { scope: "/elsewhere" } }, {}, {}],
  ["another agent", {}, { name: "clerk" }, {}],
  ["another requester", {}, {}, { requestedBy: "amy" }],
])("a grant does not hold for %s", async (_, safeguards, options, start) => {
  const { runtime } = await granted();
  const changed = desk({ save: spy(undefined, { needsApproval: true, ...safeguards }) }, options);
  expect((await runtime.run(changed, A, { ...ON_THREAD, ...start })).status).toBe("paused");
});

test.each([
  ["deleted", (runtime) => runtime.deleteThread("t")],
  ["pruned", (runtime) => expect.poll(() => runtime.prune({ olderThan: 1 })).toBe(1)],
])("a thread with the id of one that was %s has no grants", async (_, remove) => {
  const { runtime, send } = await granted();
  await remove(runtime);
  expect([(await send(A)).status, await runtime.grants("t")]).toEqual(["paused", []]);
});

test("a grant needs an open request and an approval without an edit, and another tenant cannot revoke it", async () => {
  const { runtime, send, id } = await granted();
  expect(await runtime.revokeGrant(id, { tenantId: "globex" })).toBe(false);
  const [request] = (await send('do save {"path":"b"}')).requests;
  for (const wrong of [{ approve: false }, { input: { path: "c" } }, { always: "yes" }])
    await expect(runtime.decide(request.id, { ...ALWAYS, ...wrong })).rejects.toThrow(/still open/);
  await runtime.decide(request.id, { approve: true });
  await expect(runtime.decide(request.id, ALWAYS)).rejects.toMatchObject({ code: "decision_conflict" });
  expect([await runtime.revokeGrant(request.id), await runtime.grants("t")]).toMatchObject([false, [{ id }]]);
});

test("a request has its tool's preview, until an approver edits the arguments", async () => {
  const preview = ({ text }) => ({ type: "command", text });
  const runtime = await open();
  const run = await runtime.run(desk({ save: spy(undefined, { needsApproval: { approvers: 2 }, preview }) }), A);
  expect(run.requests[0].preview).toEqual({ type: "command", text: "1" });
  await runtime.decide(run.requests[0].id, { approve: true, by: "amy", input: { text: "2" } });
  expect((await runtime.inbox()).map(({ input, preview }) => [input, preview])).toEqual([[{ text: "2" }, undefined]]);
});

test("a grant does not hold once the same argument means something else, as a link to another file does", async () => {
  let target = "notes.txt";
  const inputSchema = z.object({ path: z.string().transform(() => target), text: z.string() });
  const { send } = await granted({ inputSchema, grant: { match: ["path"] } });
  expect((await send('do save {"path":"a","text":"2"}')).status).toBe("done");
  target = "package.json";
  expect((await send(A)).status).toBe("paused");
});

test("a fork of the run in which a grant was given has no grant", async () => {
  const { runtime, first } = await granted();
  for (const options of [{}, { turn: 2 }, { turn: 2, liveWrites: true }])
    expect(await runtime.grants((await runtime.fork(first.id, options)).threadId)).toEqual([]);
});

test("a grant does not cover a sub-agent's tool of the same name", async () => {
  const clerk = desk({ save: spy(undefined, { needsApproval: true }) }, { name: "clerk", description: "Saves." });
  const { send } = await granted({}, { tools: { clerk: clerk.asTool() } });
  const run = await send(`do clerk ${JSON.stringify({ task: A })}`);
  expect(run.requests).toMatchObject([{ tool: "save" }]);
});
