import { existsSync, mkdirSync, mkdtempSync, realpathSync, rmdirSync, rmSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { defaultStore, eraseThreadFolders, type Location, threadFolder, threadFoldersOf } from "../../../../extend.ts";
import { type Middleware, type Tool, ToolError, tool } from "../../../../index.ts";
import { invalidOption, messageOf, warn } from "../../../../util/errors.ts";
import { describeTime } from "../../../../util/format.ts";
import { checkOptions } from "../../../../util/options.ts";
import { Folder } from "../../folder.ts";
import { trustedPath } from "../../git-paths.ts";
import { isInside, realPathOf } from "../../paths.ts";
import { shellPrompts as prompts } from "../prompts.ts";
import { type JobResult, readLimits, type SandboxLimits, unavailable } from "../sandbox.ts";
import { supervise } from "../supervise.ts";
import { commandLine, type Setup } from "./command-line.ts";
import { type Mount, projectMounts, shownRootOf } from "./project-mounts.ts";
import { quarantineOrphans, watchProject } from "./quarantine.ts";
import { findToolchain } from "./toolchain.ts";

/** Where a shell works, and what its commands can reach. */
export interface ShellOptions {
  /** The project, which commands can change. Default: the current folder. */
  folder?: string;
  /** Whether commands can use this machine's network, loopback included. Default false. */
  network?: boolean;
  /** As for any tool. Default true. */
  needsApproval?: Tool<{ command: string }>["needsApproval"];
  /** More variables. Commands get none of this process's. */
  env?: Record<string, string>;
  /** More paths to show, read-only and where they are. */
  mounts?: readonly string[];
  /** For each command. `processes` counts threads too, and `disk` is the size of any one file. */
  limits?: SandboxLimits & { processes?: number; disk?: number };
  /** The runtime's store, beside which the threads' files are kept. Default `STEPWELL_STORE`, or `.stepwell/runs.db`. */
  store?: Location;
}

const LIMITS = { time: 300_000, memory: 4 * 2 ** 30, output: 2 ** 20, processes: 1024, disk: 2 * 2 ** 30 };
const OPTIONS = ["folder", "network", "needsApproval", "env", "mounts", "limits", "store"];

/**
 * Middleware with the tool `shell`, which runs Bash commands in bubblewrap. Each thread keeps its working directory,
 * its exported variables, `/tmp` and a home folder. Rejects if this machine cannot isolate the commands.
 */
export async function shell(options: ShellOptions = {}): Promise<Middleware> {
  checkOptions(options, OPTIONS, "shell()");
  const { network = false, needsApproval = true, env = {} } = options;
  if (typeof network !== "boolean") throw invalidOption('The option "network" of shell() is true or false.', network);
  const limits = readLimits(options.limits ?? {}, LIMITS, "shell()");
  const folder = new Folder(options.folder ?? ".").root;
  const own = realPathOf(threadFoldersOf(options.store ?? defaultStore()));
  const extra = (options.mounts ?? []).map((path): Mount => {
    if (existsSync(path)) return { path: realpathSync(path), access: "read" };
    throw invalidOption(`shell() cannot mount ${path}, because it does not exist.`, path);
  });
  if (process.platform !== "linux")
    throw unavailable("The shell's sandbox, bubblewrap, needs Linux. Use a Linux container, a VM or WSL 2.");
  if (isInside(realPathOf(homedir()), folder))
    throw unavailable("A shell in this folder would expose your home folder. Start in a project's folder.");

  const fixed = { folder, network, env, limits, toolchain: findToolchain(shownRootOf(folder)) };
  function start(setup: Pick<Setup, "command" | "state" | "mounts">): (signal?: AbortSignal) => Promise<JobResult> {
    const { args, inputs } = commandLine({ ...fixed, ...setup, mounts: [...extra, ...setup.mounts] });
    return async (signal) => supervise(args, { limits, inputs, signal, path: trustedPath(folder) });
  }
  await probe((command, state) => start({ command, state, mounts: [{ path: folder, access: "write" }] })());
  const left = await quarantineOrphans(own, folder);
  if (left.length > 0) warn(prompts.renamed(left));

  /** Everything up to the start of the command. If this fails, the command has not run. */
  async function prepare(command: string, state: string) {
    mkdirSync(state, { recursive: true, mode: 0o700 });
    writeFileSync(join(own, ".gitignore"), "*\n");
    const earlier = await quarantineOrphans(own, folder);
    const { mounts, placeholders, ...project } = await projectMounts(folder, own);
    for (const path of placeholders) mkdirSync(path, { recursive: true });
    const run = start({ command, state, mounts });
    const quarantine = watchProject(own, { folder, deadline: Date.now() + limits.time, ...project });
    async function finish(): Promise<string[]> {
      for (const path of placeholders) removeIfEmpty(path);
      return [...earlier, ...(await quarantine())];
    }
    return { run, finish };
  }

  return {
    name: "shell",
    tools: {
      shell: tool({
        description: prompts.tool({ network, time: describeTime(limits.time), output: limits.output }),
        inputSchema: {
          type: "object",
          properties: { command: { type: "string", pattern: "\\S" } },
          required: ["command"],
          additionalProperties: false,
        },
        effect: "write",
        incremental: true,
        computed: true,
        egress: network,
        untrusted: network,
        lock: folder,
        resultTokens: 4000,
        needsApproval,
        preview: ({ command }) => ({ type: "command", text: command }),
        grant: { scope: JSON.stringify([folder, network, extra]) },
        async execute({ command }, ctx) {
          if (command.includes("\0")) throw new ToolError("A command cannot contain a NUL character.");
          const { run, finish } = await prepare(command, threadFolder(own, ctx)).catch((cause) => {
            throw new ToolError(prompts.notRun(messageOf(cause)), { cause });
          });
          const result = await run(ctx.signal).catch(async (cause) => {
            await finish();
            throw new ToolError(prompts.notRun(messageOf(cause)), { cause });
          });
          // A cancelled command has a result too, since it is known to be over.
          return describe(result, ctx.signal.aborted, await finish());
        },
      }),
    },
    onDelete: (subject) => eraseThreadFolders(own, subject),
  };
}

/** Tries the sandbox in a temporary folder, so that a shell which is never used leaves nothing in the project. */
async function probe(run: (command: string, state: string) => Promise<JobResult>): Promise<void> {
  const state = mkdtempSync(join(tmpdir(), "stepwell-shell-"));
  const READ_ONLY = 3;
  try {
    const { exitCode, stdout, stderr } = await run(`[ -w . ] || exit ${READ_ONLY}`, state).catch((error) => {
      throw error.code === "ENOENT"
        ? unavailable('bubblewrap is not installed. Install it, for example with "sudo apt install bubblewrap".')
        : error;
    });
    if (exitCode === READ_ONLY)
      throw unavailable("The sandbox cannot write this folder. Run as the user who owns the folder.");
    if (exitCode !== 0)
      throw unavailable(
        `bubblewrap cannot run here (${(stderr + stdout).trim()}). It needs version 0.8 or later, user namespaces, Bash and util-linux.`,
      );
  } finally {
    rmSync(state, { recursive: true, force: true });
  }
}

function removeIfEmpty(folder: string): void {
  try {
    rmdirSync(folder);
  } catch {
    // Another process has begun to use it, or has removed it.
  }
}

function describe({ stdout, stderr, exitCode, stopped }: JobResult, isCancelled: boolean, renamed: string[]): string {
  const end = isCancelled || stopped ? prompts.stopped(stopped) : exitCode !== 0 && `(Exit code ${exitCode}.)`;
  const parts = [stdout.trimEnd(), stderr.trimEnd(), end, renamed.length > 0 && `(${prompts.renamed(renamed)})`];
  return parts.filter(Boolean).join("\n") || prompts.silent();
}
