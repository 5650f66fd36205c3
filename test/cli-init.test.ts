import { chmodSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { launch, project, ROOT } from "./support/project.ts";

/** What an install would give, without the network. */
function link(dir) {
  mkdirSync(join(dir, "node_modules/.bin"), { recursive: true });
  symlinkSync(ROOT, join(dir, "node_modules/stepwell"));
  for (const name of ["zod", ".bin/jiti"])
    symlinkSync(join(ROOT, "node_modules", name), join(dir, "node_modules", name));
}

const passes = async (dir, script) =>
  expect(await launch("npm", ["run", script], { cwd: dir })).toMatchObject({
    status: 0,
    stdout: expect.stringContaining("pass 1"),
  });

test.each([
  ["an empty folder", {}],
  [
    "what npm init leaves",
    { "package.json": '{"type":"commonjs","scripts":{"test":"echo Error: no test specified"}}' },
  ],
])("in %s, it writes a project whose test passes", async (_, files) => {
  const { stepwell, read, dir } = project(files);
  expect((await stepwell("init", "--no-install")).status).toBe(0);
  expect(JSON.parse(read("package.json"))).toMatchObject({
    type: "module",
    scripts: { dev: "stepwell dev agent.ts", start: "stepwell serve agent.ts", eval: "stepwell eval agent.eval.yaml" },
    dependencies: { stepwell: `file:${join(ROOT, ".")}`.replace(/\/$/, ""), zod: expect.any(String) },
  });
  expect(read(".env.example")).toContain("ANTHROPIC_API_KEY");
  expect(read("prompt.md").match(/^# /gm)).toHaveLength(6);
  link(dir);
  await passes(dir, "test");
});

test("in an existing project, it keeps every script, version, setting and line", async () => {
  const manifest = { name: "shop", scripts: { dev: "next dev", test: "jest" }, devDependencies: { zod: "4.1.0" } };
  const { stepwell, read, dir } = project({
    "package.json": `\ufeff${JSON.stringify(manifest, undefined, "\t").replaceAll("\n", "\r\n")}`,
    "tsconfig.json": "{}",
    ".gitignore": "/node_modules\r\n.next",
    ".env.example": "STEPWELL_TOKEN=abc\n",
    "pnpm-lock.yaml": "",
  });
  expect((await stepwell("init", "--no-install")).stderr).toMatch(/pnpm run agent:test .*pnpm run agent:dev /s);
  expect(read("package.json")).toMatch(/^\{\r\n\t"name"/);
  const written = JSON.parse(read("package.json"));
  expect(written).toMatchObject(manifest);
  expect([written.type, written.scripts.start, Object.keys(written.dependencies)]).toEqual([
    undefined,
    undefined,
    ["stepwell"],
  ]);
  expect([read("tsconfig.json"), read(".gitignore")]).toEqual(["{}", "/node_modules\r\n.next\n.stepwell/\n.env\n"]);
  expect(read(".env.example").match(/STEPWELL_TOKEN|OPENAI_API_KEY/g)).toEqual(["STEPWELL_TOKEN", "OPENAI_API_KEY"]);
  // Jest would fail on it.
  expect(readdirSync(dir).filter((name) => name.includes(".test."))).toEqual([]);
  link(dir);
  await passes(dir, "agent:test");
});

test.each([
  ['{ "compilerOptions": { "outDir": "dist" } }', "agent.mjs"],
  ['{ "extends": "@tsconfig/absent" }', "agent.mjs"],
  ['{ "include": ["src"], /* as usual */ "compilerOptions": { "outDir": "dist" } }', "agent.ts"],
  ['{ "include": ["**/*.ts"], "compilerOptions": { "noEmit": true, "moduleResolution": "bundler" } }', "agent.ts"],
])("beside the tsconfig %s, the agent is %s, so that the project's build does not change", async (tsconfig, name) => {
  const { stepwell, dir } = project({ "tsconfig.json": tsconfig, "src/a.ts": "" });
  await stepwell("init", "--no-install");
  expect(readdirSync(dir).filter((file) => /^agent\.\w+$/.test(file))).toEqual([name]);
  link(dir);
  await passes(dir, "test");
});

test.each([
  ["prompt.md", "mine", /prompt\.md already exists/],
  ["package.json", "{ oops", /package\.json cannot be read/],
])("it writes nothing if %s is in the way", async (name, text, message) => {
  const { stepwell, read, dir } = project({ [name]: text });
  expect(await stepwell("init")).toMatchObject({ status: 1, stderr: expect.stringMatching(message) });
  expect([readdirSync(dir), read(name)]).toEqual([[name], text]);
});

test.each([0, 1])("it installs in the new folder, and exits with %d as the install does", async (status) => {
  const { stepwell, read, dir } = project({ "bin/npm": `#!/bin/sh\necho "$@" > installed\nexit ${status}` });
  chmodSync(join(dir, "bin/npm"), 0o755);
  const ended = await stepwell("init", "my desk", { env: { PATH: `${join(dir, "bin")}:${process.env.PATH}` } });
  expect([ended.status, read("my desk/installed")]).toEqual([status, "i\n"]);
  expect(ended.stderr).toContain("cd 'my desk'");
});
