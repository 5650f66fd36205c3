// The evidence for `grounded` arguments: what a thread has learnt from anyone but its models. It is read only for a call
// that needs it, and is kept as a checkpoint whose parts are indexed by the words in them.

import type { Json } from "../../util/json.ts";
import { escapeRegExp } from "../../util/text.ts";
import type { JournalEvent } from "../journal/events.ts";
import { isWithin } from "../journal/events.ts";
import type { Fence, JournalPosition, Store } from "../journal/store.ts";
import type { Message, ReplyPart } from "../model/messages.ts";
import type { RunRef } from "./checkpoint.ts";
import { commitsOf, MIN_EVENTS, seal, unseal } from "./checkpoint.ts";
import { isFileData } from "./files.ts";
import { messagesOf } from "./input.ts";
import type { Ended } from "./records.ts";
import { Decoder } from "./records.ts";
import { DroppedRanges } from "./rewinds.ts";

/** The texts that values can be taken from, with the arguments of the call that may only be echoing them. */
interface Source {
  gave: string[];
  asked?: string[];
  /** The call may have stored its arguments, for a later call to read back. */
  stores?: boolean;
}

/** One part of the checkpoint. */
interface Chunk {
  isFirst: boolean;
  sources: Source[];
}

/** The fold that finds the sources in a thread's events. */
class Evidence {
  threadId = "";
  position: JournalPosition | undefined;
  /** Those since the last checkpoint. */
  sources: Source[] = [];
  decoder = new Decoder();
  dropped = new DroppedRanges();
  /** The paths of the running calls that may store what they are given. */
  private storing = new Set<string>();
  /** The paths of the workflows that are running as tools, and in which no model has spoken. */
  private workflows = new Set<string>();
  private instructions: string | undefined;
  /** The arguments of the imported calls and of a provider's own calls that have no result yet, by id. */
  private inputs = new Map<string, Json>();

  apply(event: JournalEvent): void {
    const record = this.decoder.decode(event);
    switch (record.type) {
      case "run-created":
        this.dropped.begin(record);
        this.storing.clear();
        this.workflows.clear();
        this.#add(record.data);
        // A model has written the input of a reminder's run.
        if (record.schedule?.setBy !== undefined) break;
        if (record.kind === "workflow") this.#add(record.input);
        else this.#said(record.input);
        break;
      case "steered":
        this.#said(record.input);
        break;
      case "noted":
        if (this.dropped.isSkipped) break;
        if (record.kind === "given") this.#said(record.value);
        if (record.kind !== "setup" || record.value.instructions === this.instructions) break;
        this.instructions = record.value.instructions;
        this.#add(this.instructions);
        break;
      case "decided": {
        const { input, answer, reason, output } = record.decision;
        // A signal counts once its wait has accepted it.
        if (!record.isSignal) this.#add([input, answer, reason, output]);
        break;
      }
      case "started":
        if (record.kind === "call" && record.meta.runs === "workflow") this.workflows.add(record.path);
        if (record.kind === "call" && record.effect && record.effect !== "read") this.storing.add(record.path);
        if (record.kind === "workflow") this.#add(record.input);
        if (record.kind === "model")
          for (const path of this.workflows) if (isWithin(record.path, path)) this.workflows.delete(path);
        break;
      case "ended":
        if (record.kind === "call") this.#called(record);
        else if (record.kind === "signal") this.#add(record.value);
        else if (record.kind === "background")
          for (const { isEvidence, value, input, edited } of record.value?.reports ?? []) {
            this.#add(edited);
            if (isEvidence) this.#add([value?.output, value?.shown?.value], { asked: input });
          }
        else if (record.kind === "model" && !record.error) this.#results([record.value]);
        break;
    }
  }

