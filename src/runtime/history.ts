import { Books } from "../agent/frame.ts";
import { rebuild, type SentRequest, usualRequest } from "../context/request.ts";
import { type Brief, summaryRequest } from "../context/summary.ts";
import { StepwellError } from "../journal/errors.ts";
import type { JournalEvent } from "../journal/events.ts";
import { foldRun } from "../journal/journal.ts";
import { RunState } from "../journal/state.ts";
import type { RunSummary, Store } from "../journal/store.ts";
import { encodeOutput } from "../model/encode.ts";
import type { Message } from "../model/messages.ts";

/** What some runs of a thread have left for the next. */
export async function booksAfter(store: Store, runs: readonly RunSummary[]): Promise<Books> {
  const books = new Books();
  for (const { id } of runs) {
    // The state refuses a run in a format that this version cannot read.
    const state = new RunState(id);
    await foldRun(store, id, (event) => {
      state.apply(event);
      books.apply(event);
    });
  }
  return books;
}

/** The runs of a thread that came before one. */
export async function runsBefore(store: Store, threadId: string, runId: string): Promise<RunSummary[]> {
  return (await store.runs({ threadId, after: runId, newestFirst: true })).reverse();
}

/** A thread's conversation, in a form that the AI SDK takes as `messages`. */
export async function messagesOf(store: Store, threadId: string): Promise<Message[]> {
  const runs = await store.runs({ threadId });
  const { root } = (await booksAfter(store, runs)).conversation;
  root.close();
  return structuredClone(root.messages).map((message) => {
    if (message.role === "user") return message;
    if (message.role === "assistant") {
      return {
        role: "assistant",
        content: message.content.filter(({ type }) => type !== "source" && type !== "foreign"),
      };
    }
    const content = message.content.map((part) => ({ ...part, output: encodeOutput(part.output, "v3") }));
    return { role: "tool", content } as Message;
  });
}

/** Rebuilds a run's requests from its events. */
export class Requests {
  readonly books: Books;
  /** What the transcript gave for each step in flight, before any middleware. */
  readonly #usual = new Map<string, SentRequest>();

  constructor(books: Books) {
    this.books = books;
  }

  /** Gives the request that an event stands for, if it does for one and that is wanted. */
  apply(event: JournalEvent, isWanted = true): SentRequest | undefined {
    this.books.apply(event);
    if (event.type === "ended") this.#usual.delete(event.path);
    if (event.type === "noted" && event.kind === "request") {
      const usual = this.#usual.get(event.path);
      return usual && rebuild(usual, event.value);
    }
    if (!isWanted || event.type !== "started" || (event.kind !== "model" && event.kind !== "compaction"))
      return undefined;
    const transcript = this.books.conversation.of(event.scope);
    const usual =
      event.kind === "model"
        ? usualRequest(transcript)
        : { ...summaryRequest(transcript.prompt, event.input as Brief), model: String(event.meta?.model) };
    this.#usual.set(event.path, usual);
    return usual;
  }
}

/** The request that the model or compaction step at `path` last sent. */
export async function requestAt(
  store: Store,
  run: Pick<RunSummary, "id" | "threadId">,
  path: string,
): Promise<SentRequest> {
  const requests = new Requests(await booksAfter(store, await runsBefore(store, run.threadId, run.id)));
  const paths = new Set<string>();
  let request: SentRequest | undefined;
  for (const event of await store.read(run.id)) {
    if (event.type === "started" && event.kind === "model" && paths.size < 5) paths.add(event.path);
    request = requests.apply(event, Object(event).path === path) ?? request;
  }
  if (request) return request;
  throw new StepwellError(
    "turn_not_found",
    `Run ${run.id} has no model request at "${path}". ${paths.size > 0 ? `Its first are at ${[...paths].join(", ")}.` : "It has made none."}`,
    { value: path },
  );
}
