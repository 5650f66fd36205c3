import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { desk } from "../../../test/support/desk.ts";
import { spy } from "../../../test/support/helpers.ts";
import { world } from "../../../test/support/world.ts";
import { replay } from "../../features/testing/index.ts";
import { workflow } from "../../index.ts";

const finance = (by, more = {}) => ({ approve: true, by, roles: ["finance"], ...more });
const ANN = { threadId: "t", userId: "ann" };

async function asked(amount = 9000, options = {}) {
  const here = world();
  const refund = spy(({ amount }, { approvedBy }) => `paid ${amount} for ${approvedBy}`, {
    inputSchema: z.object({ amount: z.number() }),
    needsApproval: ({ amount }) => (amount > 5000 ? { approvers: 2, role: "finance" } : amount > 500),
    describe: ({ amount }) => `Refund $${amount}?`,
    ...options,
  });
  const subject = desk({ refund });
  const onRequest = vi.fn();
  const runtime = await here.boot({ agents: [subject], onRequest });
  const run = await runtime.run(subject, `do refund {"amount":${amount}}`, ANN);
  const [request] = run.requests;
  const decide = (decision) => runtime.decide(request?.id, decision);
  return { ...here, runtime, subject, refund, run, request, decide, onRequest };
}
const refused = (promise, code, message = "") =>
  expect(promise).rejects.toMatchObject({ code, message: expect.stringContaining(message) });

describe("a rule of two approvers with a role", () => {
  test("runs the call once both have approved, and tells it who they are", async () => {
    const { runtime, store, subject, refund, run, request, decide, onRequest } = await asked();
    expect(request).toMatchObject({ approvers: 2, role: "finance", description: "Refund $9000?" });
    for (const _ of [1, 2]) expect(await decide(finance("amy"))).toMatchObject({ approvals: 1, approvedBy: ["amy"] });
    expect(await runtime.inbox()).toMatchObject([{ id: request.id, approvedBy: ["amy"] }]);
    expect(await runtime.recover()).toEqual([]);
    expect(await runtime.resume(run.id)).toMatchObject({ status: "paused", requests: [{ approvals: 1 }] });
    expect(await decide(finance("bob"))).toMatchObject({ approvals: 2 });
    expect((await runtime.resume(run.id)).text).toBe('"paid 9000 for amy,bob"');
    expect((await decide(finance("amy"))).alreadyDecided).toBeUndefined();
    expect((await decide(finance("cy"))).alreadyDecided).toBe("approved by amy and bob");
    expect([refund.inputs.length, onRequest.mock.calls.length]).toEqual([1, 1]);
    await replay({ store, runId: run.id }, subject);
    expect((await runtime.fork(run.id, { turn: 2 })).status).toBe("done");
  });

  test("counts nobody who has no name or lacks the role, and never the requester", async () => {
    const { runtime, request, decide } = await asked();
    await refused(decide({ approve: true, roles: ["finance"] }), "invalid_decision", "must name its approver");
    for (const approve of [true, false])
      await refused(decide({ approve, by: "amy", roles: ["sales"] }), "not_allowed", "finance");
    await refused(decide({ approve: true, by: "amy", roles: "finance" }), "invalid_decision", "list");
    await refused(decide(finance("ann")), "not_allowed", "their own");
    expect(await runtime.inbox()).toEqual([request]);
  });

  test("counts each person once when they decide at the same time in two processes", async () => {
    const { boot, runtime, run, request, refund } = await asked();
    const other = await boot();
    await Promise.all([runtime, other].map((each) => each.decide(request.id, finance("amy"))));
    expect(await runtime.inbox()).toMatchObject([{ approvals: 1 }]);
    const late = await Promise.all([
      runtime.decide(request.id, finance("bob")),
      other.decide(request.id, finance("cy")),
    ]);
    expect(late.filter(({ alreadyDecided }) => alreadyDecided)).toHaveLength(1);
    await runtime.resume(run.id);
    expect(refund.inputs).toHaveLength(1);
  });

  test("starts its count again after an edit, which those who saw the old arguments cannot approve", async () => {
    const { runtime, run, decide } = await asked();
    await decide(finance("amy"));
    const edited = await decide(finance("bob", { input: { amount: 7000 } }));
    expect(edited).toMatchObject({
      input: { amount: 7000 },
      approvedBy: ["bob"],
      revision: 1,
      description: "Refund $7000?",
    });
    expect(edited.question).not.toContain("9000");
    await refused(decide(finance("cy", { revision: 0 })), "decision_conflict", "edited by bob");
    for (const _ of [1, 2]) await decide(finance("amy", { revision: 1 }));
    expect((await runtime.resume(run.id)).text).toContain("paid 7000 for bob,amy");
  });

  test("shows no outdated description after an edit in a process that lacks the tool", async () => {
    const { boot, request } = await asked();
    const edited = await (await boot()).decide(request.id, finance("amy", { input: { amount: 6000 } }));
    expect([edited.question, edited.description]).toEqual(["Run refund?", undefined]);
  });

  test("ends with one denial, and whoever comes later is told", async () => {
    const { runtime, run, refund, decide } = await asked();
    await decide(finance("amy"));
    await decide(finance("bob", { approve: false, reason: "Fraud.", note: "private" }));
    await refused(decide(finance("cy")), "decision_conflict", "denied by bob: Fraud.. Nothing");
    expect([(await runtime.resume(run.id)).stopReason, refund.inputs]).toEqual(["denied", []]);
  });

  test("holds when another check asks too, and is not passed by an expiry", async () => {
    const { runtime, run, request, refund, skip } = await asked(9000, {
      risk: "high",
      expiry: { timeout: "1h", onTimeout: "approve" },
    });
    expect(request.approvers).toBe(2);
    skip(7_200_000);
    expect([(await runtime.resume(run.id)).stopReason, refund.inputs]).toEqual(["denied", []]);
  });

  test("holds for a plain approval that is edited up to it", async () => {
    const { runtime, run, request, refund, decide } = await asked(600);
    expect(request.approvers).toBeUndefined();
    await decide({ approve: true, input: { amount: 9000 } });
    const [again] = (await runtime.resume(run.id)).requests;
    expect([again, refund.inputs]).toMatchObject([
      { approvers: 2, input: { amount: 9000 }, description: "Refund $9000?" },
      [],
    ]);
    for (const by of ["amy", "bob"]) await runtime.decide(again.id, finance(by));
    await runtime.resume(run.id);
    expect(refund.inputs).toEqual([{ amount: 9000 }]);
  });

  test("keeps its count while the call is in the background", async () => {
    const { runtime, subject, run, decide } = await asked();
    await decide(finance("amy"));
    await runtime.run(subject, "Any news?", { ...ANN, ifBusy: "background" });
    await decide(finance("bob"));
    expect((await runtime.resume(run.id)).text).toBe("has: paid 9000 for amy,bob");
  });
});

