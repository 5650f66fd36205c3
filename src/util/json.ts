import { contentsOf } from "./contents.ts";
import type { Failure, Outcome } from "./errors.ts";
import { messageOf, StepwellError, toFailure } from "./errors.ts";
import { parseLossless } from "./long-numbers.ts";

/** A value that the journal can hold. */
export type Json = null | boolean | number | string | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

/** Values nested deeper than this are refused. */
const MAX_DEPTH = 100;

/** Whether a value is an object with keys: not null and not an array. */
export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/**
 * Copies any value into JSON, by the table in `docs/tools.md`. It is applied once, where a value enters
 * the journal, so that code sees the same thing live and after a restart. It throws for what has no JSON form.
 */
export function toJson(value: unknown): Json | undefined {
  return convert(value, [], true);
}

/**
 * Like {@link toJson}, for a value that is only compared or hashed. Of an object that the table does not list, such as
 * a `Blob`, only the own fields count. Stored hashes depend on that.
 */
export const toComparable = (value: unknown): Json | undefined => convert(value, [], false);

/** Parses JSON, giving `undefined` for what is not JSON or is nested too deep. An integer that would lose digits becomes a string. */
export function parseJson(text: string): Json | undefined {
  try {
    return toJson(parseLossless(text));
  } catch {
    return undefined;
  }
}

/** A result as an outcome. One that cannot be converted is a failure that does not call for another try. */
export function encode(result: unknown, converter = toJson): Outcome<Json | undefined> {
  try {
    return { value: converter(result) };
  } catch (error) {
    return { error: toFailure(unencodable(error)) };
  }
}

/** The error for work that was done and whose result is lost. */
export const unencodable = (cause: unknown): StepwellError =>
  new StepwellError("result_unencodable", `It ran, but its result could not be encoded: ${messageOf(cause)}`);

function convert(value: unknown, parents: object[], isStrict: boolean): Json | undefined {
  switch (typeof value) {
    case "string":
      return value.toWellFormed();
    case "boolean":
      return value;
    case "number":
      // Adding zero turns -0, which JSON cannot keep, into 0.
      return Number.isFinite(value) ? value + 0 : String(value);
    case "bigint":
      return String(value);
    case "object": {
      if (value === null) return null;
      if (parents.includes(value)) return "[Circular]";
      if (parents.length >= MAX_DEPTH) {
        throw new StepwellError("too_deep", `The value is nested more than ${MAX_DEPTH} levels deep.`);
      }
      parents.push(value);
      const json = convertObject(value, parents, isStrict);
      parents.pop();
      return json;
    }
    default:
      return undefined;
  }
}

function convertObject(value: object, parents: object[], isStrict: boolean): Json | undefined {
  if (Array.isArray(value)) return [...value].map((item) => convert(item, parents, isStrict) ?? null);
  const isInstance = value.constructor !== Object;
  if (isInstance) {
    if (value instanceof Uint8Array || value instanceof ArrayBuffer) return toBase64(value);
    if (value instanceof Error) return convert({ name: value.name, message: value.message }, parents, isStrict);
    if (value instanceof Set) return convertObject([...value], parents, isStrict);
    if (value instanceof RegExp) return String(value);
    if (value instanceof Map) {
      const named = [...value.keys()].every((key) => typeof key === "string");
      return convertObject(named ? Object.fromEntries(value) : [...value], parents, isStrict);
    }
  }
  if ("toJSON" in value && typeof value.toJSON === "function") return convert(value.toJSON(), parents, isStrict);
  const keys = Object.keys(value);
  if (isStrict && (keys.length === 0 || isInstance)) {
    const contents = contentsOf(value, keys.length > 0, parents);
    if (contents !== value) return convert(contents, parents, isStrict);
  }
  let copy: JsonObject = {};
  for (const key of keys) {
    const json = convert((value as JsonObject)[key], parents, isStrict);
    if (json === undefined) continue;
    // Assigning to this one key would set the prototype.
    if (key === "__proto__") copy = { ...copy, [key]: json };
    else copy[key.toWellFormed()] = json;
  }
  return copy;
}

/** Bytes as base64 text. */
export const toBase64 = (bytes: Uint8Array | ArrayBuffer): string =>
  (bytes instanceof ArrayBuffer
    ? Buffer.from(bytes)
    : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength)
  ).toString("base64");

/** JSON text with sorted keys, so that equal values give equal text. */
export function canonical(value: unknown): string {
  const sorted = (_: string, item: unknown) =>
    isObject(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item;
  return JSON.stringify(value, sorted) ?? "null";
}

/** A value as text for a person or a model: strings as they are, anything else as JSON. */
export const asText = (value: unknown): string => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** What a JSON Schema's local `$ref` points to. */
export function atPointer(root: unknown, ref: string): Json | undefined {
  const [origin, ...steps] = ref.split("/");
  return steps.reduce(
    (node, step) => (node as JsonObject | undefined)?.[decoded(step).replaceAll("~1", "/").replaceAll("~0", "~")],
    (origin === "#" ? root : undefined) as Json | undefined,
  );
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Whether work that ended with this error, or with none, is known to have been done. */
export const tookEffect = (error: Failure | undefined): boolean => !error || error.code === "result_unencodable";

/** The keys and values of some JSON, without its escapes, and without the objects that `skips` picks. */
export function textsIn(value: unknown, skips?: (object: Record<string, unknown>) => boolean): string[] {
  if (Array.isArray(value)) return value.flatMap((item) => textsIn(item, skips));
  if (isObject(value)) return skips?.(value) ? [] : textsIn(Object.entries(value), skips);
  return value === undefined || value === null ? [] : [String(value)];
}
