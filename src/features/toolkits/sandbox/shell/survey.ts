// Looks through a project for what a command must not read or write.

import { type Dirent, existsSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { codeOf } from "../../../../util/errors.ts";
import { isPrivate } from "../../folder.ts";
import { isGitDir } from "../../git-paths.ts";
import { realPathOf } from "../../paths.ts";
import { unavailable } from "../sandbox.ts";

/** The paths in a project that need a mount of their own. */
export interface Survey {
  /** Entries named `.git`. */
  gitEntries: string[];
  /** Git directories under other names, such as bare repositories. */
  gitDirs: string[];
  /** Secrets, stores and sockets. */
  secrets: string[];
  /** Folders that could not be listed. A command may still be able to open a file in one by its name. */
  unlisted: string[];
}

/** Walks a folder without following links. `node_modules` is left out, since it would take most of the time. */
export async function survey(root: string, { findsSecrets }: { findsSecrets: boolean }): Promise<Survey> {
  const found: Survey = { gitEntries: [], gitDirs: [], secrets: [], unlisted: [] };
  async function visit(folder: string): Promise<void> {
    const entries = await readdir(folder, { withFileTypes: true }).catch((error): Dirent[] => {
      if (codeOf(error) === "EACCES") found.unlisted.push(folder);
      else if (codeOf(error) !== "ENOENT" && codeOf(error) !== "ENOTDIR") throw error;
      return [];
    });
    if (isGitDir((name) => entries.some((entry) => entry.name === name))) found.gitDirs.push(folder);
    const below: string[] = [];
    for (const entry of entries) {
      const path = join(folder, entry.name);
      if (entry.name.toLowerCase() === ".git") found.gitEntries.push(path);
      else if ((findsSecrets || entry.isDirectory()) && (entry.isSocket() || isPrivate(path)))
        found.secrets.push(entry.isSymbolicLink() ? realPathOf(path) : path);
      else if (entry.isDirectory() && entry.name !== "node_modules") below.push(path);
    }
    const unnamed = findsSecrets && below.find((path) => path.includes("\ufffd") && !existsSync(path));
    if (unnamed)
      throw unavailable(`The name of ${unnamed} is not UTF-8, so its private files cannot be hidden. Rename it.`);
    await Promise.all(below.map(visit));
  }
  await visit(root);
  return found;
}
