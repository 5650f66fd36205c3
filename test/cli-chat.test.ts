// The assistant of `stepwell chat`, with piped input.
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { chatServer } from "./support/chat-server.ts";
import { project, repository } from "./support/project.ts";

const skill = (description) => `---\ndescription: ${description}\n---\nDo it.`;

test("AGENTS.md and skills are read from the repository's root down, and piped Markdown stays as it is", async () => {
  const { url, requests } = await chatServer(() => "# A **title**");
  const { dir, stepwell } = repository({
    "AGENTS.md": "Root rule.",
    "app/AGENTS.md": "App rule.",
    "other/AGENTS.md": "Other rule.",
    ".claude/skills/test/SKILL.md": skill("Far."),
    "skills/ship/SKILL.md": skill("Ship."),
    "app/.agents/skills/test/SKILL.md": skill("Near."),
    "app/skills/index.js": "",
  });
  const { stdout, stderr } = await stepwell("chat", "--base-url", url, { cwd: join(dir, "app"), input: "Hi\n" });
  expect(stdout).toBe("# A **title**\n");
  expect(stderr).toContain("Instructions: ../AGENTS.md, AGENTS.md\nSkills: test, ship\n");
  const system = JSON.stringify(requests[0].messages[0]);
  expect(system).toMatch(/Root rule.*App rule.*test: Near.*ship: Ship/);
  expect(system).not.toMatch(/Other rule|Far/);
});

test("an AGENTS.md that is a link to a secret is not read, and a broken skill does not stop the chat", async () => {
  const { url, requests } = await chatServer(() => "ok");
  const { dir, stepwell } = project({ ".env": "KEY=hunter2", "skills/bad/SKILL.md": "No front matter." });
  symlinkSync(".env", join(dir, "AGENTS.md"));
  const { stdout, stderr } = await stepwell("chat", "--base-url", url, { input: "Hi\n" });
  expect([stdout, JSON.stringify(requests).includes("hunter2")]).toEqual(["ok\n", false]);
  expect(stderr).toMatch(/AGENTS\.md is not used.*SKILL\.md cannot be used/s);
});

test("a request is printed as a diff, and approve --always covers that file until it is revoked", async () => {
  const { url } = await chatServer(({ messages }) => {
    const [path, text] = messages.at(-1).content.split("=");
    return messages.at(-1).role === "user" ? ["write_file", { path, text }] : "ok";
  });
  const { stepwell, json, read } = project({ a: "0\n" });
  const chat = (input) => stepwell("chat", "--base-url", url, "--thread", "t", { input });
  expect((await chat("a=1")).stderr).toContain("│ @@ -1,1 +1,1 @@\n  │ -0\n  │ +1\n");
  await stepwell("approve", (await json("inbox"))[0].id, "--always");
  const { status, stderr } = await chat("a=2\n/grants\n/revoke nothing\n/revoke all\na=3");
  expect([status, read("a")]).toEqual([3, "2"]);
  expect(stderr).toMatch(/every write_file with path "a".*no such grant.*Revoked/s);
  expect((await stepwell("audit")).stdout).toMatch(/always allowed.*revoked/s);
}, 60_000);

test("--continue needs a thread to continue", async () => {
  const { status, stderr } = await project().stepwell("chat", "--continue", "--base-url", "http://127.0.0.1:1/v1");
  expect([status, stderr]).toEqual([2, expect.stringContaining("has no thread")]);
});
