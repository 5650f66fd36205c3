import type { LRUCache } from "lru-cache";
import { StepwellError } from "../../util/errors.ts";
import { mayRead } from "../../util/may-read.ts";
import type { Execution } from "../engine/execution.ts";
import type { Fence, Store } from "../journal/store.ts";
import type { Message } from "../model/messages.ts";
import type { LoadedThread, RunRef } from "./checkpoint.ts";
import { loadOriginals, loadWholeThread, loadWholeThreadNow } from "./checkpoint.ts";
import type { EvidenceSource } from "./evidence.ts";
import { findInvented, indexEvidence } from "./evidence.ts";
import { fileHash, unreadFiles } from "./files.ts";
import type { Prompt } from "./prompt.ts";
import type { Transcript } from "./transcript.ts";

/** A prompt's files are needed again for the next message, so a process keeps so many characters of them for so long. */
const FILE_CACHE = { maxSize: 80 * 2 ** 20, ttl: 60_000, ttlAutopurge: true };
/** Files that are read at a time. */
const FILE_BATCH = 8;

/** By store and then by prompt: the data of its files, by hash. */
const fileCaches = new WeakMap<Store, LRUCache<string, Map<string, string>>>();

/** Reads the data of the files in a value that were left unread, except for those that are `known`. Returns that data by hash. */
export async function loadFiles(
  store: Store,
  value: unknown,
  known?: Map<string, string>,
): Promise<Map<string, string>> {
  const files = [...unreadFiles(value)].map((file) => ({ file, id: fileHash(file) }));
  const found = new Map(files.map(({ id }) => [id, known?.get(id) ?? ""]));
  const missing = [...found.keys()].filter((id) => !found.get(id));
  while (missing.length > 0)
    for (const [id, data] of await store.blobs(missing.splice(0, FILE_BATCH))) found.set(id, offHeap(data));
  for (const { file, id } of files) {
    if (!found.get(id)) throw new StepwellError("run_not_found", "A file of this thread is no longer in the store.");
    // Another branch of the run may have loaded it meanwhile.
    if (!Object.isFrozen(file)) Object.freeze(Object.assign(file, { data: found.get(id) }));
  }
  return found;
}

/** Node keeps a large Latin-1 string from a buffer outside V8's heap, which grows to several times what it holds. */
const offHeap = (text: string) =>
  Buffer.byteLength(text) === text.length ? Buffer.from(text, "latin1").toString("latin1") : text;

async function loadPromptFiles(store: Store, key: string, { messages }: Prompt): Promise<void> {
  const { LRUCache } = await import("lru-cache");
  const sizeCalculation = (files: Map<string, string>) =>
    [...files.values()].reduce((sum, { length }) => sum + length, 0);
  const cache = fileCaches.get(store) ?? new LRUCache({ ...FILE_CACHE, sizeCalculation });
  fileCaches.set(store, cache);
  const files = await loadFiles(store, messages, cache.get(key));
  if (files.size > 0) cache.set(key, files);
}

/**
 * What users' code can read of the past through a getter: a tool's `messages`, a workflow's `history`, which has no
 * files, and a hook's `toolCalls` and `approvals`.
 */
export type Past = "messages" | "history" | "toolCalls" | "approvals";

/**
 * Loads what a thread's state leaves out, when an executing run needs it: files, the originals of cut messages, the
 * history, and evidence. If the store fails, the run crashes, as it does for a commit.
 */
export class ThreadLoader {
  readonly #execution: Execution;
  readonly #loaded: LoadedThread;
  readonly #ref: RunRef;
  #history: Promise<void> | undefined;
  /** The index of evidence has one writer at a time. */
  #evidence: Promise<unknown> | undefined;

  constructor(execution: Execution, loaded: LoadedThread) {
    this.#execution = execution;
    this.#loaded = loaded;
    this.#ref = { id: loaded.run.id, threadId: loaded.run.header.threadId };
  }

  /** Whether any file of the thread may be unread. */
  get hasFiles(): boolean {
    return this.#loaded.hasFiles;
  }