test.each([{ approver: 2 }, { approvers: 0 }, { approvers: 1.5 }, { role: "" }])(
  "the rule %j runs nothing",
  async (rule) => {
    const { run, refund } = await asked(1, { needsApproval: () => rule });
    expect([run.stopReason, run.requests, refund.inputs]).toEqual(["tool-failed", [], []]);
  },
);

test("a description that throws leaves the plain question", async () => {
  vi.spyOn(process, "emitWarning").mockImplementationOnce(() => {});
  const { request } = await asked(600, { describe: () => null.amount });
  expect(request.question).toBe("Run refund?");
});

test("a workflow takes a rule, and reads who has approved it and its own call", async () => {
  const run = async (_, ctx) => [
    ctx.approvedBy,
    (await ctx.approve("send", { question: "Send?", input: {}, approvers: 2 })).approvedBy,
  ];
  const subject = desk({ send: workflow({ name: "send", run }).asTool({ needsApproval: { role: "finance" } }) });
  const runtime = await world().boot({ agents: [subject] });
  let paused = await runtime.run(subject, 'do send {"task":"x"}', ANN);
  for (const by of ["amy", "bob", "cy"]) {
    await runtime.decide(paused.requests[0].id, finance(by));
    paused = await runtime.resume(paused.id);
  }
  expect(JSON.parse(paused.text)).toEqual([["amy"], ["bob", "cy"]]);
});

test("the user of a thread is the requester of a run in it that names no user", async () => {
  const { runtime, subject } = await asked(1);
  const { requests } = await runtime.run(subject, 'do refund {"amount":9000}', { threadId: "t", requestedBy: "ops" });
  for (const by of ["ann", "ops"]) await refused(runtime.decide(requests[0].id, finance(by)), "not_allowed");
});

test("a rule that is deployed while a request is open holds for that call", async () => {
  let needed = true;
  const { runtime, run, decide, refund } = await asked(9000, { needsApproval: () => needed });
  needed = { approvers: 2 };
  await decide({ approve: true, by: "ann" });
  expect([(await runtime.resume(run.id)).requests, refund.inputs]).toMatchObject([[{ approvers: 2 }], []]);
});

test("a value that is no rule is a yes, and an error after the approval does not undo it", async () => {
  const needsApproval = vi.fn(() => JSON.parse("{")).mockReturnValueOnce("rm -r".match(/rm/));
  const { runtime, run, decide } = await asked(1, { needsApproval });
  await decide({ approve: true });
  expect((await runtime.resume(run.id)).text).toContain("paid 1");
});

test("to have a call under a rule run again, one needs its role and must not be the requester", async () => {
  const here = world();
  const refund = spy(() => first.kill(), { needsApproval: { role: "finance" } });
  const agents = [desk({ refund })];
  const first = await here.boot({ agents });
  const run = await first.run("desk", "do refund", ANN);
  await first.decide(run.requests[0].id, finance("amy"));
  await first.resume(run.id).catch(() => {});
  const second = await here.boot({ agents });
  const [doubt] = (await second.resume(run.id)).requests;
  for (const who of [{ by: "bo" }, { by: "ann", roles: ["finance"] }])
    await refused(second.decide(doubt.id, { happened: false, ...who }), "not_allowed");
  await second.decide(doubt.id, { happened: false, by: "amy", roles: ["finance"] });
  await second.resume(run.id);
  expect(refund.inputs).toHaveLength(2);
});
