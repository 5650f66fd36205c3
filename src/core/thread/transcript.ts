import type { Outcome } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { canonical } from "../../util/json.ts";
import type { EventOf, Screening } from "../journal/events.ts";
import type { Message, Reply, ToolCallPart, ToolResultPart } from "../model/messages.ts";
import { callsOf, textOf, userText } from "../model/messages.ts";
import { type BackgroundCall, ownReport, reportMessage, WITHDRAWN } from "./background.ts";
import { afterRefusal, declined, piecesOf, unsign, withoutFiles } from "./cuts.ts";
import { messagesOf, withheldMessage, withTexts } from "./input.ts";
import type { Source } from "./prompt.ts";
import { Prompt } from "./prompt.ts";
import { transcriptPrompts } from "./prompts.ts";
import type { Call, Ended, Noted, Notes, ThreadRecord } from "./records.ts";
import { modelOutputOf } from "./results.ts";
import { recordTurn, type ToolRecord } from "./tool-records.ts";
import type { TurnRecord } from "./turn.ts";
import { fingerprintOf } from "./turn.ts";
import type {
  BackgroundNews,
  Briefing,
  CallReport,
  CallResult,
  Config,
  Receipt,
  ScreenedInput,
  Setup,
  SetupNote,
  Todo,
  Withheld,
} from "./values.ts";

/** The latest request whose size a provider has reported. */
export interface Measured {
  model: string;
  inputTokens: number;
  outputTokens: number;
  usd: number;
  /** How many of the prompt's messages it had. Absent if middleware changed it. */
  messages: number | undefined;
}

/** A message, and its place in the transcript. */
export interface Indexed {
  index: number;
  message: Message;
}

/** A turn some of whose calls have no result. The sets hold positions of calls. */
interface OpenTurn {
  turn: TurnRecord;
  started: Set<number>;
  pinned: Set<number>;
  /** Denied as repeats of a write that another agent has made, which leaves nothing undone. */
  repeats: Set<number>;
  /** Answered with a receipt. */
  deferred: Set<number>;
  /** The ids of the calls that have been sent to the user's client. */
  onClient?: string[];
  missing: number;
}

/** The note that stays word for word through every compaction. */
export const SCRATCHPAD = "scratchpad";

/** The loop looks back at most this many turns, and a checkpoint keeps no more. */
export const RECENT_TURNS = 20;

const NONE: ReadonlySet<number> = new Set();

/** The conversation of one agent, folded from the journal. Every call in it is followed by exactly one result. */
export class Transcript {
  prompt = new Prompt();
  /** How many messages it has had. */
  length = 0;
  /** Those messages by index. The first `prunedMessages` are missing after a checkpoint, until `ThreadLoader` loads them. */
  history: Message[] = [];
  prunedMessages = 0;
  /** What the agent keeps whatever becomes of its history: its notes, its plan, and pinned facts. */
  readonly notes = new Map<string, string>();
  todos: Todo[] = [];
  /** By name, the newest last. `index` is that of the tool message that holds the fact, if one does. */
  readonly pins = new Map<string, { text: string; index?: number; part?: number }>();
  /** The calls that have a receipt and no report, by id. */
  readonly background = new Map<string, BackgroundCall>();
  setup: Partial<Setup> = {};
  config: Config | undefined;
  measured: Measured | undefined;
  /** Real tokens for each estimated one, as of the last compaction. */
  scale = 1;
  /** The last two prompts were reported as the same size, which then says nothing of the text. */
  isReportStuck = false;
  /** An earlier run got no summary, and no compaction has been made since. */
  isStuck = false;
  /** What a provider has declined to answer since its last real reply, and the start of the run in which it first did. */
  declined: (Withheld & { runStart: number; isWithheld?: true }) | undefined;
  /** The user's messages that no model has read yet, and that are not screened, or whose screening the run has yet to act on. */
  unscreened: (Indexed & Screening)[] = [];

