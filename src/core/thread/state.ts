import { without } from "../../util/maps.ts";
import { clip } from "../../util/text.ts";
import type { EventOf, Fork, JournalEvent, OperatorAction } from "../journal/events.ts";
import { isOfCall } from "../journal/events.ts";
import { userText } from "../model/messages.ts";
import { type BackgroundCall, trackCall } from "./background.ts";
import { Taint, Writes } from "./effects.ts";
import { Ledger } from "./ledger.ts";
import { Prompt } from "./prompt.ts";
import { transcriptPrompts } from "./prompts.ts";
import { Rates } from "./rates.ts";
import type { ThreadRecord } from "./records.ts";
import { Decoder } from "./records.ts";
import { DroppedRanges, DroppedWrites, untold } from "./rewinds.ts";
import { ToolOutcomes } from "./tool-outcomes.ts";
import { freezeMessage, Transcript } from "./transcript.ts";

/** A later agent of the thread sees this many characters of a workflow's JSON input, which may be a whole table. */
const MAX_WORKFLOW_INPUT = 200_000;
/** A checkpoint leaves out a prompt to which workflows have added this many messages that no model has read. */
const MAX_UNREAD = 100;

/**
 * All that agents and workflows know of a thread's past: the one fold over its events. A checkpoint stores its fields
 * and those of its parts, so a field that holds state is never a `#` field, and a change needs a new `CHECKPOINT_VERSION`.
 */
export class ThreadState {
  /** The transcript that all of the thread's runs continue. */
  root = new Transcript();
  /** Those of the latest run's unfinished sub-agents, by scope. */
  nested = new Map<string, Transcript>();
  taint = new Taint();
  writes = new Writes();
  ledger = new Ledger();
  rates = new Rates();
  toolOutcomes = new ToolOutcomes();
  dropped = new DroppedRanges();
  droppedWrites = new DroppedWrites();
  /** Set from the run on with which the thread has branched off another. */
  fork: Fork | undefined;
  /** Whether an operator answers in place of the agent, or has been asked to. */
  isWithOperator = false;
  /** Of a latest run that has gone into the background: the calls that it went there with, reported or not. */
  backgrounded: BackgroundCall[] | undefined;
  /** How often a prompt has been cut or compacted. */
  cuts = 0;
  private decoder = new Decoder();
  private isWorkflow = false;
  /** A checkpoint has left out the root's prompt, so no agent can continue from this state. */
  private lacksPrompt = false;

  /** The state that a checkpoint holds the fields of. */
  static restore(fields: ThreadState): ThreadState {
    const transcriptOf = (each: Transcript) => {
      for (const message of each.prompt.messages) freezeMessage(message);
      return Object.assign(new Transcript(), each, { prompt: Object.assign(new Prompt(), each.prompt) });
    };
    return Object.assign(new ThreadState(), fields, {
      root: transcriptOf(fields.root),
      nested: new Map([...fields.nested].map(([scope, each]) => [scope, transcriptOf(each)])),
      taint: Object.assign(new Taint(), fields.taint),
      writes: Object.assign(new Writes(), fields.writes),
      ledger: Object.assign(new Ledger(), fields.ledger),
      rates: Object.assign(new Rates(), fields.rates),
      toolOutcomes: Object.assign(new ToolOutcomes(), fields.toolOutcomes),
      dropped: Object.assign(new DroppedRanges(), fields.dropped),
      droppedWrites: Object.assign(new DroppedWrites(), fields.droppedWrites),
      decoder: Object.assign(new Decoder(), fields.decoder),
    });
  }

  /** The transcript of the agent in a scope, which is absent for the run's own. */
  transcript(scope: string | undefined): Transcript {
    if (scope === undefined) return this.root;
    let transcript = this.nested.get(scope);
    if (!transcript) {
      transcript = new Transcript();
      this.nested.set(scope, transcript);
    }
    return transcript;
  }

  /** Every transcript, with its scope. */
  get transcripts(): [scope: string | undefined, Transcript][] {
    return [[undefined, this.root], ...this.nested];
  }

  /** Takes the events of a thread's runs, in order. */
  apply(event: JournalEvent): ThreadRecord {
    const record = this.decoder.decode(event);
    if (record.type === "run-created") {
      this.fork = record.fork ?? this.fork;
      this.dropped.begin(record);
      this.droppedWrites.add(record.rewind?.writes ?? []);
      if (record.operator) this.#tellOf(record.operator);
    }
    // A dropped run adds nothing to any transcript. Its effects stay.
    const shown = this.dropped.isSkipped ? undefined : record;
    if (shown) this.#show(shown);
    if (isCut(record)) this.cuts++;
    this.taint.apply(record);
    this.writes.apply(shown ?? untold(record));
    this.ledger.apply(record);
    this.rates.apply(record);
    this.toolOutcomes.apply(record);
    return record;
  }

