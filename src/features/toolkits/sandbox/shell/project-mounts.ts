// How a project appears in the sandbox: writable, with git's files read-only and with its secrets hidden.

import { existsSync, lstatSync, readdirSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { gitPathsOf, repositoryOf } from "../../git-paths.ts";
import { isInside, lineage, realPathOf } from "../../paths.ts";
import { isStoreFile } from "../../store-files.ts";
import { type Survey, survey } from "./survey.ts";

/** One path of the host, shown at the same path. With `text`, the sandbox reads that in place of the file. */
export type Mount = { path: string } & ({ access: "write" | "read" | "none" } | { access: "text"; text: string });

/** The mounts for one command. */
export interface ProjectMounts {
  mounts: Mount[];
  /** Missing folders that a command must not create. A mount needs a folder, so they exist while it runs. */
  placeholders: string[];
  /** Files that a command must not create or replace, and that no mount can protect because they are missing or are links. */
  watched: string[];
  found: Survey;
}

/** The top of what the sandbox shows: the repository around a folder, unless that holds the home folder. */
export function shownRootOf(folder: string): string {
  const tree = repositoryOf(folder);
  return tree === undefined || isInside(realPathOf(homedir()), tree) ? folder : tree;
}

/** Works out the mounts for a folder as it is now. `own` is where the threads' files are kept. */
export async function projectMounts(folder: string, own: string): Promise<ProjectMounts> {
  const root = shownRootOf(folder);
  const found = await survey(root, { findsSecrets: true });
  const trees = new Set([repositoryOf(folder) ?? [], found.gitEntries.map((entry) => dirname(entry))].flat());
  const [gitDirs, hookDirs, files]: [string[], string[], string[]] = [[...found.gitDirs], [], []];
  const outside: string[] = [];
  for (const tree of trees) {
    const paths = await gitPathsOf(tree, folder);
    // A linked worktree or a submodule has its git directory elsewhere.
    if (tree === root && repositoryOf(root) === root)
      outside.push(...paths.gitDirs.filter((each) => !isInside(each, root)));
    gitDirs.push(...paths.gitDirs);
    hookDirs.push(...paths.hookDirs);
    files.push(...paths.files, ...paths.links);
  }

  const guarded = [...new Set([...found.gitEntries, ...gitDirs, ...hookDirs, ...files])].filter((path) =>
    isInside(path, folder),
  );
  const topmost = guarded.filter((path) => !guarded.some((other) => other !== path && isInside(path, other)));
  const reserved = [join(folder, ".stepwell"), ...(repositoryOf(folder) === undefined ? [join(folder, ".git")] : [])];
  const placeholders = [...reserved, ...topmost.filter((path) => hookDirs.includes(path))].filter(
    (path) => !statOf(path),
  );
  const readOnly = [...topmost.filter((path) => statOf(path)?.isSymbolicLink() === false), ...placeholders];
  const hidden = [...found.secrets, ...found.unlisted, own].filter((path) => isInside(path, root) && existsSync(path));
  // A mount point cannot be renamed. Otherwise a command could move a folder away, and build another in its place,
  // or move a secret into node_modules, where it would not be found. A writable mount must not open a read-only one.
  const pinned = [...topmost.filter(statOf), ...placeholders, ...hidden]
    .flatMap((path) => lineage(dirname(path)))
    .filter((path) => isInside(path, folder) && !readOnly.some((other) => isInside(path, other)));

  const isVisible = (path: string) => [root, ...outside].some((each) => isInside(path, each));
  const configs = [...new Set([...gitDirs.flatMap(configsOf), ...files])].filter(isVisible);
  const as = (access: "write" | "read" | "none", paths: string[]) =>
    [...new Set(paths)].map((path) => ({ path, access }));
  const mounts: Mount[] = [
    ...as("read", [...(root === folder ? [] : [root]), ...outside]),
    ...as("write", [folder, ...pinned]),
    ...as("read", readOnly),
    ...configs.flatMap(withoutCredentials),
    ...as("none", hidden),
  ];
  const isCovered = ({ path }: Mount) => hidden.some((other) => other !== path && isInside(path, other));
  const journals = hidden
    .filter((path) => isStoreFile(path) && !path.endsWith("-journal"))
    .map((path) => `${path}-journal`);
  return {
    mounts: mounts.filter((mount) => !isCovered(mount)),
    placeholders,
    watched: [join(folder, ".env"), join(folder, ".stepwell"), ...journals, ...topmost].filter(
      (path) => !placeholders.includes(path),
    ),
    found,
  };
}

const statOf = (path: string) => (existsSync(dirname(path)) ? lstatSync(path, { throwIfNoEntry: false }) : undefined);

/** The configuration files of a git directory and of its submodules. A submodule's name can have slashes. */
function configsOf(folder: string): string[] {
  if (!statOf(folder)?.isDirectory()) return [];
  if (existsSync(join(folder, "HEAD"))) return [join(folder, "config"), ...configsOf(join(folder, "modules"))];
  return readdirSync(folder).flatMap((name) => configsOf(join(folder, name)));
}

/** A clone that was made with a token has it in its remote's URL, or in a header. */
function withoutCredentials(path: string): Mount[] {
  if (!statOf(path)?.isFile()) return [];
  const original = readFileSync(path, "utf8");
  const text = original
    .replace(/(https?:\/\/)[^/\s]*@/gi, "$1")
    .replace(/^[ \t]*(extraheader|helper|[\w-]*(pass|password|token))[ \t]*=.*$/gim, "");
  return text === original ? [] : [{ path, access: "text", text }];
}