  // The fields below are those of the latest run.
  turnCount = 0;
  /** Its turns. After a checkpoint the first `prunedTurns` are missing, or have only what the loop looks back at. */
  turns: TurnRecord[] = [];
  prunedTurns = 0;
  /** By the name under which the model called the tool. */
  tools = new Map<string, ToolRecord>();
  fingerprint: SetupNote["fingerprint"] | undefined;
  /** How many messages came before it. */
  start = 0;
  /** Its input. */
  request: Indexed | undefined;
  /** The estimated size below which the prompt must stay, since a provider has refused more. */
  ceiling = Number.POSITIVE_INFINITY;
  /** Why its input was withheld, if it was. */
  refusal: Pick<Screening, "block" | "error"> | undefined;
  /** The latest thing that the model said. */
  text = "";
  /** Messages that arrived during the run, and that the loop has yet to take in. */
  steers: Pick<EventOf<"steered">, "input" | "untrusted" | "screened">[] = [];

  private open: OpenTurn | undefined;
  /** Messages that wait for the open turn's results, which must come first. */
  private held: [Message, Source, untrusted: true | undefined, Screening | undefined][] = [];
  private lastUser: Indexed | undefined;
  private hasFailedSummary = false;
  /** The index of the message whose latest screening failed. */
  private uncheckable: number | undefined;
  private reported = 0;
  /** The index of the first message after the latest reply. */
  private unread = 0;
  private wasRefused: boolean | "files" = false;
  /** The request in progress is not simply the prompt. */
  private isAltered = false;

  /** Begins a run. Whatever the last one left open is closed. */
  begin(input: Json | undefined, untrusted?: true, screened?: Screening[]): void {
    this.close();
    // Unless their run has gone on in the background, they have stopped with it.
    for (const call of this.background.values()) if (call.isOwn) this.#report(ownReport(call));
    // A message that could not be checked would fail every later run too.
    if (this.uncheckable !== undefined) this.#screen(this.uncheckable, { block: "" });
    // So would a message that the provider refused.
    if (this.wasRefused) {
      const { messages, accepted } = this.prompt;
      this.prompt.rewrite(afterRefusal(messages.slice(accepted), this.wasRefused === "files"), accepted);
    }
    this.isStuck ||= this.hasFailedSummary;
    this.wasRefused = this.hasFailedSummary = false;
    this.turns = [];
    this.tools = new Map();
    this.turnCount = this.prunedTurns = 0;
    this.fingerprint = this.refusal = undefined;
    this.ceiling = Number.POSITIVE_INFINITY;
    this.text = "";
    this.start = this.length;
    this.#addInput(input, untrusted, screened);
    // A run that only reports is still at work on the request before it.
    if (input !== undefined) this.request = this.lastUser;
    const own = this.request && screened?.[this.request.index - this.start];
    if (own?.block !== undefined || own?.error) this.refusal = own;
  }

  /** Whether the user has spoken, or a background call has been reported, since the model's last reply was begun. */
  get isSteered(): boolean {
    const { slots, accepted } = this.prompt;
    return (
      this.steers.length > 0 || slots.slice(accepted).some(({ source }) => source === "user" || source === "report")
    );
  }

  /** The positions of the latest turn's calls that have neither a result nor a receipt. */
  get unanswered(): number[] {
    const { calls = [], results = [] } = this.open?.turn ?? {};
    return [...calls.keys()].filter((position) => !results[position]);
  }

  /** Gives each call without a result one that says so. */
  close(): void {
    const { open } = this;
    open?.turn.calls.forEach(({ toolCallId }, position) => {
      const why = open.onClient?.includes(toolCallId)
        ? "unanswered"
        : open.started.has(position)
          ? "interrupted"
          : "notStarted";
      const message = transcriptPrompts[why];
      this.#answer(position, { error: { name: "Error", code: "interrupted", message } });
    });
    if (this.steers.length > 0) this.#takeSteers(this.steers.length);
  }

  add(
    message: Message,
    source: Source = message.role === "assistant" ? "model" : message.role,
    untrusted?: true,
    screening?: Screening,
  ): void {
    if (this.open && message.role === "user") return void this.held.push([message, source, untrusted, screening]);
    const index = this.length++;
    this.prompt.add(freezeMessage(message), untrusted ? { source, index, untrusted } : { source, index });
    this.history[index] = message;
    if (message.role === "user" && source !== "report") this.lastUser = { index, message };
    if (source !== "user" || (screening && !screening.questions && screening.block === undefined)) return;
    this.unscreened.push(Object.assign(this.lastUser as Indexed, screening));
  }

