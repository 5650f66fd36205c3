import { stat, statfs } from "node:fs/promises";
import { codeOf, StepwellError } from "../../../util/errors.ts";
import { formatBytes } from "../progress.ts";

/** The size of the file at `path`, or 0 if there is none. */
export async function sizeOf(path: string): Promise<number> {
  const found = await stat(path).catch(() => undefined);
  return found?.isFile() ? found.size : 0;
}

/** Fails before a long transfer that could only end on a full disk. */
export async function requireSpace(folder: string, bytes: number): Promise<void> {
  const disk = await statfs(folder).catch(() => undefined);
  // Some network file systems report no figures at all.
  if (!disk?.blocks) return;
  const free = disk.bavail * disk.bsize;
  if (free < bytes) throw diskFull(folder, `the model needs ${formatBytes(bytes)}, ${formatBytes(free)} are free`);
}

/** Turns a system error met while writing to `folder` into one that says what to do. Others pass through. */
export function explainDiskError(error: unknown, folder: string): unknown {
  if (!(error instanceof Error && "syscall" in error)) return error;
  const code = codeOf(error);
  if (code === "ENOSPC" || code === "EDQUOT" || code === "EFBIG") return diskFull(folder, code);
  return new StepwellError(
    "cache_unwritable",
    `Cannot write to ${folder} (${code}). Set STEPWELL_CACHE to a folder that you can write to.`,
    { value: folder, cause: error },
  );
}

function diskFull(folder: string, detail: string): StepwellError {
  return new StepwellError(
    "disk_full",
    `There is not enough disk space in ${folder} (${detail}). Free some space, or set STEPWELL_CACHE to a folder on another disk.`,
    { value: folder },
  );
}
