import type { Message, ReplyPart } from "../model/messages.ts";
import { userText } from "../model/messages.ts";
import type { Piece } from "./cuts.ts";
import { piecesOf, unsign, withCut } from "./cuts.ts";
import { transcriptPrompts } from "./prompts.ts";
import { tokensOf } from "./tokens.ts";
import type { Compaction, Cut, Excerpts, Sentence } from "./values.ts";

/** Where a message came from. Only `"user"` is the user's own message, a `"report"` is a background call's result, and a `"reminder"` holds until the next compaction. */
export type Source =
  "user" | "excerpts" | "model" | "tool" | "report" | "notice" | "recalled" | "pinned" | "summary" | "reminder";

/** What is known of one message of the prompt. */
export interface Slot {
  source: Source;
  /** Its place in the transcript, if it is part of the conversation. */
  index?: number;
  /** It has the user's role, but a model or someone outside wrote it. It is never excerpted. */
  untrusted?: true;
  /** Of a report: the tool that was called. */
  tool?: string;
  /** The message before it was cut. `"stored"` means that it is in a part of the checkpoint, and has not been loaded. */
  original?: Message | "stored";
}

/** Estimated tokens: in all, of memory, and of what a compaction keeps. `opaque` counts messages that cannot be judged. */
type Totals = Record<"all" | "memory" | "lasting" | "opaque", number> & {
  /** The files of the user's latest message that has any. A document's true size is known only from a provider's report. */
  attached?: { position: number; tokens: number; hasDocuments: boolean };
};

/** What a model is sent of a transcript. Once sent, it only grows, except at a compaction or a change of setup. */
export class Prompt {
  messages: Message[] = [];
  slots: Slot[] = [];
  /** How many of the messages a model has read or written. The rest can be changed without breaking a cache. */
  accepted = 0;
  /** Whether anything, and whether any of the user's words, can now only be read through a handle. */
  readonly lacks = { anything: false, words: false };
  /** What the messages with the source `"excerpts"` show. */
  excerpts: Excerpts = { sentences: [] };
  /** Whether the model has been told of the next compaction. */
  isWarned = false;
  /** Running totals before each position, as far as anyone has asked. */
  #totals: Totals[] = [{ all: 0, memory: 0, lasting: 0, opaque: 0 }];

  add(message: Message, slot: Slot): void {
    this.messages.push(message);
    this.slots.push(slot);
  }

  /** Adds a message of our own, ahead of any words of the user that wait for an answer. */
  insert(text: string, source: Source): void {
    const waiting = this.slots.findIndex((slot, position) => position >= this.accepted && slot.source === "user");
    // Only if nothing but the user's role follows can a message there not part a call from its result.
    const isSafe = waiting >= 0 && this.messages.slice(waiting).every(({ role }) => role === "user");
    const position = isSafe ? waiting : this.slots.length;
    this.messages.splice(position, 0, Object.freeze(userText(text)));
    this.slots.splice(position, 0, { source });
    this.#changed(position);
  }

  /** The totals of the messages before a position. */
  totals(end = this.messages.length): Totals {
    const totals = this.#totals;
    for (let position = totals.length - 1; position < end; position++) {
      const { all, memory, lasting, opaque, attached } = totals[position] as Totals;
      const message = this.messages[position] as Message;
      const { source } = this.slots[position] as Slot;
      const tokens = tokensOf(message);
      totals.push({
        all: all + tokens,
        memory: memory + (source === "recalled" || source === "pinned" ? tokens : 0),
        lasting: lasting + (source === "user" || source === "excerpts" || source === "pinned" ? tokens : 0),
        opaque: opaque + Number(message.content.some(isOpaque)),
        attached: (source === "user" && attachmentsOf(message, position)) || attached,
      });
    }
    return totals[end] as Totals;
  }

  /** Estimated tokens of the messages from one position up to another. */
  tokens(start = 0, end = this.messages.length): number {
    return this.totals(end).all - this.totals(start).all;
  }

  /** The room for work that the user's words and pinned facts leave. They are cut before it is less than a fifth. */
  free(room: number): number {
    return Math.max(room - this.totals().lasting, room / 5);
  }

  /** The pieces of the message at a position, as they were before any cut. */
  pieces(position: number): Piece[] {
    const { index, original = this.messages[position] } = this.slots[position] ?? {};
    if (original === "stored") throw new Error(`Message ${index} is needed, and has not been loaded.`);
    return index === undefined || !original ? [] : piecesOf(original, index);
  }

