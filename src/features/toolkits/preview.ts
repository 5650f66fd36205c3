import type { Request } from "../../index.ts";

/** How long the search for the smallest diff may take, in milliseconds. */
const MAX_TIME = 1000;

/** A change to a file, as approvers see it. `before` is undefined for a new file. */
export async function diffOf(path: string, before: string | undefined, after: string): Promise<Request["preview"]> {
  const { structuredPatch } = await import("diff");
  const patch = structuredPatch(path, path, before ?? "", after, "", "", { context: 3, timeout: MAX_TIME });
  if (!patch) return undefined;
  // A line break in a name must not pass for a line of the diff.
  const name = /[\r\n]/.test(path) ? JSON.stringify(path) : path;
  const hunks = patch.hunks.flatMap(({ oldStart, oldLines, newStart, newLines, lines }) => [
    `@@ -${oldLines === 0 ? oldStart - 1 : oldStart},${oldLines} +${newLines === 0 ? newStart - 1 : newStart},${newLines} @@`,
    ...lines,
  ]);
  return {
    type: "diff",
    text: [`--- ${before === undefined ? "/dev/null" : name}`, `+++ ${name}`, ...hunks].join("\n"),
  };
}