  #show(record: ThreadRecord): void {
    switch (record.type) {
      case "started":
      case "spent":
      case "ended":
      case "abandoned":
        this.#find(record.scope)?.apply(record);
        if (record.type !== "spent" && record.kind === "call")
          trackCall(this.#find(record.scope)?.background.get(record.meta.id), record);
        if (record.type === "ended" && !record.error && this.nested.size > 0)
          this.nested = without(this.nested, record.path);
        break;
      case "noted":
        this.transcript(record.scope).apply(record);
        break;
      case "run-created":
        this.#begin(record);
        break;
      case "run-ended":
        if (this.isWorkflow && record.text)
          this.root.add({ role: "assistant", content: [{ type: "text", text: record.text }] });
        break;
      case "asked":
        this.#find(record.scope)?.apply(record);
        break;
      case "steered":
        this.root.apply(record);
        break;
      case "backgrounded":
        this.backgrounded = [...this.root.background.values()].filter(({ isOwn }) => isOwn);
        break;
    }
  }

  /** Whether a path is in a turn that its agent has left behind. A resumed agent goes straight to its latest turn and its background calls. */
  isObsolete(path: string): boolean {
    for (const { index, 1: turn } of path.matchAll(/(?:^|\/)turn\/(\d+)(?=\/)/g)) {
      const transcript = index === 0 ? this.root : this.nested.get(path.slice(0, index));
      if (!transcript || Number(turn) >= transcript.turnCount) continue;
      const calls = (index === 0 && this.backgrounded) || [...transcript.background.values()];
      if (!calls.some((call) => call.isOwn && isOfCall(path, call.path))) return true;
    }
    return false;
  }

  /** Drops what a checkpoint leaves out, so that its size does not grow with the thread. `ThreadLoader` brings it back. */
  prune(): void {
    const isObsolete = (path: string) => this.isObsolete(path);
    this.ledger.prune(isObsolete);
    for (const scope of this.nested.keys()) if (isObsolete(scope)) this.nested.delete(scope);
    for (const [, transcript] of this.transcripts) transcript.prune();
    // Only an agent compacts the prompt, so in a thread of workflows it would grow for ever.
    const { prompt } = this.root;
    // A run in the background sends its prompt no more.
    if (this.backgrounded) this.root.prompt = new Prompt();
    if (!this.lacksPrompt && (!this.isWorkflow || prompt.messages.length - prompt.accepted <= MAX_UNREAD)) return;
    const unscreened = this.root.unscreened.filter(({ questions }) => questions);
    Object.assign(this.root, { prompt: new Prompt(), unscreened });
    this.lacksPrompt = true;
  }

  #find(scope: string | undefined): Transcript | undefined {
    return scope === undefined ? this.root : this.nested.get(scope);
  }

  #begin({ kind, input, rewind, untrusted, screened, schedule }: EventOf<"run-created">): void {
    if (kind === "agent" && this.lacksPrompt)
      throw new Error("An agent needs the prompt, which this state has left out.");
    this.isWorkflow = kind === "workflow";
    this.ledger = new Ledger();
    this.nested.clear();
    for (const call of this.backgrounded ?? []) call.isOwn = false;
    this.backgrounded = undefined;

    // A workflow's input is any JSON, which must not be taken for a list of messages.
    const isJson = this.isWorkflow && typeof input === "object";
    this.root.begin(
      isJson ? clip(JSON.stringify(input), MAX_WORKFLOW_INPUT).toWellFormed() : input,
      // A reminder is a model's words. That taints nothing, but they are not the user's.
      schedule?.setBy === undefined ? untrusted : true,
      screened,
    );
    if (rewind) this.droppedWrites.pin(this.root, this.taint.at("") !== undefined);
  }

  /** These words are for the model alone, so they are in the prompt and not in the history. No rewind takes a thread from its operator. */
  #tellOf({ action }: OperatorAction): void {
    const wasWithOperator = this.isWithOperator;
    if (action !== "post") this.isWithOperator = action !== "hand-back";
    if (this.dropped.isSkipped || (action !== "post" && this.isWithOperator === wasWithOperator)) return;
    const { operator, takenOver, handedBack } = transcriptPrompts;
    const text = action === "post" ? operator : this.isWithOperator ? takenOver : handedBack;
    this.root.close();
    this.root.prompt.add(freezeMessage(userText(text)), { source: "notice" });
  }
}

/** Whether a record cuts or compacts a prompt. */
export const isCut = (record: ThreadRecord): boolean =>
  (record.type === "ended" && record.kind === "compaction") || (record.type === "noted" && record.kind === "trim");

/** The state after some whole runs of a thread, with nothing left out. */
export function foldThread(runs: readonly { events: readonly JournalEvent[] }[]): ThreadState {
  const [state, found] = [new ThreadState(), new DroppedRanges()];
  for (const { events } of runs) if (events[0]?.type === "run-created") found.begin(events[0]);
  state.dropped.expect(found);
  for (const { events } of runs) for (const event of events) state.apply(event);
  return state;
}
