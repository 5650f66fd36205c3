import { basename, dirname, resolve } from "node:path";
import { watch } from "chokidar";
import { messageOf } from "../../util/errors.ts";
import { say } from "./terminal.ts";

/** Code and prompts. Other files, such as JSON, are as likely to be written by a tool, so they count only if they were loaded. */
const SOURCE = /\.([cm]?[jt]sx?|md)$|^\.env$/i;
const GENERATED_FOLDER = /^(\.|(node_modules|dist|build|coverage)$)/;

/** Calls back when a source file changes in the current folder or the agent file's, or one of the files that are added. */
export function watchProject(file: string, onChange: (path: string) => void) {
  const roots = [resolve(), dirname(resolve(file))];
  const loaded = new Set([resolve(file)]);
  const watcher = watch(roots, {
    ignoreInitial: true,
    ignored(path, stats) {
      if (!stats || loaded.has(resolve(path)) || roots.includes(resolve(path))) return false;
      return stats.isDirectory() ? GENERATED_FOLDER.test(basename(path)) : !SOURCE.test(basename(path));
    },
  });
  watcher.on("all", (event, path) => event.endsWith("Dir") || onChange(path));
  watcher.on("error", (error) => say(`Some files cannot be watched: ${messageOf(error)}`));
  return {
    add(files: string[]): void {
      for (const added of files.filter((path) => !loaded.has(path))) {
        loaded.add(added);
        watcher.add(added);
      }
    },
    close: () => watcher.close(),
  };
}
