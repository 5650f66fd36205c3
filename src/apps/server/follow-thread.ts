// One stream for all the runs of a thread. It reads only the runs that can still change, and those that are new.

import { z } from "zod";
import { isOver, UNFINISHED } from "../../core/journal/events.ts";
import { indexedAs, type RunSummary } from "../../core/journal/indexes.ts";
import { allRuns, findRun } from "../../core/journal/store.ts";
import { type Numbered, Position } from "../../core/runtime/watch/position.ts";
import { StepwellError } from "../../util/errors.ts";
import { Bell, onAbort } from "../../util/signals.ts";
import { statusOf } from "./errors.ts";
import type { Call } from "./route.ts";
import type { Reading } from "./service.ts";
import type { Session } from "./session.ts";
import { type Frame, frame } from "./sse.ts";

/** The query of a thread's stream. */
export const THREAD_STREAM = z.strictObject({
  after: z.string().max(10_000).optional().describe("An alternative to the Last-Event-ID header."),
  last: z.coerce.number().int().min(0).max(200).optional().describe("Begin with this many of the latest runs."),
});

/** What a thread's stream sends for each run. */
interface Form {
  /** The default of the query's `last`. */
  last: number;
  /** The run's events in batches, until it ends. One without an id leaves the reader's position as it is. */
  read(run: RunSummary, reading: Reading): AsyncIterable<Numbered<object>[]>;
}

/** How often the store is asked for new runs, in milliseconds. */
const POLL = 1000;
/** How many runs are followed at once, and how many failed ones are watched for a retry. Each takes room in an event's id. */
const MAX = { runs: 100, failed: 5 };
/**
 * On PostgreSQL, two runs that are created at once can commit in the other order. So for a while after a new run, in
 * milliseconds, so many runs before it are looked at again.
 */
const OVERLAP = { time: 10_000, runs: 5 };
/** The id of an event before the thread's first run. */
const START = "0";

/** Where a reader is in a thread: its latest run, and a position in each run that can still change. */
class Cursor {
  latest: string | undefined;
  readonly positions = new Map<string, string>();

  constructor(id = START) {
    const [latest, ...runs] = id.split("~");
    this.latest = latest === START ? undefined : latest;
    if (!/^[\w-]+(~[\w-]+:[\d.-]+)*$/.test(id) || runs.length > 2 * MAX.runs)
      throw new StepwellError("invalid_cursor", "Last-Event-ID must be the id of an event of this thread.");
    for (const [runId = "", position = ""] of runs.map((run) => run.split(":"))) {
      // This refuses a position that cannot be read.
      new Position(runId, position);
      this.positions.set(runId, position);
    }
  }

  get id(): string {
    return [this.latest ?? START, ...[...this.positions].map((entry) => entry.join(":"))].join("~");
  }
}

/** The response that follows a thread. Its last event is `{ type: "deleted" }`, unless the server or the client stops first. */
export async function followThread(
  { session, id: threadId, query, request, sse }: Call<unknown, z.infer<typeof THREAD_STREAM>>,
  form: Form,
): Promise<Response> {
  await session.thread(threadId);
  const after = request.headers.get("last-event-id") || query.after;
  if (after === "deleted") return new Response(null, { status: 204 });
  const follower = new ThreadFollower(session, threadId, new Cursor(after), form);
  // Before the response begins, so that a run which the client starts after that is never missed.
  if (after === undefined) await follower.begin(query.last ?? form.last);
  return sse((signal) => session.service.stream(signal, (either) => follower.frames(either)));
}

type Batches = AsyncIterator<Numbered<object>[]>;

