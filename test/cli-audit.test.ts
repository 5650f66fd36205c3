import { join } from "node:path";
import Papa from "papaparse";
import { expect, test } from "vitest";
import { call, caller, open, settle, spy } from "./support/helpers.ts";
import { project } from "./support/project.ts";

async function decided() {
  const here = project();
  const runtime = await open({ store: join(here.dir, ".stepwell/runs.db") });
  const refund = spy(undefined, { needsApproval: true, describe: ({ to }) => to });
  const desk = caller([call("refund", { to: "=SUM(A1)", amount: 90 })], { tools: { refund } });
  const decisions = {
    acme: { approve: true, by: "@amy", input: { to: "Åsa", amount: 45 } },
    globex: { approve: false, by: "bo", reason: '-1, "no"\nand no' },
  };
  for (const [tenantId, decision] of Object.entries(decisions))
    await settle(runtime, await runtime.run(desk, "Refund", { tenantId, userId: "ann" }), decision);
  return { ...here, runtime };
}

test("the trail as CSV keeps users' text as text", async () => {
  const { stdout } = await (await decided()).stepwell("audit");
  expect(Papa.parse(stdout, { header: true, skipEmptyLines: true }).data).toMatchObject([
    {
      ...{ by: "'@amy", decision: "approved with changes", outcome: "succeeded", question: "'=SUM(A1) · Run refund?" },
      ...{ input: '{"to":"=SUM(A1)","amount":90}', editedInput: '{"to":"Åsa","amount":45}', tenantId: "acme" },
    },
    { by: "bo", decision: "denied", outcome: "not-run", reason: `'-1, "no"\nand no` },
  ]);
});

test("the trail as JSON Lines is the library's, for one tenant and from a time on", async () => {
  const { stepwell, runtime } = await decided();
  const lines = async (...flags) => (await stepwell("audit", "--format", "JSONL", ...flags)).stdout;
  expect([JSON.parse(await lines("--tenant", "globex", "--since", "1h"))]).toEqual(
    await runtime.decisions({ tenantId: "globex" }),
  );
  expect(await lines("--since", "2999-01-01")).toBe("");
  expect(JSON.parse((await stepwell("runs", "--tenant", "acme", "--json")).stdout)).toMatchObject([
    { tenantId: "acme" },
  ]);
});

test.each([
  [["--since", "03/04/2030"], "--since must be a date"],
  [["--format", "xml"], "csv or jsonl"],
  [["--tenant", ""], "tenantId must be text"],
  [[], "There is no store"],
])("audit %j is wrong usage", async (flags, words) => {
  expect(await project().stepwell("audit", ...flags)).toMatchObject({
    status: 2,
    stdout: "",
    stderr: expect.stringContaining(words),
  });
});
