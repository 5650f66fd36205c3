import { type Message, userText } from "../model/messages.ts";
import { type Cut, type Piece, piecesOf, withCut } from "./cut.ts";
import { unsign } from "./rewrite.ts";
import { tokensOf } from "./tokens.ts";

/** Where a message came from. Only `"user"` is the user's own words, and a `"reminder"` holds until the next compaction. */
export type Source = "user" | "model" | "tool" | "notice" | "recalled" | "pinned" | "summary" | "reminder";

/** What is known of one message of the prompt. `index` is its place in the transcript, if it is part of the conversation. */
export interface Slot {
  source: Source;
  index?: number;
}

/** A compaction as the journal keeps it. Positions are those of the prompt before it. */
export interface Compaction {
  cuts: Cut[];
  /** The messages before this position go, except the `kept` ones, and `pinned` and `summary` stand in their place. */
  from?: number;
  kept?: number[];
  pinned?: string;
  summary?: string;
  /** Put near the end. */
  reminder?: string;
}

/** What a model is sent of a transcript. Once sent, it only grows, except at a boundary. */
export class Prompt {
  messages: Message[] = [];
  slots: Slot[] = [];
  /** How many of the messages a model has read or written. The rest can be changed without a boundary. */
  accepted = 0;
  /** Whether anything, and whether any of the user's words, can now only be read through a handle. */
  readonly lacks = { anything: false, words: false };
  /** Whether the model has been told of the next compaction. */
  isWarned = false;
  readonly #originals: readonly Message[];
  /** Running totals before each position, as far as anyone has asked. */
  #totals = [{ all: 0, memory: 0, lasting: 0, opaque: 0 }];

  constructor(originals: readonly Message[]) {
    this.#originals = originals;
  }

  add(message: Message, slot: Slot): void {
    this.messages.push(message);
    this.slots.push(slot);
  }

  /** Adds a message of our own, ahead of any words of the user that wait for an answer. */
  insert(text: string, source: Source): void {
    const waiting = this.slots.findIndex((slot, position) => position >= this.accepted && slot.source === "user");
    const position = this.#isReply(waiting) ? waiting : this.slots.length;
    this.messages.splice(position, 0, Object.freeze(userText(text)));
    this.slots.splice(position, 0, { source });
    this.#changed(position);
  }

  /** Estimated tokens of the messages before a position: in all, of memory, and of what a compaction keeps. `opaque` counts those that cannot be judged. */
  totals(end = this.messages.length): Record<"all" | "memory" | "lasting" | "opaque", number> {
    for (let position = this.#totals.length - 1; position < end; position++) {
      const { all, memory, lasting, opaque } = this.totals(position);
      const message = this.messages[position] as Message;
      const { source } = this.slots[position] as Slot;
      const tokens = tokensOf(message);
      const isMemory = source === "recalled" || source === "pinned";
      this.#totals.push({
        all: all + tokens,
        memory: memory + (isMemory ? tokens : 0),
        lasting: lasting + (source === "user" || source === "pinned" ? tokens : 0),
        opaque: opaque + Number(isOpaque(message)),
      });
    }
    return this.#totals[end] as ReturnType<Prompt["totals"]>;
  }

  /** Estimated tokens of the messages from one position up to another. */
  tokens(start = 0, end = this.messages.length): number {
    return this.totals(end).all - this.totals(start).all;
  }

  /** What the user's words and pinned facts leave of some room, for work. They give way before it is less than a fifth. */
  free(room: number): number {
    return Math.max(room - this.totals().lasting, room / 5);
  }

  /** The pieces of the message at a position, as they were before any cut. */
  pieces(position: number): Piece[] {
    const index = this.slots[position]?.index;
    return index === undefined ? [] : piecesOf(this.#originals[index] as Message, index);
  }

  cut(cuts: readonly Cut[]): void {
    let pieces: Piece[] = [];
    for (const [count, cut] of cuts.entries()) {
      const [position, part] = cut;
      if (position !== cuts[count - 1]?.[0]) pieces = this.pieces(position);
      this.messages[position] = Object.freeze(withCut(this.messages[position] as Message, pieces[part] as Piece, cut));
      this.lacks.anything = true;
      this.lacks.words ||= this.slots[position]?.source === "user";
      this.#changed(position);
    }
  }

  compact({ cuts, from = 0, kept = [], pinned, summary, reminder }: Compaction): void {
    this.cut(cuts);
    const { messages, slots } = this;
    const stays = new Set(kept);
    [this.messages, this.slots] = [[], []];
    for (let position = 0; position <= slots.length; position++) {
      if (position === from && pinned) this.add(Object.freeze(userText(pinned)), { source: "pinned" });
      if (position === from && summary) this.add(Object.freeze(userText(summary)), { source: "summary" });
      const slot = slots[position];
      if (!slot || slot.source === "reminder") continue;
      if (position >= from || stays.has(position)) this.add(unsign(messages[position] as Message), slot);
      else this.lacks.words ||= slot.source === "user";
    }
    this.accepted = this.slots.findLastIndex(({ source }) => source === "model" || source === "summary") + 1;
    this.lacks.anything = true;
    this.isWarned = false;
    this.#changed(0);
    if (reminder) this.insert(reminder, "reminder");
  }

  /** Puts another message in the place of the transcript's at `index`. */
  replace(index: number, message: Message): void {
    const position = this.slots.findLastIndex((slot) => slot.index === index);
    if (position < 0) return;
    this.messages[position] = message;
    this.#changed(position);
  }

  /** Changes every message from a position on. */
  rewrite(change: (message: Message) => Message, start = 0): void {
    this.messages = this.messages.map((message, position) => (position < start ? message : change(message)));
    this.#changed(start);
  }

  /** Whether only messages of the user's role follow a position, so that nothing put there can part a call from its result. */
  #isReply(position: number): boolean {
    return position >= 0 && this.messages.slice(position).every(({ role }) => role === "user");
  }

  #changed(position: number): void {
    this.#totals.length = Math.min(this.#totals.length, position + 1);
  }
}

const isOpaque = ({ content }: Message): boolean =>
  content.some(
    (part) =>
      part.type === "file" ||
      (part.type === "reasoning" && part.providerOptions !== undefined) ||
      (part.type === "tool-result" && part.output.type === "content"),
  );