class ThreadFollower {
  readonly #session: Session;
  readonly #threadId: string;
  readonly #cursor: Cursor;
  readonly #form: Form;
  readonly #bell = new Bell();
  /** The runs that are being read. */
  readonly #open = new Map<string, Batches>();
  /** What they have come up with. A run is not asked for more until this has been sent. */
  readonly #ready: { runId: string; next: Promise<IteratorResult<Numbered<object>[]>> }[] = [];
  /** When each of the failed runs last changed. */
  readonly #failed = new Map<string, number>();
  /** The open runs whose latest event was a failure. */
  readonly #endedInFailure = new Set<string>();
  /** The latest runs that have been found, and when the last of them was. */
  #found: string[] = [];
  #foundAt = 0;

  constructor(session: Session, threadId: string, cursor: Cursor, form: Form) {
    this.#session = session;
    this.#threadId = threadId;
    this.#cursor = cursor;
    this.#form = form;
  }

  /** Puts the cursor before the `last` runs, and at the start of every earlier run that can still change. */
  async begin(last: number): Promise<void> {
    const { store } = this.#session;
    const threadId = this.#threadId;
    const recent = await store.runs({ threadId, newestFirst: true, limit: last + 1 });
    const latest = recent[last];
    if (!latest) return;
    this.#cursor.latest = latest.id;
    const unfinished = await store.runs({ threadId, status: indexedAs(UNFINISHED), limit: MAX.runs });
    const later = await store.runs({ threadId, after: latest.id });
    const earlier = [...unfinished, ...(isOver(latest.status) && latest.status !== "failed" ? [] : [latest])];
    for (const { id } of earlier) if (!later.some((run) => run.id === id)) this.#cursor.positions.set(id, "0");
  }

