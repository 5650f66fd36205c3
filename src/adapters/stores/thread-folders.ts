// Folders in which a feature keeps a thread's files on the disk. Their names say whose they are, so that a deletion
// finds them without a table.

import { chmodSync, existsSync, lstatSync, readdirSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import type { DataSubject } from "../../core/journal/indexes.ts";
import { codeOf } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { DEFAULT_FILE, isPostgres, type Location, pathOf } from "./location.ts";

const NONE = "none";
const partOf = (id: string | undefined) => (id === undefined ? NONE : hash(JSON.stringify(id), 20));

/** Where the threads of a store have their folders: beside a SQLite file, and otherwise beside the default one. */
export const threadFoldersOf = (location: Location): string =>
  `${resolve(isPostgres(location) || location === ":memory:" ? DEFAULT_FILE : pathOf(location))}.files`;

/** The folder of one user's runs in a thread. */
export const threadFolder = (root: string, run: { tenantId?: string; userId?: string; threadId: string }): string =>
  join(root, [run.tenantId, run.userId, run.threadId].map(partOf).join("-"));

/** Removes the folders of a thread, a user or a tenant. */
export function eraseThreadFolders(root: string, { tenantId, userId, threadId }: DataSubject): void {
  if (!existsSync(root) || lstatSync(root).isSymbolicLink()) return;
  for (const name of readdirSync(root)) {
    const [tenant, user, thread] = name.split("-");
    if (thread === undefined) continue;
    const isOfTenant = tenant === partOf(tenantId);
    // A thread may have been assigned to its tenant after its folder was made.
    const isErased =
      threadId === undefined
        ? isOfTenant && (userId === undefined || user === partOf(userId))
        : thread === partOf(threadId) && (isOfTenant || tenant === NONE || tenantId === undefined);
    if (isErased) remove(join(root, name));
  }
}

function remove(folder: string): void {
  try {
    rmSync(folder, { recursive: true, force: true });
  } catch (error) {
    if (codeOf(error) !== "EACCES" && codeOf(error) !== "ENOTEMPTY") throw error;
    // Go's module cache, for one, has read-only folders.
    makeWritable(folder);
    rmSync(folder, { recursive: true, force: true });
  }
}

function makeWritable(folder: string): void {
  chmodSync(folder, 0o700);
  for (const entry of readdirSync(folder, { withFileTypes: true }))
    if (entry.isDirectory()) makeWritable(join(folder, entry.name));
}
