// `stepwell chat` with its own assistant, in tmux at 80 columns, with a scripted model behind --base-url.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { chatServer } from "../support/chat-server.ts";
import { gate, tempDir } from "../support/helpers.ts";
import { cleanEnv, git, ROOT, repository } from "../support/project.ts";

/** A terminal with a shell, on a tmux server of its own. */
function terminal(cwd) {
  const { NO_COLOR: _, TMUX: __, ...inherited } = cleanEnv();
  const env = { ...inherited, LANG: "C.UTF-8", TMUX_TMPDIR: tempDir() };
  const tmux = (...args) =>
    execFileSync("tmux", ["-u", "-L", "stepwell", "-f", "/dev/null", ...args], { cwd, env, encoding: "utf8" });
  tmux("new-session", "-d", "-x", "80", "-y", "30", "bash --norc");
  onTestFinished(() => void tmux("kill-server"));
  const screen = (...more) => tmux("capture-pane", "-p", "-S", "-", ...more).trimEnd();
  const type = (text) => tmux("send-keys", "-l", "--", text);
  const press = (...keys) => tmux("send-keys", ...keys);
  return {
    tmux,
    screen,
    type,
    press,
    /** Waits until the last lines of the screen match. */
    see: (end) => vi.waitFor(() => expect(screen()).toMatch(new RegExp(`${end.source}$`, "s")), 30_000),
    send(text) {
      type(text);
      press("Enter");
    },
  };
}

const chat = (url, flags = "") =>
  `sh -c 'echo $$ >.git/pid; exec "$@"' - "${process.execPath}" "${join(ROOT, "dist/cli/main.js")}" chat --base-url ${url} ${flags}`;
const IDLE = /\n\n›\nEnter sends[^\n]*/;
const ASKS = /decide later:/;
const then = (...parts) => new RegExp(parts.map(({ source }) => source).join(".*"));

const PROJECT = {
  "AGENTS.md": "Run the tests in calc.",
  ".agents/skills/release/SKILL.md": "---\ndescription: How to release.\n---\nTag it.",
  "calc/package.json": '{ "type": "module", "scripts": { "test": "node add.test.js" } }',
  "calc/add.js": "export const add = (a, b) => a - b;\n",
  "calc/add.test.js": `import { add } from "./add.js";
console.log(add(1, 2) === 3 ? "PASS" : "FAIL");
process.exitCode = add(1, 2) === 3 ? 0 : 1;\n`,
};

test("the agent fixes a failing test through the shell and an approved diff, is killed half-way, and continues", async () => {
  const { dir, read } = repository(PROJECT);
  const steps = [
    ["shell", { command: "cd calc && export STAGE=one && echo kept >/tmp/note && git log --format=%s" }],
    ["shell", { command: "npm test --silent" }],
    ["edit_file", { path: "calc/add.js", old: "a - b", new: "a + b" }],
    ["shell", { command: "echo ran >>/tmp/runs; touch ../started; sleep 600" }],
    ["shell", { command: "npm test --silent" }],
    ["shell", { command: "rm ../started; echo $STAGE $(cat /tmp/note /tmp/runs); git status --short" }],
    "## Fixed\n\n- `add` **subtracted** its arguments.",
  ];
  const { url, requests } = await chatServer(
    ({ messages }) => steps[messages.filter(({ role }) => role === "tool").length],
  );
  const { see, send, screen } = terminal(dir);

  send(chat(url));
  await see(then(/Instructions: AGENTS\.md\nSkills: release\nShell: sandboxed, network off/, IDLE));
  send("Fix the test.");
  await see(then(/│ cd calc && export/, ASKS));
  send("yes");
  await see(then(/First.*│ npm test --silent\n {2}"always" allows this exact command in this thread/, ASKS));
  send("always");
  await see(
    then(/FAIL.*│ -export const add = \(a, b\) => a - b;\n {2}│ \+export const add = \(a, b\) => a \+ b;/, ASKS),
  );
  expect(screen("-e")).toContain("\x1b[31m-export");
  expect(screen("-e")).toContain("\x1b[32m+export");
  expect(read("calc/add.js")).toContain("a - b");
  send("yes");
  await see(then(/│ echo ran/, ASKS));
  send("yes");
  await expect.poll(() => read("started"), { timeout: 30_000 }).toBe("");
  process.kill(Number(read(".git/pid")), "SIGKILL");
  await see(/Killed.*[$#]/);

  send(chat(url, "--continue"));
  await see(then(/Continuing: Fix the test\..*shell was interrupted.*│ echo ran/, ASKS));
  send("yes");
  await see(then(/shell is always allowed.*PASS.*│ rm \.\.\/started/, ASKS));
  send("yes");
  await see(then(/one kept ran\n +M add\.js\nFixed\n\n• add subtracted its arguments\.\ndone/, IDLE));
  expect(screen("-e")).toContain("\x1b[1msubtracted");
  expect([git(dir, "status", "--short"), requests.length]).toEqual([" M calc/add.js\n", steps.length]);
  expect(JSON.stringify(requests[0].messages[0])).toMatch(/Run the tests in calc\..*release: How to release\./);

  send("/grants");
  await see(then(/\w{6} {2}shell with command "npm test --silent"/, IDLE));
  send("/revoke all");
  await see(then(/Revoked: shell/, IDLE));
  send("/exit");
  await see(/To continue later.*[$#]/);
});

test("input has several lines and history, steers a reply, and cannot answer a request by accident", async () => {
  const [slow, asking] = [gate(), gate()];
  const { url, requests } = await chatServer(async ({ messages }) => {
    const said = messages.at(-1).content;
    if (said === "slow") await slow;
    if (said === "write") return asking.then(() => ["write_file", { path: "a.txt", text: "\x1b[2K\rhidden" }]);
    return `Heard ${JSON.stringify(said)}`;
  });
  const { dir, read } = repository({});
  const { see, send, type, press, tmux } = terminal(dir);
  send(chat(url));
  await see(IDLE);

  tmux("set-buffer", "one\n\ttwo\n");
  tmux("paste-buffer", "-p");
  press("3", "C-j", "4");
  await see(/› one\n +two\n {2}3\n {2}4\nEnter sends[^\n]*/);
  press("Enter");
  await see(then(/Heard "one\\n\\ttwo\\n3\\n4"/, IDLE));
  press("Up");
  await see(/done[^\n]*\n\n› one\n +two\n {2}3\n {2}4\nEnter sends[^\n]*/);
  press("C-c");
  await see(IDLE);

  send("slow");
  await expect.poll(() => requests.length, { timeout: 30_000 }).toBe(2);
  send("and this");
  await see(/reads this before its next step.*/);
  slow.release();
  await see(then(/Heard "slow"\nHeard "and this"\ndone/, IDLE));

  send("write");
  await expect.poll(() => requests.length, { timeout: 30_000 }).toBe(4);
  type("onl");
  await see(/› onl\n[^\n]*/);
  asking.release();
  await see(/A request is waiting[^\n]*/);
  send("y");
  await see(then(/› only\n.*│ \+\\u001b\[2K\\rhidden/, ASKS));
  send("no");
  await see(then(/Heard "only"/, IDLE));
  expect(read("a.txt")).toBeUndefined();
});
