import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { tempDir } from "./helpers.ts";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** The environment of a user who has no API key and has not come through npm. */
export const cleanEnv = () =>
  Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/_API_KEY$|^npm_execpath$|^FORCE_COLOR$/.test(name)),
  );

/** Starts a process. The promise is of its end, and has the process and its output so far. */
export function launch(command, args, { cwd = ROOT, env = {}, input = "" } = {}) {
  const child = spawn(command, args, { cwd, env: { ...cleanEnv(), ...env } });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  child.stdin.on("error", () => {}).end(input);
  const ended = once(child, "close").then(([status, signal]) => ({ status: status ?? signal, ...output }));
  return Object.assign(ended, { child, output });
}

/** A folder with some files, in which to use the built command line. */
export function project(files = {}) {
  const dir = tempDir();
  const write = (name, content) => {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), content);
  };
  for (const [name, content] of Object.entries(files)) write(name, content);

  function stepwell(...args) {
    const options = typeof args.at(-1) === "object" ? args.pop() : {};
    const running = launch(process.execPath, [join(ROOT, "dist/cli/main.js"), ...args], { cwd: dir, ...options });
    onTestFinished(() => void running.child.kill("SIGKILL"));
    return running;
  }
  return {
    dir,
    write,
    stepwell,
    read: (name) => (existsSync(join(dir, name)) ? readFileSync(join(dir, name), "utf8") : undefined),
    json: async (...args) => JSON.parse((await stepwell(...args, "--json")).stdout),
  };
}

/** Runs git in a folder, and returns what it prints. */
export const git = (cwd, ...args) =>
  execFileSync("git", ["-c", "user.name=Ann", "-c", "user.email=ann@example.com", ...args], { cwd, encoding: "utf8" });

/** A project that is a git repository, with one commit and some files that are not in it. */
export function repository(committed, untracked = {}) {
  const made = project(committed);
  git(made.dir, "-c", "init.defaultBranch=main", "init", "--quiet");
  git(made.dir, "add", "--all");
  git(made.dir, "commit", "--quiet", "--allow-empty", "--message", "First");
  for (const [name, content] of Object.entries(untracked)) made.write(name, content);
  return made;
}

/** An agent file, with the imports that tests use. `log` adds a line to log.txt. */
export const source = (body) => `
import { appendFileSync, existsSync } from "node:fs";
import { agent, tool, workflow } from "stepwell";
import { scriptedModel } from "stepwell/testing";
const log = (line: string) => appendFileSync("log.txt", line + "\\n");
const call = (toolName: string, input = {}) => ({ toolCalls: [{ toolName, input }] });
${body}`;

/**
 * An agent file with a background call, an approval, a question, a reminder and an escalation. "do render" makes that
 * call, which ends once a file "go" exists. Any other message is answered with what is new.
 */
export const busyDesk = source(`
import { askUser, escalate, reminders } from "stepwell/toolkits";
const model = scriptedModel(({ prompt, results }) => {
  const news = prompt.slice(prompt.findLastIndex(({ role }) => role === "assistant") + 1);
  const texts = news.flatMap(({ role, content }) => (role === "user" ? content.map(({ text }) => text) : []));
  const [, name, input = "{}"] = /^do (\\w+) ?(.+)?$/m.exec(texts.join("\\n")) ?? [];
  if (name) return call(name, JSON.parse(input));
  const said = texts.findLast((text) => /^\\[A (background call|reminder)/.test(text));
  if (said) return "Report: " + /(rendered|paid|No ink|Tea time)/.exec(texts.join())?.[1];
  if (texts.length > 0) return "Heard " + texts.at(-1);
  return /call_/.test(String(results)) ? "Started." : "Result: " + results;
});
const render = tool({
  background: true,
  effect: "read",
  async execute({ gives = "rendered" }, ctx) {
    ctx.progress({ message: "Rendering", done: 3, total: 10 });
    while (!existsSync("go") && !ctx.signal.aborted) await new Promise((resolve) => setTimeout(resolve, 20));
    ctx.signal.throwIfAborted();
    if (gives === "error") throw new Error("No ink.");
    return gives;
  },
});
const refund = tool({ needsApproval: true, execute: () => (log("paid"), "paid") });
const tools = { render, refund, ship: { ...refund, background: true }, ask_user: askUser, escalate, ...reminders };
export default agent({ name: "desk", model, tools });`);
