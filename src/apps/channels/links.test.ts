import { expect, onTestFinished, test, vi } from "vitest";
import { call, calls, spy, tempDir } from "../../../test/support/helpers.ts";
import { serve } from "../../../test/support/server.ts";
import { sharedStore } from "../../../test/support/stores.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent } from "../../index.ts";
import { approvalLinks } from "./index.ts";

const OPTIONS = { secret: "a secret of thirty-two characters", url: "https://agents.example/" };
const links = approvalLinks(OPTIONS);
const approver = (userId, more = {}) => ({ tenantId: "acme", userId, approves: "others", roles: ["finance"], ...more });
const TWO = { needsApproval: () => ({ approvers: 2, role: "finance" }) };

/** A server with an open request of Ann's, and the link that its `onRequest` has made for Amy. */
async function asked(safeguards = {}, options = {}, input = { amount: 5 }) {
  const pay = spy(undefined, { needsApproval: true, ...safeguards });
  const model = scriptedModel(({ results }) => (results.length > 0 ? "Done." : calls(call("pay", input))));
  const [agents, made] = [[agent({ name: "desk", model, tools: { pay } })], []];
  const onRequest = async (request) => made.push(await links.create(request, approver("amy")));
  const settings = { agents, channels: [links], token: "a token for the API", onRequest, ...options };
  const { server, url, errors } = await serve(settings);
  const { runtime } = server;
  const [request] = (await runtime.run("desk", "Pay", { tenantId: "acme", userId: "ann" })).requests;
  const visit = async (link, fields, at = url) => {
    const body = fields && new URLSearchParams({ revision: "0", ...fields });
    const response = await fetch(at + new URL(link).pathname, { method: body ? "POST" : "GET", body });
    return { status: response.status, headers: response.headers, html: await response.text() };
  };
  return { link: made[0], visit, request, runtime, pay, url, settings, errors };
}

const page = (status, text) => ({ status, html: expect.stringContaining(text) });
const [APPROVE, DENY] = [{ decision: "approve" }, { decision: "deny" }];

test("opening a link decides nothing, and a decision uses it up", async () => {
  const { link, visit, runtime, pay, url, errors } = await asked({ describe: () => "Pay $5" });
  expect(link).toMatch(/^https:\/\/agents.example\/channels\/links\/[\w.-]+$/);
  await fetch(`${url}${new URL(link).pathname}?decision=approve&revision=0`);
  await fetch(url + new URL(link).pathname, { method: "HEAD" });
  const opened = await visit(link);
  expect(opened).toMatchObject(page(200, "<h1>Pay $5</h1>"));
  expect(Object.fromEntries(opened.headers)).toMatchObject({
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
    "content-security-policy": expect.stringMatching(/default-src 'none'.*frame-ancestors 'none'/),
  });
  for (const bad of [{}, { decision: "yes" }, { ...APPROVE, revision: "" }, { ...DENY, reason: "x".repeat(5000) }])
    expect((await visit(link, bad)).status).toBe(400);
  expect((await visit(link, { ...APPROVE, reason: "x".repeat(70_000) })).status).toBe(413);
  expect(await runtime.decisions()).toEqual([]);

  expect(await visit(link, APPROVE)).toMatchObject(page(200, "Approved by amy."));
  await vi.waitFor(() => expect(pay.inputs).toEqual([{ amount: 5 }]), 10_000);
  for (const fields of [undefined, APPROVE, DENY])
    expect(await visit(link, fields)).toMatchObject(page(410, "has been used"));
  expect([await runtime.decisions(), errors]).toMatchObject([[{ by: "amy" }], []]);
});

test("a link makes one decision of several, also if two processes get it at once", async () => {
  const { link, visit, request, runtime, settings } = await asked(TWO, { store: sharedStore(tempDir()) });
  const other = await serve(settings);
  const results = await Promise.all([visit(link, APPROVE), visit(link, APPROVE, other.url)]);
  expect(results.map(({ status }) => status).sort()).toEqual([200, 410]);
  expect((await visit(link, DENY, other.url)).status).toBe(410);
  const bobs = await links.create(request, approver("bob"));
  expect(await visit(bobs)).toMatchObject(page(200, "1 of 2 approvals: amy."));
  expect(await visit(bobs, { ...DENY, reason: "No" })).toMatchObject(page(200, "Denied by bob (No)."));
  expect(await runtime.decisions()).toHaveLength(2);
});

