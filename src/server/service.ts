import { setTimeout as delay } from "node:timers/promises";
import type { Run, Runnable, Runtime, Store } from "../index.ts";
import { StepwellError } from "../journal/errors.ts";
import type { RunStatus } from "../journal/events.ts";
import type { JsonObject } from "../journal/json.ts";
import { findRun } from "../journal/look-up.ts";
import type { Memory } from "../memory/index.ts";
import { Bell, onAbort } from "../runtime/signals.ts";
import { LAUNCH, STORED } from "../runtime/start.ts";
import { type Following, follow } from "../runtime/watch/follow.ts";
import type { Hub } from "../runtime/watch/hub.ts";
import { statusOf } from "./errors.ts";
import { eventsOf } from "./events.ts";
import type { Capacity } from "./options.ts";
import { eventStream } from "./sse.ts";

const UNDER_WAY: readonly (RunStatus | undefined)[] = ["queued", "running"];
/** How often to look whether another process has started a run, in milliseconds. */
const POLL = 1000;

const closing = () => new StepwellError("closing", "The server is stopping. Try again in a moment.");

/** What a service is made of. */
export interface Parts {
  runtime: Runtime;
  store: Store;
  hub: Hub;
  agents: readonly Runnable[];
  memory: Memory | undefined;
  capacity: Capacity;
  concurrency: number;
  /** Whether a scheduler has decided runs continued. */
  isScheduled: boolean;
  launch: JsonObject | undefined;
  onError(error: unknown): void;
}

/** Drives runs apart from any connection, and holds the streams that watch them. It knows nothing of who may do what. */
export class Service {
  readonly parts: Parts;
  /** Settles when it takes up no more runs. */
  readonly working: Promise<void>;
  /** By the id of the run, once that is known. */
  readonly #driving = new Map<unknown, Promise<unknown>>();
  readonly #draining = new AbortController();
  readonly #closed = new AbortController();
  #readers = 0;
  #resumers = 0;
  #isPutDown = false;

  constructor(parts: Parts) {
    this.parts = parts;
    const { runtime, concurrency } = parts;
    this.working = concurrency > 0 ? runtime.work({ concurrency, signal: this.#draining.signal }) : Promise.resolve();
  }

  get isDraining(): boolean {
    return this.#draining.signal.aborted;
  }

  /** Whether streams have been ended, though their runs may go on. */
  get isClosed(): boolean {
    return this.#closed.signal.aborted;
  }

  /** Refuses one more reader, if there are too many. It comes before the work that they would read of. */
  admitReader(): void {
    const { streams } = this.parts.capacity;
    if (this.#readers >= streams)
      throw new StepwellError("too_many_streams", `The server holds at most ${streams} streams at once.`);
  }

  /**
   * Sets a run going, and resolves to its id as soon as it is stored. What is thrown before that is the caller's. A run
   * whose id is `known` is counted once, however many drive it.
   */
  async launch(drive: (options: object) => Promise<Run>, known?: string): Promise<string> {
    const { capacity, launch, hub, onError } = this.parts;
    const key = known ?? Symbol();
    if (this.isDraining) throw closing();
    if (this.#driving.size >= capacity.runs && !this.#driving.has(key))
      throw new StepwellError("too_many_runs", `The server drives at most ${capacity.runs} runs at once.`);
    return new Promise((resolve, reject) => {
      let stored: string | undefined;
      const onStored = (runId: string) => {
        if (runId !== key && this.#driving.delete(key)) this.#count(runId, driving);
        stored = runId;
        resolve(runId);
      };
      const onFailure = (error: unknown) => {
        if (!stored) return reject(error);
        hub.rest(stored);
        if ((statusOf(error) ?? 500) >= 500) onError(error);
      };
      const driving: Promise<unknown> = Promise.resolve()
        .then(() => drive({ [STORED]: onStored, [LAUNCH]: launch }))
        .then(({ id }) => resolve(id), onFailure);
      this.#count(key, driving);
    });
  }

  #count(key: unknown, driving: Promise<unknown>): void {
    const all: Promise<unknown> = Promise.all([this.#driving.get(key), driving]).finally(
      () => this.#driving.get(key) === all && this.#driving.delete(key),
    );
    this.#driving.set(key, all);
  }

  /** Continues a run, and resolves once it is under way or has turned out not to be. */
  async resume(runId: string, options: object = {}): Promise<void> {
    const { runtime, store, hub } = this.parts;
    // Only the store can say. A run is still in hand for a moment after it has come to rest, and a wake may be old news.
    const isUnderWay = async () => UNDER_WAY.includes((await findRun(store, runId))?.status);
    if (this.#driving.has(runId) && (await isUnderWay())) return;
    const bell = new Bell();
    let settled: Promise<Run> | undefined;
    await this.launch((own) => {
      const resumed = runtime.resume(runId, { ...options, ...own });
      return resumed.finally(() => {
        settled = resumed;
        bell.ring();
      });
    }, runId);
    const forget = hub.watch(runId, bell.ring);
    this.#resumers++;
    try {
      while (!settled && !(await isUnderWay())) await bell.wait(POLL);
      await settled;
      if (settled && this.#isPutDown) throw closing();
    } finally {
      this.#resumers--;
      forget();
    }
  }

  /** A run's events, in batches. They end when the server does. */
  async *follow(runId: string, following: Following) {
    const either = new AbortController();
    const stops = [following.signal, this.#closed.signal].map((signal) => onAbort(signal, () => either.abort()));
    this.#readers++;
    try {
      yield* follow(this.parts.store, this.parts.hub, runId, (stored) => eventsOf(stored, runId), {
        ...following,
        signal: either.signal,
      });
    } finally {
      this.#readers--;
      for (const stop of stops) stop();
    }
  }

  /** A response of server-sent events. */
  stream(source: (signal: AbortSignal) => AsyncIterable<string>, headers?: Record<string, string>): Response {
    return eventStream(source, (error) => this.isClosed || this.parts.onError(error), headers);
  }

  /** Takes no more work, gives what is running some time to come to rest, and puts the remainder down. */
  async close(drain: number): Promise<void> {
    this.#draining.abort();
    const patience = new AbortController();
    const timeout = delay(drain, undefined, { signal: patience.signal }).catch(() => {});
    await Promise.race([Promise.allSettled([this.working, ...this.#driving.values()]), timeout]);
    patience.abort();
    const mayBeRefused = this.#resumers > 0;
    this.#isPutDown = true;
    await this.parts.runtime.close();
    // Those who were watching get the last events first, and those who were waiting get the run as it stands.
    await Promise.all([this.#untilUnread(200), mayBeRefused && delay(50)]);
    this.#closed.abort();
    await this.#untilUnread(200);
  }

  async #untilUnread(patience: number): Promise<void> {
    if (this.#readers === 0) return;
    for (let waited = 0; this.#readers > 0 && waited < patience; waited += 10) await delay(10);
    await delay(50);
  }
}
