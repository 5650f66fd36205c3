// `npm start`, on the real local model.
import { expect, test } from "vitest";
import { launch, project, ROOT } from "../support/project.ts";

const start = ({ dir }, ...args) => launch("npm", ["start", "--silent", "--prefix", ROOT, "--", ...args], { cwd: dir });

test("the support desk finds an order in two calls, and its refund waits for the printed command", async () => {
  const here = project();
  const { status, stdout, stderr } = await start(here);
  expect([status, stdout], stderr).toEqual([0, expect.stringMatching(/12(th)? (of )?March|March 12/)]);
  expect(stderr).toMatch(
    /→ find_customer .*→ list_orders \{"customerId":"C-204"\}.*\? Run refund\?\n {2}\{"orderId":"ORD-5521"\}/s,
  );
  const [, id] = /stepwell approve (\w+)/.exec(stderr);
  expect(await here.stepwell("approve", id)).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('{"refunded":49}'),
  });
});

test("given a task, the assistant answers from a file in the current folder", async () => {
  const here = project({ "plans.txt": "The picnic is on Saturday, at Heron Lake.\n", "other.txt": "Buy milk.\n" });
  const { status, stdout, stderr } = await start(here, "According to plans.txt, where is the picnic?");
  expect([status, stdout], stderr).toEqual([0, expect.stringContaining("Heron Lake")]);
});