  async *frames(signal: AbortSignal): AsyncGenerator<Frame[]> {
    let polledAt = 0;
    const stops = [
      onAbort(signal, this.#bell.ring),
      this.#session.service.parts.threads.watch(this.#threadId, () => {
        polledAt = 0;
        this.#bell.ring();
      }),
    ];
    try {
      this.#found = (await this.#recentRuns()).map(({ id }) => id).reverse();
      // A reader who is cut off before any other event still has an id to come back with.
      yield [frame({ type: "connected" }, this.#cursor.id)];
      while (!signal.aborted) {
        if (Date.now() - polledAt >= POLL) {
          polledAt = Date.now();
          if (await this.#isDeleted()) return yield [frame({ type: "deleted" }, "deleted")];
          yield* this.#openRuns(signal);
          yield [];
        }
        for (const { runId, next } of this.#ready.splice(0)) {
          const result = await next;
          // A run's events also end when the stream does, and then the run is not over.
          if (signal.aborted) return;
          yield await this.#take(runId, result);
        }
        await this.#bell.wait(Math.max(0, polledAt + POLL - Date.now()));
      }
    } finally {
      for (const stop of stops) stop();
      for (const batches of this.#open.values()) void batches.return?.().catch(() => {});
    }
  }

  /** Another user may have made the thread since, or its operator have handed it back, which its reader cannot tell from a deletion. */
  async #isDeleted(): Promise<boolean> {
    const { latest } = this.#cursor;
    if (latest !== undefined && !(await this.#find(latest))) return true;
    return this.#session.thread(this.#threadId).then(
      () => false,
      (error) => statusOf(error) === 404 || Promise.reject(error),
    );
  }

  async #find(runId: string): Promise<RunSummary | undefined> {
    const run = await findRun(this.#session.store, runId);
    return run?.threadId === this.#threadId ? run : undefined;
  }

  /** Begins to read the runs of the cursor that have changed, and then the new ones. */
  async *#openRuns(signal: AbortSignal): AsyncGenerator<Frame[]> {
    const { positions, latest } = this.#cursor;
    for (const runId of [...positions.keys()].filter((id) => !this.#open.has(id))) {
      const run = await this.#find(runId);
      if (!run) positions.delete(runId);
      else if (run.status !== "failed" || run.updatedAt !== this.#failed.get(runId)) yield* this.#openRun(run, signal);
    }
    const { store } = this.#session;
    for await (const run of allRuns(store, { threadId: this.#threadId, after: latest })) {
      if (signal.aborted || this.#open.size >= MAX.runs) return;
      [this.#cursor.latest, this.#foundAt] = [run.id, Date.now()];
      yield* this.#openNew(run, signal);
    }
    if (Date.now() - this.#foundAt > OVERLAP.time) return;
    for (const run of await this.#recentRuns()) if (!this.#found.includes(run.id)) yield* this.#openNew(run, signal);
  }

  /** The cursor's latest run and those just before it, the newest first. */
  async #recentRuns(): Promise<RunSummary[]> {
    const { latest: after } = this.#cursor;
    const latest = after === undefined ? undefined : await this.#find(after);
    if (!latest) return [];
    const query = { threadId: this.#threadId, after, newestFirst: true, limit: OVERLAP.runs };
    return [latest, ...(await this.#session.store.runs(query))];
  }

  #openNew(run: RunSummary, signal: AbortSignal): AsyncGenerator<Frame[]> {
    this.#found = [...this.#found.slice(-4 * OVERLAP.runs), run.id];
    return this.#openRun(run, signal);
  }

  /** A new run's first events are sent before the next run is opened, so runs first appear in the thread's order. */
  async *#openRun(run: RunSummary, signal: AbortSignal): AsyncGenerator<Frame[]> {
    const { positions } = this.#cursor;
    if (signal.aborted) return;
    if (!this.#session.maySee(run)) return void positions.delete(run.id);
    const from = positions.get(run.id) ?? "0";
    positions.set(run.id, from);
    this.#failed.delete(run.id);
    const reading = { position: new Position(run.id, from), throughPauses: true, isInThread: true, signal };
    const batches = this.#form.read(run, reading)[Symbol.asyncIterator]();
    this.#open.set(run.id, batches);
    if (from !== "0") return this.#pull(run.id);
    // A run that is over leaves the cursor at once, which keeps the ids short while a reader catches up.
    const isDrained = run.status === "done" || run.status === "cancelled";
    do {
      const result = await batches.next().catch(endIfDeleted);
      if (signal.aborted) return;
      yield await this.#take(run.id, result, !isDrained);
    } while (isDrained && this.#open.has(run.id));
  }

  #pull(runId: string): void {
    const next = (this.#open.get(runId) as Batches).next().catch(endIfDeleted);
    const onSettled = () => {
      this.#ready.push({ runId, next });
      this.#bell.ring();
    };
    next.then(onSettled, onSettled);
  }

  /** Moves the cursor past what a run has come up with, and returns the frames for that. */
  async #take(runId: string, { done, value }: IteratorResult<Numbered<object>[]>, pullsNext = true): Promise<Frame[]> {
    if (done) {
      await this.#close(runId);
      return [];
    }
    if (pullsNext) this.#pull(runId);
    return value.map(({ id, event }) => {
      if ("status" in event && event.status === "failed") this.#endedInFailure.add(runId);
      else this.#endedInFailure.delete(runId);
      if (id !== undefined) this.#cursor.positions.set(runId, id);
      return frame(event, this.#cursor.id);
    });
  }

  /** A failed run stays in the cursor, since it can be resumed. It may have been already. */
  async #close(runId: string): Promise<void> {
    const { positions } = this.#cursor;
    this.#open.delete(runId);
    const run = await this.#find(runId);
    const hasFailed = this.#endedInFailure.delete(runId);
    if (!run || (!hasFailed && (run.status === "done" || run.status === "cancelled")))
      return void positions.delete(runId);
    if (run.status === "failed") this.#failed.set(runId, run.updatedAt);
    for (const id of [...this.#failed.keys()].slice(0, -MAX.failed)) {
      this.#failed.delete(id);
      positions.delete(id);
    }
  }
}

/** A run that is deleted while it is read has no more events. The next poll finds out about its thread. */
const endIfDeleted = (error: unknown): Promise<IteratorResult<never>> =>
  statusOf(error) === 404 ? Promise.resolve({ done: true, value: undefined }) : Promise.reject(error);
