import type { EventOf, JournalEvent, Outcome } from "../journal/events.ts";
import { canonical, type Json, type JsonObject } from "../journal/json.ts";
import { callsOf, type Message, type Reply, type ToolCallPart, textOf, userText } from "../model/messages.ts";
import type { ToolDefinition } from "../model/request.ts";
import { type Cut, piecesOf } from "./cut.ts";
import { Desk } from "./desk.ts";
import { messagesOf } from "./import.ts";
import { type Compaction, Prompt, type Source } from "./prompt.ts";
import { prompts } from "./prompts.ts";
import { type CallResult, outputOf } from "./results.ts";
import { shrink, unsign } from "./rewrite.ts";

/** What every request of an agent carries beside the messages. A change of any of it is a boundary. */
export interface Setup {
  model: string;
  instructions: string;
  tools: ToolDefinition[];
  responseSchema: JsonObject | null;
}

/** The note with which a run begins its requests: a hash of each block, and those parts of the setup that are new. */
export interface SetupNote extends Partial<Setup> {
  fingerprint: Record<Block, string>;
  config?: Config;
}

/** The five parts of an agent. */
export type Block = "model" | "tools" | "instructions" | "memory" | "state";

/** The settings of each block that no request shows. */
export type Config = Record<Exclude<Block, "instructions">, JsonObject>;

/** One model reply and what became of its calls. */
export interface TurnRecord {
  reply: Reply;
  calls: ToolCallPart[];
  /** By the position of the call. */
  results: (Outcome | undefined)[];
  /** The code of the fault that the model was asked to correct. */
  corrected?: string;
}

/** The latest request whose size a provider has reported. */
export interface Measured {
  model: string;
  inputTokens: number;
  outputTokens: number;
  usd: number;
  /** How many of the prompt's messages it had. Absent if middleware changed it. */
  messages: number | undefined;
}

interface OpenTurn {
  turn: TurnRecord;
  positions: Map<string, number>;
  started: Set<number>;
  /** The calls whose results are pinned. */
  pinned: Set<number>;
  missing: number;
}

/** What middleware has to say before a run. */
export interface Briefing {
  recalled?: string;
  pinned?: string;
  untrusted?: boolean;
}

/** What middleware has made of a user's message: other texts for its parts, or a reason to withhold it. */
export interface Screened {
  texts?: string[];
  block?: string;
}

/** The conversation of one agent, folded from the journal. Every call in it is followed by exactly one result. */
export class Transcript {
  /** All that was said. */
  readonly messages: Message[] = [];
  readonly prompt = new Prompt(this.messages);
  readonly desk = new Desk();
  setup: Partial<Setup> = {};
  config: Config | undefined;
  measured: Measured | undefined;
  /** Real tokens for each estimated one, as of the last compaction. */
  scale = 1;
  /** The last two prompts were reported as the same size, which then says nothing of the text. */
  isReportStuck = false;
  /** An earlier run got no summary, and no compaction has been made since. */
  isStuck = false;
  /** Where in `messages` the user has spoken, and neither middleware nor a model has read it yet. */
  unscreened: number[] = [];
  /** The fields below are those of the latest run. */
  turns: TurnRecord[] = [];
  fingerprint: SetupNote["fingerprint"] | undefined;
  /** How many of the `messages` came before it. */
  start = 0;
  /** Where in `messages` its input is. */
  request = -1;
  /** The estimated size below which the prompt must stay, since a provider has refused more. */
  ceiling = Number.POSITIVE_INFINITY;
  /** Why its input was withheld, if it was. */
  refusal: string | undefined;
  /** The latest thing that the model said. */
  text = "";
  /** Messages that arrived during the run, and that the loop has yet to take in. */
  steers: Json[] = [];
  #open: OpenTurn | undefined;
  /** Messages that wait for the open turn's results, which must come first. */
  #held: [Message, Source][] = [];
  #hasFailedSummary = false;
  /** The message whose latest screening failed. */
  #uncheckable: number | undefined;
  #reported = 0;
  #refused = false;
  /** The request in progress is not simply the prompt. */
  #isAltered = false;

