import { expect, test } from "vitest";
import { call, calls, play } from "../../../test/support/helpers.ts";
import { project } from "../../../test/support/project.ts";
import { skills } from "./index.ts";

const REFUNDS = "---\nname: refunds\ndescription: >\n  Use for\n  refunds.\n---\nCheck the date.\nThen pay.\n";

test("a skill is listed by its description, and its text and files are read when needed", async () => {
  const { dir } = project({
    "a/SKILL.md": Buffer.from(`\ufeff${REFUNDS.replaceAll("\n", "\r\n")}`, "utf16le"),
    "a/ref/fees.md": "5 euros.",
    "b/SKILL.md": "---\ndescription: Other.\n---\nHidden.",
  });
  const file = (path) => call("read_skill_file", { name: "refunds", path });
  const made = [
    call("read_skill", { name: "refunds" }),
    file("ref/fees.md"),
    file("../b/SKILL.md"),
    call("read_skill", { name: "refund" }),
  ];
  const { model } = await play([calls(...made), "ok"], { middleware: [await skills({ folder: dir })] });
  expect(model.requests[0].prompt[0].content).toMatch(/\n- refunds: Use for refunds\.\n- b: Other\.$/);
  expect(model.requests[1].results).toEqual([
    "Check the date.\nThen pay.\n\nIts files, for read_skill_file: ref/fees.md",
    "5 euros.",
    expect.stringContaining("outside the folder"),
    expect.stringContaining('Did you mean "refunds"'),
  ]);
});

test.each([
  [{ "a/SKILL.md": "Just text." }, /SKILL\.md cannot be used.*needs a description/],
  [{ "a/notes.md": "" }, /has no skills/],
])("a folder that is wrong is refused with the cause", async (files, message) => {
  await expect(skills({ folder: project(files).dir })).rejects.toThrow(message);
});

test("a skill that cannot be used costs only itself, and is reported", async () => {
  const { dir } = project({
    "a/SKILL.md": REFUNDS,
    "b/SKILL.md": REFUNDS,
    "c/SKILL.md": "---\nname: [c\n---\nText.",
    "d/SKILL.md": Buffer.from([0, 1, 2]),
    "e/SKILL.md": "Just text.",
  });
  const errors = [];
  const { instructions } = await skills({ folder: dir, onError: ({ message }) => errors.push(message) });
  expect(instructions.split("\n").slice(1)).toEqual(["- refunds: Use for refunds."]);
  expect(errors).toEqual(
    [/b.SKILL.*"refunds" too/, /c.SKILL.*YAML/, /d.SKILL.*not a text/, /e.SKILL.*description/].map((pattern) =>
      expect.stringMatching(pattern),
    ),
  );
});

test.each([
  ["SKILL.md", "description: Use when: a bill is late\nargument-hint: [bill] [date]", "Use when: a bill is late"],
  ["SKILL.md", 'description: "Late" bills,\n  such as: rent', '"Late" bills, such as: rent'],
  ["SKILL.md", 'description: "Bills: late"\nargument-hint: [bill] [date]', "Bills: late"],
  ["SKILL.md", "description:\u00a0Late\u00a0bills.", "Late bills."],
  ["SKILL.md", "description: Tell #sales\n# A comment.\nlicense: MIT # too", "Tell #sales"],
  ["SKILL.md", "description: Fixes\n  bug #12 fast", "Fixes bug #12 fast"],
  ["SKILL.md", "description: #1 for bills", "#1 for bills"],
  ["SKILL.md", 'description: "Bills" # A comment.', "Bills"],
  ["skill.md", "Description: Bills.", "Bills."],
  ["SKILL.md", `description: ${"x".repeat(2000)}`, `${"x".repeat(1023)}…`],
])("a skill loads as other tools accept it (%#)", async (name, fields, description) => {
  const { dir } = project({ [`bills/${name}`]: `---\n${fields}\n---\nPay.` });
  expect((await skills({ folder: dir })).instructions.split("\n")[1]).toBe(`- bills: ${description}`);
});

test("a skill that only a person may start is neither listed nor readable", async () => {
  const manual = { "wipe/SKILL.md": "---\ndescription: Wipes.\ndisable-model-invocation: true\n---\nSecret." };
  const middleware = [await skills({ folder: project({ ...manual, "a/SKILL.md": REFUNDS }).dir })];
  const { model } = await play([calls(call("read_skill", { name: "wipe" })), "ok"], { middleware });
  expect(model.requests[0].prompt[0].content).not.toContain("wipe");
  expect(model.requests[1].results).toEqual([expect.stringContaining('no skill "wipe"')]);
  expect(await skills({ folder: project(manual).dir })).toEqual({ name: "skills", names: [] });
});

test("a list of files that is cut says so", async () => {
  const files = Object.fromEntries(Array.from({ length: 53 }, (_, n) => [`a/${n + 10}.md`, "Text."]));
  const middleware = [await skills({ folder: project({ ...files, "a/SKILL.md": REFUNDS }).dir })];
  const { model } = await play([calls(call("read_skill", { name: "refunds" })), "ok"], { middleware });
  expect(model.requests[1].results[0]).toMatch(/59\.md \(and 3 more/);
});
