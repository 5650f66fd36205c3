// The package as a user gets it: installed outside the checkout, from a tarball and from git.
import { copyFileSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { launch, ROOT } from "../support/project.ts";

const samplesOf = (page) =>
  [...readFileSync(join(ROOT, page), "utf8").matchAll(/^```ts\n(.*?)^```/gms)].map(([, code]) => code);

async function succeed(cwd, command, ...args) {
  const result = await launch(command, args, { cwd });
  expect(result.status, result.stdout + result.stderr).toBe(0);
  return result;
}

const WAYS = [
  [
    "a tarball",
    async (dir) =>
      join(dir, (await succeed(ROOT, "npm", "pack", "--pack-destination", dir)).stdout.trim().split("\n").at(-1)),
  ],
  ["git", () => `git+file://${ROOT}`],
];

describe.each(WAYS.filter(([name]) => name.includes(process.env.INSTALL_FROM ?? "")))(
  "installed from %s",
  (_, locate) => {
    const dir = mkdtempSync(join(tmpdir(), "stepwell-user-"));
    const here = (...words) => succeed(dir, ...words);
    const stepwell = (...args) => here("npx", "--no", "stepwell", ...args);

    beforeAll(async () => {
      writeFileSync(join(dir, "package.json"), '{ "type": "module" }');
      await here("npm", "install", "--prefer-offline", "--no-audit", await locate(dir), "zod");
      await stepwell("pull");
    });
    afterAll(() => rmSync(dir, { recursive: true }));

    test("it comes without the local model's engine", () => {
      expect(existsSync(join(dir, "node_modules/node-llama-cpp"))).toBe(false);
    });

    test("the README's program pays its refund on the local model", async () => {
      writeFileSync(join(dir, "readme.js"), samplesOf("README.md")[0]);
      expect((await here(process.execPath, "readme.js")).stdout).toMatch(/^done /);
      const [{ id }] = JSON.parse((await stepwell("runs", "--store", "runs.db", "--json")).stdout);
      expect((await stepwell("show", id, "--store", "runs.db")).stdout).toMatch(/approved by ops.*\n.*← Refunded A-17/);
    });

    test("the agent that init writes answers on the local model, and passes its test", async () => {
      await stepwell("init");
      expect((await stepwell("run", "agent.ts", "When will order A-1001 arrive?")).stdout).toContain("Friday");
      await here("npx", "--no", "jiti", "agent.test.ts");
    });

    test("it serves Studio", async () => {
      const code = `import { agent } from "stepwell"; import { createServer } from "stepwell/server";
        const server = await createServer({ store: ":memory:", agents: [agent({})] });
        console.log(await (await fetch(await server.listen({ port: 0 }))).text());
        await server.close();`;
      expect((await here(process.execPath, "--input-type=module", "--eval", code)).stdout).toContain("Fork from here");
    });

    test("types are inferred, and every sample in the docs compiles", async () => {
      const pages = [
        "README.md",
        ...readdirSync(join(ROOT, "docs"))
          .filter((name) => name.endsWith(".md"))
          .map((name) => `docs/${name}`),
      ];
      const samples = pages.flatMap((page) =>
        samplesOf(page).map((code, n) => [`${page.replace(/\W/g, "-")}-${n}.mts`, code]),
      );
      for (const [name, code] of samples) writeFileSync(join(dir, name), code);
      const fixtures = ["inference.ts", "doc-globals.d.ts"];
      for (const name of fixtures) copyFileSync(join(ROOT, "test/fixtures", name), join(dir, name));
      const flags = "--noEmit --strict --skipLibCheck --module nodenext --types node --typeRoots".split(" ");
      const files = [...fixtures, ...samples.map(([name]) => name)];
      await here(join(ROOT, "node_modules/.bin/tsc"), ...flags, join(ROOT, "node_modules/@types"), ...files);
      expect(samples.length).toBeGreaterThan(15);
    });
  },
);