  #add(gave: unknown, call?: { asked: unknown; stores?: boolean }): void {
    // A dropped run gives nothing, but what its calls have stored can still be read back.
    const source: Source = {
      gave: this.dropped.isSkipped ? [] : textsIn(gave),
      ...(call && { asked: textsIn(call.asked), stores: call.stores }),
    };
    if (source.gave.length > 0 || source.stores) this.sources.push(source);
  }

  #said(input: Json | undefined): void {
    const messages = messagesOf(input);
    for (const { role, content } of messages)
      if (role === "user") this.#add(content.map((part) => (part.type === "text" ? part.text : undefined)));
    this.#results(messages);
  }

  /** The results that imported messages hold, and those of the tools that a provider has run. */
  #results(messages: readonly Pick<Message, "content">[]): void {
    for (const part of messages.flatMap(({ content }): readonly ReplyPart[] => content)) {
      if (part.type === "tool-call" && (part.providerExecuted || messages.length > 1))
        this.inputs.set(part.toolCallId, part.input);
      if (part.type !== "tool-result") continue;
      if (!part.output.type.startsWith("error"))
        this.#add(part.output.value, { asked: this.inputs.get(part.toolCallId) });
      this.inputs.delete(part.toolCallId);
    }
  }

  #called({ path, meta, value, call }: Extract<Ended, { kind: "call" }>): void {
    const stores = this.storing.delete(path);
    // A sub-agent's answer is a model's words, and so are notes. What its tools returned is counted where they ran.
    const isModels = meta.runs !== undefined && !this.workflows.delete(path);
    if (!call || !value || isModels || meta.own || meta.computed) return;
    this.#add([value.output, value.shown?.value], { asked: call.part.input, stores });
  }
}

/** Every string, number and key in a value. */
function textsIn(value: unknown): string[] {
  if (typeof value === "string" || typeof value === "number") return [String(value)];
  if (typeof value !== "object" || value === null) return [];
  if (Array.isArray(value)) return value.flatMap(textsIn);
  // A file's base64 holds every short id by chance.
  if ("mediaType" in value && "data" in value) return [];
  return Object.entries(value).flatMap(([key, item]) => [key, ...textsIn(item)]);
}

/** What continues an id. Scripts that are written without spaces do not. */
const WORD = "[\\p{Script=Latin}\\p{Script=Cyrillic}\\p{Script=Greek}\\p{N}_]";
/** The term of a part that every search reads: the first part, and one that is too large to index. */
const ALWAYS = 0;
const MAX_INDEXED = 4_000_000;
const PARTS_AT_A_TIME = 4;

const wordsIn = (text: string): string[] => text.match(new RegExp(`${WORD}+(?:[-.@]${WORD}+)*`, "gu")) ?? [];

/** The whole words of a text, and its amounts in their shortest form. */
function termsIn(text: string): string[] {
  const words = wordsIn(text);
  const amounts = [...words, ...(text.match(/\d+(?:,\d{3})+(?:\.\d+)?/g) ?? [])].filter((word) =>
    /^\d+[.,][\d.,]+$/.test(word),
  );
  return [...words, ...amounts.map((amount) => String(Number(amount.replaceAll(",", ""))))];
}

/** A term that every text has which holds the value. A value in a script without spaces has none. */
const termFor = (value: string | number): string | undefined =>
  wordsIn(String(value)).sort((a, b) => b.length - a.length)[0];

const termCode = (term: string): number => process.getBuiltinModule("node:zlib").crc32(term) | 0;

/** Finds a value where it is not part of a longer one, as 12 is of "123", "A-12" and "12.50". */
function matcher(value: string | number): (text: string) => boolean {
  const literal = escapeRegExp(String(value));
  const find = (body: string) => new RegExp(`(?<!${WORD}[-.@]?)${body}(?![-.@]?${WORD})`, "u");
  if (typeof value === "string") {
    const pattern = find(literal);
    return (text) => literal !== "" && pattern.test(text);
  }
  // An amount is the same number however it is written.
  const amount = literal.replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ",?"));
  const zeros = Number.isInteger(value) ? "(?:\\.0+)?" : "0*";
  // Neither half of "1,500" is a number of its own, while "101,102" may well be a list.
  const pattern = find(
    `(?!(?<=\\b\\d\\d?(?:,\\d{3})*,)\\d{3}\\b)${amount}${zeros}(?!(?<=\\b\\d\\d?(?:,\\d{3})*),\\d{3}\\b)`,
  );
  // The second test makes a search of the text agree with a search of the index.
  return (text) => pattern.test(text) && termsIn(text).includes(String(termFor(value)));
}

/** Where evidence is read and saved: the thread as far as the end of a run. */
export interface EvidenceSource extends RunRef {
  store: Store;
  fence: Fence;
}

