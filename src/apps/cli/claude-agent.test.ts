import { expect, onTestFinished, test, vi } from "vitest";
import { chatServer } from "../../../test/support/chat-server.ts";
import { call, caller, spy } from "../../../test/support/helpers.ts";
import { project } from "../../../test/support/project.ts";
import { nameFor } from "../../features/mcp/remote-server.ts";
import { fromClaudeAgent } from "./claude-agent.ts";

const REVIEWER = `---
name: reviewer
description: Use after a change. Examples:

<example>
Context: The user has fixed a bug.
user: "Done."
assistant: "I will review it."
</example>
tools: Read, Grep, Bash(git diff:*, git log:*), Edit, MultiEdit, mcp__github__get_issue
disallowedTools: mcp__github
model: opus
color: red
maxTurns: 5
memory: project
skills: [style, absent]
---
Review.`;

test("a sub-agent of Claude Code runs with the tools that exist here, and the rest is named", async () => {
  const { url, requests } = await chatServer(() => "ok");
  const { stepwell } = project({
    ".claude/agents/reviewer.md": REVIEWER,
    ".claude/skills/style/SKILL.md": "---\ndescription: Style.\n---\nNo tabs.",
  });
  const { stdout, stderr } = await stepwell("run", ".claude/agents/reviewer.md", "Hi", "--base-url", url);
  expect(stderr).toMatch(
    /without these Claude Code tools.*Bash\(git diff:\*, git log:\*\)\..*only if you pass their servers with --mcp.*: mcp__github__get_issue.*absent/s,
  );
  expect([stdout.trim(), requests[0].messages[0].content]).toEqual([
    "ok",
    expect.stringMatching(/^Review\.\n\nNo tabs\./),
  ]);
  const names = requests[0].tools.map((tool) => tool.function.name);
  expect(names.filter((name) => /_files?$/.test(name))).toEqual(["read_file", "search_files", "edit_file"]);
});

test("--model replaces a model that is unknown here", async () => {
  const { url, requests } = await chatServer(() => "ok");
  const { json, stepwell } = project({ "a.md": "---\nmodel: GPT-5 (copilot)\n---\nHelp." });
  const run = await json("run", "a.md", "Hi", "--model", "mine", "--base-url", url);
  expect([run.text, requests[0].model]).toEqual(["ok", "mine"]);
  expect((await stepwell("run", "a.md", "Hi")).stderr).toContain("There is no model");
});

const translate = async (fields) => (await fromClaudeAgent("a.md", fields, "Help.")).fields;

test.each([
  [{ disallowedTools: "Write, Edit(src/**)" }, { tools: ["list_files", "read_file", "search_files"] }],
  [{ tools: ["Read(docs/**)", "calculator"] }, { tools: ["calculator"] }],
  [
    { tools: [], maxTurns: 3 },
    { tools: [], limits: { turns: 3 } },
  ],
  [{ permissionMode: "plan" }, { policy: { readOnly: true } }],
  [{ disallowedTools: ["mcp__db__drop", "mcp__mail"] }, { policy: { deny: ["db__drop", "mail__*"] } }],
])("the restrictions of %j hold", async (fields, expected) => {
  expect(await translate(fields)).toMatchObject(expected);
});

test.each([
  ["mcp__db__drop", "db", "drop", true],
  ["mcp__db__drop", "db", "drop_database", false],
  ["mcp__mail", "mail", "send", true],
  ["mcp__mail", "mail2", "send", false],
  ["mcp__*", "mail", "send", true],
  ["mcp__wiki__pages_delete", "wiki", "pages.delete", true],
  ["mcp__wiki__pages.delete", "wiki", "pages.delete", true],
  ["mcp__wiki__pages__delete", "wiki", "pages__delete", true],
  ["mcp__1password", "1password", "read", true],
  ["mcp__my wiki__*", "my wiki", "read", true],
  [`mcp__wiki__${"x".repeat(60)}`, "wiki", "x".repeat(60), true],
])("whether %s denies the tool of %s named %s", async (entry, server, tool, isDenied) => {
  const { policy } = await translate({ disallowedTools: entry });
  const [name, remote] = [nameFor(server, tool), spy(undefined, { effect: "read" })];
  await caller([call(name)], { tools: { [name]: remote }, policy }).run("Go.");
  expect(remote.inputs).toHaveLength(isDenied ? 0 : 1);
});

test.each([
  ["Read, mcp__db__query", ["db__query", "lookup"]],
  ["mcp__db", ["db__query", "db__drop", "lookup"]],
  ["Read", ["db__query", "db__drop", "mail__send", "lookup"]],
])("with the tools %s, the calls of %j run", async (tools, expected) => {
  const { policy } = await translate({ tools });
  const names = ["db__query", "db__drop", "mail__send", "lookup"];
  const spies = Object.fromEntries(names.map((name) => [name, spy(undefined, { effect: "read" })]));
  await caller(
    names.map((name) => call(name)),
    { tools: spies, policy },
  ).run("Go.");
  expect(names.filter((name) => spies[name].inputs.length > 0)).toEqual(expected);
});

test("Bash becomes the sandboxed shell, unless it is allowed or denied in part", async () => {
  expect((await translate({ tools: "Bash, Read" })).tools).toEqual(["shell", "read_file"]);
  expect((await translate({ tools: "Bash(npm test), Read" })).tools).toEqual(["read_file"]);
  expect((await translate({ tools: "Bash, Read", disallowedTools: "Bash(rm:*)" })).tools).toEqual(["read_file"]);
});

test("a hook is an error only if it guards a tool that the agent gets", async () => {
  const guarding = (matcher) => translate({ tools: "Bash, Write", hooks: { PreToolUse: [{ matcher }] } });
  expect((await guarding("Bash")).tools).toEqual(["write_file"]);
  await expect(guarding("Edit|Write")).rejects.toThrow(/guards its tool Write/);
});

test("an alias is a Claude model if there is a key, and otherwise the default model", async () => {
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv("ANTHROPIC_API_KEY", "");
  expect((await translate({ model: "haiku" })).model).toBeUndefined();
  vi.stubEnv("ANTHROPIC_API_KEY", "key");
  expect((await translate({ model: "haiku" })).model).toBe("anthropic/claude-haiku-5-5");
  expect((await translate({ model: "inherit" })).model).toBeUndefined();
});
