import { spawn } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { constants } from "node:os";
import type { Writable } from "node:stream";
import type { JobResult } from "./sandbox.ts";

/** The descriptor on which a process finds the first of its `inputs`. */
export const FIRST_INPUT = 3;
/** How long output is still read after the exit, and how often memory is measured, in milliseconds. */
const [DRAIN, POLL] = [200, 100];

interface Supervision {
  limits: Record<"time" | "memory" | "output", number>;
  inputs: string[];
  signal: AbortSignal | undefined;
  /** Where the command is looked for. */
  path: string | undefined;
}

/** Runs a command in a process group of its own and with its input closed, and kills the group at any limit or on an abort. */
export function supervise(
  [command = "", ...args]: string[],
  { limits, inputs, signal, path }: Supervision,
): Promise<JobResult> {
  signal?.throwIfAborted();
  const stdio = ["ignore" as const, ...["stdout", "stderr", ...inputs].map(() => "pipe" as const)];
  const child = spawn(command, args, { detached: true, cwd: "/", env: { PATH: path }, stdio });
  const chunks: Record<"stdout" | "stderr", Buffer[]> = { stdout: [], stderr: [] };
  let [room, hasExited] = [limits.output, false];
  let stopped: JobResult["stopped"];
  function kill(limit?: JobResult["stopped"]): void {
    stopped ??= limit;
    try {
      if (child.pid && !hasExited) process.kill(-child.pid, "SIGKILL");
    } catch {
      // It has ended by itself.
    }
  }

  for (const [index, text] of inputs.entries())
    (child.stdio[FIRST_INPUT + index] as Writable).on("error", () => {}).end(text);
  for (const name of ["stdout", "stderr"] as const) {
    child[name]?.on("data", (chunk: Buffer) => {
      if (room > 0) chunks[name].push(chunk.subarray(0, room));
      room -= chunk.length;
      if (room < 0) kill("output");
    });
  }
  const abort = () => kill();
  signal?.addEventListener("abort", abort);
  const timers = [
    setTimeout(kill, limits.time, "time"),
    setInterval(() => residentBytes(child.pid) > limits.memory && kill("memory"), POLL),
  ];

  return new Promise<JobResult>((resolve, reject) => {
    function finish(): void {
      const [stdout = "", stderr = ""] = Object.values(chunks).map((parts) => Buffer.concat(parts).toString());
      const exitCode = child.exitCode ?? 128 + constants.signals[child.signalCode ?? "SIGKILL"];
      resolve({ stdout, stderr, exitCode, stopped });
    }
    child.on("error", reject).on("close", finish);
    child.on("exit", () => {
      hasExited = true;
      for (const timer of timers) clearTimeout(timer);
      timers.push(setTimeout(finish, DRAIN));
    });
  }).finally(() => {
    for (const timer of timers) clearTimeout(timer);
    for (const stream of child.stdio) stream?.destroy();
    signal?.removeEventListener("abort", abort);
  });
}

/** The memory of a process and all below it, without what is only a copy of a file. A limit of the kernel's is for one process. */
function residentBytes(pid: number | string | undefined): number {
  try {
    const own = [...readFileSync(`/proc/${pid}/status`, "utf8").matchAll(/^Rss(?:Anon|Shmem):\s*(\d+)/gm)];
    const children = readdirSync(`/proc/${pid}/task`).flatMap(
      (task) => readFileSync(`/proc/${pid}/task/${task}/children`, "utf8").match(/\d+/g) ?? [],
    );
    return [...own.map(([, size]) => 1024 * Number(size)), ...children.map(residentBytes)].reduce(
      (sum, size) => sum + size,
      0,
    );
  } catch {
    return 0;
  }
}
