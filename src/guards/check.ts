import type { RunContext } from "../index.ts";

/** What a check makes of a text: a reason to block it or to ask a person, or the text to use in its place. */
export type Finding = { block: string } | { ask: string } | { redact: string };

/** What a check is told beside the text. `toolName` is set for a call and for its result. */
export interface CheckContext extends RunContext {
  signal: AbortSignal;
  toolName?: string;
}

/** Looks at a text, and gives nothing if all is well. It may run more than once for one text. */
export interface Check {
  (text: string, ctx: CheckContext): Finding | undefined | PromiseLike<Finding | undefined>;
  /** Lets a reply be streamed through it. Without one, readers get the reply only once it has passed. */
  filterStream?(): (piece: string | undefined) => string;
}

/** What some checks have made of a value. */
export interface Checked<T> {
  value: T;
  block?: string;
  ask?: string;
}

/** Parts the texts of one value, so that a check sees them together. No pattern takes it for part of a word. */
const BETWEEN = "\n\u241e\n";

const NOTHING = {};

/** Takes all the texts in a value through some checks, in order. */
export async function inspect<T>(
  checks: readonly Check[],
  value: T,
  ctx: CheckContext,
  hasFiles = false,
): Promise<Checked<T>> {
  const map = (change: (text: string) => string) => mapTexts(value, change, hasFiles);
  const texts: string[] = [];
  map((text) => texts[texts.push(text) - 1] as string);
  const given = texts.join(BETWEEN);
  let [text, ask]: [string, string | undefined] = [given, undefined];
  for (const check of checks) {
    const finding = Object((await check(text, ctx)) ?? NOTHING);
    if ("block" in finding) return { value, block: String(finding.block) };
    if ("ask" in finding) ask ??= String(finding.ask);
    else if ("redact" in finding) text = String(finding.redact);
    // A check that gives `false`, say, must not pass for one that has found nothing.
    else if (finding !== NOTHING) throw new TypeError("A check gives { block }, { ask }, { redact } or nothing.");
  }
  if (text === given) return { value, ask };
  const pieces = text.split(BETWEEN);
  if (texts.length === 1) return { value: map(() => text), ask };
  if (pieces.length !== given.split(BETWEEN).length) return { value, block: "It could not be redacted." };
  let next = 0;
  const replace = (old: string) =>
    old
      .split(BETWEEN)
      .map(() => pieces[next++])
      .join(BETWEEN);
  return { value: map(replace), ask };
}

/** A copy of a value with each of its texts changed, keys included. With `hasFiles`, the data of a file is no text. */
export function mapTexts<T>(value: T, change: (text: string) => string, hasFiles = true, parents: unknown[] = []): T {
  if (typeof value === "string") return change(value) as T;
  if (typeof value !== "object" || value === null || isBytes(value)) return value;
  if (parents.includes(value) || parents.length > 100) return "[Circular]" as T;
  const inner = (item: unknown) => mapTexts(item, change, hasFiles, [...parents, value]);
  if ("toJSON" in value && typeof value.toJSON === "function") return inner(value.toJSON()) as T;
  if (value instanceof Error) return inner({ name: value.name, message: value.message }) as T;
  if (Array.isArray(value) || value instanceof Set) return Array.from(value, inner) as T;
  const entries = value instanceof Map ? [...value] : Object.entries(value);
  const isData = (key: unknown) => hasFiles && key === "data" && isFile(value);
  return Object.fromEntries(entries.map(([key, item]) => [change(String(key)), isData(key) ? item : inner(item)])) as T;
}

/** Whether a value is bytes, or a part that holds a file. */
export function isFile(value: unknown): boolean {
  const { type, data, mediaType, mimeType } = Object(value);
  const isPart = /^(file|image|audio)$/.test(type) && data !== undefined && typeof (mediaType ?? mimeType) === "string";
  return isPart || isBytes(value);
}

const isBytes = (value: unknown) =>
  value instanceof Blob || value instanceof Uint8Array || value instanceof ArrayBuffer;
