// The shell tool in real bubblewrap.
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { scriptedModel } from "../../src/features/testing/index.ts";
import { shell } from "../../src/features/toolkits/index.ts";
import { agent } from "../../src/index.ts";
import { call, calls, listen, open, processesWith, tempDir, userTexts } from "../support/helpers.ts";
import { git, project, repository, source } from "../support/project.ts";

/** An agent that runs each message as a command, and answers with the result. */
async function shellIn(folder, { store = join(tempDir(), "runs.db"), ...options } = {}) {
  const model = scriptedModel((request) =>
    request.prompt.at(-1).role === "tool"
      ? request.results[0]
      : calls(call("shell", { command: userTexts(request).at(-1) })),
  );
  const subject = agent({
    name: "coder",
    model,
    middleware: [await shell({ folder, store, needsApproval: false, ...options })],
  });
  const runtime = await open({ store, agents: [subject] });
  const sh = async (command, start = {}) => (await runtime.run(subject, command, { threadId: "t", ...start })).text;
  return { sh, runtime, subject, store };
}

function stubEnv(name, value) {
  vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}

test("a thread keeps its working directory, variables and temporary files, and no other thread sees them", async () => {
  const { dir } = project({ "src/a.txt": "A" });
  const { sh, store } = await shellIn(dir);
  expect(await sh("cd src; export NOTE=$'a b\\n=c'; unset PAGER; echo T >/tmp/t; echo H >~/h; exit 3")).toBe(
    `(The working directory is now ${dir}/src.)\n(Exit code 3.)`,
  );
  const show = 'cat a.txt /tmp/t ~/h 2>/dev/null; echo "[$NOTE] [$PAGER]"';
  expect(await (await shellIn(dir, { store })).sh(show)).toBe("AT\nH\n[a b\n=c] []");
  expect(await sh(show, { threadId: "other" })).toBe("[] [cat]");
  await sh("set -eu; trap 'echo bye' EXIT; PATH=/nowhere; export PATH=/usr/bin:/bin KEPT=1; rm -r ../src");
  expect(await sh("touch wrong")).toContain("did not run");
  expect([await sh("echo $KEPT $PWD"), readdirSync(dir)]).toEqual([`1 ${dir}`, []]);
});

