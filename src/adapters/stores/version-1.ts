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
import type { Deferral } from "../../core/journal/store.ts";
import { isFileData } from "../../core/thread/files.ts";
import { isObject } from "../../util/json.ts";
import { addToAudit } from "./audit-sql.ts";
import { type CommitRow, unpack } from "./blobs.ts";
import { addTerms, termsText } from "./search-sql.ts";
import { all, type Dialect, type Work } from "./sql.ts";

/** Picks the commits that may begin a fork or end an eval. */
const MAY_COPY = `body LIKE '%"fork":{%' OR body LIKE '%"results":[{"case":%'`;

/** Picks the commits that may add search terms, or say where a run comes from or why it has stopped. */
const MAY_HAVE_TERMS = ["run-created", "steered", "backgrounded", "run-paused", "run-ended"]
  .map((type) => `body LIKE '%"type":"${type}"%'`)
  .join(" OR ");

/** Adds to the indexes the search terms, the decisions, the sources of forks and evals, and the runs that are paused with an error. */
export function* indexVersion1(dialect: Dialect): Work<void> {
  yield* indexTexts(dialect);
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

/** Gives each run that has none its search terms, and the fields that its summary lacks. */
function* indexTexts(dialect: Dialect): Work<void> {
  const next = `SELECT n, id, summary FROM runs WHERE n > ?
    AND NOT EXISTS (SELECT 1 FROM run_terms WHERE run_terms.rowid = n) ORDER BY n LIMIT 200`;
  for (let last = 0; ; ) {
    const runs = yield* all<{ n: number; id: string; summary: string }>(next, last);
    if (runs.length === 0) return;
    const rows = yield* all<CommitRow & { run: string }>(
      `SELECT run, body, holes FROM commits WHERE run IN ? AND (${MAY_HAVE_TERMS}) ORDER BY run, until`,
      runs.map(({ id }) => id),
    );
    const commits = yield* filled(rows, (event, keys) => "path" in event || isFileData(event, keys));
    for (const { n, id, summary } of runs) {
      const events = commits.filter((_, index) => rows[index]?.run === id).flat();
      yield* addTerms(dialect, id, termsText(id, events), true);
      const [header] = events;
      const { stopReason } = events.findLast((event) => event.type === "run-ended") ?? {};
      const added = { ...(header?.type === "run-created" && provenanceOf(header)), ...(stopReason && { stopReason }) };
      if (Object.keys(added).length > 0)
        yield* all("UPDATE runs SET summary = ? WHERE n = ?", JSON.stringify({ ...JSON.parse(summary), ...added }), n);
      last = n;
    }
  }
}

/** The events of some commits, with their large strings. */
function* filled(rows: readonly CommitRow[], isDeferred: Deferral): Work<JournalEvent[][]> {
  const { hashes, fill } = unpack(rows, isDeferred);
  const blobs = yield* all<{ hash: string; body: string }>("SELECT hash, body FROM blobs WHERE hash IN ?", hashes);
  return fill(new Map(blobs.map(({ hash, body }) => [hash, JSON.parse(body)]))) ?? [];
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
