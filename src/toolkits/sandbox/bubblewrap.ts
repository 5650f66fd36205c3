import { lstatSync, readdirSync, readlinkSync } from "node:fs";
import { resolve } from "node:path";
import { checkOptions } from "../../agent/checks.ts";
import { invalidOption, messageOf } from "../../journal/errors.ts";
import { Folder, PRIVATE } from "../folder.ts";
import { checkJob, type Job, readLimits, type Sandbox, type SandboxLimits, unavailable } from "./sandbox.ts";
import { FIRST_INPUT, supervise } from "./supervise.ts";

/** What code in bubblewrap can see and use. */
export interface BubblewrapOptions {
  /** Shown at `/work`, where the code then starts. Without it the code starts in an empty `/scratch`. */
  folder?: string;
  /** Whether the code can change that folder. Default false. */
  writable?: boolean;
  /** More paths to show, read-only and where they are, such as a toolchain outside `/usr`. */
  mounts?: readonly string[];
  /** The whole environment, beside `PATH`, `HOME` and `LANG`. */
  env?: Record<string, string>;
  /** `processes` counts threads too. `disk` is the size of each scratch folder, and of any one file. */
  limits?: SandboxLimits & { processes?: number; disk?: number };
}

const LIMITS = { time: 30_000, memory: 512 * 2 ** 20, output: 2 ** 20, processes: 64, disk: 64 * 2 ** 20 };
const MOST_FILES = 100;
const PROGRAMS: Record<string, [program: string, file: string]> = {
  shell: ["sh", ".main.sh"],
  python: ["python3", ".main.py"],
  javascript: ["node", ".main.js"],
};
/** The limit on processes does not bind root. */
const AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
const ISOLATION =
  "--unshare-all --unshare-user --disable-userns --die-with-parent --new-session --cap-drop ALL --clearenv";

/** Shell, Python and Node in Linux namespaces, with no network. Rejects if this machine cannot isolate them. */
export async function bubblewrap(options: BubblewrapOptions = {}): Promise<Sandbox> {
  checkOptions(options, ["folder", "writable", "mounts", "env", "limits"], "bubblewrap()");
  const limits = readLimits(options.limits ?? {}, LIMITS, "bubblewrap()");
  const folder = options.folder === undefined ? undefined : new Folder(options.folder).root;
  const { writable = false, mounts = [] } = options;
  const isRoot = process.getuid?.() === 0;
  const env = { PATH: "/usr/local/bin:/usr/bin:/bin:/opt/bin", HOME: "/scratch", LANG: "C.UTF-8", ...options.env };

  function run({ language, code, files = {}, signal }: Job, time = limits.time) {
    const [program, main] = PROGRAMS[language] as [string, string];
    const all = Object.entries({ ...files, [main]: code });
    if (
      all.length > MOST_FILES ||
      all.some(([name]) => !/^[^/\0]+(\/[^/\0]+)*$/.test(name) || name.split("/").includes(".."))
    )
      throw invalidOption(`A job has up to ${MOST_FILES} files, each with a relative name such as "data/a.csv".`);
    const scratch = (path: string) => ["--size", String(limits.disk), "--tmpfs", path];
    const command = [
      ...(isRoot ? AS_NOBODY : []),
      ["bwrap", ...ISOLATION.split(" "), ...system(isRoot)],
      ["/tmp", "/scratch", "/dev/shm"].flatMap(scratch),
      mounts.flatMap((path) => ["--ro-bind", resolve(path), resolve(path)]),
      folder ? [writable ? "--bind" : "--ro-bind", folder, "/work", ...masks(folder)] : [],
      all.flatMap(([name], index) => ["--file", String(FIRST_INPUT + index), `/scratch/${name}`]),
      Object.entries(env).flatMap((pair) => ["--setenv", ...pair]),
      ["--chdir", folder ? "/work" : "/scratch", "--remount-ro", "/dev", "--remount-ro", "/"],
      // Node reserves far more addresses than it uses, so it is the data that is limited.
      ["prlimit", `--data=${limits.memory}`, `--nproc=${limits.processes}`, `--fsize=${limits.disk}`, "--core=0"],
      [program, `/scratch/${main}`],
    ].flat();
    return supervise(command, { limits: { ...limits, time }, inputs: all.map(([, text]) => String(text)), signal });
  }

  const found = await probe(
    (code) => run({ language: "shell", code }, LIMITS.time),
    writable && folder !== undefined,
    isRoot,
  );
  const languages = Object.keys(PROGRAMS).filter((language) => found.includes(PROGRAMS[language]?.[0] ?? ""));
  const place = folder
    ? `It starts in the project's folder${writable ? "" : ", which is read-only"}.`
    : "Nothing is kept between runs.";
  return {
    languages,
    reach: { network: false, files: writable && folder !== undefined },
    description: `It has no network. ${place}`,
    async run(job) {
      checkJob({ languages }, job);
      return run(job);
    },
  };
}

/** The programs that work inside. */
async function probe(
  shell: (code: string) => ReturnType<Sandbox["run"]>,
  mustWrite: boolean,
  isRoot: boolean,
): Promise<string[]> {
  const install = "Install bubblewrap 0.8 or later and util-linux, and allow user namespaces. Or use quickjs().";
  if (process.platform !== "linux")
    throw unavailable("bubblewrap needs Linux. Use quickjs(), or plug in a sandbox of your own.");
  const access = mustWrite ? '[ -w . ] || { echo "Permission denied: the folder" >&2; exit 1; }' : "";
  const code = `${access}\necho sh; for name in python3 node; do $name --version >/dev/null 2>&1 && echo $name; done; true`;
  const { stdout, stderr, exitCode } = await shell(code).catch((error) => ({
    stdout: "",
    stderr: messageOf(error),
    exitCode: 1,
  }));
  if (exitCode === 0) return stdout.split("\n");
  const advice =
    isRoot && /Permission denied/.test(stderr)
      ? 'Under root it runs as "nobody", who needs access to the folder and the mounts.'
      : install;
  throw unavailable(`bubblewrap cannot run here (${stderr.trim()}). ${advice}`);
}

/** The machine's programs and libraries, and none of its data. */
function system(isRoot: boolean): string[] {
  const roots = ["/bin", "/sbin", "/lib", "/lib64"].flatMap((path) => {
    const found = lstatSync(path, { throwIfNoEntry: false });
    return !found ? [] : found.isSymbolicLink() ? ["--symlink", readlinkSync(path), path] : ["--ro-bind", path, path];
  });
  const shared = ["/etc/alternatives", "/etc/ld.so.cache"].flatMap((path) => ["--ro-bind-try", path, path]);
  const node = isRoot ? [] : ["--ro-bind", process.execPath, "/opt/bin/node"];
  return ["--ro-bind", "/usr", "/usr", ...roots, ...shared, ...node, "--proc", "/proc", "--dev", "/dev"];
}

/** Covers what the file tools hide too, at the top of the folder. */
const masks = (folder: string): string[] =>
  readdirSync(folder, { withFileTypes: true })
    .filter((entry) => PRIVATE.test(entry.name) && !entry.isSymbolicLink())
    .flatMap((entry) => {
      const path = `/work/${entry.name}`;
      return entry.isDirectory() ? ["--tmpfs", path, "--remount-ro", path] : ["--ro-bind", "/dev/null", path];
    });
