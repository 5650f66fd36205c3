// Reads runs and threads as a checkpoint plus the events after it. A checkpoint is a cache of the fold: one that is
// missing, stale, damaged or from another version is ignored, and the journal is read in its place.

import { codeOf } from "../../util/errors.ts";
import { VERSION } from "../../util/files/package.ts";
import { hash } from "../../util/hash.ts";
import type { JournalEvent } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import type { Journal } from "../journal/journal.ts";
import { foldRun, runNotFound } from "../journal/journal.ts";
import type { RunState } from "../journal/state.ts";
import type { Deferral, Fence, JournalPosition, Store, StoredCommit, SyncReads } from "../journal/store.ts";
import type { Message } from "../model/messages.ts";
import { isFileData } from "./files.ts";
import type { Slot } from "./prompt.ts";
import type { ThreadRecord } from "./records.ts";
import { asRecord } from "./records.ts";
import { StoredRun } from "./run.ts";
import { isCut, ThreadState } from "./state.ts";

/** Raise this with any change to what the fold computes, or to the fields of its classes. */
const CHECKPOINT_VERSION = 9;
const STAMP = `${CHECKPOINT_VERSION}/${VERSION}`;

/** A new checkpoint is worth saving once this many events follow the last one. */
export const MIN_EVENTS = 32;
/** While a run executes, a checkpoint is saved after this many events. */
const INTERVAL = 1000;
/** Commits that are read at a time. */
const PAGE = 200;
/** A run with fewer events than this is read whole. */
const SHORT_RUN = 100;

/** Which run, in which thread. */
export type RunRef = Pick<RunSummary, "id" | "threadId" | "isBackground">;

/** The thread's own checkpoint moves on with later runs, so a run in the background has one of its own. */
const checkpointName = ({ id, isBackground }: Omit<RunRef, "threadId">) =>
  isBackground ? `background ${id}` : "thread";

// Most programs never save a checkpoint, so they do not load these.
const v8 = () => process.getBuiltinModule("node:v8");
const zlib = () => process.getBuiltinModule("node:zlib");

/** A value as text with a version and a checksum. V8's format keeps maps, sets and shared objects, as JSON would not. */
export function seal(value: unknown): string {
  const data = zlib().deflateRawSync(v8().serialize(value), { level: 1 }).toString("base64");
  return `${STAMP} ${hash(data, 16)} ${data}`;
}

/** The value that `seal` was given, unless the text is damaged or from another version. */
export function unseal<T>(text: string | undefined): T | undefined {
  const [stamp, checksum, data = ""] = text?.split(" ", 3) ?? [];
  if (stamp !== STAMP || checksum !== hash(data, 16)) return undefined;
  try {
    return v8().deserialize(zlib().inflateRawSync(Buffer.from(data, "base64")));
  } catch {
    // A newer Node has written it.
    return undefined;
  }
}

/** A run's status, requests and usage. Its finished steps and its input may be missing. */
export async function loadRun(store: Store, runId: string): Promise<StoredRun> {
  const run = new StoredRun(runId);
  for (const event of await store.read(runId, 0, SHORT_RUN, isFileData)) run.apply(event);
  if (run.length === 0) throw runNotFound(runId);
  if (run.length < SHORT_RUN) return run;
  const saved = unseal<StoredRun>(await store.checkpoint(run.header.threadId, `run ${runId}`));
  return foldRun(store, saved?.id === runId && saved.length > run.length ? StoredRun.restore(saved) : run, isFileData);
}

/** A thread's commits from a position to the end of a run, a page at a time. Files are left unread. */
export async function* commitsOf(
  store: Store,
  runId: string,
  from: JournalPosition | undefined,
  isDeferred: Deferral | undefined = isFileData,
): AsyncGenerator<StoredCommit[]> {
  for (let position = from; ; ) {
    const page = await store.readThread(runId, position, PAGE, isDeferred);
    yield page;
    if (page.length < PAGE) return;
    position = page.at(-1);
  }
}

