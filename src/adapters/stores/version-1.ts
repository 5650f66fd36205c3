// What version 1 of the SQL stores had in its journals and not in its indexes.

import { type AuditEntry, auditEntry, decidedId, isDecision } from "../../core/journal/audit.ts";
import type { JournalEvent, Request } from "../../core/journal/events.ts";
import {
  inboxChange,
  provenanceOf,
  type RunSummary,
  sourcesOf,
  withBlockedRequest,
} from "../../core/journal/indexes.ts";
import { isObject } from "../../util/json.ts";
import { addToAudit } from "./audit-sql.ts";
import type { CommitRow } from "./blobs.ts";
import { filled, outlinesOf } from "./search-sql.ts";
import { all, type Work } from "./sql.ts";

/** Picks the commits that may begin a fork or end an eval. */
const MAY_COPY = `body LIKE '%"fork":{%' OR body LIKE '%"results":[{"case":%'`;

/** Adds to the indexes the marks of copies and of incomplete runs, the decisions, the sources of forks and evals, and the runs that are paused with an error. */
export function* indexVersion1(): Work<void> {
  yield* completeSummaries();
  const entries: AuditEntry[] = [];
  for (const { run } of yield* all<{ run: string }>("SELECT DISTINCT run FROM requests WHERE NOT open"))
    entries.push(...(yield* decisionsOf(run)));
  for (const entry of entries.sort((a, b) => a.facts.at - b.facts.at)) yield* addToAudit(entry);
  for (const { run, until } of yield* all<{ run: string; until: number }>(
    `SELECT run, until FROM commits WHERE ${MAY_COPY}`,
  )) {
    const [commit] = yield* all<{ body: string }>("SELECT body FROM commits WHERE run = ? AND until = ?", run, until);
    for (const [copy, original] of (JSON.parse(commit?.body ?? "[]") as JournalEvent[]).flatMap((event) =>
      copiesIn(run, event),
    ))
      yield* link(copy, original);
  }
  for (const { id } of yield* all<{ id: string }>(
    "SELECT id FROM runs WHERE status = 'paused' AND due_at IS NULL ORDER BY n",
  )) {
    const sql = `SELECT body FROM commits WHERE run = ? AND body LIKE '%"type":"run-paused"%' ORDER BY until DESC LIMIT 1`;
    const [commit] = yield* all<{ body: string }>(sql, id);
    const pause = (JSON.parse(commit?.body ?? "[]") as JournalEvent[]).findLast((event) => event.type === "run-paused");
    for (const request of (pause && withBlockedRequest(id, pause).requests) ?? [])
      yield* all(
        "INSERT INTO requests (id, run, open, body) VALUES (?, ?, true, ?) ON CONFLICT DO NOTHING",
        request.id,
        id,
        JSON.stringify(request),
      );
  }
}

/** Gives the summaries of copies, forks and runs with a `stopReason` the fields that say so. */
function* completeSummaries(): Work<void> {
  const sql = `SELECT DISTINCT run FROM commits WHERE body LIKE '%"isCopy":true%' OR body LIKE '%"fork":{%' OR body LIKE '%"stopReason":"%'`;
  for (const { run } of yield* all<{ run: string }>(sql)) {
    const events = (yield* outlinesOf([run])).get(run) ?? [];
    const [[header], { stopReason } = {}] = [events, events.findLast((event) => event.type === "run-ended")];
    const [row] = yield* all<{ summary: string }>("SELECT summary FROM runs WHERE id = ?", run);
    if (!row || header?.type !== "run-created") continue;
    const summary = { ...JSON.parse(row.summary), ...provenanceOf(header), stopReason };
    yield* all("UPDATE runs SET summary = ? WHERE id = ?", JSON.stringify(summary), run);
  }
}

function* decisionsOf(runId: string): Work<AuditEntry[]> {
  const rows = yield* all<CommitRow>("SELECT body, holes FROM commits WHERE run = ? ORDER BY until", runId);
  const commits = yield* filled(rows, (event) => event.type !== "asked" && !isDecision(event));
  const [events, requests] = [commits.flat(), new Map<string, Request>()];
  const [header] = events;
  return events.flatMap((event, position) => {
    // The decisions in a first commit are copies of those of another run.
    const isOwn = header?.type === "run-created" && position >= Number(commits[0]?.length) && isDecision(event);
    const entry = isOwn && auditEntry(header, requests.get(decidedId(event)), event, position);
    for (const request of event.type === "asked" && event.feigned ? [] : inboxChange(event).open)
      requests.set(request.id, request);
    return entry || [];
  });
}

/** The runs that hold text of others, by an event of the run `runId`. An eval names a case that it made of a run by that run's id. */
function copiesIn(runId: string, event: JournalEvent): [copy: string, original: string][] {
  if (event.type === "run-created") return event.fork ? [[runId, event.fork.runId]] : [];
  const results = event.type === "run-ended" && isObject(event.output) ? event.output.results : undefined;
  return (Array.isArray(results) ? results : []).flatMap((result) =>
    isObject(result) && typeof result.case === "string"
      ? [runId, result.runId].flatMap((copy) =>
          typeof copy === "string" ? [[copy, result.case] as [string, string]] : [],
        )
      : [],
  );
}

function* link(copy: string, original: string): Work<void> {
  const rows = yield* all<{ summary: string }>("SELECT summary FROM runs WHERE id = ?", original);
  for (const source of sourcesOf(rows.map(({ summary }): RunSummary => JSON.parse(summary))))
    yield* all("INSERT INTO run_sources SELECT ?, id FROM runs WHERE id = ? ON CONFLICT DO NOTHING", source, copy);
}