/** Brings the index up to date. Returns the sources that it does not hold yet, and whether it holds any. */
export async function indexEvidence(
  source: EvidenceSource,
  rebuild = false,
  rewinds?: DroppedRanges,
): Promise<{ recent: Source[]; hasParts: boolean }> {
  const { store, fence, id, threadId, isBackground } = source;
  const found = rebuild ? undefined : unseal<Evidence>(await store.checkpoint(threadId, "evidence"));
  const saved = found?.threadId === threadId ? found : undefined;
  const evidence = Object.assign(new Evidence(), saved, {
    threadId,
    decoder: Object.assign(new Decoder(), saved?.decoder),
    dropped: Object.assign(new DroppedRanges(), saved?.dropped),
  });
  if (rewinds) evidence.dropped.expect(rewinds);
  let [unsaved, isPast] = [0, true];
  for await (const page of commitsOf(store, id, evidence.position)) {
    for (const { events } of page) for (const event of events) evidence.apply(event);
    isPast &&= page.length === 0;
    // A run in the background does not hold the thread, so it saves nothing.
    if (evidence.dropped.staleFrom !== undefined || isBackground) continue;
    unsaved += page.reduce((sum, { events }) => sum + events.length, 0);
    const { runId, after } = page.at(-1) ?? {};
    if (unsaved < MIN_EVENTS || runId === undefined || after === undefined) continue;
    const chunk: Chunk = { isFirst: !evidence.position, sources: evidence.sources };
    const position = { runId, after };
    [evidence.position, evidence.sources, unsaved] = [position, [], 0];
    const part = { body: seal(chunk), terms: termsOfChunk(chunk) };
    await store.saveCheckpoint(fence, { name: "evidence", position, body: seal(evidence), reset: chunk.isFirst, part });
  }
  if (evidence.dropped.staleFrom !== undefined && !rewinds) return indexEvidence(source, true, evidence.dropped);
  // Later runs may have taken the index past it.
  if (isBackground && isPast) for (const event of await store.read(id, 0, undefined, isFileData)) evidence.apply(event);
  return { recent: evidence.sources, hasParts: evidence.position !== undefined };
}

function termsOfChunk({ isFirst, sources }: Chunk): number[] {
  const texts = sources.flatMap(({ gave, asked = [], stores }) => (stores ? [...gave, ...asked] : gave));
  if (isFirst || texts.reduce((sum, text) => sum + text.length, 0) > MAX_INDEXED) return [ALWAYS];
  return [...new Set([...new Set(texts.flatMap(termsIn))].map(termCode))];
}

/** The first of some values that occurs, whole, in nothing but what a model wrote. */
export async function findInvented<Value extends string | number>(
  source: EvidenceSource,
  values: readonly Value[],
  rebuild = false,
): Promise<Value | undefined> {
  const { recent, hasParts } = await indexEvidence(source, rebuild);
  for (const value of values) {
    const isGiven = await search(source, value, recent, hasParts);
    if (isGiven === "damaged" && !rebuild) return findInvented(source, values, true);
    if (isGiven !== true) return value;
  }
  return undefined;
}

async function search(
  { store, threadId }: EvidenceSource,
  value: string | number,
  recent: Source[],
  hasParts: boolean,
): Promise<boolean | "damaged"> {
  const matches = matcher(value);
  // Once a call may have stored the value, no later result counts: it could be reading the model's own word back.
  let isStored = false;
  const gives = ({ gave, asked, stores }: Source) => {
    const isEcho = asked?.some(matches) ?? false;
    const counts = !isEcho && !(isStored && asked) && gave.some(matches);
    isStored ||= isEcho && stores === true;
    return counts;
  };
  if (recent.some((source) => !source.asked && gives(source))) return true;

  const term = termFor(value);
  const terms = term === undefined ? undefined : ([termCode(term), ALWAYS] as const);
  for (let after = 0, isLast = !hasParts; !isLast; ) {
    const parts = await store.checkpointParts(threadId, "evidence", { terms, after, limit: PARTS_AT_A_TIME });
    const chunks = parts.map(({ body }) => unseal<Chunk>(body));
    if (chunks.includes(undefined) || (after === 0 && !chunks[0]?.isFirst)) return "damaged";
    if (chunks.some((chunk) => chunk?.sources.some(gives))) return true;
    [after, isLast] = [parts.at(-1)?.n ?? 0, parts.length < PARTS_AT_A_TIME];
  }
  return recent.some(gives);
}
