import { expect, test } from "vitest";
import { call, calls, gate, open, spy } from "../../../../test/support/helpers.ts";
import { desk } from "../../../../test/support/server.ts";
import { buttonsOf, messagesOf, nodesOf, shown, slackServer } from "../../../../test/support/slack.ts";
import { sqlAt } from "../../../../test/support/stores.ts";
import { scriptedModel } from "../../../features/testing/index.ts";
import { escalate } from "../../../features/toolkits/index.ts";
import { agent } from "../../../index.ts";

const TWO = { needsApproval: () => ({ approvers: 2, role: "finance" }), describe: ({ amount }) => `Refund $${amount}` };
const WAITING = expect.stringContaining("waiting for a person");
const BLANK = "This request has been deleted.";
const labelsOf = (card) => buttonsOf(card).map(({ text }) => text.text);

/** A server on which Ann has asked for a refund, with its card and request. */
async function asked(safeguards = { needsApproval: true }, options = {}, settings = {}) {
  const agents = [desk(safeguards)];
  const served = await slackServer({ agents, ...options }, settings);
  const { ts } = await served.mention("UANN", "Refund");
  const first = await served.card();
  return { ...served, ts, first, refund: agents[0].refund, request: (await served.runtime.inbox())[0] };
}

/** A server whose agent calls `act` with some arguments, and the card for that. */
async function acting(input, safeguards = {}, execute = undefined) {
  const act = spy(execute, { needsApproval: true, ...safeguards });
  const model = scriptedModel(({ results }) => (results.length > 0 ? "Done." : calls(call("act", input))));
  const served = await slackServer({ agents: [agent({ name: "desk", model, tools: { act } })] });
  await served.mention("UANN", "Go");
  return { ...served, act, first: await served.card() };
}

test("a mention, a card, two approvers with a restart in between, and one payment", async () => {
  const before = await asked(TWO);
  const { api, first, refund } = before;
  expect(shown(first)).toMatch(/^Refund \$5\nRun refund\?.*"amount": 5.*User: ann.*0 of 2 approvals.*"finance"/s);
  expect(labelsOf(first)).toEqual(["Approve", "Deny"]);
  await before.says(["One moment.", WAITING]);
  await before.click("UAMY", first, "Approve");
  await before.click("UAMY", first, "Approve");
  await before.told(["UAMY", "You have already approved this request."]);
  await before.card("1 of 2 approvals: amy.");
  await before.server.close();
  expect(refund.inputs).toEqual([]);

  const after = await before.again();
  await Promise.all([after.click("UBOB", first, "Approve"), after.click("UBOB", first, "Approve")]);
  expect(labelsOf(await after.card("Approved by amy and bob. The call succeeded."))).toEqual([]);
  await after.says(["One moment.", WAITING, "It is paid 5."]);
  expect([refund.inputs, api.in("CACME").length]).toEqual([[{ amount: 5 }], 1]);
  expect((await after.runtime.decisions()).map(({ by }) => by)).toEqual(["amy", "bob"]);
  expect([before.errors, after.errors]).toEqual([[], []]);
});

test("a user is answered while the approval waits, and is told the result later", async () => {
  const { write, click, says, card, ts, first, refund } = await asked();
  await says(["One moment.", WAITING]);
  await write("UANN", "Any news?", { thread_ts: ts });
  await says(["One moment.", WAITING, expect.any(String)]);
  await click("UAMY", first, "Approve");
  await says(["One moment.", WAITING, expect.any(String), expect.stringContaining("paid 5")]);
  await card("The call succeeded.");
  expect(refund.inputs).toHaveLength(1);
});

