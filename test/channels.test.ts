// A Slack app across real processes and the command line.
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { gate, tempDir } from "./support/helpers.ts";
import { launch, project, ROOT } from "./support/project.ts";
import { desk } from "./support/server.ts";
import { slackServer, standIn, webhooksTo } from "./support/slack.ts";
import { isOnPostgres, newPostgresUrl, sharedStore } from "./support/stores.ts";

const eventually = (check) => vi.waitFor(check, { timeout: 40_000, interval: 50 });
const WAITING = expect.stringContaining("waiting for a person");

test("a server that is killed while it posts a card, and again between two approvals, pays once", async () => {
  const [api, store, posting] = [await standIn(), sharedStore(tempDir()), gate()];
  const processes = [];
  async function start() {
    const running = launch(process.execPath, [join(ROOT, "test/fixtures/slack-server.js"), store, api.apiUrl]);
    const kill = () => running.child.kill("SIGKILL") && running;
    onTestFinished(() => void kill());
    processes.push(running);
    await eventually(() => expect(running.output.stdout).toContain("\n"));
    return { ...webhooksTo(running.output.stdout.split("\n")[0], api), kill };
  }

  // Slack takes the card, and its answer never comes.
  api.intercept = ({ channel }, _, answer) => channel === "CACME" && !posting.release(answer());
  const first = await start();
  const event = await first.mention("UANN", "Pay");
  await posting;
  await first.kill();
  api.intercept = undefined;

  const second = await start();
  await second.deliver({ ...event, type: "app_mention" }, { "x-slack-retry-num": "1" });
  const card = structuredClone(api.in("CACME")[0]);
  await eventually(() => expect(api.said()).toEqual([WAITING]));
  await second.click("UAMY", card, "Approve");
  await second.kill();

  await (await start()).click("UBOB", card, "Approve");
  await eventually(() => {
    expect(api.said("CACME")).toEqual([expect.stringContaining("Approved by UAMY and UBOB. The call succeeded.")]);
    expect(api.said()).toEqual([WAITING, "Paid."]);
  });
  expect(processes.flatMap(({ output }) => output.stdout.match(/^paid$/gm) ?? [])).toEqual(["paid"]);
}, 120_000);

test("after assign-tenant and, on PostgreSQL, store copy, the thread and its card go on", async () => {
  let tenantId: string | undefined;
  const settings = {
    identify: ({ userId }) => ({ tenantId, userId, approves: "others" }),
    approvals: () => ({ workspaceId: "TACME", channelId: "CACME" }),
  };
  const { json, dir } = project();
  const [agents, from] = [[desk({ needsApproval: true })], join(dir, "runs.db")];
  const before = await slackServer({ agents, store: from }, settings);
  const { ts } = await before.mention("UANN", "Refund");
  const card = await before.card();
  await before.says(["One moment.", WAITING]);
  await before.server.close();

  tenantId = "acme";
  await json("assign-tenant", tenantId, "--store", from);
  const store = isOnPostgres ? newPostgresUrl() : from;
  if (isOnPostgres) await json("store", "copy", from, store);

  const after = await slackServer({ agents }, settings, { api: before.api, store });
  await after.click("UAMY", card, "Approve");
  await after.says(["One moment.", WAITING, "It is paid 5."]);
  await after.write("UANN", "Thanks", { thread_ts: ts });
  await after.says(["One moment.", WAITING, "It is paid 5.", expect.any(String)]);
  expect(await after.runtime.deleteUser("UANN", { tenantId })).toBe(1);
  await after.card("has been deleted");
  expect(after.errors).toEqual([]);
}, 60_000);