  /** Loads the files of the prompt of the agent in a scope. */
  async promptFiles(scope: string | undefined): Promise<void> {
    const { prompt } = this.#loaded.thread.transcript(scope);
    const key = JSON.stringify([this.#ref.threadId, scope]);
    await this.#execution.useStore(() => loadPromptFiles(this.#execution.journal.store, key, prompt));
  }

  /** Loads the files in a value. */
  async files(value: unknown): Promise<void> {
    if (this.hasFiles) await this.#execution.useStore(() => loadFiles(this.#execution.journal.store, value));
  }

  /** Loads the originals of the prompts' cut messages, which a compaction reads. */
  async originals(): Promise<void> {
    if (await this.#execution.useStore(() => loadOriginals(this.#execution.journal.store, this.#loaded))) return;
    await this.#loadHistory();
    for (const [, { prompt, history }] of this.#loaded.thread.transcripts)
      for (const slot of prompt.slots) if (slot.original === "stored") slot.original = history[Number(slot.index)];
  }

  /** Loads what a checkpoint has left out of one part of the past. */
  async load(what: Past, transcript: Transcript): Promise<Transcript> {
    if (this.#lacks(what, transcript)) await this.#loadHistory();
    if (this.hasFiles) await this.files(filesOf(what, transcript));
    return transcript;
  }

  /**
   * A getter cannot wait for a store such as PostgreSQL. So there the past is loaded before any function runs whose
   * source might read it from the parameter at `position`. Returns nothing if there is nothing to wait for.
   */
  preload(
    what: Past,
    transcript: Transcript,
    functions: readonly unknown[],
    position: number,
  ): Promise<unknown> | undefined {
    if (this.#execution.journal.store.sync || !(this.hasFiles || this.#lacks(what, transcript))) return undefined;
    return functions.some((code) => mayRead(code, position, what)) ? this.load(what, transcript) : undefined;
  }

  /** The same as `load`, for a getter. Each file is read when its data is. */
  loadNow(what: Past, transcript: Transcript): Transcript {
    const { sync } = this.#execution.journal.store;
    if (this.#lacks(what, transcript)) {
      if (!sync)
        throw new StepwellError(
          "history_not_loaded",
          `This thread's ${what} is not loaded. In a tool, use await ctx.readMessages().`,
        );
      this.#fill(loadWholeThreadNow(sync, this.#ref));
    }
    for (const file of sync && this.hasFiles ? unreadFiles(filesOf(what, transcript)) : []) {
      const id = fileHash(file);
      Object.freeze(Object.defineProperty(file, "data", { get: () => sync?.blobs([id]).get(id) }));
    }
    return transcript;
  }

  #lacks(what: Past, transcript: Transcript): boolean {
    if (what === "approvals") return this.#loaded.run.lacksRequests;
    return what === "toolCalls" ? transcript.prunedTurns > 0 : transcript.prunedMessages > 0;
  }

  /** The first of some values that neither the user, the application nor a tool has given. */
  findInvented<Value extends string | number>(values: readonly Value[]): Promise<Value | undefined> {
    return this.#useEvidence((source) => findInvented(source, values));
  }

  /** Brings the index of evidence up to date, so that no call has to do it for the whole thread. */
  async indexEvidence(): Promise<void> {
    await this.#useEvidence(indexEvidence);
  }

  #useEvidence<T>(use: (source: EvidenceSource) => Promise<T>): Promise<T> {
    const { journal } = this.#execution;
    const isBackground = journal.state.background && (true as const);
    const source = { ...this.#ref, isBackground, store: journal.store, fence: journal.fence as Fence };
    const before = this.#evidence;
    const result = this.#execution.useStore(async () => {
      await before;
      await journal.commit();
      return use(source);
    });
    this.#evidence = result;
    return result;
  }

  /** Folds the whole thread again, for what checkpoints have left out. */
  #loadHistory(): Promise<void> {
    this.#history ??= this.#execution.useStore(async () =>
      this.#fill(await loadWholeThread(this.#execution.journal.store, this.#ref)),
    );
    return this.#history;
  }

  #fill(whole: LoadedThread): void {
    const { run, thread } = this.#loaded;
    this.#loaded.hasFiles ||= whole.hasFiles;
    for (const [scope, transcript] of thread.transcripts) {
      const { history, turns } = whole.thread.transcript(scope);
      const { prunedTurns, turnCount } = transcript;
      // A later record, such as a screening, may have replaced one of the pruned messages.
      transcript.history = Array.from(
        { length: transcript.length },
        (_, index) => transcript.history[index] ?? (history[index] as Message),
      );
      if (prunedTurns > 0)
        transcript.turns = [...turns.slice(0, prunedTurns), ...transcript.turns.slice(prunedTurns - turnCount)];
      transcript.prunedMessages = transcript.prunedTurns = 0;
    }
    run.steps = new Map([
      ...[...whole.run.steps].filter(([, { request, outcome }]) => request && outcome),
      ...run.steps,
    ]);
    run.lacksRequests = false;
  }
}

const filesOf = (what: Past, { history, turns }: Transcript) =>
  what === "messages" ? history : what === "toolCalls" ? turns : undefined;