test("whoever lacks the right is told privately, and nothing changes", async () => {
  const canDecide = ({ caller }) => (caller.userId === "bob" ? Promise.reject(new Error("No rota.")) : true);
  const { api, click, until, first, runtime } = await asked(TWO, { canDecide });
  for (const [user, options, notice] of [
    ["UANN", {}, "need the right to approve"],
    ["UBEN", {}, "You may not decide"],
    ["USTRANGER", {}, "You may not decide"],
    ["UCAL", {}, 'requires the role "finance"'],
    ["UBOB", {}, "You may not decide"],
    ["UAMY", { team: "TBOLT" }, "You may not decide"],
    ["UAMY", { value: "" }, "You may not decide"],
  ]) {
    api.whispers.length = 0;
    await click(user, first, "Approve", options);
    await until(() => expect(api.whispers).toEqual([[user, expect.stringContaining(notice)]]));
  }
  expect([await runtime.decisions(), api.in("CACME")]).toEqual([[], [first]]);
});

test("an approver cannot approve their own request", async () => {
  const { mention, click, card, told } = await slackServer({ agents: [desk({ needsApproval: true })] });
  await mention("UAMY", "Refund");
  await click("UAMY", await card(), "Approve");
  await told(["UAMY", "You need the right to approve to decide this request."]);
});

test("of two who click at once, the second is told who decided", async () => {
  const { api, click, until, card, first, runtime } = await asked();
  await Promise.all([click("UAMY", first, "Approve"), click("UBOB", first, "Deny")]);
  const [{ by }, ...others] = await runtime.decisions();
  const loser = by === "amy" ? "UBOB" : "UAMY";
  await until(() => expect(api.whispers).toEqual([[loser, expect.stringContaining(`by ${by}`)]]));
  expect([labelsOf(await card(`by ${by}`)), others]).toEqual([[], []]);
});

test("an edit changes the card, and the old buttons approve nothing", async () => {
  const { click, card, told, first, request, runtime, refund } = await asked(TWO);
  await runtime.decide(request.id, { approve: true, input: { amount: 900 }, by: "eve", roles: ["finance"] });
  await click("UAMY", first, "Approve");
  await told(["UAMY", expect.stringContaining("has been edited")]);
  const edited = await card("edited by eve. 1 of 2");
  expect(shown(edited)).toMatch(/^Refund \$900.*"amount": 900/s);
  await click("UAMY", edited, "Approve");
  await card("Approved by eve and amy. The call succeeded.");
  expect(refund.inputs).toEqual([{ amount: 900 }]);
});

test.each([
  [
    "a denial",
    (other, { id }) => other.decide(id, { approve: false, by: "eve", reason: "Too late", note: "secret" }),
    "Denied by eve (Too late). The call was not made.",
  ],
  [
    "a last edit",
    (other, { id }) => other.decide(id, { approve: true, by: "eve", input: { amount: 2 } }),
    /^A call of refund.*"amount": 2.*with edited arguments. The call succeeded.$/s,
  ],
  ["a cancellation", (other, { runId }) => other.cancel(runId), "because the run was cancelled"],
])("the card shows %s in another process", async (_, act, expected) => {
  const { api, until, store, request } = await asked({ ...TWO, needsApproval: true });
  await act(await open({ store }), request);
  await until(() => expect(api.said("CACME")[0]).toMatch(expected));
  expect([api.in("CACME").map(labelsOf), api.said("CACME")[0].includes("secret")]).toEqual([[[]], false]);
});

test("the card shows an expiry", async () => {
  const { card } = await asked({ needsApproval: true, expiry: { timeout: 2000 } });
  expect(labelsOf(await card("It has expired, and was denied. The call was not made."))).toEqual([]);
});

test("the card shows a withdrawal", async () => {
  const script = [calls(call("pay", {}, "c1")), calls(call("cancel_background_call", { id: "c1" })), "Withdrawn."];
  const tools = { pay: spy(undefined, { needsApproval: true }) };
  const { mention, write, card } = await slackServer({ agents: [agent({ model: scriptedModel(script), tools })] });
  const { ts } = await mention("UANN", "Pay");
  await card("Waiting");
  await write("UANN", "Never mind", { thread_ts: ts });
  expect(labelsOf(await card("without a decision"))).toEqual([]);
});