  cut(cuts: readonly Cut[]): void {
    let pieces: Piece[] = [];
    for (const [count, cut] of cuts.entries()) {
      const [position, part, ...kept] = cut;
      const { index = 0, original } = this.slots[position] as Slot;
      // Clearing a piece keeps nothing of it, and so needs no original.
      if (original === "stored")
        pieces = kept.some(Boolean) ? this.pieces(position) : piecesOf(this.messages[position] as Message, index);
      else if (position !== cuts[count - 1]?.[0]) pieces = this.pieces(position);
      this.#show(position, Object.freeze(withCut(this.messages[position] as Message, pieces[part] as Piece, cut)));
      this.lacks.anything = true;
      this.lacks.words ||= this.slots[position]?.source === "user";
    }
  }

  compact({ cuts, from = 0, kept = [], excerpts, pinned, summary, reminder }: Compaction): void {
    this.cut(cuts);
    const { messages, slots } = this;
    const stays = new Set(kept);
    [this.messages, this.slots] = [[], []];
    if (from > 0) this.excerpts = excerpts ?? { sentences: [] };
    let waiting = excerpts?.sentences ?? [];
    // Excerpts stand among the messages that stay whole, so that a change to a rule always comes after the rule.
    const addExcerpts = (before: number) => {
      const lines = linesOf(waiting.filter(({ index }) => index < before)).map((line) => `- ${line}`);
      if (lines.length === 0) return;
      if (waiting === excerpts?.sentences) lines.unshift(transcriptPrompts.excerpts(excerpts.isPartial === true));
      this.add(Object.freeze(userText(lines.join("\n"))), { source: "excerpts" });
      waiting = waiting.filter(({ index }) => index >= before);
    };
    for (let position = 0; position <= slots.length; position++) {
      if (position === from) addExcerpts(Number.POSITIVE_INFINITY);
      else if (stays.has(position) && slots[position]?.source === "user") addExcerpts(slots[position]?.index ?? 0);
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

  /** Puts another message in the place of the transcript's at `index`, and of its original too. */
  replace(index: number, message: Message): void {
    const position = this.slots.findLastIndex((slot) => slot.index === index);
    if (position >= 0) this.replaceAt(position, message);
  }

  /** The same for a position of the prompt. */
  replaceAt(position: number, message: Message): void {
    // A request that is in progress may hold the list.
    this.messages = [...this.messages];
    this.#show(position, message);
    (this.slots[position] as Slot).original = undefined;
  }

  /** Changes every message from a position on. */
  rewrite(change: (message: Message) => Message, start = 0): void {
    // A request that is in progress may hold the list.
    this.messages = [...this.messages];
    for (let position = start; position < this.messages.length; position++)
      this.#show(position, change(this.messages[position] as Message));
  }

  #show(position: number, message: Message): void {
    const shown = this.messages[position] as Message;
    if (message === shown) return;
    if (shown.role !== "assistant") (this.slots[position] as Slot).original ??= shown;
    this.messages[position] = message;
    this.#changed(position);
  }

  #changed(position: number): void {
    this.#totals.length = Math.min(this.#totals.length, position + 1);
  }
}

/** One text for each message that the sentences are from, with an ellipsis wherever some between them are left out. */
export function linesOf(sentences: readonly Sentence[]): string[] {
  const lines = new Map<number, string>();
  for (const [place, { index, n, text }] of sentences.entries()) {
    const line = lines.get(index);
    lines.set(index, line === undefined ? text : `${line}${sentences[place - 1]?.n === n - 1 ? "" : "… "}${text}`);
  }
  return [...lines.values()].map((line) => line.trim());
}

function attachmentsOf({ content }: Message, position: number): Totals["attached"] {
  const files = (content as readonly ReplyPart[]).filter(
    (part) => part.type === "file" || (part.type === "text" && part.file),
  );
  if (files.length === 0) return undefined;
  const hasDocuments = files.some((part) => part.type === "file" && !part.mediaType.startsWith("image/"));
  return { position, tokens: tokensOf({ role: "assistant", content: files }), hasDocuments };
}

const isOpaque = (part: ReplyPart): boolean =>
  part.type === "file" ||
  (part.type === "reasoning" && part.providerOptions !== undefined) ||
  (part.type === "tool-result" && part.output.type === "content");
