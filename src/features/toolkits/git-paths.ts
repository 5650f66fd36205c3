// The files that tell git which programs to run. The user's own git runs outside any sandbox, so no agent may write them.

import { execFile } from "node:child_process";
import { existsSync, lstatSync, readdirSync } from "node:fs";
import { homedir } from "node:os";
import { basename, delimiter, dirname, isAbsolute, join, resolve } from "node:path";
import { promisify } from "node:util";
import { ToolError } from "../../index.ts";
import { followLinks, isInside, lineage, realPathOf } from "./paths.ts";

/** The real paths that git reads for one working tree. They need not exist. */
export interface GitPaths {
  /** Its git directory and, for a linked worktree, that of the main one. */
  gitDirs: string[];
  /** The folders of its hooks. */
  hookDirs: string[];
  /** Its configuration files with all that they include, and the scripts that its hooks are links to. */
  files: string[];
  /** The links on the way to any of these. Whoever replaces one chooses what git reads. */
  links: string[];
}

/** This process's `PATH` without the folders that an agent can write. `npx` adds `node_modules/.bin` to it. */
export const trustedPath = (writable: string): string =>
  (process.env.PATH ?? "")
    .split(delimiter)
    .filter(
      (entry) => isAbsolute(entry) && !isInside(resolve(entry), writable) && !isInside(realPathOf(entry), writable),
    )
    .join(delimiter);

/** The top folder of the working tree that a folder is in. An empty `.git` folder is no repository. */
export const repositoryOf = (folder: string): string | undefined =>
  lineage(folder).find((each) => {
    const entry = join(each, ".git");
    return existsSync(join(entry, "HEAD")) || lstatSync(entry, { throwIfNoEntry: false })?.isFile();
  });

/** Whether git would take a folder with these entries for a git directory, whatever its name. */
export const isGitDir = (has: (name: string) => boolean): boolean =>
  has("HEAD") && (has("commondir") || (has("objects") && has("refs")));

/** Asks git about a working tree. If git is missing or refuses the repository, it would run nothing there either. */
export async function gitPathsOf(tree: string, writable: string): Promise<GitPaths> {
  const { HOME, XDG_CONFIG_HOME, GIT_CONFIG_GLOBAL } = process.env;
  const env = { PATH: trustedPath(writable) || "/usr/bin", HOME, XDG_CONFIG_HOME, GIT_CONFIG_GLOBAL };
  const git = (...args: string[]) =>
    promisify(execFile)("git", ["-c", "safe.directory=*", "-C", tree, ...args], {
      env,
      cwd: "/",
      timeout: 10_000,
    }).then(
      ({ stdout }) => stdout,
      () => "",
    );
  const [dirs, config] = await Promise.all([
    git("rev-parse", "--git-dir", "--git-common-dir"),
    git("config", "--list", "--show-origin", "-z"),
  ]);
  const links: string[] = [];
  function locate(base: string, path: string): string {
    const found = followLinks(realPathOf(base), path.replace(/^~(?=\/)/, homedir()));
    links.push(...found.links);
    return found.target;
  }
  const gitDirs = dirs.split("\n").flatMap((path) => (path ? locate(tree, path) : []));
  const [hookDirs, files]: [string[], string[]] = [gitDirs.map((each) => locate(each, "hooks")), []];
  for (const [, origin = "", key = "", value] of config.matchAll(/file:([^\0]*)\0([^\0\n]*)\n([^\0]*)\0/g)) {
    files.push(locate(tree, origin));
    if (!value) continue;
    if (/^include(if\..*)?\.path$/.test(key)) files.push(locate(dirname(resolve(tree, origin)), value));
    if (key !== "core.hookspath") continue;
    const hooks = locate(tree, value);
    // Husky's hooks in .husky/_ run the scripts in the folder above.
    hookDirs.push(hooks, ...(basename(hooks) === "_" && dirname(hooks) !== tree ? [dirname(hooks)] : []));
  }
  for (const folder of hookDirs) files.push(...linksIn(folder).map((name) => locate(folder, name)));
  const unique = (paths: string[]) => [...new Set(paths)];
  return {
    gitDirs: unique(gitDirs),
    hookDirs: unique(hookDirs),
    files: unique(files),
    links: unique(links),
  };
}

function linksIn(folder: string): string[] {
  try {
    return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => (entry.isSymbolicLink() ? entry.name : []));
  } catch {
    return [];
  }
}

/** Refuses a write to a hook, to git's configuration, or to a git directory that is not named `.git`. `name` is for the error. */
export async function refuseGitPath(file: string, name: string, writable: string): Promise<void> {
  const refuse = () =>
    new ToolError(`${name} is read-only, because git would run or obey it. Ask the user to change it.`);
  for (const folder of lineage(dirname(file))) {
    const willHave = (entry: string) => isInside(file, join(folder, entry)) || existsSync(join(folder, entry));
    if (isInside(folder, writable) && isGitDir(willHave)) throw refuse();
    if (!existsSync(join(folder, ".git"))) continue;
    const paths = Object.values(await gitPathsOf(folder, writable)).flat();
    if (paths.some((path) => isInside(file, path))) throw refuse();
  }
}
