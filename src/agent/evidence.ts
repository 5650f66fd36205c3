import { messagesOf } from "../context/import.ts";
import type { CallResult } from "../context/results.ts";
import { type EventOf, isWithin, type JournalEvent, type StoredDecision } from "../journal/events.ts";
import type { Json } from "../journal/json.ts";
import { escapeRegExp } from "../journal/text.ts";
import type { Message, Reply, ToolCallPart } from "../model/messages.ts";

/** Something that values can be taken from, with the arguments that it may only be echoing. */
interface Source {
  gave: unknown;
  asked?: unknown;
  /** The call may have stored its arguments, for a later one to read back. */
  stores?: boolean;
}

/** What a thread has learnt from anyone but its models. */
export class Evidence {
  readonly #sources: Source[] = [];
  /** The paths of the calls in flight that may store what they are given. */
  readonly #storing = new Set<string>();
  /** The paths of the workflows that are at work as tools, and in which no model has spoken. */
  readonly #workflows = new Set<string>();
  readonly #instructions = new Set<unknown>();
  readonly #calls = new Map<string, ToolCallPart>();

  /** Whether a value occurs, whole, in something that a model did not write. */
  gave(value: string | number): boolean {
    const matches = matcher(value);
    let isStored = false;
    for (const { gave, asked, stores } of this.#sources) {
      const isEcho = asked !== undefined && holds(asked, matches);
      if (!isEcho && !(isStored && asked !== undefined) && holds(gave, matches)) return true;
      isStored ||= isEcho && stores === true;
    }
    return false;
  }

  apply(event: JournalEvent): void {
    switch (event.type) {
      case "run-created":
        this.#storing.clear();
        this.#calls.clear();
        this.#workflows.clear();
        this.#sources.push({ gave: event.data });
        if (event.kind === "workflow") this.#sources.push({ gave: event.input });
        else this.#said(event.input);
        break;
      case "steered":
        this.#said(event.input);
        break;
      case "noted":
        if (event.kind === "setup") this.#instructed(Object(event.value).instructions);
        else if (event.kind === "given") this.#said(event.value as Json);
        break;
      case "decided": {
        const { input, answer, reason, output }: StoredDecision = event.decision;
        this.#sources.push({ gave: [input, answer, reason, output] });
        break;
      }
      case "started":
        if (event.kind === "call" && event.meta?.runs === "workflow") this.#workflows.add(event.path);
        if (event.kind === "model")
          for (const path of this.#workflows) if (isWithin(event.path, path)) this.#workflows.delete(path);
        if (event.kind === "call" && event.effect && event.effect !== "read") this.#storing.add(event.path);
        else if (event.kind === "workflow" && event.input !== undefined) this.#sources.push({ gave: event.input });
        break;
      case "ended":
        if (event.kind === "call") this.#called(event);
        else if (event.kind === "direct") this.#replied({ content: [event.value as ToolCallPart] });
        else if (event.kind === "model" && !event.error) this.#replied(event.value as Reply);
        break;
    }
  }

  #instructed(text: unknown): void {
    if (!this.#instructions.has(text)) this.#sources.push({ gave: text });
    this.#instructions.add(text);
  }

  #said(input: Json | undefined): void {
    if (typeof input === "string") return void this.#sources.push({ gave: input });
    for (const message of messagesOf(input)) {
      if (message.role === "user") this.#sources.push({ gave: textsOf(message) });
      else this.#replied(message);
    }
  }

  #replied({ content }: Pick<Message, "content">): void {
    for (const part of content) {
      if (part.type === "tool-call") this.#calls.set(part.toolCallId, part);
      if (part.type !== "tool-result" || part.output.type.startsWith("error")) continue;
      this.#sources.push({ gave: part.output.value, asked: this.#calls.get(part.toolCallId)?.input ?? null });
    }
  }

  #called({ path, meta, value, error }: EventOf<"ended">): void {
    const call = this.#calls.get(String(meta?.id));
    const stores = this.#storing.delete(path);
    const isModels = meta?.runs !== undefined && !this.#workflows.delete(path);
    if (!call) return;
    this.#calls.delete(call.toolCallId);
    // A sub-agent's answer is a model's words, and so are notes. What tools gave has been counted where they ran.
    if (error || isModels || meta?.own || meta?.computed) return;
    const { output, shown } = value as CallResult;
    this.#sources.push({ gave: [output, shown?.value], asked: call.input, stores });
  }
}

const textsOf = ({ content }: Message) => content.map((part) => (part.type === "text" ? part.text : undefined));

function holds(value: unknown, matches: (text: string) => boolean): boolean {
  if (typeof value === "string" || typeof value === "number") return matches(String(value));
  if (typeof value !== "object" || value === null) return false;
  if (Array.isArray(value)) return value.some((item) => holds(item, matches));
  // A file's base64 holds every short id by chance.
  if ("mediaType" in value && "data" in value) return false;
  return Object.entries(value).some(([key, item]) => matches(key) || holds(item, matches));
}

/** What continues an id. Scripts that are written without spaces do not. */
const WORD = "[\\p{Script=Latin}\\p{Script=Cyrillic}\\p{Script=Greek}\\p{N}_]";

/** Finds a value where it is not part of a longer one, as 12 is of "123", "A-12" and "12.50". */
function matcher(value: string | number): (text: string) => boolean {
  const literal = escapeRegExp(String(value));
  // An amount is the same number however it is written.
  const body =
    typeof value === "number"
      ? literal.replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ",?")) +
        (Number.isInteger(value) ? "(?:\\.0+)?" : "0*")
      : literal;
  // Neither half of "1,500" is a number of its own, while "101,102" may well be a list.
  const [before, after] =
    typeof value === "number"
      ? ["(?!(?<=\\b\\d\\d?(?:,\\d{3})*,)\\d{3}\\b)", "(?!(?<=\\b\\d\\d?(?:,\\d{3})*),\\d{3}\\b)"]
      : ["", ""];
  const pattern = new RegExp(`(?<!${WORD}[-.@]?)${before}${body}${after}(?![-.@]?${WORD})`, "u");
  return (text) => literal !== "" && pattern.test(text);
}
