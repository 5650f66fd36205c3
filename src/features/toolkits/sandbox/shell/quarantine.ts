// No mount can keep a command from making a new repository in a subfolder, whose hooks the user's git would then run.
// So the project is compared before and after each command, and what git or Stepwell would obey is renamed.

import { randomUUID } from "node:crypto";
import {
  chmodSync,
  existsSync,
  lstatSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmSync,
  statSync,
} from "node:fs";
import { dirname, join, relative } from "node:path";
import { codeOf } from "../../../../util/errors.ts";
import { saveFile } from "../../../../util/files/save.ts";
import { isObject, parseJson } from "../../../../util/json.ts";
import { isInside } from "../../paths.ts";
import { type Survey, survey } from "./survey.ts";

/** A project as it was before a command. It is on the disk while the command runs, in case this process is killed. */
interface Snapshot {
  folder: string;
  pid: number;
  /** When the command is stopped at the latest, in milliseconds since 1970. */
  deadline: number;
  watched: string[];
  unlisted: string[];
  /** By path, what `signatureOf` gave. */
  before: Record<string, string | undefined>;
}

const RUNNING = "running";

/** Takes a snapshot before a command. The function that it returns renames what is new, and lists the new names. */
export function watchProject(
  own: string,
  { folder, deadline, watched, found }: Pick<Snapshot, "folder" | "deadline" | "watched"> & { found: Survey },
): () => Promise<string[]> {
  const before = Object.fromEntries(sensitivePaths(found, watched).map((path) => [path, signatureOf(path)]));
  const snapshot: Snapshot = { folder, pid: process.pid, deadline, watched, unlisted: found.unlisted, before };
  const file = join(own, RUNNING, `${randomUUID()}.json`);
  saveFile(file, JSON.stringify(snapshot), { isPrivate: true });
  return () => quarantine(snapshot, file, Number.POSITIVE_INFINITY);
}

/** Does the same for the commands in a folder whose process has died. */
export async function quarantineOrphans(own: string, folder: string): Promise<string[]> {
  const [running, renamed] = [join(own, RUNNING), [] as string[]];
  for (const name of existsSync(running) ? readdirSync(running) : []) {
    const snapshot = readSnapshot(join(running, name));
    if (snapshot?.folder !== folder || (snapshot.deadline > Date.now() && isAlive(snapshot.pid))) continue;
    // What was created after the deadline is the user's own.
    renamed.push(...(await quarantine(snapshot, join(running, name), snapshot.deadline)));
  }
  return renamed;
}

async function quarantine(snapshot: Snapshot, file: string, createdBy: number): Promise<string[]> {
  const { folder, watched, unlisted, before } = snapshot;
  let found: Survey;
  // A command could hide a repository by taking away the permission to list its folder.
  do found = await survey(folder, { findsSecrets: false });
  while (found.unlisted.filter((path) => !unlisted.includes(path) && permit(path)).length > 0);

  const renamed: string[] = [];
  for (const path of sensitivePaths(found, watched)) {
    const signature = isInside(path, folder) ? signatureOf(path) : undefined;
    if (signature === undefined || signature === before[path] || lstatSync(path).birthtimeMs > createdBy) continue;
    let target = `${path}.disabled`;
    for (let count = 2; lstatSync(target, { throwIfNoEntry: false }); count++) target = `${path}.disabled-${count}`;
    permit(dirname(path));
    renameSync(path, target);
    renamed.push(relative(folder, target));
  }
  rmSync(file, { force: true });
  return renamed;
}

/** Without its `HEAD`, a folder is no git directory. */
const sensitivePaths = ({ gitEntries, gitDirs }: Survey, watched: string[]) => [
  ...new Set([...gitEntries, ...gitDirs.map((each) => join(each, "HEAD")), ...watched]),
];

/**
 * Undefined for a missing path. What exists and is no link is under a read-only mount, so its content cannot change.
 * An empty folder counts as missing. It may be another command's placeholder, and removing that ends every mount on it.
 */
function signatureOf(path: string): string | undefined {
  try {
    if (lstatSync(path).isSymbolicLink()) return `link to ${readlinkSync(path)}`;
    return isEmptyFolder(path) ? undefined : "present";
  } catch {
    return undefined;
  }
}

function isEmptyFolder(path: string): boolean {
  try {
    return readdirSync(path).length === 0;
  } catch {
    return false;
  }
}

/** Gives a folder's owner all permissions on it. False if this process may not. */
function permit(folder: string): boolean {
  try {
    const { mode } = statSync(folder);
    chmodSync(folder, mode | 0o700);
    return (mode & 0o700) !== 0o700;
  } catch {
    return false;
  }
}

function readSnapshot(file: string): Snapshot | undefined {
  try {
    const value = parseJson(readFileSync(file, "utf8"));
    return isObject(value) ? (value as unknown as Snapshot) : undefined;
  } catch {
    // Its command has just ended.
    return undefined;
  }
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === "EPERM";
  }
}
