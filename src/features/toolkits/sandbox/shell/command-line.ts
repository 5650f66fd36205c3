// The arguments with which bubblewrap runs one command of the shell.

import { lstatSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isInside, lineage } from "../../paths.ts";
import { ISOLATION, systemMounts } from "../bubblewrap.ts";
import { FIRST_INPUT } from "../supervise.ts";
import type { Mount } from "./project-mounts.ts";
import { INSIDE, SCRIPT } from "./script.ts";
import type { Toolchain } from "./toolchain.ts";

/** What one command gets. */
export interface Setup {
  command: string;
  folder: string;
  /** The thread's own folder on the host. */
  state: string;
  mounts: Mount[];
  toolchain: Toolchain;
  network: boolean;
  env: Record<string, string>;
  limits: Record<"processes" | "disk", number>;
}

/** The parts of `/etc` that programs need, and that hold no secret. */
const ETC = /^(localtime|os-release|services|protocols|mime\.types|fonts|python3.*|java-.*)$/;
const FOR_NETWORK = [
  "resolv.conf",
  "hosts",
  "nsswitch.conf",
  "ssl/certs",
  "ssl/cert.pem",
  "pki/tls/certs",
  "pki/ca-trust",
  "ca-certificates",
];
const SHARED_MEMORY = 256 * 2 ** 20;
const ENV = {
  HOME: INSIDE.home,
  USER: "sandbox",
  LANG: "C.UTF-8",
  TERM: "dumb",
  PAGER: "cat",
  GIT_OPTIONAL_LOCKS: "0",
};

/** Creates the thread's folders, and returns the command line with the texts that it reads from its descriptors. */
export function commandLine(setup: Setup): { args: string[]; inputs: string[] } {
  const { command, folder, state, toolchain, network, limits } = setup;
  const own = { tmp: "/tmp", home: INSIDE.home, session: INSIDE.session };
  for (const name of Object.keys(own)) mkdirSync(join(state, name), { recursive: true, mode: 0o700 });
  const empty = join(state, "empty");
  writeFileSync(empty, "");

  const inputs: string[] = [];
  const file = (path: string, text: string) => ["--ro-bind-data", String(FIRST_INPUT + inputs.push(text) - 1), path];
  const covers: string[] = [];
  function argsFor(mount: Mount): string[] {
    const { path } = mount;
    if (mount.access === "text") return file(path, mount.text);
    if (mount.access !== "none") return [mount.access === "write" ? "--bind" : "--ro-bind", path, path];
    if (!statSync(path).isDirectory()) return ["--ro-bind", empty, path];
    covers.push(path);
    return ["--tmpfs", path];
  }
  // A mount hides the earlier ones below it.
  const mounts = [...toolchain.mounts.map((path): Mount => ({ path, access: "read" })), ...setup.mounts].sort(
    (a, b) => lineage(a.path).length - lineage(b.path).length,
  );
  for (const { path } of mounts) if (isInside(path, "/tmp")) removeLinks(state, path);

  const [uid, gid] = [process.getuid?.(), process.getgid?.()];
  const etc = [...readdirSync("/etc").filter((name) => ETC.test(name)), ...(network ? FOR_NETWORK : [])];
  const args = [
    ["bwrap", ...ISOLATION, ...(network ? ["--share-net"] : []), ...systemMounts()],
    // Root could otherwise change the kernel's settings there, even without capabilities.
    uid === 0 ? ["--remount-ro", "/proc"] : [],
    ["--size", String(SHARED_MEMORY), "--tmpfs", "/dev/shm"],
    etc.flatMap((name) => ["--ro-bind-try", `/etc/${name}`, `/etc/${name}`]),
    file("/etc/passwd", `sandbox:x:${uid}:${gid}::${INSIDE.home}:/bin/bash\n`),
    file("/etc/group", `sandbox:x:${gid}:\n`),
    file("/etc/gitconfig", "[safe]\n\tdirectory = *\n"),
    network ? [] : file("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"),
    Object.entries(own).flatMap(([name, path]) => ["--bind", join(state, name), path]),
    Object.entries(toolchain.links).flatMap(([name, target]) => ["--symlink", target, `${INSIDE.bin}/${name}`]),
    [...file(INSIDE.script, SCRIPT), ...file(INSIDE.command, command)],
    mounts.flatMap(argsFor),
    [...covers, "/dev", "/"].flatMap((path) => ["--remount-ro", path]),
    Object.entries({ ...ENV, PATH: toolchain.path, ...setup.env }).flatMap((pair) => ["--setenv", ...pair]),
    ["--chdir", folder, "/usr/bin/prlimit", `--nproc=${limits.processes}`, `--fsize=${limits.disk}`, "--core=0"],
    ["/bin/bash", "--norc", INSIDE.script],
  ].flat();
  return { args, inputs };
}

/** The mount points of a project under `/tmp` are in the thread's own `/tmp`, where a command could have left a link to elsewhere. */
function removeLinks(state: string, mountPoint: string): void {
  for (const path of lineage(mountPoint).reverse().slice(2)) {
    const stats = lstatSync(join(state, path), { throwIfNoEntry: false });
    if (stats?.isDirectory()) continue;
    if (stats) rmSync(join(state, path));
    return;
  }
}
