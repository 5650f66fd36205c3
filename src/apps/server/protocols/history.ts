// Reads runs as a chat's messages: a page of a thread's history, or the updates of one run.

import { setTimeout as delay } from "node:timers/promises";
import { z } from "zod";
import { requireDefinition } from "../../../core/call/definition.ts";
import { REWIND, type RunStatus } from "../../../core/journal/events.ts";
import type { RunSummary } from "../../../core/journal/indexes.ts";
import { allRuns, readHeader } from "../../../core/journal/store.ts";
import type { Message } from "../../../core/model/messages.ts";
import { type Numbered, Position } from "../../../core/runtime/watch/position.ts";
import { endedKey } from "../../../core/runtime/watch/progress.ts";
import { droppedRuns, isDropped } from "../../../core/thread/dropped-runs.ts";
import { safeHistory } from "../end-user.ts";
import { notFound } from "../errors.ts";
import type { ServerEvent } from "../events.ts";
import { guardedMessage } from "../guarded-output.ts";
import { type Call, NAME } from "../route.ts";
import type { Reading } from "../service.ts";
import type { Session } from "../session.ts";
import { type ChatEvent, ChatView } from "./chat-events.ts";
import { messagesOfRun, type RunRecord, runIdOf, type UiMessage } from "./run-messages.ts";

/** The query of a page of history. */
export const HISTORY = z.looseObject({
  limit: z.coerce.number().int().min(1).max(500).default(200).describe("The maximum number of runs."),
  before: NAME.optional().describe("The id of the first message of the previous page."),
});

/** A page ends early once it has this many characters, since attachments are part of it. */
const PAGE_SIZE = 8 * 2 ** 20;
/** The pause between two updates of a reply that is being written, in milliseconds. Each holds the whole message. */
const UPDATE_GAP = 50;

/** The state of one run's messages. `messages` has those that the stream has not sent before in this form. */
export interface RunUpdate {
  type: "messages";
  runId: string;
  status: RunStatus;
  createdAt: number;
  /** How many of the run's events it reflects. */
  seen: number;
  /** All of the run's messages, in order. One that is missing here has been removed. */
  ids: string[];
  messages: UiMessage[];
}

/** A rewind has taken these runs out of the conversation. No later update of one of them counts. */
export interface RunsDropped {
  type: "dropped";
  runIds: string[];
}

/** Collects what a caller may read of a run. */
class RunReader {
  readonly view: ChatView;
  readonly #session: Session;
  readonly #record: Omit<RunRecord, "events" | "progress">;
  readonly #progress = new Map<string | undefined, RunRecord["progress"][number]>();
  readonly #events: ChatEvent[] = [];
  #isStopped = false;

  constructor(session: Session, view: ChatView, record: Omit<RunRecord, "events" | "progress">) {
    this.#session = session;
    this.view = view;
    this.#record = record;
  }

  static async of(session: Session, run: RunSummary): Promise<RunReader> {
    const { store } = session;
    const { agents } = session.service.parts;
    const header = await readHeader(store, run.id);
    if (!header.type) throw notFound("run", run.id);
    const shown = (message: Message) =>
      session.caller.admin ? message : guardedMessage(agents.map(requireDefinition), safeHistory(message));
    const record = { id: run.id, header, status: "queued", shown, seesOperators: session.seesOperators } as const;
    return new RunReader(session, await ChatView.of(session, run), record);
  }

  get status(): RunStatus {
    return this.#record.status;
  }