  /** Begins a run. Whatever the last one left open is closed. */
  begin(input: Json | undefined): void {
    this.close();
    // A message that could not be checked would fail every later run too.
    if (this.#uncheckable !== undefined) this.#screen(this.#uncheckable, { block: "" });
    // Left as it is, what the provider refused would fail every later run of the thread.
    if (this.#refused) this.prompt.rewrite(shrink, this.prompt.accepted);
    this.isStuck ||= this.#hasFailedSummary;
    this.#refused = this.#hasFailedSummary = false;
    this.turns = [];
    this.fingerprint = this.refusal = undefined;
    this.ceiling = Number.POSITIVE_INFINITY;
    this.text = "";
    this.start = this.messages.length;
    for (const message of messagesOf(input)) this.add(message);
    this.request = this.messages.findLastIndex(({ role }) => role === "user");
  }

  /** Whether the user has spoken since the model's last reply was begun. */
  get isSteered(): boolean {
    const { slots, accepted } = this.prompt;
    return this.steers.length > 0 || slots.slice(accepted).some(({ source }) => source === "user");
  }

  /** Gives each call without a result one that says so. */
  close(): void {
    const open = this.#open;
    open?.turn.calls.forEach((_, position) => {
      const message = open.started.has(position) ? prompts.interrupted : prompts.notStarted;
      this.#answer(position, { error: { name: "Error", code: "interrupted", message } });
    });
    this.#takeSteers(this.steers.length);
  }

  add(message: Message, source: Source = message.role === "assistant" ? "model" : message.role): void {
    if (this.#open && message.role === "user") return void this.#held.push([message, source]);
    for (const part of message.content) Object.freeze(part);
    Object.freeze(message.content);
    if (source === "user") this.unscreened.push(this.messages.length);
    this.prompt.add(message, { source, index: this.messages.push(Object.freeze(message)) - 1 });
  }

  apply(event: JournalEvent): void {
    if (event.type === "steered") this.steers.push(event.input);
    else if (event.type === "spent" && event.path.endsWith("/model")) this.#measure(event);
    else if (event.type === "noted") this.#note(event);
    else if (event.type === "ended" && event.kind !== "call") this.#ended(event);
    else if (event.type === "started" || event.type === "abandoned" || event.type === "ended") {
      const position = event.kind === "call" ? this.#open?.positions.get(String(event.meta?.id)) : undefined;
      if (position === undefined) return;
      if (event.type === "started") this.#open?.started.add(position);
      else if (event.type === "abandoned") this.#open?.started.delete(position);
      else if (event.error) this.#answer(position, { error: event.error });
      else {
        if (event.meta?.pin) this.#open?.pinned.add(position);
        this.desk.apply(event.value as CallResult);
        this.#answer(position, { value: event.value });
      }
    }
  }

  #measure({ model, usage: { inputTokens = 0, outputTokens = 0, usd = 0, unreported } }: EventOf<"spent">): void {
    const messages = this.#isAltered ? undefined : this.prompt.messages.length;
    if (unreported) return;
    this.isReportStuck = inputTokens === this.#reported;
    this.#reported = inputTokens;
    this.measured = { model, inputTokens, outputTokens, usd, messages };
  }

  #note({ kind, value }: EventOf<"noted">): void {
    if (kind === "given" || kind === "delegated") this.begin(value as Json);
    else if (kind === "request") this.#isAltered = true;
    else if (kind === "steer") this.#takeSteers(Number(value));
    else if (kind === "trim") this.prompt.cut(value as Cut[]);
    else if (kind === "overflow") this.ceiling = Number(value);
    else if (kind === "partial") {
      this.text = String(value);
      this.add({ role: "assistant", content: [{ type: "text", text: this.text }] });
    } else if (kind === "setup") {
      const { fingerprint, config = this.config, ...changes } = value as SetupNote;
      [this.fingerprint, this.config] = [fingerprint, config];
      this.setup = { ...this.setup, ...changes };
      if (Object.keys(changes).length === 0) return;
      this.prompt.rewrite(unsign);
      this.measured = undefined;
    }
  }

  #ended({ kind, value, error, meta }: EventOf<"ended">): void {
    if (kind === "before" && !error) this.#brief(String(meta?.name), (value ?? {}) as Briefing);
    else if (kind === "input" && error) this.#uncheckable = Number(meta?.index);
    else if (kind === "input") this.#screen(Number(meta?.index), value as Screened);
    else if (kind === "compaction") this.#compact(error ? undefined : (value as Compaction & { scale: number }));
    else if (kind === "notice" && meta?.of === "compaction") {
      this.prompt.insert(String(value), "reminder");
      this.prompt.isWarned = true;
    } else if (kind === "notice") {
      const turn = this.turns.at(-1);
      if (turn && meta?.corrects) turn.corrected = String(meta.corrects);
      this.add(userText(String(value)), "notice");
    } else if (kind === "model") {
      this.#isAltered = false;
      this.#refused = error?.code === "invalid_request" || error?.code === "context_overflow";
      if (!error) this.#reply(value as Reply);
    }
  }

