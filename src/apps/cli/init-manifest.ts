import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { ownFile } from "../../util/files/package.ts";
import { isObject } from "../../util/json.ts";
import { decodeUtf } from "../../util/text.ts";

type Section = Record<string, string>;

interface Manifest {
  type?: string;
  scripts?: Section;
  dependencies?: Section;
  devDependencies?: Section;
}

/** The `package.json` that `stepwell init` is about to write. */
export interface ManifestPlan {
  text: string;
  /** Whether the folder has no code of its own yet. */
  isNewProject: boolean;
  testFile: string;
  /** The name that each script has got. */
  scripts: Record<"dev" | "test" | "eval", string>;
}

/** Adds Stepwell's scripts and dependencies to a folder's `package.json`, and keeps all that is there. */
export function planManifest(folder: string, extension: "ts" | "mjs"): ManifestPlan {
  const file = join(folder, "package.json");
  const text = existsSync(file) ? decodeUtf(readFileSync(file)) : '{ "private": true }';
  const manifest = parse(text, file);
  const scripts = { ...manifest.scripts };
  if (scripts.test?.includes("no test specified")) delete scripts.test;
  const hasCode =
    existsSync(folder) && readdirSync(folder).some((name) => /\.[cm]?[jt]sx?$|^(src|lib|app|bin)$/.test(name));
  const isNewProject = !hasCode && Object.keys(scripts).length === 0;
  // The project's own test runner would pick up agent.test.ts, and find none of its kind of tests in it.
  const testFile = `agent.${scripts.test ? "tests" : "test"}.${extension}`;

  function addScript(wanted: string, command: string): string {
    const name = wanted in scripts ? `agent:${wanted}` : wanted;
    scripts[name] ??= command;
    return name;
  }
  const names = {
    dev: addScript("dev", `stepwell dev agent.${extension}`),
    start: addScript(isNewProject ? "start" : "agent:start", `stepwell serve agent.${extension}`),
    test: addScript("test", `jiti ${testFile}`),
    eval: addScript("eval", "stepwell eval agent.eval.yaml"),
  };

  const own: Required<Manifest> = JSON.parse(readFileSync(ownFile("package.json"), "utf8"));
  const versions = { ...own.dependencies, ...own.devDependencies, stepwell: ownSource() } as Section;
  function withPackages(section: Section | undefined, packages: string[]): Section {
    const added = packages.filter((name) => !manifest.dependencies?.[name] && !manifest.devDependencies?.[name]);
    return { ...section, ...Object.fromEntries(added.map((name) => [name, String(versions[name])])) };
  }
  const planned = {
    ...manifest,
    // It would change how existing code is loaded, and the agent file works either way.
    ...(isNewProject && { type: "module" }),
    scripts,
    dependencies: withPackages(manifest.dependencies, ["stepwell", "zod"]),
    devDependencies: withPackages(
      manifest.devDependencies,
      isNewProject ? ["@types/node", "jiti", "typescript"] : ["jiti"],
    ),
  };
  const written = `${JSON.stringify(planned, undefined, /^[ \t]+/m.exec(text)?.[0] ?? 2)}\n`;
  return {
    text: text.includes("\r\n") ? written.replaceAll("\n", "\r\n") : written,
    isNewProject,
    testFile,
    scripts: names,
  };
}

function parse(text: string, file: string): Manifest {
  try {
    const manifest: unknown = JSON.parse(text);
    if (isObject(manifest)) return manifest;
    throw new Error("it is not an object");
  } catch (cause) {
    const message = `${file} cannot be read (${messageOf(cause)}), so nothing was written. Fix it and try again.`;
    throw new StepwellError("init_conflict", message, { cause });
  }
}

/** Where this copy of Stepwell came from, as a dependency that installs the same again. */
function ownSource(): string {
  const folder = ownFile(".");
  const lock = join(folder, "../.package-lock.json");
  const { resolved, version }: Section =
    (existsSync(lock) && JSON.parse(readFileSync(lock, "utf8")).packages?.["node_modules/stepwell"]) || {};
  if (!resolved) return `file:${folder}`;
  if (resolved.startsWith("file:")) return `file:${resolve(folder, "../..", resolved.slice("file:".length))}`;
  return resolved.includes("/stepwell/-/") ? `^${version}` : resolved;
}
