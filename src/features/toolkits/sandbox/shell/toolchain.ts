// The user's programs, without the user's data.

import { existsSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, delimiter, dirname, isAbsolute, join, resolve } from "node:path";
import { isInside, lineage, realPathOf } from "../../paths.ts";
import { INSIDE } from "./script.ts";

/** What the sandbox needs to run the programs on this process's `PATH`. */
export interface Toolchain {
  /** To be shown read-only, where they are. */
  mounts: string[];
  /** The targets of the links in the sandbox's own `bin`, by name. */
  links: Record<string, string>;
  path: string;
}

const SYSTEM = ["/usr", "/bin", "/sbin"];
const PACKAGE_MANAGERS = ["npm", "npx", "corepack", "pnpm", "yarn"];
/** What an installation keeps beside its `bin`. The rest is left out: `~/.cargo` has credentials too. */
const BESIDE_BIN = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];
/** What the shims of pyenv, rbenv and their like need. */
const BESIDE_SHIMS = ["bin", "libexec", "plugins", "versions", "version"];

const isShims = (entry: string) => basename(entry) === "shims";

/** Finds the toolchain for a sandbox that shows `project`. */
export function findToolchain(project: string): Toolchain {
  const home = realPathOf(homedir());
  const entries = (process.env.PATH ?? "")
    .split(delimiter)
    .flatMap((entry) => (isAbsolute(entry) && existsSync(entry) ? resolve(entry) : []))
    // The shims of other version managers would fail, and hide the system's programs.
    .filter((entry) => !isShims(entry) || existsSync(join(dirname(entry), "versions")));
  const isShown = (path: string) => [project, ...SYSTEM].some((folder) => isInside(path, folder));
  // Personal scripts may hold tokens, and ~/.local/share holds other programs' data.
  const isPersonal = (path: string) => isInside(home, path) || [home, join(home, ".local")].includes(dirname(path));
  const usable = [...new Set(entries.map((entry) => (isShown(entry) ? entry : realpathSync(entry))))].filter(
    (entry) => isShown(entry) || (!isPersonal(entry) && !isInside(project, entry)),
  );
  const mounts = usable.flatMap((entry) => {
    if (isShown(entry)) return [];
    if (isShims(entry)) return [entry, ...BESIDE_SHIMS.map((name) => join(dirname(entry), name))];
    if (basename(entry) === ".bin") return basename(dirname(entry)) === "node_modules" ? dirname(entry) : entry;
    return basename(entry) === "bin" ? [entry, ...BESIDE_BIN.map((name) => join(dirname(entry), name))] : entry;
  });

  // A version manager's shims need its settings, so Node is the one that runs this process.
  const links: Toolchain["links"] = { node: realpathSync(process.execPath) };
  // A command can put a link into the project's node_modules/.bin, and the link's target would be mounted.
  const installed = [dirname(process.execPath), ...entries].filter(
    (entry) => !lineage(entry).some((each) => isInside(realPathOf(each), project)),
  );
  for (const name of PACKAGE_MANAGERS) {
    const found = installed.map((entry) => join(entry, name)).find(existsSync);
    if (found) links[name] = realpathSync(found);
  }
  const packageOf = (file: string) => lineage(file).find((each) => basename(dirname(each)) === "node_modules") ?? file;
  mounts.push(...Object.values(links).map(packageOf));

  const wanted = [...new Set(mounts)].filter((path) => existsSync(path) && !isShown(path) && !isInside(project, path));
  return {
    mounts: wanted.filter((path) => !wanted.some((other) => other !== path && isInside(path, other))),
    links,
    path: [...new Set([INSIDE.bin, ...usable, "/usr/local/bin", "/usr/bin", "/bin"])].join(":"),
  };
}
