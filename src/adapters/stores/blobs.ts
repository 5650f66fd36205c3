import type { JournalEvent } from "../../core/journal/events.ts";
import type { Deferral } from "../../core/journal/store.ts";
import { hash } from "../../util/hash.ts";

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
  // Most commits are small, and need no search. A run's input is searched first, since it often has a file.
  const body = events[0]?.type === "run-created" ? undefined : JSON.stringify(events);
  const blobs = new Map<string, string>();
  if (body !== undefined && body.length < LARGE) return { body, holes: null, blobs };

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
    : { body: body ?? JSON.stringify(events), holes: null, blobs };
}

const holesOf = (holes: string | null): Hole[] => (holes === null ? [] : JSON.parse(holes));

/** A row of the table of commits. */
export type CommitRow = Pick<Packed, "body" | "holes">;

/** The inverse of `pack`, in two steps: `hashes` are the large strings to read, and `fill` puts them in their places, unless one is missing. */
export function unpack(
  rows: readonly CommitRow[],
  isDeferred: Deferral | undefined,
): { hashes: string[]; fill(blobs: Map<string, string>): JournalEvent[][] | undefined } {
  const commits = rows.map(({ body }): JournalEvent[] => JSON.parse(body));
  const wanted: { id: string; parent: Record<string, unknown>; key: string }[] = [];
  for (const [index, events] of commits.entries()) {
    for (const [id, position, ...keys] of holesOf(rows[index]?.holes ?? null)) {
      const event = events[Number(position)] as JournalEvent;
      const key = keys.at(-1) as string;
      const parent = keys
        .slice(0, -1)
        .reduce((parent, key) => parent[key] as typeof parent, event as object as Record<string, unknown>);
      if (isDeferred?.(event, keys)) parent[key] = Buffer.from(id, "hex");
      else wanted.push({ id, parent, key });
    }
  }
  return {
    hashes: [...new Set(wanted.map(({ id }) => id))],
    fill(blobs) {
      if (!wanted.every(({ id }) => blobs.has(id))) return undefined;
      for (const { id, parent, key } of wanted) parent[key] = blobs.get(id);
      return commits;
    },
  };
}
