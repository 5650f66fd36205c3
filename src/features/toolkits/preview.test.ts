import { expect, test } from "vitest";
import { project } from "../../../test/support/project.ts";
import { workspace } from "./workspace.ts";

test.each([
  ["edit_file", { path: "a", old: "two", new: "2" }, "--- a\n+++ a\n@@ -1,2 +1,2 @@\n one\n-two\n+2"],
  ["edit_file", { path: "a", old: "later", new: "2" }, "--- a\n+++ a\n@@ -1,1 +1,1 @@\n-later\n+2"],
  ["write_file", { path: "a", text: "one\n" }, "--- a\n+++ a\n@@ -1,2 +1,1 @@\n one\n-two"],
  ["write_file", { path: "b\n+x", text: "new\n" }, '--- /dev/null\n+++ "b\\n+x"\n@@ -0,0 +1,1 @@\n+new'],
  ["write_file", { path: "binary", text: "new\n" }, undefined],
])("the preview of %s %j", async (name, input, text) => {
  const tools = workspace({ folder: project({ a: "one\ntwo\n", binary: "\0" }).dir });
  expect((await tools[name].preview(input))?.text).toBe(text);
});
