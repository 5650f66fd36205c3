import type { Lock } from "../tool/tool.ts";

/** Lets each call wait for the earlier ones that it conflicts with. */
export class LockQueue {
  readonly #locks = new Map<string, { write?: Promise<void>; reads: Promise<void>[] }>();

  add(lock: Lock | undefined, run: (before: Promise<unknown>) => Promise<void>): Promise<void> {
    if (lock === undefined) return run(Promise.resolve());
    const { name, mode } = typeof lock === "string" ? { name: lock, mode: "write" } : lock;
    const { write, reads } = this.#locks.get(name) ?? { reads: [] };
    const done = run(Promise.all(mode === "read" ? [write] : [write, ...reads]));
    this.#locks.set(name, mode === "read" ? { write, reads: [...reads, done] } : { write: done, reads: [] });
    return done;
  }
}
