import { setTimeout as delay } from "node:timers/promises";
import type { Run, Runnable, Runtime, Store } from "../index.ts";
import { StepwellError } from "../journal/errors.ts";
import type { JsonObject } from "../journal/json.ts";
import type { Memory } from "../memory/index.ts";
import { onAbort } from "../runtime/signals.ts";
import { LAUNCH, STORED } from "../runtime/start.ts";
import { type Following, follow } from "./follow.ts";
import type { Hub } from "./hub.ts";
import type { Limits } from "./options.ts";
import { eventStream } from "./sse.ts";

/** What a service is made of. */
export interface Parts {
  runtime: Runtime;
  store: Store;
  hub: Hub;
  agents: readonly Runnable[];
  memory: Memory | undefined;
  limits: Limits;
  launch: JsonObject | undefined;
  onError(error: unknown): void;
}

/** How many threads are taken up at once, of those that were left or have woken. */
const RECOVERY = 100;

/** Drives runs apart from any connection, and holds the streams that watch them. It knows nothing of who may do what. */
export class Service {
  readonly parts: Parts;
  readonly #driving = new Set<Promise<unknown>>();
  readonly #working: Promise<void>;
  readonly #draining = new AbortController();
  readonly #closed = new AbortController();
  #streams = 0;

  constructor(parts: Parts) {
    this.parts = parts;
    this.#working = parts.runtime.work({ concurrency: RECOVERY, signal: this.#draining.signal }).catch(parts.onError);
  }

  get isDraining(): boolean {
    return this.#draining.signal.aborted;
  }

  /** Refuses new work while there is too much of it, or the server is about to stop. */
  admit(): void {
    const { runs } = this.parts.limits;
    if (this.isDraining) throw new StepwellError("closing", "The server is stopping. Try again in a moment.");
    if (this.#driving.size >= runs)
      throw new StepwellError("too_many_runs", `The server drives at most ${runs} runs at once.`);
  }

  /** Sets a run going, and resolves to its id as soon as it is stored. What is thrown before that is the caller's. */
  launch(drive: (options: object) => Promise<Run>): Promise<string> {
    this.admit();
    return new Promise((resolve, reject) => {
      let stored: string | undefined;
      const onStored = (runId: string) => {
        stored = runId;
        resolve(runId);
      };
      const driving = drive({ [STORED]: onStored, [LAUNCH]: this.parts.launch })
        .then(
          ({ id }) => resolve(id),
          (error) => (stored ? this.parts.onError(error) : reject(error)),
        )
        .finally(() => this.#driving.delete(driving));
      this.#driving.add(driving);
    });
  }

  /** A run's events, in batches. They end when the server does. */
  async *follow(runId: string, following: Following) {
    const either = new AbortController();
    const stops = [following.signal, this.#closed.signal].map((signal) => onAbort(signal, () => either.abort()));
    try {
      yield* follow(this.parts.store, this.parts.hub, runId, { ...following, signal: either.signal });
    } finally {
      for (const stop of stops) stop();
    }
  }

  /** A response of server-sent events. */
  stream(source: (signal: AbortSignal) => AsyncIterable<string>, headers?: Record<string, string>): Response {
    const { limits, onError } = this.parts;
    if (this.#streams >= limits.streams)
      throw new StepwellError("too_many_streams", `The server holds at most ${limits.streams} streams at once.`);
    this.#streams++;
    const quietly = (error: unknown) => this.#closed.signal.aborted || onError(error);
    return eventStream(source, { onEnd: () => this.#streams--, onError: quietly, headers });
  }

  /** Takes no more work, gives what is running some time to come to rest, and puts the remainder down. */
  async close(drain: number): Promise<void> {
    this.#draining.abort();
    const patience = new AbortController();
    const timeout = delay(drain, undefined, { signal: patience.signal }).catch(() => {});
    await Promise.race([Promise.all([this.#working, ...this.#driving]), timeout]);
    patience.abort();
    await this.parts.runtime.close();
    // Those who were watching get the last events first.
    for (let waited = 0; this.#streams > 0 && waited < 200; waited += 10) await delay(10);
    this.#closed.abort();
  }
}
