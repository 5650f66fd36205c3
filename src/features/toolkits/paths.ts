import { realpathSync } from "node:fs";
import { basename, dirname, join, sep } from "node:path";

/** Whether an absolute path is a folder itself or lies below it. */
export const isInside = (path: string, folder: string): boolean =>
  path === folder || path.startsWith(folder.endsWith(sep) ? folder : folder + sep);

/** An absolute path and the folders above it, the nearest first. */
export const lineage = (path: string): string[] =>
  dirname(path) === path ? [path] : [path, ...lineage(dirname(path))];

/** An absolute path with its links followed, as far as it exists. */
export function realPathOf(path: string): string {
  try {
    return realpathSync(path);
  } catch {
    return dirname(path) === path ? path : join(realPathOf(dirname(path)), basename(path));
  }
}