  take(batch: readonly Numbered<ServerEvent>[]): void {
    for (const each of batch) {
      const { event } = each;
      this.#progress.delete(endedKey(event));
      if (event.type === "finish") this.#progress.clear();
      // A run in the background counts as paused, also while its calls execute.
      if (event.type === "background") [this.#record.status, this.#isStopped] = ["paused", true];
      if (event.type === "start" && !this.view.isBackground)
        [this.#record.status, this.#isStopped] = ["running", false];
      if (event.type === "finish") [this.#record.status, this.#isStopped] = [event.status, true];
      for (const next of this.view.take(each)) this.#add(next);
    }
  }

  /** Pieces are joined, and only the latest partial answer is kept, so the list does not grow with a reply's length. */
  #add(event: ChatEvent): void {
    if (event.type === "reasoning") return;
    if (event.type === "progress") return void this.#progress.set(event.id, event);
    const tail = this.#events.slice(this.#events.findLastIndex(({ type }) => type !== "text" && type !== "output") + 1);
    const same = tail.find(({ type }) => type === event.type);
    if (same?.type === "text" && event.type === "text") same.text += event.text;
    else if (same) Object.assign(same, event);
    else this.#events.push(event);
  }

  async messages(): Promise<UiMessage[]> {
    const run = this.#isStopped ? await this.#session.run(this.#record.id) : undefined;
    // A run that has gone on since has more events on their way, which these must not anticipate.
    const end = run?.status === this.status ? this.view.end(run) : [];
    return messagesOfRun({
      ...this.#record,
      events: [...this.#events, ...end],
      progress: [...this.#progress.values()],
    });
  }
}

/** The messages of a thread's latest runs, the oldest first. Only the page before the thread's start is empty. */
export async function historyOf({
  session,
  id: threadId,
  query: { limit, before },
  request: { signal },
}: Call<unknown, z.infer<typeof HISTORY>>): Promise<UiMessage[]> {
  if (!(await session.thread(threadId))) return [];
  let after = before && runIdOf(before);
  if (after && (await session.summary(after)).threadId !== threadId) throw notFound("run", after);
  const page: UiMessage[][] = [];
  for (let size = 0; page.length < limit && size < PAGE_SIZE; ) {
    const runs = await session.runs({ threadId, newestFirst: true, after, limit: Math.min(limit - page.length, 50) });
    if (runs.length === 0) break;
    const dropped = await droppedRuns(session.store, runs);
    for (const { id } of runs) {
      if (size >= PAGE_SIZE) break;
      after = id;
      if (dropped.has(id)) continue;
      const reader = await RunReader.of(session, await session.summary(id));
      for await (const batch of session.events(id, { position: new Position(id), isSnapshot: true, signal }))
        reader.take(batch);
      const messages = await reader.messages();
      if (messages.length > 0) page.unshift(messages);
      size += JSON.stringify(messages).length;
    }
  }
  return page.flat();
}

/** The ids of the runs that a rewind has dropped. No client can have those of a copy, which were dropped from the start. */
async function droppedBy(session: Session, { id, threadId }: RunSummary): Promise<string[]> {
  const { store } = session;
  const { rewind, isCopy } = await readHeader(store, id);
  const runIds: string[] = [];
  if (!rewind || isCopy) return runIds;
  for await (const run of allRuns(store, { threadId, after: id, newestFirst: true })) {
    runIds.push(run.id);
    if (run.id === rewind.runId) break;
  }
  return runIds;
}

/**
 * A run's messages whenever they change, until it ends. They are always read from the run's start, so a reader who
 * reconnects gets them whole.
 */
export async function* runUpdates(
  session: Session,
  run: RunSummary,
  reading: Reading,
): AsyncGenerator<Numbered<RunUpdate | RunsDropped>[]> {
  const { id: runId, createdAt } = run;
  if (run.kind === REWIND) return yield [{ event: { type: "dropped", runIds: await droppedBy(session, run) } }];
  if (run.kind === "takeover" || (await isDropped(session.store, run))) return;
  const reader = await RunReader.of(session, run);
  const { view } = reader;
  let [sent, state] = [new Map<string, string>(), ""];
  const fromStart = { ...reading, position: new Position(runId), withAnswer: view.withAnswer };
  for await (const batch of session.events(runId, fromStart)) {
    if (batch.length === 0) continue;
    reader.take(batch);
    const all = await reader.messages();
    const now = new Map(all.map((message) => [message.id, JSON.stringify(message)]));
    const messages = all.filter(({ id }) => sent.get(id) !== now.get(id));
    const [ids, { status }] = [[...now.keys()], reader];
    const isChanged = messages.length > 0 || state !== `${status} ${ids}`;
    [sent, state] = [now, `${status} ${ids}`];
    if (!isChanged) continue;
    yield [{ event: { type: "messages", runId, status, createdAt, seen: view.count, ids, messages } }];
    if (status === "running") await delay(UPDATE_GAP);
  }
}
