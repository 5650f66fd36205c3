import type { EventOf, JournalEvent, Outcome } from "../journal/events.ts";
import type { Json, JsonObject } from "../journal/json.ts";
import { callsOf, type Message, type Reply, type ToolCallPart, textOf, userText } from "../model/messages.ts";
import type { ToolDefinition } from "../model/request.ts";
import { messagesOf } from "./import.ts";
import { prompts } from "./prompts.ts";
import { outputOf } from "./results.ts";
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
  fingerprint: Record<"model" | "tools" | "instructions" | "memory" | "state", string>;
}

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

/** The conversation of one agent, folded from the journal. Every call in it is followed by exactly one result. */
export class Transcript {
  /** All that was said. */
  readonly messages: Message[] = [];
  /** What the model is sent. It only grows, except at a boundary. */
  prompt: Message[] = [];
  setup: Partial<Setup> = {};
  measured: Measured | undefined;
  /** The fields below are those of the latest run. */
  turns: TurnRecord[] = [];
  fingerprint: SetupNote["fingerprint"] | undefined;
  /** The latest thing that the model said. */
  text = "";
  /** Messages that arrived during the run, and that the loop has yet to take in. */
  steers: Json[] = [];
  #open: { turn: TurnRecord; positions: Map<string, number>; started: Set<number>; missing: number } | undefined;
  /** Messages that wait for the open turn's results, which must come first. */
  #held: Message[] = [];
  /** How much of the prompt a model is known to take, if it refused the rest. */
  #accepted = 0;
  #refused = false;
  /** The request in progress is not simply the prompt. */
  #isAltered = false;

  /** Begins a run. Whatever the last one left open is closed. */
  begin(input: Json | undefined): void {
    this.close();
    // Left as it is, what the provider refused would fail every later run of the thread.
    if (this.#refused)
      this.prompt = this.prompt.map((message, index) => (index < this.#accepted ? message : shrink(message)));
    this.#refused = false;
    this.turns = [];
    this.fingerprint = undefined;
    this.text = "";
    for (const message of messagesOf(input)) this.add(message);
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

  add(message: Message): void {
    if (this.#open && message.role === "user") return void this.#held.push(message);
    for (const part of message.content) Object.freeze(part);
    Object.freeze(message.content);
    this.messages.push(Object.freeze(message));
    this.prompt.push(message);
  }

  apply(event: JournalEvent): void {
    if (event.type === "steered") this.steers.push(event.input);
    else if (event.type === "spent") this.#measure(event);
    else if (event.type === "noted") this.#note(event);
    else if (event.type === "ended" && event.kind !== "call") this.#ended(event);
    else if (event.type === "started" || event.type === "abandoned" || event.type === "ended") {
      const position = event.kind === "call" ? this.#open?.positions.get(String(event.meta?.id)) : undefined;
      if (position === undefined) return;
      if (event.type === "started") this.#open?.started.add(position);
      else if (event.type === "abandoned") this.#open?.started.delete(position);
      else this.#answer(position, event.error ? { error: event.error } : { value: event.value });
    }
  }

  #measure({ model, usage: { inputTokens = 0, outputTokens = 0, usd = 0, unreported } }: EventOf<"spent">): void {
    const messages = this.#isAltered ? undefined : this.prompt.length;
    if (!unreported) this.measured = { model, inputTokens, outputTokens, usd, messages };
  }

  #note({ kind, value }: EventOf<"noted">): void {
    if (kind === "given" || kind === "delegated") this.begin(value as Json);
    else if (kind === "request") this.#isAltered = true;
    else if (kind === "partial") {
      this.text = String(value);
      this.add({ role: "assistant", content: [{ type: "text", text: this.text }] });
    } else if (kind === "setup") {
      const { fingerprint, ...changes } = value as SetupNote;
      this.fingerprint = fingerprint;
      this.setup = { ...this.setup, ...changes };
      if (Object.keys(changes).length === 0) return;
      this.prompt = this.prompt.map(unsign);
      this.measured = undefined;
    }
  }

  #ended({ kind, value, error, meta }: EventOf<"ended">): void {
    if (kind === "steer") this.#takeSteers(Number(value));
    else if (kind === "notice") {
      const turn = this.turns.at(-1);
      if (turn && meta?.corrects) turn.corrected = String(meta.corrects);
      this.add(userText(String(value)));
    } else if (kind === "model") {
      this.#isAltered = false;
      this.#refused = error?.code === "invalid_request" || error?.code === "context_overflow";
      if (!error) this.#reply(value as Reply);
    }
  }

  #reply(reply: Reply): void {
    const { content, origin } = reply;
    const calls = callsOf(content);
    const turn: TurnRecord = { reply, calls, results: [] };
    this.turns.push(turn);
    if (textOf(content).trim()) this.text = textOf(content);
    if (content.length > 0) this.add({ role: "assistant", content, origin });
    this.#accepted = this.prompt.length;
    const positions = new Map(calls.map((call, position) => [call.toolCallId, position]));
    if (calls.length > 0) this.#open = { turn, positions, started: new Set(), missing: calls.length };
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
    for (const message of this.#held.splice(0)) this.add(message);
  }

  #takeSteers(count: number): void {
    for (const message of this.steers.splice(0, count).flatMap(messagesOf)) this.add(message);
  }
}