  apply(record: ThreadRecord): void {
    if (record.type === "steered")
      this.steers.push({ input: record.input, untrusted: record.untrusted, screened: record.screened });
    else if (record.type === "spent") this.#measure(record);
    else if (record.type === "noted") this.#note(record);
    else if (record.type === "ended") this.#ended(record);
    else if (record.type === "started" && this.#isOpen(record.call)) this.open?.started.add(record.call.index);
    else if (record.type === "abandoned" && this.#isOpen(record.call)) this.open?.started.delete(record.call.index);
    else if (record.type === "asked" && record.request.kind === "client_tool" && this.open)
      this.open.onClient = [...(this.open.onClient ?? []), String(record.request.toolCallId)];
  }

  forgetHistory(): void {
    this.history = [];
    this.prunedMessages = this.length;
  }

  /** Drops what a checkpoint leaves out: the history, and all of the earlier turns that the loop does not look at. */
  prune(): void {
    this.forgetHistory();
    const earlier = this.turns.slice(-RECENT_TURNS, -1).map((turn) => ({
      ...turn,
      fingerprint: fingerprintOf(turn),
      reply: { ...turn.reply, content: turn.reply.content.filter(({ type }) => type === "tool-call") },
      results: turn.results.map((result) => (result?.error ? result : { value: {} })),
    }));
    this.turns = [...earlier, ...this.turns.slice(-1)];
    this.prunedTurns = Math.max(0, this.turnCount - 1);
  }

  #isOpen(call: Call | undefined): call is Call {
    return (
      call !== undefined &&
      this.open?.turn.calls[call.index]?.toolCallId === call.part.toolCallId &&
      !this.open.deferred.has(call.index)
    );
  }

  #measure({ path, model, usage }: EventOf<"spent">): void {
    const { inputTokens = 0, outputTokens = 0, usd = 0, unreported } = usage;
    if (unreported || !path.endsWith("/model")) return;
    this.isReportStuck = inputTokens === this.reported;
    this.reported = inputTokens;
    const messages = this.isAltered ? undefined : this.prompt.messages.length;
    this.measured = { model, inputTokens, outputTokens, usd, messages };
  }