/** A thread up to the end of one of its runs. */
export interface LoadedThread {
  thread: ThreadState;
  run: StoredRun;
  /** Whether any file in it may be unread. */
  hasFiles: boolean;
  /** How many events were read. A cut counts as many, because the result that it cuts may be large. */
  tail: number;
}

/** Reads a thread's checkpoint and the events after it, as far as the end of a run. */
export async function loadThread(store: Store, ref: RunRef): Promise<LoadedThread> {
  const text = await store.checkpoint(ref.threadId, checkpointName(ref));
  const restored = restore(text);
  if (restored?.run.header.threadId === ref.threadId) {
    // If the events do not fit the checkpoint, the journal decides.
    const loaded = await fold(store, ref, restored, true, text).catch((error) => {
      if (codeOf(error)?.startsWith("store_")) throw error;
    });
    if (loaded) return loaded;
  }
  return fold(store, ref, undefined, true);
}

/** The state of a thread whose only commit is the first of its first run. */
export function newThread(runId: string, events: JournalEvent[]): LoadedThread {
  const loaded = emptyThread();
  // The copy is what a store would give back, and it is the fold's own to keep.
  applyPage(loaded, [{ runId, after: events.length, events: JSON.parse(JSON.stringify(events)) }], runId);
  return loaded;
}

function restore(text: string | undefined): LoadedThread | undefined {
  const saved = unseal<LoadedThread>(text);
  return saved && { ...saved, thread: ThreadState.restore(saved.thread), run: StoredRun.restore(saved.run), tail: 0 };
}

/** Reads a thread from its first event to the end of a run, with its whole history. Files are left unread. */
export const loadWholeThread = (store: Store, ref: RunRef): Promise<LoadedThread> => fold(store, ref, undefined, false);

/** The same, from a store that can read without waiting. */
export function loadWholeThreadNow(reads: SyncReads, ref: RunRef): LoadedThread {
  const loaded = foldNow(reads, ref, emptyThread());
  return loaded.thread.dropped.staleFrom === undefined ? loaded : foldNow(reads, ref, secondPass(loaded));
}

function foldNow(reads: SyncReads, ref: RunRef, loaded: LoadedThread): LoadedThread {
  for (let page: StoredCommit[] | undefined; !page || page.length === PAGE; ) {
    page = reads.readThread(ref.id, page?.at(-1), PAGE, deferFiles(loaded));
    applyPage(loaded, page, ref.id);
  }
  if (loaded.run.id !== ref.id) throw runNotFound(ref.id);
  return loaded;
}

/** A fold that has met a rewind is made once more, with all rewinds known. `checkpoint` is the text that `from` was restored from. */
async function fold(
  store: Store,
  ref: RunRef,
  from: LoadedThread | undefined,
  mayPrune: boolean,
  checkpoint?: string,
): Promise<LoadedThread> {
  const loaded = await foldOnce(store, ref, from ?? emptyThread(), mayPrune);
  if (loaded.thread.dropped.staleFrom === undefined) return loaded;
  return foldOnce(store, ref, secondPass(loaded, restore(checkpoint)), mayPrune);
}

/** Where a stale fold begins again: at the checkpoint if no run in that has been dropped since, or else at the thread's start. */
function secondPass({ thread: { dropped } }: LoadedThread, saved?: LoadedThread): LoadedThread {
  const start = saved && saved.thread.dropped.runs <= (dropped.staleFrom ?? 0) ? saved : emptyThread();
  start.thread.dropped.expect(dropped);
  return start;
}

