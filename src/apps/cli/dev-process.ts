import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { ownFile } from "../../util/files/package.ts";
import type { Flags } from "./flags.ts";

/** Longer than a server's drain. Only a child that is stuck, as in an endless loop, takes so long to stop. */
const KILL_AFTER_MS = 30_000;

/** What `stepwell dev` asks a child process to serve. */
export interface LoadRequest {
  file: string;
  flags: Flags;
}

/** The child's address, or why it has none. `files` are the modules and instructions that it has read. */
export interface LoadResult {
  url?: string;
  error?: string;
  files: string[];
}

/** A child process of `stepwell dev`, which runs `dev-server.ts`. */
export class DevProcess {
  readonly ended: Promise<unknown>;
  readonly #child: ChildProcess;
  readonly #isReady: Promise<unknown>;

  constructor(env: NodeJS.ProcessEnv) {
    this.#child = fork(ownFile("dist/cli/dev-server.js"), { env });
    this.ended = once(this.#child, "exit").catch(() => {});
    this.#isReady = once(this.#child, "message").catch(() => {});
  }

  load(request: LoadRequest): Promise<LoadResult> {
    const answered = this.#isReady.then(async () => {
      this.#child.send(request);
      return (await once(this.#child, "message"))[0] as LoadResult;
    });
    const crash = { error: `The process ended while it loaded ${request.file}.`, files: [] };
    return Promise.race([answered.catch(() => crash), this.ended.then(() => crash)]);
  }

  /** The child waits for its running runs, and then exits. It does the same if this process dies. */
  stop(): Promise<unknown> {
    if (this.#child.connected) this.#child.disconnect();
    const timer = setTimeout(() => this.kill(), KILL_AFTER_MS);
    return this.ended.then(() => clearTimeout(timer));
  }

  kill(): void {
    this.#child.kill("SIGKILL");
  }
}