test("an altered, foreign or expired link is refused", async () => {
  const { link, visit, request, runtime, url } = await asked();
  const token = link.split("/").at(-1);
  const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  const flip = (at) => link.slice(0, at) + alphabet[alphabet.indexOf(link[at]) ^ 1] + link.slice(at + 1);
  const foreign = await approvalLinks({ ...OPTIONS, secret: "x".repeat(32) }).create(request, approver("amy"));
  const altered = [link.length - 1, link.length - 40, link.length - token.length].map(flip);
  for (const bad of [...altered, link.slice(0, -3), `${link}${"A".repeat(4000)}`, foreign])
    expect(await visit(bad, APPROVE)).toMatchObject(page(403, "not valid"));
  expect((await fetch(`${url}/v1/requests`, { headers: { authorization: `Bearer ${token}` } })).status).toBe(401);
  expect(
    token
      .split(".")
      .map((part) => Buffer.from(part, "base64url"))
      .join(),
  ).not.toContain("finance");

  vi.setSystemTime(Date.now() - 2 * 86_400_000);
  onTestFinished(() => void vi.useRealTimers());
  const old = await links.create(request, approver("amy"));
  const lasting = await links.create(request, approver("amy"), { expiresIn: "3d" });
  vi.useRealTimers();
  expect(await visit(old, APPROVE)).toMatchObject(page(410, "has expired"));
  expect([(await visit(lasting)).status, await runtime.decisions()]).toEqual([200, []]);
});

test("a link gives no more than its approver's rights", async () => {
  const canDecide = ({ caller }) => caller.data?.isAway !== true;
  const { visit, request, runtime } = await asked(TWO, { canDecide });
  for (const [caller, status] of [
    [approver("amy", { tenantId: "bolt" }), 404],
    [approver("amy", { tenantId: undefined }), 404],
    [approver("ben", { approves: undefined }), 404],
    [approver("ann"), 403],
    [approver("amy", { data: { isAway: true } }), 403],
  ])
    for (const fields of [undefined, APPROVE])
      expect(await visit(await links.create(request, caller), fields)).toMatchObject({
        status,
        html: expect.not.stringContaining("amount"),
      });
  const roleless = await links.create(request, approver("cal", { roles: [] }));
  expect(await visit(roleless, APPROVE)).toMatchObject(page(403, "requires the role"));
  expect(await runtime.decisions()).toEqual([]);
});

test("an approval of arguments that have been edited since is refused, and leaves the link usable", async () => {
  const { link, visit, request, runtime, pay } = await asked(TWO);
  await runtime.decide(request.id, { approve: true, input: { amount: 900 }, by: "eve", roles: ["finance"] });
  expect(await visit(link, APPROVE)).toMatchObject(page(409, "900"));
  expect((await visit(link, { ...APPROVE, revision: "1" })).status).toBe(200);
  await vi.waitFor(() => expect(pay.inputs).toEqual([{ amount: 900 }]), 10_000);
});

test("a link shows who was first, and nothing once the user is erased", async () => {
  const { link, visit, request, runtime } = await asked();
  await runtime.decide(request.id, { approve: false, by: "eve" });
  expect(await visit(link, APPROVE)).toMatchObject(page(409, "Denied by eve."));
  expect((await visit(link)).html).not.toContain("<form");
  await runtime.deleteUser("ann", { tenantId: "acme" });
  expect(await visit(link)).toMatchObject(page(404, "not available"));
});

test("text is escaped, and long arguments are shown whole", async () => {
  const input = { to: '</pre><script>alert("x")</script>', body: "y".repeat(50_000) };
  const { link, visit } = await asked({ describe: ({ to }) => to }, {}, input);
  const { html } = await visit(link);
  expect([html.includes("<script"), html.includes(input.body)]).toEqual([false, true]);
});

test("bad options are refused", async () => {
  for (const bad of [{ secret: "short" }, { url: "agents.example" }, { expiresIn: "1 year" }, { expiresIn: "31d" }])
    expect(() => approvalLinks({ ...OPTIONS, ...bad })).toThrow(expect.objectContaining({ code: "invalid_option" }));
  const request = { id: "abc", kind: "approval" };
  await expect(links.create({ ...request, kind: "question" }, approver("amy"))).rejects.toThrow(
    "cannot be created for a question",
  );
  await expect(links.create(request, { admin: true })).rejects.toThrow("with a userId");
  await expect(links.create(request, approver("amy", { data: "x".repeat(3000) }))).rejects.toThrow("less data");
});
