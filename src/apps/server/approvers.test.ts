import { expect, test } from "vitest";
import { desk } from "../../../test/support/desk.ts";
import { collect, spy } from "../../../test/support/helpers.ts";
import { serve } from "../../../test/support/server.ts";

const MANAGER = { approves: "others", roles: ["finance"] };
const RIGHTS = {
  amy: MANAGER,
  bob: MANAGER,
  cy: { approves: "others" },
  ann: { approves: "own" },
  root: { ...MANAGER, admin: true },
};

async function served(needsApproval, options = {}) {
  const refund = spy(() => "paid", { needsApproval });
  const authenticate = (request) => {
    const userId = request.headers.get("authorization")?.slice("Bearer ".length);
    return { userId, ...RIGHTS[userId] };
  };
  const server = await serve({ agents: [desk({ refund })], authenticate, ...options });
  const ask = async (name, input = "{}") =>
    (await server.as(name).run("desk", `do refund ${input}`, { wait: true })).requests[0];
  return { ...server, ask, refund };
}
const YES = { approve: true };
const refused = (promise, status) => expect(promise).rejects.toMatchObject({ status });

test('with approves: "others", a manager decides everyone\'s requests but their own', async () => {
  const { as, ask } = await served(true);
  const request = await ask("amy");
  await refused(as("amy").decide(request.id, YES), 403);
  await refused(as("amy").decide(request.id, { ...YES, by: "bob" }), 403);
  expect(await as("bob").inbox()).toMatchObject([{ id: request.id }]);
  await as("bob").decide(request.id, YES);
  expect((await as("cy").decide(request.id, YES)).alreadyDecided).toBe("approved by bob");
});

test("names and roles come from authenticate, and the requester never reads the names", async () => {
  const { as, ask, refund } = await served({ approvers: 2, role: "finance" });
  const { id, runId } = await ask("ann");
  await refused(as("cy").decide(id, { ...YES, roles: ["finance"] }), 403);
  await refused(as("ann").decide(id, YES), 403);
  for (const by of ["amy", "bob"])
    expect(await as("amy").decide(id, { ...YES, by })).toMatchObject({ approvedBy: ["amy"] });
  const halfWay = [await as("ann").inbox(), await as("ann").get(runId)];
  expect(halfWay[0]).toMatchObject([{ approvals: 1 }]);
  await as("bob").decide(id, YES);
  const events = await collect(as("ann").events(runId));
  expect(JSON.stringify([halfWay, events])).not.toMatch(/amy|bob/);
  expect(refund.inputs).toHaveLength(1);
});

test("canDecide narrows the right and the inbox, and denies if it throws", async () => {
  const canDecide = ({ caller, request, run }) => request.input.regions.includes(caller.userId) && run.userId === "ann";
  const { as, ask, errors } = await served(true, { canDecide });
  const request = await ask("ann", '{"regions":["amy","dee"]}');
  expect([await as("amy").inbox(), await as("bob").inbox()]).toMatchObject([[{ id: request.id }], []]);
  await refused(as("bob").decide(request.id, YES), 403);
  await refused(as("dee").decide(request.id, YES), 404);
  await as("amy").decide(request.id, YES);
  await refused(as("amy").decide((await ask("ann")).id, YES), 403);
  expect(errors.splice(0)).toMatchObject([{ name: "TypeError" }]);
});

test("an admin cannot approve what they have asked for in another's name", async () => {
  const { as } = await served(true);
  const { requests, threadId } = await as("root").run("desk", "do refund", { userId: "nobody", wait: true });
  await refused(as("root").decide(requests[0].id, YES), 403);
  await as("amy").decide(requests[0].id, YES);
  expect(await as("root").decisions()).toMatchObject([{ threadId, by: "amy", userId: "nobody", requestedBy: "root" }]);
});

test("an edit does not get past canDecide, and an approver who comes second is told who was first", async () => {
  const { as, ask, refund } = await served(true, { canDecide: ({ request }) => request.input.amount <= 1000 });
  const { id } = await ask("ann", '{"amount":600}');
  await refused(as("cy").decide(id, { ...YES, input: { amount: 4900 } }), 403);
  await as("amy").decide(id, { approve: false });
  await expect(as("cy").decide(id, YES)).rejects.toThrow("denied by amy");
  await expect(as("ann").decide(id, YES)).rejects.toThrow(/^The request is no longer open/);
  expect(refund.inputs).toEqual([]);
});

test("only a caller who may approve a request can make it a grant, and the thread's user can revoke that", async () => {
  const { as, ask, server } = await served(true);
  const { id, runId } = await ask("dan");
  const { threadId } = await as("dan").get(runId);
  const always = { ...YES, always: true };
  await refused(as("dan").decide(id, always), 403);
  await refused(as("ann").decide(id, always), 404);
  expect(await server.runtime.grants(threadId)).toEqual([]);
  await as("amy").decide(id, always);
  expect((await as("dan").grants(threadId)).map(({ id, by }) => [id, by])).toEqual([[id, undefined]]);
  await refused(as("eve").grants(threadId), 404);
  await refused(as("eve").revokeGrant(id), 404);
  expect([await as("dan").revokeGrant(id), await as("dan").grants(threadId)]).toEqual([{ revoked: true }, []]);
});

test("a grant cannot get arguments past canDecide", async () => {
  const refund = spy(undefined, { needsApproval: true, grant: { match: ["orderId"] } });
  const canDecide = ({ request }) => request.input.amount < 100;
  const { as, ask } = await served(true, { agents: [desk({ refund })], canDecide });
  const { id } = await ask("ann", '{"orderId":1,"amount":5}');
  await refused(as("amy").decide(id, { ...YES, always: true }), 403);
  await as("amy").decide(id, YES);
});
