import { StepwellError } from "../../util/errors.ts";
import { toJson } from "../../util/json.ts";
import type { JournalEvent } from "../journal/events.ts";
import type { Store } from "../journal/store.ts";
import type { Message } from "../model/messages.ts";
import type { ModelRequest } from "../model/model.ts";
import type { LoadedThread, RunRef } from "../thread/checkpoint.ts";
import { loadOriginals, loadThread, loadWholeThread, unseal } from "../thread/checkpoint.ts";
import { loadFiles } from "../thread/loader.ts";
import { StoredRun } from "../thread/run.ts";
import { isCut, ThreadState } from "../thread/state.ts";
import type { Transcript } from "../thread/transcript.ts";
import type { RequestChanges, SentRequest } from "../thread/values.ts";
import { RunView } from "../thread/view.ts";
import { summaryRequest } from "./summary.ts";

/** What has to be journaled for a changed request to be rebuilt. Nothing, if it was not changed. */
export function requestChanges(usual: ModelRequest, sent: ModelRequest): RequestChanges | undefined {
  if (sent === usual) return undefined;
  const found: RequestChanges = {};
  if (sent.model.name !== usual.model.name) found.model = sent.model.name;
  for (const key of ["instructions", "tools", "toolChoice", "responseSchema"] as const) {
    if (sent[key] !== usual[key] && JSON.stringify(sent[key]) !== JSON.stringify(usual[key]))
      Object.assign(found, { [key]: sent[key] ?? null });
  }
  const [before, after] = [usual.messages, sent.messages];
  const shortest = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (head < shortest && before[head] === after[head]) head++;
  while (head + tail < shortest && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  if (head < Math.max(before.length, after.length))
    Object.assign(found, { head, tail, messages: after.slice(head, after.length - tail) });
  return Object.keys(found).length > 0 ? (toJson(found) as RequestChanges) : undefined;
}

/** The request for a turn that a transcript gives at this moment. */
export function transcriptRequest({ setup, prompt }: Transcript): SentRequest {
  const { model = "", instructions = "", tools = [], responseSchema } = setup;
  return { model, instructions, tools, messages: [...prompt.messages], responseSchema: responseSchema ?? undefined };
}

/** A request with the changes that were journaled for it. */
function withChanges(usual: SentRequest, journaled: RequestChanges): SentRequest {
  const {
    head = usual.messages.length,
    tail = 0,
    messages = [],
    responseSchema = usual.responseSchema,
    ...changes
  } = journaled;
  const all: Message[] = [
    ...usual.messages.slice(0, head),
    ...messages,
    ...usual.messages.slice(usual.messages.length - tail),
  ];
  return {
    ...usual,
    ...changes,
    messages: all,
    responseSchema: responseSchema ?? undefined,
  };
}

/** Rebuilds the requests that a run sent from its events. */
export class RequestLog {
  readonly thread: ThreadState;
  /** What the transcript gave for each running step, before any middleware. */
  readonly #usual = new Map<string, SentRequest>();

  /** `thread` has seen the runs before this one. */
  constructor(thread: ThreadState) {
    this.thread = thread;
  }

  /** Returns the request that an event stands for, if it stands for one and that is wanted. */
  apply(event: JournalEvent, isWanted = true): SentRequest | undefined {
    const record = this.thread.apply(event);
    if (record.type === "ended") this.#usual.delete(record.path);
    if (record.type === "noted" && record.kind === "request") {
      const usual = this.#usual.get(record.path);
      return usual && withChanges(usual, record.value);
    }
    if (!isWanted || record.type !== "started" || (record.kind !== "model" && record.kind !== "compaction"))
      return undefined;
    const transcript = this.thread.transcript(record.scope);
    const usual =
      record.kind === "model"
        ? transcriptRequest(transcript)
        : { ...summaryRequest(transcript.prompt, record.input), model: String(record.meta.model) };
    this.#usual.set(record.path, usual);
    return usual;
  }
}

/** A log for a run's requests. It reads the whole thread before the run, and leaves its files for `loadFiles`. */
export async function requestLogFor(store: Store, run: RunRef): Promise<RequestLog> {
  const [previous] = await store.runs({ threadId: run.threadId, after: run.id, newestFirst: true, limit: 1 });
  return new RequestLog(previous ? (await loadWholeThread(store, previous)).thread : new ThreadState());
}

/** The request that the model or compaction step at `path` last sent. */
export async function requestAt(store: Store, run: RunRef, path: string): Promise<SentRequest> {
  const [log, view] = [await requestLogFor(store, run), await RunView.read(store, run.id)];
  let request: SentRequest | undefined;
  for (const event of view.events) request = log.apply(event, "path" in event && event.path === path) ?? request;
  await loadFiles(store, request);
  if (request) return request;
  const paths = [...new Set(view.started("model").map(({ path }) => path))].slice(0, 5);
  const hint = paths.length > 0 ? `Its first requests are at ${paths.join(", ")}.` : "It has made no model requests.";
  throw new StepwellError("turn_not_found", `Run ${run.id} has no model request at "${path}". ${hint}`, {
    value: path,
  });
}

/**
 * A thread's state before the event at `position` of one of its runs, from a checkpoint where there is one. It is ready
 * for the rest of that run's events. Files are left unread, and its history may be missing. Undefined if the
 * checkpoint has lost a part, in which case the whole thread has to be read.
 */
export async function stateAt(store: Store, view: RunView, position: number): Promise<ThreadState | undefined> {
  const loaded = await loadUpTo(store, view, position);
  const applied = loaded.run.id === view.id ? loaded.run.length : 0;
  const needsOriginals = view.records
    .slice(applied)
    .some((record) => isCut(record) || (record.type === "started" && record.kind === "compaction"));
  if (needsOriginals && loaded.run.length > 0 && !(await loadOriginals(store, loaded))) return undefined;
  for (const event of view.events.slice(applied, position)) loaded.thread.apply(event);
  return loaded.thread;
}

/** The thread at a checkpoint inside the run, or else at the end of the run before it. */
async function loadUpTo(store: Store, view: RunView, position: number): Promise<Pick<LoadedThread, "thread" | "run">> {
  const { threadId } = view.header;
  const saved = unseal<LoadedThread>(await store.checkpoint(threadId, "thread"));
  if (saved?.run.id === view.id && saved.run.length <= position)
    return { thread: ThreadState.restore(saved.thread), run: saved.run };
  const [previous] = await store.runs({ threadId, after: view.id, newestFirst: true, limit: 1 });
  return previous ? loadThread(store, previous) : { thread: new ThreadState(), run: new StoredRun("") };
}
