import { randomUUID } from "node:crypto";
import { readFileSync, readlinkSync } from "node:fs";
import { hostname } from "node:os";
import type { Worker } from "../journal/events.ts";
import { hash } from "../journal/text.ts";

/** All that the engine takes from the world, so that a test can supply its own. */
export interface Host {
  now(): number;
  id(): string;
  /** This process. */
  readonly worker: Worker;
  /** True only if the process is certainly gone. Of one on another machine nothing is known. */
  isDead(worker: Worker): boolean;
}

/** The real clock, random ids and this process. */
export function systemHost(): Host {
  // Containers can share a host name without sharing pids, so Linux is asked which pids we see.
  const boot = attempt(() => readFileSync("/proc/sys/kernel/random/boot_id", "utf8"));
  const pids = attempt(() => readlinkSync("/proc/self/ns/pid"));
  const machine = hash(`${hostname()} ${boot} ${pids}`, 16);
  return {
    now: () => Date.now(),
    id: () => {
      const uuid = randomUUID();
      return uuid.slice(0, 8) + uuid.slice(24);
    },
    worker: { machine, pid: process.pid, born: inspect(process.pid)?.born },
    isDead(worker) {
      if (worker.machine !== machine) return false;
      const seen = inspect(worker.pid);
      if (seen) return seen.zombie || (worker.born !== undefined && seen.born !== worker.born);
      try {
        return !process.kill(worker.pid, 0);
      } catch (error) {
        return (error as NodeJS.ErrnoException).code === "ESRCH";
      }
    },
  };
}

function inspect(pid: number): { zombie: boolean; born: string | undefined } | undefined {
  const stat = attempt(() => readFileSync(`/proc/${pid}/stat`, "utf8"));
  // The fields follow the command's name, which may itself hold spaces and brackets.
  const fields = stat?.slice(stat.lastIndexOf(")") + 2).split(" ");
  return fields && { zombie: fields[0] === "Z", born: fields[19] };
}

function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