  #screen(index: number, { texts, block }: Screened): void {
    this.#uncheckable = undefined;
    this.unscreened = this.unscreened.filter((other) => other !== index);
    if (block !== undefined && index === this.request) this.refusal = block;
    if (block === undefined && !texts) return;
    const [given, left] = [this.messages[index] as Message, [...(texts ?? [])]];
    const content = given.content.map((part) => (part.type === "text" ? { ...part, text: left.shift() ?? "" } : part));
    const message = Object.freeze(texts ? ({ ...given, content } as Message) : userText(prompts.withheld));
    this.messages[index] = message;
    this.prompt.replace(index, message);
  }

  #brief(name: string, { recalled, pinned }: Briefing): void {
    const [before, lines] = [this.desk.pins.get(name)?.text, new Set(pinned?.split("\n"))];
    const withdrawn = before
      ?.split("\n")
      .filter((line) => !lines.has(line))
      .join("\n");
    if (withdrawn) this.prompt.insert(prompts.unpinned(withdrawn), "notice");
    if (this.desk.pin(name, pinned) && pinned) this.prompt.insert(prompts.pinned([pinned]), "pinned");
    if (recalled) this.prompt.insert(recalled, "recalled");
  }

  #compact(compaction: (Compaction & { scale: number }) | undefined): void {
    this.#isAltered = false;
    this.#hasFailedSummary = !compaction;
    if (!compaction) return;
    this.prompt.compact(compaction);
    this.scale = compaction.scale;
    this.measured = undefined;
    this.isStuck = false;
  }

  #reply(reply: Reply): void {
    const { content, origin } = reply;
    const calls = callsOf(content);
    const turn: TurnRecord = { reply, calls, results: [] };
    this.turns.push(turn);
    this.unscreened = [];
    this.#uncheckable = undefined;
    const text = textOf(content);
    if (text.trim()) this.text = text;
    if (content.length > 0) this.add({ role: "assistant", content, origin });
    this.prompt.accepted = this.prompt.messages.length;
    const positions = new Map(calls.map((call, position) => [call.toolCallId, position]));
    if (calls.length > 0)
      this.#open = { turn, positions, started: new Set(), pinned: new Set(), missing: calls.length };
  }

  #answer(position: number, outcome: Outcome): void {
    const open = this.#open;
    if (!open || open.turn.results[position]) return;
    const { calls, results } = open.turn;
    results[position] = outcome;
    if (--open.missing > 0) return;
    this.#open = undefined;
    const content = calls.map(({ toolCallId, toolName }, index) => {
      return { type: "tool-result", toolCallId, toolName, output: outputOf(results[index] as Outcome) } as const;
    });
    this.add({ role: "tool", content });
    const index = this.messages.length - 1;
    for (const part of open.pinned) {
      const { toolName, input } = calls[part] as ToolCallPart;
      const name = `${toolName} ${canonical(input)}`;
      this.desk.pin(name, `${name} gave:\n${piecesOf({ role: "tool", content }, index)[part]?.text}`, { index, part });
    }
    for (const held of this.#held.splice(0)) this.add(...held);
  }

  #takeSteers(count: number): void {
    for (const message of this.steers.splice(0, count).flatMap(messagesOf)) this.add(message);
  }
}
