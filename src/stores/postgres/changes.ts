import type { JournalEvent } from "../../journal/events.ts";
import type { Commit, News, RunSummary } from "../../journal/store.ts";
import { releaseOf, wordsOf } from "../../journal/summary.ts";
import { hash } from "../../journal/text.ts";

/** Something for the function `apply` in `schema.ts` to do to the indexes. */
export type Change = { do: string } & Record<string, unknown>;

/** How long a worker has to tell its scheduler of a rest itself, before the outbox does, in milliseconds. */
const HEAD_START = 5000;

const json = JSON.stringify;

/** The form in which a user's id of any length and content is indexed. */
export const digest = <Id extends string | undefined>(id: Id): Id =>
  (id === undefined ? undefined : hash(json(id), 32)) as Id;

/** A run's row in the table `runs`. */
export const rowOf = (run: RunSummary) => ({
  id: run.id,
  thread: digest(run.threadId),
  agent: json(run.agent),
  owner: digest(run.userId),
  key: digest(run.key),
  status: run.status,
  due_at: run.dueAt,
  // As JSON, no field has a line break in it.
  words: wordsOf(run)
    .map((words) => json(words).slice(1, -1))
    .join("\n"),
  summary: json(run),
});

/** What a commit does to the indexes. `run` is its run's new summary, if it changes that. */
export function changesOf({ after, events, fence }: Commit, run: RunSummary | undefined): Change[] {
  const changes = events.flatMap(changesOfEvent);
  if (!run) return changes;
  const row = rowOf(run);
  const news = events.map(newsOf).findLast(Boolean);
  const hasRested = events.some(({ type }) => type === "run-paused" || type === "run-ended");
  const post = { do: "post", news, delay: fence ? HEAD_START : 0, next_in: hasRested ? row.thread : undefined };
  return [{ do: after === 0 ? "create" : "update", ...row }, ...changes, ...(news ? [post] : [])];
}

function changesOfEvent(event: JournalEvent): Change[] {
  if (event.type === "asked") return [{ do: "ask", id: event.request.id, body: json(event.request) }];
  if (event.type === "decided" || event.type === "withdrawn") return [{ do: "close", id: event.requestId }];
  if (event.type === "run-ended") return [{ do: "close all" }];
  if (event.type === "started" && event.claim) {
    const { from, ...claim } = event.claim;
    return [{ do: "claim", ...claim, path: json(event.path), from: from && { ...from, path: json(from.path) } }];
  }
  const released = releaseOf(event);
  return [
    ...(event.type === "ended" && event.fulfils ? [{ do: "fulfil", key: event.fulfils }] : []),
    ...(released ? [{ do: "release", key: released.key, path: json(released.path) }] : []),
  ];
}

function newsOf(event: JournalEvent): News | undefined {
  if (event.type === "decided") return "decided";
  if (event.type === "cancel-requested" || (event.type === "run-ended" && event.status === "cancelled"))
    return "cancelled";
  return event.type === "run-created" || event.type === "run-paused" || event.type === "run-ended"
    ? "changed"
    : undefined;
}
