import { readlinkSync, realpathSync } from "node:fs";
import { basename, dirname, isAbsolute, join, parse, sep } from "node:path";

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

/** Linux gives up on a path after so many links. */
const MAX_LINKS = 40;

/** Where a path leads from a real folder, and the links on the way there. The target need not exist. */
export function followLinks(folder: string, path: string, links: string[] = []): { target: string; links: string[] } {
  const { root } = parse(path);
  let target = isAbsolute(path) ? root : folder;
  for (const name of path.slice(root.length).split(sep === "/" ? sep : /[\\/]/)) {
    target = join(target, name);
    const next = links.length < MAX_LINKS ? linkAt(target) : undefined;
    if (next === undefined) continue;
    links.push(target);
    target = followLinks(dirname(target), next, links).target;
  }
  return { target, links };
}

function linkAt(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch {
    return undefined;
  }
}
