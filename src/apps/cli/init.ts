import { spawnSync } from "node:child_process";
import { appendFileSync, existsSync, lstatSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createFilesMatcher, parseTsconfig } from "get-tsconfig";
import { detect, resolveCommand } from "package-manager-detector";
import { StepwellError } from "../../util/errors.ts";
import { ownFile } from "../../util/files/package.ts";
import { EXIT, type Flags, quote } from "./flags.ts";
import { planManifest } from "./init-manifest.ts";
import { say } from "./terminal.ts";

const template = (name: string) => readFileSync(ownFile(`templates/${name}`), "utf8");

/** `stepwell init`. It checks everything before it writes, and it never overwrites a file or a script. */
export async function init([folder = "."]: string[], flags: Flags): Promise<number> {
  const path = (name: string) => join(folder, name);
  const hasTsconfig = existsSync(path("tsconfig.json"));
  const extension = hasTsconfig && wouldJoinBuild(folder) ? "mjs" : "ts";
  const manifest = planManifest(folder, extension);
  // The project's own compiler settings may not allow an import that ends in .ts.
  const imported = hasTsconfig && extension === "ts" ? "js" : extension;
  const files = {
    [`agent.${extension}`]: template("agent.ts"),
    "prompt.md": template("prompt.md"),
    [manifest.testFile]: template("agent.test.ts").replace("./agent.ts", `./agent.${imported}`),
    "agent.eval.yaml": template("agent.eval.yaml").replace("agent.ts", `agent.${extension}`),
    ...(manifest.isNewProject && !hasTsconfig && { "tsconfig.json": template("tsconfig.json") }),
  };
  const taken = Object.keys(files).find((name) => lstatSync(path(name), { throwIfNoEntry: false }));
  if (taken) {
    const message = `${path(taken)} already exists, so nothing was written. Name a new folder: stepwell init my-agent`;
    throw new StepwellError("init_conflict", message);
  }

  mkdirSync(folder, { recursive: true });
  for (const [name, text] of Object.entries(files)) writeFileSync(path(name), text, { flag: "wx" });
  writeFileSync(path("package.json"), manifest.text);
  appendMissing(path(".gitignore"), ["node_modules/", ".stepwell/", ".env"], "\n");
  appendMissing(path(".env.example"), template("env.example").trim().split("\n\n"), "\n\n");
  say(`Wrote ${Object.keys(files).join(", ")}, and set up package.json, .gitignore and .env.example.`);

  const manager = (await detect({ cwd: resolve(folder) }))?.agent ?? "npm";
  const command = (...words: ["install"] | ["run", string]) => {
    const { command, args } = resolveCommand(manager, words[0], words.slice(1)) ?? { command: manager, args: words };
    return [command, ...args].join(" ");
  };
  const isInstalled = flags.install !== false && install(command("install"), folder);
  const { dev, test, eval: evals } = manifest.scripts;
  const steps = [
    ...(folder === "." ? [] : [[`cd ${quote(folder)}`, ""]]),
    ...(isInstalled ? [] : [[command("install"), "installs the dependencies"]]),
    [command("run", test), "tests the agent, with no model"],
    ["cp .env.example .env", "and add an API key; without one, a small local model is used"],
    [command("run", dev), "opens the agent in Studio, and reloads it on save"],
    [command("run", evals), "scores the agent on the model"],
  ].filter(([words]) => !(words?.startsWith("cp ") && existsSync(path(".env"))));
  say("\nNext:");
  for (const [words = "", purpose] of steps) say(`  ${words.padEnd(24)} ${purpose}`.trimEnd());
  return isInstalled || flags.install === false ? EXIT.done : EXIT.failed;
}

/** Whether the project's compiler would take in a new `agent.ts`, and then move its output or fail on the file's imports. */
function wouldJoinBuild(folder: string): boolean {
  const path = resolve(folder, "tsconfig.json");
  try {
    const config = parseTsconfig(path);
    const { noEmit, moduleResolution } = config.compilerOptions ?? {};
    const isOnlyChecked = noEmit && moduleResolution === "bundler";
    return !isOnlyChecked && createFilesMatcher({ path, config })(resolve(folder, "agent.ts")) !== undefined;
  } catch {
    // It extends a file that is not installed yet.
    return true;
  }
}

/** Adds to a file each entry whose last line it lacks. */
function appendMissing(file: string, entries: string[], separator: string): void {
  const text = existsSync(file) ? readFileSync(file, "utf8") : "";
  const keyOf = (line = "") => line.trim().replace(/^\/|\/$|^# (?=\w+=)|=.*/g, "");
  const present = new Set(text.split("\n").map(keyOf));
  const missing = entries.filter((entry) => !present.has(keyOf(entry.split("\n").at(-1))));
  if (missing.length > 0) appendFileSync(file, `${text && "\n"}${missing.join(separator)}\n`);
}

function install(command: string, folder: string): boolean {
  say(`Running ${command}…`);
  // The command holds no text of the user's. Windows needs a shell to start npm.
  const { status } = spawnSync(command, { cwd: folder, shell: true, stdio: ["inherit", 2, 2] });
  if (status !== 0) say(`"${command}" failed. The project's files are complete, so fix the cause and run it again.`);
  return status === 0;
}