  #note({ kind, value }: Noted): void {
    if (kind === "given" || kind === "delegated") this.begin(value, kind === "delegated" || undefined);
    else if (kind === "request") this.isAltered = true;
    else if (kind === "steer") this.#takeSteers(value);
    else if (kind === "trim") this.prompt.cut(value);
    else if (kind === "overflow") this.ceiling = value;
    else if (kind === "unsigned") this.#unsign();
    else if (kind === "omitted") this.#omitFiles(value);
    else if (kind === "withheld") this.#withhold(value);
    else if (kind === "partial") {
      this.text = value;
      this.add({ role: "assistant", content: [{ type: "text", text: value }] });
    } else if (kind === "setup") {
      const { fingerprint, config = this.config, window: _, ...changes } = value;
      [this.fingerprint, this.config] = [fingerprint, config];
      this.setup = { ...this.setup, ...changes };
      if (Object.keys(changes).length > 0) this.#unsign();
    }
  }

  /** Makes a boundary, after the prompt or its setup has changed. */
  #unsign(): void {
    this.prompt.rewrite(unsign);
    this.measured = undefined;
  }

  #omitFiles({ positions, reason }: Notes["omitted"]): void {
    const { prompt } = this;
    for (const position of positions)
      prompt.replaceAt(position, Object.freeze(withoutFiles(prompt.messages[position] as Message, reason)));
    this.#unsign();
  }

  #decline(): void {
    const first = this.declined;
    // If leaving out the last messages has not helped, the cause is earlier in that run.
    const from = first?.isWithheld ? Math.min(first.from, first.runStart) : (first?.from ?? this.unread);
    this.declined = { from, reply: first?.reply ?? this.length, runStart: first?.runStart ?? this.start };
  }

  #withhold({ from, reply }: Withheld): void {
    const { prompt } = this;
    const isDeclined = (index = -1) => index >= from && index < this.start;
    for (const [position, { index }] of prompt.slots.entries()) {
      if (!isDeclined(index)) continue;
      prompt.replaceAt(position, Object.freeze(declined(prompt.messages[position] as Message, Number(index) >= reply)));
    }
    for (const [name, { index }] of this.pins) if (isDeclined(index)) this.pins.delete(name);
    this.unscreened = this.unscreened.filter(({ index }) => !isDeclined(index));
    if (this.declined) this.declined.isWithheld = true;
    this.#unsign();
  }

  #ended(record: Ended): void {
    if (record.kind === "model") {
      const { error } = record;
      this.isAltered = false;
      const isRefused = error?.code === "invalid_request" || error?.code === "context_overflow";
      this.wasRefused = isRefused && error.blames !== "settings" && (error.blames ?? true);
      if (record.error ? record.error.code === "refused" : record.value.finishReason === "refusal") this.#decline();
      else if (!record.error) this.declined = undefined;
      if (!record.error) this.#reply(record.value);
    } else if (record.kind === "call" && this.#isOpen(record.call)) {
      const { call, meta, value, error } = record;
      if (value && meta.pin) this.open?.pinned.add(call.index);
      if (meta.isRepeat && error?.code === "denied") this.open?.repeats.add(call.index);
      if (value?.todos) this.todos = value.todos;
      if (value?.note) this.#writeNote(value.note);
      if (value?.withdrew) this.background.delete(value.withdrew);
      this.#answer(call.index, error ? { error } : { value: value as CallResult });
    } else if (record.kind === "receipt" && !record.error) this.#defer(record.path, record.value);
    else if (record.kind === "background" && !record.error) this.#applyNews(record.value);
    else if (record.kind === "compaction") {
      this.isAltered = false;
      this.hasFailedSummary = record.error !== undefined;
      if (record.error) return;
      this.prompt.compact(record.value);
      [this.scale, this.measured, this.isStuck] = [record.value.scale, undefined, false];
    } else if (record.kind === "input") {
      if (record.error) this.uncheckable = record.meta.index;
      else this.#screen(record.meta.index, record.value);
    } else if (record.kind === "before" && !record.error) this.#brief(record.meta.name, record.value ?? {});
    else if (record.kind === "notice" && record.meta?.of === "compaction") {
      this.prompt.insert(String(record.value), "reminder");
      this.prompt.isWarned = true;
    } else if (record.kind === "notice" && record.meta?.of === "background")
      this.prompt.insert(String(record.value), "notice");
    else if (record.kind === "notice") {
      const turn = this.turns.at(-1);
      if (turn && record.meta?.corrects) turn.corrected = record.meta.corrects;
      this.add(userText(String(record.value)), "notice");
    }
  }

  #reply(reply: Reply): void {
    const { content, origin } = reply;
    const turn: TurnRecord = { reply, calls: callsOf(content), results: [] };
    this.turns.push(turn);
    this.turnCount++;
    this.unscreened = [];
    this.uncheckable = undefined;
    const text = textOf(content);
    if (text.trim()) this.text = text;
    if (content.length > 0) this.add({ role: "assistant", content, origin });
    this.prompt.accepted = this.prompt.messages.length;
    this.unread = this.length;
    if (turn.calls.length > 0)
      this.open = {
        turn,
        started: new Set(),
        pinned: new Set(),
        repeats: new Set(),
        deferred: new Set(),
        missing: turn.calls.length,
      };
  }

  #defer(receipt: string, { id, index, text, ...rest }: Receipt): void {
    const { open } = this;
    const part = open?.turn.calls[index];
    if (!part || open.turn.results[index]) return;
    const path = receipt.replace(/receipt(\/\d+)$/, "call$1");
    const place = { path, index, turn: this.turnCount, messages: this.length - 1 };
    this.background.set(id, {
      part,
      ...place,
      ...rest,
      isOwn: true,
      asked: [],
      hasStarted: open.started.has(index) || undefined,
    });
    open.deferred.add(index);
    this.#answer(index, { value: { output: text } });
  }

  #applyNews({ reports, statuses = [] }: BackgroundNews): void {
    for (const { id, ...status } of statuses) Object.assign(this.background.get(id) ?? {}, status);
    for (const report of reports) this.#report(report);
  }

  #report(report: CallReport): void {
    const call = this.background.get(report.id);
    if (!call) return;
    this.background.delete(report.id);
    const { value = {}, error } = report;
    const turn = { calls: [call.part], results: [error ? { error } : { value }] };
    if (call.isOwn && error?.code !== WITHDRAWN) recordTurn(this.tools, turn, this.turnCount, NONE, NONE);
    // Its run takes no further turn, and middleware should see the result and not the receipt.
    if (call.isOwn && call.isMoved) this.turns.at(-1)?.results.splice(call.index, 1, ...turn.results);
    this.add(reportMessage(report), "report", true);
    const slot = this.prompt.slots.at(-1);
    if (slot?.source === "report") slot.tool = report.tool;
  }

  #answer(position: number, outcome: Outcome<CallResult>): void {
    const { open } = this;
    if (!open || open.turn.results[position]) return;
    const { calls, results } = open.turn;
    results[position] = outcome;
    if (--open.missing > 0) return;
    this.open = undefined;
    recordTurn(this.tools, open.turn, this.turnCount, open.repeats, open.deferred);
    const content = calls.map(({ toolCallId, toolName }, part): ToolResultPart => {
      return { type: "tool-result", toolCallId, toolName, output: modelOutputOf(results[part] as Outcome<CallResult>) };
    });
    const index = this.length;
    this.add({ role: "tool", content });
    for (const part of open.pinned) {
      const { toolName, input } = calls[part] as ToolCallPart;
      const name = `${toolName} ${canonical(input)}`;
      this.#pin(name, `${name} gave:\n${piecesOf({ role: "tool", content }, index)[part]?.text}`, { index, part });
    }
    if (this.held.length > 0) for (const held of this.held.splice(0)) this.add(...held);
  }

  #screen(index: number, { texts, block }: ScreenedInput): void {
    const screened = this.unscreened.find((other) => other.index === index);
    this.uncheckable = undefined;
    this.unscreened = this.unscreened.filter((other) => other !== screened);
    if (block !== undefined && index === this.request?.index) this.refusal = { block };
    if (!screened || (block === undefined && !texts)) return;
    // `request` and `lastUser` may be the same object.
    screened.message = Object.freeze(texts ? withTexts(screened.message, texts) : withheldMessage());
    this.history[index] = screened.message;
    this.prompt.replace(index, screened.message);
  }

  #brief(name: string, { recalled, pinned }: Briefing): void {
    const [before, lines] = [this.pins.get(name)?.text, new Set(pinned?.split("\n"))];
    const withdrawn = before
      ?.split("\n")
      .filter((line) => !lines.has(line))
      .join("\n");
    if (withdrawn) this.prompt.insert(transcriptPrompts.unpinned(withdrawn), "notice");
    this.#pin(name, pinned);
    if (pinned && pinned !== before) this.prompt.insert(transcriptPrompts.pinned([pinned]), "pinned");
    if (recalled) this.prompt.insert(recalled, "recalled");
  }

  /** Sets a pin or, with no text, removes it. */
  #pin(name: string, text: string | undefined, place: { index?: number; part?: number } = {}): void {
    this.pins.delete(name);
    if (text) this.pins.set(name, { text, ...place });
  }

  #writeNote({ name, text, append }: NonNullable<CallResult["note"]>): void {
    const whole = [append && this.notes.get(name), text].filter(Boolean).join("\n");
    if (whole) this.notes.set(name, whole);
    else this.notes.delete(name);
  }

  #takeSteers(count: number): void {
    for (const { input, untrusted, screened } of this.steers.splice(0, count))
      this.#addInput(input, untrusted, screened);
  }

  #addInput(input: Json | undefined, untrusted: true | undefined, screened: Screening[] | undefined): void {
    for (const [position, message] of messagesOf(input).entries())
      this.add(message, undefined, untrusted, screened?.[position]);
  }
}

/** Middleware must not change the transcript's messages. A file is frozen once its data is loaded. */
export function freezeMessage(message: Message): Message {
  for (const part of message.content) if (part.type !== "file" || typeof part.data === "string") Object.freeze(part);
  Object.freeze(message.content);
  return Object.freeze(message);
}
