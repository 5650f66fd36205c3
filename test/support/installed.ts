import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect } from "vitest";
import { launch, ROOT } from "./project.ts";

export const PAGES = ["README.md", ...readdirSync(join(ROOT, "docs")).map((name) => `docs/${name}`)].filter((name) =>
  name.endsWith(".md"),
);

/** The code blocks of a page in some languages. */
export const samplesOf = (page, languages = "ts") =>
  [...readFileSync(join(ROOT, page), "utf8").matchAll(new RegExp(`^\`\`\`(?:${languages})\n(.*?)^\`\`\``, "gms"))].map(
    ([, code]) => code,
  );

/** The name that a block's first line gives it, as in `// agent.ts`. */
export const fileNameOf = (code) => /^(?:\/\/|#) ([\w./-]+\.\w+)\n/.exec(code)?.[1];

async function succeed(cwd, command, ...args) {
  const result = await launch(command, args, { cwd, env: { NEXT_TELEMETRY_DISABLED: "1" } });
  expect(result.status, result.stdout + result.stderr).toBe(0);
  return result;
}

/** Packs what is already built. */
export async function fromTarball(dir) {
  const { stdout } = await succeed(ROOT, "npm", "pack", "--ignore-scripts", "--pack-destination", dir);
  return join(dir, stdout.trim().split("\n").at(-1));
}

export const fromGit = () => `git+file://${ROOT}`;

/** A folder outside the checkout with the package and some others installed. `here` runs a command that has to succeed. */
export function installed(locate, ...others) {
  const dir = mkdtempSync(join(tmpdir(), "stepwell-user-"));
  const here = (...words) => succeed(dir, ...words);
  beforeAll(async () => {
    writeFileSync(join(dir, "package.json"), '{ "type": "module" }');
    await here("npm", "install", "--prefer-offline", "--no-audit", await locate(dir), "zod", ...others);
  });
  afterAll(() => rmSync(dir, { recursive: true }));
  return { dir, here, stepwell: (...args) => here("npx", "--no", "stepwell", ...args) };
}
