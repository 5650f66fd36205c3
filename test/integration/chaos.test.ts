import { expect, test } from "vitest";
import { launch } from "../support/project.ts";

const chaos = (...flags) => launch(process.execPath, ["test/chaos/run.js", "--kills", "80", ...flags]);

test("killed workers and racing people repeat nothing, lose nothing and leave nothing stuck", async () => {
  const { status, stdout, stderr } = await chaos("--races", "40");
  expect([status, stderr]).toEqual([0, ""]);
  expect(stdout).toMatch(/ [1-9]\d* reconciled as paid, [1-9]\d* as not paid/);
  expect(stdout).toMatch(/0 repeated, 0 lost, 0 unasked, 0 stuck/);
});

test("without the record of intent, the same test finds payments made twice", async () => {
  const { status, stdout } = await chaos("--races", "0", "--sabotage", "no-intent");
  expect([status, stdout]).toEqual([1, expect.stringMatching(/ [1-9]\d* repeated/)]);
});
