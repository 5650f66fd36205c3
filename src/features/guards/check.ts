import { isFileLike, toCallResult } from "../../extend.ts";
import type { RunContext, Tool } from "../../index.ts";
import { contentsOf } from "../../util/contents.ts";
import { isObject, unencodable } from "../../util/json.ts";

/** A check's finding: a reason to block it or to ask a person, or the text to use in its place. */
export type Finding = { block: string } | { ask: string } | { redact: string };

/** The context of a check. `toolName` is set for a call and for its result. */
export interface CheckContext extends RunContext {
  signal: AbortSignal;
  toolName?: string;
}

/** Checks a text, and returns nothing if it passes. It may run more than once for one text. */
export interface Check {
  (text: string, ctx: CheckContext): Finding | undefined | PromiseLike<Finding | undefined>;
  /**
   * Lets a reply be streamed through the check. Without this filter, readers get the reply only after it has passed.
   */
  filterStream?(): (piece: string | undefined) => string;
}

/** The result of running checks on a value. */
export interface Inspection<T> {
  value: T;
  block?: string;
  ask?: string;
}

/** Separates the texts of one value, so that a check sees them in one call. No pattern matches it as part of a word. */
const SEPARATOR = "\n\u241e\n";

/** Runs checks, in order, on all the texts in a value. */
export async function inspect<T>(
  checks: readonly Check[],
  value: T,
  ctx: CheckContext,
  hasFiles = false,
): Promise<Inspection<T>> {
  const map = (change: (text: string) => string) => mapTexts(value, change, hasFiles);
  const texts: string[] = [];
  map((text) => texts[texts.push(text) - 1] as string);
  const given = texts.join(SEPARATOR);
  let [text, ask]: [string, string | undefined] = [given, undefined];
  for (const check of checks) {
    const found: unknown = await check(text, ctx);
    if (found === undefined || found === null) continue;
    const finding = isObject(found) ? found : {};
    if ("block" in finding) return { value, block: String(finding.block) };
    if ("ask" in finding) ask ??= String(finding.ask);
    else if ("redact" in finding) text = String(finding.redact);
    // A check that gives `false`, say, must not count as a check that found nothing.
    else throw new TypeError("A check must return { block }, { ask }, { redact } or nothing.");
  }
  if (text === given) return { value, ask };
  const pieces = text.split(SEPARATOR);
  if (texts.length === 1) return { value: map(() => text), ask };
  if (pieces.length !== given.split(SEPARATOR).length) return { value, block: "It could not be redacted." };
  let next = 0;
  const replace = (old: string) =>
    old
      .split(SEPARATOR)
      .map(() => pieces[next++])
      .join(SEPARATOR);
  return { value: map(replace), ask };
}

/** A copy of a value with each of its texts changed, keys included. With `hasFiles`, a file's data is left unchanged. */
export function mapTexts<T>(value: T, change: (text: string) => string, hasFiles = true, parents: unknown[] = []): T {
  if (typeof value === "string") return change(value) as T;
  if (isLongNumber(value)) {
    const changed = change(String(value));
    return changed === String(value) ? value : (changed as T);
  }
  if (typeof value !== "object" || value === null || isBytes(value)) return value;
  if (parents.includes(value) || parents.length > 100) return "[Circular]" as T;
  const inner = (item: unknown) => mapTexts(item, change, hasFiles, [...parents, value]);
  if ("toJSON" in value && typeof value.toJSON === "function") return inner(value.toJSON()) as T;
  if (value instanceof Error) return inner({ name: value.name, message: value.message }) as T;
  if (Array.isArray(value) || value instanceof Set) return Array.from(value, inner) as T;
  const contents = value instanceof Map ? value : readable(value);
  if (contents !== value) return inner(contents) as T;
  const entries = value instanceof Map ? [...value] : Object.entries(value);
  const isData = (key: unknown) => hasFiles && key === "data" && isFile(value);
  return Object.fromEntries(entries.map(([key, item]) => [change(String(key)), isData(key) ? item : inner(item)])) as T;
}

/** A number with the digits of a card's is checked as text. A time in milliseconds is shorter. */
const isLongNumber = (value: unknown) =>
  typeof value === "bigint" || (Number.isInteger(value) && Number(value) >= 1e13);

/** Only a tool's result can have contents that are unreadable, and that tool has run. */
function readable(value: object): unknown {
  try {
    return contentsOf(value, Object.keys(value).length > 0, []);
  } catch (error) {
    throw unencodable(error);
  }
}

/** Whether a value is bytes, or a part that holds a file. */
export function isFile(value: unknown): boolean {
  if (!isObject(value)) return false;
  const { type, data, mediaType, mimeType } = value;
  const isPart =
    /^(file|image|audio)$/.test(String(type)) && data !== undefined && typeof (mediaType ?? mimeType) === "string";
  return (isPart && isFileLike(value)) || isBytes(value);
}

/** A result with its text files, and the fields beside a file, as the text that the model will read, so that it is checked. */
export async function withTextFilesRead(
  result: unknown,
  { tool, isDirect }: { tool: Tool; isDirect?: boolean },
): Promise<unknown> {
  const items = [isObject(result) && Array.isArray(result.content) ? result.content : result].flat();
  if (isDirect || tool.toModelOutput || !items.some(isFileLike)) return result;
  const { output, shown } = await Promise.resolve(toCallResult(result)).catch((error) =>
    Promise.reject(unencodable(error)),
  );
  if (shown?.type !== "content" || (output === undefined && shown.value.length === items.length)) return result;
  return shown.value.map((part) => (part.type === "text" ? part.text : part));
}

const isBytes = (value: unknown) =>
  value instanceof Blob || value instanceof Uint8Array || value instanceof ArrayBuffer;
