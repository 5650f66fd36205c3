import { randomUUID } from "node:crypto";
import { mkdir, readdir, rename, rm, stat, utimes } from "node:fs/promises";
import { join } from "node:path";
import type { LlamaContextSequence, Token } from "node-llama-cpp";
import { hash } from "../../../util/hash.ts";
import { cacheFolder } from "../host.ts";
import { sizeOf } from "../weights/disk.ts";

type Sequence = Pick<LlamaContextSequence, "clearHistory" | "loadStateFromFile" | "saveStateToFile">;

const MAX_BYTES = 500e6;

/**
 * KV caches on disk, so that a new process need not read an agent's instructions and tools again.
 * They only save time, so no failure here is an error.
 */
export class KvCacheStore {
  readonly #folder = join(cacheFolder(), "states");
  readonly #sequence: Sequence;
  readonly #owner: string;
  readonly #maxBytes: number;

  /** `owner` identifies the weights and the engine, because a saved cache is only valid for the pair that wrote it. */
  constructor(sequence: Sequence, owner: string, maxBytes = MAX_BYTES) {
    this.#sequence = sequence;
    this.#owner = owner;
    this.#maxBytes = maxBytes;
  }

  /** Replaces the KV cache with the one that was saved for `tokens`, if there is one. */
  async restore(tokens: Token[]): Promise<void> {
    const path = this.#path(tokens);
    if (!(await sizeOf(path))) return;
    // After a failed load the engine assumes that its cache is empty, whatever it contains.
    await this.#sequence.clearHistory();
    try {
      await this.#sequence.loadStateFromFile(path, { acceptRisk: true });
    } catch {
      return rm(path, { force: true }).catch(() => {});
    }
    await utimes(path, new Date(), new Date()).catch(() => {});
  }

  /** Saves the KV cache, which must hold just `tokens`, and drops the states that have gone unused for longest. */
  async save(tokens: Token[]): Promise<void> {
    const partial = join(this.#folder, `${randomUUID()}.partial`);
    try {
      // A saved cache reveals the instructions that it was made from.
      await mkdir(this.#folder, { recursive: true, mode: 0o700 });
      await this.#sequence.saveStateToFile(partial);
      await rename(partial, this.#path(tokens));
      await this.#prune();
    } catch {
      await rm(partial, { force: true }).catch(() => {});
    }
  }

  async #prune(): Promise<void> {
    const paths = (await readdir(this.#folder)).map((name) => join(this.#folder, name));
    const files = await Promise.all(paths.map(async (path) => ({ path, stats: await stat(path) })));
    let bytes = 0;
    for (const { path, stats } of files.sort((a, b) => b.stats.mtimeMs - a.stats.mtimeMs)) {
      bytes += stats.size;
      if (bytes > this.#maxBytes) await rm(path, { force: true });
    }
  }

  #path(tokens: Token[]): string {
    return join(this.#folder, hash(`${this.#owner} ${tokens}`, 32));
  }
}
