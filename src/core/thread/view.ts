// The read model: what the command line, the server, Studio, traces, evals and replay see of a run.

import type { Failure } from "../../util/errors.ts";
import type { Json, JsonObject } from "../../util/json.ts";
import { asText } from "../../util/json.ts";
import type { EventOf, JournalEvent } from "../journal/events.ts";
import type { Store } from "../journal/store.ts";
import { encodeOutput } from "../model/encode.ts";
import type { Message } from "../model/messages.ts";
import { textOf } from "../model/messages.ts";
import { commitsOf, loadWholeThread } from "./checkpoint.ts";
import { messagesOf } from "./input.ts";
import { loadFiles } from "./loader.ts";
import type { Call, Ended, Noted, Notes, Started, StepKind, ThreadRecord } from "./records.ts";
import { asRecord, Decoder } from "./records.ts";
import { resultValue } from "./results.ts";
import type { Run } from "./run.ts";
import { StoredRun } from "./run.ts";
import { type Span, SpanFold } from "./spans.ts";

/** A run's journal, apart from any store. */
export interface RecordedRun {
  id: string;
  events: JournalEvent[];
}

/** A call that was asked for, whether or not it ran. */
export interface CallView {
  toolCallId: string;
  toolName: string;
  /** The arguments as they were repaired, or as a policy changed them. */
  input: JsonObject;
  output?: Json;
  error?: Failure;
  path: string;
  /** It was made inside another call, by a sub-agent or a script. */
  isNested: boolean;
  /** Its tool is an agent or a workflow. */
  isDelegated: boolean;
}

/** One run, read from all of its events. */
export class RunView {
  readonly id: string;
  readonly events: readonly JournalEvent[];
  /** The events with their types, and with each result paired with its call. */
  readonly records: readonly ThreadRecord[];
  #folded: SpanFold | undefined;

  constructor({ id, events }: { id: string; events: readonly JournalEvent[] }) {
    const decoder = new Decoder();
    this.id = id;
    this.events = events;
    this.records = events.map((event) => decoder.decode(event));
  }

  static async read(store: Store, id: string): Promise<RunView> {
    return new RunView({ id, events: await store.read(id) });
  }

  get header(): EventOf<"run-created"> {
    return this.events[0] as EventOf<"run-created">;
  }

  /** Its status, text, usage and requests. */
  get run(): Run {
    const state = new StoredRun(this.id);
    for (const event of this.events) state.apply(event);
    return state.toRun();
  }

  /** The steps of one kind that have ended, in the order in which they did. */
  ended<K extends StepKind>(kind: K): Extract<Ended, { kind: K }>[] {
    return this.records.filter(
      (record): record is Extract<Ended, { kind: K }> => record.type === "ended" && record.kind === kind,
    );
  }

  /** Each attempt at a step of one kind. */
  started<K extends StepKind>(kind: K): Extract<Started, { kind: K }>[] {
    return this.records.filter(
      (record): record is Extract<Started, { kind: K }> => record.type === "started" && record.kind === kind,
    );
  }

  /** The notes of one kind. */
  notes<K extends keyof Notes>(kind: K): Extract<Noted, { kind: K }>[] {
    return this.records.filter(
      (record): record is Extract<Noted, { kind: K }> => record.type === "noted" && record.kind === kind,
    );
  }

  /** Its calls at every depth, in the order in which they were asked for. */
  get calls(): CallView[] {
    const views = new Map<Call | undefined, CallView>();
    for (const record of this.records) {
      if (record.type !== "started" && record.type !== "ended") continue;
      for (const call of (record.type === "ended" && record.calls) || []) {
        const { toolCallId, toolName, input } = call.part;
        const isNested = /\/call\/\d+\//.test(record.path);
        views.set(call, { toolCallId, toolName, input, path: call.path, isNested, isDelegated: false });
      }
      const view = views.get(record.call);
      if (!view || record.kind !== "call") continue;
      view.isDelegated = record.meta.runs !== undefined;
      if (record.type === "ended")
        Object.assign(view, { toolName: record.meta.tool, error: record.error, output: resultValue(record.value) });
      else if (record.meta.repaired) view.input = (record.input ?? view.input) as JsonObject;
    }
    return [...views.values()];
  }

  /** Its spans, in the order in which they began. Internal steps are left out unless they have failed. */
  get spans(): Span[] {
    return this.#fold.spans;
  }

  /** For how many milliseconds it has been executed. Pauses, and the time between a failure and a retry, do not count. */
  get duration(): number {
    return this.#fold.duration;
  }

  get #fold(): SpanFold {
    this.#folded ??= new SpanFold(this.records, this.events);
    return this.#folded;
  }
}

/** A run, after the runs of its thread that came before it. Those end where they went into the background, as they do for the thread. */
export async function readRuns(store: Store, runId: string): Promise<RecordedRun[]> {
  const runs: RecordedRun[] = [];
  for await (const page of commitsOf(store, runId, undefined, () => false)) {
    for (const { runId: id, events } of page) {
      if (runs.at(-1)?.id !== id) runs.push({ id, events: [] });
      for (const event of events) runs.at(-1)?.events.push(event);
    }
  }
  return runs.map((run) => (run.id === runId ? run : { ...run, events: inForeground(run.events) }));
}

function inForeground(events: JournalEvent[]): JournalEvent[] {
  const left = events.find((event) => event.type === "backgrounded");
  if (!left) return events;
  const { text, usage, at } = left;
  return [...events.slice(0, events.indexOf(left) + 1), { type: "run-ended", status: "done", text, usage, at }];
}

/** A thread's conversation, in a form that the AI SDK takes as `messages`. */
export async function readMessages(store: Store, threadId: string): Promise<Message[]> {
  const [last] = await store.runs({ threadId, newestFirst: true, limit: 1 });
  if (!last) return [];
  const { root } = (await loadWholeThread(store, last)).thread;
  root.close();
  await loadFiles(store, root.history);
  return structuredClone(root.history).map((message) => {
    if (message.role === "user") return message;
    if (message.role === "assistant")
      return {
        role: "assistant",
        content: message.content.filter(({ type }) => type !== "source" && type !== "foreign"),
      };
    const content = message.content.map((part) => ({ ...part, output: encodeOutput(part.output, "v3") }));
    return { role: "tool", content } as Message;
  });
}

/** What a user said, as text. `kind` is that of the run. */
export const inputText = (input: Json | undefined, kind = "agent"): string =>
  kind === "workflow"
    ? asText(input)
    : messagesOf(input)
        .map(({ content }) => textOf(content))
        .join("\n");

const PAGE = 2000;

/** A run's records, a page at a time, for a run that may be too long for a `RunView`. Calls are not paired with results. */
export async function* recordPages(store: Store, runId: string): AsyncGenerator<ThreadRecord[]> {
  for (let after = 0; ; ) {
    const page = await store.read(runId, after, PAGE);
    yield page.map(asRecord);
    if (page.length < PAGE) return;
    after += page.length;
  }
}