async function foldOnce(store: Store, ref: RunRef, loaded: LoadedThread, mayPrune: boolean): Promise<LoadedThread> {
  const from = loaded.run.length > 0 ? loaded : undefined;
  for await (const page of commitsOf(store, ref.id, from && positionOf(from.run), deferFiles(loaded))) {
    const cuts = page.flatMap(({ events }) => events.map(asRecord).filter(isCut));
    if (cuts.length > 0) loaded.tail += MIN_EVENTS;
    if (from && cuts.some(dropsTurns) && !(await loadOriginals(store, loaded)))
      throw new Error("A part of the checkpoint is missing.");
    applyPage(loaded, page, ref.id);
    // A long thread without a checkpoint is not held in memory whole.
    if (mayPrune && page.length === PAGE) loaded.thread.root.forgetHistory();
  }
  if (loaded.run.id !== ref.id) throw runNotFound(ref.id);
  return loaded;
}

const emptyThread = (): LoadedThread => ({
  thread: new ThreadState(),
  run: new StoredRun(""),
  hasFiles: false,
  tail: 0,
});

const deferFiles =
  (loaded: LoadedThread): Deferral =>
  (event, keys) => {
    const isFile = isFileData(event, keys);
    loaded.hasFiles ||= isFile;
    return isFile;
  };

function applyPage(loaded: LoadedThread, page: StoredCommit[], lastRunId: string): void {
  for (const { runId, events } of page) {
    if (runId !== loaded.run.id) loaded.run = new StoredRun(runId);
    for (const event of events) {
      // What an earlier run does in the background reaches the thread only through its reports.
      if (loaded.run.background && runId !== lastRunId) break;
      loaded.run.apply(event);
      loaded.thread.apply(event);
    }
    loaded.tail += events.length;
  }
}

const dropsTurns = (record: ThreadRecord) =>
  record.type === "ended" && record.kind === "compaction" && record.value?.from !== undefined;

const positionOf = ({ id, length }: RunState): JournalPosition => ({ runId: id, after: length });

/** Each slot of a prompt whose message has been cut, under the key by which a part of the checkpoint holds its original. */
function cutSlots({
  thread,
  run,
}: Pick<LoadedThread, "thread" | "run">): { key: string; slot: Slot; isRead: boolean }[] {
  return thread.transcripts.flatMap(([scope, { prompt }]) =>
    prompt.slots.flatMap((slot, position) => {
      if (!slot.original) return [];
      const key = scope === undefined ? `${slot.index}` : `${slot.index} ${run.id} ${scope}`;
      return { key, slot, isRead: position < prompt.accepted };
    }),
  );
}

/** Loads the originals of the messages that are cut. False if the checkpoint no longer has them all. */
export async function loadOriginals(store: Store, loaded: Pick<LoadedThread, "thread" | "run">): Promise<boolean> {
  const stored = cutSlots(loaded).filter(({ slot }) => slot.original === "stored");
  if (stored.length === 0) return true;
  const parts = await store.checkpointParts(loaded.run.header.threadId, "thread");
  const originals = new Map(parts.flatMap(({ body }) => unseal<[string, Message][]>(body) ?? []));
  for (const { key, slot } of stored) if (slot.original === "stored") slot.original = originals.get(key) ?? "stored";
  return stored.every(({ slot }) => slot.original !== "stored");
}

/** Prunes a thread that has just been loaded, and saves it. It must hold stored events only, in their stored order. */
function saveThread(store: Store, fence: Fence, loaded: LoadedThread): Promise<void> {
  const { thread, run } = loaded;
  run.prune((path) => thread.isObsolete(path));
  thread.prune();
  // A workflow is given its input at each resume. An agent's input is in its transcript.
  if (run.header.kind !== "workflow") run.header = { ...run.header, input: undefined };
  if (run.background) {
    const name = checkpointName({ id: run.id, isBackground: true });
    return store.saveCheckpoint(fence, { name, position: positionOf(run), body: seal(loaded) });
  }
  const slots = cutSlots(loaded);
  const reset = slots.every(({ slot }) => slot.original !== "stored");
  // A message that no model has read may be cut again at any time, so its original stays in the checkpoint itself.
  const moved = slots.filter(({ slot, isRead }) => isRead && slot.original !== "stored");
  const part = moved.length > 0 ? { body: seal(moved.map(({ key, slot }) => [key, slot.original])) } : undefined;
  for (const { slot } of moved) slot.original = "stored";
  return store.saveCheckpoint(fence, { name: "thread", position: positionOf(run), body: seal(loaded), reset, part });
}

