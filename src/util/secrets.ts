// An event records where it holds a secret, so that a process that was never given the secret can blank it.

/** Where a secret is in an event: the keys that lead to a string, and the part of that string. */
export interface SecretMark {
  keys: string[];
  start: number;
  length: number;
}

interface Marked {
  type: string;
  secrets?: SecretMark[];
}

/** The fields of an event that hold content. The others give a run its structure. */
const CONTENT = new Set([
  "value",
  "input",
  "output",
  "text",
  "data",
  "request",
  "requests",
  "decision",
  "error",
  "failure",
  "screened",
]);
/** The fields within content that a replay needs as they are. */
const STRUCTURE = new Set(["type", "role", "toolName", "toolCallId", "finishReason"]);
const REQUEST_STRUCTURE = new Set(["id", "runId", "kind", "path", "tool"]);

/** An event with the place of each of these secrets that it holds. One place is enough to find the others. */
export function markSecrets<Event extends Marked>(event: Event, secrets: readonly string[]): Event {
  if (secrets.length === 0) return event;
  const marks = new Map<string, SecretMark>();
  const search = (value: unknown, keys: string[]): void => {
    if (typeof value === "string") {
      for (const secret of secrets) {
        const start = marks.has(secret) ? -1 : value.indexOf(secret);
        if (start >= 0) marks.set(secret, { keys, start, length: secret.length });
      }
    } else if (typeof value === "object" && value !== null && !ArrayBuffer.isView(value))
      for (const [key, item] of Object.entries(value)) search(item, [...keys, key]);
  };
  for (const [key, value] of Object.entries(event)) if (CONTENT.has(key)) search(value, [key]);
  return marks.size > 0 ? { ...event, secrets: [...marks.values()] } : event;
}

/** The secrets that some runs have marked, the longest first. */
export function markedSecrets(runs: readonly { events: readonly Marked[] }[]): string[] {
  const found = new Set<string>();
  for (const event of runs.flatMap(({ events }) => events)) {
    for (const { keys, start, length } of event.secrets ?? []) {
      const text = keys.reduce<unknown>((value, key) => Reflect.get(Object(value), key), event);
      if (typeof text === "string" && start + length <= text.length) found.add(text.slice(start, start + length));
    }
  }
  return [...found].sort((a, b) => b.length - a.length);
}

/** A copy of some JSON without these secrets. Each word is blanked by itself, which is what a replay can match. */
export function blank<T>(value: T, secrets: readonly string[], kept?: ReadonlySet<string>): T {
  if (secrets.length === 0) return value;
  if (typeof value === "string")
    return secrets.reduce<string>(
      (text, secret) => text.replaceAll(secret, secret.replace(/[^\s"]+/g, "[secret]")),
      value,
    ) as T;
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map((item) => blank(item, secrets, kept)) as T;
  const isKept = (key: string, item: unknown) => typeof item === "string" && (STRUCTURE.has(key) || kept?.has(key));
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [key, isKept(key, item) ? item : blank(item, secrets)]),
  ) as T;
}

/** A run without these secrets, and without their marks. */
export function blankRun<Event extends Marked>(
  { id, events }: { id: string; events: readonly Event[] },
  secrets: readonly string[],
): { id: string; events: Event[] } {
  const blanked = ({ secrets: _marks, ...event }: Marked) =>
    Object.entries(event).map(([key, value]) => [
      key,
      CONTENT.has(key) ? blank(value, secrets, key.startsWith("request") ? REQUEST_STRUCTURE : undefined) : value,
    ]);
  return { id, events: events.map((event) => Object.fromEntries(blanked(event))) };
}

/** Some runs without any secret that one of them has marked. */
export function blankRuns<Event extends Marked>(runs: readonly { id: string; events: readonly Event[] }[]) {
  const secrets = markedSecrets(runs);
  return runs.map((run) => blankRun(run, secrets));
}
