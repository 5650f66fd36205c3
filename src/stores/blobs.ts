import type { JournalEvent } from "../journal/events.ts";
import { hash } from "../journal/text.ts";

/** Strings at least this long are stored once, by hash. */
const LARGE = 8192;

/** A commit as it is stored. */
export interface Packed {
  /** The events as JSON, with `null` in the place of each large string. */
  body: string;
  /** JSON that says where each large string belongs, or `null` if there is none. */
  holes: string | null;
  /** The large strings as JSON, by hash. */
  blobs: Map<string, string>;
}

type Hole = [hash: string, ...keys: string[]];

/** Takes the large strings out of a commit. Their places are kept apart, so no value can pass for a reference. */
export function pack(events: JournalEvent[]): Packed {
  const body = JSON.stringify(events);
  const blobs = new Map<string, string>();
  if (body.length < LARGE) return { body, holes: null, blobs };

  const holes: Hole[] = [];
  const keys: string[] = [];
  /** Copies only what holds a large string. */
  const hollow = (value: unknown): unknown => {
    if (typeof value === "string" && value.length >= LARGE) {
      const text = JSON.stringify(value);
      const id = hash(text);
      blobs.set(id, text);
      holes.push([id, ...keys]);
      return null;
    }
    if (typeof value !== "object" || value === null) return value;
    let copy: object | undefined;
    for (const key of Object.keys(value)) {
      keys.push(key);
      const item = Reflect.get(value, key);
      const rest = hollow(item);
      keys.pop();
      if (Object.is(rest, item)) continue;
      copy ??= Array.isArray(value) ? [...value] : { ...value };
      Reflect.set(copy, key, rest);
    }
    return copy ?? value;
  };
  const hollowed = hollow(events);
  return holes.length > 0
    ? { body: JSON.stringify(hollowed), holes: JSON.stringify(holes), blobs }
    : { body, holes: null, blobs };
}

const holesOf = (holes: string | null): Hole[] => (holes === null ? [] : JSON.parse(holes));

/** The large strings that a stored commit needs. */
export const hashesOf = (holes: string | null): string[] => holesOf(holes).map(([id]) => id);

/** The inverse of `pack`. */
export function unpack(body: string, holes: string | null, blob: (hash: string) => string): JournalEvent[] {
  const events = JSON.parse(body);
  for (const [id, ...keys] of holesOf(holes)) {
    const last = keys.pop() as string;
    keys.reduce((parent, key) => parent[key], events)[last] = JSON.parse(blob(id));
  }
  return events;
}