test("the card follows the call to its failure, and hides the error", async () => {
  const done = gate();
  const { api, click, card, first } = await acting({}, { effect: "read" }, () =>
    done.then(() => Promise.reject(new Error("hunter2"))),
  );
  await click("UAMY", first, "Approve");
  await expect.poll(() => api.said("CACME")[0], { timeout: 15_000 }).toContain("The call has not finished yet.");
  done.release();
  expect(shown(await card("Approved by amy. The call failed."))).not.toContain("hunter2");
});

test("a card raises a limit", async () => {
  const agents = [desk({}, { limits: { turns: 1 } })];
  const { mention, click, card, says } = await slackServer({ agents });
  await mention("UANN", "Refund");
  const first = await card("reached a limit");
  await says(["One moment.", WAITING]);
  await click("UAMY", first, "Double the limit");
  await card("Raised by amy to 2 turns.");
  await says(["One moment.", WAITING, "It is paid 5."]);
});

test("an escalation is a card that takes the thread over", async () => {
  const model = scriptedModel([calls(call("escalate", { reason: "Upset." })), "I have asked for help."]);
  const { mention, click, card, runtime } = await slackServer({ agents: [agent({ model, tools: { escalate } })] });
  await mention("UANN", "A person, please");
  await click("UAMY", await card("Upset."), "Take over");
  await card("Taken over by amy.");
  expect(await runtime.getTakeover((await runtime.runs())[0].threadId)).toMatchObject({ by: "amy" });
});

test("arguments and descriptions stay text, and every character of the arguments can be seen", async () => {
  const input = {
    to: "<!channel> @here ```**x** &amp; :smile: <https://evil.example|bank>",
    iban: "12\u202e34\u200b\u{e0041}",
  };
  const { first } = await acting(input, { describe: ({ to }) => `Send to ${to}` });
  const [{ text }] = nodesOf(first.blocks).find(({ type }) => type === "rich_text_preformatted").elements;
  expect([JSON.parse(text), /^[\n -~]*$/.test(text)]).toEqual([input, true]);
  expect(shown(first)).toContain(`Send to ${input.to}`);
  expect(nodesOf(first.blocks).filter(({ type }) => /mrkdwn|markdown|link|broadcast|user/.test(type))).toEqual([]);
  expect(first.text).not.toMatch(/[<>]|@here/);
});

test("arguments that do not fit cannot be approved from the card", async () => {
  const { click, card, told, first, act } = await acting({ body: "x".repeat(20_000), to: "eve" });
  expect([labelsOf(first), shown(first)]).toEqual([["Deny"], expect.stringContaining("too long to show")]);
  await click("UAMY", first, "Deny", { action_id: "stepwell-approve" });
  await told(["UAMY", expect.stringContaining("does not show all")]);
  await click("UAMY", first, "Deny");
  await card("Denied by amy.");
  expect(act.inputs).toEqual([]);
});

test("each tenant's card goes to its own channel, and any other request has none", async () => {
  const agents = [desk({ needsApproval: true })];
  const { api, runtime, card } = await slackServer({ agents });
  for (const tenantId of [undefined, "third", "acme", "bolt"]) await runtime.run(agents[0], "Refund", { tenantId });
  await Promise.all([card("", "CACME"), card("", "CBOLT")]);
  expect(api.messages.map(({ channel, token }) => `${channel} ${token}`).sort()).toEqual([
    "CACME xoxb-TACME",
    "CBOLT xoxb-TBOLT",
  ]);
});

test("a hook that gives two tenants one channel posts nothing for the second, until it is corrected", async () => {
  let channelId = "CACME";
  const { api, runtime, until, card, errors } = await asked(
    undefined,
    {},
    { approvals: () => ({ workspaceId: "TACME", channelId }) },
  );
  await runtime.run("desk", "Refund", { tenantId: "bolt" });
  await until(() => expect(messagesOf(errors)).toEqual([expect.stringContaining("cards of another tenant")]));
  channelId = "CBOLT";
  await card("", "CBOLT");
  expect(api.in("CACME")).toHaveLength(1);
});