/** Saves the checkpoint of a run that has just gone into the background, under its thread's lease. It has no later one. */
export async function saveBackground(store: Store, fence: Fence, id: string): Promise<void> {
  // Without it the run reads its whole thread, which costs only time.
  await loadThread(store, { id, threadId: fence.threadId })
    .then((loaded) => saveThread(store, fence, loaded))
    .catch(() => {});
}

/** Saves what `loadRun` needs of a run that has no events pending. */
function saveRun(store: Store, fence: Fence, state: StoredRun, thread: ThreadState): Promise<void> {
  const run = StoredRun.restore(state);
  run.header = { ...run.header, input: undefined };
  run.prune((path, { outcome }) => !outcome?.error || thread.isObsolete(path));
  return store.saveCheckpoint(fence, { name: `run ${run.id}`, position: positionOf(run), body: seal(run) });
}

/** Decides when one execution saves checkpoints. A checkpoint that cannot be saved costs only time, so errors are ignored. */
export class Checkpointer {
  readonly #journal: Journal<StoredRun>;
  readonly #loaded: LoadedThread;
  /** The run's length and the thread's cuts at the last checkpoint, and the run's length at the next. */
  #last: { length: number; cuts: number };
  #next: number;
  #saving: Promise<unknown> | undefined;

  constructor(journal: Journal<StoredRun>, loaded: LoadedThread) {
    this.#journal = journal;
    this.#loaded = loaded;
    this.#last = { length: loaded.run.length, cuts: loaded.thread.cuts };
    this.#next = loaded.run.length + INTERVAL;
  }

  /** Call this once `run-started` is stored: from then on, the thread's earlier runs cannot change. True if it has saved. */
  async onStart(): Promise<boolean> {
    if (this.#loaded.tail < MIN_EVENTS || this.#loaded.run.background) return false;
    await this.#save((store, fence) => saveThread(store, fence, this.#loaded));
    return true;
  }

  /** Call this after each commit. Without a cut, a thread's state is no smaller than its events, and is not saved. */
  onCommit(): void {
    const { run, thread } = this.#loaded;
    if (run.length < this.#next || this.#journal.hasPending || this.#saving) return;
    this.#saving = this.#saveLatest(thread.cuts > this.#last.cuts).finally(() => (this.#saving = undefined));
  }

  /** Call this when the run has paused or ended, before the lease is released. */
  async onStop(): Promise<void> {
    const { run } = this.#loaded;
    await this.#saving;
    const isPaused = run.status === "paused";
    // A run that has ended is seldom read again, so it takes more events to be worth one.
    if (run.length - this.#last.length >= (isPaused ? MIN_EVENTS : INTERVAL)) await this.#saveLatest(isPaused);
  }

  /** The executing state holds events in the order in which they were recorded, so the thread is read again from the store. */
  #saveLatest(withThread: boolean): Promise<void> {
    const { run, thread } = this.#loaded;
    // The more steps a checkpoint has to go through, the rarer it is.
    this.#next = run.length + Math.max(INTERVAL, run.steps.size / 2);
    return this.#save(async (store, fence) => {
      const { length } = run;
      if (length >= SHORT_RUN) await saveRun(store, fence, run, thread);
      if (!withThread) return;
      this.#last = { length, cuts: thread.cuts };
      const latest = await loadThread(store, { id: run.id, threadId: run.header.threadId });
      await saveThread(store, fence, latest);
      this.#next = length + Math.max(INTERVAL, latest.run.steps.size);
    });
  }

  async #save(work: (store: Store, fence: Fence) => Promise<void>): Promise<void> {
    const { store, fence } = this.#journal;
    try {
      if (fence && !this.#loaded.run.background) await work(store, fence);
    } catch {
      // If the store has failed, the run's next commit says so.
    }
  }
}
