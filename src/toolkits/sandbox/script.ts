import type { Worker } from "node:worker_threads";
import { nextMessage, startWorker } from "../worker.ts";
import type { JobResult } from "./sandbox.ts";

/** The body of an async function, and all that its run depends on. */
export interface Script {
  code: string;
  seed: number;
  /** The time that it sees until the first delivery. */
  at: number;
  hasTools: boolean;
  limits: typeof SCRIPT_LIMITS;
}

/** The answer to one of a script's calls, and the time that the script sees from then on. */
export interface Delivery {
  id: number;
  value?: unknown;
  error?: string;
  at: number;
}

/** What a script has done since it was last given anything. */
export interface Progress extends Omit<JobResult, "exitCode"> {
  calls: { id: number; name: string; input: unknown }[];
  end?: { value?: unknown; error?: string };
}

/** Time counts only while the script computes. */
export const SCRIPT_LIMITS = { time: 10_000, memory: 128 * 2 ** 20, output: 2 ** 20 };

/** A worker takes far longer to start than a script, so a few are kept. They do not keep the process alive. */
const idle: Worker[] = [];
const MOST_IDLE = 2;
/** After its time and this many milliseconds, a script that QuickJS cannot interrupt loses its worker. */
const GRACE = 2000;

/** One script in QuickJS, in a worker thread. It moves only when it is started or given a result. */
export class ScriptRun {
  readonly #script: Script;
  readonly #closed = new AbortController();
  #worker: Worker | undefined;
  #isSound = false;

  constructor(script: Script) {
    this.#script = script;
  }

  start(): Promise<Progress> {
    this.#closed.signal.throwIfAborted();
    // An idle worker has nobody to hear of its errors.
    this.#worker = idle.pop() ?? startWorker("sandbox/quickjs-worker").on("error", () => {});
    this.#worker.ref();
    return this.#send(this.#script);
  }

  deliver(delivery: Delivery): Promise<Progress> {
    return this.#send(delivery);
  }

  close(reason?: unknown): void {
    const worker = this.#worker;
    this.#worker = undefined;
    this.#closed.abort(reason);
    if (!this.#isSound || idle.length >= MOST_IDLE) return void worker?.terminate();
    if (!worker) return;
    worker.postMessage(undefined);
    worker.unref();
    idle.push(worker);
  }

  async #send(message: Script | Delivery): Promise<Progress> {
    this.#closed.signal.throwIfAborted();
    const worker = this.#worker as Worker;
    const late = new Error("late");
    const timer = setTimeout(() => this.close(late), this.#script.limits.time + GRACE);
    this.#isSound = false;
    try {
      worker.postMessage(message);
      const progress = await nextMessage<Progress>(worker, this.#closed.signal);
      this.#isSound = !progress.stopped;
      return progress;
    } catch (error) {
      if (error !== late) throw error;
      return { calls: [], stdout: "", stderr: "", stopped: "time" };
    } finally {
      clearTimeout(timer);
    }
  }
}

/** How a script that has come to its end did so. What it returned is the last line of its output. */
export function resultOf({ stdout, stderr, stopped, end }: Progress): JobResult {
  const { value, error = end || stopped ? undefined : "It waits for a promise that will never settle." } = end ?? {};
  const returned = value === undefined ? "" : `${typeof value === "string" ? value : JSON.stringify(value)}\n`;
  const failure = error !== undefined && !stopped ? `${error}\n` : "";
  return { stdout: stdout + returned, stderr: stderr + failure, exitCode: stopped || failure ? 1 : 0, stopped };
}
