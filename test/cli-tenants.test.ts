import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { createClient } from "../src/apps/client/index.ts";
import { open } from "./support/helpers.ts";
import { project, source } from "./support/project.ts";

const SHOP = source(`
import { model as priced } from "stepwell";
const refund = tool({ needsApproval: ({ amount }) => amount > 5000 && { approvers: 2, role: "finance" }, execute: ({ amount }) => log("paid " + amount) });
const reply = (whose) => ({ prompt, results }) =>
  results.length === 0 && JSON.stringify(prompt).includes("Refund") ? call("refund", { amount: 9000 }) : whose;
export default agent({ name: "desk", model: scriptedModel(reply("platform")), tools: { refund } });
export const server = {
  model: ({ tenantId }) => priced(scriptedModel(reply(tenantId)), { price: { input: 1, output: 1 } }),
  budgets: ({ tenantId }) => [{ key: tenantId, usd: tenantId === "broke" ? 0 : 100, per: "month" }],
};`);

test("every command runs under the model function and the budgets of the file's server export", async () => {
  const { stepwell } = project({ "shop.ts": SHOP });
  expect((await stepwell("run", "shop.ts", "Hi", "--tenant", "acme")).stdout).toBe("acme\n");
  const { requests } = JSON.parse((await stepwell("run", "shop.ts", "Hi", "--tenant", "broke", "--json")).stdout);
  expect(await stepwell("approve", requests[0].id)).toMatchObject({ status: 3, stdout: "" });

  const { output } = stepwell("serve", "shop.ts", "--port", "0");
  const [url] = await vi.waitUntil(() => /http:\/\/127[\d.:]+\d/.exec(output.stderr), 25_000);
  expect((await createClient({ url, tenantId: "globex" }).run("desk", "Hi", { wait: true })).text).toBe("globex");
});

test("a command that was printed before an edit does not approve the edited arguments", async () => {
  const { stepwell, dir, read } = project({ "shop.ts": SHOP });
  const printed = async () => /stepwell (approve .*)/.exec((await stepwell("inbox")).stdout)[1].split(" ");
  const { requests } = JSON.parse((await stepwell("run", "shop.ts", "Refund", "--tenant", "acme", "--json")).stdout);
  const stale = await printed();
  const runtime = await open({ store: join(dir, ".stepwell/runs.db") });
  await runtime.decide(requests[0].id, { approve: true, by: "dan", roles: ["finance"], input: { amount: 40_000 } });
  expect([await stepwell(...stale), read("log.txt")]).toMatchObject([
    { status: 2, stderr: expect.stringContaining("dan has edited") },
    undefined,
  ]);
  expect([await stepwell(...(await printed())), read("log.txt")]).toMatchObject([
    { status: 0, stdout: "acme\n" },
    "paid 40000\n",
  ]);
});
