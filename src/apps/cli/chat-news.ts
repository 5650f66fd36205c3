// What happens on a chat's thread besides the replies that the chat follows. It is read from the store, since another
// process may have caused it.

import { isOver } from "../../core/journal/events.ts";
import type { RunSummary } from "../../core/journal/indexes.ts";
import { allRuns, findRun, type Store } from "../../core/journal/store.ts";
import { loadRun } from "../../core/thread/checkpoint.ts";
import type { Request, Run } from "../../index.ts";
import { describeRequest } from "./decisions.ts";
import type { Flags } from "./flags.ts";
import { labelOf } from "./run-labels.ts";
import { isInteractive, oneLine, paint } from "./terminal.ts";

/** Something to show: a line about it and, for an answer or an operator's message, its text. */
export interface NewsItem {
  heading: string;
  text?: string;
}

/** The open requests of a thread that the person in its chat can decide. An escalation is for an operator. */
export async function requestsOf(store: Store, threadId: string): Promise<Request[]> {
  return (await store.requests({ threadId, open: true })).filter(({ kind }) => kind !== "escalation");
}

/** How the person in a chat decides a request. */
export const hintFor = ({ kind }: Request): string =>
  kind === "question" ? "Your next message answers it." : "Type /decide to decide it.";

/** Finds what is new on a thread, and gives each thing once. */
export class ThreadNews {
  readonly #store: Store;
  readonly #threadId: string;
  readonly #flags: Flags;
  #latest: string | undefined;
  /** The runs that can still change, and each one's row when it was last read. */
  readonly #watched = new Map<string, string>();
  /** The ids of the requests, and of the runs whose answer or failure has been shown. */
  readonly #shown = new Set<string>();

  constructor(store: Store, threadId: string, flags: Flags) {
    this.#flags = flags;
    this.#store = store;
    this.#threadId = threadId;
  }

  /** Passes over what has been said so far. Open requests are still news. */
  async begin(): Promise<this> {
    const threadId = this.#threadId;
    this.#latest = (await this.#store.runs({ threadId, newestFirst: true, limit: 1 }))[0]?.id;
    for await (const run of allRuns(this.#store, { threadId, status: ["queued", "running", "paused", "background"] })) {
      this.#watched.set(run.id, "");
      if (run.isBackground) this.#shown.add(run.id);
    }
    return this;
  }

  /** Notes that the chat has shown a run as it stands. */
  saw({ id, status, background, requests }: Run): void {
    if (isOver(status) || background) this.#shown.add(id);
    if (isOver(status)) this.#shown.add(`${id} ${status}`);
    for (const request of requests) this.#shown.add(request.id);
  }

  async read(): Promise<NewsItem[]> {
    const [store, threadId] = [this.#store, this.#threadId];
    for await (const { id } of allRuns(store, { threadId, after: this.#latest })) {
      this.#latest = id;
      this.#watched.set(id, "");
    }
    const items: NewsItem[] = [];
    for (const [id, before] of this.#watched) {
      const run = await findRun(store, id);
      const now = JSON.stringify(run);
      if (!run || isOver(run.status)) this.#watched.delete(id);
      else this.#watched.set(id, now);
      if (run && now !== before) items.push(...(await this.#itemsOf(run)));
    }
    for (const request of await requestsOf(store, threadId))
      if (this.#isNew(request.id)) items.push({ heading: this.#describe(request) });
    return items;
  }

  async #itemsOf({ id, title }: RunSummary): Promise<NewsItem[]> {
    const state = await loadRun(this.#store, id);
    const { header, background } = state;
    const { status, text, error, stopReason } = state.toRun();
    const label = header.reportFor ? "From the background" : (labelOf(header) ?? `Reply to: ${title}`);
    const heading = paint("dim", oneLine(`· ${label}`, 200));
    if (status === "failed" || status === "cancelled") {
      const isExplained = stopReason === "superseded" || stopReason === "rewound";
      if (isExplained || !this.#isNew(`${id} ${status}`)) return [];
      return [
        { heading: `${heading} ${paint("red", oneLine(`${status}${error ? `: ${error.message}` : ""}`, 1000))}` },
      ];
    }
    // A run that has left its thread ends with the text of its last report, which is news of its own.
    const said = background ? (background.answer === undefined ? "" : background.text) : text;
    if ((!background && status !== "done") || !this.#isNew(id)) return [];
    return said || header.operator || header.rewind ? [{ heading, text: said }] : [];
  }

  #describe(request: Request): string {
    if (!isInteractive() && request.kind !== "question") return describeRequest(request, this.#flags).join("\n");
    return `${paint("yellow", `? ${oneLine(request.question, 4000)}`)} ${paint("dim", hintFor(request))}`;
  }

  #isNew(key: string): boolean {
    return this.#shown.size < this.#shown.add(key).size;
  }
}