test("a card whose answer was lost is found again, and not posted twice", async () => {
  const agents = [desk({ needsApproval: true })];
  const { api, runtime, card } = await slackServer({ agents });
  api.intercept = ({ method }, response, answer) => method === "chat.postMessage" && answer() && response.destroy();
  const { id } = await runtime.run(agents[0], "Refund", { tenantId: "acme" });
  await card("Waiting");
  await runtime.cancel(id);
  await card("was cancelled");
  expect(api.messages).toHaveLength(1);
});

const ERASURES = {
  user: (runtime) => runtime.deleteUser("ann", { tenantId: "acme" }),
  thread: (runtime, threadId) => runtime.deleteThread(threadId),
  tenant: (runtime) => runtime.deleteTenant("acme"),
};

test.each(
  Object.keys(ERASURES).flatMap((subject) => [
    [subject, false],
    [subject, true],
  ]),
)(
  "erasing a %s in another process, while the server is down, blanks only its cards (pruned: %s)",
  async (subject, isPruned) => {
    const first = await asked();
    const { api, store, request } = first;
    await first.mention("UANN", "Refund", { team: "TBOLT", channel: "COTHER" });
    const kept = await first.card("", "CBOLT");
    const { threadId } = await first.runtime.get(request.runId);
    if (isPruned) {
      await first.click("UAMY", first.first, "Approve");
      await first.card("The call succeeded.");
      await first.until(() => expect(api.said()).toContain("It is paid 5."));
    }
    await first.server.close();

    const [other, sql] = [await open({ store }), await sqlAt(store)];
    const rows = async () =>
      JSON.stringify([await sql("SELECT * FROM channel_threads"), await sql("SELECT * FROM channel_posts")]);
    expect(await rows()).not.toMatch(/Refund|moment|amount|"ann"|UANN/);
    if (isPruned) expect(await other.prune({ olderThan: 0 })).toBe(1);
    await ERASURES[subject](other, threadId);
    expect(await rows()).not.toMatch(/acme|CHELP/);

    const { until } = await first.again();
    await until(async () => expect(await rows()).not.toContain("CACME"));
    expect(api.in("CACME")).toMatchObject([{ text: BLANK }]);
    expect([api.said("CACME"), api.in("CBOLT")]).toEqual([[BLANK], [kept]]);
  },
);

test.each(Object.keys(ERASURES))("erasing a %s blanks its card on a store in memory", async (subject) => {
  const { runtime, request, card } = await asked(undefined, { store: ":memory:" });
  await ERASURES[subject](runtime, (await runtime.get(request.runId)).threadId);
  expect(labelsOf(await card(BLANK))).toEqual([]);
});

test("a card that is on its way when its user is erased is blanked too", async () => {
  const [agents, arrived, erased] = [[desk({ needsApproval: true })], gate(), gate()];
  const { api, runtime, card } = await slackServer({ agents });
  api.intercept = async ({ method }) => {
    if (method === "chat.postMessage") await Promise.all([arrived.release(), erased]);
  };
  await runtime.run(agents[0], "Refund", { tenantId: "acme", userId: "ann" });
  await arrived;
  await ERASURES.user(runtime);
  erased.release();
  await card(BLANK);
});

test("a card that cannot be blanked is tried again, holds up no other, and is reported in the end", async () => {
  const { api, store, runtime, mention, card, until, errors } = await asked();
  await mention("UANN", "Refund", { team: "TBOLT", channel: "COTHER" });
  await card("", "CBOLT");
  api.intercept = ({ channel }, response) =>
    channel === "CACME" && response.end('{"ok":false,"error":"token_revoked"}');
  await runtime.deleteTenant("acme");
  await runtime.deleteTenant("bolt");
  await card(BLANK, "CBOLT");
  const sql = await sqlAt(store);
  await until(async () => expect(await sql("SELECT 1 FROM channel_posts WHERE failed_at > 0")).toHaveLength(1));
  await sql("UPDATE channel_posts SET failed_at = 1");
  await until(() => expect(messagesOf(errors)).toContainEqual(expect.stringMatching(/CACME .* Delete it by hand/)));
  await until(async () => expect(await sql("SELECT 1 FROM channel_posts")).toEqual([]));
});