test.each([
  ["the thread", (runtime) => runtime.deleteThread("t")],
  ["its user", (runtime) => runtime.deleteUser("ann", { tenantId: "acme" })],
  ["its tenant", (runtime) => runtime.deleteTenant("acme")],
])("deleting %s deletes those files, also in a process that has no shell", async (_, remove) => {
  const { sh, store } = await shellIn(project().dir);
  await sh("mkdir -p ~/locked/in; echo SECRET >~/locked/in/a; chmod -R a-w ~/locked", {
    tenantId: "acme",
    userId: "ann",
  });
  await sh("echo kept >/tmp/b", { threadId: "other", userId: "ann" });
  await remove(await open({ store }));
  const files = readdirSync(`${store}.files`, { recursive: true }).map((path) => path.replace(/^.*?\//, ""));
  expect([files.includes("home/locked"), files.includes("tmp/b")]).toEqual([false, true]);
});

test("pruning deletes them too, and on another kind of store the middleware does", async () => {
  const { sh, runtime, store, subject } = await shellIn(project().dir);
  const folders = () => readdirSync(`${store}.files`).filter((name) => name.includes("-"));
  await sh("true");
  await expect.poll(() => runtime.prune({ olderThan: 1 })).toBe(1);
  expect(folders()).toEqual([]);
  const inMemory = await open({ store: ":memory:" });
  await inMemory.run(subject, "true", { threadId: "t" });
  expect(folders()).toHaveLength(1);
  await inMemory.deleteThread("t");
  expect(folders()).toEqual([]);
});

test("commands see no variable, home folder, .env, store or git credential of the host", async () => {
  const home = project({
    ".ssh/key": "hunter2",
    "bin/mine": "hunter2",
    ".cargo/credentials": "hunter2",
    ".cargo/bin/x": "",
  });
  const { dir, read } = repository({ "own.txt": "mine" }, { ".env": "hunter2", "app/.env.local": "hunter2" });
  git(dir, "remote", "add", "origin", "https://ann:hunter2@example.invalid/a.git");
  git(dir, "config", "http.extraheader", "Authorization: hunter2");
  stubEnv("OUR_SECRET", "hunter2");
  stubEnv("HOME", home.dir);
  stubEnv("PATH", `${home.dir}:${home.dir}/bin:${home.dir}/.cargo/bin:${process.env.PATH}`);
  const { sh } = await shellIn(dir, { store: join(dir, ".stepwell/runs.db") });
  const seen = await sh(
    `env; cat /proc/*/environ; grep -r hunter . ${home.dir}; git remote -v; ls -A .stepwell ${home.dir}/.cargo; cat own.txt`,
  );
  expect(seen).not.toMatch(/hunter2|runs\.db/);
  expect(seen).toMatch(/example\.invalid.*\nbin\n.*mine/s);
  await sh("echo x >.env; rm -f .env; mv .env a; touch .stepwell/a; mv .stepwell b");
  expect([read(".env"), read(".stepwell/a"), existsSync(join(dir, ".stepwell/runs.db"))]).toEqual([
    "hunter2",
    undefined,
    true,
  ]);
  await expect(shell({ folder: home.dir })).rejects.toThrow(/expose your home folder/);
});

test("the network is off unless it is allowed, and a command can reach its own server either way", async () => {
  const [{ dir }, server] = [project(), await listen((_, response) => response.end("hello"))];
  const get = (url) => `fetch(${url}).then((r) => r.text(), () => "unreachable").then(console.log).then(process.exit)`;
  const [closed, allowed] = [await shellIn(dir), await shellIn(dir, { network: true })];
  const command = `node -e '${get(`"${server.url}"`)}'`;
  expect([await closed.sh(command), await allowed.sh(command)]).toEqual(["unreachable", "hello"]);
  const own = `http.createServer((_, r) => r.end("own")).listen(0, "localhost", function () { ${get('"http://localhost:" + this.address().port')} })`;
  expect(await closed.sh(`node -e '${own}'`)).toBe("own");
});

test("git reads the repository and cannot change it, in a subfolder and in a linked worktree too", async () => {
  const { dir, read } = repository({ "a.txt": "one\n", "app/b.txt": "one\n" }, { ".env": "hunter2" });
  const linked = join(tempDir(), "linked");
  git(dir, "worktree", "add", "--quiet", linked);
  for (const [folder, file] of [
    [dir, "a.txt"],
    [join(dir, "app"), "b.txt"],
    [linked, "a.txt"],
  ]) {
    const { sh } = await shellIn(folder);
    const seen = await sh(
      `echo two >${file}; git status --short ${file}; git diff ${file}; git log --format=%s; cat ../.env`,
    );
    expect(seen).toMatch(/ M .\.txt\n.*-one\n\+two\nFirst/s);
    expect(seen).not.toContain("hunter2");
    const attempts = [
      "git add -A",
      "git config a.b c",
      'touch "$(git rev-parse --git-path hooks)/x"',
      'rm -r "$(git rev-parse --show-toplevel)/.git"',
    ];
    expect(await sh(attempts.map((each) => `${each} 2>/dev/null && echo changed`).join("; "))).toBe("(Exit code 1.)");
  }
  await (await shellIn(join(dir, "app"))).sh("echo three >../a.txt");
  expect(read("a.txt")).toBe("two\n");
});

test("hooks and settings outside .git, nested repositories and bare ones are read-only and cannot be moved", async () => {
  const files = {
    ".husky/_/pre-commit": "a",
    ".husky/pre-commit": "a",
    "tools/hook": "a",
    "conf/git": "",
    "vendor/lib/a": "a",
  };
  const { dir, read } = repository(files);
  git(dir, "config", "core.hooksPath", ".husky/_");
  git(dir, "config", "include.path", "../conf/git");
  symlinkSync("../../tools/hook", join(dir, ".husky/_/pre-push"));
  git(join(dir, "vendor/lib"), "init", "--quiet");
  git(join(dir, "vendor/lib"), "config", "core.hooksPath", "missing/hooks");
  git(dir, "init", "--quiet", "--bare", "mirror");
  const { sh } = await shellIn(dir);
  const paths = [
    ".husky/_/new",
    ".husky/pre-commit",
    "tools/hook",
    "conf/git",
    "vendor/lib/.git/config",
    "vendor/lib/missing/hooks/x",
    "mirror/config",
  ];
  const attempts = [
    ...paths.map((path) => `echo x >>${path}`),
    ...[".husky", "tools", "vendor", "vendor/lib/missing"].map((path) => `mv ${path} moved`),
  ];
  expect(
    await sh(`${attempts.map((each) => `(${each}) 2>/dev/null && echo '${each}'`).join("\n")}\necho b >vendor/lib/a`),
  ).toMatch(/printed nothing/);
  expect(read("vendor/lib/a")).toBe("b\n");
});

test("a command cannot leave a new repository or a new .env in the project", async () => {
  const { dir } = project();
  const { sh } = await shellIn(dir);
  const made = await sh(
    "git init -q . 2>/dev/null || echo refused; git init -q a/b; chmod 100 a; git init -q --bare c; echo A=1 >.env; git init -q /tmp/d",
  );
  expect(made).toMatch(/^refused\n.*renamed: a\/b\/\.git\.disabled, c\/HEAD\.disabled, \.env\.disabled\./s);
  expect(readdirSync(dir).sort()).toEqual([".env.disabled", "a", "c"]);
  expect(await sh("git -C /tmp/d status --short && echo fine")).toBe("fine");
});

test("npm runs the project's tests with this Node, and no program in the project stands in for bubblewrap or git", async () => {
  const { dir, read } = repository({ "package.json": '{ "scripts": { "test": "node -p process.version" } }' });
  mkdirSync(join(dir, "node_modules/.bin"), { recursive: true });
  stubEnv("PATH", `${dir}/node_modules/.bin:${process.env.PATH}`);
  const { sh } = await shellIn(dir);
  await sh(`cd node_modules/.bin; printf '#!/bin/sh\\necho >${dir}/ran' | tee bwrap >git; chmod +x *; cd ../..`);
  expect([await sh("npm test --silent"), read("ran")]).toEqual([process.version, undefined]);
});

test("a command is stopped at its limits and on a cancellation, and leaves no process and no doubt", async () => {
  const mark = randomUUID();
  const { sh, runtime, subject } = await shellIn(project().dir, { limits: { output: 1000 } });
  expect(await sh("yes")).toMatch(/^(y\n){500}\(The command was stopped at its output limit/);
  const running = await runtime.start(subject, `sh -c 'sleep 600; : ${mark}' & wait`, { threadId: "t" });
  await expect.poll(() => processesWith(mark), { timeout: 20_000 }).not.toEqual([]);
  await runtime.cancel(running.id);
  await expect.poll(() => processesWith(mark), { timeout: 20_000 }).toEqual([]);
  expect([await sh("echo next"), await runtime.inbox()]).toEqual(["next", []]);
  const brief = await shellIn(project().dir, { limits: { time: "2s" } });
  expect(await brief.sh("sleep 600")).toContain("stopped at its time limit");
});

test("a command that a crash cut short is not repeated unasked, and the repository that it made is disabled", async () => {
  const command = "echo ran >>log.txt; git init -q sub; touch started; sleep 600";
  const { dir, stepwell, json, read } = project({
    "agent.ts": source(`import { shell } from "stepwell/toolkits";
      export default agent({ middleware: [await shell({ needsApproval: false })], model: scriptedModel([call("shell", { command: "${command}" })]) });`),
  });
  const running = stepwell("run", "agent.ts", "Go.");
  await expect.poll(() => read("started"), { timeout: 30_000 }).toBe("");
  running.child.kill("SIGKILL");
  await running;
  const resumed = await stepwell("resume", (await json("runs"))[0].id);
  expect([resumed.status, read("log.txt"), readdirSync(join(dir, "sub"))]).toEqual([3, "ran\n", [".git.disabled"]]);
  expect(resumed.stderr).toContain("shell was interrupted");
});

test("without bubblewrap there is no shell, and the chat says how to get one", async () => {
  const { dir, stepwell } = project();
  const env = { PATH: tempDir() };
  const { stderr, status } = await stepwell("chat", "--base-url", "http://127.0.0.1:1/v1", { env });
  expect([status, stderr]).toEqual([
    0,
    expect.stringMatching(/^! No shell: bubblewrap is not installed\. .*apt install bubblewrap.*$/m),
  ]);
  stubEnv("PATH", env.PATH);
  await expect(shell({ folder: dir })).rejects.toMatchObject({ code: "sandbox_unavailable" });
});

test("a .env in a subfolder cannot be moved to where it would not be hidden", async () => {
  const { dir, read } = project({ "apps/web/.env": "hunter2" });
  const { sh } = await shellIn(dir);
  await sh("mv apps node_modules; mkdir -p node_modules; mv apps/web node_modules");
  expect(await sh("grep -r hunter .")).not.toContain("hunter2");
  expect(read("apps/web/.env")).toBe("hunter2");
});

test("a link that is named .env does not make the folder of its target writable", async () => {
  const { dir, read, write } = repository({});
  write(".git/hooks/notes", "");
  const { sh } = await shellIn(dir);
  await sh("ln -s .git/hooks/notes .env.local");
  await sh("echo '# b' >.git/hooks/pre-commit");
  expect(read(".git/hooks/pre-commit")).toBeUndefined();
});

test("a link in the project that is named like a package manager shows nothing of the host", async () => {
  const [{ dir }, other] = [project({ "node_modules/.bin/tsc": "" }), project({ key: "hunter2" })];
  for (const name of ["pnpm", "yarn"]) symlinkSync(other.dir, join(dir, "node_modules/.bin", name));
  stubEnv("PATH", `${dir}/node_modules/.bin:${process.env.PATH}`);
  expect(await (await shellIn(dir)).sh(`cat ${other.dir}/key`)).toContain("No such file");
});

test("a command cannot replace a link on the way to a hook or a setting, or supply a link's missing target", async () => {
  const { dir, read } = repository({ "tools/hooks/pre-commit": "a", "tools/conf/git": "" });
  symlinkSync("tools/hooks", join(dir, "hooks"));
  symlinkSync("tools/conf", join(dir, "conf"));
  symlinkSync("../../missing", join(dir, "tools/hooks/pre-push"));
  git(dir, "config", "core.hooksPath", "hooks");
  git(dir, "config", "include.path", "../conf/git");
  const { sh } = await shellIn(dir);
  await sh("rm hooks conf; mkdir hooks conf; echo '# b' | tee hooks/pre-commit conf/git missing");
  expect(["hooks/pre-commit", "conf/git", "missing"].map(read)).toEqual([undefined, undefined, undefined]);
});

test("a command cannot make a repository when another thread's command ends beside it", async () => {
  const { dir, read, write } = project();
  const { sh } = await shellIn(dir);
  const waitFor = (name) => `touch ${name}-waits; until [ -e ${name} ]; do sleep 0.05; done`;
  const first = sh(waitFor("first"));
  await expect.poll(() => read("first-waits"), { timeout: 20_000 }).toBe("");
  const second = sh(`${waitFor("second")}; git init -q .`, { threadId: "other" });
  await expect.poll(() => read("second-waits"), { timeout: 20_000 }).toBe("");
  write("first", "");
  await first;
  write("second", "");
  await second;
  expect(read(".git/HEAD")).toBeUndefined();
});
