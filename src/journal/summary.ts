import { type Claim, type EventOf, isOver, type JournalEvent, type Release } from "./events.ts";
import { asText, isObject } from "./json.ts";
import type { RunSummary } from "./store.ts";
import { clip } from "./text.ts";
import { NO_USAGE } from "./usage.ts";

/** Whether an event changes the run list or the inbox. Most do not, which keeps a turn's commits cheap. */
export const isIndexed = ({ type }: JournalEvent): boolean =>
  type !== "started" && type !== "ended" && type !== "abandoned" && type !== "spent" && type !== "noted";

/** A run's row in the run list after one more event. Stores index with this, so an index can be rebuilt. */
export function summarise(id: string, row: RunSummary | undefined, event: JournalEvent): RunSummary {
  const { at } = event;
  if (event.type === "run-created") {
    const { threadId, agent, kind, userId, key } = event;
    const title = clip(titleOf(event.input), 120);
    const status = "queued";
    return {
      id,
      threadId,
      agent,
      kind,
      userId,
      key,
      title,
      status,
      createdAt: at,
      updatedAt: at,
      dueAt: at,
      usage: NO_USAGE,
    };
  }
  if (!row) throw new Error(`The journal of run ${id} does not begin with its creation.`);
  const spent = "usage" in event &&
    event.type !== "spent" && { usage: event.usage, models: event.models ?? row.models };
  switch (event.type) {
    case "run-started":
      return { ...row, updatedAt: at, status: "running", dueAt: at };
    case "run-paused":
      return { ...row, updatedAt: at, status: "paused", dueAt: event.wakeAt, ...spent };
    case "run-ended":
      return { ...row, updatedAt: at, status: event.status, dueAt: undefined, ...spent };
    case "decided":
    case "cancel-requested":
      return isOver(row.status) ? row : { ...row, updatedAt: at, dueAt: at };
    default:
      return row;
  }
}

/** Whether a step's bid for a `once` key wins over its present holder. */
export function winsClaim(holder: Claim | undefined, runId: string, { path, claim }: EventOf<"started">): boolean {
  if (!holder || (holder.runId === runId && holder.path === path)) return true;
  const from = claim?.from;
  return from?.runId === holder.runId && from.path === holder.path && from.attempts === holder.attempts;
}

/** The `once` key that an event gives up. */
export const releaseOf = (event: JournalEvent): Release | undefined => ("release" in event ? event.release : undefined);

/** Text in the form in which runs are searched. */
export const lower = (text: string): string => text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());

/** What is searched of a run. */
export const wordsOf = ({ id, threadId, agent, userId = "", title }: RunSummary): string[] =>
  [id, threadId, agent, userId, title].map(lower);

/** The words of an input: for a list of parts or messages, its last text. */
function titleOf(input: unknown): string {
  if (Array.isArray(input)) {
    const last = input.findLast((item) => isObject(item) && ("text" in item || "content" in item));
    if (last) return titleOf(last.text ?? last.content);
  }
  return asText(input);
}
