import { relative } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { messageOf } from "../../util/errors.ts";
import { DevProcess } from "./dev-process.ts";
import { watchProject } from "./dev-watch.ts";
import { loadEnvFile, SHELL } from "./env-file.ts";
import { DEFAULT_STORE, type Flags } from "./flags.ts";
import { oneLine, paint, say } from "./terminal.ts";

/** An editor may write a file in several steps, or several files at once. */
const SETTLE_MS = 40;

/** Keeps one child process serving the latest version of the project that loads. */
export class Reloader {
  readonly #file: string;
  readonly #flags: Flags;
  readonly #children = new Set<DevProcess>();
  #watcher: ReturnType<typeof watchProject> | undefined;
  #env = process.env;
  /** Started ahead of time, so that a reload only has the user's code to load. */
  #spare: DevProcess | undefined;
  #loading: DevProcess | undefined;
  #serving: { child: DevProcess; url: string } | undefined;
  /** The requests that wait for the latest save to be loaded. Unset if no reload is under way. */
  #waiting: (() => void)[] | undefined;
  #saves = 0;
  /** Whether the latest save has failed to load, so that the serving child has older code. */
  isStale = false;

  constructor(file: string, flags: Flags) {
    this.#file = file;
    this.#flags = flags;
  }

  start(): void {
    this.#watcher = watchProject(this.#file, (path) => {
      if (relative(".", path) === ".env") this.#readEnv();
      this.#reload(`Reloaded after a change to ${oneLine(relative(".", path), 200)}.`);
    });
    this.#reload("Ready.");
  }

  /** The address of the serving child. It waits for a reload, so that a request after a save never gets older code. */
  async url(): Promise<string | undefined> {
    if (this.#waiting) await new Promise<void>((resolve) => this.#waiting?.push(resolve));
    return this.#serving?.url;
  }

  async close(): Promise<void> {
    this.#saves++;
    this.#serving = undefined;
    await this.#watcher?.close();
    await Promise.all([...this.#children].map((child) => child.stop()));
  }

  kill(): void {
    for (const child of this.#children) child.kill();
  }

  #reload(success: string): void {
    const save = ++this.#saves;
    this.#waiting ??= [];
    void this.#loading?.stop();
    void this.#load(() => save === this.#saves, success);
  }

  async #load(isLatest: () => boolean, success: string): Promise<void> {
    await delay(SETTLE_MS);
    if (!isLatest()) return;
    const child = this.#spare ?? this.#fork();
    [this.#spare, this.#loading] = [undefined, child];
    const { url, error, files } = await child.load({ file: this.#file, flags: this.#flags });
    if (!isLatest()) return void child.stop();
    this.#loading = undefined;
    this.#watcher?.add(files);
    this.isStale = !url;
    if (url) {
      void this.#serving?.child.stop();
      this.#serving = { child, url };
      say(paint("green", success));
    } else {
      void child.stop();
      say(`${paint("red", "error:")} ${oneLine(String(error), 2000)}`);
      say("No new run can start until a save fixes the error.");
    }
    for (const resolve of this.#waiting ?? []) resolve();
    this.#waiting = undefined;
    this.#spare = this.#fork();
  }

  #fork(): DevProcess {
    const child = new DevProcess(this.#env);
    this.#children.add(child);
    void child.ended.then(() => {
      this.#children.delete(child);
      if (this.#spare === child) this.#spare = undefined;
      if (this.#serving?.child !== child) return;
      this.#serving = undefined;
      say(`${paint("red", "error:")} The process that served the agents has ended. Save a file to start it again.`);
    });
    return child;
  }

  #readEnv(): void {
    try {
      const env = { ...SHELL, ...loadEnvFile() };
      if (env.STEPWELL_STORE && env.STEPWELL_STORE !== DEFAULT_STORE)
        say("STEPWELL_STORE has changed. Restart to use the new store.");
      this.#env = { ...env, STEPWELL_STORE: process.env.STEPWELL_STORE };
      // It has the old variables.
      void this.#spare?.stop();
      this.#spare = undefined;
    } catch (error) {
      say(`${paint("red", "error:")} ${messageOf(error)}`);
    }
  }
}
