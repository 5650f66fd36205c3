import { PassThrough } from "node:stream";
import { expect, test } from "vitest";
import { describeOffer, previewLines, reveal } from "./request-preview.ts";

const terminal = Object.assign(new PassThrough(), { isTTY: true, columns: 25, rows: 12, getColorDepth: () => 1 });
const command = (text) => ({
  kind: "approval",
  tool: "shell",
  input: { command: text },
  preview: { type: "command", text },
});

test("what cannot be seen is written as an escape", () => {
  expect(reveal("a\x1b[2K\r\n\b\u202e\u200b\u00a0\u{e0041}é日")).toBe(
    "a\\u001b[2K\\r\n\\u0008\\u202e\\u200b\\u00a0\\u{e0041}é日",
  );
});

test("every row of a command has a margin, so that none can pass for a prompt", () => {
  expect(previewLines(command(`ls${" ".repeat(18)}? Run ls?\nrm -r .`), terminal)).toEqual([
    `  │ ls${" ".repeat(18)}`,
    "  ↪ ? Run ls?",
    "  │ rm -r .",
  ]);
});

test("a command whose start has scrolled away says so", () => {
  const lines = previewLines(command(`rm -r .${"\n".repeat(20)}ls`), terminal);
  expect([lines[0], lines.at(-1)]).toEqual(["  │ rm -r .", expect.stringContaining("21 rows")]);
});

test("the offer says what a grant would cover", () => {
  const edit = { tool: "edit_file", input: { path: "a\u202e\n", old: "x" }, grantable: { key: "k", match: ["path"] } };
  expect(describeOffer(edit)).toBe('"always" allows every edit_file with path "a\\u202e\\n" in this thread.');
  expect(describeOffer({ ...command("ls"), grantable: { key: "k" } })).toContain("this exact command");
  expect(describeOffer(command("ls"))).toBeUndefined();
});
